//! Processes on this machine: finding programs, and starting one as a sandbox's launch.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Once;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWriteExt, Interest};
use tokio::net::unix::OwnedWriteHalf;
use tokio::process::{ChildStdin, Command};
use tokio_util::io::ReaderStream;

use crate::config::Env;
use crate::failure::{OrFail, Result, failed_to};
use crate::helper::channel::send_with;
use crate::provider_api::{Chunk, Event, Input, Launch, Process, Stdin, Stream};

pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    crate::helper::lookup::find_program(name, env.get("PATH").map(String::as_str), "/")
}

pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

/// A child inherits an ignored signal but not a handler, so a handler that does nothing takes its place.
pub fn stop_ignoring_signals() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let ignored = own_status_mask("SigIgn:");
        // The standard library resets SIGPIPE in each child.
        let pipe = rustix::process::Signal::PIPE.as_raw();
        for number in (1..32).filter(|number| ignored >> (number - 1) & 1 == 1 && *number != pipe) {
            let _ = tokio::signal::unix::signal(number.into());
        }
    });
}

/// One of the bit masks that Linux lists for this process. Zero elsewhere.
pub fn own_status_mask(label: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix(label));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or_default()
}

/// It is never killed: the end of stdin ends it.
pub fn start(mut command: Command, launch: &Launch) -> Result<Process> {
    let (process, [stdin, stdout, stderr]) = streams_for(launch)?;
    stop_ignoring_signals();
    let spawned = command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn();
    let mut child = spawned.map_err(failed_to("start", command.as_std().get_program().as_ref()))?;
    tokio::spawn(async move { child.wait().await });
    Ok(process)
}

/// As [`start`], for a program whose child may keep its stdin: with one socket for both, its output would not end.
pub fn start_on_pipes(mut command: Command, launch: &Launch) -> Result<Process> {
    let is_open = matches!(launch.input, Input::Open);
    stop_ignoring_signals();
    command.stdin(if is_open { Stdio::piped() } else { Stdio::null() });
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
    let mut child = spawned.map_err(failed_to("start", command.as_std().get_program().as_ref()))?;
    let (stdout, stderr) = child
        .stdout
        .take()
        .zip(child.stderr.take())
        .ok_or("it has none")
        .or_fail("open a program's streams")?;
    let events = stream::select(chunks(stdout, Stream::Stdout), chunks(stderr, Stream::Stderr)).boxed();
    let stdin = child.stdin.take().map(|pipe| Box::new(Pipe(Some(pipe))) as _);
    tokio::spawn(async move { child.wait().await });
    Ok(Process::new(events, stdin))
}

/// Our ends of a program's three streams, and its own. Its stdin and stdout are a socket, which can carry descriptors.
pub fn streams_for(launch: &Launch) -> Result<(Process, [OwnedFd; 3])> {
    launch.refuse_terminal()?;
    let open = || {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        for end in [&ours, &theirs] {
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(end, 2 << 20);
        }
        let (their_stderr, stderr) = tokio::net::unix::pipe::pipe()?;
        let (stdout, stdin) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let events = stream::select(chunks(stdout, Stream::Stdout), chunks(stderr, Stream::Stderr)).boxed();
        let stdin = matches!(launch.input, Input::Open).then(|| Box::new(Socket(stdin, Vec::new())) as _);
        let theirs = [theirs.try_clone()?.into(), theirs.into(), their_stderr.into_blocking_fd()?];
        io::Result::Ok((Process::new(events, stdin), theirs))
    };
    open().or_fail("open a program's streams")
}

fn chunks(source: impl AsyncRead, stream: Stream) -> impl futures_util::Stream<Item = Result<Event>> {
    let chunk = move |read: io::Result<Bytes>| {
        std::future::ready(read.ok().map(|bytes| Ok(Event::Output(Chunk { stream, bytes }))))
    };
    ReaderStream::with_capacity(source, if stream == Stream::Stdout { 256 << 10 } else { 512 })
        .filter_map(chunk)
}

struct Pipe(Option<ChildStdin>);

#[async_trait]
impl Stdin for Pipe {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        let Some(pipe) = &mut self.0 else { return Ok(false) };
        let is_written = pipe.write_all(&bytes).await.is_ok();
        self.0.take_if(|_| is_last);
        Ok(is_written)
    }
}

struct Socket(OwnedWriteHalf, Vec<OwnedFd>);

#[async_trait]
impl Stdin for Socket {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        let (socket, descriptors) = (self.0.as_ref(), std::mem::take(&mut self.1));
        let Ok(sent) = socket.async_io(Interest::WRITABLE, || send_with(socket, &bytes, &descriptors)).await
        else {
            return Ok(false);
        };
        Ok(self.0.write_all(&bytes[sent..]).await.is_ok() && (!is_last || self.0.shutdown().await.is_ok()))
    }

    fn attach(&mut self, descriptors: Vec<OwnedFd>) {
        self.1 = descriptors;
    }
}
