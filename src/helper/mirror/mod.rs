//! What both sides of a mirror share, and the sandbox's side. `changes/mirror/` is the host's.
//!
//! The sandbox keeps the *base*: the version of each path on which the two last agreed. The host sends batches of
//! its own changes, and each is answered by a report of all that differs from the base. A report commits nothing:
//! the base moves only when a later batch says what the host has taken. So a lost message loses no change.

pub mod content;
pub mod filter;
pub mod git_paths;
mod ledger;
mod receiving;
mod replica;
pub mod side;
mod stayed;
pub mod wire;

pub use receiving::{Incoming, Placed, Times};
pub use replica::Replicas;

pub const EXCHANGE: &str = "__mirror";

/// For a sandbox that can only run commands: a batch on stdin, and its report on stdout.
pub fn exchange_once() -> std::io::Result<()> {
    Replicas::default().exchange(std::io::stdin().lock(), std::io::stdout().lock())
}
