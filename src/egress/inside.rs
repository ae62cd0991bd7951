//! A way into one sandbox's own network.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;

use super::stream::Stream;
use crate::helper::message::{Aim, Listener};

/// A connection that a program inside has made. Nothing in it is trusted.
pub struct Arrival {
    pub stream: Stream,
    pub aim: Aim,
    pub run: Option<String>,
}

/// Is told what happens inside.
pub trait Observer: Send + Sync {
    fn has_several_runs(&self) -> bool;

    fn arrived(&self, arrival: Arrival);

    /// With all that there are.
    fn listening(&self, listeners: Vec<Listener>);
}

#[async_trait]
pub trait Inside: Send + Sync {
    /// Returns only once the way in is lost.
    async fn watch(&self, observer: &dyn Observer);

    /// Returns once the observer knows of every connection so far and, if `with_listeners`, every listener.
    async fn catch_up(&self, observer: &dyn Observer, with_listeners: bool);

    async fn connect(&self, to: SocketAddr) -> io::Result<Stream>;

    /// Whether it can [`Inside::divert`]. Its listeners are then seen only when it is asked to catch up.
    fn is_direct(&self) -> bool {
        false
    }

    /// Has connections to these ports of its 127.0.0.1 arrive too.
    fn divert(&self, _ports: Vec<u16>) {}
}
