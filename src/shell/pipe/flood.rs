//! Passes a flood on in large pieces that stay in the kernel.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::sip;
use crate::provider::{Bulk, Output, Piece, Stream};

/// The most that Linux gives an ordinary user by default.
const PIPE_SIZE: usize = 1 << 20;
/// Far below what the runtime's timer can measure, and too short for a writer to fill the pipe.
const GATHERING_TIME: Duration = Duration::from_micros(130);
/// This much stays in the pipe, and is read now and then and at the end, so that viewers have something to see.
const SAMPLE: usize = 8 << 10;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(5);

/// Whether the pipe can now hold pieces that are worth the trouble.
#[cfg(target_os = "linux")]
pub fn widen(pipe: &OwnedFd) -> bool {
    rustix::pipe::fcntl_setpipe_size(pipe, PIPE_SIZE).is_ok()
}

#[cfg(not(target_os = "linux"))]
pub fn widen(_pipe: &OwnedFd) -> bool {
    false
}

/// Returns when the writer has slowed down or exited.
pub async fn pass_on(
    pipe: &Arc<OwnedFd>,
    stream: Stream,
    output: &Output,
    exited: &CancellationToken,
) -> io::Result<()> {
    let waiting = || rustix::io::ioctl_fionread(pipe).map(|length| length as usize);
    let mut sampled = Instant::now();
    while !exited.is_cancelled() {
        if waiting()? < PIPE_SIZE / 2 {
            tokio::task::spawn_blocking(|| std::thread::sleep(GATHERING_TIME)).await?;
        }
        let length @ 1.. = waiting()?.saturating_sub(SAMPLE) else { break };
        let (bulk, mut loan) = Bulk::lend(stream, pipe.clone(), length);
        output.send_piece(Piece::Bulk(bulk)).await;
        // A caller that has stalled must not keep a stopped run from ending.
        exited.run_until_cancelled(loan.returned()).await;
        loan.end()?;
        if sampled.elapsed() < BETWEEN_SAMPLES {
            continue;
        }
        sampled = Instant::now();
        match sip::<SAMPLE>(pipe) {
            // The command can open its own pipe, and read from it.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            sample => output.send(stream, sample?).await,
        }
    }
    Ok(())
}
