//! The open channels of one sandbox: more while runs overlap, fewer afterwards, and a queue where the
//! transport allows no more.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore};

use super::driver::{BOOTSTRAP, Driver, Greeting};
use crate::failure::{Failure, FailureKind, Result};
use crate::provider::Context;
use crate::shell::{Pipes, Transport};
use crate::state::locked;

/// Short runs that arrive together are served sooner by a few channels than by one each.
const OPENING_AT_ONCE: usize = 4;
const SPARE_LIFETIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A server frees a channel a moment after we close it, so a refusal is final only when it repeats.
const MOST_REFUSALS: usize = 5;

pub struct Pool {
    transport: Arc<dyn Transport>,
    shell: Option<String>,
    /// The most recently used is last.
    idle: Mutex<Vec<(Driver, Instant)>>,
    in_use: AtomicUsize,
    opening: Semaphore,
    released: Notify,
}

/// Counts a channel as in use.
pub struct Claim<'a>(&'a Pool);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, Ordering::SeqCst);
        self.0.released.notify_waiters();
    }
}

impl Pool {
    pub async fn connect(
        transport: Arc<dyn Transport>,
        context: &Context,
        shell: Option<String>,
    ) -> Result<(Arc<Self>, Greeting)> {
        let pipes = transport.open(context, &BOOTSTRAP.map(String::from)).await?;
        let driver = match Driver::start(pipes, &*transport, shell.as_deref(), &context.places.owner).await {
            Ok(driver) => driver,
            Err(failure) => return Err(transport.explain_failed_start(failure).await),
        };
        let greeting = driver.greeting.clone();
        let pool = Self {
            transport,
            shell,
            idle: Mutex::new(vec![(driver, Instant::now())]),
            in_use: AtomicUsize::new(0),
            opening: Semaphore::new(OPENING_AT_ONCE),
            released: Notify::new(),
        };
        Ok((Arc::new(pool), greeting))
    }

    pub fn idle_are_alive(&self) -> bool {
        locked(&self.idle).iter_mut().all(|(driver, _)| driver.is_alive())
    }

    /// A channel whose shell is waiting for a job.
    pub async fn take(self: &Arc<Self>, context: &Context) -> Result<(Driver, Claim<'_>)> {
        let mut refusals = 0;
        loop {
            let released = self.released.notified();
            let idle = locked(&self.idle).pop();
            if let Some((mut driver, _)) = idle {
                let claim = self.claim();
                if driver.ready().await.is_ok() {
                    return Ok((driver, claim));
                }
                continue;
            }
            let _turn = tokio::select! {
                biased;
                () = released => continue,
                turn = self.opening.acquire() => turn,
            };
            match self.transport.open(context, &BOOTSTRAP.map(String::from)).await {
                Ok(pipes) => {
                    let claim = self.claim();
                    // It started before, so the sandbox has changed under us.
                    let started =
                        Driver::start(pipes, &*self.transport, self.shell.as_deref(), &context.places.owner)
                            .await;
                    let mut driver = started.map_err(|failure| Failure::gone(failure.message))?;
                    driver.ready().await?;
                    self.close_spares_later();
                    return Ok((driver, claim));
                }
                Err(failure) => self.wait_for_room(failure, 0, &mut refusals).await?,
            }
        }
    }

    pub fn put_back(&self, driver: Driver) {
        locked(&self.idle).push((driver, Instant::now()));
    }

    /// A second channel for a caller that holds one. Idle channels make way for it.
    pub async fn open_beside(&self, context: &Context, argv: &[String]) -> Result<Pipes> {
        let mut refusals = 0;
        loop {
            let failure = match self.transport.open(context, argv).await {
                Ok(pipes) => return Ok(pipes),
                Err(failure) => failure,
            };
            if locked(&self.idle).pop().is_some() {
                refusals = 0;
            }
            self.wait_for_room(failure, 1, &mut refusals).await?;
        }
    }

    /// Fails if the refusal is not one that another channel's release could mend.
    async fn wait_for_room(&self, failure: Failure, held: usize, refusals: &mut usize) -> Result<()> {
        *refusals = if self.in_use.load(Ordering::SeqCst) > held { 0 } else { *refusals + 1 };
        if failure.kind != FailureKind::Other || *refusals > MOST_REFUSALS {
            return Err(failure);
        }
        let _ = tokio::time::timeout(RETRY_PAUSE, self.released.notified()).await;
        Ok(())
    }

    /// Each added channel brings a task that ends with the spares, so an idle pool has no timer.
    fn close_spares_later(self: &Arc<Self>) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SPARE_LIFETIME).await;
                let Some(pool) = pool.upgrade() else { return };
                let mut idle = locked(&pool.idle);
                let stale = idle.iter().take_while(|(_, since)| since.elapsed() >= SPARE_LIFETIME).count();
                let spare = stale.min(idle.len().saturating_sub(1));
                idle.drain(..spare);
                if idle.len() + pool.in_use.load(Ordering::SeqCst) <= 1 {
                    return;
                }
            }
        });
    }

    fn claim(&self) -> Claim<'_> {
        self.in_use.fetch_add(1, Ordering::SeqCst);
        Claim(self)
    }
}
