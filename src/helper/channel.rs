//! Streams within one connection, each with a window, and descriptors that travel beside frames.

use std::fs::File;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};

use base64::Engine;
use rustix::io::{Errno, FdFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

use super::frame::{self, Kind, PIECE, WINDOW};
use super::message::{FromHelper, TerminalSize};

/// Every update under our locks is a single step, so a panic elsewhere leaves nothing half done.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The helper's stdout.
pub struct Wire {
    pub file: File,
    /// For an API that carries only text, or may lose some: frames go as numbered lines of base64.
    pub next_line: Option<u64>,
}

impl Wire {
    /// A failure shows as the end of stdin.
    pub fn send(&mut self, mut frame: Vec<u8>) {
        if let Some(number) = &mut self.next_line {
            let text = base64::engine::general_purpose::STANDARD.encode(frame);
            frame = format!("hs:o:{number}:{text}:\n").into();
            *number += 1;
        }
        let _ = self.file.write_all(&frame);
    }
}

pub struct Outbound {
    wire: Arc<Mutex<Wire>>,
    id: u32,
    /// What has been sent and not credited. `None` once the daemon has gone.
    unacknowledged: Mutex<Option<usize>>,
    credited: Condvar,
}

impl Outbound {
    pub fn new(wire: Arc<Mutex<Wire>>, id: u32) -> Self {
        Self { wire, id, unacknowledged: Mutex::new(Some(0)), credited: Condvar::new() }
    }

    /// Waits for room in the window.
    pub fn send(&self, kind: Kind, payload: &[u8]) {
        let is_full = |sent: &mut Option<usize>| sent.is_some_and(|sent| sent >= WINDOW);
        let sent = self.credited.wait_while(locked(&self.unacknowledged), is_full);
        let counted =
            sent.ok().and_then(|mut sent| sent.as_mut().map(|sent| *sent += frame::cost(payload.len())));
        if counted.is_some() {
            locked(&self.wire).send(frame::data(kind, self.id, payload));
        }
    }

    pub fn tell(&self, message: &FromHelper) {
        let too_long = |error: io::Error| frame::encode(&FromHelper::Done(Err(error.to_string())));
        let payload = frame::encode(message).or_else(too_long).unwrap_or_default();
        match message {
            // Outside the window, or a command that echoes its input could wait for itself.
            FromHelper::Credit(_) => locked(&self.wire).send(frame::data(Kind::Message, self.id, &payload)),
            _ => self.send(Kind::Message, &payload),
        }
    }

    /// `None` says that no more credit will come.
    pub fn credit(&self, amount: Option<usize>) {
        let mut sent = locked(&self.unacknowledged);
        *sent = sent.zip(amount).map(|(sent, amount)| sent.saturating_sub(amount));
        self.credited.notify_all();
    }
}

impl Write for &Outbound {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.send(Kind::Data, piece);
        locked(&self.unacknowledged)
            .map(|_| piece.len())
            .ok_or_else(|| io::Error::other("it was interrupted"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Received {
    Data(Vec<u8>),
    Resize(TerminalSize),
    End,
    Stop,
}

pub struct Inbound {
    pub items: mpsc::Receiver<Received>,
    pub outbound: Arc<Outbound>,
    pub owed: usize,
}

impl Inbound {
    pub fn next(&mut self) -> Received {
        let item = self.items.recv().unwrap_or(Received::Stop);
        if let Received::Data(bytes) = &item {
            self.owed += frame::cost(bytes.len());
        }
        if self.owed >= WINDOW / 4 {
            self.outbound.tell(&FromHelper::Credit(std::mem::take(&mut self.owed)));
        }
        item
    }
}

/// A stream as a file. After a stop it fails, so that a part is never taken for the whole.
pub struct Transfer {
    pub inbound: Inbound,
    pub piece: io::Cursor<Vec<u8>>,
    pub has_ended: bool,
}

impl Read for Transfer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|length| self.consume(*length))
    }
}

impl BufRead for Transfer {
    fn consume(&mut self, length: usize) {
        self.piece.consume(length);
    }

    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while !self.has_ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            match self.inbound.next() {
                Received::Data(bytes) => self.piece = io::Cursor::new(bytes),
                Received::End => self.has_ended = true,
                _ => return Err(io::Error::other("it was interrupted")),
            }
        }
        self.piece.fill_buf()
    }
}

impl Write for Transfer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        (&*self.inbound.outbound).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.has_ended |= self.inbound.items.try_iter().any(|item| matches!(item, Received::Stop));
        if self.has_ended { Err(io::Error::other("it was interrupted")) } else { Ok(()) }
    }
}

/// One `sendmsg`. The descriptors go with the first byte.
pub fn send_with(socket: impl AsFd, bytes: &[u8], descriptors: &[impl AsFd]) -> io::Result<usize> {
    let descriptors: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, rustix::net::SendFlags::empty())?)
}

/// Reads a socket or a pipe, and keeps the descriptors that arrive.
pub struct WithDescriptors<T>(pub T, pub Vec<OwnedFd>);

impl<T> WithDescriptors<T> {
    pub fn take_descriptor(&mut self, inode: u64) -> Option<OwnedFd> {
        let is_it = |descriptor: &_| rustix::fs::fstat(descriptor).is_ok_and(|status| status.st_ino == inode);
        Some(self.1.remove(self.1.iter().position(is_it)?))
    }
}

impl<T: AsFd> Read for WithDescriptors<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(target_os = "linux")]
        let flags = rustix::net::RecvFlags::CMSG_CLOEXEC;
        #[cfg(not(target_os = "linux"))]
        let flags = rustix::net::RecvFlags::empty();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = match rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, flags)
        {
            Err(Errno::NOTSOCK) => rustix::io::read(&self.0, buffer)?,
            received => received?.bytes,
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.1.extend(descriptors.inspect(|new| _ = rustix::io::fcntl_setfd(new, FdFlags::CLOEXEC)));
            }
        }
        Ok(length)
    }
}
