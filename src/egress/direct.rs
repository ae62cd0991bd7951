//! A sandbox under our own kernel, whose sockets the daemon holds. When the daemon ends, so does its network.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::select_all;
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio_util::either::Either;

use super::inside::{Arrival, Inside, Observer};
use super::stream::Stream;
use crate::failure::{OrFail, Result, failure};
use crate::helper::capture::{self, PORT};
use crate::helper::message::{AddressRange, Listener};
use crate::helper::netlink::Netlink;
use crate::helper::sockets::{Sockets, owners};
use crate::helper::station::Station;
use crate::provider_api::{Descriptors, Sandbox};
use crate::state::locked;

pub struct Direct {
    sandbox: Arc<dyn Sandbox>,
    /// Held while connections are handed on, so that catching up waits for that.
    ends: Mutex<(Station, Sockets)>,
    readiness: Vec<UdpSocket>,
    /// Its `/proc`.
    processes: OwnedFd,
    /// With the ports that are diverted. Absent where the kernel cannot capture.
    filter: Option<Mutex<(Netlink, Vec<u16>)>>,
    /// By inode.
    listeners_runs: Mutex<HashMap<u64, Option<String>>>,
}

impl Direct {
    pub async fn open(sandbox: Arc<dyn Sandbox>, range: AddressRange) -> Result<Self> {
        let filter = sandbox.descriptors(Descriptors::Capture).await.ok().and_then(|mut lent| lent.pop());
        let mut lent = sandbox.descriptors(Descriptors::Station).await?.into_iter();
        let (table, processes) =
            lent.next().zip(lent.next()).ok_or_else(|| failure!("too many files are open"))?;
        let station = Station::new(lent.collect(), range);
        // Tokio only watches them, for which one kind of socket does as well as another.
        let watched = |end: BorrowedFd<'_>| UdpSocket::from_std(end.try_clone_to_owned()?.into());
        let readiness = station.descriptors().into_iter().map(watched).collect::<io::Result<_>>();
        Ok(Self {
            sandbox,
            readiness: readiness.or_fail("watch its sockets")?,
            ends: Mutex::new((station, Sockets(Some(Netlink(table))))),
            processes,
            filter: filter.map(|filter| Mutex::new((Netlink(filter), Vec::new()))),
            listeners_runs: Mutex::default(),
        })
    }

    pub fn is_captured(&self) -> bool {
        self.filter.is_some()
    }

    fn processes(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.processes.as_raw_fd()).into()
    }

    /// True if there may be more.
    fn hand_on(&self, observer: &dyn Observer) -> bool {
        let (station, sockets) = &mut *locked(&self.ends);
        let processes = observer.has_several_runs().then(|| self.processes());
        let (arrivals, has_more) = station.take(processes.as_deref().map(|processes| (sockets, processes)));
        for arrival in arrivals {
            if let Ok(socket) = TcpStream::from_std(arrival.stream) {
                observer.arrived(Arrival {
                    stream: Either::Left(socket),
                    aim: arrival.aim,
                    run: arrival.run,
                });
            }
        }
        has_more
    }

    fn listeners(&self) -> Vec<Listener> {
        let mut found = locked(&self.ends).1.listeners();
        found.retain(|(address, _)| address.port() != PORT);
        let mut runs = locked(&self.listeners_runs);
        runs.retain(|inode, _| found.iter().any(|(_, found)| found == inode));
        let new: Vec<_> =
            found.iter().map(|(_, inode)| *inode).filter(|inode| !runs.contains_key(inode)).collect();
        if !new.is_empty() {
            runs.extend(owners(&self.processes(), &new));
        }
        let listener = |(address, inode)| Listener { address, run: runs.entry(inode).or_default().clone() };
        found.into_iter().map(listener).collect()
    }
}

#[async_trait]
impl Inside for Direct {
    async fn watch(&self, observer: &dyn Observer) {
        while !self.readiness.is_empty()
            && let (Ok(()), ready, _) =
                select_all(self.readiness.iter().map(|end| Box::pin(end.readable()))).await
        {
            // This clears its readiness, so that what arrives from now on sets it again.
            let _ = self.readiness[ready]
                .try_io(Interest::READABLE, || io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
            while self.hand_on(observer) {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn catch_up(&self, observer: &dyn Observer, with_listeners: bool) {
        self.hand_on(observer);
        if with_listeners {
            observer.listening(self.listeners());
        }
    }

    async fn connect(&self, to: SocketAddr) -> io::Result<Stream> {
        let lent = self.sandbox.descriptors(Descriptors::Socket { is_ipv6: to.is_ipv6() }).await;
        let socket = lent.ok().and_then(|mut lent| lent.pop()).ok_or(io::ErrorKind::NotConnected)?;
        let socket = TcpSocket::from_std_stream(socket.into()).connect(to).await?;
        socket.set_nodelay(true).map(|()| Either::Left(socket))
    }

    fn is_direct(&self) -> bool {
        true
    }

    fn divert(&self, ports: Vec<u16>) {
        let Some(filter) = &self.filter else { return };
        let (filter, diverted) = &mut *locked(filter);
        if *diverted != ports && capture::divert(filter, &ports).is_ok() {
            *diverted = ports;
        }
    }
}
