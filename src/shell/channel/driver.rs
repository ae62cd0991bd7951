//! One channel: our half of the conversation with `assets/driver.sh`.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::input::Stdin;
use super::markers::{Piece, Scanner};
use super::shortcut::{Opened, Shortcut};
use crate::failure::{Failure, Result};
use crate::ids::random_hex;
use crate::provider::{Chunk, Job, Output, Stream};
use crate::shell::{CUT_OFF, LATE_OUTPUT, PROCESSES, Pipes, Transport, compact, state};
use crate::text::{quote, visible};

/// The driver itself comes on stdin, so that it fills no process list and meets no login shell's quoting.
pub const BOOTSTRAP: [&str; 3] =
    ["sh", "-c", r#"__hs_newline=${IFS#??}; read -r hs_line && eval "$hs_line""#];

/// For any answer that does not depend on a command.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A shell reads a line a byte at a time. Beyond this, starting `head` to read the job is quicker.
const LONGEST_LINE: usize = 3000;
const LONGEST_NOISE: usize = 500;
const LARGEST_REPORT: usize = 16 << 20;

/// What the driver found at its start.
#[derive(Clone, Default)]
pub struct Greeting {
    pub home: String,
    pub directory: String,
    pub folder: String,
    pub shell: String,
}

pub struct Driver {
    pub greeting: Greeting,
    pipes: Pipes,
    shortcut: Option<Shortcut>,
    secret: String,
    scanners: [Scanner; 2],
    pieces: VecDeque<(Stream, Piece)>,
    has_ended: bool,
    phases: [Phase; 2],
    exit_code: Option<i32>,
    report: Vec<u8>,
    /// The start of what was no command's output, to explain a driver that does not start.
    noise: Vec<u8>,
}

/// Where one stream is in a run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Preparing,
    Running,
    Exited,
    Reporting,
    Closed,
}

impl Driver {
    pub async fn start(
        pipes: Pipes,
        transport: &dyn Transport,
        shell: Option<&str>,
        owner: &str,
    ) -> Result<Self> {
        let (token, secret) = (random_hex(8), random_hex(16));
        let shortcut = transport.shared_folder().map(|shared| Shortcut::new(&shared, &token));
        // In braces, so that it is parsed before the job comes.
        let start =
            format!("{{ {}{}}}", compact(include_str!("../../../assets/driver-run.sh")), *state::RESTORE);
        let settings = [
            ("token", token.as_str()),
            ("secret", &secret),
            ("shell", shell.unwrap_or_default()),
            ("owner", owner),
            ("start", &start),
            ("program", &format!(r#"eval "$__hs_start"; {}"#, state::RUN)),
        ];
        let settings: String =
            settings.iter().map(|(name, value)| format!("hs_{name}={}\n", quote(value))).collect();
        let script =
            format!("{settings}{}{}", *PROCESSES, compact(include_str!("../../../assets/driver.sh")));
        let mut driver = Self {
            greeting: Greeting::default(),
            pipes,
            shortcut: None,
            secret,
            scanners: [Scanner::new(&token), Scanner::new(&token)],
            pieces: VecDeque::new(),
            has_ended: false,
            phases: [Phase::Preparing; 2],
            exit_code: None,
            report: Vec::new(),
            noise: Vec::new(),
        };
        // If it has already ended, what it printed says more than the failed write.
        let _ = driver.send(&as_line(&script)).await;
        if patiently(driver.receive_report()).await.is_err() {
            // Docker reports a missing program on stdout.
            append(&mut driver.noise, &driver.report, LONGEST_NOISE);
            let noise = String::from_utf8_lossy(&driver.noise);
            let cause = Some(noise.trim()).filter(|noise| !noise.is_empty()).unwrap_or("it did not answer");
            return Err(Failure::new(format!(
                "Could not start a shell in the sandbox: {}. It needs `sh` and the basic utilities.",
                visible(cause)
            )));
        }
        let mut facts =
            driver.report.split(|&byte| byte == 0).map(|fact| String::from_utf8_lossy(fact).into_owned());
        let mut next = || facts.next().unwrap_or_default();
        driver.greeting = Greeting { home: next(), directory: next(), folder: next(), shell: next() };
        driver.shortcut = shortcut.filter(|_| Shortcut::reaches(&next()));
        Ok(driver)
    }

    /// Takes in what has arrived, without waiting.
    pub fn is_alive(&mut self) -> bool {
        while !self.has_ended && self.receive().now_or_never().is_some() {}
        !self.has_ended
    }

    /// Waits until a fresh shell wants a job. Nothing has been sent if this fails.
    pub async fn ready(&mut self) -> Result<()> {
        patiently(self.advance_to(Phase::Running, None)).await?;
        // A shell that has ended while it waited has left an exit marker.
        if self.is_alive() && self.pieces.is_empty() { Ok(()) } else { Err(lost()) }
    }

    /// Opens the shortcut for the next job, if there is one. Without it the output comes through the channel.
    pub fn open_shortcut(&mut self) -> Option<Opened> {
        let opened = self.shortcut.as_ref()?.open().ok();
        self.shortcut.take_if(|_| opened.is_none());
        opened
    }

    /// Sends the job and passes its output on. Returns its exit code and its report.
    pub async fn run(&mut self, job: &Job, stdin: &Stdin, output: &Output) -> Result<(i32, Vec<u8>)> {
        self.report.clear();
        self.exit_code = None;
        let text = format!(
            "{}__hs_input={}\n__hs_input_format={}\n__hs_shortcut={}\n__hs_run={}\n",
            state::assignments(job, &format!("{}/report", self.greeting.folder)),
            quote(&stdin.path),
            quote(&stdin.format),
            quote(self.shortcut.as_ref().map_or("", |shortcut| &shortcut.inside)),
            quote(&job.id)
        );
        // A shell drops this byte, which would change the command's meaning.
        if text.contains('\0') {
            return Err(Failure::new("The command or a variable holds a NUL byte. Pass such data on stdin."));
        }
        let message = match text.len() {
            ..LONGEST_LINE => as_line(&text),
            length => format!("eval \"$(head -c {length})\"\n{text}"),
        };
        self.send(&message).await?;
        self.advance_to(Phase::Exited, Some(output)).await?;

        let closed = timeout(LATE_OUTPUT, self.advance_to(Phase::Closed, Some(output))).await;
        self.phases = [Phase::Preparing; 2];
        let exit_code = self.exit_code.ok_or_else(lost)?;
        // The status stands even if the channel is lost from here on. The next run finds that out.
        if matches!(closed, Ok(Ok(()))) {
            let _ = self.send("next\n").await;
        } else if self.send("renew\n").await.is_err() || patiently(self.receive_report()).await.is_err() {
            self.has_ended = true;
            self.report.clear();
        }
        Ok((exit_code, std::mem::take(&mut self.report)))
    }

    /// Has the driver kill the run and leave. Returns the exit code, if it confirmed that.
    pub async fn stop(&mut self, output: &Output) -> Option<i32> {
        let ending = async {
            self.pipes.stdin.shutdown().await.map_err(|_| lost())?;
            // The driver leaves when the kill is complete, which is later than the command's exit.
            while let Ok((stream, piece)) = self.next_piece().await {
                self.take(stream, piece, Some(output)).await;
            }
            Result::<()>::Ok(())
        };
        timeout(PATIENCE / 3, ending).await.ok()?.ok().and(self.exit_code)
    }

    async fn advance_to(&mut self, goal: Phase, output: Option<&Output>) -> Result<()> {
        while self.phases.iter().any(|phase| *phase < goal) {
            let (stream, piece) = self.next_piece().await?;
            self.take(stream, piece, output).await;
        }
        Ok(())
    }

    async fn take(&mut self, stream: Stream, piece: Piece, output: Option<&Output>) {
        let words = piece.words.as_deref().unwrap_or_default();
        let exit_code =
            words.strip_prefix("exit ").and_then(|rest| rest.strip_prefix(&self.secret)?.trim().parse().ok());
        let phase = &mut self.phases[stream as usize];
        match (*phase, words) {
            (Phase::Preparing, "ready") => *phase = Phase::Running,
            (Phase::Running, _) if exit_code.is_some() => {
                (*phase, self.exit_code) = (Phase::Exited, exit_code)
            }
            (Phase::Exited, "report") => *phase = Phase::Reporting,
            (Phase::Exited | Phase::Reporting, "closed") => *phase = Phase::Closed,
            (Phase::Running | Phase::Exited, _) => {
                if let Some(output) = output {
                    output.send(stream, piece.bytes).await;
                }
            }
            (Phase::Reporting, _) => append(&mut self.report, &piece.bytes, LARGEST_REPORT),
            // The shell could not be started, or was killed while it waited.
            (Phase::Preparing, _) if exit_code.is_some() => self.has_ended = true,
            (Phase::Preparing | Phase::Closed, _) => {}
        }
    }

    /// A report that the driver sends itself, rather than through a relay.
    async fn receive_report(&mut self) -> Result<()> {
        let done = format!("done {}", self.secret);
        self.report.clear();
        loop {
            match self.next_piece().await? {
                (Stream::Stdout, Piece { words: Some(words), .. }) if words == done => return Ok(()),
                (Stream::Stdout, Piece { words: Some(_), .. }) => self.report.clear(),
                (Stream::Stdout, piece) => append(&mut self.report, &piece.bytes, LARGEST_REPORT),
                // The streams are not in step, so the next shell's greeting can overtake the report.
                (Stream::Stderr, piece) if piece.words.as_deref() == Some("ready") => {
                    self.phases[Stream::Stderr as usize] = Phase::Running;
                }
                (Stream::Stderr, piece) => append(&mut self.noise, &piece.bytes, LONGEST_NOISE),
            }
        }
    }

    async fn next_piece(&mut self) -> Result<(Stream, Piece)> {
        loop {
            match self.pieces.pop_front() {
                Some(piece) => return Ok(piece),
                None if self.has_ended => return Err(lost()),
                None => self.receive().await,
            }
        }
    }

    async fn receive(&mut self) {
        match self.pipes.output.next().await {
            Some(Ok(Chunk { stream, bytes })) => {
                self.scanners[stream as usize].feed(bytes, |piece| self.pieces.push_back((stream, piece)));
            }
            Some(Err(_)) | None => self.has_ended = true,
        }
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.pipes.stdin.write_all(text.as_bytes()).await.map_err(|_| lost())?;
        self.pipes.stdin.flush().await.map_err(|_| lost())
    }
}

/// One line that evaluates `text`.
fn as_line(text: &str) -> String {
    format!("eval {}\n", quote(text).replace('\n', r#"'"$__hs_newline"'"#))
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(limit.saturating_sub(buffer.len()))]);
}

async fn patiently(answer: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(PATIENCE, answer).await.unwrap_or_else(|_| Err(lost()))
}

fn lost() -> Failure {
    Failure::gone(format!("The connection to the sandbox was lost. {CUT_OFF} The next command reconnects."))
}
