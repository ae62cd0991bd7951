//! Gets the helper into a sandbox and starts it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::executor::embedded::HELPERS;
use crate::failure::{Result, failure};
use crate::helper::message::REQUEST_VARIABLE;
use crate::helper::{BUILD, SERVE};
use crate::ids::random_hex;
use crate::provider_api::{Chunk, Context, Event, Input, Launch, Process, Sandbox, Stream, Transport};
use crate::text::{compact_script, visible};

/// A login on a busy cluster can take this long.
pub const START_DEADLINE: Duration = Duration::from_secs(40);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(300);
const MOST_NOISE: usize = 1 << 20;

pub struct Start<'a> {
    /// Upload it again, whatever the sandbox has.
    pub is_fresh: bool,
    /// For [`Transport::Api`]: frames that travel with the launch.
    pub first_frames: &'a [u8],
    pub timeout: Option<Duration>,
}

pub enum NotStarted {
    /// The sandbox says that it cannot run there.
    Unable(String),
    /// Something else answered, or nothing did.
    Broken(String),
}

/// The process's events begin with the helper's first frame.
pub async fn start(
    sandbox: &dyn Sandbox,
    context: &Context,
    start: Start<'_>,
) -> Result<Result<Process, NotStarted>> {
    let marker = random_hex(8);
    let mut launch =
        Launch { may_linger: true, ..Launch::new(&[SERVE, &marker], Input::Open, start.timeout) };
    if sandbox.transport() != Transport::Host {
        let script = compact_script(include_str!("../../../assets/start-helper.sh"));
        let words = ["/bin/sh", "-c", &script, "sh", &marker, BUILD, if start.is_fresh { "1" } else { "" }];
        let built = HELPERS.iter().filter(|(.., program)| !program.is_empty());
        let offers =
            built.map(|(architecture, digest, program)| format!("{architecture}:{digest}:{}", program.len()));
        launch.argv = words.map(String::from).into_iter().chain(offers).collect();
    }
    if sandbox.transport() == Transport::Api {
        launch.env.insert(REQUEST_VARIABLE.into(), BASE64_STANDARD.encode(start.first_frames));
    }
    let mut process = sandbox.launch(context, launch).await?;

    let (mut unread, mut noise, mut uploads) = (BytesMut::new(), Vec::new(), 0);
    let mut deadline = Instant::now() + START_DEADLINE;
    while noise.len() + unread.len() < MOST_NOISE {
        let Some(end) = memchr::memchr(b'\n', &unread) else {
            let Ok(event) = timeout_at(deadline, process.events.next()).await else { break };
            match event.transpose()? {
                Some(Event::Output(Chunk { stream: Stream::Stdout, bytes })) => {
                    unread.extend_from_slice(&bytes)
                }
                Some(Event::Output(Chunk { bytes, .. })) => noise.extend_from_slice(&bytes),
                Some(Event::Reattached) => {}
                Some(Event::Exit(_)) | None => break,
            }
            continue;
        };
        let line = String::from_utf8_lossy(&unread.split_to(end + 1)).into_owned();
        match line.strip_prefix(&marker).and_then(|said| said.trim().split_once(' ')) {
            Some(("ready", BUILD)) => {
                let rest = Ok(Event::Output(Chunk { stream: Stream::Stdout, bytes: unread.freeze() }));
                let events = stream::iter([rest]).chain(process.events).boxed();
                return Ok(Ok(Process { events, ..process }));
            }
            Some(("unable", reason)) => {
                return Ok(Err(NotStarted::Unable(format!("{:.200}", visible(reason)))));
            }
            Some(("upload", wanted)) if uploads < 8 => {
                (uploads, deadline) = (uploads + 1, Instant::now() + UPLOAD_DEADLINE);
                let program =
                    HELPERS.iter().find(|(name, ..)| *name == wanted).map_or(&[][..], |helper| helper.2);
                for piece in program.chunks(512 << 10) {
                    let Some(stdin) = &mut process.stdin else { break };
                    let written = timeout_at(deadline, stdin.write(Bytes::from_static(piece), false)).await;
                    written.map_err(|_| {
                        failure!(Unavailable, "The sandbox takes no input. Check your network.")
                    })??;
                }
            }
            _ => noise.extend_from_slice(line.as_bytes()),
        }
    }
    let said = String::from_utf8_lossy(&noise);
    let last = visible(said.trim().lines().last().unwrap_or("no answer"));
    Ok(Err(NotStarted::Broken(format!("it did not start ({last:.200})"))))
}
