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
        let code = exec.relay(pipes, keys, screen, sizes).await;
        if code.is_none() {
            // An engine leaves an exec running when its client goes.
            let _ = channels.kill(&context, &job.id).await;
        }
        let _ = ended.send(code.unwrap_or(HUNG_UP));
    });
    Ok(Terminal { input, output, size, exit_code })
}

struct TerminalExec {
    container: Container,
    id: String,
}

impl TerminalExec {
    /// Returns the exit code, or `None` when either side hung up first.
    async fn relay(
        &self,
        Pipes { mut stdin, mut output }: Pipes,
        mut keys: mpsc::Receiver<Bytes>,
        screen: mpsc::Sender<Bytes>,
        mut sizes: watch::Receiver<TerminalSize>,
    ) -> Option<i32> {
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
                screen.send(chunk.bytes).await.ok()?;
            }
            self.exit_code().await
        };
        tokio::select! {
            code = showing => code,
            () = typing => None,
            () = resizing => None,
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
