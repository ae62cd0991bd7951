//! A sandbox's network: its way out, its secrets, and the ports that it serves. The engine decides; this carries out.
//! docs/network.md has the design.

mod address;
mod authority;
mod beside;
mod carried;
mod client;
mod dial;
mod direct;
mod forward;
mod gateway;
mod inside;
mod link;
mod opening;
mod packages;
mod passage;
mod ports;
mod proxies;
mod requester;
mod runs;
mod secrets;
mod stream;
mod trust;
mod vault;

pub use gateway::{Gateway, Presence, Site};
pub use packages::{Defaults, Packages};
pub use ports::Published;
pub use proxies::Proxies;
pub use requester::{Deciding, Permit, Requester, Terms, Wish};
pub use vault::{Provisions, Surroundings};
