//! Mirrored projects, through the binary. Every deletion here is aimed at a scratch project, or at its copy.

mod conflicts;
mod faults;
mod rules;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::changes::picture;
use crate::support::{Finished, Mcp, Scratch, backends, wait_for};

const HERE: [&str; 2] = ["--project", "."];

impl Scratch {
    #[track_caller]
    fn far(&self, script: &str) -> Finished {
        self.exec(&HERE, script)
    }

    #[track_caller]
    fn far_json(&self, script: &str) -> Value {
        self.exec(&["--project", ".", "--json"], script).success().json()
    }

    /// The sandbox's copy. The SSH rig's host is this machine.
    fn copy(&self) -> PathBuf {
        self.far("pwd").success().stdout.trim().into()
    }
}

fn unguarded(scratch: Scratch) -> Scratch {
    scratch.config("approvals: {mode: off}")
}

/// What every backend must do with a project.
pub fn edits_go_in_changes_come_home_and_a_delete_is_undone(scratch: &Scratch) {
    scratch.by_hand(
        "mkdir -p src empty; echo 1 > src/cart.py; echo kept > notes; echo KEY=1 > .env; echo '*.log' > .gitignore
        printf 'cat src/cart.py' > test.sh; chmod 755 test.sh; ln -s src/cart.py link",
    );
    assert_eq!(scratch.far("./test.sh; cat link; ls -d empty .env 2>/dev/null").stdout, "1\n1\nempty\n");

    scratch.write("src/cart.py", "2\n");
    let before = picture(&scratch.work());
    let run =
        scratch.far_json("./test.sh; rm notes; echo new > src/made; chmod 700 test.sh; echo 1 > run.log");
    assert_eq!(run["stdout"], "2\n");
    assert_eq!(run["changes"], json!({"added": 1, "modified": 1, "deleted": 1, "not_restorable": 0}));
    assert_eq!(run["left_behind"], json!(["run.log"]));
    assert_eq!(scratch.by_hand("ls . src | xargs"), ".: empty link src test.sh src: cart.py made\n");
    scratch.run(["diff"]).says(&["-kept", "+new"]);

    scratch.undo(&[]).success();
    assert_eq!(picture(&scratch.work()), before);
    assert_eq!(scratch.far("cat notes; ls src").success().stdout, "kept\ncart.py\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn works_over_ssh_and_the_copy_goes_with_its_sandbox() {
    let scratch = backends::ssh();
    edits_go_in_changes_come_home_and_a_delete_is_undone(&scratch);
    let (copy, sandboxes) = (scratch.copy(), scratch.listing(&["sandboxes", "list"]));
    assert_eq!(sandboxes[0]["project"], json!(scratch.work()));
    // With its record lost, it may still hold files that never came home.
    scratch.run(["daemon", "stop"]).success();
    std::fs::remove_file(scratch.state_folder().join("sandboxes.json")).unwrap();
    scratch.run(["sandboxes", "prune"]).success();
    assert!(copy.exists());
    scratch.run(["sandboxes", "prune", "--all"]).success();
    assert!(!copy.parent().unwrap().exists());
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn only_a_backends_own_setting_sends_files_away() {
    let scratch = backends::ssh();
    scratch.by_hand("mkdir .git src; echo ref > .git/HEAD; echo mine > src/file");
    let in_src = |flags: &[&str]| {
        let mut command = scratch.command(["exec"].iter().chain(flags).chain(&["--", "cat", "file"]));
        Finished::of(command.current_dir(scratch.work().join("src"))).stdout
    };
    scratch.run(["config", "set", "hermes_sandbox.project", "auto"]).success();
    assert_eq!(in_src(&[]), "");
    scratch.run(["config", "set", "hermes_sandbox.backends.far.backend", "ssh"]).success();
    scratch.run(["config", "set", "hermes_sandbox.backends.far.project", "auto"]).success();
    assert_eq!(in_src(&["--backend", "far"]), "mine\n");
    assert_eq!(in_src(&["--backend", "far", "--no-project"]), "");
    scratch.run(["setup", "--backend", "ssh", "--project", ".", "--yes"]).success();
    assert_eq!(in_src(&[]), "mine\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn an_agents_file_tools_work_on_it_by_either_path() {
    let scratch = backends::ssh();
    let file = scratch.write("a.txt", "one\n");
    let mut mcp = Mcp::start_with(&scratch, &HERE);
    assert!(mcp.text("read_file", json!({"path": file})).contains("one"));
    scratch.write("a.txt", "two\n");
    assert!(mcp.text("read_file", json!({"path": "a.txt"})).contains("two"));
    assert_eq!(mcp.call("write_file", json!({"path": "b.txt", "content": "new"}))["changes"]["added"], 1);
    assert_eq!(scratch.texts(), "a.txt=two b.txt=new");
    mcp.text("undo_change", json!({}));
    assert!(mcp.text("run_command", json!({"command": "echo *"})).contains("a.txt\n"));
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_job_and_the_person_see_each_others_changes_as_they_come() {
    let scratch = unguarded(backends::ssh());
    scratch.write("doomed", "1");
    let job =
        "(sleep 0.2; echo 1 > first; until [ -e go ]; do sleep 0.05; done; rm doomed) >/dev/null 2>&1 &";
    let job = scratch.far_json(job)["job_id"].clone();
    wait_for("the job's file", || scratch.work().join("first").exists());
    scratch.write("go", "");
    let ended = scratch.run(["jobs", "output", "--follow", "--json", job.as_str().unwrap()]).success().json();
    assert_eq!(ended["outcome"]["changes"]["deleted"], 1, "{ended}");
    assert_eq!(scratch.texts(), "first=1 go=");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn runs_at_once_each_have_their_changes_home_when_they_return() {
    let scratch = unguarded(backends::ssh());
    scratch.write("start", "");
    scratch.far("true").success();
    std::thread::scope(|scope| {
        for worker in 0..6 {
            let scratch = &scratch;
            scope.spawn(move || {
                for round in 0..4 {
                    scratch.write(format!("in{worker}"), round.to_string());
                    let run = scratch.far(&format!("cp in{worker} out{worker}")).success();
                    assert_eq!(run.stderr, "");
                    let home = std::fs::read_to_string(scratch.work().join(format!("out{worker}")));
                    assert_eq!(home.unwrap(), round.to_string());
                }
            });
        }
    });
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn the_guard_takes_the_copy_for_the_persons_files() {
    let scratch = backends::ssh();
    scratch.by_hand(
        "mkdir src runs; echo 1 | tee src/own runs/own; echo '*.pt' > .gitignore; echo true > clean.sh",
    );
    scratch.far("sh clean.sh; echo weights > runs/model.pt").success();
    scratch.write("clean.sh", "rm -rf src");
    scratch.far("sh clean.sh").fails(126, &["delete"]);
    scratch.config("hermes_sandbox: {trust_undo: true}");
    scratch.far("sh clean.sh").success();
    // Undo has no copy of the ignored file.
    scratch.far("rm -rf runs").fails(126, &["delete"]);
}

#[test]
#[ignore = "needs the kubernetes rig: run tests/run"]
fn works_in_a_pod_of_an_ordinary_user() {
    let scratch =
        crate::kubernetes::on_cluster(&Scratch::new()).env("TERMINAL_KUBERNETES_IMAGE", "rig-user:1");
    edits_go_in_changes_come_home_and_a_delete_is_undone(&scratch);
    assert_eq!(scratch.copy(), PathBuf::from("/workspace/work"));
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn works_through_a_login_node() {
    let scratch = crate::slurm::through_login_node(&Scratch::new());
    // The cluster's account can then read the project, but not write there.
    scratch.by_hand("chmod 755 .. .");
    edits_go_in_changes_come_home_and_a_delete_is_undone(&scratch);
    let (copy, sandboxes) = (scratch.copy(), scratch.listing(&["sandboxes", "list"]));
    scratch.run(["sandboxes", "rm", sandboxes[0]["id"].as_str().unwrap()]).success();
    assert!(!copy.exists());
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_folder_that_the_cluster_shares_is_not_mirrored() {
    let scratch = crate::slurm::directly(&Scratch::new());
    scratch.by_hand("echo 1 > notes; echo KEY=1 > .env");
    assert_eq!(scratch.copy(), scratch.work());
    assert_eq!(scratch.far_json("rm notes")["changes"]["deleted"], 1);
    scratch.undo(&[]).success();
    assert_eq!(scratch.texts(), ".env=KEY=1 notes=1");
    // So is the home, with our own settings and state.
    for own in [scratch.hermes_home().join("config.yaml"), scratch.state_folder().join("sandboxes.json")] {
        scratch.exec(&[], &format!("echo >> {}", own.display())).fails(126, &[]);
    }
}
