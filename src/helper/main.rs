//! The entry point of the static helper, which `build.rs` builds.

#![allow(dead_code, unused_imports, reason = "the daemon uses the rest")]

#[path = "mod.rs"]
mod helper;

fn main() {
    helper::run_if_asked();
}
