//! The program that carries operations out inside a sandbox. It is built twice: by `build.rs` as a static
//! program, and as part of this one, which serves `local`. So it uses nothing else of the crate.
//!
//! It must never look up a user or a host by name: static glibc would load the sandbox's modules and crash.

pub mod archive;
pub mod capture;
pub mod channel;
mod child;
pub mod files;
pub mod frame;
pub mod ignore;
pub mod limits;
pub mod listing;
pub mod lookup;
pub mod message;
pub mod mirror;
mod names;
pub mod netlink;
pub mod os_text;
pub mod processes;
mod relay;
mod run;
pub mod search;
mod server;
pub mod sockets;
pub mod station;
mod supervisor;
pub mod tracking;
mod tunnels;
pub mod walk;
mod workers;
mod write_order;

pub use relay::widen;
pub use server::SERVE;
pub use supervisor::{send, this_program};

/// A digest of this folder. The two ends speak only if theirs match, so the frames need no version.
pub const BUILD: &str = env!("HELPER_BUILD");

/// Call first in `main`. Returns only if this process was not started as a helper.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    let result = match arguments.next().as_ref().and_then(|role| role.to_str()) {
        Some("__build") => std::io::Write::write_all(&mut std::io::stdout(), BUILD.as_bytes()),
        Some(SERVE) => server::serve(&arguments.next().unwrap_or_default().to_string_lossy(), BUILD),
        Some(mirror::EXCHANGE) => mirror::exchange_once(),
        Some(capture::CAPTURE) => capture::install().map(drop),
        Some(supervisor::SUPERVISE) => supervisor::supervise(),
        Some(supervisor::TAKE_TERMINAL) => supervisor::take_terminal(arguments),
        _ => return,
    };
    std::process::exit(result.inspect_err(|error| eprintln!("hermes-sandbox: {error}")).map_or(125, |()| 0));
}
