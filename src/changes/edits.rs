//! Lists of edits: several entries as one, and as people count and read them.

use super::git::are_alike;
use super::state::{Edit, Kind, State, shown};
use super::store::Record;
use crate::protocol::{ChangeCounts, ChangedPath, PathChange};

/// All that some entries did to one path.
pub struct Net {
    pub edit: Edit,
    /// Somebody else changed it in between, last to this.
    pub interruption: Option<Box<State>>,
    pub is_one_step: bool,
}

/// In order of path.
#[derive(Default, derive_more::Deref)]
pub struct Nets(Vec<Net>);

impl Nets {
    /// Adds the next entry's edits.
    pub fn add(&mut self, record: &Record, edits: Vec<Edit>) {
        let mut new = Vec::new();
        for edit in edits {
            let Ok(at) = self.place(&edit.path) else {
                new.push(Net { edit, interruption: None, is_one_step: true });
                continue;
            };
            let net = &mut self.0[at];
            let starts_from = |state| are_alike(&record.contents, &edit.path, state, &edit.before);
            if !starts_from(&net.edit.after) {
                net.interruption = (!starts_from(&net.edit.before)).then(|| Box::new(edit.before));
            }
            (net.edit.after, net.is_one_step) = (edit.after, false);
        }
        if self.0.is_empty() {
            self.0 = new;
        } else if !new.is_empty() {
            self.0.append(&mut new);
            self.0.sort_by(|one, other| one.edit.path.cmp(&other.edit.path));
        }
    }

    fn place(&self, path: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|net| (*net.edit.path).cmp(path))
    }

    pub fn edit(&self, path: &str) -> Option<&Edit> {
        Some(&self.0[self.place(path).ok()?].edit)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|net| &*net.edit.path)
    }

    /// Without what ended as it began.
    pub fn into_edits(self) -> Vec<Edit> {
        self.0.into_iter().map(|net| net.edit).filter(|edit| !edit.before.matches(&edit.after)).collect()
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
            planted: false,
            is_folder: state.kind == Kind::Folder,
            size: state.size,
        }
    };
    ordered.take(most).map(describe).collect()
}
