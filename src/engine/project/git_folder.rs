//! The git folder of a worktree or a submodule, which lies outside the project. A run can rewrite the project's
//! `.git` file, so a folder counts only if it names the project in return.

use std::path::{Path, PathBuf};

use crate::helper::files::read_start;
use crate::provider_api::Mount;

const LONGEST_FILE: u64 = 1 << 20;

pub struct GitFolder {
    /// Outermost first.
    pub mounts: Vec<Mount>,
    /// Git finds it only from the project's own path.
    pub is_relative: bool,
}

impl GitFolder {
    /// `None` where the project holds all that git needs. The error says why the folder cannot be mounted.
    pub fn of(project: &Path) -> Result<Option<Self>, &'static str> {
        let pointer = project.join(".git");
        let text = if pointer.is_file() { read(&pointer) } else { None };
        let Some(written) = text.as_deref().and_then(|text| text.strip_prefix("gitdir:")) else {
            return Ok(None);
        };
        let written = Path::new(written.trim());
        let own = project.join(written).canonicalize().map_err(|_| "it is gone")?;
        if own.starts_with(project) {
            return Ok(written.is_absolute().then_some(Self { mounts: Vec::new(), is_relative: true }));
        }
        let leads_to =
            |path: &str, target: &Path| own.join(path.trim()).canonicalize().is_ok_and(|it| it == target);
        let is_worktree = own.parent().is_some_and(|parent| parent.ends_with("worktrees"))
            && read(&own.join("gitdir")).is_some_and(|path| leads_to(&path, &pointer));
        let is_submodule = || {
            let config = read(&own.join("config")).unwrap_or_default();
            let mut values = config.lines().filter_map(|line| line.trim().strip_prefix("worktree = "));
            values.any(|path| leads_to(path.trim_matches('"'), project))
        };
        let shared = if is_worktree { own.ancestors().nth(2) } else { is_submodule().then_some(&*own) };
        let shared = shared
            .filter(|shared| shared.join("objects").is_dir() && shared.to_str().is_some())
            .ok_or("it does not name the project as its worktree")?;
        if project.starts_with(shared) {
            return Err("it holds the project, and perhaps other checkouts");
        }

        // Git makes its locks at the top, so that must be writable. What the host would run need not be, nor what
        // belongs to other checkouts, which git would prune as they seem to be gone.
        let closed = ["config", "hooks", "worktrees"].into_iter().chain(is_worktree.then_some("modules"));
        // Git makes and removes these as it needs them, and a sandbox cannot gain or lose a mount.
        closed.clone().skip(1).for_each(|name| _ = std::fs::create_dir(shared.join(name)));
        let is_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|status| !status.is_symlink());
        let closed = closed.map(|name| shared.join(name)).filter(is_there);
        let mut mounts = vec![Mount::at_own_path(shared, true)];
        mounts.extend(closed.map(|path| Mount::at_own_path(&path, false)));
        mounts.extend(is_worktree.then(|| Mount::at_own_path(&own, true)));
        Ok(Some(Self { mounts, is_relative: written.is_relative() || own.join("modules").exists() }))
    }
}

/// A run may have put anything there, such as a pipe that never opens.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read_start(path, LONGEST_FILE).ok()?).into())
}
