//! Runs jobs through a POSIX shell, which is all that a sandbox has to offer.

mod channel;
pub mod host;
pub mod oneshot;
pub mod pipe;
pub mod state;
mod terminal;
mod transport;
mod words;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

pub use channel::Channels;
pub use terminal::{spawn_on_terminal, take_terminal_if_asked};
pub use transport::{Pipes, Transport};

use crate::config::Settings;
use crate::failure::{Failure, Result};

/// Every process of a run has this variable, set to the run's id, so that it can be found and killed.
pub const RUN_TAG: &str = "HERMES_SANDBOX_RUN";

/// How long output is still passed on after the command has exited, for the likes of `> >(tee log)`.
/// Only a run that leaves something in the background waits this long.
pub const LATE_OUTPUT: Duration = Duration::from_millis(50);

/// What every failure says that ends a run which had already been sent.
pub const CUT_OFF: &str = "The command may have run in part, and was not repeated.";

/// Shell functions that find and kill a run's processes.
pub static PROCESSES: LazyLock<String> = LazyLock::new(|| compact(include_str!("../../assets/processes.sh")));

/// The setting `cwd`, for a sandbox with paths of its own. It is shared with the host's backend, so a path
/// that is relative or in the caller's home is not meant for the sandbox.
pub fn configured_directory(settings: &Settings) -> Result<Option<String>> {
    let home = settings.env().get("HOME").filter(|home| !["", "/", "/root"].contains(&home.as_str()));
    let is_the_hosts =
        |path: &Path| path.starts_with("/Users") || home.is_some_and(|home| path.starts_with(home));
    Ok(settings.text("cwd")?.filter(|path| path.starts_with('/') && !is_the_hosts(Path::new(path))))
}

/// `failure`, as the end of a run that had been sent.
pub fn cut_off(mut failure: Failure) -> Failure {
    if !failure.message.contains(CUT_OFF) {
        failure.message = format!("{} {CUT_OFF}", failure.message);
    }
    failure
}

/// An embedded script without its comment lines and indentation, as shells read it slowly.
pub fn compact(script: &str) -> String {
    let lines = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}
