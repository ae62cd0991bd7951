//! `daemon`: status and stop. Neither starts one.

use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;

use super::print;
use crate::failure::{OrFail, Result};
use crate::protocol::{Action, DaemonStatus};
use crate::text::counted;

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Say whether it is running, and what it holds
    Status,
    /// Interrupt every run, stop every sandbox and end the sessions; persistent sandboxes keep their files
    Stop,
    #[command(hide = true)]
    Serve { home: PathBuf },
}

pub async fn run(args: Args) -> Result<()> {
    let client = super::client()?;
    if let Some(Command::Stop) = args.command {
        let stopped = client.call_if_running::<()>(Action::Stop).await?;
        let text = if stopped.is_some() { "Stopped." } else { "The daemon is not running." };
        return print::json_or_line(args.json, &json!({"stopped": stopped.is_some()}), text);
    }
    match client.call_if_running::<DaemonStatus>(Action::Status).await? {
        None if args.json => print::json(&json!({"running": false})),
        None => print::line("The daemon is not running. It starts by itself when it is needed."),
        Some(status) if args.json => {
            let mut status = serde_json::to_value(status).or_fail("encode the status")?;
            status["running"] = true.into();
            print::json(&status)
        }
        Some(status) => print::line(&format!(
            "Running as process {} for {} (release {}), on {}.\n{}, {}, {}, sandboxes running: {}.",
            status.pid,
            print::age(status.started),
            status.release,
            status.socket.display(),
            counted(status.runs as u64, "run"),
            counted(status.sessions as u64, "session"),
            counted(status.approvers as u64, "approver"),
            status.sandboxes,
        )),
    }
}
