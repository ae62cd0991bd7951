//! Reads git's index ourselves. Running git would run whatever the project's own config names.

use super::state::{Hash, in_git_folder};

/// SHA-1 and SHA-256.
const HASH_LENGTHS: [usize; 2] = [20, 32];
const LONGEST_NAME: usize = 0xfff;
const IS_EXTENDED: u16 = 0x4000;

/// One file that git has.
pub struct Staged<'a> {
    pub path: &'a [u8],
    pub hash: &'a [u8],
    /// The low bits of the size that it had when git last looked.
    pub size: u32,
    /// In nanoseconds since 1970.
    pub modified: i64,
    /// Its mode and flags.
    traits: [&'a [u8]; 2],
}

/// `None` if the index is damaged, or is split over several files.
pub fn read_index(index: &[u8], mut visit: impl FnMut(Staged<'_>)) -> Option<()> {
    let hash_length = HASH_LENGTHS.into_iter().find(|length| parse(index, *length, &mut |_| {}).is_some())?;
    parse(index, hash_length, &mut visit)
}

fn parse(index: &[u8], hash_length: usize, visit: &mut dyn FnMut(Staged<'_>)) -> Option<()> {
    let number = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let version =
        number(index, 4).filter(|version| index.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let (mut rest, mut path) = (index.get(12..)?, Vec::new());
    for _ in 0..number(index, 8)? {
        let flags_at = 40 + hash_length;
        let flags = u16::from_be_bytes(*rest.get(flags_at..)?.first_chunk()?);
        let flags_end = flags_at + if flags & IS_EXTENDED == 0 { 2 } else { 4 };
        let mut name = rest.get(flags_end..)?;
        // Version 4 says how much of the last path to drop.
        let dropped = if version == 4 { varint(&mut name)? } else { path.len() };
        let length = memchr::memchr(0, name)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(&name[..length]);
        (usize::from(flags) & LONGEST_NAME == path.len().min(LONGEST_NAME)).then_some(())?;
        visit(Staged {
            path: &path,
            hash: &rest[40..flags_at],
            size: number(rest, 36)?,
            modified: i64::from(number(rest, 8)?) * 1_000_000_000 + i64::from(number(rest, 12)?),
            traits: [&rest[24..28], &rest[flags_at..flags_end]],
        });
        rest = if version == 4 { name.get(length + 1..) } else { rest.get((flags_end + length + 8) & !7..) }?;
    }
    while rest.len() > hash_length && !rest.starts_with(b"link") {
        rest = rest.get(8 + number(rest, 4)? as usize..)?;
    }
    (rest.len() == hash_length).then_some(())
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = bytes.split_off_first()?;
        value = value.checked_mul(128)? + usize::from(byte & 127);
        if byte & 128 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

pub fn is_index(path: &str) -> bool {
    path.ends_with("/index") && in_git_folder(path).is_some()
}

/// Of what is staged, without the times and sizes that `git status` refreshes.
pub fn digest(index: &[u8]) -> Option<Hash> {
    let mut staged = Vec::with_capacity(index.len());
    read_index(index, |Staged { path, hash, traits: [mode, flags], .. }| {
        [mode, flags, hash, path, &[0]].into_iter().for_each(|part| staged.extend_from_slice(part));
    })?;
    Some(Hash::of(&staged))
}
