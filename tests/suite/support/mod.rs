//! What the tests share: a scratch home, the binary as a process or on a terminal, the rigs, and waiting.

pub mod approver;
pub mod backends;
pub mod mcp;
pub mod probes;
pub mod process;
pub mod scratch;
pub mod ssh;
pub mod terminal;
pub mod user;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use approver::Approver;
pub use mcp::Mcp;
pub use probes::is_alive;
pub use process::{Finished, Running};
pub use scratch::{Scratch, files_under};
pub use terminal::Terminal;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hermes-sandbox");

/// Only a failing test waits this long, so it is set for a small machine under load.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `condition` holds. `what` completes "Gave up waiting for …".
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(attempt) else { panic!("Gave up waiting for {what}") };
    value
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = attempt();
        if value.is_some() || start.elapsed() > PATIENCE {
            return value;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// The variables that `tests/rigs/NAME up` wrote.
#[track_caller]
pub fn rig(name: &str) -> BTreeMap<String, String> {
    let default = || format!("/var/tmp/hs-rigs-{}", rustix::process::geteuid().as_raw()).into();
    let rigs = PathBuf::from(std::env::var_os("HERMES_SANDBOX_RIGS").unwrap_or_else(default));
    let Ok(text) = std::fs::read_to_string(rigs.join(name).join("env")) else {
        panic!("The {name} rig is not up: run tests/run, or tests/rigs/{name} up")
    };
    text.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}
