//! Samples one run's output for viewers, at a rate that costs the run next to nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::viewers::Viewers;
use crate::config::secrets::Mask;
use crate::ids::RunId;
use crate::protocol::Event;
use crate::provider_api::{Chunk, Stream};

/// For each stream, so that a flood on one does not push out an error on the other.
const MOST_PENDING: usize = 128 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const PAUSE_PER_BYTE: Duration = Duration::from_micros(2);

pub struct Tap<'a> {
    viewers: &'a Viewers,
    run: &'a RunId,
    mask: &'a Mask,
    pending: VecDeque<Chunk>,
    streams: [Tally; 2],
    next_flush: Instant,
}

#[derive(Default)]
struct Tally {
    pending: usize,
    skipped: u64,
    /// The start of a character whose end has not arrived.
    partial: Vec<u8>,
}

impl<'a> Tap<'a> {
    pub fn new(viewers: &'a Viewers, run: &'a RunId, mask: &'a Mask) -> Self {
        let (pending, streams) = Default::default();
        Self { viewers, run, mask, pending, streams, next_flush: Instant::now() }
    }

    pub fn push(&mut self, chunk: Chunk) {
        let stream = chunk.stream;
        self.streams[stream as usize].pending += chunk.bytes.len();
        self.pending.push_back(chunk);
        self.keep_last(stream, MOST_PENDING);
    }

    /// For output that was never read. What came before it goes too, as a gap is reported ahead of the text.
    pub fn skip(&mut self, stream: Stream, length: usize) {
        self.keep_last(stream, 0);
        self.streams[stream as usize].skipped += length as u64;
    }

    fn keep_last(&mut self, stream: Stream, most: usize) {
        let tally = &mut self.streams[stream as usize];
        while tally.pending > most
            && let Some(index) = self.pending.iter().position(|chunk| chunk.stream == stream)
        {
            let oldest = &mut self.pending[index].bytes;
            let dropped = oldest.split_to((tally.pending - most).min(oldest.len())).len();
            tally.pending -= dropped;
            tally.skipped += dropped as u64;
            if oldest.is_empty() {
                self.pending.remove(index);
            }
        }
    }

    /// When [`Tap::flush`] should next be called.
    pub fn due(&self) -> Option<Instant> {
        (!self.pending.is_empty()).then_some(self.next_flush)
    }

    pub fn flush(&mut self) {
        let length: usize = self.streams.iter_mut().map(|tally| std::mem::take(&mut tally.pending)).sum();
        self.next_flush = Instant::now() + SHORTEST_PAUSE + PAUSE_PER_BYTE * length as u32;
        while let Some(Chunk { stream, bytes }) = self.pending.pop_front() {
            let Tally { skipped, partial: joined, .. } = &mut self.streams[stream as usize];
            if *skipped > 0 {
                *skipped += std::mem::take(joined).len() as u64;
            }
            joined.extend_from_slice(&bytes);
            while let Some(next) = self.pending.pop_front_if(|next| next.stream == stream) {
                joined.extend_from_slice(&next.bytes);
            }
            let unfinished = joined.utf8_chunks().last().map_or(0, |last| last.invalid().len());
            let whole: Vec<u8> = joined.drain(..joined.len() - unfinished).collect();
            let text = self.mask.apply_to_piece(&String::from_utf8_lossy(&whole)).into_owned();
            let skipped = std::mem::take(skipped);
            self.viewers.publish(Event::RunOutput { run: self.run.clone(), stream, text, skipped });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::Env;
    use crate::provider_api::Stream::{Stderr, Stdout};

    fn seen(feed: impl Fn(&mut Tap)) -> Vec<(Stream, u64, String)> {
        let (viewers, run) = (Viewers::default(), RunId::random());
        let viewer = viewers.subscribe(true, std::iter::empty());
        let mask = Mask::default().with(&Env::from([("A_KEY".into(), "0123456789".into())]));
        let mut tap = Tap::new(&viewers, &run, &mask);
        feed(&mut tap);
        tap.flush();
        let output = |event| match event {
            Event::RunOutput { stream, text, skipped, .. } => Some((stream, skipped, text)),
            _ => None,
        };
        std::iter::from_fn(|| viewer.next().now_or_never()?).filter_map(output).collect()
    }

    fn chunk(stream: Stream, bytes: &[u8]) -> Chunk {
        Chunk { stream, bytes: bytes.to_vec().into() }
    }

    #[test]
    fn a_flood_on_one_stream_leaves_the_other_whole() {
        let seen = seen(|tap| {
            tap.push(chunk(Stderr, b"failed"));
            tap.push(chunk(Stdout, &vec![b'x'; MOST_PENDING + 5]));
            tap.skip(Stdout, 10);
            tap.push(chunk(Stdout, b"end"));
        });
        assert_eq!(seen, [(Stderr, 0, "failed".into()), (Stdout, MOST_PENDING as u64 + 15, "end".into())]);
    }

    #[test]
    fn a_cut_shows_neither_half_a_secret_nor_half_a_character() {
        let seen = seen(|tap| {
            tap.push(chunk(Stdout, b"key=012345"));
            tap.flush();
            tap.push(chunk(Stdout, b"6789 \xc3"));
            tap.flush();
            tap.skip(Stdout, 10);
            tap.push(chunk(Stdout, b"123456789 6789 0123 012"));
        });
        let expected = [(0, "key=********"), (0, "******** "), (11, "******** 6789 0123 012")];
        assert_eq!(seen, expected.map(|(skipped, text)| (Stdout, skipped, text.into())));
    }
}
