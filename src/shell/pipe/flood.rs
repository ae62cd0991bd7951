//! Takes a flood from a pipe in large pieces, on a thread of the blocking pool.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::state::locked;

/// The most that Linux gives an ordinary user by default.
const PIPE_SIZE: usize = 1 << 20;
/// Far below what the runtime's timer can measure, and too short for a writer to fill the pipe.
const GATHERING_TIME: Duration = Duration::from_micros(200);

/// Holds the read that is under way, until the flood has ebbed.
pub struct Flood(Option<JoinHandle<io::Result<(Bytes, Bucket)>>>);

impl Flood {
    /// `None` where pipes cannot be widened, as sips are then as good as it gets.
    pub fn begin(pipe: &Arc<OwnedFd>) -> Option<Self> {
        let (outlet, inlet) = io::pipe().ok()?;
        let (outlet, inlet) = (outlet.into(), inlet.into());
        widen(pipe).and_then(|()| widen(&inlet)).ok()?;
        let bucket = Bucket { pipe: pipe.clone(), inlet, outlet, spare: Arc::default() };
        Some(Self(Some(spawn_blocking(|| bucket.fill()))))
    }

    /// `None` once it has ebbed. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some((bytes, bucket)) = self.take().await?.filter(|(bytes, _)| !bytes.is_empty()) else {
            return Ok(None);
        };
        self.0 = Some(spawn_blocking(|| bucket.fill()));
        Ok(Some(bytes))
    }

    /// Gives what it has already taken from the pipe, and takes no more.
    pub async fn end(&mut self) -> io::Result<Bytes> {
        Ok(self.take().await?.map(|(bytes, _)| bytes).unwrap_or_default())
    }

    async fn take(&mut self) -> io::Result<Option<(Bytes, Bucket)>> {
        let Some(reading) = &mut self.0 else { return Ok(None) };
        let read = reading.await;
        self.0 = None;
        read?.map(Some)
    }
}

/// A second pipe. Reading a pipe locks its writer out for the whole copy; handing its pages over does not.
struct Bucket {
    pipe: Arc<OwnedFd>,
    inlet: OwnedFd,
    outlet: OwnedFd,
    /// A fresh buffer would cost a page fault for every 4 KiB.
    spare: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Bucket {
    /// Gives nothing if the writer has paused or left.
    fn fill(self) -> io::Result<(Bytes, Self)> {
        if rustix::io::ioctl_fionread(&*self.pipe)? < PIPE_SIZE as u64 / 4 {
            std::thread::sleep(GATHERING_TIME);
        }
        let length = match hand_over(&self.pipe, &self.inlet) {
            Ok(0) | Err(Errno::AGAIN | Errno::INTR) => return Ok((Bytes::new(), self)),
            moved => moved?,
        };
        let mut buffer = locked(&self.spare).pop().unwrap_or_else(|| Vec::with_capacity(PIPE_SIZE));
        buffer.clear();
        while buffer.len() < length {
            rustix::io::retry_on_intr(|| rustix::io::read(&self.outlet, spare_capacity(&mut buffer)))?;
        }
        Ok((Bytes::from_owner(Lent { buffer, spare: Arc::downgrade(&self.spare) }), self))
    }
}

/// A buffer that goes back to its bucket once its bytes have been passed on.
struct Lent {
    buffer: Vec<u8>,
    spare: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(spare) = self.spare.upgrade() {
            locked(&spare).push(std::mem::take(&mut self.buffer));
        }
    }
}

#[cfg(target_os = "linux")]
fn widen(pipe: &OwnedFd) -> rustix::io::Result<()> {
    rustix::pipe::fcntl_setpipe_size(pipe, PIPE_SIZE).map(drop)
}

#[cfg(target_os = "linux")]
fn hand_over(from: &OwnedFd, to: &OwnedFd) -> rustix::io::Result<usize> {
    rustix::pipe::splice(from, None, to, None, PIPE_SIZE, rustix::pipe::SpliceFlags::NONBLOCK)
}

#[cfg(not(target_os = "linux"))]
fn widen(_pipe: &OwnedFd) -> rustix::io::Result<()> {
    Err(Errno::NOSYS)
}

#[cfg(not(target_os = "linux"))]
fn hand_over(_from: &OwnedFd, _to: &OwnedFd) -> rustix::io::Result<usize> {
    Err(Errno::NOSYS)
}
