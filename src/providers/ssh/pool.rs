//! The connections to one host, and the processes started over them.
//!
//! The helper needs one channel. Without it each run has its own, on a connection to itself where the host allows:
//! russh has no flow control for one channel alone, so a slow reader would hold up its neighbours.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::sync::Semaphore;

use super::connection::Connection;
use super::host::SshHost;
use crate::config::Settings;
use crate::failure::{Result, bail, failure};
use crate::provider_api::{
    self, Chunk, Context, Event, Input, Launch, Sandbox, Stdin, Stream, TerminalSize, Transport,
};
use crate::state::locked;
use crate::text::quote_all;

/// Well under sshd's default `MaxStartups` of 10, which the host's other users share.
const LOGINS_AT_ONCE: usize = 4;
const SPARE_CONNECTIONS: usize = 2;

/// A connection is idle while this list alone holds it.
type Connections = Arc<Mutex<Vec<Arc<Connection>>>>;

pub struct Pool {
    /// Goes before each command's words.
    prefix: Vec<String>,
    shell: Option<String>,
    connections: Connections,
    logins: Semaphore,
}

fn live(connections: &Connections) -> MutexGuard<'_, Vec<Arc<Connection>>> {
    let mut connections = locked(connections);
    connections.retain(|connection| !connection.session.is_closed());
    connections
}

impl Pool {
    pub fn new(settings: &Settings, prefix: Vec<String>, first: Option<Connection>) -> Result<Self> {
        let connections = Arc::new(Mutex::new(first.into_iter().map(Arc::new).collect()));
        let shell = settings.text("ssh_shell")?;
        Ok(Self { prefix, shell, connections, logins: Semaphore::new(LOGINS_AT_ONCE) })
    }

    pub async fn start(
        &self,
        context: &Context,
        argv: &[String],
        terminal: Option<TerminalSize>,
    ) -> Result<Process> {
        let (mut process, mut replies) = (self.channel(context).await?, 1);
        let variables = &process.connection.variables;
        for (name, value) in variables {
            // A request that cannot be sent shows below, as a channel that has ended.
            let _ = process.writer.set_env(false, name, value).await;
        }
        if let Some(TerminalSize { columns, rows }) = terminal {
            let kind = variables.get("TERM").or(context.settings.env().get("TERM"));
            let kind = kind.map_or("xterm-256color", String::as_str);
            let _ = process.writer.request_pty(true, kind, columns.into(), rows.into(), 0, 0, &[]).await;
            replies += 1;
        }
        let _ = process.writer.exec(true, for_any_shell(&[&self.prefix[..], argv].concat())).await;
        while replies > 0 {
            match tokio::time::timeout(process.connection.time_limit, process.reader.wait()).await {
                Ok(Some(ChannelMsg::Success)) => replies -= 1,
                Ok(Some(ChannelMsg::Failure)) => {
                    let what = if replies > 1 { "a terminal" } else { "to run commands" };
                    bail!(Unavailable, "The SSH host refuses {what}. Ask its administrator.");
                }
                Ok(Some(_)) => {}
                _ => bail!(Gone, "The SSH connection was lost. Try again."),
            }
        }
        Ok(process)
    }

    async fn channel(&self, context: &Context) -> Result<Process> {
        if let Some(process) = self.on_idle_connection().await {
            return Ok(process);
        }
        let _turn = self.logins.acquire().await;
        if let Some(process) = self.on_idle_connection().await {
            return Ok(process);
        }
        let host = SshHost::destination(&context.settings)?;
        let failure = match Connection::open(&host, &*context.person, &mut Vec::new()).await.map(Arc::new) {
            Ok(connection) => {
                live(&self.connections).push(connection.clone());
                let refused =
                    || failure!(Unavailable, "{} opens no session. Ask its administrator.", host.label());
                return self.on(connection).await.ok_or_else(refused);
            }
            Err(failure) => failure,
        };
        let mut busy = live(&self.connections).clone();
        busy.sort_by_key(Arc::strong_count);
        for connection in busy {
            if let Some(process) = self.on(connection).await {
                return Ok(process);
            }
        }
        Err(failure)
    }

    async fn on_idle_connection(&self) -> Option<Process> {
        let idle =
            live(&self.connections).iter().find(|connection| Arc::strong_count(connection) == 1).cloned()?;
        let process = self.on(idle.clone()).await;
        if process.is_none() {
            live(&self.connections).retain(|connection| !Arc::ptr_eq(connection, &idle));
        }
        process
    }

    async fn on(&self, connection: Arc<Connection>) -> Option<Process> {
        let channel =
            tokio::time::timeout(connection.time_limit, connection.session.channel_open_session()).await;
        let (reader, writer) = channel.ok()?.ok()?.split();
        let connections = self.connections.clone();
        Some(Process { reader, writer: Arc::new(writer), exit_code: None, connection, connections })
    }
}

#[async_trait]
impl Sandbox for Pool {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    fn shell(&self) -> Option<String> {
        self.shell.clone()
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<provider_api::Process> {
        let process = self.start(context, &launch.argv, launch.terminal).await?;
        let mut stdin = Box::new(Writer(process.writer.clone()));
        let is_open = matches!(launch.input, Input::Open);
        stdin.write(Bytes::new(), !is_open).await?;
        let events = futures_util::stream::unfold(process, |mut process| async move {
            let output = process.next().await.map(Event::Output);
            Some((Ok(output.or_else(|| process.exit_code.take().map(Event::Exit))?), process))
        });
        Ok(provider_api::Process::new(events.fuse().boxed(), is_open.then_some(stdin as _)))
    }

    fn workdir(&self, settings: &Settings) -> Result<Option<String>> {
        directory_on_host(settings)
    }
}

/// The setting `cwd`, in which a relative path starts at the home there.
pub fn directory_on_host(settings: &Settings) -> Result<Option<String>> {
    Ok(settings.text("cwd")?.map(|cwd| if cwd.starts_with(['/', '~']) { cwd } else { format!("~/{cwd}") }))
}

struct Writer(Arc<ChannelWriteHalf<Msg>>);

#[async_trait]
impl Stdin for Writer {
    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<bool> {
        Ok((bytes.is_empty() || self.0.data_bytes(bytes).await.is_ok())
            && (!is_last || self.0.eof().await.is_ok()))
    }

    async fn resize(&mut self, size: TerminalSize) -> Result<bool> {
        Ok(self.0.window_change(size.columns.into(), size.rows.into(), 0, 0).await.is_ok())
    }
}

/// A command on the host. Dropping it closes its channel.
pub struct Process {
    pub writer: Arc<ChannelWriteHalf<Msg>>,
    /// Stays absent when the connection is lost.
    pub exit_code: Option<i32>,
    reader: ChannelReadHalf,
    connection: Arc<Connection>,
    connections: Connections,
}

impl Process {
    pub async fn next(&mut self) -> Option<Chunk> {
        let chunk = |stream, bytes: Bytes| Some(Chunk { stream, bytes });
        loop {
            match self.reader.wait().await? {
                ChannelMsg::Data { data } => return chunk(Stream::Stdout, data),
                ChannelMsg::ExtendedData { data, .. } => return chunk(Stream::Stderr, data),
                ChannelMsg::ExitStatus { exit_status } => self.exit_code = i32::try_from(exit_status).ok(),
                ChannelMsg::ExitSignal { signal_name, .. } => {
                    self.exit_code = Some(128 + signal_number(&signal_name))
                }
                ChannelMsg::Close => return None,
                _ => {}
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (writer, connection, connections) =
            (self.writer.clone(), self.connection.clone(), self.connections.clone());
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            let _ = tokio::time::timeout(connection.time_limit, writer.close()).await;
            drop(connection);
            let mut idle = 0;
            live(&connections).retain(|connection| {
                let is_idle = Arc::strong_count(connection) == 1;
                idle += usize::from(is_idle);
                !is_idle || idle <= SPARE_CONNECTIONS
            });
        });
    }
}

fn signal_number(signal: &Sig) -> i32 {
    match signal {
        Sig::HUP => 1,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::ILL => 4,
        Sig::ABRT => 6,
        Sig::FPE => 8,
        Sig::KILL => 9,
        Sig::SEGV => 11,
        Sig::PIPE => 13,
        Sig::ALRM => 14,
        _ => 15,
    }
}

/// The account's login shell reads this line, and may be csh or fish. All of them leave alone what stands in
/// single quotes, but for a few characters, which travel as octal escapes for `sh` to restore.
fn for_any_shell(argv: &[String]) -> String {
    let mut escaped = String::new();
    for byte in quote_all(argv).bytes() {
        if b"'\\!%".contains(&byte) || !(b' '..=b'~').contains(&byte) {
            let _ = write!(escaped, "\\{byte:03o}");
        } else {
            escaped.push(byte.into());
        }
    }
    format!(r#"exec sh -c 'eval "exec $(printf "$0")"' '{escaped}'"#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_survive_the_login_shell() {
        let line = for_any_shell(&["printf", "[%s]", "it's\n\\\\1 $HOME!", "", "中"].map(String::from));
        assert!(!line.contains(['\n', '!']) && !line.contains(r"\\"), "{line}");
        let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "[it's\n\\\\1 $HOME!][][中]");
    }
}
