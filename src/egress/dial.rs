//! Looks names up with the system's resolver, so that VPNs and split DNS work, and connects.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::provider_api::Host;
use crate::state::locked;

/// Long enough for a burst of connections to share one look-up.
const FRESH: Duration = Duration::from_secs(5);
/// How long an address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(30);

type LookUp = Shared<BoxFuture<'static, Vec<IpAddr>>>;

#[derive(Default)]
pub struct Resolver(Mutex<HashMap<String, (Instant, LookUp)>>);

impl Resolver {
    /// Empty for a name that does not resolve.
    pub async fn addresses(&self, host: &Host) -> Vec<IpAddr> {
        let name = match host {
            Host::Address(address) => return vec![*address],
            _ if *host == Host::localhost() => {
                return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            }
            Host::Name(name) => name.clone(),
        };
        let look_up = {
            let mut recent = locked(&self.0);
            let is_failed = |look_up: &LookUp| look_up.peek().is_some_and(Vec::is_empty);
            recent.retain(|_, (began, look_up)| began.elapsed() < FRESH && !is_failed(look_up));
            let key = name.clone();
            let resolving = async move {
                let found = tokio::net::lookup_host((name, 0)).await.into_iter().flatten();
                found.map(|found| found.ip().to_canonical()).collect()
            };
            recent.entry(key).or_insert_with(|| (Instant::now(), resolving.boxed().shared())).1.clone()
        };
        look_up.await
    }
}

/// To the first of the addresses that answers.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let (mut untried, mut trying) = (addresses.iter(), FuturesUnordered::new());
    let mut failure = None;
    let connecting = async {
        loop {
            trying.extend(untried.next().map(|address| TcpStream::connect((*address, port))));
            match timeout(HEAD_START, trying.next()).await {
                Ok(Some(Ok(socket))) => return socket.set_nodelay(true).map(|()| socket),
                Ok(Some(Err(error))) => drop(failure.get_or_insert(error)),
                Ok(None) => {
                    return Err(failure.take().unwrap_or(io::Error::other("its name does not resolve")));
                }
                Err(_) => {}
            }
        }
    };
    timeout(DEADLINE, connecting).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}
