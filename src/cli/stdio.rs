//! This process's own streams, joined to a run with no buffer and as few copies as can be.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::print;
use crate::client::Sender;
use crate::failure::Result;
use crate::protocol::Followup;
use crate::provider::{Chunk, Stream};

/// A pipe that has any room takes this much at once.
const NEVER_BLOCKS: usize = 512;

/// Writes `chunk`, then `rest` more bytes straight from `socket`. Only a write that could wait for a slow
/// reader leaves this thread, which must stay free for Ctrl-C.
pub async fn write(mut chunk: Chunk, socket: &Arc<OwnedFd>, mut rest: usize) -> io::Result<()> {
    let descriptor = match chunk.stream {
        Stream::Stdout => rustix::stdio::stdout(),
        Stream::Stderr => rustix::stdio::stderr(),
    };
    let has_room =
        || poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], Some(&Default::default())) == Ok(1);
    if chunk.bytes.len() + rest <= NEVER_BLOCKS && has_room() {
        return write_all(descriptor, &chunk.bytes);
    }
    let written = write_without_waiting(descriptor, &chunk.bytes);
    chunk.bytes = chunk.bytes.slice(written..);
    while chunk.bytes.is_empty()
        && rest > 0
        && let Ok(moved @ 1..) = splice(socket.as_fd(), descriptor, rest)
    {
        rest -= moved;
    }
    if chunk.bytes.len() + rest == 0 {
        return Ok(());
    }
    let socket = socket.clone();
    let writing =
        move || write_all(descriptor, &chunk.bytes).and_then(|()| pour(socket.as_fd(), descriptor, rest));
    tokio::task::spawn_blocking(writing).await?
}

fn pour(from: BorrowedFd, to: BorrowedFd, mut length: usize) -> io::Result<()> {
    let mut buffer = Vec::new();
    while length > 0 {
        let mut moved = if buffer.is_empty() { splice(from, to, length) } else { Err(Errno::INVAL) };
        if matches!(moved, Err(Errno::INVAL | Errno::NOSYS | Errno::PERM)) {
            buffer.resize(length.min(256 << 10), 0);
            moved = rustix::io::read(from, &mut buffer[..]);
            write_all(to, buffer.get(..moved.unwrap_or(0)).unwrap_or_default())?;
        }
        match moved {
            // The next read reports the lost daemon.
            Ok(0) | Err(Errno::CONNRESET) => break,
            Ok(moved) => length -= moved,
            Err(Errno::AGAIN | Errno::INTR) => {
                wait_for(from, PollFlags::IN);
                wait_for(to, PollFlags::OUT);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// How much was taken. Only a newer kernel's pipes and sockets take any.
#[cfg(target_os = "linux")]
fn write_without_waiting(to: BorrowedFd, bytes: &[u8]) -> usize {
    const AT_ITS_POSITION: u64 = u64::MAX;
    rustix::io::pwritev2(to, &[io::IoSlice::new(bytes)], AT_ITS_POSITION, rustix::io::ReadWriteFlags::NOWAIT)
        .unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn write_without_waiting(_to: BorrowedFd, _bytes: &[u8]) -> usize {
    0
}

/// Hands pages from the socket to a pipe without copying them, and without waiting.
#[cfg(target_os = "linux")]
fn splice(from: BorrowedFd, to: BorrowedFd, length: usize) -> rustix::io::Result<usize> {
    static WIDENED: std::sync::Once = std::sync::Once::new();
    WIDENED.call_once(|| _ = rustix::pipe::fcntl_setpipe_size(to, 1 << 20));
    rustix::pipe::splice(from, None, to, None, length, rustix::pipe::SpliceFlags::NONBLOCK)
}

#[cfg(not(target_os = "linux"))]
fn splice(_from: BorrowedFd, _to: BorrowedFd, _length: usize) -> rustix::io::Result<usize> {
    Err(Errno::NOSYS)
}

/// A failure here shows again in the call that follows.
fn wait_for(descriptor: BorrowedFd, readiness: PollFlags) {
    let _ = poll(&mut [PollFd::new(&descriptor, readiness)], None);
}

fn write_all(descriptor: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor, bytes) {
            Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
            // Whoever shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => wait_for(descriptor, PollFlags::OUT),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Sends this process's stdin to the run, until the handle is dropped.
pub fn feed_stdin(sender: Sender) -> AbortOnDropHandle<Result<()>> {
    let (chunks, mut read) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Ok(length)
                    if chunks.blocking_send(Ok(Bytes::copy_from_slice(&buffer[..length]))).is_err() =>
                {
                    return;
                }
                Ok(_) => {}
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) =>
                {
                    wait_for(rustix::stdio::stdin(), PollFlags::IN);
                }
                Err(error) => return drop(chunks.blocking_send(Err(error))),
            }
        }
    });
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(chunk) = read.recv().await {
            match chunk {
                Ok(bytes) => sender.input(&bytes).await?,
                Err(error) => {
                    // The command must not take half of its input for the whole.
                    print::note(&format!("Could not read stdin: {error}."));
                    return sender.send(Followup::Interrupt).await;
                }
            }
        }
        sender.send(Followup::InputEnd).await
    }))
}
