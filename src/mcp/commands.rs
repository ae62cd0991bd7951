//! The tools for commands and jobs.

use rmcp::model::{CallToolResult, ContentBlock, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{Where, parse, read_only, tool};
use super::call::{OUTPUT_LIMIT, ToolCall};
use super::jobs::Read;
use super::plain::without_codes;
use crate::client::Captured;
use crate::code::ReplyHandler;
use crate::failure::{Result, failure};
use crate::protocol::{Operation, Role, RunRequest, Status, Streams};
use crate::provider_api::Command;

const LONGEST_WAIT_SECONDS: f64 = 600.0;

#[derive(Deserialize, JsonSchema)]
struct RunCommand {
    /// Shell text
    command: String,
    #[serde(flatten)]
    place: Where,
    /// The directory to start in
    cwd: Option<String>,
    /// Seconds before it is killed
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadJob {
    job_id: String,
    /// Seconds to wait for it to end; by default none
    wait: Option<f64>,
}

#[derive(JsonSchema)]
struct KillJob {
    #[expect(dead_code, reason = "it is read as a `ReadJob`")]
    job_id: String,
}

pub fn list() -> [Tool; 4] {
    [
        tool::<RunCommand>(
            "run_command",
            "Run a shell command in the sandbox. Long output keeps its start and its end. What it leaves running becomes a job.",
        ),
        tool::<RunCommand>(
            "start_job",
            "Start a shell command in the background, with no time limit unless one is given.",
        ),
        read_only::<ReadJob>(
            "read_job",
            "Give a background job's state, and its output since it was last read.",
        ),
        tool::<KillJob>("kill_job", "End a background job and all that it started."),
    ]
}

pub async fn call(call: &ToolCall, name: &str, arguments: Value) -> Result<CallToolResult> {
    let jobs = &call.server.jobs;
    match name {
        "run_command" => {
            let captured =
                call.finish(Operation::Exec(request(call, parse(arguments)?)), None, OUTPUT_LIMIT).await?;
            captured.outcome.job_id.iter().for_each(|id| jobs.add(id));
            Ok(ran(captured))
        }
        "start_job" => start_job(call, request(call, parse(arguments)?)).await,
        _ => {
            let ReadJob { job_id, wait } = parse(arguments)?;
            let wait = wait.unwrap_or(0.0).clamp(0.0, LONGEST_WAIT_SECONDS).ceil() as u64;
            let Read { captured, has_ended } =
                jobs.read(&call.client, &job_id, name == "kill_job", wait, OUTPUT_LIMIT).await?;
            let output = without_codes(&captured.output);
            let (ending, mut fields) = if has_ended {
                (ending(&captured), json!(captured.outcome))
            } else {
                (vec!["running".into()], json!({"status": "running"}))
            };
            (fields["output"], fields["truncated"]) = (json!(output), captured.truncated.into());
            Ok(result(&output, &ending, fields))
        }
    }
}

fn request(call: &ToolCall, RunCommand { command, place, cwd, timeout }: RunCommand) -> RunRequest {
    RunRequest {
        cwd,
        timeout_seconds: timeout,
        streams: Streams::Merged,
        ..RunRequest::new(place.target(&call.server.target), Command::Script(command))
    }
}

async fn start_job(call: &ToolCall, request: RunRequest) -> Result<CallToolResult> {
    let request =
        RunRequest { role: Role::Job, timeout_seconds: request.timeout_seconds.or(Some(0.0)), ..request };
    let mut follower = call.open(Operation::Exec(request), None, OUTPUT_LIMIT).await?;
    if let Some(refused) = call.attend(&mut follower).await? {
        return Ok(ran(follower.take(refused)));
    }
    let id = follower.run_id().ok_or_else(|| failure!("The job did not start."))?;
    call.server.jobs.hold(&id, follower);
    Ok(CallToolResult::structured(json!({"job_id": id})))
}

/// With the fields of `exec --json`.
fn ran(mut captured: Captured) -> CallToolResult {
    for text in [&mut captured.stdout, &mut captured.stderr, &mut captured.output] {
        *text = without_codes(text);
    }
    let mut fields = json!(captured);
    // Some clients show the model these in place of the text, where the output once is enough.
    if let Some(fields) = fields.as_object_mut().filter(|_| captured.truncated) {
        fields.retain(|key, _| !key.starts_with("std"));
    }
    let mut result = result(&captured.output, &ending(&captured), fields);
    result.is_error = Some(captured.outcome.status != Status::Exited);
    result
}

/// What it changed, and then how it ended.
fn ending(Captured { outcome, .. }: &Captured) -> Vec<String> {
    let ending = outcome.message.clone().unwrap_or_else(|| format!("exit code {}", outcome.exit_code));
    let job = outcome.job_id.as_ref().map(|id| format!("; it left job {id} running")).unwrap_or_default();
    let changes = outcome.changes.filter(|counts| counts.total() > 0);
    let changes = changes.map(|counts| format!("in the project: {}", counts.describe()));
    changes.into_iter().chain(outcome.warning_for_agent()).chain([ending + &job]).collect()
}

fn result(output: &str, ending: &[String], fields: Value) -> CallToolResult {
    let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    let mut result =
        CallToolResult::success(vec![ContentBlock::text(format!("{output}{gap}[{}]", ending.join("]\n[")))]);
    result.structured_content = Some(fields);
    result
}
