//! `log`: the audit log.

use jiff::tz::TimeZone;

use super::{Globals, filter, print};
use crate::failure::Result;
use crate::protocol::{Action, LogEntry};

const WIDEST_COMMAND: usize = 120;
const MOST_ENTRIES: i64 = 20_000;

#[derive(clap::Args)]
pub struct Args {
    /// How many of the newest runs to show
    #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=MOST_ENTRIES))]
    limit: u32,
    /// Show only runs that mention this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { limit, search, json }: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    let only = filter::of(&client, globals).await?;
    let if_empty =
        if only.narrows() || search.is_some() { "No logged run matches." } else { "No runs are logged." };
    let entries: Vec<LogEntry> = client.call(Action::Log { limit: limit as usize, search, only }).await?;
    let zone = TimeZone::system();
    let headings = ["TIME", "CALLER", "BACKEND", "PROJECT", "SESSION", "RESULT", "COMMAND"];
    print::listing(&entries, json, if_empty, headings, |entry| {
        let approved = entry.approved.as_ref().map(|_| "approved".to_owned());
        let grants = entry.grants.iter().map(|grant| format!("grant {}", grant.id));
        [
            entry.run.time.to_zoned_datetime(zone.clone()).strftime("%F %T").to_string(),
            entry.run.caller.clone(),
            entry.run.backend.clone(),
            print::or_dash(entry.run.project.as_ref().map(|project| project.display())),
            print::or_dash(entry.run.session.as_ref()),
            [entry.result()].into_iter().chain(approved).chain(grants).collect::<Vec<_>>().join(", "),
            crate::text::clipped(&entry.run.command, WIDEST_COMMAND),
        ]
    })
}
