//! Framing: a kind byte, a big-endian `u32` length, then that many bytes. Output travels raw, not as JSON.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::provider_api::Stream;

pub const HEADER_LENGTH: usize = 5;
/// Room for the longest command that the guard reads, however JSON escapes it.
const LONGEST_PAYLOAD: usize = 64 << 20;
/// A claimed length is believed only this far ahead of the bytes that have arrived.
const READ_AHEAD: usize = 1 << 20;
const SMALLEST_READ: usize = 8 << 10;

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
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// `start` has been read from the source already.
    pub fn new(source: R, start: &[u8]) -> Self {
        Self { source, buffer: start.into() }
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
                if missing == 0 {
                    self.buffer.advance(HEADER_LENGTH);
                    return Ok(Some((kind, self.buffer.split_to(length).freeze())));
                }
            }
            self.buffer.reserve(missing.clamp(SMALLEST_READ, READ_AHEAD));
            if self.source.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }
}
