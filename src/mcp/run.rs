//! Follows one request for a tool call: progress, cancellation, and the client's own approval prompt.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::OptionFuture;
use rmcp::RoleServer;
use rmcp::model::{
    ClientResult, ElicitRequest, ElicitRequestParams, ElicitationAction, ElicitationSchema,
    ProgressNotificationParam, ServerRequest,
};
use rmcp::service::{ElicitationMode, PeerRequestOptions, RequestContext, RequestHandle};

use super::Server;
use crate::client::{Client, Follower, Step};
use crate::code::ReplyHandler;
use crate::failure::{Result, failure};
use crate::ids::ApprovalId;
use crate::protocol::{Approval, Decision, Followup, Operation, Outcome};
use crate::state::locked;

/// Bytes of output that one result holds.
pub const OUTPUT_LIMIT: usize = 50_000;
/// Progress also tells a client with an idle limit that the call is alive.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct ToolCall<'a> {
    pub server: &'a Server,
    pub context: RequestContext<RoleServer>,
    progress: Mutex<Progress>,
}

/// Kept for the whole call, which may make several requests, as MCP wants each report's number to be higher.
struct Progress {
    reports: f64,
    doing: String,
}

impl<'a> ToolCall<'a> {
    pub fn new(server: &'a Server, context: RequestContext<RoleServer>) -> Self {
        Self { server, context, progress: Mutex::new(Progress { reports: 0.0, doing: "Starting".into() }) }
    }

    /// Our client, under the MCP client's name, and able to ask if that can.
    pub fn client(&self) -> Client {
        let (mut client, peer) = (self.server.client.clone(), &self.context.peer);
        if let Some(info) = peer.peer_info() {
            client.caller.name = format!("{:.60} (MCP)", info.client_info.name);
        }
        client.caller.can_ask = peer.supported_elicitation_modes().contains(&ElicitationMode::Form);
        client
    }

    pub async fn open(&self, operation: Operation, input: Option<Bytes>) -> Result<Follower> {
        let connection = self.client().open(operation.into()).await?;
        Ok(Follower::new(connection, input, OUTPUT_LIMIT))
    }

    async fn report(&self) {
        let Some(token) = self.context.meta.get_progress_token() else { return };
        let report = {
            let mut progress = locked(&self.progress);
            progress.reports += 1.0;
            ProgressNotificationParam::new(token, progress.reports).with_message(progress.doing.as_str())
        };
        let _ = self.context.peer.notify_progress(report).await;
    }

    /// The form has a required field, as some clients accept an empty one without showing it.
    async fn elicit(&self, approval: &Approval) -> Option<RequestHandle<RoleServer>> {
        let form = serde_json::json!({
            "type": "object",
            "properties": {"approve": {"type": "boolean", "title": "Allow this once", "default": false}},
            "required": ["approve"],
        });
        let requested_schema: ElicitationSchema = serde_json::from_value(form).ok()?;
        let message = approval.describe();
        let question = ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema };
        let request = ServerRequest::ElicitRequest(ElicitRequest::new(question));
        self.context.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.ok()
    }
}

#[async_trait]
impl ReplyHandler for ToolCall<'_> {
    async fn attend(&self, follower: &mut Follower) -> Result<Option<Outcome>> {
        let mut prompt: Option<(ApprovalId, RequestHandle<RoleServer>)> = None;
        let mut heartbeat = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        let result = loop {
            let step = tokio::select! {
                step = follower.next() => step,
                // Dropping the connection ends the run.
                () = self.context.ct.cancelled() => break Err(failure!("Cancelled.")),
                Some(answer) = OptionFuture::from(prompt.as_mut().map(|(_, prompt)| &mut prompt.rx)) => {
                    if let Some((id, _)) = prompt.take() {
                        follower.sender().send(decision(id, answer.ok().and_then(Result::ok))).await?;
                    }
                    continue;
                }
                _ = heartbeat.tick() => {
                    self.report().await;
                    continue;
                }
            };
            match step {
                Err(failure) => break Err(failure),
                Ok(Step::Done(outcome)) => break Ok(Some(outcome)),
                Ok(Step::Started(run)) => {
                    locked(&self.server.backends_used).insert(run.backend);
                    locked(&self.progress).doing = "Running".into();
                    self.report().await;
                    break Ok(None);
                }
                Ok(Step::Progress(progress)) => locked(&self.progress).doing = progress.step,
                Ok(Step::Asking(approval)) => {
                    locked(&self.progress).doing = "Waiting for the user's approval".into();
                    if self.client().caller.can_ask && approval.preview.is_some() {
                        prompt = self.elicit(&approval).await.map(|prompt| (approval.id, prompt));
                        if prompt.is_none() {
                            follower.sender().send(Followup::CannotAsk).await?;
                        }
                    }
                }
                Ok(Step::Answered) => withdraw(prompt.take()).await,
                Ok(Step::Output | Step::Resolved(_)) => {}
            }
        };
        withdraw(prompt).await;
        result
    }
}

fn decision(id: ApprovalId, answer: Option<ClientResult>) -> Followup {
    let Some(ClientResult::ElicitResult(answer)) = answer else { return Followup::CannotAsk };
    let is_yes = answer.action == ElicitationAction::Accept
        && answer.content.is_some_and(|form| form["approve"] == true);
    Followup::Decide(id, if is_yes { Decision::Once } else { Decision::Deny { message: None } })
}

async fn withdraw(prompt: Option<(ApprovalId, RequestHandle<RoleServer>)>) {
    if let Some((_, prompt)) = prompt {
        let _ = prompt.cancel(Some("It is no longer waiting.".into())).await;
    }
}
