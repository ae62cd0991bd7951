//! Where a request goes: its backend, project and plan, resolved from the caller's context alone.

use std::path::{Path, PathBuf};

use super::sessions::SessionKey;
use crate::failure::{Failure, Result};
use crate::protocol::{Caller, Target};
use crate::provider::{Facts, Plan};
use crate::providers::{Backend, Catalog};
use crate::text::visible;

const LONGEST_SESSION_NAME: usize = 200;

pub struct Destination {
    pub backend: Backend,
    pub key: SessionKey,
    pub plan: Plan,
    pub persistent: bool,
    pub ephemeral: bool,
}

impl Destination {
    pub fn resolve(catalog: &Catalog, caller: &Caller, target: &Target) -> Result<Self> {
        let backend = catalog.backend(&backend_name(catalog, caller, target)?, &caller.overrides)?;
        if target.session.as_ref().is_some_and(|name| name.is_empty() || name.len() > LONGEST_SESSION_NAME) {
            return Err(Failure::new(format!(
                "A session's name must have 1 to {LONGEST_SESSION_NAME} characters."
            )));
        }
        let project = project(catalog, &backend, caller, target)?;
        let mounted = project.as_deref().filter(|_| backend.description.abilities.project);
        let plan = backend.provider.plan(&backend.settings, mounted)?;
        let persistent = !target.ephemeral && backend.settings.flag("container_persistent")?;
        let key = SessionKey { backend: backend.name.clone(), project, name: target.session.clone() };
        Ok(Self { backend, key, plan, persistent, ephemeral: target.ephemeral })
    }

    /// Where a fresh run starts, and its home. Before a sandbox exists, these are a cautious guess.
    pub fn start(&self, caller: &Caller, facts: Option<&Facts>) -> Result<Start> {
        if self.backend.description.is_host() {
            let cwd = self.key.project.as_ref().or(caller.cwd.as_ref()).ok_or_else(|| {
                Failure::new("Your current directory is gone, or its name is not UTF-8. Change to another.")
            })?;
            let home = self.backend.settings.env().get("HOME").cloned().unwrap_or_default();
            return Ok(Start { cwd: cwd.to_string_lossy().into_owned(), home });
        }
        if let Some(facts) = facts {
            return Ok(Start { cwd: facts.workdir.clone(), home: facts.home.clone() });
        }
        let project = self.plan.mounts.iter().find(|mount| Some(&mount.host) == self.key.project.as_ref());
        let cwd = project.map_or("/workspace", |mount| &mount.inside);
        Ok(Start { cwd: cwd.into(), home: "/root".into() })
    }
}

pub struct Start {
    pub cwd: String,
    pub home: String,
}

/// An agent gets only the default and what the user has listed, and this machine only if it was chosen by name.
pub fn backend_name(catalog: &Catalog, caller: &Caller, target: &Target) -> Result<String> {
    let pinned = caller.default_backend.as_deref().map(|name| catalog.canonical(name));
    let named = target.backend.as_deref().map(|name| catalog.canonical(name));
    if !caller.is_agent {
        return named.or(pinned).map_or_else(|| catalog.default_name(), Ok);
    }
    let default = if pinned.is_some() { pinned } else { catalog.chosen_default()? };
    let Some(name) = named.filter(|name| Some(name) != default.as_ref()) else {
        return default.ok_or_else(|| {
            Failure::needs_setup(
                "Nobody has chosen a backend yet, and an agent does not get this machine by default. \
                 The user can choose one with `hermes-sandbox setup`.",
            )
        });
    };
    let allowed = catalog.config.list("hermes_sandbox.agent_backends")?;
    if allowed.iter().any(|allowed| catalog.canonical(allowed) == name) {
        return Ok(name);
    }
    Err(Failure::new(format!(
        "Agents may not use the backend `{}`. The user can list it under hermes_sandbox.agent_backends.",
        visible(&name)
    )))
}

/// The folder named by the request, or else, where one can be mounted, by the backend's settings or
/// `hermes_sandbox.project`.
fn project(
    catalog: &Catalog,
    backend: &Backend,
    caller: &Caller,
    target: &Target,
) -> Result<Option<PathBuf>> {
    let description = &backend.description;
    let Some(project) = &target.project else {
        if let Some(folder) = backend.provider.implied_project(&backend.settings, caller.cwd.as_deref())? {
            return existing_folder(&folder, "the backend's settings").map(Some);
        }
        let saved = catalog.config.value("hermes_sandbox.project").and_then(|value| value.as_str());
        let unsaved = caller.overrides.get("hermes_sandbox.project").map(String::as_str);
        let saved = unsaved
            .or(saved)
            .filter(|folder| !folder.is_empty() && description.abilities.project && !description.is_host());
        let expanded = saved.map(|folder| match (folder.strip_prefix("~/"), catalog.env.get("HOME")) {
            (Some(rest), Some(home)) => Path::new(home).join(rest),
            _ => folder.into(),
        });
        return expanded.map(|folder| existing_folder(&folder, "hermes_sandbox.project")).transpose();
    };
    if !description.abilities.project && !description.is_host() {
        return Err(Failure::new(format!(
            "`{0}` cannot mount a folder of this machine. Copy it there with `hermes-sandbox cp {1} {0}:`.",
            backend.name,
            project.display()
        )));
    }
    existing_folder(project, "--project").map(Some)
}

fn existing_folder(folder: &Path, named_by: &str) -> Result<PathBuf> {
    let resolved = folder.canonicalize().ok();
    resolved
        .filter(|resolved| folder.is_absolute() && resolved.is_dir() && resolved.to_str().is_some())
        .ok_or_else(|| {
            Failure::new(format!("{} is not a folder. Create it, or correct {named_by}.", folder.display()))
        })
}
