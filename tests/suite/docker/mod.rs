//! The Docker provider, on a real engine and on rootless Podman.

mod changes;
mod engines;
mod git;
mod image;
mod lifecycle;
mod limits;
mod mounts;
mod settings;
mod spy;
mod users;

use serde_json::Value;

use crate::support::user::as_user;
use crate::support::{Finished, Scratch};

#[track_caller]
fn on(rig: &str) -> Scratch {
    Scratch::new().with_rig(rig).env("TERMINAL_ENV", "docker")
}

/// Replaces the `terminal` keys, and removes the sandboxes that were made with the old ones.
#[track_caller]
fn reconfigure(scratch: &Scratch, keys: &str) -> Scratch {
    scratch.run(["sandboxes", "prune", "--all"]).success();
    scratch.config(format!("terminal: {{{keys}}}"))
}

/// What `script` prints in the warm sandbox, trimmed.
#[track_caller]
fn sh(scratch: &Scratch, script: &str) -> String {
    scratch.run(["exec", "-c", script]).success().stdout.trim().into()
}

/// What the engine's own client prints, trimmed.
#[track_caller]
fn docker(scratch: &Scratch, args: &[&str]) -> String {
    Finished::of(scratch.program("docker").args(args)).success().stdout.trim().into()
}

/// The name of the warm sandbox's container, which this starts if need be.
#[track_caller]
fn container(scratch: &Scratch) -> String {
    let outcome = scratch.run(["exec", "--json", "--", "true"]).success().json();
    format!("hermes-sandbox-{}", outcome["sandbox_id"].as_str().unwrap())
}

#[track_caller]
fn inspect(scratch: &Scratch, container: &str) -> Value {
    serde_json::from_str::<Value>(&docker(scratch, &["inspect", container])).unwrap()[0].take()
}

/// A filter for the engine's client that matches this user's containers alone.
#[track_caller]
fn owner_filter(scratch: &Scratch) -> String {
    let details = inspect(scratch, &container(scratch));
    format!(
        "label=hermes-sandbox.owner={}",
        details["Config"]["Labels"]["hermes-sandbox.owner"].as_str().unwrap()
    )
}

#[track_caller]
fn count(scratch: &Scratch, filter: &str) -> usize {
    docker(scratch, &["ps", "--all", "--quiet", "--filter", filter]).lines().count()
}

/// Only root may open the rig's socket, so this user comes through the door that takes a certificate.
fn on_docker_for_anyone() -> Scratch {
    let scratch = on("docker").env("DOCKER_TLS_VERIFY", "1");
    let (files, folder) = (scratch.variable("RIG_TLS_FILES"), scratch.home().join(".docker"));
    Finished::of(scratch.program("cp").arg("-r").arg(files).arg(folder)).success();
    scratch.env("DOCKER_HOST", scratch.variable("RIG_TLS_HOST"))
}
