//! The entry point of the static helper, which `build.rs` builds.

#![allow(dead_code, unused_imports, reason = "the daemon uses the rest")]

#[path = "mod.rs"]
mod helper;

fn main() {
    helper::run_if_asked();
}

/// Makes the standard library use plain `stat`. It would ask `statx` for the time of birth, which some builds of
/// fuse-overlayfs, under Apptainer and rootless Podman, never answer.
#[unsafe(no_mangle)]
extern "C" fn statx() -> i32 {
    -1
}
