//! The bytes under a connection: a socket, a `ProxyCommand`, or a channel through a jump host.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use russh::client::{Handle, Handler};
use russh::keys::PublicKeyOrCertificate;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::Sleep;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::host::SshHost;

pub type Session = Handle<KeySender>;

/// Sends out the host's key. It is verified after the timed handshake and before login, as a person may be asked.
pub struct KeySender(pub Option<oneshot::Sender<PublicKeyOrCertificate>>);

impl Handler for KeySender {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let shown =
            shown.certificate().map_or_else(|| shown.public_key().into(), |signed| signed.clone().into());
        Ok(self.0.take().is_some_and(|sender| sender.send(shown).is_ok()))
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Adds what russh lacks: its task cannot be cancelled, and it counts no keepalives while a write waits.
pub struct Link {
    stream: Box<dyn Duplex>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    longest_stall: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    _proxy: Option<Child>,
}

impl Link {
    /// `stderr_line` gets the last line that a `ProxyCommand` wrote to stderr.
    pub async fn open(
        host: &SshHost,
        through: Option<&Session>,
        longest_stall: Duration,
        cut: CancellationToken,
        stderr_line: Arc<Mutex<String>>,
    ) -> io::Result<Self> {
        let mut proxy = None;
        let stream: Box<dyn Duplex> = match (through, host.options.text("proxycommand")) {
            (Some(jump), _) => {
                let channel =
                    jump.channel_open_direct_tcpip(&host.name, host.port.into(), "127.0.0.1", 0).await;
                Box::new(channel.map_err(io::Error::other)?.into_stream())
            }
            (None, Some(script)) => {
                let mut command = Command::new("/bin/sh");
                command.arg("-c").arg(format!("exec {}", host.expand(script)));
                command.env_clear().envs(host.settings.env()).kill_on_drop(true);
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
                let child = proxy.insert(command.spawn()?);
                let (Some(stdin), Some(stdout), Some(stderr)) =
                    (child.stdin.take(), child.stdout.take(), child.stderr.take())
                else {
                    return Err(io::ErrorKind::BrokenPipe.into());
                };
                tokio::spawn(async move {
                    let mut lines = BufReader::new(stderr).split(b'\n');
                    while let (Ok(Some(line)), Ok(mut last)) =
                        (lines.next_segment().await, stderr_line.lock())
                    {
                        *last = String::from_utf8_lossy(&line).trim().into();
                    }
                });
                Box::new(tokio::io::join(stdout, stdin))
            }
            (None, None) => Box::new(dial(host).await?),
        };
        Ok(Self { stream, cut: Box::pin(cut.cancelled_owned()), longest_stall, stall: None, _proxy: proxy })
    }

    fn unless_cut<T>(&mut self, context: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_pending() && self.cut.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        poll
    }
}

/// Tries each of the host's addresses that `AddressFamily` allows, from `BindAddress` if there is one.
async fn dial(host: &SshHost) -> io::Result<TcpStream> {
    let family = host.options.text("addressfamily");
    let mut failure = io::Error::other("it has no address of the kind that AddressFamily asks for");
    for address in lookup_host((host.name.as_str(), host.port)).await? {
        if family == Some(if address.is_ipv4() { "inet6" } else { "inet" }) {
            continue;
        }
        let attempt = async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            if let Some(name) = host.options.text("bindaddress") {
                let binding = async {
                    let own = lookup_host((name, 0)).await?.find(|own| own.is_ipv4() == address.is_ipv4());
                    socket.bind(own.ok_or(io::ErrorKind::AddrNotAvailable)?)
                };
                binding.await.map_err(|error| io::Error::other(format!("BindAddress {name}: {error}")))?;
            }
            socket.connect(address).await
        };
        match attempt.await {
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.unless_cut(context, poll)
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        let limit = self.longest_stall;
        if poll.is_ready() {
            self.stall = None;
        } else {
            let stall = self.stall.get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)));
            if stall.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        self.unless_cut(context, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
