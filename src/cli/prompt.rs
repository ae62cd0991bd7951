//! Asks about an approval on a plain terminal. Only a line typed after the question appeared can answer it.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::fs::OFlags;
use rustix::termios::{LocalModes, QueueSelector, tcflush, tcgetattr};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use crate::client::Sender;
use crate::failure::Result;
use crate::protocol::{Approval, ApprovalKind, Decision, Followup};
use crate::text::visible;

/// Keys typed this soon after the question were meant for something else.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// A little longer than the daemon spends on one.
const PREVIEW_TIME: Duration = Duration::from_secs(5);

/// Whether a person typed this command, and is there to be asked.
pub fn is_at_a_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// The question that one request has on the terminal, while it has one.
pub struct Question {
    can_ask: bool,
    sender: Sender,
    /// The latest approval, and the future that asks and sends the decision.
    open: Option<(watch::Sender<Approval>, BoxFuture<'static, Result<()>>)>,
}

impl Question {
    pub fn new(can_ask: bool, sender: Sender) -> Self {
        Self { can_ask, sender, open: None }
    }

    /// Asks, or updates what is being asked.
    pub fn show(&mut self, approval: Approval) {
        if let Some((updates, _)) = &self.open {
            updates.send_replace(approval);
        } else if self.can_ask {
            let (id, sender) = (approval.id.clone(), self.sender.clone());
            let (updates, approval) = watch::channel(approval);
            let asking = async move { sender.send(Followup::Decide(id, ask(approval).await)).await };
            self.open = Some((updates, Box::pin(asking)));
        }
    }

    pub fn withdraw(&mut self) {
        if self.open.take().is_some() {
            say("\n");
        }
    }

    /// Polls the prompt until `next` is ready. Cancel-safe if `next` is.
    pub async fn while_awaiting<T>(&mut self, next: impl Future<Output = Result<T>>) -> Result<T> {
        let mut next = std::pin::pin!(next);
        if let Some((_, asking)) = &mut self.open {
            let sent = tokio::select! {
                next = &mut next => return next,
                sent = asking => sent,
            };
            self.open = None;
            sent?;
        }
        next.await
    }
}

/// Shows the question once its preview is in, and reads the answer. A terminal that closes denies.
pub async fn ask(mut updates: watch::Receiver<Approval>) -> Decision {
    let previewing = updates.wait_for(|approval| approval.preview.is_some());
    let _ = tokio::time::timeout(PREVIEW_TIME, previewing).await;
    let approval = updates.borrow().clone();
    prompt(&approval).await.unwrap_or(Decision::Deny { message: None })
}

/// `None` denies.
async fn prompt(approval: &Approval) -> Option<Decision> {
    let mut terminal = open_terminal()?;
    say(&format!("\x07\n{}", approval.describe()));
    tokio::time::sleep(SETTLING_TIME).await;
    tcflush(&terminal, QueueSelector::IFlush).ok()?;
    let mut choices = approval.choices();
    let mut menu: Vec<_> =
        choices.iter().map(|choice| format!("[{}] {}", choice.key, choice.label)).collect();
    menu.dedup();
    say(&format!("{}  (a message may follow n)\nAnswer [n]: ", menu.join("  ")));
    let answer = read_line(&mut terminal).await?;
    if let Some(message) = answer.strip_prefix("n ").or(answer.strip_prefix("no ")) {
        return Some(Decision::Deny { message: Some(message.into()) });
    }
    let key = if answer.eq_ignore_ascii_case("yes") { "y" } else { &answer };
    choices.retain(|choice| choice.key.eq_ignore_ascii_case(key));
    let mut index = 0;
    if choices.first()?.saves.is_some() && approval.kind != ApprovalKind::Connect {
        for (number, saves) in (1..).zip(choices.iter().flat_map(|choice| &choice.saves)) {
            say(&format!("  [{number}] {}\n", visible(saves)));
        }
        say("Allow which? Anything else denies: ");
        index = read_line(&mut terminal).await?.parse::<usize>().ok()?.checked_sub(1)?;
    }
    Some(choices.get(index)?.decision.clone())
}

/// Keys that were typed before the question do not count.
pub async fn confirm(question: &str) -> bool {
    let Some(mut terminal) = open_terminal() else { return false };
    let _ = tcflush(&terminal, QueueSelector::IFlush);
    say(&format!("{question} [y/N] "));
    read_line(&mut terminal)
        .await
        .is_some_and(|answer| ["y", "yes"].contains(&answer.to_lowercase().as_str()))
}

/// Opened anew, so that reading without blocking does not change the shell's own descriptor.
fn open_terminal() -> Option<Receiver> {
    let name = rustix::termios::ttyname(std::io::stdin(), Vec::new()).ok()?;
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let open = |path: &str| File::options().read(true).custom_flags(flags).open(path);
    Receiver::from_file_unchecked(open(name.to_str().ok()?).or_else(|_| open("/dev/tty")).ok()?).ok()
}

async fn read_line(terminal: &mut Receiver) -> Option<String> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") && !line.ends_with(b"\r") {
        let mut buffer = [0; 1024];
        let length = terminal.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
        line.extend(buffer.get(..length)?);
    }
    Some(String::from_utf8_lossy(&line).trim().into())
}

/// rpassword's own prompt appears while echo is still on, so a fast answer would be shown.
pub fn read_hidden(prompt: &str) -> std::io::Result<String> {
    let (terminal, reading) = (File::open("/dev/tty")?, std::thread::spawn(rpassword::read_password));
    while !reading.is_finished() && tcgetattr(&terminal)?.local_modes.contains(LocalModes::ECHO) {
        std::thread::yield_now();
    }
    say(prompt);
    reading.join().unwrap_or(Ok(String::new()))
}

pub fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
