//! Compares files as git does.

use super::state::State;
use super::store::contents::Contents;
use crate::helper::tracking::git_index::{digest, is_index};

/// As [`State::matches`]. But `git status` rewrites the index with new times, and that is no change.
pub fn are_alike(contents: &Contents, path: &str, one: &State, other: &State) -> bool {
    let digest = |state: &State| digest(&contents.read(state).ok()?);
    one.matches(other)
        || (is_index(path)
            && one.size.min(other.size) > 0
            && digest(one).is_some_and(|one| Some(one) == digest(other)))
}

/// The name that git gives this content, of that length.
pub fn blob_hash(content: &[u8], length: usize) -> Vec<u8> {
    use sha2::Digest;
    let header = format!("blob {}\0", content.len());
    match length {
        20 => sha1::Sha1::new().chain_update(header).chain_update(content).finalize().to_vec(),
        _ => sha2::Sha256::new().chain_update(header).chain_update(content).finalize().to_vec(),
    }
}
