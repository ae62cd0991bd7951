//! One logged-in connection to a host, through its jump hosts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::Limits;
use russh::client::{Config, GexParams};
use russh::keys::PublicKeyOrCertificate;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::host::SshHost;
use super::known_hosts::KnownHost;
use super::link::{KeySender, Link, Session};
use super::login::log_in;
use super::{algorithms, environment, unsupported};
use crate::config::Env;
use crate::failure::{Result, failure};
use crate::provider_api::{Check, Person};

/// A busy sshd drops new connections (`MaxStartups`), so the handshake is retried.
const RETRY_PAUSES_MS: [u64; 4] = [50, 200, 500, 1000];

/// Dropping it hangs up.
pub struct Connection {
    pub session: Session,
    pub time_limit: Duration,
    /// What each session asks the host to set.
    pub variables: Env,
    _cut: DropGuard,
    _jump: Option<Box<Connection>>,
}

impl Connection {
    /// Adds a row to `checks` for each step that it takes.
    pub async fn open(host: &SshHost, person: &dyn Person, checks: &mut Vec<Check>) -> Result<Self> {
        if host.options.is_unread {
            person.notice(
                "`ssh` is not installed, so ~/.ssh/config is ignored: only the ssh_ settings apply.".into(),
            );
        }
        let mut through = None;
        for jump in host.jumps()? {
            let connection = Self::open_one(&jump, through, person, &mut Vec::new()).await;
            let label = connection.as_ref().map(|_| jump.label()).map_err(Clone::clone);
            checks.push(Check::new("Jump host", label));
            through = Some(Box::new(connection?));
        }
        Self::open_one(host, through, person, checks).await
    }

    async fn open_one(
        host: &SshHost,
        jump: Option<Box<Self>>,
        person: &dyn Person,
        checks: &mut Vec<Check>,
    ) -> Result<Self> {
        let mut step = |label, result: Result<String>| {
            checks.push(Check::new(label, result.clone()));
            result
        };
        unsupported::check_route(host, jump.is_some())?;
        let known = KnownHost::read(host)?;
        let greeting =
            handshake(host, jump.as_ref().map(|jump| &jump.session), Arc::new(config(host, &known))).await;
        step("Connection", greeting.as_ref().map(|_| host.label()).map_err(Clone::clone))?;
        let (mut session, key, cut) = greeting?;
        step("Host key", known.verify(host, &key, person).await)?;
        step("Login", log_in(&mut session, host).await.map(|credential| format!("with {credential}")))?;
        Ok(Self {
            session,
            time_limit: host.timeout(),
            variables: environment::sent(host),
            _cut: cut,
            _jump: jump,
        })
    }
}

async fn handshake(
    host: &SshHost,
    jump: Option<&Session>,
    config: Arc<Config>,
) -> Result<(Session, PublicKeyOrCertificate, DropGuard)> {
    let stderr_line = Arc::new(Mutex::new(String::new()));
    let failed = |why: String| {
        let said = stderr_line.lock().ok().filter(|said| !said.is_empty());
        let said = said.map(|said| format!(" Its ProxyCommand said {:?}.", *said)).unwrap_or_default();
        let label = host.label();
        failure!(
            Unavailable,
            "Could not reach {label}: {why}.{said} Check ssh_host, ssh_port and the network."
        )
    };
    let longest_stall = config.keepalive_interval.unwrap_or_default() * (config.keepalive_max as u32 + 1);
    let mut pauses = RETRY_PAUSES_MS.into_iter();
    let mut attempts = host.options.number("connectionattempts").unwrap_or(1);
    loop {
        let cut = CancellationToken::new();
        let guard = cut.clone().drop_guard();
        let (sender, key) = oneshot::channel();
        let attempt = async {
            let link = Link::open(host, jump, longest_stall, cut, stderr_line.clone()).await;
            let link = link.map_err(|error| failed(error.to_string()))?;
            Ok(russh::client::connect_stream(config.clone(), link, KeySender(Some(sender))).await)
        };
        let silent = |_| failed(format!("no answer in {}", crate::text::span(host.timeout())));
        let greeting: Result<_> =
            tokio::time::timeout(host.timeout(), attempt).await.map_err(silent).flatten();
        if greeting.is_err() && attempts > 1 {
            attempts -= 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        }
        match (greeting?, pauses.next()) {
            (Ok(session), _) => {
                return Ok((session, key.await.map_err(|_| failed("it showed no key".into()))?, guard));
            }
            (Err(russh::Error::IO(_) | russh::Error::Disconnect), Some(pause)) => {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            (Err(russh::Error::NoCommonAlgo { kind, theirs, .. }), _) => {
                return Err(algorithms::mismatch(&host.label(), &kind, &theirs));
            }
            (Err(error), _) => return Err(failed(error.to_string())),
        }
    }
}

fn config(host: &SshHost, known: &KnownHost) -> Config {
    let options = &host.options;
    let mut limits = Limits::default();
    let mut rekey =
        options.text("rekeylimit").unwrap_or_default().split(' ').map(|it| it.parse::<u32>().ok());
    if let Some(bytes @ 1..) = rekey.next().flatten() {
        let bytes = limits.rekey_write_limit.min(bytes as usize);
        (limits.rekey_write_limit, limits.rekey_read_limit) = (bytes, bytes);
    }
    if let Some(seconds @ 1..) = rekey.next().flatten() {
        limits.rekey_time_limit = Duration::from_secs(seconds.into());
    }
    Config {
        preferred: algorithms::preferred(options, known),
        // As OpenSSH does, it takes a group of 2048 bits from a server that has no larger one.
        gex: GexParams::new(2048, 4096, 8192).unwrap_or_default(),
        limits,
        window_size: 16 << 20,
        channel_buffer_size: 32,
        keepalive_interval: Some(Duration::from_secs(
            options.number("serveraliveinterval").unwrap_or(15).into(),
        )),
        keepalive_max: options.number("serveralivecountmax").unwrap_or(3).min(1000) as usize,
        ..Config::default()
    }
}
