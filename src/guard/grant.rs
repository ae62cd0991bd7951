//! Remembered answers: what may be offered, and what each covers.

use serde::{Deserialize, Serialize};

use super::{Judgement, Place, Subject};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GrantScope {
    Command,
    Program,
    Rule,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "scope", rename_all = "snake_case")]
pub enum Grant {
    /// This text, in this directory, while it means what it meant when it was judged.
    Command {
        command: String,
        cwd: String,
        fingerprint: String,
    },
    /// What one rule asks about one program, as long as it stays under a folder.
    Program {
        rule: String,
        program: String,
        folder: String,
    },
    Rule {
        rule: String,
    },
}

/// One way to remember a yes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub scope: GrantScope,
    /// Exactly what would be allowed from then on.
    pub saves: String,
    pub grants: Vec<Grant>,
}

impl Grant {
    pub fn scope(&self) -> GrantScope {
        match self {
            Self::Command { .. } => GrantScope::Command,
            Self::Program { .. } => GrantScope::Program,
            Self::Rule { .. } => GrantScope::Rule,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Command { command, cwd, .. } => format!("exactly `{command}` in {cwd}"),
            Self::Program { rule, program, folder } => format!("{rule} by `{program}` under {folder}"),
            Self::Rule { rule } => format!("everything that the rule {rule} asks about"),
        }
    }
}

impl Judgement {
    pub fn offers(&self, _subject: Subject, _place: &Place) -> Vec<Offer> {
        Vec::new()
    }
}
