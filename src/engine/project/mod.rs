//! Which host folder a request works on. A command never lands in a project that its caller did not mean.

mod git_folder;
pub mod mirrored;

use std::path::{Path, PathBuf};

use git_folder::GitFolder;

use crate::config::{BACKENDS, expand_tilde};
use crate::failure::{Result, bail, failure};
use crate::protocol::{Caller, Target};
use crate::provider_api::{Description, Mount, WORKSPACE};
use crate::providers::Backend;
use crate::state::{is_repository, resolve_links};

const KEY: &str = "hermes_sandbox.project";

pub const WITHHELD: &str = "No project is mounted, as you stand in your home, above it, or in a folder that is the \
    system's or may hold keys. Name one with --project.";

pub enum Project {
    None,
    /// One was looked for, where none may be found.
    Withheld,
    Named(PathBuf),
    /// From where the caller stands.
    Found(PathBuf),
}

impl Project {
    /// `cwd` is where the caller stands.
    pub fn of(backend: &Backend, caller: &Caller, cwd: Option<&Path>, target: &Target) -> Result<Self> {
        match Self::chosen(backend, caller, cwd, target)? {
            project if caller.hooked.is_none() => Ok(project),
            _ if !backend.shares_folders()? => {
                bail!("{} edits files on this machine, which `{}` cannot see.", caller.name, backend.name)
            }
            // A coding agent's shell and its file tools must know a file by one path.
            Self::Named(folder) | Self::Found(folder) => Ok(Self::Found(folder)),
            project if backend.description.is_host() => Ok(project),
            Self::None => {
                bail!("{} edits files on this machine, which `{}` cannot see.", caller.name, backend.name)
            }
            Self::Withheld => bail!(
                "{} stands in your home, above it, or in a folder that is the system's or may hold keys. No sandbox \
                 gets those, so start it in a project's folder.",
                caller.name
            ),
        }
    }

    fn chosen(backend: &Backend, caller: &Caller, cwd: Option<&Path>, target: &Target) -> Result<Self> {
        let Backend { name, description, settings, .. } = backend;
        let has_host_paths = description.has_host_paths();
        match &target.project {
            Some(folder) => return existing(folder, "--project"),
            None if target.no_project => return Ok(Self::None),
            None => {}
        }
        let own_key = format!("{BACKENDS}.{name}.project");
        let chosen = |key: &str| {
            let saved = || settings.config().value(key).and_then(|value| value.as_str());
            caller.overrides.get(key).map(String::as_str).or_else(saved)
        };
        let own = chosen(&own_key);
        // The general setting never sends files away.
        let is_mirrored = !backend.shares_folders()?;
        if is_mirrored && own.is_none_or(str::is_empty) {
            return Ok(Self::None);
        }
        if let Some(folder) = backend.provider.implied_project(settings, cwd)?.filter(|_| !is_mirrored) {
            return existing(&folder, "the backend's settings");
        }
        let home = resolve_links(Path::new(settings.env().get("HOME").map_or("/", String::as_str)));
        let candidates =
            || cwd.iter().flat_map(|cwd| cwd.ancestors()).take_while(|folder| !home.starts_with(folder));
        let repository = candidates().find(|folder| is_repository(folder));
        // Keys and tokens live in the Hermes home and in the home's hidden folders, so no sandbox gets one unasked.
        let holds_secrets = |folder: &Path| {
            let hermes_home = resolve_links(settings.config().home());
            let is_hidden = |path: &Path| path.as_os_str().as_encoded_bytes().starts_with(b".");
            let in_home = folder.strip_prefix(&home).ok().filter(|path| is_hidden(path));
            hermes_home.starts_with(folder)
                || in_home.is_some_and(|path| repository.is_none() || path.iter().count() == 1)
                || (repository.is_none() && folder.starts_with(&hermes_home))
        };
        let found = || {
            // At its own path, such a folder would bring in other programs' files and sockets.
            let is_common = |folder: &Path| {
                (has_host_paths || is_mirrored) && is_the_systems(folder, repository.is_some())
            };
            let is_usable =
                |folder: &&Path| description.is_host() || !(holds_secrets(folder) || is_common(folder));
            let folder = repository.or(candidates().next()).filter(is_usable);
            folder.map_or(Self::Withheld, |folder| Self::Found(folder.into()))
        };
        let stands_in = |folder: &Path| cwd.is_some_and(|cwd| cwd.starts_with(folder));

        let follows_caller = has_host_paths || caller.hooked.is_some();
        let key = if own.is_some() { &own_key } else { KEY };
        let fixed = match chosen(key).unwrap_or_default() {
            "auto" => return Ok(found()),
            "" => return Ok(if follows_caller { found() } else { Self::None }),
            folder => resolve_links(&expand_tilde(folder, settings.env())?),
        };
        match repository.filter(|repository| !stands_in(&fixed) && !fixed.starts_with(repository)) {
            _ if follows_caller => Ok(if stands_in(&fixed) { Self::Found(fixed) } else { found() }),
            None => existing(&fixed, key),
            Some(other) => Err(failure!(
                "You are in the repository {}, but {key} is {}, so nothing ran. Choose with --project, or run \
                 `hermes-sandbox config set {key} auto` to work wherever you stand.",
                other.display(),
                fixed.display()
            )),
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::None | Self::Withheld => None,
            Self::Named(folder) | Self::Found(folder) => Some(folder),
        }
    }

    /// How a mirror shows it.
    pub fn place_copy(&self) -> Placement {
        let is_apart = |folder: &Path| !matches!(GitFolder::of(folder), Ok(None));
        let left_out = match self {
            Self::Withheld => Some(WITHHELD.into()),
            _ => self.folder().filter(|folder| is_apart(folder)).map(|folder| {
                let pointer = folder.join(".git");
                format!("Git will not work in the sandbox's copy: {} names a folder by its place on this machine.", pointer.display())
            }),
        };
        Placement { starts_at_own_path: false, left_out: Vec::from_iter(left_out) }
    }

    /// Adds to a sandbox's `mounts` the project and its git folder at their host paths, so that those work inside.
    pub fn place(&self, mounts: &mut Vec<Mount>, provider: &Description) -> Result<Placement> {
        let mut placement =
            Placement { starts_at_own_path: matches!(self, Self::Found(_)), left_out: Vec::new() };
        let Some(folder) = self.folder() else {
            placement.left_out.extend(
                (matches!(self, Self::Withheld) && !provider.has_host_paths()).then(|| WITHHELD.into()),
            );
            return Ok(placement);
        };
        let git = GitFolder::of(folder).and_then(|git| match git {
            Some(git)
                if provider.is_container && git.mounts.iter().any(|mount| !is_mountable(&mount.host)) =>
            {
                Err("the container needs that path")
            }
            git => Ok(git),
        });
        let git = git.unwrap_or_else(|reason| {
            let pointer = folder.join(".git");
            placement.left_out.push(format!(
                "Git will not work in the sandbox: the folder that {} names is not mounted, as {reason}. To give it, add it to the backend's mounts.",
                pointer.display()
            ));
            None
        });
        if provider.has_host_paths() {
            let mut added = git.map(|git| git.mounts).unwrap_or_default();
            added.retain(|added| !mounts.iter().any(|mount| mount.host == added.host));
            mounts.extend(added);
            return Ok(placement);
        }
        let workspace = mounts.iter().find(|mount| Path::new(&mount.inside) == Path::new(WORKSPACE));
        let is_displaced = workspace.is_some_and(|mount| mount.host != folder);
        if is_displaced && !is_mountable(folder) {
            bail!(
                "The project {} has no place in the sandbox, as the settings mount something else on {WORKSPACE}. Move that mount.",
                folder.display()
            );
        }
        placement.starts_at_own_path |= is_displaced || git.as_ref().is_some_and(|git| git.is_relative);
        // Commands empty the temporary folders freely.
        let is_wanted =
            placement.starts_at_own_path || git.is_some() || !is_in(folder, &["/tmp", "/var/tmp"]);
        let own = (is_wanted && is_mountable(folder)).then(|| Mount::at_own_path(folder, true));
        let mut added: Vec<_> = git.into_iter().flat_map(|git| git.mounts).chain(own).collect();
        added.retain(|added| !mounts.iter().any(|mount| added.host.starts_with(&mount.inside)));
        mounts.extend(added);
        Ok(placement)
    }
}

/// How a container shows its project.
#[derive(Default)]
pub struct Placement {
    pub starts_at_own_path: bool,
    /// What it goes without, and why.
    pub left_out: Vec<String>,
}

fn is_in(folder: &Path, parents: &[&str]) -> bool {
    parents.iter().any(|parent| folder.starts_with(parent))
}

fn is_the_systems(folder: &Path, is_repository: bool) -> bool {
    let common =
        ["/tmp", "/var", "/var/tmp", "/private/tmp", "/dev/shm", "/mnt", "/media", "/srv", "/opt", "/home"];
    let is_kernels =
        is_in(folder, &["/proc", "/sys", "/dev", "/run"]) && !is_in(folder, &["/dev/shm", "/run/media"]);
    let is_installed =
        is_in(folder, &["/etc", "/usr"]) && !is_repository && !is_in(folder, &["/usr/src", "/usr/local/src"]);
    common.iter().any(|common| folder == Path::new(common)) || is_kernels || is_installed
}

/// The image needs its top-level and system folders.
fn is_mountable(folder: &Path) -> bool {
    folder.components().count() > 2 && !is_in(folder, &[WORKSPACE, "/usr", "/etc", "/dev"])
}

fn existing(folder: &Path, named_by: &str) -> Result<Project> {
    let is_usable =
        |resolved: &PathBuf| folder.is_absolute() && resolved.is_dir() && resolved.to_str().is_some();
    let resolved = folder.canonicalize().ok().filter(is_usable).map(Project::Named);
    resolved
        .ok_or_else(|| failure!("{} is not a folder. Create it, or correct {named_by}.", folder.display()))
}
