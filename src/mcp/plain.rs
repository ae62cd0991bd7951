//! Takes colour and other terminal codes out of a command's output.

const ESCAPE: u8 = 0x1b;
/// Anything longer is taken for text, so that a stray byte cannot swallow what follows it.
const LONGEST_CODE: usize = 4096;

pub fn without_codes(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find(char::from(ESCAPE)) {
        plain += &rest[..at];
        rest = &rest[at + code_length(&rest.as_bytes()[at..]).unwrap_or(1)..];
    }
    plain + rest
}

/// The length of what is left without a code or a character whose end has yet to come.
pub fn finished_length(bytes: &[u8]) -> usize {
    let mut at = bytes.len().saturating_sub(LONGEST_CODE);
    while let Some(start) = memchr::memchr(ESCAPE, &bytes[at..]).map(|offset| at + offset) {
        let Some(length) = code_length(&bytes[start..]) else { return start };
        at = start + length;
    }
    let last =
        bytes[bytes.len().saturating_sub(3)..].utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    bytes.len() - if is_unfinished { last.len() } else { 0 }
}

/// Of the code that `bytes` starts with: 1 if it is malformed, and `None` if it is unfinished.
fn code_length(bytes: &[u8]) -> Option<usize> {
    let (start, goes_on): (usize, fn(u8) -> bool) = match bytes.get(1)? {
        b'[' => (2, |byte| matches!(byte, 0x20..0x40)),
        // A title or a link, which ends in BEL or in another code.
        b']' => (2, |byte| byte >= 0x20),
        _ => (1, |byte| matches!(byte, 0x20..0x30)),
    };
    let end = start + bytes[start..].iter().take(LONGEST_CODE).take_while(|byte| goes_on(**byte)).count();
    Some(match (bytes[1], *bytes.get(end)?) {
        (b']', 0x07) => end + 1,
        (b']', ESCAPE) => end,
        (b']', _) => 1,
        (_, 0x30..0x7f) => end + 1,
        _ => 1,
    })
}
