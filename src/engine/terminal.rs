//! Joins a sandbox's terminal to the caller: keys and sizes one way, the screen the other.

use std::future::pending;

use tokio_util::sync::CancellationToken;

use super::Inbox;
use crate::failure::{Failure, Result};
use crate::provider::{Ending, Output, Stream, Terminal};

/// Returns when its program exits.
pub async fn relay(
    terminal: Terminal,
    inbox: Inbox,
    output: Output,
    stop: CancellationToken,
) -> Result<Ending> {
    let Terminal { input, output: mut screen, size, exit_code } = terminal;
    let Inbox { input: mut typed, size: mut wanted_size, .. } = inbox;
    let typing = async move {
        let forwarding = async {
            while let Some(keys) = typed.recv().await {
                let _ = input.send(keys).await;
            }
        };
        // Leaving this block drops `input`, which hangs the terminal up.
        stop.run_until_cancelled(forwarding).await;
    };
    let resizing = async {
        while wanted_size.changed().await.is_ok() {
            if let Some(wanted) = *wanted_size.borrow_and_update() {
                size.send_replace(wanted);
            }
        }
    };
    let showing = async {
        while let Some(bytes) = screen.recv().await {
            output.send(Stream::Stdout, bytes).await;
        }
        exit_code.await
    };
    let exit_code = tokio::select! {
        exit_code = showing => exit_code,
        (_, _, never) = async { tokio::join!(typing, resizing, pending()) } => never,
    };
    let exit_code =
        exit_code.map_err(|_| Failure::gone("The terminal's connection was lost. Open it again."))?;
    Ok(Ending { exit_code, state: None })
}
