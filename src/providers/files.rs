//! Removes the folder in which a sandbox keeps its files on this machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, OrFail, Result};

/// Nothing may be running in it. One that is already gone is no error.
pub async fn remove_folder(folder: PathBuf) -> Result<()> {
    let removing = tokio::task::spawn_blocking(move || {
        make_removable(&folder);
        match fs::remove_dir_all(&folder) {
            Err(error) if folder.exists() => Err(Failure::file("remove", &folder, &error)),
            _ => Ok(()),
        }
    });
    removing.await.or_fail("remove the sandbox's files")?
}

/// An overlay's own work folder has no permissions at all, and a command may have left others so.
fn make_removable(folder: &Path) {
    // Not `walkdir`, which opens a folder before it yields it.
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| make_removable(&entry.path()));
}
