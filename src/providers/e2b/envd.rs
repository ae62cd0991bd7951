//! One process inside an E2B sandbox, through envd's Connect protocol. The API key is never sent there.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes, BytesMut};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::sync::{RwLock, watch};

use super::api::{Access, ERRORS, domain};
use crate::config::Settings;
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::http::{Effect, Fault, Outcome, Service, Tolerate, base_url, items};
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stdin, Stream, TerminalSize};
use crate::providers::cloud::{Message, Tail, follow};

pub const ADDRESS: &str = "E2B_SANDBOX_URL";
const PORT: &str = "49983";
/// These serve every sandbox from one host.
const OWN_DOMAINS: [&str; 3] = ["e2b.app", "e2b.dev", "e2b.pro"];
const READ: &str = "read the command's output";
const END_OF_STREAM: u8 = 0x02;

#[derive(Clone)]
pub struct Envd {
    settings: Settings,
    access: Arc<RwLock<Access>>,
    /// Otherwise it is the template's user.
    is_root: bool,
}

impl Envd {
    pub fn new(settings: Settings, access: Arc<RwLock<Access>>) -> Self {
        Self { settings, access, is_root: false }
    }

    pub fn for_root(self) -> Self {
        Self { is_root: true, ..self }
    }

    pub async fn start(self, launch: Launch) -> Result<Process> {
        let has_input = matches!(launch.input, Input::Open);
        let is_terminal = launch.terminal.is_some();
        let has_stdin = has_input && !is_terminal;
        check_version(&self.access.read().await.envd_version)?;
        // Through a login shell, as E2B's own clients do: templates extend PATH in a profile.
        let args =
            ["-l", "-c", r#"exec "$@""#, "-"].into_iter().chain(launch.argv.iter().map(String::as_str));
        let process = json!({"cmd": "/bin/bash", "args": args.collect::<Vec<_>>(), "envs": launch.env});
        let mut body = json!({"process": process, "tag": launch.id, "stdin": has_stdin});
        if let Some(size) = launch.terminal {
            body["pty"] = pty(size);
        }
        // No deadline is sent: envd would kill only the outer shell, and end the stream of a job that lives on.
        let response = match self.stream("start the command", Effect::Once, "Start", &body).await {
            Err(fault) if fault.outcome == Outcome::Unknown => None,
            response => Some(response?),
        };
        let (found_pid, pid) = watch::channel(None);
        let stdin =
            has_input.then(|| Box::new(Writer { envd: self.clone(), pid, is_terminal }) as Box<dyn Stdin>);
        let reader = Reader { envd: self, tag: launch.id, found_pid, is_reattached: false };
        Ok(Process::new(follow(reader, response), stdin))
    }

    async fn service(&self) -> Result<Service> {
        let access = self.access.read().await;
        let own = access.domain.clone().filter(|domain| !domain.is_empty());
        let domain = own.map_or_else(|| domain(&self.settings), Ok)?;
        let address = base_url(&self.settings, ADDRESS, &address(&access.id, &domain))?;
        let mut service = Service::new(&self.settings, &ERRORS, &format!("{address}/process.Process"))?
            .header("connect-protocol-version", "1")?
            .header("e2b-sandbox-id", &access.id)?
            .header("e2b-sandbox-port", PORT)?;
        if self.is_root {
            service = service.header("authorization", &format!("Basic {}", STANDARD.encode("root:")))?;
        }
        if let Some(token) = &access.envd_access_token {
            service = service.secret_header("x-access-token", "", &token.as_str().into())?;
        }
        Ok(service)
    }

    async fn stream(
        &self,
        step: &str,
        effect: Effect,
        method: &str,
        body: &Value,
    ) -> Result<Response, Fault> {
        let (service, json) = (self.service().await?, body.to_string());
        let length = u32::try_from(json.len()).unwrap_or(u32::MAX).to_be_bytes();
        let request = service
            .request(Method::POST, &format!("/{method}"))
            .header("content-type", "application/connect+json")
            .header("keepalive-ping-interval", "50")
            .body([&[0], &length[..], json.as_bytes()].concat());
        service.open(step, effect, request).await
    }
}

fn address(id: &str, domain: &str) -> String {
    if OWN_DOMAINS.contains(&domain) {
        format!("https://sandbox.{domain}")
    } else {
        format!("https://{PORT}-{id}.{domain}")
    }
}

/// Before 0.5.2, envd cannot close a process's stdin.
fn check_version(version: &str) -> Result<()> {
    let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
    if numbers.is_ok_and(|numbers| numbers < vec![0, 5, 2]) {
        let advice = "Build the template again, or set e2b_template to another.";
        bail!(NeedsSetup, "This E2B template has envd {version}; 0.5.2 is needed. {advice}");
    }
    Ok(())
}

fn pty(size: TerminalSize) -> Value {
    json!({"size": {"cols": size.columns, "rows": size.rows}})
}

/// A process's input. It is addressed by pid, as envd's search by tag can miss while another tag is alive.
struct Writer {
    envd: Envd,
    pid: watch::Receiver<Option<u64>>,
    is_terminal: bool,
}

impl Writer {
    /// False if the process no longer listens.
    async fn call(&mut self, effect: Effect, method: &str, mut body: Value) -> Result<bool> {
        let Ok(pid) = self.pid.wait_for(Option::is_some).await.map(|pid| *pid) else { return Ok(false) };
        body["process"] = json!({"pid": pid});
        let service = self.envd.service().await?.without_timeout();
        let request = service.post(&format!("/{method}"), &body);
        let reply = service.fetch("send input to the command", effect, request).await;
        // envd reports a closed stdin as `internal`.
        Ok(reply.none_if(|fault| matches!(fault.code.as_str(), "not_found" | "internal"))?.is_some())
    }
}

#[async_trait]
impl Stdin for Writer {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        let key = if self.is_terminal { "pty" } else { "stdin" };
        let is_open = bytes.is_empty()
            || self.call(Effect::Once, "SendInput", json!({"input": {key: STANDARD.encode(bytes)}})).await?;
        if is_open && is_last {
            self.call(Effect::Repeatable, "CloseStdin", json!({})).await?;
        }
        Ok(is_open)
    }

    async fn resize(&mut self, size: TerminalSize) -> Result<bool> {
        self.call(Effect::Repeatable, "Update", json!({"pty": pty(size)})).await
    }
}

/// A process's events, of which the first gives its pid.
struct Reader {
    envd: Envd,
    tag: String,
    found_pid: watch::Sender<Option<u64>>,
    is_reattached: bool,
}

impl Reader {
    /// For when the reply to the start was lost.
    async fn find_pid(&self) -> Result<u64> {
        let service = self.envd.service().await?;
        let listing: Value =
            service.call(READ, Effect::Repeatable, service.post("/List", &json!({}))).await?;
        let process = items(&listing["processes"]).find(|process| process["tag"] == self.tag);
        process.and_then(|process| process["pid"].as_u64()).ok_or_else(lost)
    }

    /// `None` if it cannot be read. Zero and false are left out of envd's JSON.
    fn read_event(event: &Value) -> Option<Message> {
        if let Some((name, data)) = event["data"].as_object().and_then(|data| data.iter().next()) {
            let stream = if name == "stderr" { Stream::Stderr } else { Stream::Stdout };
            let bytes = STANDARD.decode(data.as_str()?).ok()?.into();
            return Some(Message::Event(Event::Output(Chunk { stream, bytes })));
        }
        let Some(end) = event.get("end") else { return Some(Message::Other) };
        let status = i32::try_from(end["exitCode"].as_i64().unwrap_or(0)).ok()?;
        Some(Message::Event(Event::Exit(if status < 0 { 137 } else { status })))
    }

    fn read_error(&self, error: &Value) -> Result<Message> {
        let said = error["message"].as_str().unwrap_or_default();
        match error["code"].as_str() {
            None | Some("unavailable" | "canceled" | "deadline_exceeded") => Ok(Message::Broken),
            Some("not_found") if self.is_reattached => Err(lost()),
            Some(_) => Err(ERRORS.failure(FailureKind::Other, "run the command", said, &[])),
        }
    }
}

fn lost() -> Failure {
    failure!(
        Unavailable,
        "The connection to E2B broke and the command is no longer running, so its output and status are \
         lost. It may have run, and was not sent again."
    )
}

#[async_trait]
impl Tail for Reader {
    /// What a process writes while nobody is attached is lost.
    fn resumes_exactly(&self) -> bool {
        false
    }

    async fn attach(&mut self) -> Result<Response> {
        self.is_reattached = true;
        let known = *self.found_pid.borrow();
        let pid = match known {
            Some(pid) => pid,
            None => self.find_pid().await?,
        };
        let body = json!({"process": {"pid": pid}});
        Ok(self.envd.stream(READ, Effect::Repeatable, "Connect", &body).await?)
    }

    fn take(&mut self, received: &mut BytesMut) -> Result<Option<Message>> {
        let Some(&[flags, a, b, c, d]) = received.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if received.len() - 5 < length {
            return Ok(None);
        }
        received.advance(5);
        let frame: Value = serde_json::from_slice(&received.split_to(length)).unwrap_or_default();
        if flags & END_OF_STREAM != 0 {
            return self.read_error(&frame["error"]).map(Some);
        }
        if let Some(pid) = frame["event"]["start"]["pid"].as_u64() {
            self.found_pid.send_replace(Some(pid));
        }
        Ok(Some(Self::read_event(&frame["event"]).unwrap_or(Message::Broken)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_self_hosted_sandbox_has_a_host_of_its_own() {
        assert_eq!(address("i1", "e2b.app"), "https://sandbox.e2b.app");
        assert_eq!(address("i1", "corp.example"), "https://49983-i1.corp.example");
    }

    #[test]
    fn an_old_template_is_refused() {
        let accepted = ["0.5.1", "0.5.2", "0.10.0", "dev"].map(|it| check_version(it).is_ok());
        assert_eq!(accepted, [false, true, true, true]);
    }
}
