//! Both sides change a path, and the host's version stays.

use serde_json::json;

use super::unguarded;
use crate::support::{Finished, Scratch, backends};

/// The person does `by_hand` while a run that does `script` is under way.
fn meanwhile(scratch: &Scratch, script: &str, by_hand: &str) -> Finished {
    let copy = scratch.copy();
    let (began, go) = (copy.with_file_name("began"), copy.with_file_name("go"));
    let gated =
        format!("{script}\ntouch ../began; until [ -e ../go ]; do sleep 0.02; done; rm ../began ../go");
    let running = scratch.start(&["--project", ".", "--json"], &gated);
    crate::support::wait_for("the run", || began.exists());
    scratch.by_hand(by_hand);
    std::fs::write(go, "").unwrap();
    running.finish().success()
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn the_hosts_stays_and_the_other_can_be_taken_from_the_record() {
    let scratch = unguarded(backends::ssh());
    scratch.by_hand("for name in both deleted_here deleted_there same own; do echo 0 > $name; done");
    let run = meanwhile(
        &scratch,
        "for name in both deleted_here new theirs; do echo far > $name; done; echo 1 > same; rm deleted_there",
        "for name in both deleted_there new own; do echo mine > $name; done; echo 1 > same; rm deleted_here",
    );
    assert_eq!(run.json()["conflicts"], json!(["deleted_there", "both", "deleted_here", "new"]));
    let mine = "both=mine deleted_there=mine new=mine own=mine same=1";
    assert_eq!(scratch.texts(), format!("{mine} theirs=far"));
    assert_eq!(
        scratch.far("cat both deleted_there new; ls deleted_*").stdout,
        "mine\nmine\nmine\ndeleted_there\n"
    );

    // The person's edits during the run are no part of it.
    scratch.undo(&[]).success();
    assert_eq!(scratch.texts(), mine);
    let kept = run.stderr.split("hermes-sandbox undo ").nth(1).unwrap().split('`').next().unwrap();
    scratch.run(["diff", kept]).says(&["-far", "+mine"]);
    scratch.undo(&[kept]).success();
    assert_eq!(scratch.texts(), "both=far deleted_here=far deleted_there=mine new=far own=mine same=1");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn with_no_record_the_other_is_kept_in_a_file() {
    let scratch = backends::ssh().config("approvals: {mode: off}\nhermes_sandbox: {undo: {enabled: false}}");
    scratch.write("both", "0");
    let run = meanwhile(&scratch, "echo far > both", "echo mine > both");
    let file = run.stderr.split("both as ").nth(1).unwrap().trim().trim_end_matches('.');
    assert_eq!(
        (scratch.texts(), std::fs::read_to_string(file).unwrap()),
        ("both=mine".into(), "far\n".into())
    );
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_large_file_that_came_in_parts_is_kept_whole() {
    let scratch = unguarded(backends::ssh());
    scratch.by_hand("head -c 3000000 /dev/urandom > big; cp big ../theirs; echo far >> ../theirs");
    let run = meanwhile(&scratch, "echo far >> big", "echo mine > big");
    let kept = run.stderr.split("hermes-sandbox undo ").nth(1).unwrap().split('`').next().unwrap();
    scratch.undo(&[kept]).success();
    scratch.by_hand("cmp big ../theirs");
}

#[test]
#[ignore = "needs the ssh and python rigs: run tests/run"]
fn commits_come_home_and_hooks_and_config_never_do() {
    let scratch = unguarded(backends::ssh()).with_git();
    scratch.by_hand(
        "mkdir hooks; echo true > hooks/pre-push; git config core.hooksPath hooks; git add -A; git commit -qm one
        git remote add origin https://me:canary@example.com/shop; echo true > .git/hooks/pre-commit",
    );
    let settings =
        || scratch.by_hand("cat .git/config .git/hooks/pre-commit hooks/*; ls .git/hooks .git/info");
    let before = settings();
    assert_eq!(
        scratch.far_json("git status --short; git remote get-url origin")["stdout"],
        "https://example.com/shop\n"
    );
    assert_eq!(scratch.listing(&["changes"]).len(), 0, "a refreshed index is no change");

    let run = scratch.far(
        "echo 1 > new; git add new; git commit -qm two; git config core.fsmonitor ./new; rm .git/hooks/pre-commit
        echo planted | tee .git/hooks/post-merge .git/info/attributes hooks/pre-push; mkdir sub; echo 'gitdir: ../x' > sub/.git",
    );
    run.success().says(&[
        "git's hooks",
        "hooks/pre-push",
        "never come home: .git/config, .git/hooks/post-merge",
    ]);
    assert_eq!(settings(), before);
    assert!(!scratch.work().join("sub/.git").exists());
    assert_eq!(
        scratch.by_hand("git fsck --strict; git status --short; git log --format='%s %an'"),
        "two T\none T\n"
    );
    assert_eq!(scratch.far("cat .git/hooks/pre-commit hooks/pre-push").stdout, "true\ntrue\n");
}

#[test]
#[ignore = "needs the ssh and python rigs: run tests/run"]
fn git_at_work_on_both_sides_loses_no_branch_or_commit() {
    let scratch = unguarded(backends::ssh()).with_git();
    let commit = "git commit -q --allow-empty -m";
    scratch.by_hand(&format!("touch a; git add a; {commit} one; git branch old; git pack-refs --all; git switch -qc new; {commit} two"));
    meanwhile(&scratch, "git gc -q", "git branch -qD old");
    assert_eq!(
        scratch.by_hand("git fsck --strict; git log --format=%s; git branch"),
        "two\none\n  main\n* new\n"
    );

    let run = meanwhile(&scratch, &format!("{commit} far"), &format!("{commit} mine"));
    let theirs = run.stderr.split("at the commit ").nth(1).unwrap().split(',').next().unwrap();
    assert_eq!(scratch.by_hand(&format!("git show -s --format=%s new {theirs}")), "mine\nfar\n");
    let paused =
        scratch.far_json("git rebase -q --force-rebase --exec false --exec ./planted HEAD~1 2>&1; true");
    assert_eq!(paused["planted"], json!([".git/rebase-merge/git-rebase-todo"]));
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn as_root_a_folder_that_the_user_cannot_write_holds_up_nothing_else() {
    let scratch = unguarded(crate::support::ssh::ready(&Scratch::ordinary()).env("TERMINAL_ENV", "ssh"));
    let key = scratch.write("../key", std::fs::read(scratch.variable("TERMINAL_SSH_KEY")).unwrap());
    scratch.env("TERMINAL_SSH_KEY", key).by_hand("mkdir vendor; touch a vendor/old; chmod 555 vendor");
    scratch.far("echo 2 | tee a vendor/new z").success().says(&["Could not be written", "vendor/new"]);
    assert_eq!(scratch.texts(), "a=2 vendor/old= z=2");
    assert_eq!(scratch.far("ls vendor").success().stdout, "old\n");
}
