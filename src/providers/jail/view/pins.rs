//! The files of a repository that tell the host's git what to run.

use std::path::{Path, PathBuf};

use super::survey::Survey;
use crate::failure::{Result, bail};
use crate::helper::files::read_start;
use crate::provider_api::Mount;
use crate::text::figure;

/// It makes git read another folder's config and hooks, and git never puts one beside a repository's objects.
pub const REDIRECTION: &str = "commondir";
pub const PINNED: [&str; 4] = ["config", "hooks", "config.worktree", REDIRECTION];
const OF_A_WORKTREE: [&str; 3] = ["gitdir", "config.worktree", REDIRECTION];
const LONGEST_FILE: u64 = 1 << 20;
/// Each submodule takes three mounts.
const MOST_FOLDERS: usize = 2000;

#[derive(Default)]
pub struct Pins {
    pub survey: Survey,
    /// Read-only.
    pub pinned: Vec<PathBuf>,
    /// They would be pinned, but a mount there would put a file in the project.
    pub absent: Vec<PathBuf>,
    /// The `.git` of each other checkout. Where git does not find that, it prunes the checkout's index.
    pub checkouts: Vec<PathBuf>,
    /// The folders in which a pinned name may come and go.
    pub folders: Vec<PathBuf>,
}

impl Pins {
    pub fn of(mounts: &[Mount]) -> Result<Self> {
        let mut pins = Self::default();
        for root in mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.host) {
            let git = root.join(".git");
            match pins.survey.look(&git) {
                Some(status) if status.is_dir() => {
                    pins.add_repositories(git, mounts)?;
                    pins.own_git_folders_of_submodules(root)
                        .into_iter()
                        .try_for_each(|it| pins.add_repositories(it, mounts))?;
                }
                // A worktree's or a submodule's pointer.
                Some(_) => {
                    pins.folders.push(root.clone());
                    pins.pinned.push(git);
                }
                None if root.join("HEAD").is_file() && root.join(REDIRECTION).is_file() => {
                    pins.add_names(root, &OF_A_WORKTREE);
                }
                None if is_git_folder(root) => pins.add_repositories(root.clone(), mounts)?,
                None => pins.absent.push(git.join(REDIRECTION)),
            }
        }
        // The person may list a pinned path, or the git folder itself, as writable.
        let is_freed = |path: &PathBuf| {
            mounts
                .iter()
                .any(|mount| mount.writable && (mount.host == *path || is_named_git(mount, path, mounts)))
        };
        pins.pinned.retain(|path| !is_freed(path));
        pins.absent.retain(|path| !is_freed(path));
        Ok(pins)
    }

    /// One that was added from a folder already there keeps its `.git`.
    fn own_git_folders_of_submodules(&mut self, root: &Path) -> Vec<PathBuf> {
        let listed = self.read(&root.join(".gitmodules"));
        let paths = listed.lines().filter_map(|line| line.trim().strip_prefix("path = ")).take(MOST_FOLDERS);
        let found =
            paths.filter_map(|path| self.survey.resolve(&root.join(path).join(".git"), &[root.into()]));
        found.filter(|it| it.is_folder && it.real.starts_with(root)).map(|it| it.real).collect()
    }

    fn read(&mut self, path: &Path) -> String {
        let bytes = self.survey.look(path).and_then(|_| read_start(path, LONGEST_FILE).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    }

    /// `git` and its submodules.
    fn add_repositories(&mut self, git: PathBuf, mounts: &[Mount]) -> Result<()> {
        let (mut pending, mut count) = (vec![(git.clone(), true)], 0);
        while let Some((folder, is_top)) = pending.pop() {
            count += 1;
            if count > MOST_FOLDERS {
                let most = figure(MOST_FOLDERS as u64);
                bail!("{}/modules has over {most} folders, too many to protect. Remove some.", git.display());
            }
            // A submodule's name may have slashes.
            let has_pins = is_top || folder.join("config").exists();
            if has_pins {
                self.add_names(&folder, &PINNED);
                self.add_checkouts(&folder, mounts);
            }
            let inner = self.survey.list(&if has_pins { folder.join("modules") } else { folder });
            pending
                .extend(inner.into_iter().filter(|(_, kind)| kind.is_dir()).map(|(path, _)| (path, false)));
        }
        Ok(())
    }

    fn add_names(&mut self, folder: &Path, names: &[&str]) {
        self.folders.push(folder.into());
        for path in names.iter().map(|name| folder.join(name)) {
            if self.survey.look_closely(&path).is_some() { &mut self.pinned } else { &mut self.absent }
                .push(path);
        }
    }

    fn add_checkouts(&mut self, git: &Path, mounts: &[Mount]) {
        for (folder, _) in self.survey.list(&git.join("worktrees")) {
            let text = self.read(&folder.join("gitdir"));
            let checkout = folder.join(text.trim()).canonicalize().ok();
            let is_elsewhere =
                |path: &PathBuf| !mounts.iter().any(|it| it.writable && path.starts_with(&it.host));
            let is_pointer =
                |path: &PathBuf| path.ends_with(".git") && path.is_file() && path.to_str().is_some();
            if let Some(checkout) = checkout.filter(is_pointer).filter(is_elsewhere) {
                self.checkouts.push(checkout);
                self.add_names(&folder, &OF_A_WORKTREE);
            }
        }
    }
}

fn is_git_folder(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

/// Whether `mount` is the `.git` that holds `path`, and lies in another mount, so that only the person has added it.
fn is_named_git(mount: &Mount, path: &Path, mounts: &[Mount]) -> bool {
    mount.host.ends_with(".git")
        && path.starts_with(&mount.host)
        && mounts.iter().any(|outer| outer.writable && Some(&*outer.host) == mount.host.parent())
}
