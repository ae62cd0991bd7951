//! Puts an operation in its project's record of changes, and tells a person who is asked whether it can be undone.

use std::path::{Path, PathBuf};

use super::{Judged, Run, subject_of};
use crate::changes::outlook::gaps_under;
use crate::changes::{Recorder, Recording, Summary, Waiting, Work};
use crate::engine::changes::{author, recorded_project, settings};
use crate::engine::project::Project;
use crate::engine::sandboxes::Connection;
use crate::engine::{covers, preview};
use crate::failure::{Failure, FailureKind, Result, bail};
use crate::protocol::{Operation, Outcome, Reply, Role, Subject, UndoOutlook};
use crate::state::Store;
use crate::text::{some_of, visible};

/// What has been said once is not said again until this much else has.
const MOST_SAID: usize = 200;
const MOST_PLANTED: usize = 100;

impl Run<'_> {
    /// The project, or why it is not recorded.
    pub(super) fn recorded_project(&self) -> Result<Result<&Path>> {
        let project =
            recorded_project(self.route, &self.catalog.config, &self.engine.places, &self.call.env)?;
        if project.is_ok() {
            self.engine.recorders.set_limits(settings::limits(&self.catalog.config)?);
        }
        Ok(project)
    }

    pub(super) fn work_done(&self) -> Option<Work> {
        match (self.operation, subject_of(self.operation)) {
            (Operation::Exec(request), _) if matches!(request.role, Role::Job | Role::Background) => {
                Some(Work::Job)
            }
            (Operation::Download { .. }, _) | (_, Subject::Write { .. }) => Some(Work::Write),
            (Operation::Exec(_), _) if self.entry.run.plumbing => Some(Work::Write),
            (_, Subject::Script(_) | Subject::Code { .. }) => Some(Work::Command),
            (_, Subject::Read { .. }) => None,
        }
    }

    pub(super) fn is_step(&self, work: Work) -> bool {
        // One patch of Hermes's is a write for each of its files.
        self.entry.run.plumbing
            || (work == Work::Write && matches!(self.operation, Operation::Reported { .. }))
    }

    /// `None` if it only reads, or is not recorded.
    pub(super) async fn start_recording(&self, judged: &Judged) -> Result<Option<Recording>> {
        let Some(work) = self.work_done() else { return Ok(None) };
        let project = match self.recorded_project()? {
            Ok(project) => project,
            Err(reason) => {
                // A script may stand anywhere, and its stderr stays its own.
                let is_news = match self.route.project {
                    Project::None => false,
                    Project::Named(_) => true,
                    _ => self.call.caller.can_ask && self.route.backend.description.is_host(),
                };
                if is_news && settings::is_enabled(&self.catalog.config, &self.route.backend.name)? {
                    self.say_unrecorded(&reason, true);
                }
                return Ok(None);
            }
        };
        let is_step = self.is_step(work);
        let author = author(self.call, &self.entry, work);
        let show = |progress| self.context.person.progress(progress);
        let waiting = Waiting { to_the_end: author.was_approved, stop: &self.call.stop, show: &show };
        match self.engine.recorders.begin(project, author, is_step, &waiting).await {
            Err(_) if self.call.stop.is_cancelled() => bail!("Interrupted."),
            Err(reason) if judged.rests_on_record() => {
                bail!("{reason} Nothing ran, as only undo had spared it a question. Run it again.")
            }
            Err(reason) => {
                self.say_unrecorded(&reason, reason.kind == FailureKind::Quota);
                Ok(None)
            }
            Ok(recording) => {
                if recording.is_early && !self.entry.run.plumbing {
                    let text =
                        "The project's first copy is still being taken, so undo may not cover all of this.";
                    self.call.reply(Reply::Notice(text.into()));
                }
                Ok(Some(recording))
            }
        }
    }

    /// A lasting reason is given once, and a fault every time.
    pub(super) fn say_unrecorded(&self, reason: &Failure, is_lasting: bool) {
        if self.entry.run.plumbing {
            return;
        }
        let place =
            self.route.key.project.as_ref().map_or("here".into(), |it| format!("in {}", it.display()));
        let text = format!("Changes {place} are not recorded, and cannot be undone. {reason}");
        let store = Store::<Vec<String>>::new(self.engine.places.host.join("said.json"), 1);
        if is_lasting {
            if store.read().is_ok_and(|said| said.contains(&text)) {
                return;
            }
            let _ = store.update(|said| {
                said.drain(..said.len().saturating_sub(MOST_SAID));
                said.push(text.clone());
            });
        }
        self.call.reply(Reply::Notice(text));
    }

    /// It waits for the project's first copy, so that the answer holds.
    pub(super) async fn ask_recorder<T: Send + 'static>(
        &self,
        project: &Path,
        question: impl FnOnce(&mut Recorder) -> T + Send + 'static,
    ) -> Result<T> {
        let show = |progress| self.context.person.progress(progress);
        let waiting = Waiting { to_the_end: true, stop: &self.call.stop, show: &show };
        self.engine.recorders.prepare(project, &waiting).await?;
        self.engine.recorders.visit(project, |recorder| Ok(question(recorder))).await
    }

    pub(super) async fn undo_outlook(
        &self,
        connection: &Connection,
        judged: &Judged,
    ) -> Result<Option<UndoOutlook>> {
        let doubt = |sentence| Ok(Some(UndoOutlook { is_whole: false, sentence }));
        let cannot = |reason: Failure| doubt(format!("This cannot be undone. {reason}"));
        let project = match self.recorded_project()? {
            _ if self.work_done().is_none() || matches!(judged.subject, Some(Subject::Read { .. })) => {
                return Ok(None);
            }
            Ok(project) => project,
            Err(reason) => return cannot(reason),
        };
        let written = Some(judged.path()).filter(|path| !path.is_empty());
        let place = judged.input.place();
        let reach = tokio::task::block_in_place(|| preview::reach(&judged.judgement, written, &place));
        let inside = |path: &PathBuf| covers::relative(path, project);
        let mut outside = reach.elsewhere;
        let losses = judged.judgement.findings.iter().flat_map(|finding| &finding.losses);
        let aimed = Vec::from_iter(losses.flat_map(|loss| covers::aimed_at(loss, &place)));
        let left_behind = self.left_behind_at(connection, &aimed).await?;
        outside.extend(
            reach.on_host.iter().filter(|path| inside(path).is_none()).map(|it| it.display().to_string()),
        );
        let covers_project = reach.on_host.iter().any(|path| project.starts_with(path));
        let paths: Vec<String> =
            reach.on_host.iter().filter_map(inside).chain(covers_project.then(String::new)).collect();

        let has_paths = !paths.is_empty();
        let looking = self
            .ask_recorder(project, move |recorder| gaps_under(recorder, &paths, reach.may_take_dependencies));
        let gaps = match if has_paths { looking.await } else { Ok(Vec::new()) } {
            Ok(gaps) => gaps,
            Err(reason) => return cannot(reason),
        };
        let named = |names: &[String]| format!("{:.200}", visible(&some_of(names, 2)));
        let gap_names: Vec<_> = gaps.iter().map(|(path, _)| path.clone()).collect();
        let exception = match (outside.is_empty(), gaps.first()) {
            _ if !left_behind.is_empty() => format!("{}, which only the sandbox has", named(&left_behind)),
            (false, _) => format!("{}, outside the project", named(&outside)),
            (_, Some((_, gap))) => format!("{} ({gap})", named(&gap_names)),
            _ if reach.is_unknown => "what it does outside the project's files".into(),
            _ => {
                let sentence = "This can be undone: all that it would destroy is stored.".into();
                return Ok(Some(UndoOutlook { is_whole: true, sentence }));
            }
        };
        doubt(if has_paths {
            format!("This can be undone only in part: not {exception}.")
        } else {
            format!("Undo cannot take back {exception}.")
        })
    }
}

/// Adds what the run did to its outcome. With a job left running, the recording goes on as the job's.
pub(super) async fn finish(
    recording: &mut Option<Recording>,
    outcome: Result<Outcome>,
    goes_on: bool,
    is_host: bool,
) -> Result<Outcome> {
    let Some(recording) = recording else { return outcome };
    match recording.end(goes_on).await {
        Some(Ok(summary)) => outcome.map(|outcome| summed_up(outcome, summary, is_host)),
        Some(Err(failure)) => {
            tracing::warn!("A run's changes were not recorded: {failure}");
            outcome
        }
        None => outcome,
    }
}

pub fn summed_up(outcome: Outcome, Summary { counts, loss, mut planted }: Summary, is_host: bool) -> Outcome {
    // A run on the host gains nothing by those files.
    planted.truncate(if is_host { 0 } else { MOST_PLANTED });
    Outcome { changes: Some(counts), loss, planted, ..outcome }
}
