//! One connection on its way out. Its name is resolved only after a yes, and the address that was checked is the one
//! that is dialled.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::address::{reach_of, unwrapped};
use super::client::{Client, FIRST_WORD};
use super::dial::{Resolver, connect};
use super::forward::Forwarding;
use super::opening::Opening;
use super::proxies::{Proxy, Tunnel};
use super::requester::{Deciding, Permit, Requester, Terms, Wish};
use super::stream::{Stream, boxed};
use super::vault::Vault;
use crate::provider_api::{Destination, Host, Reach};

/// Browsers and pools open connections before they need them.
const IDLE_CLIENT: Duration = Duration::from_secs(300);
const HANDSHAKES: Duration = Duration::from_secs(30);
const NOT_FOR_A_PROXY: &str =
    "A program turned to a proxy, and not in plain HTTP. Remove the proxy from its settings in the sandbox.";
const NEVER: &str = "Link-local, multicast and cloud metadata addresses are never reached.";

pub struct Passage<'a> {
    pub requester: &'a dyn Requester,
    pub resolver: &'a Resolver,
    pub vault: &'a Vault,
    pub terms: Arc<Terms>,
    pub client: Client,
}

enum Halt {
    Refused(String),
    Failed(io::Error),
    /// The client gave up while the person was being asked.
    Left,
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

struct Way {
    server: Stream,
    permit: Permit,
    /// `server` is this proxy itself, which would open no tunnel for plain HTTP.
    proxy: Option<Proxy>,
}

impl Passage<'_> {
    /// `to` is absent when the client takes us for its proxy.
    pub async fn see_through(mut self, to: Option<Destination>, deciding: Deciding) {
        let chosen = to.as_ref().and_then(|to| self.terms.proxies.at(to)).cloned();
        // A proxy reaches everything, so what is judged is where the client asks it to go.
        let (to, is_for_proxy) = match to.filter(|_| chosen.is_none()) {
            Some(to) => (to, false),
            None => match self.client.opening(FIRST_WORD * 10).await {
                Opening::Connect(Some(to), length) => {
                    self.client.accept_tunnel(length).await;
                    (to, false)
                }
                Opening::Http(Some(to)) => (to, true),
                _ => {
                    if !self.client.is_silent() {
                        self.requester.complain(NOT_FOR_A_PROXY);
                    }
                    return self.client.turn_away(NOT_FOR_A_PROXY).await;
                }
            },
        };
        match self.open(&to, chosen, deciding).await {
            Ok(way) => self.pass(&to, way, is_for_proxy).await,
            Err(Halt::Refused(reason)) => self.client.turn_away(&format!("{to} was refused. {reason}")).await,
            Err(Halt::Failed(error)) => self.fail(&to, &error),
            Err(Halt::Left) => {}
        }
    }

    /// With no answer of ours, which a client could take for the server's.
    fn fail(self, to: &Destination, error: &io::Error) {
        self.requester.failed(to, &error.to_string());
        self.client.reset();
    }

    fn refusal(&self, to: &Destination, reason: impl Into<String>) -> Halt {
        Halt::Refused(self.requester.refuse(to, reason.into()))
    }

    async fn permit(
        &mut self,
        wish: Wish,
        address: Option<IpAddr>,
        mut deciding: Deciding,
    ) -> Result<Permit, Halt> {
        // Even for a client that has left, the question is put or the refusal is logged.
        let is_decided = CancellationToken::new();
        deciding.0.push(Box::new(is_decided.clone().drop_guard()));
        tokio::select! {
            biased;
            permit = self.requester.permit(&wish, address, deciding) => permit.map_err(Halt::Refused),
            _ = futures_util::future::join(self.client.leaves(), is_decided.cancelled()) => Err(Halt::Left),
        }
    }

    async fn open(
        &mut self,
        to: &Destination,
        chosen: Option<Proxy>,
        deciding: Deciding,
    ) -> Result<Way, Halt> {
        let reach = match &to.host {
            Host::Address(address) => reach_of(*address).ok_or_else(|| self.refusal(to, NEVER))?,
            host if *host == Host::localhost() => Reach::Loopback,
            Host::Name(_) => Reach::Public,
        };
        if self.terms.proxies.at(to).is_some() {
            return Err(self.refusal(to, "It is this machine's proxy, which would reach everything."));
        }
        let permit = self.permit(Wish { to: to.clone(), reach }, None, deciding).await?;
        if reach < Reach::OwnAddress
            && let Some((server, proxy)) = self.by_proxy(to, chosen).await?
        {
            return Ok(Way { server, permit, proxy });
        }
        let (addresses, nearest) = self.resolve(to).await?;
        let further = match nearest > reach {
            true => {
                self.permit(
                    Wish { to: to.clone(), reach: nearest },
                    addresses.first().copied(),
                    Deciding::default(),
                )
                .await?
            }
            false => permit,
        };
        let permit = if matches!(further, Permit::Packages) { further } else { permit };
        Ok(Way { server: Either::Left(connect(&addresses, to.port).await?), permit, proxy: None })
    }

    /// Of the addresses that may be reached at all, those that are furthest from this machine, and how near they are.
    async fn resolve(&mut self, to: &Destination) -> Result<(Vec<IpAddr>, Reach), Halt> {
        let (found, mut proxies) = (self.resolver.addresses(&to.host).await, Vec::new());
        for proxy in self.terms.clone().proxies.all().iter().filter(|proxy| proxy.place.port == to.port) {
            proxies.extend(self.resolver.addresses(&proxy.place.host).await);
        }
        let (mut usable, mut objection) = (Vec::new(), None);
        for address in found {
            let literal = Destination { host: unwrapped(address).into(), port: to.port };
            let is_proxy = |reach| {
                proxies.contains(&address)
                    || (reach >= Reach::OwnAddress && proxies.iter().any(IpAddr::is_loopback))
            };
            let why = match reach_of(address) {
                None => NEVER,
                _ if self.terms.policy.denied.iter().any(|rule| rule.matches(&literal)) => {
                    "That is in deny_hosts."
                }
                Some(reach) if is_proxy(reach) => {
                    "That is this machine's proxy, which would reach everything."
                }
                Some(reach) => {
                    usable.push((reach, address));
                    continue;
                }
            };
            objection = Some(format!("It resolves to {address}. {why}"));
        }
        match (usable.iter().map(|(reach, _)| *reach).min(), objection) {
            (Some(least), _) => {
                Ok((usable.into_iter().filter(|it| it.0 == least).map(|it| it.1).collect(), least))
            }
            (None, Some(objection)) => Err(self.refusal(to, objection)),
            (None, None) => Err(io::Error::other("its name does not resolve").into()),
        }
    }

    /// `None` where this machine's own programs would connect directly.
    async fn by_proxy(
        &mut self,
        to: &Destination,
        chosen: Option<Proxy>,
    ) -> io::Result<Option<(Stream, Option<Proxy>)>> {
        let terms = self.terms.clone();
        if chosen.is_none()
            && [true, false].iter().all(|is_http| terms.proxies.leading_to(to, *is_http).is_none())
        {
            return Ok(None);
        }
        let opening = self.client.opening(FIRST_WORD).await;
        let is_http = matches!(opening, Opening::Http(_)) || (opening == Opening::Other && to.port == 80);
        let Some(proxy) = chosen.or_else(|| terms.proxies.leading_to(to, is_http)) else { return Ok(None) };
        let trust = self.vault.trust(&terms.route);
        let of_proxy = |cause: String| io::Error::other(format!("the proxy {} {cause}", proxy.place));
        let silent = |error: io::Error| of_proxy(format!("failed ({error})"));
        // Many proxies open tunnels only to port 443.
        match proxy.tunnel(to, self.resolver, &trust).await.map_err(silent)? {
            Tunnel::Open(server) => Ok(Some((server, None))),
            Tunnel::Refused(_) if is_http => {
                Ok(Some((proxy.connect(self.resolver, &trust).await.map_err(silent)?, Some(proxy))))
            }
            // Ssh and databases' clients know nothing of proxies.
            Tunnel::Refused(_) if opening == Opening::Other && to.port != 443 => Ok(None),
            Tunnel::Refused(status) => Err(of_proxy(format!("answered {status}"))),
        }
    }

    async fn pass(mut self, to: &Destination, Way { server, permit, proxy }: Way, is_for_proxy: bool) {
        let (swaps, is_for_packages) =
            (self.vault.swaps(&self.terms, to), matches!(permit, Permit::Packages));
        let must_be_read = is_for_proxy || proxy.is_some() || is_for_packages;
        if !must_be_read && swaps.0.is_empty() {
            return self.client.relay_to(server).await;
        }
        let (server, opening) = match must_be_read || to.port == 443 {
            true => (server, self.client.opening(IDLE_CLIENT).await),
            false => self.client.opening_unless_greeted(server, IDLE_CLIENT).await,
        };
        let requester = self.requester;
        let mut forwarding = Forwarding {
            to,
            is_tls: false,
            swaps: Default::default(),
            is_downloads_only: is_for_packages && self.terms.policy.is_downloads_only,
            proxy: proxy.as_ref(),
            refused: &|reason| drop(requester.refuse(to, reason)),
        };
        // A CDN's address serves strangers too. No name is sent for an address.
        let is_its_own = |name: &Option<Host>| match name {
            Some(name) => *name == to.host,
            None => matches!(to.host, Host::Address(_)) || to.host == Host::localhost(),
        };
        match opening {
            Opening::Http(_) if must_be_read => forwarding.run(self.client.rewound(), server).await,
            Opening::Tls(name) if proxy.is_none() && (is_its_own(&name) || !is_for_packages) => {
                if swaps.0.is_empty() && !forwarding.is_downloads_only {
                    return self.client.relay_to(server).await;
                }
                (forwarding.is_tls, forwarding.swaps) = (true, swaps);
                self.intercept(server, forwarding).await;
            }
            _ if !must_be_read => self.client.relay_to(server).await,
            _ if self.client.is_silent() => {}
            _ => {
                let reason = requester
                    .refuse(to, "It is allowed for packages, and this was not a request for it.".into());
                self.client.turn_away(&reason).await;
            }
        }
    }

    async fn intercept(self, server: Stream, forwarding: Forwarding<'_>) {
        let (to, trust) = (forwarding.to, self.vault.trust(&self.terms.route));
        let securing = async {
            let authority = self
                .vault
                .authority()
                .ok_or(io::Error::other("the settings have changed since it started"))?;
            let acceptor =
                authority.posing_as(&to.host).map_err(|failure| io::Error::other(failure.message))?;
            io::Result::Ok((acceptor, timeout(HANDSHAKES, trust.secure(server, &to.host)).await??))
        };
        let (acceptor, server) = match securing.await {
            Ok(secured) => secured,
            Err(error) => return self.fail(to, &error),
        };
        match timeout(HANDSHAKES, acceptor.accept(self.client.rewound())).await {
            Ok(Ok(client)) => forwarding.run(boxed(client), server).await,
            _ => self
                .requester
                .failed(to, "the program does not trust the authority in $SSL_CERT_FILE, or needs HTTP/2"),
        }
    }
}
