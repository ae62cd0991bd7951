//! Brings a sandbox up to settings that have changed: as it runs, by a restart, or by asking for a new one.

use std::sync::atomic::Ordering;

use super::slot::{Connection, Slot};
use crate::engine::Engine;
use crate::failure::Result;
use crate::ids::SandboxId;
use crate::provider_api::{Context, Restart, SandboxSpec, SandboxState};
use crate::providers::Backend;

/// A sandbox whose transition lock is held, and what its caller wants of it.
pub struct Held<'a> {
    pub engine: &'a Engine,
    pub slot: &'a Slot,
    pub backend: &'a Backend,
    pub context: &'a Context,
    pub wanted: &'a SandboxSpec,
}

impl Held<'_> {
    fn is_made(&self) -> bool {
        matches!(self.slot.state(), SandboxState::Running | SandboxState::Stopped) && !self.slot.is_host
    }

    pub fn needs_adjusting(&self) -> bool {
        let has_news = self.slot.connected().is_none_or(|connection| connection.sandbox.take_news());
        self.is_made() && (has_news || self.slot.lock().record.spec.plan.shape != self.wanted.plan.shape)
    }

    pub async fn adjust(&self) -> Result<()> {
        let spec = self.slot.record().spec;
        let handle = self.slot.lock().handle();
        let shape = self.backend.provider.adjust(self.context, &spec, &handle).await?;
        if shape == spec.plan.shape {
            return Ok(());
        }
        self.engine.sandboxes.update(self.slot, |record| record.spec.plan.shape = shape)
    }

    /// Records the mounts and the network that it will have once it has been refreshed or woken.
    pub fn note_live_mounts(&self) -> Result<()> {
        let plan = &self.wanted.plan;
        if !plan.has_live_mounts || !self.is_made() || self.slot.lock().record.spec.plan == *plan {
            return Ok(());
        }
        self.engine.sandboxes.update(self.slot, |record| record.spec.plan.clone_from(plan))
    }

    /// A sandbox made with other settings is never reused, and never removed unasked.
    pub fn outdated(&self) -> Option<(SandboxId, String)> {
        let differences = self.slot.lock().record.differences(self.wanted);
        if differences.is_empty() || !self.is_made() {
            return None;
        }
        let id = self.slot.id();
        let keeping =
            match self.backend.description.changes_when_stopped && self.slot.lock().record.spec.persistent {
                true => format!("run `hermes-sandbox sandboxes stop {id}` first"),
                false => "change the settings back".into(),
            };
        let detail = format!(
            "Sandbox {id} was made with other settings:\n  {}\nRecreating it ends what runs in it and deletes its \
             own files. To keep them, {keeping}; to recreate it without being asked, run \
             `hermes-sandbox sandboxes rm {id}`.",
            differences.join("\n  ")
        );
        Some((id, detail))
    }

    /// Brings in what it can take as it runs, and gives what needs a restart.
    pub async fn refresh(&self, connection: &Connection) -> Result<Option<Restart>> {
        let replaced = self.slot.lock().record.replaced_mounts();
        if let Some(folder) = replaced.iter().find(|path| path.is_dir()) {
            let reason = format!("{} is another folder now.", folder.display());
            return Ok(Some(Restart { reason, is_urgent: true }));
        }
        let file = replaced.first().map(|file| format!("{} is another file now.", file.display()));
        let own = connection.sandbox.refresh(self.context, self.wanted).await?;
        Ok(own.or(file.map(|reason| Restart { reason, is_urgent: false })))
    }

    /// Stops it, unless the change can wait and a stop would lose something. Returns whether it did.
    pub async fn stop_for(
        &self,
        Restart { reason, is_urgent }: &Restart,
        connection: &Connection,
    ) -> Result<bool> {
        let Self { engine, slot, backend, context, wanted } = *self;
        let is_shared = slot.lock().users > 1;
        if !is_urgent
            && (is_shared || !wanted.persistent || engine.has_background_jobs(slot, backend, context).await?)
        {
            if !connection.awaits_restart.swap(true, Ordering::Relaxed) {
                context
                    .person
                    .notice(format!("{reason} The sandbox is in use, so that waits for its next start."));
            }
            return Ok(false);
        }
        context.person.notice(format!("{reason} Restarting the sandbox, which keeps its files."));
        engine.suspend(slot, backend, context).await.map(|()| true)
    }
}
