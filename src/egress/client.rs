//! The sandbox's end of a connection, with what it has sent so far.

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::opening::Opening;
use super::stream::{Stream, relay, reset, with_start};

const MOST_EARLY: usize = 64 << 10;
/// A client that speaks first does so at once. The others wait for their server.
pub const FIRST_WORD: Duration = Duration::from_millis(150);
const REST_OF_OPENING: Duration = Duration::from_secs(10);
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub struct Client {
    stream: Stream,
    early: Vec<u8>,
    has_ended: bool,
}

impl Client {
    pub fn new(stream: Stream) -> Self {
        Self { stream, early: Vec::new(), has_ended: false }
    }

    /// False when there is no more to be had. Safe to cancel.
    pub async fn read_more(&mut self) -> bool {
        if !self.has_ended && self.early.len() < MOST_EARLY {
            self.early.reserve(2 << 10);
            self.has_ended = !self.stream.read_buf(&mut self.early).await.is_ok_and(|length| length > 0);
            return !self.has_ended;
        }
        false
    }

    /// Never [`Opening::Unfinished`]. It waits `patience` for the first byte.
    pub async fn opening(&mut self, patience: Duration) -> Opening {
        loop {
            let wait = match (Opening::of(&self.early), self.early.first()) {
                (Opening::Unfinished, None) => patience,
                // A hello or a method.
                (Opening::Unfinished, Some(22)) => REST_OF_OPENING,
                (Opening::Unfinished, _) if self.early.contains(&b' ') => REST_OF_OPENING,
                (Opening::Unfinished, _) => FIRST_WORD,
                (opening, _) => return opening,
            };
            if timeout(wait, self.read_more()).await != Ok(true) {
                return Opening::Other;
            }
        }
    }

    /// As [`Client::opening`], but the server may speak first, as for ssh or MySQL. Gives that back.
    pub async fn opening_unless_greeted(&mut self, server: Stream, patience: Duration) -> (Stream, Opening) {
        let mut server = BufReader::new(server);
        let opening = tokio::select! {
            opening = self.opening(patience) => opening,
            _ = server.fill_buf() => Opening::Other,
        };
        let _ = self.stream.write_all(server.buffer()).await;
        (server.into_inner(), opening)
    }

    pub fn is_silent(&self) -> bool {
        self.early.is_empty()
    }

    /// Returns if it gives up. Other protocols close their side and still wait, and so does HTTP by hand, but at once.
    pub async fn leaves(&mut self) {
        let began = Instant::now();
        while self.read_more().await {}
        let has_left = match Opening::of(&self.early) {
            Opening::Tls(_) => true,
            Opening::Http(_) | Opening::Connect(..) => began.elapsed() > FIRST_WORD,
            _ => false,
        };
        if !(self.has_ended && has_left) {
            std::future::pending().await
        }
    }

    /// Answers a `CONNECT` whose head has this length. What follows is the tunnel's.
    pub async fn accept_tunnel(&mut self, length: usize) {
        self.early.drain(..length);
        let _ = self.stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
    }

    /// In a way that its program prints by name.
    pub async fn turn_away(mut self, text: &str) {
        let answer = match self.opening(FIRST_WORD).await {
            Opening::Tls(_) => ACCESS_DENIED.into(),
            Opening::Http(_) | Opening::Connect(..) => {
                let body = format!("hermes-sandbox: {text}\n");
                let head = format!(
                    "Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
                    body.len()
                );
                format!("HTTP/1.1 403 Forbidden\r\n{head}\r\n\r\n{body}").into_bytes()
            }
            _ => return reset(self.stream),
        };
        // Closing with an upload unread would reset the connection, and the answer would be lost.
        let answering = async {
            self.stream.write_all(&answer).await.and(self.stream.shutdown().await)?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(REST_OF_OPENING, answering).await;
    }

    pub fn reset(self) {
        reset(self.stream);
    }

    pub async fn relay_to(self, mut server: Stream) {
        if server.write_all(&self.early).await.and(server.flush().await).is_ok() {
            relay(self.stream, server).await;
        }
    }

    /// From its first byte again.
    pub fn rewound(self) -> Stream {
        with_start(self.early, self.stream)
    }
}
