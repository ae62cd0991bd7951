//! A container's life: one for many callers, found again, stopped, lost, and left clean.

use rustix::process::Signal;

use super::spy::Spy;
use super::{container, count, docker, inspect, on, owner_filter, sh};
use crate::support::{Scratch, Terminal, wait_for};

/// The command lines of the container's processes, as the engine sees them.
fn processes(scratch: &Scratch, container: &str) -> String {
    docker(scratch, &["top", container])
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_behaviour_checks_pass_with_bash() {
    on("docker").run(["backends", "test", "docker"]).success();
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_behaviour_checks_pass_with_busybox_alone() {
    on("docker").env("TERMINAL_DOCKER_IMAGE", "rig-busybox").run(["backends", "test", "docker"]).success();
}

#[test]
#[ignore = "needs the podman rig: run tests/run"]
fn the_behaviour_checks_pass_on_podman() {
    on("podman").run(["backends", "test", "docker"]).success();
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn twenty_cold_runs_share_one_daemon_and_one_container() {
    let scratch = on("docker");
    let runs: Vec<_> =
        (0..20).map(|run| scratch.spawn(["exec", "-c", &format!("echo {run} >>runs; echo {run}")])).collect();
    for (number, run) in runs.into_iter().enumerate() {
        assert_eq!(run.finish().success().stdout, format!("{number}\n"));
    }
    assert_eq!(sh(&scratch, "sort -u runs | wc -l"), "20");
    assert_eq!(count(&scratch, &owner_filter(&scratch)), 1);

    let home = format!("HOME={}\0", scratch.home().display());
    let is_ours = |process: &std::fs::DirEntry| {
        let environment = std::fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(&home)
    };
    wait_for("one daemon alone", || {
        std::fs::read_dir("/proc").unwrap().flatten().filter(is_ours).count() == 1
    });
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn nothing_is_left_after_a_timeout_or_an_interrupt() {
    const SLEEPERS: &str = "sleep 600 & setsid sleep 600 & (sleep 600 &); echo up; sleep 600";
    let scratch = on("docker");
    let container = container(&scratch);
    let sleepers = || processes(&scratch, &container).matches("sleep 600").count();

    let run = scratch.spawn(["exec", "-c", SLEEPERS]);
    wait_for("the sleepers", || sleepers() >= 4);
    run.signal(Signal::INT);
    run.finish().fails(130, &["up"]);
    wait_for("the interrupted sleepers to go", || sleepers() == 0);

    scratch.run(["exec", "--timeout", "1", "-c", SLEEPERS]).fails(124, &[]);
    wait_for("the timed-out sleepers to go", || sleepers() == 0);
    assert_eq!(super::container(&scratch), container);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn orphans_leave_no_zombies() {
    let scratch = on("docker");
    sh(&scratch, "for orphan in $(seq 50); do (sleep 0.05 &); done");
    wait_for("the orphans to be reaped", || !sh(&scratch, "cat /proc/[0-9]*/stat; true").contains("(sleep)"));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_persistent_sandbox_keeps_its_files_across_restarts_and_stops() {
    let scratch = on("docker");
    for _ in 0..3 {
        sh(&scratch, "echo again >>/opt-log");
        scratch.run(["daemon", "stop"]).success();
    }
    let (name, filter) = (container(&scratch), owner_filter(&scratch));
    let id = name.trim_start_matches("hermes-sandbox-");
    scratch.run(["sandboxes", "stop", id]).success();
    let state = inspect(&scratch, &name)["State"].take();
    assert_eq!(state["Status"], "exited");
    assert_eq!(sh(&scratch, "wc -l </opt-log"), "3");
    assert_eq!(count(&scratch, &filter), 1);

    scratch.run(["sandboxes", "rm", id]).success();
    assert_eq!(count(&scratch, &filter), 0);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_misspelled_api_version_does_not_lose_the_sandbox() {
    let scratch = on("docker");
    let version = docker(&scratch, &["version", "--format", "{{.Server.APIVersion}}"]);
    sh(&scratch, "touch kept");
    scratch.run(["daemon", "stop"]).success();
    scratch.env("DOCKER_API_VERSION", "latest").exec(&[], "true").fails(125, &["DOCKER_API_VERSION"]);
    assert_eq!(sh(&scratch.env("DOCKER_API_VERSION", format!("v{version}")), "ls"), "kept");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_container_ends_on_the_first_signal() {
    let scratch = on("docker");
    let name = container(&scratch);
    docker(&scratch, &["kill", "--signal", "TERM", &name]);
    wait_for("the container to end", || inspect(&scratch, &name)["State"]["Running"] == false);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_container_removed_behind_our_back_is_reported_and_replaced() {
    let scratch = on("docker");
    let first = container(&scratch);
    sh(&scratch, "touch kept");
    let run = scratch.spawn(["exec", "-c", "echo up; sleep 600"]);
    run.wait_for_output("up");
    docker(&scratch, &["rm", "--force", &first]);
    run.finish().fails(125, &["The next "]);
    sh(&scratch, "test ! -e kept");

    docker(&scratch, &["rm", "--force", &container(&scratch)]);
    scratch.run(["exec", "--", "true"]).fails(125, &["removed"]);
    assert_eq!(count(&scratch, &owner_filter(&scratch)), 1);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn only_our_own_containers_are_pruned() {
    let (scratch, neighbour) = (on("docker"), on("docker"));
    let (ours, theirs) = (owner_filter(&scratch), owner_filter(&neighbour));
    let owner = ours.trim_start_matches("label=");
    docker(
        &scratch,
        &["create", "--label", owner, "--label", "hermes-sandbox.id=leftover", "rig-busybox", "true"],
    );
    assert_eq!(count(&scratch, &ours), 2);
    scratch.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!([count(&scratch, &ours), count(&scratch, &theirs)], [0, 1]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_reaper_removes_a_disposable_container_left_stopped() {
    let scratch = on("docker");
    let owner = owner_filter(&scratch).replace("label=", "--label=");
    let leave = |persistent: bool| {
        let label = format!("--label=hermes-sandbox.persistent={persistent}");
        let id = docker(
            &scratch,
            &["run", "--detach", &owner, &label, "--label=hermes-sandbox.id=left", "rig-busybox", "true"],
        );
        docker(&scratch, &["wait", &id]);
        format!("id={id}")
    };
    let (disposable, persistent) = (leave(false), leave(true));
    let after_a_start = |keys: &str| {
        scratch.config(format!("terminal: {{{keys}}}")).run(["exec", "--ephemeral", "--", "true"]).success();
        [count(&scratch, &disposable), count(&scratch, &persistent)]
    };
    assert_eq!(after_a_start("lifetime_seconds: 3000"), [1, 1]);
    assert_eq!(after_a_start("lifetime_seconds: 0, docker_orphan_reaper: false"), [1, 1]);
    assert_eq!(after_a_start("lifetime_seconds: 0"), [0, 1]);
    docker(&scratch, &["rm", persistent.trim_start_matches("id=")]);
}

fn a_terminal_has_a_size_keys_and_an_exit_code(rig: &str) {
    let scratch = on(rig);
    let terminal = Terminal::open(&scratch, ["shell"]);
    terminal.send("until [ \"$(stty size)\" = '24 80' ]; do sleep 0.1; done; echo size$((1))\r");
    terminal.wait_for_text("size1");
    terminal.resize(100, 30);
    terminal.send("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; echo size$((2)); head -n1 | od -An -tx1\r");
    terminal.wait_for_text("size2");
    // Ctrl-P is the first half of an engine's own detach sequence.
    terminal.send("\x10\r");
    terminal.wait_for_text("10 0a");
    terminal.send("exit 7\r");
    assert_eq!(terminal.wait_for_exit(), 7, "{}", terminal.screen());
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_terminal_works_on_docker() {
    a_terminal_has_a_size_keys_and_an_exit_code("docker");
}

#[test]
#[ignore = "needs the podman rig: run tests/run"]
fn a_terminal_works_on_podman() {
    a_terminal_has_a_size_keys_and_an_exit_code("podman");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn closing_a_terminal_ends_its_processes() {
    let scratch = on("docker");
    let container = container(&scratch);
    let terminal = Terminal::open(&scratch, ["shell"]);
    terminal.send("printf '\\0'; sleep 0.1; echo after$((1)); sleep 600\r");
    terminal.wait_for_text("after1");
    wait_for("the sleeper", || processes(&scratch, &container).contains("sleep 600"));
    terminal.signal(Signal::KILL);
    wait_for("the sleeper to go", || !processes(&scratch, &container).contains("sleep 600"));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_terminal_whose_end_the_engine_does_not_confirm_is_reported_as_lost() {
    // Only without the helper is the terminal the engine's own.
    let scratch = crate::support::backends::noexec();
    let spy = Spy::install(&scratch);
    let terminal = Terminal::open(&scratch, ["shell"]);
    terminal.send("echo ready$((1))\r");
    terminal.wait_for_text("ready1");
    spy.edit("/json HTTP", "\"Running\":false", "\"Running\":true ");
    terminal.send("exit 7\r");
    assert_eq!(terminal.wait_for_exit(), 125, "{}", terminal.screen());
    assert!(terminal.screen().contains("connection was lost"), "{}", terminal.screen());
}
