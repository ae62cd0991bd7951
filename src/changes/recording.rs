//! A run's time with the recorder. Where nothing has changed, neither its start nor its end leaves the caller's thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Recorders;
use super::recorder::{Recorder, Summary};
use super::store::journal::Author;
use crate::failure::{Result, failure};
use crate::ids::RunId;
use crate::provider_api::Progress;

pub const BASELINE: &str = "Copying the project, for undo";
/// A run waits until this many files or bytes are stored, the smallest first, and then no longer than `PATIENCE`.
const ORDINARY_FILES: usize = 20_000;
const ORDINARY_BYTES: u64 = 512 << 20;
const PATIENCE: Duration = Duration::from_secs(2);
/// A shorter wait needs no progress bar.
const NOTICEABLE: Duration = Duration::from_millis(300);

/// Dropping it ends it.
pub struct Recording {
    recorders: Arc<Recorders>,
    project: PathBuf,
    /// Absent once it has ended, and for a step of another run.
    run: Option<RunId>,
    /// Some files had no copy yet when it began.
    pub is_early: bool,
}

/// How a run waits for the first copy of its project.
pub struct Waiting<'a> {
    pub to_the_end: bool,
    pub stop: &'a CancellationToken,
    pub show: &'a (dyn Fn(Progress) + Sync),
}

/// Calls `show` again and again, once the wait is noticeable. It never ends.
pub(super) async fn show_while_waiting<T>(show: impl Fn()) -> T {
    tokio::time::sleep(NOTICEABLE).await;
    loop {
        show();
        tokio::time::sleep(NOTICEABLE / 3).await;
    }
}

impl Recorders {
    /// Brings the record up to date, and waits for its first copy.
    pub async fn prepare(self: &Arc<Self>, project: &Path, waiting: &Waiting<'_>) -> Result<()> {
        let (progress, shown) = watch::channel((0, None));
        let (recorders, own, to_the_end, stop) =
            (self.clone(), project.to_owned(), waiting.to_the_end, waiting.stop.clone());
        let working = super::off_thread(move || {
            let (began, project) = (Instant::now(), &own);
            let wanted = recorders.with(project, |recorder| {
                recorder.cut()?;
                if recorder.unstored.has_found_room(&recorder.record) {
                    recorder.unstored.try_again(&mut recorder.record);
                }
                Ok((recorder.unstored.waiting_bytes(), recorder.unstored.done == (0, 0)))
            })?;
            if let (bytes @ 1.., true) = wanted {
                recorders.tidy(project, bytes);
            }
            let store_slice = |recorder: &mut Recorder| {
                let Recorder { unstored, record, .. } = recorder;
                let is_ordinary = unstored.done.0 < ORDINARY_FILES && unstored.done.1 < ORDINARY_BYTES;
                let waits = to_the_end || is_ordinary || began.elapsed() < PATIENCE;
                let goes_on = waits && unstored.is_waiting();
                if goes_on {
                    progress
                        .send_replace((unstored.done.1, Some(unstored.done.1 + unstored.waiting_bytes())));
                    unstored.store_slice(record);
                }
                Ok(goes_on)
            };
            while !stop.is_cancelled() && recorders.with(project, store_slice)? {}
            Ok(())
        });
        let showing = show_while_waiting(|| {
            let (done, total) = *shown.borrow();
            (waiting.show)(Progress { step: BASELINE.into(), done, total });
        });
        tokio::select! {
            prepared = working => prepared,
            never = showing => never,
            () = waiting.stop.cancelled() => Err(failure!("Interrupted.")),
        }
    }

    /// Does `work` straight after a cut, and once all of the first copy is taken. It blocks.
    pub(super) fn with_first_copy(
        self: &Arc<Self>,
        project: &Path,
        work: impl FnOnce(&mut Recorder) -> Result<()>,
    ) -> Result<()> {
        let wanted =
            self.with(project, |recorder| recorder.cut().map(|()| recorder.unstored.waiting_bytes()))?;
        if wanted > 0 {
            self.tidy(project, wanted);
        }
        let done = self.with(project, |recorder| {
            while recorder.unstored.is_waiting() {
                recorder.unstored.store_slice(&mut recorder.record);
            }
            recorder.catch_up().and_then(|()| work(recorder))
        });
        if self.is_crowded() {
            self.tidy(project, 0);
        }
        done
    }

    /// `is_step`: an agent's own step, which is part of any run that the agent has under way.
    pub async fn begin(
        self: &Arc<Self>,
        project: &Path,
        author: Author,
        is_step: bool,
        waiting: &Waiting<'_>,
    ) -> Result<Recording> {
        let (recorders, own) = (self.clone(), project.to_owned());
        let begin = move |recorder: &mut Recorder, author: &Author| {
            let run = (!is_step || !recorder.is_serving(author)).then(|| author.id.clone());
            run.iter().for_each(|_| recorder.begin(author.clone()));
            Recording {
                recorders: recorders.clone(),
                project: own.clone(),
                run,
                is_early: recorder.unstored.is_waiting(),
            }
        };
        let as_step =
            |recorder: &mut Recorder| recorder.is_serving(&author).then(|| begin(recorder, &author));
        match is_step.then(|| self.if_free(project, as_step)).flatten() {
            Some(recording) => Ok(recording),
            None => self.when_ready(project, waiting, move |recorder| begin(recorder, &author)).await,
        }
    }

    /// Does `work` straight after a cut, and once the first copy is far enough.
    pub async fn when_ready<T: Send + 'static>(
        self: &Arc<Self>,
        project: &Path,
        waiting: &Waiting<'_>,
        work: impl FnOnce(&mut Recorder) -> T + Send + 'static,
    ) -> Result<T> {
        if let Ok(mut open) = self.slot(project).recorder.try_lock()
            && let Some((recorder, _)) = open.as_mut()
            && recorder.is_ready()
        {
            return Ok(work(recorder));
        }
        self.prepare(project, waiting).await?;
        self.visit(project, move |recorder| recorder.catch_up().map(|()| work(recorder))).await
    }
}

impl Recording {
    /// What the run did. With `goes_on`, the recording continues as its job's.
    pub async fn end(&mut self, goes_on: bool) -> Option<Result<Summary>> {
        let run = if goes_on { self.run.clone() } else { self.run.take() }?;
        let at_once = |recorder: &mut Recorder| {
            (recorder.is_current() && !recorder.has_entries_of(&run)).then(|| recorder.leave(&run, goes_on))
        };
        if self.recorders.if_free(&self.project, at_once).is_some() {
            return Some(Ok(Summary::default()));
        }
        self.end_off_thread(run, goes_on).await.ok()
    }

    fn end_off_thread(&self, run: RunId, goes_on: bool) -> oneshot::Receiver<Result<Summary>> {
        let (recorders, project, (answer, answered)) =
            (self.recorders.clone(), self.project.clone(), oneshot::channel());
        tokio::task::spawn_blocking(move || {
            let end = |recorder: &mut Recorder| {
                recorder.end(&run, goes_on, |summary| drop(answer.send(summary)));
                Ok(())
            };
            if recorders.with(&project, end).is_ok() && recorders.is_crowded() {
                recorders.tidy(&project, 0);
            }
        });
        answered
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(run) = self.run.take().filter(|_| tokio::runtime::Handle::try_current().is_ok()) {
            drop(self.end_off_thread(run, false));
        }
    }
}
