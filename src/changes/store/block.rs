//! The unit of everything stored: a hash, a codec byte, the stored and the plain length, and the bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::changes::state::Hash;

const HEADER: usize = 25;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// Far above any that we write. It keeps a damaged length from taking all memory.
const LARGEST: usize = 64 << 20;
/// Items of a list in one block.
const BATCH: usize = 2048;

pub fn encode(hash: Hash, plain: &[u8]) -> Vec<u8> {
    let packed = lz4_flex::block::compress(plain);
    let (codec, body) = if packed.len() < plain.len() { (LZ4, &packed[..]) } else { (PLAIN, plain) };
    [&hash.0[..], &[codec], &(body.len() as u32).to_le_bytes(), &(plain.len() as u32).to_le_bytes(), body]
        .concat()
}

/// The next block's hash, its plain bytes and its stored length. One that is torn or damaged is an error.
pub fn read(from: &mut impl Read) -> io::Result<(Hash, Vec<u8>, u32)> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header)?;
    let [hash @ .., codec, a, b, c, d, e, f, g, h] = header;
    let [stored, plain] = [[a, b, c, d], [e, f, g, h]].map(|length| u32::from_le_bytes(length) as usize);
    if stored.max(plain) > LARGEST {
        return Err(damaged());
    }
    let mut bytes = vec![0; stored];
    from.read_exact(&mut bytes)?;
    if codec == LZ4 {
        bytes = lz4_flex::block::decompress(&bytes, plain).map_err(|_| damaged())?;
    }
    if Hash::of(&bytes).0 == hash {
        Ok((Hash(hash), bytes, (HEADER + stored) as u32))
    } else {
        Err(damaged())
    }
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the stored copy is damaged")
}

pub fn write_value(to: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let plain = postcard::to_stdvec(value).map_err(io::Error::other)?;
    to.write_all(&encode(Hash::of(&plain), &plain))
}

pub fn read_value<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    postcard::from_bytes(&read(from)?.1).map_err(|_| damaged())
}

/// In batches, of which the last is empty.
pub fn write_list<T: Serialize>(to: &mut impl Write, mut items: impl Iterator<Item = T>) -> io::Result<()> {
    loop {
        let batch: Vec<T> = items.by_ref().take(BATCH).collect();
        write_value(to, &batch)?;
        if batch.is_empty() {
            return Ok(());
        }
    }
}

pub fn read_list<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    loop {
        let batch: Vec<T> = read_value(from)?;
        if batch.is_empty() {
            return Ok(items);
        }
        items.extend(batch);
    }
}
