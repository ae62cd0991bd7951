//! The person's own machine and tools, where only the project can be changed and nothing private can be read.
//! docs/jail.md has the design.

pub mod apparmor;
mod arranging;
mod beneath;
mod building;
mod git_remedy;
mod layout;
mod limits;
mod lists;
mod obstacle;
mod paths;
mod running;
mod variables;
mod view;
mod warden;
mod watching;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use running::Running;
use warden::Means;

use super::files::remove_folder;
use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::ids::SandboxId;
use crate::provider_api::{
    Abilities, Check, Context, Description, Found, Handle, Isolation, NetworkControl, NetworkPolicy, Probe,
    Provider, Resumed, Sandbox, SandboxConfig, SandboxSpec, SandboxState,
};
use crate::state::{locked, resolve_links};

pub struct Jail {
    means: Means,
    description: Arc<Description>,
    running: Mutex<HashMap<SandboxId, Arc<Running>>>,
    /// A trial has been built.
    is_proven: OnceLock<()>,
}

/// Call first in `main`. Returns only if this process was not started as a warden.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|role| role == warden::ROLE) {
        let is_served =
            arguments.next().is_some_and(|edition| edition == warden::EDITION) && warden::serve().is_ok();
        std::process::exit((!is_served).into());
    }
    apparmor::refuse_other_use();
}

impl Jail {
    pub fn full() -> Self {
        let has_mounts = cfg!(target_os = "linux");
        let description = Description {
            name: "jail".into(),
            title: "This machine, with only the project open".into(),
            best_for: "your own tools, with no set-up".into(),
            recommendation: 100,
            network_control: NetworkControl::AlwaysRelay,
            isolation: Isolation::Jail,
            // Under Seatbelt, the temporary folders are still the host's.
            skip_container_guards: has_mounts,
            ..Description::default()
        };
        Self::new(if has_mounts { Means::Namespaces } else { Means::Seatbelt }, description)
    }

    #[cfg(target_os = "linux")]
    pub fn reduced() -> Self {
        let description = Description {
            name: "reduced_jail".into(),
            aliases: vec!["reduced-jail".into(), "landlock".into()],
            title: "This machine, under Landlock".into(),
            best_for: "where the jail cannot run, as in a container".into(),
            warning: Some(
                "It is weaker than the jail. Commands can change git's hooks and config, change the modes of your \
                 other files, and list your processes. It has no loopback."
                    .into(),
            ),
            isolation: Isolation::ReducedJail,
            network_control: NetworkControl::Absent,
            ..Description::default()
        };
        Self::new(Means::Landlock, description)
    }

    fn new(means: Means, description: Description) -> Self {
        let description = Description {
            cache_path_base: Some("~/.hermes".into()),
            session_isolated_when_nonpersistent: true,
            abilities: Abilities { streaming: true, pty: true, project: true },
            fields: vec![paths::field()],
            typical_latency_ms: Some(4.0),
            cost: "free".into(),
            persistence: "per project".into(),
            ..description
        };
        Self { means, description: description.into(), running: Mutex::default(), is_proven: OnceLock::new() }
    }

    /// Has a folder for each of this owner's sandboxes.
    fn folders(&self, context: &Context) -> PathBuf {
        resolve_links(&context.places.data).join(&self.description.name).join(&context.places.owner)
    }

    async fn start(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        self.end(&spec.id).await;
        let running =
            Running::start(self.means, self.folders(context).join(&*spec.id), context, spec).await?;
        locked(&self.running).insert(spec.id.clone(), running.clone());
        Ok(running)
    }

    async fn end(&self, id: &SandboxId) {
        let running = locked(&self.running).remove(id);
        if let Some(running) = running {
            running.end().await;
        }
    }
}

#[async_trait]
impl Provider for Jail {
    fn describe(&self) -> Arc<Description> {
        self.description.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let probing = async {
            self.plan(settings, None)?;
            if self.is_proven.get().is_none() {
                building::try_out(self.means, settings, false).await?;
                self.is_proven.get_or_init(|| ());
            }
            Result::<_>::Ok(match self.means {
                Means::Namespaces => "runs on this machine, in namespaces of its own",
                Means::Landlock => "runs on this machine, under Landlock and seccomp",
                Means::Seatbelt => "runs on this machine, under Seatbelt",
            })
        };
        probing.await.map_or_else(Probe::from, Probe::ready)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let trial = building::try_out(self.means, &context.settings, self.means == Means::Namespaces);
        let (limits, network) = match trial.await {
            Ok(found) => found,
            Err(failure) => return vec![Check::new("Trial", Err(failure))],
        };
        let mut checks =
            vec![Check::new("Trial", Ok("one was built".into())), Check::new("Limits", Ok(limits))];
        checks.extend(network.map(|network| Check::new("Network", Ok(network))));
        checks.extend(paths::check(&context.settings).map(|result| Check::new("Paths", result)));
        checks
    }

    fn plan(&self, settings: &Settings, project: Option<&Path>) -> Result<SandboxConfig> {
        let mounts = paths::mounts(settings, project)?;
        Ok(SandboxConfig {
            endpoint: "this machine".into(),
            mounts,
            has_live_mounts: true,
            network: NetworkPolicy::of(settings, self.description.network_control)?.is_relayed,
            ..SandboxConfig::default()
        })
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        let started = self.start(context, spec).await;
        if started.is_err() {
            let _ = self.destroy(context, &spec.id, &Handle::new()).await;
        }
        started
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Resumed {
        let running = locked(&self.running).get(&spec.id).filter(|running| running.is_connected()).cloned();
        match running {
            Some(running) => Ok(Some(running)),
            // All that it kept was caches and scratch files, so one whose folder has gone just starts afresh.
            None => self.start(context, spec).await.map(Some),
        }
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let (entries, running) = (std::fs::read_dir(self.folders(context)), locked(&self.running));
        let ids =
            entries.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let found = |id: SandboxId| {
            let is_running = running.get(&id).is_some_and(|running| running.is_connected());
            let state = if is_running { SandboxState::Running } else { SandboxState::Stopped };
            Found { id, state, handle: Handle::new(), is_disposable: false }
        };
        Ok(ids.filter(|id| is_id(id)).map(|id| found(id.into())).collect())
    }

    async fn stop(&self, _: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        self.end(&spec.id).await;
        Ok(handle.clone())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, _: &Handle) -> Result<()> {
        if !is_id(id) {
            bail!("`{id}` is not the id of a jail, so nothing was removed.");
        }
        self.end(id).await;
        let _ = std::fs::remove_file(variables::short_tmp(id));
        remove_folder(self.folders(context).join(&**id)).await
    }
}

fn is_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
