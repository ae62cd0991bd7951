//! A program on a terminal in a Vercel session. Its bytes are a WebSocket's binary frames, and the rest JSON.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::api::{Api, ERRORS};
use crate::config::Settings;
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, WebSocket, open_websocket};
use crate::provider_api::{Chunk, Event, Launch, Process, Stdin, Stream, TerminalSize};

const STEP: &str = "open a terminal";

#[derive(Deserialize)]
struct Access {
    url: String,
    token: String,
}

pub async fn launch(
    settings: &Settings,
    session: &str,
    cwd: &str,
    launch: Launch,
    size: TerminalSize,
) -> Result<Process> {
    let api = Api::new(settings)?;
    let request = api.on_session(Method::POST, session, "interactive").json(&json!({}));
    let Access { url, token } = api.service.call(STEP, Effect::Repeatable, request).await?;
    let (mut sink, frames) =
        open_websocket(settings, &ERRORS, STEP, &url, ("token", &token.into())).await?.split();

    let variables = launch.env.iter().map(|(name, value)| format!("{name}={value}"));
    let start = json!({
        "type": "start", "command": launch.argv.first(), "args": launch.argv.get(1..), "cwd": cwd,
        "env": variables.chain(["TERM=xterm-256color".into()]).collect::<Vec<_>>(),
        "cols": size.columns, "rows": size.rows,
    });
    let broke = |step| ERRORS.failure(FailureKind::Unavailable, step, "the connection broke", &[]);
    sink.send(Message::text(start.to_string())).await.map_err(|_| broke(STEP))?;
    let events = frames.filter_map(move |frame| async move {
        frame.map(event).map_err(|_| broke("follow the terminal")).transpose()
    });
    Ok(Process::new(events.boxed(), Some(Box::new(Keyboard(sink)))))
}

fn event(frame: Message) -> Option<Event> {
    let bytes = match frame {
        Message::Binary(bytes) => bytes,
        Message::Text(text) => {
            let control: Value = serde_json::from_str(&text).unwrap_or_default();
            let code = control.get("code").map_or(Some(0), |code| code.as_i64()?.try_into().ok());
            match control["type"].as_str() {
                Some("exit") => return Some(Event::Exit(code.unwrap_or(1))),
                Some(_) => return None,
                None => text.into(),
            }
        }
        _ => return None,
    };
    Some(Event::Output(Chunk { stream: Stream::Stdout, bytes }))
}

/// A failed send is no error, as the reading side reports a broken connection.
struct Keyboard(SplitSink<WebSocket, Message>);

#[async_trait]
impl Stdin for Keyboard {
    async fn write(&mut self, bytes: Bytes, _is_last: bool) -> Result<bool> {
        Ok(self.0.send(Message::Binary(bytes)).await.is_ok())
    }

    async fn resize(&mut self, size: TerminalSize) -> Result<bool> {
        let resize = json!({"type": "resize", "cols": size.columns, "rows": size.rows});
        Ok(self.0.send(Message::text(resize.to_string())).await.is_ok())
    }
}
