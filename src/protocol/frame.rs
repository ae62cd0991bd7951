//! Framing: a kind byte, a big-endian `u32` length, then that many bytes. Output travels raw, not as JSON.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::provider::Stream;

pub const HEADER_LENGTH: usize = 5;
/// Room for the longest command that the guard reads, however JSON escapes it.
const LONGEST_PAYLOAD: usize = 64 << 20;
/// A claimed length is believed only this far ahead of the bytes that have arrived.
const READ_AHEAD: usize = 1 << 20;
const SMALLEST_READ: usize = 8 << 10;
/// Less than this is cheaper to copy than to leave in the source.
const LEAST_LEFT: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Message,
    Input,
    Output(Stream),
}

impl Kind {
    pub fn header(self, length: usize) -> io::Result<[u8; HEADER_LENGTH]> {
        let kind = match self {
            Self::Message => b'm',
            Self::Input => b'i',
            Self::Output(Stream::Stdout) => b'o',
            Self::Output(Stream::Stderr) => b'e',
        };
        let [a, b, c, d] = u32::try_from(bounded(length)?).map_err(io::Error::other)?.to_be_bytes();
        Ok([kind, a, b, c, d])
    }

    pub fn parse(header: [u8; HEADER_LENGTH]) -> io::Result<(Self, usize)> {
        let [kind, length @ ..] = header;
        let kind = match kind {
            b'm' => Self::Message,
            b'i' => Self::Input,
            b'o' => Self::Output(Stream::Stdout),
            b'e' => Self::Output(Stream::Stderr),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "not a hermes-sandbox message")),
        };
        Ok((kind, bounded(u32::from_be_bytes(length) as usize)?))
    }
}

fn bounded(length: usize) -> io::Result<usize> {
    if length > LONGEST_PAYLOAD {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is over 64 MiB"));
    }
    Ok(length)
}

/// `message` as a whole frame.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(512);
    frame.resize(HEADER_LENGTH, 0);
    serde_json::to_writer(&mut frame, message)?;
    let header = Kind::Message.header(frame.len() - HEADER_LENGTH)?;
    frame[..HEADER_LENGTH].copy_from_slice(&header);
    Ok(frame)
}

pub fn decode<T: DeserializeOwned>(payload: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_slice(payload)?)
}

pub async fn write(writer: &mut (impl AsyncWrite + Unpin), kind: Kind, payload: &[u8]) -> io::Result<()> {
    let header = kind.header(payload.len())?;
    writer.write_all_buf(&mut Buf::chain(&header[..], payload)).await
}

pub struct Reader<R> {
    source: R,
    buffer: BytesMut,
    /// Give only the start of a long frame of stdout, for a caller that takes the rest from the source itself.
    pub leaves_long_stdout: bool,
    /// Bytes of the last frame that were left in the source. They must be taken before the next is read.
    pub left: usize,
    /// One long frame is likely to be followed by another, so only the next header is read.
    expects_long_stdout: bool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            buffer: BytesMut::new(),
            leaves_long_stdout: false,
            left: 0,
            expects_long_stdout: false,
        }
    }

    pub fn source(&self) -> &R {
        &self.source
    }

    /// `None` at the end of the stream. Safe to cancel: a part that has been read is kept.
    pub async fn next(&mut self) -> io::Result<Option<(Kind, Bytes)>> {
        loop {
            let mut missing = 0;
            if let Some(header) = self.buffer.first_chunk() {
                let (kind, length) = Kind::parse(*header)?;
                missing = (HEADER_LENGTH + length).saturating_sub(self.buffer.len());
                let is_left =
                    self.leaves_long_stdout && kind == Kind::Output(Stream::Stdout) && missing >= LEAST_LEFT;
                self.expects_long_stdout = is_left;
                if missing == 0 || is_left {
                    self.left = missing;
                    self.buffer.advance(HEADER_LENGTH);
                    return Ok(Some((kind, self.buffer.split_to(length - missing).freeze())));
                }
            }
            let wanted = if self.expects_long_stdout {
                HEADER_LENGTH
            } else {
                missing.clamp(SMALLEST_READ, READ_AHEAD)
            };
            self.buffer.reserve(wanted);
            // The buffer may have room for far more, which would swallow the frames that should be left.
            let most = if self.leaves_long_stdout { wanted } else { usize::MAX };
            if self.source.read_buf(&mut (&mut self.buffer).limit(most)).await? == 0 {
                return Ok(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn long_stdout_is_left_in_the_source_however_much_room_the_buffer_has() {
        let (long, mut sent) = (vec![b'x'; 100_000], Vec::new());
        let frames = [(Stream::Stdout, &long[..]), (Stream::Stdout, &long), (Stream::Stderr, &long)];
        for (stream, payload) in frames.into_iter().chain([(Stream::Stdout, &b"end"[..])]) {
            write(&mut sent, Kind::Output(stream), payload).await.unwrap();
        }
        let mut reader = Reader::new(&sent[..]);
        reader.leaves_long_stdout = true;
        reader.buffer.reserve(READ_AHEAD);
        let mut read_and_left = Vec::new();
        while let Some((_, start)) = reader.next().await.unwrap() {
            read_and_left.push((start.len(), reader.left));
            reader.source.advance(reader.left);
        }
        let first = SMALLEST_READ - HEADER_LENGTH;
        assert_eq!(read_and_left, [(first, 100_000 - first), (0, 100_000), (100_000, 0), (3, 0)]);
    }
}
