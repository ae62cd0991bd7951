//! One jail while it runs.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;

use super::arranging::{Arranger, Shown};
use super::obstacle::Scene;
use super::variables::Variables;
use super::view::View;
use super::warden::{self, Limits, Means, Order};
use super::{building, limits, paths};
use crate::config::Env;
use crate::failure::{Failure, OrFail, Result, failure};
use crate::provider_api::{
    Attempt, Context, Descriptors, Launch, NetworkAccess, Obstacle, Process, Restart, Sandbox, SandboxSpec,
    Shortage, Transport,
};
use crate::providers::process;
use crate::state::{create_private_directory, locked};

pub struct Running {
    means: Means,
    arranger: Arc<Arranger>,
    variables: Variables,
    limits: Limits,
    cgroups: Vec<PathBuf>,
    memory_kills: AtomicU64,
}

impl Running {
    pub async fn start(
        means: Means,
        folder: PathBuf,
        context: &Context,
        spec: &SandboxSpec,
    ) -> Result<Arc<Self>> {
        let limits = limits::wanted(&context.settings)?;
        // The warden makes the namespaces while we look at the host.
        let building = tokio::spawn(building::build(means, limits));
        tokio::task::yield_now().await;
        let own_folders = ["", "home", "tmp", "var-tmp", "copied"];
        own_folders.iter().try_for_each(|name| create_private_directory(&folder.join(name)))?;
        let variables = match means {
            Means::Namespaces => Variables { home: paths::home(&context.settings)?, tmp: None },
            _ => Variables::without_mounts(&spec.id, &folder)?,
        };
        let mut view = View::new(&folder, means);
        view.update(context, spec)?;
        let (warden, cgroups) = building.await.or_fail("build the jail")??;
        let arranger = Arranger::start(means, warden, view, context, spec).await?;
        let running = Arc::new(Self { means, arranger, variables, limits, cgroups, memory_kills: 0.into() });
        if means != Means::Namespaces {
            warden::prove(running.clone(), context, &folder, &folder.join("tmp")).await?;
        }
        Ok(running)
    }

    pub async fn end(&self) {
        self.arranger.warden.end().await;
        self.variables.tmp.iter().for_each(|link| _ = std::fs::remove_file(link));
    }
}

#[async_trait]
impl Sandbox for Running {
    fn transport(&self) -> Transport {
        Transport::Host
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        let (process, streams) = process::streams_for(&launch)?;
        let home = self.variables.home.to_string_lossy();
        let mut env = vec![("HOME".into(), home.clone().into()), ("PWD".into(), home.into())];
        env.extend(context.settings.env().get("PATH").map(|path| ("PATH".into(), path.clone())));
        env.extend(self.variables.tmp.iter().map(|tmp| ("TMPDIR".into(), tmp.to_string_lossy().into())));
        let started = self
            .arranger
            .warden
            .ask(&Order::StartHelper { arguments: launch.argv, env }, streams.into())
            .await;
        started
            .map(|_| process)
            .map_err(|cause| failure!(Gone, "Could not enter the jail: {cause}. Try again."))
    }

    fn is_connected(&self) -> bool {
        self.arranger.warden.is_alive()
    }

    async fn refresh(&self, context: &Context, wanted: &SandboxSpec) -> Result<Option<Restart>> {
        let is_stale = limits::wanted(&context.settings)? != self.limits;
        let for_limits =
            is_stale.then(|| Restart { reason: "Its limit on memory has changed.".into(), is_urgent: false });
        Ok(self.arranger.before_operation(context, wanted).await?.or(for_limits))
    }

    fn network_access(&self) -> NetworkAccess {
        if self.means == Means::Seatbelt { NetworkAccess::Loopback } else { NetworkAccess::Descriptors }
    }

    async fn descriptors(&self, wanted: Descriptors) -> Result<Vec<OwnedFd>> {
        self.arranger.warden.lend(wanted).await.map_err(Failure::new)
    }

    fn adapt_variables(&self, env: &mut Env) {
        self.arranger
            .shown()
            .iter()
            .for_each(|shown| self.variables.adapt(env, &shown.site, &shown.unusable_variables));
    }

    fn tidy(&self, context: &Context) {
        let mut intruders = locked(&self.arranger.intruders);
        intruders.set_aside();
        intruders.untold.drain(..).for_each(|text| context.person.notice(text));
    }

    fn rest(&self) {
        self.arranger.rest();
    }

    fn find_obstacle(&self, context: &Context, attempt: Attempt<'_>) -> Option<Obstacle> {
        let Shown { layout, site, .. } = &*self.arranger.shown()?;
        Scene { means: self.means, layout, site, settings: &context.settings }.find(attempt)
    }

    async fn explain_shortage(&self, _: &Context, shortage: Shortage) -> Option<String> {
        let kills = limits::memory_kills(&self.cgroups);
        let has_killed =
            shortage == Shortage::Memory && self.memory_kills.swap(kills, Ordering::Relaxed) < kills;
        limits::explain(shortage, self.limits, &self.cgroups, has_killed)
    }
}
