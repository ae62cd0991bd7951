//! Reads one of git's config files. To run git for this would run a program outside the jail at a command's bidding.

use std::iter::Peekable;
use std::str::Chars;

/// Each key as `section.name` or `section.subsection.name`, with its value. A fault ends the reading.
pub fn entries(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut rest, mut section, mut entries) = (text.chars().peekable(), String::new(), Vec::new());
    while let Some(first) = rest.next() {
        match first {
            '#' | ';' => _ = rest.find(|it| *it == '\n'),
            '[' => section = heading(&mut rest),
            _ if first.is_whitespace() => {}
            _ if first.is_ascii_alphabetic() => {
                let more = std::iter::from_fn(|| rest.next_if(|it| it.is_ascii_alphanumeric() || *it == '-'));
                let name = String::from_iter([first].into_iter().chain(more)).to_ascii_lowercase();
                while rest.next_if(|it| [' ', '\t'].contains(it)).is_some() {}
                let value = rest.next_if_eq(&'=').map_or("true".into(), |_| value(&mut rest));
                entries.push((format!("{section}.{name}"), value));
            }
            _ => break,
        }
    }
    entries
}

fn heading(rest: &mut Peekable<Chars<'_>>) -> String {
    let (mut name, mut is_quoted) = (String::new(), false);
    while let Some(next) = rest.next() {
        match next {
            '"' => {
                is_quoted = !is_quoted;
                name.extend(is_quoted.then_some('.'));
            }
            '\\' => name.extend(rest.next()),
            _ if is_quoted => name.push(next),
            ']' => break,
            _ => name.extend((!next.is_whitespace()).then_some(next.to_ascii_lowercase())),
        }
    }
    name
}

fn value(rest: &mut Peekable<Chars<'_>>) -> String {
    // Spaces count only between words.
    let (mut value, mut kept, mut is_quoted) = (String::new(), 0, false);
    while let Some(next) = rest.next_if(|it| *it != '\n' && (is_quoted || !['#', ';'].contains(it))) {
        match next {
            '"' => is_quoted = !is_quoted,
            '\\' => match rest.next() {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('\n') | None => {}
                Some(other) => value.push(other),
            },
            _ if next.is_whitespace() && !is_quoted => {
                value.extend((!value.is_empty()).then_some(next));
                continue;
            }
            _ => value.push(next),
        }
        kept = value.len();
    }
    value.truncate(kept);
    value
}
