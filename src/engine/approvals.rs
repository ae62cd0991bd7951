//! The one queue of questions. Every approver is asked together and the first answer wins; absence,
//! a timeout and a departed caller all deny.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::viewers::{Viewer, Viewers};
use super::{Call, locked};
use crate::failure::{Failure, Result};
use crate::ids::ApprovalId;
use crate::protocol::{Approval, Decision, Denial, Event, Reply};
use crate::text::{span, visible};

pub struct Approvals {
    queue: Mutex<Queue>,
    viewers: Arc<Viewers>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Waiting>,
    approvers: usize,
}

struct Waiting {
    approval: Approval,
    call: Arc<Call>,
    /// Dropped when nobody is left to answer.
    answer: Option<oneshot::Sender<Decision>>,
}

/// Why the answer was not yes.
pub struct Refusal {
    pub reason: Denial,
    pub message: String,
}

impl Refusal {
    pub fn no_approver() -> Self {
        let message = "Nobody is there to approve it. Open `hermes-sandbox` or run `hermes-sandbox approvals \
                       watch` in another terminal, then try again.";
        Self { reason: Denial::NoApprover, message: message.into() }
    }
}

impl Approvals {
    pub fn new(viewers: Arc<Viewers>) -> Self {
        Self { queue: Mutex::default(), viewers }
    }

    pub fn approvers(&self) -> usize {
        locked(&self.queue).approvers
    }

    pub fn can_be_answered(&self, call: &Call) -> bool {
        call.has_prompt() || self.approvers() > 0
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.queue).waiting.is_empty()
    }

    pub fn list(&self) -> Vec<Approval> {
        locked(&self.queue).waiting.iter().map(|waiting| waiting.approval.clone()).collect()
    }

    /// Gives a decision other than `Deny`. The question is shown at once, and `preview` when it is ready.
    pub async fn ask(
        &self,
        call: &Arc<Call>,
        approval: Approval,
        patience: Duration,
        preview: Option<BoxFuture<'_, Vec<(String, String)>>>,
    ) -> Result<Decision, Refusal> {
        let (answer, answered) = oneshot::channel();
        let asked = Asked { approvals: self, call, id: approval.id.clone() };
        {
            let mut queue = locked(&self.queue);
            if queue.approvers == 0 && !call.has_prompt() {
                return Err(Refusal::no_approver());
            }
            let waiting = Waiting { approval, call: call.clone(), answer: Some(answer) };
            self.announce(&waiting);
            queue.waiting.push(waiting);
        }
        let previewing = async {
            if let Some(preview) = preview {
                let preview = Some(preview.await);
                if let Some(waiting) = locked(&self.queue).find(&asked.id) {
                    waiting.approval.preview = preview;
                    self.announce(waiting);
                }
            }
            std::future::pending::<()>().await;
        };
        let refused = |message: String| Err(Refusal { reason: Denial::Refused, message });
        tokio::select! {
            biased;
            () = call.stop.cancelled() => refused("The caller withdrew it.".into()),
            decision = answered => match decision {
                Ok(Decision::Deny { message: Some(message) }) if !message.trim().is_empty() => {
                    refused(format!("The person refused it: {}", message.trim()))
                }
                Ok(Decision::Deny { .. }) => refused("The person refused it.".into()),
                Ok(yes) => Ok(yes),
                Err(_) => Err(Refusal::no_approver()),
            },
            _ = tokio::time::timeout(patience, previewing) => Err(Refusal {
                reason: Denial::Expired,
                message: format!("Nobody answered within {} (approvals.timeout).", span(patience)),
            }),
        }
    }

    pub fn decide(&self, id: &ApprovalId, decision: Decision) -> Result<()> {
        let mut queue = locked(&self.queue);
        let gone = || {
            Failure::new(format!(
                "No approval `{}` is waiting: it may have been answered, or have expired. \
                 See `hermes-sandbox approvals list`.",
                visible(id)
            ))
        };
        let waiting = queue.find(id).ok_or_else(gone)?;
        let is_offered = waiting.approval.choices().iter().any(|choice| choice.decision == decision);
        if !is_offered && !matches!(decision, Decision::Deny { .. }) {
            return Err(Failure::new(
                "This run has no session, or does not offer that scope. Approve it once.",
            ));
        }
        waiting.answer.take().and_then(|answer| answer.send(decision).ok()).ok_or_else(gone)
    }

    pub fn decide_own(&self, call: &Call, id: &ApprovalId, decision: Decision) -> Result<()> {
        let is_own = locked(&self.queue).find(id).is_some_and(|waiting| std::ptr::eq(&*waiting.call, call));
        if is_own && call.has_prompt() { self.decide(id, decision) } else { Ok(()) }
    }

    /// A viewer that has been told of every waiting question, and its standing as an approver.
    pub fn subscribe(&self, as_approver: bool, with_runs: bool) -> (Arc<Viewer>, Option<Attached<'_>>) {
        let mut queue = locked(&self.queue);
        queue.approvers += usize::from(as_approver);
        let waiting = queue.waiting.iter().map(|waiting| Event::Asking(Box::new(waiting.approval.clone())));
        (self.viewers.subscribe(with_runs, waiting), as_approver.then(|| Attached(self)))
    }

    pub fn deny_unattended(&self) {
        let mut queue = locked(&self.queue);
        if queue.approvers == 0 {
            for waiting in queue.waiting.iter_mut().filter(|waiting| !waiting.call.has_prompt()) {
                waiting.answer = None;
            }
        }
    }

    fn announce(&self, waiting: &Waiting) {
        self.viewers.publish(Event::Asking(Box::new(waiting.approval.clone())));
        waiting.call.reply(Reply::Asking(Box::new(waiting.approval.clone())));
    }
}

impl Queue {
    fn find(&mut self, id: &ApprovalId) -> Option<&mut Waiting> {
        self.waiting.iter_mut().find(|waiting| waiting.approval.id == *id)
    }
}

/// An approver counts for as long as this lives.
pub struct Attached<'a>(&'a Approvals);

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        locked(&self.0.queue).approvers -= 1;
        self.0.deny_unattended();
    }
}

/// Takes a question off the queue, however its wait ends.
struct Asked<'a> {
    approvals: &'a Approvals,
    call: &'a Call,
    id: ApprovalId,
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let mut queue = locked(&self.approvals.queue);
        if queue.find(&self.id).is_some() {
            queue.waiting.retain(|waiting| waiting.approval.id != self.id);
            self.approvals.viewers.publish(Event::Answered(self.id.clone()));
            self.call.reply(Reply::Answered);
        }
    }
}
