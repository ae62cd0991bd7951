//! Counts what lies under a path of the host, following no link.

use std::path::Path;
use std::time::Instant;

use super::git_index::Tracked;
use crate::helper::message::Tally;
use crate::helper::walk;
use crate::text::{counted, size};

/// `1,204 files, 38 MB, on your host, not in git`
pub fn describe(pattern: &Path, deadline: Instant) -> String {
    let (mut tracked, mut in_git, mut has_history) = (None, 0, false);
    let tally = walk::tally(pattern, deadline, |entry| {
        let tracked = tracked.get_or_insert_with(|| Tracked::around(entry.path()));
        let is_folder = entry.file_type().is_dir();
        has_history |= is_folder && entry.file_name() == ".git";
        in_git += u64::from(!is_folder && tracked.as_ref().is_some_and(|all| all.contains(entry.path())));
    });
    let files = tally.unwrap_or_default().files;
    let git = match in_git {
        _ if has_history => "git history included".into(),
        0 => "not in git".into(),
        _ if in_git == files => "tracked by git".into(),
        _ => format!("{} not in git", counted(files - in_git, "file")),
    };
    sentence(tally, &format!("on your host, {git}"))
}

pub fn sentence(tally: Option<Tally>, whereabouts: &str) -> String {
    let Some(Tally { files, bytes, is_partial }) = tally else { return "does not exist".into() };
    let least = if is_partial { "at least " } else { "" };
    format!("{least}{}, {}, {whereabouts}", counted(files, "file"), size(bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;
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
