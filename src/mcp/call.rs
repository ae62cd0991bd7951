//! A tool call in hand: it follows its requests to the daemon, and raises the questions that they wait on.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::OptionFuture;
use rmcp::model::{ElicitResult, ElicitationAction};
use tokio::sync::{mpsc, oneshot};

use super::Server;
use crate::client::{Captured, Client, Follower, Step};
use crate::code::ReplyHandler;
use crate::failure::Result;
use crate::ids::ApprovalId;
use crate::protocol::{Approval, Decision, Followup, Operation, Outcome};
use crate::state::locked;

/// Bytes of a command's output that one result holds.
pub const OUTPUT_LIMIT: usize = 50_000;

pub struct ToolCall {
    pub server: Arc<Server>,
    /// Under the MCP client's name, and able to ask if that can.
    pub client: Client,
    pub questions: mpsc::UnboundedSender<Question>,
    /// For reports of progress.
    pub doing: Arc<Mutex<String>>,
}

pub struct Question {
    pub approval: Approval,
    /// Closed once the approval no longer waits. Dropping it says that the client could not ask.
    pub answer: oneshot::Sender<ElicitResult>,
}

impl ToolCall {
    /// `limit` is of the output that is kept.
    pub async fn open(&self, operation: Operation, input: Option<Bytes>, limit: usize) -> Result<Follower> {
        Ok(Follower::new(self.client.open(operation.into()).await?, input, limit))
    }

    pub async fn finish(&self, operation: Operation, input: Option<Bytes>, limit: usize) -> Result<Captured> {
        let mut follower = self.open(operation, input, limit).await?;
        let outcome = self.attend_to_end(&mut follower).await?;
        Ok(follower.take(outcome))
    }
}

#[async_trait]
impl ReplyHandler for ToolCall {
    async fn attend(&self, follower: &mut Follower) -> Result<Option<Outcome>> {
        let mut asked: Option<(ApprovalId, oneshot::Receiver<ElicitResult>)> = None;
        loop {
            let step = tokio::select! {
                step = follower.next() => step?,
                Some(answer) = OptionFuture::from(asked.as_mut().map(|(_, answer)| answer)) => {
                    if let Some((id, _)) = asked.take() {
                        // If another answer came first, the request may be over. Its outcome is still to be read.
                        let _ = follower.sender().send(decision(id, answer.ok())).await;
                    }
                    continue;
                }
            };
            match step {
                Step::Done(outcome) => return Ok(Some(outcome)),
                Step::Started(run) => {
                    locked(&self.server.backends_used).insert(run.backend);
                    *locked(&self.doing) = "Running".into();
                    return Ok(None);
                }
                Step::Progress(progress) => *locked(&self.doing) = progress.step,
                Step::Asking(approval) => {
                    *locked(&self.doing) = "Waiting for the user's approval".into();
                    if self.client.caller.can_ask && approval.preview.is_some() {
                        let (answer, answered) = oneshot::channel();
                        asked = Some((approval.id.clone(), answered));
                        let _ = self.questions.send(Question { approval, answer });
                    }
                }
                Step::Answered => asked = None,
                Step::Output | Step::Resolved(_) => {}
            }
        }
    }
}

fn decision(id: ApprovalId, answer: Option<ElicitResult>) -> Followup {
    let Some(answer) = answer else { return Followup::CannotAsk };
    let is_yes = answer.action == ElicitationAction::Accept
        && answer.content.is_some_and(|form| form["approve"] == true);
    Followup::Decide(id, if is_yes { Decision::Once } else { Decision::Deny { message: None } })
}
