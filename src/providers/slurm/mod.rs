//! `slurm`: an allocation on a cluster, reached from this machine or through a login node.
//!
//! Its files are the user's home there, and are never ours to remove. A sandbox is a mark in that home, and one
//! job after another. Only Slurm's own programs and our tidying run outside the job.

mod allocation;
mod cluster;
mod job;
mod queue;
mod request;
mod this_machine;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use allocation::{Allocation, ending_of};
use async_trait::async_trait;
use cluster::{Cluster, HOST, Step};
use job::{JOB, Job};
use request::{ARGS, IMAGE, Request};
use this_machine::ThisMachine;

use super::common::{list, text};
use super::ssh::LoginNode;
use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::ids::SandboxId;
use crate::provider_api::{
    Abilities, Check, Context, Description, Found, Handle, Isolation, MIRRORS, Probe, Provider, Resumed,
    Sandbox, SandboxConfig, SandboxSpec, SandboxState, Shape,
};
use crate::text::visible;

static DESCRIPTION: LazyLock<Arc<Description>> = LazyLock::new(|| {
    Arc::new(Description {
        name: "slurm".into(),
        title: "Slurm".into(),
        best_for: "a cluster's compute nodes and GPUs".into(),
        warning: Some("Commands can do all that your account on the cluster can, with an image too.".into()),
        setup_instructions: vec![
            "Give the login node as you would to `ssh`, or none if `sbatch` works here.".into(),
        ],
        // An image brings software. The home is still the person's own.
        isolation: Isolation::RemoteHost,
        is_remote: true,
        may_share_folders: true,
        changes_when_stopped: true,
        cache_path_base: Some("~/.hermes-sandbox/hermes".into()),
        strip_env_keys: vec!["SLURM_JWT".into()],
        session_isolated_when_nonpersistent: true,
        abilities: Abilities { streaming: true, pty: true, project: false },
        fields: vec![
            text(HOST, "Login node", "[user@]host[:port], or an alias. Leave empty if `sbatch` works here."),
            text("slurm_partition", "Partition", "Leave empty for the cluster's default."),
            text("slurm_account", "Account", "The one that is charged. Leave empty for your default."),
            text(
                "slurm_time",
                "Job time",
                "Minutes, or such as 4:00:00. Leave empty for the partition's default.",
            ),
            text("slurm_gres", "GPUs (gres)", "Such as gpu:1 or gpu:a100:2."),
            list(ARGS, "More options", "For sbatch, such as --cpus-per-task=8, --mem=32G."),
            text(IMAGE, "Image", "For Apptainer: a path on the cluster, or a docker:// reference. Optional."),
        ],
        typical_latency_ms: Some(25.0),
        cost: "your cluster".into(),
        persistence: "yes".into(),
        ..Description::default()
    })
});

pub struct Slurm;

#[async_trait]
impl Provider for Slurm {
    fn describe(&self) -> Arc<Description> {
        DESCRIPTION.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let probe = || {
            let request = Request::read(settings)?;
            if settings.text(HOST)?.is_some() {
                return Ok(format!("through {}", LoginNode::label(settings, HOST)?));
            }
            let sbatch = ThisMachine::sbatch(settings.env())?;
            if request.shape.is_empty() && !ThisMachine::has_cluster(&sbatch, settings.env()) {
                bail!(
                    NeedsSetup,
                    "No cluster is set up here. Set slurm_host to a login node, or slurm_partition."
                );
            }
            Ok(sbatch.display().to_string())
        };
        probe().map_or_else(Probe::from, Probe::ready)
    }

    /// Slurm judges the request, and nothing is queued.
    async fn check(&self, context: &Context) -> Vec<Check> {
        let mut checks = Vec::new();
        let verdict = async {
            let Request { image, options, .. } = Request::read(&context.settings)?;
            let words: Vec<_> = [&image].into_iter().chain(&options).map(String::as_str).collect();
            let step = Step { advice: queue::ADVICE, ..Step::new("check", "", "try the request") };
            let lines = Cluster::checked(context, &mut checks).await?.ask(context, step, &words).await?;
            let version = lines.iter().find_map(|line| line.strip_prefix("version ")).unwrap_or("Slurm");
            Ok(format!("{} accepts it", visible(version)))
        };
        let verdict = verdict.await;
        if checks.iter().all(|check| check.result.is_ok()) {
            checks.push(Check::new("Request", verdict));
        }
        checks
    }

    fn plan(&self, settings: &Settings, _project: Option<&Path>) -> Result<SandboxConfig> {
        let (endpoint, shape) = (Cluster::endpoint(settings)?, Request::read(settings)?.shape);
        Ok(SandboxConfig { endpoint, shape, network: true, ..SandboxConfig::default() })
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        let cluster = Cluster::of(context)?;
        let allocated = allocate(&cluster, context, &spec.id).await;
        if allocated.is_err() && cluster.was_reached() {
            // The first failure is the one to report. What cannot be removed now has our label, for `prune`.
            let _ = remove(&cluster, context, &spec.id).await;
        }
        allocated
    }

    /// Its files outlast any job, so it is never gone.
    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        let cluster = Cluster::of(context)?;
        let lines =
            cluster.ask(context, Step::new("current", &spec.id, "ask Slurm for the job"), &[]).await?;
        let mut jobs = lines.iter().filter_map(|line| Job::parse(line));
        if let Some(job) = jobs.find(|job| job.state() == SandboxState::Running) {
            let image = spec.plan.shape.get(IMAGE).cloned().unwrap_or_default();
            let number = job.id.clone();
            match Allocation::enter(cluster.clone(), context, &spec.id, job, image).await {
                Ok(allocation) => return Ok(Some(Arc::new(allocation))),
                // It may have ended just now.
                Err(failure) => _ = ending_of(&cluster, context, &number).await.ok_or(failure)?,
            }
        }
        if let Some(job) = handle.get(JOB)
            && let Some(ending) = ending_of(&cluster, context, job).await
        {
            context.person.notice(format!("{ending} This run gets a new allocation, with the same home."));
        }
        allocate(&cluster, context, &spec.id).await.map(Some)
    }

    async fn abandon_waking(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<()> {
        self.stop(context, spec, handle).await.map(drop)
    }

    async fn reach_files(&self, context: &Context, _: &SandboxSpec, _: &Handle) -> Resumed {
        Ok(Some(Cluster::of(context)?.entrance))
    }

    /// The next job takes the new settings. One that runs may have been long in coming, so it is not given up unasked.
    async fn adjust(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Shape> {
        let wanted = Request::read(&context.settings)?.shape;
        let Some(job) = handle.get(JOB).filter(|_| wanted != spec.plan.shape) else { return Ok(wanted) };
        let job = Cluster::of(context)?.job(context, job).await?;
        let is_running = job.is_some_and(|job| job.state() == SandboxState::Running);
        Ok(if is_running { spec.plan.shape.clone() } else { wanted })
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let cluster = Cluster::of(context)?;
        let lines = cluster.ask(context, Step::new("list", "", "list the Slurm jobs"), &[MIRRORS]).await?;
        let marks = lines.iter().filter_map(|line| line.strip_prefix("mark "));
        let mut all: BTreeMap<String, _> =
            marks.map(|id| (id.into(), (SandboxState::Stopped, Handle::new()))).collect();
        for job in lines.iter().filter_map(|line| Job::parse(line)) {
            if let Some(id) = cluster.sandbox_of(&job).filter(|_| job.state() != SandboxState::Stopped) {
                all.insert(id.into(), (job.state(), job.handle()));
            }
        }
        all.retain(|id, _| is_id(id));
        let found = |(id, (state, handle)): (String, _)| {
            let is_disposable = !lines.contains(&format!("mirror {id}"));
            Found { id: id.into(), state, handle, is_disposable }
        };
        Ok(all.into_iter().map(found).collect())
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Result<Handle> {
        release(&Cluster::of(context)?, context, &spec.id).await.map(|()| Handle::new())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, _: &Handle) -> Result<()> {
        remove(&Cluster::of(context)?, context, id).await
    }
}

async fn allocate(cluster: &Cluster, context: &Context, id: &SandboxId) -> Result<Arc<dyn Sandbox>> {
    let request = Request::read(&context.settings)?;
    let job = queue::wait_for_job(cluster, context, id, &request).await?;
    match Allocation::enter(cluster.clone(), context, id, job, request.image).await {
        Ok(allocation) => Ok(Arc::new(allocation)),
        Err(failure) => {
            // Failing that, its batch script gives it back.
            let _ = release(cluster, context, id).await;
            Err(failure)
        }
    }
}

async fn release(cluster: &Cluster, context: &Context, id: &str) -> Result<()> {
    cluster.ask(context, Step::new("release", id, "cancel the Slurm job"), &[]).await.map(drop)
}

async fn remove(cluster: &Cluster, context: &Context, id: &str) -> Result<()> {
    if !is_id(id) {
        bail!("`{}` is not a sandbox's id, so nothing was removed.", visible(id));
    }
    cluster
        .ask(context, Step::new("remove", id, "remove the sandbox from the cluster"), &[MIRRORS])
        .await
        .map(drop)
}

/// An id names a folder to remove, and anything in the job can write a mark or name a job.
fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
