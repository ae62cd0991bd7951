//! What the daemon and a warden say to each other. Each order has one answer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::provider_api::Descriptors;
use crate::providers::jail::layout::Layout;

/// The argument that makes this program a warden. The next is [`EDITION`].
pub const ROLE: &str = "__warden";
/// An installed copy of this program may be of another release.
pub const EDITION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("HELPER_BUILD"));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Means {
    Namespaces,
    Landlock,
    Seatbelt,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    /// With their threads.
    pub processes: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The first. It is answered with the cgroups that hold the limits.
    Build(Means, Limits),
    /// It is answered with the folders of which no overlay could be made.
    Arrange(Layout),
    /// Has the overlays look at the host again.
    Refresh,
    /// They come with the answer.
    Lend(Descriptors),
    /// With its three streams.
    StartHelper { arguments: Vec<String>, env: Vec<(String, String)> },
}

pub type Answer = Result<Vec<PathBuf>, String>;
