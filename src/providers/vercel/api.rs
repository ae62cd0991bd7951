//! Vercel's calls on a sandbox, which is a name, and on a session, which is one boot of it.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::DATE;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::credentials::Credentials;
use crate::config::Settings;
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, ErrorFormat, ErrorReply, Fault, Outcome, Service, Tolerate, base_url, segment};
use crate::provider_api::SandboxState;
use crate::providers::cloud::{Labels, wait_until};

/// Vercel's API lost its link to the machine, which may still be running.
pub const STREAM_CLOSED: &str = "sandbox_stream_closed";
const LONGEST_TRANSITION: Duration = Duration::from_secs(600);

pub static ERRORS: ErrorFormat = ErrorFormat {
    title: "Vercel",
    key_advice: "Check VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID with `hermes-sandbox setup`, or \
                 renew VERCEL_OIDC_TOKEN with `vercel env pull`.",
    interpret,
};

fn interpret(refusal: &mut ErrorReply) {
    if refusal.code == STREAM_CLOSED {
        (refusal.kind, refusal.outcome) = (FailureKind::Unavailable, Outcome::Unknown);
    } else if refusal.status == 410 || means_stopped(&refusal.code) {
        refusal.settle(FailureKind::Gone);
    } else if refusal.kind == FailureKind::Other && refusal.mentions("image") {
        refusal.advice =
            Some("Set vercel_image to an image in Vercel's registry, such as vercel/sandbox/node:24.");
    } else if refusal.status == 400 && refusal.mentions("vcpu") {
        refusal.advice =
            Some("Lower container_cpu or container_memory: Hobby allows 4 vCPUs, of 2048 MB each.");
    } else if refusal.status == 400 && refusal.mentions("timeout") {
        refusal.advice = Some("Lower cloud_expiry_seconds: Hobby allows 2700.");
    }
}

pub fn means_stopped(code: &str) -> bool {
    code == "sandbox_stopped" || means_stopping(code)
}

fn means_stopping(code: &str) -> bool {
    matches!(code, "sandbox_stopping" | "sandbox_snapshotting")
}

pub fn origin(settings: &Settings) -> Result<String> {
    base_url(settings, "VERCEL_API_URL", "https://api.vercel.com")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub name: String,
    pub status: Option<String>,
    pub tags: Option<Labels>,
    pub persistent: Option<bool>,
    current_session_id: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Session {
    status: Option<String>,
    cwd: Option<String>,
    timeout: Option<i64>,
    started_at: Option<i64>,
    created_at: Option<i64>,
}

/// A sandbox, with its latest session.
#[derive(Deserialize)]
pub struct Boot {
    pub sandbox: Sandbox,
    session: Option<Session>,
    /// By Vercel's clock, as ours may be minutes out.
    #[serde(skip)]
    seen: Timestamp,
}

impl Boot {
    pub fn session_id(&self) -> &str {
        &self.sandbox.current_session_id
    }

    pub fn status(&self) -> &str {
        let of_session = self.session.as_ref().and_then(|session| session.status.as_deref());
        of_session.or(self.sandbox.status.as_deref()).unwrap_or_default()
    }

    pub fn cwd(&self) -> &str {
        self.session.as_ref().and_then(|session| session.cwd.as_deref()).unwrap_or("/")
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.status(), "pending" | "stopping" | "snapshotting")
    }

    pub fn remaining(&self) -> Duration {
        let ends =
            |session: &Session| session.started_at.or(session.created_at)?.checked_add(session.timeout?);
        let ends = self.session.as_ref().and_then(ends).unwrap_or_default();
        Duration::from_millis(ends.saturating_sub(self.seen.as_millisecond()).max(0).unsigned_abs())
    }
}

pub fn state_of(status: &str) -> SandboxState {
    match status {
        "running" => SandboxState::Running,
        "pending" => SandboxState::Pending,
        _ => SandboxState::Stopped,
    }
}

#[derive(Deserialize)]
pub struct Listing {
    pub sandboxes: Vec<Sandbox>,
    #[serde(default)]
    pub pagination: Value,
}

/// Made for each call, as an OIDC token is replaced twice a day.
#[derive(Clone)]
pub struct Api {
    pub service: Service,
    team: String,
    pub project: String,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Credentials { token, team, project, .. } = Credentials::read(settings)?;
        let service = Service::new(settings, &ERRORS, &origin(settings)?)?.bearer(&token)?;
        Ok(Self { service, team, project })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.service.request(method, path).query(&[("teamId", &self.team)])
    }

    pub fn on_session(&self, method: Method, session: &str, rest: &str) -> RequestBuilder {
        self.request(method, &format!("/v2/sandboxes/sessions/{}/{rest}", segment(session)))
    }

    fn on_sandbox(&self, method: Method, name: &str) -> RequestBuilder {
        self.request(method, &format!("/v2/sandboxes/{}", segment(name)))
            .query(&[("projectId", &self.project)])
    }

    /// `None` when there is no such sandbox, or no snapshot left to wake it from.
    pub async fn look_up(&self, name: &str, wake: bool) -> Result<Option<Boot>> {
        let request = self.on_sandbox(Method::GET, name).query(&[("resume", wake)]);
        let step = if wake { "wake the sandbox" } else { "look up the sandbox" };
        let reply = self.boot(step, Effect::Repeatable, request).await;
        reply.none_if(|fault| fault.is_not_found() || fault.code == "snapshot_not_found")
    }

    /// As [`Api::look_up`], once any start, stop or snapshot is over.
    pub async fn settled(&self, name: &str) -> Result<Option<Boot>> {
        wait_until("the Vercel sandbox to start or stop", LONGEST_TRANSITION, || async {
            let boot = self.look_up(name, false).await?;
            Ok((!boot.as_ref().is_some_and(Boot::is_changing)).then_some(boot))
        })
        .await
    }

    pub async fn boot(&self, step: &str, effect: Effect, request: RequestBuilder) -> Result<Boot, Fault> {
        let (headers, body) = self.service.fetch(step, effect, request).await?;
        let date = headers.get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
        // The header drops the fraction of a second, and too late is the safer error.
        let seen = date.and_then(|date| date.timestamp().checked_add(Duration::from_secs(1)).ok());
        Ok(Boot { seen: seen.unwrap_or_else(Timestamp::now), ..self.service.parse(step, &body)? })
    }

    /// One call changes the running session, and another the sandbox's later ones.
    pub async fn set_network_policy(&self, name: &str, session: &str, policy: &Value) -> Result<()> {
        let step = "set the sandbox's network policy";
        for request in [
            self.on_session(Method::POST, session, "network-policy").json(policy),
            self.on_sandbox(Method::PATCH, name).json(&json!({"networkPolicy": policy})),
        ] {
            self.service.call::<IgnoredAny>(step, Effect::Repeatable, request).await?;
        }
        Ok(())
    }

    pub async fn page(&self, filter: &[(&str, Option<&str>)]) -> Result<Listing, Fault> {
        let request =
            self.request(Method::GET, "/v2/sandboxes").query(&[("project", &self.project)]).query(filter);
        self.service.call("list sandboxes", Effect::Repeatable, request).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        wait_until("the Vercel sandbox to stop", LONGEST_TRANSITION, || async {
            // Without the flag its snapshots would stay, and be billed.
            let request = self.on_sandbox(Method::DELETE, name).query(&[("deleteOrphanSnapshots", true)]);
            match self.service.call::<IgnoredAny>("remove the sandbox", Effect::Repeatable, request).await {
                // Its session is ending, but it and its snapshots are still there.
                Err(fault) if means_stopping(&fault.code) => Ok(None),
                Err(fault) if !fault.has_status(404) && !fault.is_gone() => Err(fault.into()),
                _ => Ok(Some(())),
            }
        })
        .await
    }
}
