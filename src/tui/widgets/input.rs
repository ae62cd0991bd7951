//! One line of typed text.

use crossterm::event::Event;
use ratatui::layout::{Position, Rect};
use tui_input::Input;
use tui_input::backend::crossterm::to_input_request;
use unicode_width::UnicodeWidthStr;

use super::Canvas;
use super::theme::faint;
use crate::text::visible;

/// Applies a key or a paste. Returns whether the text changed.
pub fn type_into(input: &mut Input, event: &Event) -> bool {
    if let Event::Paste(pasted) = event {
        // Terminals send a pasted line break as a carriage return.
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let mut text: String = input.value().chars().take(input.cursor()).collect();
        text.push_str(pasted.trim_end_matches('\n'));
        let cursor = text.chars().count();
        text.extend(input.value().chars().skip(input.cursor()));
        *input = Input::new(text).with_cursor(cursor);
        return true;
    }
    to_input_request(event).and_then(|request| input.handle(request)).is_some_and(|changed| changed.value)
}

/// Shows the part around the cursor, or `placeholder` while there is no text.
pub fn draw_input(canvas: &mut Canvas<'_>, area: Rect, input: &Input, placeholder: &str, has_focus: bool) {
    let room = usize::from(area.width);
    let cursor = if has_focus { input.cursor() } else { 0 };
    let part = |skip: usize, take: usize| {
        let text: String = input.value().chars().skip(skip).take(take).collect();
        visible(&text.replace('\n', "↵")).into_owned()
    };
    let mut before = part(cursor.saturating_sub(room), cursor.min(room));
    while !before.is_empty() && before.width() >= room {
        before.remove(0);
    }
    if has_focus && !area.is_empty() {
        canvas.drawn.cursor = Some(Position::new(area.x + before.width() as u16, area.y));
    }
    if input.value().is_empty() {
        canvas.line(area, faint(placeholder));
    } else {
        canvas.line(area, before + &part(cursor, room + 1));
    }
}
