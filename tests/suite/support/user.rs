//! A user who is not root, even where the tests run as root.

use std::os::unix::process::CommandExt;

use super::{BINARY, Finished, Scratch};

/// The user whom `as_user` makes of root.
pub const NOBODY: u32 = 65534;

/// Runs the binary as a user who is not root, and gives them the scratch folders. Returns that user too.
pub fn as_user(scratch: &Scratch, script: &str) -> (Finished, u32) {
    // The binary's own folder may be closed to others.
    let binary = scratch.root().join("hermes-sandbox");
    Finished::of(scratch.program("cp").arg(BINARY).arg(&binary)).success();
    let mut command = scratch.program("sh");
    let cleanup = "trap '\"$0\" sandboxes prune --all >/dev/null; \"$0\" daemon stop >/dev/null' EXIT";
    command.arg("-ec").arg(format!("{cleanup}\n{script}")).arg(binary);
    let mut user = rustix::process::geteuid().as_raw();
    if user == 0 {
        user = NOBODY;
        Finished::of(scratch.program("chown").args(["-R", &format!("{user}:{user}")]).arg(scratch.root()))
            .success();
        command.uid(user).gid(user);
    }
    (Finished::of(&mut command), user)
}
