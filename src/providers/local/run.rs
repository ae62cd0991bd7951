//! Sees a started process through to its exit: its input, its output, and killing it.

use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, test_kill_process_group};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::watchdog::Watchdog;
use crate::failure::{OrFail, Result};
use crate::ids::RunId;
use crate::provider::{JobIo, Output, Stream};
use crate::shell::LATE_OUTPUT;
use crate::shell::host::{self, PipeReader};

pub struct Exit {
    pub code: i32,
    pub left_processes: bool,
}

pub async fn attend(mut child: Child, run: &RunId, io: JobIo, watchdog: &Watchdog) -> Result<Exit> {
    let leader = child.id();
    let _watched = watchdog.watch(run, leader);
    let JobIo { input, output, stop } = io;
    let (mut stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let exited = CancellationToken::new();

    let feeding = async {
        if let (Some(mut input), Some(pipe)) = (input, &mut stdin) {
            while let Some(bytes) = input.recv().await
                && pipe.write_all(&bytes).await.is_ok()
            {}
        }
        // A stopped command must not take its cut-off input for the whole.
        if !stop.is_cancelled() {
            stdin = None;
        }
        std::future::pending::<()>().await;
    };
    let waiting = async {
        let _done = exited.drop_guard_ref();
        tokio::select! {
            biased;
            () = stop.cancelled() => host::kill(run, leader).await,
            _ = child.wait() => {}
            () = feeding => {}
        }
        child.wait().await
    };
    let (status, held_stdout, held_stderr) = tokio::join!(
        waiting,
        relay(stdout, Stream::Stdout, &output, &exited),
        relay(stderr, Stream::Stderr, &output, &exited)
    );

    let group = leader.and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let mut left_processes = group.is_some_and(|group| test_kill_process_group(group).is_ok());
    for pipe in [held_stdout, held_stderr].into_iter().flatten() {
        left_processes = true;
        drain(pipe);
    }
    Ok(Exit { code: host::exit_code(status.or_fail("wait for the command")?), left_processes })
}

/// Passes on all that the command wrote. Returns the pipe if a background job still holds it.
async fn relay(
    pipe: Option<impl AsyncRead + AsFd + Unpin>,
    stream: Stream,
    output: &Output,
    exited: &CancellationToken,
) -> Option<OwnedFd> {
    let mut reader = PipeReader::new(pipe?);
    while let Some(read) = exited.run_until_cancelled(reader.next()).await {
        output.send(stream, read.ok()??).await;
    }
    let mut owed = rustix::io::ioctl_fionread(&reader.pipe).unwrap_or_default();
    while owed > 0 {
        let bytes = reader.next().await.ok()??;
        owed = owed.saturating_sub(bytes.len() as u64);
        output.send(stream, bytes).await;
    }
    let rest = async {
        while let Ok(Some(bytes)) = reader.next().await {
            output.send(stream, bytes).await;
        }
    };
    tokio::time::timeout(LATE_OUTPUT, rest).await.err()?;
    reader.pipe.as_fd().try_clone_to_owned().ok()
}

/// Discards a background job's output, in a process, so that the job gets no SIGPIPE when the daemon exits.
fn drain(pipe: OwnedFd) {
    if rustix::io::ioctl_fionbio(&pipe, false).is_ok()
        && let Ok(mut cat) = host::helper_shell("exec cat").stdin(pipe).spawn()
    {
        tokio::spawn(async move { cat.wait().await });
    }
}
