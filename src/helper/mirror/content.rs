//! Reads what a path holds, and names it by a hash that both sides arrive at.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::helper::frame::PIECE;
use crate::helper::tracking::git_index;
use crate::helper::tracking::state::{Content, Hash, Kind, Node, in_git_folder, split};
use crate::helper::tracking::tree::Tree;

/// A larger file is hashed piece by piece, so that only its changed pieces need travel.
const LARGEST_WHOLE: u64 = 1 << 20;
const LARGEST_OF_GITS: u64 = 256 << 20;
/// The coarsest times that a file system keeps, in nanoseconds.
const RACY: i64 = 2_000_000_000;

/// Gives the text that the other side is to have of git's config, if that is what it is, or of a reflog.
pub type ConfigEditor = Box<dyn Fn(&[u8], bool) -> Vec<u8> + Send + Sync>;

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
    let inside = in_git_folder(path).map_or("", |(_, inside)| inside);
    let has = |folder: &str| inside.split('/').any(|name| name == folder);
    let is_config = !has("refs") && ["config", "config.worktree"].contains(&split(inside).1);
    let is_log = has("logs") && (has("refs") || inside.ends_with("HEAD")) && !inside.starts_with("refs/");
    if size > if is_index || is_config || is_log { LARGEST_OF_GITS } else { LARGEST_WHOLE } {
        let mut buffer = vec![0; PIECE];
        let hash = |(start, length): (u64, usize)| {
            file.read_exact_at(&mut buffer[..length], start).map(|()| Hash::of(&buffer[..length]))
        };
        let hashes = known(&node).map_or_else(|| pieces(size).map(hash).collect(), Ok)?;
        return Ok((with_hash(node, hash_of_pieces(&hashes)), Body::Pieces(file, hashes)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    if let Some(edit) = editor.filter(|_| is_config || is_log) {
        bytes = edit(&bytes, is_config);
    }
    // Each side's git refreshes its index with that side's times.
    let hash = is_index.then(|| git_index::digest(&bytes)).flatten().unwrap_or_else(|| Hash::of(&bytes));
    Ok((with_hash(node, hash), Body::Whole(bytes)))
}
