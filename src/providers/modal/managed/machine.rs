//! One of our sandboxes behind the gateway, which keeps a snapshot under the key that we choose.
//! It never says what it restored, so a stamp is left among the files and looked for afterwards.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;

use super::gateway::{Gateway, HOME};
use crate::failure::{FailureKind, Result, bail, failure};
use crate::ids::random_hex;
use crate::provider_api::{Context, Handle, Launch, Process, Resumed, SandboxSpec, Transport, UNLISTED};
use crate::providers::cloud::{Client, Creation, Egress, Machine, Page, recorded};
use crate::providers::modal::lifetime::{Lifetime, short_script};
use crate::providers::modal::settings::ModalSettings;

// The keys of a handle.
pub const LOGICAL_KEY: &str = "logical_key";
/// The gateway's id. Absent once we have stopped it.
const SANDBOX: &str = "sandbox";
/// What the newest snapshot's stamp holds.
const STAMP: &str = "stamp";

const STAMP_FILE: &str = "/var/tmp/.hermes-sandbox-snapshot";
/// The least that Hermes asks for, and so the least that the gateway is known to take.
const SHORTEST_IDLE_TIME: Duration = Duration::from_secs(300);

/// It reads the login only for a call that is sent, so a stopped sandbox can be removed without one.
pub struct ManagedClient(pub Context);

#[async_trait]
impl Client for ManagedClient {
    async fn verify(&self, _: &Context) -> Result<String> {
        Gateway::new(&self.0.settings)?.check_token().await?;
        Ok("the gateway did not reject the Nous token".into())
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        let handle = [(LOGICAL_KEY.into(), creation.name.clone()), (UNLISTED.into(), String::new())].into();
        Ok(ManagedMachine::over(creation, boot(context, creation, handle).await?))
    }

    async fn resume(&self, context: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine> {
        if handle.contains_key(SANDBOX) && succeeds(context, handle, "true").await?.is_some() {
            return Ok(Some(ManagedMachine::over(creation, handle.clone())));
        }
        if !creation.spec.persistent {
            return Ok(None);
        }
        Ok(Some(ManagedMachine::over(creation, restore(context, creation, handle).await?)))
    }

    /// The gateway has neither labels nor a list. A sandbox that we lose track of ends when it is idle.
    async fn list(&self, _label: (&str, &str), _cursor: Option<&str>) -> Result<Page> {
        Ok(Page::default())
    }

    async fn stop(&self, _: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        stop(&self.0, handle).await
    }

    /// No call deletes a snapshot, but its key is never used again.
    async fn destroy(&self, handle: &Handle) -> Result<()> {
        let Some(id) = handle.get(SANDBOX) else { return Ok(()) };
        Gateway::new(&self.0.settings)?.terminate(id, false).await
    }
}

struct ManagedMachine {
    lifetime: Lifetime,
}

impl ManagedMachine {
    fn over(creation: &Creation, handle: Handle) -> Arc<dyn Machine> {
        Arc::new(Self { lifetime: Lifetime::new(creation, handle) })
    }

    async fn start(&self, context: &Context, launch: Launch) -> Result<Process> {
        let handle = self.handle();
        let stopped = || failure!(Gone, "The sandbox has stopped. Run the command again.");
        let id = handle.get(SANDBOX).ok_or_else(stopped)?;
        let longest = self.lifetime.remaining().max(SHORTEST_IDLE_TIME);
        Gateway::new(&context.settings)?.launch(id, launch, longest).await
    }
}

#[async_trait]
impl Machine for ManagedMachine {
    fn transport(&self) -> Transport {
        Transport::Command
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        if launch.terminal.is_some() {
            bail!("The gateway has no terminal. Use `hermes-sandbox exec`, or modal_mode: direct.");
        }
        self.lifetime.admit(context, launch, |launch| self.start(context, launch)).await
    }

    fn handle(&self) -> Handle {
        self.lifetime.handle().clone()
    }

    async fn set_egress(&self, _: &Context, egress: &Egress) -> Result<()> {
        super::refuse_egress(egress)
    }

    async fn renew(&self, context: &Context, _expiry: Duration) -> Result<()> {
        self.start(context, short_script("true")).await?.succeeds().await?;
        if !self.lifetime.is_ending() {
            return Ok(());
        }
        if !self.lifetime.creation.spec.persistent {
            self.lifetime.warn(context);
            return Ok(());
        }
        // The only snapshot on offer ends the sandbox, so none can be taken under a running command.
        let Some(_turn) = self.lifetime.exclusively(context) else { return Ok(()) };
        let stopped = stop(context, &self.handle()).await?;
        // A failure here is only a notice: the next run restores the files, given the handle that names them.
        let moved = restore(context, &self.lifetime.creation, &stopped).await;
        match &moved {
            Ok(_) => self.lifetime.announce_move(context),
            Err(failure) => context.person.notice(failure.message.clone()),
        }
        *self.lifetime.handle() = moved.unwrap_or(stopped);
        Ok(())
    }
}

async fn boot(context: &Context, creation: &Creation, mut handle: Handle) -> Result<Handle> {
    let settings = &context.settings;
    let (wanted, length) = (ModalSettings::read(settings)?, Lifetime::length(settings, creation.expiry)?);
    // No `diskMiB`: Modal's sandboxes have no disk size, so Hermes sends none either.
    let body = json!({
        "image": wanted.image,
        "cwd": HOME,
        "cpu": if wanted.cpu > 0.0 { wanted.cpu } else { 1.0 },
        "memoryMiB": if wanted.memory_mb > 0 { wanted.memory_mb } else { 5120 },
        "timeoutMs": length.as_secs() * 1000,
        "idleTimeoutMs": creation.expiry.max(SHORTEST_IDLE_TIME).as_secs() * 1000,
        "persistentFilesystem": creation.spec.persistent,
        "logicalKey": recorded(&handle, LOGICAL_KEY)?,
    });
    let ends = Lifetime::entry(length);
    handle.extend([(SANDBOX.into(), Gateway::new(settings)?.create(&body).await?), ends]);
    Ok(handle)
}

async fn restore(context: &Context, creation: &Creation, earlier: &Handle) -> Result<Handle> {
    let handle = boot(context, creation, earlier.clone()).await?;
    let has_snapshot = match handle.get(STAMP) {
        Some(stamp) => succeeds(context, &handle, &format!("grep -qs {stamp} {STAMP_FILE}")).await?,
        None => None,
    };
    let warning = match (has_snapshot == Some(true), earlier.contains_key(SANDBOX)) {
        (true, false) => return Ok(handle),
        (true, true) => {
            "The sandbox ended without being saved. Its files were restored from an older snapshot, so"
        }
        (false, true) => "The sandbox ended without being saved, so",
        (false, false) => "The gateway did not restore the sandbox's last snapshot, so",
    };
    context.person.notice(format!("{warning} recent changes to its files may be lost."));
    Ok(handle)
}

/// A sandbox that has already ended keeps its id in the handle, so that the restore says what was lost.
async fn stop(context: &Context, handle: &Handle) -> Result<Handle> {
    let (mut stopped, stamp) = (handle.clone(), random_hex(8));
    let Some(id) = stopped.remove(SANDBOX) else { return Ok(stopped) };
    if succeeds(context, handle, &format!("mkdir -p /var/tmp; echo {stamp} >{STAMP_FILE}")).await?.is_none() {
        return Ok(handle.clone());
    }
    Gateway::new(&context.settings)?.terminate(&id, true).await?;
    stopped.insert(STAMP.into(), stamp);
    Ok(stopped)
}

/// `None` when the sandbox has ended.
async fn succeeds(context: &Context, handle: &Handle, script: &str) -> Result<Option<bool>> {
    let run = async {
        let (gateway, id) = (Gateway::new(&context.settings)?, recorded(handle, SANDBOX)?);
        gateway.launch(id, short_script(script), SHORTEST_IDLE_TIME).await?.succeeds().await
    };
    match run.await {
        Err(failure) if failure.kind == FailureKind::Gone => Ok(None),
        result => result.map(Some),
    }
}
