//! A sandbox's command router, which starts programs, carries their streams and takes snapshots.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::Mutex;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use super::channel;
use super::control::Control;
use super::grpc::{ERRORS, Method, Stub, Wire, has_code};
use super::lifetime::short_script;
use super::wire::{self, RouterAccess};
use crate::failure::{Failure, FailureKind, Result};
use crate::http::{Effect, Fault, Outcome, Tolerate, retry};
use crate::ids::random_uuid;
use crate::provider_api::{Chunk, Context, Event, Input, Launch, Process, Stdin, Stream, TerminalSize};
use crate::providers::common::announce;

const START: Method = Method::new("TaskExecStart", "start the command");
const READ: Method = Method::new("TaskExecStdioRead", "read the command's output");
const WRITE: Method =
    Method { time_limit: None, ..Method::new("TaskExecStdinWrite", "send the command's input") };
const WAIT: Method = Method::new("TaskExecWait", "learn how the command ended");
const SNAPSHOT: Method = Method::new("TaskSnapshotFilesystem", "take a snapshot");
const TERMINAL_TAG: &str = "HERMES_SANDBOX_TERMINAL";
const LONG_SILENCE: Duration = Duration::from_secs(20);
/// As long as the SDK waits for a router, which answers only once its sandbox has booted.
const BOOT_LIMIT: Duration = Duration::from_secs(310);

type Messages = Streaming<wire::ExecOutput>;

pub struct Router {
    sandbox_id: String,
    task_id: String,
    channel: Channel,
    jwt: Mutex<String>,
    has_answered: AtomicBool,
}

impl Router {
    /// `created` needs only the sandbox's id: the rest is fetched.
    pub async fn connect(control: &Control, created: wire::Created) -> Result<Arc<Self>> {
        let wire::Created { sandbox_id, mut task_id, access } = created;
        if task_id.is_empty() {
            task_id = control.task_id(&sandbox_id).await?;
        }
        let RouterAccess { jwt, url } = match access {
            Some(access) => access,
            None => control.router_access(&sandbox_id, &task_id).await?,
        };
        let is_secure = |url: &String| url.starts_with("https://");
        if !is_secure(&url) && control.profile.servers.iter().all(is_secure) {
            let (said, advice) = ("its address is not https", "Nothing was sent to it. Try again later.");
            return Err(ERRORS.advise(FailureKind::Other, "reach the sandbox", said, advice, &[]));
        }
        let channel = channel::open(&control.context.settings, &control.profile, &url)?;
        Ok(Arc::new(Self { sandbox_id, task_id, channel, jwt: jwt.into(), has_answered: false.into() }))
    }

    /// For a sandbox from earlier, which is not given minutes to boot.
    pub fn expect_answers(&self) {
        self.has_answered.store(true, Relaxed);
    }

    pub async fn launch(self: Arc<Self>, context: &Context, launch: Launch) -> Result<Process> {
        let timeout_secs = launch.deadline().and_then(|timeout| timeout.as_secs().try_into().ok());
        let mut variables = wire::Variables { contents: launch.env };
        variables.contents.extend(launch.terminal.map(|_| (TERMINAL_TAG.into(), launch.id.clone())));
        let pty = launch.terminal.map(|size| wire::Pty {
            enabled: true,
            rows: size.rows.into(),
            columns: size.columns.into(),
            term: "xterm-256color".into(),
            kind: wire::PTY_SHELL,
            survives_idle_stdin: true,
        });
        let request = wire::ExecStart {
            task_id: self.task_id.clone(),
            exec_id: launch.id.clone(),
            argv: launch.argv,
            stdout: wire::PIPE,
            stderr: wire::PIPE,
            timeout_secs,
            pty,
            secret_sources: vec![wire::SecretSource { env: Some(variables) }],
        };
        self.call::<()>(context, START, request).await?;

        let exec = Exec { router: self, context: context.clone(), id: launch.id, offset: 0 };
        let output = stream::select(exec.clone().read(Stream::Stdout), exec.clone().read(Stream::Stderr));
        let events = output.chain(stream::once(exec.clone().exit()));
        if matches!(launch.input, Input::Open) {
            return Ok(Process::new(events.boxed(), Some(Box::new(exec))));
        }
        // Stdin is always a pipe. Closing it alongside the reads saves a round trip.
        let closing = stream::once(async move { exec.clone().write(Bytes::new(), true).await });
        let closing = closing.filter_map(|closed| async { closed.err().map(Err) });
        Ok(Process::new(stream::select(closing, events).boxed(), None))
    }

    /// The id of an image of the sandbox's files. With no `ttl` it is kept until it is deleted.
    pub async fn snapshot(&self, context: &Context, ttl: Option<Duration>) -> Result<String> {
        let ttl_seconds = Some(ttl.map_or(wire::NEVER_EXPIRES, |ttl| ttl.as_secs().cast_signed()));
        let request =
            wire::SnapshotRequest { task_id: self.task_id.clone(), snapshot_id: random_uuid(), ttl_seconds };
        Ok(self.call::<wire::Text>(context, SNAPSHOT, request).await?.text)
    }

    /// Every call carries an id or an offset that makes a second delivery harmless.
    async fn call<R: Wire>(&self, context: &Context, method: Method, body: impl Wire) -> Result<R, Fault> {
        let attempt = || async {
            match self.stub().await?.unary(context, method, body.clone()).await {
                Ok(reply) => Ok(reply),
                Err(fault) => Err(self.diagnose(context, method, fault).await),
            }
        };
        let began = Instant::now();
        let may_be_booting = |fault: &Fault| {
            matches!(fault.outcome, Outcome::Unsent | Outcome::Unknown)
                && !has_code(fault, Code::Unauthenticated)
                && !self.has_answered.load(Relaxed)
                && began.elapsed() < BOOT_LIMIT
        };
        loop {
            match retry(Effect::Repeatable, attempt).await {
                Err(fault) if may_be_booting(&fault) => {
                    announce(context, "Waiting for the sandbox to boot at Modal".into());
                }
                reply => return reply.inspect(|_| self.has_answered.store(true, Relaxed)),
            }
        }
    }

    async fn stub(&self) -> Result<Stub> {
        let jwt = self.jwt.lock().await.clone().into();
        let stub = Stub::new(self.channel.clone(), "modal.task_command_router.TaskCommandRouter");
        stub.with_secret("authorization", "Bearer ", &jwt)
    }

    /// The router fails in many ways once its sandbox has ended, so the control plane is asked.
    /// A token that has expired is replaced for the next attempt.
    async fn diagnose(&self, context: &Context, method: Method, fault: Fault) -> Fault {
        let Ok(control) = Control::new(context) else { return fault };
        if fault.retry_after.is_none()
            && let Ok(Some(cause)) = control.cause_of_end(&self.sandbox_id).await
        {
            return gone(method, &cause).into();
        }
        if !has_code(&fault, Code::Unauthenticated) {
            return fault;
        }
        match control.router_access(&self.sandbox_id, &self.task_id).await {
            Ok(access) => {
                *self.jwt.lock().await = access.jwt;
                Fault { outcome: Outcome::Unsent, ..fault }
            }
            Err(failure) => failure.into(),
        }
    }
}

fn gone(method: Method, cause: &str) -> Failure {
    ERRORS.failure(FailureKind::Gone, method.step, &format!("the sandbox {cause}"), &[])
}

/// A started program, and a position in one of its streams.
#[derive(Clone)]
struct Exec {
    router: Arc<Router>,
    context: Context,
    id: String,
    offset: u64,
}

impl Exec {
    fn read(self, stream: Stream) -> BoxStream<'static, Result<Event>> {
        let next = move |(mut exec, mut open): (Self, Option<Messages>)| async move {
            let received = retry(Effect::Repeatable, || exec.receive(stream, open.take())).await?;
            Ok(received.map(|(bytes, open)| {
                exec.offset += bytes.len() as u64;
                (Event::Output(Chunk { stream, bytes }), (exec, open))
            }))
        };
        stream::try_unfold((self, None), next).boxed()
    }

    /// The next bytes, which may be none, and the stream if it is still open. `None` at its end.
    async fn receive(
        &self,
        stream: Stream,
        open: Option<Messages>,
    ) -> Result<Option<(Bytes, Option<Messages>)>, Fault> {
        let (stub, began) = (self.router.stub().await?, Instant::now());
        let (task_id, exec_id) = self.ids();
        let request =
            wire::ExecRead { task_id, exec_id, offset: self.offset, is_stderr: stream == Stream::Stderr };
        let receiving = async {
            let mut messages = match open {
                Some(messages) => messages,
                None => stub.stream(READ, request).await?,
            };
            let output = messages.message().await.map_err(|status| stub.fault(READ, &status))?;
            Ok::<_, Fault>(output.map(|output| (output.data, Some(messages))))
        };
        match receiving.await {
            // A silent command's stream may be cut any number of times for being idle.
            Err(fault) if fault.outcome == Outcome::Unknown && began.elapsed() > LONG_SILENCE => {
                Ok(Some((Bytes::new(), None)))
            }
            Err(fault) => Err(self.router.diagnose(&self.context, READ, fault).await),
            received => received,
        }
    }

    async fn exit(self) -> Result<Event> {
        let (task_id, exec_id) = self.ids();
        let request = wire::ExecWait { task_id, exec_id };
        let exit: wire::ExecExit = self.router.call(&self.context, WAIT, request).await?;
        if exit.stop_reason == wire::SANDBOX_SHUTTING_DOWN {
            let cause = Control::new(&self.context)?.cause_of_end(&self.router.sandbox_id).await;
            return Err(gone(READ, &cause.ok().flatten().unwrap_or_else(|| "is shutting down".into())));
        }
        Ok(Event::Exit(exit.code.unwrap_or_else(|| exit.signal.unwrap_or(0).saturating_add(128))))
    }

    fn ids(&self) -> (String, String) {
        (self.router.task_id.clone(), self.id.clone())
    }
}

#[async_trait]
impl Stdin for Exec {
    async fn write(&mut self, data: Bytes, eof: bool) -> Result<bool> {
        let (task_id, exec_id) = self.ids();
        let request = wire::ExecWrite { task_id, exec_id, offset: self.offset, data, eof };
        self.offset += request.data.len() as u64;
        let reply = self.router.call::<()>(&self.context, WRITE, request).await;
        let is_closed =
            |fault: &Fault| has_code(fault, Code::FailedPrecondition) || has_code(fault, Code::NotFound);
        Ok(reply.none_if(is_closed)?.is_some())
    }

    /// No call resizes a terminal, so a second program does, through any process that is on it.
    async fn resize(&mut self, TerminalSize { columns, rows }: TerminalSize) -> Result<bool> {
        let script = format!(
            "for path in $(grep -ls {TERMINAL_TAG}={} /proc/[0-9]*/environ); do \
             stty -F \"${{path%environ}}fd/0\" rows {rows} cols {columns} && break; done",
            self.id
        );
        self.router.clone().launch(&self.context, short_script(&script)).await?.succeeds().await.map(|_| true)
    }
}
