//! `plugins`: installing provider plugins and switching them on. None of a plugin's code runs before `enable`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use serde::Serialize;

use super::{attended, print};
use crate::client::Client;
use crate::config::Config;
use crate::config::edit::{self, Change};
use crate::failure::{Failure, OrFail, Result, bail, failed_to, failure};
use crate::protocol::{Action, SandboxRow};
use crate::providers::{Manifest, Registry};
use crate::text::{counted, suggestion, visible};

pub type Args = super::SubcommandArgs<Command>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the installed plugins, and why any fails to load
    List,
    /// Copy a plugin from a folder, or clone it from a git URL. It stays disabled
    Install { source: String },
    /// Let a plugin run, as you and with your environment
    Enable { name: String },
    /// Stop using a plugin, and keep its files
    Disable { name: String },
    /// Disable a plugin and delete its files
    Remove {
        name: String,
        /// Even if sandboxes of it remain
        #[arg(long)]
        force: bool,
    },
}

#[derive(Serialize)]
struct Row {
    name: String,
    version: String,
    description: String,
    folder: PathBuf,
    enabled: bool,
    backends: Vec<String>,
    error: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let client = super::client()?;
    let home = client.home();
    let said = match args.command.unwrap_or(Command::List) {
        Command::List => return list(&rows(&client, None).await?, args.json),
        Command::Install { source } => install(home, &source)?,
        Command::Enable { name } => enable(&client, &find(home, &name)?).await?,
        Command::Disable { name } => {
            let manifest = find(home, &name)?;
            if let Some(remaining) = remaining_sandboxes(&client, &manifest).await? {
                print::note(&format!("{remaining} Enable it again to use or remove them."));
            }
            switch(home, &manifest, Some("plugins.disabled"))?;
            format!("Disabled {}.", manifest.name)
        }
        Command::Remove { name, force } => remove(&client, &find(home, &name)?, force).await?,
    };
    print::line(&said)
}

fn list(rows: &[Row], as_json: bool) -> Result<()> {
    let none = "No provider plugin is installed. Add one with `hermes-sandbox plugins install`.";
    print::listing(rows, as_json, none, ["PLUGIN", "VERSION", "STATE", "BACKENDS", "DETAIL"], |row| {
        let state = match (row.enabled, &row.error) {
            (false, _) => "disabled",
            (true, None) => "enabled",
            (true, Some(_)) => "failed",
        };
        let detail = row.error.as_ref().unwrap_or(&row.description).clone();
        [row.name.clone(), row.version.clone(), state.into(), row.backends.join(", "), detail]
    })
}

/// Loads the enabled plugins, or `only` one of them.
async fn rows(client: &Client, only: Option<&str>) -> Result<Vec<Row>> {
    let (config, env) = (Config::load(client.home())?, Arc::new(client.caller.env.clone()));
    let registry = Registry::default();
    let is_wanted = |manifest: &Manifest| only.is_none_or(|name| manifest.name == name);
    let mut failures = registry.load_plugins(&config, &env, is_wanted).await;
    let row = |manifest: Manifest| Row {
        enabled: manifest.is_enabled(&config),
        backends: registry.providers_of(&config, &env, &manifest.name),
        error: failures.remove(&manifest.name).or(manifest.fault).map(|failure| failure.message),
        name: manifest.name,
        version: manifest.version,
        description: manifest.description,
        folder: manifest.folder,
    };
    Ok(Manifest::installed(client.home()).into_iter().filter(is_wanted).map(row).collect())
}

fn find(home: &Path, name: &str) -> Result<Manifest> {
    let installed = Manifest::installed(home);
    let hint = suggestion(name, installed.iter().map(|manifest| manifest.name.as_str()));
    installed.into_iter().find(|manifest| manifest.is_named(name)).ok_or_else(|| {
        let name = visible(name);
        failure!("There is no provider plugin `{name}`.{hint} See `hermes-sandbox plugins list`.")
    })
}

/// Leaves the plugin in the one list named, or in neither.
fn switch(home: &Path, manifest: &Manifest, list: Option<&str>) -> Result<()> {
    let mut changes = Vec::new();
    for path in ["plugins.enabled", "plugins.disabled"] {
        if list == Some(path) {
            changes.push(Change::Append { path: path.into(), item: manifest.name.clone() });
        } else {
            changes
                .extend(manifest.names().map(|name| Change::Remove { path: path.into(), item: name.into() }));
        }
    }
    edit::apply(home, &changes).map(drop)
}

async fn enable(client: &Client, manifest: &Manifest) -> Result<String> {
    let name = &manifest.name;
    switch(client.home(), manifest, Some("plugins.enabled"))?;
    let rows = rows(client, Some(name)).await?;
    if let Some(error) = rows.iter().find_map(|row| row.error.as_ref()) {
        bail!("{name} is enabled, but does not load. {error}");
    }
    let backends: Vec<_> = rows.into_iter().flat_map(|row| row.backends).collect();
    let first = backends.first().unwrap_or(name);
    Ok(format!(
        "Enabled {name}, which adds {}. Choose it with `hermes-sandbox config set terminal.backend {first}`.",
        backends.join(", ")
    ))
}

fn install(home: &Path, source: &str) -> Result<String> {
    let root = Manifest::root(home);
    fs::create_dir_all(&root).map_err(failed_to("create", &root))?;
    // Hidden, so that it is no plugin until it is whole.
    let staging = tempfile::Builder::new().prefix(".install-").tempdir_in(&root);
    let staging = staging.map_err(failed_to("write in", &root))?;
    let local = Path::new(source).canonicalize().ok().filter(|path| path.is_dir());
    let draft_name = folder_name(&local.as_deref().map_or(source.into(), Path::to_string_lossy));
    let draft = staging.path().join(&draft_name);
    let refusal = |failure: Failure| failure!("Could not install {draft_name}. {failure}");
    match &local {
        Some(folder) if crate::state::resolve_links(&root).starts_with(folder) => {
            bail!("That folder holds the Hermes home. Name the plugin's own folder.");
        }
        Some(folder) => {
            Manifest::read(folder).map_err(refusal)?;
            copy(folder, &draft).map_err(failed_to("copy", folder))?;
        }
        None if source.contains(':') => clone(source, &draft)?,
        None => bail!("{} is neither a folder nor a git URL.", visible(source)),
    }
    let manifest = Manifest::read(&draft).map_err(refusal)?;
    manifest.fault.clone().map_or(Ok(()), Err).map_err(refusal)?;
    let (name, folder) = (&manifest.name, root.join(&manifest.name));
    if folder.exists() || find(home, name).is_ok() {
        bail!("{name} is already installed. Run `hermes-sandbox plugins remove {name}` first.");
    }
    // A name left in the list by an earlier plugin would start this one unasked.
    if Config::load(home)?.list("plugins.enabled")?.contains(name) {
        edit::apply(home, &[Change::Remove { path: "plugins.enabled".into(), item: name.clone() }])?;
    }
    fs::rename(&draft, &folder).map_err(failed_to("create", &folder))?;
    Ok(format!(
        "Installed {name} in {}. It will run as you, so read it, then run `hermes-sandbox plugins enable {name}`.",
        folder.display()
    ))
}

/// The last part of a path or URL. It holds none of the URL's credentials, so it can be shown, and is not
/// hidden, as it names a plugin whose manifest does not.
fn folder_name(source: &str) -> String {
    let path = source.split(['?', '#']).next().filter(|_| source.contains("://")).unwrap_or(source);
    let last = path.trim_end_matches('/').rsplit(['/', ':', '@']).next().unwrap_or_default();
    let name = last.trim_end_matches(".git").trim_start_matches('.');
    if name.is_empty() { "plugin".into() } else { name.into() }
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), target)?;
        } else if kind.is_dir() && entry.file_name() != ".git" {
            copy(&entry.path(), &target)?;
        }
    }
    Ok(())
}

fn clone(url: &str, to: &Path) -> Result<()> {
    let mut git = std::process::Command::new("git");
    git.args(["-c", "protocol.ext.allow=never", "clone", "--quiet", "--depth", "1", "--", url]).arg(to);
    if git.stdout(Stdio::null()).status().or_fail("run git")?.success() {
        return Ok(());
    }
    Err(failure!("Could not clone {}. Check the URL, and your access to it.", folder_name(url)))
}

async fn remove(client: &Client, manifest: &Manifest, force: bool) -> Result<String> {
    match remaining_sandboxes(client, manifest).await? {
        Some(remaining) if force => print::note(&format!("{remaining} Remove them at their vendor.")),
        Some(remaining) => {
            bail!(
                "{remaining} Only the plugin can remove them: while it is enabled, run `hermes-sandbox \
                 sandboxes rm ID`. Or add --force to leave them."
            );
        }
        None => {}
    }
    switch(client.home(), manifest, None)?;
    // Of a linked folder, this removes only the link.
    fs::remove_dir_all(&manifest.folder).map_err(failed_to("remove", &manifest.folder))?;
    Ok(format!("Removed {}.", manifest.name))
}

async fn remaining_sandboxes(client: &Client, manifest: &Manifest) -> Result<Option<String>> {
    let sandboxes: Vec<SandboxRow> = attended::call(client, Action::Sandboxes { refresh: false }).await?;
    let own = sandboxes.iter().filter(|sandbox| sandbox.endpoint == manifest.endpoint());
    let ids: Vec<_> = own.map(|sandbox| sandbox.id.to_string()).collect();
    let count = counted(ids.len() as u64, "sandbox record");
    Ok((!ids.is_empty()).then(|| format!("{} still has {count}: {}.", manifest.name, ids.join(", "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_name_is_never_hidden_and_holds_no_credential() {
        for (source, name) in [
            ("/home/me/.acme/", "acme"),
            ("git@host:acme.git", "acme"),
            ("https://host/team/acme.git?token=canary", "acme"),
            ("https://me:canary@host", "host"),
            ("https://host/..", "plugin"),
        ] {
            assert_eq!(folder_name(source), name, "{source}");
        }
    }
}
