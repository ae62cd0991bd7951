//! Reads back the quoting in which shells list their variables and aliases.

use std::iter::Peekable;

/// The words of each line of `listing`, unquoted. A quoted line break stays inside its word.
pub fn lines(listing: &[u8]) -> Vec<Vec<String>> {
    let (mut lines, mut line, mut word) = (Vec::new(), Vec::new(), Vec::new());
    let mut bytes = listing.iter().copied().chain([b'\n']).peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' | b'\n' => {
                if !word.is_empty() {
                    line.push(String::from_utf8_lossy(&std::mem::take(&mut word)).into_owned());
                }
                if byte == b'\n' && !line.is_empty() {
                    lines.push(std::mem::take(&mut line));
                }
            }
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
    lines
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
            super::lines(listing),
            [vec!["declare", "-x", "A=$x \"\\n", "B=é\n'\x1b"], vec!["export", "C=a\nb'c", "D='"]]
        );
    }
}
