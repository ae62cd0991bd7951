//! A sandbox whose connections a helper carries: a container, or a place on another machine.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::inside::{Arrival, Inside, Observer};
use super::stream::{Stream, boxed};
use crate::executor::{NewsFeed, Tunnels};
use crate::failure::{Result, bail};
use crate::helper::message::{AddressRange, News, TunnelEnd};
use crate::helper::sockets::network_identity;
use crate::provider_api::{Context, Sandbox};

const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
/// A run's result does not wait longer for news of its network.
const LOOK_DEADLINE: Duration = Duration::from_secs(2);

pub struct Carried {
    pub is_captured: bool,
    /// Its loopback is this machine's.
    pub shares_our_network: bool,
    tunnels: Tunnels,
    news: Mutex<NewsFeed>,
    /// How many have been asked for, and how many answered.
    looks: watch::Sender<(u64, u64)>,
}

impl Carried {
    pub async fn open(sandbox: &dyn Sandbox, context: &Context, range: Option<AddressRange>) -> Result<Self> {
        let (tunnels, mut news) = Tunnels::start(sandbox, context, range).await?;
        let first = timeout(ANSWER_DEADLINE, news.next()).await.ok().transpose()?;
        let Some(News::Ready { network, is_captured }) = first else { bail!("its helper does not answer") };
        let shares_our_network = !network.is_empty() && network == network_identity();
        Ok(Self {
            is_captured,
            shares_our_network,
            tunnels,
            news: news.into(),
            looks: watch::Sender::default(),
        })
    }
}

#[async_trait]
impl Inside for Carried {
    async fn watch(&self, observer: &dyn Observer) {
        let mut news = self.news.lock().await;
        while let Ok(news) = news.next().await {
            match news {
                News::Arrived { number, aim, run } => {
                    let Ok(stream) = self.tunnels.open(TunnelEnd::Arrived(number)) else { break };
                    observer.arrived(Arrival { stream: boxed(stream), aim, run });
                }
                News::Listening { listeners, is_asked } => {
                    observer.listening(listeners);
                    self.looks
                        .send_modify(|(_, answered)| *answered = answered.saturating_add(is_asked.into()));
                }
                News::Ready { .. } => break,
            }
        }
        self.looks.send_modify(|(_, answered)| *answered = u64::MAX);
    }

    async fn catch_up(&self, _: &dyn Observer, _: bool) {
        let (mut looks, mut ours) = (self.looks.subscribe(), 0);
        self.looks.send_modify(|(asked, _)| (*asked, ours) = (*asked + 1, *asked + 1));
        self.tunnels.ask_for_look();
        let _ = timeout(LOOK_DEADLINE, looks.wait_for(|(_, answered)| *answered >= ours)).await;
    }

    async fn connect(&self, to: SocketAddr) -> io::Result<Stream> {
        self.tunnels
            .open(TunnelEnd::Listener(to))
            .map(boxed)
            .map_err(|failure| io::Error::other(failure.message))
    }
}
