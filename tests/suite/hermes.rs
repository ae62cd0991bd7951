//! The real Hermes Agent, with a scripted model, in a network namespace that has only loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Approver, BINARY, Finished, Running, Scratch, Terminal, wait_for};
use crate::wizard::{PROVEN, SUBMIT};

const MODEL: &str = "model:\n  provider: custom\n  base_url: http://127.0.0.1:8377/v1\n  default: mock\n  \
                     api_key: fake\n  context_length: 128000\napprovals:\n  mode: manual\n  timeout: 600\n";
const TOOLSETS: &str = "-t terminal,file,code_execution";

/// A Hermes that has been using `backend`, and is not linked yet.
pub fn with_hermes(backend: &str) -> Scratch {
    let scratch = Scratch::new().with_rig("hermes").with_rig("docker");
    let programs = Path::new(&scratch.variable("HERMES_BIN")).parent().unwrap().display().to_string();
    scratch.env("PATH", format!("{programs}:/usr/bin:/bin:/usr/sbin:/sbin"));
    scratch.config(format!("{MODEL}terminal:\n  backend: {backend}\n  docker_image: rig-python\n"))
}

/// `script` runs in a shell that has our alias, beside the model.
fn scripted(scratch: &Scratch, steps: &Value, script: &str) -> Command {
    let steps = scratch.write(scratch.root().join("steps.json"), steps.to_string());
    let mut command = scratch.program("unshare");
    command.args(rustix::process::geteuid().is_root().then_some("--net").or(Some("-rn")));
    command.arg(scratch.variable("HERMES_PYTHON"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/scripted_hermes.py"));
    command.args([steps, scratch.root().join("results.json")]);
    command.args(["bash", "-c", &format!("eval \"$({BINARY} integrate alias)\"; {script}")]);
    command
}

pub fn chat(scratch: &Scratch, steps: &Value, flags: &str) -> Running {
    Running::start(&mut scripted(scratch, steps, &format!("hermes {flags} chat -Q -q go {TOOLSETS}")))
}

/// What the model was told of each step.
pub fn told(scratch: &Scratch, chat: Running) -> Vec<Value> {
    let finished = chat.finish().success();
    let results =
        fs::read_to_string(scratch.root().join("results.json")).unwrap_or_else(|_| panic!("{finished}"));
    serde_json::from_str(&results).unwrap()
}

#[track_caller]
fn assert_mentions(result: &Value, needles: &[&str]) {
    assert!(needles.iter().all(|needle| result.to_string().contains(needle)), "{needles:?} in {result}");
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn every_tool_runs_in_docker_and_the_person_is_asked_once() {
    let scratch = with_hermes("docker");
    scratch.run(["integrate", "hermes"]).says(&["run on docker"]);
    let approver = Approver::attach(&scratch);
    let steps = json!([
        ["write_file", {"path": "build/note.txt", "content": "hello 世界\n"}],
        ["read_file", {"path": "build/note.txt"}],
        ["patch", {"mode": "replace", "path": "build/note.txt", "old_string": "hello", "new_string": "bye"}],
        ["execute_code", {"code": "from hermes_tools import terminal\nprint(17 * 23, terminal('cat build/note.txt')['output'])"}],
        ["terminal", {"command": "cat note.txt; exit 4", "background": true, "workdir": "build"}],
        ["process", {"action": "wait", "session_id": "{session_id}", "timeout": 100}],
        ["terminal", {"command": "ls /.dockerenv; exit 3"}],
        ["terminal", {"command": "rm -rf build"}],
        ["terminal", {"command": "rm -rf build", "background": true}],
        ["execute_code", {"code": "import shutil\nshutil.rmtree('/workspace/build')"}],
        ["write_file", {"path": "~/.bashrc", "content": "alias ls=true\n"}],
        ["terminal", {"command": "ls build && rm -rf build && test ! -e ~/.bashrc"}],
    ]);
    // Yolo mode is not an approver.
    let chat = chat(&scratch, &steps, "--yolo");
    let asked = [(); 4].map(|()| approver.answer(&["deny", "-m", "keep it"]));
    assert_eq!(approver.approve()["caller"], "Hermes Agent");
    let told = told(&scratch, chat);

    assert_eq!([&asked[0]["command"], &asked[1]["command"]], ["rm -rf build"; 2]);
    assert_mentions(&asked[2]["command"], &["shutil.rmtree"]);
    assert_mentions(&asked[3]["command"], &["write /", "/.bashrc"]);
    assert_mentions(&told[1], &["hello 世界"]);
    assert_mentions(&told[3], &["391 bye 世界"]);
    assert_mentions(&told[5], &["bye 世界", "\"exit_code\":4"]);
    assert_mentions(&told[6], &["\"output\":\"/.dockerenv\"", "\"exit_code\":3"]);
    told[7..11].iter().for_each(|denial| assert_mentions(denial, &["keep it", "\"exit_code\":126"]));
    assert_mentions(&told[11], &["note.txt", "\"exit_code\":0"]);

    let (plumbing, shown): (Vec<_>, Vec<_>) =
        scratch.listing(&["log", "-n", "10000"]).into_iter().partition(|run| run["plumbing"] == true);
    // Every step but the wait, and the command that the code ran.
    assert_eq!(shown.len(), 12, "{shown:#?}");
    assert!(
        plumbing.len() > 10
            && plumbing.iter().all(|run| run["backend"] == "docker" && run["rules"] == json!([]))
    );
    assert!(scratch.listing(&["sessions"]).is_empty() && !scratch.work().join("build").exists());
}

fn writes_reads_and_asks_on(backend: &str, scratch: &Scratch) {
    scratch.run(["integrate", "hermes"]).says(&[&format!("run on {backend}")]);
    // This starts the daemon outside Hermes's namespace, where it can reach the rig.
    let approver = Approver::attach(scratch);
    let folder = format!("build{}", scratch.root().file_name().unwrap().display());
    let (note, delete) = (format!("{folder}/note.txt"), format!("rm -rf {folder}"));
    let steps = json!([
        ["write_file", {"path": note, "content": "hello 世界\n"}],
        ["terminal", {"command": delete}],
        ["read_file", {"path": note}],
        ["terminal", {"command": format!("cat {note} && {delete} && test ! -e {folder}")}],
    ]);
    let chat = chat(scratch, &steps, "--yolo");
    let asked = approver.answer(&["deny", "-m", "keep it"]);
    assert_eq!([&asked["command"], &asked["backend"]], [&delete, backend]);
    approver.approve();
    let told = told(scratch, chat);
    assert_mentions(&told[1], &["keep it", "\"exit_code\":126"]);
    assert_mentions(&told[2], &["hello 世界"]);
    assert_mentions(&told[3], &["hello 世界", "\"exit_code\":0"]);
}

#[test]
#[ignore = "needs the hermes, docker and ssh rigs: run tests/run"]
fn writes_reads_and_asks_over_ssh() {
    writes_reads_and_asks_on("ssh", &crate::support::ssh::ready(&with_hermes("ssh")));
}

#[test]
#[ignore = "needs the hermes, docker and apptainer rigs: run tests/run"]
fn writes_reads_and_asks_in_apptainer() {
    let scratch = with_hermes("singularity").with_rig("apptainer");
    // Under Hermes, an image that only the environment names gives way to the default one.
    let image = scratch.variable("TERMINAL_SINGULARITY_IMAGE");
    scratch.config(format!("{MODEL}terminal:\n  backend: singularity\n  singularity_image: {image}\n"));
    writes_reads_and_asks_on("singularity", &scratch);
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn a_background_process_is_a_job_and_its_kill_ends_the_tree() {
    let scratch = with_hermes("docker");
    scratch.run(["integrate", "hermes"]).success();
    let steps = json!([
        ["terminal", {"command": "echo early; env -i sleep 600 & echo $! >/child; wait", "background": true}],
        ["terminal", {"command": "until [ -s /child ] && [ -e /go ]; do sleep 0.05; done"}],
        ["process", {"action": "kill", "session_id": "{session_id}"}],
        ["terminal", {"command": "grep -c sleep /proc/$(cat /child)/cmdline"}],
    ]);
    let chat = chat(&scratch, &steps, "");
    let output = |job: &Value| scratch.run(["jobs", "output", job["id"].as_str().unwrap()]).stdout;
    wait_for("the job's output", || {
        scratch.listing(&["jobs", "list"]).iter().any(|job| output(job).contains("early"))
    });
    scratch.exec(&[], "touch /go").success();
    assert_mentions(&told(&scratch, chat)[3], &["No such file"]);
    assert!(scratch.listing(&["jobs", "list"]).iter().all(|job| job["status"] != "running"));
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn a_switch_is_told_to_the_agent_and_no_fault_falls_back_to_the_host() {
    let scratch = with_hermes("local");
    scratch.run(["integrate", "hermes"]).success();
    let link = scratch.hermes_home().join("plugins/hermes-sandbox/link.json");
    let steps = json!([
        ["terminal", {"command": "pwd"}],
        [null, [BINARY, "config", "set", "sandbox", "docker"]],
        ["terminal", {"command": "ls /.dockerenv"}],
        ["terminal", {"command": "rm -rf absent"}],
        [null, [BINARY, "config", "set", "sandbox", "daytona"]],
        ["terminal", {"command": "touch ran"}],
        [null, ["rm", link]],
        ["write_file", {"path": scratch.work().join("ran"), "content": ""}],
    ]);
    let told = told(&scratch, chat(&scratch, &steps, ""));
    assert_eq!(told[0]["output"], json!(scratch.work()));
    assert_mentions(&told[1], &["from local to docker", "\"exit_code\":0"]);
    assert_mentions(&told[2], &["Nobody is there", "\"exit_code\":126"]);
    assert_mentions(&told[3], &["DAYTONA_API_KEY", "\"exit_code\":125"]);
    assert_mentions(&told[4], &["doctor", "\"exit_code\":125"]);
    assert!(!scratch.work().join("ran").exists());
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn hermess_own_prompt_is_an_approver_and_leaves_when_another_answers() {
    let scratch = with_hermes("local");
    scratch.run(["integrate", "hermes"]).success();
    scratch.write("build/a", "");
    let steps = json!([["terminal", {"command": "rm -rf other"}], ["terminal", {"command": "rm -rf build"}]]);
    let terminal = Terminal::start(&scripted(&scratch, &steps, &format!("hermes chat {TOOLSETS}")), 120, 50);
    terminal.wait_for_text("❯");
    terminal.send("go");
    terminal.wait_for_text("❯ go");
    terminal.send("\r");
    terminal.wait_for_text("│ rm -rf other");
    scratch.run(["approvals", "deny", scratch.listing(&["approvals"])[0]["id"].as_str().unwrap()]).success();
    terminal.wait_for_text("│ rm -rf build");
    terminal.send("\r");
    terminal.wait_for_text("The script has ended.");
    assert!(!scratch.work().join("build").exists());
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn the_alias_chooses_a_backend_for_good_or_for_one_chat() {
    let scratch = with_hermes("local");
    let shell = |script: &str| Finished::of(&mut scripted(&scratch, &json!([]), script));
    shell("hermes config set sandbox docker").success();
    shell("hermes --sandbox dokcer chat").fails(125, &["Did you mean `docker`?"]);
    for flags in ["", "--sandbox local"] {
        told(&scratch, chat(&scratch, &json!([["terminal", {"command": "true"}]]), flags));
    }
    let mut log = scratch.listing(&["log"]);
    log.retain(|run| run["plumbing"] == false);
    assert_eq!(log.iter().map(|run| &run["backend"]).collect::<Vec<_>>(), ["docker", "local"]);
    assert_eq!(shell("hermes config get sandbox").stdout, "docker\n");
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn the_alias_puts_our_wizard_before_hermess_own_setup() {
    let scratch = with_hermes("local");
    let terminal = Terminal::start(&scripted(&scratch, &json!([]), "hermes setup"), 120, 60);
    terminal
        .wait_until("the backends", |screen| screen.contains("Recommended") && !screen.contains("probing"));
    terminal.send("\r");
    for (step, keys) in [("Settings for docker", SUBMIT), ("What may the agent", SUBMIT), (PROVEN, "\r")] {
        terminal.wait_for_text(step);
        terminal.send(keys);
    }
    terminal.wait_for_text("Select provider");
    scratch.run(["integrate", "hermes"]).says(&["Nothing to change", "run on docker"]);
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn a_key_that_is_removed_does_not_live_on_in_hermess_variables() {
    let scratch = with_hermes("local");
    scratch.run(["config", "set", "terminal.docker_env", r#"{"STALE": "kept"}"#]).success();
    scratch.run(["integrate", "hermes", "--backend", "docker"]).success();
    let steps = json!([
        [null, [BINARY, "config", "unset", "terminal.docker_env"]],
        ["terminal", {"command": "echo ${STALE-gone}"}],
    ]);
    assert_eq!(told(&scratch, chat(&scratch, &steps, ""))[0]["output"], "gone");
}

#[test]
fn linking_is_previewed_repeatable_checked_and_undone() {
    let config = "# notes\nterminal:\n  backend: local  # for now\nplugins:\n  enabled:\n    - other\n";
    let dotenv = "SERVICE_TOKEN=canary-canary-1\nTERMINAL_ENV=local\n";
    let scratch = Scratch::new().config(config).dotenv(dotenv);
    let files =
        || ["config.yaml", ".env"].map(|name| fs::read_to_string(scratch.hermes_home().join(name)).unwrap());
    let plugin = scratch.hermes_home().join("plugins/hermes-sandbox");
    let preview = scratch.run(["integrate", "hermes", "--dry-run"]).says(&["+ TERMINAL_ENV=hermes_sandbox"]);
    assert!(files() == [config, dotenv] && !plugin.exists() && !preview.stdout.contains("canary"));

    scratch.run(["integrate", "hermes"]).success();
    scratch.run(["integrate", "hermes"]).says(&["Nothing to change"]);
    scratch.run(["doctor"]).says(&["Hermes's commands run on local"]);
    fs::remove_file(plugin.join("calls.py")).unwrap();
    scratch.run(["doctor"]).says(&["The plugin is missing"]);
    scratch.run(["integrate", "hermes"]).success();
    scratch.run(["integrate", "hermes", "--remove"]).success();
    assert_eq!((files(), plugin.exists()), ([config, dotenv].map(String::from), false));
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn code_in_a_container_keeps_an_artifact_on_the_host_and_runs_it() {
    let scratch = with_hermes("docker");
    scratch.run(["integrate", "hermes"]).success();
    let code = "import make_api_shell as make\n\
                make.write_code_artifact('tools/calc.py', 'print(17 * 23)\\n', language='python', confirm=True)\n\
                print(make.run_code_artifact('tools/calc.py')['stdout'])\n\
                make.write_code_artifact('../out.py', 'pass', confirm=True)";
    let told = told(&scratch, chat(&scratch, &json!([["execute_code", {"code": code}]]), ""));
    assert_mentions(&told[0], &["391", "not a path inside the Code folder"]);
    assert_eq!(scratch.run(["code", "show", "tools/calc.py"]).stdout, "print(17 * 23)\n");
    assert!(scratch.listing(&["log"]).iter().all(|run| run["caller"] == "Hermes Agent"));
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn with_no_backend_chosen_an_artifact_does_not_run_on_the_host() {
    let scratch = with_hermes("local").config(MODEL);
    scratch.run(["integrate", "hermes"]).says(&["No backend is chosen"]);
    scratch.run_with_input(["code", "write", "calc.py", "--confirm"], "print(17 * 23)").success();
    let request = json!({"verb": "run", "path": "calc.py"}).to_string();
    let steps = json!([["write_file", {"path": "hermes-sandbox:code", "content": request}]]);
    assert_mentions(&told(&scratch, chat(&scratch, &steps, ""))[0], &["Nobody has chosen"]);
}
