//! Which of git's own files may come home. It is a list of what is known to be history and work in progress, since
//! much else in a git folder can make git run a program.

use crate::helper::tracking::state::Kind;

const FOLDERS: [&str; 9] =
    ["objects", "refs", "logs", "reftable", "lfs", "rr-cache", "rebase-merge", "rebase-apply", "sequencer"];
const FILES: [&str; 8] =
    ["head", "index", "packed-refs", "shallow", "auto_merge", "commit_editmsg", "squash_msg", "gc.log"];
const FILE_STARTS: [&str; 3] = ["merge_", "bisect_", "sharedindex."];
/// A submodule's git folder lies at any depth under `modules`, so these could be its own.
const NEVER_IN_MODULES: [&str; 6] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir", "attributes"];

/// The outermost git folder that is or holds `path`, and the rest of the path. A Mac's disk ignores case.
pub fn split_at_git_folder(path: &str) -> Option<(&str, &str)> {
    let mut end = 0;
    path.split('/').find_map(|name| {
        end += name.len() + 1;
        name.eq_ignore_ascii_case(".git").then(|| (&path[..end - 1], path.get(end..).unwrap_or_default()))
    })
}

/// Whether the sandbox may give the host this kind of entry at the path.
pub fn may_come_home(path: &str, kind: Kind) -> bool {
    let Some((_, inside)) = split_at_git_folder(path) else { return true };
    if inside.is_empty() {
        // As a file or a link, it would name another folder, with other hooks.
        return matches!(kind, Kind::Folder | Kind::Absent);
    }
    let inside = inside.to_ascii_lowercase();
    let names: Vec<&str> = inside.split('/').collect();
    let is_history = |names: &[&str]| match names {
        [.., "info", last] if last.ends_with("alternates") => false,
        [first, ..] if FOLDERS.contains(first) => true,
        [name] => {
            FILES.contains(name)
                || name.ends_with("_head")
                || FILE_STARTS.iter().any(|start| name.starts_with(start))
        }
        _ => false,
    };
    match names[..] {
        _ if kind == Kind::Link => false,
        ["modules", ..] if names.iter().any(|name| NEVER_IN_MODULES.contains(name)) => false,
        ["modules", .., "info", last] if last.ends_with("alternates") => false,
        ["modules", ..] => kind == Kind::Folder || (2..names.len()).any(|at| is_history(&names[at..])),
        _ => is_history(&names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_comes_home_and_nothing_that_git_would_run() {
        let (file, link) = (Kind::File, Kind::Link);
        let history = "src/config hooks/pre-commit .github/x .git/HEAD .git/index .git/objects/ab/cd .git/ORIG_HEAD \
            .git/refs/heads/config .git/logs/HEAD .git/MERGE_MSG lib/.git/packed-refs .git/modules/a/b/refs/heads/main";
        let settings = ".git lib/.git .git/config .git/hooks/pre-commit .GIT/Hooks/pre-push .git/config.worktree \
            .git/commondir .git/info/attributes .git/objects/info/alternates lib/.git/config .git/worktrees/w/HEAD \
            .git/modules/a/config .git/modules/refs/config .git/modules/a/refs/hooks/pre-push .git/hooks/.git/HEAD \
            .git/modules/refs/objects/info/alternates";
        history.split(' ').for_each(|path| assert!(may_come_home(path, file), "{path}"));
        settings.split(' ').for_each(|path| assert!(!may_come_home(path, file), "{path}"));
        [".git", ".git/refs", ".git/HEAD"]
            .iter()
            .for_each(|path| assert!(!may_come_home(path, link), "{path}"));
    }
}
