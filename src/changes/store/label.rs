//! What can be known of a project's record without opening it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::ids::{RunId, short_digest};
use crate::state::Store;

/// Of everything in the record's folder.
const VERSION: u32 = 1;
const FILE: &str = "project.json";
/// Written at each start and end of a run.
pub const RUNNING: &str = "running";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub project: PathBuf,
    /// The folder's inode and birth time, by which it is known again after the person has moved it.
    pub identity: Option<(u64, Timestamp)>,
    /// Paths whose content is not stored.
    pub forgotten: Vec<String>,
    /// When it was last found to have too many entries.
    pub too_large_at: Option<Timestamp>,
    /// The time of the latest entry that has been dropped.
    pub trimmed_until: Option<Timestamp>,
    /// Runs that have lost some of their entries, and still have others.
    #[serde(default)]
    pub trimmed_runs: Vec<RunId>,
    /// When its first copy last made way for another project's.
    pub displaced_at: Option<Timestamp>,
}

pub fn folder_of(records: &Path, project: &Path) -> PathBuf {
    records.join(short_digest(&[project.as_os_str().as_encoded_bytes()]))
}

pub fn identity_of(project: &Path) -> Option<(u64, Timestamp)> {
    let status = project.symlink_metadata().ok()?;
    Some((status.ino(), status.created().ok()?.try_into().ok()?))
}

impl Label {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        Store::new(folder.join(FILE), VERSION).read()
    }

    pub fn write(&self, folder: &Path) -> std::io::Result<()> {
        Store::new(folder.join(FILE), VERSION).overwrite(&Some(self.clone()))
    }

    /// Removes a record, but for its list of forgotten paths.
    pub fn remove_record(folder: &Path) -> std::io::Result<()> {
        let label = Self::read(folder).ok().flatten().filter(|label| !label.forgotten.is_empty());
        let Some(Self { project, forgotten, .. }) = label else { return std::fs::remove_dir_all(folder) };
        for path in std::fs::read_dir(folder)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !path.ends_with(FILE))
        {
            if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }?;
        }
        Self { project, forgotten, ..Self::default() }.write(folder)
    }

    /// Each record that this release can read, with when it was last used. The latest is first.
    pub fn all(records: &Path) -> Vec<(Self, SystemTime)> {
        let folders = std::fs::read_dir(records).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |folder: PathBuf| {
            let used = folder.join(RUNNING).metadata().and_then(|status| status.modified()).ok()?;
            Some((Self::read(&folder).ok()??, used))
        };
        let mut labels: Vec<_> = folders.filter_map(read).collect();
        labels.sort_by_key(|(_, used)| std::cmp::Reverse(*used));
        labels
    }
}
