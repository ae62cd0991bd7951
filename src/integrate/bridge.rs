//! The Hermes plugin's way to the daemon: one run for each process, as JSON lines on stdin and stdout.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, Stdin};

use crate::client::changes::{AgentRequest, Answer};
use crate::client::{Capture, Captured, Client, Follower, Step};
use crate::config::{Config, Overrides};
use crate::failure::{OrFail, Result, failure};
use crate::ids::ApprovalId;
use crate::protocol::{
    Approval, Choice, Denial, Followup, GrantOption, Operation, Outcome, Role, RunRequest, Status, Streams,
    Subject, Target,
};
use crate::provider_api::Command;
use crate::providers::Registry;
use crate::text::{visible, visible_lines};

/// Installed plugins outlive upgrades, so every later release must still read this version.
const VERSION: u32 = 1;
pub const APPROVING_CHATS: &str = "hermes_sandbox.approving_chats";
/// In characters. WhatsApp's question has the least room, and Hermes cuts what does not fit.
const LONGEST_COMMAND_IN_A_CHAT: usize = 800;

#[derive(Deserialize)]
struct Opening {
    version: u32,
    /// Without one, the plugin asks about the backend.
    request: Option<Request>,
    /// In place of a request.
    changes: Option<(Target, AgentRequest)>,
    /// As earlier plugins send it.
    input: Option<String>,
    input_base64: Option<String>,
    /// Bytes of output to keep.
    #[serde(default)]
    limit: usize,
    /// Hermes's own screen is open on a terminal.
    #[serde(default)]
    can_ask: bool,
    /// The platform of a chat that a question could be posted to.
    chat: Option<String>,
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
        seconds_left: i64,
    },
    Answered {},
    Started {
        path: Option<String>,
    },
    Done {
        #[serde(flatten)]
        run: Box<Captured>,
        warning: Option<String>,
    },
    Changes(Answer),
    Backend {
        /// What is wrong with the link to Hermes.
        fault: Option<String>,
        shares_host_files: bool,
        cache_base: Option<String>,
        temp_dir: Option<PathBuf>,
    },
}

/// Hermes as a caller, held to the backends that an agent may use. `backend` is what `hermes --sandbox` chose.
pub fn client(backend: Option<String>) -> Result<Client> {
    Ok(Client::new("Hermes Agent")?.into_agent(backend))
}

pub async fn serve() -> Result<()> {
    let failed = |failure| done(Capture::new(0).finish(Outcome::from(failure)));
    tell(&answer().await.unwrap_or_else(failed)).await
}

async fn answer() -> Result<ToPlugin> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let opening =
        lines.next_line().await.ok().flatten().and_then(|line| serde_json::from_str::<Opening>(&line).ok());
    let Opening { request, changes, input, input_base64, limit, can_ask, chat, backend, .. } =
        opening.filter(|opening| opening.version <= VERSION).ok_or_else(|| {
            failure!("The Hermes plugin does not match this program. Run `hermes-sandbox integrate hermes`.")
        })?;
    let mut client = client(backend)?;
    if let Some((target, request)) = changes {
        return request.send(&client, target, limit).await.map(ToPlugin::Changes);
    }
    let Some(request) = request else { return describe_backend(&client).await };
    let unlisted = match &chat {
        Some(platform) => unless_listed(&client, platform)?,
        None => None,
    };
    client.caller.can_ask = can_ask || (chat.is_some() && unlisted.is_none());
    let decoded =
        input_base64.map(|text| BASE64_STANDARD.decode(text)).transpose().or_fail("read the input")?;
    let input = decoded.or(input.map(String::into_bytes));
    let connection = client.open(request.into_operation(input.is_some()).into()).await?;
    let follower = Follower::new(connection, input.map(Into::into), limit);
    relay(follower, lines, chat.is_some(), unlisted).await.map(done)
}

/// Why a chat on `platform` may not approve, if it may not.
fn unless_listed(client: &Client, platform: &str) -> Result<Option<String>> {
    let listed = Config::load(client.home())?.list(APPROVING_CHATS)?;
    let advice =
        || format!("This chat is asked only if the user adds `{}` to {APPROVING_CHATS}.", visible(platform));
    Ok((!listed.iter().any(|name| name.eq_ignore_ascii_case(platform))).then(advice))
}

/// From the settings alone: Hermes asks while its gateway's other chats wait.
async fn describe_backend(client: &Client) -> Result<ToPlugin> {
    let (config, pinned) = (Config::load(client.home())?, client.caller.default_backend.as_deref());
    let catalog = Registry::default().catalog_for(config, Arc::new(client.caller.env.clone()), pinned).await;
    let fault = super::hermes::examine(client, &catalog).err().map(|failure| failure.message);
    let name = pinned.map_or_else(|| catalog.default_name(), |name| Ok(name.into()))?;
    let backend = catalog.backend(&name, &Overrides::new())?;
    // Hermes then reads a path on the host itself, which would get around even the reduced jail.
    let shares_host_files = backend.description.is_host();
    let is_usable = |folder: &PathBuf| shares_host_files && folder.is_absolute() && folder.is_dir();
    let temp_dir = backend.settings.path("temp_dir")?.filter(is_usable);
    let cache_base = backend.description.cache_path_base.clone();
    Ok(ToPlugin::Backend { fault, shares_host_files, cache_base, temp_dir })
}

/// `why_unasked` is added to a denial for want of an approver.
async fn relay(
    mut follower: Follower,
    mut lines: Lines<BufReader<Stdin>>,
    is_chat: bool,
    mut why_unasked: Option<String>,
) -> Result<Captured> {
    let mut path = None;
    let sender = follower.sender();
    loop {
        tokio::select! {
            step = follower.next() => match step? {
                Step::Done(mut outcome) => {
                    if let (Some(Denial::NoApprover), Some(message), Some(why)) = (outcome.reason, &mut outcome.message, why_unasked) {
                        *message = format!("{message} {why}");
                    }
                    return Ok(follower.take(outcome));
                }
                // A yes must cover only what the person was shown.
                Step::Asking(approval) if is_chat && visible_lines(&approval.command).chars().count() > LONGEST_COMMAND_IN_A_CHAT => {
                    why_unasked = Some(format!("A chat is not asked about more than {LONGEST_COMMAND_IN_A_CHAT} characters, which it would not show in full."));
                    // If the wait has just ended, its outcome is on its way.
                    let _ = sender.send(Followup::CannotAsk).await;
                }
                Step::Asking(approval) => tell(&asking(approval)).await?,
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

fn done(run: Captured) -> ToPlugin {
    ToPlugin::Done { warning: run.outcome.warning_for_agent(), run: Box::new(run) }
}

fn asking(approval: Approval) -> ToPlugin {
    ToPlugin::Asking {
        command: visible_lines(&approval.command).into_owned(),
        explanation: approval.explanation(),
        choices: approval.choices(),
        is_complete: approval.preview.is_some(),
        // Rounded up, so that our own clock ends the wait.
        seconds_left: approval.expires_at.duration_since(jiff::Timestamp::now()).as_secs().saturating_add(1),
        id: approval.id,
        offers: approval.offers,
    }
}

async fn tell(message: &ToPlugin) -> Result<()> {
    let mut line = serde_json::to_vec(message).or_fail("encode a message")?;
    line.push(b'\n');
    let mut stdout = tokio::io::stdout();
    stdout.write_all(&line).await.and(stdout.flush().await).or_fail("write to the plugin")
}
