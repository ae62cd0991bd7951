//! The blast radius of a delete. It only reads, gives up after a moment, and runs no part of the command.

mod git_index;
mod host;

use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::copy::SandboxFiles;
use crate::executor::Io;
use crate::guard::{Judgement, RunContext};
use crate::helper::message::{Answer, FileRequest};

use crate::text::counted;

const MOST_TARGETS: usize = 8;
const HOST_TIME: Duration = Duration::from_secs(2);
const SANDBOX_TIME: Duration = Duration::from_secs(5);

/// Each target, as the person would write it, and a sentence about it.
pub async fn of(
    judgement: &Judgement,
    place: RunContext<'_>,
    files: SandboxFiles<'_>,
) -> Vec<(String, String)> {
    let mut targets: Vec<&str> = Vec::new();
    for target in judgement.findings.iter().flat_map(|finding| &finding.deletes).take(1000) {
        if !targets.contains(&target.as_str()) {
            targets.push(target);
        }
    }
    let left_out = targets.split_off(targets.len().min(MOST_TARGETS)).len();
    let deadline = Instant::now() + HOST_TIME;
    let inside: Vec<&str> =
        targets.iter().copied().filter(|target| on_host(target, &place).is_none()).collect();
    let mut measured_inside = None;
    let mut lines = Vec::new();
    for target in targets {
        let shown = Path::new(target).strip_prefix(place.cwd).ok().filter(|rest| *rest != Path::new(""));
        let shown = shown.map_or_else(|| target.into(), |rest| rest.display().to_string());
        if let Some(path) = on_host(target, &place) {
            lines.push((shown, measure_on_host(path, deadline).await));
            continue;
        }
        if measured_inside.is_none() {
            measured_inside = Some(measure_inside(&inside, files).await.into_iter());
        }
        let sentence = measured_inside.as_mut().and_then(Iterator::next);
        lines.push((shown, sentence.unwrap_or_else(|| "in the sandbox, not measured".into())));
        // A folder of the sandbox may have the host's folders mounted below it.
        let above = Path::new(target.strip_suffix("/*").unwrap_or(target));
        let writable = place.mounts.iter().filter(|mount| mount.writable);
        for mount in writable.filter(|mount| Path::new(&mount.inside).starts_with(above)) {
            lines.push((mount.inside.clone(), measure_on_host(mount.host.clone().into(), deadline).await));
        }
    }
    if left_out > 0 {
        lines.push(("…".into(), format!("and {}", counted(left_out as u64, "more path"))));
    }
    lines
}

/// Where a path of the sandbox is on the host, if it is there.
fn on_host(target: &str, place: &RunContext) -> Option<PathBuf> {
    if place.on_host {
        return Some(target.into());
    }
    let through_mounts = place.mounts.iter().filter_map(|mount| {
        let rest = Path::new(target).strip_prefix(&mount.inside).ok()?;
        let stays_inside = rest.components().all(|part| part != Component::ParentDir);
        stays_inside.then(|| (mount.inside.len(), Path::new(&mount.host).join(rest)))
    });
    through_mounts.max().map(|(_, path)| path.components().collect())
}

async fn measure_on_host(path: PathBuf, deadline: Instant) -> String {
    let measuring = tokio::task::spawn_blocking(move || host::describe(&path, deadline));
    measuring.await.unwrap_or_else(|_| "on your host, not measured".into())
}

async fn measure_inside(targets: &[&str], files: SandboxFiles<'_>) -> Vec<String> {
    let request = FileRequest::Walk(targets.iter().map(|target| (*target).into()).collect());
    let walked = tokio::time::timeout(SANDBOX_TIME, files.request(request, Io::default())).await;
    let Ok(Ok(Answer::Tallies(tallies))) = walked else { return Vec::new() };
    tallies.into_iter().map(|tally| host::sentence(tally, "in the sandbox")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::Mount;

    #[test]
    fn paths_follow_the_innermost_mount() {
        let mount =
            |host: &str, inside: &str| Mount { host: host.into(), inside: inside.into(), writable: true };
        let mounts = [mount("/home/dev/app", "/workspace"), mount("/srv/data", "/workspace/data")];
        let place = RunContext { on_host: false, mounts: &mounts, ..RunContext::host("/workspace", "/root") };
        assert_eq!(on_host("/workspace/data/x", &place), Some("/srv/data/x".into()));
        assert_eq!(on_host("/workspace/database", &place), Some("/home/dev/app/database".into()));
        assert_eq!(on_host("/workspace2", &place), None);
    }
}
