//! The list of sessions: those that the daemon holds, and those whose runs were seen here.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::App;
use super::effect::{Effect, Ticket, Topic};
use super::keys::{Action, Pane};
use super::popup::Popup;
use super::projects::Projects;
use super::transcript::{Transcript, ending};
use super::widgets::theme::{self, GOOD, faint};
use super::widgets::{Canvas, Column, Listed, draw_table};
use crate::client::decode;
use crate::failure::Result;
use crate::protocol::{self, Event, Outcome, Reply, SessionRow, Status, Target};

pub const OWN_SESSION: &str = "you";
/// Beyond this many, a row that is no open session makes way for a new one.
const MOST_SESSIONS: usize = 50;

pub struct Session {
    id: String,
    /// Without a session's name, it gathers the backend's one-off runs.
    pub target: Target,
    pub caller: Option<String>,
    pub cwd: Option<String>,
    pub is_open: bool,
    /// The daemon has held it, so its absence means that it was closed. A refused first run opens no session.
    has_existed: bool,
    /// It has had news since the sessions were last asked for, so the answer may be out of date.
    pub is_fresh: bool,
    pub transcript: Transcript,
}

impl Session {
    pub fn backend(&self) -> &str {
        self.target.backend.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.target.session.as_deref().unwrap_or("one-off")
    }
}

impl Listed for Session {
    fn id(&self) -> &str {
        &self.id
    }

    fn searched(&self) -> Option<String> {
        let project = self.target.project.clone().unwrap_or_default();
        let caller = self.caller.as_deref().unwrap_or_default();
        Some(format!("{} {} {caller} {}", self.name(), self.backend(), project.display()))
    }
}

impl App {
    pub fn target_on(&self, backend: &str, session: Option<&str>) -> Target {
        let session = session.map(Into::into);
        Target { backend: Some(backend.into()), session, ..self.target.clone() }
    }

    /// A session opened here names no project until the daemon says which one the settings gave it.
    fn session_for(&mut self, target: &Target, is_resolved: bool) -> &mut Session {
        let is_it = |known: &Session| {
            let is_unplaced = known.target.project.is_none() && known.caller.is_none() && !known.is_open;
            (&known.target.backend, &known.target.session) == (&target.backend, &target.session)
                && (known.target.project == target.project
                    || if is_resolved { is_unplaced } else { target.project.is_none() })
        };
        if !self.sessions.all().iter().any(is_it) {
            let selected = self.sessions.current().map(|session| session.id.clone()).unwrap_or_default();
            let rows = self.sessions.rows_mut();
            let is_spare =
                |it: &Session| !it.is_open && it.id != selected && it.transcript.running().is_none();
            if let Some(index) = rows.iter().position(is_spare).filter(|_| rows.len() >= MOST_SESSIONS) {
                rows.remove(index);
            }
            let (id, target, transcript) = (format!("{target:?}"), target.clone(), Transcript::default());
            let [is_open, has_existed, is_fresh] = [false; 3];
            rows.push(Session {
                id,
                target,
                caller: None,
                cwd: None,
                is_open,
                has_existed,
                is_fresh,
                transcript,
            });
            self.sessions.select(&selected);
        }
        let rows = self.sessions.rows_mut();
        let index = rows.iter().position(is_it).unwrap_or(0);
        if is_resolved {
            rows[index].target = Target { no_project: target.project.is_none(), ..target.clone() };
        }
        &mut rows[index]
    }

    pub fn open_own_session(&mut self) {
        let Some(row) = self.backends.current() else { return };
        let target = self.target_on(&row.name, Some(OWN_SESSION));
        let id = self.session_for(&target, false).id.clone();
        self.sessions.cursor.filter.reset();
        self.sessions.select(&id);
    }

    pub fn set_focus_on_own_session(&mut self) {
        self.open_own_session();
        self.set_focus(Pane::Session);
    }

    pub fn on_sessions(&mut self, rows: Result<Vec<SessionRow>>) {
        let Ok(rows) = rows else { return };
        self.sessions.rows_mut().iter_mut().for_each(|session| session.is_open = false);
        for SessionRow { name, backend, project, cwd, .. } in rows {
            let target = Target { backend: Some(backend), project, session: Some(name), ..Target::default() };
            let session = self.session_for(&target, true);
            (session.is_open, session.has_existed, session.cwd) = (true, true, cwd);
        }
        let selected = self.sessions.current().map(|session| session.id.clone()).unwrap_or_default();
        let is_typed_in = |session: &Session| self.focus == Pane::Session && session.id == selected;
        self.sessions.rows_mut().retain(|it| {
            it.is_open
                || !it.has_existed
                || it.is_fresh
                || it.transcript.running().is_some()
                || is_typed_in(it)
        });
        self.sessions.select(&selected);
    }

    pub fn on_run_event(&mut self, event: Event) {
        let run = match &event {
            Event::RunStarted(info) => {
                self.note_undo(info);
                let (backend, project) = (Some(info.backend.clone()), info.project.clone());
                let target = Target { backend, project, session: info.session.clone(), ..Target::default() };
                let session = self.session_for(&target, true);
                session.caller = Some(info.caller.clone());
                session.is_open |= info.session.is_some();
                session.transcript.start(info);
                let id = session.id.clone();
                // The pane follows the action, unless the person is using it.
                if !info.plumbing && !matches!(self.focus, Pane::Sessions | Pane::Session) {
                    self.sessions.select(&id);
                    self.make_room_for_work();
                }
                return;
            }
            Event::RunProgress(run, _)
            | Event::RunOutput { run, .. }
            | Event::RunEnded(run, _)
            | Event::Network(run, _) => run.clone(),
            _ => return,
        };
        let Some(session) = self.sessions.rows_mut().iter_mut().find(|it| it.transcript.has(&run)) else {
            return;
        };
        match event {
            Event::RunProgress(_, progress) => session.transcript.progress(&run, progress),
            Event::RunOutput { text, skipped, .. } => session.transcript.output(&run, &text, skipped),
            Event::Network(_, note) => session.transcript.network(&run, note),
            Event::RunEnded(_, outcome) => {
                let (command, project) =
                    (session.transcript.end(&run, &outcome), session.target.project.clone());
                session.cwd = outcome.cwd.clone().or(session.cwd.take());
                if session.target.session.is_some() {
                    session.has_existed |= matches!(outcome.status, Status::Exited | Status::TimedOut);
                    session.is_fresh = true;
                    self.fetches.want(&[Topic::Sessions]);
                }
                self.note_remedy(&outcome);
                self.note_loss(project, &command.unwrap_or_default(), &outcome);
            }
            _ => {}
        }
    }

    /// Viewers hear nothing of a request that failed before it became a run, nor of its notices.
    pub fn on_typed_reply(&mut self, target: &Target, reply: Result<Reply>) {
        let line = match reply {
            Ok(Reply::Notice(text)) => theme::warning(text),
            Ok(Reply::Done(outcome)) => match decode::<Outcome>(outcome) {
                Ok(outcome) if outcome.run_id.is_none() => ending(&outcome),
                _ => return,
            },
            Ok(_) => return,
            Err(failure) => theme::error(failure.message),
        };
        self.session_for(target, false).transcript.note(line);
    }

    pub fn act_on_session(&mut self, action: Action) {
        match (action, self.sessions.current()) {
            (Action::Open, _) => self.set_focus(Pane::Session),
            (Action::Shell, Some(session)) => self.effects.push(Effect::Shell(session.target.clone())),
            (Action::Remove, Some(session)) if session.is_open => {
                let (name, target) = (session.name(), session.target.clone());
                let close = Effect::Call(
                    Ticket::Notify(format!("Closed {name}.")),
                    protocol::Action::CloseSession { target },
                );
                let text = "Its directory and exports are forgotten. If its sandbox is not persistent, that goes too.";
                self.popup =
                    Some(Popup::confirm(format!("Close the session {name}?"), text.into(), "Close", close));
            }
            (Action::Remove, Some(session)) => {
                let id = session.id.clone();
                self.sessions.rows_mut().retain(|session| session.id != id);
                self.sessions.select(&id);
            }
            _ => self.act_in_session(action),
        }
    }
}

/// The start of a session's name says whose it is, and the end tells it from that agent's others.
fn cut(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let agent = name.split('-').next().filter(|agent| agent.width() < width).unwrap_or_default();
    let ends = name.char_indices().rev().map(|(at, _)| &name[at..]);
    format!(
        "{agent}…{}",
        ends.take_while(|end| agent.width() + end.width() < width).last().unwrap_or_default()
    )
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let has_focus = app.focus == Pane::Sessions;
    canvas.on_click(area, Action::Focus(Pane::Sessions));
    let inside = canvas.panel(area, "Sessions", has_focus);
    let Some(inside) = app.sessions.draw_state(canvas, inside, "None yet.") else { return };
    let selected = app.sessions.cursor.selected;
    let projects = Projects::among(app.sessions.all().iter().map(|session| &session.target.project));
    let cells = |(index, session): (usize, &&Session)| {
        let project = session.target.project.as_deref().map(|project| projects.name(project));
        let mut place: Vec<_> = project.into_iter().chain([session.backend().to_owned()]).collect();
        // The pane is narrow, so what tells two sessions apart comes first, and a long name gives way to it.
        let is_twin =
            |it: &&Session| (it.name(), &it.target.project) == (session.name(), &session.target.project);
        if app.sessions.all().iter().filter(is_twin).count() > 1 {
            place.reverse();
        }
        let running = if session.transcript.running().is_some() { " ●" } else { "" };
        // The marker, the space before the place, and the ellipsis after it.
        let room = usize::from(inside.width).saturating_sub(running.width() + 4);
        let name = cut(session.name(), room - place[0].width().min(room * 2 / 3));
        vec![Line::from(vec![
            Span::raw(if index == selected { "▸ " } else { "  " }),
            if session.is_open { Span::raw(name) } else { faint(name) },
            Span::styled(running, GOOD),
            faint(format!(" {}", place.join(" "))),
        ])]
    };
    let rows: Vec<_> = app.sessions.shown().iter().enumerate().map(cells).collect();
    draw_table(canvas, inside, &[Column::Wide("")], &rows, (Pane::Sessions, selected, has_focus));
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cut_name_keeps_its_agent_and_its_end() {
        let names = ["work", "copilot-4f2a9c", "averylongsession"];
        assert_eq!(names.map(|name| super::cut(name, 11)), ["work", "copilot…a9c", "…ongsession"]);
    }
}
