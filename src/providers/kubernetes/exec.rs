//! Starts a process in a pod. Its streams share one WebSocket, where each message starts with a channel's number.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Sink, SinkExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::objects::Objects;
use super::status::{CONTAINER, message};
use crate::failure::{Result, failure};
use crate::http::{items, segment};
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stdin, Stream, TerminalSize};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
/// From Kubernetes 1.30. Its payload names the channel to close.
const CLOSE: u8 = 255;
/// Load balancers cut a connection that is silent for a minute.
const PING_PERIOD: Duration = Duration::from_secs(20);

type Sender = Mutex<Box<dyn Sink<Message, Error = Error> + Send + Unpin>>;

pub async fn start(objects: &Objects, launch: Launch) -> Result<Process> {
    let (has_stdin, is_terminal) = (matches!(launch.input, Input::Open), launch.terminal.is_some());
    let mut path = format!(
        "pods/{}/exec?container={CONTAINER}&stdin={has_stdin}&stdout=true&stderr={}&tty={is_terminal}",
        segment(&objects.name),
        !is_terminal
    );
    path.extend(launch.argv.iter().map(|word| format!("&command={}", segment(word))));
    let connection = objects.api.connect("start a process in the pod", &path).await?;
    let can_close = connection.supports_stream_close();
    let (sender, messages) = connection.into_stream().split();
    let mut writer = Writer { sender: Arc::new(Mutex::new(Box::new(sender))), can_close };
    if let Some(size) = launch.terminal {
        writer.resize(size).await?;
    }
    tokio::spawn(ping(Arc::downgrade(&writer.sender)));

    // The events hold the sender, so that pings last as long as either half.
    let events = stream::unfold(Some((messages, writer.sender.clone())), |open| async move {
        let (mut messages, sender) = open?;
        loop {
            let Message::Binary(bytes) = messages.next().await?.ok()? else { continue };
            let stream = match bytes.split_first() {
                Some((&STDOUT, [_, ..])) => Stream::Stdout,
                Some((&STDERR, [_, ..])) => Stream::Stderr,
                Some((&STATUS, status @ [_, ..])) => return Some((exit(status), None)),
                _ => continue,
            };
            let output = Event::Output(Chunk { stream, bytes: bytes.slice(1..) });
            return Some((Ok(output), Some((messages, sender))));
        }
    });
    Ok(Process::new(events.fuse().boxed(), has_stdin.then(|| Box::new(writer) as _)))
}

fn exit(status: &[u8]) -> Result<Event> {
    let status: Value = serde_json::from_slice(status).unwrap_or_default();
    let cause = items(&status["details"]["causes"]).find(|cause| cause["reason"] == "ExitCode");
    match cause.and_then(|cause| cause["message"].as_str()?.parse().ok()) {
        Some(code) => Ok(Event::Exit(code)),
        None if status["status"] == "Success" => Ok(Event::Exit(0)),
        None => Err(failure!(Gone, "The connection to the pod failed: {}. Try again.", message(&status))),
    }
}

async fn ping(sender: Weak<Sender>) {
    loop {
        tokio::time::sleep(PING_PERIOD).await;
        let Some(sender) = sender.upgrade() else { return };
        if sender.lock().await.send(Message::Ping(Bytes::new())).await.is_err() {
            return;
        }
    }
}

struct Writer {
    sender: Arc<Sender>,
    can_close: bool,
}

impl Writer {
    async fn send(&self, channel: u8, payload: &[u8]) -> bool {
        let message = Message::binary([&[channel], payload].concat());
        self.sender.lock().await.send(message).await.is_ok()
    }
}

#[async_trait]
impl Stdin for Writer {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        if is_last && !self.can_close {
            return Err(failure!(
                "This cluster cannot end a program's input. It needs Kubernetes 1.30 or later."
            ));
        }
        Ok((bytes.is_empty() || self.send(STDIN, &bytes).await)
            && (!is_last || self.send(CLOSE, &[STDIN]).await))
    }

    async fn resize(&mut self, TerminalSize { columns, rows }: TerminalSize) -> Result<bool> {
        Ok(self.send(RESIZE, json!({"Width": columns, "Height": rows}).to_string().as_bytes()).await)
    }
}
