//! The list of tools, and which module has each.

use std::sync::LazyLock;

use rmcp::model::{CallToolResult, JsonObject, Tool};
use serde_json::json;

use super::arguments::{Nothing, checked, read_only};
use super::call::ToolCall;
use super::{changes, code, commands, files};
use crate::failure::{Result, bail};
use crate::protocol::{Action, BackendRow};
use crate::text::visible;

#[derive(Clone, Copy)]
enum Group {
    Commands,
    Files,
    Changes,
    Backends,
    Code,
}

static TOOLS: LazyLock<Vec<(Group, Tool)>> = LazyLock::new(|| {
    let mut tools = Vec::from(commands::list().map(|tool| (Group::Commands, tool)));
    tools.extend(files::list().map(|tool| (Group::Files, tool)));
    tools.extend(changes::list().map(|tool| (Group::Changes, tool)));
    tools.push((
        Group::Backends,
        read_only::<Nothing>("list_backends", "List the backends that you may use."),
    ));
    tools.extend(code::list().map(|tool| (Group::Code, tool)));
    tools
});

pub fn list() -> Vec<Tool> {
    TOOLS.iter().map(|(_, tool)| tool.clone()).collect()
}

pub async fn call(call: ToolCall, name: String, arguments: JsonObject) -> Result<CallToolResult> {
    let Some((group, tool)) = TOOLS.iter().find(|(_, tool)| tool.name == name) else {
        let names: Vec<&str> = TOOLS.iter().map(|(_, tool)| &*tool.name).collect();
        bail!("There is no tool `{:.100}`. The tools are: {}.", visible(&name), names.join(", "));
    };
    let arguments = checked(tool, arguments)?;
    match group {
        Group::Commands => commands::call(&call, &name, arguments).await,
        Group::Files => files::call(&call, &name, arguments).await,
        Group::Changes => changes::call(&call, &name, arguments).await,
        Group::Backends => list_backends(&call).await,
        Group::Code => code::call(&call, &name, arguments).await,
    }
}

async fn list_backends(call: &ToolCall) -> Result<CallToolResult> {
    let rows: Vec<BackendRow> = call.client.call(Action::Backends { check: false, only: None }).await?;
    let backends = rows.iter().map(|row| {
        json!({
            "name": row.name,
            "default": row.default,
            "state": row.state,
            "detail": row.detail,
            "isolation": row.isolation,
            "persistence": row.persistence,
        })
    });
    Ok(CallToolResult::structured(json!({"backends": backends.collect::<Vec<_>>()})))
}
