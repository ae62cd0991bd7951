//! What a provider says about itself. Every screen and rule goes by this, never by a name.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::network::NetworkControl;
use crate::config::Field;
use crate::config::secrets::Inheritance;
use crate::failure::{Failure, FailureKind};

/// The defaults are the safe ones: no isolation is assumed and no approval is skipped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub name: String,
    pub aliases: Vec<String>,
    pub title: String,
    /// Completes "Best for …".
    pub best_for: String,
    /// The wizard recommends the ready provider with the highest value; zero is never recommended.
    pub recommendation: u8,
    /// What a person should know before choosing it.
    pub warning: Option<String>,
    pub setup_instructions: Vec<String>,
    pub isolation: Isolation,
    /// Commands run on another machine.
    pub is_remote: bool,
    /// Its paths are its own, not the host's.
    pub is_container: bool,
    /// A folder of this machine may be there too, at its own path, as on a cluster's shared file system.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_share_folders: bool,
    /// A persistent sandbox that is stopped takes any new settings, and keeps its files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_when_stopped: bool,
    /// Harm that stays in a disposable sandbox needs no approval.
    pub skip_container_guards: bool,
    /// Where Hermes's skills, caches and credential files are copied. May start with `~/`.
    pub cache_path_base: Option<String>,
    /// Its secrets, which no run on any backend inherits.
    pub strip_env_keys: Vec<String>,
    /// With `container_persistent: false`, each session gets a sandbox of its own.
    pub session_isolated_when_nonpersistent: bool,
    pub abilities: Abilities,
    pub network_control: NetworkControl,
    pub fields: Vec<Field>,
    /// Shown, marked as an estimate, until one has been measured here.
    pub typical_latency_ms: Option<f64>,
    /// The cost column where there is no hourly rate: `free`, `your host`.
    pub cost: String,
    /// How it keeps files: `your disk`, `snapshots`.
    pub persistence: String,
}

impl Description {
    /// Its paths are spelled as on this machine, and a run starts with the caller's directory and environment.
    pub fn has_host_paths(&self) -> bool {
        !self.is_remote && !self.is_container
    }

    /// It has the host's paths, but something stands between a run and the host.
    pub fn is_confined_on_host(&self) -> bool {
        self.has_host_paths() && !self.is_host()
    }

    /// Any path that a run names may be the host's own file, and not only those under its mounts.
    pub fn shares_host_files(&self) -> bool {
        self.is_host() || (self.has_host_paths() && !self.skip_container_guards)
    }

    /// Whether a folder of this machine can be its project.
    pub fn can_share_project(&self) -> bool {
        self.has_host_paths() || self.abilities.project
    }

    pub fn inheritance(&self) -> Inheritance {
        match (self.is_host(), self.has_host_paths()) {
            (true, _) => Inheritance::LessSecrets,
            (_, true) => Inheritance::LessLookalikes,
            _ => Inheritance::Listed,
        }
    }

    /// This machine itself, with nothing between: there is no sandbox to record, and a person must choose it by name.
    pub fn is_host(&self) -> bool {
        self.has_host_paths() && self.isolation == Isolation::None
    }
}

/// Weakest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    None,
    #[serde(rename = "partial")]
    ReducedJail,
    Jail,
    #[serde(rename = "remote host")]
    RemoteHost,
    Container,
    #[serde(rename = "cloud sandbox")]
    CloudSandbox,
}

impl std::fmt::Display for Isolation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// The conformance suite holds a provider to exactly these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    /// Output arrives while the command runs.
    pub streaming: bool,
    pub pty: bool,
    /// A host folder can be mounted as the working directory.
    pub project: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
pub enum Readiness {
    Ready,
    #[display("needs setup")]
    NeedsSetup,
    Unavailable,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub state: Readiness,
    pub detail: String,
}

impl Probe {
    pub fn ready(detail: impl Into<String>) -> Self {
        Self { state: Readiness::Ready, detail: detail.into() }
    }
}

impl From<Failure> for Probe {
    fn from(failure: Failure) -> Self {
        let state = match failure.kind {
            FailureKind::NeedsSetup => Readiness::NeedsSetup,
            _ => Readiness::Unavailable,
        };
        Self { state, detail: failure.message }
    }
}

/// One row of a diagnosis: what was found, or what is wrong and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub label: String,
    pub result: Result<String, Failure>,
}

impl Check {
    pub fn new(label: &str, result: Result<String, Failure>) -> Self {
        Self { label: label.into(), result }
    }
}
