//! The warden: a process that builds one jail, stays outside it, and starts the helper in it. When its socket to the
//! daemon closes, however that happens, it ends all that is inside.

mod canary;
mod link;
#[cfg(target_os = "linux")]
mod linux;
mod orders;
mod seatbelt;
mod serving;
mod walls;

use std::fs::File;
use std::io;

pub use canary::prove;
pub use link::Warden;
pub use orders::{EDITION, Limits, Means, Order, ROLE};
pub use seatbelt::LAUNCHER;
pub use serving::serve;

/// Hides a name of the host's, even if the host makes or replaces it later, which would remove a mount.
pub fn white_out(middle: &File, name: &str) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::white_out(middle, name);
    #[cfg(not(target_os = "linux"))]
    Err(io::Error::other(format!("{name} cannot be hidden in {middle:?}")))
}
