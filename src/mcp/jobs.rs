//! The jobs that this client has started, and how much of each one's output it has read. The engine keeps them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::run::OUTPUT_LIMIT;
use crate::client::{Capture, Captured, Client, Follower, Step};
use crate::failure::{Result, failure};
use crate::ids::RunId;
use crate::protocol::{Action, JobRow, Outcome, Status};
use crate::state::locked;
use crate::text::visible;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<String, u64>>);

impl Jobs {
    pub fn add(&self, id: &RunId) {
        locked(&self.0).insert(id.to_string(), 0);
    }

    /// Keeps its request open, so that the job ends if this server does.
    pub fn hold(&self, id: &RunId, mut follower: Follower) {
        self.add(id);
        tokio::spawn(async move { while !matches!(follower.next().await, Ok(Step::Done(_)) | Err(_)) {} });
    }

    /// Its state, and up to [`OUTPUT_LIMIT`] bytes of what it has printed since it was last read.
    pub async fn read(&self, client: &Client, id: &str, kills: bool, wait_seconds: u64) -> Result<Value> {
        let unknown = || failure!("There is no job `{}`, or its end has been read.", visible(id));
        let from = locked(&self.0).get(id).copied().ok_or_else(unknown)?;
        if kills {
            client.call::<JobRow>(Action::KillJob { job: id.into() }).await?;
        }
        let mut connection = client.open(Action::JobOutput { job: id.into(), from, wait_seconds }).await?;
        let mut capture = Capture::new(OUTPUT_LIMIT);
        let keep = |chunk| {
            capture.push(&chunk);
            Ok(())
        };
        let row: JobRow = connection.result_with(keep).await?;
        let Some(outcome) = row.outcome else {
            locked(&self.0).insert(id.into(), row.output_bytes);
            let Captured { output, truncated, .. } = capture.finish(Outcome::new(Status::Exited, None));
            return Ok(json!({"status": row.status, "output": output, "truncated": truncated}));
        };
        locked(&self.0).remove(id);
        Ok(json!(capture.finish(outcome)))
    }
}
