//! Quotes a value for a shell, and reads back the quoting in which shells list their variables and aliases.

use std::iter::Peekable;

use crate::helper::os_text::{from_bytes, stray_byte};

/// One shell word for `value`, with its stray bytes. It has double quotes, as bash takes quadratic time over the
/// many pieces that single ones need.
pub fn literal(value: &str) -> String {
    let (mut word, mut previous) = (String::with_capacity(value.len() + 2), ' ');
    word.push('"');
    for character in value.chars() {
        let stray = stray_byte(character);
        if stray.is_some() || matches!(character, '"' | '$' | '\\' | '`') {
            // Under GBK or Shift JIS, a backslash here could be read as the end of the character before it.
            word += if previous.is_ascii() { "" } else { "\"\"" };
            word += if stray.is_none() { "\\" } else { "" };
        }
        match stray {
            Some(byte) => word += &format!(r"$(\printf '\{byte:o}')"),
            None => word.push(character),
        }
        previous = character;
    }
    word + "\""
}

/// The lines of `listing`. A quoted line break stays inside its line.
pub fn lines(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    // `$` stands for the quotes of `$'…'`.
    let (mut quote, mut previous, mut is_escaped) = (None, 0, false);
    listing.split(move |&byte| {
        let is_end = quote.is_none() && !is_escaped && byte == b'\n';
        let follows_dollar = std::mem::replace(&mut previous, if is_escaped { 0 } else { byte }) == b'$';
        match (quote, byte) {
            _ if is_escaped => is_escaped = false,
            (Some(b'\'' | b'$'), b'\'') | (Some(b'"'), b'"') => quote = None,
            (None | Some(b'"' | b'$'), b'\\') => is_escaped = true,
            (None, b'\'') if follows_dollar => quote = Some(b'$'),
            (None, b'\'' | b'"') => quote = Some(byte),
            _ => {}
        }
        is_end
    })
}

/// The words of one of those lines, unquoted.
pub fn of(line: &[u8]) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), Vec::new());
    let mut bytes = line.iter().copied().chain([b' ']).peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' => words.extend((!word.is_empty()).then(|| from_bytes(&std::mem::take(&mut word)))),
            b'\\' => word.extend(bytes.next()),
            b'\'' => word.extend(bytes.by_ref().take_while(|&byte| byte != b'\'')),
            b'"' => {
                while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
                    let escaped = bytes.next_if(|next| byte == b'\\' && b"$`\"\\".contains(next));
                    word.push(escaped.unwrap_or(byte));
                }
            }
            b'$' if bytes.next_if_eq(&b'\'').is_some() => {
                while let Some(byte) = bytes.next().filter(|&byte| byte != b'\'') {
                    word.extend(if byte == b'\\' { unescape(&mut bytes) } else { Some(byte) });
                }
            }
            _ => word.push(byte),
        }
    }
    words
}

/// What follows a backslash in `$'…'`.
fn unescape(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> Option<u8> {
    Some(match bytes.next()? {
        b'a' => 7,
        b'b' => 8,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 11,
        b'f' => 12,
        b'r' => b'\r',
        b'e' | b'E' => 27,
        first @ b'0'..=b'7' => (0..2)
            .map_while(|_| bytes.next_if(|digit| matches!(digit, b'0'..=b'7')))
            .fold(first - b'0', |value, digit| (value << 3) | (digit - b'0')),
        other => other,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_quoting_of_bash_dash_and_busybox() {
        let listing =
            b"declare -x A=\"\\$x \\\"\\n\" B=$'\\303\\251\\n\\'\\E'\nexport C='a\nb'\"'\"'c' D=''\\'";
        assert_eq!(
            Vec::from_iter(super::lines(listing).map(super::of)),
            [vec!["declare", "-x", "A=$x \"\\n", "B=é\n'\x1b"], vec!["export", "C=a\nb'c", "D='"]]
        );
    }

    #[test]
    fn any_bytes_come_back_from_text() {
        use crate::helper::os_text::{from_bytes, to_os};
        let pieces: [&[u8]; 7] =
            [b"a", b"\xe9", b"\xf4\x8f", b"\xbe\x80", "é".as_bytes(), "\u{10ffe9}".as_bytes(), b""];
        for bytes in
            pieces.iter().flat_map(|a| pieces.iter().flat_map(|b| pieces.map(|c| [*a, *b, c].concat())))
        {
            assert_eq!(to_os(&from_bytes(&bytes)).as_encoded_bytes(), bytes);
        }
    }
}
