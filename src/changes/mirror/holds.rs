//! Files that did not travel, and would now only because a sandbox has changed what git ignores or tracks. They are
//! held back, or a run could ask for any private file of the project.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::changes::git::blob_hash;
use crate::changes::state::{Kind, ancestors, join};
use crate::changes::survey::Scope;
use crate::changes::tree::Tree;
use crate::helper::message::Patterns;
use crate::helper::mirror::filter::Filter;
use crate::helper::mirror::side::Side;
use crate::helper::os_text::from_bytes;
use crate::helper::tracking::git_index::read_index;
use crate::state::{Store, locked};

const LARGEST_COMPARED: u64 = 256 << 20;

type Stored = BTreeMap<PathBuf, BTreeSet<String>>;

/// Every project's.
pub struct Holds {
    file: PathBuf,
    open: Mutex<HashMap<PathBuf, Arc<Mutex<Held>>>>,
}

/// One project's. Its mirrors hold the lock from a scan until they have read this, and throughout an arrival.
pub struct Held {
    store: Store<Stored>,
    project: PathBuf,
    /// Absent until they are read.
    paths: Option<BTreeSet<String>>,
}

impl Holds {
    pub fn new(folder: &Path) -> Self {
        Self { file: folder.join("held.json"), open: Mutex::default() }
    }

    pub fn of(&self, project: &Path) -> Arc<Mutex<Held>> {
        let held = || Held { store: Store::new(self.file.clone(), 1), project: project.into(), paths: None };
        locked(&self.open).entry(project.into()).or_insert_with(|| Arc::new(held().into())).clone()
    }
}

impl Held {
    pub fn paths(&mut self) -> io::Result<BTreeSet<String>> {
        if self.paths.is_none() {
            self.paths =
                Some(self.store.read().map_err(io::Error::other)?.remove(&self.project).unwrap_or_default());
        }
        Ok(self.paths.clone().unwrap_or_default())
    }

    fn replace(&mut self, paths: BTreeSet<String>) -> io::Result<()> {
        if self.paths.replace(paths.clone()).as_ref() == Some(&paths) {
            return Ok(());
        }
        let change = |stored: &mut Stored| match paths.is_empty() {
            true => stored.remove(&self.project),
            false => stored.insert(self.project.clone(), paths),
        };
        self.store.update(change).map(drop).map_err(io::Error::other)
    }

    /// Call it after an arrival and a scan. It holds what that has uncovered, but for the sandbox's own files.
    pub fn hold_uncovered(&mut self, side: &mut Side) -> io::Result<Vec<String>> {
        let (root, mut new) = (side.root.clone(), BTreeSet::new());
        let mut tree = Tree::new(&root);
        for top in std::mem::take(&mut side.uncovered) {
            let inside = side.index.under(&top).filter(|(_, node)| node.state.gap().is_none());
            for path in Vec::from_iter([top.clone()].into_iter().chain(inside.map(|(path, _)| path.clone())))
            {
                if !side.has_base_of(&mut tree, &path) && side.index.state(&path).kind != Kind::Folder {
                    new.insert(path.to_string());
                }
            }
        }
        if !new.is_empty() {
            let all = &self.paths()? | &new;
            self.replace(all)?;
        }
        Ok(Vec::from_iter(new))
    }

    /// Lets go of what has gone, is ignored again, or has been given to git by somebody who had its content.
    pub fn review(&mut self, patterns: &Patterns) -> io::Result<()> {
        let mut paths = self.paths()?;
        if paths.is_empty() {
            return Ok(());
        }
        let (project, unheld) =
            (self.project.clone(), Patterns { held: BTreeSet::new(), ..patterns.clone() });
        let (mut tree, mut filter) = (Tree::new(&project), Filter::new(&unheld));
        paths.retain(|path| match tree.look(path) {
            Ok(None) => false,
            _ => !filter.leaves_out(&mut tree, path, false),
        });
        release_the_staged(&mut tree, &mut paths);
        self.replace(paths)
    }
}

/// Those whose very content is in git's index. No sandbox can arrange that for a file that it has not seen.
fn release_the_staged(tree: &mut Tree<'_>, paths: &mut BTreeSet<String>) {
    let mut read = |path: &str| {
        let (file, mut bytes) =
            (tree.open(path).ok().filter(|it| it.1.state.size <= LARGEST_COMPARED)?.0, Vec::new());
        io::Read::read_to_end(&mut &file, &mut bytes).ok().map(|_| bytes)
    };
    let folders = BTreeSet::from_iter(paths.iter().flat_map(|path| ancestors(path)).map(String::from));
    for top in folders {
        read_index(&read(&join(&top, ".git/index")).unwrap_or_default(), |staged| {
            let path = join(&top, &from_bytes(staged.path));
            if paths.contains(&path)
                && read(&path).is_some_and(|it| blob_hash(&it, staged.hash.len()) == staged.hash)
            {
                paths.remove(&path);
            }
        });
    }
}
