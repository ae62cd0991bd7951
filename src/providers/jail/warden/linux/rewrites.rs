//! Lets git save a pinned config that it has not changed. It does that in `branch -m`, `branch -d` and
//! `submodule update`, by renaming a copy onto it, and fails if it cannot.
//!
//! This only ever turns a refusal into a success with no effect. The pin is what protects the file.
//!
//! A filter cannot read a path, and a signal can interrupt a call that waits for us. So only a path on the main heap,
//! where git has it, is looked at. That spares Python, whose handlers do not restart calls, and most other runtimes.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::calls;

/// The call that the C library's `rename` makes, and the places of its two paths.
#[cfg(target_arch = "x86_64")]
const RENAME: (i64, usize, usize) = (libc::SYS_rename, 0, 1);
#[cfg(not(target_arch = "x86_64"))]
const RENAME: (i64, usize, usize) = (libc::SYS_renameat, 1, 3);
const LARGEST_CONFIG: u64 = 4 << 20;

pub struct Rewrites {
    listener: OwnedFd,
    /// The host's `/proc`, which knows processes by the ids that we are given.
    processes: File,
}

impl Rewrites {
    /// `None` before Linux 5.19, and where another program has the one listener, as under WSL.
    pub fn intercept(processes: File) -> Option<Self> {
        Some(Self { listener: calls::intercept(RENAME.0, RENAME.2).ok()?, processes })
    }

    /// Returns when `socket` has something to read.
    pub fn serve_until(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        loop {
            let mut sources =
                [PollFd::new(&socket, PollFlags::IN), PollFd::new(&self.listener, PollFlags::IN)];
            match poll(&mut sources, None) {
                Err(Errno::INTR) => continue,
                polled => polled?,
            };
            if sources[1].revents().contains(PollFlags::IN) {
                // It fails if the caller has been killed meanwhile.
                let _ =
                    calls::answer_call(&self.listener, |process, it| self.drop_copy(process, it).is_some());
            }
            if !sources[0].revents().is_empty() {
                return Ok(());
            }
        }
    }

    /// Removes the copy, if that is all which the rename would come to.
    fn drop_copy(&self, process: u32, arguments: [u64; 6]) -> Option<()> {
        let config = calls::read_path(process, arguments[RENAME.2])
            .filter(|it| it.to_bytes().ends_with(b"/config"))?;
        let copy = calls::read_path(process, arguments[RENAME.1])?;
        (copy.to_bytes() == [config.to_bytes(), b".lock"].concat()).then_some(())?;
        let cwd = fs::openat(
            &self.processes,
            format!("{process}/cwd"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let cwd = cwd.ok()?;
        let pinned = open(&cwd, &config)?;
        let status = fs::statx(&pinned, "", AtFlags::EMPTY_PATH, StatxFlags::empty()).ok()?;
        let is_pinned = status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        (is_pinned && read(pinned)? == read(open(&cwd, &copy)?)?).then_some(())?;
        let folder = std::ffi::CString::new(config.to_bytes().strip_suffix(b"config")?).ok()?;
        fs::unlinkat(open(&cwd, &folder)?, "config.lock", AtFlags::empty()).ok()
    }
}

/// The links of `/proc` could lead us, with our capabilities, out of the jail.
fn open(cwd: impl AsFd, path: &CStr) -> Option<File> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    fs::openat2(cwd, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS).ok().map(File::from)
}

fn read(mut file: File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.metadata().ok().filter(|status| status.is_file() && status.len() < LARGEST_CONFIG)?;
    (&mut file).take(LARGEST_CONFIG).read_to_end(&mut bytes).ok().map(|_| bytes)
}
