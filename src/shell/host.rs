//! Processes on this machine: finding programs, starting one as a channel, and killing a run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Once;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::io::AsyncWrite;
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::pipe::PipeReader;
use super::{PROCESSES, Pipes};
use crate::config::Env;
use crate::provider::{Chunk, Stream};

/// Where our own scripts find their utilities, whatever the caller's `PATH` is.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";

/// The first `name` on the `PATH` of `env`.
pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    find_on_path(name, env.get("PATH").map_or(SYSTEM_PATH, String::as_str), Path::new("/"))
}

/// As a shell in `cwd` would look for it.
pub fn find_on_path(name: &str, path: &str, cwd: &Path) -> Option<PathBuf> {
    let folders = if name.contains('/') { "" } else { path };
    let mut candidates = folders.split(':').map(|folder| cwd.join(folder).join(name));
    candidates.find(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok())
}

/// A silent shell that runs `script` after the functions of `processes.sh`.
pub fn helper_shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(format!("{}{script}", *PROCESSES)).arg("hermes-sandbox");
    command.env_clear().env("PATH", SYSTEM_PATH).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Ends the run's tagged processes, and `leader` with its group and descendants.
pub async fn kill(run: &str, leader: Option<u32>) {
    let status =
        helper_shell(r#"hs_kill "$@""#).arg(run).args(leader.map(|pid| pid.to_string())).status().await;
    // A run that has used up every process leaves none for the search.
    if !status.is_ok_and(|status| status.success())
        && let Some(group) = leader.and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed()))
    {
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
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

/// Starts `command` as a channel. It is never killed: the end of its stdin tells it to finish.
pub fn open_pipes(mut command: Command) -> io::Result<Pipes> {
    stop_ignoring_signals();
    let (reader, writer) = io::pipe()?;
    let stdin = Box::new(ClosingPipe(Some(pipe::Sender::from_owned_fd(writer.into())?)));
    let mut child =
        command.stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    let [stdout, stderr] = PipeReader::of(&mut child)?;
    let output = stream::select(chunks(stdout, Stream::Stdout), chunks(stderr, Stream::Stderr));
    let exited = tokio::spawn(async move { child.wait().await });
    // What it left behind may keep the pipes open.
    let ended = async move {
        let _ = exited.await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    Ok(Pipes { stdin, output: output.take_until(ended).boxed() })
}

fn chunks(reader: PipeReader, stream: Stream) -> impl futures_util::Stream<Item = io::Result<Chunk>> {
    stream::try_unfold(reader, move |mut reader| async move {
        Ok(reader.next().await?.map(|bytes| (Chunk { stream, bytes }, reader)))
    })
}

/// A pipe that `shutdown` closes, which tokio's does not.
struct ClosingPipe(Option<pipe::Sender>);

impl AsyncWrite for ClosingPipe {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Some(pipe) => Pin::new(pipe).poll_write(task, bytes),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0 = None;
        Poll::Ready(Ok(()))
    }
}
