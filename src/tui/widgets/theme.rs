//! Styles. They come from the terminal's own palette and set no background, so they suit light and dark
//! alike. Colour never carries a meaning alone: a symbol, a word or reverse video goes with it.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::provider_api::Readiness;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().cyan();
pub const KEY: Style = Style::new().cyan().bold();
pub const GOOD: Style = Style::new().green();
/// Hard to read on white, so it is kept to symbols, borders and single words.
pub const CAUTION: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();
pub const DANGER: Style = Style::new().red().bold();
pub const SELECTED: Style = Style::new().cyan().reversed().not_dim();
pub const FOUND: Style = Style::new().yellow().reversed();

pub fn faint(text: impl Into<String>) -> Span<'static> {
    Span::styled(text.into(), FAINT)
}

pub fn strong(text: impl Into<String>) -> Span<'static> {
    Span::styled(text.into(), STRONG)
}

pub fn fact(label: &str, value: String) -> Line<'static> {
    Line::from(vec![faint(format!("{label:<11}")), Span::raw(value)])
}

pub fn success(text: impl Into<String>) -> Line<'static> {
    Line::from(vec![Span::styled("✓ ", GOOD), Span::raw(text.into())])
}

pub fn warning(text: impl Into<String>) -> Line<'static> {
    Line::from(vec![Span::styled("⚠ ", CAUTION), Span::raw(text.into())])
}

pub fn error(text: impl Into<String>) -> Line<'static> {
    Line::from(vec![Span::styled("✗ ", DANGER), Span::styled(text.into(), BAD)])
}

pub fn readiness(state: Option<Readiness>) -> Span<'static> {
    let Some(state) = state else { return faint("… probing") };
    let (symbol, style) = match state {
        Readiness::Ready => ('●', GOOD),
        Readiness::NeedsSetup => ('◐', CAUTION),
        Readiness::Unavailable => ('○', BAD),
    };
    Span::styled(format!("{symbol} {state}"), style)
}
