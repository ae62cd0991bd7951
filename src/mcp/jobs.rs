//! The jobs that this client has started, and how much of each one's output it has read. The engine keeps them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::plain::finished_length;
use crate::client::{Capture, Captured, Client, Follower, Step};
use crate::failure::{Result, failure};
use crate::ids::RunId;
use crate::protocol::{Action, JobRow};
use crate::provider_api::{Chunk, Stream};
use crate::state::locked;
use crate::text::visible;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<String, u64>>);

pub struct Read {
    /// Its outcome means nothing until the job has ended.
    pub captured: Captured,
    pub has_ended: bool,
}

impl Jobs {
    pub fn add(&self, id: &RunId) {
        locked(&self.0).insert(id.to_string(), 0);
    }

    /// Keeps its request open, so that the job ends if this server does.
    pub fn hold(&self, id: &RunId, mut follower: Follower) {
        self.add(id);
        tokio::spawn(async move { while !matches!(follower.next().await, Ok(Step::Done(_)) | Err(_)) {} });
    }

    /// Its state, and up to `limit` bytes of what it has printed since it was last read.
    pub async fn read(
        &self,
        client: &Client,
        id: &str,
        kills: bool,
        wait_seconds: u64,
        limit: usize,
    ) -> Result<Read> {
        let unknown = || failure!("There is no job `{}`, or its end has been read.", visible(id));
        let from = locked(&self.0).get(id).copied().ok_or_else(unknown)?;
        if kills {
            client.call::<JobRow>(Action::KillJob { job: id.into() }).await?;
        }
        let mut connection = client.open(Action::JobOutput { job: id.into(), from, wait_seconds }).await?;
        let (mut capture, mut held) = (Capture::new(limit), Vec::new());
        let mut push = |bytes: Vec<u8>| capture.push(&Chunk { stream: Stream::Stdout, bytes: bytes.into() });
        // Half a colour code or character waits for its other half, in the next read if need be.
        let keep = |chunk: Chunk| {
            held.extend_from_slice(&chunk.bytes);
            let unfinished = held.split_off(finished_length(&held));
            push(std::mem::replace(&mut held, unfinished));
            Ok(())
        };
        let row: JobRow = connection.result_with(keep).await?;
        let has_ended = row.outcome.is_some();
        if has_ended {
            push(held);
            locked(&self.0).remove(id);
        } else {
            locked(&self.0).insert(id.into(), row.output_bytes.saturating_sub(held.len() as u64));
        }
        Ok(Read { captured: capture.finish(row.outcome.unwrap_or_default()), has_ended })
    }
}
