//! The one policy for trying again. It knows no protocol, so gRPC calls use it too.

use std::time::Duration;

use crate::failure::{Failure, FailureKind};

const MOST_ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// A longer total wait is reported as a failure.
const MOST_WAITING: Duration = Duration::from_secs(90);

/// What sending a request twice would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing new: a read, a delete, or a call with an idempotency key.
    Repeatable,
    /// It would act twice: a create, a run, a write to stdin.
    Once,
}

/// What is known of a request that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Another try would get the same answer.
    Final,
    /// It was never acted on: throttled, or not even connected.
    Postponed,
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
            tokio::time::sleep(pause).await;
            continue;
        }
        if (effect, fault.outcome) == (Effect::Once, Outcome::Unknown) {
            fault.failure.message += " It may have taken effect, so it was not sent again.";
        }
        return Err(fault);
    }
}

#[derive(Default)]
struct Backoff {
    failures: u32,
    waited: Duration,
}

impl Backoff {
    fn pause_after(&mut self, effect: Effect, fault: &Fault) -> Option<Duration> {
        self.failures += 1;
        let is_safe = match fault.outcome {
            Outcome::Final => false,
            Outcome::Postponed => true,
            Outcome::Unknown => effect == Effect::Repeatable,
        };
        // Jitter keeps runs that were throttled together from returning together.
        let jitter = 1.0 + f64::from(getrandom::u32().unwrap_or(0) % 250) / 1000.0;
        let doubled = FIRST_PAUSE.mul_f64(jitter) * (1 << (self.failures - 1));
        let pause = fault.retry_after.map_or(doubled, |asked| asked.max(FIRST_PAUSE));
        self.waited = self.waited.saturating_add(pause);
        (is_safe && self.failures < MOST_ATTEMPTS && self.waited <= MOST_WAITING).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(effect: Effect, outcome: Outcome, retry_after: Option<Duration>) -> Vec<Duration> {
        let fault = Fault { retry_after, ..Fault::new(outcome, Failure::new("no")) };
        let mut backoff = Backoff::default();
        std::iter::from_fn(|| backoff.pause_after(effect, &fault)).collect()
    }

    #[test]
    fn repeats_only_what_cannot_act_twice() {
        let retries = |effect, outcome| pauses(effect, outcome, None).len();
        assert_eq!(retries(Effect::Once, Outcome::Unknown), 0);
        assert_eq!(retries(Effect::Repeatable, Outcome::Final), 0);
        assert_eq!(retries(Effect::Once, Outcome::Postponed), 4);
        assert_eq!(retries(Effect::Repeatable, Outcome::Unknown), 4);
    }

    #[test]
    fn backs_off_unless_the_service_names_a_pause() {
        let growing = pauses(Effect::Once, Outcome::Postponed, None);
        assert!(growing.is_sorted_by(|earlier, later| earlier < later));
        let asked = |seconds| pauses(Effect::Once, Outcome::Postponed, Some(Duration::from_secs(seconds)));
        assert_eq!(asked(40), [Duration::from_secs(40); 2]);
        assert!(asked(u64::MAX).is_empty());
    }
}
