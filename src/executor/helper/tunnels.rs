//! A second helper, which serves a sandbox's network. It is a process of its own, so that a download holds up no
//! command's output, and its many descriptors change no command's limits.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::connection::{Channel, Connection, GREETING, Incoming, Sender, broken, message_frame};
use super::start::{NotStarted, START_DEADLINE, Start, start};
use super::tunnel::Tunnel;
use crate::executor::request::Piece;
use crate::failure::{Result, failure};
use crate::helper::frame::PIECE;
use crate::helper::message::{AddressRange, FromHelper, News, Request, ToHelper, TunnelEnd};
use crate::provider_api::{Context, Process, Sandbox, Transport};
use crate::text::visible;

/// The helper says how many there are, and is not trusted.
const MOST_TUNNELS: usize = 5000;

/// The helper ends when this and every tunnel have been dropped.
#[derive(Clone)]
pub struct Tunnels {
    news: Sender,
    open: TaskTracker,
}

pub struct NewsFeed(Channel);

impl Tunnels {
    pub async fn start(
        sandbox: &dyn Sandbox,
        context: &Context,
        range: Option<AddressRange>,
    ) -> Result<(Self, NewsFeed)> {
        let is_text = sandbox.transport() == Transport::Api;
        let request = message_frame(GREETING + 1, &ToHelper::Open(Request::Network(range)))?;
        let how =
            Start { is_fresh: false, first_frames: if is_text { &request } else { &[] }, timeout: None };
        let process = match timeout(START_DEADLINE, start(sandbox, context, how)).await.map_err(broken)?? {
            Ok(process) => process,
            Err(NotStarted::Unable(cause) | NotStarted::Broken(cause)) => return Err(broken(cause)),
        };
        // It must not keep a vendor's sandbox from being renewed.
        let [_, channel] = Connection::open(Process { turn: None, ..process }, is_text);
        if !is_text {
            channel.sender.frames(request, Vec::new());
        }
        Ok((Self { news: channel.sender.clone(), open: TaskTracker::new() }, NewsFeed(channel)))
    }

    /// The helper answers with [`News::Listening`].
    pub fn ask_for_look(&self) {
        self.news.tell(&ToHelper::InputEnd);
    }

    pub fn open(&self, end: TunnelEnd) -> Result<Tunnel> {
        let channel = self.news.connection.channel()?;
        channel.sender.tell(&ToHelper::Open(Request::Tunnel(end)));
        let (ours, theirs) = Tunnel::pair();
        if self.open.len() < MOST_TUNNELS {
            self.open.spawn(carry(channel, ours));
        }
        Ok(theirs)
    }
}

impl NewsFeed {
    pub async fn next(&mut self) -> Result<News> {
        match self.0.next().await? {
            Incoming::Message(FromHelper::Network(news)) => Ok(news),
            Incoming::Message(FromHelper::Done(Err(cause))) => Err(failure!("{:.200}", visible(&cause))),
            _ => Err(broken("it answered out of turn")),
        }
    }
}

async fn carry(mut channel: Channel, stream: Tunnel) {
    const LINGER: std::time::Duration = std::time::Duration::from_secs(30);
    let (sender, (mut reader, mut writer)) = (channel.sender.clone(), tokio::io::split(stream));
    let sending = async {
        let mut piece = Vec::with_capacity(8 << 10);
        loop {
            // Dropping the channel resets the connection inside.
            let Ok(length) = reader.read_buf(&mut piece).await else { return };
            if length == 0 {
                break;
            }
            sender.data(&piece).await;
            let is_full = length == piece.capacity();
            piece.clear();
            piece.reserve(if is_full { PIECE } else { 0 });
        }
        sender.tell(&ToHelper::InputEnd);
        std::future::pending().await
    };
    let receiving = async {
        while let Ok(Incoming::Output(Piece::ForCaller(chunk))) = channel.next().await {
            let passed = if chunk.bytes.is_empty() {
                writer.shutdown().await
            } else {
                writer.write_all(&chunk.bytes).await
            };
            if passed.is_err() {
                // Its reader has left, and the last of what that wrote may still be on its way to the program.
                let ending = async { while let Ok(Incoming::Output(_)) = channel.next().await {} };
                return drop(timeout(LINGER, ending).await);
            }
        }
    };
    tokio::select! { () = sending => {}, () = receiving => {} }
}
