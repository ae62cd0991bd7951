//! Faults under a run in a Docker container.

use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use super::{IN_SESSION, LONG_RUN};
use crate::support::{Finished, Running, Scratch, wait_for};

fn docker(scratch: &Scratch, args: &[&str]) -> String {
    Finished::of(scratch.program("docker").args(args)).success().stdout.trim().into()
}

/// A run in a container, whose count of starts is on the host, and that container's id.
fn running() -> (Scratch, Running, String) {
    let scratch = Scratch::new().with_rig("docker").env("TERMINAL_ENV", "docker");
    scratch.exec(IN_SESSION, "export KEPT=1").success();
    let run = scratch.start(IN_SESSION, LONG_RUN);
    scratch.pid_in("shell");
    let container =
        docker(&scratch, &["ps", "-q", "--filter", &format!("volume={}", scratch.work().display())]);
    (scratch, run, container)
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_container_is_killed_or_removed() {
    for verb in [&["kill"][..], &["rm", "--force"]] {
        let (scratch, run, container) = running();
        docker(&scratch, &[verb, &[&container]].concat());
        run.finish().fails(125, &["The container", "not repeated"]);
        assert_eq!(scratch.exec(IN_SESSION, "cat starts; echo $KEPT").success().stdout, "start\n1\n");
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_daemon_is_killed_and_the_next_finds_the_sandbox() {
    let (scratch, run, container) = running();
    scratch.kill_daemon();
    run.finish().fails(125, &["Lost the daemon"]);
    wait_for("the run to end", || scratch.exec(IN_SESSION, "test -e /proc/$(cat child)").code == 1);
    assert_eq!(scratch.exec(IN_SESSION, "cat starts").stdout, "start\n");
    assert_eq!(scratch.listing(&["sandboxes", "prune", "--all"]).len(), 1);
    assert_eq!(docker(&scratch, &["ps", "-aq", "--filter", &format!("id={container}")]), "");
}

/// The rig's engine is shared, so this starts one of its own, and copies the image to it.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, and the docker rig: run tests/run"]
fn as_root_the_engine_is_killed_and_comes_back() {
    let scratch = Scratch::new().with_rig("docker").env("TERMINAL_ENV", "docker");
    docker(&scratch, &["save", "--output", "../image.tar", "rig-bash"]);
    let (folder, script) = (scratch.root(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rigs/engine.sh"));
    let _engine = Running::start(scratch.program("bash").arg(script).arg(folder));
    let socket = folder.join("docker.sock");
    scratch.env("DOCKER_HOST", format!("unix://{}", socket.display()));
    let await_engine =
        || wait_for("the engine", || Finished::of(scratch.program("docker").arg("ps")).code == 0);
    await_engine();
    docker(&scratch, &["load", "--input", "../image.tar"]);

    scratch.exec(IN_SESSION, "export KEPT=1; echo file >/kept").success();
    let run = scratch.start(IN_SESSION, LONG_RUN);
    scratch.pid_in("shell");
    let engine = rustix::net::sockopt::socket_peercred(UnixStream::connect(&socket).unwrap()).unwrap().pid;
    rustix::process::kill_process(engine, Signal::KILL).unwrap();
    run.finish().fails(125, &["Could not reach", "not repeated"]);
    scratch.exec(IN_SESSION, LONG_RUN).fails(125, &["Could not reach", "docker.sock"]);

    scratch.write(folder.join("restart"), "");
    await_engine();
    let next =
        scratch.exec(IN_SESSION, "cat starts /kept; echo $KEPT; ! grep -aq 'sleep.60[0]' /proc/*/cmdline");
    assert_eq!(next.success().stdout, "start\nfile\n1\n");
    assert_eq!(scratch.listing(&["sandboxes", "prune", "--all"]).len(), 1);
    assert_eq!(docker(&scratch, &["ps", "-aq"]), "");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn its_temporary_folders_are_emptied() {
    let (scratch, run, container) = running();
    docker(&scratch, &["exec", &container, "find", "/tmp", "/dev/shm", "-mindepth", "1", "-delete"]);
    run.signal(Signal::INT);
    run.finish().fails(130, &[]);
    scratch.exec(IN_SESSION, "rm -rf /tmp/* /tmp/.[!.]*").success();
    let next = scratch.exec(IN_SESSION, "cat starts; echo $KEPT; test ! -e /proc/$(cat child)");
    assert_eq!(next.success().stdout, "start\n1\n");
}
