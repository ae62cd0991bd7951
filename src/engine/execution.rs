//! Sees one allowed operation through: its output to the caller or a job, and to viewers; its time limit; its stop.

use std::future::pending;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::call::{Outbox, Outgoing};
use super::jobs::Job;
use super::tap::Tap;
use crate::executor::{Ending, ExecFailure, Io, Output, Piece};
use crate::failure::failure;
use crate::protocol::{Outcome, Status};
use crate::text::{span, visible};

/// How long an executor has to kill a stopped run.
const KILL_DEADLINE: Duration = Duration::from_secs(30);
/// Output that is queued for a stalled caller once the run has been stopped.
const MOST_LAST_OUTPUT: usize = 16 << 20;
/// Only so much of the end of a run's output is searched for a shortage.
const LAST_WORDS: usize = 4 << 10;
const SUDO_REFUSALS: [&str; 4] =
    ["incorrect password", "password is required", "terminal is required", "sudoers file"];

/// Vim says this as it starts, and then waits.
const EDITOR_WARNING: &str = "Vim: Warning: Output is not to a terminal";

#[derive(Clone, Copy)]
pub enum Recipient<'a> {
    Caller(&'a Outbox),
    Job(&'a Job),
}

pub struct Execution<'a> {
    recipient: Recipient<'a>,
    stop: &'a CancellationToken,
    timeout: Option<Duration>,
    /// Absent where viewers are not shown the output.
    tap: Option<Tap<'a>>,
    pub uses_sudo: bool,
    pub saw_sudo_fail: bool,
    saw_editor: bool,
    /// The end of both streams, where a command says why it failed.
    pub last_words: Vec<u8>,
    /// `TimedOut` or `Interrupted`.
    pub stopped: Option<Status>,
}

impl<'a> Execution<'a> {
    pub fn new(
        recipient: Recipient<'a>,
        stop: &'a CancellationToken,
        timeout: Option<Duration>,
        tap: Option<Tap<'a>>,
    ) -> Self {
        Self {
            recipient,
            stop,
            timeout,
            tap,
            uses_sudo: false,
            saw_sudo_fail: false,
            saw_editor: false,
            last_words: Vec::new(),
            stopped: None,
        }
    }

    /// `work` gets `io`, with an output and a stop that are this execution's.
    pub async fn drive<'w>(
        &mut self,
        io: Io,
        work: impl FnOnce(Io) -> BoxFuture<'w, Result<Ending, ExecFailure>>,
    ) -> Result<Ending, ExecFailure> {
        let ((output, mut pieces), stop) = (Output::channel(), CancellationToken::new());
        let mut deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        let mut running = work(Io { output, stop: stop.clone(), ..io });
        let (recipient, mut last_output) = (self.recipient, 0);
        let result = loop {
            let is_stopped = self.stopped.is_some();
            let next_piece = async {
                let room = match recipient {
                    Recipient::Caller(outbox) if !is_stopped => outbox.room().await,
                    _ => None,
                };
                Some((pieces.recv().await?, room))
            };
            let stopped = tokio::select! {
                result = &mut running => break result,
                Some((piece, room)) = next_piece => {
                    last_output += if let (Piece::ForCaller(chunk), true) = (&piece, is_stopped) { chunk.bytes.len() } else { 0 };
                    if last_output <= MOST_LAST_OUTPUT {
                        self.pass_on(piece, room);
                    }
                    continue;
                }
                () = at(self.tap.as_ref().and_then(Tap::due)) => {
                    self.tap.iter_mut().for_each(Tap::flush);
                    continue;
                }
                () = self.stop.cancelled(), if !is_stopped => Status::Interrupted,
                () = at(deadline) => Status::TimedOut,
            };
            if is_stopped {
                break Err(ExecFailure::Sent(failure!(
                    Gone,
                    "The command was stopped, but the sandbox did not confirm that it has ended. \
                     `hermes-sandbox sandboxes stop` ends everything in it."
                )));
            }
            (self.stopped, deadline) = (Some(stopped), Some(Instant::now() + KILL_DEADLINE));
            stop.cancel();
        };
        std::iter::from_fn(|| pieces.try_recv().ok()).for_each(|piece| self.pass_on(piece, None));
        self.tap.iter_mut().for_each(Tap::flush);
        result
    }

    fn pass_on(&mut self, piece: Piece, room: Option<tokio::sync::OwnedSemaphorePermit>) {
        let chunk = match (piece, self.recipient) {
            (Piece::Skipped(stream, length), _) => {
                return self.tap.iter_mut().for_each(|tap| tap.skip(stream, length));
            }
            (Piece::Delivered(chunk), _) => chunk,
            (Piece::ForCaller(chunk), Recipient::Job(job)) => (job.push(&chunk.bytes), chunk).1,
            (Piece::ForCaller(chunk), Recipient::Caller(outbox)) => {
                (outbox.with_room(Outgoing::Output(chunk.clone()), room), chunk).1
            }
        };
        let says = |words: &&str| memchr::memmem::find(&chunk.bytes, words.as_bytes()).is_some();
        self.saw_sudo_fail |= self.uses_sudo && SUDO_REFUSALS.iter().any(says);
        self.last_words.extend_from_slice(&chunk.bytes[chunk.bytes.len().saturating_sub(LAST_WORDS)..]);
        self.last_words.drain(..self.last_words.len().saturating_sub(LAST_WORDS));
        self.saw_editor |= chunk.bytes.starts_with(EDITOR_WARNING.as_bytes());
        if let Some(tap) = &mut self.tap {
            tap.push(chunk);
        }
    }

    pub fn outcome(&self, Ending { exit_code, survivors, .. }: &Ending) -> Outcome {
        let Some(status) = self.stopped else {
            return Outcome { exit_code: *exit_code, ..Outcome::new(Status::Exited, None) };
        };
        let mut message = match self.timeout.filter(|_| status == Status::TimedOut).map(span) {
            Some(time) if self.saw_editor => {
                format!(
                    "The command timed out after {time} and was killed. It opened vim, and a run has no terminal."
                )
            }
            Some(time) => {
                format!("The command timed out after {time} and was killed. Give it a longer timeout.")
            }
            None => "Interrupted.".into(),
        };
        if !survivors.is_empty() {
            let names = format!("{:.500}", visible(&survivors.join(", ")));
            message += &format!(" These processes could not be ended, and may be another user's: {names}.");
        }
        Outcome { survivors: survivors.clone(), ..Outcome::new(status, Some(message)) }
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}
