//! E2B's control API: the life of a sandbox.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::failure::{FailureKind, Result, failure};
use crate::http::{Effect, ErrorFormat, ErrorReply, Fault, Outcome, Service, Tolerate, base_url, segment};
use crate::providers::cloud::{KeyLogin, Labels, credential};

pub const KEY: &str = "E2B_API_KEY";
pub const KEY_SOURCE: &str = "https://e2b.dev/dashboard";

pub static ERRORS: ErrorFormat = ErrorFormat {
    title: "E2B",
    key_advice: "Check E2B_API_KEY: it starts with e2b_, not sk_e2b_, and has no quotes or `Bearer` around \
                 it. `hermes-sandbox setup` takes a new one.",
    interpret,
};

/// Reads the control API, the proxy in front of a sandbox, and envd behind that.
fn interpret(refusal: &mut ErrorReply) {
    let says = |words: &str| refusal.mentions(words);
    let is_postponed = refusal.code == "idempotency_in_progress"
        || refusal.status == 502 && says("port is not open")
        || refusal.status == 409 && says("still transitioning");
    // The proxy's limit on concurrent connections passes by itself.
    if refusal.status == 429 && says("concurrent") && !says("connections") {
        refusal.settle(FailureKind::Quota);
    } else if refusal.status == 400 && says("timeout") {
        refusal.advice = Some("Lower cloud_expiry_seconds: Hobby allows 3600.");
    } else if refusal.status == 502 && says("was not found") {
        refusal.settle(FailureKind::Gone);
    } else if refusal.status == 404 && says("template") {
        refusal.advice = Some("Set e2b_template to a template that you have built there, or to base.");
    } else if refusal.code == "sandbox_create_refused" {
        // A server error by its status, but one that no retry changes.
        refusal.settle(FailureKind::Other);
        refusal.advice = Some("Build the template again, or set e2b_template to another.");
    } else if is_postponed {
        (refusal.kind, refusal.outcome) = (FailureKind::Unavailable, Outcome::Postponed);
    } else if refusal.code == "idempotency_outcome_unknown" {
        refusal.settle(FailureKind::Unavailable);
    }
    match refusal.headers.get("should-retry").map(|value| value.as_bytes()) {
        Some(b"true") => refusal.outcome = Outcome::Postponed,
        Some(b"false") => refusal.outcome = Outcome::Final,
        _ => {}
    }
}

pub fn domain(settings: &Settings) -> Result<String> {
    let domain = settings.variable("E2B_DOMAIN").unwrap_or_else(|| "e2b.app".into());
    let is_host = domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(&byte));
    is_host
        .then_some(domain)
        .ok_or_else(|| failure!(NeedsSetup, "Set E2B_DOMAIN to a bare domain, like e2b.app."))
}

pub fn login(settings: &Settings) -> Result<KeyLogin> {
    let key = credential(settings, KEY, KEY_SOURCE)?;
    let address = base_url(settings, "E2B_API_URL", &format!("https://api.{}", domain(settings)?))?;
    Ok(KeyLogin { address, key })
}

/// How to reach a running sandbox.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    #[serde(rename = "sandboxID")]
    pub id: String,
    pub envd_version: String,
    pub envd_access_token: Option<String>,
    pub domain: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "sandboxID")]
    pub id: String,
    pub state: String,
    pub end_at: Timestamp,
    pub metadata: Option<Labels>,
}

pub struct Api(pub Service);

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let KeyLogin { address, key } = login(settings)?;
        Service::new(settings, &ERRORS, &address)?.secret_header("x-api-key", "", &key).map(Self)
    }

    /// Wakes it, and only ever lengthens its life, unlike setting its timeout. `None` if it is gone.
    pub async fn connect(&self, id: &str, expiry: Duration) -> Result<Option<Access>> {
        let path = format!("/v2/sandboxes/{}/connect", segment(id));
        let connect = async |body: Value| {
            self.0.call("wake the sandbox", Effect::Repeatable, self.0.post(&path, &body)).await
        };
        let timeout = expiry.as_secs();
        let reply = match connect(json!({"timeout": timeout})).await {
            Err(fault) if fault.code == "sandbox_snapshot_guest_agent_unresponsive" => {
                connect(json!({"timeout": timeout, "memory": false})).await
            }
            reply => reply,
        };
        reply.none_if(Fault::is_not_found)
    }

    pub async fn get(&self, id: &str) -> Result<Record> {
        Ok(self.0.look_up("look up the sandbox", &format!("/sandboxes/{}", segment(id))).await?)
    }

    /// Keeps its disk, and with `keeps_processes` its memory too.
    pub async fn pause(&self, id: &str, keeps_processes: bool) -> Result<()> {
        let request =
            self.0.post(&format!("/sandboxes/{}/pause", segment(id)), &json!({"memory": keeps_processes}));
        let reply = self.0.fetch("pause the sandbox", Effect::Repeatable, request).await;
        // 409 means that it is paused already, or being paused.
        reply.none_if(|fault| matches!(fault.status, Some(404 | 409))).map(drop)
    }

    pub async fn set_network(&self, id: &str, rules: &Value) -> Result<()> {
        let step = "set the sandbox's network rules";
        let request = self.0.request(Method::PUT, &format!("/sandboxes/{}/network", segment(id))).json(rules);
        let reply = self.0.fetch(step, Effect::Repeatable, request).await;
        let reply = reply.none_if(|fault| matches!(fault.status, Some(404 | 409)))?;
        reply.map(drop).ok_or_else(|| self.0.failure(FailureKind::Gone, step, "it is no longer running"))
    }

    /// A page, and the token of the next.
    pub async fn page(&self, query: &[(&str, Option<&str>)]) -> Result<(Vec<Record>, Option<String>)> {
        let step = "list sandboxes";
        let (headers, body) =
            self.0.fetch(step, Effect::Repeatable, self.0.get("/v2/sandboxes").query(query)).await?;
        let next = headers.get("x-next-token").and_then(|token| token.to_str().ok());
        Ok((self.0.parse(step, &body)?, next.map(Into::into)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_that_no_node_takes_is_not_an_outage() {
        let body = br#"{"code": 500, "error_code": "sandbox_create_refused", "message": "no"}"#;
        let mut refusal = ErrorReply::read(500, Default::default(), body);
        interpret(&mut refusal);
        assert_eq!((refusal.kind, refusal.outcome), (FailureKind::Other, Outcome::Final));
    }
}
