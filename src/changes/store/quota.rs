//! How much all projects' records may hold, and do.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use crate::state::locked;

/// Storing stops with this little left on the disk, or with a twentieth left of a small one.
const LEAST_FREE: u64 = 2 << 30;

// In sixteenths of the cap.
/// Files that have not changed may fill this much, so that there is room for those that do.
pub const FIRST_COPIES: u64 = 10;
/// Past `CROWDED`, room is made down to this.
pub const ROOMY: u64 = 12;
pub const CROWDED: u64 = 13;
/// The rest is for indexes, entries and the pack that is being compacted.
const CONTENT: u64 = 14;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

pub struct Quota {
    pub folder: PathBuf,
    limits: Mutex<Limits>,
    /// Measured when it is first needed.
    used: Mutex<Option<u64>>,
}

impl Quota {
    pub fn new(folder: PathBuf, limits: Limits) -> Self {
        Self { folder, limits: Mutex::new(limits), used: Mutex::default() }
    }

    pub fn limits(&self) -> Limits {
        *locked(&self.limits)
    }

    pub fn set_limits(&self, limits: Limits) {
        *locked(&self.limits) = limits;
    }

    pub fn used(&self) -> u64 {
        *locked(&self.used).get_or_insert_with(|| measure(&self.folder))
    }

    pub fn add(&self, bytes: u64) {
        locked(&self.used).iter_mut().for_each(|used| *used += bytes);
    }

    pub fn measure_again(&self) {
        *locked(&self.used) = None;
    }

    pub fn share(&self, sixteenths: u64) -> u64 {
        self.limits().bytes / 16 * sixteenths
    }

    pub fn room(&self) -> u64 {
        self.room_within(CONTENT)
    }

    /// For a first copy that has come to this many bytes.
    pub fn room_for_baseline(&self, bytes: u64) -> u64 {
        self.room_within(if self.is_slight(bytes) { CONTENT } else { FIRST_COPIES })
    }

    /// Too little to make room for.
    pub fn is_slight(&self, bytes: u64) -> bool {
        bytes <= self.share(1) / 2
    }

    fn room_within(&self, sixteenths: u64) -> u64 {
        let under_cap = self.share(sixteenths).saturating_sub(self.used());
        let on_disk = rustix::fs::statvfs(&self.folder).map_or(0, |disk| {
            (disk.f_bavail * disk.f_frsize).saturating_sub(LEAST_FREE.min(disk.f_blocks * disk.f_frsize / 20))
        });
        under_cap.min(on_disk)
    }
}

/// A reflink shares its blocks with the project's file until that changes, and only then is it renamed to count.
pub const SHARED_CLONES: &str = "shared";

fn measure(folder: &Path) -> u64 {
    let entries =
        walkdir::WalkDir::new(folder).into_iter().filter_entry(|entry| entry.file_name() != SHARED_CLONES);
    entries.flatten().filter_map(|entry| entry.metadata().ok()).map(|status| status.blocks() * 512).sum()
}
