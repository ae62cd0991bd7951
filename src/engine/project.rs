//! Which host folder a request works on. A command never lands in a project that its caller did not mean.

use std::path::{Path, PathBuf};

use crate::config::expand_tilde;
use crate::failure::{Result, bail, failure};
use crate::protocol::{Caller, Target};
use crate::providers::Backend;
use crate::state::resolve_links;

const KEY: &str = "hermes_sandbox.project";

pub enum Project {
    None,
    Named(PathBuf),
    /// From where the caller stands.
    Found(PathBuf),
}

impl Project {
    pub fn of(backend: &Backend, caller: &Caller, target: &Target) -> Result<Self> {
        let Backend { name, description, settings, .. } = backend;
        let (is_host, can_mount) = (description.shares_host_files(), description.abilities.project);
        match &target.project {
            Some(folder) if is_host || can_mount => return existing(folder, "--project"),
            Some(folder) => {
                let folder = folder.display();
                bail!(
                    "`{name}` cannot mount a folder of this machine. Copy it there with `hermes-sandbox cp {folder} {name}:`."
                );
            }
            None if target.no_project || !(is_host || can_mount) => return Ok(Self::None),
            None => {}
        }
        if let Some(folder) = backend.provider.implied_project(settings, caller.cwd.as_deref())? {
            return existing(&folder, "the backend's settings");
        }
        let home = resolve_links(Path::new(settings.env().get("HOME").map_or("/", String::as_str)));
        let candidates = || {
            caller.cwd.iter().flat_map(|cwd| cwd.ancestors()).take_while(|folder| !home.starts_with(folder))
        };
        let is_repository =
            |folder: &&Path| [".git", ".jj", ".hg"].iter().any(|mark| folder.join(mark).exists());
        let repository = candidates().find(is_repository);
        // Keys and tokens live in the Hermes home and in the home's hidden folders, so no container gets one unasked.
        let holds_secrets = |folder: &Path| {
            let hermes_home = resolve_links(settings.config().home());
            let is_hidden = |path: &Path| path.as_os_str().as_encoded_bytes().starts_with(b".");
            let in_home = folder.strip_prefix(&home).ok().filter(|path| is_hidden(path));
            hermes_home.starts_with(folder)
                || in_home.is_some_and(|path| repository.is_none() || path.iter().count() == 1)
                || (repository.is_none() && folder.starts_with(&hermes_home))
        };
        let found = || {
            let folder =
                repository.or(candidates().next()).filter(|folder| is_host || !holds_secrets(folder));
            folder.map_or(Self::None, |folder| Self::Found(folder.into()))
        };
        let stands_in = |folder: &Path| caller.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(folder));

        let saved = settings.config().value(KEY).and_then(|value| value.as_str());
        let fixed = match caller.overrides.get(KEY).map(String::as_str).or(saved).unwrap_or_default() {
            "auto" => return Ok(found()),
            "" => return Ok(if is_host { found() } else { Self::None }),
            folder => resolve_links(&expand_tilde(folder, settings.env())?),
        };
        match repository.filter(|repository| !stands_in(&fixed) && !fixed.starts_with(repository)) {
            _ if is_host => Ok(if stands_in(&fixed) { Self::Found(fixed) } else { found() }),
            None => existing(&fixed, KEY),
            Some(other) => Err(failure!(
                "You are in the repository {}, but {KEY} is {}, so nothing ran. Choose with --project, or run \
                 `hermes-sandbox config set {KEY} auto` to work wherever you stand.",
                other.display(),
                fixed.display()
            )),
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::None => None,
            Self::Named(folder) | Self::Found(folder) => Some(folder),
        }
    }

    /// The path at which a container shows it besides the workspace, so that host paths work inside. Never a
    /// top-level folder, which the image needs; and a temporary one, which commands empty freely, only if found.
    pub fn own_path(&self) -> Option<&Path> {
        let is_in = |folder: &Path, parents: &[&str]| parents.iter().any(|parent| folder.starts_with(parent));
        let is_safe = |folder: &&Path| {
            folder.components().count() > 2
                && !is_in(folder, &[crate::provider_api::WORKSPACE, "/usr", "/etc", "/dev"])
                && (matches!(self, Self::Found(_)) || !is_in(folder, &["/tmp", "/var/tmp"]))
        };
        self.folder().filter(is_safe)
    }
}

fn existing(folder: &Path, named_by: &str) -> Result<Project> {
    let is_usable =
        |resolved: &PathBuf| folder.is_absolute() && resolved.is_dir() && resolved.to_str().is_some();
    let resolved = folder.canonicalize().ok().filter(is_usable).map(Project::Named);
    resolved
        .ok_or_else(|| failure!("{} is not a folder. Create it, or correct {named_by}.", folder.display()))
}
