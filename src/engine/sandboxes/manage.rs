//! Listing, stopping and removing sandboxes. Only what our labels show to be ours is ever removed.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;

use super::Slot;
use super::record::{Record, Tenancy};
use super::spend::today;
use crate::config::Overrides;
use crate::engine::sessions::SessionKey;
use crate::engine::{Call, Engine, locked};
use crate::failure::{Failure, FailureKind, Result};
use crate::protocol::{Event, Reply, SandboxRow};
use crate::provider::{Context, Found, Readiness, SandboxState, UNLISTED};
use crate::providers::{Backend, Catalog};
use crate::text::visible;

impl Slot {
    /// Settings that reach this sandbox: the caller's if they lead to the same endpoint, else the last ones used.
    pub(super) fn backend_in(&self, catalog: &Catalog) -> Result<Backend> {
        let record = self.record();
        let reaches_it = |backend: &Backend| {
            let plan = backend.provider.plan(&backend.settings, None);
            backend.description.name == record.provider
                && plan.is_ok_and(|plan| plan.endpoint == record.spec.plan.endpoint)
        };
        let named = [&record.backend, &record.provider].map(|name| catalog.backend(name, &Overrides::new()));
        named.into_iter().flatten().find(reaches_it).or_else(|| locked(&self.backend).clone()).ok_or_else(
            || {
                Failure::needs_setup(format!(
                    "Sandbox {} is at {}, where `{}` no longer leads. Put its settings back, then try again.",
                    record.spec.id, record.spec.plan.endpoint, record.backend
                ))
            },
        )
    }
}

impl Engine {
    pub(in crate::engine) async fn list_sandboxes(
        self: &Arc<Self>,
        call: &Call,
        refresh: bool,
    ) -> Result<Vec<SandboxRow>> {
        self.sandboxes.require_records()?;
        let slots = self.listed();
        let mut rows: Vec<_> = slots.iter().map(|slot| self.row(&slot.record())).collect();
        if !refresh {
            return Ok(rows);
        }
        let catalog = self.last_good_catalog(&call.env).await?;
        self.adopt(&catalog);
        let backends: Vec<_> = slots.iter().map(|slot| slot.backend_in(&catalog).ok()).collect();
        // The default backend is asked for leftovers even when nothing of it is on record.
        let mut asked = ready(&catalog, catalog.chosen_default().ok().flatten()).await;
        asked.extend(backends.iter().flatten().cloned());
        for (backend, found) in self.survey(call, asked.into_iter()).await {
            for ((slot, row), own) in slots.iter().zip(&mut rows).zip(&backends) {
                if own.as_ref().is_some_and(|own| endpoint(own) == endpoint(&backend)) {
                    row.state = self.reconcile(slot, found.iter().find(|found| found.id == row.id));
                }
            }
            rows.extend(self.leftovers(found).iter().map(|found| leftover_row(&backend, found)));
        }
        Ok(rows)
    }

    pub(in crate::engine) async fn stop_sandbox(
        self: &Arc<Self>,
        call: &Arc<Call>,
        id: &str,
    ) -> Result<SandboxRow> {
        let slot = self.named(id)?.ok_or_else(|| unknown(id))?;
        let backend = slot.backend_in(&self.last_good_catalog(&call.env).await?)?;
        let _transition = slot.transition.lock().await;
        self.stop(&slot, &backend, &self.context(call, &backend, None)).await?;
        self.viewers.publish(Event::Changed);
        Ok(self.row(&slot.record()))
    }

    pub(in crate::engine) async fn remove_sandbox(
        self: &Arc<Self>,
        call: &Arc<Call>,
        id: &str,
    ) -> Result<SandboxRow> {
        let catalog = self.last_good_catalog(&call.env).await?;
        let Some(slot) = self.named(id)? else {
            let removed = self.remove_leftovers(call, &catalog, Some(id)).await;
            return removed.into_iter().next().ok_or_else(|| unknown(id));
        };
        self.remove(call, &catalog, &slot, |_| true).await?.ok_or_else(|| unknown(id))
    }

    pub(in crate::engine) async fn prune(
        self: &Arc<Self>,
        call: &Arc<Call>,
        all: bool,
    ) -> Result<Vec<SandboxRow>> {
        self.sandboxes.require_records()?;
        let catalog = &self.last_good_catalog(&call.env).await?;
        let prune_one = |slot: Arc<Slot>| async move {
            let record = slot.record();
            let is_kept = record.spec.persistent && record.state != SandboxState::Pending && !all;
            if is_kept || !is_meant(call, catalog, &record.backend) {
                return Ok(None);
            }
            if !all {
                let backend = slot.backend_in(catalog)?;
                let _transition = slot.transition.lock().await;
                if self.has_background_jobs(&slot, &backend, &self.unattended(&backend)).await? {
                    return Ok(None);
                }
            }
            self.remove(call, catalog, &slot, |slot| !slot.is_in_use()).await
        };
        let results =
            join_all(self.listed().into_iter().filter(|slot| !slot.is_in_use()).map(prune_one)).await;
        let leftovers = self.remove_leftovers(call, catalog, None).await;
        let removed = results.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(removed.into_iter().flatten().chain(leftovers).collect())
    }

    pub(in crate::engine) async fn remove_session_sandboxes(
        self: &Arc<Self>,
        call: &Arc<Call>,
        catalog: &Catalog,
        key: &SessionKey,
    ) -> Result<()> {
        for slot in self.listed().iter().filter(|slot| slot.record().session().as_ref() == Some(key)) {
            self.remove(call, catalog, slot, |_| true).await?;
        }
        Ok(())
    }

    /// The sessions that have a sandbox of their own, which may be older than this daemon.
    pub(in crate::engine) fn sessions_with_sandboxes(&self) -> Vec<SessionKey> {
        self.listed().iter().filter_map(|slot| slot.record().session()).collect()
    }

    pub(in crate::engine) async fn stop_all_sandboxes(&self) {
        let stop_one = |slot: Arc<Slot>| async move {
            let _transition = slot.transition.lock().await;
            let Some(backend) = locked(&slot.backend).clone() else { return };
            if let Err(failure) = self.stop(&slot, &backend, &self.unattended(&backend)).await {
                crate::engine::log(&format!("Could not stop sandbox {}: {failure}", slot.record().spec.id));
            }
        };
        join_all(self.sandboxes.existing().into_iter().map(stop_one)).await;
    }

    /// Stops a persistent sandbox, and removes any other. The caller holds its transition lock.
    pub(super) async fn stop(&self, slot: &Slot, backend: &Backend, context: &Context) -> Result<()> {
        let Record { spec, state, .. } = slot.record();
        match state {
            SandboxState::Stopped | SandboxState::Gone => return Ok(()),
            SandboxState::Running if spec.persistent => {}
            _ => return self.destroy(slot, backend, context).await,
        }
        let handle = slot.connected().map_or_else(|| slot.record().handle, |sandbox| sandbox.facts().handle);
        let handle = match backend.provider.stop(context, &spec, &handle).await {
            // Whether anything of it is left shows when it is next wanted.
            Err(failure) if failure.kind == FailureKind::Gone => handle,
            stopped => stopped?,
        };
        *locked(&slot.connection) = None;
        self.sandboxes.update(slot, |record| (record.state, record.handle) = (SandboxState::Stopped, handle))
    }

    /// The caller holds its transition lock.
    pub(super) async fn destroy(&self, slot: &Slot, backend: &Backend, context: &Context) -> Result<()> {
        let Record { spec, state, handle, .. } = slot.record();
        let handle = match state {
            SandboxState::Gone => return Ok(()),
            // Its making was cut short, so only its labels can lead to it.
            SandboxState::Pending => {
                let found = backend.provider.find(context).await?;
                found.into_iter().find(|found| found.id == spec.id).map(|found| found.handle)
            }
            _ => Some(slot.connected().map_or(handle, |sandbox| sandbox.facts().handle)),
        };
        if let Some(handle) = handle {
            backend.provider.destroy(context, &spec.id, &handle).await?;
        }
        *locked(&slot.connection) = None;
        self.sandboxes.update(slot, |record| record.state = SandboxState::Gone)?;
        self.viewers.publish(Event::Changed);
        Ok(())
    }

    /// Removes the sandbox and closes its sessions, if `still_meant` holds once nothing else is being done to it.
    async fn remove(
        self: &Arc<Self>,
        call: &Arc<Call>,
        catalog: &Catalog,
        slot: &Slot,
        still_meant: fn(&Slot) -> bool,
    ) -> Result<Option<SandboxRow>> {
        let backend = slot.backend_in(catalog)?;
        let _transition = slot.transition.lock().await;
        if !still_meant(slot) {
            return Ok(None);
        }
        self.destroy(slot, &backend, &self.context(call, &backend, None)).await?;
        let row = self.row(&slot.record());
        self.sessions.in_sandbox(&row.id).iter().for_each(|key| self.forget_session(key));
        Ok(Some(row))
    }

    /// Removes, at every endpoint that is set up, what has our labels but no record.
    async fn remove_leftovers(&self, call: &Call, catalog: &Catalog, only: Option<&str>) -> Vec<SandboxRow> {
        let mut removed = Vec::new();
        for (backend, found) in self
            .survey(
                call,
                ready(
                    catalog,
                    catalog
                        .names()
                        .into_iter()
                        .filter(|name| is_meant(call, catalog, name))
                        .collect::<Vec<_>>(),
                )
                .await
                .into_iter(),
            )
            .await
        {
            for found in self.leftovers(found).iter().filter(|found| only.is_none_or(|id| *found.id == *id)) {
                match backend.provider.destroy(&self.unattended(&backend), &found.id, &found.handle).await {
                    Ok(()) => removed
                        .push(SandboxRow { state: SandboxState::Gone, ..leftover_row(&backend, found) }),
                    Err(failure) => {
                        call.reply(Reply::Notice(format!("Could not remove {}: {failure}", found.id)))
                    }
                }
            }
        }
        removed
    }

    /// Asks each endpoint once what it has of ours. One that cannot say is reported and left out.
    async fn survey(
        &self,
        call: &Call,
        backends: impl Iterator<Item = Backend>,
    ) -> Vec<(Backend, Vec<Found>)> {
        let mut seen = BTreeSet::new();
        let asked = backends.filter(|backend| seen.insert(endpoint(backend))).map(|backend| async move {
            let found = backend.provider.find(&self.unattended(&backend)).await;
            let unheard =
                |failure| call.reply(Reply::Notice(format!("Could not ask `{}`: {failure}", backend.name)));
            found.map_err(unheard).ok().map(|found| (backend, found))
        });
        join_all(asked).await.into_iter().flatten().collect()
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
            let handle = locked(&slot.connection)
                .take()
                .map_or_else(|| slot.record().handle, |lost| lost.facts().handle);
            // A record that cannot be written now is put right when the sandbox is next used.
            let _ = self.sandboxes.update(slot, |record| (record.state, record.handle) = (state, handle));
        }
        state
    }

    fn leftovers(&self, mut found: Vec<Found>) -> Vec<Found> {
        // Read from the file, as a retiring daemon may still be making sandboxes of its own.
        let Ok(book) = self.sandboxes.store.read() else { return Vec::new() };
        found.retain(|found| !book.sandboxes.iter().any(|record| record.spec.id == found.id));
        found
    }

    fn listed(&self) -> Vec<Arc<Slot>> {
        self.sandboxes.existing().into_iter().filter(|slot| !slot.is_host).collect()
    }

    fn named(&self, id: &str) -> Result<Option<Arc<Slot>>> {
        self.sandboxes.require_records()?;
        let mut slots = self.listed();
        slots.retain(|slot| !id.is_empty() && locked(&slot.record).spec.id.starts_with(id));
        if slots.len() > 1 {
            return Err(Failure::new(format!(
                "Several sandboxes start with `{}`. Give more of the id.",
                visible(id)
            )));
        }
        Ok(slots.pop())
    }

    fn row(&self, record: &Record) -> SandboxRow {
        let (id, plan) = (&record.spec.id, &record.spec.plan);
        let mut sessions: BTreeSet<_> = self.sessions.in_sandbox(id).into_iter().collect();
        sessions.extend(record.session());
        SandboxRow {
            id: id.clone(),
            backend: record.backend.clone(),
            endpoint: plan.endpoint.clone(),
            state: record.state,
            persistent: record.spec.persistent,
            project: record.spec.project.clone(),
            mounts: plan.mounts.clone(),
            network: plan.network,
            created: Some(record.created),
            last_used: Some(record.last_used),
            sessions: sessions.into_iter().filter_map(|key| key.name).collect(),
            cost_per_hour: plan.cost_per_hour,
            spend: plan.cost_per_hour.map(|_| self.sandboxes.spend(Some(id), None)),
            spend_today: plan.cost_per_hour.map(|_| self.sandboxes.spend(Some(id), Some(today()))),
        }
    }
}

impl Record {
    fn session(&self) -> Option<SessionKey> {
        let Tenancy::Session(name) = &self.tenancy else { return None };
        Some(SessionKey {
            backend: self.backend.clone(),
            project: self.spec.project.clone(),
            name: Some(name.clone()),
        })
    }
}

/// A caller that has named a backend removes nothing of another's.
fn is_meant(call: &Call, catalog: &Catalog, backend: &str) -> bool {
    call.caller.default_backend.as_ref().is_none_or(|named| catalog.canonical(named) == backend)
}

/// Those of `names` that are set up and have sandboxes of their own.
async fn ready(catalog: &Catalog, names: impl IntoIterator<Item = String>) -> Vec<Backend> {
    let backends = names.into_iter().filter_map(|name| catalog.backend(&name, &Overrides::new()).ok());
    let probed = backends.filter(|backend| !backend.description.is_host()).map(|backend| async {
        (backend.provider.probe(&backend.settings).await.state == Readiness::Ready).then_some(backend)
    });
    join_all(probed).await.into_iter().flatten().collect()
}

fn endpoint(backend: &Backend) -> (String, String) {
    let plan = backend.provider.plan(&backend.settings, None).unwrap_or_default();
    (backend.description.name.clone(), plan.endpoint)
}

fn leftover_row(backend: &Backend, found: &Found) -> SandboxRow {
    SandboxRow {
        id: found.id.clone(),
        backend: backend.name.clone(),
        endpoint: endpoint(backend).1,
        state: found.state,
        persistent: false,
        project: None,
        mounts: Vec::new(),
        network: true,
        created: None,
        last_used: None,
        sessions: Vec::new(),
        cost_per_hour: None,
        spend: None,
        spend_today: None,
    }
}

fn unknown(id: &str) -> Failure {
    Failure::new(format!("There is no sandbox `{}`. See `hermes-sandbox sandboxes list`.", visible(id)))
}
