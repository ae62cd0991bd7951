//! Two FIFOs in a folder that a sandbox shares with this machine. A command writes to them and we read them,
//! which spares its output the driver's relays and the search for markers.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::fs::{FileType, Mode, OFlags};
use tokio_util::sync::CancellationToken;

use crate::failure::Result;
use crate::provider::{Mount, Output};
use crate::shell::pipe::{self, PipeReader};

const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// A FIFO joins two processes only under one kernel, whatever file system they share.
static KERNEL: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

/// Dropping it removes the FIFOs. After the daemon's death, [`Shortcut::sweep`] does.
pub struct Shortcut {
    /// Their path in the sandbox, less `.stdout` and `.stderr`.
    pub inside: String,
    paths: [PathBuf; 2],
    /// A background job holds a FIFO that could not be removed, so a later run would share it.
    is_spoiled: Arc<AtomicBool>,
}

/// The FIFOs, open for one run.
pub struct Opened {
    readers: [PipeReader; 2],
    /// Without a writer, a FIFO that the command has yet to open would seem to have ended.
    writers: [OwnedFd; 2],
    paths: [PathBuf; 2],
    is_spoiled: Arc<AtomicBool>,
}

impl Shortcut {
    pub fn new(shared: &Mount, token: &str) -> Self {
        let paths = STREAMS.map(|stream| shared.host.join(format!("{token}.{stream}")));
        Self { inside: format!("{}/{token}", shared.inside), paths, is_spoiled: Arc::default() }
    }

    /// Removes those of earlier connections. A run that still has one open keeps it.
    pub fn sweep(shared: &Mount) {
        for entry in fs::read_dir(&shared.host).into_iter().flatten().flatten() {
            let is_named_so =
                entry.path().extension().is_some_and(|ending| STREAMS.iter().any(|name| ending == *name));
            if is_named_so && entry.file_type().is_ok_and(|kind| kind.is_fifo()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn reaches(kernel: &str) -> bool {
        !kernel.is_empty() && kernel == KERNEL.trim()
    }

    pub fn open(&self) -> io::Result<Opened> {
        if self.is_spoiled.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let ((stdout, stdout_writer), (stderr, stderr_writer)) =
            (open(&self.paths[0])?, open(&self.paths[1])?);
        Ok(Opened {
            readers: [stdout, stderr],
            writers: [stdout_writer, stderr_writer],
            paths: self.paths.clone(),
            is_spoiled: self.is_spoiled.clone(),
        })
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        remove(&self.paths);
    }
}

impl Opened {
    /// As [`pipe::relay`]. A background job keeps the FIFOs that it holds, and the next run gets new ones.
    pub async fn relay(self, output: &Output, exited: &CancellationToken) -> Result<()> {
        let Self { readers, writers, paths, is_spoiled } = self;
        let holding = async {
            exited.cancelled().await;
            drop(writers);
        };
        let (is_held, ()) = tokio::join!(pipe::relay(readers, output, exited), holding);
        if is_held != Ok(false) {
            remove(&paths);
            is_spoiled.store(paths.iter().any(|path| path.exists()), Ordering::Relaxed);
        }
        is_held.map(drop)
    }
}

/// Makes it anew if it is missing, or if the sandbox has put something else in its place.
fn open(path: &Path) -> io::Result<(PipeReader, OwnedFd)> {
    let end = |direction| {
        let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        let end = rustix::fs::open(path, direction | flags, Mode::empty())?;
        let is_fifo = FileType::from_raw_mode(rustix::fs::fstat(&end)?.st_mode) == FileType::Fifo;
        if is_fifo { Ok(end) } else { Err(io::Error::from(io::ErrorKind::InvalidData)) }
    };
    let reader = end(OFlags::RDONLY).or_else(|_| {
        let _ = fs::remove_file(path);
        make_fifo(path).and_then(|()| end(OFlags::RDONLY))
    })?;
    let writer = end(OFlags::WRONLY)?;
    Ok((PipeReader::new(reader)?, writer))
}

fn remove(paths: &[PathBuf]) {
    paths.iter().for_each(|path| drop(fs::remove_file(path)));
}

#[cfg(target_os = "linux")]
fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(not(target_os = "linux"))]
fn make_fifo(_path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_takes_nothing_but_our_fifos() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, pipe, file] = ["old.stdout", "pipe", "job.stdout"].map(|name| folder.path().join(name));
        make_fifo(&ours).and(make_fifo(&pipe)).and(fs::write(&file, "kept")).unwrap();
        Shortcut::sweep(&Mount { host: folder.path().into(), inside: "/in".into(), writable: false });
        assert_eq!([ours, pipe, file].map(|path| path.exists()), [false, true, true]);
    }
}
