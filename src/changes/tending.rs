//! A thread for each open recorder, for all that need not be on a run's path.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::recorder::Recorder;
use super::{Recorders, Slot};
use crate::state::locked;

/// Events are read in batches, so that a busy run is not slowed by our waking.
const PAUSE: Duration = Duration::from_millis(50);
/// With no run and no event for this long, the project is quiet.
const QUIET: Duration = Duration::from_secs(2);
/// After this long it is walked once, for the writes that raise no event.
const IDLE: Duration = Duration::from_secs(60);
/// After this long its memory and its watches are given back.
pub const ABANDONED: Duration = Duration::from_secs(900);
/// Fewer of the person's edits than this wait for the next cut, so that each save is not a change of its own.
const LARGE_BACKLOG: usize = 50;
/// So many paths make a new checkpoint worth its cost.
const LARGE_DRIFT: usize = 1000;

struct Tender {
    recorders: Arc<Recorders>,
    slot: Arc<Slot>,
    project: PathBuf,
    last_event: Instant,
    settled_at: Option<Instant>,
    walked_at: Instant,
    /// A job that keeps a log gets an entry no more often than each [`IDLE`].
    recorded_at: Option<Instant>,
}

/// It ends when the recorder is closed, which drops `is_open`.
pub fn start(recorders: Arc<Recorders>, slot: Arc<Slot>, recorder: &Recorder, is_open: Weak<()>) {
    let (project, queue, now) = (recorder.project().into(), recorder.watcher.queue.clone(), Instant::now());
    let mut tender = Tender {
        recorders,
        slot,
        project,
        last_event: now,
        settled_at: None,
        walked_at: now,
        recorded_at: None,
    };
    let tend = move || {
        let mut wait = Some(QUIET / 2);
        while let Some(time) = wait {
            wait_for_events(queue.as_deref(), time);
            wait = is_open.upgrade().and_then(|_| tender.turn());
        }
    };
    if let Err(error) = std::thread::Builder::new().name("recorder".into()).spawn(tend) {
        tracing::warn!("Could not start a recorder's thread: {error}");
    }
}

fn wait_for_events(queue: Option<&OwnedFd>, time: Duration) {
    let mut watched = Vec::from_iter(queue.map(|queue| PollFd::new(queue, PollFlags::IN)));
    let _ = poll(&mut watched, Timespec::try_from(time).ok().as_ref());
    // A waiting run gets the recorder meanwhile.
    std::thread::sleep(if time.is_zero() { Duration::from_millis(1) } else { PAUSE });
}

impl Tender {
    /// Gives the time to its next turn, or `None` once the recorder is closed.
    fn turn(&mut self) -> Option<Duration> {
        let (recorders, slot) = (self.recorders.clone(), self.slot.clone());
        let mut open = locked(&slot.recorder);
        let recorder = &mut open.as_mut()?.0;
        if recorder.watcher.drain() {
            self.last_event = Instant::now();
        }
        if recorder.unstored.is_waiting() {
            recorder.unstored.store_slice(&mut recorder.record);
            self.last_event = Instant::now();
            return Some(Duration::ZERO);
        }
        recorder.record.secure_index();
        let (unused, active_at) = (recorder.used_at.elapsed(), recorder.used_at.max(self.last_event));
        if recorder.has_runs() {
            recorder.announce();
        } else if unused > ABANDONED {
            open.take()?.0.close(false);
            crate::memory::note_work_ended();
            return None;
        }
        let wait = if recorder.has_runs() || active_at.elapsed() < QUIET * 2 { QUIET / 2 } else { IDLE / 6 };
        let is_walk_due = unused > IDLE && self.walked_at < recorder.used_at;
        if recorder.has_foreground_runs()
            || active_at.elapsed() < QUIET
            || (self.settled_at > Some(active_at) && !is_walk_due)
        {
            return Some(wait);
        }

        // A project that the person has moved keeps its record, to be known again at its new place.
        let entries = recorder.record.journal.next;
        let is_jobs_turn = recorder.has_runs() && self.recorded_at.is_none_or(|time| time.elapsed() > IDLE);
        if recorder.record.has_baseline && (recorder.has_runs() || self.project.exists()) {
            if is_walk_due {
                let _ = recorder.walk();
            } else if is_jobs_turn || recorder.watcher.backlog() > LARGE_BACKLOG {
                let _ = recorder.cut();
            }
        }
        if !recorder.has_runs() {
            recorder.unstored.let_go();
        }
        let (unsynced, has_news) = (recorder.record.unsynced(), recorder.record.journal.next != entries);
        drop(open);
        if has_news {
            self.recorded_at = Some(Instant::now());
            (recorders.on_change)(&self.project);
        }
        self.settled_at = Some(Instant::now());
        self.walked_at = if is_walk_due { Instant::now() } else { self.walked_at };
        if unsynced.sync().is_ok() {
            let mut open = locked(&slot.recorder);
            let record = &mut open.as_mut()?.0.record;
            record.note_synced(&unsynced);
            if record.has_baseline && record.drift > LARGE_DRIFT {
                let _ = record.write_checkpoint(true);
                record.index.repack();
                crate::memory::note_work_ended();
            }
        }
        if !unsynced.is_empty() || is_walk_due {
            recorders.tidy(&self.project, 0);
        }
        Some(wait)
    }
}
