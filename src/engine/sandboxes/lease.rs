//! A run's hold on its sandbox, which it finds, wakes or makes. A held sandbox is never idle.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::changes::Held;
use super::omissions;
use super::queue::Place;
use super::record::{Record, Tenancy};
use super::slot::{Connection, Link, Slot};
use crate::egress::Gateway;
use crate::engine::copy::SandboxFiles;
use crate::engine::project::mirrored;
use crate::engine::route::{Facts, Route, absolute};
use crate::engine::{Engine, locked};
use crate::executor::{self, ExecRequest, Io};
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::ids::SandboxId;
use crate::protocol::Event;
use crate::provider_api::{Command, Context, Found, Resumed, Sandbox, SandboxState, Transport, UNFINISHED};
use crate::providers::Backend;

pub struct Lease {
    engine: Arc<Engine>,
    slot: Arc<Slot>,
    backend: Backend,
    context: Context,
    /// What would be made now.
    wanted: Record,
    left_out: Vec<String>,
}

impl Engine {
    pub(in crate::engine) fn lease(self: &Arc<Self>, route: &Route, context: &Context) -> Result<Lease> {
        if !route.backend.description.is_host() {
            self.sandboxes.require_records()?;
        }
        Ok(Lease {
            engine: self.clone(),
            slot: self.sandboxes.take_slot(route),
            backend: route.backend.clone(),
            context: context.clone(),
            wanted: Record::unmade(route),
            left_out: route.placement.left_out.clone(),
        })
    }

    /// Starts an executor in a running sandbox.
    pub(super) async fn connect(
        &self,
        slot: &Slot,
        sandbox: Arc<dyn Sandbox>,
        context: &Context,
    ) -> Result<Arc<Connection>> {
        let (executor, fallback) = match executor::connect(sandbox.clone(), context).await {
            Err(failure) if failure.kind == FailureKind::Gone => return Err(sandbox.explain(failure).await),
            connected => connected?,
        };
        let (greeting, Record { backend, spec, .. }) = (executor.greeting(), slot.record());
        let has_helper = fallback.is_none();
        locked(&self.sandboxes.fallbacks).insert(backend, fallback);
        let chosen = sandbox.workdir(&context.settings)?.map(|path| absolute(&path, "/", &greeting.home));
        if let Some(path) =
            chosen.as_ref().filter(|_| matches!(sandbox.transport(), Transport::Api | Transport::Command))
        {
            let making = ExecRequest::new(Command::Argv(["mkdir", "-p", path].map(String::from).into()));
            if executor.exec(context, making, Io::default()).await?.exit_code != 0 {
                bail!("Could not make {path} in the sandbox. Change the setting `cwd`.");
            }
        }
        let files = SandboxFiles { executor: &*executor, context };
        let provider = slot.lock().backend.as_ref().map(|it| it.description.clone()).unwrap_or_default();
        let (workdir, mirror) = match spec.project.as_deref().filter(|_| spec.plan.is_mirrored) {
            Some(project) => {
                Box::pin(mirrored::open(project, &spec.id, &*sandbox, &provider, &self.holds, files)).await?
            }
            None => (chosen.unwrap_or_else(|| greeting.directory.clone()), None),
        };
        let mut facts = Facts::new(&spec.plan, spec.project.as_deref(), workdir, greeting.home.clone());
        facts.mounts.extend(mirrored::own_folders(&provider, files).await?);
        let (warn, warned) = tokio::sync::mpsc::channel(1);
        let (synced, warnings) = (Default::default(), (warn, warned.into()));
        Ok(Arc::new(Connection {
            sandbox,
            executor,
            has_helper,
            facts,
            mirror: mirror.map(Arc::new),
            synced,
            warnings,
            awaits_restart: false.into(),
        }))
    }
}

impl Lease {
    pub fn id(&self) -> SandboxId {
        self.slot.id()
    }

    pub fn gateway(&self) -> Arc<Gateway> {
        self.slot.lock().gateway.clone()
    }

    /// Lets the sandbox rest, unless it has an operation or a job by then.
    pub fn idle_check(&self) -> impl FnOnce() + use<> {
        let (engine, slot) = (self.engine.clone(), self.slot.clone());
        move || {
            let has_jobs = !engine.jobs.running_in(&slot.id()).is_empty();
            // Held, so that no operation begins meanwhile.
            let state = slot.lock();
            if let (0, false, Link::Open(connection)) = (state.users, has_jobs, &state.link) {
                connection.sandbox.rest();
            }
        }
    }

    pub async fn connect(&self, stop: &CancellationToken) -> Result<Arc<Connection>> {
        let Self { engine, slot, backend, context, wanted, .. } = self;
        let held = Held { engine, slot, backend, context, wanted: &wanted.spec };
        let connecting = async {
            let _transition = loop {
                let transition = self.slot.transition.lock().await;
                held.note_live_mounts()?;
                if held.needs_adjusting() {
                    Box::pin(held.adjust()).await?;
                }
                let Some((id, detail)) = held.outdated() else { break transition };
                // Others may use, stop or remove it while the person thinks.
                drop(transition);
                self.context.person.confirm("Recreate this sandbox?", &detail).await?;
                let _transition = self.slot.transition.lock().await;
                if self.id() == id {
                    Box::pin(self.engine.destroy(&self.slot, &self.backend, &self.context)).await?;
                }
            };
            self.slot.lock().backend = Some(self.backend.clone());
            let connection = match self.slot.connected() {
                Some(connection) => connection,
                // Boxed, as it is large and a warm run never gets here.
                None => Box::pin(self.open()).await?,
            };
            match held.refresh(&connection).await? {
                Some(change) if Box::pin(held.stop_for(&change, &connection)).await? => {
                    Box::pin(self.open()).await
                }
                _ => Ok(connection),
            }
        };
        let connecting = slot.queue.attend(&*context.person, connecting);
        stop.run_until_cancelled(connecting).await.unwrap_or_else(|| Err(failure!("Interrupted.")))
    }

    /// Gives up a connection that `failure` shows to be lost, so that the next run finds the sandbox anew.
    /// Gives the failure, with its cause if that can be found.
    pub async fn check(&self, connection: &Arc<Connection>, failure: Failure) -> Failure {
        if failure.kind != FailureKind::Gone {
            return failure;
        }
        if let mut state = self.slot.lock()
            && state.is_open(connection)
        {
            state.disconnect(Link::Lost);
        }
        connection.sandbox.explain(failure).await
    }

    /// Removes a sandbox that was for this run alone.
    pub async fn release(self) {
        let Self { engine, slot, backend, context, wanted, .. } = &self;
        if wanted.tenancy == Tenancy::Run {
            let _transition = slot.transition.lock().await;
            if let Err(failure) = Box::pin(engine.destroy(slot, backend, context)).await {
                context
                    .person
                    .notice(format!("{failure} `hermes-sandbox sandboxes prune` removes it later."));
            }
        }
    }

    async fn open(&self) -> Result<Arc<Connection>> {
        let Self { engine, slot, backend, context, .. } = self;
        let was_told = matches!(slot.lock().link, Link::Lost);
        slot.lock().disconnect(if was_told { Link::Lost } else { Link::Closed });
        let was_running = slot.state() == SandboxState::Running;
        let (inodes, new_inodes) = (slot.record().inodes_now(), self.wanted.inodes_now());
        let found = match slot.state() {
            SandboxState::Running | SandboxState::Stopped => self.resume(was_told).await?,
            SandboxState::Pending => self.take_up_pending().await?,
            SandboxState::Gone => None,
        };
        let began = Instant::now();
        let (is_new, sandbox) = match found {
            Some(sandbox) => (false, sandbox),
            None => (true, self.create().await?),
        };
        let connected = engine.connect(slot, sandbox.clone(), context).await;
        if connected.is_ok() && is_new {
            engine.latency.note_cold_start(&backend.name, began.elapsed());
        }
        if connected.is_err() && is_new {
            // The first failure is the one to report. What cannot be removed now has our labels, for `prune`.
            let _ = backend.provider.destroy(context, &slot.record().spec.id, &sandbox.handle()).await;
            let _ = engine.sandboxes.update(slot, |record| record.state = SandboxState::Gone);
        } else {
            // It runs, and may be billed, even if it could not be reached.
            let recorded = engine.sandboxes.update(slot, |record| {
                (record.handle, record.state, record.last_used) =
                    (sandbox.handle(), SandboxState::Running, Timestamp::now());
                if let Ok(connection) = &connected {
                    (record.workdir, record.home) =
                        (connection.facts.workdir.clone(), connection.facts.home.clone());
                }
                if is_new || !was_running || record.mounted.is_empty() {
                    record.mounted = if is_new { new_inodes } else { inodes };
                }
            });
            engine.keep(slot);
            recorded?;
        }
        engine.viewers.publish(Event::Changed);
        let connection = connected?;
        slot.lock().link = Link::Open(connection.clone());
        if !slot.is_host {
            let omissions = omissions::of(backend, &slot.record(), &self.wanted)?;
            self.left_out.iter().cloned().chain(omissions).for_each(|text| context.person.notice(text));
        }
        Ok(connection)
    }

    /// An earlier caller left while it was being made. One that is queued or running is worth waiting for.
    async fn take_up_pending(&self) -> Resumed {
        let Self { engine, slot, backend, context, wanted, .. } = self;
        let record = slot.record();
        let is_usable = |found: &Found| {
            found.id == record.spec.id && matches!(found.state, SandboxState::Pending | SandboxState::Running)
        };
        let found = backend.provider.find(context).await?.into_iter().find(is_usable);
        if let Some(mut found) = found.filter(|_| record.differences(&wanted.spec).is_empty()) {
            found.handle.insert(UNFINISHED.into(), String::new());
            if let Some(sandbox) = backend.provider.resume(context, &record.spec, &found.handle).await? {
                return Ok(Some(sandbox));
            }
        }
        engine.destroy(slot, backend, context).await.map(|()| None)
    }

    /// `None` when it is gone and the caller can be given a new one.
    async fn resume(&self, was_told: bool) -> Resumed {
        let Self { engine, slot, backend, context, .. } = self;
        let Record { spec, handle, state, .. } = slot.record();
        if state == SandboxState::Stopped {
            engine.sandboxes.check_budget(context, &spec.plan)?;
        }
        let (queued, _place) = self.join_queue();
        slot.lock().is_half_woken = state == SandboxState::Stopped;
        let resumed = backend.provider.resume(&queued, &spec, &handle).await;
        slot.lock().is_half_woken = false;
        if let Some(sandbox) = resumed? {
            return Ok(Some(sandbox));
        }
        // Whatever else it had, such as a volume, goes with it; `prune` finds what this cannot remove.
        let _ = backend.provider.destroy(context, &spec.id, &handle).await;
        engine.sandboxes.update(slot, |record| record.state = SandboxState::Gone)?;
        engine.viewers.publish(Event::Changed);
        if slot.is_host || was_told {
            return Ok(None);
        }
        let loss =
            format!("Sandbox {} of `{}` is gone: it has expired or was removed.", spec.id, backend.name);
        // All that a mirrored project needs is on this machine.
        if spec.persistent && !spec.plan.is_mirrored {
            bail!(Gone, "{loss} Nothing was run. Run the command again to get a new one.");
        }
        context.person.notice(format!("{loss} Making a new one."));
        Ok(None)
    }

    fn join_queue(&self) -> (Context, Place) {
        let engine = Arc::downgrade(&self.engine);
        let publish =
            move || engine.upgrade().iter().for_each(|engine| engine.viewers.publish(Event::Changed));
        self.slot.queue.join(&self.context, publish)
    }

    async fn create(&self) -> Result<Arc<dyn Sandbox>> {
        let Self { engine, slot, backend, context, wanted, .. } = self;
        engine.sandboxes.check_budget(context, &wanted.spec.plan)?;
        let mut pending =
            Record { state: SandboxState::Pending, created: Timestamp::now(), ..wanted.clone() };
        pending.spec.id = SandboxId::random();
        let spec = pending.spec.clone();
        let recorded = engine.sandboxes.update(slot, |record| *record = pending);
        // From here on an interruption leaves a pending record, which the keeper clears up.
        engine.keep(slot);
        engine.viewers.publish(Event::Changed);
        let (queued, _place) = self.join_queue();
        let created = async { recorded.map(|()| backend.provider.create(&queued, &spec))?.await }.await;
        if created.is_err() {
            // The first failure is the one to report. Anything half made has our labels, for `prune`.
            let _ = engine.sandboxes.update(slot, |record| record.state = SandboxState::Gone);
            engine.viewers.publish(Event::Changed);
        }
        created
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.slot.lock();
        state.record.last_used = Timestamp::now();
        state.users -= 1;
        if state.users == 0 && state.is_half_woken {
            let (engine, slot, backend) = (self.engine.clone(), self.slot.clone(), self.backend.clone());
            tokio::spawn(async move {
                let _transition = slot.transition.lock().await;
                if let Err(failure) =
                    engine.abandon_waking(&slot, &backend, &engine.unattended(&backend)).await
                {
                    tracing::warn!("Could not stop sandbox {}: {failure}", slot.id());
                }
            });
        }
        drop(state);
        self.idle_check()();
    }
}
