//! The first half of a cut: what has changed goes in the index, and becomes edits.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{Noted, Recorder};
use crate::changes::capture::{Capture, Reading};
use crate::changes::git::are_alike;
use crate::changes::index::Index;
use crate::changes::state::{Content, Edit, Gap, Kind, Node, split};
use crate::changes::store::Record;
use crate::changes::store::journal::{Author, Work};
use crate::changes::store::label::identity_of;
use crate::changes::survey::{AllBut, Found, MOST_ENTRIES, Survey};
use crate::changes::tree::Tree;
use crate::changes::unstored::Unstored;
use crate::changes::watch::{Depth, Dirty};
use crate::failure::{Failure, Result, failure};
use crate::state::CLOCK_LAG;
use crate::text::figure;

/// Undo's temporary files start with this and its id.
pub const DRAFT: &str = ".hermes-sandbox-undo-";
/// More than this is read only after the run's caller has been answered.
const PROMPT_FILES: usize = 64;
const PROMPT_BYTES: u64 = 2 << 20;
/// A project with too many entries is not counted again for this long.
const TOO_LARGE_FOR: SignedDuration = SignedDuration::from_hours(24);

impl Recorder {
    pub(super) fn note(&mut self, may_defer: bool) -> Result<Noted> {
        if self.is_current() {
            return Ok(Noted::default());
        }
        let (dirty, unwatched) = self.watcher.take();
        self.note_at(&dirty, &unwatched, may_defer).inspect_err(|_| self.watcher.mark("", Depth::Tree))
    }

    /// With `may_defer`, it reads only what it must to tell whether a file has changed.
    pub fn note_at(&mut self, dirty: &Dirty, unwatched: &BTreeSet<String>, may_defer: bool) -> Result<Noted> {
        let mut found = self.survey(dirty, unwatched)?;
        let is_folder = |found: &Found| {
            found.node.state.kind == Kind::Folder || self.record.index.state(&found.path).is_listed()
        };
        let has_spare_watches = found.iter().any(|found| is_folder(found) && !found.node.state.is_listed());
        let has_root = found.first().is_some_and(|found| found.path.is_empty());
        let is_unusual =
            |node: &Node| Unstored::is_left_out(&node.state) || node.state.content == Content::Pending;
        let mut noted = Noted::default();
        let must_review = if self.record.has_baseline {
            self.read_changed(&mut found, may_defer);
            let is_unchanged =
                |it: &Found| it.is_adopted || self.record.index.state(&it.path).matches(&it.node.state);
            let must_review = found.iter().any(|it| is_unusual(&it.node) && is_unchanged(it));
            found.into_iter().for_each(|found| self.enter(found, &mut noted));
            must_review
        } else {
            self.record.index = Index(found.into_iter().map(|found| (found.path, found.node)).collect());
            (self.record.has_baseline, self.record.needs_checkpoint) = (true, true);
            true
        };
        if must_review {
            self.unstored.review(&self.record);
        }
        if has_spare_watches {
            self.watcher.keep_only(&self.record.index);
        }
        if has_root {
            let identity = identity_of(self.project());
            let _ = self.record.relabel(|label| (label.identity, label.too_large_at) = (identity, None));
        }
        Ok(noted)
    }

    fn survey(&mut self, dirty: &Dirty, unwatched: &BTreeSet<String>) -> Result<Vec<Found>> {
        let Record { label, index, .. } = &mut self.record;
        if label.too_large_at.is_some_and(|time| Timestamp::now().duration_since(time) < TOO_LARGE_FOR) {
            return Err(too_large());
        }
        let Ok(mut found) =
            Survey::new(&label.project, index, &mut self.watcher, &mut AllBut(&label.forgotten), dirty)
                .run(unwatched)
        else {
            self.watcher.keep_only(index);
            let _ = self.record.relabel(|label| label.too_large_at = Some(Timestamp::now()));
            return Err(too_large());
        };
        // An undo that was cut short may have left a draft. The record has all that is in one.
        let undos = self.lost_runs.iter().flat_map(|(runs, _)| runs).filter(|run| run.work == Work::Undo);
        let mut tree = Tree::new(&label.project);
        for draft in undos.map(|undo| format!("{DRAFT}{}", undo.id)) {
            found.retain(|it| !split(&it.path).1.starts_with(&draft) || tree.unlink(&it.path).is_err());
        }
        Ok(found)
    }

    fn read_changed(&mut self, found: &mut [Found], may_defer: bool) {
        let unread =
            found.iter_mut().filter(|it| it.node.state.content == Content::Pending && !it.is_adopted);
        let mut files: Vec<_> = unread.map(|found| (&*found.path, &mut found.node)).collect();
        let bytes: u64 = files.iter().map(|(_, node)| node.state.size).sum();
        if may_defer && (files.len() > PROMPT_FILES || bytes > PROMPT_BYTES) {
            files.retain(|(path, node)| {
                let old = self.record.index.state(path);
                (old.kind, old.size) == (node.state.kind, node.state.size) || path.ends_with(".git/index")
            });
        }
        if !files.is_empty() {
            Capture::new(&mut self.record, Reading::Latest, u64::MAX).read_all(&mut files);
        }
    }

    /// Puts one finding in the index, and makes an edit of it if it is one.
    fn enter(&mut self, Found { path, mut node, is_adopted }: Found, noted: &mut Noted) {
        let old = self.record.index.get(&path).copied().unwrap_or_default();
        let mut before = old.state;
        let is_same = are_alike(&self.record.contents, &path, &before, &node.state);
        node.is_product = if is_same {
            old.is_product
        } else {
            (before.is_absent() || old.is_product) && self.is_made_in_passing(&path, &node)
        };
        if let Content::Cloned(name) = before.content
            && node.state.content != before.content
            && self.record.contents.clones.part_from_project(name)
        {
            self.record.quota.add(before.size);
        }
        if before.content == Content::Pending {
            before.content = Content::Missing(Gap::Early);
        }
        if let Some(file) = self.unstored.take_displaced(&path, &node).filter(|_| !is_same && !is_adopted) {
            let reserved: u64 = noted.displaced.iter().map(|(at, _)| noted.edits[*at].before.size).sum();
            let fits = reserved + before.size <= self.record.quota.room();
            before.content = if fits { Content::Pending } else { Content::Missing(Gap::NoRoom) };
            noted.displaced.extend(fits.then_some((noted.edits.len(), file)));
        }
        self.record.needs_checkpoint |=
            is_adopted || (is_same && before.is_listed() != node.state.is_listed());
        if !is_adopted && !is_same {
            noted.edits.push(Edit {
                path: path.clone(),
                before,
                after: node.state,
                was_product: old.is_product,
            });
        }
        self.record.drift += 1;
        match node.state.is_absent() {
            true => self.record.index.remove(&path),
            false => self.record.index.insert(path, node),
        };
    }

    /// Whether commands alone wrote it just now, and none of them names it.
    fn is_made_in_passing(&self, path: &str, node: &Node) -> bool {
        let is_silent = |run: &Author| run.work == Work::Command && !run.command.contains(split(path).1);
        let mut foreground = self.alive.iter().map(|alive| &alive.author).filter(|run| run.work != Work::Job);
        self.has_foreground_runs()
            && i128::from(node.state.modified) >= (self.cut_at - CLOCK_LAG).as_nanosecond()
            && foreground.all(is_silent)
    }
}

fn too_large() -> Failure {
    let most = figure(MOST_ENTRIES as u64);
    failure!(
        Quota,
        "The project has more than {most} files and folders. Work on a smaller part of it, with --project."
    )
}
