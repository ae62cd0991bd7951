//! Which entries a request means. A run's change is every entry that it had a part in.

mod listing;
mod selection;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::listing::complete;
pub use self::selection::Selection;
use super::edits::Nets;
use super::state::Edit;
use super::store::Record;
use super::store::journal::{Author, Heading, Work};
use crate::failure::{Result, bail};
use crate::ids::RunId;
use crate::text::{clipped, visible};

/// A request for changes, with its project and paths resolved.
#[derive(Default, Clone)]
pub struct Choice {
    pub start: Option<Start>,
    /// With all that came after `start`.
    pub has_later_runs: bool,
    pub session: Option<String>,
    pub backend: Option<String>,
    /// For each path as it was typed, what it may mean in the project. The first that any entry has is meant.
    pub paths: Vec<Vec<String>>,
    /// Only this agent's own runs, in this session.
    pub agent: Option<(String, Option<String>)>,
}

#[derive(Clone)]
pub enum Start {
    /// A whole id that the record has.
    Change(RunId),
    /// A run that changed nothing, and when it started.
    Idle(RunId, Timestamp),
}

fn foreground(heading: &Heading) -> impl Iterator<Item = &Author> {
    heading.authors.iter().filter(|author| author.work != Work::Job)
}

/// Only jobs were under way, or nothing was.
fn is_between_runs(heading: &Heading) -> bool {
    foreground(heading).next().is_none()
}

/// Those to whom it is put down: the runs in the foreground, or else the jobs.
fn makers(heading: &Heading) -> impl Iterator<Item = &Author> {
    heading.authors.iter().filter(|author| author.work != Work::Job || is_between_runs(heading))
}

/// The ids that name it.
pub fn ids(heading: &Heading) -> impl Iterator<Item = &RunId> {
    makers(heading).map(|author| &author.id).chain(is_between_runs(heading).then_some(&heading.id))
}

fn name(author: &Author) -> String {
    format!("{:.8} `{}`", author.id, visible(&clipped(&author.command, 60)))
}

/// Why it may hold the doings of somebody who is not `meant`.
fn caution(heading: &Heading, meant: impl Fn(&Author) -> bool) -> Option<String> {
    let other = heading.authors.iter().find(|author| !meant(author) || author.work == Work::Job);
    match other {
        _ if heading.is_recovered => {
            Some("The daemon was lost during the run, so this may hold later edits too.".into())
        }
        Some(job) if job.work == Work::Job => Some(format!(
            "A job was running, {}. Its writes cannot be told from those made meanwhile.",
            name(job)
        )),
        other => other
            .map(|run| format!("Another run was under way, {}. This may hold its writes too.", name(run))),
    }
}

impl Choice {
    fn is_own(&self, author: &Author) -> bool {
        self.agent
            .as_ref()
            .is_none_or(|(name, session)| author.agent.as_ref() == Some(name) && author.session == *session)
    }

    fn admits(&self, author: &Author) -> bool {
        (self.session.is_none() || author.session == self.session)
            && (self.backend.is_none() || author.backend.is_none() || author.backend == self.backend)
    }

    /// The number of the first entry from `start` on.
    fn first(&self, headings: &BTreeMap<u64, Heading>) -> u64 {
        let is_start = |heading: &Heading| match &self.start {
            None => true,
            Some(Start::Change(id)) => ids(heading).any(|it| it == id),
            Some(Start::Idle(_, time)) => heading.time >= *time,
        };
        headings.iter().find(|(_, heading)| is_start(heading)).map_or(u64::MAX, |(number, _)| *number)
    }

    fn named(&self) -> Option<&RunId> {
        self.start
            .as_ref()
            .filter(|_| !self.has_later_runs)
            .map(|(Start::Change(id) | Start::Idle(id, _))| id)
    }
}

pub fn merged(record: &Record, entries: &[u64]) -> Result<Vec<Edit>> {
    if let [only] = entries {
        return edits_of(record, *only);
    }
    let mut nets = Nets::default();
    for number in entries {
        nets.add(record, edits_of(record, *number)?);
    }
    Ok(nets.into_edits())
}

pub fn edits_of(record: &Record, number: u64) -> Result<Vec<Edit>> {
    match record.journal.edits(number) {
        Ok(edits) => Ok(edits),
        Err(error) => bail!(
            "Could not read entry {number} of the record in {}: {error}. Choose other changes, or remove that file.",
            record.folder.join("entries").display()
        ),
    }
}
