//! `integrate`: connects an agent.

use clap::{Subcommand, ValueEnum};

use super::{Globals, print};
use crate::client::Client;
use crate::config::Config;
use crate::failure::Result;
use crate::integrate::hermes::{self, Work};
use crate::integrate::mcp::{Launch, McpClient};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Install and select the plugin that sends Hermes Agent's commands through us
    Hermes(HermesArgs),
    /// Print a shell function that adds `hermes --sandbox NAME` and our wizard to any Hermes
    Alias,
    /// Print the config for MCP clients, with the backend and project pinned
    Mcp {
        /// Only this client's
        client: Option<McpClient>,
        /// Print just the `mcpServers` object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
struct HermesArgs {
    /// Show the changes and make none
    #[arg(long)]
    dry_run: bool,
    /// Put back what was there before
    #[arg(long)]
    remove: bool,
    /// Say nothing unless something changes
    #[arg(long)]
    quiet: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    match args.command {
        Command::Hermes(args) => link_hermes(&client, args, globals).await,
        Command::Alias => print::bytes(crate::integrate::alias()?.as_bytes()),
        Command::Mcp { client: only, json } => {
            let launch = Launch::pin(&client, globals.target()?).await?;
            if json {
                return print::json(&launch.as_json("mcpServers"));
            }
            let wanted =
                McpClient::value_variants().iter().filter(|each| only.is_none_or(|only| only == **each));
            print::line(
                wanted.map(|each| launch.instructions(*each)).collect::<Vec<_>>().join("\n").trim_end(),
            )
        }
    }
}

async fn link_hermes(client: &Client, args: HermesArgs, globals: &Globals) -> Result<()> {
    let backend = match &globals.backend {
        Some(typed) => Some(client.backend(typed).await?.name),
        None => None,
    };
    let work = if args.remove { Work::remove(client) } else { Work::install(client, backend.as_deref()) }?;
    let changes = work.describe()?;
    let say = |text: &str| {
        if !args.quiet {
            return print::line(text);
        }
        print::note(text);
        Ok(())
    };
    match (changes.is_empty(), args.quiet) {
        (true, true) => return Ok(()),
        (true, false) => say("Nothing to change.")?,
        (false, _) => say(&changes.join("\n"))?,
    }
    if args.dry_run {
        return say("This was a dry run.");
    }
    work.apply()?;
    let config = Config::load(client.home())?;
    say(&match hermes::check(client, &config).map(|check| check.result) {
        Some(Ok(standing)) => {
            format!("{standing}, from its next start. Open `hermes-sandbox` to watch them.")
        }
        Some(Err(failure)) => failure.message,
        None => match config.default_backend(&client.caller.env)? {
            Some(backend) => format!("Hermes runs its commands by itself again, on {backend}."),
            None => "Hermes runs its commands by itself again, on this machine.".into(),
        },
    })
}
