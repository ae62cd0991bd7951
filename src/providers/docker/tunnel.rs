//! Reaches an engine at `ssh://` as the `docker` command does: through the caller's own `ssh`.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;

use bollard::BollardRequest;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::config::Env;
use crate::text::quote;

/// Sends one HTTP request to the engine.
pub type Tunnel = Arc<dyn Fn(BollardRequest) -> ResponseFuture + Send + Sync>;

pub fn open(host: &str, env: &Env) -> Tunnel {
    let (host, env) = (host.to_owned(), env.clone());
    let connector = tower::service_fn(move |_| std::future::ready(dial(&host, &env)));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    Arc::new(move |request| client.request(request))
}

/// The `ssh` process ends when the stream is dropped.
fn dial(host: &str, env: &Env) -> io::Result<TokioIo<tokio::net::UnixStream>> {
    let (ours, theirs) = UnixStream::pair()?;
    tokio::process::Command::new("ssh")
        .args(["-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15", "--"])
        .args(destination_and_command(host))
        .env_clear()
        .envs(env)
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| io::Error::other(format!("could not run ssh ({error})")))?;
    ours.set_nonblocking(true)?;
    Ok(TokioIo::new(tokio::net::UnixStream::from_std(ours)?))
}

/// A path in the address is the engine's socket on that machine.
fn destination_and_command(host: &str) -> Vec<String> {
    let address = host.trim_start_matches("ssh://");
    let (machine, socket) = address.split_at(address.find('/').unwrap_or(address.len()));
    let mut words = vec![format!("ssh://{machine}"), "docker".into()];
    if !socket.is_empty() {
        words.extend(["--host".into(), quote(&format!("unix://{socket}")).into_owned()]);
    }
    words.extend(["system".into(), "dial-stdio".into()]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_chooses_the_socket_and_is_no_shell_syntax() {
        let line = |host| destination_and_command(host).join(" ");
        assert_eq!(line("ssh://me@far:22"), "ssh://me@far:22 docker system dial-stdio");
        assert_eq!(line("ssh://far/run/a;b"), "ssh://far docker --host 'unix:///run/a;b' system dial-stdio");
    }
}
