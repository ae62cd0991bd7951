//! The daemon: one for each user, Hermes home and host. It starts on demand and exits when it holds nothing.

mod agents;
mod connection;
mod lineage;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing_subscriber::prelude::*;

use crate::engine::Engine;
use crate::failure::{OrFail, Result, bail, failed_to};
use crate::protocol::READY;
use crate::state::{StateDirs, create_private_directory};

/// How often it looks whether it is still needed.
const LINGER: Duration = Duration::from_secs(20);
/// How long the last daemon may take to stop its sandboxes and let go of the lock.
const SUCCESSION_DEADLINE: Duration = Duration::from_secs(60);
/// How long callers have to read their last replies after a stop.
const PARTING_DEADLINE: Duration = Duration::from_secs(10);

/// A connection's request that the daemon stop listening, and where to say that it has.
enum Departure {
    Stop(tokio::sync::oneshot::Sender<()>),
    Retire(tokio::sync::oneshot::Sender<()>),
    RetireIfIdle(tokio::sync::oneshot::Sender<()>),
}

/// Runs the daemon in this process. Its starter gives it handed-over sessions on stdin, and reads one line.
pub fn serve(home: &Path) -> Result<()> {
    detach();
    // Only our own events: a library's could quote a secret.
    let ours =
        tracing_subscriber::filter::filter_fn(|event| event.target().starts_with(env!("CARGO_CRATE_NAME")));
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::WARN);
    log.finish().with(ours).init();
    let mut sessions = Vec::new();
    let _ = std::io::stdin().read_to_end(&mut sessions);
    let sessions = serde_json::from_slice(&sessions).unwrap_or_default();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.or_fail("start the daemon")?;
    let served = runtime.block_on(async {
        let places = Arc::new(StateDirs::locate(home)?);
        let socket = Socket::take(&places).await;
        let report = socket.as_ref().map_or_else(|failure| failure.message.as_str(), |_| READY);
        let engine = Engine::new(home, places.clone(), sessions);
        let _ = writeln!(std::io::stdout(), "{report}");
        tokio::spawn(listen(socket?, engine)).await.or_fail("keep the daemon running")?
    });
    runtime.shutdown_background();
    served
}

/// Leaves behind the starter's terminal, descriptors, mask and soft limits, so that none of them shapes a run.
fn detach() {
    let _ = rustix::process::setsid();
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in
        inherited.into_iter().filter(|fd| *fd > 2 && fs::metadata(format!("/dev/fd/{fd}")).is_ok())
    {
        #[allow(unsafe_code, reason = "a pipe left open here would keep the starter's own reader waiting")]
        // SAFETY: it is open, no thread has started, and nothing in this process owns a descriptor yet.
        unsafe {
            rustix::io::close(descriptor);
        }
    }
    for resource in [Resource::As, Resource::Cpu, Resource::Data, Resource::Fsize, Resource::Nproc] {
        let maximum = rustix::process::getrlimit(resource).maximum;
        let _ = rustix::process::setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(1 << 16)));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
}

/// The lock and the socket: what makes this process the daemon.
struct Socket {
    places: Arc<StateDirs>,
    listener: UnixListener,
    socket_inode: u64,
    _lock: File,
}

impl Socket {
    async fn take(places: &Arc<StateDirs>) -> Result<Self> {
        create_private_directory(&places.host)?;
        let path = places.host.join("daemon.lock");
        let lock = File::options().create(true).append(true).open(&path);
        let lock = lock.map_err(failed_to("open", &path))?;
        let began = Instant::now();
        while lock.try_lock().is_err() {
            if began.elapsed() > SUCCESSION_DEADLINE {
                let path = path.display();
                bail!("A daemon that does not answer holds {path}. End it and try again.");
            }
            sleep(Duration::from_millis(20)).await;
        }
        let (listener, socket_inode) = bind(&places.socket)?;
        Ok(Self { places: places.clone(), listener, socket_inode, _lock: lock })
    }

    fn has_socket(&self) -> bool {
        fs::metadata(&self.places.socket).is_ok_and(|status| status.ino() == self.socket_inode)
    }

    fn close_socket(&self) {
        if self.has_socket() {
            let _ = fs::remove_file(&self.places.socket);
        }
    }
}

fn bind(socket: &Path) -> Result<(UnixListener, u64)> {
    create_private_directory(socket.parent().unwrap_or(socket))?;
    // We hold the lock, so a socket that is there is a dead daemon's.
    let _ = fs::remove_file(socket);
    let bound = UnixListener::bind(socket).and_then(|listener| Ok((listener, fs::metadata(socket)?.ino())));
    bound.map_err(failed_to("listen on", socket))
}

async fn listen(socket: Socket, engine: Arc<Engine>) -> Result<()> {
    let listen_for = |kind| signal(kind).or_fail("listen for signals");
    let (mut terminate, mut interrupt) =
        (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    // Handling a signal also gives runs its default action, where our starter had it ignored.
    let _handled = (listen_for(SignalKind::hangup())?, listen_for(SignalKind::quit())?);
    lineage::adopt_orphans();
    tokio::spawn(crate::memory::release_after_work());
    let (departures, mut departure) = mpsc::unbounded_channel();
    let connections = TaskTracker::new();
    let departure = loop {
        tokio::select! {
            accepted = socket.listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(connection::serve(stream, engine.clone(), departures.clone()))),
                Err(error) => {
                    tracing::warn!("Could not accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            },
            departure = departure.recv() => match departure {
                // Decided here, where no other connection can be accepted meanwhile.
                Some(Departure::RetireIfIdle(_)) if connections.len() > 1 || !engine.is_idle() => {}
                departure => break departure,
            },
            _ = terminate.recv() => break None,
            _ = interrupt.recv() => break None,
            () = sleep(LINGER) => if !socket.has_socket() || connections.is_empty() && engine.has_nothing_to_hold() {
                break None;
            },
        }
    };
    socket.close_socket();
    connections.close();
    let Socket { listener, _lock: lock, .. } = socket;
    drop(listener);
    if let Some(Departure::Retire(done) | Departure::RetireIfIdle(done)) = departure {
        drop(lock);
        let _ = done.send(());
        connections.wait().await;
        return Ok(());
    }
    engine.shut_down().await;
    drop(lock);
    if let Some(Departure::Stop(done)) = departure {
        let _ = done.send(());
    }
    let _ = timeout(PARTING_DEADLINE, connections.wait()).await;
    Ok(())
}
