//! A connection to a sandbox at any vendor.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::Machine;
use crate::failure::{FailureKind, Result};
use crate::provider::{
    Context, Ending, Facts, Job, JobIo, Person, Progress, Sandbox, Terminal, TerminalSize,
};
use crate::shell::oneshot::Oneshot;

/// With a very short expiry, a renewal that is merely late must not end the renewing.
const SHORTEST_LAPSE: Duration = Duration::from_secs(300);

pub struct CloudSandbox {
    machine: Arc<dyn Machine>,
    shell: Oneshot,
    expiry: Duration,
    /// In Unix seconds, which unlike an `Instant` go on while this host sleeps. Zero once it is known lost.
    renewed: AtomicI64,
    warning: Arc<Warning>,
}

/// Nobody is present at a renewal, so its latest warning waits here for a run's caller.
#[derive(Default)]
struct Warning {
    text: Mutex<Option<String>>,
    arrived: Notify,
}

impl Warning {
    fn pass_to(&self, context: &Context) {
        if let Some(text) = self.text.lock().ok().and_then(|mut text| text.take()) {
            context.person.notice(text);
        }
    }
}

/// Whoever the engine gave for a renewal, overheard.
struct Overheard(Arc<dyn Person>, Arc<Warning>);

#[async_trait]
impl Person for Overheard {
    fn progress(&self, progress: Progress) {
        self.0.progress(progress);
    }

    fn notice(&self, text: String) {
        self.0.notice(text.clone());
        if let Ok(mut kept) = self.1.text.lock() {
            *kept = Some(text);
        }
        self.1.arrived.notify_one();
    }

    async fn confirm(&self, question: &str, detail: &str) -> Result<()> {
        self.0.confirm(question, detail).await
    }
}

impl CloudSandbox {
    pub async fn connect(
        context: &Context,
        machine: Arc<dyn Machine>,
        expiry: Duration,
    ) -> Result<Arc<dyn Sandbox>> {
        let shell = Oneshot::connect(machine.clone(), context).await?;
        let renewed = Timestamp::now().as_second().into();
        Ok(Arc::new(Self { machine, shell, expiry, renewed, warning: Arc::default() }))
    }

    fn noting_loss<T>(&self, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            self.renewed.store(0, Ordering::Relaxed);
        }
        result
    }
}

#[async_trait]
impl Sandbox for CloudSandbox {
    fn facts(&self) -> Facts {
        Facts {
            handle: self.machine.handle(),
            workdir: self.shell.start_directory().into(),
            home: self.shell.home().into(),
            mounts: Vec::new(),
        }
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        let mut running = std::pin::pin!(self.shell.execute(context, job, io));
        loop {
            tokio::select! {
                biased;
                () = self.warning.arrived.notified() => self.warning.pass_to(context),
                ending = &mut running => return self.noting_loss(ending),
            }
        }
    }

    fn is_connected(&self) -> bool {
        let unrenewed = Timestamp::now().as_second().abs_diff(self.renewed.load(Ordering::Relaxed));
        unrenewed < self.expiry.max(SHORTEST_LAPSE).as_secs()
    }

    async fn terminal(&self, context: &Context, job: Job, size: TerminalSize) -> Result<Terminal> {
        self.noting_loss(self.shell.terminal(context, job, size).await)
    }

    async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        self.noting_loss(self.shell.has_background_jobs(context).await)
    }

    /// Two renewals in a row may fail before the sandbox is lost.
    fn renewal_period(&self) -> Option<Duration> {
        Some(self.expiry / 3)
    }

    async fn renew(&self, context: &Context) -> Result<()> {
        // Past its expiry it may be asleep, which a renewal would not show: only a resume wakes it.
        let (was_connected, asked) = (self.is_connected(), Timestamp::now().as_second());
        let person = Arc::new(Overheard(context.person.clone(), self.warning.clone()));
        self.noting_loss(self.machine.renew(&Context { person, ..context.clone() }, self.expiry).await)?;
        if was_connected {
            self.renewed.store(asked, Ordering::Relaxed);
        }
        Ok(())
    }
}
