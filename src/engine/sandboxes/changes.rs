//! Brings a sandbox up to settings that have changed: as it runs, by a restart, or by asking for a new one.

use std::sync::atomic::Ordering;

use super::slot::{Connection, Slot};
use crate::engine::Engine;
use crate::failure::Result;
use crate::ids::SandboxId;
use crate::provider_api::{Context, SandboxSpec, SandboxState};
use crate::providers::Backend;

/// A sandbox whose transition lock is held, and what its caller wants of it.
pub struct Held<'a> {
    pub engine: &'a Engine,
    pub slot: &'a Slot,
    pub backend: &'a Backend,
    pub context: &'a Context,
    pub wanted: &'a SandboxSpec,
}

/// What only a restart brings in.
pub struct Change {
    reason: String,
    /// A run would otherwise work on the wrong files.
    is_urgent: bool,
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

    /// A sandbox made with other settings is never reused, and never removed unasked.
    pub fn outdated(&self) -> Option<(SandboxId, String)> {
        let differences = self.slot.lock().record.differences(self.wanted);
        if differences.is_empty() || !self.is_made() {
            return None;
        }
        let id = self.slot.id();
        let detail = format!(
            "Sandbox {id} was made with other settings:\n  {}\nRecreating it ends what runs in it and deletes its \
             own files. To keep them, change the settings back; to recreate it without being asked, run \
             `hermes-sandbox sandboxes rm {id}`.",
            differences.join("\n  ")
        );
        Some((id, detail))
    }

    pub fn pending_change(&self, connection: &Connection) -> Option<Change> {
        let replaced = self.slot.lock().record.replaced_mounts();
        if let Some(folder) = replaced.iter().find(|path| path.is_dir()) {
            return Some(Change {
                reason: format!("{} is another folder now.", folder.display()),
                is_urgent: true,
            });
        }
        let file = replaced.first().map(|file| format!("{} is another file now.", file.display()));
        let reason = file.or_else(|| connection.sandbox.restart_reason(&self.context.settings))?;
        Some(Change { reason, is_urgent: false })
    }

    /// Stops it, unless the change can wait and a stop would lose something. Returns whether it did.
    pub async fn stop_for(
        &self,
        Change { reason, is_urgent }: &Change,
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
