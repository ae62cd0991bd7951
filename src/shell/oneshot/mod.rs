//! Runs jobs in a sandbox that can only start a program and show its output: a cloud, or a plugin.
//!
//! A run is one launch of `assets/oneshot.sh`, which carries the job in a variable or on stdin, and prints
//! both streams, the status and the session's state as frames. Only a large job, a kill, and stdin for a
//! launcher that cannot stream it take more launches.

mod frames;
mod launcher;
mod script;
mod terminal;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
pub use launcher::{Event, Input, Launch, Launcher, Process, Stdin};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::frames::{Decoder, Frame};
use self::script::{Run, Survey};
use super::state;
use crate::failure::{Failure, FailureKind, Result};
use crate::provider::{Context, Ending, Job, JobIo, Output};
use crate::text::{quote, visible};

/// The most that one request carries to a program's stdin.
const PIECE: usize = 512 << 10;
/// The most of a job that travels with its launch. Linux caps a variable at 128 KiB, and vendors sooner.
const LONGEST_INLINE_SETUP: usize = 32 << 10;
/// For our own short programs, and how long a vendor waits beyond a run's limit.
const GRACE: Duration = Duration::from_secs(60);
const KILL_ATTEMPTS: u64 = 3;
const KILLED: Ending = Ending { exit_code: 137, state: None };

#[derive(Clone)]
pub struct Oneshot {
    launcher: Arc<dyn Launcher>,
    survey: Survey,
}

impl Oneshot {
    /// Looks around the sandbox and makes the configured directory, with one launch.
    pub async fn connect(launcher: Arc<dyn Launcher>, context: &Context) -> Result<Self> {
        let mut shell = Self { launcher, survey: Survey::default() };
        let wanted = super::configured_directory(&context.settings)?.unwrap_or_default();
        shell.survey = Survey::read(&shell.call(context, &format!("hs_survey {}", quote(&wanted))).await?);
        if shell.start_directory().is_empty() {
            let wanted = visible(&wanted);
            return Err(Failure::new(format!(
                "Could not make {wanted} in the sandbox. Change the setting `cwd`."
            )));
        }
        Ok(shell)
    }

    pub fn home(&self) -> &str {
        &self.survey.home
    }

    pub fn start_directory(&self) -> &str {
        &self.survey.start_directory
    }

    pub async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        Ok(!self.call(context, "hs_list_jobs").await?.is_empty())
    }

    /// As [`crate::provider::Sandbox::execute`].
    pub async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        let JobIo { mut input, output, stop } = io;
        let mut run = Run::new(&job, &self.survey)?;
        match stop.run_until_cancelled(self.prepare(context, &mut run, &mut input)).await {
            Some(Ok(())) => {}
            Some(Err(failure)) => return Err(self.abandon(context, &run, failure).await),
            None => return self.call(context, &run.kill_and_tidy()).await.map(|_| KILLED),
        }
        // Never cancelled: a launch that was dropped midway could still start, after the kill.
        let timeout = job.timeout.map(|timeout| timeout.saturating_add(GRACE));
        let Process { events, stdin } =
            match self.launch(context, &run.start("hs_run"), input.is_some(), timeout).await {
                Ok(process) => process,
                Err(failure) => return Err(self.abandon(context, &run, failure).await),
            };

        let mut decoder = Decoder::new(&run.marker_half);
        let is_over = CancellationToken::new();
        let following = async {
            let _tell_the_killer = is_over.drop_guard_ref();
            tokio::select! {
                end = read_to_end(events, &mut decoder, Some(&output)) => end.map(Some),
                Err(failure) = feed(stdin, input) => Err(failure),
                () = is_over.cancelled() => Ok(None),
            }
        };
        let killing = self.kill_when_stopped(context, &run, &stop, &is_over);
        let (exit_code, report) = match tokio::try_join!(following, killing) {
            Ok((Some(end), false)) => end,
            Ok((end, _)) => return Ok(end.map_or(KILLED, |(exit_code, _)| Ending { exit_code, state: None })),
            Err(failure) => return Err(super::cut_off(self.abandon(context, &run, failure).await)),
        };
        if !decoder.is_whole() {
            return Err(Failure::unavailable(format!(
                "The command ran and exited with status {exit_code}, but the connection broke and some of \
                 its output was lost. Run it again if that is safe."
            )));
        }
        Ok(Ending { exit_code, state: state::read_report(&job, &report, &*context.person)? })
    }

    /// Whether it had to kill. It never returns in the middle of a kill, and ends with `is_over` set.
    async fn kill_when_stopped(
        &self,
        context: &Context,
        run: &Run,
        stop: &CancellationToken,
        is_over: &CancellationToken,
    ) -> Result<bool> {
        is_over.run_until_cancelled(stop.cancelled()).await;
        if !stop.is_cancelled() {
            return Ok(false);
        }
        // A kill can arrive before the command has started, so it is repeated until the end is seen.
        for attempt in 1..=KILL_ATTEMPTS {
            self.call(context, &run.kill()).await?;
            if tokio::time::timeout(Duration::from_secs(attempt), is_over.cancelled()).await.is_ok() {
                break;
            }
        }
        is_over.cancel();
        Ok(true)
    }

    /// Uploads whatever cannot travel with the launch.
    async fn prepare(
        &self,
        context: &Context,
        run: &mut Run,
        input: &mut Option<mpsc::Receiver<Bytes>>,
    ) -> Result<()> {
        if let Some((path, setup)) = run.take_setup_longer_than(LONGEST_INLINE_SETUP) {
            let (sender, receiver) = mpsc::channel(1);
            let _ = sender.try_send(setup.into());
            drop(sender);
            self.upload(context, &path, receiver).await?;
        }
        if let Some(input) = input.take_if(|_| !self.launcher.is_interactive()) {
            self.upload(context, run.read_input_from_file(&self.survey), input).await?;
        }
        Ok(())
    }

    async fn upload(&self, context: &Context, path: &str, content: mpsc::Receiver<Bytes>) -> Result<()> {
        let stage = format!("hs_stage {}", quote(path));
        if self.launcher.is_interactive() {
            let Process { events, stdin } = self.launch(context, &stage, true, None).await?;
            let mut decoder = Decoder::default();
            tokio::try_join!(read_to_end(events, &mut decoder, None), feed(stdin, Some(content)))?;
            return Ok(());
        }
        let mut pieces = Pieces::new(content);
        loop {
            let (piece, is_last) = pieces.next().await;
            self.call(context, &format!("printf %s '{}' | base64 -d | {stage}", STANDARD.encode(piece)))
                .await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Leaves nothing running, if the sandbox can still be reached, of a run that we can no longer follow.
    async fn abandon(&self, context: &Context, run: &Run, failure: Failure) -> Failure {
        if !matches!(failure.kind, FailureKind::Unavailable | FailureKind::Other) {
            return failure;
        }
        match self.call(context, &run.kill_and_tidy()).await {
            Err(cause) if cause.kind == FailureKind::Gone => cause,
            _ => failure,
        }
    }

    /// Runs one of our own short programs, and returns its report.
    async fn call(&self, context: &Context, call: &str) -> Result<Vec<u8>> {
        let process = self.launch(context, call, false, Some(GRACE)).await?;
        let mut decoder = Decoder::default();
        match tokio::time::timeout(GRACE, read_to_end(process.events, &mut decoder, None)).await {
            Ok(end) => end.map(|(_, report)| report),
            Err(_) => Err(Failure::unavailable("The sandbox does not answer. Try again, or remove it.")),
        }
    }

    async fn launch(
        &self,
        context: &Context,
        call: &str,
        has_input: bool,
        timeout: Option<Duration>,
    ) -> Result<Process> {
        let launch = script::launch(call, self.launcher.is_interactive(), has_input, timeout);
        self.launcher.launch(context, launch).await
    }
}

/// Passes output on until the last frame, and returns its status and report.
async fn read_to_end(
    mut events: BoxStream<'static, Result<Event>>,
    decoder: &mut Decoder,
    output: Option<&Output>,
) -> Result<(i32, Vec<u8>)> {
    let mut was_reattached = false;
    while let Some(event) = events.next().await {
        match event? {
            Event::Output(chunk) => {
                for frame in decoder.push(&chunk)? {
                    match (frame, output) {
                        (Frame::End { status, report }, _) => return Ok((status, report)),
                        (Frame::Output(chunk), Some(output)) => output.send(chunk.stream, chunk.bytes).await,
                        (Frame::Output(_), None) => {}
                    }
                }
            }
            Event::Reattached => {
                was_reattached = true;
                decoder.discard_partial_line();
            }
            Event::Exit(status) if was_reattached => {
                return Err(Failure::unavailable(format!(
                    "The command ran and exited with status {status}, but the connection broke and the end \
                     of its output was lost. Run it again if that is safe."
                )));
            }
            Event::Exit(status) => {
                let complaint = decoder.complaint();
                let said = if complaint.is_empty() { "it said nothing".into() } else { visible(&complaint) };
                return Err(Failure::new(format!(
                    "The shell that runs commands in the sandbox ended early, with status {status} ({said}). \
                     Check that the image has sh and the basic utilities, and that its disk is not full."
                )));
            }
        }
    }
    Err(Failure::unavailable("The sandbox's output ended before the command did. It was not run again."))
}

async fn feed(stdin: Option<Box<dyn Stdin>>, input: Option<mpsc::Receiver<Bytes>>) -> Result<()> {
    let (Some(mut stdin), Some(input)) = (stdin, input) else { return Ok(()) };
    let mut pieces = Pieces::new(input);
    loop {
        let (piece, is_last) = pieces.next().await;
        if !stdin.write(piece, is_last).await? || is_last {
            return Ok(());
        }
    }
}

/// Joins whatever input is waiting into pieces of at most [`PIECE`], as each costs a round trip.
struct Pieces {
    input: mpsc::Receiver<Bytes>,
    waiting: BytesMut,
}

impl Pieces {
    fn new(input: mpsc::Receiver<Bytes>) -> Self {
        Self { input, waiting: BytesMut::new() }
    }

    /// A piece, and whether it is the last.
    async fn next(&mut self) -> (Bytes, bool) {
        // Long enough for a sender that is only waiting for room in the channel.
        const LINGER: Duration = Duration::from_millis(2);
        while self.waiting.len() < PIECE {
            let patience = if self.waiting.is_empty() { Duration::MAX } else { LINGER };
            match tokio::time::timeout(patience, self.input.recv()).await {
                Ok(Some(bytes)) => self.waiting.extend_from_slice(&bytes),
                Ok(None) => return (self.waiting.split().freeze(), true),
                Err(_) => break,
            }
        }
        (self.waiting.split_to(self.waiting.len().min(PIECE)).freeze(), false)
    }
}
