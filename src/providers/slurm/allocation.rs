//! A running job, as a sandbox.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use jiff::Timestamp;

use super::cluster::{Cluster, Step};
use super::job::Job;
use crate::config::Settings;
use crate::failure::{Failure, Result, failure};
use crate::ids::{SandboxId, random_hex};
use crate::provider_api::{
    Context, Event, Handle, Launch, Process, Restart, Sandbox, SandboxSpec, SandboxState, Shortage, Transport,
};
use crate::providers::common::announce;
use crate::providers::entry::Entry;
use crate::providers::ssh::directory_on_host;
use crate::text::{compact_script, span, visible};

pub static NODE_SCRIPT: LazyLock<String> =
    LazyLock::new(|| compact_script(include_str!("../../../assets/slurm-node.sh")));

/// A caller is told once when no more than this is left.
const LAST_MINUTES: Duration = Duration::from_secs(300);
/// Slurm says why a job ended only once its node has cleared up.
const PAUSES_MS: [u64; 7] = [100, 200, 400, 800, 1500, 3000, 4000];

pub struct Allocation {
    cluster: Cluster,
    id: SandboxId,
    job: Job,
    image: String,
    /// For finding out what became of it, when no caller's is at hand.
    context: Context,
    has_warned: AtomicBool,
}

impl Allocation {
    /// Tries a step first, which has no time limit: a node may be slow to start, and an image slow to pull.
    pub async fn enter(
        cluster: Cluster,
        context: &Context,
        id: &SandboxId,
        job: Job,
        image: String,
    ) -> Result<Self> {
        let mut step = Step::new("try", id, "start a step in the allocation");
        if !image.is_empty() {
            announce(context, format!("Starting {} on {}", visible(&image), job.node));
            (step.purpose, step.advice) = ("start the image", "Check slurm_image.");
        }
        let words =
            [&job.id, &job.node, "/bin/sh", "-c", &NODE_SCRIPT, "sh", "try", id, &random_hex(16), &image];
        cluster.start(context, step, &words).await?.finish().await?;
        Ok(Self {
            cluster,
            id: id.clone(),
            job,
            image,
            context: context.unattended(),
            has_warned: false.into(),
        })
    }

    async fn ending(&self) -> Option<String> {
        let ending = ending_of(&self.cluster, &self.context, &self.job.id).await?;
        Some(format!("{ending} The next run gets a new allocation."))
    }
}

/// Why a job has ended. `None` if it has not, or if the cluster cannot be asked.
pub async fn ending_of(cluster: &Cluster, context: &Context, id: &str) -> Option<String> {
    let mut pauses = PAUSES_MS.into_iter();
    loop {
        match (cluster.job(context, id).await.ok()?, pauses.next()) {
            (None, _) => return Some(format!("Slurm job {id} has ended, and Slurm no longer says why.")),
            (Some(job), Some(pause)) if job.is_ending() => {
                tokio::time::sleep(Duration::from_millis(pause)).await
            }
            (Some(job), _) => return (job.state() == SandboxState::Stopped).then(|| job.ending()),
        }
    }
}

#[async_trait]
impl Sandbox for Allocation {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        launch.refuse_terminal()?;
        let command =
            if self.image.is_empty() { launch.argv } else { Entry::default().wrap(launch.argv, "") };
        let words = [&self.job.id, &self.job.node, &*NODE_SCRIPT, &random_hex(16), &self.image];
        let launch = Launch { argv: words.into_iter().cloned().chain(command).collect(), ..launch };
        let process = self.cluster.launch(context, "launch", &self.id, launch).await?;
        // The status is that of the step which carries the output, and not the program's.
        let events = process.events.filter(|event| std::future::ready(!matches!(event, Ok(Event::Exit(_)))));
        Ok(Process { events: events.boxed(), ..process })
    }

    fn handle(&self) -> Handle {
        self.job.handle()
    }

    fn workdir(&self, settings: &Settings) -> Result<Option<String>> {
        directory_on_host(settings)
    }

    async fn explain(&self, failure: Failure) -> Failure {
        self.ending().await.map_or(failure, |ending| failure!(Gone, "{ending}"))
    }

    /// Slurm may end a command a moment before it ends the helper.
    async fn explain_shortage(&self, _: &Context, shortage: Shortage) -> Option<String> {
        let memory = "The command may have been killed for using more memory than the job has. Add a larger --mem to slurm_args.";
        match shortage {
            Shortage::Time => self.ending().await,
            Shortage::Memory => Some(self.ending().await.unwrap_or_else(|| memory.into())),
            _ => None,
        }
    }

    async fn refresh(&self, context: &Context, _: &SandboxSpec) -> Result<Option<Restart>> {
        let left =
            self.job.ends_at.and_then(|end| Duration::try_from(end.duration_since(Timestamp::now())).ok());
        if let Some(left) = left.filter(|left| *left <= LAST_MINUTES)
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            context.person.notice(format!(
                "Slurm job {} has {} left. Whatever runs then is killed, and the next run gets a new allocation.",
                self.job.id,
                span(left)
            ));
        }
        Ok(None)
    }
}
