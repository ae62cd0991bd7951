//! The executor over the helper. Where streams last, one helper serves every operation. At a vendor, whose
//! streams are cut and whose logs are bounded, each operation starts one, and carries its request in the launch.

mod connection;
mod program;
mod start;
mod tunnel;
mod tunnels;

use std::future::pending;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connection::{Channel, Connection, GREETING, Incoming, broken, message_frame};
use start::{NotStarted, START_DEADLINE, Start, start};
use tokio::time::timeout;
pub use tunnels::{NewsFeed, Tunnels};

use super::request::{Ending, ExecFailure, ExecRequest, Io, Job, LONGEST_INLINE_REQUEST, MirrorNews, Piece};
use super::shell::ShellExecutor;
use super::{Executor, report};
use crate::failure::{FailureKind, Result, failure};
use crate::helper::message::{Answer, Exec, FileRequest, FromHelper, Greeting, Request, ToHelper};
use crate::provider_api::{Chunk, Context, Sandbox, Stream, Transport};
use crate::text::visible;

/// How long a stopped transfer has to remove its draft.
const TIDY_DEADLINE: Duration = Duration::from_secs(3);

pub struct HelperExecutor {
    sandbox: Arc<dyn Sandbox>,
    greeting: Greeting,
    lasting: Option<Arc<Connection>>,
}

impl HelperExecutor {
    /// The inner error says why the helper cannot be used there.
    pub async fn connect(sandbox: Arc<dyn Sandbox>, context: &Context) -> Result<Result<Self, String>> {
        let (is_text, mut reason) = (sandbox.transport() == Transport::Api, String::new());
        for is_fresh in [false, true] {
            let how = Start { is_fresh, first_frames: &[], timeout: None };
            let process = match start(&*sandbox, context, how).await? {
                Ok(process) => process,
                Err(NotStarted::Unable(reason)) => return Ok(Err(reason)),
                Err(NotStarted::Broken(cause)) => {
                    reason = cause;
                    continue;
                }
            };
            let [mut first, _] = Connection::open(process, is_text);
            let heard = timeout(START_DEADLINE, first.next()).await;
            if let Ok(Ok(Incoming::Message(FromHelper::Hello(mut greeting)))) = heard {
                greeting.shell = sandbox.shell().unwrap_or(greeting.shell);
                let lasting = (!is_text).then(|| first.sender.connection.clone());
                return Ok(Ok(Self { sandbox, greeting, lasting }));
            }
            reason = "it sent no greeting".into();
        }
        Ok(Err(reason))
    }

    async fn open(
        &self,
        context: &Context,
        request: Request,
        descriptors: Vec<OwnedFd>,
        limit: Option<Duration>,
    ) -> Result<Channel, ExecFailure> {
        if let Some(connection) = &self.lasting {
            let channel = connection.channel()?;
            channel.sender.frames(message_frame(channel.sender.id, &ToHelper::Open(request))?, descriptors);
            return Ok(channel);
        }
        let frame = message_frame(GREETING + 1, &ToHelper::Open(request))?;
        let (first_frames, rest) = frame.split_at(frame.len().min(LONGEST_INLINE_REQUEST));
        let how = Start { is_fresh: false, first_frames, timeout: limit };
        let process = match start(&*self.sandbox, context, how).await {
            Ok(Ok(process)) => process,
            Ok(Err(NotStarted::Unable(cause))) => return Err(broken(cause).into()),
            Ok(Err(NotStarted::Broken(cause))) => {
                return Err(ExecFailure::Sent(broken(format!("no output came, as {cause}"))));
            }
            Err(failure) if matches!(failure.kind, FailureKind::Quota | FailureKind::NeedsSetup) => {
                return Err(failure.into());
            }
            Err(failure) => return Err(ExecFailure::Sent(failure)),
        };
        let [_, channel] = Connection::open(process, true);
        channel.sender.frames(rest.into(), Vec::new());
        Ok(channel)
    }

    async fn ask(&self, context: &Context, request: Request, mut io: Io) -> Result<Answer> {
        let (mut channel, stop) = (self.open(context, request, Vec::new(), None).await?, io.stop.clone());
        tokio::select! {
            last = follow(&mut channel, &mut io, false) => answer(last?),
            _ = async { (stop.cancelled().await, tokio::time::sleep(TIDY_DEADLINE).await) } => Err(failure!("Interrupted.")),
        }
    }

    /// The inner error says why the program did not start.
    async fn run(
        &self,
        context: &Context,
        request: &ExecRequest,
        mut exec: Exec,
        io: &mut Io,
    ) -> Result<Result<Ending, String>, ExecFailure> {
        let limit = request.vendor_timeout();
        let inode = |descriptor: &OwnedFd| rustix::fs::fstat(descriptor).ok().map(|status| status.st_ino);
        let descriptors =
            io.direct.iter().flatten().filter_map(|descriptor| descriptor.try_clone().ok()).collect();
        exec.direct = io.direct.each_ref().map(|descriptor| descriptor.as_ref().and_then(inode));
        exec.deadline_seconds = limit.map(|limit| limit.as_secs());
        exec.has_input = io.input.is_some();
        let mut channel = self.open(context, Request::Exec(Box::new(exec)), descriptors, limit).await?;

        let following = async {
            let (exit_code, report, has_job, changes) =
                match follow(&mut channel, io, request.is_terminal()).await? {
                    FromHelper::Exited { code, report, has_job, changes } => (code, report, has_job, changes),
                    FromHelper::Done(Ok(Answer::OutOfStep))
                        if request.mirror.as_ref().is_some_and(|it| it.is_required) =>
                    {
                        return Ok(Ok((
                            Ending { mirror: MirrorNews::OutOfStep, ..Ending::default() },
                            Vec::new(),
                        )));
                    }
                    FromHelper::Done(Ok(Answer::Unstarted(cause))) => return Ok(Err(cause)),
                    last => {
                        answer(last).map_err(|failure| failure!("Lost the command: {failure}"))?;
                        return Err(broken("it gave no exit status"));
                    }
                };
            channel.turn = None;
            let (survivors, job) = if has_job && !io.stop.is_cancelled() {
                (Vec::new(), Some(self.job(context, request, channel)))
            } else {
                let mut io = Io { output: io.output.clone(), stop: io.stop.clone(), ..Io::default() };
                (survivors(follow(&mut channel, &mut io, false).await?)?, None)
            };
            // What a kill has ended may have written until then.
            let mirror =
                changes.filter(|_| !io.stop.is_cancelled()).map_or(MirrorNews::Unknown, MirrorNews::Report);
            Ok(Ok((Ending { exit_code, state: None, survivors, job, mirror }, report)))
        };
        Ok(match following.await.map_err(ExecFailure::Sent)? {
            Ok((ending, said)) => {
                Ok(Ending { state: report::read(request, &said, &*context.person)?, ..ending })
            }
            Err(cause) => Err(cause),
        })
    }

    /// A job outlives its helper, so a new helper takes it over, and it can still be killed.
    fn job(&self, context: &Context, request: &ExecRequest, mut channel: Channel) -> Job {
        let context = context.unattended();
        let id = request.id.to_string();
        let sandbox = self.lasting.as_ref().map(|_| self.sandbox.clone());
        Box::new(move |mut io| {
            Box::pin(async move {
                let last = match (follow(&mut channel, &mut io, false).await, sandbox) {
                    (Err(lost), Some(sandbox)) => {
                        let Ok(Ok(next)) = Self::connect(sandbox, &context).await else { return Err(lost) };
                        let bytes = "[The connection was lost, so later output is not kept.]\n".into();
                        io.output.send(Piece::ForCaller(Chunk { stream: Stream::Stderr, bytes })).await;
                        let mut channel = next.open(&context, Request::Adopt(id), Vec::new(), None).await?;
                        follow(&mut channel, &mut io, false).await
                    }
                    (last, _) => last,
                };
                Ok(Ending { survivors: survivors(last?)?, ..Ending::default() })
            })
        })
    }
}

/// Feeds the stream and passes its output on, up to its next message.
async fn follow(channel: &mut Channel, io: &mut Io, is_terminal: bool) -> Result<FromHelper> {
    let (sender, Io { input, output, stop, sizes, .. }) = (channel.sender.clone(), io);
    let feeding = async {
        let Some(input) = input else { return pending().await };
        while let Some(bytes) = input.recv().await {
            sender.data(&bytes).await;
        }
        if !is_terminal && !stop.is_cancelled() {
            sender.tell(&ToHelper::InputEnd);
            pending().await
        }
    };
    let resizing = async {
        while let Some(sizes) = sizes.as_mut()
            && sizes.changed().await.is_ok()
        {
            sizes.borrow_and_update().iter().for_each(|size| sender.tell(&ToHelper::Resize(*size)));
        }
        pending().await
    };
    let sending = async {
        tokio::select! { biased; () = stop.cancelled() => {}, () = feeding => {}, () = resizing => {} }
        sender.tell(&ToHelper::Stop);
        pending().await
    };
    let receiving = async {
        loop {
            match channel.next().await? {
                Incoming::Output(piece) => output.send(piece).await,
                Incoming::Message(message) => return Ok(message),
            }
        }
    };
    tokio::select! { message = receiving => message, never = sending => never }
}

fn survivors(last: FromHelper) -> Result<Vec<String>> {
    match answer(last)? {
        Answer::Survivors(survivors) => Ok(survivors),
        _ => Err(broken("it gave a wrong answer")),
    }
}

fn answer(last: FromHelper) -> Result<Answer> {
    match last {
        FromHelper::Done(result) => result.map_err(|cause| failure!("{:.2000}.", visible(&cause))),
        _ => Err(broken("it answered out of turn")),
    }
}

#[async_trait]
impl Executor for HelperExecutor {
    fn greeting(&self) -> &Greeting {
        &self.greeting
    }

    fn is_connected(&self) -> bool {
        self.lasting.as_ref().is_none_or(|connection| connection.is_alive())
    }

    async fn exec(
        &self,
        context: &Context,
        mut request: ExecRequest,
        mut io: Io,
    ) -> Result<Ending, ExecFailure> {
        let transport = self.sandbox.transport();
        self.sandbox.adapt_variables(&mut request.inherited);
        // A vendor's own terminal takes keys sooner than its calls for stdin do.
        if transport == Transport::Api && request.is_terminal() {
            let shell = ShellExecutor::connect(self.sandbox.clone(), context).await?;
            return shell.exec(context, request, io).await;
        }
        // Whatever cannot be started directly is left to a shell, which runs it or says why not.
        if let Some(exec) =
            program::direct(&request).filter(|_| transport == Transport::Host && io.input.is_none())
            && let Ok(ending) = self.run(context, &request, exec, &mut io).await?
        {
            return Ok(ending);
        }
        let exec = program::in_shell(&request, &self.greeting, transport, io.input.is_some());
        match self.run(context, &request, exec, &mut io).await {
            Ok(started) => Ok(started.map_err(|cause| {
                failure!("Could not start a shell, so nothing ran: {}.", visible(&cause))
            })?),
            // A vendor does not tell the helper that we have gone.
            Err(ExecFailure::Sent(failure)) if transport == Transport::Api => {
                let killed = self.ask(context, Request::Kill(request.id.to_string()), Io::default()).await;
                let gone = killed.err().filter(|cause| cause.kind == FailureKind::Gone);
                Err(ExecFailure::Sent(gone.unwrap_or(failure)))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn file(&self, context: &Context, request: FileRequest, io: Io) -> Result<Answer> {
        self.ask(context, Request::File(request), io).await
    }

    fn keeps_order(&self) -> bool {
        self.lasting.is_some()
    }

    fn post_batch(&self, batch: Vec<u8>) -> Result<()> {
        let connection = self.lasting.as_ref().ok_or_else(|| broken("it keeps no order"))?;
        connection.post(&ToHelper::Open(Request::Batch(batch)))
    }

    async fn has_jobs(&self, context: &Context) -> Result<bool> {
        // This machine's other processes are not this sandbox's.
        Ok(self.sandbox.transport() != Transport::Host
            && matches!(self.ask(context, Request::FindJobs, Io::default()).await?, Answer::HasJobs(true)))
    }
}
