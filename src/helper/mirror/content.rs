//! Reads what a path holds, and names it by a hash that both sides arrive at.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::helper::frame::PIECE;
use crate::helper::tracking::git_index;
use crate::helper::tracking::state::{Content, Hash, Kind, Node, in_git_folder};
use crate::helper::tracking::tree::Tree;

/// A larger file is hashed piece by piece, so that only its changed pieces need travel.
const LARGEST_WHOLE: u64 = 1 << 20;
const LARGEST_INDEX: u64 = 256 << 20;
/// The coarsest times that a file system keeps, in nanoseconds.
const RACY: i64 = 2_000_000_000;

/// Gives the text of git's config that the other side is to have.
pub type ConfigEditor = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

pub enum Body {
    Whole(Vec<u8>),
    /// With the hash of each piece.
    Pieces(File, Vec<Hash>),
}

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

/// Where each piece of so many bytes starts, and its length.
pub fn pieces(size: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..size).step_by(PIECE).map(move |start| (start, (size - start).min(PIECE as u64) as usize))
}

pub fn hash_of_pieces(hashes: &[Hash]) -> Hash {
    Hash::of(&Vec::from_iter(hashes.iter().flat_map(|hash| hash.0)))
}

pub fn with_hash(mut node: Node, hash: Hash) -> Node {
    node.state.content = Content::Stored(hash);
    Node { is_racy: now().saturating_sub(node.state.modified) < RACY, ..node }
}

/// A file or a link. The node has its hash, and its status from before the reading, so a write meanwhile shows later.
/// `known` spares a large file its first pass.
pub fn read(
    tree: &mut Tree<'_>,
    path: &str,
    kind: Kind,
    editor: Option<&ConfigEditor>,
    known: impl FnOnce(&Node) -> Option<Vec<Hash>>,
) -> io::Result<(Node, Body)> {
    if kind == Kind::Link {
        let node = tree.look(path)?.ok_or(io::ErrorKind::NotFound)?.node;
        let (folder, name) = tree.place(path)?;
        let target = rustix::fs::readlinkat(folder, &*name, [])?.into_bytes();
        return Ok((with_hash(node, Hash::of(&target)), Body::Whole(target)));
    }
    let ((file, node), is_index) = (tree.open(path)?, git_index::is_index(path));
    let size = node.state.size;
    if size > if is_index { LARGEST_INDEX } else { LARGEST_WHOLE } {
        let mut buffer = vec![0; PIECE];
        let hash = |(start, length): (u64, usize)| {
            file.read_exact_at(&mut buffer[..length], start).map(|()| Hash::of(&buffer[..length]))
        };
        let hashes = known(&node).map_or_else(|| pieces(size).map(hash).collect(), Ok)?;
        return Ok((with_hash(node, hash_of_pieces(&hashes)), Body::Pieces(file, hashes)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    let is_config = in_git_folder(path).is_some_and(|(_, inside)| {
        !inside.split('/').any(|name| name == "refs")
            && ["/config", "/config.worktree"].iter().any(|end| path.ends_with(end))
    });
    if let Some(edit) = editor.filter(|_| is_config) {
        bytes = edit(&bytes);
    }
    // Each side's git refreshes its index with that side's times.
    let hash = is_index.then(|| git_index::digest(&bytes)).flatten().unwrap_or_else(|| Hash::of(&bytes));
    Ok((with_hash(node, hash), Body::Whole(bytes)))
}
