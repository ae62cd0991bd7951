//! One program in a Vercel session: its stream of JSON lines, finding that stream again, and its stdin.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::api::{Api, STREAM_CLOSED, means_stopped};
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, Fault, Tolerate, segment};
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stdin, Stream};
use crate::providers::cloud::{Message, Tail, follow};

const START: &str = "start the command";
const READ: &str = "read the command's output";
const WRITE: &str = "send the command's input";
/// A replay that was cut looks like one that is complete, so one is not enough.
const MOST_LATE_REPLAYS: u32 = 3;
/// Vercel refuses a longer time limit. The run's own limit still holds.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(5 * 3600);

#[derive(Deserialize, Default)]
#[serde(default)]
struct Record {
    command: Option<Status>,
    stream: String,
    data: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    id: String,
    exit_code: Option<i32>,
}

pub async fn launch(api: Api, session: &str, launch: Launch) -> Result<Process> {
    let (program, args) = launch.argv.split_at(launch.argv.len().min(1));
    let has_stdin = matches!(launch.input, Input::Open);
    let mut body = json!({
        "command": program.concat(), "args": args, "env": launch.env,
        "sudo": false, "wait": true, "logs": true,
    });
    if let Some(timeout) = launch.deadline().filter(|&timeout| timeout <= LONGEST_TIMEOUT) {
        body["timeout"] = timeout.as_secs().saturating_mul(1000).into();
    }
    if has_stdin {
        body["attachStdin"] = true.into();
    }
    let request = api.on_session(Method::POST, session, "cmd").query(&[("wait", true), ("logs", true)]);
    let reply =
        api.service.open(START, Effect::Once, request.json(&body)).await.none_if(Fault::is_not_found)?;
    let response =
        reply.ok_or_else(|| api.service.failure(FailureKind::Gone, START, "the sandbox no longer exists"))?;
    let (found_id, id) = watch::channel(String::new());
    let command = Command { api, session: session.into(), id, written: 0 };
    let stdin = has_stdin.then(|| Box::new(command.clone()) as Box<dyn Stdin>);
    let log = Log { command, found_id, delivered: [0; 2], to_skip: [0; 2], late_replays: 0 };
    Ok(Process::new(follow(log, Some(response)), stdin))
}

#[derive(Clone)]
struct Command {
    api: Api,
    session: String,
    /// Empty until the first line of the reply.
    id: watch::Receiver<String>,
    written: usize,
}

impl Command {
    fn request(&self, method: Method, rest: &str) -> RequestBuilder {
        self.api.on_session(method, &self.session, &format!("cmd/{}{rest}", segment(&self.id.borrow())))
    }

    /// The offset in `body` makes a second delivery harmless.
    async fn send(&self, body: Value) -> Result<bool> {
        let service = self.api.service.clone().without_timeout();
        let is_closed = |fault: &Fault| fault.is_not_found() || fault.code == "command_stdin_unavailable";
        loop {
            let request = self.request(Method::POST, "/stdin").json(&body);
            match service.call::<IgnoredAny>(WRITE, Effect::Repeatable, request).await {
                // The command is not reading yet. It is its own time limit that ends the wait.
                Err(fault) if fault.has_status(504) && !is_closed(&fault) => {}
                reply => return Ok(reply.none_if(is_closed)?.is_some()),
            }
        }
    }
}

#[async_trait]
impl Stdin for Command {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        if self.id.wait_for(|id| !id.is_empty()).await.is_err() {
            return Ok(false);
        }
        let piece = json!({"data": STANDARD.encode(&bytes), "offset": self.written});
        if !bytes.is_empty() && !self.send(piece).await? {
            return Ok(false);
        }
        self.written += bytes.len();
        Ok(!is_last || self.send(json!({"offset": self.written, "close": true})).await?)
    }
}

/// The counts are bytes of stdout, then of stderr.
struct Log {
    command: Command,
    found_id: watch::Sender<String>,
    delivered: [usize; 2],
    /// A log is always replayed from its start.
    to_skip: [usize; 2],
    /// Those since the command exited and new output last came.
    late_replays: u32,
}

#[async_trait]
impl Tail for Log {
    fn resumes_exactly(&self) -> bool {
        true
    }

    async fn attach(&mut self) -> Result<Response> {
        let service = &self.command.api.service;
        if self.found_id.borrow().is_empty() {
            let advice = "It may have started, so it was not sent again.";
            return Err(service.advise(FailureKind::Unavailable, START, "the reply broke off", advice));
        }
        let status = || self.command.request(Method::GET, "").query(&[("wait", false)]);
        // A log never gives the exit code. Once replays have no more to add, the status does.
        if self.late_replays >= MOST_LATE_REPLAYS {
            return Ok(service.open(READ, Effect::Repeatable, status()).await?);
        }
        let record: Record = service.call(READ, Effect::Repeatable, status()).await?;
        self.late_replays += u32::from(record.command.is_some_and(|status| status.exit_code.is_some()));
        self.to_skip = self.delivered;
        Ok(service.open(READ, Effect::Repeatable, self.command.request(Method::GET, "/logs")).await?)
    }

    fn take(&mut self, received: &mut BytesMut) -> Result<Option<Message>> {
        // The last line may lack its newline.
        let is_whole = || received.ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(received).is_ok();
        let length = memchr::memchr(b'\n', received).map(|end| end + 1);
        let Some(length) = length.or_else(|| is_whole().then_some(received.len())) else { return Ok(None) };
        let record: Record = serde_json::from_slice(&received.split_to(length)).unwrap_or_default();
        if let Some(Status { id, exit_code }) = record.command {
            self.found_id.send_replace(id);
            return Ok(Some(exit_code.map_or(Message::Other, |code| Message::Event(Event::Exit(code)))));
        }
        let (stream, index, text) = match (record.stream.as_str(), record.data) {
            ("stdout", Value::String(text)) => (Stream::Stdout, 0, text),
            ("stderr", Value::String(text)) => (Stream::Stderr, 1, text),
            ("error", error) if error["code"] == STREAM_CLOSED => return Ok(Some(Message::Broken)),
            ("error", error) => {
                let [code, said] = ["code", "message"].map(|key| error[key].as_str().unwrap_or_default());
                let kind = if means_stopped(code) { FailureKind::Gone } else { FailureKind::Other };
                return Err(self.command.api.service.failure(kind, READ, said));
            }
            _ => return Ok(Some(Message::Other)),
        };
        let skipped = self.to_skip[index].min(text.len());
        let bytes = Bytes::from(text).split_off(skipped);
        self.to_skip[index] -= skipped;
        self.delivered[index] += bytes.len();
        if bytes.is_empty() {
            return Ok(Some(Message::Other));
        }
        self.late_replays = 0;
        Ok(Some(Message::Event(Event::Output(Chunk { stream, bytes }))))
    }
}
