//! The entries of a diff or an undo. The person's own edits are selected only by their id.

use std::collections::{BTreeMap, BTreeSet};

use super::{Choice, Start, caution, edits_of, foreground, ids, is_between_runs, makers, name};
use crate::changes::state::{Edit, is_within};
use crate::changes::store::Record;
use crate::changes::store::journal::{Author, Heading, Work};
use crate::changes::store::label::Label;
use crate::failure::{Result, failure};
use crate::ids::RunId;
use crate::text::{counted, visible};

#[derive(Default)]
pub struct Selection {
    /// Each entry's number. A job's entry that was not asked for may hold the person's edits, and has its id too.
    pub entries: Vec<(u64, Option<RunId>)>,
    /// The entries of later undos that were cut short.
    pub unfinished_undos: Vec<u64>,
    pub subject: String,
    pub backend: Option<String>,
    pub cautions: Vec<String>,
    /// Empty for all.
    pub paths: Vec<String>,
    /// Somebody other than the agent had a part in it.
    pub is_foreign: bool,
}

impl Choice {
    pub fn select(&self, record: &mut Record) -> Result<Selection> {
        let headings = record.journal.headings().clone();
        let is_range = self.has_later_runs || (self.session.is_some() && self.start.is_none());
        let one =
            if is_range || self.start.is_some() { self.named() } else { self.newest(record, &headings)? };
        let is_meant = |run: &Author| if is_range { self.wants(run) } else { Some(&run.id) == one };
        let is_a_run = headings.values().flat_map(foreground).any(|run| Some(&run.id) == one);
        let (mut selection, mut runs) = (Selection::default(), BTreeMap::new());
        for (number, heading) in headings.range(self.first(&headings)..) {
            let is_named = self.named().is_some_and(|id| ids(heading).any(|it| it == id));
            let is_a_jobs = is_between_runs(heading) && !heading.authors.is_empty();
            // A run shares its id with the job that it left, whose entries are then only in passing.
            let is_doubtful = is_a_jobs && (!is_named || is_a_run || self.agent.is_some());
            let is_passed_over = match self.agent {
                Some(_) => !is_named || heading.loss.is_none(),
                None => !is_range && is_a_run && matches!(heading.counts, [_, _, 0, _]),
            };
            if (!is_named && !makers(heading).any(is_meant)) || (is_doubtful && is_passed_over) {
                continue;
            }
            selection.entries.push((*number, is_doubtful.then(|| heading.id.clone())));
            selection
                .cautions
                .extend(caution(heading, is_meant).filter(|it| !selection.cautions.contains(it)));
            let is_own = !heading.authors.is_empty() && heading.authors.iter().all(|run| self.is_own(run));
            selection.is_foreign |= heading.is_recovered || !is_own;
            runs.extend(makers(heading).filter(|run| is_a_jobs || is_meant(run)).map(|run| (&run.id, run)));
        }
        if selection.entries.iter().any(|(number, _)| {
            headings.get(number).is_some_and(|it| it.authors.is_empty() && it.loss.is_none())
        }) {
            selection
                .cautions
                .push("These edits were made outside any run, so they are likely your own.".into());
        }
        if let Some(name) = self.session.as_ref().filter(|_| selection.entries.is_empty()) {
            selection
                .cautions
                .push(format!("No change that is recorded here belongs to the session `{}`.", visible(name)));
        }
        let began = match &self.start {
            Some(Start::Idle(_, time)) => Some(*time),
            _ => selection.entries.first().and_then(|(number, _)| Some(headings.get(number)?.time)),
        };
        let Label { trimmed_until, trimmed_runs, .. } = &record.label;
        if (is_range && began.is_some() && began <= *trimmed_until)
            || trimmed_runs.iter().any(|run| runs.contains_key(run))
        {
            selection.cautions.push("Some of these changes are no longer kept, and stay as they are.".into());
        }
        let later = headings.range(selection.entries.first().map_or(u64::MAX, |entry| entry.0)..);
        selection.unfinished_undos =
            later.filter(|(_, heading)| is_unfinished_undo(heading)).map(|it| *it.0).collect();
        selection.subject = match (runs.first_key_value(), one) {
            (Some((_, run)), _) if runs.len() == 1 => name(run),
            (Some(_), _) => counted(runs.len() as u64, "run"),
            (None, Some(id)) if selection.entries.is_empty() => format!("{id:.8}"),
            (None, Some(id)) => {
                let name =
                    headings.values().find(|heading| heading.id == *id).and_then(|it| it.loss.as_deref());
                format!("{id:.8} {}", name.unwrap_or("(edited outside)"))
            }
            (None, None) => String::new(),
        };
        selection.backend = runs.values().find_map(|run| run.backend.clone());
        selection.paths = self.meant_paths(record, selection.entries.iter().map(|entry| entry.0))?;
        if !selection.paths.is_empty() {
            selection.subject.insert_str(0, "part of ");
        }
        Ok(selection)
    }

    fn wants(&self, run: &Author) -> bool {
        self.admits(run) && self.is_own(run)
    }

    /// The last run that changed any of the paths. A job counts only if it destroyed work, or no run changed anything.
    fn newest<'a>(&self, record: &Record, headings: &'a BTreeMap<u64, Heading>) -> Result<Option<&'a RunId>> {
        let has_any = |edits: Vec<Edit>| self.paths.iter().flatten().any(|path| has_path(&edits, path));
        let candidates = || {
            headings.iter().rev().filter_map(|(number, heading)| {
                let run = makers(heading).find(|run| self.wants(run))?;
                (self.paths.is_empty() || edits_of(record, *number).is_ok_and(has_any))
                    .then_some((heading, run))
            })
        };
        let is_cut_short = |(heading, _): &(&Heading, &Author)| is_unfinished_undo(heading);
        let is_notable = |(heading, _): &(&Heading, _)| {
            !is_between_runs(heading) || (heading.loss.is_some() && self.agent.is_none())
        };
        let last =
            candidates().filter(|it| !is_cut_short(it)).find(is_notable).or_else(|| candidates().next());
        let last = last.map(|(_, run)| &run.id);
        // To ask again is to finish it, and must not take back the part that was done.
        match candidates().find(is_notable).filter(is_cut_short) {
            Some((_, undo))
                if !last.is_some_and(|id| undo.command.starts_with(&format!("undo {id:.8} "))) =>
            {
                Err(failure!(
                    "The last undo, {}, was cut short. To finish it, name the same changes again; to take it back, name it.",
                    name(undo)
                ))
            }
            _ => Ok(last),
        }
    }

    fn meant_paths(&self, record: &Record, entries: impl Iterator<Item = u64>) -> Result<Vec<String>> {
        let mut touched = BTreeSet::new();
        for number in entries.take_while(|_| !self.paths.is_empty()) {
            let edits = edits_of(record, number)?;
            touched.extend(self.paths.iter().flatten().filter(|path| has_path(&edits, path)));
        }
        let meant = |meanings: &Vec<String>| {
            let typed = meanings.last().map_or("", String::as_str);
            meanings.iter().find(|path| touched.contains(path)).cloned().ok_or_else(|| {
                failure!(
                    "`{}` is not among those changes. `hermes-sandbox changes ID` lists a change's paths.",
                    visible(typed)
                )
            })
        };
        self.paths.iter().map(meant).collect()
    }
}

fn is_unfinished_undo(heading: &Heading) -> bool {
    heading.is_recovered && heading.authors.iter().any(|run| run.work == Work::Undo)
}

fn has_path(edits: &[Edit], path: &str) -> bool {
    edits.iter().any(|edit| is_within(&edit.path, path))
}

impl Selection {
    pub fn covers(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|folder| is_within(path, folder))
    }
}
