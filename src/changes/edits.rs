//! Lists of edits: several entries as one, and as people count and read them.

use std::collections::BTreeMap;

use super::git::are_alike;
use super::state::{Edit, Kind, State, shown};
use super::store::Record;
use crate::protocol::{ChangeCounts, ChangedPath, PathChange};

/// All that some entries did to one path.
pub struct Net {
    pub edit: Edit,
    /// Somebody else changed it in between, last to this.
    pub interruption: Option<State>,
    pub is_one_step: bool,
}

#[derive(Default)]
pub struct Nets(pub BTreeMap<Box<str>, Net>);

impl Nets {
    /// Adds the next entry's edits.
    pub fn add(&mut self, record: &Record, edits: impl IntoIterator<Item = Edit>) {
        for edit in edits {
            let Some(net) = self.0.get_mut(&edit.path) else {
                self.0.insert(edit.path.clone(), Net { edit, interruption: None, is_one_step: true });
                continue;
            };
            let starts_from = |state| are_alike(&record.contents, &edit.path, state, &edit.before);
            if !starts_from(&net.edit.after) {
                net.interruption = (!starts_from(&net.edit.before)).then_some(edit.before);
            }
            (net.edit.after, net.is_one_step) = (edit.after, false);
        }
    }

    /// In order of path, without what ended as it began.
    pub fn into_edits(self) -> Vec<Edit> {
        self.0.into_values().map(|net| net.edit).filter(|edit| !edit.before.matches(&edit.after)).collect()
    }
}

/// Without a folder that only came or went with what is in it. The edits are in order of path.
pub fn listed(edits: &[Edit]) -> impl Iterator<Item = &Edit> {
    let has_entries = |folder: &str| {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        edits
            .get(edits.partition_point(|edit| *edit.path <= *start))
            .is_some_and(|it| it.path.starts_with(&start))
    };
    edits.iter().filter(move |edit| {
        let kinds = [edit.before.kind, edit.after.kind];
        !(kinds.contains(&Kind::Folder) && kinds.contains(&Kind::Absent) && has_entries(&edit.path))
    })
}

fn change_of(edit: &Edit) -> PathChange {
    match (edit.before.kind, edit.after.kind) {
        (Kind::Absent, _) => PathChange::Added,
        (_, Kind::Absent) => PathChange::Deleted,
        _ => PathChange::Modified,
    }
}

pub fn count(edits: &[Edit]) -> ChangeCounts {
    let mut counts = ChangeCounts::default();
    for edit in listed(edits) {
        *match change_of(edit) {
            PathChange::Added => &mut counts.added,
            PathChange::Modified => &mut counts.modified,
            PathChange::Deleted => &mut counts.deleted,
        } += 1;
        counts.not_restorable += u64::from(edit.gap().is_some());
    }
    counts
}

/// As a heading stores them.
pub fn figures(edits: &[Edit]) -> [u64; 4] {
    let ChangeCounts { added, modified, deleted, not_restorable } = count(edits);
    [added, modified, deleted, not_restorable]
}

/// The first `most`, with git's own files last.
pub fn paths(edits: &[Edit], most: usize) -> Vec<ChangedPath> {
    let is_gits = |edit: &&Edit| super::state::in_git_folder(&edit.path).is_some();
    let ordered = listed(edits).filter(|edit| !is_gits(edit)).chain(listed(edits).filter(is_gits));
    let describe = |edit: &Edit| {
        let state = if edit.after.is_absent() { edit.before } else { edit.after };
        ChangedPath {
            path: shown(&edit.path).into(),
            change: change_of(edit),
            restorable: edit.gap().is_none(),
            reason: edit.gap().map(|gap| gap.to_string()),
            is_folder: state.kind == Kind::Folder,
            size: state.size,
        }
    };
    ordered.take(most).map(describe).collect()
}
