//! `backends`: the table.

use super::{Globals, print, prompt, status};
use crate::failure::Result;
use crate::protocol::{Action, BackendRow};
use crate::provider::Readiness;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Also try each backend's credentials, over the network
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let mut client = super::client()?;
    client.caller.default_backend.clone_from(&globals.backend);
    client.caller.can_ask = !args.json && prompt::is_at_a_terminal();
    let rows: Vec<BackendRow> =
        status::call(&client, Action::Backends { check: args.check, only: None }).await?;
    let headings = ["", "NAME", "STATE", "ISOLATION", "LATENCY", "COST", "KEEPS FILES"];
    print::listing(&rows, args.json, "", headings, |row| {
        [
            if row.default { "*" } else { "" }.into(),
            row.title(),
            print::or_dash(row.state.map(Readiness::label)),
            row.isolation.label().into(),
            row.latency_label(),
            row.cost_label(),
            row.persistence.clone(),
        ]
    })?;
    if !args.json {
        let unready = rows.iter().filter(|row| row.state != Some(Readiness::Ready));
        let reasons: String = unready.map(|row| format!("\n{}: {}", row.name, row.detail)).collect();
        print::line(&format!(
            "\n* is the default. ~ marks an estimate; other figures were measured here.{reasons}"
        ))?;
    }
    Ok(0)
}
