//! A job on a vendor's pseudo-terminal.

use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::script::{self, Run};
use super::{Event, Launch, Oneshot, Pieces, Process};
use crate::failure::Result;
use crate::provider::{Context, Job, Terminal, TerminalSize};

/// Our own failure, as `exec` reports it.
const LOST: i32 = 125;

impl Oneshot {
    /// As [`crate::provider::Sandbox::terminal`].
    pub async fn terminal(&self, context: &Context, job: Job, size: TerminalSize) -> Result<Terminal> {
        let mut run = Run::new(&job, &self.survey)?;
        let starting = async {
            self.prepare(context, &mut run, &mut None).await?;
            let launch = script::launch(&run.start("hs_run_on_terminal"), true, true, None);
            self.launcher.launch(context, Launch { terminal: Some(size), ..launch }).await
        };
        let Process { mut events, stdin } = match starting.await {
            Ok(process) => process,
            Err(failure) => return Err(self.abandon(context, &run, failure).await),
        };

        let ((input, keys), (screen, output)) = (mpsc::channel(64), mpsc::channel(16));
        let ((size, mut sizes), (exited, exit_code)) = (watch::channel(size), oneshot::channel());
        let showing = async move {
            while let Some(event) = events.next().await {
                match event? {
                    Event::Output(chunk) => drop(screen.send(chunk.bytes).await),
                    Event::Reattached => {}
                    Event::Exit(status) => return Ok(status),
                }
            }
            Ok(LOST)
        };
        let typing = async move {
            let (Some(mut stdin), mut keys) = (stdin, Pieces::new(keys)) else { return Ok(LOST) };
            loop {
                tokio::select! {
                    (bytes, is_hung_up) = keys.next() => {
                        if is_hung_up {
                            return Ok(128 + 1);
                        }
                        stdin.write(bytes, false).await?
                    }
                    Ok(()) = sizes.changed() => {
                        let size = *sizes.borrow_and_update();
                        stdin.resize(size).await?
                    }
                };
            }
        };
        let (shell, context) = (self.clone(), context.clone());
        tokio::spawn(async move {
            let ended: Result<i32> = tokio::select! { ended = showing => ended, ended = typing => ended };
            let killed = shell.call(&context, &run.kill_and_tidy()).await;
            if let Some(failure) = ended.as_ref().err().or(killed.as_ref().err()) {
                context.person.notice(failure.message.clone());
            }
            let _ = exited.send(ended.unwrap_or(LOST));
        });
        Ok(Terminal { input, output, size, exit_code })
    }
}
