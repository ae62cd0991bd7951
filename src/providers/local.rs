//! Runs commands on this machine, as this user, with no isolation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::process::{self, find_program};
use crate::config::{Env, Settings};
use crate::failure::{OrFail, Result};
use crate::ids::SandboxId;
use crate::provider_api::{
    Abilities, Check, Context, Description, Handle, Launch, Probe, Process, Provider, Resumed, Sandbox,
    SandboxConfig, SandboxSpec, Transport,
};

pub struct Local;

fn find_shell(env: &Env) -> PathBuf {
    [env, &Env::new()].iter().find_map(|env| find_program("bash", env)).unwrap_or_else(|| "/bin/sh".into())
}

#[async_trait]
impl Provider for Local {
    fn describe(&self) -> Arc<Description> {
        Arc::new(Description {
            name: "local".into(),
            title: "This machine".into(),
            best_for: "work that you trust, with your own files and tools".into(),
            warning: Some(
                "Commands run as you, with all your files. The guard prevents accidents; it is not a security boundary."
                    .into(),
            ),
            abilities: Abilities { streaming: true, pty: true, project: false },
            typical_latency_ms: Some(4.0),
            cost: "free".into(),
            persistence: "your disk".into(),
            ..Description::default()
        })
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        Probe::ready(format!("runs on this machine, with {}", find_shell(settings.env()).display()))
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let shell = find_shell(context.settings.env());
        let started = tokio::process::Command::new(&shell).args(["-c", ":"]).env_clear().output().await;
        let name = shell.display().to_string();
        vec![Check::new("Shell", started.or_fail(&format!("start {name}")).map(|_| name))]
    }

    fn plan(&self, _: &Settings, _: Option<&Path>) -> Result<SandboxConfig> {
        Ok(SandboxConfig { endpoint: "this machine".into(), network: true, ..SandboxConfig::default() })
    }

    async fn create(&self, _: &Context, _: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        Ok(Arc::new(Self))
    }

    async fn resume(&self, _: &Context, _: &SandboxSpec, _: &Handle) -> Resumed {
        Ok(Some(Arc::new(Self)))
    }

    async fn stop(&self, _: &Context, _: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        Ok(handle.clone())
    }

    /// The engine has ended its jobs. The files are the user's own, and stay.
    async fn destroy(&self, _: &Context, _: &SandboxId, _: &Handle) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Sandbox for Local {
    fn transport(&self) -> Transport {
        Transport::Host
    }

    async fn launch(&self, _: &Context, launch: Launch) -> Result<Process> {
        let mut command =
            tokio::process::Command::from(crate::helper::this_program().or_fail("find our own program")?);
        command.args(&launch.argv).env_clear();
        process::start(command, &launch)
    }
}
