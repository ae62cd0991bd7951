//! Compares parts of a project with its index, by status alone, and watches what it meets.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::Dir;

use super::index::Index;
use super::state::{Content, Gap, Kind, Node, State, ancestors, in_git_folder, is_within, join, split};
use super::tree::{Sighting, Tree};
use super::watch::{Depth, Dirty, Watcher};
use crate::helper::os_text::from_bytes;

pub const MOST_ENTRIES: usize = 200_000;
/// Each level keeps a descriptor open.
const DEEPEST: usize = 128;
/// Never `.gitignore`, nor a name like `build`: people keep their own work in those.
const DEPENDENCY_NAMES: [&str; 2] = ["node_modules", "__pycache__"];
const VENV_ENTRIES: &str = "pyvenv.cfg CACHEDIR.TAG .gitignore .lock bin etc include lib lib64 man share";

/// A path that is not as the index has it. Its state is absent if it has gone.
pub struct Found {
    pub path: Box<str>,
    pub node: Node,
    /// It lies in a folder that is listed for the first time, so it may have been there all along.
    pub is_adopted: bool,
}

pub struct TooManyEntries;

/// Which paths a survey is about.
pub trait Scope {
    /// It is noted as [`Gap::Forgotten`], and neither read nor listed.
    fn leaves_out(&mut self, tree: &mut Tree<'_>, path: &str, is_folder: bool) -> bool;

    /// The folder is listed even if it looks like one of dependencies.
    fn insists_on(&mut self, _tree: &mut Tree<'_>, _folder: &str) -> bool {
        false
    }
}

/// All but the files under these paths.
pub struct AllBut<'a>(pub &'a [String]);

impl Scope for AllBut<'_> {
    fn leaves_out(&mut self, _tree: &mut Tree<'_>, path: &str, is_folder: bool) -> bool {
        !is_folder && self.0.iter().any(|forgotten| is_within(path, forgotten))
    }
}

pub struct Survey<'a> {
    tree: Tree<'a>,
    index: &'a mut Index,
    watcher: &'a mut Watcher,
    scope: &'a mut dyn Scope,
    /// The paths that have had events. They are read again, whatever their times say.
    dirty: &'a Dirty,
    number: u32,
    found: Vec<Found>,
    new_entries: usize,
    /// Inodes that have turned out to have several names.
    linked: HashSet<u64>,
}

impl<'a> Survey<'a> {
    pub fn new(
        project: &'a Path,
        index: &'a mut Index,
        watcher: &'a mut Watcher,
        scope: &'a mut dyn Scope,
        dirty: &'a Dirty,
    ) -> Self {
        static SURVEYS: AtomicU32 = AtomicU32::new(1);
        let (tree, number) = (Tree::new(project), SURVEYS.fetch_add(1, Ordering::Relaxed));
        let (found, new_entries, linked) = Default::default();
        Self { tree, index, watcher, scope, dirty, number, found, new_entries, linked }
    }

    /// Looks at the dirty paths, and at all that is in `unwatched`. The result is in order of path.
    pub fn run(mut self, unwatched: &BTreeSet<String>) -> Result<Vec<Found>, TooManyEntries> {
        let dirty = self.dirty;
        let is_walked = |path: &str| dirty.get(path) == Some(&Depth::Tree) || unwatched.contains(path);
        for path in dirty.keys().chain(unwatched.iter().filter(|path| !dirty.contains_key(*path))) {
            let has_parent = path.is_empty() || self.index.state(split(path).0).is_listed();
            if has_parent && !ancestors(path).any(is_walked) {
                self.look_and_sweep(path, if is_walked(path) { Depth::Tree } else { Depth::Entry })?;
            }
        }
        // A write through a new link raises no event for the older names.
        if !self.linked.is_empty() {
            let is_twin = |node: &Node| node.seen != self.number && self.linked.contains(&node.inode);
            let twins: Vec<_> =
                self.index.iter().filter(|(_, node)| is_twin(node)).map(|it| it.0.clone()).collect();
            twins.iter().try_for_each(|path| self.look_and_sweep(path, Depth::Entry))?;
        }
        self.found.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        self.found.dedup_by(|one, other| one.path == other.path);
        Ok(self.found)
    }

    fn look_and_sweep(&mut self, path: &str, depth: Depth) -> Result<(), TooManyEntries> {
        let is_inside_unchanged = self.look(path, depth, false, false)?;
        let inside = self.index.under(path).take_while(|_| !is_inside_unchanged);
        let gone =
            self.index.get_key_value(path).into_iter().chain(inside).filter(|it| it.1.seen != self.number);
        let gone =
            gone.map(|(path, _)| Found { path: path.clone(), node: Node::default(), is_adopted: false });
        self.found.extend(gone);
        Ok(())
    }

    /// Returns whether it is a folder whose entries were not looked at, and stand as they were.
    fn look(
        &mut self,
        path: &str,
        depth: Depth,
        is_adopted: bool,
        is_in_new: bool,
    ) -> Result<bool, TooManyEntries> {
        let sighting = match self.tree.look(path) {
            Ok(Some(sighting)) if !self.is_passing(path, &sighting) => sighting,
            Ok(_) => return Ok(false),
            Err(_) => return Ok(self.leave_for_later(path)),
        };
        let old = self.index.get_mut(path).map(|old| {
            old.seen = self.number;
            *old
        });
        self.new_entries += usize::from(old.is_none());
        // A folder that was renamed is still in the index under its old name.
        if is_in_new
            && (self.new_entries > MOST_ENTRIES || self.index.len() + self.new_entries > 2 * MOST_ENTRIES)
        {
            return Err(TooManyEntries);
        }
        let node = match sighting.node.state.kind {
            Kind::Folder
                if depth == Depth::Entry && old.is_some_and(|old| old.state.kind == Kind::Folder) =>
            {
                let content = old.unwrap_or_default().state.content;
                let node = Node { state: State { content, ..sighting.node.state }, ..sighting.node };
                self.note_folder(path, node, old, is_adopted);
                return Ok(true);
            }
            Kind::Folder => return self.enter(path, sighting, old, is_adopted, is_in_new).map(|()| false),
            _ => self.file(path, sighting, old),
        };
        self.found.extend(node.map(|node| Found { path: path.into(), node, is_adopted }));
        Ok(false)
    }

    /// Git's locks and SQLite's shared memory mean something only to a running process.
    fn is_passing(&mut self, path: &str, sighting: &Sighting) -> bool {
        sighting.node.state.kind == Kind::File
            && ((path.ends_with(".lock") && in_git_folder(path).is_some())
                || path
                    .strip_suffix("-shm")
                    .is_some_and(|database| self.tree.open_database(database).is_some()))
    }

    /// What cannot be seen has not gone.
    fn leave_for_later(&mut self, path: &str) -> bool {
        self.watcher.look_every_time(path);
        self.index.get_mut(path).into_iter().for_each(|node| node.seen = self.number);
        self.index.under_mut(path).for_each(|(_, node)| node.seen = self.number);
        true
    }

    /// `None` if it is as it was.
    fn file(
        &mut self,
        path: &str,
        Sighting { mut node, links, .. }: Sighting,
        old: Option<Node>,
    ) -> Option<Node> {
        let is_left_out = self.scope.leaves_out(&mut self.tree, path, false);
        // A local clone links its objects, which are never written.
        if links > 1 && !is_left_out && node.state.kind == Kind::File && in_git_folder(path).is_none() {
            let place = self.tree.place(path);
            if place.is_ok_and(|(folder, name)| self.watcher.watch_file(path, folder, &name)) {
                self.linked.insert(node.inode);
            }
        }
        let old = old.unwrap_or_default();
        let is_read =
            matches!(old.state.content, Content::Stored(_) | Content::Missing(Gap::Unsettled | Gap::Early));
        let is_as_it_was =
            old.is_untouched(&node) && is_left_out == (old.state.gap() == Some(Gap::Forgotten));
        if is_as_it_was && !(is_read && (old.is_racy || self.dirty.contains_key(path))) {
            return None;
        }
        let is_unhashed = matches!(old.state.content, Content::Cloned(_) | Content::Missing(Gap::TooLarge));
        if is_left_out {
            node.state.content = Content::Missing(Gap::Forgotten);
        } else if is_unhashed && old.is_unwritten(&node) {
            node.state.content = old.state.content;
        }
        Some(node)
    }

    fn enter(
        &mut self,
        path: &str,
        Sighting { mut node, device, .. }: Sighting,
        old: Option<Node>,
        is_adopted: bool,
        is_in_new: bool,
    ) -> Result<(), TooManyEntries> {
        let was = old.unwrap_or_default().state;
        let (found, new_entries) = (self.found.len(), self.new_entries);
        let is_adopted_inside = is_adopted || (was.kind == Kind::Folder && !was.is_listed());
        let gap = match self.list(path, device, &was) {
            Ok(names) => {
                let mut inside = names.iter().map(|name| join(path, name));
                let is_new = !was.is_listed();
                match inside
                    .try_for_each(|it| self.look(&it, Depth::Tree, is_adopted_inside, is_new).map(drop))
                {
                    Ok(()) => None,
                    // The outermost new folder takes the blame, unless it is the project.
                    Err(TooManyEntries) if is_in_new || !is_new || path.is_empty() => {
                        return Err(TooManyEntries);
                    }
                    Err(TooManyEntries) => {
                        self.found.truncate(found);
                        self.new_entries = new_entries;
                        Some(Gap::TooMany)
                    }
                }
            }
            Err(Gap::Unreadable) => {
                self.leave_for_later(path);
                Some(Gap::Unreadable).filter(|_| !was.is_listed())
            }
            Err(gap) => Some(gap),
        };
        node.state.content = gap.map_or(Content::None, Content::Missing);
        self.note_folder(path, node, old, is_adopted);
        Ok(())
    }

    fn note_folder(&mut self, path: &str, node: Node, old: Option<Node>, is_adopted: bool) {
        if old.is_none_or(|old| (old.state, old.inode) != (node.state, node.inode)) {
            self.found.push(Found { path: path.into(), node, is_adopted });
        }
    }

    /// Watches the folder and then lists it, so that nothing falls between the two.
    fn list(&mut self, path: &str, device: u64, was: &State) -> Result<Vec<String>, Gap> {
        let root = self.tree.folder("").and_then(rustix::fs::fstat).map_err(|_| Gap::Unreadable)?;
        if device != Sighting::from(root).device {
            return Err(Gap::Mount);
        }
        if was.gap() == Some(Gap::TooMany) || ancestors(path).count() > DEEPEST {
            return Err(Gap::TooMany);
        }
        if self.scope.leaves_out(&mut self.tree, path, true) {
            return Err(Gap::Forgotten);
        }
        // A marker that comes later uncovers nothing.
        let may_be_skipped =
            !path.is_empty() && in_git_folder(path).is_none() && self.index.under(path).next().is_none();
        let is_in_venv = |tree: &mut Tree<'_>| {
            ancestors(path)
                .nth(2)
                .is_some_and(|venv| tree.look(&join(venv, "pyvenv.cfg")).is_ok_and(|it| it.is_some()))
        };
        let name = split(path).1;
        if may_be_skipped
            && (DEPENDENCY_NAMES.contains(&name) || (name == "site-packages" && is_in_venv(&mut self.tree)))
            && !self.scope.insists_on(&mut self.tree, path)
        {
            return Err(Gap::Dependencies);
        }
        let folder = self.tree.open_folder(path).map_err(|_| Gap::Unreadable)?;
        self.watcher.watch_folder(path, folder.as_fd());
        let names = Dir::new(folder).and_then(|entries| {
            entries.map(|entry| Ok(from_bytes(entry?.file_name().to_bytes()))).collect::<Result<Vec<_>, _>>()
        });
        let mut names = names.map_err(|_| Gap::Unreadable)?;
        names.retain(|name| name != "." && name != "..");
        if may_be_skipped && is_marked(name, &names) && !self.scope.insists_on(&mut self.tree, path) {
            return Err(Gap::Dependencies);
        }
        Ok(names)
    }
}

/// After `python -m venv .`, a folder has the marker and somebody's sources too.
fn is_marked(folder: &str, names: &[String]) -> bool {
    let has = |marker: &str| names.iter().any(|name| name == marker);
    let is_all_venv = || names.iter().all(|name| VENV_ENTRIES.split(' ').any(|entry| entry == name));
    if has("pyvenv.cfg") {
        ["venv", "env"].contains(&folder.trim_start_matches('.')) || is_all_venv()
    } else {
        has("CACHEDIR.TAG")
    }
}
