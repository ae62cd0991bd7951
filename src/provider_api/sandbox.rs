//! A sandbox: as asked for, as found, and as connected.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::launch::{Launch, Process, Transport};
use crate::config::Settings;
use crate::failure::{Failure, Result};
use crate::ids::SandboxId;

/// Where a container mounts its project.
pub const WORKSPACE: &str = "/workspace";

/// What a backend's settings resolve to. It is stored, so it holds no secret: use a digest of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxConfig {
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
pub struct SandboxSpec {
    pub id: SandboxId,
    pub project: Option<PathBuf>,
    pub persistent: bool,
    pub plan: SandboxConfig,
}

impl SandboxSpec {
    /// The project's second mount, at the path that it has on the host. The engine adds it to the plan.
    pub fn own_path_mount(&self) -> Option<&Mount> {
        let is_it = |mount: &&Mount| mount.inside != WORKSPACE && mount.host == Path::new(&mount.inside);
        self.plan.mounts.last().filter(is_it).filter(|mount| Some(&mount.host) == self.project.as_ref())
    }
}

/// Whatever its provider needs to find a sandbox again. It is stored, so it holds no secret.
pub type Handle = BTreeMap<String, String>;

/// The key that marks a handle whose sandbox [`super::Provider::find`] cannot see, so only its record tells.
pub const UNLISTED: &str = "unlisted";
/// The key that marks, for a resume, a sandbox whose creation was cut short.
pub const UNFINISHED: &str = "unfinished";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
pub enum SandboxState {
    Pending,
    Running,
    Stopped,
    Gone,
}

/// A sandbox that its labels show to be ours.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    pub id: SandboxId,
    pub state: SandboxState,
    pub handle: Handle,
    /// Removing it is known to lose no files that were meant to last.
    pub is_disposable: bool,
}

/// The setting `cwd`, for a sandbox with paths of its own. It is shared with the host's backend, so a path
/// that is relative or in the caller's home is not meant for the sandbox.
pub fn configured_directory(settings: &Settings) -> Result<Option<String>> {
    let home = settings.env().get("HOME").filter(|home| !["", "/", "/root"].contains(&home.as_str()));
    let is_the_hosts =
        |path: &Path| path.starts_with("/Users") || home.is_some_and(|home| path.starts_with(home));
    Ok(settings.text("cwd")?.filter(|path| path.starts_with('/') && !is_the_hosts(Path::new(path))))
}

/// A running sandbox. Dropping this leaves it running.
#[async_trait]
pub trait Sandbox: Send + Sync {
    fn transport(&self) -> Transport;

    /// Starts the program at most once. A sandbox that is not running is a failure of kind `Gone`.
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process>;

    fn handle(&self) -> Handle {
        Handle::new()
    }

    /// The shell that the settings choose for runs.
    fn shell(&self) -> Option<String> {
        None
    }

    /// Where a fresh session starts, if not where a launch does. It may start with `~`. Behind a vendor's API or a
    /// plugin it is made if it is missing.
    fn workdir(&self, settings: &Settings) -> Result<Option<String>> {
        configured_directory(settings)
    }

    /// False once it is known to need a resume.
    fn is_connected(&self) -> bool {
        true
    }

    /// Says what became of the sandbox, if that is why the connection to it was lost.
    async fn explain(&self, failure: Failure) -> Failure {
        failure
    }

    /// How often [`Sandbox::renew`] must be called while the engine holds this connection.
    fn renewal_period(&self) -> Option<Duration> {
        None
    }

    /// Puts off the vendor's expiry, or saves the files before it. The engine then stores the handle anew.
    async fn renew(&self, _context: &Context) -> Result<()> {
        Ok(())
    }
}
