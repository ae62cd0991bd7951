//! Starts processes in a container.

use std::pin::Pin;
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::{StartExecOptions, StartExecResults};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::api::Api;
use super::container::Container;
use crate::failure::Result;
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stdin, Stream, TerminalSize};

/// Detaching cannot be turned off, and the default keys would swallow a shell's Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_";
/// Before API 1.42 a terminal starts with no size, and a resize may come too late for the command.
const SIZE_FIRST: &str = r#"case $(stty size 2>/dev/null) in ''|'0 0') stty rows "$1" cols "$2" 2>/dev/null; esac; shift 2; exec "$@""#;

const LONGEST_OUTPUT: usize = 4096;

/// Whom a process runs as. Each is empty for the container's own.
#[derive(Default)]
pub struct Account {
    pub user: String,
    pub home: String,
}

impl Account {
    pub fn root() -> Self {
        Self { user: "0:0".into(), home: String::new() }
    }
}

impl Container {
    pub async fn exec(&self, launch: Launch, account: &Account) -> Result<Process> {
        match self.try_exec(launch, account).await {
            Ok(process) => Ok(process),
            Err(error) => {
                let failure = self.api.failure("start a process in the container", &error);
                Err(self.fate().await.unwrap_or(failure))
            }
        }
    }

    /// Runs a short program of ours to its end, and returns the start of its stdout.
    pub async fn output(&self, argv: &[&str], account: &Account) -> Result<String> {
        let mut events = self.exec(Launch::new(argv, Input::Empty, None), account).await?.events;
        let mut text = String::new();
        while let Some(event) = events.try_next().await?.filter(|_| text.len() < LONGEST_OUTPUT) {
            if let Event::Output(Chunk { stream: Stream::Stdout, bytes }) = event {
                text += &String::from_utf8_lossy(&bytes);
            }
        }
        Ok(text)
    }

    async fn try_exec(&self, launch: Launch, account: &Account) -> Result<Process, Error> {
        let Launch { mut argv, input, terminal, .. } = launch;
        let has_stdin = matches!(input, Input::Open);
        let mut options = json!({"AttachStdin": has_stdin, "AttachStdout": true, "AttachStderr": true, "DetachKeys": DETACH_KEYS});
        if let Some(TerminalSize { columns, rows }) = terminal {
            let sizing = ["/bin/sh", "-c", SIZE_FIRST, "sh", &rows.to_string(), &columns.to_string()];
            argv.splice(..0, sizing.map(String::from));
            (options["Tty"], options["ConsoleSize"]) = (true.into(), json!([rows, columns]));
        }
        (options["Cmd"], options["User"]) = (argv.into(), account.user.as_str().into());
        if !account.home.is_empty() {
            options["Env"] = json!([format!("HOME={}", account.home)]);
        }
        let created = self.api.post(&format!("/containers/{}/exec", self.id), Some(&options)).await?;
        let id = created["Id"].as_str().unwrap_or_default();
        // Frames even for a terminal, as bollard would take raw output that opens with a NUL for one.
        // It clears its buffer before every read, so a larger one is slower.
        let start = StartExecOptions { detach: false, tty: false, output_capacity: Some(1 << 16) };
        let StartExecResults::Attached { input, output } =
            self.api.docker.start_exec(id, Some(start)).await?
        else {
            return Err(std::io::Error::other("the engine did not attach").into());
        };
        let output = output.scan((), |(), frame| {
            let stream =
                if matches!(frame, Ok(LogOutput::StdErr { .. })) { Stream::Stderr } else { Stream::Stdout };
            let chunk = frame.ok().map(|frame| Chunk { stream, bytes: frame.into_bytes() });
            std::future::ready(chunk.map(Event::Output))
        });
        let (api, path) = (self.api.clone(), format!("/exec/{id}"));
        let exit = stream::iter(terminal.map(|_| (api.clone(), path.clone()))).filter_map(exit_code);
        let stdin = has_stdin.then(|| Box::new(Writer { input, api, path }) as _);
        Ok(Process::new(output.chain(exit.map(Event::Exit)).map(Ok).boxed(), stdin))
    }
}

/// The engine may record it a moment after the output has ended.
async fn exit_code((api, path): (Api, String)) -> Option<i32> {
    for _ in 0..200 {
        let details = api.get(&format!("{path}/json")).await.ok()?;
        if details["Running"] == false {
            return details["ExitCode"].as_i64()?.try_into().ok();
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    None
}

struct Writer {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    api: Api,
    path: String,
}

#[async_trait]
impl Stdin for Writer {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        let written = self.input.write_all(&bytes).await;
        Ok(written.and(if is_last { self.input.shutdown().await } else { self.input.flush().await }).is_ok())
    }

    async fn resize(&mut self, TerminalSize { columns, rows }: TerminalSize) -> Result<bool> {
        Ok(self.api.post(&format!("{}/resize?w={columns}&h={rows}", self.path), None).await.is_ok())
    }
}
