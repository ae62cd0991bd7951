//! How long and how much is kept, and forgetting.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::support::backends::local;
use crate::support::{Approver, Scratch, files_under, wait_for};

fn stored(scratch: &Scratch) -> Vec<std::path::PathBuf> {
    files_under(&scratch.state_folder().join("changes"))
}

/// Noise is not compressed, so it can be found as it is.
fn holds(scratch: &Scratch, noise: &[u8]) -> bool {
    stored(scratch).iter().flat_map(fs::read).any(|bytes| memchr::memmem::find(&bytes, noise).is_some())
}

fn noise(scratch: &Scratch, name: &str) -> Vec<u8> {
    scratch.by_hand(&format!("head -c 2000 /dev/urandom > {name}"));
    fs::read(scratch.work().join(name)).unwrap()
}

#[test]
fn a_forgotten_path_leaves_no_copy_and_is_never_deleted_by_undo() {
    let scratch = local();
    let (first, other) = (noise(&scratch, ".env"), noise(&scratch, "other"));
    let run = scratch.change("echo changed > .env; rm other");
    assert!(holds(&scratch, &first));
    scratch.run(["changes", "forget", "typo"]).fails(125, &["Nothing is recorded of `typo`"]);
    scratch.run(["changes", "forget", ".env"]).says(&["changes remember .env"]);
    let later = noise(&scratch, ".env");
    scratch.run(["daemon", "stop"]).success();
    scratch.undo(&[&run]).says(&[".env: it is forgotten"]);
    assert!(!holds(&scratch, &first) && !holds(&scratch, &later));
    assert_eq!(
        [".env", "other"].map(|name| fs::read(scratch.work().join(name)).unwrap()),
        [later.clone(), other]
    );

    scratch.run(["changes", "remember", ".env"]).success();
    scratch.change("rm .env");
    scratch.undo(&[]).success();
    assert_eq!(fs::read(scratch.work().join(".env")).unwrap(), later);
    scratch.run(["changes", "forget", "."]).says(&["record is removed"]);
    assert!(stored(&scratch).is_empty() && scratch.listing(&["changes"]).is_empty());
}

#[test]
fn a_path_stays_forgotten_when_its_record_goes_and_undo_leaves_its_last_copy() {
    let scratch = local();
    let secret = noise(&scratch, ".env");
    scratch.run(["changes", "forget", ".env"]).success();
    scratch.run(["changes", "forget", "."]).success();
    scratch.change("true");
    assert!(!holds(&scratch, &secret));
    scratch.change("mv .env moved");
    scratch.undo(&[]).fails(1, &["moved: it was moved from .env"]);
    assert_eq!(fs::read(scratch.work().join("moved")).unwrap(), secret);
}

#[test]
fn a_project_that_nearly_fills_the_cap_keeps_the_change_that_destroyed_work() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 8}}");
    scratch.by_hand("head -c 6000000 /dev/urandom | split -b 100000; echo words > thesis");
    let (plain, loss) = (scratch.change("touch first"), scratch.change("rm thesis"));
    scratch.change("touch last");
    scratch.by_hand("head -c 1800000 /dev/urandom | split -b 100000 - more");
    assert_eq!(scratch.listing(&["changes"]).len(), 2);
    scratch.undo(&[&plain]).fails(125, &["no longer kept"]);
    scratch.undo(&["--since", &loss]).says(&["restore  thesis", "no longer kept"]);
}

#[test]
fn old_entries_and_abandoned_projects_go_with_their_content() {
    let scratch = local();
    fs::create_dir(scratch.root().join("abandoned")).unwrap();
    let (old, abandoned) = (noise(&scratch, "old"), noise(&scratch, "../abandoned/file"));
    scratch.unasked(&["--project", "../abandoned"], "true");
    scratch.change("rm old");
    scratch.run(["daemon", "stop"]).success();
    for file in stored(&scratch) {
        fs::File::open(file)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(8 * 86_400))
            .unwrap();
    }
    scratch.config("hermes_sandbox: {undo: {days: 9}}").change("touch new");
    assert!(scratch.listing(&["changes"]).len() == 2 && holds(&scratch, &old) && holds(&scratch, &abandoned));
    assert_eq!(scratch.config("").listing(&["changes"]).len(), 1);
    assert!(!holds(&scratch, &old) && !holds(&scratch, &abandoned));
}

#[test]
fn the_cap_holds_and_the_newest_change_can_still_be_undone() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 8}}");
    let used =
        || stored(&scratch).iter().flat_map(fs::metadata).map(|status| status.blocks() * 512).sum::<u64>();
    let mut previous = Vec::new();
    for _ in 0..24 {
        previous = fs::read(scratch.work().join("data")).unwrap_or_default();
        scratch.change("head -c 700000 /dev/urandom > data");
        let kept = scratch.listing(&["changes"]).len();
        assert!(used() <= 8 << 20 && kept < 12, "{} bytes, {kept} changes", used());
    }
    scratch.undo(&[]).success();
    assert!(fs::read(scratch.work().join("data")).unwrap() == previous);
}

#[test]
#[cfg(target_os = "linux")]
fn many_projects_do_not_use_up_the_watchers_and_each_can_still_be_undone() {
    let scratch = local();
    for number in 0..20 {
        scratch.write(format!("{number}/file"), "1");
        scratch.unasked(&["--project", &number.to_string()], "rm file");
    }
    let descriptors = format!("/proc/{}/fd", scratch.daemon()["pid"]);
    let watchers = || {
        let targets =
            fs::read_dir(&descriptors).unwrap().flatten().flat_map(|entry| fs::read_link(entry.path()));
        targets.filter(|target| target.to_string_lossy().contains("inotify")).count()
    };
    wait_for("the idle recorders to close", || watchers() <= 14);
    scratch.undo(&["--project", "0"]).success();
    assert_eq!(scratch.texts(), "0/file=1");
}

#[test]
fn what_does_not_fit_is_named_and_undo_leaves_it() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 2}}");
    scratch.by_hand("echo small > small; head -c 3000000 /dev/urandom > big");
    scratch.change("echo over > big; echo over > small; head -c 3000000 /dev/urandom > made");
    scratch.undo(&[]).says(&["big: there was no room", "made: there was no room"]);
    assert_eq!(scratch.by_hand("cat big small; wc -c < made"), "over\nsmall\n3000000\n");
}

#[test]
fn a_project_that_makes_way_for_another_keeps_its_changes_and_does_not_push_back() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 8}}");
    scratch.by_hand("echo 1 > notes; head -c 3500000 /dev/urandom | split -b 100000");
    scratch.by_hand("mkdir ../other; cd ../other; head -c 3500000 /dev/urandom | split -b 100000");
    let run = scratch.change("echo 2 > notes");
    let in_other = |script| scratch.unasked(&["--project", "../other"], script)["changes"].clone();
    in_other("true");
    scratch.change("true");
    assert_eq!(in_other("for file in x*; do echo > $file; done")["not_restorable"], 0);
    scratch.undo(&[&run]).success();
    assert_eq!(scratch.by_hand("cat notes"), "1\n");
}

#[test]
fn an_approved_deletion_is_spared_whole_and_a_run_that_is_kept_in_part_says_so() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 8}}");
    scratch.by_hand("mkdir data; echo 1 > data/file; echo 1 > first; echo 1 > plain");
    let (approver, wait) = (Approver::attach(&scratch), "until [ -e ../go ]; do sleep 0.05; done");
    let in_two_parts = |script: String, sign: &str, is_asked: bool| {
        let run = scratch.start(&["--json"], &script);
        is_asked.then(|| approver.approve());
        wait_for("its first part", || scratch.by_hand(&format!("cat {sign}")) == "2\n");
        scratch.change("true");
        scratch.write("../go", "");
        let id = run.finish().success().json()["run_id"].as_str().unwrap().to_owned();
        scratch.by_hand("rm ../go");
        id
    };
    let plain = in_two_parts(format!("echo 2 > plain; {wait}; touch late"), "plain", false);
    let approved = in_two_parts(format!("echo 2 > first; {wait}; rm -rf data"), "first", true);
    let oldest = stored(&scratch).into_iter().find(|file| file.ends_with("entries/0")).unwrap();
    fs::File::open(oldest)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(9 * 86_400))
        .unwrap();
    scratch.run(["changes"]).success();
    scratch.undo(&[&plain]).says(&["remove   late", "no longer kept"]);

    (0..12).for_each(|_| drop(scratch.change("head -c 900000 /dev/urandom > out")));
    assert!(scratch.listing(&["changes"]).len() < 10);
    scratch.undo(&[&approved]).success();
    assert_eq!(scratch.by_hand("cat first data/file"), "1\n1\n");
}

#[test]
fn a_small_project_is_covered_beside_a_full_record_and_displaces_nothing() {
    let scratch = local().config("hermes_sandbox: {undo: {max_mb: 8}}");
    scratch.by_hand("head -c 6000000 /dev/urandom | split -b 100000; mkdir ../small; echo 1 > ../small/file");
    scratch.change("true");
    let size = || stored(&scratch).iter().flat_map(fs::metadata).map(|status| status.len()).sum::<u64>();
    let before = size();
    assert_eq!(scratch.unasked(&["--project", "../small"], "echo 2 > file")["changes"]["not_restorable"], 0);
    assert!(size() > before);
}
