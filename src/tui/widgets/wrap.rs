//! Breaks styled text into rows, measured in cells. What could drive a terminal comes out as escapes.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::text::visible;

/// What an item of a list may start with. Its further rows are indented to match.
const BULLETS: [&str; 4] = ["✓ ", "✗ ", "⚠ ", "  "];

pub fn escaped(line: &Line<'_>) -> Line<'static> {
    let escape =
        |span: &Span<'_>| Span::styled(visible(&span.content).into_owned(), line.style.patch(span.style));
    line.spans.iter().map(escape).collect()
}

/// For commands and output, where every space counts.
pub fn wrap_anywhere(line: &Line<'_>, width: u16) -> Vec<Line<'static>> {
    wrap(&escaped(line), width.into(), false)
}

/// For prose. A line break in it starts a new row.
pub fn wrap_words(line: &Line<'_>, width: u16) -> Vec<Line<'static>> {
    let mut parts = vec![Line::default()];
    for span in &line.spans {
        for (index, text) in span.content.split('\n').enumerate() {
            if index > 0 {
                parts.push(Line::default());
            }
            if let Some(part) = parts.last_mut() {
                part.push_span(Span::styled(text, line.style.patch(span.style)));
            }
        }
    }
    parts.iter().flat_map(|part| wrap(&escaped(part), width.into(), true)).collect()
}

pub fn paragraphs(lines: &[Line<'_>], width: u16) -> Vec<Line<'static>> {
    lines.iter().flat_map(|line| wrap_words(line, width)).collect()
}

fn wrap(line: &Line<'_>, width: usize, at_words: bool) -> Vec<Line<'static>> {
    let has_bullet = line.spans.first().is_some_and(|first| BULLETS.contains(&first.content.as_ref()));
    let indent = if at_words && has_bullet && width > 8 { 2 } else { 0 };
    let mut rows = Vec::new();
    let mut row: Vec<(&str, Style)> = Vec::new();
    let mut used = 0;
    for grapheme in line.spans.iter().flat_map(|span| span.styled_graphemes(Style::new())) {
        let cells = grapheme.symbol.width();
        if used + cells > width && !row.is_empty() {
            let ends_word = at_words && grapheme.symbol == " ";
            let space = row.iter().rposition(|(symbol, _)| at_words && !ends_word && *symbol == " ");
            let rest = row.split_off(space.filter(|&at| at >= indent).map_or(row.len(), |at| at + 1));
            rows.push(styled_line(&row));
            row = std::iter::repeat_n((" ", Style::new()), indent).chain(rest).collect();
            used = row.iter().map(|(symbol, _)| symbol.width()).sum();
            if ends_word {
                continue;
            }
        }
        row.push((grapheme.symbol, grapheme.style));
        used += cells;
    }
    rows.push(styled_line(&row));
    rows
}

/// One span for each stretch of characters, or of graphemes, that share a style.
pub fn styled_line<T: Copy>(cells: &[(T, Style)]) -> Line<'static>
where
    String: FromIterator<T>,
{
    let runs = cells.chunk_by(|left, right| left.1 == right.1);
    runs.map(|run| Span::styled(run.iter().map(|cell| cell.0).collect::<String>(), run[0].1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::widgets::theme;

    fn texts(rows: Vec<Line<'_>>) -> Vec<String> {
        rows.iter().map(|row| row.to_string().trim_end().to_owned()).collect()
    }

    #[test]
    fn measures_in_cells_and_never_splits_a_character() {
        assert_eq!(texts(wrap_anywhere(&Line::raw("a中文👩‍🔬e\u{301}"), 4)), ["a中", "文👩‍🔬", "e\u{301}"]);
    }

    #[test]
    fn prose_breaks_at_spaces_and_hangs_under_its_bullet() {
        let rows = wrap_words(&theme::warning("one two three abcdefghijklmno\nend"), 10);
        assert_eq!(texts(rows), ["⚠ one two", "  three", "  abcdefgh", "  ijklmno", "end"]);
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(texts(wrap_anywhere(&Line::from(Span::raw("a\x1b[2J")), 20)), [r"a\u{1b}[2J"]);
    }
}
