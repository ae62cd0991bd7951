//! `ports`: the servers that run in sandboxes, and where they are on this machine.

use clap::Subcommand;

use super::{Globals, filter, print};
use crate::failure::Result;
use crate::protocol::{Action, PortRow};

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show what listens in sandboxes, and its address on this machine
    List,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    let mut ports: Vec<PortRow> = client.call_if_running(Action::Ports).await?.unwrap_or_default();
    let only = filter::of(&client, globals).await?;
    ports.retain(|row| only.admits(&row.backend, row.project.as_deref()));
    let if_empty = "Nothing listens in a sandbox. A server that a command starts appears here by itself.";
    print::listing(&ports, args.json, if_empty, ["PORT", "URL", "BACKEND", "SANDBOX", "PROJECT"], |row| {
        let project = print::or_dash(row.project.as_ref().map(|project| project.display()));
        [row.port.to_string(), row.url.clone(), row.backend.clone(), row.sandbox_id.to_string(), project]
    })
}
