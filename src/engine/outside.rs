//! A client's call to another service, under the same approvals and in the same log as a run.

use std::sync::Arc;
use std::time::Instant;

use super::permission::{denied, patience, plain_approval};
use super::run::new_entry;
use super::{Call, Engine, Inbox};
use crate::config::secrets::Mask;
use crate::failure::Failure;
use crate::protocol::{Approval, Mark, Outcome, OutsideCall, Status};

const RULE: &str = "outside-write";

impl Engine {
    pub(super) async fn outside(
        self: &Arc<Self>,
        call: &Arc<Call>,
        outside: OutsideCall,
        mut inbox: Inbox,
    ) -> Outcome {
        let catalog = match self.catalog(&call.env).await {
            Ok(catalog) => catalog,
            Err(failure) => return Outcome::new(Status::Error, Some(failure.message)),
        };
        let mask = Mask::new(&catalog.config, &call.env, &catalog.secret_keys());
        let summary = mask.apply(&outside.summary).into_owned();
        let mut entry = new_entry(call, &outside.service, &summary);
        self.enter(call, &entry);
        let outcome = async {
            if let Some(reason) = outside.asks_because {
                entry.rules = vec![RULE.into()];
                let patience = patience(&catalog.config)?;
                let span = 0..summary.find('\n').unwrap_or(summary.len());
                let approval = Approval {
                    rules: entry.rules.clone(),
                    marks: vec![Mark { span, rule: RULE.into(), reason: reason.clone(), alternative: None }],
                    ..plain_approval(call, &outside.service, "Approve this call?", summary, patience)
                };
                if let Err(refusal) = self.approvals.ask(call, approval, patience, None).await {
                    return Ok(denied(&format!("{}.", reason.trim_end_matches('.')), Vec::new(), refusal));
                }
                entry.approved = Some("once".into());
            }
            self.begin(call, &entry)?;
            let began = Instant::now();
            let finished = tokio::select! {
                biased;
                finished = inbox.finished.recv() => finished,
                () = call.stop.cancelled() => None,
            };
            let outcome =
                finished.ok_or_else(|| Failure::new("The caller left before it said how the call went."))?;
            Ok(Outcome { duration_ms: began.elapsed().as_millis() as u64, ..outcome })
        }
        .await;
        self.leave(call, entry, outcome, &mask)
    }
}
