//! The tools for what runs did to the project.

use rmcp::model::{CallToolResult, ContentBlock, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::{Where, parse, read_only, tool};
use super::call::{OUTPUT_LIMIT, ToolCall};
use crate::client::changes::{AgentRequest, Answer};
use crate::failure::Result;

#[derive(Deserialize, JsonSchema)]
struct ListChanges {
    /// Give this one's paths and its diff
    id: Option<String>,
    /// With an id, only this file or folder
    path: Option<String>,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct UndoChange {
    /// From list_changes, or a result's run_id; by default your newest run that changed something
    id: Option<String>,
    /// Also undo all your later runs
    #[serde(default)]
    and_later: bool,
    /// Only this file or folder
    path: Option<String>,
    /// Leave what has been edited since as it is, and undo the rest
    #[serde(default)]
    keep_edits: bool,
    #[serde(flatten)]
    place: Where,
}

pub fn list() -> [Tool; 2] {
    [
        read_only::<ListChanges>(
            "list_changes",
            "List what each run, and the user, changed in the project, newest first.",
        ),
        tool::<UndoChange>(
            "undo_change",
            "Put the project back as it was before one of your own runs, ignored files and .git included.",
        ),
    ]
}

pub async fn call(call: &ToolCall, name: &str, arguments: Value) -> Result<CallToolResult> {
    let (request, place) = if name == "list_changes" {
        let ListChanges { id, path, place } = parse(arguments)?;
        (AgentRequest { id, path, ..AgentRequest::default() }, place)
    } else {
        let UndoChange { id, and_later, path, keep_edits, place } = parse(arguments)?;
        (AgentRequest { is_undo: true, id, and_later, path, keep_edits }, place)
    };
    let Answer { text, is_error } =
        request.send(&call.client, place.target(&call.server.target), OUTPUT_LIMIT).await?;
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.is_error = Some(is_error);
    Ok(result)
}
