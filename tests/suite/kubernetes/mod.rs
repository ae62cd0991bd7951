//! The Kubernetes provider, on a real cluster, as a user who has only the role that the docs give.

mod access;
mod endings;
mod lifecycle;
mod starting;

use serde_json::Value;

use crate::support::{Finished, Scratch, wait_for};

/// Makes the rig's cluster this user's default backend. Its image has bash, git and Python; `rig-user:1` is the same
/// for an ordinary user.
#[track_caller]
pub fn on_cluster(scratch: &Scratch) -> Scratch {
    scratch.with_rig("kubernetes").env("TERMINAL_ENV", "kubernetes")
}

fn persistent() -> Scratch {
    on_cluster(&Scratch::new())
}

/// With no claim to wait for, its pods start sooner.
fn disposable() -> Scratch {
    persistent().env("TERMINAL_CONTAINER_PERSISTENT", "false")
}

/// What `script` prints in the sandbox, trimmed.
#[track_caller]
fn sh(scratch: &Scratch, script: &str) -> String {
    scratch.exec(&[], script).success().stdout.trim().into()
}

/// The name of the sandbox's pod and claim, which this makes if need be.
#[track_caller]
fn pod(scratch: &Scratch) -> String {
    let outcome = scratch.run(["exec", "--json", "--", "true"]).success().json();
    format!("hermes-sandbox-{}", outcome["sandbox_id"].as_str().unwrap())
}

fn set_template(scratch: &Scratch, yaml: &str) {
    scratch.env("TERMINAL_KUBERNETES_POD_TEMPLATE", scratch.write(scratch.root().join("pod.yaml"), yaml));
}

/// What the cluster's own client prints for its administrator, trimmed.
#[track_caller]
fn admin(scratch: &Scratch, args: &[&str]) -> String {
    let mut command = scratch.program(scratch.variable("RIG_KUBECTL"));
    command.env("KUBECONFIG", scratch.variable("RIG_ADMIN_KUBECONFIG")).args(args);
    Finished::of(&mut command).success().stdout.trim().into()
}

#[track_caller]
fn describe(scratch: &Scratch, pod: &str) -> Value {
    serde_json::from_str(&admin(scratch, &["get", "pod", pod, "--output", "json"])).unwrap()
}

/// Which of a sandbox's pod and claim exist.
#[track_caller]
fn objects(scratch: &Scratch, name: &str) -> String {
    admin(scratch, &["get", "pod,pvc", name, "--ignore-not-found", "--output", "name"])
}

#[track_caller]
fn wait_until_removed(scratch: &Scratch, name: &str) {
    wait_for("the pod and the claim to go", || objects(scratch, name).is_empty());
}

/// The first of our pods that `text` names.
#[track_caller]
fn pod_named_in(text: &str) -> &str {
    let Some(start) = text.find("Pod hermes-sandbox-") else { panic!("No pod is named in {text}") };
    text[start..].split(' ').nth(1).unwrap()
}
