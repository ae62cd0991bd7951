//! The files of a project that are not in its record: those that wait their turn, and those that do not fit.

use std::collections::BTreeMap;
use std::fs::File;

use super::capture::{Capture, Reading};
use super::state::{Content, Gap, Kind, Node, State};
use super::store::Record;
use super::store::contents::LARGEST_READ;
use super::tree::{Tree, node_of};

/// What is stored before anything else gets a turn.
const SLICE_FILES: usize = 1024;
const SLICE_BYTES: u64 = 32 << 20;
const MOST_HELD: usize = 256;

#[derive(Default)]
pub struct Unstored {
    /// Sizes and paths. The smallest is last, and is stored first.
    waiting: Vec<(u64, Box<str>)>,
    /// The same for the largest of those that are too large, or that found no room.
    left_out: Vec<(u64, Box<str>)>,
    /// The least room that would take one more.
    least_wanted: Option<u64>,
    /// Those of `left_out` that are open, so that one can still be copied after a run has unlinked it.
    held: BTreeMap<Box<str>, (File, Node)>,
    /// Files and bytes that have had their turn.
    pub done: (usize, u64),
}

impl Unstored {
    pub fn is_left_out(state: &State) -> bool {
        state.kind == Kind::File && matches!(state.gap(), Some(Gap::TooLarge | Gap::NoRoom))
    }

    /// Finds them all again in the index.
    pub fn review(&mut self, record: &Record) {
        let sized = |wanted: fn(&State) -> bool| {
            let nodes = record.index.iter().filter(|(_, node)| wanted(&node.state));
            let mut files: Vec<_> = nodes.map(|(path, node)| (node.state.size, path.clone())).collect();
            // Within a power of two they stay in order of path, so that neighbours are read together.
            files.sort_by_key(|(size, _)| std::cmp::Reverse((size >> 16).checked_ilog2()));
            files
        };
        (self.waiting, self.left_out) =
            (sized(|state| state.content == Content::Pending), sized(Self::is_left_out));
        self.least_wanted =
            self.left_out.iter().map(|(size, _)| *size).filter(|size| *size <= LARGEST_READ).min();
        self.left_out.truncate(MOST_HELD);
        self.left_out.shrink_to_fit();
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.iter().map(|(size, _)| *size).filter(|size| *size <= LARGEST_READ).sum()
    }

    pub fn has_found_room(&self, record: &Record) -> bool {
        self.least_wanted
            .is_some_and(|size| size.max(4096) * 2 <= record.quota.room_for_baseline(self.done.1))
    }

    /// Gives those that found no room another turn.
    pub fn try_again(&mut self, record: &mut Record) {
        let nodes = record.index.values_mut().filter(|node| node.state.gap() == Some(Gap::NoRoom));
        nodes.for_each(|node| node.state.content = Content::Pending);
        self.review(record);
    }

    pub fn store_slice(&mut self, record: &mut Record) {
        let (mut slice, mut bytes) = (Vec::new(), 0);
        while let Some((size, path)) =
            self.waiting.pop_if(|_| slice.len() < SLICE_FILES && bytes < SLICE_BYTES)
        {
            bytes += if size <= LARGEST_READ { size } else { 0 };
            let node = record.index.get(&path).filter(|node| node.state.content == Content::Pending);
            slice.extend(node.copied().map(|node| (path, node)));
        }
        self.done = (self.done.0 + slice.len(), self.done.1 + bytes);
        let (most, mut files) = (
            record.quota.room_for_baseline(self.done.1),
            Vec::from_iter(slice.iter_mut().map(|(path, node)| (&**path, node))),
        );
        Capture::new(record, Reading::AsNoted(Gap::Early), most).read_all(&mut files);
        let is_full = slice.iter().any(|(_, node)| node.state.gap() == Some(Gap::NoRoom));
        record.needs_checkpoint = true;
        record.index.extend(slice);
        // The rest are no smaller, but one that is too large to read may still get a reflink.
        for (_, path) in self.waiting.extract_if(.., |(size, _)| is_full && *size <= LARGEST_READ) {
            let node = record.index.get_mut(&path).filter(|node| node.state.content == Content::Pending);
            node.into_iter().for_each(|node| node.state.content = Content::Missing(Gap::NoRoom));
        }
        if self.waiting.is_empty() {
            self.review(record);
        }
    }

    pub fn hold(&mut self, record: &Record) {
        let mut tree = Tree::new(&record.label.project);
        for (_, path) in &self.left_out {
            if !self.held.contains_key(path) && self.held.len() < MOST_HELD {
                let is_as_recorded =
                    |(_, now): &(_, Node)| record.index.get(path).is_some_and(|it| it.is_unwritten(now));
                self.held
                    .extend(tree.open(path).ok().filter(is_as_recorded).map(|open| (path.clone(), open)));
            }
        }
    }

    pub fn would_hold(&self, path: &str) -> bool {
        self.left_out.iter().any(|(_, left_out)| **left_out == *path)
    }

    /// An open file keeps its room on the disk when the person deletes it.
    pub fn let_go(&mut self) {
        self.held.clear();
    }

    /// The file that was at `path`, if it is whole and `now` is another.
    pub fn take_displaced(&mut self, path: &str, now: &Node) -> Option<File> {
        let (_, was) = self.held.get(path)?;
        (!was.is_unwritten(now)).then_some(())?;
        let (file, was) = self.held.remove(path)?;
        node_of(&file).is_ok_and(|it| was.is_unwritten(&it)).then_some(file)
    }
}
