//! A sandbox's wait in its provider's queue, which may take hours. Every run that needs the sandbox is shown why,
//! and to stop or remove the sandbox ends the wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::{Notify, watch};

use crate::failure::{Result, failure};
use crate::provider_api::{Context, Person, Progress};

#[derive(Default)]
pub struct Queue {
    reason: watch::Sender<Option<String>>,
    given_up: Notify,
    /// The provider has said why it waits, or named a slow step.
    is_waiting: AtomicBool,
}

impl Queue {
    pub fn reason(&self) -> Option<String> {
        self.reason.borrow().clone()
    }

    /// Ends the wait, if there is one, for every run in it.
    pub fn give_up(&self) {
        if self.is_waiting.load(Ordering::Relaxed) {
            self.given_up.notify_waiters();
        }
    }

    /// Shows the reason for as long as `work` takes.
    pub async fn attend<T>(&self, person: &dyn Person, work: impl Future<Output = Result<T>>) -> Result<T> {
        let showing = async {
            let mut reasons = self.reason.subscribe();
            loop {
                if let Some(step) = reasons.borrow_and_update().clone() {
                    person.progress(Progress { step, done: 0, total: None });
                }
                let _ = reasons.changed().await;
            }
        };
        tokio::select! {
            biased;
            () = self.given_up.notified() => {
                Err(failure!("The sandbox was stopped while it was queued or starting, so nothing ran. Run the command again."))
            }
            result = work => result,
            never = showing => never,
        }
    }

    /// The context for a provider that is to make or wake the sandbox. `on_change` is called with each new reason.
    pub fn join(
        self: &Arc<Self>,
        context: &Context,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> (Context, Place) {
        let person = Queued { queue: self.clone(), person: context.person.clone(), on_change };
        (Context { person: Arc::new(person), ..context.clone() }, Place(self.clone()))
    }
}

/// Dropping it leaves the queue.
pub struct Place(Arc<Queue>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.reason.send_replace(None);
        self.0.is_waiting.store(false, Ordering::Relaxed);
    }
}

struct Queued<F> {
    queue: Arc<Queue>,
    person: Arc<dyn Person>,
    on_change: F,
}

#[async_trait]
impl<F: Fn() + Send + Sync> Person for Queued<F> {
    fn progress(&self, progress: Progress) {
        self.queue.is_waiting.store(true, Ordering::Relaxed);
        self.queue.reason.send_replace(None);
        self.person.progress(progress);
    }

    fn queued(&self, reason: String) {
        self.queue.is_waiting.store(true, Ordering::Relaxed);
        if self.queue.reason.send_replace(Some(reason.clone())) != Some(reason) {
            (self.on_change)();
        }
    }

    fn notice(&self, text: String) {
        self.person.notice(text);
    }

    async fn confirm(&self, question: &str, detail: &str) -> Result<()> {
        self.person.confirm(question, detail).await
    }
}
