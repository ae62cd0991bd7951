//! What the network needs of a run. The engine implements it, so that every decision is made and logged there.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;

use super::ports::Published;
use super::proxies::Proxies;
use crate::config::Settings;
use crate::failure::Result;
use crate::http::Route;
use crate::ids::RunId;
use crate::provider_api::{Destination, NetworkPolicy, Reach};

/// A run's settings, as the files now have them.
pub struct Terms {
    pub settings: Settings,
    pub policy: NetworkPolicy,
    pub route: Route,
    pub proxies: Proxies,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wish {
    pub to: Destination,
    pub reach: Reach,
}

#[derive(Clone, Copy)]
pub enum Permit {
    Plain,
    /// Only a package manager's settings allow it, so it must serve that host and no other.
    Packages,
}

/// Held until a connection is allowed, refused or put to the person. A run's result waits for that.
#[derive(Default)]
pub struct Deciding(pub(super) Vec<Box<dyn Send + Sync>>);

/// Each error is a sentence or two for the run's caller, and has been logged and told.
#[async_trait]
pub trait Requester: Send + Sync {
    fn run(&self) -> &RunId;

    fn terms(&self) -> Result<Arc<Terms>>;

    /// `address` is what a name has resolved to, after a yes that does not reach so far.
    async fn permit(
        &self,
        wish: &Wish,
        address: Option<IpAddr>,
        deciding: Deciding,
    ) -> Result<Permit, String>;

    /// For what no yes can change. Gives the reason back.
    fn refuse(&self, to: &Destination, reason: String) -> String;

    /// It was allowed, and did not answer.
    fn failed(&self, to: &Destination, cause: &str);

    /// Those of this machine's loopback ports that it could be allowed to reach. `listening` gives them all.
    fn reachable_ports(&self, listening: &dyn Fn() -> Vec<u16>) -> Vec<u16>;

    /// Of a connection that has no destination to name.
    fn complain(&self, text: &str);

    fn serves(&self, port: &Published);
}
