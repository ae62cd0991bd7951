//! A plugin's sandbox. The plugin only carries text; `shell::oneshot` makes sessions, kills and files of that.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::host::{Answer, Call, Host};
use crate::failure::{Failure, Result};
use crate::provider::{Chunk, Context, Ending, Facts, Handle, Job, JobIo, Sandbox, Stream};
use crate::shell::oneshot::{Event, Input, Launch, Launcher, Oneshot, Process};
use crate::text::{is_variable_name, quote_all};

pub struct PluginSandbox {
    host: Arc<Host>,
    handle: Handle,
    shell: Oneshot,
}

struct Executor {
    host: Arc<Host>,
    /// A plugin that starts commands on this machine would otherwise pass on its own secrets.
    unset: String,
}

impl PluginSandbox {
    /// No command inherits the variables in `unwanted` from the plugin.
    pub async fn connect(
        context: &Context,
        host: Arc<Host>,
        handle: Handle,
        unwanted: Vec<String>,
    ) -> Result<Self> {
        let names = unwanted.iter().filter(|name| is_variable_name(name));
        let unset = names.map(|name| format!("command unset {name}\n")).collect();
        let shell = Oneshot::connect(Arc::new(Executor { host: host.clone(), unset }), context).await?;
        Ok(Self { host, handle, shell })
    }
}

#[async_trait]
impl Sandbox for PluginSandbox {
    fn facts(&self) -> Facts {
        Facts {
            handle: self.handle.clone(),
            workdir: self.shell.start_directory().into(),
            home: self.shell.home().into(),
            mounts: Vec::new(),
        }
    }

    async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        self.shell.execute(context, job, io).await
    }

    fn is_connected(&self) -> bool {
        self.host.is_alive()
    }

    async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        self.shell.has_background_jobs(context).await
    }
}

#[async_trait]
impl Launcher for Executor {
    fn is_interactive(&self) -> bool {
        false
    }

    async fn launch(&self, _context: &Context, launch: Launch) -> Result<Process> {
        let program = if let Input::Text(text) = &launch.input { text.as_str() } else { "" };
        let params = json!({
            "command": quote_all(&launch.argv),
            "stdin": format!("{}{program}", self.unset),
            "timeout": launch.timeout.map(|timeout| timeout.as_secs()),
        });
        let events = stream::try_unfold(Some(self.host.request("execute", params)), next_event);
        Ok(Process { events: events.boxed(), stdin: None })
    }
}

async fn next_event(call: Option<Call>) -> Result<Option<(Event, Option<Call>)>> {
    let Some(mut call) = call else { return Ok(None) };
    Ok(Some(match call.next().await? {
        Answer::Output(text) => {
            (Event::Output(Chunk { stream: Stream::Stdout, bytes: text.into() }), Some(call))
        }
        Answer::Done(result) => {
            let code = result["exit_code"].as_i64().and_then(|code| i32::try_from(code).ok());
            let wrong =
                || Failure::new("The plugin answered `execute` without an exit_code. Tell its author.");
            (Event::Exit(code.ok_or_else(wrong)?), None)
        }
    }))
}
