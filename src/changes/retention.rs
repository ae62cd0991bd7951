//! Keeps all records within their age and their cap: old entries go first, then whole projects that are idle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Recorders;
use super::store::Record;
use super::store::journal::{Journal, Work};
use super::store::label::Label;
use super::store::quota::{CROWDED, FIRST_COPIES, ROOMY};
use crate::state::locked;

/// What is younger goes only when there is no other way to make room.
const RECENT: Duration = Duration::from_secs(86_400);
/// Even then, each project keeps this many of the changes that destroyed work, and its last run's.
const SPARED_LOSSES: usize = 3;
/// In sixteenths of the cap: the most room that is made for a first copy, at other projects' cost.
const MOST_WANTED: u64 = 6;

/// When it was made, its project and its number.
type Entry = (SystemTime, PathBuf, u64);

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

impl Recorders {
    /// `asker` is never removed, and is about to take a first copy of `wanted` bytes. Hold no recorder.
    pub fn tidy(self: &Arc<Self>, asker: &Path, wanted: u64) {
        let mut tidied_to = locked(&self.tidied_to);
        let (quota, lifetime) = (&self.quota, self.quota.limits().age);
        let others =
            || Label::all(&quota.folder).into_iter().rev().filter(|(label, _)| label.project != asker);
        others()
            .filter(|(_, used)| age(*used) > lifetime)
            .for_each(|(label, _)| drop(self.remove(&label.project)));
        // They go in batches, as each time reads all of a record's entries.
        let expired = self.entries(|journal| older_than(journal, lifetime));
        if expired.first().is_some_and(|(time, ..)| age(*time) > lifetime + lifetime / 16) {
            self.drop_entries(&expired, false);
        }

        let is_for_first_copy = !quota.is_slight(wanted);
        let goal = if is_for_first_copy {
            quota.share(FIRST_COPIES) - wanted.min(quota.share(MOST_WANTED))
        } else if self.is_crowded() && !quota.is_slight(quota.used().abs_diff(*tidied_to)) {
            quota.share(ROOMY)
        } else {
            return;
        };
        let is_over = || quota.used() > goal;
        if is_over() {
            // Content can be unnamed with no entry dropped: each `git status` leaves an index behind.
            let _ = self.with(asker, |recorder| Ok(recorder.record.trim(&[], false)));
        }
        let drop_oldest = |choose: fn(&mut Journal) -> Vec<u64>, thoroughly| {
            let entries = if is_over() { self.entries(choose) } else { Vec::new() };
            let batches = entries.chunks(entries.len().div_ceil(4).max(1));
            batches.take_while(|_| is_over()).for_each(|oldest| self.drop_entries(oldest, thoroughly));
        };
        let crowding = || others().take_while(|_| is_over());
        drop_oldest(|journal| older_than(journal, RECENT), false);
        crowding()
            .filter(|(_, used)| age(*used) > RECENT)
            .for_each(|(label, _)| drop(self.remove(&label.project)));
        // Two large projects must not displace each other at every run.
        let displaced_at = self.with(asker, |recorder| Ok(recorder.record.label.displaced_at)).ok().flatten();
        if is_for_first_copy
            && displaced_at.is_none_or(|time| jiff::Timestamp::now().duration_since(time).as_hours() > 0)
        {
            crowding()
                .for_each(|(label, _)| drop(self.with(&label.project, |recorder| Ok(recorder.make_way()))));
        }
        drop_oldest(|journal| unspared(journal, SPARED_LOSSES), true);
        // Otherwise nothing that comes next could be undone.
        if quota.used() > quota.limits().bytes {
            drop_oldest(|journal| unspared(journal, 0), true);
        }
        *tidied_to = quota.used();
    }

    /// Whether [`Self::tidy`] has room to make.
    pub fn is_crowded(&self) -> bool {
        self.quota.used() > self.quota.share(CROWDED)
    }

    /// Those that `choose` takes from each project, oldest first.
    fn entries(&self, choose: impl Fn(&mut Journal) -> Vec<u64>) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (Label { project, .. }, _) in Label::all(&self.quota.folder) {
            let Ok(mut journal) = Record::journal_of(&self.quota, &project) else { continue };
            entries
                .extend(choose(&mut journal).into_iter().map(|it| (journal.time(it), project.clone(), it)));
        }
        entries.sort();
        entries
    }

    fn drop_entries(self: &Arc<Self>, entries: &[Entry], thoroughly: bool) {
        let mut by_project: BTreeMap<&Path, Vec<u64>> = BTreeMap::new();
        entries.iter().for_each(|(_, project, number)| by_project.entry(project).or_default().push(*number));
        for (project, numbers) in by_project {
            let trimmed = self.with(project, |recorder| Ok(recorder.record.trim(&numbers, thoroughly)));
            if let Ok(Err(error)) = trimmed {
                tracing::warn!("Could not tidy the record of {}: {error}", project.display());
            }
        }
    }
}

fn older_than(journal: &Journal, least: Duration) -> Vec<u64> {
    journal.numbers().into_iter().take_while(|number| age(journal.time(*number)) >= least).collect()
}

fn unspared(journal: &mut Journal, losses: usize) -> Vec<u64> {
    let headings = journal.headings();
    let last_run =
        headings.values().rev().flat_map(|heading| &heading.authors).find(|run| run.work != Work::Job);
    let destructive = headings.values().rev().filter(|heading| heading.loss.is_some()).take(losses);
    let spared: Vec<_> = destructive.flat_map(|heading| &heading.authors).chain(last_run).collect();
    let others = headings.iter().filter(|(_, heading)| {
        !heading
            .authors
            .iter()
            .any(|run| spared.contains(&run) && (run.work != Work::Job || heading.loss.is_some()))
    });
    others.map(|(number, _)| *number).collect()
}
