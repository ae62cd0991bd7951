//! A frame is a kind byte, a stream's number and a length, both big-endian `u32`, then that many bytes.

use std::io;

pub const HEADER: usize = 9;
/// Room for the longest command that the guard reads, or a session's state.
const LONGEST: usize = 32 << 20;
/// Of each stream, in each direction: a sender waits while this much has not been credited back.
pub const WINDOW: usize = 2 << 20;
/// The most data in one frame.
pub const PIECE: usize = 256 << 10;

/// The bytes are ones that UTF-8 never has, so that stray text is not taken for a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Message = 0xf8,
    /// Stdin, stdout, or a file.
    Data,
    Stderr,
    /// For viewers: what the helper has itself written to the caller's stdout.
    StdoutCopy,
    StderrCopy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub stream: u32,
    pub length: usize,
}

impl Header {
    pub fn parse([kind, a, b, c, d, length @ ..]: [u8; HEADER]) -> io::Result<Self> {
        let kinds = [Kind::Message, Kind::Data, Kind::Stderr, Kind::StdoutCopy, Kind::StderrCopy];
        let kind = kinds.into_iter().find(|known| *known as u8 == kind);
        let length = u32::from_be_bytes(length) as usize;
        let kind = kind.filter(|kind| length <= if *kind == Kind::Message { LONGEST } else { PIECE });
        let kind = kind.ok_or_else(|| io::Error::other("it sent something that is not a frame"))?;
        Ok(Self { kind, stream: u32::from_be_bytes([a, b, c, d]), length })
    }
}

/// What a frame takes of the window. Empty ones count too, so that their number is bounded.
pub fn cost(length: usize) -> usize {
    length + 64
}

pub fn data(kind: Kind, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &stream.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload].concat()
}

pub fn encode(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let payload = postcard::to_stdvec(message).ok().filter(|payload| payload.len() <= LONGEST);
    payload.ok_or_else(|| io::Error::other("a message is over 32 MiB"))
}

pub fn decode<T: serde::de::DeserializeOwned>(payload: &[u8]) -> io::Result<T> {
    postcard::from_bytes(payload).map_err(|_| io::Error::other("it sent a message that cannot be read"))
}

/// `None` at the end of the source.
pub fn read(source: &mut impl io::Read) -> io::Result<Option<(Header, Vec<u8>)>> {
    let mut header = [0; HEADER];
    if source.read_exact(&mut header).is_err() {
        return Ok(None);
    }
    let header = Header::parse(header)?;
    let mut payload = vec![0; header.length];
    source.read_exact(&mut payload).map(|()| Some((header, payload)))
}
