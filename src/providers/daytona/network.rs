//! A sandbox's network policy at Daytona.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::{ETAG, IF_MATCH};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, Tolerate, segment};
use crate::providers::cloud::{Egress, wait_until};

const STEP: &str = "set the sandbox's network policy";
const LONGEST_CHANGE: Duration = Duration::from_secs(120);

/// Null for an open network.
pub fn policy(egress: &Egress) -> Value {
    match egress {
        Egress::Open => Value::Null,
        Egress::Off => json!({"block_all": true}),
        Egress::Only(list) => json!({
            "block_all": true,
            // Even when empty: with no list of names, any name can be looked up.
            "allow_domains": list.names,
            // Otherwise Daytona decrypts their TLS.
            "passthrough_domains": list.names,
            "allow_cidrs": list.ranges,
        }),
    }
}

#[derive(Deserialize)]
struct Standing {
    #[serde(default)]
    desired: Value,
    desired_revision: u64,
    #[serde(default)]
    applied: Value,
    applied_revision: Option<u64>,
    status: Option<String>,
    error: Option<String>,
}

impl Standing {
    fn has_failed(&self) -> bool {
        self.status.as_deref() == Some("failed")
    }

    /// Daytona adds fields of its own.
    fn desires(&self, wanted: &Value) -> bool {
        let Some(wanted) = wanted.as_object() else { return self.desired.is_null() };
        wanted.iter().all(|(key, value)| self.desired[key] == *value)
    }
}

/// Returns once Daytona, which applies a policy in the background, says that this one is in force.
pub async fn apply(api: &Api, id: &str, egress: &Egress) -> Result<()> {
    let (service, wanted) = (&api.service, policy(egress));
    let path = format!("/sandboxes/{}/network-policy", segment(id));
    let awaited = "Daytona to apply the network policy";
    let revision = wait_until(awaited, LONGEST_CHANGE, || async {
        let (headers, body) = service.fetch(STEP, Effect::Repeatable, service.get(&path)).await?;
        let now: Standing = service.parse(STEP, &body)?;
        if now.desires(&wanted) && !now.has_failed() {
            return Ok(Some(now.desired_revision));
        }
        let Some(tag) = headers.get(ETAG) else {
            return Err(service.failure(FailureKind::Other, STEP, "its reply has no ETag"));
        };
        let request = service.request(Method::PUT, &path).header(IF_MATCH, tag).json(&wanted);
        // The tag is stale after an attempt whose reply was lost.
        let reply = service.call::<Standing>(STEP, Effect::Repeatable, request).await;
        let reply = reply.none_if(|fault| {
            fault.has_status(412) || fault.code == "NETWORK_POLICY_TRANSITION_IN_PROGRESS"
        })?;
        Ok(reply.map(|now| now.desired_revision))
    })
    .await?;
    wait_until(awaited, LONGEST_CHANGE, || async {
        let now: Standing = service.look_up(STEP, &path).await?;
        if now.has_failed() {
            let said = now.error.as_deref().unwrap_or("it could not be applied");
            return Err(service.advise(FailureKind::Other, STEP, said, "Check allow_hosts, or try again."));
        }
        // An open sandbox may have no active revision.
        let is_lifted = wanted.is_null() && now.applied.is_null();
        Ok((now.applied_revision == Some(revision) || is_lifted).then_some(()))
    })
    .await
}
