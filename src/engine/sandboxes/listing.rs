//! The table of sandboxes: as recorded, or as their providers say that they stand.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::leftovers::{endpoint, leftover_row, ready};
use super::record::Record;
use super::slot::{Link, Slot};
use super::spend::today;
use crate::engine::{Call, Engine};
use crate::failure::Result;
use crate::protocol::SandboxRow;
use crate::provider_api::{ENDS_AT, Found, Handle, LOCATION, SandboxState, UNLISTED};

impl Engine {
    pub(in crate::engine) async fn list_sandboxes(
        self: &Arc<Self>,
        call: &Call,
        refresh: bool,
    ) -> Result<Vec<SandboxRow>> {
        self.sandboxes.require_records()?;
        let slots = self.listed();
        let mut rows: Vec<_> = slots.iter().map(|slot| self.row(&slot.record())).collect();
        let show_queues = |mut rows: Vec<SandboxRow>| {
            for (slot, row) in slots.iter().zip(&mut rows) {
                if let Some(reason) = slot.queue.reason() {
                    (row.state, row.ends_at, row.detail) = (SandboxState::Pending, None, Some(reason));
                }
            }
            rows
        };
        if !refresh {
            return Ok(show_queues(rows));
        }
        let catalog = self.last_good_catalog(&call.env).await?;
        self.adopt(&catalog);
        let backends: Vec<_> = slots.iter().map(|slot| slot.backend_in(&catalog).ok()).collect();
        // The default backend is asked for leftovers even when nothing of it is on record.
        let mut asked = ready(&catalog, catalog.default_name().ok()).await;
        asked.extend(backends.iter().flatten().cloned());
        for (backend, found) in self.survey(call, asked).await {
            for ((slot, row), own) in slots.iter().zip(&mut rows).zip(&backends) {
                if own.as_ref().is_some_and(|own| endpoint(own) == endpoint(&backend)) {
                    let found = found.iter().find(|found| found.id == row.id);
                    row.state = self.reconcile(slot, found);
                    *row = placed(row.clone(), found.map_or(&slot.record().handle, |found| &found.handle));
                }
            }
            rows.extend(
                self.leftovers(found).iter().map(|it| placed(leftover_row(&backend, it), &it.handle)),
            );
        }
        Ok(show_queues(rows))
    }

    /// How a sandbox really stands. One that was stopped behind our back is recorded so, which ends its bill.
    fn reconcile(&self, slot: &Slot, found: Option<&Found>) -> SandboxState {
        let state = found.map_or(SandboxState::Gone, |found| found.state);
        let Ok(_transition) = slot.transition.try_lock() else { return slot.state() };
        let is_unlisted = slot.record().handle.contains_key(UNLISTED);
        if slot.state() != SandboxState::Running || slot.is_in_use() || is_unlisted {
            return slot.state();
        }
        if state == SandboxState::Stopped && slot.record().spec.persistent {
            slot.lock().disconnect(Link::Closed);
            // A record that cannot be written now is put right when the sandbox is next used.
            let _ = self.sandboxes.update(slot, |record| record.state = state);
        }
        state
    }

    pub(super) fn row(&self, record: &Record) -> SandboxRow {
        let (id, plan) = (&record.spec.id, &record.spec.plan);
        let mut sessions: BTreeSet<_> = self.sessions.in_sandbox(id).into_iter().collect();
        sessions.extend(record.session());
        let row = SandboxRow {
            id: id.clone(),
            backend: record.backend.clone(),
            endpoint: plan.endpoint.clone(),
            state: record.state,
            persistent: record.spec.persistent,
            project: record.spec.project.clone(),
            mounts: plan.mounts.clone(),
            network: plan.network,
            ports: self.sandboxes.ports().into_iter().filter(|port| port.sandbox_id == *id).collect(),
            created: Some(record.created),
            last_used: Some(record.last_used),
            sessions: sessions.into_iter().filter_map(|key| key.name).collect(),
            cost_per_hour: plan.cost_per_hour,
            spend: plan.cost_per_hour.map(|_| self.sandboxes.spend(Some(id), None)),
            spend_today: plan.cost_per_hour.map(|_| self.sandboxes.spend(Some(id), Some(today()))),
            ends_at: None,
            detail: None,
        };
        placed(row, &record.handle)
    }
}

/// With what the handle of a running sandbox says of its place and its time.
fn placed(row: SandboxRow, handle: &Handle) -> SandboxRow {
    let said = |key| handle.get(key).filter(|_| row.state == SandboxState::Running);
    SandboxRow {
        ends_at: said(ENDS_AT).and_then(|end| end.parse().ok()),
        detail: said(LOCATION).cloned(),
        ..row
    }
}
