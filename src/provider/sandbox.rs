//! A sandbox: as asked for, as found, and as connected.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Context, Ending, Job, JobIo, Terminal, TerminalSize};
use crate::failure::{Failure, Result};
use crate::ids::SandboxId;

/// Where a container mounts its project.
pub const WORKSPACE: &str = "/workspace";

/// What a backend's settings resolve to. It is stored, so it holds no secret: use a digest of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// Which engine, host or account. Sandboxes at different endpoints are never confused.
    pub endpoint: String,
    /// The settings that are fixed at creation, by key. A sandbox whose shape differs is not reused.
    pub shape: BTreeMap<String, String>,
    /// The host folders that it will see.
    pub mounts: Vec<Mount>,
    pub network: bool,
    /// In US dollars, for the configured size.
    pub cost_per_hour: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: String,
    pub writable: bool,
}

/// One sandbox to make. Label it with `id` and the owner in [`Context::places`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub id: SandboxId,
    pub project: Option<PathBuf>,
    pub persistent: bool,
    pub plan: Plan,
}

impl Spec {
    /// The project's second mount, at the path that it has on the host. The engine adds it to the plan.
    pub fn own_path_mount(&self) -> Option<&Mount> {
        let is_it =
            |mount: &&Mount| mount.inside != WORKSPACE && mount.host == std::path::Path::new(&mount.inside);
        self.plan.mounts.last().filter(is_it).filter(|mount| Some(&mount.host) == self.project.as_ref())
    }
}

/// Whatever its provider needs to find a sandbox again. It is stored, so it holds no secret.
pub type Handle = BTreeMap<String, String>;

/// The key that marks a handle whose sandbox [`super::Provider::find`] cannot see, so only its record tells.
pub const UNLISTED: &str = "unlisted";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxState {
    Pending,
    Running,
    Stopped,
    Gone,
}

impl SandboxState {
    pub fn label(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Gone => "gone",
        }
    }
}

/// A sandbox that its labels show to be ours.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    pub id: SandboxId,
    pub state: SandboxState,
    pub handle: Handle,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub handle: Handle,
    /// Where a fresh session starts, as an absolute path inside the sandbox.
    pub workdir: String,
    pub home: String,
    /// As it was made. The engine fills this in.
    pub mounts: Vec<Mount>,
}

/// A connection to a running sandbox, shared by concurrent runs. Dropping it leaves the sandbox running.
#[async_trait]
pub trait Sandbox: Send + Sync {
    fn facts(&self) -> Facts;

    /// Runs the job at most once, and returns when the command exits, whatever it left in the background.
    /// When `io.stop` is cancelled it kills all of the job's processes inside the sandbox, then returns.
    /// A failure of kind `Gone` makes the engine drop this connection and resume for the next run.
    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending>;

    /// False once the connection is known to be lost, so that the engine resumes before it sends a run.
    fn is_connected(&self) -> bool {
        true
    }

    /// Runs the job on a pseudo-terminal, where [`super::Abilities::pty`] is set.
    async fn terminal(&self, _context: &Context, _job: Job, _size: TerminalSize) -> Result<Terminal> {
        Err(Failure::new("This backend has no interactive terminal. Use `hermes-sandbox exec`."))
    }

    /// Whether anything that an earlier run started is still alive. Such a sandbox is not idle.
    async fn has_background_jobs(&self, context: &Context) -> Result<bool>;

    /// How often [`Sandbox::renew`] must be called while the engine holds this connection.
    fn renewal_period(&self) -> Option<Duration> {
        None
    }

    /// Puts off the vendor's expiry, or saves the files before it. The engine then stores the handle anew.
    async fn renew(&self, _context: &Context) -> Result<()> {
        Ok(())
    }
}
