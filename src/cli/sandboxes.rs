//! `sandboxes`: list, stop, remove and prune.

use clap::Subcommand;

use super::{Globals, attended, filter, print};
use crate::client::Client;
use crate::failure::{Result, bail};
use crate::protocol::{Action, DaemonStatus, SandboxRow};
use crate::provider_api::SandboxState;
use crate::text::counted;

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show every sandbox, with its state and estimated spend
    List,
    /// End everything in a sandbox; a persistent one keeps its files
    Stop {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Remove a sandbox and its files
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Remove the sandboxes that are not in use and keep no files, and our leftovers on every backend
    Prune {
        /// Remove persistent sandboxes too, with their files and background jobs
        #[arg(long, short)]
        all: bool,
    },
}

pub async fn run(Args { command, json }: Args, globals: &Globals) -> Result<()> {
    let mut client = super::client()?;
    client.caller.default_backend.clone_from(&globals.backend);
    let command = command.unwrap_or(Command::List);
    let mut changed: Vec<SandboxRow> = Vec::new();
    match &command {
        Command::List => return list(&client, globals, json).await,
        Command::Stop { ids } | Command::Rm { ids } => {
            for sandbox in ids.iter().cloned() {
                let is_stop = matches!(command, Command::Stop { .. });
                let action =
                    if is_stop { Action::StopSandbox { sandbox } } else { Action::RemoveSandbox { sandbox } };
                match attended::call(&client, action).await {
                    Ok(row) => changed.push(row),
                    Err(failure) => {
                        changed.iter().for_each(|row| print::note(&what_became_of(row)));
                        return Err(failure);
                    }
                }
            }
        }
        Command::Prune { .. } if globals.project.is_some() || globals.no_project => {
            bail!(
                "`prune` covers every project, so nothing was removed. For one project's sandboxes, give the ids \
                 from `sandboxes list --project DIR` to `sandboxes rm`."
            );
        }
        Command::Prune { all } => changed = attended::call(&client, Action::Prune { all: *all }).await?,
    }
    if json {
        return print::json(&changed);
    }
    for row in &changed {
        print::line(&what_became_of(row))?;
    }
    if let Command::Prune { .. } = command {
        let kept: Vec<SandboxRow> = client.call(Action::Sandboxes { refresh: false }).await?;
        let persistent = kept.iter().filter(|row| row.persistent).count() as u64;
        print::line(&match kept.len() {
            0 => "No sandboxes are left.".into(),
            _ if persistent == 0 => "The rest are in use.".into(),
            _ => format!(
                "Kept {}. `sandboxes prune --all` deletes those too, files and all.",
                counted(persistent, "persistent one")
            ),
        })?;
    }
    Ok(())
}

fn what_became_of(row: &SandboxRow) -> String {
    let verb = if row.state == SandboxState::Gone { "Removed" } else { "Stopped" };
    format!("{verb} {} ({}).", row.id, row.backend)
}

async fn list(client: &Client, globals: &Globals, json: bool) -> Result<()> {
    let mut rows: Vec<SandboxRow> = attended::call(client, Action::Sandboxes { refresh: true }).await?;
    let only = filter::of(client, globals).await?;
    rows.retain(|row| only.admits(&row.backend, row.project.as_deref()));
    let dollars = |amount: Option<f64>| print::or_dash(amount.map(|amount| format!("~${amount:.2}")));
    let headings =
        ["ID", "BACKEND", "STATE", "AGE", "UNUSED", "FILES", "SPEND", "TODAY", "SESSIONS", "PROJECT"];
    let if_empty = if only.narrows() {
        "No sandboxes match."
    } else {
        "No sandboxes. The first command on a backend makes one."
    };
    print::listing(&rows, json, if_empty, headings, |row| {
        [
            row.id.to_string(),
            row.backend.clone(),
            row.state_label(jiff::Timestamp::now()),
            print::or_dash(row.created.map(print::age)),
            print::or_dash(row.last_used.map(print::age)),
            if row.persistent { "kept" } else { "temporary" }.into(),
            dollars(row.spend),
            dollars(row.spend_today),
            print::or_dash(Some(row.sessions.join(", ")).filter(|names| !names.is_empty())),
            print::or_dash(row.project.as_ref().map(|project| project.display())),
        ]
    })?;
    for row in rows.iter().filter(|row| row.state == SandboxState::Pending && !json) {
        row.detail.iter().try_for_each(|reason| print::line(&format!("{}: {reason}.", row.id)))?;
    }
    let DaemonStatus { spend_today, .. } = client.call(Action::Status).await?;
    if spend_today > 0.0 && !json {
        print::line(&format!("\nEstimated spend today: {}", dollars(Some(spend_today))))?;
    }
    Ok(())
}
