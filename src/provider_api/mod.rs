//! What a provider must do: describe itself, see to a sandbox's lifecycle, and start a process in one. Runs and
//! files are the executor's; the guard, approvals, sessions, limits and the audit log are the engine's.

mod command;
mod context;
mod description;
mod hosts;
mod launch;
pub mod network;
mod obstacle;
mod sandbox;
mod shortage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use command::Command;
pub use context::{Context, Nobody, Person, Progress};
pub use description::{Abilities, Check, Description, Isolation, Probe, Readiness};
pub use hosts::{Destination, Host, HostRule, Hosts, NAMES_OF_THIS_MACHINE, Reach};
pub use launch::{Chunk, Event, Input, Launch, Process, Stdin, Stream, Transport};
pub use network::{Network, NetworkControl, NetworkPolicy};
pub use obstacle::{Attempt, Obstacle, Remedy};
pub use sandbox::{
    Descriptors, ENDS_AT, Found, Handle, LOCATION, MIRRORS, Mount, NetworkAccess, Restart, Sandbox,
    SandboxConfig, SandboxSpec, SandboxState, Shape, UNFINISHED, UNLISTED, WORKSPACE, configured_directory,
    mounted_directory,
};
pub use shortage::Shortage;

use crate::config::Settings;
use crate::failure::Result;
pub use crate::helper::message::TerminalSize;
use crate::ids::SandboxId;

/// `None` when the sandbox and its files are gone.
pub type Resumed<T = dyn Sandbox> = Result<Option<Arc<T>>>;

#[async_trait]
pub trait Provider: Send + Sync {
    fn describe(&self) -> Arc<Description>;

    /// Cheap: no network beyond a local socket, and never fails.
    async fn probe(&self, settings: &Settings) -> Probe;

    /// May use the network, so it is called only when the person asks.
    async fn check(&self, context: &Context) -> Vec<Check>;

    /// What `settings` ask for. Called before every run, so it starts no process and opens no connection.
    /// `project` is an existing, absolute host folder, and is given only where [`Abilities::project`] is set.
    fn plan(&self, settings: &Settings, project: Option<&Path>) -> Result<SandboxConfig>;

    /// Whether these settings put its sandboxes on another machine after all, where no folder of this one can be mounted.
    fn is_elsewhere(&self, _settings: &Settings) -> Result<bool> {
        Ok(false)
    }

    /// The folder that its own settings make the project of a request that names none.
    fn implied_project(&self, _settings: &Settings, _caller_cwd: Option<&Path>) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    /// The variables that the settings give every run by value, which the engine checks for secrets and judges.
    fn given_variables(&self, _settings: &Settings) -> Result<crate::config::Env> {
        Ok(Default::default())
    }

    /// Variables that its own settings forward into runs, beside `env_passthrough`.
    fn forwarded(&self, _settings: &Settings) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes a running sandbox that carries the spec's labels.
    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>>;

    /// Connects to an earlier sandbox, waking it if need be.
    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed;

    /// As [`Provider::resume`], only to tidy its files before it is removed. It is never given a run.
    async fn reach_files(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        self.resume(context, spec, handle).await
    }

    /// Gives back whatever a [`Provider::resume`] of a stopped sandbox had asked for when its caller left.
    async fn abandon_waking(&self, _context: &Context, _spec: &SandboxSpec, _handle: &Handle) -> Result<()> {
        Ok(())
    }

    /// Applies the changed settings that a sandbox can take without losing its files, and returns its shape as it
    /// then stands, which may show that it is out of date. Wakes nothing.
    async fn adjust(&self, _context: &Context, spec: &SandboxSpec, _handle: &Handle) -> Result<Shape> {
        Ok(spec.plan.shape.clone())
    }

    /// Every sandbox at this endpoint whose labels name the context's owner. Wakes none of them.
    /// Where they cannot be listed, only our records know them.
    async fn find(&self, _context: &Context) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }

    /// Ends its processes and keeps its files. Returns what [`Provider::resume`] will need.
    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle>;

    /// Removes it with its files. One that is already gone is no error.
    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()>;
}
