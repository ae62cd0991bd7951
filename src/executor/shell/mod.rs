//! The executor for a sandbox where the helper cannot run: a fresh shell for each operation.
//!
//! A run is one launch of `assets/oneshot.sh`, which prints both streams, the status and the session's state as
//! lines. A large request, a kill, and stdin where a sandbox cannot stream it take more launches.

mod delivery;
mod files;
mod script;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::script::{Run, Survey};
use super::lines::{Decoder, Line};
use super::request::{Ending, ExecFailure, ExecRequest, GRACE, Io, LONGEST_INLINE_REQUEST, Output, Piece};
use super::{Executor, report};
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::helper::message::{Answer, FileRequest, Greeting, Streams};
use crate::helper::mirror::EXCHANGE;
use crate::provider_api::{
    Command, Context, Event, Launch, Process, Sandbox, Stdin, Stream, TerminalSize, Transport,
};
use crate::text::{quote, visible};

/// The most that one request carries to a program's stdin.
const PIECE: usize = 512 << 10;
const KILL_ATTEMPTS: u64 = 3;

pub struct ShellExecutor {
    sandbox: Arc<dyn Sandbox>,
    survey: Survey,
    /// Where the helper is, once a mirror has needed it.
    helper: tokio::sync::OnceCell<String>,
}

#[async_trait]
impl Executor for ShellExecutor {
    fn greeting(&self) -> &Greeting {
        &self.survey.greeting
    }

    async fn exec(&self, context: &Context, request: ExecRequest, mut io: Io) -> Result<Ending, ExecFailure> {
        let (shells, mut run) =
            (Shells { sandbox: &*self.sandbox, context }, Run::new(&request, &self.survey)?);
        match io.stop.clone().run_until_cancelled(shells.prepare(&mut run, &self.survey, &mut io)).await {
            Some(Ok(())) => {}
            Some(Err(failure)) => return Err(shells.abandon(&run, failure).await.into()),
            None => return Ok(shells.call(&run.kill_and_tidy()).await.map(killed)?),
        }
        let ran = match request.streams {
            Streams::Terminal(size) => shells.run_on_terminal(&run, size, io).await,
            _ => shells.run(&run, request.vendor_timeout(), io).await,
        };
        match ran {
            Ok((ending, said)) => {
                Ok(Ending { state: report::read(&request, &said, &*context.person)?, ..ending })
            }
            Err(failure) => Err(ExecFailure::Sent(shells.abandon(&run, failure).await)),
        }
    }

    async fn file(&self, context: &Context, request: FileRequest, io: Io) -> Result<Answer> {
        let is_download =
            matches!(request, FileRequest::Read { .. } | FileRequest::Pack(_) | FileRequest::Mirror);
        let script = match request {
            FileRequest::Mirror => {
                let helper = self.helper.get_or_try_init(|| delivery::deliver(self, context)).await?;
                format!("exec {} {EXCHANGE}", quote(helper))
            }
            _ => files::script(&request),
        };
        // A command is text, and only this quoting carries the stray bytes of a path.
        let script = format!("eval {}", super::words::literal(&script));
        let (script, (output, mut pieces)) = (ExecRequest::new(Command::Script(script)), Output::channel());
        let (caller, mut printed) = (io.output.clone(), [Vec::new(), Vec::new()]);
        let sorting = async {
            while let Some(Piece::ForCaller(chunk)) = pieces.recv().await {
                if is_download && chunk.stream == Stream::Stdout {
                    caller.send(Piece::ForCaller(chunk)).await;
                } else if printed[chunk.stream as usize].len() < 16 << 20 {
                    printed[chunk.stream as usize].extend_from_slice(&chunk.bytes);
                }
            }
        };
        let (ending, ()) = tokio::join!(self.exec(context, script, Io { output, ..io }), sorting);
        let [stdout, stderr] = printed.each_ref().map(|bytes| crate::helper::os_text::from_bytes(bytes));
        match ending?.exit_code {
            0 => Ok(files::answer(&request, &stdout)),
            code => Err(failure!("{:.2000} (exit code {code}).", visible(stderr.trim()))),
        }
    }

    async fn has_jobs(&self, context: &Context) -> Result<bool> {
        Ok(!Shells { sandbox: &*self.sandbox, context }.call("hs_list_jobs").await?.is_empty())
    }
}

/// From the report of a kill.
fn killed(report: Vec<u8>) -> Ending {
    let survivors = String::from_utf8_lossy(&report).split_whitespace().map(Into::into).collect();
    Ending { exit_code: 137, survivors, ..Ending::default() }
}

impl ShellExecutor {
    pub async fn connect(sandbox: Arc<dyn Sandbox>, context: &Context) -> Result<Self> {
        let mut survey = Survey::read(&Shells { sandbox: &*sandbox, context }.call("hs_survey").await?);
        survey.greeting.shell = sandbox.shell().unwrap_or(survey.greeting.shell);
        Ok(Self { sandbox, survey, helper: Default::default() })
    }
}

/// The launches of one operation.
struct Shells<'a> {
    sandbox: &'a dyn Sandbox,
    context: &'a Context,
}

impl Shells<'_> {
    /// Gives the run's report too.
    async fn run(&self, run: &Run, timeout: Option<Duration>, io: Io) -> Result<(Ending, Vec<u8>)> {
        // Never cancelled: a launch that was dropped midway could still start, after the kill.
        let Process { events, stdin, turn: _turn } =
            self.launch(&run.start("hs_run"), io.input.is_some(), timeout).await?;
        let (mut decoder, is_over) = (Decoder::new(&run.marker_half), CancellationToken::new());
        let input = io.input.map(|input| Pieces::new(input, &io.stop));
        let following = async {
            let _tell_the_killer = is_over.drop_guard_ref();
            tokio::select! {
                end = read_to_end(events, &mut decoder, &io.output) => end.map(Some),
                Err(failure) = feed(stdin, input) => Err(failure),
                () = is_over.cancelled() => Ok(None),
            }
        };
        match tokio::try_join!(following, self.kill_when_stopped(run, &io.stop, &is_over))? {
            (Some((exit_code, report)), None) if decoder.is_whole() => {
                Ok((Ending { exit_code, ..Ending::default() }, report))
            }
            (Some((exit_code, _)), None) => Err(failure!(
                Unavailable,
                "The command exited with status {exit_code}, but the connection broke and some of its output was lost."
            )),
            (_, report) => Ok((killed(report.unwrap_or_default()), Vec::new())),
        }
    }

    async fn run_on_terminal(&self, run: &Run, size: TerminalSize, mut io: Io) -> Result<(Ending, Vec<u8>)> {
        const HUNG_UP: i32 = 129;
        let launch = script::launch(&run.start("hs_run_on_terminal"), self.sandbox.transport(), true, None);
        let Process { mut events, stdin, turn: _turn } =
            self.sandbox.launch(self.context, Launch { terminal: Some(size), ..launch }).await?;
        let showing = async {
            while let Some(event) = events.next().await {
                match event? {
                    Event::Output(chunk) => io.output.send(Piece::ForCaller(chunk)).await,
                    Event::Reattached => {}
                    Event::Exit(status) => return Ok(status),
                }
            }
            Err(failure!(Gone, "The terminal's connection was lost. Open it again."))
        };
        let typing = async {
            let (Some(mut stdin), Some(keys), Some(mut sizes)) = (stdin, io.input.take(), io.sizes.take())
            else {
                return Ok(HUNG_UP);
            };
            let mut keys = Pieces::new(keys, &io.stop);
            loop {
                tokio::select! {
                    (bytes, is_last) = keys.next() => if is_last { return Ok(HUNG_UP) } else { stdin.write(bytes, false).await? },
                    Ok(()) = sizes.changed() => {
                        let size = sizes.borrow_and_update().unwrap_or(size);
                        stdin.resize(size).await?
                    }
                    () = io.stop.cancelled() => return Ok(HUNG_UP),
                };
            }
        };
        let exit_code = tokio::select! { ended = showing => ended, ended = typing => ended }?;
        Ok((Ending { exit_code, ..killed(self.call(&run.kill_and_tidy()).await?) }, Vec::new()))
    }

    /// The kill's report, if it had to kill. It never returns in the middle of one, and ends with `is_over` set.
    async fn kill_when_stopped(
        &self,
        run: &Run,
        stop: &CancellationToken,
        is_over: &CancellationToken,
    ) -> Result<Option<Vec<u8>>> {
        is_over.run_until_cancelled(stop.cancelled()).await;
        let mut report = None;
        // A kill can arrive before the command has started, so it is repeated until the end is seen.
        for attempt in (1..=KILL_ATTEMPTS).take_while(|_| stop.is_cancelled()) {
            report = Some(self.call(&run.kill()).await?);
            if tokio::time::timeout(Duration::from_secs(attempt), is_over.cancelled()).await.is_ok() {
                break;
            }
        }
        is_over.cancel();
        Ok(report)
    }

    /// Uploads whatever cannot travel with the launch.
    async fn prepare(&self, run: &mut Run, survey: &Survey, io: &mut Io) -> Result<()> {
        let transport = self.sandbox.transport();
        let longest = if transport == Transport::Stream { 0 } else { LONGEST_INLINE_REQUEST };
        if let Some((path, setup)) = run.take_setup_longer_than(longest) {
            let (sender, receiver) = mpsc::channel(1);
            let _ = sender.try_send(setup.into());
            drop(sender);
            self.upload(&path, Pieces::new(receiver, &io.stop)).await?;
        }
        if let Some(input) = io.input.take_if(|_| transport == Transport::Command) {
            self.upload(run.read_input_from_file(survey), Pieces::new(input, &io.stop)).await?;
        }
        Ok(())
    }

    async fn upload(&self, path: &str, mut pieces: Pieces) -> Result<()> {
        let stage = format!("hs_stage {}", quote(path));
        if self.sandbox.transport() != Transport::Command {
            let Process { events, stdin, turn: _turn } = self.launch(&stage, true, None).await?;
            let (mut decoder, nowhere) = (Decoder::default(), Output::default());
            tokio::try_join!(read_to_end(events, &mut decoder, &nowhere), feed(stdin, Some(pieces)))?;
            return Ok(());
        }
        loop {
            let (piece, is_last) = pieces.next().await;
            self.call(&format!("printf %s '{}' | base64 -d | {stage}", STANDARD.encode(piece))).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Leaves nothing running, if the sandbox can still be reached, of a run that we can no longer follow.
    async fn abandon(&self, run: &Run, failure: Failure) -> Failure {
        if !matches!(failure.kind, FailureKind::Unavailable | FailureKind::Other) {
            return failure;
        }
        match self.call(&run.kill_and_tidy()).await {
            Err(cause) if cause.kind == FailureKind::Gone => cause,
            _ => failure,
        }
    }

    /// Runs one of our own short programs, and returns its report.
    async fn call(&self, call: &str) -> Result<Vec<u8>> {
        let process = self.launch(call, false, Some(GRACE)).await?;
        let (mut decoder, nowhere) = (Decoder::default(), Output::default());
        match tokio::time::timeout(GRACE, read_to_end(process.events, &mut decoder, &nowhere)).await {
            Ok(end) => end.map(|(_, report)| report),
            Err(_) => Err(failure!(Unavailable, "The sandbox does not answer. Try again, or remove it.")),
        }
    }

    async fn launch(&self, call: &str, has_input: bool, timeout: Option<Duration>) -> Result<Process> {
        let launch = script::launch(call, self.sandbox.transport(), has_input, timeout);
        self.sandbox.launch(self.context, launch).await
    }
}

/// Passes output on until the last frame, and returns its status and report.
async fn read_to_end(
    mut events: BoxStream<'static, Result<Event>>,
    decoder: &mut Decoder,
    output: &Output,
) -> Result<(i32, Vec<u8>)> {
    let mut was_reattached = false;
    while let Some(event) = events.next().await {
        match event? {
            Event::Output(chunk) => {
                for line in decoder.push(&chunk)? {
                    match line {
                        Line::End { status, report } => return Ok((status, report)),
                        Line::Output(chunk) if chunk.bytes.is_empty() => {}
                        Line::Output(chunk) => output.send(Piece::ForCaller(chunk)).await,
                    }
                }
            }
            Event::Reattached => {
                was_reattached = true;
                decoder.discard_partial_line();
            }
            Event::Exit(status) if was_reattached => {
                bail!(
                    Unavailable,
                    "The command ran and exited with status {status}, but the connection broke and the end \
                     of its output was lost. Run it again if that is safe."
                );
            }
            Event::Exit(status) => {
                let complaint = decoder.complaint();
                let said = if complaint.is_empty() { "it said nothing".into() } else { visible(&complaint) };
                bail!(
                    "The shell that runs commands in the sandbox ended early, with status {status} ({said}). \
                     Check that the image has sh and the basic utilities, and that its disk is not full."
                );
            }
        }
    }
    let said = match decoder.complaint() {
        said if said.is_empty() => said,
        said => format!(" ({})", visible(&said)),
    };
    Err(failure!(Gone, "The sandbox's output ended early{said}. The next run reconnects."))
}

async fn feed(stdin: Option<Box<dyn Stdin>>, input: Option<Pieces>) -> Result<()> {
    let (Some(mut stdin), Some(mut pieces)) = (stdin, input) else { return Ok(()) };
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
    stop: CancellationToken,
}

impl Pieces {
    fn new(input: mpsc::Receiver<Bytes>, stop: &CancellationToken) -> Self {
        Self { input, waiting: BytesMut::new(), stop: stop.clone() }
    }

    /// A piece, and whether it is the last.
    async fn next(&mut self) -> (Bytes, bool) {
        // Long enough for a sender that is only waiting for room in the channel.
        const LINGER: Duration = Duration::from_millis(2);
        while self.waiting.len() < PIECE {
            let limit = if self.waiting.is_empty() { Duration::MAX } else { LINGER };
            match tokio::time::timeout(limit, self.input.recv()).await {
                Ok(Some(bytes)) => self.waiting.extend_from_slice(&bytes),
                // The kill is on its way. An end before it would make a part look whole.
                Ok(None) if self.stop.is_cancelled() => std::future::pending().await,
                Ok(None) => return (self.waiting.split().freeze(), true),
                Err(_) => break,
            }
        }
        (self.waiting.split_to(self.waiting.len().min(PIECE)).freeze(), false)
    }
}

#[cfg(test)]
#[tokio::test]
async fn input_has_no_end_after_a_stop() {
    use futures_util::FutureExt;
    let stop = CancellationToken::new();
    let mut pieces = Pieces::new(mpsc::channel(1).1, &stop);
    assert_eq!(pieces.next().await, (Bytes::new(), true));
    stop.cancel();
    assert_eq!(pieces.next().now_or_never(), None);
}
