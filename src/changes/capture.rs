//! Reads files into a record.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;

use super::state::{Content, Gap, Hash, Kind, Node};
use super::store::contents::{CHUNK, Clones, LARGEST_READ, LARGEST_WHOLE};
use super::store::quota::Quota;
use super::store::{Objects, Record, block};
use super::tree::{Tree, node_of};
use crate::state::locked;

const ATTEMPTS: usize = 3;
/// The coarsest times that a file system keeps, in nanoseconds.
const RACY: i64 = 2_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Whatever is there by now.
    Latest,
    /// Only the file that was noted. If that has changed, it is missing for this reason.
    AsNoted(Gap),
    /// As noted, however large, because it is about to be lost.
    Rescue,
}

pub struct Capture<'a> {
    project: &'a Path,
    objects: Mutex<&'a mut Objects>,
    clones: &'a Clones,
    quota: &'a Quota,
    /// Bytes that may still be written.
    room: AtomicU64,
    reading: Reading,
}

impl<'a> Capture<'a> {
    /// It writes no more than `most` bytes, nor more than there is room for.
    pub fn new(record: &'a mut Record, reading: Reading, most: u64) -> Self {
        let Record { label, contents, quota, .. } = record;
        let (objects, room) = (Mutex::new(&mut contents.objects), quota.room().min(most).into());
        Self { project: &label.project, objects, clones: &contents.clones, quota, room, reading }
    }

    /// Gives each node its content, or the reason why it has none.
    pub fn read_all(&self, files: &mut [(&str, &mut Node)]) {
        let bytes: u64 = files.iter().map(|(_, node)| node.state.size.min(LARGEST_READ)).sum();
        let batch = (LARGEST_WHOLE * files.len() as u64 / bytes.max(1)).clamp(1, 64) as usize;
        Tree::for_each(self.project, files, batch, |tree, (path, node), _| {
            let content =
                (0..ATTEMPTS).map(|_| self.read(tree, path, node)).find(|it| *it != Err(Gap::Unsettled));
            let content = content.unwrap_or(Err(if let Reading::AsNoted(gap) = self.reading {
                gap
            } else {
                Gap::Unsettled
            }));
            let age = (jiff::Timestamp::now().as_nanosecond() as i64).saturating_sub(node.changed);
            node.is_racy = age < RACY || matches!(content, Err(Gap::Unsettled | Gap::Early));
            node.state.content = content.unwrap_or_else(Content::Missing);
        });
    }

    fn read(&self, tree: &mut Tree<'_>, path: &str, node: &mut Node) -> Result<Content, Gap> {
        let why = |error| {
            if matches!(error, Errno::ACCESS | Errno::PERM | Errno::IO) {
                Gap::Unreadable
            } else {
                Gap::Unsettled
            }
        };
        if node.state.kind == Kind::Link {
            let target =
                tree.place(path).and_then(|(folder, name)| rustix::fs::readlinkat(folder, &*name, []));
            let is_as_noted = tree.look(path).map_err(why)?.is_some_and(|now| node.is_untouched(&now.node));
            let target = Some(target.map_err(why)?).filter(|_| is_as_noted).ok_or(Gap::Unsettled)?;
            return self.put(target.as_bytes()).map(Content::Stored);
        }
        let (file, now) = tree.open(path).map_err(why)?;
        if self.reading == Reading::Latest {
            *node = Node { is_product: node.is_product, ..now };
        } else if !node.is_untouched(&now) {
            return Err(Gap::Unsettled);
        }
        self.read_open(&file, &now)
    }

    /// `node` is the file's status just before.
    pub fn read_open(&self, file: &File, node: &Node) -> Result<Content, Gap> {
        let size = node.state.size;
        let part = |start: u64, length: u64| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, start).map_err(|_| Gap::Unsettled)?;
            self.put(&bytes)
        };
        let content = if size <= LARGEST_WHOLE {
            Content::Stored(part(0, size)?)
        } else if size > LARGEST_READ && self.reading != Reading::Rescue {
            // It is free now, and takes its whole size from the cap once the file changes.
            let is_affordable = size <= self.quota.limits().bytes / 2;
            Content::Cloned(is_affordable.then(|| self.clones.add(file)).flatten().ok_or(Gap::TooLarge)?)
        } else if size > LARGEST_READ && size > self.room.load(Ordering::Relaxed) {
            return Err(Gap::NoRoom);
        } else {
            let chunks =
                (0..size).step_by(CHUNK).map(|start| Ok(part(start, (size - start).min(CHUNK as u64))?.0));
            Content::Stored(self.put(chunks.collect::<Result<Vec<_>, _>>()?.as_flattened())?)
        };
        if node_of(file).is_ok_and(|now| node.is_untouched(&now)) { Ok(content) } else { Err(Gap::Unsettled) }
    }

    fn put(&self, bytes: &[u8]) -> Result<Hash, Gap> {
        let hash = Hash::of(bytes);
        if locked(&self.objects).has(&hash) {
            return Ok(hash);
        }
        let block = block::encode(hash, bytes);
        let take = |room: u64| room.checked_sub(block.len() as u64);
        self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| Gap::NoRoom)?;
        locked(&self.objects).put(hash, &block).map_err(|_| Gap::NoRoom)?;
        self.quota.add(block.len() as u64);
        Ok(hash)
    }
}
