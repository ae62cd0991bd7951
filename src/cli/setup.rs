//! `setup`: the wizard on a terminal, and the same steps from flags without one.

use super::{Globals, attended, print, prompt};
use crate::client::Client;
use crate::config::network::NETWORK;
use crate::config::{Config, edit};
use crate::failure::{Failure, OrFail, Result, bail, failure};
use crate::integrate::offer::{Unconnected, unconnected};
use crate::protocol::{Action, BackendRow};
use crate::setup::{self, Draft};
use crate::text::{suggestion, visible};

#[derive(clap::Args)]
pub struct Args {
    /// Ask nothing: set up --backend, or else the recommended one
    #[arg(long, short)]
    yes: bool,
    /// Add --backend as a named backend of this provider
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// A setting or credential; without a value, it is read from a line of stdin
    #[arg(long = "set", value_name = "KEY[=VALUE]")]
    settings: Vec<String>,
    /// Do not ask before a command harms only a persistent sandbox's own files
    #[arg(long)]
    waive_persistent: bool,
    /// Do not ask about what undo can wholly restore
    #[arg(long)]
    trust_undo: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let mut client = super::client()?;
    let has_answers = args.yes
        || args.provider.is_some()
        || args.waive_persistent
        || args.trust_undo
        || !args.settings.is_empty();
    if !has_answers && crate::tui::has_terminal() {
        let summary = crate::tui::wizard(client, globals.target()?).await?;
        print::line(&visible(summary.as_deref().unwrap_or("Setup was cancelled. Nothing was changed.")))?;
        return Ok(if summary.is_some() { 0 } else { 130 });
    }
    let mut draft = draft(&client, args, globals).await?;
    let config = Config::load(client.home())?;
    draft.network =
        draft.suggested_network(&config, &client.caller.env).filter(|_| !draft.values.contains_key(NETWORK));
    // Finds a mistyped key or value before anything is pulled or started.
    draft.changes(&config)?;
    setup::warning(&draft.provider).inspect(|warning| print::note(warning));

    client.caller.overrides = draft.overrides();
    client.caller.can_ask = prompt::is_at_a_terminal();
    let unsaved = |failure: Failure| Failure::of(failure.kind, format!("{failure} Nothing was saved."));
    let (outcome, output) = attended::call_for_output(&client, draft.proof()).await.map_err(unsaved)?;
    let proven = draft.judge_proof(&outcome, &String::from_utf8_lossy(&output)).map_err(unsaved)?;
    let config = Config::load(client.home())?;
    edit::apply(client.home(), &draft.changes_as_default(&config)?)?;
    print::line(&visible(&draft.summary(&proven, &config, &client.caller.env)))?;
    for (name, title) in
        unconnected(&client).into_iter().filter(|it| it.can_use(&draft.provider)).map(Unconnected::names)
    {
        print::note(&format!("{title} is installed. `hermes-sandbox integrate {name}` connects it."));
    }
    Ok(0)
}

async fn draft(client: &Client, args: Args, globals: &Globals) -> Result<Draft> {
    if globals.backend.is_none() && (!args.yes || args.provider.is_some()) {
        bail!(
            "Name a backend with --backend, take the recommended one with --yes, or run `setup` alone in a \
             terminal for the wizard."
        );
    }
    let only = args.provider.clone().or(globals.backend.clone());
    let rows: Vec<BackendRow> = client.call(Action::Backends { check: false, only: only.clone() }).await?;
    let row = if only.is_some() { rows.first() } else { setup::recommended(&rows) };
    for other in setup::candidates(&rows).into_iter().filter(|other| Some(*other) != row) {
        print::note(&format!("{} is not ready: {}", other.name, other.detail));
    }
    let row = row.ok_or_else(|| {
        failure!(
            "No isolated backend is ready, so nothing was saved. Mend one, or name another with --backend."
        )
    })?;
    let name = globals.backend.as_ref().filter(|_| args.provider.is_some()).unwrap_or(&row.name);
    let mut draft = Draft::new(name, row.provider.clone());
    for setting in args.settings {
        let (key, value) = match setting.split_once('=') {
            Some((key, value)) => (key, value.to_owned()),
            None => (setting.as_str(), line_of_input(&setting)?),
        };
        let fields = || row.provider.fields.iter().chain(crate::config::common_fields());
        if !fields().any(|field| field.key == key) {
            let near = suggestion(key, fields().map(|field| field.key.as_str()));
            bail!("{} has no setting `{key}`.{near}", row.provider.name);
        }
        draft.values.insert(key.into(), value);
    }
    if let Some(folder) = &globals.project {
        if row.provider.is_host() {
            bail!("`{name}` mounts no folder. Leave out --project.");
        }
        draft.project = Some(setup::project_setting(&folder.to_string_lossy(), &client.caller)?);
    }
    if globals.no_project && !row.provider.is_host() {
        draft.project = Some(String::new());
    }
    draft.waive_persistent = args.waive_persistent.then_some(true);
    draft.trust_undo = args.trust_undo.then_some(true);
    Ok(draft)
}

fn line_of_input(key: &str) -> Result<String> {
    // A terminal would echo a secret.
    let line = if prompt::is_at_a_terminal() { None } else { std::io::stdin().lines().next() };
    let missing = || failure!("`--set KEY` needs its value piped in. Or give it as `--set KEY=VALUE`.");
    line.ok_or_else(missing)?.or_fail(&format!("read the value of {key}"))
}
