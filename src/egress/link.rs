//! An open way into a sandbox's network: it hands each connection to a passage, and publishes each server.

use std::cell::LazyCell;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::Client;
use super::dial::Resolver;
use super::inside::{Arrival, Inside, Observer};
use super::passage::Passage;
use super::ports::{Entrance, Ports, Published};
use super::requester::{Deciding, Requester};
use super::runs::{Run, Runs};
use super::stream::{relay, reset};
use super::vault::Vault;
use crate::helper::capture::PORT;
use crate::helper::message::{Aim, Listener};
use crate::helper::sockets::{Sockets, reachable};
use crate::provider_api::{Destination, Host};
use crate::state::locked;

const MOST_CONNECTIONS: usize = 4096;
const MOST_DIVERTED: usize = 200;
const LOOK_PERIOD: Duration = Duration::from_millis(200);

/// What outlasts a link.
#[derive(Default)]
pub struct Lasting {
    pub vault: Vault,
    pub runs: Runs,
    resolver: Resolver,
}

/// How a link has turned out.
pub struct Way {
    pub inside: Arc<dyn Inside>,
    /// If not, it only serves ports.
    pub is_relay: bool,
    /// Where programs must be sent, if their connections are not captured.
    pub proxy: Option<String>,
    pub shares_our_network: bool,
}

pub struct Link {
    pub way: Way,
    pub closed: CancellationToken,
    lasting: Arc<Lasting>,
    ports: Mutex<Ports>,
    ports_changed: Arc<dyn Fn() + Send + Sync>,
    connections: TaskTracker,
}

impl Link {
    pub fn new(way: Way, lasting: Arc<Lasting>, ports_changed: Arc<dyn Fn() + Send + Sync>) -> Arc<Self> {
        let (closed, ports, connections) = Default::default();
        Arc::new(Self { way, closed, lasting, ports, ports_changed, connections })
    }

    pub fn ports(&self) -> Vec<Published> {
        locked(&self.ports).list()
    }

    /// Until it is closed or lost.
    pub async fn keep(self: Arc<Self>) {
        tokio::select! {
            () = self.closed.cancelled() => {}
            () = self.way.inside.watch(&self) => {}
            () = self.look_often(), if self.way.inside.is_direct() => {}
        }
        self.closed.cancel();
        if !std::mem::take(&mut *locked(&self.ports)).list().is_empty() {
            (self.ports_changed)();
        }
    }

    async fn look_often(self: &Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_PERIOD).await;
            let is_idle = self.lasting.runs.count() == 0;
            self.way.inside.catch_up(self, true).await;
            self.divert();
            if is_idle {
                self.lasting.runs.has_grown.notified().await;
            }
        }
    }

    /// Lets `localhost` lead to this machine's services too, where the sandbox has none of its own on that port.
    pub fn divert(&self) {
        let runs = self.lasting.runs.all();
        if !self.way.inside.is_direct() || runs.is_empty() {
            return;
        }
        let of_this_machine = LazyCell::new(|| {
            let listeners = Sockets::here().listeners().into_iter().map(|(address, _)| reachable(address));
            let local = listeners.filter(|address| Host::from(address.ip()) == Host::localhost());
            local.map(|address| address.port()).collect::<Vec<_>>()
        });
        let reachable = |run: &Run| run.requester.reachable_ports(&|| of_this_machine.clone());
        let mut wanted: Vec<_> = runs.iter().flat_map(reachable).collect();
        // Held, so that an older list cannot replace a newer.
        let ports = locked(&self.ports);
        wanted.retain(|port| *port != PORT && !ports.takes(*port));
        wanted.sort_unstable();
        wanted.dedup();
        wanted.truncate(MOST_DIVERTED);
        self.way.inside.divert(wanted);
    }

    async fn serve(
        self: Arc<Self>,
        Arrival { stream, aim, .. }: Arrival,
        requester: Arc<dyn Requester>,
        deciding: Deciding,
    ) {
        let inside = &self.way.inside;
        let to = match aim {
            Aim::Address(to) if to.ip() == Ipv4Addr::LOCALHOST && inside.is_direct() => {
                // The sandbox may have started a server there since the port was diverted.
                inside.catch_up(&self, true).await;
                if locked(&self.ports).listens_on(to.port()) {
                    drop(deciding);
                    self.divert();
                    return match inside.connect(to).await {
                        Ok(server) => relay(stream, server).await,
                        Err(_) => reset(stream),
                    };
                }
                Some(Destination { host: Host::localhost(), port: to.port() })
            }
            Aim::Address(to) => Some(Destination { host: to.ip().into(), port: to.port() }),
            Aim::Name(name, port) if let Some(host) = Host::parse(&name) => Some(Destination { host, port }),
            Aim::Name(..) | Aim::Forgotten => return reset(stream),
            Aim::Proxy => None,
        };
        let (client, Lasting { resolver, vault, .. }) = (Client::new(stream), &*self.lasting);
        match requester.terms() {
            Ok(terms) => {
                Passage { requester: &*requester, resolver, vault, terms, client }
                    .see_through(to, deciding)
                    .await
            }
            Err(failure) => {
                to.iter().for_each(|to| drop(requester.refuse(to, failure.message.clone())));
                drop(deciding);
                client.turn_away("The settings cannot be used.").await;
            }
        }
    }
}

impl Observer for Arc<Link> {
    fn has_several_runs(&self) -> bool {
        self.lasting.runs.count() > 1
    }

    fn arrived(&self, arrival: Arrival) {
        // With no run in the sandbox, nobody stands behind it.
        match self.lasting.runs.likeliest(arrival.run.as_deref()).filter(|_| self.way.is_relay) {
            Some(Run { requester, undecided }) if self.connections.len() < MOST_CONNECTIONS => {
                let serving =
                    self.clone().serve(arrival, requester, Deciding(vec![Box::new(undecided.token())]));
                self.connections.spawn(self.closed.clone().run_until_cancelled_owned(serving));
            }
            _ => reset(arrival.stream),
        }
    }

    fn listening(&self, mut listeners: Vec<Listener>) {
        let (runs, Way { inside, shares_our_network, .. }) = (&self.lasting.runs, &self.way);
        // Other daemons' runs listen there too.
        listeners.retain(|listener| !shares_our_network || runs.named(listener.run.as_deref()).is_some());
        let entrance = Entrance { inside, shares_our_network: *shares_our_network, closed: &self.closed };
        let (new, has_changed) = locked(&self.ports).update(listeners, &entrance);
        for port in &new {
            runs.likeliest(port.run.as_deref()).inspect(|run| run.requester.serves(port));
        }
        if has_changed {
            (self.ports_changed)();
        }
    }
}
