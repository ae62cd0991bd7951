//! Watches a jail's git folders, for a pin that the host has removed and for a file that could not be pinned.

use std::path::{Path, PathBuf};

use super::view::pins::REDIRECTION;
use crate::ids::random_hex;
use crate::text::visible;

const MOST_TOLD: usize = 10;

/// Files that the host's git would obey, and that appear where none could be pinned.
#[derive(Default)]
pub struct Intruders {
    /// What was absent as the last operation began.
    absent: Vec<PathBuf>,
    /// A command may be running. Otherwise what appears is the person's, except a redirection.
    pub is_busy: bool,
    /// A sentence for each that has been set aside.
    pub untold: Vec<String>,
}

impl Intruders {
    pub fn expect(&mut self, absent: &[PathBuf]) {
        (self.absent, self.is_busy) = (absent.into(), true);
    }

    pub fn set_aside(&mut self) {
        let suspects = self.absent.iter().filter(|path| self.is_busy || path.ends_with(REDIRECTION));
        self.untold.extend(suspects.filter_map(|path| set_aside(path)));
        self.untold.truncate(MOST_TOLD);
    }
}

fn set_aside(path: &Path) -> Option<String> {
    // Beside a worktree's pointer, or behind a link, it is not this project's.
    path.symlink_metadata()
        .ok()
        .and(path.parent())
        .filter(|folder| folder.canonicalize().is_ok_and(|it| it == *folder))?;
    let aside = path.with_added_extension(format!("set-aside-{}", random_hex(3)));
    let (shown, name) = (visible(&path.to_string_lossy()).into_owned(), aside.file_name()?.to_string_lossy());
    Some(match std::fs::rename(path, &aside) {
        Ok(()) => {
            format!("{shown} appeared, and git on your machine would obey it. It was set aside, as {name}.")
        }
        Err(error) => {
            format!("{shown} appeared, and could not be set aside ({error}). Remove it before you run git.")
        }
    })
}

#[cfg(target_os = "linux")]
pub use inotify::Watcher;

#[cfg(target_os = "linux")]
mod inotify {
    use std::io;
    use std::mem::MaybeUninit;
    use std::path::PathBuf;
    use std::sync::Arc;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use tokio::net::unix::pipe::Receiver;

    use crate::providers::jail::view::pins::PINNED;

    #[derive(Clone)]
    pub struct Watcher(Arc<Receiver>);

    impl Watcher {
        /// `None` if the user has no instance left. The pins are then renewed only before each operation.
        pub fn new() -> Option<Self> {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self(Receiver::from_owned_fd_unchecked(queue).ok()?.into()))
        }

        pub fn watch(&self, folders: &[PathBuf]) {
            let arrivals =
                WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            folders.iter().for_each(|folder| _ = inotify::add_watch(&*self.0, folder, arrivals));
        }

        /// Returns when something has taken one of the pinned names, or events were lost.
        pub async fn next(&self) -> io::Result<()> {
            let read = || {
                let mut buffer = [MaybeUninit::uninit(); 4096];
                let mut events = inotify::Reader::new(&*self.0, &mut buffer);
                let mut is_relevant = false;
                loop {
                    let name = events.next()?.file_name().map(|name| name.to_string_lossy().into_owned());
                    is_relevant |= name.is_none_or(|name| name == ".git" || PINNED.contains(&&*name));
                    if events.is_buffer_empty() {
                        return Ok(is_relevant);
                    }
                }
            };
            loop {
                self.0.readable().await?;
                match self.0.try_io(read) {
                    Ok(false) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    found => return found.map(drop),
                }
            }
        }
    }
}

/// Seatbelt's rules go by path, so they hold whatever the host does, and for names that are absent.
#[cfg(not(target_os = "linux"))]
#[derive(Clone)]
pub enum Watcher {}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn watch(&self, _: &[PathBuf]) {}

    pub async fn next(&self) -> std::io::Result<()> {
        match *self {}
    }
}
