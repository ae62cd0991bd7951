//! Faults of the helper.

use serde_json::json;

use crate::support::backends::{docker, on};
use crate::support::{Mcp, Scratch, wait_for};

/// A run's parent is its supervisor, whose parent is the helper.
pub const HELPER: &str = "helper=$(sed -n 's/^PPid:.//p' /proc/$PPID/status)";
const SESSION: &[&str] = &["--session", "s"];

fn is_killed_with_its_command(scratch: &Scratch) {
    scratch.exec(SESSION, r#"made=$(mktemp -d) && cd "$made"; export KEPT=1"#).success();
    for victim in ["$helper", "$PPID"] {
        let script =
            format!("{HELPER}; echo once >runs; sleep 600 & echo $! >child; kill -s KILL {victim}; wait");
        scratch.exec(SESSION, &script).fails(125, &["helper", "killed", "not repeated"]);
        assert_eq!(scratch.exec(SESSION, "cat runs; echo $KEPT").success().stdout, "once\n1\n");
        wait_for("the run's child to end", || {
            scratch.exec(SESSION, "grep -q sleep /proc/$(cat child)/cmdline").code != 0
        });
    }
}

fn is_killed_and_its_job_can_still_be(scratch: &Scratch) {
    scratch.exec(SESSION, r#"made=$(mktemp -d) && cd "$made"; sleep 600 & echo $! >child"#).success();
    let job = scratch.listing(&["jobs", "list"])[0]["id"].as_str().unwrap().to_owned();
    scratch.exec(SESSION, &format!("{HELPER}; kill -s KILL $helper; sleep 600")).fails(125, &["helper"]);
    wait_for("the job's adoption", || scratch.run(["jobs", "output", &job]).stdout.contains("is not kept"));
    let is_alive = || scratch.exec(SESSION, "grep -q sleep /proc/$(cat child)/cmdline").code == 0;
    assert!(is_alive() && scratch.listing(&["jobs", "list"])[0]["status"] == "running");
    scratch.run(["jobs", "kill", &job]).success();
    assert!(!is_alive());
}

fn keeps_file_tools_off_its_connection(scratch: &Scratch) {
    let mut mcp = Mcp::start(scratch);
    let read = mcp.call("read_file", json!({"path": "/dev/stdin"}));
    let written = mcp.call("write_file", json!({"path": "/dev/stdout", "content": "garbage"}));
    assert!(
        [&read, &written].iter().all(|it| it["text"].to_string().contains("not a file")),
        "{read} {written}"
    );
}

on!([local, jail, docker, ssh, singularity]: is_killed_with_its_command, is_killed_and_its_job_can_still_be, keeps_file_tools_off_its_connection);

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn sends_garbage() {
    let scratch = docker();
    for garbage in [r"hello, world\n", r"\370\0\0\0\1\377\377\377\377", r"\371\177\0\0\0\0\0\0\0"] {
        let script = format!("{HELPER}; printf '{garbage}' >/proc/$helper/fd/1; sleep 600");
        scratch.exec(&[], &script).fails(125, &["helper in the sandbox is broken", "not repeated"]);
        assert_eq!(scratch.exec(&[], "echo fine").success().stdout, "fine\n");
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn is_replaced() {
    let scratch = docker().config("approvals: {mode: off}");
    for impostor in [
        "echo nonsense",
        r#"[ "$1" != __build ] || exec /real __build; echo "$2 ready $(/real __build)"; echo nonsense!!"#,
    ] {
        let replace = r#"file=$(echo ~/.cache/.hermes-sandbox-helper-*/*); cp "$file" /real; rm "$file"
            printf '#!/bin/sh\n%s\n' "$IMPOSTOR" >"$file"; chmod +x "$file""#;
        scratch.exec(&["--env", &format!("IMPOSTOR={impostor}")], replace).success();
        assert_eq!(scratch.exec(&[], "echo still").success().stdout, "still\n");
        scratch.run(["daemon", "stop"]).success();
        scratch.exec(&[], "cmp /real ~/.cache/.hermes-sandbox-helper-*/* && rm /real").success();
    }
}
