//! Tells which of a container's limits a failed run has reached.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::container::Container;
use super::exec::Account;
use crate::provider_api::Shortage;

const COUNT_TIMEOUT: Duration = Duration::from_secs(5);

/// The kernel's counts when they were last read.
#[derive(Default)]
pub struct Limits {
    kills: AtomicU64,
    refused_forks: AtomicU64,
}

impl Limits {
    pub async fn explain(&self, container: &Container, shortage: Shortage) -> Option<String> {
        let limits = container.inspect().await.ok()??["HostConfig"].take();
        let number = |field: &str| limits[field].as_u64().filter(|number| *number > 0);
        let shared_memory =
            number("ShmSize").map(|size| format!("/dev/shm holds {} MB (docker_shm_size)", size >> 20));
        match shortage {
            Shortage::Time => None,
            Shortage::Memory => {
                let limit = number("Memory")? >> 20;
                let was = verb(self.has_killed(container).await, "was", "may have been")?;
                Some(format!(
                    "A process {was} killed for passing the sandbox's {limit} MB of memory. Raise container_memory."
                ))
            }
            Shortage::Processes => {
                let limit = number("PidsLimit")?;
                let files = ["pids.events", "pids/pids.events"];
                let has =
                    verb(has_risen(container, files, "max ", &self.refused_forks).await, "has", "may have")?;
                Some(format!(
                    "The sandbox {has} reached its limit of {limit} processes and threads. Start fewer, or raise --pids-limit in docker_extra_args."
                ))
            }
            Shortage::SharedMemory => {
                Some(format!("A bus error can mean that shared memory is full: {}.", shared_memory?))
            }
            Shortage::Space => {
                let disk = limits["StorageOpt"]["size"]
                    .as_str()
                    .map(|size| format!("the disk holds {size} (container_disk)"));
                let sizes: Vec<_> = disk.into_iter().chain(in_memory(&limits)).chain(shared_memory).collect();
                (!sizes.is_empty()).then(|| {
                    format!("One of the sandbox's limits on space may be the cause: {}.", sizes.join("; "))
                })
            }
        }
    }

    /// Whether the kernel has killed a process for memory since this was last asked. `None` if it cannot be told.
    pub async fn has_killed(&self, container: &Container) -> Option<bool> {
        has_risen(container, ["memory.events", "memory/memory.oom_control"], "oom_kill ", &self.kills).await
    }
}

fn verb(has_happened: Option<bool>, sure: &'static str, unsure: &'static str) -> Option<&'static str> {
    has_happened.map_or(Some(unsure), |has_happened| has_happened.then_some(sure))
}

fn in_memory(limits: &Value) -> impl Iterator<Item = String> {
    limits["Tmpfs"].as_object().into_iter().flatten().filter_map(|(folder, options)| {
        let size = options.as_str()?.split(',').find_map(|option| option.strip_prefix("size="))?;
        Some(format!("{folder} holds {size} (--tmpfs {folder}:size=… in docker_extra_args)"))
    })
}

/// `files` are those of cgroup v2 and v1 that have the count, on a line that starts with `label`.
async fn has_risen(container: &Container, files: [&str; 2], label: &str, last: &AtomicU64) -> Option<bool> {
    let [new, old] = files.map(|file| format!("/sys/fs/cgroup/{file}"));
    let (argv, account) = (["cat", &new, &old], Account::default());
    let text = tokio::time::timeout(COUNT_TIMEOUT, container.output(&argv, &account)).await.ok()?.ok()?;
    let count: u64 = text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())?;
    Some(count > last.swap(count, Ordering::Relaxed))
}
