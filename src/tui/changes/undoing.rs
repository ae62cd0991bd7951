//! Undo from the screen. Where there is nothing to weigh, one key does it: an undo can be undone.

use std::path::PathBuf;

use ratatui::text::{Line, Span};

use crate::client::decode;
use crate::failure::Result;
use crate::ids::RunId;
use crate::protocol::{self, ChangeQuery, Outcome, RunInfo, Target, UndoReport, UndoRequest};
use crate::text::{clipped, counted, some_of};
use crate::tui::App;
use crate::tui::effect::{Effect, Ticket};
use crate::tui::keys::Pane;
use crate::tui::popup::Popup;
use crate::tui::widgets::theme::{CAUTION, KEY, strong};

/// A question must fit the smallest window.
const ASKED_PATHS: usize = 3;
const READ_PATHS: usize = 200;

/// A run that destroyed work unasked, or left something for the host to run. It stays until it is undone, looked at or dismissed.
pub struct Alarm {
    pub project: PathBuf,
    pub run: RunId,
    command: String,
    loss: String,
    can_be_undone: bool,
}

impl Alarm {
    pub fn line(&self, is_typing: bool) -> Line<'static> {
        let key = |key| Span::styled(key, KEY);
        let mut line = Line::from(vec![
            Span::styled("⚠ ", CAUTION),
            strong(&self.command),
            format!(" {}. ", self.loss).into(),
        ]);
        if !self.can_be_undone {
            return line;
        }
        if is_typing {
            line.extend(["Press ".into(), key("ctrl-z"), " to undo it.".into()]);
        } else {
            line.extend([
                "Press ".into(),
                key("u"),
                " to undo it, or ".into(),
                key("5"),
                " to see it.".into(),
            ]);
        }
        line
    }
}

fn call(request: UndoRequest, is_in_sight: bool) -> Effect {
    Effect::Call(Ticket::Undo { request: request.clone(), is_in_sight }, protocol::Action::Undo(request))
}

impl App {
    pub fn note_loss(&mut self, project: Option<PathBuf>, command: &str, outcome: &Outcome) {
        if let (Some(project), Some(run), Some(loss)) = (project, outcome.run_id.clone(), outcome.harm()) {
            let command = clipped(command.lines().next().unwrap_or_default(), 40);
            self.changes.alarm =
                Some(Alarm { project, run, command, loss, can_be_undone: outcome.can_be_undone() });
            self.effects.push(Effect::Bell);
        }
    }

    /// It may have been undone from elsewhere.
    pub fn note_undo(&mut self, run: &RunInfo) {
        self.changes.alarm.take_if(|alarm| run.command.starts_with(&format!("undo {:.8} ", alarm.run)));
    }

    pub fn undo_loss(&mut self) {
        let Some(Alarm { project, run, .. }) = &self.changes.alarm else { return };
        let target = Target { project: Some(project.clone()), ..Target::default() };
        let query = ChangeQuery { target, id: Some(run.to_string()), ..ChangeQuery::default() };
        self.effects.push(call(UndoRequest { query, is_trial: true, ..UndoRequest::default() }, false));
    }

    /// The picked files, or else the one that has the focus, or else all.
    pub(super) fn undo_selected(&mut self, with_later: bool) {
        let changes = &self.changes;
        let Some(row) = changes.list.current() else { return };
        let mut paths = Vec::from_iter(changes.picked.iter().filter(|_| changes.has_files()).cloned());
        if paths.is_empty() && self.focus != Pane::Changes {
            let Some(file) = changes.files.current().filter(|_| changes.has_files()) else { return };
            paths.push(file.path.clone());
        }
        let mut query = changes.query(Some(&row.id), paths);
        if with_later {
            query.since = query.id.take();
        }
        self.effects.push(call(UndoRequest { query, is_trial: true, ..UndoRequest::default() }, !with_later));
    }

    /// `is_in_sight`: the person had the change's files on screen.
    pub fn on_undo(&mut self, request: UndoRequest, is_in_sight: bool, done: Result<serde_json::Value>) {
        let report: UndoReport = match done.and_then(decode) {
            Ok(report) => report,
            Err(failure) => return self.complain(failure),
        };
        if report.id.is_some() || report.changes.total() == 0 {
            return self.tell_of_undo(&report);
        }
        let agreed = UndoRequest {
            is_trial: false,
            keeps_edits: true,
            agreed: Some(report.digest.clone()),
            ..request
        };
        let is_harmless = report.replaces_nothing && agreed.query.since.is_none();
        if report.cautions.is_empty() && (is_harmless || (is_in_sight && report.conflicts.is_empty())) {
            return self.effects.push(call(agreed, true));
        }
        let summary = format!("It will {}:", report.summary().replace("removed", "remove"));
        let lines =
            report.cautions.iter().take(1).cloned().chain(report.exceptions(ASKED_PATHS)).chain([summary]);
        let text = lines.chain(report.steps(ASKED_PATHS)).collect::<Vec<_>>().join("\n");
        let verb = if report.conflicts.is_empty() { "Undo" } else { "Keep those, undo the rest" };
        self.popup =
            Some(Popup::confirm(format!("Undo {}?", report.subject), text, verb, call(agreed, true)));
    }

    fn tell_of_undo(&mut self, report: &UndoReport) {
        self.changes.picked.clear();
        let kept: Vec<_> = report.conflicts.iter().chain(&report.left).map(|(path, _)| path).collect();
        if report.id.is_some() && report.failures.is_empty() {
            let left = format!(" Left as it is: {}.", some_of(&kept, 3));
            self.say(format!("Undone: {}.{}", report.summary(), if kept.is_empty() { "" } else { &left }));
        } else if kept.len() + report.failures.len() == 0 {
            self.say(report.why_nothing());
        } else {
            let title = format!(
                "{} could not be put back",
                counted((kept.len() + report.failures.len()) as u64, "path")
            );
            self.popup = Some(Popup::reader(
                title,
                report.exceptions(READ_PATHS).into_iter().map(Line::from).collect(),
            ));
        }
    }
}
