//! Output that is still in the command's pipe, so that the kernel can pass it to the caller without a copy.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::Stream;
use crate::state::locked;

/// The next `length` bytes of a pipe. Nothing else may read that pipe until [`Loan::end`].
pub struct Bulk {
    pub stream: Stream,
    pub length: usize,
    rest: Arc<Mutex<Rest>>,
    _in_use: oneshot::Sender<()>,
}

/// The hold that the pipe's reader keeps on a [`Bulk`].
pub struct Loan {
    rest: Arc<Mutex<Rest>>,
    in_use: oneshot::Receiver<()>,
}

/// What has not been passed on yet.
struct Rest {
    pipe: Arc<OwnedFd>,
    in_pipe: usize,
    in_memory: Bytes,
    is_short: bool,
}

impl Bulk {
    /// `pipe` must be non-blocking, and hold that many bytes already.
    pub fn lend(stream: Stream, pipe: Arc<OwnedFd>, length: usize) -> (Self, Loan) {
        let rest = Rest { pipe, in_pipe: length, in_memory: Bytes::new(), is_short: false };
        let (rest, (sender, receiver)) = (Arc::new(Mutex::new(rest)), oneshot::channel());
        (Self { stream, length, rest: rest.clone(), _in_use: sender }, Loan { rest, in_use: receiver })
    }

    /// Moves it to a non-blocking socket, and gives the part that must be written from memory instead.
    /// After `WouldBlock` it goes on where it stopped.
    pub fn pour_into(&self, socket: BorrowedFd<'_>) -> io::Result<Bytes> {
        let mut rest = locked(&self.rest);
        while rest.in_pipe > 0 {
            match splice(&rest.pipe, socket, rest.in_pipe) {
                Ok(moved @ 1..) => rest.in_pipe -= moved,
                // An empty pipe gives the same error as a full socket.
                Err(Errno::AGAIN) if rustix::io::ioctl_fionread(&rest.pipe)? > 0 => {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                // A fault of the socket shows again in the ordinary write.
                _ => rest.read_into_memory(),
            }
        }
        rest.check_whole()?;
        Ok(std::mem::take(&mut rest.in_memory))
    }

    /// If some are missing, [`Loan::end`] reports that.
    pub fn into_bytes(self) -> Bytes {
        let mut rest = locked(&self.rest);
        rest.read_into_memory();
        std::mem::take(&mut rest.in_memory)
    }
}

impl Loan {
    /// Ready once the bulk has been passed on or dropped.
    pub async fn returned(&mut self) {
        let _ = (&mut self.in_use).await;
    }

    /// Frees the pipe. What the bulk still has there moves to memory.
    pub fn end(self) -> io::Result<()> {
        let mut rest = locked(&self.rest);
        rest.read_into_memory();
        rest.check_whole()
    }
}

impl Rest {
    fn read_into_memory(&mut self) {
        if self.in_pipe > 0 {
            let mut buffer = vec![0; std::mem::take(&mut self.in_pipe)];
            // One read takes all that a pipe holds, up to the buffer's length.
            let length = rustix::io::read(&self.pipe, &mut buffer[..]).unwrap_or(0);
            self.is_short = length < buffer.len();
            self.in_memory = Bytes::from(buffer).slice(..length);
        }
    }

    fn check_whole(&self) -> io::Result<()> {
        if self.is_short { Err(io::Error::other("another process took some from its pipe")) } else { Ok(()) }
    }
}

#[cfg(target_os = "linux")]
fn splice(from: &OwnedFd, to: BorrowedFd<'_>, length: usize) -> rustix::io::Result<usize> {
    rustix::pipe::splice(from, None, to, None, length, rustix::pipe::SpliceFlags::NONBLOCK)
}

#[cfg(not(target_os = "linux"))]
fn splice(_from: &OwnedFd, _to: BorrowedFd<'_>, _length: usize) -> rustix::io::Result<usize> {
    Err(Errno::NOSYS)
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn pipe_holding(bytes: &[u8]) -> (Arc<OwnedFd>, io::PipeWriter) {
        let (pipe, mut writer) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&pipe, true).unwrap();
        rustix::pipe::fcntl_setpipe_size(&pipe, bytes.len()).unwrap();
        writer.write_all(bytes).unwrap();
        (Arc::new(pipe.into()), writer)
    }

    #[test]
    fn a_loan_that_ends_midway_frees_the_pipe_and_loses_nothing() {
        let written: Vec<u8> = (0..251).cycle().take(500_000).collect();
        let (pipe, _writer) = pipe_holding(&written);
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(&ours, 4096).unwrap();

        let (bulk, loan) = Bulk::lend(Stream::Stdout, pipe.clone(), 499_000);
        assert_eq!(bulk.pour_into(ours.as_fd()).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        loan.end().unwrap();
        assert_eq!(rustix::io::ioctl_fionread(&pipe), Ok(1000));
        let from_memory = bulk.pour_into(ours.as_fd()).unwrap();
        drop(ours);
        let mut read = Vec::new();
        assert_ne!(theirs.read_to_end(&mut read).unwrap(), 0);
        assert!([&read[..], &from_memory].concat() == written[..499_000]);
    }

    #[test]
    fn bytes_that_another_reader_took_are_an_error() {
        let (pipe, _writer) = pipe_holding(b"abcdef");
        let (bulk, loan) = Bulk::lend(Stream::Stdout, pipe.clone(), 6);
        rustix::io::read(&pipe, &mut [0; 2]).unwrap();
        let (ours, _theirs) = UnixStream::pair().unwrap();
        assert_eq!(bulk.pour_into(ours.as_fd()).unwrap_err().kind(), io::ErrorKind::Other);
        assert!(loan.end().is_err());
    }
}
