//! A pod that does not start says why, and is not left behind.

use rustix::process::Signal;

use super::{disposable, persistent, pod_named_in, set_template, wait_until_removed};
use crate::support::Scratch;

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_pending_pod_says_why_and_can_be_given_up() {
    let scratch = persistent().env("TERMINAL_KUBERNETES_STORAGE_CLASS", "missing");
    let waiting = scratch.spawn(["exec", "--", "true"]);
    waiting.wait_for_output(r#"storageclass.storage.k8s.io "missing" not found"#);
    waiting.wait_for_output("unbound immediate PersistentVolumeClaims");
    waiting.signal(Signal::INT);
    let said = waiting.finish().fails(130, &["is pending"]).stderr;
    scratch.run(["sandboxes", "prune"]).success();
    wait_until_removed(&scratch, pod_named_in(&said));
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_pod_that_no_node_takes_is_removed_when_its_time_is_up() {
    let scratch = persistent().env("TERMINAL_KUBERNETES_START_SECONDS", "1");
    set_template(&scratch, "spec: {nodeSelector: {gpu: none}}");
    let said =
        scratch.exec(&[], "true").fails(125, &["did not start in 1 s", "kubernetes_start_seconds"]).stderr;
    wait_until_removed(&scratch, pod_named_in(&said));
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn an_image_that_cannot_be_pulled_is_named() {
    // The node's own loopback, where nothing listens on that port.
    let scratch = disposable().env("TERMINAL_KUBERNETES_IMAGE", "127.0.0.1:9/missing:1");
    let words = ["cannot pull 127.0.0.1:9/missing:1", "Correct kubernetes_image"];
    let said = scratch.exec(&[], "true").fails(125, &words).stderr;
    wait_until_removed(&scratch, pod_named_in(&said));
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_mistake_in_a_template_is_the_clusters_to_name() {
    let scratch = disposable();
    set_template(&scratch, "spec: {tolerations: [{kye: gpu}]}");
    scratch.exec(&[], "true").fails(125, &["unknown field", "kye", "pod template"]);
}

#[test]
fn what_cannot_be_held_or_enforced_is_refused_before_any_request() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "kubernetes");
    scratch.exec(&[], "true").fails(125, &["There is no kubeconfig"]);
    // The socket of a server that these runs must never reach.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = format!(
        "{{current-context: a, contexts: [{{name: a, context: {{cluster: a}}}}],
          clusters: [{{name: a, cluster: {{server: 'https://{}'}}}}]}}",
        server.local_addr().unwrap()
    );
    let path = scratch.write(scratch.home().join(".kube/config"), kubeconfig);
    let state = |scratch: &Scratch| {
        scratch.listing(&["backends"]).into_iter().find(|row| row["name"] == "kubernetes").unwrap()["state"]
            .take()
    };
    assert_eq!(state(&scratch), "ready");
    // Nobody has asked for this cluster, so a prune leaves it alone.
    assert_eq!(state(&scratch.env("TERMINAL_ENV", "local")), "needs_setup");
    scratch.run(["sandboxes", "prune", "--all"]).success();
    scratch.env("TERMINAL_ENV", "kubernetes");

    for (config, words) in [
        ("hermes_sandbox: {network: 'off'}", "cannot enforce hermes_sandbox.network"),
        ("hermes_sandbox: {network: ask}", "cannot enforce hermes_sandbox.network"),
        ("terminal: {container_network: false}", "cannot enforce terminal.container_network"),
        ("terminal: {kubernetes_context: b}", "no context `b`"),
        ("terminal: {kubernetes_namespace: ../x}", "cannot name a namespace"),
        ("terminal: {kubernetes_pod_template: pod.yaml}", "full path"),
    ] {
        scratch.config(config).exec(&[], "true").fails(125, &[words]);
    }
    set_template(&scratch.config(""), "spec: {volumes: [{name: node, hostPath: {path: /srv}}]}");
    scratch.exec(&[], "true").fails(125, &["spec.volumes[].hostPath"]);

    scratch.write(path, "users: [{name: a, user: {token: canary-of-a-token}}\n");
    let broken = scratch.exec(&[], "true").fails(125, &["not a valid kubeconfig"]);
    assert!(!broken.stderr.contains("canary"), "{broken}");
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err(), "a request was made");
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_stop_ends_the_wait_of_a_waking_sandbox_and_removes_its_pod() {
    let scratch = persistent();
    let name = super::pod(&scratch);
    let id = name.rsplit('-').next().unwrap();
    scratch.run(["sandboxes", "stop", id]).success();
    super::set_template(&scratch, "spec: {nodeSelector: {gpu: none}}");
    let waiting = [(); 2].map(|()| scratch.spawn(["exec", "--", "true"]));
    waiting.iter().for_each(|run| run.wait_for_output("is pending"));
    scratch.run(["sandboxes", "stop", id]).success();
    waiting.into_iter().for_each(|run| drop(run.finish().fails(125, &["was stopped"])));
    let claim = format!("persistentvolumeclaim/{name}");
    crate::support::wait_for("the pod to go", || super::objects(&scratch, &name) == claim);
}
