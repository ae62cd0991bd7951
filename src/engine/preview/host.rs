//! Counts what lies under a path of the host, following no link.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::git_index::Tracked;
use crate::text::{counted, size};

/// `1,204 files, 38 MB, on your host, not in git`
pub fn describe(pattern: &Path, deadline: Instant) -> String {
    let mut pending = expand(pattern);
    let Some(first) = pending.first() else { return "does not exist".into() };
    let tracked = Tracked::around(first);
    let (mut files, mut bytes, mut in_git, mut has_history) = (0, 0, 0, false);
    while Instant::now() < deadline
        && let Some(path) = pending.pop()
    {
        let Ok(status) = fs::symlink_metadata(&path) else { continue };
        if status.is_dir() {
            has_history |= path.ends_with(".git");
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take_while(|_| Instant::now() < deadline).map(|entry| entry.path()));
        } else {
            files += 1;
            bytes += status.len();
            in_git += u64::from(tracked.as_ref().is_some_and(|tracked| tracked.contains(&path)));
        }
    }
    let git = match in_git {
        _ if has_history => "git history included".into(),
        0 => "not in git".into(),
        _ if in_git == files => "tracked by git".into(),
        _ => format!("{} not in git", counted(files - in_git, "file")),
    };
    let bound = if Instant::now() < deadline { "" } else { "at least " };
    format!("{bound}{}, {}, on your host, {git}", counted(files, "file"), size(bytes))
}

/// The existing paths that `pattern` matches.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    const MOST_MATCHES: usize = 100_000;
    let mut paths = vec![PathBuf::new()];
    for part in pattern.components().map(|part| part.as_os_str()) {
        let wildcard = part
            .to_str()
            .filter(|part| part.contains(['*', '?', '[']))
            .and_then(|part| glob::Pattern::new(part).ok());
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let children = |parent: &PathBuf| match &wildcard {
            Some(wildcard) => fs::read_dir(parent)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| {
                    entry.file_name() == part
                        || wildcard.matches_with(&entry.file_name().to_string_lossy(), options)
                })
                .map(|entry| entry.path())
                .collect(),
            None => vec![parent.join(part)],
        };
        paths = paths.iter().flat_map(children).take(MOST_MATCHES).collect();
    }
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn counts_matches_and_follows_no_link() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir_all(root.join("build/deep")).unwrap();
        for (name, length) in
            [("build/a.o", 1000), ("build/deep/b.o", 2000), ("build/.hidden", 1), ("kept", 9000)]
        {
            fs::write(root.join(name), vec![0; length]).unwrap();
        }
        std::os::unix::fs::symlink("..", root.join("build/up")).unwrap();
        let later = Instant::now() + Duration::from_secs(600);
        assert_eq!(describe(&root.join("build/*"), later), "3 files, 3.0 kB, on your host, not in git");
        assert_eq!(describe(&root.join("absent"), later), "does not exist");
        assert!(describe(&root.join("build"), Instant::now()).starts_with("at least "));
    }
}
