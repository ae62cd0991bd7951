//! A job's output, on its way from the provider to the engine.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Bulk;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub stream: Stream,
    pub bytes: Bytes,
}

pub enum Piece {
    Chunk(Chunk),
    Bulk(Bulk),
}

impl Piece {
    pub fn length(&self) -> usize {
        match self {
            Self::Chunk(chunk) => chunk.bytes.len(),
            Self::Bulk(bulk) => bulk.length,
        }
    }

    pub fn into_chunk(self) -> Chunk {
        match self {
            Self::Chunk(chunk) => chunk,
            Self::Bulk(bulk) => Chunk { stream: bulk.stream, bytes: bulk.into_bytes() },
        }
    }
}

/// Where a job's output goes, with backpressure.
#[derive(Clone)]
pub struct Output(mpsc::Sender<Piece>);

/// The other end of an [`Output`].
pub struct Pieces(pub mpsc::Receiver<Piece>);

impl Output {
    /// Pieces waiting for a slow reader; with pieces of at most 1 MiB this bounds a run's memory.
    const BACKLOG: usize = 4;

    pub fn channel() -> (Self, Pieces) {
        let (sender, receiver) = mpsc::channel(Self::BACKLOG);
        (Self(sender), Pieces(receiver))
    }

    pub async fn send(&self, stream: Stream, bytes: Bytes) {
        if !bytes.is_empty() {
            self.send_piece(Piece::Chunk(Chunk { stream, bytes })).await;
        }
    }

    /// Waits for a slow reader, but never once the job has been stopped: the engine then drains it.
    pub async fn send_piece(&self, piece: Piece) {
        // With the reader gone the job is being stopped, and its last output has nowhere to go.
        let _ = self.0.send(piece).await;
    }
}

impl Pieces {
    /// For a reader that wants every byte in memory.
    pub async fn next_chunk(&mut self) -> Option<Chunk> {
        self.0.recv().await.map(Piece::into_chunk)
    }
}
