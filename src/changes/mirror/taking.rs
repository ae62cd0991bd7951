//! Takes a report in: its changes go in the project and in the record, and its news to the runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead};
use std::sync::{Arc, Mutex};

use super::arrival::{Arrival, Arrived};
use super::guests::Guests;
use super::notices::{self, Kept};
use super::original::Original;
use crate::changes::Recorders;
use crate::changes::recorder::{Displaced, Guest, Recorder};
use crate::changes::state::Kind;
use crate::failure::{Result, failed_to};
use crate::helper::mirror::Times;
use crate::helper::mirror::content::now;
use crate::helper::mirror::wire::{Change, Heading, Reader, Version};
use crate::provider_api::Context;
use crate::state::locked;

const MOST_STAYED: usize = 1000;
const LONGEST_STAYED: usize = 4096;

/// Absent where the project is not recorded.
pub type Keeper = Option<Arc<Recorders>>;

pub struct Taking<'a> {
    pub guests: &'a Guests,
    pub stayed: &'a Mutex<BTreeSet<String>>,
    pub keeper: &'a Keeper,
    pub context: &'a Context,
    /// No run is waiting for its last changes.
    pub may_wait: bool,
}

#[derive(Default)]
pub struct Taken {
    /// Some change must be asked for again.
    pub is_incomplete: bool,
    /// The host's version of some path stays, and the sandbox has yet to get it.
    pub is_overruled: bool,
}

impl Taking<'_> {
    /// `is_first`: of its epoch. The sides are in step again if it succeeds.
    pub fn take(
        &self,
        original: &mut Original,
        heading: Heading,
        items: impl BufRead,
        is_first: bool,
    ) -> Result<Taken> {
        self.note_stayed(original, heading.stayed, is_first);
        let project = original.side.root.clone();
        let mut report = Reader::new(items).map_err(failed_to("bring changes into", &project))?;
        // New rules, which an arrival may find, put the sides out of step too.
        original.is_in_step = true;
        let taken = match report.is_empty() && !is_first {
            true => Ok(Taken::default()),
            false => tokio::task::block_in_place(|| {
                let was_filled = original.side.has_had_files();
                let first = original.read_base(&mut report, is_first)?;
                if was_filled && original.side.base.is_empty() && heading.is_empty {
                    self.tell(vec![notices::EMPTIED.into()]);
                }
                first.map_or(Ok(Taken::default()), |first| self.bring_home(original, first, &mut report))
            }),
        };
        original.is_in_step &= taken.is_ok();
        taken.map_err(failed_to("bring changes into", &project))
    }

    fn note_stayed(&self, original: &mut Original, mut stayed: Vec<(String, i64)>, is_first: bool) {
        let since = original.opening.stayed_until;
        stayed.retain(|(path, changed)| *changed > since && path.len() < LONGEST_STAYED);
        stayed.truncate(MOST_STAYED);
        let Some(newest) = stayed.iter().map(|(_, changed)| *changed).max() else { return };
        original.opening.stayed_until = newest;
        let paths = || stayed.iter().map(|(path, _)| path.clone());
        if since > 0 || !is_first {
            self.guests
                .tell(|news| news.left_behind.extend(paths().take(MOST_STAYED - news.left_behind.len())));
        }
        let mut known = locked(self.stayed);
        let room = MOST_STAYED - known.len();
        known.extend(paths().take(room));
    }

    fn tell(&self, notices: Vec<String>) {
        if !self.guests.tell(|news| news.notices.extend(notices.clone())) {
            notices.into_iter().for_each(|text| self.context.person.notice(text));
        }
    }

    fn bring_home(
        &self,
        original: &mut Original,
        first: Change,
        report: &mut Reader<impl BufRead>,
    ) -> io::Result<Taken> {
        let (mut guests, began): (Vec<Guest>, Vec<i64>) =
            locked(self.guests).iter().map(|stay| (stay.guest.clone(), stay.began)).unzip();
        let (project, aside) = (original.side.root.clone(), self.context.places.host.join("set-aside"));
        let (has_guests, mut arrived) = (!guests.is_empty(), Arrived::default());
        let mut first = Some(first);
        let mut take_all = |arrived: &mut Arrived| {
            let times = Times {
                now: now(),
                kept_before: began.iter().copied().min().unwrap_or_else(now) - CLOCK_ERROR,
            };
            let arrival = Arrival {
                original,
                takes_deletions: has_guests,
                may_wait: has_guests && self.may_wait,
                times,
                aside: &aside,
                arrived,
            };
            first.take().map_or(Ok(()), |first| arrival.take_all(first, report))
        };
        let (mut result, mut change) = (Ok(()), None);
        let record = |recorders: &Arc<Recorders>| {
            recorders.with_first_copy(&project, |recorder| {
                let recorded;
                (result, recorded) = recorder.record_for(&mut guests, || take_all(&mut arrived));
                change = keep_in_record(recorder, &arrived);
                recorded
            })
        };
        let unrecorded = self.keeper.as_ref().map(record).and_then(Result::err);
        // Where the recorder could not start, nothing has been taken yet.
        result = result.and_then(|()| take_all(&mut arrived));

        for stay in locked(self.guests).iter_mut() {
            // A run may have become a job meanwhile.
            stay.guest =
                guests.iter().find(|it| it.author == stay.guest.author).unwrap_or(&stay.guest).clone();
            stay.is_recorded &= unrecorded.is_none();
        }
        let commits = notices::commits(&arrived);
        let kept = change.map_or_else(|| keep_in_files(&mut arrived), Kept::InRecord);
        let mut told = notices::of(&arrived, &kept, !has_guests);
        told.extend(commits);
        told.extend(
            unrecorded
                .map(|reason| format!("These changes are not recorded, and cannot be undone. {reason}")),
        );
        self.guests.tell(|news| news.conflicts.extend(arrived.overruled().cloned()));
        self.tell(told);
        let is_overruled = original.taken.len() > arrived.count;
        result.map(|()| Taken { is_incomplete: arrived.is_incomplete, is_overruled })
    }
}

/// How far a sandbox's clock may be behind ours, in nanoseconds, before a run's new files seem old.
const CLOCK_ERROR: i64 = 2_000_000_000;

fn keep_in_record(recorder: &mut Recorder, arrived: &Arrived) -> Option<crate::ids::RunId> {
    arrived.displaced.first()?;
    recorder.keep_displaced(arrived.displaced.iter().map(|(path, version, file)| {
        let (kind, mode) = if let Version::File { mode, .. } = version {
            (Kind::File, mode & 0o777)
        } else {
            (Kind::Link, 0o777)
        };
        Some(Displaced { path, kind, mode, content: File::open(file).ok()? })
    }))
}

fn keep_in_files(arrived: &mut Arrived) -> Kept {
    let kept = arrived.displaced.drain(..).filter_map(|(path, _, file)| Some((path, file.keep().ok()?)));
    let files = Vec::from_iter(kept.map(|(path, file)| format!("{path} as {}", file.display())));
    if files.is_empty() { Kept::Nowhere } else { Kept::InFiles(files) }
}
