//! Reads the names in a git index. Running git instead could run whatever the repository's config names.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

const LARGEST_INDEX: u64 = 64 << 20;
/// Times, ids and the SHA-1 that come before an entry's flags.
const ENTRY_HEAD: usize = 60;
const HAS_MORE_FLAGS: u8 = 0x40;

pub struct Tracked {
    root: PathBuf,
    names: HashSet<Vec<u8>>,
}

impl Tracked {
    /// The files of the repository that holds `path`.
    pub fn around(path: &Path) -> Option<Self> {
        let root = path.ancestors().find(|folder| folder.join(".git").exists())?;
        let mut git = root.join(".git");
        if git.is_file() {
            let pointer = String::from_utf8(read(&git)?).ok()?;
            git = root.join(pointer.strip_prefix("gitdir:")?.trim());
        }
        Some(Self { root: root.into(), names: names(&read(&git.join("index"))?)? })
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.strip_prefix(&self.root)
            .is_ok_and(|name| self.names.contains(name.as_os_str().as_encoded_bytes()))
    }
}

/// The sandbox may have put anything there, such as a pipe that never opens.
fn read(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = std::fs::File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok().filter(|status| status.is_file())?;
    let mut bytes = Vec::new();
    file.take(LARGEST_INDEX).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn names(index: &[u8]) -> Option<HashSet<Vec<u8>>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let is_compressed = u32::from_be_bytes(*version) == 4;
    let (mut names, mut name) = (HashSet::new(), Vec::new());
    for _ in 0..u32::from_be_bytes(*count) {
        let mut at = ENTRY_HEAD + if rest.get(ENTRY_HEAD)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // Version 4 says how much of the last name to drop before it gives the rest.
        let dropped = if is_compressed { variable_number(rest, &mut at)? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        let length = memchr::memchr(0, rest.get(at..)?).filter(|length| name.len() + length < 4096)?;
        name.extend_from_slice(rest.get(at..at + length)?);
        names.insert(name.clone());
        let end = at + length + 1;
        rest = rest.get(if is_compressed { end } else { end.next_multiple_of(8) }..)?;
    }
    Some(names)
}

fn variable_number(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        number = number.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}
