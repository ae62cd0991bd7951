//! What runs, and the person, did to a project's files.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ChangeCounts, ChangedPath, Target};
use crate::ids::RunId;

/// Which changes are meant. With no id or session: all of them for a listing, and else the newest run's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangeQuery {
    /// Its backend narrows the choice.
    pub target: Target,
    /// A run's or a change's, or the start of one.
    pub id: Option<String>,
    /// That run and every later one.
    pub since: Option<String>,
    /// Every run in the target's session. Without this, the session only says which runs are an agent's own.
    pub is_whole_session: bool,
    /// Only these, and what is under them: absolute, or relative to the caller's directory or to the project.
    pub paths: Vec<String>,
    /// It does not first look for what has changed since the last entry.
    pub is_as_recorded: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangedProject {
    pub project: PathBuf,
    /// Every project that has a record, the last used first.
    pub recorded: Vec<PathBuf>,
    /// That recording is turned off.
    pub warning: Option<String>,
}

/// What one run, or the person, did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeRow {
    pub id: RunId,
    /// Absent for the person's own edits.
    pub run_id: Option<RunId>,
    pub time: Timestamp,
    pub caller: String,
    pub backend: Option<String>,
    pub session: Option<String>,
    pub command: String,
    /// Only a job was under way.
    pub is_job: bool,
    pub changes: ChangeCounts,
    /// As [`super::Outcome::loss`].
    pub loss: Option<String>,
    /// Why some of it may be somebody else's doing.
    pub caution: Option<String>,
    pub paths: Vec<ChangedPath>,
}

impl ChangeRow {
    /// Its command, on one line.
    pub fn title(&self) -> String {
        format!("{}{}", if self.is_job { "(during the job) " } else { "" }, self.command.replace('\n', " ↵ "))
    }
}
