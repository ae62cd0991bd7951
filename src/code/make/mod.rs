//! Make's API: its scenarios run code on E2B and call other services, and hold the credentials for both.

mod api_call;
mod blueprint;
mod code_shell;
mod provision;

use std::time::{Duration, Instant};

pub use api_call::{ApiCall, pairs};
pub use code_shell::CodeShell;
pub use provision::{Diagnosis, Provisioned, tidy_key};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

pub use crate::config::secrets::MAKE_TOKEN as TOKEN;
use crate::config::{Config, Env, Overrides};
use crate::failure::{FailureKind, Result, bail, failure};
use crate::http::{Effect, ErrorFormat, ErrorReply, Fault, Outcome, Service, items, plain_url, segment};

const PAGE: usize = 50;
/// Polls count against a rate limit that may be 60 a minute.
const SLOWEST_POLL: Duration = Duration::from_secs(3);
/// Beyond a run's own limit, for Make's queue and E2B's start.
const SLACK: Duration = Duration::from_secs(60);
const BUSY: &str = "already being executed";

static ERRORS: ErrorFormat = ErrorFormat {
    title: "Make",
    key_advice: "Check the token, its scopes, the zone and the team with `hermes-sandbox make setup`. \
                 Make's API needs a paid plan.",
    interpret,
};

fn interpret(refusal: &mut ErrorReply) {
    let details = refusal.body["detail"].as_str().into_iter();
    let suberrors = items(&refusal.body["suberrors"]).filter_map(|each| each["message"].as_str());
    let more: Vec<&str> = details.chain(suberrors).filter(|more| *more != refusal.message).collect();
    refusal.message = [vec![refusal.message.as_str()], more].concat().join(": ");
    if refusal.message.contains(BUSY) {
        refusal.outcome = Outcome::Final;
    } else if refusal.kind == FailureKind::Quota {
        refusal.advice = Some("Check the organization's plan and credits in Make.");
    } else if refusal.kind == FailureKind::Other {
        refusal.advice = Some("Run `hermes-sandbox make doctor`.");
    }
}

pub fn saved_id(config: &Config, key: &str) -> Result<Option<u64>> {
    Ok(config.number(&format!("hermes_sandbox.{key}"))?.map(|id| id as u64))
}

pub fn saved_zone(config: &Config, env: &Env) -> Result<Option<String>> {
    Ok(config.text("hermes_sandbox.make.zone")?.or_else(|| variable(config, env, "MAKE_ZONE")))
}

pub fn saved_token(config: &Config, env: &Env) -> Option<String> {
    variable(config, env, TOKEN)
}

/// A line of `.env` such as `NAME=${UNSET}` gives an empty value, which counts as none.
fn variable(config: &Config, env: &Env, name: &str) -> Option<String> {
    config.variable(name, env).map(|(value, _)| value).filter(|value| !value.is_empty())
}

#[derive(Clone)]
pub struct Make {
    service: Service,
    /// `https://eu1.make.com`
    site: String,
    team: u64,
}

/// How a scenario's run ended.
pub struct Execution {
    pub id: String,
    pub data: Result<Value, String>,
}

impl Make {
    pub fn connect(config: &Config, env: &Env) -> Result<Self> {
        match (saved_zone(config, env)?, saved_token(config, env), saved_id(config, "make.team_id")?) {
            (Some(zone), Some(token), Some(team)) => Self::new(config, env, &zone, &token.into(), team),
            _ => Err(failure!(NeedsSetup, "Make is not set up. Run `hermes-sandbox make setup`.")),
        }
    }

    /// `zone` is `eu1`, a host, or a private instance's URL.
    pub fn new(config: &Config, env: &Env, zone: &str, token: &SecretString, team: u64) -> Result<Self> {
        let site = match zone.trim() {
            url if url.contains("://") => url.to_owned(),
            host if host.contains('.') => format!("https://{host}"),
            name => format!("https://{name}.make.com"),
        };
        let site =
            plain_url("The zone", site.trim_end_matches('/').trim_end_matches("/api/v2"), "eu1.make.com")?;
        let is_api_key = token.expose_secret().split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        let settings = config.settings("", env.clone().into(), &Overrides::new());
        let scheme = if is_api_key { "Token " } else { "Bearer " };
        let service = Service::new(&settings, &ERRORS, &format!("{site}/api/v2"))?;
        Ok(Self { service: service.secret_header("authorization", scheme, token)?, site, team })
    }

    async fn post(&self, step: &str, path: &str, body: Value) -> Result<Value, Fault> {
        self.service.call(step, Effect::Once, self.service.post(path, &body)).await
    }

    /// The team's `scenarios` or `connections`. Replies give no total, and may hold fewer than were asked for.
    async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let mut all: Vec<Value> = Vec::new();
        loop {
            let (team, offset) = (self.team, all.len());
            let page = format!("/{kind}?teamId={team}&pg[sortBy]=id&pg[limit]={PAGE}&pg[offset]={offset}");
            let reply: Value = self.service.look_up(&format!("list the team's {kind}"), &page).await?;
            let is_new = |item: &&Value| all.iter().all(|known| known["id"] != item["id"]);
            let new: Vec<_> = items(&reply[kind]).filter(is_new).cloned().collect();
            if new.is_empty() {
                return Ok(all);
            }
            all.extend(new);
        }
    }

    /// Runs a scenario once. It is polled for, as Make gives up on a waiting caller after 40 s.
    async fn execute(&self, scenario: u64, data: Value, limit: Duration) -> Result<Execution> {
        let (mut began, mut pause) = (Instant::now(), Duration::from_millis(25));
        let mut next_pause = || {
            pause = (pause * 2).min(SLOWEST_POLL);
            pause
        };
        let (step, path) = (format!("run scenario {scenario}"), format!("/scenarios/{scenario}/run"));
        let started = loop {
            match self.post(&step, &path, json!({"data": data, "responsive": false})).await {
                // A busy scenario ran nothing, so a retry is safe.
                Err(fault) if fault.failure.message.contains(BUSY) && began.elapsed() < limit + SLACK => {
                    tokio::time::sleep(next_pause()).await;
                }
                Err(fault) if fault.outcome == Outcome::Unknown => {
                    bail!("{} It may have run, so it was not sent again.", fault.failure);
                }
                started => break started?,
            }
        };
        let id = started["executionId"]
            .as_str()
            .ok_or_else(|| failure!("Make started a run and gave no id for it."))?;
        let path = format!("/scenarios/{scenario}/executions/{}", segment(id));
        began = Instant::now();
        while began.elapsed() < limit + SLACK {
            tokio::time::sleep(next_pause()).await;
            let state = match self.service.look_up::<Value>("follow the run", &path).await {
                Err(fault) if fault.has_status(404) || fault.outcome != Outcome::Final => continue,
                Err(fault) => {
                    bail!("{} Its run {id} may still be going.", fault.failure);
                }
                Ok(state) => state,
            };
            let data = match state["status"].as_str() {
                Some("SUCCESS" | "WARNING") => Ok(state["outputs"]["data"].clone()),
                Some("ERROR") => {
                    Err(state["error"]["message"].as_str().unwrap_or("it gave no reason").to_owned())
                }
                _ => continue,
            };
            return Ok(Execution { id: id.into(), data });
        }
        let _ = self.post("stop the run", &format!("{path}/stop"), json!({})).await;
        Err(failure!(
            "Make's run {id} did not end in time, and was not sent again. See the scenario's history."
        ))
    }

    /// Runs an API shell, and gives its data.
    pub async fn ask(&self, scenario: u64, data: Value) -> Result<Value> {
        let advice = "See its history in Make.";
        let failed = |said: String| {
            self.service.advise(FailureKind::Other, &format!("run scenario {scenario}"), &said, advice)
        };
        self.execute(scenario, data, Duration::ZERO).await?.data.map_err(failed)
    }
}
