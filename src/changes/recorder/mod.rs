//! Keeps one project's record up with its files. At each cut, what has changed since the last becomes an entry.

mod claims;
mod guests;
mod keeping;
mod noting;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

pub use self::guests::{Displaced, Guest};
pub use self::noting::DRAFT;
use super::edits::{self, Nets};
use super::state::{Edit, Kind};
use super::store::Record;
use super::store::journal::{Author, Work};
use super::store::label::RUNNING;
use super::store::quota::Quota;
use super::unstored::Unstored;
use super::watch::{Depth, Watcher};
use super::{loss, planted};
use crate::failure::Result;
use crate::ids::RunId;
use crate::protocol::ChangeCounts;

/// How far the last sign of life may lie before a lost run's last write, in nanoseconds.
const LAST_WRITE: i64 = 5_000_000_000;

pub struct Recorder {
    pub record: Record,
    pub watcher: Watcher,
    pub unstored: Unstored,
    alive: Vec<Alive>,
    claims: Vec<claims::Claim>,
    /// The runs that the last daemon never saw end, and when it was last seen. They answer for the first cut.
    lost_runs: Option<(Vec<Author>, i64)>,
    cut_at: Timestamp,
    pub used_at: Instant,
}

struct Alive {
    author: Author,
    entries: Vec<u64>,
    began: Instant,
}

impl Alive {
    fn new(author: Author) -> Self {
        Self { author, entries: Vec::new(), began: Instant::now() }
    }
}

/// What a cut has found. The index has it already, but some content is still to be read.
#[derive(Default)]
pub struct Noted {
    pub edits: Vec<Edit>,
    /// Files that only we still have open, each with the place of its edit.
    displaced: Vec<(usize, File)>,
}

/// What one run did.
#[derive(Clone, Default)]
pub struct Summary {
    pub counts: ChangeCounts,
    pub loss: Option<String>,
    /// What it wrote that this machine would later run by itself.
    pub planted: Vec<String>,
}

impl Recorder {
    pub fn open(project: &Path, quota: Arc<Quota>) -> Result<Self> {
        let record = Record::open(project, quota)?;
        let last_seen = record.folder.join(RUNNING).metadata().map_or(0, |status| status.mtime());
        let lost_runs = Some((record.read_running(), last_seen.saturating_mul(1_000_000_000)));
        let mut unstored = Unstored::default();
        unstored.review(&record);
        Ok(Self {
            lost_runs: lost_runs.filter(|(runs, _)| !runs.is_empty()),
            record,
            watcher: Watcher::new(),
            unstored,
            alive: Vec::new(),
            claims: Vec::new(),
            cut_at: Timestamp::now(),
            used_at: Instant::now(),
        })
    }

    pub fn project(&self) -> &Path {
        &self.record.label.project
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.record.index.state(path).kind == Kind::Folder
    }

    pub fn authors(&self) -> Vec<Author> {
        self.alive.iter().map(|alive| alive.author.clone()).collect()
    }

    pub fn has_runs(&self) -> bool {
        !self.alive.is_empty()
    }

    pub fn has_foreground_runs(&self) -> bool {
        self.alive.iter().any(|alive| alive.author.work != Work::Job)
    }

    /// Whether a cut would find nothing.
    pub fn is_current(&mut self) -> bool {
        self.watcher.is_current(&self.record.label.project, &self.record.index)
    }

    /// Whether a run could start with no more ado.
    pub fn is_ready(&mut self) -> bool {
        !self.record.needs_checkpoint
            && !self.unstored.is_waiting()
            && self.is_current()
            && !self.unstored.has_found_room(&self.record)
    }

    /// Records what has changed, under the runs that are under way or else as the person's own edits.
    pub fn cut(&mut self) -> Result<()> {
        let mut noted = self.note(false)?;
        if let Some((runs, last_seen)) = self.lost_runs.take() {
            let is_later = |edit: &mut Edit| {
                self.record.index.get(&edit.path).is_some_and(|node| node.changed > last_seen + LAST_WRITE)
            };
            let later = noted.edits.extract_if(.., is_later).collect();
            self.keep(noted, runs, true);
            self.announce();
            noted = Noted { edits: later, ..Noted::default() };
        }
        self.keep(noted, self.authors(), false);
        Ok(())
    }

    /// A cut straight after another, which need not look again at what cannot be watched.
    pub fn catch_up(&mut self) -> Result<()> {
        self.watcher.drain();
        if self.watcher.backlog() > 0 { self.cut() } else { Ok(()) }
    }

    /// As [`Self::cut`], and it also finds what raises no event.
    pub fn walk(&mut self) -> Result<()> {
        self.watcher.mark("", Depth::Tree);
        self.cut()
    }

    /// Call it straight after a cut.
    pub fn begin(&mut self, author: Author) {
        self.record.secure_index();
        self.alive.push(Alive::new(author));
        self.unstored.hold(&self.record);
        (self.cut_at, self.used_at) = (Timestamp::now(), Instant::now());
        self.announce();
    }

    pub fn is_serving(&self, author: &Author) -> bool {
        self.alive.iter().any(|alive| alive.author.takes_in(author))
    }

    /// Leaves word of the runs under way, for the next daemon if this one is lost.
    pub fn announce(&self) {
        let lost = self.lost_runs.iter().flat_map(|(runs, _)| runs);
        self.record.write_running(&Vec::from_iter(lost.chain(self.alive.iter().map(|alive| &alive.author))));
    }

    pub fn has_entries_of(&self, run: &RunId) -> bool {
        self.alive.iter().any(|alive| alive.author.id == *run && !alive.entries.is_empty())
    }

    /// Cuts, and gives `answer` the run's summary as soon as that is known. With `goes_on`, the run becomes a job.
    pub fn end(&mut self, run: &RunId, goes_on: bool, answer: impl FnOnce(Result<Summary>)) {
        match self.note(true) {
            Ok(noted) => {
                answer(Ok(self.summary(run, &noted.edits)));
                self.keep(noted, self.authors(), false);
            }
            Err(failure) => answer(Err(failure)),
        }
        self.leave(run, goes_on);
    }

    pub fn leave(&mut self, run: &RunId, goes_on: bool) {
        self.alive.retain(|alive| goes_on || alive.author.id != *run);
        if let Some(alive) = self.alive.iter_mut().find(|alive| alive.author.id == *run) {
            (alive.author.work, alive.entries) = (Work::Job, Vec::new());
        }
        self.used_at = Instant::now();
        self.announce();
    }

    fn summary(&self, run: &RunId, last: &[Edit]) -> Summary {
        let Some(run) = self.alive.iter().find(|alive| alive.author.id == *run) else {
            return Summary::default();
        };
        if last.iter().all(|edit| self.claimant(edit).is_none()) {
            return self.summary_of(run, last);
        }
        let unclaimed = last.iter().filter(|edit| self.claimant(edit).is_none());
        self.summary_of(run, &Vec::from_iter(unclaimed.cloned()))
    }

    fn summary_of(&self, Alive { author, entries, .. }: &Alive, last: &[Edit]) -> Summary {
        // What changes during a run is that run's, and not the job's beside it.
        let last = if author.work == Work::Job && self.has_foreground_runs() { &[] } else { last };
        let merged = (!entries.is_empty()).then(|| {
            let mut nets = Nets::default();
            let earlier = entries.iter().map(|number| self.record.journal.edits(*number).unwrap_or_default());
            earlier.chain([last.to_vec()]).for_each(|edits| nets.add(&self.record, edits));
            nets.into_edits()
        });
        let edits = merged.as_deref().unwrap_or(last);
        let loss = (!author.was_approved).then(|| loss::describe(&self.record, edits)).flatten();
        Summary { counts: edits::count(edits), loss, planted: planted::among(&self.record, edits) }
    }

    /// For another project's first copy. The next run here takes a new one.
    pub fn make_way(&mut self) -> std::io::Result<()> {
        if self.has_runs() || self.lost_runs.is_some() || !self.record.has_baseline {
            return Ok(());
        }
        self.watcher.mark("", Depth::Tree);
        let dropped = self.record.drop_baseline();
        self.unstored = Unstored::default();
        self.unstored.review(&self.record);
        dropped
    }

    /// `is_handed_over`: the runs under way go on, and the next daemon records the rest of what they do.
    pub fn close(mut self, is_handed_over: bool) {
        if (self.has_runs() || !self.claims.is_empty()) && self.cut().is_ok() && !is_handed_over {
            self.alive.clear();
            self.announce();
        }
        let is_stale = self.record.has_baseline && (self.record.drift > 0 || self.record.needs_checkpoint);
        let saved = self
            .record
            .sync()
            .and_then(|()| if is_stale { self.record.write_checkpoint(true) } else { Ok(()) });
        if let Err(error) = saved {
            tracing::warn!("Could not save the record of {}: {error}", self.project().display());
        }
    }
}
