//! Stopping and removing the sandboxes that are on record.

use std::sync::Arc;

use futures_util::future::join_all;

use super::leftovers::is_meant;
use super::record::Record;
use super::slot::{Link, Slot};
use crate::config::Overrides;
use crate::engine::sessions::SessionKey;
use crate::engine::sync::Leaving;
use crate::engine::{Call, Engine};
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::protocol::{Event, Reply, SandboxRow};
use crate::provider_api::{Context, SandboxState};
use crate::providers::{Backend, Catalog};
use crate::text::visible;

impl Slot {
    async fn take_back_credentials(&self, leaving: Leaving<'_>) {
        let connection = self.connected();
        leaving.take_back_credentials(connection.as_ref().map(|open| (&*open.executor, &open.synced))).await;
    }

    /// Settings that reach this sandbox: the caller's if they lead to the same endpoint, else the last ones used.
    pub(super) fn backend_in(&self, catalog: &Catalog) -> Result<Backend> {
        let record = self.record();
        let reaches_it = |backend: &Backend| {
            let plan = backend.provider.plan(&backend.settings, None);
            backend.description.name == record.provider
                && plan.is_ok_and(|plan| plan.endpoint == record.spec.plan.endpoint)
        };
        let named = [&record.backend, &record.provider].map(|name| catalog.backend(name, &Overrides::new()));
        named.into_iter().flatten().find(reaches_it).or_else(|| self.lock().backend.clone()).ok_or_else(
            || {
                failure!(
                    NeedsSetup,
                    "Sandbox {} is at {}, where `{}` no longer leads. Put its settings back, then try again.",
                    record.spec.id,
                    record.spec.plan.endpoint,
                    record.backend
                )
            },
        )
    }
}

impl Engine {
    pub(in crate::engine) async fn stop_sandbox(&self, call: &Arc<Call>, id: &str) -> Result<SandboxRow> {
        let slot = self.named(id)?.ok_or_else(|| unknown(id))?;
        let backend = slot.backend_in(&self.last_good_catalog(&call.env).await?)?;
        slot.queue.give_up();
        let _transition = slot.transition.lock().await;
        self.stop(&slot, &backend, &self.context(call, &backend, None)).await?;
        self.viewers.publish(Event::Changed);
        Ok(self.row(&slot.record()))
    }

    pub(in crate::engine) async fn remove_sandbox(&self, call: &Arc<Call>, id: &str) -> Result<SandboxRow> {
        let catalog = self.last_good_catalog(&call.env).await?;
        let Some(slot) = self.named(id)? else {
            let removed = self.remove_leftovers(call, &catalog, |found| *found.id == *id).await;
            return removed.into_iter().next().ok_or_else(|| unknown(id));
        };
        self.remove(call, &catalog, &slot, |_| true).await?.ok_or_else(|| unknown(id))
    }

    pub(in crate::engine) async fn prune(&self, call: &Arc<Call>, all: bool) -> Result<Vec<SandboxRow>> {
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
        let leftovers = self.remove_leftovers(call, catalog, |found| {
            let is_removed = all || found.is_disposable;
            if !is_removed {
                let id = &found.id;
                call.reply(Reply::Notice(format!("Kept {id}, which has no record and may hold files. --all or `sandboxes rm {id}` removes it.")));
            }
            is_removed
        }).await;
        let removed = results.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(removed.into_iter().flatten().chain(leftovers).collect())
    }

    pub(in crate::engine) async fn remove_session_sandboxes(
        &self,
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
            let Some(backend) = slot.lock().backend.clone() else { return };
            if let Err(failure) = self.stop(&slot, &backend, &self.unattended(&backend)).await {
                tracing::warn!("Could not stop sandbox {}: {failure}", slot.id());
            }
        };
        join_all(self.sandboxes.existing().into_iter().map(stop_one)).await;
    }

    /// Stops a persistent sandbox, and removes any other. The caller holds its transition lock.
    pub(super) async fn stop(&self, slot: &Slot, backend: &Backend, context: &Context) -> Result<()> {
        let Record { spec, state, .. } = slot.record();
        match state {
            SandboxState::Stopped if spec.persistent => self.abandon_waking(slot, backend, context).await,
            SandboxState::Running if spec.persistent => self.suspend(slot, backend, context).await,
            _ => self.destroy(slot, backend, context).await,
        }
    }

    /// The caller holds its transition lock.
    pub(super) async fn abandon_waking(
        &self,
        slot: &Slot,
        backend: &Backend,
        context: &Context,
    ) -> Result<()> {
        let Record { spec, handle, state, .. } = slot.record();
        if state == SandboxState::Stopped && slot.lock().is_half_woken {
            backend.provider.abandon_waking(context, &spec, &handle).await?;
        }
        slot.lock().is_half_woken = false;
        Ok(())
    }

    /// Ends its processes and keeps its files. The caller holds its transition lock.
    pub(super) async fn suspend(&self, slot: &Slot, backend: &Backend, context: &Context) -> Result<()> {
        let spec = slot.record().spec;
        self.jobs.kill_in(&slot.id()).await;
        let handle = slot.lock().handle();
        slot.take_back_credentials(Leaving {
            backend,
            context,
            spec: &spec,
            handle: &handle,
            is_for_good: false,
        })
        .await;
        let handle = match backend.provider.stop(context, &spec, &handle).await {
            // Whether anything of it is left shows when it is next wanted.
            Err(failure) if failure.kind == FailureKind::Gone => handle,
            stopped => stopped?,
        };
        slot.lock().link = Link::Closed;
        self.sandboxes.update(slot, |record| (record.state, record.handle) = (SandboxState::Stopped, handle))
    }

    /// The caller holds its transition lock.
    pub(super) async fn destroy(&self, slot: &Slot, backend: &Backend, context: &Context) -> Result<()> {
        let Record { spec, state, .. } = slot.record();
        self.jobs.kill_in(&slot.id()).await;
        let handle = match state {
            SandboxState::Gone => return Ok(()),
            // Its making was cut short, so only its labels can lead to it.
            SandboxState::Pending => {
                let found = backend.provider.find(context).await?;
                found.into_iter().find(|found| found.id == spec.id).map(|found| found.handle)
            }
            _ => Some(slot.lock().handle()),
        };
        if let Some(handle) = handle {
            slot.take_back_credentials(Leaving {
                backend,
                context,
                spec: &spec,
                handle: &handle,
                is_for_good: true,
            })
            .await;
            backend.provider.destroy(context, &spec.id, &handle).await?;
        }
        slot.lock().link = Link::Closed;
        self.sandboxes.update(slot, |record| record.state = SandboxState::Gone)?;
        self.viewers.publish(Event::Changed);
        Ok(())
    }

    /// Removes the sandbox and closes its sessions, if `still_meant` holds once nothing else is being done to it.
    async fn remove(
        &self,
        call: &Arc<Call>,
        catalog: &Catalog,
        slot: &Slot,
        still_meant: fn(&Slot) -> bool,
    ) -> Result<Option<SandboxRow>> {
        let backend = slot.backend_in(catalog)?;
        if still_meant(slot) {
            slot.queue.give_up();
        }
        let _transition = slot.transition.lock().await;
        if !still_meant(slot) {
            return Ok(None);
        }
        self.destroy(slot, &backend, &self.context(call, &backend, None)).await?;
        let row = self.row(&slot.record());
        self.sessions.in_sandbox(&row.id).iter().for_each(|key| self.forget_session(key));
        Ok(Some(row))
    }

    pub(super) fn listed(&self) -> Vec<Arc<Slot>> {
        self.sandboxes.existing().into_iter().filter(|slot| !slot.is_host).collect()
    }

    fn named(&self, id: &str) -> Result<Option<Arc<Slot>>> {
        self.sandboxes.require_records()?;
        let mut slots = self.listed();
        slots.retain(|slot| !id.is_empty() && slot.lock().record.spec.id.starts_with(id));
        if slots.len() > 1 {
            bail!("Several sandboxes start with `{}`. Give more of the id.", visible(id));
        }
        Ok(slots.pop())
    }
}

fn unknown(id: &str) -> Failure {
    failure!("There is no sandbox `{}`. See `hermes-sandbox sandboxes list`.", visible(id))
}
