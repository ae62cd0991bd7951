//! Picks the driver's markers out of a stream of arbitrary bytes, however it is cut into chunks.

use bytes::Bytes;
use memchr::memmem::Finder;

/// A marker is this byte, the channel's token, a few words and a line break.
const OPENER: char = '\x1e';
const LONGEST_WORDS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Piece {
    pub bytes: Bytes,
    /// What it says, if it is a marker.
    pub words: Option<String>,
}

pub struct Scanner {
    prefix: Finder<'static>,
    /// The end of the last chunk, where that may be the start of a marker.
    held: Bytes,
}

impl Scanner {
    pub fn new(token: &str) -> Self {
        Self { prefix: Finder::new(&format!("{OPENER}{token}")).into_owned(), held: Bytes::new() }
    }

    pub fn feed(&mut self, chunk: Bytes, mut found: impl FnMut(Piece)) {
        let mut rest = if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() };
        let mut emit = |bytes: Bytes, words| {
            if !bytes.is_empty() {
                found(Piece { bytes, words });
            }
        };
        let prefix = self.prefix.needle();
        while let Some(start) = self.prefix.find(&rest) {
            emit(rest.split_to(start), None);
            let tail = &rest[prefix.len()..];
            let is_wordy = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b' ';
            let length = tail.iter().take(LONGEST_WORDS).take_while(is_wordy).count();
            match tail.get(length) {
                Some(b'\n') => {
                    let words = String::from_utf8_lossy(&tail[..length]).into_owned();
                    emit(rest.split_to(prefix.len() + length + 1), Some(words));
                }
                Some(_) => emit(rest.split_to(prefix.len()), None),
                None => {
                    self.held = rest;
                    return;
                }
            }
        }
        let begun = (1..prefix.len()).rev().find(|&length| rest.ends_with(&prefix[..length])).unwrap_or(0);
        self.held = Bytes::copy_from_slice(&rest.split_off(rest.len() - begun));
        emit(rest, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_same_markers_wherever_the_stream_is_cut() {
        let stream = b"a\x1eto\x1etok\x1etok!\n\x1etokexit 1\n\x1e\x1etokclosed\nz";
        for size in 1..=stream.len() {
            let (mut scanner, mut seen) = (Scanner::new("tok"), Vec::new());
            for chunk in stream.chunks(size) {
                scanner.feed(Bytes::copy_from_slice(chunk), |piece| match piece.words {
                    Some(words) => seen.extend(format!("<{words}>").bytes()),
                    None => seen.extend(piece.bytes),
                });
            }
            assert_eq!(seen, b"a\x1eto\x1etok\x1etok!\n<exit 1>\x1e<closed>z", "chunks of {size}");
        }
    }
}
