//! Reads `.env` as python-dotenv does, except that a line it would skip with a warning is an error.

use std::ops::Range;

use super::Env;
use super::files::{BOM, LARGEST, line_at};
use super::value::expand;

const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];

pub struct Assignment<'a> {
    pub name: &'a str,
    pub value: String,
    /// The value as written, with its quotes.
    pub written: Range<usize>,
    /// Its whole lines, with the last line break.
    pub lines: Range<usize>,
}

/// The last of a name's assignments wins. A `${NAME}` that no earlier line sets is left for [`complete`].
pub fn parse(text: &str) -> Result<Env, String> {
    let mut env = Env::new();
    let mut allowance = 2 * LARGEST;
    for Assignment { name, value, lines, .. } in assignments(text)? {
        let mut overdrawn = false;
        let value = expand(&value, &mut |reference| {
            let earlier = env.get(reference.split_once(":-").map_or(reference, |(name, _)| name))?;
            overdrawn |= earlier.len() > allowance;
            allowance = allowance.saturating_sub(earlier.len());
            (!overdrawn).then(|| earlier.clone())
        });
        if overdrawn {
            return Err(format!("line {} expands to too much", line_at(text.as_bytes(), lines.start)));
        }
        env.insert(name.into(), value.into_owned());
    }
    Ok(env)
}

/// Fills what [`parse`] left from the caller's environment, else with its `:-default` or nothing.
pub fn complete(value: &str, env: &Env) -> String {
    let mut fill = |reference: &str| {
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        Some(env.get(name).map_or(default, String::as_str).to_owned())
    };
    expand(value, &mut fill).into_owned()
}

pub fn assignments(text: &str) -> Result<Vec<Assignment<'_>>, String> {
    let offset = |rest: &str| text.len() - rest.len();
    let mut found = Vec::new();
    let mut rest = text.trim_start_matches(BOM);
    while !rest.is_empty() {
        let start = offset(rest);
        let fault = |what: &str| format!("line {} {what}", line_at(text.as_bytes(), start));
        rest = rest.trim_start_matches(BLANKS);
        if let Some(exported) = rest.strip_prefix("export").filter(|after| after.starts_with(BLANKS)) {
            rest = exported.trim_start_matches(BLANKS);
        }
        let (name, after) = split_before(rest, |next| next.is_whitespace() || matches!(next, '=' | '#'));
        rest = after.trim_start_matches(BLANKS);
        let mut assigned = None;
        if let Some(after) = rest.strip_prefix('=') {
            if name.is_empty() || !name.is_ascii() {
                return Err(fault("does not start with a variable's name"));
            }
            let value_start = after.trim_start_matches(BLANKS);
            // In `NAME= # note` the note is a comment; in `NAME=#a` it is the value.
            let from = if value_start.starts_with('#') { after } else { value_start };
            let (value, after) = take_value(from).ok_or_else(|| fault("opens a quote that never closes"))?;
            assigned = Some((value, offset(from)..offset(after)));
            rest = after.trim_start_matches(BLANKS);
        }
        let (tail, after) = split_before(rest, is_line_break);
        if !tail.trim().is_empty() && !tail.starts_with('#') {
            return Err(fault(if assigned.is_some() {
                "has text after its closing quote"
            } else {
                "is not NAME=value"
            }));
        }
        rest = after.strip_prefix("\r\n").or_else(|| after.strip_prefix(is_line_break)).unwrap_or(after);
        if let Some((value, written)) = assigned {
            let name = name.trim_matches('\'');
            found.push(Assignment { name, value, written, lines: start..offset(rest) });
        }
    }
    Ok(found)
}

fn is_line_break(character: char) -> bool {
    matches!(character, '\r' | '\n')
}

fn split_before(text: &str, stop: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(stop).unwrap_or(text.len()))
}

/// The value that `text` starts with, and what follows it.
fn take_value(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let Some(quote @ ('"' | '\'')) = characters.next() else {
        let (line, _) = split_before(text, is_line_break);
        let mut hashes = line.match_indices('#').map(|(position, _)| line.split_at(position).0);
        let value = hashes.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(line).trim_end();
        return Some((value.into(), text.split_at(value.len()).1));
    };
    let mut value = String::new();
    loop {
        match characters.next()? {
            '\\' => match (characters.next()?, quote) {
                (escaped @ ('\\' | '\''), _) | (escaped @ '"', '"') => value.push(escaped),
                (letter, _) => match "abfnrtv".find(letter).filter(|_| quote == '"') {
                    Some(index) => value.extend("\x07\x08\x0c\n\r\t\x0b".chars().nth(index)),
                    None => value.extend(['\\', letter]),
                },
            },
            '\r' if characters.as_str().starts_with('\n') => {}
            '\r' => value.push('\n'),
            character if character == quote => return Some((value, characters.as_str())),
            character => value.push(character),
        }
    }
}
