//! The tools: their arguments, and the run that each stands for.

use bytes::Bytes;
use rmcp::model::{CallToolResult, ContentBlock, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{Nothing, parse, tool};
use super::run::ToolCall;
use crate::client::Captured;
use crate::code::ReplyHandler;
use crate::failure::{Failure, Result, failure};
use crate::protocol::{Action, BackendRow, Operation, Role, RunRequest, Status, Streams, Target};
use crate::provider_api::Command;
use crate::text::visible;

const LONGEST_WAIT_SECONDS: u64 = 600;

#[derive(Deserialize, JsonSchema)]
struct Where {
    /// One of list_backends; by default the one that the user chose
    backend: Option<String>,
    /// A name under which the directory and exported variables carry over; there is a default one
    session: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct RunCommand {
    /// Shell text
    command: String,
    #[serde(flatten)]
    place: Where,
    /// The directory to start in
    #[serde(alias = "directory")]
    cwd: Option<String>,
    /// Seconds before it is killed
    #[serde(alias = "timeout_seconds")]
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadJob {
    job_id: String,
    /// Seconds to wait for it to end; by default none
    wait: Option<u64>,
}

#[derive(JsonSchema)]
struct KillJob {
    #[expect(dead_code, reason = "it is read as a `ReadJob`")]
    job_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ReadFile {
    path: String,
    /// The first line to give, counted from 1
    offset: Option<u64>,
    /// How many lines to give
    limit: Option<u64>,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    path: String,
    content: String,
    #[serde(flatten)]
    place: Where,
}

pub fn list() -> Vec<Tool> {
    let mut tools = vec![
        tool::<RunCommand>(
            "run_command",
            "Run a shell command in the sandbox. Long output keeps its start and its end. What it leaves running becomes a job.",
        ),
        tool::<RunCommand>(
            "start_job",
            "Start a shell command in the background, with no time limit unless one is given.",
        ),
        tool::<ReadJob>("read_job", "Give a background job's state, and its output since it was last read."),
        tool::<KillJob>("kill_job", "End a background job and all that it started."),
        tool::<ReadFile>("read_file", "Read a text file in the sandbox."),
        tool::<WriteFile>("write_file", "Create or replace a text file in the sandbox, with its folders."),
        tool::<Nothing>("list_backends", "List the backends that you may use."),
    ];
    tools.extend(super::code::list());
    tools
}

pub async fn call(call: &ToolCall<'_>, name: &str, arguments: Value) -> Result<CallToolResult> {
    let jobs = &call.server.jobs;
    match name {
        "run_command" => {
            let captured = finish(call, Operation::Exec(command(call, parse(arguments)?)), None).await?;
            captured.outcome.job_id.iter().for_each(|id| jobs.add(id));
            Ok(ran(&captured))
        }
        "start_job" => start_job(call, command(call, parse(arguments)?)).await,
        "read_job" | "kill_job" => {
            let (ReadJob { job_id, wait }, client) = (parse(arguments)?, call.client());
            let wait = wait.unwrap_or(0).min(LONGEST_WAIT_SECONDS);
            let reading = jobs.read(&client, &job_id, name == "kill_job", wait);
            let read = call.context.ct.run_until_cancelled(reading).await;
            read.unwrap_or_else(|| Err(failure!("Cancelled."))).map(CallToolResult::structured)
        }
        "read_file" => {
            let ReadFile { path, offset, limit, place } = parse(arguments)?;
            let (target, skipped) = (target(call, place), offset.unwrap_or(1).saturating_sub(1));
            let read = Operation::Read { target, path, skipped, lines: limit, is_copy: false };
            Ok(text_result(on_file(call, read, None).await?.stdout))
        }
        "write_file" => {
            let WriteFile { path, content, place } = parse(arguments)?;
            let report = format!("Wrote {} bytes to {path}.", content.len());
            let write = Operation::Write { target: target(call, place), path, size: content.len() as u64 };
            on_file(call, write, Some(content.into())).await?;
            Ok(text_result(report))
        }
        "write_code" | "list_code" | "run_code" => super::code::call(call, name, arguments).await,
        "list_backends" => list_backends(call).await,
        _ => Err(failure!("There is no tool `{}`.", visible(name))),
    }
}

fn target(call: &ToolCall, place: Where) -> Target {
    let pinned = call.server.target.clone();
    Target { backend: place.backend, session: place.session.or(pinned.session), ..pinned }
}

fn command(call: &ToolCall, RunCommand { command, place, cwd, timeout }: RunCommand) -> RunRequest {
    RunRequest {
        cwd,
        timeout_seconds: timeout,
        streams: Streams::Merged,
        ..RunRequest::new(target(call, place), Command::Script(command))
    }
}

async fn finish(call: &ToolCall<'_>, operation: Operation, input: Option<Bytes>) -> Result<Captured> {
    let mut follower = call.open(operation, input).await?;
    let outcome = call.attend_to_end(&mut follower).await?;
    Ok(follower.take(outcome))
}

/// The output and how it ended as text, with the fields of `exec --json` beside it.
fn ran(captured: &Captured) -> CallToolResult {
    let Captured { outcome, output, .. } = captured;
    let ending = outcome.message.clone().unwrap_or_else(|| format!("exit code {}", outcome.exit_code));
    let ending =
        ending + &outcome.job_id.as_ref().map(|id| format!("; it left job {id} running")).unwrap_or_default();
    let text =
        format!("{output}{}[{ending}]", if output.is_empty() || output.ends_with('\n') { "" } else { "\n" });
    let mut result = text_result(text);
    let mut fields = json!(captured);
    // Some clients show the model these in place of the text, where the output once is enough.
    if let Some(fields) = fields.as_object_mut().filter(|_| captured.truncated) {
        fields.retain(|key, _| !key.starts_with("std"));
    }
    (result.structured_content, result.is_error) = (Some(fields), Some(outcome.status != Status::Exited));
    result
}

async fn start_job(call: &ToolCall<'_>, request: RunRequest) -> Result<CallToolResult> {
    let request =
        RunRequest { role: Role::Job, timeout_seconds: request.timeout_seconds.or(Some(0.0)), ..request };
    let mut follower = call.open(Operation::Exec(request), None).await?;
    if let Some(refused) = call.attend(&mut follower).await? {
        return Ok(ran(&follower.take(refused)));
    }
    let id = follower.run_id().ok_or_else(|| failure!("The job did not start."))?;
    call.server.jobs.hold(&id, follower);
    Ok(CallToolResult::structured(json!({"job_id": id})))
}

fn text_result(text: String) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

async fn on_file(call: &ToolCall<'_>, operation: Operation, input: Option<Bytes>) -> Result<Captured> {
    let done = finish(call, operation, input).await?;
    done.outcome.message.clone().map_or(Ok(done), |message| Err(Failure::new(message)))
}

async fn list_backends(call: &ToolCall<'_>) -> Result<CallToolResult> {
    let rows: Vec<BackendRow> = call.client().call(Action::Backends { check: false, only: None }).await?;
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
