//! The entry point of the static helper, which `build.rs` builds.

#![allow(dead_code, unused_imports, reason = "the daemon uses the rest")]

#[path = "mod.rs"]
mod helper;
mod user;

fn main() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|role| role == "__as-user")
        && let Err(error) = user::switch(arguments)
    {
        eprintln!("hermes-sandbox: {error}");
        std::process::exit(125);
    }
    helper::run_if_asked();
}

/// Makes the standard library use plain `stat`. It would ask `statx` for the time of birth, which some builds of
/// fuse-overlayfs, under Apptainer and rootless Podman, never answer.
#[unsafe(no_mangle)]
extern "C" fn statx() -> i32 {
    -1
}
