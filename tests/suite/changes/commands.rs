//! `changes`, `diff` and `undo`.

use std::fs;

use serde_json::json;

use super::{WIPE, picture};
use crate::support::backends::local;
use crate::support::{Finished, Terminal, wait_for};

#[test]
fn a_first_run_with_no_daemon_is_listed_and_so_are_the_persons_edits() {
    let scratch = local();
    scratch.by_hand("echo 1 > kept; echo 1 > edited; echo 1 > gone; echo 1 > same");
    let run = scratch.unasked(
        &["--session", "s"],
        "echo 2 > edited; rm gone; mkdir -p new/empty; echo 1 > same; touch kept",
    );
    assert_eq!(run["changes"], json!({"added": 1, "modified": 1, "deleted": 1, "not_restorable": 0}));
    let idle = scratch.unasked(&[], "touch passing; rm passing");
    assert_eq!(idle["changes"], json!({"added": 0, "modified": 0, "deleted": 0, "not_restorable": 0}));
    scratch.write("kept", "mine");

    let changes = scratch.listing(&["changes"]);
    assert_eq!(
        json!([changes.len(), changes[0]["run_id"], changes[1]["id"], changes[1]["run_id"]]),
        json!([2, null, run["run_id"], run["run_id"]])
    );
    let paths = changes[1]["paths"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["path"], it["change"], it["restorable"]]));
    assert_eq!(
        json!(Vec::from_iter(paths)),
        json!([["edited", "modified", true], ["gone", "deleted", true], ["new/empty", "added", true]])
    );
    assert_eq!(scratch.listing(&["changes", "--session", "s"]), changes[1..]);
    scratch.run(["changes", &run["run_id"].as_str().unwrap()[..6]]).says(&[
        "M edited",
        "D gone",
        "A new/empty/",
    ]);
    scratch.undo(&[idle["run_id"].as_str().unwrap()]).says(&["nothing to undo"]);
    scratch.undo(&["--session", "typo"]).says(&["belongs to the session `typo`"]);
    scratch.run(["undo", "--dry-run", changes[0]["id"].as_str().unwrap()]).says(&["likely your own"]);
    scratch.undo(&["nosuch"]).fails(125, &["There is no change `nosuch`"]);
    assert_eq!(scratch.unasked(&["--no-project"], "true")["changes"], json!(null));
}

#[test]
fn an_undo_is_logged_and_can_be_undone() {
    let scratch = local();
    scratch.write("file", "1");
    let run = scratch.change("echo 2 > file");
    scratch.undo(&[]).says(&["revert   file"]);
    scratch.undo(&[&run]).says(&["nothing to undo"]);
    assert_eq!(scratch.texts(), "file=1");
    scratch.undo(&[]).success();
    assert_eq!(scratch.texts(), "file=2");
    assert!(scratch.listing(&["log"])[1]["command"].as_str().unwrap().starts_with(&format!("undo {run:.8}")));
}

#[test]
fn a_conflict_changes_nothing_until_the_person_keeps_their_edit() {
    let scratch = local();
    scratch.by_hand("echo 1 > a; echo 1 > b");
    let run = scratch.change("echo 2 > a; echo 2 > b; mkdir new; echo 2 > new/made");
    scratch.by_hand("echo mine > a; echo mine > new/own");
    let before = picture(&scratch.work());
    scratch.undo(&[&run]).fails(1, &["a: it has been edited since", "--keep-edits"]);
    assert_eq!(picture(&scratch.work()), before);
    scratch.undo(&[&run, "--keep-edits"]).success();
    assert_eq!(scratch.texts(), "a=mine b=1 new/own=mine");
}

#[test]
fn a_range_passes_over_the_persons_edits_and_other_sessions() {
    let scratch = local();
    scratch.by_hand("echo 0 > a; echo 0 > both");
    let marker = scratch.change("true");
    scratch.unasked(&["--session", "s"], "echo 1 > a; echo 1 > both");
    scratch.by_hand("echo mine > own; echo mine > both");
    scratch.unasked(&["--session", "other"], "echo 2 > others");
    scratch.unasked(&["--session", "s"], "echo 3 > a; rm both; echo 3 > new");
    scratch.undo(&["--session", "s"]).fails(1, &["both: it was edited between these runs"]);
    scratch.undo(&["--session", "s", "--keep-edits"]).success();
    assert_eq!(scratch.texts(), "a=0 both=mine others=2 own=mine");
    scratch.undo(&["--since", &marker, "--keep-edits"]).success();
    assert_eq!(scratch.texts(), "a=0 both=mine own=mine");
}

#[test]
fn single_paths_come_back_with_their_folders() {
    let scratch = local();
    scratch.by_hand("mkdir -p deep/er sub; chmod 700 deep; echo a > deep/er/a; echo b > deep/b; echo c > sub/c; echo c > c");
    let run = scratch.change("rm -r deep sub/c c");
    scratch.change("echo later > later");
    scratch.undo(&["--path", "deep/er/"]).success();
    Finished::of(
        scratch.command(["undo", "-y", &run, "--path", "c"]).current_dir(scratch.work().join("sub")),
    )
    .success();
    assert_eq!(scratch.texts(), "deep/er/a=a later=later sub/c=c");
    assert_eq!(picture(&scratch.work())[std::path::Path::new("deep")].0, 0o40700);
    scratch.undo(&[&run, "--path", "later"]).fails(125, &["`later` is not among those changes"]);
    scratch.undo(&[&run, "--path", "../x"]).fails(125, &["is not in the project"]);
}

#[test]
fn it_asks_first_and_does_only_what_was_shown() {
    let scratch = local();
    scratch.change("echo 1 > a");
    scratch.run(["undo"]).fails(126, &["remove   a", "--yes"]);
    scratch.run(["undo", "--dry-run"]).says(&["remove   a"]);
    for (meanwhile, answer, code, left) in
        [("true", "\r", 126, "a=1"), ("echo 2 > b", "y\r", 125, "a=1 b=2"), ("true", "y\r", 0, "a=1")]
    {
        let prompt = Terminal::open(&scratch, ["undo"]);
        prompt.wait_for_text("[y/N]");
        scratch.change(meanwhile);
        prompt.send(answer);
        assert_eq!(
            (prompt.wait_for_exit(), scratch.texts().as_str()),
            (code, left),
            "{}",
            prompt.transcript()
        );
    }
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn git_applies_the_diff_in_both_directions() {
    let scratch = local().with_git();
    scratch.by_hand(
        r#"seq 40 > long; printf 'no newline' > bare; printf 'a\r\nb\rc\r\n' > returns; printf '\0\1\2' > binary; echo x > gone
        printf 'caf\351\n' > latin; echo x > mode; echo x > becomes-link; ln -s long link; : > was-empty; mkdir folder; echo x > folder/x
        echo '-- a' > 'with space'; cp -a . ../before"#,
    );
    let run = scratch.change(
        r#"sed -i '1i first
        s/^20$/twenty/; /^40$/d' long; echo ', now' >> bare; printf 'a\r\nB\rc\r\n' > returns; head -c 3000 /dev/zero >> binary
        rm -r gone was-empty becomes-link folder; printf '\351' >> latin; chmod +x mode; ln -s long becomes-link; ln -sf bare link
        : > empty; echo x > folder; echo '++ b' > 'with space'; echo x > "$(printf 'odd\t"\377名')"; git add long"#,
    );
    let patch = scratch.root().join("patch");
    assert!(
        scratch.command(["diff", &run]).stdout(fs::File::create(&patch).unwrap()).status().unwrap().success()
    );
    let without_git = |folder: &str| {
        let mut files = picture(&scratch.root().join(folder));
        files.retain(|path, _| !path.starts_with(".git"));
        files
    };
    let before = without_git("before");
    scratch.by_hand("cd ../before; git apply ../patch");
    assert_eq!(without_git("before"), without_git("work"));
    scratch.by_hand("git apply -R ../patch");
    assert_eq!(without_git("work"), before);
}

#[test]
fn a_terminal_gets_a_diff_that_cannot_drive_it() {
    let scratch = local();
    scratch.change(r"printf '\033]0;title\007\n' > escapes; printf '\0' > binary");
    let reader = Terminal::open(&scratch, ["diff"]);
    reader.wait_for_exit();
    let screen = reader.wait_for_text(r"+\u{1b}]0;title\u{7}");
    assert!(screen.contains("# binary: a binary file, from nothing to 1 B"), "{screen}");
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_project_that_a_run_deleted_or_moved_is_restored() {
    for (script, place) in [("rm -r ../work", "."), ("mv ../work ../moved", "moved"), (WIPE, "work")] {
        let scratch = local().with_real_project();
        let (before, run) = (picture(&scratch.work()), scratch.change(script));
        let outside = |args: &[&str]| {
            Finished::of(
                scratch.command(args).current_dir(scratch.root().join(place)).env("PWD", scratch.work()),
            )
        };
        outside(&["daemon", "stop"]).success();
        outside(&["changes", "--project", scratch.work().to_str().unwrap()]).says(&[&run[..8]]);
        outside(&["undo", "--yes"]).success();
        assert!(picture(&scratch.work()) == before, "{script}");
    }
}

#[test]
fn a_project_that_the_person_moved_keeps_its_record() {
    let scratch = local();
    scratch.write("file", "1");
    let (run, moved) = (scratch.change("rm file"), scratch.root().join("moved"));
    fs::rename(scratch.work(), &moved).and_then(|()| fs::create_dir(scratch.work())).unwrap();
    Finished::of(scratch.command(["undo", "--yes", &run]).current_dir(&moved)).success();
    assert!(moved.join("file").exists() && scratch.texts().is_empty());
}

#[test]
fn runs_that_overlap_go_on_side_by_side_and_their_shared_change_says_so() {
    let scratch = local();
    let slow = scratch.start(&["--json"], "touch first; until [ -e ../go ]; do sleep 0.05; done; touch last");
    wait_for("the slow run", || scratch.work().join("first").exists());
    let quick = scratch.change("touch quick");
    scratch.write("../go", "");
    let slow = slow.finish().success().json();
    assert_eq!(slow["changes"]["added"], 3);
    scratch.undo(&[&quick]).says(&["Another run was under way"]);
    assert_eq!(scratch.texts(), "first= last=");
}

#[test]
fn a_file_that_came_and_went_in_a_range_comes_back_as_the_person_left_it() {
    let scratch = local();
    let first = scratch.change("echo draft > notes");
    scratch.write("notes", "mine");
    scratch.change("rm notes");
    scratch.undo(&["--since", &first]).fails(1, &["notes: it was edited between these runs"]);
    scratch.undo(&["--since", &first, "--keep-edits"]).success();
    assert_eq!(scratch.texts(), "notes=mine");
}
