//! Files that are of use only together: a repository's refs and index, and a database with its journal.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{FlockType, fcntl_getlk};

use crate::changes::state::{database_of, in_git_folder, is_within, join, split};
use crate::changes::tree::Tree;

/// Each of these stands alone.
const GIT_SETTINGS: [&str; 4] = ["config", "description", "hooks", "info"];
const GIT_LOCKS: [&str; 3] = ["index", "HEAD", "packed-refs"];

/// The path that names its unit: a git folder, a database, or the path itself.
pub fn unit_of(path: &str) -> &str {
    match in_git_folder(path) {
        Some((folder, rest)) if !GIT_SETTINGS.iter().any(|setting| is_within(rest, setting)) => folder,
        _ => database_of(path).unwrap_or(path),
    }
}

/// A database's files, whichever of them `path` is.
pub fn members(path: &str) -> [String; 3] {
    ["", "-wal", "-journal"].map(|ending| format!("{}{ending}", database_of(path).unwrap_or(path)))
}

/// The git folder whose object this is. A later commit may need any of them.
pub fn objects_of(path: &str) -> Option<&str> {
    let is_kept = |rest: &str| {
        ["objects", "lfs"].iter().any(|folder| is_within(rest, folder))
            || (rest.starts_with("modules/") && rest.contains("/objects/"))
    };
    in_git_folder(path).filter(|(_, rest)| is_kept(rest)).map(|(folder, _)| folder)
}

/// Why the unit must not be touched now. `paths` are those of it that would be.
pub fn in_use<'a>(tree: &mut Tree<'_>, unit: &str, paths: impl Iterator<Item = &'a str>) -> Option<String> {
    if split(unit).1 != ".git" {
        return is_open_database(tree, unit)
            .then(|| "a process has this database open. Stop it first".into());
    }
    let guarded = GIT_LOCKS
        .iter()
        .map(|name| join(unit, name))
        .chain(paths.filter(|it| objects_of(it).is_none()).map(Into::into));
    let lock =
        guarded.map(|path| path + ".lock").find(|lock| tree.look(lock).is_ok_and(|found| found.is_some()))?;
    Some(format!("git is at work, or has left {lock} behind. Wait, or remove that file"))
}

fn is_open_database(tree: &mut Tree<'_>, path: &str) -> bool {
    let Some(file) = tree.open_database(path) else { return false };
    // A lock shows whoever holds it, but an idle connection has one only in WAL mode.
    let is_locked = fcntl_getlk(&file, &FlockType::WriteLock.into()).is_ok_and(|lock| lock.is_some());
    let identity = |status: fs::Metadata| (status.dev(), status.ino());
    let (own, database) = (std::process::id(), file.metadata().map(identity).ok());
    let processes =
        crate::helper::processes::all().into_iter().filter(|process| process.id.unsigned_abs() != own);
    let mut open =
        processes.flat_map(|process| fs::read_dir(format!("/proc/{}/fd", process.id))).flatten().flatten();
    is_locked || open.any(|descriptor| fs::metadata(descriptor.path()).map(identity).ok() == database)
}
