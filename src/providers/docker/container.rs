//! One of our containers: its labels, its state, and the processes started in it.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::{StartExecOptions, StartExecResults};
use futures_util::StreamExt;
use http::Method;
use serde_json::{Value, json};

use super::api::{Api, escape, is_not_found};
use crate::failure::{Failure, Result};
use crate::provider::{Chunk, Context, SandboxState, Stream};
use crate::shell::{Pipes, Transport};

/// Not Hermes's own labels: it adopts or removes the containers that carry those.
pub const OWNER_LABEL: &str = "hermes-sandbox.owner";
pub const ID_LABEL: &str = "hermes-sandbox.id";
pub const PERSISTENT_LABEL: &str = "hermes-sandbox.persistent";

/// Detaching cannot be turned off, and the default keys would swallow a shell's Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_";

#[derive(Clone)]
pub struct Container {
    pub api: Api,
    /// The engine's id for it, or its name.
    pub id: String,
}

impl Container {
    /// The engine's summary of each container that `owner` has.
    pub async fn list(api: &Api, owner: &str) -> Result<Vec<Value>> {
        let filter = escape(&json!({"label": [format!("{OWNER_LABEL}={owner}")]}).to_string());
        let list = api.get(&format!("/containers/json?all=true&filters={filter}")).await;
        let list = list.map_err(|error| api.failure("list the containers", &error))?;
        Ok(list
            .as_array()
            .into_iter()
            .flatten()
            .filter(|row| row["Labels"][OWNER_LABEL] == owner)
            .cloned()
            .collect())
    }

    /// `None` when it is gone.
    pub async fn inspect(&self) -> Result<Option<Value>> {
        match self.api.get(&format!("/containers/{}/json", self.id)).await {
            Ok(details) => Ok(Some(details)),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.api.failure("inspect the container", &error)),
        }
    }

    /// `action` is the API's verb, with its query.
    pub async fn act(&self, action: &str) -> Result<()> {
        let result = self.api.post(&format!("/containers/{}/{action}", self.id), None).await;
        let verb = action.split('?').next().unwrap_or(action);
        result.map(drop).map_err(|error| self.api.failure(&format!("{verb} the container"), &error))
    }

    pub async fn remove(&self) -> Result<()> {
        let path = format!("/containers/{}?force=true&v=true", self.id);
        let Err(error) = self.api.request(Method::DELETE, &path, None).await else { return Ok(()) };
        // Somebody else may be removing it too.
        match self.inspect().await?.map(|details| state(&details["State"]["Status"])) {
            None | Some(SandboxState::Gone) => Ok(()),
            Some(_) => Err(self.api.failure("remove the container", &error)),
        }
    }

    /// Says what became of it, if that is the cause of `failure`.
    pub async fn explain(&self, failure: Failure) -> Failure {
        // Its processes end a moment before the engine says that it has.
        let mut looks_left = 20;
        let state = loop {
            match self.inspect().await.map(|details| details.unwrap_or_default()["State"].take()) {
                Err(unreachable) => return Failure::gone(unreachable.message),
                Ok(state) if state["Status"] != "running" => break state,
                Ok(_) if looks_left == 0 => return failure,
                Ok(_) => looks_left -= 1,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let fate = match state["Status"].as_str() {
            None | Some("removing" | "dead") => {
                "was removed, with its files. The next run gets a new one".into()
            }
            Some("paused") => "is paused. The next run wakes it".into(),
            _ if state["OOMKilled"] == true => "ran out of memory and stopped. Raise container_memory".into(),
            Some(status) => {
                format!("has stopped ({status}, code {}). The next run starts it again", state["ExitCode"])
            }
        };
        Failure::gone(format!("The container {:.12} {fate}.", self.id))
    }

    /// Starts `argv` with these further `options`. Returns the exec's id.
    pub async fn exec(&self, argv: &[String], mut options: Value) -> Result<(String, Pipes), Error> {
        for stream in ["AttachStdin", "AttachStdout", "AttachStderr"] {
            options[stream] = true.into();
        }
        options["Cmd"] = argv.into();
        options["DetachKeys"] = DETACH_KEYS.into();
        let created = self.api.post(&format!("/containers/{}/exec", self.id), Some(&options)).await?;
        let id = created["Id"].as_str().unwrap_or_default();
        // Frames even for a terminal, as bollard would take raw output that opens with a NUL for one.
        let start = StartExecOptions { detach: false, tty: false, output_capacity: Some(1 << 18) };
        let StartExecResults::Attached { input, output } =
            self.api.docker.start_exec(id, Some(start)).await?
        else {
            return Err(io::Error::other("the engine did not attach").into());
        };
        let output = output.map(|frame| match frame.map_err(io::Error::other)? {
            LogOutput::StdErr { message } => Ok(Chunk { stream: Stream::Stderr, bytes: message }),
            other => Ok(Chunk { stream: Stream::Stdout, bytes: other.into_bytes() }),
        });
        Ok((id.into(), Pipes { stdin: Box::new(input), output: output.boxed() }))
    }

    /// Why an exec did not start.
    pub async fn exec_failure(&self, error: &Error) -> Failure {
        self.explain(self.api.failure("start a process in the container", error)).await
    }
}

#[async_trait]
impl Transport for Container {
    async fn open(&self, _context: &Context, argv: &[String]) -> Result<Pipes> {
        match self.exec(argv, json!({})).await {
            Ok((_, pipes)) => Ok(pipes),
            Err(error) => Err(self.exec_failure(&error).await),
        }
    }

    /// An engine may accept an exec in a container that is ending, and then report that as output.
    async fn explain_failed_start(&self, failure: Failure) -> Failure {
        self.explain(failure).await
    }
}

/// Engines differ in their states and add new ones. An unfamiliar one still has its files.
pub fn state(status: &Value) -> SandboxState {
    match status.as_str() {
        Some("running") => SandboxState::Running,
        Some("restarting") => SandboxState::Pending,
        Some("removing" | "dead") => SandboxState::Gone,
        _ => SandboxState::Stopped,
    }
}
