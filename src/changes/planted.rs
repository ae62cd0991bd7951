//! Which of a run's edits leave something that this machine will later run, or send to a model, by itself.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::instructions;
use super::state::{Edit, Kind, State, in_git_folder, is_within, split};
use super::store::Record;
use super::tree::Tree;
use crate::guard::{below, glob_matches, resolve};
use crate::helper::files::read_start;

/// At any depth. A shell, an editor, an agent or git's hooks act on them when the project is opened or a commit is made.
const WATCHED: &str = ".envrc .mise.toml mise.toml .mise.local.toml .mcp.json .vscode/* .idea/* .husky/* .githooks/* \
    .devcontainer/* .pre-commit-config.yaml lefthook.yml .lefthook.yml .claude/* .codex/* .cursor/* .gemini/* \
    .opencode/* opencode.json opencode.jsonc .github/hooks/* .github/copilot/settings* .hermes/* .exrc .nvim.lua .dir-locals.el";
/// All that `git init`, `clone` and `submodule` write.
const PLAIN_SETTINGS: &str = "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase \
    precomposeunicode objectformat refstorage worktree url fetch remote merge active name email";
const LARGEST_CONFIG: u64 = 1 << 20;

/// By its path alone, so it may also be a config that runs nothing.
fn is_watched(path: &str) -> bool {
    let Some((_, inside)) = in_git_folder(path) else {
        let tails = [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
        let is_listed = |tail: &str| WATCHED.split(' ').any(|pattern| glob_matches(pattern, tail));
        // An agent keeps whole checkouts in its own folder.
        let mut tails =
            tails.filter(|tail| tail.starts_with(['.', 'm', 'l', 'o']) && !tail.contains("/worktrees/"));
        return tails.any(is_listed);
    };
    let (name, parts) = (split(inside).1, || inside.split('/'));
    let is_a_ref = parts().any(|part| part == "refs");
    let is_hook =
        parts().any(|part| part == "hooks" || part.starts_with("hooks.")) && !name.ends_with(".sample");
    !is_a_ref
        && (is_hook
            || name.starts_with("commondir")
            || name == "config"
            || name == "git-rebase-todo"
            || name.starts_with("config.worktree"))
}

/// In the edits' order. What is not stored yet is read from the project.
pub fn among(record: &Record, edits: &[Edit]) -> Vec<String> {
    let mut tree = Tree::new(&record.label.project);
    let named = LazyCell::new(|| named_by_git(record));
    let is_named = |path: &str| named.iter().any(|named| is_within(path, named));
    let mut is_planted = |edit: &&Edit| {
        let (name, project) = (split(&edit.path).1, &record.label.project);
        let leaks = || {
            edit.after.kind == Kind::Link
                && instructions::is_named_so(name.as_ref())
                && instructions::leak(&project.join(&*edit.path), project).is_some()
        };
        if edit.after.is_absent()
            || edit.after.kind == Kind::Folder
            || !(name == ".git" || is_watched(&edit.path) || is_named(&edit.path) || leaks())
        {
            return false;
        }
        let mut text = || {
            (edit.after.size < LARGEST_CONFIG).then_some(())?;
            if let Ok(bytes) = record.contents.read(&edit.after) {
                return String::from_utf8(bytes).ok();
            }
            let (file, _) = tree.open(&edit.path).ok()?;
            std::io::read_to_string(std::io::Read::take(file, LARGEST_CONFIG)).ok()
        };
        match name {
            ".git" => text().is_none_or(|text| !points_into_git_folder(&text)),
            "git-rebase-todo" if in_git_folder(&edit.path).is_some() => {
                let runs = |line: &str| matches!(line.split_whitespace().next(), Some("x" | "exec"));
                text().is_none_or(|text| text.lines().any(runs))
            }
            "commondir" if edit.path.contains("/worktrees/") => {
                text().is_none_or(|text| text.trim() != "../..")
            }
            "config" if in_git_folder(&edit.path).is_some() => {
                let before = record.contents.read(&edit.before).unwrap_or_default();
                text().is_none_or(|text| adds_more_than_plain(&String::from_utf8_lossy(&before), &text))
            }
            _ => true,
        }
    };
    edits.iter().filter(&mut is_planted).map(|edit| edit.path.to_string()).collect()
}

/// The paths in the project that its hooks are links to, or that its config names for hooks or as more config.
fn named_by_git(record: &Record) -> Vec<String> {
    let text = |state: &State| String::from_utf8(record.contents.read(state).ok()?).ok();
    let links = record.index.under(".git/hooks").map(|(_, node)| (".git/hooks", node.state));
    let links = links
        .chain([(".git", record.index.state(".git/hooks"))])
        .filter(|(_, state)| state.kind == Kind::Link);
    let links = links.filter_map(|(folder, state)| Some((folder, text(&state)?))).collect();
    named_by(&record.label.project, links, &text(&record.index.state(".git/config")).unwrap_or_default())
}

/// As [`named_by_git`], from the disk. `chosen` is where git says that its hooks are.
pub fn named_by_git_in(project: &Path, chosen: Option<&Path>) -> Vec<String> {
    let hooks = project.join(".git/hooks");
    let places = hooks.read_dir().into_iter().flatten().flatten().map(|entry| (".git/hooks", entry.path()));
    let target =
        |(folder, path): (_, PathBuf)| Some((folder, path.read_link().ok()?.to_string_lossy().into()));
    let links = places.chain([(".git", hooks.clone())]).filter_map(target);
    let links = links.chain(chosen.map(|path| ("", path.to_string_lossy().into()))).collect();
    let config = read_start(&project.join(".git/config"), LARGEST_CONFIG).unwrap_or_default();
    named_by(project, links, &String::from_utf8_lossy(&config))
}

/// `named` has the hooks' links: each the folder that it is in, and its target.
fn named_by(project: &Path, mut named: Vec<(&str, String)>, config: &str) -> Vec<String> {
    for line in config.lines() {
        let Some((name, value)) = line.split_once('=') else { continue };
        let folder = match name.trim().to_ascii_lowercase().as_str() {
            "hookspath" => "",
            "path" => ".git",
            _ => continue,
        };
        named.push((folder, value.trim().trim_matches('"').into()));
    }
    let project = project.to_string_lossy();
    let inside = |(folder, path): &(&str, String)| {
        Some(below(&project, &resolve(&format!("{project}/{folder}"), path))?.strip_prefix('/')?.to_owned())
    };
    named.iter().filter_map(inside).collect()
}

/// Elsewhere, its config would not be watched.
fn points_into_git_folder(pointer: &str) -> bool {
    let rest = pointer.split_once(".git/").map(|(_, rest)| rest);
    rest.is_some_and(|rest| {
        (rest.starts_with("modules/") || rest.starts_with("worktrees/")) && !rest.contains("..")
    })
}

fn adds_more_than_plain(before: &str, after: &str) -> bool {
    let is_plain = |line: &str| {
        let is_heading = line.starts_with('[') && line.ends_with(']') && line.matches(']').count() == 1;
        let is_setting = |(name, value): (&str, &str)| {
            PLAIN_SETTINGS.split(' ').any(|plain| plain == name.trim())
                && !value.contains(['!', '\\'])
                && !value.contains("::")
        };
        line.is_empty()
            || (is_heading && !line.starts_with("[alias"))
            || line.split_once('=').is_some_and(is_setting)
    };
    after.lines().any(|line| !is_plain(line.trim()) && !before.lines().any(|old| old == line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watches_what_runs_by_itself() {
        let watched = ".envrc app/.envrc .vscode/tasks.json .claude/settings.local.json .husky/pre-commit .git/commondir \
            .git/hooks/pre-push lib/.git/config .git/modules/a/hooks/x .git/worktrees/w/config.worktree .claude/worktrees/w/.envrc";
        let others = "src/config .git/hooks/pre-push.sample .git/refs/heads/config .git/logs/refs/heads/hooks/x .git/index \
            x.envrc hooks/use.js .claude/worktrees/w/src/main.rs";
        watched.split(' ').for_each(|path| assert!(is_watched(path), "{path}"));
        others.split(' ').for_each(|path| assert!(!is_watched(path), "{path}"));
    }

    #[test]
    fn a_config_counts_only_if_it_gains_more_than_a_clone_writes() {
        let fresh = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.com/a\n";
        assert!(!adds_more_than_plain("", fresh));
        for line in ["\tfsmonitor = ./x", "[core] pager = x", "\turl = ext::sh", "[include]\n\tpath = x"] {
            let planted = format!("{fresh}{line}\n");
            assert!(
                adds_more_than_plain(fresh, &planted) && !adds_more_than_plain(&planted, &planted),
                "{line}"
            );
        }
    }
}
