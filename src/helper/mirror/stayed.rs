//! What runs have made in the copy that does not travel.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use super::filter::DRAFT;
use super::side::Side;
use crate::helper::files::path_of;
use crate::helper::tracking::state::{Kind, split};
use crate::helper::tracking::tree::Tree;

const MOST_STAYED: usize = 100;
/// A folder that does not travel is not watched, so each costs every run a look.
const MOST_FOLDERS_LOOKED_AT: usize = 64;
/// Nobody wants to hear of these.
const CACHES: &str = "__pycache__ .pytest_cache .mypy_cache .ruff_cache";

/// The newest, each with its ctime. A folder's path ends in a slash.
pub fn since(since: i64, side: &mut Side, git_settings: &BTreeMap<String, i64>) -> Vec<(String, i64)> {
    let (mut stayed, mut folders) = (Vec::new(), 0);
    // A folder's own time is not in the index.
    for (path, changed) in side.left_out.iter().filter(|(_, changed)| **changed == 0 || **changed > since) {
        let name = split(path).1;
        if name.starts_with(DRAFT) || CACHES.split(' ').any(|cache| cache == name) {
            continue;
        }
        if *changed != 0 {
            stayed.push((path.to_string(), *changed));
        } else if side.index.state(path).kind == Kind::Folder && folders < MOST_FOLDERS_LOOKED_AT {
            folders += 1;
            let status = side.root.join(path_of(path)).symlink_metadata();
            let changed = status
                .map_or(0, |it| it.ctime().saturating_mul(1_000_000_000).saturating_add(it.ctime_nsec()));
            stayed.extend((changed > since).then(|| (format!("{path}/"), changed)));
        }
    }
    // The host has that very file, and will have it removed here.
    let root = side.root.clone();
    stayed.retain(|(path, _)| !side.has_base_of(&mut Tree::new(&root), path));
    stayed.extend(
        git_settings.iter().filter(|it| *it.1 > since).map(|(path, changed)| (path.clone(), *changed)),
    );
    stayed.sort_unstable_by_key(|(_, changed)| std::cmp::Reverse(*changed));
    stayed.truncate(MOST_STAYED);
    stayed
}
