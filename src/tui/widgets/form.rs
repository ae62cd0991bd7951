//! A form built from declared fields. Its owner decides what the values mean and where they go.

use crossterm::event::{Event, KeyCode};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use tui_input::Input;
use unicode_width::UnicodeWidthStr;

use super::theme::{self, KEY, PLAIN, faint};
use super::{Canvas, draw_input, split_bottom, split_top, type_into, wrap_words};
use crate::config::{Field, FieldKind, Overrides, Presence};
use crate::protocol::Caller;
use crate::setup::completion;
use crate::tui::keys::Action;

const FEWEST_HELP_ROWS: usize = 2;
const WIDEST_LABEL: usize = 30;

pub struct Form {
    entries: Vec<Entry>,
    focus: usize,
    /// What the focused path may go on with. Shown in place of the help.
    candidates: Vec<String>,
}

struct Entry {
    field: Field,
    input: Input,
    /// What is in force now. A secret's is empty: it never enters a form.
    saved: Option<String>,
    error: Option<String>,
}

impl Entry {
    fn text(&self) -> &str {
        self.input.value().trim()
    }

    fn options(&self) -> Option<Vec<&str>> {
        match &self.field.kind {
            FieldKind::Flag => Some(vec!["no", "yes"]),
            FieldKind::Choice(options) => Some(options.iter().map(String::as_str).collect()),
            _ => None,
        }
    }

    /// The option in force, be it chosen or the default.
    fn chosen(&self) -> &str {
        let text = Some(self.text()).filter(|text| !text.is_empty()).or(self.field.default.as_deref());
        match (&self.field.kind, text) {
            (FieldKind::Flag, Some(text)) if self.field.parse(text) == Ok(true.into()) => "yes",
            (FieldKind::Flag, _) => "no",
            (_, text) => text.unwrap_or_default(),
        }
    }

    fn keeps_secret(&self) -> bool {
        self.field.kind == FieldKind::Secret && self.saved.is_some()
    }

    fn problem(&self) -> Option<String> {
        if !self.text().is_empty() {
            return self.field.parse(self.text()).err().map(|failure| failure.message);
        }
        let is_needed = self.field.presence == Presence::Required && self.field.default.is_none();
        (is_needed && !self.keeps_secret()).then(|| "This is needed.".into())
    }

    fn draw_value(&self, canvas: &mut Canvas<'_>, area: Rect, has_focus: bool) {
        if self.options().is_some() {
            let arrow = |arrow| if has_focus { Span::styled(arrow, KEY) } else { faint(arrow) };
            canvas.line(area, vec![arrow("‹ "), Span::raw(self.chosen()), arrow(" ›")]);
            return;
        }
        let placeholder = match &self.field.default {
            _ if self.keeps_secret() => "saved; type to replace it",
            Some(default) => default,
            None if self.field.presence == Presence::Required => "needed",
            None => "optional",
        };
        let masked = (self.field.kind == FieldKind::Secret).then(|| {
            Input::new("•".repeat(self.input.value().chars().count())).with_cursor(self.input.cursor())
        });
        draw_input(canvas, area, masked.as_ref().unwrap_or(&self.input), placeholder, has_focus);
    }
}

impl Form {
    /// `saved` holds the values in force, as a person would type them.
    pub fn new(fields: &[Field], saved: &Overrides) -> Self {
        let entry = |field: &Field| {
            let is_secret = field.kind == FieldKind::Secret;
            let saved =
                saved.get(&field.key).map(|text| if is_secret { String::new() } else { text.clone() });
            let input = Input::new(saved.clone().unwrap_or_default());
            Entry { field: field.clone(), input, saved, error: None }
        };
        let shown = fields.iter().filter(|field| field.presence != Presence::Advanced);
        Self { entries: shown.map(entry).collect(), focus: 0, candidates: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// What a field holds, or for a flag or a choice what it shows.
    pub fn value(&self, key: &str) -> Option<&str> {
        let entry = self.entries.iter().find(|entry| entry.field.key == key)?;
        Some(if entry.options().is_some() { entry.chosen() } else { entry.text() })
    }

    /// The values that differ from the saved ones. An empty one was cleared.
    pub fn changes(&self) -> Overrides {
        let changed =
            self.entries.iter().filter(|entry| entry.text() != entry.saved.as_deref().unwrap_or(""));
        changed.map(|entry| (entry.field.key.clone(), entry.text().to_owned())).collect()
    }

    /// Puts each error beside its field, and the focus on the first. Returns whether there was none.
    pub fn validate(&mut self) -> bool {
        for entry in &mut self.entries {
            entry.error = entry.problem();
        }
        let first = self.entries.iter().position(|entry| entry.error.is_some());
        self.focus = first.unwrap_or(self.focus);
        first.is_none()
    }

    /// For an error that only the form's owner can find.
    pub fn reject(&mut self, key: &str, message: String) {
        if let Some(index) = self.entries.iter().position(|entry| entry.field.key == key) {
            self.entries[index].error = Some(message);
            self.focus = index;
        }
    }

    /// Moves the focus. Returns whether the form was submitted, and is valid.
    pub fn act(&mut self, action: Action) -> bool {
        let last = self.entries.len().saturating_sub(1);
        self.candidates.clear();
        let next = match action {
            Action::Submit => return self.validate(),
            Action::Open if self.focus == last => return self.validate(),
            Action::Open => Some(self.focus + 1),
            Action::Press(index) => Some(index),
            _ => action.moved(self.focus),
        };
        if let (Some(next), Some(left)) = (next, self.entries.get_mut(self.focus)) {
            left.error = left.problem().filter(|_| !left.text().is_empty());
            self.focus = next.min(last);
        }
        false
    }

    /// Returns whether a value changed.
    pub fn type_in(&mut self, event: &Event) -> bool {
        let Some(entry) = self.entries.get_mut(self.focus) else { return false };
        let has_changed = match (entry.options(), event.as_key_event().map(|key| key.code)) {
            (None, _) => type_into(&mut entry.input, event),
            (Some(options), Some(key @ (KeyCode::Left | KeyCode::Right | KeyCode::Char(' ')))) => {
                let step = if key == KeyCode::Left { options.len().saturating_sub(1) } else { 1 };
                let next =
                    options.iter().position(|option| *option == entry.chosen()).map_or(0, |at| at + step);
                entry.input = options.iter().cycle().nth(next).copied().unwrap_or_default().into();
                true
            }
            (Some(_), _) => false,
        };
        entry.error.take_if(|_| has_changed);
        self.candidates.clear();
        has_changed
    }

    /// Completes the focused path, or lists its endings. Returns whether there was anything new to do.
    pub fn complete(&mut self, caller: &Caller) -> bool {
        let Some(entry) = self.entries.get_mut(self.focus) else { return false };
        let Some(found) = completion::of(&entry.field, entry.text(), caller) else { return false };
        let is_new = found.text != entry.text() || found.candidates != self.candidates;
        (entry.input, entry.error, self.candidates) = (found.text.into(), None, found.candidates);
        is_new
    }

    /// Enough for any field's help, so that the form holds still as the focus moves.
    fn help_rows(&self, width: u16) -> usize {
        let rows = |entry: &Entry| wrap_words(&faint(&entry.field.help).into(), width).len();
        self.entries.iter().map(rows).fold(FEWEST_HELP_ROWS, usize::max)
    }

    /// The least that shows a few fields and all of their help.
    pub fn least_height(&self, width: u16) -> usize {
        self.height(width).min(3 + 1 + self.help_rows(width))
    }

    fn label_width(&self) -> u16 {
        let widest = self.entries.iter().map(|entry| entry.field.label.width()).max().unwrap_or(0);
        widest.min(WIDEST_LABEL) as u16 + 5
    }

    fn error_rows(&self, entry: &Entry, width: u16) -> Vec<Line<'static>> {
        let width = width.saturating_sub(self.label_width());
        entry.error.iter().flat_map(|error| wrap_words(&theme::error(error), width)).collect()
    }

    pub fn height(&self, width: u16) -> usize {
        let fields: usize = self.entries.iter().map(|entry| 1 + self.error_rows(entry, width).len()).sum();
        if self.is_empty() { 0 } else { fields + 1 + self.help_rows(width) }
    }

    /// The fields, scrolled so that the focus shows, and below them its help.
    pub fn draw(&self, canvas: &mut Canvas<'_>, area: Rect) {
        let Some(focused) = self.entries.get(self.focus) else { return };
        let (mut rest, help) = split_bottom(
            area,
            (1 + self.help_rows(area.width)).min(usize::from(area.height).saturating_sub(1)),
        );
        let (gap, help) = split_top(help, 1);
        let said = if self.candidates.is_empty() {
            faint(&focused.field.help)
        } else {
            self.candidates.join("  ").into()
        };
        canvas.prose(help, &[said.into()]);
        let errors: Vec<_> = self.entries.iter().map(|entry| self.error_rows(entry, area.width)).collect();
        let rows_from =
            |first: usize| errors[first..=self.focus].iter().map(|rows| 1 + rows.len()).sum::<usize>();
        let first =
            (0..self.focus).find(|&first| rows_from(first) <= usize::from(rest.height)).unwrap_or(self.focus);
        let indent = self.label_width().min(area.width);
        let mut hidden = first;
        for (index, (entry, error)) in self.entries.iter().zip(&errors).enumerate().skip(first) {
            hidden += usize::from(rest.is_empty());
            let (place, below) = split_top(rest, 1 + error.len());
            let (marker, style) = if index == self.focus { ('›', KEY) } else { (' ', PLAIN) };
            let label = Span::styled(format!("{marker} {}", entry.field.label), style);
            canvas.line(Rect { width: indent.saturating_sub(2), ..place }, label);
            let value = Rect { x: place.x + indent, width: place.width - indent, ..place };
            entry.draw_value(canvas, value, index == self.focus);
            canvas.rows(split_top(value, 1).1, error);
            canvas.on_click(place, Action::Press(index));
            rest = below;
        }
        if hidden > 0 {
            canvas.line_at_right(gap, Span::styled(format!("↑↓ {hidden} more"), KEY));
        }
    }
}
