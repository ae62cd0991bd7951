//! Keeps all records within their age and their cap: old entries go first, then whole projects that are idle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Recorders;
use super::store::Record;
use super::store::label::Label;

/// What is younger goes only when nothing else is left.
const RECENT: Duration = Duration::from_secs(86_400);

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

impl Recorders {
    /// `asker` is a project that is about to store `wanted` bytes, and is never removed. Hold no recorder.
    pub fn tidy(self: &Arc<Self>, asker: &Path, wanted: u64) {
        let mut tidied_to = crate::state::locked(&self.tidied_to);
        let (quota, limits) = (&self.quota, self.quota.limits());
        let idle = || Label::all(&quota.folder).into_iter().rev().filter(|(label, _)| label.project != asker);
        idle()
            .filter(|(_, used)| age(*used) > limits.age)
            .for_each(|(label, _)| drop(self.remove(&label.project)));
        // They go in batches, as each time reads all of a record's entries.
        let expired = self.entries_older_than(limits.age, true);
        if expired.first().is_some_and(|(time, ..)| age(*time) > limits.age + limits.age / 16) {
            self.drop_entries(&expired, false);
        }

        let wanted = wanted.min(limits.bytes / 2);
        let is_crowded = |spare: u64| quota.used() + spare > limits.bytes / 4 * 3;
        if is_crowded(wanted) && (wanted > 0 || quota.used().abs_diff(*tidied_to) > limits.bytes / 32) {
            let is_crowded = || is_crowded(wanted.max(limits.bytes / 8));
            // Content can be unnamed with no entry dropped: each `git status` leaves an index behind.
            let _ = self.with(asker, |recorder| Ok(recorder.record.trim(&[], false)));
            for least_age in [RECENT, Duration::ZERO] {
                let entries = self.entries_older_than(least_age, least_age == RECENT);
                for oldest in entries.chunks(entries.len().div_ceil(4).max(1)).take_while(|_| is_crowded()) {
                    self.drop_entries(oldest, least_age.is_zero());
                }
                // A project that is in use today goes only to make room for a whole other one.
                let may_go = |used| age(used) > RECENT || (least_age.is_zero() && wanted > 0);
                for (label, _) in idle().filter(|(_, used)| may_go(*used)).take_while(|_| is_crowded()) {
                    let _ = self.remove(&label.project);
                }
            }
            *tidied_to = quota.used();
        }
    }

    /// Whether [`Self::tidy`] has room to make.
    pub fn is_crowded(&self) -> bool {
        self.quota.used() > self.quota.limits().bytes / 4 * 3
    }

    /// Oldest first. Unless `with_newest`, each project's newest is spared.
    fn entries_older_than(&self, least: Duration, with_newest: bool) -> Vec<(SystemTime, PathBuf, u64)> {
        let mut entries = Vec::new();
        for (Label { project, .. }, _) in Label::all(&self.quota.folder) {
            let Ok(journal) = Record::journal_of(&self.quota, &project) else { continue };
            let mut numbers = journal.numbers();
            numbers.pop_if(|_| !with_newest);
            let dated = numbers.into_iter().map(|number| (journal.time(number), project.clone(), number));
            entries.extend(dated.take_while(|(time, ..)| age(*time) >= least));
        }
        entries.sort();
        entries
    }

    fn drop_entries(self: &Arc<Self>, entries: &[(SystemTime, PathBuf, u64)], thoroughly: bool) {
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
