//! The least that a sandbox must offer: start a program, read its output, and learn that it ended.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

use crate::config::Env;
use crate::failure::Result;
use crate::provider::{Chunk, Context, TerminalSize};

#[async_trait]
pub trait Launcher: Send + Sync {
    /// False where a request carries only a command and a text for its stdin. Such a launcher gets no
    /// [`Launch::env`] and no [`Input::Open`]; any other gets no [`Input::Text`].
    fn is_interactive(&self) -> bool {
        true
    }

    /// Starts the program at most once. A sandbox that is not running is a failure of kind `Gone`.
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process>;
}

pub struct Launch {
    /// A fresh UUID, for a vendor that takes an id, a tag or an idempotency key.
    pub id: String,
    /// Short, and never holds a secret.
    pub argv: Vec<String>,
    /// At most 48 KiB, and secret.
    pub env: Env,
    pub input: Input,
    /// Later than the run's own limit, which is enforced by a second launch. `None` means no limit.
    pub timeout: Option<Duration>,
    /// Only where [`crate::provider::Abilities::pty`] is set. Input is then open, and output is any bytes.
    pub terminal: Option<TerminalSize>,
}

pub enum Input {
    Empty,
    /// Written through [`Process::stdin`].
    Open,
    /// All of stdin: under 1 MB, and secret.
    Text(String),
}

pub struct Process {
    /// Ends after [`Event::Exit`]. It may be dropped sooner, which must leave the program running.
    pub events: BoxStream<'static, Result<Event>>,
    /// Present for [`Input::Open`].
    pub stdin: Option<Box<dyn Stdin>>,
}

impl Process {
    /// Waits for its end, and drops its output.
    pub async fn succeeds(self) -> Result<bool> {
        self.events.try_fold(false, |_, event| async move { Ok(matches!(event, Event::Exit(0))) }).await
    }
}

pub enum Event {
    /// Stdout is lines of ASCII, so it survives an API that is text or that merges the streams.
    /// Stderr is only quoted when the program fails to start.
    Output(Chunk),
    /// The stream broke, and what follows may repeat output or miss some. Both are then detected.
    Reattached,
    Exit(i32),
}

#[async_trait]
pub trait Stdin: Send {
    /// Delivers at most 512 KiB exactly once, and closes stdin after the last piece, which may be empty.
    /// False when the program has ended or closed its stdin.
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool>;

    /// For a program on a terminal. False as for [`Stdin::write`].
    async fn resize(&mut self, _size: TerminalSize) -> Result<bool> {
        Ok(true)
    }
}
