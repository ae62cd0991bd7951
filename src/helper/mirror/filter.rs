//! Which paths travel. Each side decides for its own files, by the same rules.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use crate::helper::ignore::Rules;
use crate::helper::message::Patterns;
use crate::helper::os_text::from_bytes;
use crate::helper::tracking::git_index::{is_index, read_index};
use crate::helper::tracking::state::{in_git_folder, is_within, join, split};
use crate::helper::tracking::survey::Scope;
use crate::helper::tracking::tree::Tree;

/// Our temporary files start with this.
pub const DRAFT: &str = ".hermes-sandbox-";
const LARGEST_RULES: u64 = 1 << 20;
const LARGEST_INDEX: u64 = 256 << 20;

/// A folder, and what holds for its entries.
struct Level {
    path: String,
    rules: Rules,
    /// Absent at the top of a repository, where the rules start afresh.
    parent: Option<Arc<Level>>,
    is_ignored: bool,
    is_included: bool,
    /// The survey in which it was read.
    read_in: u64,
}

pub struct Filter {
    keys: Rules,
    private: Rules,
    included: Rules,
    held: BTreeSet<String>,
    /// The folders on the way to what is included.
    leading: Rules,
    everywhere: String,
    outer: Vec<(String, Rules)>,
    levels: HashMap<String, Arc<Level>>,
    /// By repository, in order. Read only when an ignored path is met.
    tracked: HashMap<String, Vec<String>>,
    /// The paths whose fate depends on what git tracks.
    looked_up: BTreeSet<String>,
    pub survey: u64,
}

impl Filter {
    pub fn new(patterns: &Patterns) -> Self {
        let lines = patterns.included.lines().map(|line| line.trim_matches('/'));
        let leading =
            lines.flat_map(|line| line.match_indices('/').map(|(end, _)| format!("/{}/\n", &line[..end])));
        Self {
            keys: Rules::of_file(&patterns.keys),
            private: Rules::of_file(&patterns.private),
            included: Rules::of_file(&patterns.included),
            held: patterns.held.clone(),
            leading: Rules::of_file(&leading.collect::<String>()),
            everywhere: patterns.everywhere.clone(),
            outer: patterns.outer.iter().map(|(way, text)| (way.clone(), Rules::of_file(text))).collect(),
            levels: HashMap::new(),
            tracked: HashMap::new(),
            looked_up: BTreeSet::new(),
            survey: 0,
        }
    }

    /// Forgets what was read from a file that has changed. Gives the paths that must be judged again, with all under them.
    pub fn note_change(&mut self, path: &str) -> Vec<String> {
        let folder_of = |end: &str| {
            path.strip_suffix(end)
                .and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_suffix('/') })
        };
        let is_stale = |folder: &&str| self.levels.get(*folder).is_some_and(|it| it.read_in != self.survey);
        if let Some(folder) =
            [".gitignore", ".git", ".git/info/exclude"].into_iter().find_map(folder_of).filter(is_stale)
        {
            self.levels.retain(|known, _| !is_within(known, folder));
            self.tracked.remove(folder);
            return vec![folder.into()];
        }
        if path.ends_with("/info/exclude") && path.contains(".git/modules/") && is_stale(&"") {
            self.levels.clear();
            return vec![String::new()];
        }
        if !is_index(path) {
            return Vec::new();
        }
        self.tracked.clear();
        Vec::from_iter(std::mem::take(&mut self.looked_up))
    }

    /// By its name alone.
    pub fn is_key(&self, path: &str, is_folder: bool) -> bool {
        self.keys.cover(&path.to_ascii_lowercase(), is_folder) == Some(true) && !self.names(path, is_folder)
    }

    pub fn is_private(&self, path: &str, is_folder: bool) -> bool {
        self.private.cover(&path.to_ascii_lowercase(), is_folder) == Some(true)
            && !self.names(path, is_folder)
    }

    fn names(&self, path: &str, is_folder: bool) -> bool {
        self.included.cover(path, is_folder) == Some(true)
    }

    fn level(&mut self, tree: &mut Tree<'_>, folder: &str) -> Arc<Level> {
        if let Some(level) = self.levels.get(folder) {
            return level.clone();
        }
        let above = (!folder.is_empty()).then(|| self.level(tree, split(folder).0));
        let is_repository = tree.look(&join(folder, ".git")).is_ok_and(|found| found.is_some());
        let exclusions =
            (is_repository || folder.is_empty()).then(|| join(&git_folder(tree, folder), "info/exclude"));
        let mut text = |path: &str| {
            let bytes = read(tree, path, LARGEST_RULES);
            format!("{}\n", String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
        };
        // Weakest first.
        let outer = exclusions.map(|path| format!("{}\n{}", self.everywhere, text(&path)));
        let rules = outer.unwrap_or_default() + &text(&join(folder, ".gitignore"));
        let level = Arc::new(Level {
            path: folder.into(),
            rules: Rules::of_file(&rules),
            is_ignored: above.as_ref().is_some_and(|above| self.is_ignored(above, folder, true)),
            is_included: above.as_ref().is_some_and(|above| self.is_included(above, folder, true)),
            parent: above.filter(|_| !is_repository),
            read_in: self.survey,
        });
        self.levels.insert(folder.into(), level.clone());
        level
    }

    fn is_included(&self, above: &Level, path: &str, is_folder: bool) -> bool {
        self.included.cover(path, is_folder).unwrap_or(above.is_included)
    }

    fn is_ignored(&self, above: &Level, path: &str, is_folder: bool) -> bool {
        let own = || chain(above).find_map(|level| level.rules.cover(relative(path, &level.path), is_folder));
        let outer = || {
            let mut outer = self.outer.iter().rev().filter(|_| top(above).is_empty());
            outer.find_map(|(way, rules)| rules.cover(&join(way, path), is_folder))
        };
        above.is_ignored || self.is_private(path, is_folder) || own().or_else(outer).unwrap_or(false)
    }

    /// Git does not ignore what it tracks, and would take its absence for a deletion.
    fn is_tracked(&mut self, tree: &mut Tree<'_>, above: &Level, path: &str, is_folder: bool) -> bool {
        let repository = top(above);
        let tracked = self.tracked.entry(repository.into()).or_insert_with(|| {
            let index = join(&git_folder(tree, repository), "index");
            let (index, mut paths) = (read(tree, &index, LARGEST_INDEX), Vec::new());
            read_index(&index, |staged| paths.push(from_bytes(staged.path)));
            paths.sort_unstable();
            paths
        });
        self.looked_up.insert(path.into());
        let start = format!("{}{}", relative(path, repository), if is_folder { "/" } else { "" });
        let next = tracked.get(tracked.partition_point(|known| *known < start));
        next.is_some_and(|next| if is_folder { next.starts_with(&start) } else { *next == start })
    }

    fn is_wanted(&mut self, tree: &mut Tree<'_>, above: &Level, path: &str, is_folder: bool) -> bool {
        (self.is_included(above, path, is_folder) && !self.is_private(path, is_folder))
            || (is_folder && self.leading.cover(path, true) == Some(true))
            || self.is_tracked(tree, above, path, is_folder)
    }
}

impl Scope for Filter {
    fn leaves_out(&mut self, tree: &mut Tree<'_>, path: &str, is_folder: bool) -> bool {
        let (folder, name) = split(path);
        if name.starts_with(DRAFT) {
            return true;
        }
        if path.is_empty() || name == ".git" {
            return false;
        }
        if let Some((_, inside)) = in_git_folder(path) {
            // Below the top are refs, which may have any name.
            return inside == name && (self.is_key(path, is_folder) || self.is_private(path, is_folder));
        }
        let above = self.level(tree, folder);
        self.is_key(path, is_folder)
            || (self.held.contains(path) && !self.is_included(&above, path, is_folder))
            || (self.is_ignored(&above, path, is_folder) && !self.is_wanted(tree, &above, path, is_folder))
    }

    fn insists_on(&mut self, tree: &mut Tree<'_>, folder: &str) -> bool {
        let above = self.level(tree, split(folder).0);
        self.is_wanted(tree, &above, folder, true)
    }
}

/// From a level up to the top of its repository.
fn chain(level: &Level) -> impl Iterator<Item = &Level> {
    std::iter::successors(Some(level), |level| level.parent.as_deref())
}

fn top(level: &Level) -> &str {
    chain(level).last().map_or("", |top| &top.path)
}

fn relative<'a>(path: &'a str, folder: &str) -> &'a str {
    if folder.is_empty() { path } else { path.get(folder.len() + 1..).unwrap_or_default() }
}

/// A submodule's `.git` is a file that names its folder, within the outer repository's.
fn git_folder(tree: &mut Tree<'_>, repository: &str) -> String {
    let own = join(repository, ".git");
    let pointer = from_bytes(&read(tree, &own, LARGEST_RULES));
    let follow = |way: &str| {
        way.split('/').try_fold(repository.to_owned(), |place, name| match name {
            ".." => (!place.is_empty()).then(|| split(&place).0.into()),
            "" | "." => None,
            _ => Some(join(&place, name)),
        })
    };
    pointer.strip_prefix("gitdir:").and_then(|way| follow(way.trim())).unwrap_or(own)
}

/// Empty if it cannot be read.
fn read(tree: &mut Tree<'_>, path: &str, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = tree.open(path).map(|(file, _)| file.take(most).read_to_end(&mut bytes));
    bytes
}
