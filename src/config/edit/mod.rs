//! Changes the files and nothing else in them. [`preview`] writes nothing; [`apply`] is locked and atomic.

mod backends;
mod document;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

pub use backends::{backend_changes, check_backend_name, default_backend_changes, remove_backend_changes};
pub use document::leaves;

use super::settings::variable_of;
use super::{Config, Env, Source, files, value, yaml};
use crate::failure::{Failure, Result};
use crate::state::{lock, resolve_links, write_atomically};

const PRIVATE: u32 = 0o600;

/// A `path` is dotted, as in `terminal.timeout`. It has no `Debug`, since a value may be a secret.
#[derive(Clone, PartialEq)]
pub enum Change {
    Set {
        path: String,
        value: Value,
    },
    Unset {
        path: String,
    },
    /// Adds an item to a list that lacks it.
    Append {
        path: String,
        item: String,
    },
    Remove {
        path: String,
        item: String,
    },
    SetVariable {
        name: String,
        value: String,
    },
    UnsetVariable {
        name: String,
    },
}

/// One file that would change. The text of `.env` holds secrets: mask it before showing it.
pub struct Rewrite {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
    /// Keys that are aliases of a changed one, and so change with it.
    pub followers: Vec<String>,
}

pub fn preview(home: &Path, changes: &[Change]) -> Result<Vec<Rewrite>> {
    let paths = files::paths(home);
    let before = files::read_all(&paths)?;
    let config = Config::parse(home, &before)?;
    let (mut after, mut followers) = (before.clone(), Vec::new());
    let [yaml_text, dotenv_text, ..] = &mut after;
    let refused = |file: &Path, key: &str, why: String| {
        Failure::new(format!("Could not change {key} in {}: {why}. Nothing was written.", file.display()))
    };
    for change in changes {
        let (name, value) = match change {
            Change::SetVariable { name, value } => (name.clone(), Some(value.clone())),
            Change::UnsetVariable { name } => (name.clone(), None),
            Change::Set { path, .. }
            | Change::Unset { path }
            | Change::Append { path, .. }
            | Change::Remove { path, .. } => {
                check_unmanaged(home, path, Some(config.source(path)))?;
                let failed = |why| refused(&paths[0], path, why);
                let (text, also) = document::edit(yaml_text, path, change).map_err(failed)?;
                *yaml_text = text;
                followers.extend(also);
                // Hermes 0.19 lets a copy in `.env` outrank `config.yaml`, so that copy must not go stale.
                let Some(key) = path.strip_prefix("terminal.").and_then(|keys| keys.split('.').next()) else {
                    continue;
                };
                let root = yaml::parse(yaml_text).map_err(failed)?;
                let current = value::at(&root, &format!("terminal.{key}"));
                let copy = current.map(|value| value::text(value).unwrap_or_else(|_| value.to_string()));
                if !config.dotenv().contains_key(&variable_of(key)) {
                    continue;
                }
                (variable_of(key), copy.filter(|copy| variables::written(copy).is_ok()))
            }
        };
        check_unmanaged(home, &name, config.variable(&name, &Env::new()).map(|(_, source)| source))?;
        *dotenv_text = variables::edit(dotenv_text, &name, value.as_deref())
            .map_err(|why| refused(&paths[1], &name, why))?;
    }
    if after.iter().any(|text| text.len() > files::LARGEST) {
        return Err(Failure::new("That would make the file larger than 1 MiB. Nothing was written."));
    }
    Config::parse(home, &after)
        .map_err(|fault| Failure::new(format!("Nothing was written, since afterwards {fault}")))?;
    let rewrite =
        |((path, before), after)| Rewrite { path, before, after, followers: std::mem::take(&mut followers) };
    Ok(paths
        .into_iter()
        .zip(before)
        .zip(after)
        .map(rewrite)
        .filter(|file| file.before != file.after)
        .collect())
}

pub fn apply(home: &Path, changes: &[Change]) -> Result<()> {
    apply_and_report(home, changes).map(drop)
}

/// As [`apply`], and gives what was written.
pub fn apply_and_report(home: &Path, changes: &[Change]) -> Result<Vec<Rewrite>> {
    if home.join(".managed").exists() || std::env::var_os("HERMES_MANAGED").is_some_and(|by| !by.is_empty()) {
        return Err(Failure::new(format!(
            "{} is managed by a package manager (HERMES_MANAGED or .managed says so). Change the setting there.",
            home.display()
        )));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home)
        .map_err(|error| Failure::file("create", home, &error))?;
    // Profiles may link to one file, so it is the real folders that are locked, always in one order.
    let folder_of = |file| resolve_links(&home.join(file)).parent().map(Path::to_owned);
    let folders: BTreeSet<_> = [files::YAML, files::DOTENV].into_iter().filter_map(folder_of).collect();
    let _locks = folders.iter().map(|folder| lock_folder(folder)).collect::<Result<Vec<_>>>()?;
    let rewrites = preview(home, changes)?;
    for (done, rewrite) in rewrites.iter().enumerate() {
        replace(&rewrite.path, &rewrite.after).inspect_err(|_| {
            // The first failure is the one to report, whether or not the other file can be put back.
            rewrites.iter().take(done).for_each(|written| drop(replace(&written.path, &written.before)));
        })?;
    }
    Ok(rewrites)
}

fn check_unmanaged(home: &Path, key: &str, source: Option<Source>) -> Result<()> {
    match source {
        Some(Source::File(file)) if file.parent() != Some(home) => Err(Failure::new(format!(
            "{key} is set by {}, which outranks your files. Ask its administrator.",
            file.display()
        ))),
        _ => Ok(()),
    }
}

/// Locking the folder itself leaves nothing behind. NFS cannot do that, and gets a lock file.
fn lock_folder(folder: &Path) -> Result<File> {
    let locked = File::open(folder).and_then(|opened| opened.lock().map(|()| opened));
    locked.or_else(|_| lock(&folder.join(".hermes-sandbox.lock")))
}

fn replace(path: &Path, text: &str) -> Result<()> {
    let target = resolve_links(path);
    let old = target.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
        return Err(Failure::new(format!(
            "{} is read-only. Make it a writable file first.",
            target.display()
        )));
    }
    let kept_mode = old.as_ref().filter(|_| !path.ends_with(files::DOTENV)).map(|old| old.mode() & 0o777);
    write_atomically(&target, text.as_bytes(), kept_mode.unwrap_or(PRIVATE))?;
    if let Some(old) = old {
        // Under sudo the file stays its owner's. Anyone else may be refused, and loses nothing by it.
        let _ = std::os::unix::fs::chown(&target, Some(old.uid()), Some(old.gid()));
    }
    Ok(())
}

fn line_break_of(text: &str) -> &'static str {
    ["\r\n", "\n", "\r"].into_iter().find(|candidate| text.contains(candidate)).unwrap_or("\n")
}
