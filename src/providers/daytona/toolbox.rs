//! A running sandbox at Daytona. Its processes are reached with a short-lived token and never with the API key.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, Url};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::{Api, ERRORS, Record};
use super::network;
use crate::config::Settings;
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, Fault, Outcome, Service, Tolerate, segment};
use crate::provider_api::{
    Chunk, Context, Event, Handle, Input, Launch, Process, Stdin, Stream, TerminalSize,
};
use crate::providers::cloud::{Egress, Machine, Message, Tail, follow, id_handle};

/// A command that ends within this comes back whole with the reply that starts it.
const INLINE_WAIT_MS: &str = "200";

#[derive(Clone)]
pub struct Toolbox {
    sandbox: String,
    address: String,
    token: Arc<Mutex<Option<SecretString>>>,
}

#[derive(Deserialize)]
struct Started {
    id: String,
    logs: Option<Logs>,
}

#[derive(Deserialize, Default)]
struct Logs {
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    channel: String,
    cursor: String,
    data: String,
}

impl Frame {
    fn event(&self, bytes: Vec<u8>) -> Event {
        let stream =
            if matches!(self.channel.as_str(), "stdout" | "pty") { Stream::Stdout } else { Stream::Stderr };
        Event::Output(Chunk { stream, bytes: bytes.into() })
    }
}

impl Toolbox {
    /// Fails unless `record` is that of a running sandbox.
    pub fn of(api: &Api, record: Option<Record>, token: Option<String>) -> Result<Arc<dyn Machine>> {
        let advice = "Check daytona_image, or remove the sandbox with `hermes-sandbox sandboxes rm`.";
        let unusable = |said: &str| api.service.advise(FailureKind::Other, "start the sandbox", said, advice);
        let record = record.ok_or_else(|| unusable("it was deleted while it started"))?;
        if record.status != "running" && record.found_no_room() {
            let advice = "Try again later, or in another daytona_region.";
            return Err(api.service.advise(
                FailureKind::Unavailable,
                "start the sandbox",
                "it had no room in time",
                advice,
            ));
        }
        if record.status != "running" {
            let reason = record.error.as_deref().unwrap_or("no reason was given");
            return Err(unusable(&format!("its status is {} ({reason})", record.status)));
        }
        let proxy = record.toolbox_proxy_url.unwrap_or_default();
        let address = scoped_address(&proxy, &record.id, &api.address).ok_or_else(|| {
            let said = "its toolbox has no address, or one that is not https";
            api.service.advise(FailureKind::Other, "reach the sandbox", said, "Check DAYTONA_V2_API_URL.")
        })?;
        Ok(Arc::new(Self { sandbox: record.id, address, token: Arc::new(Mutex::new(token.map(Into::into))) }))
    }
}

#[async_trait]
impl Machine for Toolbox {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        let has_stdin = matches!(launch.input, Input::Open);
        let mut body = json!({
            "kind": "exec",
            "argv": launch.argv,
            "env": launch.env,
            "tag": launch.id,
            "stdin": if has_stdin { "open" } else { "closed" },
            "keepLogs": "on_exit_ttl",
            "timeoutMs": launch.deadline().map_or(0, |timeout| timeout.as_secs().saturating_mul(1000)),
        });
        if let Some(size) = launch.terminal {
            body["kind"] = "pty".into();
            body["terminal"] = json!({"cols": size.columns, "rows": size.rows});
        }
        let inline: &[_] = if has_stdin { &[] } else { &[("waitMs", INLINE_WAIT_MS), ("logs", "text")] };
        let mut remote =
            Remote { toolbox: self.clone(), settings: context.settings.clone(), path: "/processes".into() };
        let start = |service: &Service, path: &str| service.post(path, &body).query(inline);
        let started: Started = match remote.call("start the command", Effect::Once, start).await {
            Err(fault) if fault.outcome == Outcome::Unknown => remote.find(&launch.id).await.ok_or(fault)?,
            started => started?,
        };

        remote.path = format!("/processes/{}", segment(&started.id));
        let frames = started.logs.unwrap_or_default().frames;
        let cursor = frames.last().map(|frame| frame.cursor.clone());
        let early = frames.into_iter().map(|frame| Ok(frame.event(frame.data.clone().into_bytes())));
        let later = follow(Log { remote: remote.clone(), cursor, status: -1 }, None);
        let stdin = has_stdin.then(|| Box::new(remote) as Box<dyn Stdin>);
        Ok(Process::new(stream::iter(early).chain(later).boxed(), stdin))
    }

    fn handle(&self) -> Handle {
        id_handle(&self.sandbox)
    }

    async fn set_egress(&self, context: &Context, egress: &Egress) -> Result<()> {
        network::apply(&Api::new(&context.settings)?, &self.sandbox, egress).await
    }

    async fn renew(&self, context: &Context, expiry: Duration) -> Result<()> {
        let (api, policy) = (Api::new(&context.settings)?, json!({"timeout_seconds": expiry.as_secs()}));
        const STEP: &str = "renew the sandbox";
        match api.act(STEP, Method::PATCH, &self.sandbox, "/lifecycle-policy", Some(policy)).await {
            // A deleted sandbox gives a plain conflict, as other things may.
            Err(fault) if fault.has_status(409) && api.once(&self.sandbox, |_| true).await?.is_none() => {
                Err(api.service.failure(FailureKind::Gone, STEP, "it no longer exists"))
            }
            reply => Ok(reply.map(drop)?),
        }
    }
}

/// The toolbox of one sandbox. `None` if a token sent there would cross a network unencrypted.
fn scoped_address(proxy: &str, sandbox: &str, api: &str) -> Option<String> {
    let (proxy, sandbox) = (proxy.trim_end_matches('/'), segment(sandbox));
    let filled = proxy.replace("{sandbox_id}", &sandbox).replace("{sandboxId}", &sandbox);
    let address = if filled == proxy { format!("{proxy}/{sandbox}") } else { filled };
    let url = Url::parse(&address).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    (url.scheme() == "https" || url.scheme() == "http" && (is_local || api.starts_with("http:")))
        .then_some(address)
}

/// One path of a toolbox, as one caller reaches it.
#[derive(Clone)]
struct Remote {
    toolbox: Toolbox,
    settings: Settings,
    path: String,
}

impl Remote {
    async fn service(&self) -> Result<Service, Fault> {
        let mut known = self.toolbox.token.lock().await;
        let token = match &*known {
            Some(token) => token,
            None => {
                let (api, sandbox) = (Api::new(&self.settings)?, &self.toolbox.sandbox);
                let reply =
                    api.act("reach the sandbox", Method::POST, sandbox, "/access-token", Some(json!({})));
                // Nothing has been sent to the toolbox, whatever became of this.
                let reply = reply.await.map_err(|fault| Fault::from(fault.failure))?;
                known.insert(reply["access_token"].as_str().unwrap_or_default().into())
            }
        };
        Ok(Service::new(&self.settings, &ERRORS, &self.toolbox.address)?.bearer(token)?)
    }

    /// Calls `send` once more, with a new token, if the old one has expired.
    async fn authorised<T, F>(&self, send: impl Fn(Service) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        match send(self.service().await?).await {
            Err(fault) if fault.has_status(401) => {
                *self.toolbox.token.lock().await = None;
                send(self.service().await?).await
            }
            reply => reply,
        }
    }

    async fn call<T: serde::de::DeserializeOwned>(
        &self,
        step: &str,
        effect: Effect,
        request: impl Fn(&Service, &str) -> RequestBuilder,
    ) -> Result<T, Fault> {
        self.authorised(|service| {
            let request = request(&service, &self.path);
            async move { service.call(step, effect, request).await }
        })
        .await
    }

    /// The process that a start made although its reply was lost.
    async fn find(&self, tag: &str) -> Option<Started> {
        let search =
            |service: &Service, path: &str| service.get(path).query(&[("tag", tag), ("state", "all")]);
        let listing: Value = self.call("find the command", Effect::Repeatable, search).await.ok()?;
        let process = listing["items"].as_array()?.iter().find(|process| process["tag"] == tag)?;
        Some(Started { id: process["id"].as_str()?.into(), logs: None })
    }

    /// False if the process no longer listens.
    async fn tell(&self, effect: Effect, action: &str, body: Value) -> Result<bool> {
        const DEAF: [&str; 4] =
            ["PROCESS_TERMINAL", "PROCESS_NOT_FOUND", "STDIN_CLOSED", "STDIN_UNAVAILABLE"];
        let reply = self.authorised(|service| {
            let request = service.post(&format!("{}/{action}", self.path), &body);
            async move { service.without_timeout().fetch("send input to the command", effect, request).await }
        });
        Ok(reply.await.none_if(|fault| DEAF.contains(&fault.code.as_str()))?.is_some())
    }
}

#[async_trait]
impl Stdin for Remote {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        let body = json!({"data": STANDARD.encode(bytes), "encoding": "base64", "eof": is_last});
        self.tell(Effect::Once, "stdin", body).await
    }

    async fn resize(&mut self, size: TerminalSize) -> Result<bool> {
        self.tell(Effect::Repeatable, "resize", json!({"cols": size.columns, "rows": size.rows})).await
    }
}

/// A process's log, as server-sent events.
struct Log {
    remote: Remote,
    cursor: Option<String>,
    status: i32,
}

impl Log {
    /// `None` if it cannot be read.
    fn read(&mut self, event: &str, data: &[u8]) -> Option<Message> {
        Some(match event {
            "log" => {
                let frame: Frame = serde_json::from_slice(data).ok()?;
                let event = frame.event(STANDARD.decode(&frame.data).ok()?);
                self.cursor = Some(frame.cursor);
                Message::Event(event)
            }
            "state" => {
                let record: Value = serde_json::from_slice(data).ok()?;
                self.status =
                    record["exitCode"].as_i64().and_then(|code| code.try_into().ok()).unwrap_or(137);
                Message::Other
            }
            "eof" => Message::Event(Event::Exit(self.status)),
            // Daytona has dropped output that we had not yet read.
            "warning" => Message::Event(Event::Reattached),
            "error" => Message::Broken,
            _ => Message::Other,
        })
    }
}

#[async_trait]
impl Tail for Log {
    fn resumes_exactly(&self) -> bool {
        true
    }

    async fn attach(&mut self) -> Result<Response> {
        let query =
            [("follow", Some("true")), ("encoding", Some("base64")), ("cursor", self.cursor.as_deref())];
        let path = format!("{}/logs", self.remote.path);
        let response = self.remote.authorised(|service| {
            let request = service.get(&path).query(&query).header("accept", "text/event-stream");
            async move { service.open("read the command's output", Effect::Repeatable, request).await }
        });
        Ok(response.await?)
    }

    fn take(&mut self, received: &mut BytesMut) -> Result<Option<Message>> {
        Ok(take_server_event(received)
            .map(|(event, data)| self.read(&event, &data).unwrap_or(Message::Broken)))
    }
}

/// Removes the first server-sent event, if it has all arrived, and returns its name and data.
fn take_server_event(received: &mut BytesMut) -> Option<(String, Vec<u8>)> {
    let (mut name, mut data, mut start) = (&b""[..], Vec::new(), 0);
    let end = memchr::memchr_iter(b'\n', received).find(|&end| {
        let line = received[std::mem::replace(&mut start, end + 1)..end].trim_ascii_end();
        name = line.strip_prefix(b"event:").unwrap_or(name);
        data.extend(line.strip_prefix(b"data:"));
        line.is_empty()
    })?;
    let event = (String::from_utf8_lossy(name.trim_ascii()).into(), data.join(&b'\n'));
    received.advance(end + 1);
    Some(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_read_whole_whatever_the_order_of_its_fields() {
        let mut received = BytesMut::from("data:[1,\r\nid: 7\r\ndata:2]\r\nevent: log\r\n\r\nevent: eof\n");
        assert_eq!(take_server_event(&mut received), Some(("log".into(), b"[1,\n2]".into())));
        assert_eq!(take_server_event(&mut received), None);
        assert_eq!(received, "event: eof\n");
    }

    #[test]
    fn a_token_never_crosses_a_network_unencrypted() {
        let scoped = |proxy| scoped_address(proxy, "s1", "https://api.example");
        assert_eq!(scoped("https://p.example/t/").unwrap(), "https://p.example/t/s1");
        assert_eq!(scoped("http://[::1]:9/{sandboxId}/t").unwrap(), "http://[::1]:9/s1/t");
        assert_eq!(["http://p.example", "ftp://localhost", ""].map(scoped), [None, None, None]);
    }
}
