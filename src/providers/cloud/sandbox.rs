//! A running sandbox at any vendor.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::vendor::Machine;
use crate::failure::Result;
use crate::provider_api::{Context, Handle, Launch, Process, Sandbox, Transport};

/// With a very short expiry, a renewal that is merely late must not end the renewing.
const SHORTEST_LAPSE: Duration = Duration::from_secs(300);

pub struct CloudSandbox {
    machine: Arc<dyn Machine>,
    expiry: Duration,
    /// In Unix seconds, which unlike an `Instant` go on while this host sleeps.
    renewed: AtomicI64,
}

impl CloudSandbox {
    pub fn on(machine: Arc<dyn Machine>, expiry: Duration) -> Arc<dyn Sandbox> {
        Arc::new(Self { machine, expiry, renewed: Timestamp::now().as_second().into() })
    }
}

#[async_trait]
impl Sandbox for CloudSandbox {
    fn transport(&self) -> Transport {
        self.machine.transport()
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        self.machine.launch(context, launch).await
    }

    fn handle(&self) -> Handle {
        self.machine.handle()
    }

    fn is_connected(&self) -> bool {
        let unrenewed = Timestamp::now().as_second().abs_diff(self.renewed.load(Ordering::Relaxed));
        unrenewed < self.expiry.max(SHORTEST_LAPSE).as_secs()
    }

    /// Two renewals in a row may fail before the sandbox is lost.
    fn renewal_period(&self) -> Option<Duration> {
        Some(self.expiry / 3)
    }

    async fn renew(&self, context: &Context) -> Result<()> {
        // Past its expiry it may be asleep, which a renewal would not show: only a resume wakes it.
        let (was_connected, asked) = (self.is_connected(), Timestamp::now().as_second());
        self.machine.renew(context, self.expiry).await?;
        if was_connected {
            self.renewed.store(asked, Ordering::Relaxed);
        }
        Ok(())
    }
}
