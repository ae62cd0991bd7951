//! `integrate`: connects an agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Subcommand, ValueEnum};

use super::{Globals, print};
use crate::client::Client;
use crate::config::{Config, Overrides};
use crate::failure::{Result, bail, failure};
use crate::integrate::coding::{self, Agent, Pins, install};
use crate::integrate::hermes::{self, Pin, Work};
use crate::integrate::mcp::{Launch, McpClient};
use crate::provider_api::Readiness;
use crate::providers::{Backend, Catalog, Registry};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Give Claude Code our hooks, in its own settings
    Claude(Plan),
    /// Give Codex our hooks, in its own settings
    Codex(Plan),
    /// Give Copilot CLI our hooks, in its own settings
    Copilot(Plan),
    /// Give Gemini CLI our hooks, in its own settings
    Gemini(Plan),
    /// Give Cursor our hooks, in its own settings
    Cursor(Plan),
    /// Give OpenCode our plugin
    Opencode(Plan),
    /// Install and select the plugin that sends Hermes Agent's commands through us
    Hermes(HermesArgs),
    /// Print a shell function that adds `hermes --sandbox NAME` and our wizard to any Hermes
    Alias,
    /// Print the config for MCP clients, with the backend and project pinned
    Mcp {
        /// Only this client's
        client: Option<McpClient>,
        /// Print just the JSON object of the client's config file
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
struct Plan {
    /// Show the changes and make none
    #[arg(long)]
    dry_run: bool,
    /// Put back what was there before
    #[arg(long)]
    remove: bool,
}

#[derive(clap::Args)]
struct HermesArgs {
    #[command(flatten)]
    plan: Plan,
    /// Forget an earlier --project or --no-project
    #[arg(long, conflicts_with = "remove")]
    unpin: bool,
    /// Say nothing unless something changes
    #[arg(long)]
    quiet: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    match args.command {
        Command::Claude(plan) => connect(&client, "claude", plan, globals).await,
        Command::Codex(plan) => connect(&client, "codex", plan, globals).await,
        Command::Copilot(plan) => connect(&client, "copilot", plan, globals).await,
        Command::Gemini(plan) => connect(&client, "gemini", plan, globals).await,
        Command::Cursor(plan) => connect(&client, "cursor", plan, globals).await,
        Command::Opencode(plan) => connect(&client, "opencode", plan, globals).await,
        Command::Hermes(args) => link_hermes(&client, args, globals).await,
        Command::Alias => {
            globals.check(super::globals::Takes::Nothing)?;
            print::bytes(crate::integrate::alias()?.as_bytes())
        }
        Command::Mcp { client: only, json } => {
            let launch = Launch::pin(&client, globals.target()?).await?;
            if json {
                let key = if only == Some(McpClient::Vscode) { "servers" } else { "mcpServers" };
                return print::json(&launch.as_json(key));
            }
            let wanted =
                McpClient::value_variants().iter().filter(|each| only.is_none_or(|only| only == **each));
            print::line(
                wanted.map(|each| launch.instructions(*each)).collect::<Vec<_>>().join("\n").trim_end(),
            )
        }
    }
}

pub(super) fn chosen_backend(catalog: &Catalog, globals: &Globals) -> Result<Backend> {
    let name =
        globals.backend.as_deref().map_or_else(|| catalog.default_name(), |it| Ok(catalog.canonical(it)))?;
    catalog.backend(&name, &Overrides::new())
}

fn project_folder(typed: &Path) -> Result<PathBuf> {
    let folder = typed.canonicalize().ok().filter(|folder| folder.is_dir() && folder.to_str().is_some());
    folder.ok_or_else(|| failure!("{} is not a folder. Create it, or correct --project.", typed.display()))
}

pub(super) fn pins(agent: &dyn Agent, catalog: &Catalog, globals: &Globals) -> Result<Pins> {
    if globals.no_project {
        bail!(
            "{} needs a project, as its file tools work on this machine. Leave out --no-project.",
            agent.facts().title
        );
    }
    let backend = chosen_backend(catalog, globals)?;
    Pins::new(
        agent.facts(),
        &backend.name,
        &backend.description,
        globals.project.as_deref().map(project_folder).transpose()?,
    )
}

async fn connect(client: &Client, name: &str, plan: Plan, globals: &Globals) -> Result<()> {
    let agent = coding::named(name)?;
    let (work, standing) = if plan.remove {
        globals.check(super::globals::Takes::Nothing)?;
        (
            install::Work::remove(client, agent)?,
            format!("{} runs its commands by itself again.", agent.facts().title),
        )
    } else {
        let pins = pins(agent, &catalog(client).await?, globals)?;
        let standing = pins.describe(agent.facts());
        (install::Work::install(client, agent, pins)?, standing)
    };
    let files = Vec::from_iter(work.files().map(|file| format!("Changed {}", file.display())));
    let changes = if plan.dry_run { work.describe(client)? } else { files };
    if !plan.dry_run {
        work.apply(client)?;
    }
    print::line(&if changes.is_empty() { "Nothing to change.".into() } else { changes.join("\n") })?;
    print::line(if plan.dry_run { "This was a dry run." } else { &standing })?;
    if !plan.dry_run
        && let Err(failure) = install::check(client, agent)
    {
        print::note(&failure.message);
    }
    Ok(())
}

/// `None` when no flag speaks of the project.
pub(super) fn pin(unpin: bool, globals: &Globals) -> Result<Option<Pin>> {
    let Some(typed) = &globals.project else {
        return Ok(
            (unpin || globals.no_project).then_some(Pin { project: None, no_project: globals.no_project })
        );
    };
    Ok(Some(Pin { project: Some(project_folder(typed)?), no_project: false }))
}

async fn plan(client: &Client, args: &HermesArgs, globals: &Globals) -> Result<Work> {
    if args.plan.remove {
        globals.check(super::globals::Takes::Nothing)?;
        return Work::remove(client);
    }
    if args.unpin && (globals.project.is_some() || globals.no_project) {
        bail!("--unpin cannot go with --project or --no-project. Choose one.");
    }
    let backend = match &globals.backend {
        Some(typed) => Some(client.backend(typed).await?.name),
        None => None,
    };
    Work::install(client, backend.as_deref(), pin(args.unpin, globals)?)
}

async fn link_hermes(client: &Client, args: HermesArgs, globals: &Globals) -> Result<()> {
    let work = plan(client, &args, globals).await?;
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
    if args.plan.dry_run {
        return say("This was a dry run.");
    }
    work.apply()?;
    let catalog = catalog(client).await?;
    match hermes::check(client, &catalog).map(|check| check.result) {
        Some(Ok(standing)) => {
            say(&format!("{standing}, from its next start. Open `hermes-sandbox` to watch them."))?;
            caveat(client, &catalog).await?.map_or(Ok(()), |caveat| say(&caveat))
        }
        Some(Err(failure)) => say(&failure.message),
        None => {
            let (own, ours) = (catalog.config.hermes_backend(), catalog.default_name()?);
            let place = own.as_deref().unwrap_or("this machine");
            say(&format!("Hermes runs its commands by itself again, on {place}."))?;
            if own.as_ref() == Some(&ours) {
                Ok(())
            } else {
                say(&format!("Our own default backend is {ours}."))
            }
        }
    }
}

pub(super) async fn catalog(client: &Client) -> Result<Catalog> {
    Ok(Registry::default().catalog(Config::load(client.home())?, Arc::new(client.caller.env.clone())).await)
}

/// What a person may not expect of the backend that Hermes now gets.
async fn caveat(client: &Client, catalog: &Catalog) -> Result<Option<String>> {
    let name = catalog.default_name()?;
    if catalog.chosen_default()?.is_none() {
        // Nobody has tried it, and Hermes has been working without it.
        let row = client.backend(&name).await?;
        let is_ready = row.state == Some(Readiness::Ready);
        return Ok((!is_ready).then(|| format!("They fail for now. {}", row.detail)));
    }
    let is_host =
        catalog.backend(&name, &Overrides::new()).is_ok_and(|backend| backend.description.is_host());
    Ok(catalog.recommended().filter(|_| is_host).map(|better| {
        format!("{name} isolates nothing. To contain them, run `hermes-sandbox config set sandbox {better}`.")
    }))
}
