//! Background jobs: runs that this server keeps following after their tool call has returned.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::client::{Follower, Step};
use crate::failure::{Failure, Result};
use crate::protocol::{Followup, Outcome, Status};
use crate::state::locked;
use crate::text::visible;

const MOST_JOBS: usize = 64;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<String, mpsc::UnboundedSender<Reading>>>);

/// A wish for a job's new output, answered when the job ends or `deadline` comes.
struct Reading {
    kill: bool,
    deadline: Instant,
    answer: oneshot::Sender<Value>,
}

impl Jobs {
    pub fn require_room(&self) -> Result<()> {
        let mut jobs = locked(&self.0);
        jobs.retain(|_, job| !job.is_closed());
        if jobs.len() >= MOST_JOBS {
            return Err(Failure::new(format!("There are {MOST_JOBS} jobs. Read or kill some first.")));
        }
        Ok(())
    }

    /// Takes over a run that has started, and gives the job's id.
    pub fn keep(&self, follower: Follower) -> String {
        let id = crate::ids::random_hex(4);
        let (job, readings) = mpsc::unbounded_channel();
        tokio::spawn(follow(follower, readings));
        locked(&self.0).insert(id.clone(), job);
        id
    }

    pub async fn read(&self, id: &str, kill: bool, wait: Duration) -> Result<Value> {
        let (answer, answered) = oneshot::channel();
        if let Some(job) = locked(&self.0).get(id) {
            let _ = job.send(Reading { kill, deadline: Instant::now() + wait, answer });
        } else {
            drop(answer);
        }
        answered.await.map_err(|_| {
            Failure::new(format!("There is no job `{}`, or its end has been read.", visible(id)))
        })
    }
}

async fn follow(mut follower: Follower, mut readings: mpsc::UnboundedReceiver<Reading>) {
    let (mut outcome, mut waiting): (Option<Outcome>, Option<Reading>) = (None, None);
    loop {
        let deadline =
            waiting.as_ref().map(|reading| if outcome.is_some() { Instant::now() } else { reading.deadline });
        let is_running = outcome.is_none();
        let answer = |follower: &mut Follower, reading: Option<Reading>, outcome: &Option<Outcome>| {
            // A cancelled reading must not take the output with it.
            let Some(reading) = reading.filter(|reading| !reading.answer.is_closed()) else { return false };
            let mut report =
                json!(follower.take(outcome.clone().unwrap_or_else(|| Outcome::new(Status::Exited, None))));
            if outcome.is_none() {
                report = json!({"status": "running", "output": report["output"], "truncated": report["truncated"]});
            }
            reading.answer.send(report).is_ok()
        };
        tokio::select! {
            step = follower.next(), if is_running => match step {
                Ok(Step::Done(ended)) => outcome = Some(ended),
                Err(failure) => outcome = Some(Outcome::new(Status::Error, Some(failure.message))),
                Ok(_) => {}
            },
            reading = readings.recv() => {
                let Some(reading) = reading else { return };
                if reading.kill && is_running {
                    let _ = follower.sender().send(Followup::Interrupt).await;
                }
                answer(&mut follower, waiting.replace(reading), &outcome);
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if answer(&mut follower, waiting.take(), &outcome) && !is_running {
                    return;
                }
            }
        }
    }
}
