//! `shell`: an interactive terminal in a sandbox, for the person.

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use tokio::signal::unix::{SignalKind, signal};

use super::attended::Attended;
use super::stdio::feed_stdin;
use super::{Globals, print, prompt};
use crate::client::{Incoming, decode};
use crate::failure::{OrFail, Result, bail};
use crate::protocol::{Action, BEST_SHELL, Followup, Outcome, Reply, RunRequest, Streams, Target};
use crate::provider_api::{Command, TerminalSize};

#[derive(clap::Args)]
pub struct Args {
    /// Start in this session's sandbox, with its directory and exports
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    if !prompt::is_at_a_terminal() {
        bail!("`shell` needs a terminal. From a script, use `hermes-sandbox exec`.");
    }
    let mut client = super::client()?;
    client.caller.can_ask = true;
    let term = client.caller.env.get("TERM").cloned().unwrap_or_else(|| "xterm".into());
    let target = Target { session: args.session, ..globals.target()? };
    let request = RunRequest {
        timeout_seconds: Some(0.0),
        env: [("TERM".into(), term)].into(),
        has_input: true,
        streams: Streams::Terminal(size()),
        ..RunRequest::new(target, Command::Script(BEST_SHELL.into()))
    };
    let listen = |kind| signal(kind).or_fail("listen for signals");
    let (mut resizes, mut ends) = (listen(SignalKind::window_change())?, listen(SignalKind::terminate())?);
    let mut connection = Attended::open(&client, Action::run(request)).await?;
    let (sender, mut attached) = (connection.sender(), None);
    let outcome: Outcome = loop {
        tokio::select! {
            incoming = connection.next() => match incoming? {
                Incoming::Output(chunk) => print::bytes(&chunk.bytes)?,
                Incoming::Reply(Reply::Started(_)) => attached = Some((RawMode::enter()?, feed_stdin(sender.clone()))),
                Incoming::Reply(Reply::Done(outcome)) => break decode(outcome)?,
                Incoming::Reply(_) => {}
            },
            _ = resizes.recv() => sender.send(Followup::Resize(size())).await?,
            _ = ends.recv() => return Ok(143),
        }
    };
    drop(attached);
    print::ending(&outcome);
    Ok(super::exit_code(outcome.exit_code))
}

fn size() -> TerminalSize {
    let (columns, rows) = crossterm::terminal::size().ok().filter(|size| size.0 > 0).unwrap_or((80, 24));
    TerminalSize { columns, rows }
}

/// Keys go to the sandbox as they are typed, until this is dropped.
struct RawMode;

impl RawMode {
    fn enter() -> Result<Self> {
        enable_raw_mode().or_fail("take over the terminal").map(|()| Self)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = disable_raw_mode();
    }
}
