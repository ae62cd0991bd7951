//! `sessions`: list and close.

use clap::Subcommand;
use serde_json::json;

use super::{Globals, attended, filter, print};
use crate::failure::Result;
use crate::protocol::{Action, SessionRow, Target};

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show the open sessions
    List,
    /// End a session's runs and forget its state; a sandbox of its own is removed
    Close { name: String },
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    if let Some(Command::Close { name }) = args.command {
        let target = Target { session: Some(name.clone()), ..globals.target()? };
        attended::call::<()>(&client, Action::CloseSession { target }).await?;
        return print::json_or_line(args.json, &json!({"closed": name}), &format!("Closed {name}."));
    }
    let mut sessions: Vec<SessionRow> = client.call_if_running(Action::Sessions).await?.unwrap_or_default();
    let only = filter::of(&client, globals).await?;
    sessions.retain(|session| only.admits(&session.backend, session.project.as_deref()));
    let if_empty = "No sessions. `hermes-sandbox exec --session NAME` opens one.";
    let headings = ["NAME", "BACKEND", "PROJECT", "RUNS", "LAST USED", "DIRECTORY"];
    print::listing(&sessions, args.json, if_empty, headings, |session| {
        [
            session.name.clone(),
            session.backend.clone(),
            print::or_dash(session.project.as_ref().map(|project| project.display())),
            session.runs.to_string(),
            if session.running { "running".into() } else { print::age(session.last_used) + " ago" },
            print::or_dash(session.cwd.as_ref()),
        ]
    })
}
