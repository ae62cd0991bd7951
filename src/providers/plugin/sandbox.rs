//! A plugin's sandbox. The plugin carries only text, so it is driven by a shell for each operation.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::process::{Answer, Call, PluginProcess};
use crate::failure::{Result, failure};
use crate::provider_api::{
    Chunk, Context, Event, Handle, Input, Launch, Process, Sandbox, Stream, Transport,
};
use crate::text::{is_variable_name, quote_all};

pub struct PluginSandbox {
    pub host: Arc<PluginProcess>,
    pub handle: Handle,
    /// Variables that no command may inherit: a plugin that starts them on this machine would pass on its secrets.
    pub unwanted: Vec<String>,
}

#[async_trait]
impl Sandbox for PluginSandbox {
    fn transport(&self) -> Transport {
        Transport::Command
    }

    async fn launch(&self, _context: &Context, launch: Launch) -> Result<Process> {
        let program = if let Input::Text(text) = &launch.input { text.as_str() } else { "" };
        let names = self.unwanted.iter().filter(|name| is_variable_name(name));
        let unset: String = names.map(|name| format!("command unset {name}\n")).collect();
        let params = json!({
            "command": quote_all(&launch.argv),
            "stdin": unset + program,
            "timeout": launch.deadline().map(|timeout| timeout.as_secs()),
        });
        let events = stream::try_unfold(Some(self.host.request("execute", params)), next_event);
        Ok(Process::new(events.boxed(), None))
    }

    fn handle(&self) -> Handle {
        self.handle.clone()
    }

    fn is_connected(&self) -> bool {
        self.host.is_alive()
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
            let wrong = || failure!("The plugin answered `execute` without an exit_code. Tell its author.");
            (Event::Exit(code.ok_or_else(wrong)?), None)
        }
    }))
}
