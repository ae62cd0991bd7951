//! The only way to a project's files. It follows no link and crosses no mount, so that a sandbox which shares them
//! cannot steer our reads and writes elsewhere.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, fstat, openat, statat};
use rustix::io::{Errno, Result};

use super::state::{Content, Gap, Kind, Node, State, split};
use crate::helper::channel::locked;
use crate::helper::os_text::to_os;

const MOST_THREADS: usize = 4;
/// Enough to pass through a folder. It needs no leave to list it.
#[cfg(target_os = "linux")]
const PASSING: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASSING: OFlags = OFlags::RDONLY;

/// A place in a project. It keeps the folders above that place open, as the next path is usually near.
pub struct Tree<'a> {
    project: &'a Path,
    /// The folder that holds the project.
    above: Option<OwnedFd>,
    /// The project, and the folders down from it, by name.
    open: Vec<(String, OwnedFd)>,
    device: u64,
}

/// What is at a path. Its content is still to be read.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub node: Node,
    pub links: u64,
    pub device: u64,
}

impl<'a> Tree<'a> {
    pub fn new(project: &'a Path) -> Self {
        Self { project, above: None, open: Vec::new(), device: 0 }
    }

    pub fn folder(&mut self, path: &str) -> Result<BorrowedFd<'_>> {
        let mut depth = 0;
        for name in std::iter::once("").chain(path.split('/').filter(|name| !name.is_empty())) {
            if self.open.get(depth).is_none_or(|(open, _)| open != name) {
                self.open.truncate(depth);
                let folder = match self.open.last() {
                    Some((_, parent)) => pass(parent, &to_os(name))?,
                    None => self.place("").and_then(|(above, name)| pass(above, &name))?,
                };
                let device = Sighting::from(fstat(&folder)?).device;
                if depth > 0 && device != self.device {
                    return Err(Errno::XDEV);
                }
                self.device = device;
                self.open.push((name.into(), folder));
            }
            depth += 1;
        }
        self.open.get(depth - 1).map(|(_, folder)| folder.as_fd()).ok_or(Errno::NOENT)
    }

    /// The folder that holds `path`, and its name there.
    pub fn place<'p>(&mut self, path: &'p str) -> Result<(BorrowedFd<'_>, Cow<'p, OsStr>)> {
        if !path.is_empty() {
            let (folder, name) = split(path);
            return Ok((self.folder(folder)?, to_os(name)));
        }
        let (above, name) = self.project.parent().zip(self.project.file_name()).ok_or(Errno::INVAL)?;
        let above = match self.above.take() {
            Some(open) => open,
            None => above.iter().skip(1).try_fold(pass(CWD, "/".as_ref())?, pass)?,
        };
        Ok((OwnedFd::as_fd(self.above.insert(above)), name.to_owned().into()))
    }

    /// `None` if nothing is there.
    pub fn look(&mut self, path: &str) -> Result<Option<Sighting>> {
        match self.place(path).and_then(|(folder, name)| look_at(folder, &name)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => Ok(None),
            sighting => sighting.map(Some),
        }
    }

    /// Only a regular file, and without waiting.
    pub fn open(&mut self, path: &str) -> Result<(File, Node)> {
        let (folder, name) = self.place(path)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(folder, &*name, flags, Mode::empty())?);
        let node = node_of(&file)?;
        if node.state.kind == Kind::File { Ok((file, node)) } else { Err(Errno::INVAL) }
    }

    /// `None` unless it is SQLite's.
    pub fn open_database(&mut self, path: &str) -> Option<File> {
        let ((file, _), mut mark) = (self.open(path).ok()?, [0; 16]);
        (file.read_exact_at(&mut mark, 0).is_ok() && mark == *b"SQLite format 3\0").then_some(file)
    }

    /// For listing it.
    pub fn open_folder(&mut self, path: &str) -> Result<OwnedFd> {
        openat(self.folder(path)?, c".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn unlink(&mut self, path: &str) -> Result<()> {
        let (folder, name) = self.place(path)?;
        rustix::fs::unlinkat(folder, &*name, AtFlags::empty())
    }

    /// For after a folder has been removed or replaced.
    pub fn close_folders(&mut self) {
        self.open.clear();
    }

    /// Does `work` to each item, on several threads if there are enough items to share out `batch` at a time.
    pub fn for_each<T: Send>(
        project: &Path,
        items: &mut [T],
        batch: usize,
        work: impl Fn(&mut Tree<'_>, &mut T, usize) + Sync,
    ) {
        let batches = items.len().div_ceil(batch);
        let queue = Mutex::new(items.chunks_mut(batch));
        let take_turns = |thread| {
            let mut tree = Tree::new(project);
            std::iter::from_fn(|| locked(&queue).next())
                .flatten()
                .for_each(|item| work(&mut tree, item, thread));
        };
        let cores =
            if batches > 1 { std::thread::available_parallelism().map_or(1, NonZero::get) } else { 1 };
        std::thread::scope(|scope| {
            for thread in 1..cores.min(batches).min(MOST_THREADS) {
                // If it cannot start, this thread does its share.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || take_turns(thread));
            }
            take_turns(0);
        });
    }
}

fn pass(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    openat(parent, name, PASSING | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

pub fn look_at(folder: BorrowedFd<'_>, name: &OsStr) -> Result<Sighting> {
    statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(Sighting::from)
}

pub fn node_of(file: &File) -> Result<Node> {
    Ok(Sighting::from(fstat(file)?).node)
}

impl From<Stat> for Sighting {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(status: Stat) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let (kind, content) = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => (Kind::File, Content::Pending),
            FileType::Symlink => (Kind::Link, Content::Pending),
            FileType::Directory => (Kind::Folder, Content::None),
            _ => (Kind::Special, Content::Missing(Gap::Special)),
        };
        let (mode, owner) = ((status.st_mode & 0o7777) as u16, [status.st_uid, status.st_gid]);
        let mut node =
            Node { state: State { kind, mode, owner, content, ..State::default() }, ..Node::default() };
        node.inode = status.st_ino as u64;
        // A folder's size and times move with its entries, which speak for themselves.
        if content == Content::Pending {
            node.state.size = status.st_size as u64;
            node.state.modified = nanoseconds(status.st_mtime as i64, status.st_mtime_nsec as i64);
            node.changed = nanoseconds(status.st_ctime as i64, status.st_ctime_nsec as i64);
        }
        Self { node, links: status.st_nlink as u64, device: status.st_dev as u64 }
    }
}
