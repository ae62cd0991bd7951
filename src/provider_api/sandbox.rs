//! A sandbox: as asked for, as found, and as connected.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::launch::{Launch, Process, Transport};
use super::obstacle::{Attempt, Obstacle};
use super::shortage::Shortage;
use crate::config::{Env, Settings};
use crate::failure::{Failure, Result};
use crate::ids::SandboxId;

/// Where a container mounts its project.
pub const WORKSPACE: &str = "/workspace";

/// Where mirrored projects are kept by default, below the sandbox's home: a folder for each sandbox, named by its id.
/// A provider whose sandboxes share a home removes that folder with the sandbox.
pub const MIRRORS: &str = ".hermes-sandbox/mirrors";

/// The settings that a sandbox is made with, by key.
pub type Shape = BTreeMap<String, String>;

/// What a backend's settings resolve to. It is stored, so it holds no secret: use a digest of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxConfig {
    /// Which engine, host or account. Sandboxes at different endpoints are never confused.
    pub endpoint: String,
    /// A sandbox whose shape differs, and cannot be adjusted, is not reused.
    pub shape: Shape,
    /// The host folders that it will see.
    pub mounts: Vec<Mount>,
    /// They change while it runs, through [`Sandbox::refresh`], so other mounts never call for another sandbox.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_live_mounts: bool,
    /// Its project is not mounted. The engine sets this, and keeps a copy there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_mirrored: bool,
    pub network: bool,
    /// In US dollars, for the configured size.
    pub cost_per_hour: Option<f64>,
}

impl SandboxConfig {
    /// Those that a sandbox keeps for as long as it lasts.
    pub fn fixed_mounts(&self) -> &[Mount] {
        if self.has_live_mounts { &[] } else { &self.mounts }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: String,
    pub writable: bool,
}

impl Mount {
    pub fn at_own_path(host: &Path, writable: bool) -> Self {
        Self { host: host.into(), inside: host.to_string_lossy().into(), writable }
    }

    pub fn is_at_own_path(&self) -> bool {
        self.host == Path::new(&self.inside)
    }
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
    pub fn mounted_project(&self) -> Option<&Path> {
        self.project.as_deref().filter(|_| !self.plan.is_mirrored)
    }

    /// The mounts that the engine has added to a provider's own: the project and its git folder, at their host paths.
    pub fn mounts_beyond(&self, own: &[Mount]) -> Vec<Mount> {
        let is_added = |mount: &&Mount| mount.is_at_own_path() && !own.contains(mount);
        self.plan.mounts.iter().filter(is_added).cloned().collect()
    }
}

/// Whatever its provider needs to find a sandbox again. It is stored, so it holds no secret.
pub type Handle = BTreeMap<String, String>;

/// The key that marks a handle whose sandbox [`super::Provider::find`] cannot see, so only its record tells.
pub const UNLISTED: &str = "unlisted";
/// The key that marks, for a resume, a sandbox whose creation was cut short.
pub const UNFINISHED: &str = "unfinished";
/// The key of the time, in RFC 3339, at which a running sandbox is ended whether or not it is in use.
pub const ENDS_AT: &str = "ends_at";
/// The key of a few words on where a running sandbox is: `job 12 on node1`.
pub const LOCATION: &str = "location";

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

/// The setting `cwd` where it lies in one of `mounts`, which shows that it is meant for the sandbox.
pub fn mounted_directory(settings: &Settings, mounts: &[Mount]) -> Result<Option<String>> {
    let is_mounted = |cwd: &String| mounts.iter().any(|mount| Path::new(cwd).starts_with(&mount.inside));
    Ok(settings.text("cwd")?.filter(is_mounted))
}

/// Why a sandbox must start again.
pub struct Restart {
    /// A sentence.
    pub reason: String,
    /// A run would otherwise work on the wrong files.
    pub is_urgent: bool,
}

/// How the daemon gets at a sandbox's connections.
#[derive(Clone, Copy, PartialEq)]
pub enum NetworkAccess {
    /// A helper carries them.
    Helper,
    /// Through [`Sandbox::descriptors`].
    Descriptors,
    /// It can reach this machine's loopback, and nothing else.
    Loopback,
}

/// Descriptors that belong to a sandbox's own network.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Descriptors {
    /// Puts the capture in place, and gives the socket that changes its rules.
    Capture,
    /// Its table of sockets, its `/proc`, and the ends of a station.
    Station,
    /// A TCP socket that is not connected yet.
    Socket { is_ipv6: bool },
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

    /// The folder that is to hold a mirrored project, if not one in [`MIRRORS`].
    fn mirror_folder(&self) -> Option<String> {
        None
    }

    /// False once it is known to need a resume.
    fn is_connected(&self) -> bool {
        true
    }

    /// Says what became of the sandbox, if that is why the connection to it was lost.
    async fn explain(&self, failure: Failure) -> Failure {
        failure
    }

    /// Names the limit of ours behind a failed run, and the setting that raises it. `None` if none was reached.
    async fn explain_shortage(&self, _context: &Context, _shortage: Shortage) -> Option<String> {
        None
    }

    /// True once after anything that [`super::Provider::adjust`] should look at, such as a change of images.
    /// Asked before every run.
    fn take_news(&self) -> bool {
        false
    }

    /// Takes in what has changed on the host or in `wanted`, and names what only a restart brings in. Asked before
    /// every operation.
    async fn refresh(&self, _context: &Context, _wanted: &SandboxSpec) -> Result<Option<Restart>> {
        Ok(None)
    }

    fn network_access(&self) -> NetworkAccess {
        NetworkAccess::Helper
    }

    async fn descriptors(&self, _wanted: Descriptors) -> Result<Vec<OwnedFd>> {
        Ok(Vec::new())
    }

    /// Changes the variables that a run inherits where the caller's would not work inside.
    fn adapt_variables(&self, _env: &mut Env) {}

    /// Puts out of harm's way what an operation has left for the host to run. Called after each.
    fn tidy(&self, _context: &Context) {}

    /// Called when its last operation or job has ended.
    fn rest(&self) {}

    /// What it hides or pins that was in the way, if anything was.
    fn find_obstacle(&self, _context: &Context, _attempt: Attempt<'_>) -> Option<Obstacle> {
        None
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
