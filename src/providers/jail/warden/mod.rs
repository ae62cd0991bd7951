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

use std::fs::{self, File};
use std::io;
use std::path::Path;

pub use canary::prove;
pub use link::Warden;
pub use orders::{EDITION, Limits, Means, Order, ROLE};
pub use seatbelt::LAUNCHER;
pub use serving::serve;

/// Makes an overlay's folders, and gives the layer that lies between the host's files and the sandbox's changes.
pub fn make_layers(layers: &Path) -> io::Result<File> {
    ["upper", "middle"].iter().try_for_each(|name| fs::create_dir_all(layers.join(name)))?;
    File::open(layers.join("middle"))
}

/// Hides a name of the host's, even if the host makes or replaces it later, which would remove a mount.
pub fn white_out(middle: &File, name: &str) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::white_out(middle, name);
    #[cfg(not(target_os = "linux"))]
    Err(io::Error::other(format!("{name} cannot be hidden in {middle:?}")))
}
