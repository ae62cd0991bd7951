//! Runs jobs through a POSIX shell, which is all that a sandbox has to offer.

pub mod oneshot;
pub mod state;
mod transport;
mod words;

pub use transport::{Pipes, Transport};

/// Every process of a run has this variable, set to the run's id, so that it can be found and killed.
pub const RUN_TAG: &str = "HERMES_SANDBOX_RUN";

/// An embedded script without its comment lines and indentation, as shells read it slowly.
pub fn compact(script: &str) -> String {
    let lines = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}
