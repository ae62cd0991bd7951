//! A sandbox's life: idling, stopping, recreation, named backends, and Hermes's files.

use serde_json::{Value, json};

use crate::support::{Approver, Scratch, wait_for};

fn on_docker(terminal: &str) -> Scratch {
    Scratch::new().with_rig("docker").config(format!("terminal:\n  backend: docker\n{terminal}"))
}

fn states(scratch: &Scratch) -> Value {
    scratch.listing(&["sandboxes", "list"]).iter().map(|sandbox| sandbox["state"].clone()).collect()
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_idle_sandbox_stops_but_not_under_a_run_or_a_job_and_comes_back_with_its_files() {
    let scratch = on_docker("  lifetime_seconds: 1\n");
    // Each of these outlasts the lifetime, and would be killed by a stop.
    scratch
        .exec(&["--session", "s"], "export KEPT=1; sleep 2; (sleep 3; echo job >done) >/dev/null 2>&1 &")
        .success();
    wait_for("the sandbox to stop", || states(&scratch) == json!(["stopped"]));
    assert_eq!(scratch.exec(&["--session", "s"], "cat done; echo $KEPT").success().stdout, "job\n1\n");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn without_persistence_each_session_has_a_sandbox_that_goes_with_it() {
    let scratch = on_docker("  container_persistent: false\n");
    for name in ["a", "b"] {
        scratch.exec(&["--session", name], &format!("test ! -e mine && echo {name} >mine")).success();
    }
    scratch.exec(&["--ephemeral"], "test ! -e mine").success();
    scratch.run(["sessions", "close", "a"]).success();
    let left = scratch.listing(&["sandboxes", "list"]);
    assert_eq!((left.len(), &left[0]["sessions"]), (1, &json!(["b"])));
    assert_eq!(scratch.exec(&["--session", "b"], "cat mine").stdout, "b\n");

    scratch.kill_daemon();
    assert_eq!(scratch.exec(&["--session", "b"], "cat mine").stdout, "b\n");
    scratch.run(["sandboxes", "prune"]).says(&["No sandboxes are left"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn changed_settings_are_named_and_files_go_only_on_a_yes_or_a_request() {
    let scratch = on_docker("");
    scratch.exec(&[], "touch kept").success();
    let busybox = "terminal:\n  backend: docker\n  docker_image: rig-busybox\n";
    scratch
        .config(busybox)
        .exec(&[], "true")
        .fails(125, &["docker_image: was rig-bash, is now rig-busybox", "sandboxes rm"]);
    scratch.config("terminal:\n  backend: docker\n").run(["sandboxes", "prune"]).says(&["--all"]);
    let id = scratch.listing(&["sandboxes", "list"])[0]["id"].as_str().unwrap().to_owned();
    scratch.run(["sandboxes", "stop", &id[..6]]).says(&["Stopped"]);
    scratch.exec(&[], "test -e kept").success();

    let approver = Approver::attach(&scratch);
    let run = scratch.config(busybox).start(&[], "test ! -e kept");
    assert_eq!(approver.approve()["question"], "Recreate this sandbox?");
    run.finish().success();
    scratch.run(["sandboxes", "rm", &id]).fails(125, &["no sandbox"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_sandbox_whose_record_is_lost_is_found_by_its_labels() {
    let scratch = on_docker("");
    scratch.exec(&[], "true").success();
    scratch.kill_daemon();
    std::fs::remove_file(scratch.state_folder().join("sandboxes.json")).unwrap();
    scratch.run(["doctor"]).says(&["leftover"]);
    // It is persistent, so its files go only on request.
    assert_eq!(scratch.run(["sandboxes", "prune", "--json"]).says(&["may hold files"]).json(), json!([]));
    let leftover =
        scratch.listing(&["sandboxes", "list"]).into_iter().find(|row| row["created"].is_null()).unwrap();
    scratch.run(["sandboxes", "rm", leftover["id"].as_str().unwrap()]).success();
    assert_eq!(states(&scratch), json!(["running"]));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_pending_sandbox_that_has_come_up_is_used_and_not_destroyed() {
    let scratch = on_docker("");
    scratch.exec(&[], "touch kept").success();
    scratch.kill_daemon();
    let records = scratch.state_folder().join("sandboxes.json");
    scratch.write(&records, std::fs::read_to_string(&records).unwrap().replace("\"running\"", "\"pending\""));
    scratch.exec(&[], "test -e kept").success();
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn named_backends_work_at_once_with_one_queue() {
    let scratch =
        on_docker("hermes_sandbox:\n  backends:\n    tiny: {backend: docker, docker_image: rig-busybox}\n");
    let approver = Approver::attach(&scratch);
    let script = "rm -rf absent; test -e /bin/busybox -a ! -e /bin/bash";
    let runs = ["docker", "tiny", "local"].map(|backend| scratch.start(&["--backend", backend], script));
    let mut asked = [(); 3].map(|()| approver.approve()["backend"].as_str().unwrap().to_owned());
    asked.sort();
    assert_eq!(asked, ["docker", "local", "tiny"]);
    assert_eq!(runs.map(|run| run.finish().code), [1, 0, 1]);
    drop(approver);
    assert_eq!(scratch.listing(&["--backend", "tiny", "sandboxes", "prune", "--all"]).len(), 1);
    scratch.kill_daemon();
    scratch.run(["log"]).success();
    scratch.run(["daemon", "stop"]).success();
    assert_eq!(states(&scratch), json!(["stopped"]));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn hermess_files_are_synced_when_they_change_and_only_then() {
    let scratch =
        on_docker("  credential_files: [token.json]\napprovals:\n  mode: off\n").dotenv("PRIVATE=1\n");
    let put = |name: &str, text: &str| scratch.write(scratch.hermes_home().join(name), text);
    let sees = |expected: &str| {
        let script = "cd ~/.hermes && cat skills/a/SKILL.md cache/web/page token.json skills/link 2>&-; ls -A | grep env";
        wait_for(expected, || scratch.exec(&[], script).stdout == expected);
    };
    put("skills/a/SKILL.md", "skill ");
    put("cache/web/page", "page ");
    let token = put("token.json", "token");
    std::os::unix::fs::symlink("../.env", scratch.hermes_home().join("skills/link")).unwrap();
    sees("skill page token");

    // A file that is sent again would lose this edit.
    scratch.exec(&[], "printf 'edited ' >~/.hermes/cache/web/page").success();
    scratch.run(["daemon", "stop"]).success();
    put("skills/a/SKILL.md", "newer ");
    std::fs::remove_file(token).unwrap();
    sees("newer edited ");
}
