//! Passes a run's output on: in frames, or straight to the caller's own descriptors, with a sample for viewers.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::channel::Outbound;
use super::frame::{Kind, PIECE};
use super::message::FromHelper;
use super::write_order::{WriteOrder, interleave};

/// Viewers see all output up to here, and after it only samples.
const FLOOD: usize = 4 << 20;
const SAMPLE: usize = 8 << 10;
const SAMPLE_PERIOD: Duration = Duration::from_millis(20);
const WIDE_PIPE: usize = 1 << 20;
/// Lets a wide pipe fill, or each of the writer's small writes would wake us.
const FILL_TIME: Duration = Duration::from_micros(130);
/// A pipe that has any room takes this much without blocking.
const PIPE_BUF: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

pub struct Relay<'a> {
    outbound: &'a Outbound,
    /// Each becomes `None` at its end.
    pub pipes: [Option<File>; 2],
    /// Each is given up at its first error, which the caller then meets for itself.
    pub direct: [Option<OwnedFd>; 2],
    pub order: Option<WriteOrder>,
    /// Readable once the run is stopped, after which a stalled caller is not waited for.
    stopped: &'a io::PipeReader,
    passed: [usize; 2],
    buffer: Vec<u8>,
}

impl<'a> Relay<'a> {
    pub fn new(
        outbound: &'a Outbound,
        pipes: [Option<File>; 2],
        direct: [Option<OwnedFd>; 2],
        stopped: &'a io::PipeReader,
    ) -> Self {
        Self { outbound, pipes, direct, order: None, stopped, passed: [0; 2], buffer: Vec::new() }
    }

    /// Passes on some of what a readable pipe holds.
    pub fn pass_on(&mut self, index: usize) {
        if self.order.is_some() && self.passed.iter().sum::<usize>() < FLOOD {
            return self.pass_on_in_order();
        }
        let is_flood = self.passed[index] > FLOOD;
        let most = if is_flood && self.pour(index) { SAMPLE } else { PIECE };
        let length = self.read(index, most);
        let (mut written, bytes) = (0, &self.buffer[..length]);
        while let Some(direct) = self.direct[index].as_ref().filter(|_| written < length) {
            let piece = &bytes[written..length.min(written + PIPE_BUF)];
            match self.has_room(direct).then(|| rustix::io::write(direct, piece)) {
                Some(Ok(more)) => written += more,
                Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                _ => self.direct[index] = None,
            }
        }
        let kinds = [[Kind::StdoutCopy, Kind::Data], [Kind::StderrCopy, Kind::Stderr]][index];
        let parts = kinds.into_iter().zip([&bytes[..written], &bytes[written..]]);
        parts.filter(|(_, part)| !part.is_empty()).for_each(|(kind, part)| self.outbound.send(kind, part));
    }

    /// Passes on all that has been written so far.
    pub fn flush(&mut self) {
        for index in 0..2 {
            let goal = self.passed[index] + self.held(index);
            while self.passed[index] < goal && self.held(index) > 0 {
                self.pass_on(index);
            }
        }
    }

    fn held(&self, index: usize) -> usize {
        self.pipes[index].as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0)
            as usize
    }

    fn read(&mut self, index: usize, most: usize) -> usize {
        // Grown only as needed, as most runs print little.
        self.buffer.resize(self.buffer.len().max(self.held(index).clamp(1, most)), 0);
        let most = most.min(self.buffer.len());
        match self.pipes[index].as_mut().map(|pipe| pipe.read(&mut self.buffer[..most])) {
            Some(Ok(length @ 1..)) => {
                let was_short = self.passed[index] <= FLOOD;
                self.passed[index] += length;
                if was_short && self.passed[index] > FLOOD {
                    self.pipes[index].iter().for_each(widen);
                    self.direct[index].iter().for_each(widen);
                }
                return length;
            }
            Some(Err(error))
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            // A terminal reports its end as an error.
            _ => self.pipes[index] = None,
        }
        0
    }

    fn pass_on_in_order(&mut self) {
        let (mut turns, mut read) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut was_quiet = false;
        while read.iter().map(Vec::len).sum::<usize>() < PIECE / 2 {
            let lengths = [0, 1].map(|index| {
                let length = self.read(index, PIECE / 2);
                read[index].extend_from_slice(&self.buffer[..length]);
                length
            });
            self.order.iter().for_each(|order| order.read(&mut turns));
            match lengths {
                [0, 0] if was_quiet || read.iter().all(Vec::is_empty) => break,
                // The kernel reports a write a moment after its bytes can be read.
                [0, 0] => sleep(FILL_TIME),
                _ => {}
            }
            was_quiet = lengths == [0, 0];
        }
        for (index, bytes) in interleave(&turns, [&read[0], &read[1]]) {
            self.outbound.send([Kind::Data, Kind::Stderr][index], bytes);
        }
    }

    /// Moves pages to the caller for a while, without copying them. It leaves a sample in the pipe, as that may be
    /// the output's end. False if it moved none.
    fn pour(&mut self, index: usize) -> bool {
        let (began, mut poured) = (Instant::now(), 0);
        while let (Some(pipe), Some(direct)) = (&self.pipes[index], &self.direct[index]) {
            if self.held(index) < WIDE_PIPE / 2 {
                sleep(FILL_TIME);
            }
            let length = self.held(index).saturating_sub(SAMPLE);
            if length == 0 || began.elapsed() > SAMPLE_PERIOD || !self.has_room(direct) {
                break;
            }
            match splice(pipe, direct, length) {
                Ok(moved @ 1..) => poured += moved,
                Err(Errno::AGAIN) => {}
                _ => break,
            }
        }
        self.passed[index] += poured;
        if poured > 0 {
            self.outbound.tell(&FromHelper::Skipped(index, poured));
        }
        poured > 0
    }

    /// Waits for a slow caller.
    fn has_room(&self, direct: &OwnedFd) -> bool {
        let mut watched = [PollFd::new(direct, PollFlags::OUT), PollFd::new(self.stopped, PollFlags::IN)];
        poll(&mut watched, None).is_ok() && !watched[0].revents().is_empty()
    }
}

#[cfg(target_os = "linux")]
fn splice(from: &File, to: &OwnedFd, length: usize) -> rustix::io::Result<usize> {
    rustix::pipe::splice(from, None, to, None, length, rustix::pipe::SpliceFlags::NONBLOCK)
}

#[cfg(not(target_os = "linux"))]
fn splice(_from: &File, _to: &OwnedFd, _length: usize) -> rustix::io::Result<usize> {
    Err(Errno::NOSYS)
}

pub fn widen(_pipe: impl std::os::fd::AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, WIDE_PIPE);
}
