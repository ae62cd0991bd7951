//! One of our containers: its labels and its state.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::api::Api;
use crate::failure::{Failure, Result, failure};
use crate::http::{items, segment};
use crate::provider_api::SandboxState;

/// Not Hermes's own labels: it adopts or removes the containers that carry those.
pub const OWNER_LABEL: &str = "hermes-sandbox.owner";
pub const ID_LABEL: &str = "hermes-sandbox.id";
pub const PERSISTENT_LABEL: &str = "hermes-sandbox.persistent";

#[derive(Clone)]
pub struct Container {
    pub api: Api,
    /// The engine's id for it, or its name.
    pub id: String,
}

impl Container {
    /// The engine's summary of each container that `owner` has.
    pub async fn list(api: &Api, owner: &str) -> Result<Vec<Value>> {
        let filter = segment(&json!({"label": [format!("{OWNER_LABEL}={owner}")]}).to_string());
        let list = api.get(&format!("/containers/json?all=true&filters={filter}")).await;
        let list = list.map_err(|error| api.failure("list the containers", &error))?;
        Ok(items(&list).filter(|row| row["Labels"][OWNER_LABEL] == owner).cloned().collect())
    }

    /// `None` when it is gone.
    pub async fn inspect(&self) -> Result<Option<Value>> {
        self.api.look_up("inspect the container", &format!("/containers/{}/json", self.id)).await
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

    /// What became of it. `None` while it runs.
    pub async fn fate(&self) -> Option<Failure> {
        // Its processes end a moment before the engine says that it has.
        let mut looks_left = 20;
        let state = loop {
            match self.inspect().await.map(|details| details.unwrap_or_default()["State"].take()) {
                Err(unreachable) => return Some(failure!(Gone, "{unreachable}")),
                Ok(state) if state["Status"] != "running" => break state,
                Ok(_) if looks_left == 0 => return None,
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
            _ if ended_at_once(&state) => {
                return Some(failure!(
                    NeedsSetup,
                    "The container ended as soon as it started. Choose a docker_image that has /bin/sh and suits this machine; if Docker is a snap, set docker_snap_compat."
                ));
            }
            Some(status) => {
                format!("has stopped ({status}, code {}). The next run starts it again", state["ExitCode"])
            }
        };
        Some(failure!(Gone, "The container {:.12} {fate}.", self.id))
    }
}

fn ended_at_once(state: &Value) -> bool {
    let [start, end] =
        ["StartedAt", "FinishedAt"].map(|time| state[time].as_str()?.parse::<jiff::Timestamp>().ok());
    state["ExitCode"] != 137
        && start.zip(end).is_some_and(|(start, end)| end.duration_since(start).as_secs() < 2)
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
