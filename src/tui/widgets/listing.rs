//! Rows from the daemon: which are shown, which is selected, and the table that they are drawn in.

use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};
use tui_input::Input;

use super::theme::{self, FAINT, KEY, SELECTED, STRONG, faint};
use super::wrap::escaped;
use super::{Canvas, draw_input, split_bottom, split_top};
use crate::failure::{Failure, Result};
use crate::tui::keys::{Action, Pane};

const GAP: usize = 2;
const WIDEST_COLUMN: usize = 28;

pub trait Listed {
    /// Keeps the selection on the same row when the list changes.
    fn id(&self) -> &str;
    /// What the filter looks through; `None` when the daemon has applied it.
    fn searched(&self) -> Option<String>;
}

#[derive(Default)]
pub struct Cursor {
    /// Among the rows that are shown.
    pub selected: usize,
    pub filter: Input,
    pub is_filtering: bool,
}

impl Cursor {
    /// Returns whether `action` was a movement.
    pub fn step(&mut self, action: Action, count: usize) -> bool {
        let moved = match action {
            Action::Pick(_, row) => Some(row),
            _ => action.moved(self.selected),
        };
        self.selected = moved.unwrap_or(self.selected).min(count.saturating_sub(1));
        moved.is_some()
    }
}

pub struct Listing<T> {
    /// Absent until the first answer.
    rows: Option<Vec<T>>,
    failure: Option<Failure>,
    pub cursor: Cursor,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { rows: None, failure: None, cursor: Cursor::default() }
    }
}

impl<T: Listed> Listing<T> {
    pub fn all(&self) -> &[T] {
        self.rows.as_deref().unwrap_or_default()
    }

    pub fn rows_mut(&mut self) -> &mut Vec<T> {
        self.rows.get_or_insert_default()
    }

    pub fn shown(&self) -> Vec<&T> {
        let wanted = self.cursor.filter.value().to_lowercase();
        let matches = |row: &&T| {
            wanted.is_empty() || row.searched().is_none_or(|text| text.to_lowercase().contains(&wanted))
        };
        self.all().iter().filter(matches).collect()
    }

    pub fn current(&self) -> Option<&T> {
        self.shown().get(self.cursor.selected).copied()
    }

    pub fn select(&mut self, id: &str) {
        let shown = self.shown();
        let nearest = self.cursor.selected.min(shown.len().saturating_sub(1));
        self.cursor.selected = shown.iter().position(|row| row.id() == id).unwrap_or(nearest);
    }

    /// A failure is shown beside the last good rows.
    pub fn replace(&mut self, answer: Result<Vec<T>>) {
        let selected = self.current().map(|row| row.id().to_owned()).unwrap_or_default();
        match answer {
            Ok(rows) => (self.rows, self.failure) = (Some(rows), None),
            Err(failure) => self.failure = Some(failure),
        }
        self.select(&selected);
    }

    pub fn cursor_and_count(&mut self) -> (&mut Cursor, usize) {
        let count = self.shown().len();
        (&mut self.cursor, count)
    }

    /// Draws the filter and any failure, and for want of rows says why. Returns the space left for rows.
    pub fn draw_state(&self, canvas: &mut Canvas<'_>, area: Rect, when_empty: &str) -> Option<Rect> {
        let filter = &self.cursor.filter;
        let has_filter = self.cursor.is_filtering || !filter.value().is_empty();
        let (mut area, filter_row) = split_bottom(area, has_filter.into());
        let rest = canvas.line(filter_row, Span::styled("/ ", KEY));
        draw_input(canvas, rest, filter, "type to filter", self.cursor.is_filtering);
        if let Some(failure) = &self.failure {
            area = canvas.prose(area, &[theme::error(format!("{failure} Press r to try again."))]);
        }
        let note = match &self.rows {
            _ if !self.shown().is_empty() => return Some(area),
            _ if self.failure.is_some() => "",
            None => "Loading…",
            Some(_) if has_filter => "Nothing matches. Press esc to clear the filter.",
            Some(_) => when_empty,
        };
        canvas.prose(area, &[faint(note).into()]);
        None
    }

    pub fn draw(
        &self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        columns: &[Column],
        (pane, focus): (Pane, Pane),
        cells: impl Fn(&T) -> Vec<Line<'static>>,
    ) {
        let rows: Vec<_> = self.shown().into_iter().map(cells).collect();
        draw_table(canvas, area, columns, &rows, (pane, self.cursor.selected, pane == focus));
    }
}

#[derive(Clone, Copy)]
pub enum Column {
    /// Dropped when the table is too wide, highest number first. Zero is always kept.
    Fixed(&'static str, u8),
    /// Takes the room that is left.
    Wide(&'static str),
}

/// `area` is the inside of a panel: the selection and the scroll arrows reach into its padding.
pub fn draw_table(
    canvas: &mut Canvas<'_>,
    area: Rect,
    columns: &[Column],
    rows: &[Vec<Line<'_>>],
    (pane, selected, has_focus): (Pane, usize, bool),
) {
    let titles: Vec<Line<'_>> = columns
        .iter()
        .map(|(Column::Fixed(title, _) | Column::Wide(title))| Line::styled(*title, FAINT))
        .collect();
    let widths = fit(columns, &titles, rows, area.width.into());
    // A table with room to spare spreads out a little.
    let spare = usize::from(area.width).saturating_sub(widths.iter().map(|width| width + GAP).sum());
    let gap = GAP + (spare / columns.len()).min(4);
    let draw_row = |canvas: &mut Canvas<'_>, place: Rect, cells: &[Line<'_>]| {
        let mut x = place.x;
        for (cell, &width) in cells.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            canvas.line(Rect { x, width: width as u16, ..place }.intersection(place), cell.clone());
            x += (width + gap) as u16;
        }
    };
    let (heading, body) = split_top(area, titles.iter().any(|title| title.width() > 0).into());
    draw_row(canvas, heading, &titles);

    let height = usize::from(body.height);
    let first = selected.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
    for (place, (index, cells)) in body.rows().zip(rows.iter().enumerate().skip(first)) {
        draw_row(canvas, place, cells);
        let padded = place.outer(Margin::new(1, 0));
        canvas.on_click(padded, Action::Pick(pane, index));
        if index == first && first > 0 {
            canvas.line_at_right(padded, Span::styled("↑", KEY));
        } else if index + 1 == first + height && index + 1 < rows.len() {
            canvas.line_at_right(padded, Span::styled("↓", KEY));
        }
        if index == selected {
            canvas.style(padded, if has_focus { SELECTED } else { STRONG });
        }
    }
}

/// Each column's width, or zero for one that is dropped.
fn fit(columns: &[Column], titles: &[Line<'_>], rows: &[Vec<Line<'_>>], room: usize) -> Vec<usize> {
    let widest = |index| {
        let cells = rows.iter().filter_map(|row| row.get(index)).chain(titles.get(index));
        cells.map(|cell: &Line<'_>| escaped(cell).width()).max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let mut widths: Vec<usize> = (0..columns.len()).map(widest).collect();
    let total = |widths: &[usize]| {
        widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>().saturating_sub(GAP)
    };
    for turn in (1..=columns.len() as u8).rev() {
        let next =
            columns.iter().position(|column| matches!(column, Column::Fixed(_, rank) if *rank == turn));
        if let Some(index) = next.filter(|_| total(&widths) > room) {
            widths[index] = 0;
        }
    }
    if let Some(index) = columns.iter().position(|column| matches!(column, Column::Wide(_))) {
        widths[index] = (widths[index] + room).saturating_sub(total(&widths)).max(1);
    }
    widths
}
