//! `make`: set up, diagnose and repair the hosted Code Shell.

use std::io::IsTerminal;

use clap::Subcommand;
use serde_json::Value;

use super::print;
use crate::client::Client;
use crate::code::make::{self, CodeShell, Diagnosis, Make, Provisioned, saved_id};
use crate::config::Config;
use crate::config::edit::{self, Change};
use crate::failure::{OrFail, Result, bail, failure};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Change an existing scenario without asking
    #[arg(long, short, global = true, visible_alias = "confirm")]
    yes: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Find or build the Code Shell, and prove it with a run. The token comes from MAKE_API_KEY, or is asked for
    Setup(Setup),
    /// Say what is wrong with the Code Shell; exits 1 if anything is
    Doctor,
    /// Mend what an edit in Make has broken, after showing the difference
    Repair {
        /// Also store the E2B API key anew; it is read from stdin
        #[arg(long)]
        key: bool,
    },
}

#[derive(clap::Args)]
struct Setup {
    /// Such as eu1.make.com
    #[arg(long)]
    zone: Option<String>,
    /// The team's number, as in Make's address bar
    #[arg(long, value_name = "ID")]
    team: Option<u64>,
    /// Send code to your own runner instead of Make's E2B app
    #[arg(long, value_name = "URL")]
    runner_url: Option<String>,
    /// Also keep artifacts on Google Drive, through this connection of Make's
    #[arg(long, value_name = "ID")]
    drive_connection: Option<u64>,
}

pub async fn run(Args { command, yes }: Args) -> Result<u8> {
    let client = super::client()?;
    let config = Config::load(client.home())?;
    let saved = || CodeShell::saved(&config, &client.caller.env);
    let shell = match command {
        Command::Setup(args) => set_up(&client, &config, args, yes).await?,
        Command::Doctor => {
            let (is_healthy, report) = saved()?.health().await;
            return print::line(&report).map(|()| (!is_healthy).into());
        }
        Command::Repair { key } => {
            let shell = saved()?;
            if key {
                shell.set_key(&make::tidy_key(&field("E2B API key", None, true)?)?).await?;
            }
            repair(&shell.make, &shell.diagnose().await?, yes).await?;
            shell
        }
    };
    shell.prove().await?;
    print::line(&format!("The Code Shell, scenario {}, ran a test program.", shell.scenario)).map(|()| 0)
}

async fn set_up(client: &Client, config: &Config, args: Setup, yes: bool) -> Result<CodeShell> {
    let env = &client.caller.env;
    let is_form = args.zone.is_none() && std::io::stdin().is_terminal();
    let fill = |label: &str, known: Option<String>, is_secret| match known {
        known if is_form => field(label, known, is_secret),
        known => known.ok_or_else(|| {
            failure!("Give --zone and --team, with the token in MAKE_API_KEY, or run this on a terminal.")
        }),
    };
    let zone = args.zone.or(make::saved_zone(config, env)?);
    let zone = fill("Zone, such as eu1.make.com", zone, false)?;
    let token = fill("API token, from your profile's API access page", make::saved_token(config, env), true)?;
    let team = args.team.or(saved_id(config, "make.team_id")?).map(|id| id.to_string());
    let team = fill("Team, the number in Make's address bar", team, false)?;
    let team: u64 = team.parse().map_err(|_| failure!("The team must be a number. Nothing was changed."))?;
    let runner_url = args.runner_url.or(config.text("hermes_sandbox.make.runner_url")?);
    let runner_url = runner_url
        .map(|url| crate::http::plain_url("The runner URL", &url, "https://runner.example/run"))
        .transpose()?;

    let make = Make::new(config, env, &zone, &token.as_str().into(), team)?;
    let set = |key: &str, value: Value| Change::set(format!("hermes_sandbox.{key}"), value);
    let mut changes = vec![set("make.zone", zone.into()), set("make.team_id", team.into())];
    changes.push(Change::SetVariable { name: make::TOKEN.into(), value: token });
    let mut connection = None;
    if let Some(url) = &runner_url {
        changes.push(set("make.runner_url", url.as_str().into()));
    } else {
        let saved = saved_id(config, "make.connection_id")?;
        match make.connection(saved, config.text("hermes_sandbox.make.request_id")?).await? {
            Provisioned::Connection(id) => connection = Some(id),
            Provisioned::Requested { id, page } => {
                changes.push(set("make.request_id", id.into()));
                edit::apply(client.home(), &changes)?;
                let page = page.unwrap_or_else(|| "the open credential request in Make".into());
                bail!(NeedsSetup, "Make needs your E2B API key. Enter it at {page} and then run this again.");
            }
        }
    }
    let found = make
        .provide_code_shell(connection, runner_url.as_deref(), saved_id(config, "make.scenario_id")?)
        .await?;
    changes.extend(connection.map(|id| set("make.connection_id", id.into())));
    changes.push(set("make.scenario_id", found.scenario.into()));
    // Saved before the proof, so that `doctor` and `repair` can work on a shell that fails it.
    edit::apply(client.home(), &changes)?;
    repair(&make, &found, yes).await?;
    if let Some(drive) = args.drive_connection {
        let mut changes = vec![set("code.store", "drive".into())];
        for (role, found) in make.provide_drive_shells(drive).await? {
            repair(&make, &found, yes).await?;
            changes.push(set(&format!("code.drive_{role}_scenario"), found.scenario.into()));
        }
        edit::apply(client.home(), &changes)?;
    }
    Ok(CodeShell { make, scenario: found.scenario, connection, runner_url })
}

/// Shows the difference, and changes a live scenario only after a yes.
async fn repair(make: &Make, diagnosis: &Diagnosis, yes: bool) -> Result<()> {
    if diagnosis.faults.is_empty() {
        return Ok(());
    }
    let faults = diagnosis.faults.join("\n  ");
    print::line(&format!("Scenario {} needs these changes:\n  {faults}", diagnosis.scenario))?;
    if yes
        || std::io::stdin().is_terminal()
            && field("Make them? y or n", Some("n".into()), false)?.eq_ignore_ascii_case("y")
    {
        return make.repair(diagnosis).await;
    }
    Err(failure!("The scenario was not changed. Add --yes to make these changes."))
}

/// One line of a form. An empty answer keeps what is `known`.
fn field(label: &str, known: Option<String>, is_secret: bool) -> Result<String> {
    let stdin = std::io::stdin();
    let shown = known.as_deref().map(|known| format!(" [{}]", if is_secret { "saved" } else { known }));
    let prompt = format!("{label}{}: ", crate::text::visible(&shown.unwrap_or_default()));
    let line = if is_secret && stdin.is_terminal() {
        super::prompt::read_hidden(&prompt)
    } else {
        super::prompt::say(if stdin.is_terminal() { &prompt } else { "" });
        stdin.lines().next().unwrap_or(Ok(String::new()))
    };
    let answer =
        Some(line.or_fail("read your answer")?.trim().to_owned()).filter(|line| !line.is_empty()).or(known);
    answer.ok_or_else(|| failure!("{label}: nothing was given, so nothing was changed."))
}
