//! Submits a sandbox's job and waits for it to start. To stop waiting is to cancel it.

use super::allocation::NODE_SCRIPT;
use super::cluster::{Cluster, Step};
use super::job::Job;
use super::request::Request;
use crate::failure::{Result, bail};
use crate::provider_api::{Context, SandboxState};
use crate::text::{quote_all, visible};

pub const ADVICE: &str = "Check the slurm_ settings.";

pub async fn wait_for_job(cluster: &Cluster, context: &Context, id: &str, request: &Request) -> Result<Job> {
    let idle_seconds = context.settings.integer("lifetime_seconds")?.unwrap_or_default().max(1).to_string();
    let batch = format!("#!/bin/sh\nset -- {}\n{}", quote_all(&["hold", id, &idle_seconds]), *NODE_SCRIPT);
    let words: Vec<_> =
        [&request.image, &batch].into_iter().chain(&request.options).map(String::as_str).collect();
    let step = Step { advice: ADVICE, ..Step::new("submit", id, "get an allocation from Slurm") };
    let mut dialogue = cluster.start(context, step, &words).await?;
    loop {
        let line = dialogue.next().await?;
        match line.strip_prefix("unheard ") {
            Some(cause) if cause.contains("Invalid job id") => bail!("Slurm has lost the job. Try again."),
            Some(cause) => {
                context.person.queued(format!("Waiting for Slurm to answer: {:.200}", visible(cause)))
            }
            None => {}
        }
        let Some(job) = Job::parse(&line) else { continue };
        match (job.state(), job.dead_end()) {
            (SandboxState::Running, _) => {
                dialogue.answer("keep\n").await;
                return dialogue.finish().await.map(|_| job);
            }
            (SandboxState::Pending, Some(advice)) => bail!(NeedsSetup, "{advice}"),
            (SandboxState::Pending, None) => context.person.queued(job.progress()),
            _ => bail!(Unavailable, "{} Nothing was run. Run the command again to queue anew.", job.ending()),
        }
    }
}
