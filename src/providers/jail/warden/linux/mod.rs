//! The jail on Linux, and the reduced one.

mod calls;
mod cgroup;
mod filter;
mod mounts;
mod namespaces;
mod reduced;
mod rewrites;

use std::io;
use std::path::PathBuf;

pub use mounts::white_out;

use super::orders::{Limits, Means};
use super::walls::Walls;

/// When memory runs out, the kernel then takes a jail's process before the desktop's.
const OOM_SCORE: &str = "500";

pub fn build(means: Means, limits: Limits) -> io::Result<(Box<dyn Walls>, Vec<PathBuf>)> {
    let _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE);
    let cgroups = cgroup::Cgroups::make(limits);
    let folders = cgroups.folders();
    match means {
        Means::Namespaces => Ok((Box::new(namespaces::Namespaces::new(cgroups, limits)?), folders)),
        _ => Ok((Box::new(reduced::Reduced::new(cgroups)?), folders)),
    }
}
