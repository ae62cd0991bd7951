//! One sandbox's network, as the daemon keeps it: which runs are in it, and the way in while there is one.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::carried::Carried;
use super::client::Client;
use super::dial::Resolver;
use super::direct::Direct;
use super::inside::{Arrival, Inside, Observer};
use super::passage::Passage;
use super::ports::{Entrance, Ports, Published};
use super::requester::Requester;
use super::stream::{relay, reset};
use super::vault::{Provisions, Vault};
use crate::failure::{Result, failure};
use crate::helper::capture::PORT;
use crate::helper::message::{AddressRange, Aim, Listener};
use crate::helper::sockets::{Sockets, reachable};
use crate::provider_api::{Context, Destination, Host, Network, NetworkPolicy, Sandbox};
use crate::state::locked;

const MOST_CONNECTIONS: usize = 4096;
const MOST_DIVERTED: usize = 200;
const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// A shorter run is spared the start of a helper that looks for its servers.
const BRIEF_RUN: Duration = Duration::from_millis(500);
const DECISION_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Gateway {
    vault: Vault,
    resolver: Resolver,
    /// Oldest first, each with its connections that are not decided yet.
    runs: Mutex<Vec<(Arc<dyn Requester>, TaskTracker)>>,
    link: Mutex<Option<Arc<Link>>>,
    linking: tokio::sync::Mutex<()>,
    /// Those that hold the last link's sockets.
    watchers: TaskTracker,
    has_runs: Notify,
}

/// Where a run is.
#[derive(Clone)]
pub struct Site {
    pub sandbox: Arc<dyn Sandbox>,
    pub context: Context,
    pub has_helper: bool,
    /// It has this machine's `/etc` and `/usr`.
    pub sees_system: bool,
    pub ports_changed: Arc<dyn Fn() + Send + Sync>,
}

struct Link {
    gateway: Arc<Gateway>,
    inside: Arc<dyn Inside>,
    /// If not, it only serves ports, and lasts only while there are runs.
    is_relay: bool,
    is_captured: bool,
    shares_our_network: bool,
    ports: Mutex<Ports>,
    ports_changed: Arc<dyn Fn() + Send + Sync>,
    closed: CancellationToken,
    connections: TaskTracker,
}

/// A run, and then its job, while it is in the sandbox.
pub struct Presence {
    gateway: Arc<Gateway>,
    requester: Arc<dyn Requester>,
    undecided: TaskTracker,
    _watching: Option<tokio_util::task::AbortOnDropHandle<()>>,
}

impl Gateway {
    /// Call before the run starts.
    pub async fn enter(
        self: &Arc<Self>,
        site: Site,
        policy: &NetworkPolicy,
        requester: Arc<dyn Requester>,
    ) -> Result<(Presence, Provisions)> {
        let mut provisions = self.vault.provide(&site.context.settings, policy, site.sees_system)?;
        let undecided = TaskTracker::new();
        locked(&self.runs).push((requester.clone(), undecided.clone()));
        let mut presence = Presence { gateway: self.clone(), requester, undecided, _watching: None };
        if self.link().is_some_and(|link| link.is_relay != policy.is_relayed || policy.mode == Network::Off) {
            self.close();
        }
        if policy.is_relayed {
            let (first, size) =
                (policy.addresses.addr().to_bits(), 1 << (32 - policy.addresses.prefix_len()));
            let link = match self.link() {
                Some(link) => link,
                None => {
                    Box::pin(self.open(&site, Some(AddressRange { first, size }))).await.map_err(|cause| {
                        failure!(
                            "Could not set up the sandbox's network, so nothing ran: {cause}. Try again."
                        )
                    })?
                }
            };
            provisions.needs_proxy_variables = !link.is_captured;
            link.divert();
            self.has_runs.notify_one();
        } else if policy.mode != Network::Off && site.has_helper {
            let gateway = self.clone();
            let watching = async move {
                sleep(BRIEF_RUN).await;
                // It stays for the other runs, so this one's end must not cut its start short.
                tokio::spawn(async move {
                    gateway.open(&site, None).await.is_ok().then(|| gateway.close_if_idle())
                });
            };
            presence._watching = Some(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(watching)));
        }
        Ok((presence, provisions))
    }

    /// Ends every connection and port. The next run opens the way again.
    pub fn close(&self) {
        locked(&self.link).take().inspect(|link| link.closed.cancel());
    }

    pub fn ports(&self) -> Vec<Published> {
        self.link().map(|link| locked(&link.ports).list()).unwrap_or_default()
    }

    fn link(&self) -> Option<Arc<Link>> {
        locked(&self.link).clone().filter(|link| !link.closed.is_cancelled())
    }

    fn close_if_idle(&self) {
        let runs = locked(&self.runs);
        if runs.is_empty() && self.link().is_some_and(|link| !link.is_relay) {
            self.close();
        }
    }

    async fn open(self: &Arc<Self>, site: &Site, range: Option<AddressRange>) -> Result<Arc<Link>> {
        let _linking = self.linking.lock().await;
        if let Some(link) = self.link().filter(|link| link.is_relay || range.is_none()) {
            return Ok(link);
        }
        self.close();
        self.watchers.close();
        self.watchers.wait().await;
        let (inside, is_captured, shares_our_network): (Arc<dyn Inside>, _, _) = match range {
            Some(range) if site.sandbox.lends_descriptors() => {
                let direct = Direct::open(site.sandbox.clone(), range).await?;
                let is_captured = direct.is_captured();
                (Arc::new(direct), is_captured, false)
            }
            _ => {
                let carried = Carried::open(&*site.sandbox, &site.context, range).await?;
                let Carried { is_captured, shares_our_network, .. } = carried;
                (Arc::new(carried), is_captured, shares_our_network)
            }
        };
        let is_relay = range.is_some();
        if is_relay && !is_captured {
            site.context.person.notice(
                "The kernel cannot turn this sandbox's connections to us, which takes nftables with NAT. Only programs \
                 that honour HTTPS_PROXY have a network."
                    .into(),
            );
        }
        let (ports, closed, connections) = Default::default();
        let (gateway, ports_changed) = (self.clone(), site.ports_changed.clone());
        let link = Arc::new(Link {
            gateway,
            inside,
            is_relay,
            is_captured,
            shares_our_network,
            ports,
            ports_changed,
            closed,
            connections,
        });
        *locked(&self.link) = Some(link.clone());
        self.watchers.spawn(link.clone().keep());
        Ok(link)
    }

    /// The run that this id names, or else the newest.
    fn run(&self, id: Option<&str>) -> Option<(Arc<dyn Requester>, TaskTracker)> {
        let runs = locked(&self.runs);
        runs.iter().find(|(requester, _)| Some(&**requester.run()) == id).or(runs.last()).cloned()
    }
}

impl Presence {
    /// Returns once the run has been told of every connection that it has made. Gives the sandbox's ports.
    pub async fn settle(&self, has_job: bool) -> Vec<Published> {
        let Some(link) = self.gateway.link() else { return Vec::new() };
        let with_listeners = has_job || !locked(&link.ports).list().is_empty();
        if link.is_relay || with_listeners {
            link.inside.catch_up(&link, with_listeners).await;
        }
        if !self.undecided.is_empty() {
            self.undecided.close();
            let _ = timeout(DECISION_DEADLINE, self.undecided.wait()).await;
        }
        self.gateway.ports()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        locked(&self.gateway.runs).retain(|(requester, _)| !Arc::ptr_eq(requester, &self.requester));
        self.gateway.close_if_idle();
    }
}

impl Link {
    async fn keep(self: Arc<Self>) {
        tokio::select! {
            () = self.closed.cancelled() => {}
            () = self.inside.watch(&self) => {}
            () = self.look_often(), if self.inside.is_direct() => {}
        }
        self.closed.cancel();
        locked(&self.gateway.link).take_if(|link| Arc::ptr_eq(link, &self));
        if !std::mem::take(&mut *locked(&self.ports)).list().is_empty() {
            (self.ports_changed)();
        }
    }

    async fn look_often(self: &Arc<Self>) {
        loop {
            sleep(LOOK_PERIOD).await;
            let is_idle = locked(&self.gateway.runs).is_empty();
            self.inside.catch_up(self, true).await;
            self.divert();
            if is_idle {
                self.gateway.has_runs.notified().await;
            }
        }
    }

    /// Lets `localhost` lead to this machine's services too, where the sandbox has none of its own on that port.
    fn divert(&self) {
        if !self.inside.is_direct() {
            return;
        }
        let of_this_machine = std::cell::LazyCell::new(|| {
            let listeners = Sockets::here().listeners().into_iter().map(|(address, _)| reachable(address));
            let local = listeners.filter(|address| Host::from(address.ip()) == Host::localhost());
            local.map(|address| address.port()).collect::<Vec<_>>()
        });
        let runs = locked(&self.gateway.runs).clone();
        let mut wanted: Vec<_> =
            runs.iter().flat_map(|(run, _)| run.reachable_ports(&|| of_this_machine.clone())).collect();
        let ports = locked(&self.ports);
        let ours = ports.list();
        wanted.retain(|port| *port != PORT && !ours.iter().any(|it| [it.port, it.host_port].contains(port)));
        wanted.sort_unstable();
        wanted.dedup();
        wanted.truncate(MOST_DIVERTED);
        if !runs.is_empty() {
            self.inside.divert(wanted);
        }
    }

    async fn serve(
        self: Arc<Self>,
        arrival: Arrival,
        requester: Arc<dyn Requester>,
        deciding: super::requester::Deciding,
    ) {
        let Arrival { stream, aim, .. } = arrival;
        let to = match aim {
            Aim::Address(to) if to.ip() == Ipv4Addr::LOCALHOST && self.inside.is_direct() => {
                // The sandbox may have started a server there since the port was diverted.
                self.inside.catch_up(&self, true).await;
                if locked(&self.ports).has(to.port()) {
                    drop(deciding);
                    self.divert();
                    return match self.inside.connect(to).await {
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
        let client = Client::new(stream);
        match requester.terms() {
            Ok(terms) => {
                let Gateway { resolver, vault, .. } = &*self.gateway;
                Passage { requester: &*requester, resolver, vault, terms, client }
                    .see_through(to, deciding)
                    .await;
            }
            Err(failure) => {
                to.iter().for_each(|to| drop(requester.refuse(to, failure.message.clone())));
                drop(deciding);
                client.turn_away("403 Forbidden", "The settings cannot be used.").await;
            }
        }
    }
}

impl Observer for Arc<Link> {
    fn has_several_runs(&self) -> bool {
        locked(&self.gateway.runs).len() > 1
    }

    fn arrived(&self, arrival: Arrival) {
        // With no run in the sandbox, nobody stands behind it.
        match self.gateway.run(arrival.run.as_deref()).filter(|_| self.is_relay) {
            Some((requester, undecided)) if self.connections.len() < MOST_CONNECTIONS => {
                let serving = self.clone().serve(arrival, requester, Some(undecided.token()));
                self.connections.spawn(self.closed.clone().run_until_cancelled_owned(serving));
            }
            _ => reset(arrival.stream),
        }
    }

    fn listening(&self, mut listeners: Vec<Listener>) {
        if self.shares_our_network {
            // Other daemons' runs listen there too.
            let runs = locked(&self.gateway.runs);
            listeners
                .retain(|it| runs.iter().any(|(requester, _)| it.run.as_deref() == Some(requester.run())));
        }
        let entrance = Entrance {
            inside: &self.inside,
            shares_our_network: self.shares_our_network,
            closed: &self.closed,
        };
        let (new, has_changed) = locked(&self.ports).update(listeners, &entrance);
        for port in &new {
            self.gateway.run(port.run.as_deref()).inspect(|(requester, _)| requester.serves(port));
        }
        if has_changed {
            (self.ports_changed)();
        }
    }
}
