//! A killed daemon, a full disk, and file systems that are not the usual one.

use super::coverage::fill;
use super::{WIPE, picture};
use crate::support::backends::local;
use crate::support::{BINARY, Finished, Scratch, wait_for};

const FILES: usize = 1500;

fn folders(scratch: &Scratch) -> usize {
    scratch.work().read_dir().unwrap().count()
}

#[test]
fn a_daemon_killed_during_a_run_or_its_record_loses_nothing() {
    // The run waits where it is killed. The last round ends first, and is killed while its content is read.
    for stop in ["true", "rm -r 1*", WIPE, "sed -i s/1/22/ */*; exit"] {
        let scratch = local();
        fill(&scratch, FILES);
        let (before, script) = (
            picture(&scratch.work()),
            scratch.write("../script.sh", format!("{stop}; touch ../there; exec sleep 600")),
        );
        let mut run = scratch.spawn(["exec", "sh", script.to_str().unwrap()]);
        wait_for("the run", || scratch.root().join("there").exists() || !run.is_running());
        scratch.kill_daemon();
        run.finish();
        scratch.undo(&[]).success();
        assert!(picture(&scratch.work()) == before, "{stop}");
    }
}

#[test]
fn an_undo_that_is_killed_anywhere_is_finished_by_asking_again() {
    let scratch = local();
    fill(&scratch, FILES);
    scratch.by_hand("chmod 2775 .; chmod 775 1* 3; echo last > zz");
    let before = picture(&scratch.work());
    for (script, sign) in [
        (WIPE, "0"),
        (WIPE, "0/0.txt"),
        (WIPE, "2/100.txt"),
        (WIPE, "9/499.txt"),
        ("rm -r *; mkdir zz; touch zz/inner", "0/1.txt"),
        ("rm 1/50.txt; sed -i s/1/22/ */*", "1/50.txt"),
    ] {
        let run = scratch.change(script);
        let daemon = scratch.daemon()["pid"]
            .as_i64()
            .and_then(|id| rustix::process::Pid::from_raw(id as i32))
            .unwrap();
        let mut undo = scratch.spawn(["undo", "--yes", &run]);
        while !scratch.work().join(sign).exists() && undo.is_running() {
            std::thread::yield_now();
        }
        rustix::process::kill_process(daemon, rustix::process::Signal::KILL).unwrap();
        undo.finish();
        wait_for("the daemon to die", || !crate::support::is_alive(daemon.as_raw_pid()));
        // Unless it had ended, a plain undo finishes it too, and does not take it back.
        let is_whole = picture(&scratch.work()) == before;
        scratch.undo(Vec::from_iter(is_whole.then_some(run.as_str())).as_slice()).success();
        assert!(picture(&scratch.work()) == before, "{sign}: {} folders", folders(&scratch));
    }
    assert!(scratch.listing(&["changes"]).iter().all(|change| !change["run_id"].is_null()));
}

#[test]
fn a_daemon_that_stops_loses_no_change() {
    let scratch = local();
    scratch.by_hand("echo 1 > a; echo 1 > b");
    let run = scratch.start(&[], "rm a; exec sleep 600");
    wait_for("the run", || !scratch.work().join("a").exists());
    scratch.run(["daemon", "stop"]).success();
    run.finish().fails(130, &["git cannot restore: a"]);
    scratch.write("b", "mine");
    scratch.undo(&[]).success();
    assert_eq!(scratch.texts(), "a=1 b=mine");
}

/// In a mount namespace of its own, with the binary as `$0`.
fn with_mounts(scratch: &Scratch, script: &str) -> Finished {
    let mut command = scratch.program("unshare");
    command.arg(if rustix::process::geteuid().is_root() { "-m" } else { "-rm" });
    Finished::of(command.args([
        "sh",
        "-ec",
        &format!("trap '\"$0\" daemon stop >/dev/null' EXIT\n{script}"),
        BINARY,
    ]))
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the mount namespaces of the hermes rig: run tests/run"]
fn a_full_disk_under_the_record_loses_nothing_and_names_the_gap() {
    let scratch = local();
    scratch.exec(&["--no-project"], "true").success();
    scratch.run(["daemon", "stop"]).success();
    scratch
        .env("STORE", scratch.state_folder().join("changes"))
        .write("../wipe.sh", "rm kept; echo 2 > late; echo 2 > made");
    let script = r#"mkdir "$STORE"; mount -t tmpfs -o size=4m,mode=700 none "$STORE"
        echo 1 > kept; "$0" exec true; cat /dev/zero > "$STORE/filler" || true
        echo 1 > late; "$0" exec sh ../wipe.sh; "$0" undo --yes; grep . kept late made; rm kept
        rm "$STORE/filler"; "$0" exec rm late; "$0" daemon stop; "$0" undo --yes; "$0" changes; cat late"#;
    let words = [
        "late: there was no room",
        "made: there was no room",
        "kept:1\nlate:2\nmade:2\n",
        "sh ../wipe.sh\n",
        "restore  late",
    ];
    with_mounts(&scratch, script).says(&words);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the mount namespaces of the hermes rig: run tests/run"]
fn a_full_disk_under_the_project_leaves_no_half_file() {
    let script = r#"mount -t tmpfs -o size=2m none .; cd "$PWD"; head -c 900000 /dev/urandom > data; cp data ../data
        "$0" exec -c 'echo small > data'; cat /dev/zero > filler || true
        "$0" undo --yes || echo "failed with $?"; ls -A; cat data; rm filler; "$0" undo --yes "$("$0" changes | awk '/echo small/ {print $1}')"; cmp data ../data"#;
    with_mounts(&local(), script).says(&["data: No space left", "failed with 1\ndata\nfiller\nsmall\n"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the mount namespaces of the hermes rig: run tests/run"]
fn a_mount_inside_the_project_is_not_crossed() {
    let script = r#"mkdir mounted; mount -t tmpfs none mounted; echo 1 > mounted/file
        "$0" exec --json -c 'rm mounted/file; touch mounted/new'"#;
    with_mounts(&local(), script).says(&[r#""changes":{"added":0,"modified":0,"deleted":0"#]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the mount namespaces of the hermes rig: run tests/run"]
fn with_no_watches_to_be_had_it_walks() {
    let script = r#"echo 0 > /proc/sys/user/max_inotify_watches; mkdir folder; echo 1 > folder/file; "$0" exec true
        "$0" exec -c 'echo 2 > folder/file'; "$0" undo --yes; cat folder/file; "$0" daemon stop"#;
    // The limit is that of this user namespace alone.
    Finished::of(local().program("unshare").args(["-r", "sh", "-ec", script, BINARY]))
        .says(&["revert   folder/file", "\n1\n"]);
}
