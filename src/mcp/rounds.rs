//! Sees a tool call through the client's requests: progress, cancellation and questions.
//!
//! Before 2026-07-28, a question is a request of ours, within the client's. From then on it ends the client's
//! request, and the answer comes with another. The call is parked in between, and goes on by itself, so its approval
//! can still expire or be answered elsewhere. The client holds only a random name for it, which works once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientResult, ContentBlock, ElicitRequest,
    ElicitRequestParams, InputRequest, InputRequiredResult, JsonObject, ProgressNotificationParam,
    ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::call::Question;
use crate::failure::{OrFail, Result};
use crate::ids::random_hex;
use crate::protocol::Approval;
use crate::state::locked;

/// Progress also tells a client with an idle limit that the call is alive.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a parked call outlasts its approval, for a client that comes back late for the result.
const GRACE: Duration = Duration::from_secs(3600);
const INPUT_NAME: &str = "approval";

/// A tool call that has begun. Dropping it ends its run.
pub struct Begun {
    pub result: BoxFuture<'static, Result<CallToolResult>>,
    pub questions: mpsc::UnboundedReceiver<Question>,
    pub doing: Arc<Mutex<String>>,
}

struct Parked {
    tool: String,
    arguments: JsonObject,
    call: Begun,
    question: Question,
    _expiry: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Rounds(Arc<Mutex<HashMap<String, Parked>>>);

impl Rounds {
    /// `begin` is called only for a request that continues no call.
    pub async fn serve(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        begin: impl FnOnce(String, JsonObject) -> Begun,
    ) -> Result<CallToolResponse, ErrorData> {
        let (tool, arguments) = (request.name.into_owned(), request.arguments.unwrap_or_default());
        let (mut call, mut unanswered) = match request.request_state {
            None => (begin(tool.clone(), arguments.clone()), None),
            Some(state) => {
                let Parked { call, question, .. } = self.take(&state, &tool, &arguments)?;
                let answer = request.input_responses.and_then(|mut all| all.remove(INPUT_NAME));
                match answer.map(serde_json::from_value) {
                    Some(Ok(answer)) => (call, question.answer.send(answer).ok().and(None)),
                    Some(Err(_)) => (call, None),
                    None => (call, Some(question)),
                }
            }
        };
        let has_rounds = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        let mut heartbeat = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut reports = 0.0;
        let result = loop {
            if let Some(question) = unanswered.take().filter(|question| !question.answer.is_closed())
                && let Some(form) = form(&question.approval)
            {
                if has_rounds {
                    let inputs = [(INPUT_NAME.into(), InputRequest::Elicitation(form))].into();
                    let state = self.park(tool, arguments, call, question);
                    return Ok(InputRequiredResult::new(Some(inputs), Some(state)).into());
                }
                tokio::spawn(ask(context.peer.clone(), form, question));
            }
            tokio::select! {
                biased;
                () = context.ct.cancelled() => break Err("Cancelled.".into()),
                result = &mut call.result => break result.map_err(|failure| failure.message),
                Some(question) = call.questions.recv() => unanswered = Some(question),
                _ = heartbeat.tick() => if let Some(token) = context.meta.get_progress_token() {
                    reports += 1.0;
                    let report = ProgressNotificationParam::new(token, reports).with_message(locked(&call.doing).clone());
                    let _ = context.peer.notify_progress(report).await;
                },
            }
        };
        Ok(result.unwrap_or_else(|message| CallToolResult::error(vec![ContentBlock::text(message)])).into())
    }

    /// Gives the name under which it can be taken up again.
    fn park(&self, tool: String, arguments: JsonObject, call: Begun, question: Question) -> String {
        let running = AbortOnDropHandle::new(tokio::spawn(call.result));
        let call = Begun { result: running.map(|ended| ended.or_fail("finish the call")?).boxed(), ..call };
        let left =
            question.approval.expires_at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let (state, all) = (random_hex(16), self.0.clone());
        let name = state.clone();
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(GRACE.saturating_add(left)).await;
            locked(&all).remove(&name);
        }));
        locked(&self.0).insert(state.clone(), Parked { tool, arguments, call, question, _expiry });
        state
    }

    fn take(&self, state: &str, tool: &str, arguments: &JsonObject) -> Result<Parked, ErrorData> {
        let mut all = locked(&self.0);
        let refused = |why: &str| ErrorData::invalid_params(format!("This requestState {why}"), None);
        if all.get(state).is_some_and(|parked| parked.tool != tool || parked.arguments != *arguments) {
            return Err(refused("is another call's. Send it with the same tool and arguments."));
        }
        all.remove(state).ok_or_else(|| {
            refused("is unknown, used or expired, so this request did nothing. The first one may have been carried out.")
        })
    }
}

/// It has a required field, as some clients accept an empty form without showing it.
fn form(approval: &Approval) -> Option<ElicitRequest> {
    let schema = json!({
        "type": "object",
        "properties": {"approve": {"type": "boolean", "title": "Allow this once", "default": false}},
        "required": ["approve"],
    });
    let (message, requested_schema) = (approval.describe(), serde_json::from_value(schema).ok()?);
    Some(ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema,
    }))
}

/// Takes the form back if the approval ends first.
async fn ask(peer: Peer<RoleServer>, form: ElicitRequest, mut question: Question) {
    let sending =
        peer.send_cancellable_request(ServerRequest::ElicitRequest(form), PeerRequestOptions::no_options());
    let Ok(mut prompt) = sending.await else { return };
    tokio::select! {
        answer = &mut prompt.rx => if let Ok(Ok(ClientResult::ElicitResult(answer))) = answer {
            let _ = question.answer.send(answer);
        },
        () = question.answer.closed() => drop(prompt.cancel(Some("It is no longer waiting.".into())).await),
    }
}
