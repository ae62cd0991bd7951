//! One command as a provider sees it, after the engine has allowed it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Output;
use crate::config::Env;
use crate::ids::RunId;
use crate::text::quote_all;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

impl Command {
    /// The same command as shell text.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Script(script) => Cow::Borrowed(script),
            Self::Argv(words) => Cow::Owned(quote_all(words)),
        }
    }
}

/// What carries over between a session's runs. The engine keeps it, in memory only, so that it outlives a
/// lost connection and an exported secret reaches no file of ours.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionState {
    /// Absolute. If it has been deleted, the run starts in its nearest parent, with a notice.
    pub cwd: String,
    /// What the session's commands exported, or unset (`None`), over the sandbox's and the job's variables.
    pub exports: BTreeMap<String, Option<String>>,
    /// Shell text that restores functions, aliases, options and the umask. Empty while none has changed.
    pub prelude: String,
}

#[derive(Clone)]
pub struct Job {
    pub id: RunId,
    pub command: Command,
    pub state: SessionState,
    /// Whether [`Ending::state`] is wanted.
    pub keeps_state: bool,
    /// This run's own directory, absolute. If it is missing, that is a failure and nothing runs.
    pub cwd: Option<String>,
    /// Variables under the session's exports: on the host the whole environment, elsewhere those forwarded.
    /// They may be secret, so they go in no argument list, and in no file that outlives the run.
    pub inherited: Env,
    /// Variables over the session's exports, for this run alone. As secret as `inherited`.
    pub env: Env,
    /// For a vendor that wants a deadline. The engine enforces it, through [`JobIo::stop`].
    pub timeout: Option<Duration>,
}

impl Job {
    /// A script that belongs to no session and is given no variables.
    pub fn of_our_own(script: String) -> Self {
        Self {
            id: RunId::random(),
            command: Command::Script(script),
            state: SessionState { cwd: "/".into(), ..SessionState::default() },
            keeps_state: false,
            cwd: None,
            inherited: Env::new(),
            env: Env::new(),
            timeout: None,
        }
    }
}

pub struct JobIo {
    /// `None` is an empty stdin. It ends when the sender is dropped.
    pub input: Option<mpsc::Receiver<Bytes>>,
    pub output: Output,
    pub stop: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Ending {
    /// 128 plus the signal for a command that was killed.
    pub exit_code: i32,
    /// `None` when it was not asked for, did not change, or was not saved whole.
    pub state: Option<SessionState>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

/// A job on a pseudo-terminal. Dropping `input` hangs it up, which ends its processes.
pub struct Terminal {
    pub input: mpsc::Sender<Bytes>,
    pub output: mpsc::Receiver<Bytes>,
    pub size: watch::Sender<TerminalSize>,
    pub exit_code: oneshot::Receiver<i32>,
}
