//! A connected sandbox on a host.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

use super::pool::Pool;
use crate::failure::Result;
use crate::provider::{Context, Ending, Facts, Handle, Job, JobIo, Sandbox, Terminal, TerminalSize};
use crate::shell::Channels;

pub struct HostSandbox {
    pool: Arc<Pool>,
    channels: Arc<Channels>,
    facts: Facts,
}

impl HostSandbox {
    pub async fn connect(context: &Context, pool: Pool) -> Result<Self> {
        let pool = Arc::new(pool);
        let channels = Channels::connect(pool.clone(), context, context.settings.text("ssh_shell")?).await?;
        let home = channels.home().to_string();
        let workdir = match context.settings.text("cwd")? {
            Some(cwd) if cwd.starts_with('/') => cwd,
            Some(cwd) if cwd != "~" => format!("{home}/{}", cwd.strip_prefix("~/").unwrap_or(&cwd)),
            _ => channels.start_directory().to_string(),
        };
        Ok(Self {
            pool,
            channels: Arc::new(channels),
            facts: Facts { handle: Handle::new(), workdir, home, mounts: Vec::new() },
        })
    }
}

#[async_trait]
impl Sandbox for HostSandbox {
    fn facts(&self) -> Facts {
        self.facts.clone()
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        self.channels.execute(context, job, io).await
    }

    fn is_connected(&self) -> bool {
        self.channels.is_connected()
    }

    async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        self.channels.has_background_jobs(context).await
    }

    async fn terminal(&self, context: &Context, job: Job, size: TerminalSize) -> Result<Terminal> {
        let argv = self.channels.stage_terminal(context, &job).await?;
        let mut process = self.pool.start(context, &argv, Some(size)).await?;
        let (input, mut keys) = mpsc::channel::<Bytes>(16);
        let (screen, output) = mpsc::channel(4);
        let (size, mut sizes) = watch::channel(size);
        let (exited, exit_code) = oneshot::channel();
        let (channels, context, writer) = (self.channels.clone(), context.clone(), process.writer.clone());
        tokio::spawn(async move {
            let typing = async {
                while let Some(bytes) = keys.recv().await {
                    let _ = writer.data_bytes(bytes).await;
                }
            };
            let resizing = async {
                while sizes.changed().await.is_ok() {
                    let TerminalSize { columns, rows } = *sizes.borrow_and_update();
                    let _ = writer.window_change(columns.into(), rows.into(), 0, 0).await;
                }
                std::future::pending().await
            };
            let showing = async {
                while let Some(chunk) = process.next().await {
                    let _ = screen.send(chunk.bytes).await;
                }
            };
            let has_hung_up =
                tokio::select! { () = typing => true, () = resizing => true, () = showing => false };
            let code = process.exit_code.or(has_hung_up.then_some(129));
            drop((process, screen));
            if has_hung_up {
                let _ = channels.kill(&context, &job.id).await;
            }
            // With no code the connection was lost, which the engine reports.
            let _ = code.map(|code| exited.send(code));
        });
        Ok(Terminal { input, output, size, exit_code })
    }
}
