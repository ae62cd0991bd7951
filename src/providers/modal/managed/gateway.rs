//! The gateway's calls, as Hermes Agent 0.19 makes them. Its replies are known only by what Hermes reads.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::login::{self, Login};
use crate::config::Settings;
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, ErrorFormat, ErrorReply, Fault, Service, Tolerate, segment};
use crate::ids::random_uuid;
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stream};

pub const HOME: &str = "/root";
const SLOWEST_POLL: Duration = Duration::from_millis(250);

static ERRORS: ErrorFormat = ErrorFormat {
    title: "Nous's Modal gateway",
    key_advice: "Check your login and subscription with `hermes model`, or TOOL_GATEWAY_USER_TOKEN if you set it.",
    interpret,
};

fn interpret(refusal: &mut ErrorReply) {
    if refusal.kind == FailureKind::Other && refusal.mentions("image") {
        refusal.advice = Some("Set modal_image to a public image for linux/amd64.");
    } else if matches!(refusal.status, 404 | 410) {
        refusal.settle(FailureKind::Gone);
    }
}

#[derive(Deserialize)]
struct Exec {
    status: Option<String>,
    output: Option<String>,
    returncode: Option<i32>,
}

pub struct Gateway {
    service: Service,
    settings: Settings,
}

impl Gateway {
    /// Made for each call, as Hermes replaces the token every so often.
    pub fn new(settings: &Settings) -> Result<Self> {
        let token = Login::current(settings)?.token;
        let service = Service::new(settings, &ERRORS, &login::origin(settings)?)?.bearer(&token)?;
        Ok(Self { service, settings: settings.clone() })
    }

    /// There is no call for this, so it asks after a command that does not exist.
    pub async fn check_token(&self) -> Result<()> {
        let path = format!("/v1/sandboxes/none/execs/{}", random_uuid());
        self.service.look_up::<IgnoredAny>("check the token", &path).await.none_if(Fault::is_gone).map(drop)
    }

    pub async fn create(&self, body: &Value) -> Result<String> {
        #[derive(Deserialize)]
        struct Created {
            id: String,
        }
        const STEP: &str = "create a sandbox";
        let request = self.service.post("/v1/sandboxes", body).header("x-idempotency-key", random_uuid());
        let created =
            self.service.call::<Created>(STEP, Effect::Once, request).await.none_if(Fault::is_gone)?;
        let (said, advice) = ("no gateway is there", "Check MODAL_GATEWAY_URL.");
        Ok(created.ok_or_else(|| self.service.advise(FailureKind::Other, STEP, said, advice))?.id)
    }

    /// One that has already ended is no error.
    pub async fn terminate(&self, id: &str, with_snapshot: bool) -> Result<()> {
        let body = json!({"snapshotBeforeTerminate": with_snapshot});
        let request = self.service.post(&format!("/v1/sandboxes/{}/terminate", segment(id)), &body);
        let reply = self.service.call::<IgnoredAny>("end the sandbox", Effect::Repeatable, request).await;
        reply.none_if(Fault::is_gone).map(drop)
    }

    /// The gateway wants a limit, so a launch without one gets `longest`. Output comes whole, at the end.
    pub async fn launch(self, id: &str, launch: Launch, longest: Duration) -> Result<Process> {
        let mut body = json!({
            "execId": launch.id,
            "command": crate::text::quote_all(&launch.argv),
            "cwd": HOME,
            "timeoutMs": launch.deadline().unwrap_or(longest).as_secs().saturating_mul(1000),
        });
        if let Input::Text(text) = launch.input {
            body["stdinData"] = text.into();
        }
        let path = format!("/v1/sandboxes/{}/execs", segment(id));
        let exec =
            self.service.call("start the command", Effect::Once, self.service.post(&path, &body)).await?;
        let end = stream::once(self.await_end(format!("{path}/{}", launch.id), exec));
        let events = end.map_ok(|(output, status)| {
            let chunk = Chunk { stream: Stream::Stdout, bytes: output.into() };
            stream::iter([Event::Output(chunk), Event::Exit(status)].map(Ok))
        });
        Ok(Process::new(events.try_flatten().boxed(), None))
    }

    async fn await_end(mut self, path: String, mut exec: Exec) -> Result<(String, i32)> {
        let mut pause = SLOWEST_POLL / 16;
        while !matches!(exec.status.as_deref(), Some("completed" | "failed" | "cancelled" | "timeout")) {
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(SLOWEST_POLL);
            exec = match self.poll(&path).await {
                // A command may outlast the token that started it.
                Err(fault) if fault.failure.kind == FailureKind::NeedsSetup => {
                    self = Self::new(&self.settings)?;
                    self.poll(&path).await?
                }
                polled => polled?,
            };
        }
        Ok((exec.output.unwrap_or_default(), exec.returncode.unwrap_or(1)))
    }

    async fn poll(&self, path: &str) -> Result<Exec, Fault> {
        self.service.look_up("follow the command", path).await
    }
}
