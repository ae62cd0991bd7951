//! What a command leaves running: kept, listed and killed by the engine.

use serde_json::{Value, json};

use crate::support::backends::{docker, local, on};
use crate::support::{Mcp, Scratch, Terminal, wait_for};

fn job_of(scratch: &Scratch, script: &str) -> String {
    scratch.exec(&["--json"], script).success().json()["job_id"].as_str().unwrap().into()
}

fn row(scratch: &Scratch, job: &str) -> Value {
    scratch.listing(&["jobs", "list"]).into_iter().find(|row| row["id"] == job).unwrap()
}

fn late_output_is_kept_and_bounded(scratch: &Scratch) {
    let gate = scratch.exec(&[], "mktemp").success().stdout;
    let wait = format!("while [ -e {} ]; do sleep 0.05; done", gate.trim());
    let [small, large] = ["echo late; echo later >&2", "seq 1000000"]
        .map(|script| job_of(scratch, &format!("({wait}; {script}) 2>&1 &")));
    assert_eq!(row(scratch, &small)["status"], "running");
    assert_eq!(scratch.exec(&[], &format!("rm {gate}")).success().stdout, "");
    assert_eq!(scratch.run(["jobs", "output", "--follow", &small[..8]]).success().stdout, "late\nlater\n");
    wait_for("the job to end", || row(scratch, &large)["status"] == "exited");
    let tail = scratch.run(["jobs", "output", &large]).says(&["bytes left out"]).stdout;
    assert!(tail.ends_with("\n1000000\n") && tail.len() < 1_100_000);
    scratch.run(["jobs", "output", "absent"]).fails(125, &["jobs list"]);
}

/// One process leaves its session, loses its parent and clears its environment. All ignore SIGTERM.
fn a_kill_ends_the_whole_tree_and_nothing_else(scratch: &Scratch) {
    let pids = scratch.exec(&[], "mktemp").success().stdout.trim().to_owned();
    let bystander = job_of(scratch, "sleep 600 &");
    let job = job_of(
        scratch,
        &format!(
            "trap '' TERM; sleep 600 & echo $! >>{pids}; (setsid env -i sleep 600 >/dev/null 2>&1 & echo $! >>{pids})"
        ),
    );
    let living = format!("for pid in $(cat {pids}); do kill -0 $pid 2>&- && echo $pid; done | wc -l");
    assert_eq!(scratch.exec(&[], &living).stdout, "2\n");
    scratch.run(["jobs", "kill", &job]).success();
    wait_for("the processes to be reaped", || scratch.exec(&[], &living).stdout == "0\n");
    assert_eq!(
        [&row(scratch, &job)["status"], &row(scratch, &bystander)["status"]],
        ["interrupted", "running"]
    );
}

on!([local, jail, docker, ssh, singularity]: late_output_is_kept_and_bounded, a_kill_ends_the_whole_tree_and_nothing_else);

fn become_user(id: u32) -> String {
    format!("import os, time; os.setuid({id}); time.sleep(600)")
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_kill_reaches_another_users_processes() {
    let scratch = docker().env("TERMINAL_DOCKER_IMAGE", "rig-python");
    let job = job_of(&scratch, &format!("python3 -c '{}' &", become_user(65534)));
    let count = || scratch.exec(&[], "cat /proc/[0-9]*/status | grep -c '^Uid:.65534'").stdout;
    wait_for("the other user's process", || count() == "1\n");
    scratch.run(["jobs", "kill", &job]).success();
    wait_for("it to be reaped", || count() == "0\n");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_kill_names_what_survives() {
    let scratch = docker().env("TERMINAL_DOCKER_IMAGE", "rig-python").config(
        "terminal: {docker_extra_args: [--user, '65534', --security-opt, 'no-new-privileges=false']}",
    );
    let id = scratch.exec(&["--json"], "true").json()["sandbox_id"].as_str().unwrap().to_owned();
    let prepare = "chmod u+s /usr/bin/python3";
    crate::support::Finished::of(scratch.program("docker").args([
        "exec",
        "-u0",
        &format!("hermes-sandbox-{id}"),
        "sh",
        "-c",
        prepare,
    ]))
    .success();
    let job = job_of(&scratch, &format!("python3 -c '{}' &", become_user(7)));
    wait_for("the other user's process", || {
        scratch.exec(&[], "grep -q '^Uid:.7' /proc/[0-9]*/status").code == 0
    });
    scratch.run(["jobs", "kill", &job]).fails(125, &["could not be ended", "(python3)"]);
}

#[test]
fn mcp_and_the_person_share_jobs() {
    let scratch = local();
    let mut mcp = Mcp::start(&scratch);
    let started = mcp.call("start_job", json!({"command": "echo up; sleep 600 &"}))["job_id"]
        .as_str()
        .unwrap()
        .to_owned();
    wait_for("its output", || scratch.run(["jobs", "output", &started]).stdout == "up\n");
    let left = mcp.call("run_command", json!({"command": "(until [ -e go ]; do sleep 0.05; done; echo late) &"}))["job_id"].clone();
    scratch.write("go", "");
    assert_eq!(mcp.call("read_job", json!({"job_id": left, "wait": 100}))["output"], "late\n");
    assert_eq!(mcp.call("kill_job", json!({"job_id": job_of(&scratch, "sleep 600 &")}))["failed"], true);
    assert_eq!(row(&scratch, &started)["status"], "running");
    drop(mcp);
    wait_for("the job to end with its client", || row(&scratch, &started)["status"] == "interrupted");
}

#[test]
fn the_session_pane_shows_late_output_and_tells_projects_apart() {
    let scratch = local();
    let tui = Terminal::open(&scratch, [""; 0]);
    tui.wait_for_text("● ready");
    for project in ["ant", "bee"] {
        scratch.write(format!("{project}/file"), "");
        scratch
            .exec(
                &["--project", project],
                "(until [ -e go ]; do [ -e file ] || exit; sleep 0.05; done; echo la''te) &",
            )
            .success();
    }
    tui.wait_for_text("goes on in the background");
    scratch.write("bee/go", "");
    tui.wait_until("both projects, and the job's output and end", |screen| {
        ["ant", "bee", "late", "has ended"].iter().all(|text| screen.contains(text))
    });
}
