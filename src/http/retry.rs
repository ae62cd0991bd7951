//! The one policy for trying again. It knows no protocol, so gRPC calls use it too.

use std::sync::Arc;
use std::time::Duration;

use crate::failure::{Failure, FailureKind};
use crate::provider_api::{Person, Progress};

/// Unless the service is only busy. A broken network or server is reported within seconds.
const MOST_ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Outlasts a rate limit that is counted by the minute. A longer total wait is reported as a failure.
const MOST_WAITING: Duration = Duration::from_secs(120);

/// What sending a request twice would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing new: a read, a delete, or a call with an idempotency key.
    Repeatable,
    /// A create under a key or a unique name, which is sent again after an error reply, as the vendors' own
    /// clients do. With no reply, the caller looks for what it made.
    Keyed,
    /// It would act twice: a create, a run, a write to stdin.
    Once,
}

/// What is known of a request that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Another try would get the same answer.
    Final,
    /// It was never acted on, as the service is busy: throttled, or out of room.
    Postponed,
    /// It never reached what would act on it: there was no connection, or a token had expired.
    Unsent,
    /// It may have been acted on: a server error, or a lost reply.
    Unknown,
}

/// A failure, with what decides whether to try again.
#[derive(Debug, Clone)]
pub struct Fault {
    pub failure: Failure,
    pub outcome: Outcome,
    /// The pause that the service asked for.
    pub retry_after: Option<Duration>,
    /// The HTTP status or gRPC code, if there was a reply.
    pub status: Option<u16>,
    /// The service's own name for the error, or empty.
    pub code: String,
}

impl Fault {
    pub fn new(outcome: Outcome, failure: Failure) -> Self {
        Self { failure, outcome, retry_after: None, status: None, code: String::new() }
    }

    pub fn has_status(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    pub fn is_not_found(&self) -> bool {
        self.has_status(404)
    }

    pub fn is_gone(&self) -> bool {
        self.failure.kind == FailureKind::Gone
    }

    fn allows_another(&self, effect: Effect) -> bool {
        match (self.outcome, effect) {
            (Outcome::Final, _) | (Outcome::Unknown, Effect::Once) => false,
            (Outcome::Unknown, Effect::Keyed) => self.status.is_some(),
            _ => true,
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::new(Outcome::Final, failure)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        fault.failure
    }
}

pub trait Tolerate<T> {
    /// Turns a fault that the caller expects, such as "not found", into `None`.
    fn none_if(self, is_expected: impl FnOnce(&Fault) -> bool) -> Result<Option<T>, Failure>;
}

impl<T> Tolerate<T> for Result<T, Fault> {
    fn none_if(self, is_expected: impl FnOnce(&Fault) -> bool) -> Result<Option<T>, Failure> {
        self.map(Some).or_else(|fault| if is_expected(&fault) { Ok(None) } else { Err(fault.failure) })
    }
}

tokio::task_local! {
    static WAITING: Arc<dyn Person>;
}

/// Tells `person` why, whenever a request of `work` has to wait for its next try.
pub async fn telling<T>(person: &Arc<dyn Person>, work: impl Future<Output = T>) -> T {
    WAITING.scope(person.clone(), work).await
}

/// Calls `attempt` until it succeeds, or until trying again is useless or unsafe.
pub async fn retry<T, F>(effect: Effect, mut attempt: impl FnMut() -> F) -> Result<T, Fault>
where
    F: Future<Output = Result<T, Fault>>,
{
    let mut backoff = Backoff::default();
    loop {
        let mut fault = match attempt().await {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        if let Some(pause) = backoff.pause_after(effect, &fault) {
            let step = format!("Trying again. {}", fault.failure.message);
            let _ = WAITING.try_with(|person| person.progress(Progress { step, done: 0, total: None }));
            tokio::time::sleep(pause).await;
            continue;
        }
        if fault.outcome == Outcome::Unknown && !fault.allows_another(effect) {
            fault.failure.message += " It may have taken effect, so it was not sent again.";
        }
        return Err(fault);
    }
}

#[derive(Default)]
struct Backoff {
    failures: u32,
    /// The failures that were not the service being busy.
    breakdowns: u32,
    waited: Duration,
}

impl Backoff {
    fn pause_after(&mut self, effect: Effect, fault: &Fault) -> Option<Duration> {
        self.failures += 1;
        let is_busy = fault.outcome == Outcome::Postponed || fault.has_status(503);
        self.breakdowns += u32::from(!is_busy);
        // Jitter keeps runs that were throttled together from returning together.
        let jitter = 1.0 + f64::from(getrandom::u32().unwrap_or(0) % 250) / 1000.0;
        let doubled = (FIRST_PAUSE * 2u32.saturating_pow(self.failures - 1)).min(LONGEST_PAUSE);
        let pause = doubled.mul_f64(jitter).max(fault.retry_after.unwrap_or_default());
        self.waited = self.waited.saturating_add(pause);
        let has_patience = self.breakdowns < MOST_ATTEMPTS && self.waited <= MOST_WAITING;
        (has_patience && fault.allows_another(effect)).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(outcome: Outcome, status: Option<u16>) -> Fault {
        Fault { status, ..Fault::new(outcome, Failure::new("no")) }
    }

    fn pauses(effect: Effect, fault: Fault) -> Vec<Duration> {
        let mut backoff = Backoff::default();
        std::iter::from_fn(|| backoff.pause_after(effect, &fault)).collect()
    }

    #[test]
    fn repeats_only_what_cannot_act_twice() {
        let retries = |effect, outcome, status| pauses(effect, fault(outcome, status)).len();
        assert_eq!(retries(Effect::Once, Outcome::Unknown, Some(503)), 0);
        assert_eq!(retries(Effect::Repeatable, Outcome::Final, Some(503)), 0);
        assert_eq!(retries(Effect::Once, Outcome::Unsent, None), 4);
        assert_eq!(retries(Effect::Repeatable, Outcome::Unknown, None), 4);
        assert_eq!(retries(Effect::Keyed, Outcome::Unknown, None), 0);
        assert_eq!(retries(Effect::Keyed, Outcome::Unknown, Some(502)), 4);
    }

    #[test]
    fn a_busy_service_gets_well_over_a_minute_and_few_calls() {
        let throttled = pauses(Effect::Once, fault(Outcome::Postponed, Some(429)));
        let overloaded = pauses(Effect::Repeatable, fault(Outcome::Unknown, Some(503)));
        for pauses in [throttled, overloaded] {
            assert!((100..=120).contains(&pauses.iter().sum::<Duration>().as_secs()), "{pauses:?}");
            assert!(pauses.len() < 20 && pauses[..6].is_sorted(), "{pauses:?}");
        }
    }

    #[tokio::test]
    async fn whoever_waits_is_told_why() {
        struct Listener(std::sync::mpsc::Sender<String>);
        #[async_trait::async_trait]
        impl Person for Listener {
            fn progress(&self, progress: Progress) {
                let _ = self.0.send(progress.step);
            }
            fn notice(&self, _: String) {}
            async fn confirm(&self, _: &str, _: &str) -> Result<(), Failure> {
                Ok(())
            }
        }
        let (sender, told) = std::sync::mpsc::channel();
        let mut replies = vec![Ok(()), Err(Fault::new(Outcome::Postponed, Failure::new("It is busy.")))];
        let work = retry(Effect::Once, || std::future::ready(replies.pop().unwrap()));
        assert!(telling(&(Arc::new(Listener(sender)) as _), work).await.is_ok());
        assert_eq!(Vec::from_iter(told), ["Trying again. It is busy."]);
    }

    #[test]
    fn a_pause_is_never_shorter_than_the_service_asks() {
        let asked = |seconds| {
            let retry_after = Some(Duration::from_secs(seconds));
            pauses(Effect::Once, Fault { retry_after, ..fault(Outcome::Postponed, Some(429)) })
        };
        assert_eq!(asked(40), [Duration::from_secs(40); 3]);
        assert!(asked(0).len() < 20 && asked(u64::MAX).is_empty());
    }
}
