//! The built-in rules and the user's settings, combined into one verdict.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Finding, Grant, Judgement, Place, Subject, Verdict};

#[derive(Debug, Clone, Default)]
pub struct PolicySettings {
    /// `approvals.mode: off`: nothing asks, and blocks still hold.
    pub off: bool,
    /// `approvals.deny`
    pub deny: Vec<String>,
    /// `command_allowlist`
    pub allowlist: Vec<String>,
    /// `hermes_sandbox.rules`
    pub user_rules: Vec<UserRule>,
    /// Host folders that hold our own policy: the Hermes homes and our state.
    pub protected: Vec<PathBuf>,
}

/// One entry of `hermes_sandbox.rules`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserRule {
    pub name: Option<String>,
    pub verdict: Verdict,
    /// The program and its first arguments, each a glob.
    pub command: String,
    pub reason: Option<String>,
    pub alternative: Option<String>,
}

#[derive(Debug)]
pub struct Policy {}

impl Policy {
    /// The error says which of the user's rules is wrong, and how.
    pub fn new(_settings: PolicySettings) -> Result<Self, String> {
        Ok(Self {})
    }

    pub fn judge(&self, subject: Subject, _place: &Place, _grants: &[Grant]) -> Judgement {
        let finding = Finding {
            rule: "unreadable".into(),
            reason: "the guard cannot read this".into(),
            alternative: None,
            span: 0..subject.text().len(),
            verdict: Verdict::Ask,
            deletes: Vec::new(),
        };
        Judgement { verdict: Verdict::Ask, findings: vec![finding], uses_sudo: false }
    }
}
