//! Short scripts of our own in a sandbox, which no caller sees and the log does not list.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};
use crate::provider::{Chunk, Context, Job, JobIo, Output, Piece, Sandbox};

/// Of each stream.
const MOST_KEPT: usize = 4 << 20;

/// Gives its stdout if it succeeded in time.
pub async fn housekeeping(
    sandbox: &dyn Sandbox,
    context: &Context,
    script: String,
    input: Option<mpsc::Receiver<Bytes>>,
    limit: Duration,
) -> Result<String> {
    let job = Job { timeout: Some(limit), ..Job::of_our_own(script) };
    let (output, mut chunks) = Output::channel();
    let stop = CancellationToken::new();
    let mut running = sandbox.execute(context, job, JobIo { input, output, stop: stop.clone() });
    let mut kept = [Vec::new(), Vec::new()];
    let mut keep = |chunk: Chunk| {
        let kept = &mut kept[chunk.stream as usize];
        kept.extend(chunk.bytes.iter().take(MOST_KEPT - kept.len()));
    };
    let deadline = Instant::now() + limit;
    let ending = loop {
        tokio::select! {
            ending = &mut running => break ending?,
            Some(chunk) = chunks.next_chunk() => keep(chunk),
            () = sleep_until(deadline), if !stop.is_cancelled() => stop.cancel(),
        }
    };
    std::iter::from_fn(|| chunks.0.try_recv().map(Piece::into_chunk).ok()).for_each(&mut keep);
    let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match ending.exit_code {
        _ if stop.is_cancelled() => Err(Failure::new("it took too long")),
        0 => Ok(stdout),
        code => Err(Failure::new(format!("exit code {code}: {}", stderr.lines().next().unwrap_or_default()))),
    }
}
