//! Runs commands on this machine, as this user, with no isolation.

mod launch;
mod run;
mod watchdog;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use launch::Launch;
use watchdog::Watchdog;

use crate::config::Settings;
use crate::failure::{OrFail, Result};
use crate::ids::{RunId, SandboxId};
use crate::provider::{
    Abilities, Check, Context, Description, Ending, Facts, Found, Handle, Job, JobIo, Plan, Probe, Provider,
    Sandbox, Spec, Terminal, TerminalSize,
};
use crate::shell::{self, RUN_TAG, host};
use crate::state::locked;

#[derive(Default)]
pub struct Local {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    watchdog: Watchdog,
    /// The runs that left something in the background.
    lingering: Mutex<HashMap<RunId, SandboxId>>,
}

impl Shared {
    fn lingering_in(&self, sandbox: &SandboxId) -> Vec<RunId> {
        locked(&self.lingering).iter().filter(|(_, id)| *id == sandbox).map(|(run, _)| run.clone()).collect()
    }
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
            abilities: Abilities { streaming: true, separate_stderr: true, files: true, pty: true, project: false },
            typical_latency_ms: Some(4.0),
            cost: "free".into(),
            persistence: "your disk".into(),
            ..Description::default()
        })
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        Probe::ready(format!("runs on this machine, with {}", launch::find_shell(settings.env()).display()))
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let shell = launch::find_shell(context.settings.env());
        let started = tokio::process::Command::new(&shell).args(["-c", ":"]).env_clear().output().await;
        let name = shell.display().to_string();
        vec![Check::new("Shell", started.or_fail(&format!("start {name}")).map(|_| name))]
    }

    fn plan(&self, _: &Settings, _: Option<&Path>) -> Result<Plan> {
        Ok(Plan { endpoint: "this machine".into(), network: true, ..Plan::default() })
    }

    async fn create(&self, context: &Context, spec: &Spec) -> Result<Arc<dyn Sandbox>> {
        let home = context.settings.env().get("HOME").map_or("/", String::as_str).to_owned();
        Ok(Arc::new(Host { id: spec.id.clone(), home, shared: self.shared.clone() }))
    }

    async fn resume(&self, context: &Context, spec: &Spec, _: &Handle) -> Result<Option<Arc<dyn Sandbox>>> {
        self.create(context, spec).await.map(Some)
    }

    async fn find(&self, _: &Context) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }

    async fn stop(&self, context: &Context, spec: &Spec, handle: &Handle) -> Result<Handle> {
        self.destroy(context, &spec.id, handle).await.map(|()| handle.clone())
    }

    /// Ends its background jobs. The files are the user's own, and stay.
    async fn destroy(&self, _: &Context, id: &SandboxId, _: &Handle) -> Result<()> {
        for run in self.shared.lingering_in(id) {
            host::kill(&run, None).await;
            locked(&self.shared.lingering).remove(&run);
        }
        Ok(())
    }
}

struct Host {
    id: SandboxId,
    home: String,
    shared: Arc<Shared>,
}

#[async_trait]
impl Sandbox for Host {
    fn facts(&self) -> Facts {
        Facts {
            handle: Handle::new(),
            workdir: self.home.clone(),
            home: self.home.clone(),
            mounts: Vec::new(),
        }
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        let stop = io.stop.clone();
        let (launch, child) = Launch::spawn(context, &job, io.input.is_some())?;
        let exit = run::attend(child, &job.id, io, &self.shared.watchdog).await?;
        if exit.left_processes {
            locked(&self.shared.lingering).insert(job.id.clone(), self.id.clone());
        }
        let state = if stop.is_cancelled() { None } else { launch.state(context, &job)? };
        Ok(Ending { exit_code: exit.code, state })
    }

    async fn terminal(&self, context: &Context, job: Job, size: TerminalSize) -> Result<Terminal> {
        let (launch, command) = Launch::in_shell(context, &Job { keeps_state: false, ..job.clone() })?;
        shell::spawn_on_terminal(&command, job.id, size, launch)
    }

    async fn has_background_jobs(&self, _: &Context) -> Result<bool> {
        for run in self.shared.lingering_in(&self.id) {
            let mut search = host::helper_shell(r#"[ -n "$(hs_marked "$1")" ]"#);
            let found = search.arg(format!("{RUN_TAG}={run}")).status().await;
            if found.or_fail("look for background jobs")?.success() {
                return Ok(true);
            }
            locked(&self.shared.lingering).remove(&run);
        }
        Ok(false)
    }
}
