//! A run as an executor sees it, after the engine has allowed it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::config::Env;
use crate::failure::{Failure, Result};
use crate::helper::limits::Limits;
use crate::helper::message::{MirrorCheck, Streams, TerminalSize};
use crate::ids::RunId;
use crate::provider_api::{Chunk, Command, Stream};
use crate::text::ends_name;

/// What carries over between a session's runs.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionState {
    /// Absolute.
    pub cwd: String,
    /// What the session's commands exported, or unset (`None`), over the sandbox's and the run's variables.
    pub exports: BTreeMap<String, Option<String>>,
    /// Shell text that restores options, the umask, functions and aliases, in that order.
    pub prelude: String,
    /// The prelude less the functions that files defined, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed_prelude: Option<String>,
    /// For each variable that is not exported, the line that restores it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// What the start-up files exported, once they have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_up_exports: Option<Env>,
}

impl SessionState {
    pub(super) fn restoring_text(&self) -> String {
        self.variables.values().chain([&self.prelude]).map(String::as_str).collect()
    }

    /// `prelude`, after the variables that it or `command` names and those that steer a shell unnamed.
    /// To the guard the others are unknown, and so a loop's counter does not void a grant.
    pub fn with_variables(&self, prelude: &str, command: &str) -> String {
        const STEERING: &str = "CDPATH GLOBIGNORE HOME IFS LOGNAME PATH PS4 USER";
        let texts = [STEERING, command, prelude].into_iter().filter(|_| !self.variables.is_empty());
        let words = texts.flat_map(|text| text.split(ends_name));
        let named: BTreeMap<_, _> = words.filter_map(|word| self.variables.get_key_value(word)).collect();
        named.into_values().map(String::as_str).chain([prelude]).collect()
    }

    /// `None` while it is the sandbox's own.
    pub fn umask(&self) -> Option<u32> {
        let line = self.prelude.lines().find(|line| !line.starts_with("shopt "))?;
        u32::from_str_radix(line.strip_prefix("umask ")?, 8).ok()
    }

    /// Drops the prelude and the variables that are not exported, and sets this umask.
    pub fn reset_prelude(&mut self, umask: Option<u32>) {
        (self.variables, self.typed_prelude) = Default::default();
        self.prelude = umask.map(|mask| format!("umask {mask:03o}\n")).unwrap_or_default();
    }
}

#[derive(Clone)]
pub struct ExecRequest {
    pub id: RunId,
    pub command: Command,
    pub state: SessionState,
    /// Whether [`Ending::state`] is wanted.
    pub keeps_state: bool,
    /// In place of the session's, for this run alone. If the one that applies is missing, nothing runs.
    pub cwd: Option<String>,
    /// Variables under the session's exports: on the host the whole environment, elsewhere those forwarded.
    /// They may be secret, so they go in no argument list, and in no file that outlives the run.
    pub inherited: Env,
    /// Variables over the session's exports, for this run alone. As secret as `inherited`.
    pub env: Env,
    /// For a vendor that wants a deadline. The engine enforces it, through [`Io::stop`].
    pub timeout: Option<Duration>,
    pub streams: Streams,
    /// A file that holds its job's output.
    pub job_log: Option<String>,
    /// The caller's, for a run on this machine.
    pub limits: Option<Limits>,
    /// Only the helper acts on it.
    pub mirror: Option<MirrorCheck>,
}

/// For our own short programs, and how long a vendor or the helper waits beyond a run's limit.
pub const GRACE: Duration = Duration::from_secs(60);
/// The most of a request that travels with its launch. Linux caps a variable at 128 KiB, and vendors sooner.
pub const LONGEST_INLINE_REQUEST: usize = 32 << 10;

impl ExecRequest {
    /// A command that belongs to no session and is given no variables.
    pub fn new(command: Command) -> Self {
        Self {
            id: RunId::random(),
            command,
            state: SessionState { cwd: "/".into(), ..SessionState::default() },
            keeps_state: false,
            cwd: None,
            inherited: Env::new(),
            env: Env::new(),
            timeout: None,
            streams: Streams::Apart,
            job_log: None,
            limits: None,
            mirror: None,
        }
    }

    pub fn vendor_timeout(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.saturating_add(GRACE))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.streams, Streams::Terminal(_))
    }

    pub fn directory(&self) -> &str {
        self.cwd.as_deref().unwrap_or(&self.state.cwd)
    }
}

#[derive(Default)]
pub struct Io {
    /// `None` is an empty stdin. It ends when the sender is dropped, which hangs a terminal up.
    pub input: Option<mpsc::Receiver<Bytes>>,
    pub output: Output,
    pub stop: CancellationToken,
    pub sizes: Option<watch::Receiver<Option<TerminalSize>>>,
    /// The caller's own stdout and stderr, which a helper under our kernel writes to itself.
    pub direct: [Option<OwnedFd>; 2],
}

pub enum Piece {
    ForCaller(Chunk),
    /// The caller has it already, through [`Io::direct`].
    Delivered(Chunk),
    /// So many bytes went to the caller that way, unseen.
    Skipped(Stream, usize),
}

/// Where output goes, with backpressure. By default it is dropped.
#[derive(Clone, Default)]
pub struct Output(Option<mpsc::Sender<Piece>>);

impl Output {
    pub fn channel() -> (Self, mpsc::Receiver<Piece>) {
        let (sender, receiver) = mpsc::channel(4);
        (Self(Some(sender)), receiver)
    }

    /// Runs `work`, and keeps the start of its stdout and stderr.
    pub async fn collect<T>(work: impl AsyncFnOnce(Self) -> T) -> (T, [Vec<u8>; 2]) {
        const MOST_KEPT: usize = 16 << 20;
        let ((output, mut pieces), mut kept) = (Self::channel(), [Vec::new(), Vec::new()]);
        let keeping = async {
            while let Some(Piece::ForCaller(Chunk { stream, bytes })) = pieces.recv().await {
                let kept = &mut kept[stream as usize];
                kept.extend_from_slice(&bytes[..bytes.len().min(MOST_KEPT - kept.len())]);
            }
        };
        (tokio::join!(work(output), keeping).0, kept)
    }

    /// Waits for a slow reader, but never once the run has been stopped: the engine then drains it.
    pub async fn send(&self, piece: Piece) {
        if let Some(sender) = &self.0 {
            let _ = sender.send(piece).await;
        }
    }
}

#[derive(Default)]
pub struct Ending {
    /// 128 plus the signal for a command that was killed.
    pub exit_code: i32,
    /// `None` when it was not asked for, did not change, or was not saved whole.
    pub state: Option<SessionState>,
    /// The processes that a stop could not end.
    pub survivors: Vec<String>,
    pub job: Option<Job>,
    pub mirror: MirrorNews,
}

#[derive(Default, PartialEq)]
pub enum MirrorNews {
    #[default]
    Unknown,
    /// Nothing ran, as the sandbox's copy failed its check.
    OutOfStep,
    Report(Vec<u8>),
}

/// Follows what a command left running, as [`super::Executor::exec`] follows the command.
pub type Job = Box<dyn FnOnce(Io) -> BoxFuture<'static, Result<Ending>> + Send>;

pub enum ExecFailure {
    /// Nothing ran.
    Unsent(Failure),
    /// The command may have run, wholly or in part.
    Sent(Failure),
}

impl From<Failure> for ExecFailure {
    fn from(failure: Failure) -> Self {
        Self::Unsent(failure)
    }
}

impl From<ExecFailure> for Failure {
    fn from((ExecFailure::Unsent(failure) | ExecFailure::Sent(failure)): ExecFailure) -> Self {
        failure
    }
}
