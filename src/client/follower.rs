//! Follows a run for a caller that wants its output as a whole.

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::{Capture, Captured, Connection, Incoming, Sender, decode};
use crate::failure::Result;
use crate::protocol::{Approval, Followup, Outcome, Reply, RunInfo};
use crate::provider_api::{Chunk, Progress, Stream};

pub struct Follower {
    connection: Connection,
    input: Option<Bytes>,
    feeding: Option<AbortOnDropHandle<Result<()>>>,
    capture: Capture,
    limit: usize,
}

pub enum Step {
    Progress(Progress),
    Asking(Approval),
    Answered,
    /// As [`Reply::Resolved`].
    Resolved(String),
    Started(RunInfo),
    /// More has been captured.
    Output,
    Done(Outcome),
}

impl Follower {
    /// `input` is sent once the run has started. `limit` is as for [`Capture::new`].
    pub fn new(connection: Connection, input: Option<Bytes>, limit: usize) -> Self {
        Self { connection, input, feeding: None, capture: Capture::new(limit), limit }
    }

    pub fn sender(&self) -> Sender {
        self.connection.sender()
    }

    /// Once it has started.
    pub fn run_id(&self) -> Option<crate::ids::RunId> {
        self.sender().run_id()
    }

    /// Safe to cancel. A notice is captured as stderr, which is where `exec` prints it.
    pub async fn next(&mut self) -> Result<Step> {
        let reply = match self.connection.next().await? {
            Incoming::Reply(reply) => reply,
            Incoming::Output(chunk) => {
                self.capture.push(&chunk);
                return Ok(Step::Output);
            }
        };
        Ok(match reply {
            Reply::Progress(progress) => Step::Progress(progress),
            Reply::Asking(approval) => Step::Asking(*approval),
            Reply::Resolved(path) => Step::Resolved(path),
            Reply::Answered => Step::Answered,
            Reply::Done(outcome) => Step::Done(decode(outcome)?),
            Reply::Started(run) => {
                let sender = self.sender();
                self.feeding = self.input.take().map(|input| {
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        sender.input(&input).await?;
                        sender.send(Followup::InputEnd).await
                    }))
                });
                Step::Started(*run)
            }
            Reply::Notice(text) => {
                let bytes = format!("hermes-sandbox: {text}\n").into();
                self.capture.push(&Chunk { stream: Stream::Stderr, bytes });
                Step::Output
            }
            Reply::Backend(_) | Reply::Event(_) | Reply::Failed(_) => Step::Output,
        })
    }

    /// The output since it was last taken.
    pub fn take(&mut self, outcome: Outcome) -> Captured {
        std::mem::replace(&mut self.capture, Capture::new(self.limit)).finish(outcome)
    }
}
