//! The sandbox's side of a copy. Each step is a run, so it passes the guard and enters the log.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use crate::cli::attended::Attended;
use crate::cli::prompt;
use crate::cli::status::StatusLine;
use crate::client::{Client, Incoming, decode};
use crate::engine::Checker;
use crate::failure::{Failure, OrFail, Result};
use crate::guard::{self, Verdict};
use crate::protocol::{Action, Followup, Outcome, Reply, RunRequest, Status, Subject, Target};
use crate::provider::{Command, Progress, Stream};
use crate::text::quote_path;

pub const BUFFER: usize = 256 << 10;
const MOST_ERROR_TEXT: usize = 4096;

/// Why a copy stopped, and what `cp` exits with.
pub struct Halt {
    pub exit_code: u8,
    pub message: String,
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self { exit_code: crate::cli::OUR_FAILURE, message: failure.message }
    }
}

pub struct Remote {
    client: Client,
    target: Target,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Kind {
    Absent,
    File { mode: u32, size: u64 },
    Folder { mode: u32 },
}

pub struct Entry {
    /// Absolute.
    pub path: String,
    /// What it is, after following a link.
    pub kind: Kind,
    pub link: Option<String>,
}

/// Bytes being written by a thread, and how that ended.
pub struct Source {
    pub bytes: DuplexStream,
    pub writer: JoinHandle<Result<()>>,
}

impl Remote {
    pub fn new(client: &Client, target: Target) -> Self {
        Self { client: client.clone(), target }
    }

    /// The host's, for what is created here.
    pub fn umask(&self) -> u32 {
        self.client.caller.umask.unwrap_or(0o022)
    }

    /// The one of `paths` that the guard objects to most. A folder's copy is judged as a write to that.
    pub async fn gravest_write(&self, paths: impl Iterator<Item = String>) -> Result<Option<String>> {
        let Self { client, target } = self;
        let checker = Checker::new(client.home(), client.places(), &client.caller, target, None).await?;
        let mut gravest = (Verdict::Allow, None);
        for path in paths {
            let verdict = checker.judge(guard::Subject::Write(&path))?.verdict;
            if verdict > gravest.0 {
                gravest = (verdict, Some(path));
            }
        }
        Ok(gravest.1)
    }

    pub async fn look_at(&self, path: &str) -> Result<Entry, Halt> {
        let word = quote_path(path);
        let script = format!(
            "p={word}; printf '%s\\000' \"$p\" \"$(readlink \"$p\" 2>&-)\" \"$(ls -dnL \"$p\" 2>&-)\""
        );
        let mut report = Vec::new();
        self.run(Subject::Plumbing, script, None, &mut report, None).await?;
        let report = String::from_utf8_lossy(&report);
        let [path, link, listing, _] = report.split('\0').collect::<Vec<_>>()[..] else {
            return Err(
                Failure::new(format!("The sandbox could not look at {path}. Does it have `ls`?")).into()
            );
        };
        let link = Some(link.to_owned()).filter(|link| !link.is_empty());
        Ok(Entry { path: path.into(), kind: Kind::from_listing(listing), link })
    }

    /// Runs `script` with `source` as its stdin and `sink` as its stdout. `total` is the bytes expected.
    pub async fn run(
        &self,
        subject: Subject,
        script: String,
        mut source: Option<Source>,
        sink: &mut (dyn AsyncWrite + Unpin),
        total: Option<u64>,
    ) -> Result<(), Halt> {
        let request = RunRequest {
            subject: Some(subject),
            timeout_seconds: Some(0.0),
            has_input: source.is_some(),
            hides_output: true,
            detached: true,
            ..RunRequest::new(self.target.clone(), Command::Script(script))
        };
        let mut connection = Attended::open(&self.client, Action::Run(Box::new(request))).await?;
        let (sender, meter) = (connection.sender(), std::cell::RefCell::new(Meter::new(total)));
        let (started, has_started) = tokio::sync::oneshot::channel();
        let sending = async {
            if let (Some(Source { mut bytes, writer }), Ok(())) = (source.take(), has_started.await) {
                let mut buffer = vec![0; BUFFER];
                let mut is_heard = true;
                while is_heard
                    && let length @ 1.. = bytes.read(&mut buffer).await.or_fail("read the source")?
                {
                    // If the run has ended early, its outcome says why.
                    is_heard = sender.input(&buffer[..length]).await.is_ok();
                    meter.borrow_mut().add(length);
                }
                if is_heard {
                    writer.await.or_fail("read the source")??;
                    let _ = sender.send(Followup::InputEnd).await;
                }
            }
            std::future::pending::<Result<Outcome>>().await
        };
        let mut errors = Vec::new();
        let receiving = async {
            let mut started = Some(started);
            loop {
                match connection.next().await? {
                    Incoming::Output(chunk) if chunk.stream == Stream::Stdout => {
                        sink.write_all(&chunk.bytes).await.or_fail("write the copy")?;
                        meter.borrow_mut().add(chunk.bytes.len());
                    }
                    Incoming::Output(chunk) => {
                        errors.extend(chunk.bytes.iter().take(MOST_ERROR_TEXT - errors.len()))
                    }
                    Incoming::Reply(Reply::Started(_)) => _ = started.take().map(|started| started.send(())),
                    Incoming::Reply(Reply::Done(outcome)) => return decode(outcome),
                    Incoming::Reply(_) => {}
                }
            }
        };
        let outcome = tokio::select! { outcome = receiving => outcome, failure = sending => failure }?;
        match outcome.status {
            Status::Exited if outcome.exit_code == 0 => Ok(sink.flush().await.or_fail("write the copy")?),
            Status::Exited => {
                let errors = String::from_utf8_lossy(&errors);
                Err(Failure::new(format!("The copy failed in the sandbox: {}", errors.trim())).into())
            }
            _ => Err(Halt {
                exit_code: crate::cli::exit_code(outcome.exit_code),
                message: outcome.message.unwrap_or_default(),
            }),
        }
    }
}

impl Kind {
    /// From a line of `ls -n`, which every sandbox has where `stat` differs.
    fn from_listing(listing: &str) -> Self {
        let mut columns = listing.split_whitespace();
        let Some(letters) = columns.next() else { return Self::Absent };
        let mode = letters
            .chars()
            .skip(1)
            .take(9)
            .fold(0, |mode, letter| mode << 1 | u32::from(!"-ST".contains(letter)));
        let size = columns.nth(3).and_then(|size| size.parse().ok()).unwrap_or(0);
        if letters.starts_with('d') { Self::Folder { mode } } else { Self::File { mode, size } }
    }
}

/// A progress bar for a person who is watching a copy that takes a while.
struct Meter {
    line: Option<StatusLine>,
    drawn: Instant,
    done: u64,
    total: Option<u64>,
}

impl Meter {
    const PERIOD: Duration = Duration::from_millis(100);

    fn new(total: Option<u64>) -> Self {
        Self {
            line: prompt::is_at_a_terminal().then(StatusLine::default),
            drawn: Instant::now(),
            done: 0,
            total,
        }
    }

    fn add(&mut self, bytes: usize) {
        let is_first = self.done == 0;
        self.done += bytes as u64;
        if let Some(line) = self.line.as_mut().filter(|_| !is_first && self.drawn.elapsed() > Self::PERIOD) {
            line.show(Progress { step: "Copying".into(), done: self.done, total: self.total });
            self.drawn = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_listing() {
        let file = Kind::from_listing("-rwsr-S--x+ 1 0 0 1234 Jan  1 00:00 /a b");
        assert_eq!(file, Kind::File { mode: 0o741, size: 1234 });
        assert_eq!(Kind::from_listing("drwxr-x--- 2 0 0 4096 Jan  1 00:00 /a"), Kind::Folder { mode: 0o750 });
        assert_eq!(Kind::from_listing(""), Kind::Absent);
    }
}
