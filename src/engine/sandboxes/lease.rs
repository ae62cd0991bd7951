//! A run's hold on its sandbox, which it finds, wakes or makes. A held sandbox is never idle.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::Slot;
use super::record::{Record, Tenancy};
use crate::engine::destination::Destination;
use crate::engine::{Engine, locked};
use crate::failure::{Failure, Result};
use crate::ids::SandboxId;
use crate::protocol::Event;
use crate::provider::{Context, Sandbox, SandboxState};
use crate::providers::Backend;

pub struct Lease {
    engine: Arc<Engine>,
    slot: Arc<Slot>,
    backend: Backend,
    context: Context,
    /// What would be made now.
    wanted: Record,
}

impl Engine {
    pub(in crate::engine) fn lease(
        self: &Arc<Self>,
        destination: &Destination,
        context: &Context,
    ) -> Result<Lease> {
        if !destination.backend.description.is_host() {
            self.sandboxes.require_records()?;
        }
        Ok(Lease {
            engine: self.clone(),
            slot: self.sandboxes.take_slot(destination),
            backend: destination.backend.clone(),
            context: context.clone(),
            wanted: Record::unmade(destination),
        })
    }
}

impl Lease {
    pub fn id(&self) -> SandboxId {
        if self.slot.is_host {
            self.backend.name.clone().into()
        } else {
            locked(&self.slot.record).spec.id.clone()
        }
    }

    pub fn mounts(&self) -> Vec<crate::provider::Mount> {
        locked(&self.slot.record).spec.plan.mounts.clone()
    }

    pub async fn connect(&self, stop: &CancellationToken) -> Result<Arc<dyn Sandbox>> {
        let connecting = async {
            let _transition = loop {
                let transition = self.slot.transition.lock().await;
                let Some((id, detail)) = self.outdated() else { break transition };
                // Others may use, stop or remove it while the person thinks.
                drop(transition);
                self.context.person.confirm("Recreate this sandbox?", &detail).await?;
                let _transition = self.slot.transition.lock().await;
                if self.id() == id {
                    Box::pin(self.engine.destroy(&self.slot, &self.backend, &self.context)).await?;
                }
            };
            *locked(&self.slot.backend) = Some(self.backend.clone());
            let replaced = locked(&self.slot.record).replaced_folder();
            if let Some(folder) = replaced {
                let folder = folder.display();
                self.context
                    .person
                    .notice(format!("{folder} is another folder now. Restarting the sandbox to mount it."));
                Box::pin(self.engine.suspend(&self.slot, &self.backend, &self.context)).await?;
            }
            match self.slot.connected() {
                Some(sandbox) => Ok(sandbox),
                // Boxed, as it is large and a warm run never gets here.
                None => Box::pin(self.open()).await,
            }
        };
        stop.run_until_cancelled(connecting).await.unwrap_or_else(|| Err(Failure::new("Interrupted.")))
    }

    /// Brings the sandbox's copies of Hermes's files up to date.
    pub async fn sync(&self, destination: &Destination, sandbox: &dyn Sandbox) {
        self.slot.synced.lock().await.refresh(destination, sandbox, &self.context).await;
    }

    /// Gives up a connection that has failed, so that the next run finds the sandbox anew.
    pub fn lose(&self, sandbox: &Arc<dyn Sandbox>) {
        self.slot.loss_is_known.store(true, Ordering::SeqCst);
        if locked(&self.slot.connection).take_if(|current| Arc::ptr_eq(current, sandbox)).is_some() {
            locked(&self.slot.record).handle = sandbox.facts().handle;
        }
    }

    /// Removes a sandbox that was for this run alone.
    pub async fn release(self) {
        if self.wanted.tenancy == Tenancy::Run {
            let _transition = self.slot.transition.lock().await;
            if let Err(failure) =
                Box::pin(self.engine.destroy(&self.slot, &self.backend, &self.context)).await
            {
                self.context
                    .person
                    .notice(format!("{failure} `hermes-sandbox sandboxes prune` removes it later."));
            }
        }
    }

    /// A sandbox made with other settings is never reused, and never removed unasked.
    fn outdated(&self) -> Option<(SandboxId, String)> {
        let differences = locked(&self.slot.record).differences(&self.wanted.spec);
        let is_made = matches!(self.slot.state(), SandboxState::Running | SandboxState::Stopped);
        if differences.is_empty() || !is_made || self.slot.is_host {
            return None;
        }
        let id = self.id();
        let detail = format!(
            "Sandbox {id} was made with other settings:\n  {}\nRecreating it ends what runs in it and deletes its \
             own files. To keep them, change the settings back; to recreate it without being asked, run \
             `hermes-sandbox sandboxes rm {id}`.",
            differences.join("\n  ")
        );
        Some((id, detail))
    }

    async fn open(&self) -> Result<Arc<dyn Sandbox>> {
        let Self { engine, slot, backend, context, .. } = self;
        if let Some(lost) = locked(&slot.connection).take() {
            locked(&slot.record).handle = lost.facts().handle;
        }
        let (was_running, folders) = (slot.state() == SandboxState::Running, self.wanted.folders_now());
        let sandbox = match slot.state() {
            SandboxState::Running | SandboxState::Stopped => self.resume().await?,
            SandboxState::Pending => engine.destroy(slot, backend, context).await.map(|()| None)?,
            SandboxState::Gone => None,
        };
        let has_started = !was_running || sandbox.is_none();
        let sandbox = match sandbox {
            Some(sandbox) => sandbox,
            None => self.create().await?,
        };
        let facts = sandbox.facts();
        *slot.synced.lock().await = Default::default();
        slot.loss_is_known.store(false, Ordering::SeqCst);
        let recorded = engine.sandboxes.update(slot, |record| {
            (record.handle, record.workdir, record.home) = (facts.handle, facts.workdir, facts.home);
            (record.state, record.last_used) = (SandboxState::Running, Timestamp::now());
            if has_started || record.mounted.is_empty() {
                record.mounted = folders;
            }
        });
        engine.keep(slot);
        engine.viewers.publish(Event::Changed);
        recorded?;
        Ok(locked(&slot.connection).insert(sandbox).clone())
    }

    /// `None` when it is gone and the caller can be given a new one.
    async fn resume(&self) -> Result<Option<Arc<dyn Sandbox>>> {
        let Self { engine, slot, backend, context, .. } = self;
        let Record { spec, handle, state, .. } = slot.record();
        if state == SandboxState::Stopped {
            engine.sandboxes.check_budget(context, &spec.plan)?;
        }
        if let Some(sandbox) = backend.provider.resume(context, &spec, &handle).await? {
            return Ok(Some(sandbox));
        }
        // Whatever else it had, such as a volume, goes with it; `prune` finds what this cannot remove.
        let _ = backend.provider.destroy(context, &spec.id, &handle).await;
        engine.sandboxes.update(slot, |record| record.state = SandboxState::Gone)?;
        engine.viewers.publish(Event::Changed);
        if slot.is_host || slot.loss_is_known.load(Ordering::SeqCst) {
            return Ok(None);
        }
        let loss =
            format!("Sandbox {} of `{}` is gone: it has expired or was removed.", spec.id, backend.name);
        if spec.persistent {
            return Err(Failure::gone(format!(
                "{loss} Nothing was run. Run the command again to get a new one."
            )));
        }
        context.person.notice(format!("{loss} Making a new one."));
        Ok(None)
    }

    async fn create(&self) -> Result<Arc<dyn Sandbox>> {
        let Self { engine, slot, backend, context, wanted } = self;
        engine.sandboxes.check_budget(context, &wanted.spec.plan)?;
        let mut pending =
            Record { state: SandboxState::Pending, created: Timestamp::now(), ..wanted.clone() };
        pending.spec.id = SandboxId::random();
        let spec = pending.spec.clone();
        let recorded = engine.sandboxes.update(slot, |record| *record = pending);
        // From here on an interruption leaves a pending record, which the keeper clears up.
        engine.keep(slot);
        engine.viewers.publish(Event::Changed);
        let began = Instant::now();
        let created = async { recorded.map(|()| backend.provider.create(context, &spec))?.await }.await;
        match &created {
            Ok(_) => engine.latency.note_cold_start(&backend.name, began.elapsed()),
            Err(_) => {
                // The first failure is the one to report. Anything half made has our labels, for `prune`.
                let _ = engine.sandboxes.update(slot, |record| record.state = SandboxState::Gone);
                engine.viewers.publish(Event::Changed);
            }
        }
        created
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        locked(&self.slot.record).last_used = Timestamp::now();
        self.slot.users.fetch_sub(1, Ordering::SeqCst);
    }
}
