//! The way to a cluster, and the verbs of `assets/slurm-submit.sh` that run there.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;

use super::job::Job;
use super::this_machine::ThisMachine;
use crate::config::Settings;
use crate::failure::{Failure, Result, failure};
use crate::ids::short_digest;
use crate::provider_api::{Check, Chunk, Context, Event, Input, Launch, Process, Sandbox, Stream};
use crate::providers::ssh::LoginNode;
use crate::text::{compact_script, visible};

pub const HOST: &str = "slurm_host";

static SCRIPT: LazyLock<String> =
    LazyLock::new(|| compact_script(include_str!("../../../assets/slurm-submit.sh")));

/// Many clusters put Slurm on `PATH` only in a profile, which a command over SSH does not read.
const WITH_SLURM: &str = r#"command -v sbatch >/dev/null && exec "$@"
exec bash -lc 'command -v sbatch >/dev/null && exec "$@"; echo "There is no sbatch on the login node" >&2' bash "$@""#;

/// Slurm's programs retry for a while before they give a busy controller up.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const LONGEST_LINE: usize = 64 << 10;
const MOST_LINES: usize = 100_000;

#[derive(Clone)]
pub struct Cluster {
    /// Starts programs on the login node, or on this machine. No run may be given to it.
    pub entrance: Arc<dyn Sandbox>,
    is_remote: bool,
    /// With the endpoint in it, clusters that share a home do not see each other's marks.
    owner: String,
    was_reached: Arc<AtomicBool>,
}

impl Cluster {
    pub fn endpoint(settings: &Settings) -> Result<String> {
        match settings.text(HOST)? {
            Some(_) => LoginNode::endpoint(settings, HOST),
            None => Ok(ThisMachine::endpoint(settings.env())),
        }
    }

    pub fn of(context: &Context) -> Result<Self> {
        let settings = &context.settings;
        let is_remote = settings.text(HOST)?.is_some();
        let entrance: Arc<dyn Sandbox> = match is_remote {
            true => Arc::new(LoginNode::new(settings, HOST)?),
            false => ThisMachine::sbatch(settings.env()).map(|_| Arc::new(ThisMachine))?,
        };
        let owner = short_digest(&[context.places.owner.as_bytes(), Self::endpoint(settings)?.as_bytes()]);
        Ok(Self { entrance, is_remote, owner, was_reached: Arc::default() })
    }

    /// As [`Cluster::of`], and logs in step by step.
    pub async fn checked(context: &Context, checks: &mut Vec<Check>) -> Result<Self> {
        let mut cluster = Self::of(context)?;
        if cluster.is_remote {
            cluster.entrance = Arc::new(LoginNode::open(context, HOST, checks).await?);
        }
        Ok(cluster)
    }

    /// The id of the sandbox that a job's name labels as ours.
    pub fn sandbox_of<'a>(&self, job: &'a Job) -> Option<&'a str> {
        job.name.strip_prefix("hermes-sandbox-")?.strip_prefix(&self.owner)?.strip_prefix('-')
    }

    pub async fn launch(&self, context: &Context, verb: &str, id: &str, launch: Launch) -> Result<Process> {
        let finding = ["/bin/sh", "-c", WITH_SLURM, "sh"].into_iter().filter(|_| self.is_remote);
        let words = finding.chain(["/bin/sh", "-c", &SCRIPT, "sh", verb, &self.owner, id]);
        let argv = words.map(String::from).chain(launch.argv).collect();
        let process = self.entrance.launch(context, Launch { argv, ..launch }).await?;
        self.was_reached.store(true, Ordering::Relaxed);
        Ok(process)
    }

    /// If not, nothing is there to clear up, and to try would be to fail a login twice.
    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::Relaxed)
    }

    pub async fn start(&self, context: &Context, step: Step<'_>, arguments: &[&str]) -> Result<Dialogue> {
        let process =
            self.launch(context, step.verb, step.id, Launch::new(arguments, Input::Open, None)).await?;
        let (purpose, advice) = (step.purpose, step.advice);
        Ok(Dialogue {
            process,
            purpose,
            advice,
            unread: Vec::new(),
            lines: VecDeque::new(),
            stderr: Vec::new(),
        })
    }

    /// Runs a verb to its end, and gives its lines.
    pub async fn ask(&self, context: &Context, step: Step<'_>, arguments: &[&str]) -> Result<Vec<String>> {
        let mut dialogue = self.start(context, step, arguments).await?;
        let answer = tokio::time::timeout(TIME_LIMIT, dialogue.finish()).await;
        answer.unwrap_or_else(|_| Err(dialogue.failure()))
    }

    /// `None` where Slurm no longer knows.
    pub async fn job(&self, context: &Context, id: &str) -> Result<Option<Job>> {
        let lines = self.ask(context, Step::new("fate", "", "ask Slurm about a job"), &[id]).await?;
        Ok(lines.iter().filter_map(|line| Job::parse(line)).find(|job| job.id == id))
    }
}

/// One of the script's verbs, for one sandbox.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub verb: &'a str,
    pub id: &'a str,
    /// Completes "Could not …".
    pub purpose: &'static str,
    pub advice: &'static str,
}

impl<'a> Step<'a> {
    pub fn new(verb: &'a str, id: &'a str, purpose: &'static str) -> Self {
        Self { verb, id, purpose, advice: "Check that `squeue` works there, and try again." }
    }
}

/// A verb that is under way. Dropping it closes the script's stdin.
pub struct Dialogue {
    process: Process,
    purpose: &'static str,
    advice: &'static str,
    unread: Vec<u8>,
    lines: VecDeque<String>,
    stderr: Vec<u8>,
}

impl Dialogue {
    /// Its next line, without the prefix. To end without one is to fail.
    pub async fn next(&mut self) -> Result<String> {
        loop {
            if let Some(line) = self.lines.pop_front() {
                return Ok(line);
            }
            match self.process.events.next().await.transpose()? {
                Some(Event::Output(Chunk { stream: Stream::Stdout, bytes })) => self.take_in(&bytes),
                Some(Event::Output(Chunk { bytes, .. })) => {
                    self.stderr.extend_from_slice(&bytes);
                    self.stderr.drain(..self.stderr.len().saturating_sub(LONGEST_LINE));
                }
                Some(_) => {}
                None => return Err(self.failure()),
            }
        }
    }

    fn take_in(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unread.extend_from_slice(piece);
            self.unread.truncate(LONGEST_LINE);
            if piece.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&std::mem::take(&mut self.unread)).into_owned();
                self.lines.extend(line.trim_end().strip_prefix("hs-").map(String::from));
            }
        }
    }

    /// One that is not delivered shows in the next line.
    pub async fn answer(&mut self, line: &'static str) {
        if let Some(stdin) = &mut self.process.stdin {
            let _ = stdin.write(Bytes::from_static(line.as_bytes()), false).await;
        }
    }

    /// The rest of its lines.
    pub async fn finish(&mut self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        loop {
            match self.next().await? {
                line if line == "done" => return Ok(lines),
                line => lines.extend((lines.len() < MOST_LINES).then_some(line)),
            }
        }
    }

    fn failure(&self) -> Failure {
        let said = String::from_utf8_lossy(&self.stderr);
        let mut lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        // A remark that srun makes on each step, on some clusters.
        lines.retain(|line| !line.ends_with("lacks support for cpu binding"));
        lines.drain(..lines.len().saturating_sub(4));
        match lines.join(" ").trim_end_matches('.') {
            "" => failure!(Unavailable, "Could not {}: the cluster gave no answer. Try again.", self.purpose),
            cause => {
                failure!(Unavailable, "Could not {}: {:.600}. {}", self.purpose, visible(cause), self.advice)
            }
        }
    }
}
