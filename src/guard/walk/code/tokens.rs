//! Splits Python, JavaScript, Ruby, Perl, PHP or awk into names, strings and punctuation, without comments.

use std::ops::Range;

use super::Language;
use crate::guard::value::unescape;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Token<'a> {
    /// Also a number.
    Name(&'a str),
    /// A string with its escapes applied, and what opens an interpolation in it.
    Text {
        text: String,
        opener: Option<&'static str>,
    },
    /// Backticks, where they run a shell.
    Command(String),
    Mark(char),
}

/// A regular expression is looked for only this far, so that stray slashes cannot take quadratic time.
const LONGEST_REGEX: usize = 200;

fn is_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

pub fn tokens(language: Language, source: &str) -> Vec<(Token<'_>, Range<usize>)> {
    let mut tokens: Vec<(Token, Range<usize>)> = Vec::new();
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        let start = source.len() - rest.len();
        let previous = tokens.last().map(|(token, _)| token);
        let (token, length) = match first {
            _ if let Some(length) = comment(language, rest) => (None, length),
            _ if let Some((token, length)) = string(language, rest) => (Some(token), length),
            '/' if let Some(length) = regex(language, rest, previous) => (Some(Token::Name("regex")), length),
            '\\' if rest.starts_with("\\\n") => (None, 2),
            _ if is_name(first) => {
                let length = rest.find(|next| !is_name(next)).unwrap_or(rest.len());
                (rest.get(..length).map(Token::Name), length)
            }
            _ => ((first == '\n' || !first.is_whitespace()).then_some(Token::Mark(first)), first.len_utf8()),
        };
        tokens.extend(token.map(|token| (token, start..start + length)));
        rest = rest.get(length..).unwrap_or_default();
    }
    tokens
}

fn comment(language: Language, text: &str) -> Option<usize> {
    let has_slashes = matches!(language, Language::JavaScript | Language::Php);
    if (has_slashes && text.starts_with("//")) || (language != Language::JavaScript && text.starts_with('#'))
    {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    (has_slashes && text.starts_with("/*")).then(|| text.find("*/").map_or(text.len(), |end| end + 2))
}

fn regex(language: Language, text: &str, previous: Option<&Token>) -> Option<usize> {
    let expects_value =
        previous.is_none_or(|token| matches!(token, Token::Mark(mark) if !")]}".contains(*mark)));
    if language == Language::Python || !expects_value {
        return None;
    }
    let line = text.get(1..text.floor_char_boundary(LONGEST_REGEX))?.lines().next()?;
    Some(closing(line, "/")? + 2)
}

/// Where `closer` first comes in `text`, other than after a backslash.
fn closing(text: &str, closer: &str) -> Option<usize> {
    let mut is_escaped = false;
    let mut bytes = text.bytes().enumerate();
    let found = bytes.find(|(at, byte)| {
        let closes =
            !is_escaped && text.as_bytes().get(*at..).is_some_and(|rest| rest.starts_with(closer.as_bytes()));
        is_escaped = !is_escaped && *byte == b'\\';
        closes
    });
    found.map(|(at, _)| at)
}

fn string(language: Language, text: &str) -> Option<(Token<'static>, usize)> {
    let words: &[&str] = match language {
        Language::Python => &["rb", "br", "rf", "fr", "f", "r", "b", "u", "F", "R", "B"],
        Language::Perl => &["qx", "qq", "q"],
        Language::Ruby => &["%x", "%q", "%Q"],
        _ => &[],
    };
    let prefix = words.iter().copied().find(|word| text.starts_with(word)).unwrap_or_default();
    let quoted = text.get(prefix.len()..)?;
    let takes_brackets = !prefix.is_empty() && language != Language::Python;
    let closer = match quoted.chars().next()? {
        '"' if language == Language::Python && quoted.starts_with("\"\"\"") => "\"\"\"",
        '\'' if language == Language::Python && quoted.starts_with("'''") => "'''",
        '"' | '\'' | '`' => quoted.get(..1)?,
        '(' if takes_brackets => ")",
        '{' if takes_brackets => "}",
        '[' if takes_brackets => "]",
        '/' if takes_brackets => "/",
        _ => return None,
    };
    let inside = quoted.get(closer.len()..)?;
    let end = closing(inside, closer).unwrap_or(inside.len());
    let length = (prefix.len() + end + 2 * closer.len()).min(text.len());
    let is_raw = language == Language::Python && prefix.contains(['r', 'R']);
    let content =
        inside.get(..end).map(|content| if is_raw { content.to_owned() } else { unescape(content) })?;
    let opener = match (language, closer) {
        (Language::Python, _) => prefix.contains(['f', 'F']).then_some("{"),
        (Language::JavaScript, "`") => Some("${"),
        (Language::JavaScript | Language::Awk, _) | (_, "'") => None,
        (Language::Ruby, _) => Some("#{"),
        _ => Some("$"),
    };
    let runs = prefix.ends_with('x')
        || (closer == "`" && !matches!(language, Language::JavaScript | Language::Python));
    Some((if runs { Token::Command(content) } else { Token::Text { text: content, opener } }, length))
}
