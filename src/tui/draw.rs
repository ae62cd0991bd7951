//! One frame, as a pure function of the state: the header, the tab, the hint bar and what lies on top.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Color;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::App;
use super::keys::{Action, Binding, Pane, TABS};
use super::widgets::theme::{self, ACCENT, CAUTION, GOOD, KEY, faint, strong};
use super::widgets::{Canvas, Drawn, split_bottom, split_top, wrap_words};
use super::{activity, backends, changes, code, sandboxes, session, sessions, wizard};

const SMALLEST: (u16, u16) = (60, 16);

pub fn draw(app: &App, buffer: &mut Buffer) -> Drawn {
    let mut canvas = Canvas::new(buffer);
    let area = canvas.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let waiting = if app.approvals.count() > 0 { "A question is waiting. " } else { "" };
        let (columns, rows) = SMALLEST;
        canvas.prose(area, &[format!("{waiting}Enlarge the window to at least {columns}×{rows}.").into()]);
        canvas.drawn.is_cramped = true;
    } else {
        draw_screen(app, &mut canvas);
    }
    let drawn = canvas.drawn;
    if app.caller.env.get("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        buffer.content.iter_mut().for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
    }
    drawn
}

fn draw_screen(app: &App, canvas: &mut Canvas<'_>) {
    let (header, rest) = split_top(canvas.area(), 1);
    let (rest, hints) = split_bottom(rest, 1);
    let is_typing = app.focus == Pane::Session && app.prompt.bottom.is_none();
    let note = match (&app.link, &app.toast) {
        (Some(Err(failure)), _) => Some(theme::error(format!("Reconnecting to the daemon. {failure}"))),
        (_, Some((toast, _))) => Some(toast.clone()),
        _ if app.changes.alarm.is_some() && app.wizard.is_none() => {
            app.changes.alarm.as_ref().map(|alarm| alarm.line(is_typing || app.is_on_changes()))
        }
        _ if app.offer.is_some() && app.wizard.is_none() => app.offer_line(is_typing),
        _ => app
            .refusal
            .as_ref()
            .map(|refusal| theme::warning(format!("No question is asked here. {refusal}"))),
    };
    let note: Vec<_> = note.iter().flat_map(|line| wrap_words(line, rest.width - 2)).take(4).collect();
    let (body, note_area) = split_bottom(rest, note.len());

    draw_header(app, canvas, header);
    match (&app.wizard, app.focus) {
        (Some(wizard), _) => wizard::draw(app, wizard, canvas, body),
        (_, Pane::Backends | Pane::Sessions | Pane::Session) => draw_home(app, canvas, body),
        (_, Pane::Sandboxes) => sandboxes::draw(app, canvas, body),
        (_, Pane::Code) => code::draw(app, canvas, body),
        (_, Pane::Changes | Pane::ChangedFiles | Pane::Diff) => changes::draw(app, canvas, body),
        (_, Pane::Log | Pane::Grants) => activity::draw(app, canvas, body),
    }
    canvas.foot = note.len() + 1;
    if app.approvals.current().is_some() {
        app.approvals.draw(app, canvas);
    } else if let Some(popup) = &app.popup {
        popup.draw(app, canvas);
    }
    canvas.rows(note_area.inner(Margin::new(1, 0)), &note);
    draw_hints(app, canvas, hints.inner(Margin::new(1, 0)));
}

fn draw_home(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let (top, bottom) = split_top(area, backends::height(app, area));
    let width = (area.width / 4).clamp(18, 30);
    backends::draw(app, canvas, top, area);
    sessions::draw(app, canvas, Rect { width, ..bottom });
    session::draw(app, canvas, Rect { x: bottom.x + width, width: bottom.width - width, ..bottom });
}

fn draw_header(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    // The tabs and a waiting question come first.
    let has_room = area.width >= 80 || app.wizard.is_some();
    let mut rest = canvas.line(area, strong(if has_room { " hermes-sandbox " } else { "" }));
    let tabs = if app.wizard.is_some() { &[] } else { TABS };
    for (index, (title, panes)) in tabs.iter().enumerate() {
        let key = (index + 1).to_string();
        rest = canvas.button(rest, &key, title, Action::Focus(panes[0]), panes.contains(&app.focus));
    }
    let running = app.sessions.all().iter().filter(|session| session.transcript.running().is_some()).count();
    let waiting = app.approvals.count();
    let default = app.backends.all().iter().find(|row| row.default && app.wizard.is_none());
    let facts = [
        app.link.is_none().then(|| faint("connecting…")),
        default.map(|row| Span::styled(format!("★ {}", row.name), ACCENT)),
        (running > 0).then(|| Span::styled(format!("● {running} running"), GOOD)),
        (waiting > 0).then(|| Span::styled(format!("⚠ {waiting} waiting"), CAUTION.bold())),
    ];
    let mut status: Vec<_> =
        facts.into_iter().flatten().flat_map(|fact| [" ".into(), fact, " ".into()]).collect();
    while Line::from(status.clone()).width() > usize::from(rest.width) + 1 {
        status.drain(..3);
    }
    canvas.line_at_right(rest, status.split_off(status.len().min(1)));
}

/// Adjacent keys with one hint merge, as in `↑↓ move`. Hints that do not fit are dropped.
fn draw_hints(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let mut hints: Vec<(String, &str)> = Vec::new();
    let mut taken = Vec::new();
    for Binding(keys, action, word, _) in app.active_keys().iter().flat_map(|keys| keys.bindings) {
        let key = keys[0];
        if !word.is_empty() && !taken.contains(&key) && app.can(*action) {
            match hints.last_mut().filter(|(_, last)| last == word) {
                Some((shared, _)) => shared.push_str(key),
                None => hints.push((key.into(), word)),
            }
        }
        taken.extend_from_slice(keys);
    }
    let width = |hints: &[(String, &str)]| {
        hints.iter().map(|(key, word)| key.width() + word.width() + 4).sum::<usize>()
    };
    while hints.len() > 1 && width(&hints) > usize::from(area.width) + 3 {
        hints.remove(hints.len() - 2);
    }
    let spans = hints.iter().enumerate().flat_map(|(index, (key, word))| {
        let gap = Span::raw(if index == 0 { "" } else { "   " });
        [gap, Span::styled(key.clone(), KEY), faint(format!(" {word}"))]
    });
    canvas.line(area, spans.collect::<Line<'_>>());
}
