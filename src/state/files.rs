//! Owner-only folders, locks and atomic replacement.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::failure::{Result, bail, failed_to};

/// Creates `path` for this user alone, and refuses one that somebody else has prepared.
pub fn create_private_directory(path: &Path) -> Result<()> {
    let failed = failed_to("create", path);
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
    let metadata = fs::symlink_metadata(path).map_err(failed)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        bail!("{} belongs to another user. Have it removed.", path.display());
    }
    if metadata.mode() & 0o777 != 0o700 {
        fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(failed)?;
    }
    Ok(())
}

/// Waits for an exclusive lock on `path`, which lasts until the file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let failed = failed_to("lock", path);
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(failed)?;
    file.lock().map_err(failed)?;
    Ok(file)
}

/// Replaces `path` so that readers see the old content or the new, even after a crash or on a full disk.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        draft.as_file_mut().write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().map_err(failed_to("write", path))
}
