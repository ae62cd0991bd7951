//! How a file's bytes are kept: whole, in chunks, or as a reflink.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::block;
use super::objects::Objects;
use super::quota::SHARED_CLONES;
use crate::changes::state::{Content, Hash, State};
use crate::ids::{hex, random_hex};

/// A larger file is kept in chunks, so that a database or a log costs only what changed.
pub const LARGEST_WHOLE: u64 = 1 << 20;
pub const CHUNK: usize = 256 << 10;
/// A larger file is not read unless it is about to be lost.
pub const LARGEST_READ: u64 = 64 << 20;

pub struct Contents {
    pub objects: Objects,
    pub clones: Clones,
}

/// Reflinks of large files.
pub struct Clones(pub PathBuf);

impl Contents {
    /// The objects that hold it, in order.
    fn parts(&self, state: &State) -> io::Result<Vec<Hash>> {
        match state.content {
            Content::Stored(hash) if state.size <= LARGEST_WHOLE => Ok(vec![hash]),
            Content::Stored(list) => {
                Ok(self.objects.get(&list)?.as_chunks().0.iter().copied().map(Hash).collect())
            }
            _ => Err(block::damaged()),
        }
    }

    /// False only for what should be stored and is not.
    pub fn has(&self, state: &State) -> bool {
        match state.content {
            Content::Stored(hash) if state.size <= LARGEST_WHOLE => self.objects.has(&hash),
            Content::Stored(_) => {
                self.parts(state).is_ok_and(|parts| parts.iter().all(|it| self.objects.has(it)))
            }
            Content::Cloned(name) => self.clones.open(name).is_ok(),
            _ => true,
        }
    }

    pub fn read(&self, state: &State) -> io::Result<Vec<u8>> {
        let parts =
            self.parts(state)?.iter().map(|part| self.objects.get(part)).collect::<io::Result<Vec<_>>>()?;
        Ok(parts.concat())
    }

    pub fn copy(&self, state: &State, to: &mut File) -> io::Result<()> {
        if let Content::Cloned(name) = state.content {
            // The standard library makes this a reflink too, where it can.
            return io::copy(&mut self.clones.open(name)?, to).map(drop);
        }
        self.parts(state)?.iter().try_for_each(|part| to.write_all(&self.objects.get(part)?))
    }

    pub fn add_hashes(&self, state: &State, hashes: &mut HashSet<Hash>) {
        if let Content::Stored(hash) | Content::Cloned(hash) = state.content
            && hashes.insert(hash)
            && state.size > LARGEST_WHOLE
        {
            hashes.extend(self.parts(state).unwrap_or_default());
        }
    }
}

impl Clones {
    /// Where it is while the project's file shares its blocks, and where it is afterwards.
    fn paths(&self, name: Hash) -> [PathBuf; 2] {
        [self.0.join(SHARED_CLONES), self.0.clone()].map(|folder| folder.join(hex(&name.0)))
    }

    fn open(&self, name: Hash) -> io::Result<File> {
        let [shared, own] = self.paths(name);
        File::open(shared).or_else(|_| File::open(own))
    }

    /// `None` where the file system has no reflinks, or the project is on another.
    pub fn add(&self, source: &File) -> Option<Hash> {
        let name = Hash::of(random_hex(16).as_bytes());
        let [path, _] = self.paths(name);
        let cloned = reflink(source, &path);
        cloned.inspect_err(|_| drop(fs::remove_file(&path))).ok().map(|()| name)
    }

    /// The project's file has changed or gone, so this now takes room of its own. Returns whether it did not before.
    pub fn part_from_project(&self, name: Hash) -> bool {
        let [shared, own] = self.paths(name);
        fs::rename(shared, own).is_ok()
    }

    pub fn keep_only(&self, live: &HashSet<Hash>) {
        let folders = [self.0.join(SHARED_CLONES), self.0.clone()];
        let mut files: HashSet<_> =
            folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path()).collect();
        // The one folder among them stays, as `remove_file` leaves it.
        if files.len() > 1 {
            live.iter().flat_map(|name| self.paths(*name)).for_each(|path| _ = files.remove(&path));
            files.iter().for_each(|path| drop(fs::remove_file(path)));
        }
    }
}

#[cfg(target_os = "linux")]
fn reflink(source: &File, path: &std::path::Path) -> io::Result<()> {
    let clone = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    Ok(rustix::fs::ioctl_ficlone(clone, source)?)
}

#[cfg(target_os = "macos")]
fn reflink(source: &File, path: &std::path::Path) -> io::Result<()> {
    Ok(rustix::fs::fclonefileat(source, rustix::fs::CWD, path, rustix::fs::CloneFlags::NOOWNERCOPY)?)
}
