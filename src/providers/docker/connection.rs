//! Runs in a container: through the long-lived channels, or on a terminal of their own.

use std::sync::Arc;

use async_trait::async_trait;

use super::container::Container;
use super::{terminal, variables};
use crate::failure::{FailureKind, Result};
use crate::provider::{Context, Ending, Facts, Job, JobIo, Sandbox, Terminal, TerminalSize};
use crate::shell::{CUT_OFF, Channels, cut_off};

pub struct Connection {
    container: Container,
    channels: Arc<Channels>,
}

impl Connection {
    pub async fn open(container: &Container, context: &Context) -> Result<Arc<dyn Sandbox>> {
        let channels = Channels::connect(Arc::new(container.clone()), context, None).await?;
        Ok(Arc::new(Self { container: container.clone(), channels: Arc::new(channels) }))
    }
}

#[async_trait]
impl Sandbox for Connection {
    fn facts(&self) -> Facts {
        Facts {
            handle: self.container.api.endpoint.handle(&self.container.id),
            workdir: self.channels.start_directory().into(),
            home: self.channels.home().into(),
            mounts: Vec::new(),
        }
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        match self.channels.execute(context, variables::add_to(job, &context.settings)?, io).await {
            Err(failure) if failure.kind == FailureKind::Gone => {
                let was_sent = failure.message.contains(CUT_OFF);
                let explained = self.container.explain(failure).await;
                Err(if was_sent { cut_off(explained) } else { explained })
            }
            result => result,
        }
    }

    fn is_connected(&self) -> bool {
        self.channels.is_connected()
    }

    async fn terminal(&self, context: &Context, job: Job, size: TerminalSize) -> Result<Terminal> {
        let job = variables::add_to(job, &context.settings)?;
        terminal::open(&self.container, &self.channels, context, job, size).await
    }

    async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        self.channels.has_background_jobs(context).await
    }
}
