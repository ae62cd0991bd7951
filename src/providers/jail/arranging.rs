//! Keeps what a warden shows up with the view.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::layout::{Layout, Place};
use super::view::{Site, View};
use super::warden::{Means, Order, Warden};
use super::watching::{Intruders, Watcher};
use crate::failure::{Result, failure};
use crate::provider_api::{Context, Mount, Restart, SandboxSpec};
use crate::state::locked;

pub struct Arranger {
    pub warden: Warden,
    pub intruders: Mutex<Intruders>,
    means: Means,
    watcher: Option<Watcher>,
    state: tokio::sync::Mutex<State>,
    shown: Mutex<Option<Arc<Shown>>>,
    operations: AtomicU64,
}

struct State {
    view: View,
    /// The view has changed since the warden was given its layout.
    is_pending: bool,
    /// How many operations there had been when the overlays last forgot their look-ups, with nothing running.
    refreshed_after: Option<u64>,
}

/// What the warden was last given.
pub struct Shown {
    pub layout: Layout,
    pub site: Arc<Site>,
    pub unusable_variables: Vec<&'static str>,
    /// Each with the inode that it had, if it is a writable folder.
    mounts: Vec<(Mount, Option<u64>)>,
}

impl Arranger {
    /// `view` is up to date.
    pub async fn start(
        means: Means,
        warden: Warden,
        view: View,
        context: &Context,
        spec: &SandboxSpec,
    ) -> Result<Arc<Self>> {
        let state = State { view, is_pending: true, refreshed_after: Some(0) }.into();
        let (intruders, shown, operations) = Default::default();
        let arranger =
            Arc::new(Self { warden, intruders, means, watcher: Watcher::new(), state, shown, operations });
        let mut state = arranger.state.lock().await;
        arranger.arrange_all(&mut state, context, spec).await?;
        state.view.notice().into_iter().for_each(|text| context.person.notice(text));
        drop(state);
        arranger.watch();
        Ok(arranger)
    }

    pub fn shown(&self) -> Option<Arc<Shown>> {
        locked(&self.shown).clone()
    }

    pub async fn before_operation(&self, context: &Context, wanted: &SandboxSpec) -> Result<Option<Restart>> {
        let earlier = self.operations.fetch_add(1, Ordering::SeqCst);
        if let Some(reason) = self.withdrawn(&wanted.plan.mounts) {
            return Ok(Some(Restart { reason, is_urgent: true }));
        }
        let state = &mut *self.state.lock().await;
        locked(&self.intruders).set_aside();
        state.is_pending |= state.view.update(context, wanted)?;
        locked(&self.intruders).expect(&state.view.pins.absent);
        if !state.is_pending {
            if state.refreshed_after != Some(earlier) {
                self.refresh_overlays().await?;
            }
        } else if self.means != Means::Namespaces
            && self.shown().is_some_and(|it| it.layout != state.view.layout())
        {
            // Without mounts, the rules are fixed.
            return Ok(Some(Restart { reason: "What the jail shows has changed.".into(), is_urgent: false }));
        } else {
            self.arrange_all(state, context, wanted).await?;
        }
        Ok(None)
    }

    /// While nothing runs, nothing is looked up. So a refresh now serves the next operation, which need not wait for one.
    pub fn rest(self: &Arc<Self>) {
        let mut intruders = locked(&self.intruders);
        intruders.set_aside();
        intruders.is_busy = false;
        let (arranger, operations) = (self.clone(), self.operations.load(Ordering::SeqCst));
        tokio::spawn(async move {
            let mut state = arranger.state.lock().await;
            state.refreshed_after = arranger.refresh_overlays().await.ok().map(|()| operations);
        });
    }

    async fn refresh_overlays(&self) -> Result<()> {
        if self
            .shown()
            .is_some_and(|shown| shown.layout.values().any(|place| matches!(place, Place::Overlay(_))))
        {
            self.ask(Order::Refresh).await?;
        }
        Ok(())
    }

    /// The host may replace a pinned file while a command runs, which removes the pin.
    fn watch(self: &Arc<Self>) {
        let Some(watcher) = self.watcher.clone() else { return };
        let arranger = Arc::downgrade(self);
        tokio::spawn(self.warden.has_ended().run_until_cancelled_owned(async move {
            while let (Ok(()), Some(arranger)) = (watcher.next().await, arranger.upgrade()) {
                if let Err(failure) = arranger.pin_again().await {
                    tracing::warn!("{failure} The jail was ended.");
                    arranger.warden.end().await;
                }
            }
        }));
    }

    async fn pin_again(&self) -> Result<()> {
        let state = &mut *self.state.lock().await;
        locked(&self.intruders).set_aside();
        state.is_pending |= state.view.update_pins()?;
        if state.is_pending && self.means == Means::Namespaces {
            state.is_pending = !self.arrange(&state.view).await?.is_empty();
        }
        Ok(())
    }

    async fn arrange_all(&self, state: &mut State, context: &Context, spec: &SandboxSpec) -> Result<()> {
        loop {
            let refused = self.arrange(&state.view).await?;
            state.view.do_without_overlays(refused);
            if !state.view.has_other_inputs(context, spec)? {
                state.is_pending = false;
                return Ok(());
            }
            state.view.update(context, spec)?;
        }
    }

    /// Gives the folders of which no overlay could be made.
    async fn arrange(&self, view: &View) -> Result<Vec<PathBuf>> {
        let (Some(host), layout) = (view.host(), view.layout()) else { return Ok(Vec::new()) };
        self.watcher.iter().for_each(|watcher| watcher.watch(&view.pins.folders));
        let mounts = host.mounts().iter().map(|mount| (mount.clone(), inode_of(mount))).collect();
        let refused = self.ask(Order::Arrange(layout.clone())).await?;
        let (site, unusable_variables) = (host.site.clone(), host.unusable_variables.clone());
        *locked(&self.shown) = Some(Shown { layout, site, unusable_variables, mounts }.into());
        Ok(refused)
    }

    async fn ask(&self, order: Order) -> Result<Vec<PathBuf>> {
        const ADVICE: &str = "Try again, or remove it with `hermes-sandbox sandboxes rm`.";
        let answer = self.warden.ask(&order, Vec::new()).await;
        answer.map_err(|cause| failure!(Gone, "Could not set the jail up: {cause}. {ADVICE}"))
    }

    /// A running command keeps what it has open, so nothing can be taken away but by ending it.
    fn withdrawn(&self, wanted: &[Mount]) -> Option<String> {
        self.shown()?.mounts.iter().find_map(|(old, inode)| {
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
