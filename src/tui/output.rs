//! Reads one run's output as lines of styled text. Colours and rewriting the current line are honoured;
//! every other escape sequence is dropped, so output can reach nothing outside its own line.

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use vte::{Params, Parser, Perform};

use super::widgets::styled_line;

/// A longer line goes on in the next.
const LONGEST_LINE: usize = 2000;
/// A longer escape sequence is abandoned.
const LONGEST_SEQUENCE: usize = 64 * 1024;

#[derive(Default)]
pub struct Decoder {
    parser: Parser,
    row: Row,
    swallowed: usize,
}

#[derive(Default)]
struct Row {
    cells: Vec<(char, Style)>,
    column: usize,
    style: Style,
    /// With whether each was cut short.
    finished: Vec<(Line<'static>, bool)>,
    has_written: bool,
}

impl Decoder {
    /// The lines that `text` finishes, each with whether it goes on in the next.
    pub fn read(&mut self, text: &str) -> Vec<(Line<'static>, bool)> {
        self.parser.advance(&mut self.row, text.as_bytes());
        self.swallowed =
            if std::mem::take(&mut self.row.has_written) { 0 } else { self.swallowed + text.len() };
        if self.swallowed > LONGEST_SEQUENCE {
            (self.parser, self.swallowed) = (Parser::new(), 0);
        }
        std::mem::take(&mut self.row.finished)
    }

    pub fn unfinished(&self) -> Option<Line<'static>> {
        (!self.row.cells.is_empty()).then(|| styled_line(&self.row.cells))
    }
}

impl Row {
    fn finish(&mut self, is_cut: bool) {
        self.finished.push((styled_line(&self.cells), is_cut));
        self.cells.clear();
        self.column = 0;
    }

    /// Backgrounds and concealment are left out: output must stay readable on any theme.
    fn set_style(&mut self, params: &Params) {
        let mut groups = params.iter();
        while let Some(group) = groups.next() {
            let style = &mut self.style;
            match group.first().copied().unwrap_or(0) {
                0 => *style = Style::new(),
                1 => style.add_modifier |= Modifier::BOLD,
                2 => style.add_modifier |= Modifier::DIM,
                4 => style.add_modifier |= Modifier::UNDERLINED,
                22 => style.add_modifier -= Modifier::BOLD | Modifier::DIM,
                24 => style.add_modifier -= Modifier::UNDERLINED,
                code @ 31..=36 => style.fg = Some(Color::Indexed(code as u8 - 30)),
                code @ 90..=96 => style.fg = Some(Color::Indexed(code as u8 - 82)),
                30 | 37 | 39 | 97 => style.fg = None,
                code @ (38 | 48 | 58) if group.len() == 1 => {
                    let mut next =
                        || groups.next().and_then(|group| group.first()).map_or(0, |value| *value as u8);
                    let colour =
                        if next() == 5 { Color::Indexed(next()) } else { Color::Rgb(next(), next(), next()) };
                    style.fg = if code == 38 { Some(colour) } else { style.fg };
                }
                _ => {}
            }
        }
    }
}

impl Perform for Row {
    fn print(&mut self, character: char) {
        if self.column >= LONGEST_LINE {
            self.finish(true);
        }
        if self.column >= self.cells.len() {
            self.cells.resize(self.column + 1, (' ', Style::new()));
        }
        self.cells[self.column] = (character, self.style);
        self.column += 1;
        self.has_written = true;
    }

    fn execute(&mut self, byte: u8) {
        self.has_written = true;
        match byte {
            b'\n' => self.finish(false),
            b'\r' => self.column = 0,
            b'\x08' => self.column = self.column.saturating_sub(1),
            b'\t' => self.column = (self.column / 8 + 1) * 8,
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let first = params.iter().flatten().next().map_or(0, |value| usize::from(*value));
        match action {
            _ if !intermediates.is_empty() => {}
            'm' => self.set_style(params),
            'K' => self.cells.truncate(if first == 0 { self.column } else { 0 }),
            'G' => self.column = first.saturating_sub(1).min(LONGEST_LINE),
            _ => {}
        }
    }
}
