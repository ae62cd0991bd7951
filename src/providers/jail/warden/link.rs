//! The daemon's end of its socket to a warden.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::orders::{Answer, EDITION, Order, ROLE};
use crate::helper::channel::{WithDescriptors, send_with};
use crate::helper::frame::{self, Header, Kind};
use crate::provider_api::Descriptors;
use crate::providers::process::stop_ignoring_signals;

/// A mount may wait for a file server.
const DEADLINE: Duration = Duration::from_secs(60);

/// Dropping it ends the jail.
pub struct Warden {
    socket: Arc<Mutex<UnixStream>>,
    has_ended: CancellationToken,
}

impl Warden {
    /// `program` is this one, or its installed copy.
    pub fn start(program: std::process::Command) -> io::Result<Self> {
        stop_ignoring_signals();
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::from(program);
        command.args([ROLE, EDITION]).env_clear().current_dir("/");
        let mut child =
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let has_ended = CancellationToken::new();
        let ending = has_ended.clone().drop_guard();
        tokio::spawn(async move { (child.wait().await, drop(ending)) });
        Ok(Self { socket: Arc::new(UnixStream::from_std(ours)?.into()), has_ended })
    }

    pub fn is_alive(&self) -> bool {
        !self.has_ended.is_cancelled()
    }

    pub fn has_ended(&self) -> CancellationToken {
        self.has_ended.clone()
    }

    /// The order is on its way before the answer is awaited, and is seen through even if that never is.
    pub fn ask(&self, order: &Order, streams: Vec<OwnedFd>) -> impl Future<Output = Answer> + use<> {
        self.exchange(order, streams).map_ok(|(paths, _)| paths)
    }

    pub async fn lend(&self, wanted: Descriptors) -> Result<Vec<OwnedFd>, String> {
        Ok(self.exchange(&Order::Lend(wanted), Vec::new()).await?.1)
    }

    fn exchange(
        &self,
        order: &Order,
        streams: Vec<OwnedFd>,
    ) -> impl Future<Output = Result<(Vec<PathBuf>, Vec<OwnedFd>), String>> + use<> {
        let (socket, payload) = (self.socket.clone(), frame::encode(order));
        let asking = tokio::spawn(async move {
            let (mut socket, frame) = (socket.lock().await, frame::data(Kind::Message, 0, &payload?));
            let sent = socket.async_io(Interest::WRITABLE, || send_with(&*socket, &frame, &streams)).await?;
            socket.write_all(&frame[sent..]).await?;
            let mut header = [0; frame::HEADER];
            let mut first = WithDescriptors(&*socket, Vec::new());
            let length =
                socket.async_io(Interest::READABLE, || io::Read::read(&mut first, &mut header)).await?;
            let lent = first.1;
            socket.read_exact(&mut header[length..]).await?;
            let mut payload = vec![0; Header::parse(header)?.length];
            socket.read_exact(&mut payload).await?;
            frame::decode::<Answer>(&payload).map(|answer| answer.map(|paths| (paths, lent)))
        });
        async move {
            match tokio::time::timeout(DEADLINE, asking).await {
                Ok(Ok(Ok(answer))) => answer,
                Ok(_) => Err("the process that keeps it has ended".into()),
                Err(_) => Err("the process that keeps it does not answer".into()),
            }
        }
    }

    /// Returns once nothing of the jail runs.
    pub async fn end(&self) {
        let ending = async { (self.socket.lock().await.shutdown().await, self.has_ended.cancelled().await) };
        let _ = tokio::time::timeout(DEADLINE, ending).await;
    }
}
