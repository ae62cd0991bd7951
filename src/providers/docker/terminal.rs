//! A job on one of the engine's terminals, joined to the caller's keys, screen and size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::container::Container;
use crate::failure::Result;
use crate::provider::{Context, Job, Terminal, TerminalSize};
use crate::shell::{Channels, Pipes};

/// What a shell reports for a hang-up.
const HUNG_UP: i32 = 129;
/// Before API 1.42 a terminal starts with no size, and a resize may come too late for the command.
const SIZE_FIRST: &str = r#"case $(stty size 2>/dev/null) in ''|'0 0') stty rows "$1" cols "$2" 2>/dev/null; esac; shift 2; exec "$@""#;

pub async fn open(
    container: &Container,
    channels: &Arc<Channels>,
    context: &Context,
    job: Job,
    size: TerminalSize,
) -> Result<Terminal> {
    let (rows, columns) = (size.rows.to_string(), size.columns.to_string());
    let mut argv = Vec::from(["/bin/sh", "-c", SIZE_FIRST, "sh", &rows, &columns].map(String::from));
    argv.extend(channels.stage_terminal(context, &job).await?);
    let options = json!({"Tty": true, "ConsoleSize": [size.rows, size.columns]});
    let (id, pipes) = match container.exec(&argv, options).await {
        Ok(started) => started,
        Err(error) => return Err(container.exec_failure(&error).await),
    };
    let exec = TerminalExec { container: container.clone(), id };
    let ((input, keys), (screen, output)) = (mpsc::channel(16), mpsc::channel(16));
    let ((size, sizes), (ended, exit_code)) = (watch::channel(size), oneshot::channel());
    let (channels, context) = (channels.clone(), context.clone());
    tokio::spawn(async move {
        let end = exec.relay(pipes, keys, screen, sizes).await;
        if !matches!(end, End::Exited(_)) {
            // An engine leaves an exec running when its client goes.
            let _ = channels.kill(&context, &job.id).await;
        }
        let _ = match end {
            End::Exited(code) => ended.send(code),
            End::HungUp => ended.send(HUNG_UP),
            // With no code, the caller is told that the connection was lost.
            End::Lost => Ok(()),
        };
    });
    Ok(Terminal { input, output, size, exit_code })
}

enum End {
    Exited(i32),
    /// By the caller.
    HungUp,
    /// The output ended, and the engine gave no exit code.
    Lost,
}

struct TerminalExec {
    container: Container,
    id: String,
}

impl TerminalExec {
    async fn relay(
        &self,
        Pipes { mut stdin, mut output }: Pipes,
        mut keys: mpsc::Receiver<Bytes>,
        screen: mpsc::Sender<Bytes>,
        mut sizes: watch::Receiver<TerminalSize>,
    ) -> End {
        let typing = async {
            while let Some(bytes) = keys.recv().await {
                // Keys typed as the process ends go nowhere, and its exit code is still wanted.
                let _ = stdin.write_all(&bytes).await;
                let _ = stdin.flush().await;
            }
        };
        let resizing = async {
            // For an image that has no `stty`.
            sizes.mark_changed();
            while sizes.changed().await.is_ok() {
                let TerminalSize { columns, rows } = *sizes.borrow_and_update();
                let _ = self
                    .container
                    .api
                    .post(&format!("/exec/{}/resize?w={columns}&h={rows}", self.id), None)
                    .await;
            }
            std::future::pending::<()>().await;
        };
        let showing = async {
            while let Some(Ok(chunk)) = output.next().await {
                if screen.send(chunk.bytes).await.is_err() {
                    return End::HungUp;
                }
            }
            self.exit_code().await.map_or(End::Lost, End::Exited)
        };
        tokio::select! {
            end = showing => end,
            () = typing => End::HungUp,
            () = resizing => End::HungUp,
        }
    }

    /// The engine may record it a moment after the output has ended.
    async fn exit_code(&self) -> Option<i32> {
        for _ in 0..200 {
            let details = self.container.api.get(&format!("/exec/{}/json", self.id)).await.ok()?;
            if details["Running"] == false {
                return details["ExitCode"].as_i64()?.try_into().ok();
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        None
    }
}
