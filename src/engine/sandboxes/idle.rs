//! Each running sandbox has a keeper, which renews its expiry and stops it once it is idle.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Slot;
use super::spend::BILLING_PERIOD;
use crate::engine::{Engine, locked};
use crate::failure::{Failure, FailureKind, Result};
use crate::protocol::Event;
use crate::provider::{Context, Person, Progress, SandboxState};
use crate::providers::{Backend, Catalog};

const DEFAULT_LIFETIME_SECONDS: f64 = 300.0;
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
                locked(&slot.record).last_used = Timestamp::now();
                *locked(&slot.backend) = Some(backend);
                self.keep(slot);
            }
        }
    }

    pub(super) fn keep(self: &Arc<Self>, slot: &Arc<Slot>) {
        if !slot.has_keeper.swap(true, Ordering::SeqCst) {
            let (engine, slot) = (self.clone(), slot.clone());
            tokio::spawn(async move { engine.retiring.run_until_cancelled(engine.look_after(&slot)).await });
        }
    }

    /// What a provider is given when no caller is there.
    pub(super) fn unattended(&self, backend: &Backend) -> Context {
        Context { settings: backend.settings.clone(), places: self.places.clone(), person: Arc::new(Nobody) }
    }

    async fn look_after(&self, slot: &Slot) {
        let (mut renewed, mut billed, mut failed_stops) = (Instant::now(), Instant::now(), 0);
        loop {
            let backend = {
                let _transition = slot.transition.lock().await;
                let is_awake = matches!(slot.state(), SandboxState::Pending | SandboxState::Running);
                match locked(&slot.backend).clone().filter(|_| is_awake && failed_stops < MOST_FAILED_STOPS) {
                    Some(backend) => backend,
                    None => return slot.has_keeper.store(false, Ordering::SeqCst),
                }
            };
            let seconds = backend.settings.number("lifetime_seconds").ok().flatten();
            let lifetime =
                Duration::try_from_secs_f64(seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS).clamp(1.0, 1e8))
                    .unwrap_or(Duration::MAX);
            let until_idle =
                || match Timestamp::now().duration_since(locked(&slot.record).last_used).try_into() {
                    Ok(unused) if !slot.is_in_use() => lifetime.saturating_sub(unused),
                    _ => lifetime,
                };
            let renewal = slot.connected().and_then(|sandbox| sandbox.renewal_period());
            let until_renewal =
                || renewal.map_or(Duration::MAX, |period| period.saturating_sub(renewed.elapsed()));
            let until_billing = || BILLING_PERIOD.unsigned_abs().saturating_sub(billed.elapsed());
            tokio::select! {
                () = sleep(until_idle().min(until_renewal()).min(until_billing())) => {}
                () = slot.changed.notified() => continue,
            }
            let (is_renewal_due, is_billing_due) = (until_renewal().is_zero(), until_billing().is_zero());
            if until_idle().is_zero() {
                let stopped = self.stop_if_idle(slot, &backend).await;
                failed_stops = if stopped.is_ok() { 0 } else { failed_stops + 1 };
                report("stop", slot, stopped);
                if slot.state() != SandboxState::Stopped {
                    locked(&slot.record).last_used = Timestamp::now();
                }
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

    async fn renew(&self, slot: &Slot, backend: &Backend) -> Result<()> {
        let Some(sandbox) = slot.connected() else { return Ok(()) };
        let renewed = sandbox.renew(&self.unattended(backend)).await;
        let _transition = slot.transition.lock().await;
        if !locked(&slot.connection).as_ref().is_some_and(|current| Arc::ptr_eq(current, &sandbox)) {
            return Ok(());
        }
        if renewed.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            *locked(&slot.connection) = None;
        }
        self.sandboxes.update(slot, |record| record.handle = sandbox.facts().handle).and(renewed)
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

    /// Connects if it must, but wakes nothing.
    pub(super) async fn has_background_jobs(
        &self,
        slot: &Slot,
        backend: &Backend,
        context: &Context,
    ) -> Result<bool> {
        let record = slot.record();
        let mut sandbox = slot.connected();
        if sandbox.is_none() && record.state == SandboxState::Running {
            let found = backend.provider.find(context).await?;
            if found.iter().any(|found| found.id == record.spec.id && found.state == SandboxState::Running) {
                sandbox = backend.provider.resume(context, &record.spec, &record.handle).await?;
                locked(&slot.connection).clone_from(&sandbox);
            }
        }
        let Some(sandbox) = sandbox else { return Ok(false) };
        match sandbox.has_background_jobs(context).await {
            Err(failure) if failure.kind == FailureKind::Gone => Ok(false),
            answer => answer,
        }
    }
}

/// With no caller to tell, a fault goes to the daemon's log.
fn report(verb: &str, slot: &Slot, result: Result<()>) {
    if let Err(failure) = result {
        crate::engine::log(&format!("Could not {verb} sandbox {}: {failure}", slot.record().spec.id));
    }
}

struct Nobody;

#[async_trait]
impl Person for Nobody {
    fn progress(&self, _progress: Progress) {}

    fn notice(&self, text: String) {
        crate::engine::log(&text);
    }

    async fn confirm(&self, question: &str, _detail: &str) -> Result<()> {
        Err(Failure::needs_setup(format!("{question} Nobody was asked: run a command there to answer it.")))
    }
}
