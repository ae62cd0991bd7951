//! A program that is started in a sandbox, its input and its output.

use std::os::fd::OwnedFd;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::config::Env;
use crate::failure::{Result, bail};
use crate::helper::message::TerminalSize;

/// What a launch's streams can carry, which decides how the sandbox is driven.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// As `Stream`, on this machine: the helper is this program, and a run gets the caller's whole environment.
    Host,
    /// Exact bytes both ways, for as long as the sandbox runs. It gets no [`Launch::env`].
    Stream,
    /// A vendor's calls: stdin in pieces, and output that may be text only, and may be cut at any time.
    Api,
    /// Only a command and [`Input::Text`]. It gets no [`Launch::env`].
    Command,
}

pub struct Launch {
    /// A fresh UUID, for a vendor that takes an id, a tag or an idempotency key.
    pub id: String,
    /// Never holds a secret.
    pub argv: Vec<String>,
    /// At most 48 KiB, and secret.
    pub env: Env,
    pub input: Input,
    /// Later than the run's own limit. `None` means no limit.
    pub timeout: Option<Duration>,
    /// It may go on past `timeout`, to follow a job.
    pub may_linger: bool,
    /// Only where [`super::Abilities::pty`] is set. Input is then open, and output is any bytes.
    pub terminal: Option<TerminalSize>,
}

impl Launch {
    pub fn new(argv: &[impl AsRef<str>], input: Input, timeout: Option<Duration>) -> Self {
        let (id, argv) = (crate::ids::random_uuid(), argv.iter().map(|word| word.as_ref().into()).collect());
        Self { id, argv, env: Env::new(), input, timeout, may_linger: false, terminal: None }
    }

    /// For a sandbox in which only the helper can open one.
    pub fn refuse_terminal(&self) -> Result<()> {
        if self.terminal.is_some() {
            bail!("A terminal here needs the helper. `hermes-sandbox backends` says why it does not run.");
        }
        Ok(())
    }

    /// When the vendor should kill it.
    pub fn deadline(&self) -> Option<Duration> {
        self.timeout.filter(|_| !self.may_linger)
    }
}

pub enum Input {
    Empty,
    /// Written through [`Process::stdin`].
    Open,
    /// All of stdin: under 1 MB, and secret.
    Text(String),
}

pub struct Process {
    /// It may be dropped before the end, which must leave the program running.
    pub events: BoxStream<'static, Result<Event>>,
    /// Present for [`Input::Open`].
    pub stdin: Option<Box<dyn Stdin>>,
    /// Held until the run's command exits, by a provider that must not move the sandbox meanwhile.
    pub turn: Option<tokio::sync::OwnedRwLockReadGuard<()>>,
}

impl Process {
    pub fn new(events: BoxStream<'static, Result<Event>>, stdin: Option<Box<dyn Stdin>>) -> Self {
        Self { events, stdin, turn: None }
    }

    /// Waits for its end, and drops its output.
    pub async fn succeeds(self) -> Result<bool> {
        self.events.try_fold(false, |_, event| async move { Ok(matches!(event, Event::Exit(0))) }).await
    }
}

pub enum Event {
    Output(Chunk),
    /// The stream broke, and what follows may repeat output or miss some. Both are then detected.
    Reattached,
    Exit(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub stream: Stream,
    pub bytes: Bytes,
}

#[async_trait]
pub trait Stdin: Send {
    /// Delivers at most 512 KiB exactly once, and closes stdin after the last piece, which may be empty.
    /// False when the program has ended or closed its stdin.
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool>;

    /// Sends these with the next write, where the sandbox shares our kernel.
    fn attach(&mut self, _descriptors: Vec<OwnedFd>) {}

    /// For a program on a terminal. False as for [`Stdin::write`].
    async fn resize(&mut self, _size: TerminalSize) -> Result<bool> {
        Ok(true)
    }
}
