//! The session pane: the selected session's scrollback, and the prompt under it.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use tui_input::Input;

use super::App;
use super::effect::{Effect, Ticket};
use super::keys::{Action, Pane};
use super::transcript::{Entry, Kind, Transcript};
use super::widgets::theme::{FAINT, FOUND, KEY, faint};
use super::widgets::{Canvas, Cursor, draw_input, progress_line, split_bottom, wrap_anywhere, wrap_words};
use crate::protocol::{self, RunRequest, Streams};
use crate::provider_api::Command;
use crate::text::counted;

/// An entry's number, and one of the rows that it wraps into.
type Position = (u64, usize);
const END: Position = (u64::MAX, 0);

#[derive(Default)]
pub struct Prompt {
    pub input: Input,
    pub search: Cursor,
    /// The last row in sight while scrolled back. Absent while the pane follows the output.
    pub bottom: Option<Position>,
    found: Option<u64>,
    history: Vec<String>,
    /// How far back in the history the input is, and what was being typed before.
    recalled: Option<(usize, String)>,
}

impl Prompt {
    pub fn follow(&mut self) {
        (self.bottom, self.found, self.search) = (None, None, Cursor::default());
    }

    fn recall(&mut self, step: isize) {
        let (depth, draft) = self.recalled.take().unwrap_or_else(|| (0, self.input.value().into()));
        let depth = depth.saturating_add_signed(step).min(self.history.len());
        self.input = self.history.get(self.history.len() - depth).unwrap_or(&draft).as_str().into();
        self.recalled = (depth > 0).then_some((depth, draft));
    }
}

/// A transcript as rows of one width. Only the entries that are looked at are wrapped.
struct View<'a> {
    transcript: &'a Transcript,
    width: u16,
    shows_plumbing: bool,
    sought: String,
}

impl View<'_> {
    fn shown(&self) -> impl DoubleEndedIterator<Item = (u64, &Entry)> {
        let entries =
            self.transcript.numbers().filter_map(|number| Some((number, self.transcript.get(number)?)));
        entries.filter(|(_, entry)| self.shows_plumbing || !entry.is_plumbing)
    }

    fn rows_of(&self, (number, entry): (u64, &Entry)) -> Vec<(Position, Line<'static>)> {
        let wrap = if entry.kind == Kind::Note { wrap_words } else { wrap_anywhere };
        let rows = wrap(self.highlighted(&entry.line).as_ref().unwrap_or(&entry.line), self.width);
        rows.into_iter().enumerate().map(|(row, line)| ((number, row), line)).collect()
    }

    /// `None` where it does not hold what is sought.
    fn highlighted(&self, line: &Line<'_>) -> Option<Line<'static>> {
        let text = Some(line).filter(|_| !self.sought.is_empty())?.to_string();
        let (mut spans, mut done) = (Vec::new(), 0);
        for (start, found) in text.to_ascii_lowercase().match_indices(&self.sought) {
            spans.push(Span::raw(text[done..start].to_owned()));
            done = start + found.len();
            spans.push(Span::styled(text[start..done].to_owned(), FOUND));
        }
        (done > 0).then(|| spans.into_iter().chain([Span::raw(text[done..].to_owned())]).collect())
    }

    /// From `place` upwards, itself included.
    fn above(&self, place: Position) -> impl Iterator<Item = (Position, Line<'static>)> {
        let entries = self.shown().rev().skip_while(move |entry| entry.0 > place.0);
        entries.flat_map(|entry| self.rows_of(entry).into_iter().rev()).filter(move |row| row.0 <= place)
    }

    fn below(&self, place: Position) -> impl Iterator<Item = (Position, Line<'static>)> {
        let entries = self.shown().skip_while(move |entry| entry.0 < place.0);
        entries.flat_map(|entry| self.rows_of(entry)).filter(move |row| row.0 > place)
    }

    /// The rows that fill a pane whose last row is `bottom`, or is later when too few lie above it.
    fn window(&self, bottom: Position, height: usize) -> Vec<(Position, Line<'static>)> {
        let mut rows: Vec<_> = self.above(bottom).take(height).collect();
        rows.reverse();
        rows.extend(self.below(bottom).take(height - rows.len()));
        rows
    }
}

impl App {
    fn view(&self, width: u16) -> Option<View<'_>> {
        let sought = self.prompt.search.filter.value().to_ascii_lowercase();
        let transcript = &self.sessions.current()?.transcript;
        Some(View { transcript, width, shows_plumbing: self.shows_plumbing, sought })
    }

    pub fn act_in_session(&mut self, action: Action) {
        let page = (self.drawn.output.height as isize - 1).max(1);
        let is_following = self.prompt.bottom.is_none();
        match action {
            Action::Open => self.run_typed(),
            Action::Back if is_following => self.set_focus(Pane::Backends),
            Action::Back | Action::Bottom => self.prompt.follow(),
            Action::Older | Action::Newer if !is_following => self.find(Some(action)),
            Action::Older => self.prompt.recall(1),
            Action::Newer => self.prompt.recall(-1),
            Action::Up => self.scroll(-1),
            Action::Down => self.scroll(1),
            Action::PageUp => self.scroll(-page),
            Action::PageDown => self.scroll(page),
            Action::Wheel(rows) => self.scroll(rows),
            Action::Top => self.prompt.bottom = Some((0, 0)),
            Action::Copy | Action::CopyAll => self.copy_output(action == Action::CopyAll),
            Action::Interrupt => match self.sessions.current().and_then(|it| it.transcript.running()) {
                Some(run) => {
                    let interrupt = protocol::Action::Interrupt { run: run.id.clone() };
                    self.effects.push(Effect::notify(interrupt, ""));
                }
                None => self.prompt.input.reset(),
            },
            _ => {}
        }
    }

    pub fn inspect(&mut self, entry: Option<u64>) {
        let in_sight = self
            .prompt
            .bottom
            .and(self.view(self.drawn.output.width))
            .and_then(|view| self.last_in_sight(&view));
        let last = entry.or(in_sight.map(|place| place.0)).unwrap_or(u64::MAX);
        let session = self.sessions.current();
        match session.and_then(|it| it.target.project.clone().zip(it.transcript.change_at(last).cloned())) {
            Some((project, run)) => self.open_change(project, run),
            None => self.complain("No command here has changed the project."),
        }
    }

    fn run_typed(&mut self) {
        let script = self.prompt.input.value().trim().to_owned();
        let Some(session) = self.sessions.current().filter(|_| !script.is_empty()) else { return };
        let request = RunRequest {
            streams: Streams::Merged,
            ..RunRequest::new(session.target.clone(), Command::Script(script.clone()))
        };
        self.effects
            .push(Effect::Call(Ticket::Typed(session.target.clone()), protocol::Action::run(request)));
        self.prompt.history.retain(|earlier| *earlier != script);
        self.prompt.history.push(script);
        self.prompt.recalled = None;
        self.prompt.input.reset();
    }

    fn last_in_sight(&self, view: &View<'_>) -> Option<Position> {
        Some(view.window(self.prompt.bottom.unwrap_or(END), self.drawn.output.height.into()).last()?.0)
    }

    fn scroll(&mut self, rows: isize) {
        let bottom = self.view(self.drawn.output.width).and_then(|view| {
            let from = self.last_in_sight(&view)?;
            let distance = rows.unsigned_abs();
            let row = if rows < 0 {
                view.above(from).take(distance + 1).last()
            } else {
                view.below(from).nth(distance)
            };
            // Going down looks one row further, to return to the prompt at the end.
            Some(if rows < 0 { row?.0 } else { view.above(row?.0).nth(1)?.0 })
        });
        self.prompt.bottom = bottom;
    }

    /// Goes to the newest match, or on from the last one.
    pub fn find(&mut self, direction: Option<Action>) {
        let from = self.prompt.found.filter(|_| direction.is_some()).unwrap_or(u64::MAX);
        let found = self.view(self.drawn.output.width).and_then(|view| {
            let mut matches = view.shown().filter(|(_, entry)| view.highlighted(&entry.line).is_some());
            let entry = match direction {
                Some(Action::Newer) => matches.find(|entry| entry.0 > from),
                _ => matches.rfind(|entry| entry.0 < from),
            };
            let mut rows = view.rows_of(entry?).into_iter();
            Some(rows.find(|(_, row)| row.spans.iter().any(|span| span.style == FOUND))?.0)
        });
        match found {
            Some(place) => (self.prompt.bottom, self.prompt.found) = (Some(place), Some(place.0)),
            None if direction.is_some() => self.complain("No more matches that way."),
            None => self.prompt.found = None,
        }
    }

    fn copy_output(&mut self, all: bool) {
        let text = self.view(self.drawn.output.width).and_then(|view| {
            let run = view.transcript.get(self.last_in_sight(&view)?.0)?.run;
            Some(view.transcript.text((!all).then_some(run), self.shows_plumbing))
        });
        self.copy(text.unwrap_or_default());
    }

    pub fn copy(&mut self, text: String) {
        if text.is_empty() {
            return self.complain("There is no output to copy.");
        }
        let lines = counted(text.lines().count() as u64, "line");
        self.say(format!("Sent {lines} to the terminal's clipboard."));
        self.effects.push(Effect::Copy(crate::text::visible_lines(&text).into_owned()));
    }
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let (has_focus, prompt) = (app.focus == Pane::Session, &app.prompt);
    canvas.on_click(area, Action::Focus(Pane::Session));
    let (Some(session), Some(view)) = (app.sessions.current(), app.view(area.width.saturating_sub(4))) else {
        let inside = canvas.panel(area, "Session", has_focus);
        let welcome = "Any agent's commands appear here as they run.\n\nPress enter on a backend to type your own, \
            or w for the setup wizard.";
        canvas.prose(inside, &[faint(welcome).into()]);
        return;
    };
    let caller = session.caller.as_deref().filter(|caller| *caller != session.name());
    let caller = caller.map(|caller| format!(" · {caller}")).unwrap_or_default();
    let project = session.target.project.as_deref().map(|project| format!(" in {}", app.host_path(project)));
    let title = format!("{} on {}{}{caller}", session.name(), session.backend(), project.unwrap_or_default());
    let inside = canvas.panel(area, &title, has_focus);
    let folded = if app.shows_plumbing { 0 } else { session.transcript.plumbing };
    if folded > 0 {
        canvas.badge(inside, faint(format!("{folded} folded")));
    }

    let progress = session.transcript.running().and_then(|run| run.progress.as_ref());
    let (rest, last_row) = split_bottom(inside, 1);
    let (output, progress_row) = split_bottom(rest, progress.iter().len());
    canvas.drawn.output = output;
    let rows = view.window(prompt.bottom.unwrap_or(END), output.height.into());
    for (place, ((number, _), _)) in output.rows().zip(&rows) {
        if session.transcript.get(*number).is_some_and(|entry| entry.change.is_some()) {
            canvas.on_click(place, Action::Inspect(Some(*number)));
        }
    }
    canvas.rows(output, &Vec::from_iter(rows.into_iter().map(|row| row.1)));
    canvas.line(progress_row, progress.map(progress_line).unwrap_or_default());

    if prompt.search.is_filtering || !view.sought.is_empty() {
        let rest = canvas.line(last_row, Span::styled("find: ", KEY));
        draw_input(canvas, rest, &prompt.search.filter, "", prompt.search.is_filtering);
        if prompt.found.is_none() && !view.sought.is_empty() {
            canvas.line_at_right(rest, faint("no match"));
        }
    } else if prompt.bottom.is_some() {
        canvas.line(last_row, faint("Scrolled back. Press esc for the prompt."));
    } else {
        let folder =
            session.cwd.as_deref().map(|cwd| cwd.rsplit('/').find(|name| !name.is_empty()).unwrap_or(cwd));
        let folder: String =
            folder.map(|name| name.chars().take(20).chain([' ']).collect()).unwrap_or_default();
        let rest = canvas
            .line(last_row, vec![faint(folder), Span::styled("❯ ", if has_focus { KEY } else { FAINT })]);
        draw_input(canvas, rest, &prompt.input, if has_focus { "type a command" } else { "" }, has_focus);
    }
}
