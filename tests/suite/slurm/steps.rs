//! One of a launch's two steps cannot start. Whatever the other is doing then, the caller is told why.

use std::fs;

use super::{user, wrap};
use crate::support::{Scratch, wait_for};

const REFUSE: &str = "echo 'Step limit reached' >&2; exit 1";

/// Runs a command, with scripts that go before the input's `srun` and the output's.
#[track_caller]
fn is_refused(scratch: &Scratch, input: &str, output: &str) {
    let script = format!("case $* in *--job-name=input*) {input} ;; *--job-name=output*) {output} ;; esac");
    wrap(scratch, "srun", &script);
    let ran = scratch.exec(&[], "true").fails(125, &["Step limit reached"]);
    assert!(!ran.stderr.contains("Killed") && !ran.stderr.contains("No such process"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn the_input_fails_before_the_outputs_pipe_is_open() {
    let scratch = user();
    wrap(&scratch, "tee", "sleep 0.5");
    is_refused(&scratch, REFUSE, ":");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn the_input_fails_while_the_other_srun_heeds_no_signal() {
    let input = format!("until rm ~/deaf 2>/dev/null; do sleep 0.05; done; {REFUSE}");
    is_refused(&user(), &input, "trap '' TERM; : >~/deaf; exec sleep 100");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn either_fails_while_the_other_waits_on_the_node_and_no_pipes_are_left() {
    // A run tries several launches. Each waits for its own pipes, whose token follows the verb and the id.
    let late = format!(
        r#"job=${{1#--jobid=}}
        until [ "$1" = serve ] || [ "$1" = relay ]; do shift; done
        until ls /tmp/.hermes-sandbox-$job-$3/err >~/pipe 2>/dev/null; do sleep 0.05; done; {REFUSE}"#
    );
    for (input, output) in [(&*late, ":"), (":", &late)] {
        let scratch = user();
        is_refused(&scratch, input, output);
        scratch.run(["sandboxes", "prune", "--all"]).success();
        let pipe = fs::read_to_string(scratch.home().join("pipe")).unwrap();
        assert!(pipe.ends_with("/err\n"), "{pipe}");
        wait_for("the pipes to go", || !fs::exists(pipe.trim()).unwrap());
    }
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn both_fail() {
    is_refused(&user(), REFUSE, REFUSE);
}
