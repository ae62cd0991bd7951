//! Where a request goes: its backend, project and plan, resolved from the caller's context alone.

use std::path::{Path, PathBuf};

use super::project::{Placement, Project, mirrored};
use super::sessions::SessionKey;
use crate::failure::{Result, bail, failure};
use crate::guard::below;
use crate::protocol::{Caller, Target};
use crate::provider_api::{Mount, Network, NetworkPolicy, SandboxConfig, WORKSPACE};
use crate::providers::{Backend, Catalog};
use crate::text::visible;

const LONGEST_SESSION_NAME: usize = 200;

pub struct Route {
    pub backend: Backend,
    pub key: SessionKey,
    pub project: Project,
    pub placement: Placement,
    /// Where the settings put the caller, in place of its own directory.
    directory: Option<PathBuf>,
    pub plan: SandboxConfig,
    pub network: NetworkPolicy,
    pub persistent: bool,
    pub ephemeral: bool,
}

impl Route {
    pub fn resolve(catalog: &Catalog, caller: &Caller, target: &Target) -> Result<Self> {
        let backend = catalog.backend(&backend_name(catalog, caller, target)?, &caller.overrides)?;
        if target.session.as_ref().is_some_and(|name| name.is_empty() || name.len() > LONGEST_SESSION_NAME) {
            bail!("A session's name must have 1 to {LONGEST_SESSION_NAME} characters.");
        }
        let directory = agents_directory(&backend, caller, target)?;
        let project = Project::of(&backend, caller, directory.as_deref().or(caller.cwd.as_deref()), target)?;
        let is_mirrored = !matches!(project, Project::None) && !backend.shares_folders()?;
        let can_mount = backend.description.abilities.project && !is_mirrored;
        let mounted = project.folder().filter(|_| can_mount);
        let mut network = NetworkPolicy::of(&backend.settings, backend.description.network_control)?;
        let mut plan = backend.provider.plan(&backend.settings, mounted)?;
        if !plan.network {
            // A provider's own key may have turned it off.
            (network.mode, network.is_relayed) = (Network::Off, false);
        }
        plan.is_mirrored = is_mirrored && project.folder().is_some();
        let placement = if can_mount {
            project.place(&mut plan.mounts, &backend.description)?
        } else if is_mirrored {
            project.place_copy()
        } else {
            Placement::default()
        };
        let persistent = !target.ephemeral && backend.settings.flag("container_persistent")?;
        let (folder, name) = (project.folder().map(Into::into), target.session.clone());
        let key = SessionKey { backend: backend.name.clone(), project: folder, name };
        Ok(Self {
            backend,
            key,
            project,
            placement,
            directory,
            plan,
            network,
            persistent,
            ephemeral: target.ephemeral,
        })
    }

    pub fn has_sandbox_for_each_project(&self) -> bool {
        self.backend.description.abilities.project || self.plan.is_mirrored
    }

    /// For a sandbox that is yet to be made.
    pub fn guessed_facts(&self) -> Facts {
        let project = self.project.folder().filter(|_| self.plan.is_mirrored);
        let workdir = project.map_or(WORKSPACE.into(), |it| format!("{WORKSPACE}/{}", mirrored::name_of(it)));
        Facts::new(&self.plan, project, workdir, "/root".into())
    }

    /// Where a fresh run starts, and its home. Before a sandbox exists, these are a cautious guess.
    pub fn start(&self, caller: &Caller, facts: Option<&Facts>) -> Result<Start> {
        let folder = self.project.folder();
        let cwd = self.directory.as_deref().or(caller.cwd.as_deref());
        let inside = cwd.filter(|cwd| folder.is_none_or(|folder| cwd.starts_with(folder)));
        let Backend { description, settings, .. } = &self.backend;
        if description.has_host_paths() {
            let own_home = facts.filter(|_| !description.is_host()).map(|facts| &facts.home);
            let home = own_home.or(settings.env().get("HOME")).cloned().unwrap_or_default();
            // With no project, the caller's directory is not in a jail.
            let cwd = if folder.is_some() || description.is_host() {
                inside.or(folder)
            } else {
                Some(home.as_ref())
            };
            let cwd = cwd.ok_or_else(|| {
                failure!("Your current directory is gone, or its name is not UTF-8. Change to another.")
            })?;
            return Ok(Start { cwd: cwd.to_string_lossy().into_owned(), home });
        }
        if let Some(folder) = folder.filter(|_| self.plan.is_mirrored) {
            let Facts { workdir, home, .. } = facts.cloned().unwrap_or_else(|| self.guessed_facts());
            let below = inside.and_then(|cwd| cwd.strip_prefix(folder).ok());
            let cwd: PathBuf = Path::new(&workdir).iter().chain(below.into_iter().flatten()).collect();
            return Ok(Start { cwd: cwd.to_string_lossy().into_owned(), home });
        }
        let (workdir, home) = facts.map_or((WORKSPACE, "/root"), |facts| (&facts.workdir, &facts.home));
        let mounts = facts.map_or(&self.plan.mounts, |facts| &facts.mounts);
        let cwd = match folder.filter(|_| self.placement.starts_at_own_path) {
            Some(folder) => {
                let mount = mounts.iter().rfind(|mount| mount.host == folder);
                let mount = mount.map_or(WORKSPACE, |mount| &mount.inside);
                let inside = inside.filter(|_| matches!(self.project, Project::Found(_)));
                let below = inside.and_then(|cwd| cwd.strip_prefix(folder).ok());
                Path::new(mount).iter().chain(below.into_iter().flatten()).collect()
            }
            None => Path::new(workdir).to_owned(),
        };
        Ok(Start { cwd: cwd.to_string_lossy().into_owned(), home: home.into() })
    }
}

/// On this machine an agent starts in `terminal.cwd`: its own directory is wherever its client happened to start.
/// A coding agent's is where the person started it.
pub fn agents_directory(backend: &Backend, caller: &Caller, target: &Target) -> Result<Option<PathBuf>> {
    if !caller.is_agent || caller.hooked.is_some() || !backend.description.has_host_paths() {
        return Ok(None);
    }
    let Some(written) = backend.settings.path("cwd")? else { return Ok(None) };
    let path = caller.cwd.as_deref().unwrap_or(Path::new("/")).join(written);
    match path.canonicalize().ok().filter(|path| path.is_dir()) {
        None if target.project.is_none() => Err(failure!(
            NeedsSetup,
            "The setting cwd is {}, which is not a folder of this machine. Create it, or change terminal.cwd.",
            visible(&path.to_string_lossy())
        )),
        folder => Ok(folder),
    }
}

/// What is known of a sandbox once it has been made.
#[derive(Clone, PartialEq)]
pub struct Facts {
    /// Where a fresh session starts.
    pub workdir: String,
    pub home: String,
    pub mounts: Vec<Mount>,
}

impl Facts {
    /// A mirrored project is where sessions start. What a run does there reaches the host, so it counts as a mount.
    pub fn new(plan: &SandboxConfig, project: Option<&Path>, workdir: String, home: String) -> Self {
        let copy = project.filter(|_| plan.is_mirrored);
        let copy = copy.map(|host| Mount { host: host.into(), inside: workdir.clone(), writable: true });
        Self { workdir, home, mounts: plan.fixed_mounts().iter().cloned().chain(copy).collect() }
    }
}

pub struct Start {
    pub cwd: String,
    pub home: String,
}

/// An agent gets only the default and what the user has listed.
pub fn backend_name(catalog: &Catalog, caller: &Caller, target: &Target) -> Result<String> {
    let default = || match &caller.default_backend {
        Some(pinned) => Ok(catalog.canonical(pinned)),
        None => catalog.default_name(),
    };
    let Some(name) = target.backend.as_deref().map(|name| catalog.canonical(name)) else { return default() };
    if !caller.is_agent || name == default()? {
        return Ok(name);
    }
    let allowed = catalog.config.list("hermes_sandbox.agent_backends")?;
    if allowed.iter().any(|allowed| catalog.canonical(allowed) == name) {
        return Ok(name);
    }
    Err(failure!(
        "Agents may not use the backend `{}`. The user can list it under hermes_sandbox.agent_backends.",
        visible(&name)
    ))
}

/// `path` as the sandbox would read it from `cwd`. Nothing is looked up on our side.
pub fn absolute(path: &str, cwd: &str, home: &str) -> String {
    match below("~", path) {
        Some(rest) => format!("{home}{rest}"),
        _ if path.starts_with('/') => path.into(),
        _ if path == "." => cwd.into(),
        _ => format!("{}/{path}", cwd.trim_end_matches('/')),
    }
}
