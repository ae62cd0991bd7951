//! A project's entries, in order. Each is a file: its heading, then its edits.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::block;
use crate::changes::state::Edit;
use crate::ids::RunId;

/// A run, as its changes name it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub id: RunId,
    pub work: Work,
    pub caller: String,
    /// Who may undo it besides the person.
    pub agent: Option<String>,
    pub backend: Option<String>,
    pub session: Option<String>,
    /// With secrets masked.
    pub command: String,
    pub was_approved: bool,
}

impl Author {
    /// Whether one of an agent's own steps is part of this run.
    pub fn takes_in(&self, step: &Self) -> bool {
        self.work != Work::Job && (&self.agent, &self.session) == (&step.agent, &step.session)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    Command,
    /// An agent's write, or a copy.
    Write,
    Undo,
    /// It goes on while the person works, so their edits cannot be told from its own.
    Job,
}

/// What changed between two cuts. Every start and end of a run is a cut.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heading {
    pub id: RunId,
    pub time: Timestamp,
    /// Those that were under way. None for the person's own edits.
    pub authors: Vec<Author>,
    /// The daemon was lost during those runs, so it has all that happened until the next one looked.
    pub is_recovered: bool,
    /// Added, modified, deleted, and not restorable.
    pub counts: [u64; 4],
    /// The work that it destroyed, whether or not anybody was asked. With no authors, it leads from a sandbox's versions
    /// to those that stayed in their place, and this is its name.
    pub loss: Option<String>,
}

pub struct Journal {
    folder: PathBuf,
    numbers: BTreeSet<u64>,
    pub next: u64,
    /// Those that have been read.
    headings: BTreeMap<u64, Heading>,
    /// Entries that the disk would not take. They can be undone for as long as the daemon lives.
    unwritten: BTreeMap<u64, Vec<Edit>>,
    unsynced: Vec<u64>,
}

impl Journal {
    pub fn open(folder: PathBuf, least_next: u64) -> io::Result<Self> {
        let numbers = super::numbered_files(&folder)?;
        let next = numbers.last().map_or(0, |last| last + 1).max(least_next);
        let (headings, unwritten, unsynced) = Default::default();
        Ok(Self { folder, numbers, next, headings, unwritten, unsynced })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.numbers.iter().copied().collect()
    }

    /// When it was made, without reading it.
    pub fn time(&self, number: u64) -> SystemTime {
        fs::metadata(self.path(number))
            .and_then(|status| status.modified())
            .unwrap_or_else(|_| SystemTime::now())
    }

    /// Without those that are damaged.
    pub fn headings(&mut self) -> &BTreeMap<u64, Heading> {
        if self.headings.len() < self.numbers.len() {
            for number in self
                .numbers()
                .into_iter()
                .filter(|number| !self.headings.contains_key(number))
                .collect::<Vec<_>>()
            {
                let heading = File::open(self.path(number)).and_then(|mut file| block::read_value(&mut file));
                self.headings.extend(heading.map(|heading| (number, heading)));
            }
        }
        &self.headings
    }

    /// Those that [`Self::headings`] has read.
    pub fn headings_read(&self) -> &BTreeMap<u64, Heading> {
        &self.headings
    }

    pub fn edits(&self, number: u64) -> io::Result<Vec<Edit>> {
        if let Some(edits) = self.unwritten.get(&number) {
            return Ok(edits.clone());
        }
        let mut file = BufReader::new(File::open(self.path(number))?);
        block::read(&mut file)?;
        block::read_list(&mut file)
    }

    /// Gives the bytes that it took.
    pub fn append(&mut self, heading: Heading, edits: Vec<Edit>) -> u64 {
        let number = self.next;
        self.next += 1;
        self.numbers.insert(number);
        self.headings.insert(number, heading);
        self.unwritten.insert(number, edits);
        self.write_the_unwritten().unwrap_or(0)
    }

    pub fn replace(&mut self, number: u64, heading: Heading, edits: Vec<Edit>) -> io::Result<()> {
        self.headings.insert(number, heading);
        self.unwritten.insert(number, edits);
        self.write_the_unwritten().map(drop)
    }

    /// In order, so that no entry is on the disk without those before it.
    pub fn write_the_unwritten(&mut self) -> io::Result<u64> {
        let mut bytes = 0;
        while let Some((&number, edits)) = self.unwritten.first_key_value() {
            let heading = self.headings.get(&number).ok_or_else(block::damaged)?;
            let file = super::replace_file(&self.path(number), false, |file| {
                block::write_value(file, heading)?;
                block::write_list(file, edits.iter())
            })?;
            file.set_modified(UNIX_EPOCH + heading.time.as_duration().unsigned_abs())?;
            bytes += file.metadata()?.len().next_multiple_of(4096);
            self.unwritten.remove(&number);
            self.unsynced.push(number);
        }
        Ok(bytes)
    }

    pub fn remove(&mut self, number: u64) {
        let _ = fs::remove_file(self.path(number));
        self.numbers.remove(&number);
        self.headings.remove(&number);
        self.unwritten.remove(&number);
    }

    /// The files to sync, and then their folder.
    pub fn take_unsynced(&mut self) -> Vec<PathBuf> {
        let folder = (!self.unsynced.is_empty()).then(|| self.folder.clone());
        std::mem::take(&mut self.unsynced).into_iter().map(|number| self.path(number)).chain(folder).collect()
    }
}
