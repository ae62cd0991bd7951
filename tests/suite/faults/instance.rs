//! Faults under a run in an Apptainer instance.

use super::{IN_SESSION, LONG_RUN, stall_readers};
use crate::support::{Finished, Running, Scratch, wait_for};

fn apptainer() -> Scratch {
    Scratch::new().with_rig("apptainer").env("TERMINAL_ENV", "singularity")
}

fn running() -> (Scratch, Running) {
    let scratch = apptainer();
    scratch.exec(IN_SESSION, "export KEPT=1").success();
    let run = scratch.start(IN_SESSION, LONG_RUN);
    scratch.pid_in("shell");
    (scratch, run)
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn the_instance_is_killed() {
    let (scratch, run) = running();
    let mut kill = scratch.program("apptainer");
    kill.args(["instance", "stop", "--force", "--all"])
        .env("APPTAINER_CONFIGDIR", scratch.home().join(".apptainer"));
    Finished::of(&mut kill).success();
    run.finish().fails(125, &["was lost", "not repeated"]);
    assert_eq!(scratch.exec(IN_SESSION, "cat starts; echo $KEPT").success().stdout, "start\n1\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn the_daemon_is_killed() {
    let (scratch, run) = running();
    scratch.kill_daemon();
    run.finish().fails(125, &["Lost the daemon"]);
    wait_for("the run to end", || scratch.exec(IN_SESSION, "test -e /proc/$(cat child)").code == 1);
    assert_eq!(scratch.exec(IN_SESSION, "cat starts").success().stdout, "start\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn its_temporary_folders_are_emptied() {
    let scratch = apptainer();
    let script = "export KEPT=1; find /tmp /var/tmp -mindepth 1 -delete; echo out; echo err >&2";
    for _ in 0..2 {
        let emptied = scratch.exec(IN_SESSION, script).success();
        assert_eq!((emptied.stdout.as_str(), emptied.stderr.as_str()), ("out\n", "err\n"));
    }
    assert_eq!(scratch.exec(IN_SESSION, "echo $KEPT").success().stdout, "1\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_reader_stalls() {
    stall_readers(&apptainer());
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_background_job_never_reaches_the_next_run() {
    let scratch = apptainer();
    let chatter = "while sleep 0.01; do echo background; done &";
    scratch.exec(IN_SESSION, chatter).success();
    let next = scratch.exec(IN_SESSION, "grep -R absent /tmp /var/tmp; sleep 0.2; seq 2000000").success();
    assert!(next.stdout.lines().map(|line| line.parse().ok()).eq((1..=2_000_000).map(Some)));
}
