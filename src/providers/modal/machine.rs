//! One of our sandboxes at Modal, over its whole life. Outside an experiment, Modal can neither pause a
//! sandbox nor extend its lifetime, so its files pass from one to the next as snapshots.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::control::Control;
use super::grpc::Method;
use super::lifetime::{ENDS, Lifetime, short_script};
use super::router::Router;
use super::settings::ModalSettings;
use super::{network, wire};
use crate::failure::{FailureKind, Result};
use crate::provider_api::{Context, Handle, Launch, Process, Resumed, SandboxSpec, SandboxState};
use crate::providers::cloud::{Client, Creation, Egress, Listed, Machine, Page, recorded};
use crate::providers::common::announce;
use crate::text::visible;

// The keys of a handle.
/// Modal's id. Absent once we have stopped it, and the snapshot then lacks nothing.
const SANDBOX: &str = "sandbox";
/// The image that holds the newest files, and when it was taken.
const SNAPSHOT: &str = "snapshot";
const SAVED: &str = "saved";
/// The snapshot before it. It outlives one renewal, as the stored handle may still name it.
const SUPERSEDED: &str = "superseded";
/// Every snapshot that a sandbox was started from. Later ones may build on them, so they stay to the end.
const BASES: &str = "bases";

/// How long the snapshot of a sandbox that is not persistent survives a crash of ours.
const TRANSIENT_SNAPSHOT_TTL: Duration = Duration::from_secs(2 * 86_400);

#[async_trait]
impl Client for Control {
    async fn verify(&self, _: &Context) -> Result<String> {
        let info: wire::TokenInfo = self.ask(Method::new("TokenInfoGet", "check the token"), ()).await?;
        Ok(format!("accepted for the workspace {}", visible(&info.workspace_name)))
    }

    async fn create(&self, _: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        Ok(ModalMachine::over(creation, boot(self, creation, Handle::new()).await?))
    }

    async fn resume(&self, context: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine> {
        let mut cause_of_end = None;
        if let Some(id) = handle.get(SANDBOX) {
            cause_of_end = self.cause_of_end(id).await?;
            if cause_of_end.is_none() {
                return Ok(Some(ModalMachine::over(creation, (handle.clone(), attach(self, id).await?))));
            }
        }
        match handle.get(SNAPSHOT) {
            Some(snapshot) if self.has_image(snapshot).await? => {}
            _ => return Ok(None),
        }
        announce(context, "Restoring the sandbox's files at Modal".into());
        let booted = boot(self, creation, handle.clone()).await?;
        if let Some(cause) = cause_of_end {
            context.person.notice(format!(
                "The Modal sandbox {}. Its files were restored from the snapshot of {}, so any later \
                 changes are lost.",
                visible(&cause),
                handle.get(SAVED).map_or("an unknown time", String::as_str)
            ));
        }
        Ok(Some(ModalMachine::over(creation, booted)))
    }

    async fn list(&self, label: (&str, &str), cursor: Option<&str>) -> Result<Page> {
        let tag = wire::Tag { name: label.0.into(), value: label.1.into() };
        let page = self.page(tag, cursor.unwrap_or_default()).await?;
        let listed = |sandbox: wire::Listed| {
            let ends = sandbox.created_at as i64 + i64::from(sandbox.timeout_secs);
            wire::Outcome::if_final(sandbox.task.and_then(|task| task.result)).is_none().then(|| Listed {
                labels: sandbox.tags.into_iter().map(|tag| (tag.name, tag.value)).collect(),
                state: SandboxState::Running,
                handle: [(SANDBOX.into(), sandbox.id), (ENDS.into(), ends.to_string())].into(),
            })
        };
        let sandboxes = page.entries.into_iter().filter_map(|entry| listed(entry.sandbox?)).collect();
        Ok(Page { sandboxes, next: Some(page.next_page_token) })
    }

    /// A sandbox that has already ended keeps its id in the handle, so that the restore says what was lost.
    async fn stop(&self, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        let Some(id) = handle.get(SANDBOX) else { return Ok(handle.clone()) };
        if self.cause_of_end(id).await?.is_some() {
            return Ok(handle.clone());
        }
        let mut saved = match save(self, &*attach(self, id).await?, spec, handle.clone()).await {
            Err(failure) if failure.kind == FailureKind::Gone => return Ok(handle.clone()),
            saved => saved?,
        };
        match self.terminate(id).await {
            Ok(()) => drop(saved.remove(SANDBOX)),
            // Failing would lose the snapshot's id, and the idle timeout ends the sandbox anyway.
            Err(failure) => self.context.person.notice(failure.message),
        }
        Ok(saved)
    }

    async fn destroy(&self, handle: &Handle) -> Result<()> {
        if let Some(id) = handle.get(SANDBOX) {
            self.terminate(id).await?;
        }
        let lists = [SNAPSHOT, SUPERSEDED, BASES].into_iter().filter_map(|key| handle.get(key));
        let deletions: Vec<_> =
            lists.flat_map(|list| list.split_whitespace()).map(|id| self.delete_image(id)).collect();
        stream::iter(deletions).buffer_unordered(8).try_collect().await
    }
}

struct ModalMachine {
    lifetime: Lifetime,
    router: Mutex<Arc<Router>>,
    /// The newest that was asked for. Held during a move, so that no change lands on the old sandbox alone.
    egress: Mutex<Egress>,
}

impl ModalMachine {
    fn over(creation: &Creation, (handle, router): (Handle, Arc<Router>)) -> Arc<dyn Machine> {
        let egress = creation.egress.clone().into();
        Arc::new(Self { lifetime: Lifetime::new(creation, handle), router: router.into(), egress })
    }

    async fn router(&self) -> Arc<Router> {
        self.router.lock().await.clone()
    }

    /// The old sandbox is ended last, so that a failure leaves it in use.
    async fn move_on(&self, control: &Control) -> Result<()> {
        let (old, egress) = (self.handle(), self.egress.lock().await);
        let creation = Creation { egress: egress.clone(), ..self.lifetime.creation.clone() };
        let (handle, router) = boot(control, &creation, old.clone()).await?;
        *self.router.lock().await = router;
        *self.lifetime.handle() = handle;
        self.lifetime.announce_move(&control.context);
        match old.get(SANDBOX) {
            Some(id) => control.terminate(id).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Machine for ModalMachine {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        let start = |launch| async { self.router().await.launch(context, launch).await };
        self.lifetime.admit(context, launch, start).await
    }

    fn handle(&self) -> Handle {
        self.lifetime.handle().clone()
    }

    async fn set_egress(&self, context: &Context, egress: &Egress) -> Result<()> {
        let mut newest = self.egress.lock().await;
        *newest = egress.clone();
        Control::new(context)?.set_policy(recorded(&self.handle(), SANDBOX)?, network::policy(egress)).await
    }

    async fn renew(&self, context: &Context, _expiry: Duration) -> Result<()> {
        self.router().await.launch(context, short_script("true")).await?.succeeds().await?;
        let is_ending = self.lifetime.is_ending();
        if !is_ending && !self.lifetime.creation.spec.persistent {
            return Ok(());
        }
        let control = Control::new(context)?;
        let turn = is_ending.then(|| self.lifetime.exclusively(context)).flatten();
        let saved =
            save(&control, &*self.router().await, &self.lifetime.creation.spec, self.handle()).await?;
        *self.lifetime.handle() = saved;
        // A failure here is only a notice: the new snapshot must reach the stored handle.
        if turn.is_some()
            && let Err(failure) = self.move_on(&control).await
        {
            context.person.notice(failure.message);
        }
        Ok(())
    }
}

/// Starts a sandbox from the handle's snapshot, or else from the configured image.
async fn boot(control: &Control, creation: &Creation, mut handle: Handle) -> Result<(Handle, Arc<Router>)> {
    let settings = &control.context.settings;
    let (wanted, app_id) = (ModalSettings::read(settings)?, control.app(true).await?);
    let image_id = match handle.get(SNAPSHOT).cloned() {
        Some(snapshot) if is_base(&handle, &snapshot) => snapshot,
        Some(snapshot) => {
            handle.entry(BASES.into()).or_default().push_str(&format!("{snapshot} "));
            snapshot
        }
        None => control.image(&app_id, &wanted.image).await?,
    };
    let length = Lifetime::length(settings, creation.expiry)?;
    let seconds = |duration: Duration| duration.as_secs().try_into().unwrap_or(u32::MAX);
    let access = if creation.spec.plan.network { wire::NETWORK_OPEN } else { wire::NETWORK_BLOCKED };
    let definition = wire::Definition {
        entrypoint: vec!["sleep".into(), "infinity".into()],
        image_id,
        resources: Some(wanted.resources()),
        timeout_secs: seconds(length),
        open_ports: Some(()),
        network: Some(wire::Network { access }),
        idle_timeout_secs: Some(seconds(creation.expiry)),
        outbound_policy: creation.egress.list().map(|_| network::policy(&creation.egress)),
        oidc_subject_version: wire::OIDC_SUBJECT_V2,
    };
    let tags = creation.labels.clone().into_iter().map(|(name, value)| wire::Tag { name, value }).collect();
    let ends = Lifetime::entry(length);
    let request = wire::CreateRequest { app_id, definition: Some(definition), tags };
    let created = control.create_sandbox(request, wanted.gpu.is_some()).await?;

    let id = created.sandbox_id.clone();
    let router = Router::connect(control, created).await;
    if router.is_err() {
        // Should this fail too, the idle timeout ends it.
        let _ = control.terminate(&id).await;
    }
    handle.extend([(SANDBOX.into(), id), ends]);
    Ok((handle, router?))
}

async fn attach(control: &Control, id: &str) -> Result<Arc<Router>> {
    let created = wire::Created { sandbox_id: id.into(), ..wire::Created::default() };
    Router::connect(control, created).await.inspect(|router| router.expect_answers())
}

async fn save(control: &Control, router: &Router, spec: &SandboxSpec, mut handle: Handle) -> Result<Handle> {
    let ttl = (!spec.persistent).then_some(TRANSIENT_SNAPSHOT_TTL);
    if let Some(stale) = handle.remove(SUPERSEDED) {
        // One that cannot be deleted now is kept on the list of those that go with the sandbox.
        if control.delete_image(&stale).await.is_err() {
            handle.entry(BASES.into()).or_default().push_str(&format!("{stale} "));
        }
    }
    let snapshot = router.snapshot(&control.context, ttl).await?;
    let previous = handle.insert(SNAPSHOT.into(), snapshot.clone());
    if let Some(previous) = previous.filter(|previous| *previous != snapshot && !is_base(&handle, previous)) {
        handle.insert(SUPERSEDED.into(), previous);
    }
    handle.insert(SAVED.into(), Timestamp::now().strftime("%F %T UTC").to_string());
    Ok(handle)
}

fn is_base(handle: &Handle, image: &str) -> bool {
    handle.get(BASES).is_some_and(|bases| bases.split_whitespace().any(|base| base == image))
}
