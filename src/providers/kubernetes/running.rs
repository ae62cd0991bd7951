//! A running pod, as the engine holds it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::Value;

use super::blueprint::is_stale;
use super::exec;
use super::objects::{Objects, POD};
use super::status::{Stage, own, quoted, stage};
use crate::failure::{Failure, Result, bail, failure};
use crate::provider_api::{
    Context, Handle, Input, Launch, Process, Restart, Sandbox, SandboxSpec, Shortage, Transport, WORKSPACE,
};
use crate::providers::entry::Entry;

/// Marks the handle of a sandbox that we left running.
pub const POD_KEY: &str = "pod";
/// Completes "Pod NAME …" for one of which the cluster keeps no trace.
pub const VANISHED: &str = "was deleted, or evicted from its node";

/// Every launch puts off the expiry in `assets/keep-pod.sh`.
const RENEW: &str = "kill -USR1 1 2>/dev/null";
const RENEWAL_LIMIT: Duration = Duration::from_secs(30);
/// How long a node may take to report a pod's end.
const REPORT_LIMIT: Duration = Duration::from_secs(30);

pub struct Running {
    objects: Objects,
    /// As it was when it started.
    pod: Value,
    is_persistent: bool,
}

impl Running {
    pub fn open(objects: Objects, pod: Value, spec: &SandboxSpec) -> Arc<dyn Sandbox> {
        Arc::new(Self { objects, pod, is_persistent: spec.persistent })
    }

    fn container(&self) -> &Value {
        own(&self.pod["spec"]["containers"])
    }

    async fn start(&self, launch: Launch) -> Result<Process> {
        // containerd cuts a program's stdin short once it closes its stderr, so a shell stays to hold that open.
        let program = if launch.terminal.is_some() { r#"exec "$@""# } else { r#""$@"; exit"# };
        let shell = ["/bin/sh", "-c", &format!("{RENEW}; {program}"), "sh"].map(String::from);
        let argv = shell.into_iter().chain(launch.argv).collect();
        exec::start(&self.objects, Launch { argv, ..launch }).await
    }

    async fn touch(&self) -> Result<()> {
        let launch = Launch::new(&["/bin/sh", "-c", ":"], Input::Empty, None);
        match tokio::time::timeout(RENEWAL_LIMIT, async { self.start(launch).await?.succeeds().await }).await
        {
            Ok(Ok(true)) => Ok(()),
            Ok(Err(failure)) => Err(failure),
            _ => bail!(Unavailable, "Pod {} does not answer. Check its node.", self.objects.name),
        }
    }

    /// Completes "Pod NAME …". `None` while it runs, or if the cluster cannot say.
    async fn fate(&self) -> Option<String> {
        let began = Instant::now();
        let mut is_known_dead = false;
        while began.elapsed() < REPORT_LIMIT {
            let pod = self.objects.get(POD).await.ok()?;
            match pod.filter(|pod| pod["metadata"]["uid"] == self.pod["metadata"]["uid"]).as_ref().map(stage)
            {
                None => return Some(VANISHED.into()),
                Some(Stage::Ended(why)) => return Some(why),
                // Its processes end some seconds before the cluster says so.
                Some(_) if is_known_dead => tokio::time::sleep(Duration::from_millis(200)).await,
                Some(_) => is_known_dead = self.touch().await.err().map(|_| true)?,
            }
        }
        None
    }
}

#[async_trait]
impl Sandbox for Running {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, _: &Context, launch: Launch) -> Result<Process> {
        self.start(Launch { argv: Entry::trusting().wrap(launch.argv, ""), ..launch }).await
    }

    fn handle(&self) -> Handle {
        let mut handle = self.objects.api.target.handle();
        handle.insert(POD_KEY.into(), self.objects.name.clone());
        handle
    }

    fn mirror_folder(&self) -> Option<String> {
        Some(WORKSPACE.into())
    }

    async fn explain(&self, failure: Failure) -> Failure {
        let Some(why) = self.fate().await else { return failure };
        let files = if self.is_persistent { "with its /workspace and home" } else { "without its files" };
        failure!(Gone, "Pod {} {why}. The next run gets a new pod, {files}.", self.objects.name)
    }

    async fn explain_shortage(&self, _: &Context, shortage: Shortage) -> Option<String> {
        match shortage {
            Shortage::Memory => Some(format!(
                "A process may have been killed for passing the pod's {} of memory. Raise container_memory.",
                quoted(self.container()["resources"]["limits"]["memory"].as_str()?)
            )),
            Shortage::SharedMemory => Some(
                "A bus error can mean that /dev/shm is full. docs/kubernetes.md shows how to enlarge it."
                    .into(),
            ),
            Shortage::Space => self
                .is_persistent
                .then(|| "The sandbox's volume may be full. container_disk sets its size.".into()),
            Shortage::Processes | Shortage::Time => None,
        }
    }

    async fn refresh(&self, _: &Context, wanted: &SandboxSpec) -> Result<Option<Restart>> {
        let is_stale = is_stale(&self.pod, &wanted.plan.shape);
        let reason = "The pod's image, limits or template have changed.";
        Ok(is_stale.then(|| Restart { reason: reason.into(), is_urgent: false }))
    }

    fn renewal_period(&self) -> Option<Duration> {
        let expiry: u64 = self.container()["args"][0].as_str()?.parse().ok()?;
        Some(Duration::from_secs((expiry / 4).max(1)))
    }

    async fn renew(&self, _: &Context) -> Result<()> {
        // Not of kind `Gone`, which would drop a stream that may still work. The stream shows the pod's end.
        self.touch().await.map_err(|failure| Failure::new(failure.message))
    }
}
