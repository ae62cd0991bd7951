//! Whose jail it is, and which of the host's folders are never shown by our own choice.

use std::path::{Path, PathBuf};

use crate::config::Env;
use crate::failure::Result;
use crate::provider_api::{Context, Mount};
use crate::providers::jail::lists::LISTS;
use crate::providers::jail::paths;
use crate::state::resolve_links;

/// Each variable that moves one of the home's common folders, and that folder.
pub const BASE_FOLDERS: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// No path has a link in it.
pub struct Site {
    /// The person's own.
    pub home: PathBuf,
    /// The sandbox's files.
    pub folder: PathBuf,
    pub project: Option<PathBuf>,
    /// What a command can change on the host, and so is not to be trusted.
    pub writable: Vec<PathBuf>,
    /// Hermes's home, and our own folders.
    pub private: Vec<PathBuf>,
    listed: Vec<PathBuf>,
    common: Vec<PathBuf>,
}

impl Site {
    pub fn new(context: &Context, folder: &Path, project: Option<&Path>, mounts: &[Mount]) -> Result<Self> {
        let (Context { settings, places, .. }, home) =
            (context, resolve_links(&paths::home(&context.settings)?));
        let private =
            [settings.config().home(), &home.join(".hermes"), &places.root, &places.data].map(resolve_links);
        let usual = LISTS.common.iter().map(|path| home.join(path.trim_start_matches("~/")));
        let moved =
            BASE_FOLDERS.iter().filter_map(|(variable, _)| Some(settings.env().get(*variable)?.into()));
        let common: Vec<PathBuf> = usual.chain(moved).chain([home.clone()]).collect();
        Ok(Self {
            folder: folder.into(),
            project: project.map(Into::into),
            writable: mounts.iter().filter(|mount| mount.writable).map(|mount| mount.host.clone()).collect(),
            listed: mounts.iter().map(|mount| mount.host.clone()).collect(),
            private: private.into_iter().chain(places.socket.parent().map(resolve_links)).collect(),
            common: common.iter().flat_map(|path| [path.clone(), resolve_links(path)]).collect(),
            home,
        })
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether it is in the project, or in one of `jail_paths`.
    pub fn is_listed(&self, path: &Path) -> bool {
        self.listed.iter().any(|folder| path.starts_with(folder))
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether it holds many programs' files.
    pub fn is_common(&self, path: &Path) -> bool {
        self.common.iter().any(|common| common.starts_with(path))
    }

    /// Where the host has what is usually at `name` in the home.
    pub fn locate(&self, name: &str, env: &Env) -> PathBuf {
        let moved = BASE_FOLDERS.iter().find_map(|(variable, usual)| {
            let base = env.get(*variable).map(Path::new).filter(|base| base.is_absolute())?;
            Some(base.join(Path::new(name).strip_prefix(usual).ok()?))
        });
        moved.unwrap_or_else(|| self.home.join(name))
    }
}
