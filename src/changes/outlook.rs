//! Whether undo could bring back what a command is about to destroy.

use super::recorder::Recorder;
use super::state::{Content, Gap, Kind, shown};
use super::unstored::Unstored;

/// What is not covered at or under those paths, each with the reason.
pub fn gaps_under(recorder: &Recorder, paths: &[String], with_dependencies: bool) -> Vec<(String, Gap)> {
    let Recorder { record, unstored, .. } = recorder;
    let (index, mut room, mut gaps) = (&record.index, record.quota.room(), Vec::new());
    for path in paths {
        // Inside a folder that is not listed, the index has nothing.
        let unlisted = super::state::ancestors(path).filter_map(|it| index.get_key_value(it));
        let unlisted = unlisted.take(1).filter(|(_, node)| node.state.kind == Kind::Folder);
        for (path, node) in unlisted.chain(index.get_key_value(&**path)).chain(index.under(path)) {
            let is_rescued =
                Unstored::is_left_out(&node.state) && unstored.would_hold(path) && node.state.size <= room;
            match node.state.content {
                _ if is_rescued => room -= node.state.size,
                Content::Missing(Gap::Dependencies | Gap::Special) if !with_dependencies => {}
                Content::Missing(gap) => gaps.push((shown(path).into(), gap)),
                Content::Pending => gaps.push((shown(path).into(), Gap::Early)),
                _ => {}
            }
        }
    }
    gaps.sort_by_key(|(path, gap): &(String, Gap)| (*gap == Gap::Dependencies, path.clone()));
    gaps.dedup();
    gaps
}
