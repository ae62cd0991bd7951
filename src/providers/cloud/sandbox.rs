//! A connection to a sandbox at any vendor.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::Machine;
use crate::failure::{FailureKind, Result};
use crate::provider::{Context, Ending, Facts, Job, JobIo, Sandbox, Terminal, TerminalSize};
use crate::shell::oneshot::Oneshot;

/// With a very short expiry, a renewal that is merely late must not end the renewing.
const SHORTEST_LAPSE: Duration = Duration::from_secs(300);

pub struct CloudSandbox {
    machine: Arc<dyn Machine>,
    shell: Oneshot,
    expiry: Duration,
    /// In Unix seconds, which unlike an `Instant` go on while this host sleeps. Zero once it is known lost.
    renewed: AtomicI64,
}

impl CloudSandbox {
    pub async fn connect(
        context: &Context,
        machine: Arc<dyn Machine>,
        expiry: Duration,
    ) -> Result<Arc<dyn Sandbox>> {
        let shell = Oneshot::connect(machine.clone(), context).await?;
        Ok(Arc::new(Self { machine, shell, expiry, renewed: Timestamp::now().as_second().into() }))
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
        }
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        self.noting_loss(self.shell.execute(context, job, io).await)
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
        self.noting_loss(self.machine.renew(context, self.expiry).await)?;
        if was_connected {
            self.renewed.store(asked, Ordering::Relaxed);
        }
        Ok(())
    }
}
