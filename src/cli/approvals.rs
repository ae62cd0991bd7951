//! `approvals`: answering, and managing grants, without the full-screen interface.

use std::collections::VecDeque;

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::watch;

use super::{Globals, filter, print, prompt};
use crate::client::{Client, Incoming};
use crate::failure::{OrFail, Result};
use crate::protocol::{Action, Approval, Decision, Event, GrantRow, Reply, Scope};
use crate::text::{counted, visible_lines};

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show what is waiting, oldest first
    List,
    /// Attach as an approver and show each question as it comes; on a terminal, answer it there
    Watch,
    /// Allow a waiting command, once unless it is to be remembered
    Approve {
        id: String,
        /// Remember it until the session closes
        #[arg(long, conflicts_with = "always")]
        session: bool,
        /// Remember it on this backend until it is revoked
        #[arg(long)]
        always: bool,
        /// What to remember: this exact command, this program under this folder, or all that the same rules ask about
        #[arg(long, value_parser = scopes(), default_value = "command")]
        scope: Scope,
    },
    /// Refuse a waiting command
    Deny {
        id: String,
        /// Tell the agent why
        #[arg(long, short)]
        message: Option<String>,
    },
    /// Show the remembered answers
    Grants,
    /// Forget a remembered answer
    Revoke {
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        id: Option<String>,
        /// Forget them all
        #[arg(long)]
        all: bool,
    },
}

fn scopes() -> impl TypedValueParser<Value = Scope> {
    PossibleValuesParser::new(["command", "program", "rule"])
        .try_map(|name| serde_json::from_value(name.into()))
}

pub async fn run(Args { command, json }: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    let (id, decision) = match command.unwrap_or(Command::List) {
        Command::List => return list(&client, json).await,
        Command::Watch => return watch(&client, json).await,
        Command::Grants => return grants(&client, globals, json).await,
        Command::Revoke { id, .. } => {
            let revoked = client.call(Action::Revoke { grant: id.map(Into::into) }).await?;
            return print::line(&format!("Revoked {}.", counted(revoked, "grant")));
        }
        Command::Approve { id, session: true, scope, .. } => (id, Decision::Session(scope)),
        Command::Approve { id, always: true, scope, .. } => (id, Decision::Always(scope)),
        Command::Approve { id, .. } => (id, Decision::Once),
        Command::Deny { id, message } => (id, Decision::Deny { message }),
    };
    let waiting: Vec<Approval> = client.call(Action::Approvals).await?;
    let mut choices = waiting.iter().filter(|approval| *approval.id == *id).flat_map(Approval::choices);
    let report = match choices.find(|choice| choice.decision == decision).and_then(|choice| choice.saves) {
        Some(saves) => format!("Approved. Saved: {saves}"),
        None if decision == Decision::Once => "Approved once.".into(),
        None => "Denied.".into(),
    };
    client.call::<()>(Action::Decide { approval: id.into(), decision }).await?;
    print::line(&report)
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let waiting: Vec<Approval> = client.call_if_running(Action::Approvals).await?.unwrap_or_default();
    let text = waiting.iter().map(Approval::describe).collect::<Vec<_>>().join("\n");
    let text = if waiting.is_empty() { "Nothing is waiting." } else { text.trim_end() };
    print::json_or_line(json, &waiting, text)
}

async fn grants(client: &Client, globals: &Globals, json: bool) -> Result<()> {
    let mut grants: Vec<GrantRow> = client.call(Action::Grants).await?;
    let only = filter::of(client, globals).await?;
    grants.retain(|grant| only.admits(&grant.backend, grant.project.as_deref()));
    let headings = ["ID", "BACKEND", "HOLDS", "ALLOWS"];
    print::listing(&grants, json, "No answers are remembered.", headings, |grant| {
        let holds = grant.session.as_ref().map_or("always".into(), |session| format!("in session {session}"));
        [grant.id.to_string(), grant.backend.clone(), holds, grant.allows.clone()]
    })
}

/// Says whether a reader is still there.
fn announce(approval: &Approval, json: bool) -> Result<bool> {
    let text = if json {
        serde_json::to_string(approval).or_fail("encode the output")?
    } else {
        visible_lines(&approval.describe()).into_owned()
    };
    print::offer((text + "\n").as_bytes())
}

async fn watch(client: &Client, json: bool) -> Result<()> {
    let answers_here = !json && prompt::is_at_a_terminal();
    let mut connection = client.open(Action::Watch { as_approver: true, with_runs: false }).await?;
    let mut queue: VecDeque<watch::Sender<Approval>> = VecDeque::new();
    // The prompt for the front of the queue.
    let mut asking: Option<BoxFuture<Decision>> = None;
    loop {
        if answers_here && asking.is_none() {
            asking = queue.front().map(|oldest| Box::pin(prompt::ask(oldest.subscribe())) as _);
        }
        let incoming = tokio::select! {
            incoming = connection.next() => incoming?,
            Some(decision) = OptionFuture::from(asking.as_mut()) => {
                asking = None;
                let Some(approval) = queue.pop_front().map(|answered| answered.borrow().id.clone()) else { continue };
                if let Err(failure) = client.call::<()>(Action::Decide { approval, decision }).await {
                    print::note(&failure.message);
                }
                continue;
            }
        };
        match incoming {
            Incoming::Reply(Reply::Event(Event::CaughtUp)) => {
                print::note("Watching for approvals. Ctrl-C stops.")
            }
            Incoming::Reply(Reply::Event(Event::Asking(approval))) => {
                if let Some(known) = queue.iter().find(|known| known.borrow().id == approval.id) {
                    known.send_replace(*approval);
                    continue;
                }
                // With nobody reading, we must stop counting as an approver.
                if !answers_here && !announce(&approval, json)? {
                    return Ok(());
                }
                queue.push_back(watch::Sender::new(*approval));
            }
            Incoming::Reply(Reply::Event(Event::Answered(id))) => {
                if queue.front().is_some_and(|oldest| oldest.borrow().id == id) && asking.take().is_some() {
                    print::note("That one is no longer waiting.");
                }
                queue.retain(|known| known.borrow().id != id);
            }
            _ => {}
        }
    }
}
