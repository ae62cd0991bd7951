//! `jail_paths`: more of the host, by the person's choice.

use std::path::{Path, PathBuf};

use crate::config::{Field, Settings, Source, expand_tilde};
use crate::failure::{Result, bail, failure};
use crate::provider_api::Mount;
use crate::providers::common::list;
use crate::state::resolve_links;
use crate::text::{counted, visible};

pub const KEY: &str = "jail_paths";

pub fn field() -> Field {
    list(KEY, "More paths", "Other files and folders to show, each as PATH, or as PATH:ro to only read it.")
        .ours()
}

/// Where the list that is in force stands in `config.yaml`.
pub fn key_in_force(settings: &Settings) -> String {
    let written = settings.find(KEY).filter(|found| matches!(found.source, Source::File(_)));
    written.map_or_else(|| field().path(), |found| found.name)
}

/// Each path as it was written, and whether it is writable. Later ones outrank earlier ones.
pub fn listed(settings: &Settings) -> Result<Vec<(PathBuf, bool)>> {
    let parse = |item: &String| {
        let (path, mode) =
            item.rsplit_once(':').filter(|(_, mode)| !mode.contains('/')).unwrap_or((item, "rw"));
        let invalid = |advice| failure!(NeedsSetup, "{KEY} has `{}`. {advice}", visible(item));
        let path = expand_tilde(path.trim(), settings.env())?;
        match mode.trim().to_ascii_lowercase().as_str() {
            _ if path.is_relative() => Err(invalid("Give a full path, or one that starts with ~.")),
            _ if item.contains(":/") => {
                Err(invalid("A path is shown at its own place, so give only PATH or PATH:ro."))
            }
            mode @ ("ro" | "rw") => Ok((path, mode == "rw")),
            _ => Err(invalid("End it with :ro, :rw or neither.")),
        }
    };
    settings.list(KEY)?.iter().map(parse).collect()
}

/// `None` if none is listed.
pub fn check(settings: &Settings) -> Option<Result<String>> {
    let listed = listed(settings).ok().filter(|listed| !listed.is_empty())?;
    Some(match listed.iter().find(|(path, _)| !path.exists()) {
        Some((path, _)) => Err(failure!("{KEY} has {}, which does not exist. Correct it.", path.display())),
        None => Ok(format!("{} shown", counted(listed.len() as u64, "more path"))),
    })
}

pub fn home(settings: &Settings) -> Result<PathBuf> {
    let home = settings.env().get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    home.filter(|home| home.parent().is_some())
        .ok_or_else(|| failure!(NeedsSetup, "The jail needs HOME to name a folder other than /. Set it."))
}

/// The listed paths that exist, and the project, without links.
pub fn mounts(settings: &Settings, project: Option<&Path>) -> Result<Vec<Mount>> {
    let listed = listed(settings)?;
    let project_mount = project.map(|project| (project.to_owned(), true));
    let real = listed.iter().filter_map(|(path, writable)| Some((path.canonicalize().ok()?, *writable)));
    let wanted: Vec<_> = real.chain(project_mount).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let (home, hermes_home) = (resolve_links(&home(settings)?), resolve_links(settings.config().home()));
    for (path, _) in &wanted {
        let is_kernels =
            ["/proc", "/sys"].iter().any(|folder| path.starts_with(folder)) || path == Path::new("/dev");
        if home.starts_with(path) || is_kernels || *path == hermes_home {
            bail!(
                NeedsSetup,
                "The jail cannot show {}: it holds your home, Hermes's keys or the system's own files. Choose a \
                 narrower project, or a narrower path in {KEY}.",
                path.display()
            );
        }
    }
    // A command could point such a link anywhere.
    for (written, _) in &listed {
        let is_changeable = |link: &&Path| {
            let folder = link.parent().filter(|_| link.is_symlink()).map(resolve_links);
            folder.is_some_and(|folder| {
                wanted.iter().any(|(path, writable)| *writable && folder.starts_with(path))
            })
        };
        if let Some(link) = written.ancestors().find(is_changeable) {
            let real = resolve_links(written);
            bail!(
                NeedsSetup,
                "{KEY} goes through the link {}, which the jail can change. If you mean {}, name that.",
                link.display(),
                visible(&real.to_string_lossy())
            );
        }
    }
    let mut mounts: Vec<Mount> = Vec::new();
    for (path, writable) in wanted {
        mounts.retain(|earlier| earlier.host != path);
        mounts.push(Mount::at_own_path(&path, writable));
    }
    Ok(mounts)
}
