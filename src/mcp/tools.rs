//! The tools: their arguments, and the run that each stands for.

use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{CallToolResult, ContentBlock, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::run::ToolCall;
use crate::client::Captured;
use crate::code::Attendant;
use crate::failure::{Failure, Result};
use crate::protocol::{Action, BackendRow, RunRequest, Status, Subject, Target};
use crate::provider::Command;
use crate::text::{quote_path, visible};

const LONGEST_WAIT_SECONDS: u64 = 600;
const KILL_WAIT: Duration = Duration::from_secs(40);

#[derive(Deserialize, JsonSchema)]
struct Place {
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
    place: Place,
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

#[derive(Deserialize, JsonSchema)]
struct KillJob {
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
    place: Place,
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    path: String,
    content: String,
    #[serde(flatten)]
    place: Place,
}

#[derive(JsonSchema)]
pub struct Nothing {}

pub fn list() -> Vec<Tool> {
    let mut tools = vec![
        tool::<RunCommand>(
            "run_command",
            "Run a shell command in the sandbox. Long output keeps its start and its end.",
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

pub fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let mut schema = schemars::schema_for!(Arguments).as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !["$schema", "title"].contains(&key.as_str()));
    // Some clients refuse a schema without it.
    schema.entry("properties").or_insert_with(|| json!({}));
    Tool::new(name, description, schema)
}

pub async fn call(call: &ToolCall<'_>, name: &str, arguments: Value) -> Result<CallToolResult> {
    let jobs = &call.shared.jobs;
    match name {
        "run_command" => Ok(ran(&finish(call, command(call, parse(arguments)?), None).await?)),
        "start_job" => start_job(call, command(call, parse(arguments)?)).await,
        "read_job" => {
            let ReadJob { job_id, wait } = parse(arguments)?;
            let wait = Duration::from_secs(wait.unwrap_or(0).min(LONGEST_WAIT_SECONDS));
            let reading = call.context.ct.run_until_cancelled(jobs.read(&job_id, false, wait));
            reading.await.unwrap_or_else(|| Err(Failure::new("Cancelled."))).map(CallToolResult::structured)
        }
        "kill_job" => jobs
            .read(&parse::<KillJob>(arguments)?.job_id, true, KILL_WAIT)
            .await
            .map(CallToolResult::structured),
        "read_file" => read_file(call, parse(arguments)?).await,
        "write_file" => write_file(call, parse(arguments)?).await,
        "write_code" | "list_code" | "run_code" => super::code::call(call, name, arguments).await,
        "list_backends" => list_backends(call).await,
        _ => Err(Failure::new(format!("There is no tool `{}`.", visible(name)))),
    }
}

pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments).map_err(|error| Failure::new(format!("Wrong arguments: {error}.")))
}

fn request(call: &ToolCall, place: Place, script: String) -> RunRequest {
    let pinned = call.shared.target.clone();
    let target = Target { backend: place.backend, session: place.session.or(pinned.session), ..pinned };
    RunRequest::new(target, Command::Script(script))
}

fn command(call: &ToolCall, RunCommand { command, place, cwd, timeout }: RunCommand) -> RunRequest {
    RunRequest { cwd, timeout_seconds: timeout, ..request(call, place, command) }
}

async fn finish(call: &ToolCall<'_>, request: RunRequest, input: Option<Bytes>) -> Result<Captured> {
    let mut follower = call.open(request, input).await?;
    let outcome = call.attend_to_end(&mut follower).await?;
    Ok(follower.take(outcome))
}

/// The output and how it ended as text, with the fields of `exec --json` beside it.
fn ran(captured: &Captured) -> CallToolResult {
    let Captured { outcome, output, .. } = captured;
    let ending = outcome.message.clone().unwrap_or_else(|| format!("exit code {}", outcome.exit_code));
    let text =
        format!("{output}{}[{ending}]", if output.is_empty() || output.ends_with('\n') { "" } else { "\n" });
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    let mut fields = json!(captured);
    // Some clients show the model these in place of the text, where the output once is enough.
    if let Some(fields) = fields.as_object_mut().filter(|_| captured.truncated) {
        fields.retain(|key, _| !key.starts_with("std"));
    }
    (result.structured_content, result.is_error) = (Some(fields), Some(outcome.status != Status::Exited));
    result
}

async fn start_job(call: &ToolCall<'_>, request: RunRequest) -> Result<CallToolResult> {
    call.shared.jobs.require_room()?;
    let request =
        RunRequest { detached: true, timeout_seconds: request.timeout_seconds.or(Some(0.0)), ..request };
    let mut follower = call.open(request, None).await?;
    Ok(match call.attend(&mut follower).await? {
        Some(refused) => ran(&follower.take(refused)),
        None => CallToolResult::structured(json!({"job_id": call.shared.jobs.keep(follower)})),
    })
}

async fn read_file(
    call: &ToolCall<'_>,
    ReadFile { path, offset, limit, place }: ReadFile,
) -> Result<CallToolResult> {
    let lines = limit.map(|limit| format!(" | head -n {limit}")).unwrap_or_default();
    let file = quote_path(&path);
    let script =
        format!("head -c 1 {file} >/dev/null && tail -n +{} {file}{lines}", offset.unwrap_or(1).max(1));
    let read = on_file(call, request(call, place, script), Subject::Read { path }, None).await?;
    Ok(CallToolResult::success(vec![ContentBlock::text(read.stdout)]))
}

async fn write_file(
    call: &ToolCall<'_>,
    WriteFile { path, content, place }: WriteFile,
) -> Result<CallToolResult> {
    let report = format!("Wrote {} bytes to {path}.", content.len());
    let script = format!("mkdir -p \"$(dirname {0})\" && cat >{0}", quote_path(&path));
    on_file(call, request(call, place, script), Subject::Write { path }, Some(content.into())).await?;
    Ok(CallToolResult::success(vec![ContentBlock::text(report)]))
}

async fn on_file(
    call: &ToolCall<'_>,
    request: RunRequest,
    subject: Subject,
    input: Option<Bytes>,
) -> Result<Captured> {
    let request = RunRequest { subject: Some(subject), hides_output: true, detached: true, ..request };
    match finish(call, request, input).await? {
        done if done.outcome.succeeded() => Ok(done),
        failed => Err(Failure::new(failed.outcome.message.unwrap_or(failed.output))),
    }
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
