//! The sandbox's copy of a project.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use super::content::{self, hash_of_pieces};
use super::filter::DRAFT;
use super::git_paths::may_come_home;
use super::ledger::{Ledger, Line};
use super::receiving::{Placed, Times};
use super::side::{Differences, Side, version_of};
use super::stayed;
use super::wire::{Change, Heading, Item, MOST_INLINE, Reader, Version, Writer, read_message};
use crate::helper::channel::locked;
use crate::helper::files::{about, path_of};
use crate::helper::message::{MirrorCheck, Opening, Patterns};
use crate::helper::tracking::state::{Kind, Node, split};
use crate::helper::tracking::tree::Tree;
use crate::helper::tracking::watch::Depth;

/// A helper's one copy, once it is open.
#[derive(Default)]
pub struct Replicas(Mutex<Option<Replica>>);

struct Replica {
    side: Side,
    patterns: Patterns,
    ledger: Ledger,
    epoch: Option<u64>,
    batches: u64,
    /// Those that a run has changed here, each with its ctime.
    git_settings: BTreeMap<String, i64>,
    /// As the host names it.
    root: String,
}

impl Replicas {
    /// At a vendor each operation has a helper of its own, so they take turns.
    fn with<T>(&self, root: &str, work: impl FnOnce(&mut Replica) -> io::Result<T>) -> io::Result<T> {
        let (mut open, path) = (locked(&self.0), path_of(root));
        let above = path.parent().unwrap_or(&path);
        let make =
            |_| DirBuilder::new().recursive(true).mode(0o700).create(above).and_then(|()| File::open(above));
        let turn = File::open(above).or_else(make).map_err(about(above))?;
        // NFS has no lock for a folder.
        let _ = turn.lock();
        let mut replica = match open.take().filter(|it| it.root == root && it.ledger.is_as_known()) {
            Some(replica) => replica,
            None => Replica::open(root, &above.canonicalize()?.join(path.file_name().unwrap_or_default()))?,
        };
        let result = replica.look_around().and_then(|()| work(&mut replica));
        if result.is_err() {
            replica.set_step(None, 0);
        }
        replica.save().map_err(about(above))?;
        *open = Some(replica);
        result
    }

    /// Applies a batch, and answers with a report.
    pub fn exchange(&self, mut batch: impl BufRead, report: impl Write) -> io::Result<()> {
        let opening: Opening = read_message(&mut batch)?;
        self.with(&opening.root, |replica| {
            replica.apply(&opening, batch)?;
            replica.save()?;
            replica.look_around()?;
            let changes = replica.changes();
            replica.report(&opening, &changes, report)
        })
    }

    /// Applies a batch that wants no answer. A fault shows at the next check.
    pub fn take(&self, mut batch: &[u8]) {
        if let Ok(opening) = read_message::<Opening>(&mut batch) {
            let _ = self.with(&opening.root, |replica| replica.apply(&opening, batch));
        }
    }

    /// Whether a run may start.
    pub fn is_ready(&self, check: &MirrorCheck) -> bool {
        let is_ready = |replica: &mut Replica| {
            Ok(replica.epoch == Some(check.opening.epoch)
                && (!check.is_alone || replica.changes().is_empty()))
        };
        !check.is_required || self.with(&check.opening.root, is_ready).unwrap_or(false)
    }

    /// `None` if the host must ask for it.
    pub fn short_report(&self, opening: &Opening) -> Option<Vec<u8>> {
        let report = |replica: &mut Replica| {
            let (changes, mut bytes) = (replica.changes(), Vec::new());
            if replica.side.weight(&changes) > MOST_INLINE {
                return Ok(None);
            }
            replica.report(opening, &changes, &mut bytes).map(|()| Some(bytes))
        };
        self.with(&opening.root, report).ok().flatten()
    }
}

impl Replica {
    fn open(root: &str, path: &Path) -> io::Result<Self> {
        let (mut ledger, mut patterns, mut step) = (Ledger::beside(path), Patterns::default(), (None, 0));
        let mut side = Side::new(path, &patterns);
        let is_whole = ledger.read(|line| match line {
            Line::Format(_) => {}
            Line::Patterns(read) => patterns = read,
            Line::Step(epoch, batches) => step = (epoch, batches),
            Line::Pieces(hashes) => drop(side.pieces.insert(hash_of_pieces(&hashes), hashes)),
            Line::Base(path, version, node) => {
                match node {
                    Some(node) => side.index.insert(path.clone(), node),
                    None => side.index.remove(&path),
                };
                side.set_base(&path, version);
            }
        })?;
        side.set_patterns(&patterns);
        side.is_copy = true;
        let mut replica = Self {
            side,
            patterns,
            ledger,
            epoch: step.0,
            batches: step.1,
            git_settings: BTreeMap::new(),
            root: root.into(),
        };
        if !is_whole {
            replica.epoch = None;
            replica.write_ledger_anew();
        }
        Ok(replica)
    }

    /// A copy that has vanished or is empty has not had its files deleted: it has never been filled.
    fn look_around(&mut self) -> io::Result<()> {
        self.side.scan()?;
        let is_empty = self.side.is_empty() && self.side.has_had_files();
        let root = self.side.root.clone();
        if self.side.index.state("").kind != Kind::Folder {
            let _ = fs::remove_file(&root);
            fs::create_dir(&root).map_err(about(&root))?;
            // It may have the inode of what it replaces.
            self.side.watcher.mark("", Depth::Tree);
        } else if !self.side.has_root() {
            fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).map_err(about(&root))?;
            return self.side.scan();
        } else if !is_empty {
            return Ok(());
        }
        self.side.scan()?;
        self.side.clear_base();
        self.epoch = None;
        self.write_ledger_anew();
        Ok(())
    }

    fn set_step(&mut self, epoch: Option<u64>, batches: u64) {
        (self.epoch, self.batches) = (epoch, batches);
        self.ledger.add(&Line::Step(epoch, batches));
    }

    fn write_base(&mut self, path: &str) {
        let version = self.side.base_of(path);
        let node = self.side.index.get(path).filter(|node| node.state.gap().is_none());
        let node = node.copied().filter(|node| version_of(node) == Some(version));
        self.ledger.add(&Line::Base(path.into(), version, node));
        if let Some(hashes) = version.hash().and_then(|hash| self.side.pieces.get(&hash)) {
            self.ledger.add(&Line::Pieces(hashes.clone()));
        }
    }

    fn write_ledger_anew(&mut self) {
        self.ledger.start_over();
        self.ledger.add(&Line::Patterns(self.patterns.clone()));
        self.set_step(self.epoch, self.batches);
        Vec::from_iter(self.side.base.keys().cloned()).iter().for_each(|path| self.write_base(path));
    }

    fn save(&mut self) -> io::Result<()> {
        if self.ledger.lines > 2 * self.side.base.len() + 1000 {
            self.write_ledger_anew();
        }
        self.ledger.save()
    }

    fn apply(&mut self, opening: &Opening, batch: impl BufRead) -> io::Result<()> {
        let was_in_step = self.epoch == Some(opening.epoch);
        if let Some(patterns) = &opening.patterns {
            if *patterns != self.patterns {
                self.side.set_patterns(patterns);
                self.patterns = patterns.clone();
                self.ledger.add(&Line::Patterns(patterns.clone()));
            }
            self.set_step(Some(opening.epoch), 0);
        }
        let (mut reader, root, now) = (Reader::new(batch)?, self.side.root.clone(), content::now());
        if reader.is_empty() {
            return Ok(());
        }
        let is_in_step = self.epoch == Some(opening.epoch);
        let (mut tree, mut is_whole) = (Tree::new(&root), is_in_step);
        while let Some(item) = reader.item()? {
            let (path, version) = match item {
                // The copy may have been emptied since the host took it, and it would then read as deleted.
                Item::Base(path, version)
                    if was_in_step || version == Version::Absent || self.side.index.contains_key(&path) =>
                {
                    (path, version)
                }
                Item::Change(change) if !is_in_step => {
                    reader.content_of(&change).skip_rest()?;
                    continue;
                }
                Item::Change(change) => {
                    let times = Times { now, kept_before: now };
                    let made = self.make(&mut tree, &change, &mut reader, times);
                    if !made.map_err(about(root.join(path_of(&change.path))))? {
                        is_whole = false;
                        continue;
                    }
                    (change.path, change.after)
                }
                _ => continue,
            };
            self.side.set_base(&path, version);
            self.write_base(&path);
        }
        self.set_step(self.epoch.filter(|_| is_whole), self.batches + 1);
        Ok(())
    }

    /// False if the path holds a version that the host has yet to see.
    fn make<R: BufRead>(
        &mut self,
        tree: &mut Tree<'_>,
        change: &Change,
        reader: &mut Reader<R>,
        times: Times,
    ) -> io::Result<bool> {
        let (Change { path, before, after, .. }, mut content) = (change, reader.content_of(change));
        let is_left_out = self.side.is_left_out(path);
        let is_new = *before == Version::Absent && !is_left_out && !self.side.index.contains_key(path);
        let (mut old, now) =
            if is_new { (Node::default(), Some(*before)) } else { self.side.look(tree, path) };
        let is_never_reported = is_left_out || !now.is_some_and(|now| may_come_home(path, now.kind()));
        let placed =
            if now == Some(*after) || (is_left_out && *after == Version::Absent && now != Some(*before)) {
                Placed::Done
            } else if now == Some(*before) || is_never_reported {
                self.make_way(change, &mut old, tree)?;
                self.side.place(tree, &old, &mut content, times)?
            } else {
                Placed::InTheWay
            };
        content.skip_rest()?;
        // A folder stays for the sake of what is in it.
        Ok(placed == Placed::Done || (*after == Version::Absent && old.state.kind == Kind::Folder))
    }

    /// What a run did to its own copy must not keep the host's changes out for good.
    fn make_way(&mut self, change: &Change, old: &mut Node, tree: &mut Tree<'_>) -> io::Result<()> {
        let (folder, whole) = (split(&change.path).0, self.side.root.join(path_of(&change.path)));
        let above = self.side.index.state(folder);
        if above.kind == Kind::Folder && above.mode & 0o300 != 0o300 {
            let mode = fs::Permissions::from_mode(u32::from(above.mode) | 0o700);
            fs::set_permissions(self.side.root.join(path_of(folder)), mode)?;
        }
        let holds_what_stays = || {
            self.side
                .index
                .under(&change.path)
                .all(|(path, node)| node.state.kind == Kind::Folder || self.side.is_left_out(path))
                && fs::read_dir(&whole).is_ok_and(|mut entries| entries.next().is_some())
        };
        if old.state.kind == Kind::Folder && change.after.hash().is_some() && holds_what_stays() {
            let name = format!("{DRAFT}stayed-{}-{}", old.inode, split(&change.path).1);
            fs::rename(&whole, whole.with_file_name(path_of(&name)))?;
            tree.close_folders();
            *old = Node::default();
        }
        Ok(())
    }

    fn changes(&mut self) -> Vec<Box<str>> {
        // The host sends again whatever is absent.
        let may_leave =
            |path: &str, node: &Node| node.state.is_absent() || may_come_home(path, node.state.kind);
        let Differences { changed, kept, same } = self.side.changes(may_leave);
        let is_a_setting = |path: &&str| {
            path.ends_with("config")
                || path.ends_with(".git")
                || (path.contains("/hooks/") && !path.ends_with(".sample"))
        };
        let settings = kept.iter().map(|path| &**path).filter(is_a_setting);
        self.git_settings
            .extend(settings.filter_map(|path| Some((path.into(), self.side.index.get(path)?.changed))));
        // With its new status in the ledger, the next helper need not read it.
        let is_settled = |path: &&str| self.side.index.get(*path).is_some_and(|node| !node.is_racy);
        Vec::from_iter(same.iter().map(|path| &**path).filter(is_settled))
            .into_iter()
            .for_each(|path| self.write_base(path));
        changed
    }

    fn report(&mut self, opening: &Opening, changes: &[Box<str>], to: impl Write) -> io::Result<()> {
        let is_in_step = self.epoch == Some(opening.epoch);
        let heading = Heading {
            is_in_step,
            is_empty: self.side.is_empty(),
            batches: self.batches,
            stayed: stayed::since(opening.stayed_until, &mut self.side, &self.git_settings),
        };
        let mut writer = Writer::new(to, &heading)?;
        if is_in_step {
            for (path, version) in opening.patterns.iter().flat_map(|_| &self.side.base) {
                writer.item(&Item::Base(path.clone(), *version))?;
            }
            self.side.send(changes, &mut writer, opening.wants_whole_files, |_, _, _| {}, |_| {})?;
        }
        writer.finish()
    }
}
