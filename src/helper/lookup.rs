//! Finds a program by its name.

use std::path::{Path, PathBuf};

/// For a caller that has no `PATH`, or whose `PATH` may lead to what a sandbox has written.
pub const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";

/// As a shell in `cwd` would look for it.
pub fn find_program(name: &str, path: Option<&str>, cwd: impl AsRef<Path>) -> Option<PathBuf> {
    let folders = if name.contains('/') { "" } else { path.unwrap_or(SYSTEM_PATH) };
    let mut candidates = folders.split(':').map(|folder| cwd.as_ref().join(folder).join(name));
    candidates.find(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok())
}
