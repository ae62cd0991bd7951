//! The lines of a preview, and which of them are shown.

use crate::helper::message::Tally;
use crate::text::{counted, size};

const MOST_LINES: usize = 8;
pub const MOST_NAMES: usize = 3;
/// In place of a path, for a line about several.
pub const OTHERS: &str = "…";

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Work that git does not have.
    Edits,
    Loss,
    Nothing,
    /// Shown apart from the others, so that a long list cannot hide it.
    Doubt,
}

#[derive(PartialEq)]
pub struct Line {
    pub path: String,
    pub sentence: String,
    pub weight: Weight,
    pub tally: Option<Tally>,
}

impl Line {
    pub fn new(weight: Weight, path: impl Into<String>, sentence: impl Into<String>) -> Self {
        Self { path: path.into(), sentence: sentence.into(), weight, tally: None }
    }

    pub fn doubt(path: impl Into<String>, about: &str) -> Self {
        Self::new(Weight::Doubt, path, format!("cannot tell {about}"))
    }

    /// `1,204 files, 38 MB, on your host, not in git`
    pub fn measured(path: impl Into<String>, tally: Option<Tally>, whereabouts: &str) -> Self {
        let Some(found) = tally else { return Self::new(Weight::Nothing, path, "does not exist") };
        Self { tally, ..Self::new(Weight::Loss, path, format!("{}, {whereabouts}", amount(found))) }
    }
}

fn amount(Tally { files, bytes, is_partial }: Tally) -> String {
    format!("{}{}, {}", if is_partial { "at least " } else { "" }, counted(files, "file"), size(bytes))
}

/// The gravest lines, and one that sums up the rest.
pub fn shown(mut lines: Vec<Line>) -> Vec<(String, String)> {
    lines.sort_by_key(|line| line.weight);
    let mut doubts = lines.split_off(lines.partition_point(|line| line.weight < Weight::Doubt));
    doubts.dedup();
    for part in [&mut lines, &mut doubts].into_iter().filter(|part| part.len() > MOST_LINES) {
        let rest = part.split_off(MOST_LINES - 1);
        part.push(summary(&rest));
    }
    lines.into_iter().chain(doubts).map(|line| (line.path, line.sentence)).collect()
}

fn summary(rest: &[Line]) -> Line {
    let total = rest.iter().filter_map(|line| line.tally).reduce(|sum, next| Tally {
        files: sum.files.saturating_add(next.files),
        bytes: sum.bytes.saturating_add(next.bytes),
        is_partial: sum.is_partial || next.is_partial,
    });
    let edited = rest.iter().filter(|line| line.weight == Weight::Edits).count();
    let parts = [
        Some(format!("and {}", counted(rest.len() as u64, "more path"))),
        (edited > 0).then(|| format!("{edited} with uncommitted edits")),
        total.map(amount),
    ];
    Line::new(Weight::Loss, OTHERS, parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
