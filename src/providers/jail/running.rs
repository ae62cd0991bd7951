//! One jail while it runs.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::layout::{Layout, Place};
use super::obstacle::Scene;
use super::variables::Variables;
use super::view::{Site, View};
use super::warden::{self, Limits, Means, Order, Warden};
use super::watching::{Intruders, Watcher};
use super::{building, limits, paths};
use crate::config::Env;
use crate::failure::{Result, failure};
use crate::provider_api::{
    Attempt, Context, Launch, Mount, Obstacle, Process, Restart, Sandbox, SandboxSpec, Shortage, Transport,
};
use crate::providers::process;
use crate::state::{create_private_directory, locked};

pub struct Running {
    means: Means,
    warden: Warden,
    variables: Variables,
    limits: Limits,
    cgroups: Vec<PathBuf>,
    memory_kills: AtomicU64,
    /// With whether the warden has its layout.
    view: tokio::sync::Mutex<(View, bool)>,
    shown: Mutex<Option<Arc<Shown>>>,
    intruders: Mutex<Intruders>,
    watcher: Option<Watcher>,
}

/// What the warden was last given.
struct Shown {
    layout: Layout,
    site: Arc<Site>,
    unusable_variables: Vec<&'static str>,
    /// Each with the inode that it had, if it is a writable folder.
    mounts: Vec<(Mount, Option<u64>)>,
}

impl Running {
    pub async fn start(
        means: Means,
        folder: PathBuf,
        context: &Context,
        spec: &SandboxSpec,
    ) -> Result<Arc<Self>> {
        let own_folders = ["", "home", "tmp", "var-tmp", "copied"];
        own_folders.iter().try_for_each(|name| create_private_directory(&folder.join(name)))?;
        let variables = match means {
            Means::Namespaces => Variables { home: paths::home(&context.settings)?, tmp: None },
            _ => Variables::without_mounts(&spec.id, &folder)?,
        };
        let limits = limits::wanted(&context.settings)?;
        let building = tokio::spawn(building::build(means, limits));
        let mut view = View::new(&folder, means);
        view.update(context, spec).await?;
        let (warden, cgroups) =
            building.await.map_err(|error| failure!("Could not build the jail: {error}."))??;
        let watcher = Watcher::new();
        let (view, (memory_kills, shown, intruders)) = ((view, false).into(), Default::default());
        let running = Arc::new(Self {
            means,
            warden,
            variables,
            limits,
            cgroups,
            memory_kills,
            view,
            shown,
            intruders,
            watcher,
        });
        running.refresh(context, spec).await?;
        if means != Means::Namespaces {
            warden::prove(running.clone(), context, &folder, &folder.join("tmp")).await?;
        }
        running.watch();
        Ok(running)
    }

    pub async fn end(&self) {
        self.warden.end().await;
        self.variables.tmp.iter().for_each(|link| _ = std::fs::remove_file(link));
    }

    /// The host may replace a pinned file while a command runs, which removes the pin.
    fn watch(self: &Arc<Self>) {
        let Some(watcher) = self.watcher.clone() else { return };
        let (running, has_ended) = (Arc::downgrade(self), self.warden.has_ended());
        tokio::spawn(has_ended.run_until_cancelled_owned(async move {
            while watcher.next().await.is_ok() {
                let Some(running) = running.upgrade() else { break };
                if let Err(failure) = running.pin_again().await {
                    tracing::warn!("{failure} The jail was ended.");
                    running.end().await;
                }
            }
        }));
    }

    async fn pin_again(&self) -> Result<()> {
        let (view, is_arranged) = &mut *self.view.lock().await;
        locked(&self.intruders).set_redirections_aside();
        // An operation that has found more to be out of date sees to the pins too.
        if view.update_pins()? && *is_arranged && self.means == Means::Namespaces {
            self.arrange(view).await?;
        }
        Ok(())
    }

    /// Gives the folders of which no overlay could be made.
    async fn arrange(&self, view: &View) -> Result<Vec<PathBuf>> {
        let (Some(host), layout) = (view.host(), view.layout()) else { return Ok(Vec::new()) };
        let refused = self.ask(Order::Arrange(layout.clone())).await?;
        let mounts = host.mounts.iter().map(|mount| (mount.clone(), inode_of(mount))).collect();
        let (site, unusable_variables) = (host.site.clone(), host.unusable_variables.clone());
        *locked(&self.shown) = Some(Shown { layout, site, unusable_variables, mounts }.into());
        Ok(refused)
    }

    async fn ask(&self, order: Order) -> Result<Vec<PathBuf>> {
        let answer = self.warden.ask(&order, Vec::new()).await;
        answer.map_err(|cause| failure!(Gone, "Could not set the jail up: {cause}. Try again, or remove it with `hermes-sandbox sandboxes rm`."))
    }

    fn shown(&self) -> Option<Arc<Shown>> {
        locked(&self.shown).clone()
    }

    /// A running command keeps what it has open, so nothing can be taken away but by ending it.
    fn withdrawn(&self, wanted: &[Mount]) -> Option<String> {
        let shown = self.shown()?;
        shown.mounts.iter().find_map(|(old, inode)| {
            let holds_another =
                wanted.iter().any(|it| it.writable && it.host != old.host && it.host.starts_with(&old.host));
            let stays = |new: &Mount| {
                new.host == old.host && (new.writable == old.writable || (new.writable && !holds_another))
            };
            match wanted.iter().any(stays) {
                true => (inode_of(old) != *inode).then(|| format!("{} is another folder now.", old.inside)),
                false => Some(format!("{} is no longer shown as it was.", old.inside)),
            }
        })
    }
}

fn inode_of(mount: &Mount) -> Option<u64> {
    mount.host.metadata().ok().filter(|status| mount.writable && status.is_dir()).map(|status| status.ino())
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
        let started =
            self.warden.ask(&Order::StartHelper { arguments: launch.argv, env }, streams.into()).await;
        started
            .map(|_| process)
            .map_err(|cause| failure!(Gone, "Could not enter the jail: {cause}. Try again."))
    }

    fn is_connected(&self) -> bool {
        self.warden.is_alive()
    }

    async fn refresh(&self, context: &Context, wanted: &SandboxSpec) -> Result<Option<Restart>> {
        if let Some(reason) = self.withdrawn(&wanted.plan.mounts) {
            return Ok(Some(Restart { reason, is_urgent: true }));
        }
        let (view, is_arranged) = &mut *self.view.lock().await;
        locked(&self.intruders).set_redirections_aside();
        let was_arranged = std::mem::take(is_arranged);
        let mut is_stale = view.update(context, wanted).await? || !was_arranged;
        let shown = self.shown();
        let mut reason =
            (limits::wanted(&context.settings)? != self.limits).then_some("Its limit on memory has changed.");
        match &shown {
            // Without mounts, the rules are fixed.
            Some(shown) if is_stale && self.means != Means::Namespaces && shown.layout != view.layout() => {
                reason = Some("What the jail shows has changed.");
            }
            Some(shown) if !is_stale => {
                if shown.layout.values().any(|place| matches!(place, Place::Overlay(_))) {
                    self.ask(Order::Refresh).await?;
                }
                *is_arranged = true;
            }
            _ => {
                while is_stale {
                    let refused = self.arrange(view).await?;
                    is_stale = view.do_without_overlays(refused) && view.update(context, wanted).await?;
                }
                *is_arranged = true;
            }
        }
        if shown.is_none() {
            view.notice().into_iter().for_each(|text| context.person.notice(text));
        }
        self.watcher.iter().for_each(|watcher| watcher.watch(&view.pins.folders));
        locked(&self.intruders).expect(&view.pins.absent);
        Ok(reason.map(|reason| Restart { reason: reason.into(), is_urgent: false }))
    }

    fn adapt_variables(&self, env: &mut Env) {
        self.shown()
            .iter()
            .for_each(|shown| self.variables.adapt(env, &shown.site, &shown.unusable_variables));
    }

    fn tidy(&self, context: &Context) {
        locked(&self.intruders).set_all_aside().into_iter().for_each(|text| context.person.notice(text));
    }

    fn find_obstacle(&self, context: &Context, attempt: Attempt<'_>) -> Option<Obstacle> {
        let Shown { layout, site, .. } = &*self.shown()?;
        Scene { means: self.means, layout, site, settings: &context.settings }.find(attempt)
    }

    async fn explain_shortage(&self, _: &Context, shortage: Shortage) -> Option<String> {
        let kills = limits::memory_kills(&self.cgroups);
        let has_killed =
            shortage == Shortage::Memory && self.memory_kills.swap(kills, Ordering::Relaxed) < kills;
        limits::explain(shortage, self.limits, &self.cgroups, has_killed)
    }
}
