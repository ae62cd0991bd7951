//! A run: as requested, as started, and as it ended.

use std::path::PathBuf;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ChangeCounts, PortRow};
use crate::config::Env;
use crate::failure::Failure;
use crate::helper::message::{Selection, Streams};
use crate::ids::{RunId, SandboxId};
use crate::provider_api::{Command, Remedy};
use crate::text::{some_of, visible};

/// What `shell` runs. People are shown that word in its place.
pub const BEST_SHELL: &str = "if command -v bash >/dev/null 2>&1; then exec bash; else exec sh; fi";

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

/// One thing that a caller asks for. Each passes the same guard, approval, limits and log.
/// A path of the sandbox is relative to the session's directory, unless it starts with `/` or `~`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Exec(RunRequest),
    /// The output is the file, less its first `skipped` lines.
    Read {
        target: Target,
        path: String,
        skipped: u64,
        lines: Option<u64>,
        /// A copy is any bytes, and has no time limit. Otherwise it is a page of text, which says where to go on.
        is_copy: bool,
    },
    /// The input replaces the file, once all `size` bytes have arrived. Its folders are made.
    Write {
        target: Target,
        path: String,
        size: u64,
    },
    /// Replaces `old` in a text file, where it must be just once unless `everywhere`. The output says where.
    Edit {
        target: Target,
        path: String,
        old: String,
        new: String,
        everywhere: bool,
    },
    /// The output is at most `limit` paths under the folder, and says where to go on.
    List {
        target: Target,
        path: String,
        selection: Selection,
        limit: usize,
    },
    /// As `List`, with the lines that match in a file, or in the files under a folder.
    Search {
        target: Target,
        path: String,
        selection: Selection,
        limit: usize,
        pattern: String,
        is_literal: bool,
        ignores_case: bool,
    },
    /// As `cp -R`. `host` is absolute, and ends as the caller wrote it.
    Upload {
        target: Target,
        host: String,
        path: String,
    },
    Download {
        target: Target,
        path: String,
        host: String,
    },
    /// The caller carries it out by plumbing runs, after [`super::Reply::Started`]. It then sends the output as
    /// input, and [`super::Followup::Finished`].
    Reported {
        target: Target,
        subject: Subject,
    },
    /// If it succeeds, the agent reads or writes these absolute paths of this machine by itself.
    OnHost {
        target: Target,
        paths: Vec<String>,
        is_write: bool,
    },
}

impl Operation {
    pub fn target(&self) -> &Target {
        let (Self::Exec(RunRequest { target, .. })
        | Self::Read { target, .. }
        | Self::Write { target, .. }
        | Self::Edit { target, .. }
        | Self::List { target, .. }
        | Self::Search { target, .. }
        | Self::Upload { target, .. }
        | Self::Download { target, .. }
        | Self::Reported { target, .. }
        | Self::OnHost { target, .. }) = self;
        target
    }

    /// Its path in the sandbox, or a command's own directory.
    pub fn path_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Exec(request) => request.cwd.as_mut(),
            Self::Read { path, .. }
            | Self::Write { path, .. }
            | Self::Edit { path, .. }
            | Self::List { path, .. }
            | Self::Search { path, .. }
            | Self::Upload { path, .. }
            | Self::Download { path, .. } => Some(path),
            Self::Reported { .. } | Self::OnHost { .. } => None,
        }
    }
}

/// What the guard judges, and people are shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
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
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub target: Target,
    pub command: Command,
    pub role: Role,
    pub streams: Streams,
    /// Relative to the session's directory unless absolute.
    pub cwd: Option<String>,
    /// `terminal.timeout` when absent; zero is no limit. Waiting for an approval does not count.
    pub timeout_seconds: Option<f64>,
    pub env: Env,
    /// Input follows, until [`super::Followup::InputEnd`].
    pub has_input: bool,
}

/// All but the first start from the session's state and leave it as it is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    InSession,
    Detached,
    /// Its caller follows it, while the agent and the person go on with other work.
    Background,
    /// It only starts `subject`, which is judged in its place. What it leaves running may write to `job_log`.
    Wrapper {
        subject: Subject,
        job_log: Option<String>,
    },
    /// A job from the start: its output is kept, and not sent. It lasts until all that it started has ended.
    Job,
    /// An agent's own step in something that was judged already. It runs without the session's functions and
    /// aliases. It is logged, and viewers are not shown its output.
    Plumbing,
}

impl RunRequest {
    pub fn new(target: Target, command: Command) -> Self {
        let (role, streams, env) = (Role::InSession, Streams::Apart, Env::new());
        Self { target, command, role, streams, cwd: None, timeout_seconds: None, env, has_input: false }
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
pub enum Status {
    Exited,
    #[display("timed out")]
    TimedOut,
    Denied,
    Blocked,
    Interrupted,
    #[default]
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    Refused,
    Expired,
    NoApprover,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    /// What it left running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<RunId>,
    /// The processes that a kill could not end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub survivors: Vec<String>,
    /// What it did to the project. Absent if that was not recorded.
    #[serde(default)]
    pub changes: Option<ChangeCounts>,
    /// Nobody was asked, and it destroyed work: `deleted 2 files that git cannot restore: a, b`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
    /// The files that it wrote in the project and that this machine would later run by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planted: Vec<String>,
    /// On a mirror: the paths at which the host's version stayed, in place of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    /// On a mirror: what it made that does not travel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<String>,
    /// The hosts that it was not let through to. `message` says why.
    #[serde(default)]
    pub refused_hosts: Vec<String>,
    /// What was listening in its sandbox when it ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortRow>,
    /// For what `message` says that the sandbox hides or pins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

impl Outcome {
    /// An outcome that knows nothing yet of where it happened.
    pub fn new(status: Status, message: Option<String>) -> Self {
        Self { status, exit_code: status.exit_code().unwrap_or(0), message, ..Self::default() }
    }

    pub fn interrupted() -> Self {
        Self::new(Status::Interrupted, Some("Interrupted.".into()))
    }

    /// Whether undo can take back any of what it did.
    pub fn can_be_undone(&self) -> bool {
        self.changes.is_some_and(|counts| counts.total() > counts.not_restorable)
    }

    /// What it destroyed or planted, as the rest of a sentence about it.
    pub fn harm(&self) -> Option<String> {
        let planted = (!self.planted.is_empty()).then(|| {
            format!(
                "wrote {:.400}, which this machine may run by itself",
                visible(&some_of(&self.planted, 3))
            )
        });
        [self.loss.clone(), planted]
            .into_iter()
            .flatten()
            .reduce(|loss, planted| format!("{loss}. It also {planted}"))
    }

    /// The harm as a sentence, and the command that undoes it.
    pub fn warning(&self) -> Option<String> {
        self.harm_with(|id| format!("To undo it: hermes-sandbox undo {id:.8}"))
    }

    /// The same for an agent, which has a tool for it.
    pub fn warning_for_agent(&self) -> Option<String> {
        self.harm_with(|id| format!("If that was not meant, call undo_change with the id {id:.8}."))
    }

    fn harm_with(&self, advice: impl Fn(&RunId) -> String) -> Option<String> {
        let advice =
            self.run_id.as_ref().filter(|_| self.can_be_undone()).map(|id| format!(" {}", advice(id)));
        Some(format!("This {}.{}", self.harm()?, advice.unwrap_or_default()))
    }

    pub fn succeeded(&self) -> bool {
        self.status == Status::Exited && self.exit_code == 0
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::new(Status::Error, Some(failure.message))
    }
}
