//! The recorder: what each run changes in its project, and the way back. docs/undo.md has the rules and the format.
//!
//! It watches a project, and keeps an index of it and a copy of its content in our own state. It never runs git, and
//! only an undo and a mirror write in the project.

mod capture;
pub mod diff;
mod edits;
pub mod forget;
mod git;
pub mod history;
pub mod instructions;
mod loss;
pub mod mirror;
pub mod outlook;
mod planted;
mod privacy;
mod recorder;
mod recording;
mod retention;
mod store;
mod tending;
#[cfg(test)]
mod tests;
mod undo;
mod unstored;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use edits::listed;
pub use recorder::{Recorder, Summary};
pub use recording::{BASELINE, Recording, Waiting};
pub use store::journal::{Author, Work};
pub use store::quota::Limits;
pub use undo::Undo;

use self::store::Record;
use self::store::label::{Label, folder_of, identity_of};
use self::store::quota::Quota;
use crate::failure::{OrFail, Result, bail, failed_to};
use crate::helper::tracking::{index, state, survey, tree, watch};
use crate::ids::RunId;
use crate::state::locked;

/// With more entries than this, a project is slow enough to open that its recorder keeps the daemon running.
const SLOW_TO_OPEN: usize = 5000;

/// Each open recorder takes one of the user's inotify instances, of which there may be only 128.
const MOST_IDLE: usize = 12;

impl Default for Limits {
    fn default() -> Self {
        Self { age: Duration::from_secs(7 * 86_400), bytes: 2048 << 20 }
    }
}

/// Every project's recorder.
pub struct Recorders {
    quota: Arc<Quota>,
    slots: Mutex<HashMap<PathBuf, Arc<Slot>>>,
    is_closed: AtomicBool,
    /// What the records held after room was last made.
    tidied_to: Mutex<u64>,
    /// Told of each project whose entries have changed.
    on_change: Box<dyn Fn(&Path) + Send + Sync>,
}

/// A project's recorder while it is open, with what keeps its thread running.
#[derive(Default)]
struct Slot {
    recorder: Mutex<Option<(Recorder, Arc<()>)>>,
}

impl Recorders {
    pub fn new(folder: PathBuf, on_change: impl Fn(&Path) + Send + Sync + 'static) -> Arc<Self> {
        let (quota, on_change) = (Arc::new(Quota::new(folder, Limits::default())), Box::new(on_change));
        let (slots, is_closed, tidied_to) = Default::default();
        Arc::new(Self { quota, slots, is_closed, tidied_to, on_change })
    }

    pub fn set_limits(&self, limits: Limits) {
        self.quota.set_limits(limits);
    }

    fn slot(&self, project: &Path) -> Arc<Slot> {
        locked(&self.slots).entry(project.into()).or_default().clone()
    }

    /// It blocks, and opens the project's record if need be.
    pub fn with<T>(
        self: &Arc<Self>,
        project: &Path,
        work: impl FnOnce(&mut Recorder) -> Result<T>,
    ) -> Result<T> {
        let slot = self.slot(project);
        let mut open = locked(&slot.recorder);
        let (recorder, _) = match &mut *open {
            Some(open) => open,
            None if self.is_closed.load(Ordering::Relaxed) => {
                bail!(Unavailable, "The daemon is stopping. Try again.")
            }
            None => {
                self.follow_move(project);
                self.close_the_least_used();
                let (recorder, is_open) = (Recorder::open(project, self.quota.clone())?, Arc::new(()));
                tending::start(self.clone(), slot.clone(), &recorder, Arc::downgrade(&is_open));
                open.insert((recorder, is_open))
            }
        };
        let entries = recorder.record.journal.next;
        let result = work(recorder);
        if recorder.record.journal.next != entries {
            (self.on_change)(project);
        }
        result
    }

    /// As [`Self::with`], on a thread that may block.
    pub async fn visit<T: Send + 'static>(
        self: &Arc<Self>,
        project: &Path,
        work: impl FnOnce(&mut Recorder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (recorders, project) = (self.clone(), project.to_owned());
        off_thread(move || recorders.with(&project, work)).await
    }

    /// `None` unless the recorder is open and nobody has it.
    fn if_free<T>(&self, project: &Path, work: impl FnOnce(&mut Recorder) -> Option<T>) -> Option<T> {
        work(&mut self.slot(project).recorder.try_lock().ok()?.as_mut()?.0)
    }

    fn close_the_least_used(&self) {
        let slots: Vec<_> = locked(&self.slots).values().cloned().collect();
        let mut open: Vec<_> = slots.iter().flat_map(|slot| slot.recorder.try_lock()).collect();
        open.retain(|open| open.as_ref().is_some_and(|(recorder, _)| !recorder.has_runs()));
        open.sort_by_key(|open| open.as_ref().map(|(recorder, _)| recorder.used_at));
        open.truncate(open.len().saturating_sub(MOST_IDLE));
        open.iter_mut().filter_map(|open| open.take()).for_each(|(recorder, _)| recorder.close(false));
    }

    /// The project whose record belongs to this folder, which the person has moved.
    fn moved_from(&self, project: &Path) -> Option<PathBuf> {
        let identity = identity_of(project).filter(|_| !folder_of(&self.quota.folder, project).exists())?;
        let mut labels = Label::all(&self.quota.folder).into_iter().map(|(label, _)| label);
        Some(
            labels
                .find(|it| it.identity == Some(identity) && identity_of(&it.project) != it.identity)?
                .project,
        )
    }

    fn follow_move(&self, project: &Path) {
        let Some(old) = self.moved_from(project) else { return };
        let slot = self.slot(&old);
        let Ok(mut open) = slot.recorder.try_lock() else { return };
        if open.as_ref().is_none_or(|(recorder, _)| !recorder.has_runs()) {
            open.take().into_iter().for_each(|(recorder, _)| recorder.close(false));
            let _ =
                std::fs::rename(folder_of(&self.quota.folder, &old), folder_of(&self.quota.folder, project));
        }
    }

    /// Those that have a record, the last used first.
    pub fn projects(&self) -> Vec<PathBuf> {
        Label::all(&self.quota.folder).into_iter().map(|(label, _)| label.project).collect()
    }

    pub fn has_record(&self, project: &Path) -> bool {
        folder_of(&self.quota.folder, project).exists() || self.moved_from(project).is_some()
    }

    /// The ids in the project's record that start so. It blocks, and opens no record.
    pub fn ids_starting(&self, project: &Path, start: &str) -> BTreeSet<RunId> {
        let moved_from = self.moved_from(project);
        let project = moved_from.as_deref().unwrap_or(project);
        let slot = self.slot(project);
        let (mut open, mut closed) = (locked(&slot.recorder), None);
        let journal = match &mut *open {
            Some((recorder, _)) => Some(&mut recorder.record.journal),
            None => Record::journal_of(&self.quota, project).ok().map(|journal| closed.insert(journal)),
        };
        let headings = journal.into_iter().flat_map(|journal| journal.headings().values());
        headings.flat_map(history::ids).filter(|id| id.starts_with(start)).cloned().collect()
    }

    /// Removes all of a project's record. It blocks.
    pub fn remove(&self, project: &Path) -> Result<()> {
        let slot = self.slot(project);
        let mut open = locked(&slot.recorder);
        if open.as_ref().is_some_and(|(recorder, _)| recorder.has_runs()) {
            bail!("A run or a job is under way in {}. Try again when it has ended.", project.display());
        }
        *open = None;
        let folder = folder_of(&self.quota.folder, project);
        let removed = Label::remove_record(&folder).map_err(failed_to("remove", &folder));
        self.quota.measure_again();
        (self.on_change)(project);
        removed
    }

    /// Whether a recorder is worth keeping the daemon for.
    pub fn has_something_to_hold(&self) -> bool {
        let is_held = |slot: &Arc<Slot>| {
            let is_large = |(recorder, _): &(Recorder, _)| {
                recorder.record.index.len() > SLOW_TO_OPEN && recorder.project().exists()
            };
            slot.recorder.try_lock().map_or(true, |open| open.as_ref().is_some_and(is_large))
        };
        locked(&self.slots).values().any(is_held)
    }

    /// Saves every record, and lets go of it. It blocks.
    pub fn close(&self, is_handed_over: bool) {
        self.is_closed.store(true, Ordering::Relaxed);
        let slots: Vec<_> = locked(&self.slots).values().cloned().collect();
        for slot in slots {
            locked(&slot.recorder)
                .take()
                .into_iter()
                .for_each(|(recorder, _)| recorder.close(is_handed_over));
        }
    }
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.or_fail("work on the record of changes")?
}
