//! Reads the numbered lines of base64 that `assets/oneshot.sh` and the helper print, from a stream that may replay or lose some.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use crate::failure::{Result, bail};
use crate::provider_api::{Chunk, Stream};

/// Far above a piece of output. Only a session with huge variables comes near.
const LONGEST_LINE: usize = 64 << 20;
const LONGEST_COMPLAINT: usize = 500;

#[derive(Debug, PartialEq)]
pub enum Line {
    Output(Chunk),
    End { status: i32, report: Vec<u8> },
}

#[derive(Default, Clone, Copy)]
struct Position {
    next_number: u64,
    has_ended: bool,
}

#[derive(Default)]
pub struct Decoder {
    marker: Vec<u8>,
    line: Vec<u8>,
    /// Stdout, then stderr.
    positions: [Position; 2],
    pub has_gap: bool,
    /// The start of whatever was not a frame, which explains a failure to start.
    complaint: Vec<u8>,
}

impl Decoder {
    /// `half` is the script's `hs_half`.
    pub fn new(half: &str) -> Self {
        Self { marker: [half.repeat(2).as_str(); 3].join(".").into_bytes(), ..Self::default() }
    }

    pub fn push(&mut self, chunk: &Chunk) -> Result<Vec<Line>> {
        let mut frames = Vec::new();
        let mut rest = &chunk.bytes[..];
        if chunk.stream == Stream::Stderr {
            self.complain(rest);
            return Ok(frames);
        }
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let mut line = std::mem::take(&mut self.line);
            line.extend_from_slice(&rest[..end]);
            rest = &rest[end + 1..];
            if self.read_line(&line, &mut frames).is_none() && !line.is_empty() {
                self.complain(&line);
            }
        }
        self.line.extend_from_slice(rest);
        if self.line.len() > LONGEST_LINE {
            bail!("The session's state is too large to carry over. Close the session.");
        }
        Ok(frames)
    }

    /// What comes next does not continue the current line.
    pub fn discard_partial_line(&mut self) {
        self.line.clear();
    }

    /// Whether both streams arrived to their ends with nothing missing.
    pub fn is_whole(&self) -> bool {
        !self.has_gap && self.positions.iter().all(|position| position.has_ended)
    }

    pub fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.complaint).trim().into()
    }

    fn complain(&mut self, text: &[u8]) {
        let room = LONGEST_COMPLAINT.saturating_sub(self.complaint.len());
        self.complaint.extend(text.iter().chain(b" ").take(room));
    }

    /// `None` if it is not a frame.
    fn read_line(&mut self, line: &[u8], frames: &mut Vec<Line>) -> Option<()> {
        let line = line.trim_ascii_end().strip_prefix(b"hs:")?.strip_suffix(b":")?;
        let mut parts = line.splitn(3, |&byte| byte == b':');
        let (kind, number) = (parts.next()?, std::str::from_utf8(parts.next()?).ok()?);
        let mut bytes = STANDARD.decode(parts.next()?).ok()?;
        let (stream, position) = match kind {
            b"o" => (Stream::Stdout, &mut self.positions[0]),
            b"e" => (Stream::Stderr, &mut self.positions[1]),
            b"x" => {
                frames.push(Line::End { status: number.parse().ok()?, report: bytes });
                return Some(());
            }
            _ => return None,
        };
        let number: u64 = number.parse().ok()?;
        if number >= position.next_number && !position.has_ended {
            self.has_gap |= number > position.next_number;
            position.next_number = number.saturating_add(1);
            if let Some(end) = memchr::memmem::find(&bytes, &self.marker).filter(|_| !self.marker.is_empty())
            {
                bytes.truncate(end);
                position.has_ended = true;
            }
            frames.push(Line::Output(Chunk { stream, bytes: Bytes::from(bytes) }));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARKER: &str = "abab.abab.abab";

    fn line(kind: &str, number: u32, text: &str) -> String {
        format!("hs:{kind}:{number}:{}:\n", STANDARD.encode(text))
    }

    /// Feeds each connection's text a byte at a time, and returns stdout.
    fn decode(connections: &[&str]) -> (String, Decoder) {
        let (mut decoder, mut stdout) = (Decoder::new("ab"), String::new());
        for text in connections {
            decoder.discard_partial_line();
            for byte in text.bytes() {
                for frame in
                    decoder.push(&Chunk { stream: Stream::Stdout, bytes: vec![byte].into() }).unwrap()
                {
                    if let Line::Output(Chunk { stream: Stream::Stdout, bytes }) = frame {
                        stdout += std::str::from_utf8(&bytes).unwrap();
                    }
                }
            }
        }
        (stdout, decoder)
    }

    fn whole() -> String {
        [line("o", 0, "one "), line("e", 0, MARKER), line("o", 1, &format!("two{MARKER}late"))].concat()
    }

    #[test]
    fn a_replay_after_a_cut_at_any_byte_shows_everything_once() {
        let text = whole();
        for cut in 0..text.len() {
            let (stdout, decoder) = decode(&[&text[..cut], &text]);
            assert_eq!((stdout.as_str(), decoder.is_whole()), ("one two", true), "cut at {cut}");
        }
    }

    #[test]
    fn losing_any_byte_is_noticed() {
        let text = whole();
        for lost in 0..text.len() {
            assert!(!decode(&[&text[..lost], &text[lost + 1..]]).1.is_whole(), "lost byte {lost}");
        }
    }

    #[test]
    fn other_lines_are_kept_as_the_complaint() {
        let (stdout, decoder) = decode(&[&format!("sh: no dd\n{}", whole().replace('\n', "\r\n"))]);
        assert_eq!((stdout.as_str(), decoder.complaint().as_str()), ("one two", "sh: no dd"));
    }
}
