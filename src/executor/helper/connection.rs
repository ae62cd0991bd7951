//! Many streams over one helper's stdin and stdout. Nothing that it sends is trusted: a frame, and what a
//! stream may have waiting, are bounded, and anything malformed ends the connection.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{OwnedRwLockReadGuard, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::executor::lines::{Decoder, Line};
use crate::executor::request::Piece;
use crate::failure::{Failure, OrFail, Result, failure};
use crate::helper::frame::{self, HEADER, Header, Kind, PIECE, WINDOW};
use crate::helper::message::{FromHelper, ToHelper};
use crate::provider_api::{Chunk, Event, Process, Stdin, Stream};
use crate::state::locked;

/// The greeting comes on this stream. A helper that serves one request gets it on the next.
pub const GREETING: u32 = 0;
const LARGEST_WRITE: usize = 512 << 10;

type Outgoing = (Vec<u8>, Vec<OwnedFd>);

pub struct Connection {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    routes: Arc<Mutex<Routes>>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Routes {
    open: HashMap<u32, Route>,
    next_id: u32,
    failure: Option<Failure>,
    /// A helper that has served its one request exits, and need not be told to.
    is_finished: bool,
}

struct Route {
    frames: mpsc::UnboundedSender<(Kind, Bytes)>,
    /// Received, and not yet credited back.
    unread: usize,
    sent: watch::Sender<usize>,
}

impl Connection {
    /// Gives the streams for the greeting and for the first request, which may be under way already.
    pub fn open(Process { events, stdin, turn }: Process, is_text: bool) -> [Channel; 2] {
        let (routes, (outgoing, queued)) =
            (Arc::new(Mutex::new(Routes::default())), mpsc::unbounded_channel());
        tokio::spawn(write(stdin, queued, routes.clone()));
        // Held until both streams have a route.
        let (mut held, shared) = (locked(&routes), routes.clone());
        let reading = async move {
            let failure = read(events, is_text, &shared).await.err();
            let mut routes = locked(&shared);
            routes.failure = failure;
            routes.open.clear();
        };
        let reader = AbortOnDropHandle::new(tokio::spawn(reading));
        let connection = Arc::new(Self { outgoing, routes: routes.clone(), _reader: reader });
        let [greeting, mut first] = [(); 2].map(|()| connection.route(&mut held));
        (first.turn, first.is_only) = (turn, is_text);
        [greeting, first]
    }

    pub fn is_alive(&self) -> bool {
        locked(&self.routes).failure.is_none()
    }

    pub fn channel(self: &Arc<Self>) -> Result<Channel> {
        let mut routes = locked(&self.routes);
        routes.failure.clone().map_or_else(|| Ok(self.route(&mut routes)), Err)
    }

    /// For a request that has no stream.
    pub fn post(&self, message: &ToHelper) -> Result<()> {
        locked(&self.routes).failure.clone().map_or(Ok(()), Err)?;
        message_frame(GREETING, message).map(|frame| _ = self.outgoing.send((frame, Vec::new())))
    }

    fn route(self: &Arc<Self>, routes: &mut Routes) -> Channel {
        let ((frames, received), sent, id) =
            (mpsc::unbounded_channel(), watch::Sender::new(0), routes.next_id);
        routes.next_id += 1;
        routes.open.insert(id, Route { frames, unread: 0, sent: sent.clone() });
        let sender = Sender { connection: self.clone(), id, sent };
        let is_done = id == GREETING;
        Channel { sender, received, owed: 0, is_done, has_exited: false, is_only: false, turn: None }
    }
}

pub fn message_frame(id: u32, message: &ToHelper) -> Result<Vec<u8>> {
    frame::encode(message).map(|payload| frame::data(Kind::Message, id, &payload)).or_fail("send the request")
}

pub fn broken(cause: impl std::fmt::Display) -> Failure {
    failure!(Gone, "The helper in the sandbox is broken: {cause}. The next run starts a new one.")
}

async fn write(
    stdin: Option<Box<dyn Stdin>>,
    mut queued: mpsc::UnboundedReceiver<Outgoing>,
    routes: Arc<Mutex<Routes>>,
) {
    let Some(mut stdin) = stdin else { return };
    let mut next = queued.recv().await;
    while let Some((mut bytes, descriptors)) = next.take() {
        // Each write may cost a round trip.
        while let Ok(more) = queued.try_recv() {
            if !more.1.is_empty() || bytes.len() + more.0.len() > LARGEST_WRITE {
                next = Some(more);
                break;
            }
            bytes.extend_from_slice(&more.0);
        }
        stdin.attach(descriptors);
        let mut bytes = Bytes::from(bytes);
        while !bytes.is_empty() {
            if let Err(failure) = stdin.write(bytes.split_to(bytes.len().min(LARGEST_WRITE)), false).await {
                let mut routes = locked(&routes);
                routes.failure = Some(failure);
                return routes.open.clear();
            }
        }
        if next.is_none() {
            next = queued.recv().await;
        }
    }
    if !locked(&routes).is_finished {
        let _ = stdin.write(Bytes::new(), true).await;
    }
}

/// Always ends in a failure.
async fn read(
    mut events: BoxStream<'static, Result<Event>>,
    is_text: bool,
    routes: &Mutex<Routes>,
) -> Result<()> {
    let (mut lines, mut unread) = (Decoder::default(), BytesMut::new());
    let lost_output =
        || failure!(Unavailable, "The connection to the sandbox broke, and some of the output was lost.");
    let mut was_reattached = false;
    while let Some(event) = events.next().await {
        match event? {
            Event::Output(chunk) if is_text => {
                for line in lines.push(&chunk)? {
                    let Line::Output(chunk) = line else { return Err(broken("it sent a stray line")) };
                    unread.extend_from_slice(&chunk.bytes);
                }
            }
            Event::Output(Chunk { stream: Stream::Stdout, bytes }) => unread.extend_from_slice(&bytes),
            Event::Output(_) => {}
            Event::Reattached => was_reattached = (lines.discard_partial_line(), true).1,
            Event::Exit(_) if was_reattached => return Err(lost_output()),
            Event::Exit(_) => break,
        }
        if lines.has_gap {
            return Err(lost_output());
        }
        locked(routes).deliver(&mut unread).map_err(broken)?;
    }
    Err(failure!(
        Gone,
        "The connection to the sandbox was lost, or its helper was killed. The next run reconnects."
    ))
}

impl Routes {
    /// Takes the whole frames from the front of `unread`.
    fn deliver(&mut self, unread: &mut BytesMut) -> std::io::Result<()> {
        while let Some(header) = unread.first_chunk() {
            let Header { kind, stream, length } = Header::parse(*header)?;
            if stream >= self.next_id {
                return Err(std::io::Error::other("it answered a request that was never made"));
            }
            if unread.len() < HEADER + length {
                unread.reserve(HEADER + length - unread.len());
                break;
            }
            unread.advance(HEADER);
            let payload = unread.split_to(length).freeze();
            let Some(route) = self.open.get_mut(&stream) else { continue };
            if let (Kind::Message, ..16) = (kind, length)
                && let FromHelper::Credit(amount) = frame::decode(&payload)?
            {
                route.sent.send_modify(|sent| *sent = sent.saturating_sub(amount));
                continue;
            }
            if route.unread >= WINDOW {
                return Err(std::io::Error::other("it sent more than it was asked for"));
            }
            route.unread += frame::cost(length);
            let _ = route.frames.send((kind, payload));
        }
        Ok(())
    }
}

/// One request's stream. Dropping it stops the request, but not a job that this has left.
pub struct Channel {
    pub sender: Sender,
    pub turn: Option<OwnedRwLockReadGuard<()>>,
    received: mpsc::UnboundedReceiver<(Kind, Bytes)>,
    owed: usize,
    is_done: bool,
    has_exited: bool,
    /// Its helper serves no other request.
    is_only: bool,
}

pub enum Incoming {
    Output(Piece),
    Message(FromHelper),
}

#[derive(Clone)]
pub struct Sender {
    pub connection: Arc<Connection>,
    pub id: u32,
    sent: watch::Sender<usize>,
}

impl Sender {
    /// A lost connection shows in [`Channel::next`].
    pub fn frames(&self, frames: Vec<u8>, descriptors: Vec<OwnedFd>) {
        let _ = self.connection.outgoing.send((frames, descriptors));
    }

    pub fn tell(&self, message: &ToHelper) {
        self.frames(message_frame(self.id, message).unwrap_or_default(), Vec::new());
    }

    /// Waits for room in the window.
    pub async fn data(&self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE) {
            let _ = self.sent.subscribe().wait_for(|sent| *sent < WINDOW).await;
            self.sent.send_modify(|sent| *sent += frame::cost(piece.len()));
            self.frames(frame::data(Kind::Data, self.id, piece), Vec::new());
        }
    }
}

impl Channel {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Incoming> {
        let routes = &self.sender.connection.routes;
        let received = self.received.recv().await;
        let (kind, bytes) =
            received.ok_or_else(|| locked(routes).failure.clone().unwrap_or_else(|| broken("it left")))?;
        self.owed += frame::cost(bytes.len());
        if self.owed >= WINDOW / 4 {
            locked(routes).open.entry(self.sender.id).and_modify(|route| route.unread -= self.owed);
            self.sender.tell(&ToHelper::Credit(std::mem::take(&mut self.owed)));
        }
        let stream =
            if matches!(kind, Kind::Data | Kind::StdoutCopy) { Stream::Stdout } else { Stream::Stderr };
        Ok(match kind {
            Kind::Data | Kind::Stderr => Incoming::Output(Piece::ForCaller(Chunk { stream, bytes })),
            Kind::StdoutCopy | Kind::StderrCopy => {
                Incoming::Output(Piece::Delivered(Chunk { stream, bytes }))
            }
            Kind::Message => match frame::decode(&bytes).map_err(broken)? {
                FromHelper::Skipped(0, length) => Incoming::Output(Piece::Skipped(Stream::Stdout, length)),
                FromHelper::Skipped(_, length) => Incoming::Output(Piece::Skipped(Stream::Stderr, length)),
                message => {
                    self.is_done |= matches!(message, FromHelper::Done(_));
                    self.has_exited |= matches!(message, FromHelper::Exited { .. });
                    Incoming::Message(message)
                }
            },
        })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut routes = locked(&self.sender.connection.routes);
        routes.open.remove(&self.sender.id);
        routes.is_finished |= self.is_done && self.is_only;
        if !self.is_done && !self.has_exited && !self.is_only {
            self.sender.tell(&ToHelper::Close);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Frames arrive whole however they are cut, and a changed byte causes no panic.
        #[test]
        fn frames_survive_cuts_and_damage(payloads: Vec<Vec<u8>>, cut in 1..40_usize, damage: Option<(prop::sample::Index, u8)>) {
            let (frames, mut received) = mpsc::unbounded_channel();
            let route = Route { frames, unread: 0, sent: watch::Sender::new(0) };
            let mut routes = Routes { open: [(0, route)].into(), next_id: 1, ..Routes::default() };
            let mut bytes: Vec<u8> = payloads.iter().flat_map(|payload| frame::data(Kind::Data, 0, payload)).collect();
            let damaged = damage.filter(|_| !bytes.is_empty()).map(|(index, byte)| *index.get_mut(&mut bytes) = byte);
            let mut unread = BytesMut::new();
            let result = bytes.chunks(cut).try_for_each(|piece| routes.deliver((unread.extend(piece), &mut unread).1));
            let read: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).map(|(_, payload)| payload).collect();
            prop_assert!(damaged.is_some() || (result.is_ok() && read == payloads));
        }
    }

    #[test]
    fn a_helper_that_ignores_the_window_is_cut_off() {
        let route = Route { frames: mpsc::unbounded_channel().0, unread: 0, sent: watch::Sender::new(0) };
        let mut routes = Routes { open: [(0, route)].into(), next_id: 1, ..Routes::default() };
        assert!(routes.deliver(&mut frame::data(Kind::Data, 0, &[]).repeat(WINDOW / 50)[..].into()).is_err());
    }
}
