//! A sandbox's servers, on this machine's loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::inside::Inside;
use super::stream::{relay, reset};
use crate::helper::message::Listener;
use crate::helper::sockets::reachable;
use crate::ids::SandboxId;
use crate::protocol::PortRow;

const MOST_PORTS: usize = 64;
const MOST_VISITORS: usize = 2048;
const BACKLOG: u32 = 4096;
/// Programs here send credentials to whatever answers on these: databases, queues, engines, debuggers, proxies, secret
/// stores and model servers. A sandbox could pose as one, so it gets another number, as it does for those below 1024.
const TRUSTED: [u16; 31] = [
    1080, 1234, 1433, 1521, 2345, 2375, 2376, 2379, 3128, 3306, 4222, 5005, 5037, 5432, 5672, 5678, 6379,
    6443, 7890, 8118, 8200, 8500, 9042, 9092, 9200, 9222, 9229, 11211, 11434, 26257, 27017,
];

#[derive(Clone)]
pub struct Published {
    pub port: u16,
    pub host_port: u16,
    /// False where the sandbox's loopback is this machine's own.
    pub is_forwarded: bool,
    pub run: Option<String>,
    is_news: Arc<AtomicBool>,
}

impl Published {
    pub fn row(&self, backend: &str, sandbox_id: SandboxId, project: Option<PathBuf>) -> PortRow {
        let (port, host_port, url) =
            (self.port, self.host_port, format!("http://localhost:{}", self.host_port));
        // The id comes from inside.
        let run =
            self.run.clone().filter(|id| id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        PortRow {
            backend: backend.into(),
            sandbox_id,
            project,
            port,
            host_port,
            url,
            run_id: run.map(Into::into),
        }
    }

    /// True the first time.
    pub fn take_news(&self) -> bool {
        self.is_news.swap(false, Ordering::Relaxed)
    }
}

struct Forward {
    published: Published,
    inside: SocketAddr,
    _listening: DropGuard,
}

#[derive(Default)]
pub struct Ports {
    open: BTreeMap<u16, Forward>,
    /// With those for which there was no room.
    listened: BTreeSet<u16>,
    /// The other number that a port had, which a restarted server gets again.
    moved: BTreeMap<u16, u16>,
}

/// Where visitors are taken, and until when.
pub struct Entrance<'a> {
    pub inside: &'a Arc<dyn Inside>,
    pub shares_our_network: bool,
    pub closed: &'a CancellationToken,
}

impl Ports {
    pub fn list(&self) -> Vec<Published> {
        self.open.values().map(|forward| forward.published.clone()).collect()
    }

    pub fn listens_on(&self, port: u16) -> bool {
        self.listened.contains(&port)
    }

    /// Inside, or on this machine.
    pub fn takes(&self, port: u16) -> bool {
        self.listens_on(port) || self.open.values().any(|forward| forward.published.host_port == port)
    }

    /// Gives those that are new, and whether anything has changed.
    pub fn update(
        &mut self,
        mut listeners: Vec<Listener>,
        entrance: &Entrance<'_>,
    ) -> (Vec<Published>, bool) {
        listeners.sort_by_key(|it| {
            (it.address.port(), it.address.is_ipv6(), !reachable(it.address).ip().is_loopback())
        });
        listeners.dedup_by_key(|listener| listener.address.port());
        self.listened = listeners.iter().map(|listener| listener.address.port()).collect();
        let (before, mut new) = (self.open.len(), Vec::new());
        self.open.retain(|_, forward| listeners.iter().any(|it| reachable(it.address) == forward.inside));
        let has_closed = self.open.len() < before;
        for Listener { address, run } in listeners {
            if !self.open.contains_key(&address.port())
                && self.open.len() < MOST_PORTS
                && let Ok(forward) = self.forward(reachable(address), run, entrance)
            {
                new.push(forward.published.clone());
                self.open.insert(address.port(), forward);
            }
        }
        let has_changed = has_closed || !new.is_empty();
        (new, has_changed)
    }

    fn forward(
        &mut self,
        inside: SocketAddr,
        run: Option<String>,
        entrance: &Entrance<'_>,
    ) -> io::Result<Forward> {
        let (port, listening) = (inside.port(), entrance.closed.child_token());
        let is_here = entrance.shares_our_network && LOOPBACKS.contains(&inside.ip());
        let mut published =
            Published { port, host_port: port, is_forwarded: !is_here, run, is_news: Arc::new(true.into()) };
        if !is_here {
            let own = Some(port).filter(|port| *port >= 1024 && !TRUSTED.contains(port));
            let mut wanted = own.into_iter().chain(self.moved.get(&port).copied()).chain([0; 3]);
            let (host_port, listeners) =
                wanted.find_map(|port| listen(port).ok()).ok_or(io::ErrorKind::AddrInUse)?;
            published.host_port = host_port;
            self.moved.extend(
                (host_port != port && self.moved.len() < 4 * MOST_PORTS).then_some((port, host_port)),
            );
            for listener in listeners {
                let admitting = admit(listener, entrance.inside.clone(), inside, entrance.closed.clone());
                tokio::spawn(listening.clone().run_until_cancelled_owned(admitting));
            }
        }
        Ok(Forward { published, inside, _listening: listening.drop_guard() })
    }
}

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// On both, or `localhost` could lead to another program.
fn listen(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let on = |address: IpAddr, port| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Elsewhere it would take the port from a program that listens on every address.
        socket.set_reuseaddr(cfg!(target_os = "linux"))?;
        socket.bind((address, port).into()).and_then(|()| socket.listen(BACKLOG))
    };
    let first = on(LOOPBACKS[0], port)?;
    let port = first.local_addr()?.port();
    match on(LOOPBACKS[1], port) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        second => Ok((port, [first].into_iter().chain(second).collect())),
    }
}

/// A visitor stays after its server has stopped listening, until `closed`.
async fn admit(listener: TcpListener, inside: Arc<dyn Inside>, to: SocketAddr, closed: CancellationToken) {
    let visitors = TaskTracker::new();
    loop {
        let Ok((visitor, _)) = listener.accept().await else {
            // Too many files are open.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if visitors.len() >= MOST_VISITORS {
            continue;
        }
        let (_, inside) = (visitor.set_nodelay(true), inside.clone());
        visitors.spawn(closed.clone().run_until_cancelled_owned(async move {
            match inside.connect(to).await {
                Ok(server) => relay(Either::Left(visitor), server).await,
                Err(_) => reset(Either::Left(visitor)),
            }
        }));
    }
}
