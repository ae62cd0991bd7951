//! The only way to the screen's cells. All text is escaped and clipped here, so no caller can forget to.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::theme::{ACCENT, FAINT, KEY, PLAIN, SELECTED, STRONG, faint};
use super::wrap::{escaped, paragraphs};
use crate::provider_api::Progress;
use crate::text::{counted, size};
use crate::tui::keys::Action;

/// The last frame's layout, for handling keys and clicks.
#[derive(Default)]
pub struct Drawn {
    /// Later ones lie on top.
    pub clicks: Vec<(Rect, Action)>,
    pub cursor: Option<Position>,
    /// How far the topmost popup can scroll.
    pub scroll_limit: usize,
    /// Where the session's output is.
    pub output: Rect,
    /// The window was too small to show anything.
    pub is_cramped: bool,
}

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    pub drawn: Drawn,
    /// The rows at the bottom that a popup leaves alone.
    pub foot: usize,
}

/// The first `rows` of `area`, and the rest.
pub fn split_top(area: Rect, rows: usize) -> (Rect, Rect) {
    let height = u16::try_from(rows).unwrap_or(u16::MAX).min(area.height);
    (Rect { height, ..area }, Rect { y: area.y + height, height: area.height - height, ..area })
}

/// The rest, and the last `rows` of `area`.
pub fn split_bottom(area: Rect, rows: usize) -> (Rect, Rect) {
    split_top(area, usize::from(area.height).saturating_sub(rows))
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer) -> Self {
        Self { buffer, drawn: Drawn::default(), foot: 0 }
    }

    pub fn area(&self) -> Rect {
        self.buffer.area
    }

    /// Writes on the first row of `area`, with an ellipsis where it does not fit. Returns the rest of that row.
    pub fn line<'t>(&mut self, area: Rect, line: impl Into<Line<'t>>) -> Rect {
        let area = split_top(area, 1).0.intersection(self.area());
        if area.is_empty() {
            return Rect { width: 0, ..area };
        }
        let line = escaped(&line.into());
        let is_cut = line.width() > usize::from(area.width);
        let (mut end, _) = self.buffer.set_line(area.x, area.y, &line, area.width - u16::from(is_cut));
        if is_cut {
            (end, _) = self.buffer.set_stringn(end, area.y, "…", 1, FAINT);
        }
        Rect { x: end, width: area.right() - end, ..area }
    }

    pub fn line_at_right<'t>(&mut self, area: Rect, line: impl Into<Line<'t>>) {
        let line = escaped(&line.into());
        let width = u16::try_from(line.width()).unwrap_or(u16::MAX).min(area.width);
        self.line(Rect { x: area.right() - width, width, ..area }, line);
    }

    /// Writes rows that are wrapped already. Returns the space below them.
    pub fn rows(&mut self, area: Rect, rows: &[Line<'_>]) -> Rect {
        for (place, row) in area.rows().zip(rows) {
            self.line(place, row.clone());
        }
        split_top(area, rows.len()).1
    }

    /// Wraps and writes prose. Returns the space below it.
    pub fn prose(&mut self, area: Rect, lines: &[Line<'_>]) -> Rect {
        self.rows(area, &paragraphs(lines, area.width))
    }

    /// How many rows [`Canvas::scrolled`] can skip.
    pub fn overflow(area: Rect, rows: usize) -> usize {
        if rows > usize::from(area.height) { rows + 1 - usize::from(area.height) } else { 0 }
    }

    /// Writes rows from `offset` on. Where they do not all fit, the last row says how many are out of sight.
    pub fn scrolled(&mut self, area: Rect, rows: &[Line<'_>], offset: usize) {
        let limit = Self::overflow(area, rows.len());
        let offset = offset.min(limit);
        let (window, footer) = split_bottom(area, usize::from(limit > 0));
        self.rows(window, rows.get(offset..).unwrap_or_default());
        let hidden = [('↑', offset, "above"), ('↓', limit - offset, "below")];
        let notes = hidden.into_iter().filter(|(_, count, _)| *count > 0).map(|(arrow, count, side)| {
            Span::styled(format!("{arrow} {} {side}   ", counted(count as u64, "more row")), KEY)
        });
        self.line(footer, notes.collect::<Line<'_>>());
    }

    pub fn style(&mut self, area: Rect, style: Style) {
        self.buffer.set_style(area, style);
    }

    pub fn on_click(&mut self, area: Rect, action: Action) {
        self.drawn.clicks.push((area, action));
    }

    /// A titled box. Returns its inside.
    pub fn panel(&mut self, area: Rect, title: &str, has_focus: bool) -> Rect {
        let (border, heading) = if has_focus { (ACCENT, KEY) } else { (FAINT, PLAIN.not_dim()) };
        self.boxed(area, Span::styled(format!(" {title} "), heading), border);
        area.inner(Margin::new(2, 1))
    }

    /// Writes at the right of the top border of the box whose inside this is.
    pub fn badge(&mut self, inside: Rect, badge: Span<'_>) {
        let border = Rect { y: inside.y.saturating_sub(1), height: 1, width: inside.width + 1, ..inside };
        let style = PLAIN.fg(ratatui::style::Color::Reset).not_dim().patch(badge.style);
        self.line_at_right(border, Span::styled(format!(" {} ", badge.content), style));
    }

    /// The width inside a popup on a screen `columns` wide.
    pub fn popup_width(columns: u16) -> u16 {
        columns.saturating_sub(8).min(84)
    }

    /// A centred box, `rows` high inside if there is room, over a dimmed screen that takes no more clicks.
    pub fn popup(&mut self, title: &str, rows: usize, border: Style) -> Rect {
        let screen = split_bottom(self.area(), self.foot).0;
        self.drawn.clicks.clear();
        self.drawn.cursor = None;
        let behind = Style::reset().add_modifier(Modifier::DIM);
        self.style(split_top(screen, 1).1, behind);
        let width = (Self::popup_width(screen.width) + 4).min(screen.width);
        let height = split_top(screen, rows + 2).0.height.min(screen.height.saturating_sub(1));
        let (x, y) = ((screen.width - width) / 2, (screen.height - height).div_ceil(2));
        let area = Rect { x, y, width, height };
        // A margin, so that no wide character behind it straddles its edge.
        Clear.render(area.outer(Margin::new(1, 0)).intersection(screen), self.buffer);
        self.boxed(area, Span::styled(format!(" {title} "), STRONG.fg(ratatui::style::Color::Reset)), border);
        area.inner(Margin::new(2, 1))
    }

    fn boxed(&mut self, area: Rect, title: Span<'_>, border: Style) {
        Block::bordered().border_type(BorderType::Rounded).border_style(border).render(area, self.buffer);
        self.line(area.inner(Margin::new(1, 0)), title);
    }

    /// A row of buttons, each with its key.
    pub fn buttons(&mut self, area: Rect, buttons: &[(&str, &str, Action)], selected: usize) {
        let mut rest = area;
        for (index, (key, label, action)) in buttons.iter().enumerate() {
            rest = self.button(rest, &format!("[{key}]"), label, *action, index == selected);
            rest = self.line(rest, " ");
        }
    }

    /// Returns the rest of the row.
    pub fn button(&mut self, area: Rect, key: &str, label: &str, action: Action, is_selected: bool) -> Rect {
        let (key_style, style) = if is_selected { (SELECTED.bold(), SELECTED.bold()) } else { (KEY, PLAIN) };
        let spans =
            vec![Span::styled(format!(" {key}"), key_style), Span::styled(format!(" {label} "), style)];
        let after = self.line(area, spans);
        self.on_click(Rect { width: area.width - after.width, height: 1, ..area }, action);
        after
    }
}

pub fn progress_line(progress: &Progress) -> Line<'static> {
    const BAR: u64 = 20;
    let mut spans = vec![Span::raw(format!("{} ", progress.step))];
    match progress.total.filter(|total| *total > 0) {
        Some(total) => {
            let filled = (progress.done.min(total).saturating_mul(BAR) / total) as usize;
            spans.push(Span::styled("━".repeat(filled), KEY));
            spans.push(faint("─".repeat(BAR as usize - filled)));
            spans.push(Span::raw(format!(" {} of {}", size(progress.done), size(total))));
        }
        None if progress.done > 0 => spans.push(faint(size(progress.done))),
        None => spans.push(faint("…")),
    }
    spans.into()
}
