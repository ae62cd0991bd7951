//! One connection: greets, reads its request, and carries what follows to and from the engine.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::{Departure, agents, lineage};
use crate::engine::{Call, Engine, Inbox, Outbox, Outgoing};
use crate::failure::{Result, bail, failure};
use crate::helper::channel::WithDescriptors;
use crate::protocol::frame::{self, Kind, Reader};
use crate::protocol::{self, Action, Caller, Followup, Hello, Reply, Request};

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
/// How often a caller whose input is not being read is checked for having left.
const HANGUP_CHECK: Duration = Duration::from_millis(250);
/// Room for a burst of output, so that a fast stream is not paced by wake-ups.
const SEND_BUFFER: usize = 4 << 20;

type Departures = mpsc::UnboundedSender<Departure>;

/// Every path out of here tells the peer why, if it is still there to hear.
pub async fn serve(stream: UnixStream, engine: Arc<Engine>, departures: Departures) {
    let peer = stream.peer_cred();
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER);
    let (reader, mut writer) = stream.into_split();
    let hello = Hello {
        protocol: protocol::VERSION,
        release: protocol::RELEASE.into(),
        pid: std::process::id(),
        idle_limits: engine.is_idle().then(|| engine.limits.clone()),
    };
    if send(&mut writer, &hello).await.is_err() {
        return;
    }
    let conversation = async {
        let peer = peer.ok().filter(|peer| peer.uid() == rustix::process::geteuid().as_raw());
        let peer = peer.ok_or_else(|| failure!("This daemon is another user's. Use your own HOME."))?;
        converse(reader, &mut writer, &engine, &departures, peer.pid()).await
    };
    let result = std::panic::AssertUnwindSafe(conversation).catch_unwind().await.unwrap_or_else(|_| {
        Err(failure!("The daemon met a fault of its own. Please report it, with the daemon's log."))
    });
    let _ = send(&mut writer, &result.map_or_else(Reply::Failed, Reply::Done)).await;
    crate::memory::note_work_ended();
}

async fn send(writer: &mut OwnedWriteHalf, message: &impl serde::Serialize) -> io::Result<()> {
    writer.write_all(&frame::encode(message)?).await
}

async fn converse(
    reader: OwnedReadHalf,
    writer: &mut OwnedWriteHalf,
    engine: &Arc<Engine>,
    departures: &Departures,
    peer: Option<i32>,
) -> Result<Value> {
    let descends_from_us = lineage::descends_from_us(peer);
    let opening = async {
        // Descriptors come with the first byte, and a plain read would close them.
        let (socket, mut start) = (reader.as_ref(), vec![0; 8 << 10]);
        let mut source = WithDescriptors(socket, Vec::new());
        let length = socket.async_io(Interest::READABLE, || source.read(&mut start)).await?;
        let own_streams = source.1;
        let mut reader = Reader::new(reader, &start[..length]);
        io::Result::Ok((reader.next().await?, reader, own_streams))
    };
    let Ok(Ok((Some((Kind::Message, payload)), reader, own_streams))) =
        timeout(REQUEST_DEADLINE, opening).await
    else {
        bail!("That was not a hermes-sandbox request.");
    };
    let depart = async |kind: fn(oneshot::Sender<()>) -> Departure| {
        let (done, departed) = oneshot::channel();
        let _ = departures.send(kind(done));
        departed.await.is_ok()
    };
    if let Ok(asked @ (Followup::Retire | Followup::RetireIfIdle)) = frame::decode(&payload) {
        if asked == Followup::Retire {
            depart(Departure::Retire).await;
        } else if !depart(Departure::RetireIfIdle).await {
            bail!("The daemon is in use.");
        }
        return Ok(engine.retire().await);
    }
    let Request { mut caller, action } = read_request(&payload)?;
    drop(payload);
    if let Action::Stop = action {
        engine.adopt_for(&caller.env).await;
        engine.close_sessions();
        depart(Departure::Stop).await;
    }

    let (outbox, mut outgoing) = Outbox::channel();
    let agent = find_agent(&mut caller, &action, peer, engine);
    let call = Arc::new(Call::new(caller, descends_from_us, agent, outbox));
    let (inbox, listening) = listen(reader, own_streams, engine, &call);
    let serving = async {
        let result = tokio::select! {
            result = engine.serve(&call, action, inbox) => result,
            never = listening => never,
        };
        call.outbox.close();
        result
    };
    let writing = async {
        let mut is_there = true;
        while let Some((Some(item), _room)) = outgoing.recv().await {
            if is_there && let Err(error) = write(writer, item).await {
                if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
                    tracing::warn!("Could not pass output on, and dropped its caller: {error}");
                }
                is_there = false;
                call.stop.cancel();
                // Anything more would be read as the rest of a frame that was cut short.
                let _ = writer.shutdown().await;
            }
        }
    };
    tokio::join!(serving, writing).0
}

/// What shows that an agent is using a command that is meant for people.
fn find_agent(caller: &mut Caller, action: &Action, peer: Option<i32>, engine: &Engine) -> Option<String> {
    // Our MCP server and bridge say what they are, and their prompts go to the person.
    if caller.is_agent {
        return None;
    }
    let is_limited = engine.limits_agents_backends();
    // The walk is spared where nothing depends on it.
    let is_about_changes = matches!(action, Action::Diff { .. } | Action::Undo(_) | Action::Forget { .. });
    let may_decide = caller.can_ask
        || is_about_changes
        || matches!(action, Action::Decide { .. } | Action::Watch { as_approver: true, .. });
    let sign =
        agents::marked(&caller.env).or_else(|| (may_decide || is_limited).then(|| agents::above(peer))?)?;
    caller.is_agent = is_limited;
    Some(sign)
}

async fn write(writer: &mut OwnedWriteHalf, item: Outgoing) -> io::Result<()> {
    match item {
        Outgoing::Reply(reply) => send(writer, &reply).await,
        Outgoing::Output(chunk) => frame::write(writer, Kind::Output(chunk.stream), &chunk.bytes).await,
    }
}

fn read_request(payload: &[u8]) -> Result<Request> {
    // The parser's own message could quote a secret from the caller's environment.
    Request::deserialize(&mut serde_json::Deserializer::from_slice(payload)).map_err(|_| {
        failure!(
            "The daemon could not read that request. After an upgrade, restart the program that made it."
        )
    })
}

/// The engine's end of what the caller sends next, and the never-ending task that feeds it.
fn listen<'a>(
    mut reader: Reader<OwnedReadHalf>,
    own_streams: Vec<OwnedFd>,
    engine: &'a Engine,
    call: &'a Call,
) -> (Inbox, impl Future<Output = Result<Value>> + 'a) {
    let (input, input_receiver) = mpsc::channel(4);
    let (size, size_receiver) = watch::channel(None);
    let (finished, finished_receiver) = mpsc::channel(1);
    let listening = async move {
        let mut input = Some(input);
        while let Ok(Some((kind, payload))) = reader.next().await {
            match (kind, &input) {
                (Kind::Input, Some(input)) if !forward(input, payload.clone(), reader.source()).await => {
                    break;
                }
                (Kind::Message, _) => match frame::decode(&payload) {
                    Ok(Followup::Interrupt) => call.stop.cancel(),
                    Ok(Followup::InputEnd) => input = None,
                    Ok(Followup::Resize(wanted)) => drop(size.send_replace(Some(wanted))),
                    Ok(Followup::Decide(approval, decision)) => engine.decide_own(call, &approval, decision),
                    Ok(Followup::CannotAsk) => engine.withdraw_prompt(call),
                    Ok(Followup::Finished(outcome)) => drop(finished.try_send(*outcome)),
                    Ok(Followup::Retire | Followup::RetireIfIdle) | Err(_) => break,
                },
                _ => {}
            }
        }
        // The input stays open, so that a command never takes a lost caller for the end of its data.
        call.stop.cancel();
        std::future::pending().await
    };
    let inbox =
        Inbox { input: input_receiver, size: size_receiver, finished: finished_receiver, own_streams };
    (inbox, listening)
}

/// Waits until the command takes the input or no longer wants any. False if the caller leaves first.
async fn forward(input: &mpsc::Sender<Bytes>, bytes: Bytes, socket: &OwnedReadHalf) -> bool {
    loop {
        if let Ok(room) = timeout(HANGUP_CHECK, input.reserve()).await {
            let _ = room.map(|room| room.send(bytes));
            return true;
        }
        let mut watched = [PollFd::new(socket.as_ref(), PollFlags::IN)];
        if poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
        {
            return false;
        }
    }
}
