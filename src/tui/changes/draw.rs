//! Draws the Changes tab.

use jiff::tz::TimeZone;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::protocol::{ChangeCounts, ChangeRow, ChangedPath, PathChange};
use crate::text::{clipped, counted, figure, size};
use crate::tui::App;
use crate::tui::keys::{Action, Pane};
use crate::tui::widgets::theme::{self, ACCENT, BAD, CAUTION, GOOD, KEY, faint};
use crate::tui::widgets::{Canvas, Column, paragraphs, split_top, wrap_anywhere};

const WIDEST_CALLER: usize = 8;

fn style(change: PathChange) -> Style {
    match change {
        PathChange::Added => GOOD,
        PathChange::Modified => CAUTION,
        PathChange::Deleted => BAD,
    }
}

/// `+2 ~1 −3`, each in its colour.
fn counts(counts: &ChangeCounts) -> Vec<Span<'static>> {
    counts
        .signed()
        .flat_map(|(change, figure)| [Span::raw(" "), Span::styled(figure, style(change))])
        .skip(1)
        .collect()
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let width = (area.width / 2).clamp(area.width.min(76) * 3 / 5, 70);
    let (top, bottom) = split_top(Rect { width, ..area }, usize::from(area.height) / 2);
    draw_list(app, canvas, top);
    draw_files(app, canvas, bottom);
    draw_diff(app, canvas, Rect { x: area.x + width, width: area.width - width, ..area });
}

fn draw_list(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let changes = &app.changes;
    canvas.on_click(area, Action::Focus(Pane::Changes));
    let project = Some(&changes.place.project).filter(|project| project.is_absolute());
    let title = project.map_or("Changes".into(), |project| format!("Changes in {}", app.host_path(project)));
    let inside = canvas.panel(area, &title, app.focus == Pane::Changes);
    let inside = canvas.prose(inside, &Vec::from_iter(changes.place.warning.as_ref().map(theme::warning)));
    let empty = "None yet. Whatever a run changes in the project is listed here, and can be undone.";
    let Some(inside) = changes.list.draw_state(canvas, inside, empty) else { return };
    let zone =
        app.caller.env.get("TZ").and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system);
    let callers =
        changes.list.all().iter().map(|row| row.caller.split(' ').next().unwrap_or_default().chars().count());
    let widest = callers.max().unwrap_or(0).min(WIDEST_CALLER);
    let cells = |row: &ChangeRow| {
        let is_today = app.now.duration_since(row.time).as_hours() < 24;
        let time = row
            .time
            .to_zoned_datetime(zone.clone())
            .strftime(if is_today { "%R" } else { "%m-%d" })
            .to_string();
        let title = clipped(&row.title(), 200);
        let mut changed = Line::from(counts(&row.changes));
        changed.extend(row.loss.as_ref().map(|_| Span::styled(" ⚠", CAUTION)));
        let title = if row.run_id.is_some() { Span::raw(title) } else { faint(title) };
        // One cell, so that a narrow window cuts the command and keeps who ran it.
        let caller: String =
            row.caller.split(' ').next().unwrap_or_default().chars().take(WIDEST_CALLER).collect();
        vec![
            Line::from(vec![faint(time), Span::styled(format!(" {caller:widest$} "), ACCENT), title]),
            changed,
        ]
    };
    let columns = [Column::Wide(""), Column::Fixed("", 0)];
    changes.list.draw(canvas, inside, &columns, (Pane::Changes, app.focus), cells);
}

fn draw_files(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let changes = &app.changes;
    canvas.on_click(area, Action::Focus(Pane::ChangedFiles));
    let inside = canvas.panel(area, "Files", app.focus == Pane::ChangedFiles);
    let Some(row) = changes.list.current().filter(|_| changes.has_files()) else { return };
    let (listed, total) = (changes.files.all().len() as u64, row.changes.total());
    match changes.picked.len() as u64 {
        0 if listed < total => {
            canvas.badge(inside, faint(format!("the first {} of {}", figure(listed), figure(total))))
        }
        0 => canvas.badge(inside, faint(counted(total, "path"))),
        picked => canvas.badge(inside, Span::styled(format!("{} picked", figure(picked)), KEY)),
    }
    let Some(inside) = changes.files.draw_state(canvas, inside, "They ended as they began.") else { return };
    let cells = |file: &ChangedPath| {
        let mark = Span::styled(if changes.picked.contains(&file.path) { "✓ " } else { "  " }, KEY);
        let name = Line::from(vec![
            mark,
            Span::styled(format!("{} ", file.change), style(file.change)),
            file.name().into(),
        ]);
        let note = match file.restorable {
            false => Span::styled("not restorable", CAUTION),
            true if file.planted => Span::styled("⚠ may run here", CAUTION),
            true => faint(if file.is_folder { String::new() } else { size(file.size) }),
        };
        vec![name, note.into()]
    };
    changes.files.draw(
        canvas,
        inside,
        &[Column::Wide(""), Column::Fixed("", 0)],
        (Pane::ChangedFiles, app.focus),
        cells,
    );
}

fn draw_diff(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let changes = &app.changes;
    canvas.on_click(area, Action::Focus(Pane::Diff));
    let file = changes.files.current().filter(|_| changes.has_files());
    let inside = canvas.panel(area, &file.map_or("Diff".into(), ChangedPath::name), app.focus == Pane::Diff);
    let (Some(row), Some(file)) = (changes.list.current(), file) else { return };
    let loss = row.loss.iter().map(|loss| format!("This run {loss}."));
    let reason = file.reason.iter().map(|reason| format!("Not restorable: {reason}."));
    let mut notes: Vec<_> = loss.chain(row.caution.clone()).chain(reason).map(theme::warning).collect();
    notes.extend((!notes.is_empty()).then(Line::default));
    let mut rows = paragraphs(&notes, inside.width);
    let lines = changes.diff.iter().filter(|(path, _)| *path == file.path).flat_map(|(_, lines)| lines);
    rows.extend(lines.flat_map(|line| wrap_anywhere(line, inside.width)));
    canvas.drawn.scroll_limit = Canvas::overflow(inside, rows.len());
    canvas.scrolled(inside, &rows, changes.scroll);
}
