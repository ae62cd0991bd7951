//! Finds the secrets that are typed into a command, by what stands before them. One pass, whatever the quoting.

use std::ops::Range;

use super::is_path;

/// Programs that take a password after a short flag, which means something else to others.
const PASSWORD_FLAGS: [(&str, &str); 8] = [
    ("curl", "-u"),
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mysql", "-p"),
    ("mysqladmin", "-p"),
    ("mysqldump", "-p"),
    ("redis-cli", "-a"),
    ("sshpass", "-p"),
];
const SCHEMES: [&str; 7] = ["apikey ", "basic ", "bearer ", "bot ", "key ", "oauth ", "token "];
/// A URL's user of this length is a token.
const SHORTEST_TOKEN: usize = 20;

pub struct Typed {
    /// The variable, flag, header or URL scheme that gives it away.
    pub name: Range<usize>,
    pub value: Range<usize>,
}

/// Where a value is, if it is one to hide, and how far the text has been read.
type Reading = (Option<Range<usize>>, usize);

/// In order, and never overlapping.
pub fn find(text: &str) -> Vec<Typed> {
    let (mut found, mut at, mut program) = (Vec::new(), 0, None);
    while let Some(&byte) = text.as_bytes().get(at) {
        if !is_name_byte(byte) {
            let ends_command = match &text.as_bytes()[at..] {
                [b'\n', ..] => !text[..at].ends_with('\\'),
                rest => matches!(rest, [b'|', ..] | [b';', b' ', ..] | [b'&', b'&', ..]),
            };
            (at, program) = (at + 1, program.filter(|_| !ends_command));
            continue;
        }
        let name = at..end_of(text, at, is_name_byte);
        let word = &text[name.clone()];
        if !text[..at].ends_with('/') || text[..at].ends_with("bin/") {
            program = PASSWORD_FLAGS.into_iter().find(|(known, _)| *known == word).or(program);
        }
        let reading = after_short_flag(text, &name, program);
        // `sshpass -p … ssh -p 22` has one password.
        program.take_if(|(known, _)| reading.is_some() && *known != "curl");
        let reading = reading.or_else(|| in_url(text, name.end)).or_else(|| after_name(text, &name));
        let (value, read) = reading.unwrap_or((None, name.end));
        at = read.max(name.end);
        found.extend(value.filter(|value| !value.is_empty()).map(|value| Typed { name, value }));
    }
    found
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn end_of(text: &str, start: usize, goes_on: impl Fn(u8) -> bool) -> usize {
    start + text.as_bytes()[start..].iter().take_while(|byte| goes_on(**byte)).count()
}

fn after_spaces(text: &str, start: usize) -> usize {
    end_of(text, start, |byte| byte == b' ')
}

/// The last word decides: `SECRET_NAME` and `--sort-key` say what a command acts on.
fn names_a_secret(name: &str) -> bool {
    const ENDINGS: [&str; 8] =
        ["password", "passwd", "passphrase", "token", "secret", "apikey", "sshpass", "authorization"];
    const KINDS_OF_KEY: [&str; 7] = ["api", "access", "auth", "encryption", "license", "private", "secret"];
    let is_variable = !name.contains(char::is_lowercase);
    let name = name.to_ascii_lowercase();
    let mut words = name.rsplit(['_', '-']).filter(|word| !word.is_empty());
    let (last, before) = (words.next().unwrap_or_default(), words.next());
    match last {
        _ if name.starts_with("--") && matches!(before, Some("no" | "ask" | "with")) => false,
        "key" => before.is_some_and(|before| is_variable || KINDS_OF_KEY.contains(&before)),
        "pwd" | "pat" => before.is_some(),
        "auth" => is_variable || name.starts_with('_'),
        "pass" | "cookie" | "bearer" => true,
        _ => ENDINGS.iter().any(|ending| last.ends_with(ending)),
    }
}

/// `NAME=value`, `--name value`, `Name: value` and `"name": "value"`.
fn after_name(text: &str, name: &Range<usize>) -> Option<Reading> {
    let (before, word, rest) = (&text[..name.start], &text[name.clone()], &text[name.end..]);
    let is_flag = word.starts_with("--");
    let closed = text.len() - rest.trim_start_matches(['\\', '"', '\'']).len();
    let sign = after_spaces(text, closed);
    let is_assigned = text[sign..].starts_with(['=', ':']) && !text[sign..].starts_with("==");
    if !(is_flag || is_assigned) || before.ends_with('$') || before.ends_with("${") || !names_a_secret(word) {
        return None;
    }
    if !is_assigned {
        return (closed == name.end && sign > closed && !text[sign..].starts_with('-'))
            .then(|| value_at(text, sign));
    }
    if rest.starts_with('=') {
        return Some(without_scheme(text, name.end + 1));
    }
    let start = after_spaces(text, sign + 1);
    let is_header = ["authorization", "cookie"].iter().any(|header| word.eq_ignore_ascii_case(header));
    let opens_entry = || {
        let before = before.trim_end_matches(' ');
        start > sign + 1 && (before.is_empty() || before.ends_with(['\n', '>', '{', ',']))
    };
    let is_field = rest.starts_with(':') && (is_header || before.ends_with(['"', '\'']) || opens_entry());
    let is_quoted = opening_quote(&text[start..]).is_some() && (sign > name.end || start > sign + 1);
    if !is_field && (!is_quoted || rest.starts_with(':')) {
        return None;
    }
    let (mut value, mut read) = without_scheme(text, start);
    while word.eq_ignore_ascii_case("cookie")
        && text[read..].starts_with("; ")
        && let (Some(value), (Some(next), end)) = (&mut value, value_at(text, read + 2))
        && text[next].contains('=')
    {
        (value.end, read) = (end, end);
    }
    Some((value, read))
}

/// Leaves out `Bearer` and its like, which may stand before the quotes or within them.
fn without_scheme(text: &str, start: usize) -> Reading {
    let length = |rest: &str| {
        let is_there =
            |scheme: &&str| rest.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
        SCHEMES.into_iter().find(is_there).map_or(0, str::len)
    };
    let is_header = !text[..start].ends_with('=');
    let (value, read) = value_at(text, start + if is_header { length(&text[start..]) } else { 0 });
    let value = value.map(|value| value.start + length(&text[value.clone()])..value.end);
    (value.filter(|value| !text[..value.start].ends_with(' ') || !text[value.start..].starts_with('$')), read)
}

fn after_short_flag(text: &str, name: &Range<usize>, program: Option<(&str, &str)>) -> Option<Reading> {
    let ((program, flag), word) = (program?, &text[name.clone()]);
    let is_curl = program == "curl";
    let ends_cluster = word.starts_with('-') && !word.starts_with("--") && word.ends_with(['u', 'U']);
    let is_finds = matches!(word, "-path" | "-perm" | "-print" | "-print0" | "-printf" | "-prune");
    let start = if word != flag && word.starts_with(flag) && !is_finds {
        name.start + flag.len()
    } else if word == flag || is_curl && (ends_cluster || matches!(word, "--user" | "--proxy-user")) {
        // MySQL's lone `-p` asks for the password.
        if program.starts_with('m') { name.end } else { after_spaces(text, name.end) }
    } else {
        return None;
    };
    let (value, read) = value_at(text, start);
    let after_user = |value: Range<usize>| {
        let start = value.start + text[value.clone()].find(':')? + 1;
        (!text[start..].starts_with('$')).then_some(start..value.end)
    };
    Some((if is_curl { value.and_then(after_user) } else { value }, read))
}

fn in_url(text: &str, scheme_end: usize) -> Option<Reading> {
    let start = text.len() - text[scheme_end..].strip_prefix("://")?.len();
    let end =
        end_of(text, start, |byte| !byte.is_ascii_whitespace() && !b"/?#\\\"'`(){};|<>".contains(&byte));
    let (user, _) = text[start..end].rsplit_once('@')?;
    let secret = match user.split_once(':') {
        Some((token, "" | "x-oauth-basic")) => start..start + token.len(),
        Some((name, _)) => start + name.len() + 1..start + user.len(),
        None if user.len() >= SHORTEST_TOKEN => start..start + user.len(),
        None => return None,
    };
    Some(((!text[secret.start..].starts_with('$')).then_some(secret), end))
}

fn opening_quote(rest: &str) -> Option<&'static str> {
    ["'", "\"", "\\\""].into_iter().find(|quote| rest.starts_with(quote))
}

/// One that a command or a variable supplies is left to be read, as is a path.
fn value_at(text: &str, start: usize) -> Reading {
    let quote = opening_quote(&text[start..]);
    let start = start + quote.map_or(0, str::len);
    let Some(end) = quote.map_or_else(|| Some(end_of_word(text, start)), |it| end_of_quote(text, start, it))
    else {
        return (None, start);
    };
    let value = &text[start..end];
    let is_supplied = ["$(", "${", "`"].iter().any(|opening| value.contains(opening))
        || value.starts_with('$') && quote != Some("'")
        || quote.is_none() && text[end..].starts_with(['(', '`']);
    // The quote may have been the end of an earlier string, so that commands follow it.
    let is_commands =
        value.starts_with(' ') || value.contains(' ') && value.contains([';', '&', '|', '<', '>']);
    let is_switch = ["0", "1", "true", "false", "yes", "no", "none", "null"]
        .iter()
        .any(|it| value.eq_ignore_ascii_case(it));
    if is_supplied || is_commands || is_switch || is_path(value) {
        return (None, if quote.is_some() { start } else { end });
    }
    (Some(start..end), end)
}

fn end_of_quote(text: &str, start: usize, quote: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), start);
    loop {
        match bytes.get(at..)? {
            rest if rest.starts_with(quote.as_bytes()) => return Some(at),
            [] | [b'\n', ..] => return None,
            // A bare quote ends the string that holds an escaped one.
            [b'"', ..] if quote.len() > 1 => return None,
            [b'\\', b'"' | b'\\', ..] if quote == "\"" => at += 2,
            _ => at += 1,
        }
    }
}

fn end_of_word(text: &str, mut at: usize) -> usize {
    loop {
        match text.as_bytes()[at..] {
            [b'\\', next, ..] if next.is_ascii_punctuation() && !b"\"'".contains(&next) => at += 2,
            [byte, ..] if !byte.is_ascii_whitespace() && !b";&|<>()\"'`\\".contains(&byte) => at += 1,
            _ => return at,
        }
    }
}
