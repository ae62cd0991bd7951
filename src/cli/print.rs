//! Everything that the commands print. Text from elsewhere is made harmless to the terminal here.

use std::io::{ErrorKind, Write};

use jiff::Timestamp;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::failure::{OrFail, Result};
use crate::protocol::Outcome;
use crate::text::{span, visible, visible_lines};

/// Writes to stdout as it is. A reader that has had enough, such as `head`, is no failure.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    offer(bytes).map(drop)
}

/// As [`bytes`], and says whether a reader is still there.
pub fn offer(bytes: &[u8]) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).or_fail("write to stdout"),
    }
}

pub fn line(text: &str) -> Result<()> {
    bytes(format!("{}\n", visible_lines(text)).as_bytes())
}

/// One JSON value on one line.
pub fn json(value: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_vec(value).or_fail("encode the output")?;
    text.push(b'\n');
    bytes(&text)
}

pub fn json_or_line(as_json: bool, value: &impl Serialize, text: &str) -> Result<()> {
    if as_json { json(value) } else { line(text) }
}

/// A message of our own, on stderr.
pub fn note(text: &str) {
    // A shell's terminal does not return the carriage by itself.
    let end = if crossterm::terminal::is_raw_mode_enabled().unwrap_or(false) { "\r\n" } else { "\n" };
    let _ = write!(std::io::stderr(), "hermes-sandbox: {}{end}", visible_lines(text));
}

/// What there is to say of how a run ended.
pub fn ending(outcome: &Outcome) {
    outcome.message.iter().chain(&outcome.warning()).for_each(|text| note(text));
}

/// `rows` as one JSON array, or else as a table, or `if_empty`.
pub fn listing<T: Serialize, const COLUMNS: usize>(
    rows: &[T],
    as_json: bool,
    if_empty: &str,
    headings: [&str; COLUMNS],
    cells: impl Fn(&T) -> [String; COLUMNS],
) -> Result<()> {
    if as_json || rows.is_empty() {
        return json_or_line(as_json, &rows, if_empty);
    }
    let cells = rows.iter().map(|row| cells(row).map(|cell| visible(&cell).into_owned()));
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(cells).collect();
    let widths: [_; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let padded = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
    let lines = rows
        .iter()
        .map(|row| row.iter().zip(&widths).map(padded).collect::<String>().trim_end().to_owned() + "\n");
    bytes(lines.collect::<String>().as_bytes())
}

/// How long ago, to the second.
pub fn age(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs().max(1);
    span(std::time::Duration::from_secs(seconds.unsigned_abs()))
}

/// An absent cell.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
