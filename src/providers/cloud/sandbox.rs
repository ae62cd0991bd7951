//! A running sandbox at any vendor.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::egress::Egress;
use super::vendor::{Creation, Machine};
use crate::failure::{FailureKind, Result};
use crate::provider_api::{Context, Handle, Launch, Process, Restart, Sandbox, SandboxSpec, Transport};
use crate::state::locked;

/// With a very short expiry, a renewal that is merely late must not end the renewing.
const SHORTEST_LAPSE: Duration = Duration::from_secs(300);
/// In a handle: the vendor may hold an allow list, which an open network has to lift.
const RESTRICTED: &str = "restricted";

pub struct CloudSandbox {
    machine: Arc<dyn Machine>,
    expiry: Duration,
    /// In Unix seconds, which unlike an `Instant` go on while this host sleeps.
    renewed: AtomicI64,
    /// What the vendor is known to enforce. An update that failed or was cut short may have acted, or not.
    enforced: Mutex<Option<Egress>>,
}

impl CloudSandbox {
    /// `stored` is the handle that led to it. No record proves which list a vendor holds, so one is always sent.
    pub fn on(machine: Arc<dyn Machine>, creation: &Creation, stored: &Handle) -> Arc<dyn Sandbox> {
        let is_known = creation.egress.list().is_none() && !stored.contains_key(RESTRICTED);
        let enforced = is_known.then(|| creation.egress.clone()).into();
        Arc::new(Self {
            machine,
            expiry: creation.expiry,
            renewed: Timestamp::now().as_second().into(),
            enforced,
        })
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
        let mut handle = self.machine.handle();
        match *locked(&self.enforced) {
            Some(Egress::Open | Egress::Off) => handle.remove(RESTRICTED),
            _ => handle.insert(RESTRICTED.into(), String::new()),
        };
        handle
    }

    async fn refresh(&self, context: &Context, wanted: &SandboxSpec) -> Result<Option<Restart>> {
        let wanted = Egress::of(&wanted.plan.shape, &context.settings)?;
        if locked(&self.enforced).as_ref() == Some(&wanted) {
            return Ok(None);
        }
        *locked(&self.enforced) = None;
        if let Err(failure) = self.machine.set_egress(context, &wanted).await {
            if failure.kind == FailureKind::Gone {
                // So that the next run resumes it.
                self.renewed.store(0, Ordering::Relaxed);
            }
            return Err(failure);
        }
        *locked(&self.enforced) = Some(wanted);
        Ok(None)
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
