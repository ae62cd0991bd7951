//! Takes changes back. It deletes a path only if that was absent, stores whatever it replaces, and is itself a change.
//!
//! A path that is already as it was is passed over, so an undo that was cut short is finished by asking for it again.

mod apply;
mod plan;
mod units;

use std::collections::BTreeSet;

use self::plan::Plan;
use super::capture::{Capture, Reading};
use super::edits;
use super::history::{self, Choice, Selection};
use super::recorder::{DRAFT, Recorder};
use super::state::{Content, Edit, Kind, in_git_folder};
use super::store::journal::Author;
use super::watch::{Depth, Dirty};
use crate::failure::{Result, bail, failed_to};
use crate::protocol::{UndoReport, UndoRequest};

const MOST_REPORTED_PATHS: usize = 1000;

/// An undo that has been planned, and not yet carried out.
pub struct Undo {
    pub report: UndoReport,
    selection: Selection,
    plan: Plan,
}

impl Undo {
    pub fn plan(recorder: &mut Recorder, choice: &Choice) -> Result<Self> {
        recorder.cut()?;
        let selection = choice.select(&mut recorder.record)?;
        if choice.agent.is_some() && selection.is_foreign {
            bail!(
                "An agent may undo only its own runs, and somebody else had a part in {}. The user can undo it.",
                selection.subject
            );
        }
        // Some writes raise no event.
        for (number, _) in &selection.entries {
            let edits = history::edits_of(&recorder.record, *number)?;
            let present =
                edits.iter().filter(|edit| recorder.record.index.state(&edit.path).kind == Kind::File);
            present.for_each(|edit| recorder.watcher.look_every_time(&edit.path));
        }
        recorder.cut()?;
        Self::of(recorder, selection, recorder.record.quota.room())
    }

    fn of(recorder: &Recorder, selection: Selection, room: u64) -> Result<Self> {
        let mut plan = plan::make(&recorder.record, &selection, room)?;
        let edits = edits_of(&plan);
        let mut digest = blake3::Hasher::new();
        for Edit { path, before, after, .. } in &edits {
            digest.update(
                &postcard::to_stdvec(&(path, before.size, before.modified, after)).unwrap_or_default(),
            );
        }
        let mut report = UndoReport {
            project: recorder.project().into(),
            subject: selection.subject.clone(),
            conflicts: std::mem::take(&mut plan.conflicts),
            left: std::mem::take(&mut plan.left),
            cautions: selection.cautions.clone(),
            replaces_nothing: edits.iter().all(|edit| edit.before.size == 0 && !edit.after.is_absent()),
            digest: digest.finalize().to_hex()[..16].into(),
            ..UndoReport::default()
        };
        list_in(&mut report, &edits);
        Ok(Self { report, selection, plan })
    }

    /// That of the runs which it takes back.
    pub fn backend(&self) -> Option<String> {
        self.selection.backend.clone()
    }

    /// Whether the request allows it, and it has anything to do.
    pub fn may_go_ahead(&self, request: &UndoRequest) -> Result<bool> {
        if request.agreed.as_ref().is_some_and(|digest| *digest != self.report.digest) {
            bail!("The project has changed since that list was shown, so nothing was undone. Ask again.");
        }
        let is_clear = self.report.conflicts.is_empty() || request.keeps_edits;
        Ok(!request.is_trial && is_clear && !self.plan.steps.is_empty())
    }

    /// Gives `answer` the report as soon as the files are back, and then records them.
    pub fn carry_out(
        mut self,
        recorder: &mut Recorder,
        author: Author,
        answer: impl FnOnce(UndoReport),
    ) -> Result<()> {
        if self.copy_what_goes(recorder) {
            self = Self::of(recorder, self.selection, 0)?;
        }
        let Self { mut report, plan, .. } = self;
        let folder = recorder.record.folder.clone();
        recorder.record.sync().map_err(failed_to("save the record of changes in", &folder))?;
        let id = author.id.clone();
        recorder.begin(author.clone());
        report.failures = apply::carry_out(&recorder.record, &plan.steps, &format!("{DRAFT}{id}"));
        if !report.failures.is_empty() {
            let failed: BTreeSet<_> = report.failures.iter().map(|(path, _)| path.as_str()).collect();
            let mut done = edits_of(&plan);
            done.retain(|edit| !failed.contains(&*edit.path));
            list_in(&mut report, &done);
        }
        report.id = Some(id.clone());

        // Only its own paths, so that what others have done meanwhile stays theirs.
        recorder.watcher.drain();
        let depth =
            |step: &plan::Step| if step.from.kind == step.to.kind { Depth::Entry } else { Depth::Tree };
        let is_done =
            |path: &str| !report.failures.iter().take(MOST_REPORTED_PATHS).any(|(failed, _)| failed == path);
        let own = plan.steps.iter().filter(|(path, step)| step.to.kind == Kind::Folder || is_done(path));
        let dirty: Dirty = own.map(|(path, step)| (path.to_string(), depth(step))).collect();
        drop(plan);
        dirty.keys().for_each(|path| recorder.watcher.unmark(path));
        let noted = recorder.note_at(&dirty, &BTreeSet::new(), true);
        answer(report);
        match noted {
            Ok(noted) => recorder.keep(noted, vec![author], false),
            Err(_) => recorder.watcher.mark("", Depth::Tree),
        }
        recorder.leave(&id, false);
        Ok(())
    }

    /// Stores the files that it would replace and that have no copy. Returns whether there were any.
    fn copy_what_goes(&self, recorder: &mut Recorder) -> bool {
        let record = &mut recorder.record;
        let unstored = self.plan.steps.iter().filter(|(_, step)| step.needs_copy());
        let mut nodes: Vec<_> =
            unstored.filter_map(|(path, _)| Some((path.clone(), *record.index.get(path)?))).collect();
        if nodes.is_empty() {
            return false;
        }
        let mut files: Vec<_> = nodes.iter_mut().map(|(path, node)| (&**path, node)).collect();
        Capture::new(record, Reading::Rescue, u64::MAX).read_all(&mut files);
        record
            .index
            .extend(nodes.into_iter().filter(|(_, node)| matches!(node.state.content, Content::Stored(_))));
        record.needs_checkpoint = true;
        recorder.unstored.let_go();
        recorder.unstored.review(&recorder.record);
        true
    }
}

fn list_in(report: &mut UndoReport, edits: &[Edit]) {
    report.changes = edits::count(edits);
    report.in_git = edits::listed(edits).filter(|edit| in_git_folder(&edit.path).is_some()).count() as u64;
    report.paths =
        edits::paths(edits, MOST_REPORTED_PATHS.min((report.changes.total() - report.in_git) as usize));
}

/// What the plan itself would do to the project.
fn edits_of(plan: &Plan) -> Vec<Edit> {
    let steps = plan.steps.iter();
    steps
        .map(|(path, it)| Edit { path: path.clone(), before: it.from, after: it.to, was_product: false })
        .collect()
}
