//! Jobs that wait. A held job waits as any other does, and holds up no other test's.

use rustix::process::Signal;

use super::{job_of, sandbox, sandbox_id, slurm, through_login_node, user, wait_for_state};
use crate::support::{Running, Scratch, Terminal, wait_for};

const HELD: &str = "terminal: {slurm_args: [--hold]}";

/// Starts a run, and gives it with the job that it waits for.
#[track_caller]
fn queued(scratch: &Scratch, flags: &[&str], reason: &str) -> (Running, String) {
    let running = scratch.start(flags, "echo ran");
    running.wait_for_output(reason);
    let row = sandbox(scratch);
    let detail = row["detail"].as_str().unwrap_or_default();
    assert!(row["state"] == "pending" && detail.contains(reason), "{row}");
    (running, detail.split(' ').nth(2).unwrap().into())
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn the_wait_is_explained_to_each_caller_and_is_no_part_of_the_timeout() {
    let seat = ["--licenses=seat", "--output=/dev/null", "--time=3"];
    let rival = slurm(&[&["sbatch", "--parsable", "--wrap=sleep 600"], &seat[..]].concat());
    wait_for_state(&rival, "RUNNING");
    let scratch = user().config("terminal: {slurm_args: [--licenses=seat]}");
    let (first, job) = queued(&scratch, &["--timeout", "4"], "as a licence is in use (Licenses)");
    let (second, same) = queued(&scratch, &[], "(Licenses)");
    assert_eq!(same, job);
    scratch.run(["sandboxes", "list"]).says(&[&format!("Slurm job {job} is queued")]);
    wait_for("the timeout to be past", || {
        slurm(&["squeue", "--noheader", "--Format=PendingTime", "--jobs", &job]).parse::<u32>().unwrap() > 4
    });
    slurm(&["scancel", &rival]);
    assert_eq!([first, second].map(|run| run.finish().success().stdout), ["ran\n"; 2]);
    assert_eq!(job_of(&scratch), job);
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn whatever_ends_the_wait_cancels_the_job() {
    let scratch = through_login_node(&Scratch::new()).config(HELD);
    let wait = || queued(&scratch, &[], "it is held (JobHeldUser)");
    let (running, job) = wait();
    running.signal(Signal::INT);
    running.finish().fails(130, &[]);
    wait_for_state(&job, "CANCELLED");

    let (running, job) = wait();
    scratch.run(["sandboxes", "rm", &sandbox_id(&scratch)]).success();
    running.finish().fails(125, &["stopped while it was queued"]);
    wait_for_state(&job, "CANCELLED");

    let (running, job) = wait();
    slurm(&["scancel", &job]);
    running.finish().fails(125, &[&format!("Slurm job {job} was cancelled. Nothing was run.")]);

    let (_running, job) = wait();
    scratch.kill_daemon();
    wait_for_state(&job, "CANCELLED");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn the_tui_shows_the_wait_and_a_killed_caller_leaves_nothing() {
    let scratch = user().config(HELD);
    let screen = Terminal::start(&scratch.command([""; 0]), 120, 30);
    screen.wait_for_text("Backends");
    screen.send("2");
    let (running, job) = queued(&scratch, &[], "(JobHeldUser)");
    screen.wait_for_text(&format!("Slurm job {job} is queued, as it is held"));
    running.signal(Signal::KILL);
    wait_for_state(&job, "CANCELLED");
    screen.wait_for_text("No sandboxes yet");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_job_that_can_never_start_is_not_waited_for() {
    let scratch = user().config("terminal: {slurm_time: '9:00:00'}");
    let refused =
        scratch.exec(&[], "true").fails(125, &["can never start (PartitionTimeLimit)", "slurm_time"]);
    let job = refused.stderr.split("Slurm job ").nth(1).unwrap().split(' ').next().unwrap();
    wait_for_state(job, "CANCELLED");
}
