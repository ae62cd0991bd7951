//! Reads the output of a process on this machine: at once while it trickles, and in bulk once it floods.

mod flood;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::{LATE_OUTPUT, host};
use crate::failure::{OrFail, Result};
use crate::provider::{Output, Stream};

const USUAL_PIPE_SIZE: usize = 64 << 10;
/// A writer that gets this far ahead of us is flooding.
const FLOOD: usize = USUAL_PIPE_SIZE / 2;
/// Viewers see little of a flood, so output that is only long is not taken for one.
const BEFORE_A_FLOOD: usize = 4 << 20;

pub struct PipeReader {
    pipe: Arc<OwnedFd>,
    /// Dropped during a flood, as each of the writer's small writes would wake a thread.
    watched: Option<AsyncFd<Arc<OwnedFd>>>,
}

impl PipeReader {
    pub fn new(pipe: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Arc::new(pipe), watched: None })
    }

    /// The child's stdout and stderr, which must both be piped.
    pub fn of(child: &mut Child) -> io::Result<[Self; 2]> {
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::NotConnected)?;
        Ok([Self::new(stdout.into_owned_fd()?)?, Self::new(stderr.into_owned_fd()?)?])
    }

    /// `None` at its end. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let watched = match &self.watched {
            Some(watched) => watched,
            None => self.watched.insert(watch(self.pipe.clone(), Interest::READABLE)?),
        };
        let bytes = watched.async_io(Interest::READABLE, |pipe| sip::<USUAL_PIPE_SIZE>(pipe)).await?;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    async fn relay(
        mut self,
        stream: Stream,
        output: &Output,
        exited: &CancellationToken,
    ) -> io::Result<bool> {
        let mut passed_on = 0_usize;
        while let Some(read) = exited.run_until_cancelled(self.next()).await {
            let Some(bytes) = read? else { return Ok(false) };
            passed_on = passed_on.saturating_add(bytes.len());
            let is_flooding = bytes.len() >= FLOOD && passed_on > BEFORE_A_FLOOD;
            output.send(stream, bytes).await;
            if is_flooding && flood::widen(&self.pipe) {
                self.watched = None;
                flood::pass_on(&self.pipe, stream, output, exited).await?;
            }
        }
        // However slow the caller is, none of this may be lost to the deadline below.
        let mut owed = rustix::io::ioctl_fionread(&*self.pipe)?;
        while owed > 0 {
            let Some(bytes) = self.next().await? else { return Ok(false) };
            owed = owed.saturating_sub(bytes.len() as u64);
            output.send(stream, bytes).await;
        }
        let late = async {
            while let Some(bytes) = self.next().await? {
                output.send(stream, bytes).await;
            }
            Ok(false)
        };
        tokio::time::timeout(LATE_OUTPUT, late).await.unwrap_or_else(|_| {
            // Without it the job meets SIGPIPE, which is no reason to fail a run that has ended.
            let _ = self.discard_the_rest();
            Ok(true)
        })
    }

    fn discard_the_rest(&self) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&*self.pipe, false)?;
        let mut cat = host::helper_shell("exec cat").stdin(self.pipe.try_clone()?).spawn()?;
        tokio::spawn(async move { cat.wait().await });
        Ok(())
    }
}

/// Passes on all the stdout and stderr that was written before `exited`, and what follows for a moment. Says
/// whether a background job still holds either pipe, which a process that outlives the daemon then reads.
pub async fn relay(
    [stdout, stderr]: [PipeReader; 2],
    output: &Output,
    exited: &CancellationToken,
) -> Result<bool> {
    let held = tokio::join!(
        stdout.relay(Stream::Stdout, output, exited),
        stderr.relay(Stream::Stderr, output, exited)
    );
    Ok(held.0.or_fail("read the command's stdout")? | held.1.or_fail("read the command's stderr")?)
}

/// Has the runtime report when a non-blocking descriptor is ready.
pub fn watch<T: std::os::fd::AsRawFd>(descriptor: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    #[allow(
        deprecated,
        reason = "its replacement is `unsafe`, to guard against descriptors that are not owned"
    )]
    AsyncFd::with_interest(descriptor, interest)
}

fn sip<const MOST: usize>(pipe: &OwnedFd) -> io::Result<Bytes> {
    let mut buffer = [MaybeUninit::uninit(); MOST];
    Ok(Bytes::copy_from_slice(rustix::io::read(pipe, &mut buffer)?.0))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The writer stays open, as a background job would hold it, and the end is taken slowly.
    #[tokio::test]
    async fn a_slow_caller_gets_every_byte_of_floods_and_pauses_in_order() {
        // A prime period, so that a lost or repeated block shows.
        let written: Vec<u8> = (0..251).cycle().take(24 << 20).collect();
        let (pipe, mut writer) = io::pipe().unwrap();
        let (exited, (output, mut chunks)) = (CancellationToken::new(), Output::channel());
        let (bytes, done) = (written.clone(), exited.clone());
        let writing = std::thread::spawn(move || {
            for burst in bytes.chunks(5_000_003) {
                std::thread::sleep(LATE_OUTPUT / 10);
                writer.write_all(burst).unwrap();
            }
            done.cancel();
            writer
        });
        let reader = PipeReader::new(pipe.into()).unwrap();
        let relaying = async { reader.relay(Stream::Stdout, &{ output }, &exited).await.unwrap() };
        let collecting = async {
            let mut read = Vec::new();
            while let Some(chunk) = chunks.next_chunk().await {
                read.extend_from_slice(&chunk.bytes);
                if written.len() - read.len() < 6 << 20 {
                    tokio::time::sleep(LATE_OUTPUT * chunk.bytes.len() as u32 / (256 << 10)).await;
                }
            }
            read
        };
        let (is_held, read) = tokio::join!(relaying, collecting);
        assert!(is_held && read == written, "{is_held}, {} bytes", read.len());
        writing.join().unwrap().write_all(&written).unwrap();
    }
}
