//! The paths that a change touched, and how many.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::text::{figure, visible};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeCounts {
    pub added: u64,
    pub modified: u64,
    pub deleted: u64,
    /// Of those, the paths that undo would leave as they are.
    pub not_restorable: u64,
}

impl ChangeCounts {
    pub fn total(&self) -> u64 {
        self.added + self.modified + self.deleted
    }

    /// Each kind's sign and count, where that is not zero.
    pub fn signed(&self) -> impl Iterator<Item = (PathChange, String)> {
        let kinds = [
            (PathChange::Added, '+', self.added),
            (PathChange::Modified, '~', self.modified),
            (PathChange::Deleted, '−', self.deleted),
        ];
        kinds
            .into_iter()
            .filter(|kind| kind.2 > 0)
            .map(|(kind, sign, count)| (kind, format!("{sign}{}", figure(count))))
    }

    /// `+2 −1`
    pub fn figures(&self) -> String {
        self.signed().map(|(_, figure)| figure).collect::<Vec<_>>().join(" ")
    }

    /// `2 added, 1 deleted`
    pub fn describe(&self) -> String {
        let Self { added, modified, deleted, not_restorable } = *self;
        let parts = [
            (added, "added"),
            (modified, "modified"),
            (deleted, "deleted"),
            (not_restorable, "not restorable"),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        parts.map(|(count, word)| format!("{} {word}", figure(*count))).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangedPath {
    /// Relative to the project.
    pub path: String,
    pub change: PathChange,
    pub restorable: bool,
    /// Why it is not restorable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// This machine may later run it by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub planted: bool,
    pub is_folder: bool,
    /// Of what is there afterwards, or of what was deleted.
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum PathChange {
    #[display("A")]
    Added,
    #[display("M")]
    Modified,
    #[display("D")]
    Deleted,
}

impl ChangedPath {
    /// With a slash after a folder.
    pub fn name(&self) -> String {
        format!("{}{}", self.path, if self.is_folder { "/" } else { "" })
    }

    /// `D data/orders.db`, and any reason why it is not restorable.
    pub fn describe(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!("  (not restorable: {reason})"));
        let planted = if self.planted { "  (this machine may run it by itself)" } else { "" };
        format!("{} {}{}{planted}", self.change, visible(&self.name()), reason.unwrap_or_default())
    }
}
