//! A run's output, kept within a limit: the start and the end, with the cut marked.

use std::collections::VecDeque;

use serde::Serialize;

use crate::protocol::Outcome;
use crate::provider_api::{Chunk, Stream};

/// What `exec --json` prints. Invalid UTF-8 is replaced.
#[derive(Debug, Clone, Serialize)]
pub struct Captured {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub stdout: String,
    pub stderr: String,
    /// Both, in the order in which they were written.
    pub output: String,
    pub truncated: bool,
}

pub struct Capture {
    stdout: Ends,
    stderr: Ends,
    both: Ends,
}

impl Capture {
    /// Keeps at most `limit` bytes of each stream, and of both together.
    pub fn new(limit: usize) -> Self {
        Self { stdout: Ends::new(limit), stderr: Ends::new(limit), both: Ends::new(limit) }
    }

    /// `text` as a capture with this limit would keep it.
    pub fn shorten(text: &str, limit: usize) -> String {
        let mut ends = Ends::new(limit);
        ends.push(text.as_bytes());
        ends.text()
    }

    pub fn push(&mut self, chunk: &Chunk) {
        match chunk.stream {
            Stream::Stdout => self.stdout.push(&chunk.bytes),
            Stream::Stderr => self.stderr.push(&chunk.bytes),
        }
        self.both.push(&chunk.bytes);
    }

    pub fn finish(self, outcome: Outcome) -> Captured {
        let truncated = self.both.dropped > 0;
        let [stdout, stderr, output] = [self.stdout, self.stderr, self.both].map(Ends::text);
        Captured { outcome, stdout, stderr, output, truncated }
    }
}

struct Ends {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Ends {
    fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    fn push(&mut self, bytes: &[u8]) {
        let head_limit = self.limit / 5 * 2;
        let (head, tail) = bytes.split_at(bytes.len().min(head_limit - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.limit - head_limit);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    /// Half a character on either side of the cut would read as invalid output.
    fn drop_split_characters(&mut self) {
        let is_unfinished =
            |bytes: &&[u8]| str::from_utf8(bytes).is_err_and(|error| error.error_len().is_none());
        let last = self.head.utf8_chunks().last().map(|chunk| chunk.invalid());
        let before = last.filter(is_unfinished).map_or(0, <[u8]>::len);
        let after = self.tail.iter().take(3).take_while(|byte| matches!(byte, 0x80..0xc0)).count();
        self.head.truncate(self.head.len() - before);
        self.tail.drain(..after);
        self.dropped += before + after;
    }

    fn text(mut self) -> String {
        if self.dropped > 0 {
            self.drop_split_characters();
            self.head.extend(format!("\n[… {} bytes left out …]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_start_and_the_end_and_marks_the_cut() {
        let mut ends = Ends::new(10);
        ["abc", "defghijklmnop", "qrstuvwxyz"].iter().for_each(|part| ends.push(part.as_bytes()));
        assert_eq!(ends.text(), "abcd\n[… 16 bytes left out …]\nuvwxyz");
    }

    #[test]
    fn the_cut_falls_between_characters() {
        assert_eq!(Capture::shorten("一二三四五六!", 10), "一\n[… 12 bytes left out …]\n六!");
    }

    #[test]
    fn a_character_across_the_seam_survives() {
        let mut ends = Ends::new(10);
        ends.push("abc中文".as_bytes());
        assert_eq!(ends.text(), "abc中文");
    }
}
