//! Ways to lose work under default settings. Each is judged on the thing that a path stands for on the host.

use std::fs;

use crate::support::backends::{docker, singularity};
use crate::support::{Approver, Finished, Scratch, wait_for};

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_grant_holds_for_one_project() {
    let scratch = docker();
    let [a, b] = ["a", "b"].map(|project| scratch.write(format!("{project}/tests/kept"), ""));
    let approver = Approver::attach(&scratch);
    let granted = scratch.start(&["--project", "a"], "rm -rf build");
    approver.answer(&["approve", "--always", "--scope", "program"]);
    granted.finish().success();
    drop(approver);
    scratch.exec(&["--project", "b"], "rm -rf tests").fails(126, &["recursive-delete"]);
    scratch.exec(&["--project", "a"], "rm -rf tests").success();
    assert!(b.exists() && !a.exists());
    assert!(scratch.listing(&["approvals", "grants"])[0]["project"].as_str().unwrap().ends_with("work/a"));
}

#[test]
fn a_released_grant_that_names_only_the_workspace_is_listed_and_asks_again() {
    let scratch = Scratch::new();
    scratch.run(["log"]).success();
    let grant = |id: &str, folder: &str| {
        let grant = serde_json::json!({"scope": "program", "rule": "recursive-delete", "program": "rm", "folder": folder});
        serde_json::json!({"id": id, "backend": "docker", "created": "2026-12-01T09:00:00Z", "grant": grant})
    };
    let stored =
        serde_json::json!({"version": 1, "content": [grant("1", "/workspace"), grant("2", "/srv/app")]});
    scratch.write(scratch.state_folder().join("../grants.json"), stored.to_string());
    assert_eq!(scratch.listing(&["approvals", "grants"]).len(), 2);
    let check =
        |cwd| scratch.run(["check", "--backend", "docker", "--project", ".", "--cwd", cwd, "rm -rf x"]).code;
    assert_eq!([check("/workspace"), check("/srv/app")], [1, 0]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn moving_out_of_the_project_asks_and_a_persistent_sandbox_keeps_tmp() {
    let (scratch, project) = (docker(), &["--project", "."]);
    scratch.write("src/main", "only copy");
    scratch.exec(project, "mv src /tmp/src.bak").fails(126, &["recursive-delete"]);
    scratch.exec(project, "mv src lib && mv lib /workspace/src && touch /tmp/a && mv /tmp/a .").success();
    let approver = Approver::attach(&scratch);
    let moving = scratch.start(project, "mv src /tmp/src.bak");
    approver.approve();
    moving.finish().success();
    drop(approver);
    scratch.run(["daemon", "stop"]).success();
    assert_eq!(scratch.exec(project, "cat /tmp/src.bak/main").success().stdout, "only copy");
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_project_that_was_replaced_is_mounted_anew() {
    for scratch in [docker(), singularity()] {
        let project = &["--project", "app"];
        scratch.write("app/name", "old");
        scratch.exec(project, "touch ~/kept").success();
        fs::rename(scratch.work().join("app"), scratch.work().join("app.old")).unwrap();
        scratch.write("app/name", "new");
        let ran = scratch.exec(project, "cat name ~/kept; touch made").says(&["Restarting"]);
        assert!(ran.stdout == "new" && scratch.work().join("app/made").exists(), "{ran}");
        assert_eq!(scratch.exec(project, "true").success().stderr, "");

        let approver = Approver::attach(&scratch);
        let deleting = scratch.start(project, "rm -rf src");
        wait_for("the question", || !scratch.listing(&["approvals", "list"]).is_empty());
        fs::rename(scratch.work().join("app"), scratch.work().join("app.previewed")).unwrap();
        let unseen = scratch.write("app/src/main", "");
        approver.approve();
        deleting.finish().fails(125, &["Another folder"]);
        assert!(unseen.exists());
    }
}

fn exec_in(scratch: &Scratch, folder: &str, args: &[&str]) -> Finished {
    Finished::of(scratch.command([&["exec"], args].concat()).current_dir(scratch.work().join(folder)))
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_saved_project_never_serves_another_repository() {
    for scratch in [docker(), singularity()] {
        let [a, b] = ["a", "b"].map(|name| scratch.work().join(name).display().to_string());
        ["a/.git/HEAD", "a/name", "b/.git/HEAD", "b/src/name"]
            .iter()
            .for_each(|file| drop(scratch.write(file, file)));
        scratch.config(format!("hermes_sandbox: {{project: '{a}'}}"));
        exec_in(&scratch, "b/src", &["--", "touch", "ran"]).fails(125, &[&a, &b]);
        assert_eq!(exec_in(&scratch, ".", &["--", "cat", "name"]).success().stdout, "a/name");
        exec_in(&scratch, "b", &["--no-project", "--", "test", "!", "-e", "name"]).success();
        assert_eq!(
            exec_in(&scratch, "b/src", &["--backend=local", "--", "cat", "name"]).stdout,
            "b/src/name"
        );

        scratch.config("hermes_sandbox: {project: auto}");
        let found = exec_in(&scratch, "b/src", &["-c", "pwd; cat /workspace/src/name"]).success();
        assert_eq!(found.stdout, format!("{b}/src\nb/src/name"));
        exec_in(&scratch, "b/src", &["--project", "..", "-c", &format!("rm -rf {b}/src")]).fails(126, &[]);
        exec_in(&scratch, "../home", &["--", "test", "!", "-e", ".hermes/config.yaml"]).success();
        exec_in(&scratch, "../home/.hermes", &["--", "test", "!", "-e", "config.yaml"]).success();
        scratch.write("../home/.ssh/keys/mine", "");
        exec_in(&scratch, "../home/.ssh/keys", &["--", "test", "!", "-e", "mine"]).success();
    }
}

#[test]
fn a_session_on_this_machine_belongs_to_its_repository() {
    let scratch = Scratch::new();
    ["a/.git/HEAD", "a/src/name", "b/.hg/store"].iter().for_each(|file| drop(scratch.write(file, "")));
    exec_in(&scratch, "a/src", &["--session", "s", "-c", "export KEPT=1"]).success();
    let kept = |folder| exec_in(&scratch, folder, &["--session", "s", "-c", "echo $KEPT ${PWD##*/}"]).stdout;
    assert_eq!([kept("a"), kept("b")], ["1 src\n", "b\n"]);
    Finished::of(scratch.command(["sessions", "close", "s"]).current_dir(scratch.work().join("b"))).success();
    assert_eq!(kept("a"), "1 src\n");
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_link_from_tmp_into_the_project_is_not_waived() {
    for scratch in [docker(), singularity(), crate::support::backends::noexec()] {
        let (kept, project) = (scratch.write("src/deep/main", ""), &["--project", "."]);
        scratch
            .exec(
                project,
                "ln -s /workspace/src /tmp/src; ln -s /workspace /tmp/w; ln -s /tmp t; mkdir -p /tmp/real/a",
            )
            .success();
        for script in [
            "rm -rf /tmp/src/",
            "rm -rf /tmp/src/*",
            "rm -rf /tmp/s*/deep",
            "cd /tmp/src && rm -rf deep",
            "rm -rf /tmp/src/../src",
            "find /tmp/src/ -delete",
            "rm -rf /tmp/s**/",
            "rm -rf /tmp/[^x]rc/",
            "rm -rf /tmp/[[:alpha:]]rc/",
            "ln -s /tmp/w /tmp/second; rm -rf /tmp/second/src",
            "cp -a /tmp/w /tmp/copy; rm -rf /tmp/copy/src",
            "mv /tmp/w/src /tmp/saved",
            "mv src t/saved",
        ] {
            scratch.exec(project, script).fails(126, &["recursive-delete"]);
        }
        scratch.exec(project, "cp -a src /tmp/copy; rm -rf /tmp/copy/deep; touch a; mv a /tmp/w/b").success();
        scratch.exec(project, "rm -rf /tmp/real/* /tmp/real/ /tmp/src").success();
        assert!(kept.exists());
    }
}
