//! The tools for code artifacts.

use rmcp::model::{CallToolResult, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{Nothing, parse, read_only, tool};
use super::call::{OUTPUT_LIMIT, ToolCall};
use super::plain::without_codes;
use crate::client::Capture;
use crate::code::{CodeRun, CodeTools};
use crate::failure::Result;

#[derive(Deserialize, JsonSchema)]
struct WriteCode {
    /// Under Code/, such as tools/calc.py
    path: String,
    /// It must hold no credential
    content: String,
    /// python or javascript
    language: Option<String>,
    /// Without this, the change is only shown
    #[serde(default)]
    confirm: bool,
}

pub fn list() -> [Tool; 3] {
    [
        tool::<WriteCode>("write_code", "Keep code as a lasting artifact."),
        read_only::<Nothing>("list_code", "List the code artifacts."),
        tool::<CodeRun>("run_code", "Run a code artifact, in the sandbox or through Make's E2B Code Shell."),
    ]
}

pub async fn call(call: &ToolCall, name: &str, arguments: Value) -> Result<CallToolResult> {
    let tools = CodeTools::open(call.client.clone(), call.server.target.clone(), call)?;
    Ok(CallToolResult::structured(match name {
        "write_code" => {
            let WriteCode { path, content, language, confirm } = parse(arguments)?;
            json!(tools.write(&path, &content, language.as_deref(), confirm).await?)
        }
        "run_code" => {
            let mut report = tools.run(&parse(arguments)?).await?;
            for text in [&mut report.stdout, &mut report.stderr] {
                *text = Capture::shorten(&without_codes(text), OUTPUT_LIMIT);
            }
            json!(report)
        }
        _ => json!({"artifacts": tools.list().await?}),
    }))
}
