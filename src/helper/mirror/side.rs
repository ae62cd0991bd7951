//! One side's files: how they differ from the base, and the sending of that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::content::{self, Body, ConfigEditor};
use super::filter::Filter;
use super::wire::{Change, Item, OVERHEAD, Version, Writer};
use crate::helper::frame::PIECE;
use crate::helper::message::Patterns;
use crate::helper::tracking::index::Index;
use crate::helper::tracking::state::{Content, Gap, Hash, Kind, Node, ancestors, in_git_folder};
use crate::helper::tracking::survey::{Found, MOST_ENTRIES, Survey};
use crate::helper::tracking::tree::Tree;
use crate::helper::tracking::watch::{Depth, Watcher};

/// A change of the rules calls for another look, which may find another such change.
const MOST_LOOKS: usize = 4;
const FILES_FOR_A_THREAD: usize = 64;

pub struct Side {
    pub root: PathBuf,
    /// A file's content is `Pending` until its hash is needed, and a path that does not travel has a gap.
    pub index: Index,
    pub filter: Filter,
    pub base: BTreeMap<Box<str>, Version>,
    /// Every path that may differ from the base is among these.
    pub doubtful: BTreeSet<Box<str>>,
    /// The paths with a gap, each with its ctime.
    pub left_out: BTreeMap<Box<str>, i64>,
    /// Those that have lost their gap since this was last emptied.
    pub uncovered: Vec<Box<str>>,
    /// The hashes of large files' pieces, by the hash of the whole.
    pub pieces: HashMap<Hash, Vec<Hash>>,
    /// When they were last counted.
    pieces_in_use: usize,
    pub config_editor: Option<ConfigEditor>,
    /// The other side has every file that is sent here.
    pub(super) is_copy: bool,
    pub(super) watcher: Watcher,
}

#[derive(Default)]
pub struct Differences {
    /// In an order in which they can be applied.
    pub changed: Vec<Box<str>>,
    /// They may not leave.
    pub kept: Vec<Box<str>>,
    /// Files that turned out to be as the base has them.
    pub same: Vec<Box<str>>,
}

pub fn version_of(node: &Node) -> Option<Version> {
    match (node.state.kind, node.state.content) {
        (Kind::Absent, _) => Some(Version::Absent),
        (Kind::Folder, _) => Some(Version::Folder),
        (Kind::Link, Content::Stored(hash)) => Some(Version::Link(hash)),
        (Kind::File, Content::Stored(hash)) => Some(Version::File { mode: node.state.mode & 0o777, hash }),
        _ => None,
    }
}

impl Side {
    /// `root` has no link in it.
    pub fn new(root: &Path, patterns: &Patterns) -> Self {
        let (index, base, doubtful, left_out, uncovered, pieces) = Default::default();
        let (root, filter, watcher) = (root.into(), Filter::new(patterns), Watcher::new());
        Self {
            root,
            index,
            filter,
            base,
            doubtful,
            left_out,
            uncovered,
            pieces,
            pieces_in_use: 0,
            config_editor: None,
            is_copy: false,
            watcher,
        }
    }

    pub fn set_patterns(&mut self, patterns: &Patterns) {
        self.filter = Filter::new(patterns);
        self.watcher.mark("", Depth::Tree);
    }

    pub fn base_of(&self, path: &str) -> Version {
        self.base.get(path).copied().unwrap_or_default()
    }

    pub fn set_base(&mut self, path: &str, version: Version) {
        match version {
            Version::Absent => self.base.remove(path),
            _ => self.base.insert(path.into(), version),
        };
        if self.index.get(path).map_or(Some(Version::Absent), version_of) != Some(version) {
            self.doubtful.insert(path.into());
        }
    }

    /// Forgets the base, so that everything differs from it.
    pub fn clear_base(&mut self) {
        self.base.clear();
        self.doubtful = self.index.keys().cloned().collect();
    }

    pub fn has_root(&self) -> bool {
        self.index.state("").is_listed()
    }

    /// Whether a scan would find nothing.
    pub fn is_current(&mut self) -> bool {
        self.watcher.is_current(&self.root, &self.index)
    }

    /// Brings the index up to date.
    pub fn scan(&mut self) -> io::Result<()> {
        if self.is_current() {
            return Ok(());
        }
        for _ in 0..MOST_LOOKS {
            let (dirty, unwatched) = self.watcher.take();
            self.filter.survey += 1;
            let survey =
                Survey::new(&self.root, &mut self.index, &mut self.watcher, &mut self.filter, &dirty);
            let Ok(found) = survey.run(&unwatched) else {
                self.watcher.mark("", Depth::Tree);
                let cause = format!("it has over {MOST_ENTRIES} files and folders that git does not ignore");
                return Err(io::Error::other(cause));
            };
            let has_spare_watches =
                found.iter().any(|it| !it.node.state.is_listed() && self.index.state(&it.path).is_listed());
            for Found { path, node, .. } in found {
                self.note(&path, node);
                self.doubtful.insert(path);
            }
            if has_spare_watches {
                self.watcher.keep_only(&self.index);
            }
            if self.watcher.backlog() == 0 {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn note(&mut self, path: &str, node: Node) {
        for affected in self.filter.note_change(path) {
            self.watcher.mark(&affected, Depth::Tree);
        }
        match node.state.gap() {
            Some(_) => drop(self.left_out.insert(path.into(), node.changed)),
            None if self.left_out.remove(path).is_none() || node.state.is_absent() || self.is_copy => {}
            None => self.uncovered.push(path.into()),
        }
        match node.state.is_absent() {
            true => self.index.remove(path),
            false => self.index.insert(path.into(), node),
        };
    }

    pub fn is_left_out(&self, path: &str) -> bool {
        !self.left_out.is_empty()
            && ancestors(path).chain([path]).any(|place| self.left_out.contains_key(place))
    }

    /// All that it holds stays where it is, so the other side has no use for it.
    fn is_hollow(&self, folder: &str) -> bool {
        let mut inside = self.index.under(folder);
        inside.all(|(_, node)| node.state.kind == Kind::Folder || node.state.gap().is_some())
            && self.index.under(folder).any(|(_, node)| node.state.gap().is_some())
    }

    /// Only where the base has one to compare with.
    fn hash_the_doubtful(&mut self) {
        let unhashed = |path: &str| {
            let node = self.index.get(path).filter(|node| node.state.content == Content::Pending)?;
            self.base_of(path).hash().map(|_| (Box::<str>::from(path), *node, None))
        };
        let mut files = Vec::from_iter(self.doubtful.iter().filter_map(|path| unhashed(path)));
        Tree::for_each(&self.root, &mut files, FILES_FOR_A_THREAD, |tree, (path, node, hashes), _| {
            match content::read(tree, path, node.state.kind, self.config_editor.as_ref(), |_| None) {
                Ok((read, Body::Pieces(_, list))) => (*node, *hashes) = (read, Some(list)),
                Ok((read, _)) => *node = read,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    node.state.content = Content::Missing(Gap::Unreadable);
                }
                Err(_) => {}
            }
        });
        for (path, node, hashes) in files {
            self.pieces.extend(hashes.map(|list| (content::hash_of_pieces(&list), list)));
            self.left_out.extend(node.state.gap().map(|_| (path.clone(), node.changed)));
            self.index.insert(path, node);
        }
    }

    /// What the other side is to have. The copy loses a file that no longer travels, which would go stale there.
    fn to_send(&self, path: &str) -> Node {
        self.index.get(path).copied().filter(|_| !self.is_left_out(path)).unwrap_or_default()
    }

    /// Finds the paths that differ from the base, and of those the ones that `may_leave`.
    pub fn changes(&mut self, may_leave: impl Fn(&str, &Node) -> bool) -> Differences {
        let mut found = Differences::default();
        if self.doubtful.is_empty() {
            return found;
        }
        self.hash_the_doubtful();
        let mut changed = BTreeSet::new();
        for path in std::mem::take(&mut self.doubtful).into_iter().filter(|path| !path.is_empty()) {
            let (node, base) = (self.to_send(&path), self.base_of(&path));
            if self.is_copy && self.is_left_out(&path) {
                continue;
            }
            if version_of(&node) == Some(base) {
                found.same.extend(base.hash().map(|_| path));
            } else if !may_leave(&path, &node) {
                found.kept.push(path);
            } else if node.state.kind != Kind::Folder || base != Version::Absent || !self.is_hollow(&path) {
                // One of these may have been hollow until now.
                for folder in ancestors(&path).filter(|folder| !folder.is_empty() && !node.state.is_absent())
                {
                    if changed.contains(folder) || self.base_of(folder) == Version::Folder {
                        break;
                    }
                    changed.insert(folder.into());
                }
                changed.insert(path);
            }
        }
        found.changed = self.in_order(&changed);
        self.doubtful = changed;
        found
    }

    /// Deletions make room for the rest. But git's repository must be sound at every moment: objects come before the refs
    /// that name them, and what has been packed goes only once its pack is there.
    fn in_order(&self, paths: &BTreeSet<Box<str>>) -> Vec<Box<str>> {
        let mut stages: [Vec<Box<str>>; 4] = Default::default();
        for path in paths {
            let kind_of = |path: &str| self.to_send(path).state.kind;
            let is_in_the_way =
                || ancestors(path).any(|above| matches!(kind_of(above), Kind::File | Kind::Link));
            let stage = match (kind_of(path), in_git_folder(path)) {
                (Kind::Absent, Some((git, _))) if kind_of(git) == Kind::Folder && !is_in_the_way() => 3,
                (Kind::Absent, _) => 0,
                (Kind::File, Some(_)) if !path.contains("/objects/") => 2,
                _ => 1,
            };
            stages[stage].push(path.clone());
        }
        [0, 3].into_iter().for_each(|deletions| stages[deletions].reverse());
        stages.concat()
    }

    /// More than one, which a run may delete.
    pub fn has_had_files(&self) -> bool {
        self.base.values().filter(|version| version.hash().is_some()).nth(1).is_some()
    }

    /// It has no file that travels.
    pub fn is_empty(&self) -> bool {
        self.index.values().all(|node| node.state.kind == Kind::Folder || node.state.gap().is_some())
    }

    /// The most bytes that sending these could take.
    pub fn weight(&self, paths: &[Box<str>]) -> u64 {
        paths.iter().map(|path| self.to_send(path).state.size + OVERHEAD).sum()
    }

    /// Writes each as a change, and tells `sent` its version. One that has gone meanwhile is passed over.
    pub fn send(
        &mut self,
        paths: &[Box<str>],
        to: &mut Writer<impl Write>,
        is_whole: bool,
        mut sent: impl FnMut(&mut Self, &str, Version),
        mut progress: impl FnMut(u64),
    ) -> io::Result<()> {
        let root = self.root.clone();
        let mut tree = Tree::new(&root);
        for path in paths {
            let (seen, before) = (self.to_send(path), self.base_of(path));
            let known = |now: &Node| {
                let hash = version_of(&seen).and_then(Version::hash).filter(|_| seen.is_untouched(now));
                self.pieces.get(&hash?).cloned()
            };
            let read = match seen.state.kind {
                Kind::Absent | Kind::Folder => Ok((seen, Body::Whole(Vec::new()))),
                kind => content::read(&mut tree, path, kind, self.config_editor.as_ref(), known),
            };
            let (node, body) = match read {
                Ok(read) => read,
                Err(error) => {
                    self.pass_over(path, seen, &error);
                    continue;
                }
            };
            let Some(after) = version_of(&node) else { continue };
            let (size, is_in_pieces) = match &body {
                Body::Whole(bytes) => (bytes.len() as u64, false),
                Body::Pieces(..) => (node.state.size, true),
            };
            let modified = node.state.modified;
            to.item(&Item::Change(Change {
                path: path.clone(),
                before,
                after,
                size,
                modified,
                is_in_pieces,
            }))?;
            match body {
                Body::Whole(bytes) => {
                    bytes.chunks(PIECE).try_for_each(|piece| to.piece(piece))?;
                    progress(size);
                }
                Body::Pieces(file, hashes) => {
                    let old = before.hash().and_then(|hash| self.pieces.get(&hash)).filter(|_| !is_whole);
                    let mut buffer = vec![0; PIECE];
                    for (at, (start, length)) in content::pieces(size).enumerate() {
                        if old.is_some_and(|old| old.get(at) == hashes.get(at)) {
                            to.item(&Item::SamePiece)?;
                        } else {
                            // If it has changed since it was hashed, the other side finds that out.
                            let _ = file.read_exact_at(&mut buffer[..length], start);
                            to.piece(&buffer[..length])?;
                        }
                        progress(length as u64);
                    }
                    self.pieces.insert(content::hash_of_pieces(&hashes), hashes);
                }
            }
            self.index
                .get_mut(path)
                .filter(|_| after.hash().is_some())
                .into_iter()
                .for_each(|known| *known = node);
            progress(OVERHEAD);
            sent(self, path, after);
        }
        self.forget_unused_pieces();
        Ok(())
    }

    fn pass_over(&mut self, path: &str, mut node: Node, error: &io::Error) {
        if error.kind() == io::ErrorKind::PermissionDenied {
            node.state.content = Content::Missing(Gap::Unreadable);
            self.note(path, node);
        } else {
            self.watcher.mark(path, Depth::Tree);
        }
    }

    fn forget_unused_pieces(&mut self) {
        // Finding the used ones means a pass over every path.
        if self.pieces.len() > 2 * self.pieces_in_use + 64 {
            let now = self.index.values().filter_map(version_of);
            let used: HashSet<_> = self.base.values().copied().chain(now).filter_map(Version::hash).collect();
            self.pieces.retain(|hash, _| used.contains(hash));
            self.pieces_in_use = self.pieces.len();
        }
    }
}
