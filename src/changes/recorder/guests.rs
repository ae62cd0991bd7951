//! Runs on another machine. Their changes arrive all at once, so the person's edits meanwhile are never taken for theirs.

use std::fs::File;

use jiff::Timestamp;

use super::{Recorder, Summary};
use crate::changes::capture::{Capture, Reading};
use crate::changes::edits;
use crate::changes::state::{Content, Edit, Kind, State};
use crate::changes::store::journal::{Author, Heading};
use crate::changes::tree::node_of;
use crate::failure::Result;
use crate::ids::RunId;

#[derive(Clone)]
pub struct Guest {
    pub author: Author,
    entries: Vec<u64>,
    /// All that it has done so far.
    pub summary: Summary,
}

impl Guest {
    pub fn new(author: Author) -> Self {
        Self { author, entries: Vec::new(), summary: Summary::default() }
    }
}

/// The sandbox's version of a path at which the host's stays.
pub struct Displaced<'a> {
    pub path: &'a str,
    pub kind: Kind,
    pub mode: u16,
    /// With a file's bytes, or a link's target.
    pub content: File,
}

impl Recorder {
    /// Records what `work` changes as the doing of these runs. Call it straight after a cut.
    pub fn record_for<T>(&mut self, guests: &mut [Guest], work: impl FnOnce() -> T) -> (T, Result<()>) {
        let first = self.alive.len();
        guests.iter().for_each(|guest| self.begin(guest.author.clone()));
        self.alive[first..]
            .iter_mut()
            .zip(&*guests)
            .for_each(|(run, guest)| run.entries = guest.entries.clone());
        let result = work();
        let recorded = self.note(true).map(|noted| {
            guests.iter_mut().for_each(|guest| guest.summary = self.summary(&guest.author.id, &noted.edits));
            self.keep(noted, self.authors(), false);
        });
        self.alive.drain(first..).zip(guests).for_each(|(run, guest)| guest.entries = run.entries);
        self.announce();
        (result, recorded)
    }

    /// Keeps them as a change from each to the host's version, which an undo turns round. `None` unless all are stored.
    pub fn keep_displaced<'a>(
        &mut self,
        versions: impl Iterator<Item = Option<Displaced<'a>>>,
    ) -> Option<RunId> {
        let mut edits = Vec::new();
        for version in versions {
            let Displaced { path, kind, mode, content } = version?;
            let (node, after) = (node_of(&content).ok()?, self.record.index.state(path));
            let stored = Capture::new(&mut self.record, Reading::Rescue, u64::MAX).read_open(&content, &node);
            let stored = stored.ok().filter(|stored| matches!(stored, Content::Stored(_)))?;
            let owner = if after.is_absent() { self.record.index.state("").owner } else { after.owner };
            let before = State { kind, mode, owner, content: stored, ..node.state };
            edits.push(Edit { path: path.into(), before, after, was_product: false });
        }
        edits.sort_by(|one, other| one.path.cmp(&other.path));
        let (id, counts) = (RunId::random(), edits::figures(&edits));
        let loss = Some("(yours, kept over a sandbox's)".into());
        let heading = Heading {
            id: id.clone(),
            time: Timestamp::now(),
            authors: Vec::new(),
            is_recovered: false,
            counts,
            loss,
        };
        let bytes = self.record.journal.append(heading, edits);
        self.record.quota.add(bytes);
        Some(id)
    }
}
