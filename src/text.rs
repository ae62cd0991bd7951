//! Keeps text as text: for a terminal, for a shell, and as figures that people read.

use std::borrow::Cow;
use std::time::Duration;

/// Shows control and direction characters as escapes, so that `text` cannot drive a terminal.
pub fn visible(text: &str) -> Cow<'_, str> {
    escape(text, is_hidden)
}

/// As [`visible`], but line breaks and tabs stay.
pub fn visible_lines(text: &str) -> Cow<'_, str> {
    escape(text, |character| !matches!(character, '\n' | '\t') && is_hidden(character))
}

fn escape(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if needs_escape(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// One shell word that means exactly `word`.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:,+@%".contains(&byte);
    if !word.is_empty() && word.bytes().all(is_plain) {
        Cow::Borrowed(word)
    } else {
        Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
    }
}

/// A command line that a shell splits back into exactly `words`.
pub fn quote_all(words: &[impl AsRef<str>]) -> String {
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// An embedded script without its comment lines and indentation, as shells read it slowly.
pub fn compact_script(script: &str) -> String {
    let lines = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && !name.contains(ends_name)
}

/// Whether the character cannot be part of a variable's name.
pub fn ends_name(character: char) -> bool {
    !character.is_ascii_alphanumeric() && character != '_'
}

/// `38 MB`, `2.1 GB`.
pub fn size(bytes: u64) -> String {
    let mut amount = bytes as f64;
    for unit in ["B", "kB", "MB", "GB"] {
        if amount < 999.5 {
            let decimals = usize::from(amount < 9.95 && unit != "B");
            return format!("{amount:.decimals$} {unit}");
        }
        amount /= 1000.0;
    }
    format!("{amount:.1} TB")
}

/// `12 ms`, `52 s`, `3 min`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

/// `1,204`
pub fn figure(count: u64) -> String {
    let mut digits = count.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// `1 file`, `1,204 files`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", figure(count), if count == 1 { "" } else { "s" })
}

/// At most `most` characters, the last of which shows that there were more.
pub fn clipped(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

/// `a, b, c and 4 more`
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let (named, rest) = names.split_at(names.len().min(most));
    let more =
        if rest.is_empty() { String::new() } else { format!(" and {} more", figure(rest.len() as u64)) };
    named.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ") + &more
}

/// ` Did you mean X?` for the candidate nearest a mistyped word, or nothing when none is near.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(100).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&typed, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).clamp(1, 3))
        .min()
        .map(|(_, candidate)| format!(" Did you mean `{candidate}`?"))
        .unwrap_or_default()
}

/// What a line of a patch is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PatchLine {
    Header,
    Hunk,
    Added,
    Removed,
    Context,
}

impl PatchLine {
    /// That of the line after this one. Within a hunk, `--- a` is a removed line and not a header.
    pub fn next(self, line: &str) -> Self {
        match line.as_bytes().first() {
            Some(b'@') => Self::Hunk,
            _ if self == Self::Header => Self::Header,
            Some(b'+') => Self::Added,
            Some(b'-') => Self::Removed,
            Some(b' ' | b'\\') | None => Self::Context,
            _ => Self::Header,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_could_drive_a_terminal() {
        assert_eq!(visible("a\x1b[2J\u{202e}b\n中"), r"a\u{1b}[2J\u{202e}b\n中");
        assert_eq!(visible_lines("a\r\nb"), "a\\r\nb");
    }

    #[test]
    fn quotes_only_what_a_shell_would_change() {
        assert_eq!(
            quote_all(&["ls", "a b", "$HOME", "x'y", "", "A=1"]),
            r"ls 'a b' '$HOME' 'x'\''y' '' 'A=1'"
        );
    }

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!([size(0), size(999_600), size(38_000_000)], ["0 B", "1.0 MB", "38 MB"]);
        assert_eq!([counted(1, "file"), counted(1_204_000, "file")], ["1 file", "1,204,000 files"]);
        assert_eq!(span(Duration::from_secs(180)), "3 min");
    }

    #[test]
    fn suggests_only_near_words() {
        assert_eq!(suggestion("timeuot", ["timeout", "cwd"]), " Did you mean `timeout`?");
        assert_eq!(suggestion("banana", ["timeout", "cwd"]), "");
    }
}
