//! A job's stdin. A short one travels with the job; any other has a channel of its own, so that a command
//! that does not read it cannot block the order to stop.

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use super::driver::PATIENCE;
use crate::failure::{Failure, Result};
use crate::provider::Stream;
use crate::shell::Pipes;

const LONGEST_INLINE: usize = 64 << 10;
/// Less than it costs to open a second channel on most transports.
const WAIT_FOR_END: Duration = Duration::from_millis(20);

/// What the job's shell is told. With no path, stdin is empty.
#[derive(Default)]
pub struct Stdin {
    pub path: String,
    /// A `printf` format that makes the file, unless it is a FIFO.
    pub format: String,
}

#[derive(Default)]
pub struct Input {
    head: Vec<u8>,
    rest: Option<Receiver<Bytes>>,
}

impl Input {
    /// Waits a moment, to learn whether it is short.
    pub async fn gather(rest: Option<Receiver<Bytes>>) -> Self {
        let Some(mut rest) = rest else { return Self::default() };
        let mut head = Vec::new();
        let is_whole = async {
            while head.len() <= LONGEST_INLINE {
                let Some(bytes) = rest.recv().await else { return true };
                head.extend_from_slice(&bytes);
            }
            false
        };
        let is_whole = timeout(WAIT_FOR_END, is_whole).await == Ok(true);
        Self { head, rest: (!is_whole).then_some(rest) }
    }

    pub fn needs_channel(&self) -> bool {
        self.rest.is_some()
    }

    pub fn stdin(&self, folder: &str, run: &str) -> Stdin {
        if self.head.is_empty() && !self.needs_channel() {
            return Stdin::default();
        }
        let mut format = String::new();
        for &byte in self.head.iter().filter(|_| !self.needs_channel()) {
            if byte.is_ascii_alphanumeric() || b" .,_/".contains(&byte) {
                format.push(byte.into());
            } else {
                let _ = write!(format, "\\{byte:03o}");
            }
        }
        Stdin { path: format!("{folder}/input.{run}"), format }
    }

    /// Returns when the feeder has taken it all and left, or the command has closed its stdin.
    pub async fn feed(&mut self, feeder: &mut Pipes) {
        let Some(rest) = &mut self.rest else { return };
        let writing = async {
            let mut next = Some(Bytes::from(std::mem::take(&mut self.head)));
            while let Some(bytes) = next {
                feeder.stdin.write_all(&bytes).await?;
                feeder.stdin.flush().await?;
                next = rest.recv().await;
            }
            feeder.stdin.shutdown().await?;
            std::future::pending::<std::io::Result<()>>().await
        };
        tokio::select! {
            _ = writing => {}
            () = async { while let Some(Ok(_)) = feeder.output.next().await {} } => {}
        }
        self.rest = None;
    }
}

/// The process that copies its stdin into a new FIFO at `path`.
pub fn feeder_argv(path: &str) -> [String; 5] {
    let script =
        r#"mkdir -m 700 "${1%/*}" 2>/dev/null; [ -O "${1%/*}" ] && mkfifo "$1" && echo "$1" && cat >"$1""#;
    ["sh", "-c", script, "sh", path].map(String::from)
}

/// Waits until the FIFO exists. A login script may print other things first.
pub async fn await_feeder(feeder: &mut Pipes, path: &str) -> Result<()> {
    let announced = async {
        let mut said = Vec::new();
        while let Some(Ok(chunk)) = feeder.output.next().await {
            said.extend(chunk.bytes.iter().filter(|_| chunk.stream == Stream::Stdout));
            if said.trim_ascii_end().ends_with(path.as_bytes()) {
                return true;
            }
        }
        false
    };
    match timeout(PATIENCE, announced).await {
        Ok(true) => Ok(()),
        _ => Err(Failure::gone("Could not pass the input into the sandbox, so nothing ran. Try again.")),
    }
}
