//! The rows of listings. `--json` prints these, so their field names are a contract.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Denial, Outcome, PortRow, RunInfo, Scope, Status, Target};
use crate::ids::{GrantId, RunId, SandboxId};
use crate::provider_api::{Check, Description, Isolation, Mount, Readiness, SandboxState};
use crate::text::span;

impl Target {
    /// Whether a listing that is narrowed to this backend and project shows a row.
    pub fn admits(&self, backend: &str, project: Option<&Path>) -> bool {
        self.backend.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(backend))
            && self.project.as_deref().is_none_or(|wanted| project == Some(wanted))
            && !(self.no_project && project.is_some())
    }

    pub fn narrows(&self) -> bool {
        self.backend.is_some() || self.project.is_some() || self.no_project
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BackendRow {
    pub name: String,
    /// Absent until its probe has answered.
    pub state: Option<Readiness>,
    pub detail: String,
    pub default: bool,
    pub isolation: Isolation,
    /// `ask`, `open`, `off`, `unfiltered`, or `list` for an allow list with no questions. Absent if it cannot enforce what is set.
    #[serde(default)]
    pub network: Option<String>,
    /// Of a warm run.
    pub latency_ms: Option<f64>,
    /// Whether `latency_ms` was measured here, rather than estimated.
    pub latency_measured: bool,
    pub cold_start_ms: Option<f64>,
    /// In US dollars. Zero when it is free, absent when that is not known.
    pub cost_per_hour: Option<f64>,
    pub persistence: String,
    pub provider: Arc<Description>,
    /// Filled when a check was asked for.
    pub checks: Vec<Check>,
}

impl BackendRow {
    /// `gpu-box (ssh)`
    pub fn title(&self) -> String {
        if self.name == self.provider.name {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, self.provider.name)
        }
    }

    pub fn latency_label(&self) -> String {
        let mark = if self.latency_measured { "" } else { "~" };
        self.latency_ms.map_or_else(|| "?".into(), |latency| format!("{mark}{:.0} ms", latency.max(1.0)))
    }

    pub fn cost_label(&self) -> String {
        match self.cost_per_hour {
            Some(rate) if rate > 0.0 => format!("~${rate:.2}/h"),
            _ if self.provider.cost.is_empty() => "?".into(),
            _ => self.provider.cost.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionRow {
    pub name: String,
    pub backend: String,
    pub project: Option<PathBuf>,
    pub sandbox_id: Option<SandboxId>,
    pub cwd: Option<String>,
    pub runs: u64,
    pub running: bool,
    pub last_used: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SandboxRow {
    pub id: SandboxId,
    pub backend: String,
    /// Which engine, host, account or plugin has it.
    #[serde(default)]
    pub endpoint: String,
    pub state: SandboxState,
    pub persistent: bool,
    pub project: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    pub network: bool,
    #[serde(default)]
    pub ports: Vec<PortRow>,
    /// Absent for a leftover, which has our labels but no record.
    pub created: Option<Timestamp>,
    pub last_used: Option<Timestamp>,
    pub sessions: Vec<String>,
    /// This and the estimates of spend are in US dollars, and absent where nothing is billed.
    pub cost_per_hour: Option<f64>,
    pub spend: Option<f64>,
    pub spend_today: Option<f64>,
    /// When it is ended even if it is in use. Absent unless it runs under such a limit.
    #[serde(default)]
    pub ends_at: Option<Timestamp>,
    /// Where it runs, such as `job 12 on node1`, or why it waits in a queue.
    #[serde(default)]
    pub detail: Option<String>,
}

impl SandboxRow {
    /// `running, 58 min left`
    pub fn state_label(&self, now: Timestamp) -> String {
        match self.ends_at.map(|end| end.duration_since(now).as_secs()) {
            Some(left @ 1..) => {
                format!("{}, {} left", self.state, span(Duration::from_secs(left.unsigned_abs())))
            }
            Some(_) => "out of time".into(),
            None => self.state.to_string(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GrantRow {
    pub id: GrantId,
    pub backend: String,
    pub project: Option<PathBuf>,
    /// Absent when it holds always.
    pub session: Option<String>,
    pub scope: Scope,
    pub allows: String,
    pub created: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    /// That of the run which started it.
    pub id: RunId,
    /// `running`, or how it ended.
    pub status: String,
    #[serde(flatten)]
    pub run: RunInfo,
    pub sandbox_id: SandboxId,
    /// All that it has printed, of which only the end may be kept.
    pub output_bytes: u64,
    pub outcome: Option<Outcome>,
}

/// One run in the audit log, or one host that a run has connected to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    #[serde(flatten)]
    pub run: RunInfo,
    /// Of a connection: the run that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<RunId>,
    /// Absent while it runs, and for good if the daemon died first.
    pub status: Option<Status>,
    pub reason: Option<Denial>,
    pub exit_code: Option<i32>,
    pub rules: Vec<String>,
    /// The yes that let it run: `once`, `session` or `always`.
    pub approved: Option<String>,
    /// The remembered answers that spared it a question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<UsedGrant>,
    pub cwd: Option<String>,
    pub sandbox_id: Option<SandboxId>,
    pub duration_ms: Option<u64>,
    pub message: Option<String>,
    /// Absent if they were not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<super::ChangeCounts>,
}

impl LogEntry {
    /// How it ended, in a word or two.
    pub fn result(&self) -> String {
        match (self.status, self.exit_code) {
            (Some(Status::Exited), _) if self.parent_run_id.is_some() => "allowed".into(),
            (Some(Status::Exited), Some(code)) => format!("exit {code}"),
            (status, _) => status.map_or("unfinished".into(), |status| status.to_string()),
        }
    }
}

/// A grant as it read then, as it may be revoked later.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UsedGrant {
    pub id: GrantId,
    pub allows: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub release: String,
    pub protocol: u32,
    pub socket: PathBuf,
    pub started: Timestamp,
    pub runs: usize,
    pub sessions: usize,
    pub sandboxes: usize,
    pub approvers: usize,
    /// Estimated, in US dollars, removed sandboxes included.
    pub spend_today: f64,
}
