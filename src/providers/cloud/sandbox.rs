//! A connection to a sandbox at any vendor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use super::Machine;
use crate::failure::{FailureKind, Result};
use crate::provider::{Context, Ending, Facts, Job, JobIo, Sandbox};
use crate::shell::oneshot::Oneshot;

pub struct CloudSandbox {
    machine: Arc<dyn Machine>,
    shell: Oneshot,
    expiry: Duration,
    is_gone: AtomicBool,
}

impl CloudSandbox {
    pub async fn connect(
        context: &Context,
        machine: Arc<dyn Machine>,
        expiry: Duration,
    ) -> Result<Arc<dyn Sandbox>> {
        let shell = Oneshot::connect(machine.clone(), context).await?;
        Ok(Arc::new(Self { machine, shell, expiry, is_gone: AtomicBool::new(false) }))
    }

    fn noting_loss<T>(&self, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            self.is_gone.store(true, Ordering::Relaxed);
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
        !self.is_gone.load(Ordering::Relaxed)
    }

    async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        self.noting_loss(self.shell.has_background_jobs(context).await)
    }

    /// Two renewals in a row may fail before the sandbox is lost.
    fn renewal_period(&self) -> Option<Duration> {
        Some(self.expiry / 3)
    }

    async fn renew(&self, context: &Context) -> Result<()> {
        self.noting_loss(self.machine.renew(context, self.expiry).await)
    }
}
