//! The blast radius of a delete. It only reads, gives up after a moment, and runs no part of the command.

mod git_index;
mod host;

use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::housekeeping::housekeeping;
use crate::guard::{Judgement, Place};
use crate::provider::{Context, Sandbox};
use crate::text::{counted, quote, size};

const MOST_TARGETS: usize = 8;
const HOST_TIME: Duration = Duration::from_secs(2);
const SANDBOX_TIME: Duration = Duration::from_secs(4);

/// Prints the files and kilobytes under its arguments, or `none`.
const MEASURE: &str = r#"exists() { [ -e "$1" ] || [ -h "$1" ]; }
measure() {
  exists "$1" || { echo none; return; }
  echo $(find "$@" ! -type d 2>/dev/null | wc -l) $(du -skc "$@" 2>/dev/null | tail -n 1)
}"#;

/// Each target, as the person would write it, and a sentence about it.
pub async fn of(
    judgement: &Judgement,
    place: Place<'_>,
    sandbox: &dyn Sandbox,
    context: &Context,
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
        let shown =
            Path::new(target).strip_prefix(place.cwd).ok().filter(|rest| !rest.as_os_str().is_empty());
        let shown = shown.map_or_else(|| target.into(), |rest| rest.display().to_string());
        if let Some(path) = on_host(target, &place) {
            lines.push((shown, measure_on_host(path, deadline).await));
            continue;
        }
        if measured_inside.is_none() {
            measured_inside = Some(measure_inside(&inside, sandbox, context).await.into_iter());
        }
        let sentence = measured_inside.as_mut().and_then(Iterator::next);
        lines.push((shown, sentence.unwrap_or_else(|| "in the sandbox, not measured".into())));
        // A folder of the sandbox may have the host's folders mounted below it.
        let above = Path::new(target.strip_suffix("/*").unwrap_or(target));
        for mount in
            place.mounts.iter().filter(|mount| mount.writable && Path::new(&mount.inside).starts_with(above))
        {
            lines.push((mount.inside.clone(), measure_on_host(mount.host.clone().into(), deadline).await));
        }
    }
    if left_out > 0 {
        lines.push(("…".into(), format!("and {}", counted(left_out as u64, "more path"))));
    }
    lines
}

/// Where a path of the sandbox is on the host, if it is there.
fn on_host(target: &str, place: &Place) -> Option<PathBuf> {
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

async fn measure_inside(targets: &[&str], sandbox: &dyn Sandbox, context: &Context) -> Vec<String> {
    let calls: String = targets.iter().map(|target| call_for(target)).collect();
    let report = housekeeping(sandbox, context, format!("{MEASURE}{calls}"), None, SANDBOX_TIME).await;
    let sentence = |line: &str| match line
        .split_whitespace()
        .map_while(|word| word.parse().ok())
        .collect::<Vec<u64>>()[..]
    {
        [files, kilobytes, ..] => {
            format!("{}, {}, in the sandbox", counted(files, "file"), size(kilobytes.saturating_mul(1024)))
        }
        _ if line == "none" => "does not exist".into(),
        _ => "in the sandbox, not measured".into(),
    };
    report.unwrap_or_default().lines().map(sentence).collect()
}

/// The target has lost its quotes, so its brackets may be a name, as in `app/[id]`, or a class of characters.
fn call_for(target: &str) -> String {
    let [named, classed] =
        [&['*', '?'][..], &['*', '?', '[', '!', '-', ']']].map(|syntax| as_pattern(target, syntax));
    format!("\nif exists {named}; then measure {named}; else measure {classed}; fi")
}

/// One shell word in which nothing but `syntax` is syntax.
fn as_pattern(target: &str, syntax: &[char]) -> String {
    let quoted = |part: &str| match part.strip_suffix(syntax) {
        // Even empty quotes would keep `[!` from negating.
        Some("") => part.to_owned(),
        Some(literal) => format!("{}{}", quote(literal), &part[literal.len()..]),
        None => quote(part).into_owned(),
    };
    target.split_inclusive(syntax).map(quoted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::Mount;

    #[test]
    fn a_target_cannot_become_shell_syntax() {
        assert_eq!(as_pattern("/a b/$(id)*.o;x", &['*']), "'/a b/$(id)'*'.o;x'");
    }

    #[test]
    fn brackets_are_a_name_where_there_is_one_and_else_a_class() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["[id]/a", "[id]/b", "i/c", "7/d"] {
            let file = folder.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, "")).unwrap();
        }
        for (target, files) in [("[id]", "2"), ("[id]/*", "2"), ("[!0-9]", "1"), ("[xy]", "none")] {
            let mut shell = std::process::Command::new("sh");
            shell.arg("-c").arg(MEASURE.to_owned() + &call_for(target)).current_dir(&folder);
            let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            assert_eq!(printed.split_whitespace().next(), Some(files), "{target}");
        }
    }

    #[test]
    fn paths_follow_the_innermost_mount() {
        let mount =
            |host: &str, inside: &str| Mount { host: host.into(), inside: inside.into(), writable: true };
        let mounts = [mount("/home/dev/app", "/workspace"), mount("/srv/data", "/workspace/data")];
        let place = Place { on_host: false, mounts: &mounts, ..Place::host("/workspace", "/root") };
        assert_eq!(on_host("/workspace/data/x", &place), Some("/srv/data/x".into()));
        assert_eq!(on_host("/workspace/database", &place), Some("/home/dev/app/database".into()));
        assert_eq!(on_host("/workspace2", &place), None);
    }
}
