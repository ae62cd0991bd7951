//! A sandbox's life: what its pod is given, what it keeps, and what it leaves behind.

use std::fs;

use serde_json::json;

use super::{admin, describe, disposable, objects, persistent, pod, set_template, sh, wait_until_removed};

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn the_behaviour_checks_pass_under_the_documented_role() {
    let scratch = persistent();
    let page = include_str!("../../../docs/kubernetes.md");
    let role = page.split("```yaml\n").find(|block| block.starts_with("apiVersion: rbac")).unwrap();
    let file = scratch.write(scratch.root().join("role.yaml"), role.split("```").next().unwrap());
    let rules = |source: &[&str]| admin(&scratch, &[source, &["--output", "jsonpath={.rules}"]].concat());
    let documented =
        rules(&["create", "--dry-run=client", "--validate=false", "--filename", file.to_str().unwrap()]);
    assert_eq!(rules(&["get", "role", "hermes-sandbox"]), documented);
    let granted = r#"jsonpath={range .items[?(@.subjects[0].name=="agent")]}{.roleRef.name} {end}"#;
    let bindings =
        ["get", "rolebindings,clusterrolebindings", "--all-namespaces", "--allow-missing-template-keys"];
    assert_eq!(admin(&scratch, &[&bindings[..], &["--output", granted]].concat()), "hermes-sandbox");

    scratch.run(["backends", "test", "kubernetes"]).says(&["0 failed, 0 skipped"]);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn a_pod_has_limits_a_deadline_its_template_and_no_token() {
    let scratch = disposable().config(
        "terminal: {container_cpu: 0.5, container_memory: 200, container_disk: 1g, kubernetes_image: 'rig-busybox:1'}",
    );
    set_template(
        &scratch,
        "metadata: {labels: {team: blue}}
spec:
  volumes: [{name: more, emptyDir: {}}]
  containers:
    - {name: sandbox, env: [{name: TEAM, value: blue}], volumeMounts: [{name: more, mountPath: /more}]}",
    );
    let name = pod(&scratch);
    let made = describe(&scratch, &name);
    let limits = json!({"cpu": "500m", "memory": "200Mi", "ephemeral-storage": "1Gi"});
    assert_eq!(made["spec"]["containers"][0]["resources"]["limits"], limits);
    assert_eq!(made["spec"]["activeDeadlineSeconds"], 86400);
    assert_eq!(made["metadata"]["labels"]["team"], "blue");
    assert_eq!(objects(&scratch, &name), format!("pod/{name}"));
    let script = "echo $TEAM; pwd; ls -d /more /var/run/secrets /run/secrets 2>&-; grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status";
    assert_eq!(sh(&scratch, script), "blue\n/workspace\n/more\nNoNewPrivs:\t1\nSeccomp:\t2");

    // Under cgroup v2 the whole pod is killed, and under v1 only the process.
    let greedy = scratch.exec(&[], "dd if=/dev/zero of=/dev/null bs=400M count=1");
    assert!(greedy.code != 0 && greedy.stderr.contains("Raise container_memory"), "{greedy}");
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn on_a_node_that_has_no_helper_input_arrives_whole() {
    let scratch = disposable();
    set_template(
        &scratch,
        r##"metadata: {annotations: {uname: "#!/bin/sh\necho Linux riscv64"}}
spec:
  volumes:
    - name: foreign
      downwardAPI: {items: [{path: uname, mode: 493, fieldRef: {fieldPath: "metadata.annotations['uname']"}}]}
  containers: [{name: sandbox, volumeMounts: [{name: foreign, subPath: uname, mountPath: /usr/bin/uname}]}]"##,
    );
    let counted = scratch.run_with_input(["exec", "-i", "--", "wc", "-c"], vec![b'x'; 1_000_000]).success();
    assert_eq!(counted.stdout.trim(), "1000000");
    scratch.run(["backends", "--json"]).says(&["with no helper"]);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn an_ordinary_users_files_outlast_a_stop_and_a_change_of_image() {
    let scratch = persistent().env("TERMINAL_KUBERNETES_IMAGE", "rig-user:1");
    let name = pod(&scratch);
    let id = name.trim_start_matches("hermes-sandbox-");
    let script =
        "git init -q . && git status -s && echo work >kept && echo home >~/kept && : >/tmp/lost && id -u";
    assert_eq!(sh(&scratch, script), "1000");
    scratch.run(["sandboxes", "stop", id]).success();
    assert_eq!(scratch.listing(&["sandboxes", "list"])[0]["state"], "stopped");
    assert_eq!(sh(&scratch, "cat /workspace/kept ~/kept; test ! -e /tmp/lost"), "work\nhome");

    scratch.env("TERMINAL_KUBERNETES_IMAGE", "rig-git:1");
    let changed = scratch.exec(&[], "id -u; cat kept").says(&["Restarting the sandbox"]);
    assert_eq!(changed.stdout, "0\nwork\n");

    scratch.run(["sandboxes", "rm", id]).success();
    wait_until_removed(&scratch, &name);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn what_has_lost_its_record_is_found_by_its_labels_and_only_ours_is_pruned() {
    let (scratch, neighbour) = (persistent(), disposable());
    let starting = neighbour.spawn(["exec", "--", "true"]);
    let ours = pod(&scratch);
    starting.finish().success();
    let theirs = pod(&neighbour);
    scratch.kill_daemon();
    fs::remove_file(scratch.state_folder().join("sandboxes.json")).unwrap();

    scratch.run(["sandboxes", "prune"]).says(&["Kept", ours.trim_start_matches("hermes-sandbox-")]);
    assert_eq!(objects(&scratch, &ours).lines().count(), 2);
    scratch.run(["sandboxes", "prune", "--all"]).success();
    wait_until_removed(&scratch, &ours);
    assert_eq!(pod(&neighbour), theirs);
}
