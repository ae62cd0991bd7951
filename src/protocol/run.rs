//! A run: as requested, as started, and as it ended.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Env;
use crate::ids::{RunId, SandboxId};
use crate::provider::{Command, TerminalSize};

/// Where a request goes. Session names are per backend and project.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    /// The default backend when absent.
    pub backend: Option<String>,
    /// Absolute.
    pub project: Option<PathBuf>,
    /// Without this, one that is not named is found or taken from the settings.
    pub no_project: bool,
    pub session: Option<String>,
    /// In a sandbox made for this run alone.
    pub ephemeral: bool,
}

/// What a run stands for when that is not its own text. The guard judges this, and people are shown it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A command that the run only wraps, such as one sent to the background.
    Script(String),
    /// A program in `python` or `javascript`.
    Code {
        language: String,
        source: String,
    },
    Read {
        path: String,
    },
    Write {
        path: String,
    },
    /// An agent's own housekeeping for a step that was judged already. It is logged, and folded away on screen.
    Plumbing,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub target: Target,
    pub command: Command,
    #[serde(default)]
    pub subject: Option<Subject>,
    /// Relative to the session's directory unless absolute.
    #[serde(default)]
    pub cwd: Option<String>,
    /// `terminal.timeout` when absent; zero is no limit. Waiting for an approval does not count.
    #[serde(default)]
    pub timeout_seconds: Option<f64>,
    #[serde(default)]
    pub env: Env,
    /// Input follows, until [`super::Followup::InputEnd`].
    #[serde(default)]
    pub has_input: bool,
    /// Its output is data for the caller, such as a file, and is not shown to viewers.
    #[serde(default)]
    pub hides_output: bool,
    /// Starts from the session's state but does not change it, so it can run beside the session's other runs.
    #[serde(default)]
    pub detached: bool,
    /// The caller carries out `subject` itself, by plumbing runs, once this one has started. It then sends
    /// the output as input, and [`super::Followup::Finished`].
    #[serde(default)]
    pub is_reported: bool,
    /// Runs on a pseudo-terminal of this size.
    #[serde(default)]
    pub terminal: Option<TerminalSize>,
}

impl RunRequest {
    pub fn new(target: Target, command: Command) -> Self {
        Self {
            target,
            command,
            subject: None,
            cwd: None,
            timeout_seconds: None,
            env: Env::new(),
            has_input: false,
            hides_output: false,
            detached: false,
            is_reported: false,
            terminal: None,
        }
    }
}

/// A call that a client makes to another service, under the same approvals and in the same log as a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutsideCall {
    /// Shown where a run has its backend.
    pub service: String,
    /// All that a person needs to judge it.
    pub summary: String,
    /// Why it needs a yes, if it does.
    pub asks_because: Option<String>,
}

/// A run as people see it, with secrets masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    pub run_id: RunId,
    pub time: Timestamp,
    pub caller: String,
    pub backend: String,
    pub project: Option<PathBuf>,
    pub session: Option<String>,
    pub command: String,
    #[serde(default)]
    pub plumbing: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Exited,
    TimedOut,
    Denied,
    Blocked,
    Interrupted,
    Error,
}

impl Status {
    /// The exit code that stands in for the command's own.
    pub fn exit_code(self) -> Option<i32> {
        match self {
            Self::Exited => None,
            Self::TimedOut => Some(124),
            Self::Error => Some(125),
            Self::Denied | Self::Blocked => Some(126),
            Self::Interrupted => Some(130),
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::TimedOut => "timed out",
            Self::Denied => "denied",
            Self::Blocked => "blocked",
            Self::Interrupted => "interrupted",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    Refused,
    Expired,
    NoApprover,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub reason: Option<Denial>,
    pub rules: Vec<String>,
    /// What `exec` exits with.
    pub exit_code: i32,
    /// Where the session's next run starts; without a session, where this one did.
    pub cwd: Option<String>,
    pub backend: Option<String>,
    pub sandbox_id: Option<SandboxId>,
    pub run_id: Option<RunId>,
    pub duration_ms: u64,
    /// Why it did not simply exit, and what to do next.
    pub message: Option<String>,
}

impl Outcome {
    /// An outcome that knows nothing yet of where it happened.
    pub fn new(status: Status, message: Option<String>) -> Self {
        Self {
            status,
            reason: None,
            rules: Vec::new(),
            exit_code: status.exit_code().unwrap_or(0),
            cwd: None,
            backend: None,
            sandbox_id: None,
            run_id: None,
            duration_ms: 0,
            message,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.status == Status::Exited && self.exit_code == 0
    }
}
