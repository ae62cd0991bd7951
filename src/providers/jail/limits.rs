//! How much memory and how many processes a jail may take, and whether it has reached that.

use std::path::{Path, PathBuf};

use super::warden::{Limits, Means};
use crate::config::Settings;
use crate::failure::Result;
use crate::provider_api::Shortage;
use crate::providers::common::chosen_size;
use crate::text::{figure, size};

const MEMORY: &str = "container_memory";
const MOST_PROCESSES: u64 = 8192;
const MEMORY_FILES: [&str; 2] = ["memory.events", "memory.oom_control"];

/// By default three quarters of the machine's memory: any build that fits, and the desktop keeps the rest.
pub fn wanted(settings: &Settings) -> Result<Limits> {
    let memory = match chosen_size(settings, MEMORY)? {
        Some(megabytes) => Some(megabytes.unsigned_abs() << 20),
        None if settings.integer(MEMORY)? == Some(0) => None,
        None => installed_memory().map(|bytes| bytes / 4 * 3),
    };
    Ok(Limits { memory, processes: MOST_PROCESSES })
}

fn installed_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return Some(rustix::system::sysinfo()).map(|it| it.totalram * u64::from(it.mem_unit));
    #[cfg(not(target_os = "linux"))]
    None
}

pub fn describe(means: Means, limits: Limits, cgroups: &[PathBuf]) -> String {
    let has =
        |names: &[&str]| cgroups.iter().any(|folder| names.iter().any(|name| folder.join(name).exists()));
    let processes = match means == Means::Namespaces || has(&["pids.max"]) {
        true => format!("{} processes", figure(limits.processes)),
        false => "no limit on processes".into(),
    };
    match limits.memory.filter(|_| has(&MEMORY_FILES)) {
        Some(bytes) => format!("{processes}, and {} of memory", size(bytes)),
        None if limits.memory.is_none() => format!("{processes}, and no limit on memory"),
        None => format!("{processes}, and no limit on memory, as you may make no cgroup here"),
    }
}

/// How often the kernel has killed one of the jail's processes for want of memory.
pub fn memory_kills(cgroups: &[PathBuf]) -> u64 {
    count(cgroups, &MEMORY_FILES, "oom_kill ")
}

/// `has_killed`: the kernel has done so since the last time that this was asked.
pub fn explain(shortage: Shortage, limits: Limits, cgroups: &[PathBuf], has_killed: bool) -> Option<String> {
    match shortage {
        Shortage::Memory if has_killed => Some(format!(
            "The jail reached its limit of {} of memory. Raise terminal.{MEMORY}.",
            size(limits.memory?)
        )),
        Shortage::Processes if count(cgroups, &["pids.events"], "max ") > 0 => Some(format!(
            "The jail has reached its limit of {} processes and threads. Start fewer.",
            figure(limits.processes)
        )),
        _ => None,
    }
}

fn count(cgroups: &[PathBuf], files: &[&str], label: &str) -> u64 {
    let read = |file: &Path| {
        std::fs::read_to_string(file).ok()?.lines().find_map(|it| it.strip_prefix(label)?.parse::<u64>().ok())
    };
    cgroups.iter().flat_map(|folder| files.iter().filter_map(|name| read(&folder.join(name)))).sum()
}
