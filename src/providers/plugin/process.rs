//! A plugin's process, and the JSON-RPC that we speak with it. Whatever it does wrong ends in one `Failure`.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::config::secrets::Mask;
use crate::failure::{Failure, FailureKind, Result, failure};
use crate::providers::process::exit_code;
use crate::state::locked;
use crate::text::{span, visible};

const LONGEST_MESSAGE: usize = 1 << 20;
/// Messages kept for one slow reader. Past this, the sandbox's other runs wait for it too.
const BACKLOG: usize = 256;
/// More than this in [`FLOOD_PERIOD`], of logs and of messages that nobody asked for, is a flood.
const FLOOD: usize = 4 << 20;
const FLOOD_PERIOD: Duration = Duration::from_secs(60);
const LONGEST_QUOTE: usize = 400;
/// A request that we have left is given this long to end by itself before it is cancelled.
const CANCEL_DELAY: Duration = Duration::from_secs(2);

/// Dropping it closes the process's stdin, and kills it once its parting time is over.
pub struct PluginProcess {
    outbox: mpsc::UnboundedSender<String>,
    link: Arc<Link>,
    next_id: AtomicU64,
}

pub enum Answer {
    Output(String),
    Done(Value),
}

/// A request that is under way.
pub struct Call {
    id: u64,
    answers: mpsc::Receiver<Result<Answer>>,
    link: Arc<Link>,
    outbox: mpsc::WeakUnboundedSender<String>,
}

struct Link {
    plugin: String,
    mask: Mask,
    waiting: Mutex<HashMap<u64, mpsc::Sender<Result<Answer>>>>,
    /// Set before `waiting` is emptied for good.
    death: Mutex<Option<Failure>>,
    log_tail: Mutex<Vec<u8>>,
    noise: Mutex<(Instant, usize)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    jsonrpc: String,
    id: Option<u64>,
    method: Option<String>,
    params: Value,
    result: Value,
    error: Option<Value>,
}

impl PluginProcess {
    pub fn start(plugin: &str, mut command: Command, mask: Mask, parting: Duration) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).kill_on_drop(true).spawn().map_err(|error| {
            let program = command.as_std().get_program().display();
            failure!(Unavailable, "Could not start {program} for the plugin {plugin}: {error}.")
        })?;
        let link = Arc::new(Link {
            plugin: plugin.into(),
            mask,
            waiting: Mutex::default(),
            death: Mutex::default(),
            log_tail: Mutex::default(),
            noise: Mutex::new((Instant::now(), 0)),
        });
        let (outbox, requests) = mpsc::unbounded_channel();
        tokio::spawn(link.clone().supervise(child, requests, parting));
        Ok(Self { outbox, link, next_id: AtomicU64::new(1) })
    }

    pub fn is_alive(&self) -> bool {
        locked(&self.link.death).is_none()
    }

    /// Sends the request once.
    pub fn request(&self, method: &str, params: Value) -> Call {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, answers) = mpsc::channel(BACKLOG);
        let mut waiting = locked(&self.link.waiting);
        if self.is_alive() {
            waiting.insert(id, sender);
            let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
            let _ = self.outbox.send(format!("{request}\n"));
        }
        Call { id, answers, link: self.link.clone(), outbox: self.outbox.downgrade() }
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value, limit: Duration) -> Result<T> {
        let mut call = self.request(method, params);
        let fault = match timeout(limit, call.next()).await {
            Ok(answer) => match answer? {
                Answer::Done(result) => match serde_json::from_value(result) {
                    Ok(result) => return Ok(result),
                    Err(error) => format!("gave a wrong answer to `{method}` ({error})"),
                },
                Answer::Output(_) => format!("sent output for `{method}`"),
            },
            Err(_) => format!("did not answer `{method}` in {}", span(limit)),
        };
        Err(self.link.failure(FailureKind::Unavailable, &fault))
    }

    /// Text of the plugin's own, made fit to show.
    pub fn quote(&self, text: &str) -> String {
        self.link.quote(text)
    }
}

impl Call {
    pub async fn next(&mut self) -> Result<Answer> {
        self.answers.recv().await.unwrap_or_else(|| {
            let death = locked(&self.link.death).clone();
            Err(death.unwrap_or_else(|| self.link.failure(FailureKind::Gone, "has ended")))
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (id, link, outbox) = (self.id, self.link.clone(), self.outbox.clone());
        let is_unanswered = move || locked(&link.waiting).contains_key(&id);
        if let (true, Ok(runtime)) = (is_unanswered(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                sleep(CANCEL_DELAY).await;
                if let Some(outbox) = outbox.upgrade().filter(|_| is_unanswered()) {
                    let cancel = json!({"jsonrpc": "2.0", "method": "cancel", "params": {"id": id}});
                    let _ = outbox.send(format!("{cancel}\n"));
                }
            });
        }
    }
}

impl Link {
    async fn supervise(
        self: Arc<Self>,
        mut child: Child,
        mut requests: mpsc::UnboundedReceiver<String>,
        parting: Duration,
    ) {
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return;
        };
        // Two steps, so that a process that does not read is still seen to have been dropped.
        let (queue, mut queued) = mpsc::unbounded_channel::<String>();
        let writer = tokio::spawn(async move {
            while let Some(line) = queued.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let dropped = async move {
            while let Some(line) = requests.recv().await {
                let _ = queue.send(line);
            }
            drop(queue);
            sleep(parting).await;
        };
        let exited = async {
            let status = child.wait().await;
            // Its last output may still be in the pipes, which its own children can hold open.
            sleep(Duration::from_millis(300)).await;
            status.map_or(1, exit_code)
        };
        let fault = tokio::select! {
            biased;
            () = dropped => "was stopped".into(),
            Err(fault) = self.read_messages(stdout) => fault,
            Err(fault) = self.read_log(stderr) => fault,
            code = exited => format!("exited with status {code}{}", self.last_words()),
        };
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        writer.abort();
        *locked(&self.death) = Some(self.failure(FailureKind::Gone, &fault));
        locked(&self.waiting).clear();
        let _ = child.wait().await;
    }

    async fn read_messages(&self, stdout: ChildStdout) -> Result<(), String> {
        let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(LONGEST_MESSAGE));
        while let Some(line) = lines.next().await {
            let line =
                line.map_err(|_| "flooded its stdout with a line that is over 1 MiB, or is not text")?;
            let message = serde_json::from_str::<Message>(&line).ok().filter(|it| it.jsonrpc == "2.0");
            let message = message.ok_or_else(|| {
                format!("printed `{}` on stdout, which is for the protocol", self.quote(&line))
            })?;
            let Some((waiter, answer)) = self.route(message) else {
                self.count_noise(line.len())?;
                continue;
            };
            let _ = waiter.send(answer).await;
        }
        Ok(())
    }

    fn route(&self, message: Message) -> Option<(mpsc::Sender<Result<Answer>>, Result<Answer>)> {
        let Message { id, method, params, result, error, .. } = message;
        if let Some(method) = method {
            let text = params["text"].as_str().filter(|_| method == "output")?;
            let waiter = locked(&self.waiting).get(&params["id"].as_u64()?)?.clone();
            return Some((waiter, Ok(Answer::Output(text.into()))));
        }
        let failure = error.map(|error| {
            let kind = FailureKind::deserialize(&error["data"]["kind"]).unwrap_or(FailureKind::Other);
            let said = self.quote(error["message"].as_str().unwrap_or("no reason given"));
            Failure::of(kind, format!("The plugin {} failed: {said}", self.plugin))
        });
        Some((locked(&self.waiting).remove(&id?)?, failure.map_or(Ok(Answer::Done(result)), Err)))
    }

    async fn read_log(&self, mut stderr: ChildStderr) -> Result<(), String> {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            self.count_noise(length)?;
            let mut tail = locked(&self.log_tail);
            tail.extend(buffer.iter().take(length));
            let excess = tail.len().saturating_sub(buffer.len());
            tail.drain(..excess);
        }
        Ok(())
    }

    fn count_noise(&self, length: usize) -> Result<(), String> {
        let mut noise = locked(&self.noise);
        if noise.0.elapsed() > FLOOD_PERIOD {
            *noise = (Instant::now(), 0);
        }
        noise.1 += length;
        if noise.1 > FLOOD { Err("flooded us with over 4 MiB of logs in a minute".into()) } else { Ok(()) }
    }

    fn last_words(&self) -> String {
        let tail = String::from_utf8_lossy(&locked(&self.log_tail)).into_owned();
        tail.trim_end().lines().last().map(|line| format!(" ({})", self.quote(line))).unwrap_or_default()
    }

    fn quote(&self, text: &str) -> String {
        let start: String = self.mask.apply(text.trim()).chars().take(LONGEST_QUOTE).collect();
        visible(&start.replace('\n', " ")).into_owned()
    }

    fn failure(&self, kind: FailureKind, fault: &str) -> Failure {
        let (plugin, fault) = (&self.plugin, self.mask.apply(fault));
        Failure::of(
            kind,
            format!(
                "The plugin {plugin} {fault}. Mend it, or run `hermes-sandbox plugins disable {plugin}`."
            ),
        )
    }
}
