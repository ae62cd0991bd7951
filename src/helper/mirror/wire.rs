//! A batch is an `Opening` and items; a report is a [`Heading`] and items. The items, if any, are compressed.

use std::io::{self, BufRead, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::helper::frame::{self, Kind};
use crate::helper::tracking::state::{self, Hash};

/// Changes that hold no more than this travel with a run, and cost it no round trip.
pub const MOST_INLINE: u64 = 1 << 20;
/// What a change is taken to cost besides its content.
pub const OVERHEAD: u64 = 200;
const LONGEST_PATH: usize = 4096;

/// All that counts as a change of a path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    #[default]
    Absent,
    Folder,
    Link(Hash),
    File {
        mode: u16,
        hash: Hash,
    },
}

impl Version {
    pub fn kind(self) -> state::Kind {
        match self {
            Self::Absent => state::Kind::Absent,
            Self::Folder => state::Kind::Folder,
            Self::Link(_) => state::Kind::Link,
            Self::File { .. } => state::Kind::File,
        }
    }

    pub fn hash(self) -> Option<Hash> {
        if let Self::Link(hash) | Self::File { hash, .. } = self { Some(hash) } else { None }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Heading {
    /// Otherwise there are no items, and the host must start an epoch.
    pub is_in_step: bool,
    /// The copy has no file.
    pub is_empty: bool,
    /// How many the sandbox has had in this epoch.
    pub batches: u64,
    /// The newest paths that do not travel, each with its ctime.
    pub stayed: Vec<(String, i64)>,
}

#[derive(Serialize, Deserialize)]
pub enum Item {
    /// In a batch, the host has taken this version. In a report, the base has it.
    Base(Box<str>, Version),
    /// Its content follows, in pieces.
    Change(Change),
    /// In place of a piece: it is as in the old version.
    SamePiece,
    End,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub path: Box<str>,
    /// As the sender's base has it.
    pub before: Version,
    pub after: Version,
    pub size: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    /// Its hash is that of its pieces' hashes.
    pub is_in_pieces: bool,
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the list of changes was cut short or damaged")
}

pub fn write_message(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&frame::data(Kind::Message, 0, &frame::encode(message)?))
}

pub fn read_message<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    frame::decode(&frame::read(from)?.ok_or_else(damaged)?.1)
}

/// Only a path without tricks: relative, and with a plain name between any two slashes.
fn is_plain(path: &str) -> bool {
    path.len() <= LONGEST_PATH
        && !path.contains('\0')
        && path.split('/').all(|name| !["", ".", ".."].contains(&name))
}

pub struct Writer<W: Write> {
    encoder: FrameEncoder<W>,
    is_empty: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(mut to: W, start: &impl Serialize) -> io::Result<Self> {
        write_message(&mut to, start)?;
        let layout = FrameInfo::new().block_size(BlockSize::Max64KB);
        Ok(Self { encoder: FrameEncoder::with_frame_info(layout, to), is_empty: true })
    }

    pub fn item(&mut self, item: &Item) -> io::Result<()> {
        self.is_empty = false;
        write_message(&mut self.encoder, item)
    }

    pub fn piece(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.encoder.write_all(&frame::data(Kind::Data, 0, bytes))
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.is_empty {
            return self.encoder.get_mut().flush();
        }
        self.item(&Item::End)?;
        self.encoder.finish()?.flush()
    }
}

/// What follows an opening or a heading. It has no decoder if there are no items, or no more.
pub struct Reader<R: Read>(Option<FrameDecoder<R>>);

impl<R: BufRead> Reader<R> {
    pub fn new(mut from: R) -> io::Result<Self> {
        let has_items = !from.fill_buf()?.is_empty();
        Ok(Self(has_items.then(|| FrameDecoder::new(from))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A base or a change, with a plain path.
    pub fn item(&mut self) -> io::Result<Option<Item>> {
        let Some(decoder) = &mut self.0 else { return Ok(None) };
        match read_message(decoder)? {
            Item::End => {
                // A sender waits until all of its bytes have been taken.
                io::copy(decoder.get_mut(), &mut io::sink())?;
                self.0 = None;
                Ok(None)
            }
            Item::Base(ref path, _) | Item::Change(Change { ref path, .. }) if !is_plain(path) => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "a change names a path outside the project"))
            }
            Item::SamePiece => Err(damaged()),
            item => Ok(Some(item)),
        }
    }

    /// `None` if it is as in the old version.
    pub fn piece(&mut self, length: usize) -> io::Result<Option<Vec<u8>>> {
        let (header, payload) = frame::read(self.0.as_mut().ok_or_else(damaged)?)?.ok_or_else(damaged)?;
        match header.kind {
            Kind::Data if payload.len() == length => Ok(Some(payload)),
            Kind::Message if matches!(frame::decode(&payload)?, Item::SamePiece) => Ok(None),
            _ => Err(damaged()),
        }
    }
}
