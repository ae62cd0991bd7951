//! An undo as a run: it is logged before it starts, and viewers see it.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::locate::Located;
use crate::changes::history::Choice;
use crate::changes::{Author, Recorder, Undo, Work};
use crate::config::secrets::Mask;
use crate::engine::reporting::new_entry;
use crate::engine::{Call, Engine};
use crate::failure::{OrFail, Result, bail};
use crate::protocol::{Outcome, Status, UndoReport, UndoRequest};

impl Engine {
    pub(in crate::engine) async fn undo(
        self: &Arc<Self>,
        call: &Arc<Call>,
        request: UndoRequest,
    ) -> Result<UndoReport> {
        if call.is_inside_a_run {
            bail!("A run cannot undo changes. Do it from a terminal of your own, outside any sandbox.");
        }
        let Located { project, has_record, mut choice, warning, .. } =
            self.locate(call, &request.query, None).await?;
        if !has_record {
            return Ok(UndoReport { project, cautions: Vec::from_iter(warning), ..UndoReport::default() });
        }
        choice.agent = call.agent_name().map(|name| (name.into(), request.query.target.session.clone()));
        let (engine, call, (answer, answered)) = (self.clone(), call.clone(), oneshot::channel());
        tokio::task::spawn_blocking(move || {
            let mut answer = Some(answer);
            let mut reply = |report| {
                answer.take().into_iter().for_each(|answer| drop(answer.send(Clone::clone(&report))))
            };
            let undo = |recorder: &mut Recorder| {
                engine.undo_in(recorder, &call, &request, &choice, &mut |report| reply(Ok(report)))
            };
            if let Err(failure) = engine.recorders.with(&project, undo) {
                reply(Err(failure));
            }
        });
        let mut report: UndoReport = answered.await.or_fail("finish the undo")??;
        report.cautions.extend(warning);
        Ok(report)
    }

    fn undo_in(
        &self,
        recorder: &mut Recorder,
        call: &Call,
        request: &UndoRequest,
        choice: &Choice,
        answer: &mut dyn FnMut(UndoReport),
    ) -> Result<()> {
        let (began, undo) = (Instant::now(), Undo::plan(recorder, choice)?);
        if !undo.may_go_ahead(request)? {
            answer(undo.report);
            return Ok(());
        }
        let (backend, subject) = (undo.backend(), &undo.report.subject);
        let mut entry = new_entry(call, backend.as_deref().unwrap_or("project"), format!("undo {subject}"));
        let session = choice.agent.as_ref().and_then(|(_, session)| session.clone());
        (entry.run.project, entry.run.session) = (Some(recorder.project().into()), session);
        let author = Author { backend, ..super::author(call, &entry, Work::Undo) };
        self.enter(call, &entry);
        let leave = |outcome| self.leave(call, entry.clone(), outcome, &Mask::default());
        let finish = |report: UndoReport| {
            let exit_code = i32::from(!report.failures.is_empty());
            let (changes, duration_ms) = (Some(report.changes), began.elapsed().as_millis() as u64);
            leave(Ok(Outcome { exit_code, changes, duration_ms, ..Outcome::new(Status::Exited, None) }));
            answer(report);
        };
        let undone = self.begin(call, &entry).and_then(|()| undo.carry_out(recorder, author, finish));
        undone.inspect_err(|failure| drop(leave(Err(failure.clone()))))
    }
}
