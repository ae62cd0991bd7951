//! `backends`: the table, and the behaviour checks.

use super::{Globals, Takes, attended, print, prompt};
use crate::client::Client;
use crate::conformance::{self, CaseResult, Verdict};
use crate::failure::Result;
use crate::protocol::{Action, BackendRow};
use crate::provider_api::Readiness;

#[derive(clap::Args)]
pub struct Args {
    /// Also try each backend's credentials, over the network
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the behaviour checks that every backend must pass, against the real thing
    Test { name: String },
}

impl Args {
    pub fn takes(&self) -> Takes {
        if self.command.is_some() { Takes::Nothing } else { Takes::Backend }
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let mut client = super::client()?;
    client.caller.default_backend.clone_from(&globals.backend);
    if let Some(Command::Test { name }) = args.command {
        return test(&client, name, args.json).await;
    }
    client.caller.can_ask = !args.json && prompt::is_at_a_terminal();
    let rows: Vec<BackendRow> =
        attended::call(&client, Action::Backends { check: args.check, only: None }).await?;
    let headings = ["", "NAME", "STATE", "ISOLATION", "NETWORK", "LATENCY", "COST", "KEEPS FILES"];
    print::listing(&rows, args.json, "", headings, |row| {
        [
            if row.default { "*" } else { "" }.into(),
            row.title(),
            print::or_dash(row.state),
            row.isolation.to_string(),
            print::or_dash(row.network.as_ref()),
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

async fn test(client: &Client, name: String, json: bool) -> Result<u8> {
    let backend = &client.backend(&name).await?;
    let results = conformance::run(client, backend, |CaseResult { name, result }| {
        let line = match result {
            Verdict::Passed => format!("passed   {name}"),
            Verdict::Failed(reason) => format!("FAILED   {name}: {reason}"),
            Verdict::Skipped(reason) => format!("skipped  {name}: {reason}"),
        };
        if !json {
            // The cases must reach their clean-up even if nobody reads on; the summary reports the error.
            let _ = print::line(&line);
        }
    })
    .await?;
    let passed = results.iter().filter(|case| case.result == Verdict::Passed).count();
    let failed = results.iter().filter(|case| matches!(case.result, Verdict::Failed(_))).count();
    if json {
        print::json(&results)?;
    } else {
        let skipped = results.len() - passed - failed;
        print::line(&format!("\n{}: {passed} passed, {failed} failed, {skipped} skipped", backend.title()))?;
    }
    Ok(u8::from(failed > 0))
}
