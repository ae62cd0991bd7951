//! Puts changes on disk: under a lock, each file in one step, and both or neither.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use super::{Change, Rewrite, preview};
use crate::config::files;
use crate::failure::{Result, bail, failed_to};
use crate::state::{lock, resolve_links, write_atomically};

const PRIVATE: u32 = 0o600;

/// Gives what was written.
pub fn apply(home: &Path, changes: &[Change]) -> Result<Vec<Rewrite>> {
    if home.join(".managed").exists() || std::env::var_os("HERMES_MANAGED").is_some_and(|by| !by.is_empty()) {
        bail!(
            "{} is managed by a package manager (HERMES_MANAGED or .managed says so). Change the setting there.",
            home.display()
        );
    }
    DirBuilder::new().recursive(true).mode(0o700).create(home).map_err(failed_to("create", home))?;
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

/// Locking the folder itself leaves nothing behind. NFS cannot do that, and gets a lock file.
fn lock_folder(folder: &Path) -> Result<File> {
    let locked = File::open(folder).and_then(|opened| opened.lock().map(|()| opened));
    locked.or_else(|_| lock(&folder.join(".hermes-sandbox.lock")))
}

fn replace(path: &Path, text: &str) -> Result<()> {
    let target = resolve_links(path);
    let old = target.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
        bail!("{} is read-only. Make it a writable file first.", target.display());
    }
    let kept_mode = old.as_ref().filter(|_| !path.ends_with(files::DOTENV)).map(|old| old.mode() & 0o777);
    write_atomically(&target, text.as_bytes(), kept_mode.unwrap_or(PRIVATE))?;
    if let Some(old) = old {
        // Keeps the owner under sudo. For other users, failing is harmless.
        let _ = std::os::unix::fs::chown(&target, Some(old.uid()), Some(old.gid()));
    }
    Ok(())
}
