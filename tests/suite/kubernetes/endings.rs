//! A pod that ends is reported, and the next run gets a new one.

use super::{admin, disposable, persistent, pod, sh};

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_deadline_ends_the_run_and_the_next_one_has_the_files() {
    let scratch = persistent();
    let name = pod(&scratch);
    let run = scratch.start(&[], "echo kept >file; echo up; sleep 600");
    run.wait_for_output("up");
    // A deadline can be brought forward, which spares this test a race with the pod's start.
    admin(&scratch, &["patch", "pod", &name, "--patch", r#"{"spec": {"activeDeadlineSeconds": 1}}"#]);
    run.finish()
        .fails(125, &["reached its deadline", "kubernetes_deadline_seconds", "The next run gets a new pod"]);
    assert_eq!(sh(&scratch, "cat file"), "kept");
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn an_eviction_is_named_and_the_next_run_gets_a_new_pod() {
    let scratch = disposable();
    let name = pod(&scratch);
    let set_finalizers = |list: &str| {
        let patch = format!(r#"{{"metadata": {{"finalizers": {list}}}}}"#);
        admin(&scratch, &["patch", "pod", &name, "--type", "merge", "--patch", &patch]);
    };
    // The cluster forgets an evicted pod within seconds, which a loaded machine could miss.
    set_finalizers(r#"["example.com/hold"]"#);
    let run = scratch.start(&[], "echo up; sleep 600");
    run.wait_for_output("up");
    let eviction =
        format!(r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{name}"}}}}"#);
    let file = scratch.write(scratch.root().join("eviction.json"), eviction);
    let path = format!("/api/v1/namespaces/agents/pods/{name}/eviction");
    admin(&scratch, &["create", "--raw", &path, "--filename", file.to_str().unwrap()]);
    let ended = run.finish();
    set_finalizers("null");
    ended.fails(125, &["was evicted: Eviction API", "without its files"]);
    assert_ne!(pod(&scratch), name);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_pod_is_renewed_while_its_daemon_lives_and_then_ends_by_itself() {
    let scratch = disposable().env("TERMINAL_KUBERNETES_EXPIRY_SECONDS", "12");
    // Each renewal replaces the timer, which is the one child of process 1.
    let renewed = r#"timer() { grep -ls '(sleep) . 1 ' /proc/[0-9]*/stat; }
        until first=$(timer); [ -n "$first" ]; do sleep 0.1; done
        while [ -e "$first" ]; do sleep 0.1; done"#;
    let name = pod(&scratch);
    sh(&scratch, renewed);
    scratch.kill_daemon();
    admin(
        &scratch,
        &["wait", "pod", &name, "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", "110s"],
    );
    scratch.exec(&[], "true").says(&[&format!("Pod {name} ended by itself"), "Making a new one"]);
}
