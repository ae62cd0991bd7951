//! An undo: as requested, and as planned or done.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{ChangeCounts, ChangeQuery, ChangedPath, PathChange};
use crate::ids::RunId;
use crate::text::{counted, figure, visible};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UndoRequest {
    pub query: ChangeQuery,
    /// Only says what it would do.
    pub is_trial: bool,
    /// Leaves the paths that are in conflict, and undoes the others.
    pub keeps_edits: bool,
    /// The digest of the trial that a person agreed to. Nothing else is done.
    pub agreed: Option<String>,
}

/// What an undo would do, or did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UndoReport {
    /// The undo's own, once it has been carried out.
    pub id: Option<RunId>,
    pub project: PathBuf,
    /// What is taken back: a run's id and command, or a number of runs.
    pub subject: String,
    /// What the undo itself does to the project.
    pub changes: ChangeCounts,
    /// The first of those paths that are not git's own.
    pub paths: Vec<ChangedPath>,
    /// How many are git's own.
    pub in_git: u64,
    /// Paths, each with why undoing it would lose something.
    pub conflicts: Vec<(String, String)>,
    /// Paths that are not covered, each with the reason.
    pub left: Vec<(String, String)>,
    /// Paths that could not be written, each with the error.
    pub failures: Vec<(String, String)>,
    /// Why some of what is taken back may be somebody else's doing.
    pub cautions: Vec<String>,
    /// It only brings back what was deleted or emptied.
    pub replaces_nothing: bool,
    pub digest: String,
}

impl UndoReport {
    /// `put back 3, removed 1`
    pub fn summary(&self) -> String {
        let ChangeCounts { added, modified, deleted, .. } = self.changes;
        let parts =
            [("put back", added + modified), ("removed", deleted)].into_iter().filter(|part| part.1 > 0);
        parts.map(|(verb, count)| format!("{verb} {}", counted(count, "path"))).collect::<Vec<_>>().join(", ")
    }

    /// For an undo that has no step to take.
    pub fn why_nothing(&self) -> String {
        match &self.subject {
            subject if subject.is_empty() => {
                format!("There is nothing to undo in {}.", self.project.display())
            }
            _ if self.conflicts.len() + self.left.len() > 0 => "Nothing was changed.".into(),
            subject => format!("There is nothing to undo: the files are as they were before {subject}."),
        }
    }

    /// What it does to each path, in at most `most` lines and two for the rest.
    pub fn steps(&self, most: usize) -> Vec<String> {
        let step = |path: &ChangedPath| {
            let verb = match path.change {
                PathChange::Added => "restore",
                PathChange::Modified => "revert ",
                PathChange::Deleted => "remove ",
            };
            format!("  {verb}  {}", visible(&path.name()))
        };
        let mut lines =
            limited(self.paths.iter().map(step), self.changes.total().saturating_sub(self.in_git), most);
        let and = if lines.is_empty() { "" } else { "and " };
        lines.extend((self.in_git > 0).then(|| {
            format!("  {and}{} of git's own, such as its refs and its index", counted(self.in_git, "file"))
        }));
        lines
    }

    /// Each list of the paths that it leaves, under its heading and cut as in [`Self::steps`].
    pub fn exceptions(&self, most: usize) -> Vec<String> {
        let lists = [
            ("In conflict:", &self.conflicts),
            ("Not covered, and left as they are:", &self.left),
            ("These failed. Mend the cause, and name the same run again:", &self.failures),
        ];
        let lines = |(heading, paths): (&str, &Vec<(String, String)>)| {
            let each = paths.iter().map(|(path, reason)| format!("  {}: {}", visible(path), visible(reason)));
            [heading.to_owned()].into_iter().chain(limited(each, paths.len() as u64, most))
        };
        lists.into_iter().filter(|(_, paths)| !paths.is_empty()).flat_map(lines).collect()
    }
}

fn limited(lines: impl Iterator<Item = String>, total: u64, most: usize) -> Vec<String> {
    let mut lines: Vec<_> = lines.take(most).collect();
    let rest = total.saturating_sub(lines.len() as u64);
    lines.extend((rest > 0).then(|| format!("  … and {} more", figure(rest))));
    lines
}
