//! Sees one allowed job through: its output to the caller and the viewers, its time limit, its interruption.

use std::future::pending;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::tap::Tap;
use super::viewers::Viewers;
use super::{Call, Inbox, Outgoing, terminal};
use crate::config::secrets::Mask;
use crate::failure::{Failure, Result};
use crate::ids::RunId;
use crate::protocol::RunRequest;
use crate::provider::{Context, Ending, Job, JobIo, Output, Piece, Pieces, Sandbox};

/// How long a provider has to kill a stopped job.
const KILL_DEADLINE: Duration = Duration::from_secs(30);
/// Output that is queued for a stalled caller once the job has been stopped.
const MOST_LAST_OUTPUT: usize = 16 << 20;
const SUDO_REFUSALS: [&str; 4] =
    ["incorrect password", "password is required", "terminal is required", "sudoers file"];

#[derive(Clone, Copy)]
pub enum Stopped {
    TimedOut,
    Interrupted,
}

pub struct Execution<'a> {
    call: &'a Call,
    request: &'a RunRequest,
    tap: Tap<'a>,
    uses_sudo: bool,
    pub saw_sudo_fail: bool,
    pub stopped: Option<Stopped>,
}

impl<'a> Execution<'a> {
    pub fn new(
        viewers: &'a Viewers,
        call: &'a Call,
        run: &'a RunId,
        mask: &'a Mask,
        request: &'a RunRequest,
        uses_sudo: bool,
    ) -> Self {
        Self {
            call,
            request,
            tap: Tap::new(viewers, run, mask),
            uses_sudo,
            saw_sudo_fail: false,
            stopped: None,
        }
    }

    pub async fn drive(
        &mut self,
        sandbox: &dyn Sandbox,
        context: &Context,
        job: Job,
        inbox: Inbox,
    ) -> Result<Ending> {
        let (output, Pieces(mut pieces)) = Output::channel();
        let stop = CancellationToken::new();
        let mut deadline = job.timeout.map(|timeout| Instant::now() + timeout);
        let mut running: BoxFuture<Result<Ending>> = match self.request.terminal {
            Some(size) => Box::pin(terminal::relay(
                sandbox.terminal(context, job, size).await?,
                inbox,
                output,
                stop.clone(),
            )),
            None => {
                let input = self.request.has_input.then_some(inbox.input);
                sandbox.execute(context, job, JobIo { input, output, stop: stop.clone() })
            }
        };
        let outbox = &self.call.outbox;
        let mut last_output = 0;
        let result = loop {
            let is_stopped = self.stopped.is_some();
            let next_piece = async {
                let room = if is_stopped { None } else { outbox.room().await };
                Some((pieces.recv().await?, room))
            };
            let stopped = tokio::select! {
                result = &mut running => break result,
                Some((piece, room)) = next_piece => {
                    let piece = self.observe(piece);
                    last_output += if is_stopped { piece.length() } else { 0 };
                    if last_output <= MOST_LAST_OUTPUT {
                        outbox.with_room(Outgoing::Output(piece), room);
                    }
                    continue;
                }
                () = at(self.tap.due()) => {
                    self.tap.flush();
                    continue;
                }
                () = self.call.stop.cancelled(), if !is_stopped => Stopped::Interrupted,
                () = at(deadline) => Stopped::TimedOut,
            };
            if is_stopped {
                break Err(Failure::gone(
                    "The command was stopped, but the sandbox did not confirm that it has ended. \
                     `hermes-sandbox sandboxes stop` ends everything in it.",
                ));
            }
            self.stopped = Some(stopped);
            deadline = Some(Instant::now() + KILL_DEADLINE);
            stop.cancel();
        };
        while let Ok(piece) = pieces.try_recv() {
            outbox.now(Outgoing::Output(self.observe(piece)));
        }
        self.tap.flush();
        result
    }

    fn observe(&mut self, mut piece: Piece) -> Piece {
        if self.uses_sudo {
            let chunk = piece.into_chunk();
            let says = |words: &&str| memchr::memmem::find(&chunk.bytes, words.as_bytes()).is_some();
            self.saw_sudo_fail |= SUDO_REFUSALS.iter().any(says);
            piece = Piece::Chunk(chunk);
        }
        // What a person types into a terminal, passwords included, is not for viewers.
        if !self.request.hides_output && self.request.terminal.is_none() {
            match &piece {
                Piece::Chunk(chunk) => self.tap.push(chunk.clone()),
                Piece::Bulk(bulk) => self.tap.skip(bulk.stream, bulk.length),
            }
        }
        piece
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}
