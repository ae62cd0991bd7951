//! A run that one of our limits ends is told which.

use super::{as_user, on};
use crate::support::backends::singularity;

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_kill_for_memory_is_named_and_no_other_kill_is() {
    let scratch = on("docker").config("terminal: {container_memory: 64}");
    scratch.exec(&[], "head -c 2G /dev/zero | tail").fails(137, &["was killed", "64 MB", "container_memory"]);
    let killed = scratch.exec(&[], "kill -9 $$").fails(137, &[]);
    assert!(!killed.stderr.contains("memory"), "{killed}");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_limit_on_processes_is_named() {
    let scratch = on("docker").config("terminal: {docker_extra_args: [--pids-limit=60]}");
    let forking =
        r#"dash -c 'trap "kill \$jobs" EXIT; for _ in $(seq 99); do sleep 600 & jobs="$jobs $!"; done'"#;
    scratch.exec(&[], forking).fails(2, &["limit of 60 processes", "--pids-limit"]);
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn the_limits_on_space_are_named() {
    let scratch = on("docker").config("terminal: {docker_shm_size: 1m, container_persistent: false}");
    let full = scratch.exec(&[], "head -c 2M /dev/zero >/dev/shm/large");
    full.fails(1, &["/dev/shm holds 1 MB (docker_shm_size)", "/tmp holds 2g"]);
    scratch.exec(&[], "kill -BUS $$").fails(135, &["docker_shm_size"]);

    let scratch = singularity().config("terminal: {singularity_overlay: tmpfs}");
    // Root's is as large as half the memory.
    as_user(&scratch, r#""$0" exec -c 'head -c 200M /dev/zero >/large'"#)
        .0
        .fails(1, &["singularity_overlay"]);
}
