//! The Hermes plugin's way to the daemon: one run for each process, as JSON lines on stdin and stdout.

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::client::{Capture, Captured, Client, Follower, Step};
use crate::failure::{OrFail, Result, failure};
use crate::ids::ApprovalId;
use crate::protocol::{
    Choice, Followup, GrantOption, Operation, Outcome, Role, RunRequest, Status, Streams, Subject, Target,
};
use crate::provider_api::Command;

/// Installed plugins outlive upgrades, so every later release must still read this version.
const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Opening {
    version: u32,
    request: Request,
    input: Option<String>,
    /// Bytes of output to keep.
    limit: usize,
    can_ask: bool,
    /// What `hermes --sandbox` chose.
    backend: Option<String>,
}

#[derive(Deserialize)]
struct Request {
    target: Target,
    command: Command,
    subject: Option<Claim>,
    cwd: Option<String>,
    timeout_seconds: Option<f64>,
    #[serde(default)]
    detached: bool,
    #[serde(default)]
    is_reported: bool,
    job_log: Option<String>,
}

/// What a command stands for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Claim {
    Plumbing,
    #[serde(untagged)]
    Subject(Subject),
}

impl Request {
    fn into_operation(self, has_input: bool) -> Operation {
        let Self { target, command, cwd, timeout_seconds, job_log, .. } = self;
        let role = match self.subject {
            Some(Claim::Subject(subject)) if self.is_reported => {
                return Operation::Reported { target, subject };
            }
            Some(Claim::Subject(subject)) => Role::Wrapper { subject, job_log },
            Some(Claim::Plumbing) => Role::Plumbing,
            None if self.detached => Role::Detached,
            None => Role::InSession,
        };
        Operation::Exec(RunRequest {
            role,
            streams: Streams::Merged,
            cwd,
            timeout_seconds,
            has_input,
            ..RunRequest::new(target, command)
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FromPlugin {
    /// How a reported run went.
    Report { exit_code: i32, output: String },
    #[serde(untagged)]
    Followup(Followup),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ToPlugin {
    Asking {
        id: ApprovalId,
        command: String,
        explanation: String,
        offers: Vec<GrantOption>,
        choices: Vec<Choice>,
        is_complete: bool,
    },
    Answered {},
    Started {
        path: Option<String>,
    },
    Done(Box<Captured>),
}

/// Hermes as a caller, held to the backends that an agent may use. `backend` is what `hermes --sandbox` chose.
pub fn client(backend: Option<String>) -> Result<Client> {
    Ok(Client::new("Hermes Agent")?.into_agent(backend))
}

pub async fn serve() -> Result<()> {
    let captured = relay().await.unwrap_or_else(|failure| Capture::new(0).finish(failure.into()));
    tell(&ToPlugin::Done(Box::new(captured))).await
}

async fn relay() -> Result<Captured> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let opening =
        lines.next_line().await.ok().flatten().and_then(|line| serde_json::from_str::<Opening>(&line).ok());
    let Opening { request, input, limit, can_ask, backend, .. } =
        opening.filter(|opening| opening.version <= VERSION).ok_or_else(|| {
            failure!("The Hermes plugin does not match this program. Run `hermes-sandbox integrate hermes`.")
        })?;
    let mut client = client(backend)?;
    client.caller.can_ask = can_ask;
    let (operation, mut path) = (request.into_operation(input.is_some()), None);
    let mut follower = Follower::new(client.open(operation.into()).await?, input.map(Into::into), limit);
    let sender = follower.sender();
    loop {
        tokio::select! {
            step = follower.next() => match step? {
                Step::Done(outcome) => return Ok(follower.take(outcome)),
                Step::Asking(approval) => {
                    let (explanation, is_complete) = (approval.explanation(), approval.preview.is_some());
                    let choices = approval.choices();
                    let command = crate::text::visible_lines(&approval.command).into_owned();
                    tell(&ToPlugin::Asking { id: approval.id, command, explanation, offers: approval.offers, choices, is_complete }).await?;
                }
                Step::Answered => tell(&ToPlugin::Answered {}).await?,
                Step::Resolved(absolute) => path = Some(absolute),
                Step::Started(_) => tell(&ToPlugin::Started { path: path.take() }).await?,
                Step::Progress(_) | Step::Output => {}
            },
            line = lines.next_line() => {
                let line = line.ok().flatten().ok_or_else(|| failure!("Hermes has left."))?;
                // A run that has just ended no longer listens, and its outcome is on its way.
                let _ = match serde_json::from_str(&line).or_fail("read the plugin's message")? {
                    FromPlugin::Followup(followup) => sender.send(followup).await,
                    FromPlugin::Report { exit_code, output } => {
                        sender.report(&output, Outcome { exit_code, ..Outcome::new(Status::Exited, None) }).await
                    }
                };
            }
        }
    }
}

async fn tell(message: &ToPlugin) -> Result<()> {
    let mut line = serde_json::to_vec(message).or_fail("encode a message")?;
    line.push(b'\n');
    let mut stdout = tokio::io::stdout();
    stdout.write_all(&line).await.and(stdout.flush().await).or_fail("write to the plugin")
}
