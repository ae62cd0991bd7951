//! One sandbox's network, as the daemon keeps it: runs enter it, and it opens the way in when one needs that.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::beside::Beside;
use super::carried::Carried;
use super::direct::Direct;
use super::link::{Lasting, Link, Way};
use super::ports::Published;
use super::requester::Requester;
use super::runs::Run;
use super::vault::{Provisions, Surroundings};
use crate::failure::{Failure, Result, failure};
use crate::helper::capture::PORT;
use crate::helper::message::AddressRange;
use crate::provider_api::{Context, Network, NetworkAccess, NetworkPolicy, Sandbox, Transport};
use crate::state::locked;

/// A shorter run is spared the start of a helper that looks for its servers.
const BRIEF_RUN: Duration = Duration::from_millis(500);
const DECISION_DEADLINE: Duration = Duration::from_secs(5);
const UNCAPTURED: &str = "The kernel cannot turn this sandbox's connections to us, which takes nftables with NAT. Only \
                          programs that honour HTTPS_PROXY have a network.";

#[derive(Default)]
pub struct Gateway {
    lasting: Arc<Lasting>,
    link: Mutex<Option<Arc<Link>>>,
    linking: tokio::sync::Mutex<()>,
    /// What holds the last link's sockets.
    keepers: TaskTracker,
}

/// Where a run is.
pub struct Site {
    pub sandbox: Arc<dyn Sandbox>,
    pub context: Context,
    pub has_helper: bool,
    pub surroundings: Surroundings,
    pub ports_changed: Arc<dyn Fn() + Send + Sync>,
}

/// A run, and then its job, while it is in the sandbox.
pub struct Presence {
    gateway: Arc<Gateway>,
    run: Run,
    /// Where no link is needed but for ports: what opens one, once the run has lasted.
    lookout: Option<(Arc<Site>, AbortOnDropHandle<()>)>,
}

impl Gateway {
    /// Call before the run starts.
    pub async fn enter(
        self: &Arc<Self>,
        site: Site,
        policy: &NetworkPolicy,
        requester: Arc<dyn Requester>,
    ) -> Result<(Presence, Provisions)> {
        let mut provisions =
            self.lasting.vault.provide(&site.context.settings, policy, &site.surroundings)?;
        let mut presence =
            Presence { gateway: self.clone(), run: self.lasting.runs.add(requester), lookout: None };
        if self
            .link()
            .is_some_and(|link| link.way.is_relay != policy.is_relayed || policy.mode == Network::Off)
        {
            self.close();
        }
        if policy.is_relayed {
            let (first, size) =
                (policy.addresses.addr().to_bits(), 1 << (32 - policy.addresses.prefix_len()));
            let link = match self.link() {
                Some(link) => link,
                None => Box::pin(self.open(&site, Some(AddressRange { first, size }))).await.map_err(
                    |Failure { kind, message }| Failure {
                        kind,
                        ..failure!(
                            "Could not set up the sandbox's network, so nothing ran: {}. Try again.",
                            message.trim_end_matches('.')
                        )
                    },
                )?,
            };
            provisions.proxy.clone_from(&link.way.proxy);
            link.divert();
        } else if policy.mode != Network::Off && site.has_helper {
            let (gateway, site) = (self.clone(), Arc::new(site));
            let own = site.clone();
            let waiting = async move {
                sleep(BRIEF_RUN).await;
                // It stays for the other runs, so this one's end must not cut its start short.
                tokio::spawn(async move { gateway.look_out(&own).await });
            };
            presence.lookout = Some((site, AbortOnDropHandle::new(tokio::spawn(waiting))));
        }
        Ok((presence, provisions))
    }

    /// Ends every connection and port. The next run opens the way again.
    pub fn close(&self) {
        locked(&self.link).take().inspect(|link| link.closed.cancel());
    }

    pub fn ports(&self) -> Vec<Published> {
        self.link().map(|link| link.ports()).unwrap_or_default()
    }

    fn link(&self) -> Option<Arc<Link>> {
        locked(&self.link).clone().filter(|link| !link.closed.is_cancelled())
    }

    async fn look_out(&self, site: &Site) {
        if let Err(failure) = self.open(site, None).await {
            tracing::warn!("A sandbox's servers cannot be shown: {failure}");
        }
        self.close_if_idle();
    }

    fn close_if_idle(&self) {
        let is_spare = |link: &mut Arc<Link>| !link.way.is_relay && self.lasting.runs.count() == 0;
        locked(&self.link).take_if(is_spare).inspect(|link| link.closed.cancel());
    }

    async fn open(&self, site: &Site, range: Option<AddressRange>) -> Result<Arc<Link>> {
        let _linking = self.linking.lock().await;
        if let Some(link) = self.link().filter(|link| link.way.is_relay || range.is_none()) {
            return Ok(link);
        }
        self.close();
        self.keepers.close();
        self.keepers.wait().await;
        let link = Link::new(site.way_in(range).await?, self.lasting.clone(), site.ports_changed.clone());
        *locked(&self.link) = Some(link.clone());
        self.keepers.spawn(link.clone().keep());
        Ok(link)
    }
}

impl Site {
    async fn way_in(&self, range: Option<AddressRange>) -> Result<Way> {
        let is_relay = range.is_some();
        let unless_captured = |is_captured: bool| {
            (is_relay && !is_captured).then(|| {
                self.context.person.notice(UNCAPTURED.into());
                format!("http://127.0.0.1:{PORT}")
            })
        };
        Ok(match (range, self.sandbox.network_access()) {
            (Some(range), NetworkAccess::Descriptors) => {
                let direct = Direct::open(self.sandbox.clone(), range).await?;
                let proxy = unless_captured(direct.is_captured());
                Way { inside: Arc::new(direct), is_relay, proxy, shares_our_network: false }
            }
            (Some(_), NetworkAccess::Loopback) => {
                let beside = Beside::open().await.map_err(|error| Failure::new(error.to_string()))?;
                Way {
                    proxy: Some(beside.url.clone()),
                    inside: Arc::new(beside),
                    is_relay,
                    shares_our_network: true,
                }
            }
            _ => {
                let carried = Carried::open(&*self.sandbox, &self.context, range).await?;
                let (proxy, shares_our_network) =
                    (unless_captured(carried.is_captured), carried.shares_our_network);
                Way { inside: Arc::new(carried), is_relay, proxy, shares_our_network }
            }
        })
    }
}

impl Presence {
    /// Returns once the run has been told of every connection that it has made. Gives the sandbox's ports.
    pub async fn settle(&self, has_job: bool) -> Vec<Published> {
        // At a vendor that would hold the result up for long, and on this machine its servers need no new address.
        if let Some((site, _)) =
            self.lookout.as_ref().filter(|(site, _)| has_job && site.sandbox.transport() == Transport::Stream)
        {
            Box::pin(self.gateway.look_out(site)).await;
        }
        let Some(link) = self.gateway.link() else { return Vec::new() };
        if link.way.is_relay || has_job {
            link.way.inside.catch_up(&link, has_job || !link.ports().is_empty()).await;
        }
        if !self.run.undecided.is_empty() {
            self.run.undecided.close();
            let _ = timeout(DECISION_DEADLINE, self.run.undecided.wait()).await;
        }
        let has_ended = |port: &Published| !has_job && port.run.as_deref() == Some(self.run.requester.run());
        link.ports().into_iter().filter(|port| !has_ended(port)).collect()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.gateway.lasting.runs.remove(&self.run);
        self.gateway.close_if_idle();
    }
}
