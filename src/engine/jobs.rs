//! Runs that go on after their caller's request has returned, and the end of what each has printed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::call::{Call, Outgoing};
use crate::failure::{Result, failure};
use crate::ids::SandboxId;
use crate::protocol::{JobRow, Outcome, RunInfo};
use crate::provider_api::{Chunk, Stream};
use crate::state::locked;
use crate::text::visible;

const MOST_OUTPUT: usize = 1 << 20;
const MOST_ENDED: usize = 100;
/// An ended job is kept this long, and keeps the daemon running.
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long a sandbox's stop waits for its jobs to be killed one by one.
const STOP_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<Job>>>);

pub struct Job {
    run: RunInfo,
    sandbox: SandboxId,
    pub stop: CancellationToken,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    tail: VecDeque<u8>,
    /// Bytes printed in all.
    length: u64,
    end: Option<(Outcome, Instant)>,
}

impl Jobs {
    pub fn add(&self, run: RunInfo, sandbox: SandboxId, stop: CancellationToken) -> Arc<Job> {
        self.forget_stale();
        let job = Arc::new(Job { run, sandbox, stop, state: watch::Sender::default() });
        locked(&self.0).push(job.clone());
        job
    }

    pub fn list(&self) -> Vec<JobRow> {
        locked(&self.0).iter().map(|job| job.row()).collect()
    }

    pub fn named(&self, id: &str) -> Result<Arc<Job>> {
        let mut found = locked(&self.0).clone();
        found.retain(|job| !id.is_empty() && job.run.run_id.starts_with(id));
        match &found[..] {
            [job] => Ok(job.clone()),
            [] => Err(failure!("There is no job `{}`. See `hermes-sandbox jobs list`.", visible(id))),
            _ => Err(failure!("Several jobs start with `{}`. Give more of the id.", visible(id))),
        }
    }

    pub fn running_in(&self, sandbox: &SandboxId) -> Vec<Arc<Job>> {
        let jobs = locked(&self.0);
        jobs.iter().filter(|job| job.sandbox == *sandbox && job.ended().is_none()).cloned().collect()
    }

    pub async fn kill_in(&self, sandbox: &SandboxId) {
        let _ = timeout(STOP_DEADLINE, join_all(self.running_in(sandbox).iter().map(|job| job.kill()))).await;
    }

    /// Gives the number that remain.
    pub fn forget_stale(&self) -> usize {
        let mut jobs = locked(&self.0);
        let mut ends: Vec<_> = jobs.iter().filter_map(|job| job.ended()).collect();
        ends.sort();
        let oldest_kept = ends.iter().nth_back(MOST_ENDED - 1).copied();
        jobs.retain(|job| job.ended().is_none_or(|end| end.elapsed() < LIFETIME && Some(end) >= oldest_kept));
        jobs.len()
    }
}

impl Job {
    pub fn push(&self, bytes: &[u8]) {
        self.state.send_modify(|state| {
            let kept = &bytes[bytes.len().saturating_sub(MOST_OUTPUT)..];
            state.tail.drain(..(state.tail.len() + kept.len()).saturating_sub(MOST_OUTPUT));
            state.tail.extend(kept);
            state.length += bytes.len() as u64;
        });
    }

    pub fn end(&self, outcome: Outcome) {
        let outcome = Outcome { run_id: Some(self.run.run_id.clone()), ..outcome };
        self.state.send_modify(|state| state.end = Some((outcome, Instant::now())));
    }

    fn ended(&self) -> Option<Instant> {
        self.state.borrow().end.as_ref().map(|(_, when)| *when)
    }

    fn row(&self) -> JobRow {
        self.row_at(&self.state.borrow())
    }

    fn row_at(&self, state: &State) -> JobRow {
        let outcome = state.end.as_ref().map(|(outcome, _)| outcome.clone());
        let status =
            outcome.as_ref().map_or("running".into(), |outcome| outcome.status.to_string().replace(' ', "_"));
        let (id, run, sandbox_id) = (self.run.run_id.clone(), self.run.clone(), self.sandbox.clone());
        JobRow { id, status, run, sandbox_id, output_bytes: state.length, outcome }
    }

    pub async fn kill(&self) -> JobRow {
        self.stop.cancel();
        let _ = self.state.subscribe().wait_for(|state| state.end.is_some()).await;
        self.row()
    }

    /// The row counts exactly the bytes up to the last that was sent.
    pub async fn send_output(&self, call: &Call, mut from: u64, wait: Duration) -> JobRow {
        let (mut changes, began) = (self.state.subscribe(), Instant::now());
        loop {
            let (bytes, row) = {
                let state = changes.borrow_and_update();
                let new = state.length.saturating_sub(from);
                let lost = new.saturating_sub(state.tail.len() as u64);
                let gap = if lost > 0 { format!("[… {lost} bytes left out …]\n") } else { String::new() };
                let kept = state.tail.range(state.tail.len() - (new - lost) as usize..);
                (gap.bytes().chain(kept.copied()).collect::<Vec<_>>(), self.row_at(&state))
            };
            from = row.output_bytes;
            let output = Outgoing::Output(Chunk { stream: Stream::Stdout, bytes: bytes.into() });
            call.stop.run_until_cancelled(call.outbox.paced(output)).await;
            let left = wait.saturating_sub(began.elapsed());
            let changed = call.stop.run_until_cancelled(timeout(left, changes.changed()));
            if row.outcome.is_some() || left.is_zero() || !matches!(changed.await, Some(Ok(_))) {
                return row;
            }
        }
    }
}
