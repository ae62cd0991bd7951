//! Each running sandbox has a keeper, which renews its expiry and stops it once it is idle.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::slot::{Link, Slot};
use super::spend::BILLING_PERIOD;
use crate::config::{Overrides, Source};
use crate::engine::Engine;
use crate::failure::{FailureKind, Result};
use crate::protocol::Event;
use crate::provider_api::{Context, Nobody, SandboxState};
use crate::providers::{Backend, Catalog};

const DEFAULT_LIFETIME_SECONDS: f64 = 300.0;
/// How soon a sandbox that nobody uses follows a new `lifetime_seconds`.
const REREAD_PERIOD: Duration = Duration::from_secs(3);
/// After this many failures in a row the sandbox is left to the next command, or to its vendor's expiry.
const MOST_FAILED_STOPS: u32 = 5;

impl Engine {
    /// Takes over the sandboxes that an earlier daemon left running.
    pub(in crate::engine) fn adopt(self: &Arc<Self>, catalog: &Catalog) {
        if self.sandboxes.has_adopted.swap(true, Ordering::SeqCst) {
            return;
        }
        for slot in self.sandboxes.existing().iter().filter(|slot| slot.state() != SandboxState::Stopped) {
            if let Ok(backend) = slot.backend_in(catalog) {
                slot.lock().record.last_used = Timestamp::now();
                slot.lock().backend = Some(backend);
                self.keep(slot);
            }
        }
    }

    pub(super) fn keep(self: &Arc<Self>, slot: &Arc<Slot>) {
        if !std::mem::replace(&mut slot.lock().has_keeper, true) {
            let (engine, slot) = (self.clone(), slot.clone());
            tokio::spawn(async move { engine.retiring.run_until_cancelled(engine.look_after(&slot)).await });
        }
    }

    /// What a provider is given when no caller is there.
    pub(in crate::engine) fn unattended(&self, backend: &Backend) -> Context {
        let (settings, places) = (backend.settings.clone(), self.places.clone());
        Context { settings, places, person: Arc::new(Nobody(None)) }
    }

    async fn look_after(&self, slot: &Slot) {
        let (mut renewed, mut billed, mut failed_stops) = (Instant::now(), Instant::now(), 0);
        let mut abandoned_periods = 0_u64;
        loop {
            let backend = {
                let _transition = slot.transition.lock().await;
                let is_awake = matches!(slot.state(), SandboxState::Pending | SandboxState::Running);
                let mut state = slot.lock();
                match state.backend.clone().filter(|_| is_awake && failed_stops < MOST_FAILED_STOPS) {
                    Some(backend) => backend,
                    None => return state.has_keeper = false,
                }
            };
            let until_idle = || {
                let lifetime = self.lifetime(&backend);
                let state = slot.lock();
                let unused = Timestamp::now().duration_since(state.record.last_used).try_into().ok();
                lifetime.saturating_sub(unused.filter(|_| state.users == 0).unwrap_or_default())
            };
            let renewal = slot.connected().and_then(|connection| connection.sandbox.renewal_period());
            let until_renewal =
                || renewal.map_or(Duration::MAX, |period| period.saturating_sub(renewed.elapsed()));
            let until_billing = || BILLING_PERIOD.unsigned_abs().saturating_sub(billed.elapsed());
            tokio::select! {
                () = sleep(until_idle().min(until_renewal()).min(until_billing()).min(REREAD_PERIOD)) => {}
                () = slot.changed.notified() => continue,
            }
            let (is_renewal_due, is_billing_due) = (until_renewal().is_zero(), until_billing().is_zero());
            if until_idle().is_zero() {
                let stopped = self.stop_if_idle(slot, &backend).await;
                failed_stops = if stopped.is_ok() { 0 } else { failed_stops + 1 };
                report("stop", slot, stopped);
                if slot.state() != SandboxState::Stopped {
                    slot.lock().record.last_used = Timestamp::now();
                }
            }
            let is_abandoned = slot.state() == SandboxState::Pending && !slot.is_in_use();
            // Once, and a period after its caller left, by when its provider has had time to give it up.
            abandoned_periods = if is_abandoned { abandoned_periods + 1 } else { 0 };
            if abandoned_periods == 2 {
                report("remove", slot, self.remove_if_given_up(slot, &backend).await);
            }
            if is_renewal_due {
                renewed = Instant::now();
                report("renew", slot, self.renew(slot, &backend).await);
            }
            if is_billing_due {
                billed = Instant::now();
                report("record", slot, self.sandboxes.update(slot, |_| {}));
            }
        }
    }

    /// By the config as it is now, and the environment of the sandbox's last caller.
    fn lifetime(&self, Backend { settings, .. }: &Backend) -> Duration {
        const KEY: &str = "lifetime_seconds";
        let is_given = settings.find(KEY).is_some_and(|found| found.source == Source::Override);
        let config =
            self.config.current().ok().filter(|config| !is_given && !config.is_same(settings.config()));
        let newer = config.map(|config| {
            config.settings(settings.backend(), Arc::new(settings.env().clone()), &Overrides::new())
        });
        let seconds = newer.iter().chain([settings]).find_map(|settings| settings.number(KEY).ok().flatten());
        Duration::try_from_secs_f64(seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS).clamp(1.0, 1e8))
            .unwrap_or(Duration::MAX)
    }

    async fn renew(&self, slot: &Slot, backend: &Backend) -> Result<()> {
        let Some(connection) = slot.connected() else { return Ok(()) };
        let person = Arc::new(Nobody(Some(connection.warnings.0.clone())));
        let renewed = connection.sandbox.renew(&Context { person, ..self.unattended(backend) }).await;
        let _transition = slot.transition.lock().await;
        if !slot.lock().is_open(&connection) {
            return Ok(());
        }
        if renewed.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            slot.lock().disconnect(Link::Closed);
        }
        self.sandboxes.update(slot, |record| record.handle = connection.sandbox.handle()).and(renewed)
    }

    async fn stop_if_idle(&self, slot: &Slot, backend: &Backend) -> Result<()> {
        let _transition = slot.transition.lock().await;
        let context = self.unattended(backend);
        // A run may arrive while the sandbox is being asked, so its use is looked at last.
        if self.has_background_jobs(slot, backend, &context).await? || slot.is_in_use() {
            return Ok(());
        }
        self.stop(slot, backend, &context).await?;
        self.latency.save();
        self.viewers.publish(Event::Changed);
        Ok(())
    }

    /// A sandbox that has left its queue would otherwise be listed as pending until it is idle.
    async fn remove_if_given_up(&self, slot: &Slot, backend: &Backend) -> Result<()> {
        let (context, id) = (self.unattended(backend), slot.id());
        let found = backend.provider.find(&context).await?;
        let is_given_up = found.iter().any(|found| found.id == id && found.state == SandboxState::Stopped);
        let _transition = slot.transition.lock().await;
        if is_given_up && slot.id() == id && slot.state() == SandboxState::Pending && !slot.is_in_use() {
            self.destroy(slot, backend, &context).await?;
        }
        Ok(())
    }

    /// Connects if it must, but wakes nothing.
    pub(super) async fn has_background_jobs(
        &self,
        slot: &Slot,
        backend: &Backend,
        context: &Context,
    ) -> Result<bool> {
        let record = slot.record();
        let mut connection = slot.connected();
        if connection.is_none() && record.state == SandboxState::Running {
            let found = backend.provider.find(context).await?;
            if found.iter().any(|found| found.id == record.spec.id && found.state == SandboxState::Running)
                && let Some(sandbox) = backend.provider.resume(context, &record.spec, &record.handle).await?
            {
                let opened = self.connect(slot, sandbox, context).await?;
                slot.lock().link = Link::Open(connection.insert(opened).clone());
            }
        }
        let Some(connection) = connection else { return Ok(false) };
        match connection.executor.has_jobs(context).await {
            Ok(false) => Ok(!self.jobs.running_in(&slot.id()).is_empty()),
            Err(failure) if failure.kind == FailureKind::Gone => Ok(false),
            answer => answer,
        }
    }
}

/// With no caller to tell, a fault goes to the daemon's log.
fn report(verb: &str, slot: &Slot, result: Result<()>) {
    if let Err(failure) = result {
        tracing::warn!("Could not {verb} sandbox {}: {failure}", slot.id());
    }
}
