//! Sees a started process through to its exit: its input, its output, and killing it.

use rustix::process::{Pid, test_kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::watchdog::Watchdog;
use crate::failure::{OrFail, Result};
use crate::ids::RunId;
use crate::provider::JobIo;
use crate::shell::host;
use crate::shell::pipe::{self, PipeReader};

pub struct Exit {
    pub code: i32,
    pub left_processes: bool,
}

pub async fn attend(mut child: Child, run: &RunId, io: JobIo, watchdog: &Watchdog) -> Result<Exit> {
    let leader = child.id();
    let _watched = watchdog.watch(run, leader);
    let JobIo { input, output, stop } = io;
    let mut stdin = child.stdin.take();
    let pipes = match PipeReader::of(&mut child).or_fail("read the command's output") {
        Ok(pipes) => pipes,
        Err(failure) => {
            host::kill(run, leader).await;
            return Err(failure);
        }
    };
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
    let (status, is_held) = tokio::join!(waiting, pipe::relay(pipes, &output, &exited));
    let group = leader.and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let left_processes = is_held? || group.is_some_and(|group| test_kill_process_group(group).is_ok());
    Ok(Exit { code: host::exit_code(status.or_fail("wait for the command")?), left_processes })
}
