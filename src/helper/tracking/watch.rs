//! Says where to look for changes. Linux queues an event before the writing call returns, so one read after a run
//! has all that it did. What cannot be watched is looked at every time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::index::Index;
use super::state::{Kind, join};

/// With more paths than this to look at, a walk is no slower.
const MOST_DIRTY: usize = 50_000;
/// In use by all of this daemon's projects.
static WATCHES: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only the entry itself has had an event.
    Entry,
    Tree,
}

pub type Dirty = BTreeMap<String, Depth>;

pub struct Watcher {
    /// Absent where the system has none to give.
    pub queue: Option<Arc<OwnedFd>>,
    /// A folder has one path. A file with several links is watched itself, under each of them.
    watched: HashMap<i32, Vec<Box<str>>>,
    unwatched: BTreeSet<String>,
    dirty: Dirty,
}

/// An event: its watch, the name in that folder if it has one, and how much it may have changed.
enum Event {
    At(i32, Option<String>, Depth),
    WatchGone(i32),
    Overflow,
}

impl Watcher {
    pub fn new() -> Self {
        let (watched, unwatched, dirty) = Default::default();
        let mut watcher = Self { queue: kernel::open().map(Arc::new), watched, unwatched, dirty };
        watcher.mark("", Depth::Tree);
        watcher
    }

    pub fn watch_folder(&mut self, path: &str, folder: BorrowedFd<'_>) {
        match self.add(folder, None) {
            Some(paths) => *paths = vec![path.into()],
            None => self.look_every_time(path),
        }
    }

    /// Returns whether it was not watched under this path before.
    pub fn watch_file(&mut self, path: &str, folder: BorrowedFd<'_>, name: &OsStr) -> bool {
        let Some(paths) = self.add(folder, Some(name)) else {
            self.look_every_time(path);
            return false;
        };
        let is_new = !paths.iter().any(|known| **known == *path);
        paths.extend(is_new.then(|| path.into()));
        is_new
    }

    fn add(&mut self, folder: BorrowedFd<'_>, name: Option<&OsStr>) -> Option<&mut Vec<Box<str>>> {
        let queue = self.queue.as_ref()?;
        let watch = kernel::add(queue, folder, name)?;
        if !self.watched.contains_key(&watch) {
            if WATCHES.load(Ordering::Relaxed) >= kernel::share_of_watches() {
                kernel::remove(queue, watch);
                return None;
            }
            WATCHES.fetch_add(1, Ordering::Relaxed);
        }
        Some(self.watched.entry(watch).or_default())
    }

    /// Until a look at it succeeds in watching it.
    pub fn look_every_time(&mut self, path: &str) {
        self.unwatched.insert(path.into());
    }

    /// Gives up the watches of what has gone, or is not recorded inside.
    pub fn keep_only(&mut self, index: &Index) {
        let Some(queue) = &self.queue else { return };
        self.watched.retain(|watch, paths| {
            paths.retain(|path| {
                index.get(path).is_some_and(|it| it.state.is_listed() || it.state.kind == Kind::File)
            });
            if paths.is_empty() {
                kernel::remove(queue, *watch);
                WATCHES.fetch_sub(1, Ordering::Relaxed);
            }
            !paths.is_empty()
        });
    }

    pub fn mark(&mut self, path: &str, depth: Depth) {
        let is_full = self.dirty.len() >= MOST_DIRTY;
        let (path, depth) = if is_full { ("", Depth::Tree) } else { (path, depth) };
        match self.dirty.get_mut(path) {
            Some(known) => *known = depth.max(*known),
            None => drop(self.dirty.insert(path.into(), depth)),
        }
    }

    /// Reads the waiting events. Returns whether there were any.
    pub fn drain(&mut self) -> bool {
        let Some(queue) = self.queue.clone() else { return false };
        let mut has_any = false;
        kernel::read(&queue, |event| {
            has_any = true;
            let (paths, name, depth) = match event {
                Event::Overflow => return self.mark("", Depth::Tree),
                Event::At(watch, name, depth) => (self.watched.get(&watch).cloned(), name, depth),
                Event::WatchGone(watch) => {
                    let paths = self.watched.remove(&watch);
                    WATCHES.fetch_sub(paths.iter().len(), Ordering::Relaxed);
                    (paths, None, Depth::Tree)
                }
            };
            for path in paths.unwrap_or_default() {
                self.mark(&name.as_ref().map_or_else(|| path.to_string(), |name| join(&path, name)), depth);
            }
        });
        has_any
    }

    /// How many paths have had events.
    pub fn backlog(&self) -> usize {
        self.dirty.len()
    }

    /// Whether a survey of `root` would find nothing. It takes two system calls.
    pub fn is_current(&mut self, root: &Path, index: &Index) -> bool {
        self.drain();
        let inode = root.symlink_metadata().ok().map(|status| status.ino());
        if inode != index.get("").map(|root| root.inode) {
            self.mark("", Depth::Tree);
        }
        self.dirty.is_empty() && self.unwatched.is_empty()
    }

    /// The paths that have had events, and those that would have had none.
    pub fn take(&mut self) -> (Dirty, BTreeSet<String>) {
        (std::mem::take(&mut self.dirty), std::mem::take(&mut self.unwatched))
    }

    pub fn unmark(&mut self, path: &str) {
        self.dirty.remove(path);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        WATCHES.fetch_sub(self.watched.len(), Ordering::Relaxed);
    }
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
    use std::path::PathBuf;
    use std::sync::LazyLock;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Depth, Event};
    use crate::helper::os_text::from_bytes;

    /// NFS, SMB, CIFS, SMB2, Lustre, GPFS, Ceph, AFS, 9p and FUSE: another host's writes raise no event.
    const SHARED_FILE_SYSTEMS: [u32; 10] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x0bd0_0bd0,
        0x4750_4653,
        0x00c3_6400,
        0x5346_414f,
        0x0102_1997,
        0x6573_5546,
    ];

    pub fn open() -> Option<OwnedFd> {
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()
    }

    /// Half, as the person's editor draws on the same limit.
    pub fn share_of_watches() -> usize {
        static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse().ok()
        });
        LIMIT.unwrap_or(8192) / 2
    }

    pub fn add(queue: &OwnedFd, folder: BorrowedFd<'_>, name: Option<&OsStr>) -> Option<i32> {
        if SHARED_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(folder).ok()?.f_type as u32)) {
            return None;
        }
        let mut path = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        // Writes through a mapping show only as the close.
        let mut flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        if let Some(name) = name {
            path.push(name);
            flags |= WatchFlags::DONT_FOLLOW;
        } else {
            flags |= WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::EXCL_UNLINK;
        }
        inotify::add_watch(queue, path, flags | WatchFlags::MASK_ADD).ok()
    }

    pub fn remove(queue: &OwnedFd, watch: i32) {
        let _ = inotify::remove_watch(queue, watch);
    }

    pub fn read(queue: &OwnedFd, mut on_event: impl FnMut(Event)) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        // A busy writer could keep the queue from ever being empty.
        for _ in 0..super::MOST_DIRTY {
            let Ok(event) = reader.next() else { return };
            let (watch, flags) = (event.wd(), event.events());
            let moves = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
            let depth = if flags.intersects(moves) { Depth::Tree } else { Depth::Entry };
            on_event(match event.file_name() {
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => Event::Overflow,
                _ if flags.contains(ReadFlags::IGNORED) => Event::WatchGone(watch),
                name => Event::At(watch, name.map(|name| from_bytes(name.to_bytes())), depth),
            });
        }
        on_event(Event::Overflow);
    }
}

/// FSEvents cannot say that it has delivered everything, so every look is a walk.
#[cfg(not(target_os = "linux"))]
mod kernel {
    use std::ffi::OsStr;
    use std::os::fd::{BorrowedFd, OwnedFd};

    pub fn open() -> Option<OwnedFd> {
        None
    }

    pub fn share_of_watches() -> usize {
        0
    }

    pub fn add(_: &OwnedFd, _: BorrowedFd<'_>, _: Option<&OsStr>) -> Option<i32> {
        None
    }

    pub fn remove(_: &OwnedFd, _: i32) {}

    pub fn read(_: &OwnedFd, _: impl FnMut(super::Event)) {}
}
