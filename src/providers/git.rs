//! Asks this machine's git who the person is, and writes git's settings for a sandbox.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::config::Env;
use crate::provider_api::Mount;

/// A repository's config can name a file that never opens.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Never `PATH`, which may hold a folder of the project.
const PROGRAMS: &[&str] = if cfg!(target_os = "macos") {
    // `/usr/bin/git` opens a dialog when the tools are missing.
    &["/opt/homebrew/bin/git", "/usr/local/bin/git", "/Library/Developer/CommandLineTools/usr/bin/git"]
} else {
    &["/usr/bin/git", "/usr/local/bin/git", "/run/current-system/sw/bin/git"]
};

pub fn system_git() -> Option<&'static str> {
    PROGRAMS.iter().copied().find(|program| Path::new(program).is_file())
}

/// The first line that git prints. None of our questions runs anything that a repository names.
async fn ask(env: &Env, folder: &Path, arguments: &[&str]) -> Option<String> {
    // Others, such as `LD_LIBRARY_PATH`, may lead into the project too.
    let is_needed =
        |name: &str| ["HOME", "XDG_CONFIG_HOME", "EMAIL"].contains(&name) || name.starts_with("GIT_");
    let mut command = tokio::process::Command::new(system_git()?);
    command
        .args(arguments)
        .env_clear()
        .envs(env.iter().filter(|(name, _)| is_needed(name)))
        .current_dir(folder);
    let asking = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, asking).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.into())
}

/// What a setting names, as a path.
pub async fn path_setting(env: &Env, folder: &Path, key: &str) -> Option<PathBuf> {
    ask(env, folder, &["config", "--path", key]).await.map(|path| folder.join(path))
}

/// The files outside `folder` that say what git ignores in all of it, weakest first.
pub async fn ignore_files(env: &Env, folder: &Path) -> Vec<PathBuf> {
    let settings = env.get("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let usual = settings
        .or(env.get("HOME").map(|home| Path::new(home).join(".config")))
        .map(|it| it.join("git/ignore"));
    let mut files = Vec::from_iter(path_setting(env, folder, "core.excludesFile").await.or(usual));
    if folder.join(".git").is_file() {
        files.extend(
            ask(env, folder, &["rev-parse", "--git-path", "info/exclude"]).await.map(|it| folder.join(it)),
        );
    }
    files
}

/// Settings for the name and email that a commit in `folder` would get on this machine.
pub async fn identity(env: &Env, folder: &Path) -> Option<String> {
    let printed = ask(env, folder, &["var", "GIT_AUTHOR_IDENT"]).await?;
    let (name, rest) = printed.split_once(" <")?;
    Some(setting("user.name", name) + &setting("user.email", rest.split_once('>')?.0))
}

/// Lines of a config file. `key` is `section.name` or `section.subsection.name`.
pub fn setting(key: &str, value: &str) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let (heading, name) = key.rsplit_once('.').unwrap_or_default();
    let heading = heading
        .split_once('.')
        .map_or(heading.into(), |(section, rest)| format!("{section} {}", quoted(rest)));
    format!("[{heading}]\n\t{name} = {}\n", quoted(value))
}

/// Where other worktrees' logs are read-only, git's upkeep would fail, and leave a note that stops it on the host too.
pub fn upkeep_setting(mounts: &[Mount]) -> Option<String> {
    mounts
        .iter()
        .any(|mount| !mount.writable && mount.host.ends_with("worktrees"))
        .then(|| setting("gc.auto", "0"))
}
