//! The `slurm` backend, against a real cluster of one node.

mod queue;
mod steps;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Finished, Scratch, Terminal, rig, wait_for};

/// Makes the rig the default backend, reached from this machine. A job has the scratch home and sees its folders.
#[track_caller]
pub fn directly(scratch: &Scratch) -> Scratch {
    scratch.with_rig("slurm").env("TERMINAL_ENV", "slurm")
}

/// The same through the login node, as another user, to whom the scratch folders are closed.
/// All such tests share one home there, [`login_home`].
#[track_caller]
pub fn through_login_node(scratch: &Scratch) -> Scratch {
    let rig = rig("slurm");
    scratch.write(scratch.home().join(".ssh/config"), fs::read(&rig["SLURM_RIG_SSH_CONFIG"]).unwrap());
    fs::set_permissions(scratch.root(), fs::Permissions::from_mode(0o700)).unwrap();
    scratch.env("TERMINAL_SLURM_HOST", "login").env("TERMINAL_ENV", "slurm")
}

pub fn login_home() -> PathBuf {
    rig("slurm")["SLURM_RIG_HOME"].clone().into()
}

fn user() -> Scratch {
    directly(&Scratch::new())
}

/// One of Slurm's programs, as the administrator. Gives what it printed.
#[track_caller]
fn slurm(words: &[&str]) -> String {
    let rig = rig("slurm");
    let mut command = std::process::Command::new(Path::new(&rig["PATH_PREFIX"]).join(words[0]));
    command.args(&words[1..]).env_clear().env("SLURM_CONF", &rig["SLURM_CONF"]).current_dir("/");
    Finished::of(&mut command).success().stdout.trim().into()
}

fn state_of(job: &str) -> String {
    slurm(&["squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job])
}

#[track_caller]
fn wait_for_state(job: &str, state: &str) {
    wait_for(&format!("job {job} to be {state}"), || state_of(job) == state);
}

/// The job that a run lands in.
#[track_caller]
fn job_of(scratch: &Scratch) -> String {
    scratch.exec(&[], "printf %s $SLURM_JOB_ID").success().stdout
}

#[track_caller]
fn sandbox(scratch: &Scratch) -> Value {
    let mut rows = scratch.listing(&["sandboxes", "list"]);
    assert_eq!(rows.len(), 1, "{rows:?}");
    rows.remove(0)
}

#[track_caller]
fn sandbox_id(scratch: &Scratch) -> String {
    sandbox(scratch)["id"].as_str().unwrap().into()
}

fn row(scratch: &Scratch, flags: &[&str]) -> Value {
    let rows = scratch.run(["backends", "--json"].iter().chain(flags)).json();
    rows.as_array().unwrap().iter().find(|row| row["name"] == "slurm").unwrap().clone()
}

#[test]
fn bad_settings_are_named() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "slurm");
    for (setting, complaint) in [
        ("slurm_time: 2h", "slurm_time is `2h`"),
        ("slurm_args: [--export=ALL]", "cannot take"),
        ("slurm_args: [--mem, 8G]", "such as --mem=8G"),
        ("slurm_image: 'python:3'", "docker://python:3"),
        ("slurm_host: -oProxyCommand=x", "not an SSH host"),
    ] {
        scratch.config(format!("terminal: {{{setting}}}")).exec(&[], "true").fails(125, &[complaint]);
    }
    scratch.config("").env("PATH", scratch.work()).exec(&[], "true").fails(125, &["sbatch", "slurm_host"]);
}

#[test]
fn a_probe_asks_no_cluster() {
    let scratch = Scratch::new();
    for program in ["sbatch", "squeue", "sinfo"] {
        scratch.write_executable(format!("bin/{program}"), "#!/bin/sh\n: >\"$HOME/asked\"\n");
    }
    scratch.env("PATH", format!("{}/bin:/usr/bin:/bin", scratch.work().display()));
    assert_eq!(row(&scratch, &[])["state"], "ready");
    assert!(!scratch.home().join("asked").exists());
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn passes_the_behaviour_suite() {
    user().run(["backends", "test", "slurm"]).says(&["0 failed, 1 skipped"]);
}

#[test]
#[ignore = "needs the slurm rig and the apptainer rig: run tests/run"]
fn passes_it_through_the_login_node_in_an_image() {
    let apptainer = rig("apptainer");
    // The node's PATH has this folder. An earlier run may have made the link.
    let program = Path::new(&apptainer["PATH_PREFIX"]).join("apptainer");
    let _ = std::os::unix::fs::symlink(program, login_home().join("bin/apptainer"));
    let scratch = through_login_node(&Scratch::new());
    scratch.env("TERMINAL_SLURM_IMAGE", &apptainer["TERMINAL_SINGULARITY_IMAGE"]);
    scratch.run(["backends", "test", "slurm"]).says(&["0 failed, 1 skipped"]);
    let ran = scratch.exec(&[], "command -v sbatch || echo $HOME $SLURMD_NODENAME").success();
    assert_eq!(ran.stdout, format!("{} node1\n", login_home().display()));
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn runs_on_the_node_and_never_on_the_login_node() {
    // These are for another host, so the login node gets none of them.
    let scratch = through_login_node(&Scratch::new())
        .config("terminal: {ssh_host: elsewhere, ssh_user: nobody, slurm_partition: none}");
    let checked = row(&scratch, &["--check"]);
    assert!(checked["detail"].as_str().unwrap().contains("nvalid partition"), "{checked}");
    scratch.exec(&[], "true").fails(125, &["nvalid partition", "slurm_ settings"]);
    assert_eq!(scratch.listing(&["sandboxes", "list"]), [] as [Value; 0]);

    scratch.config("terminal: {slurm_image: ~/missing.sif}").exec(&[], "true").fails(125, &["no image at"]);
    scratch.config("terminal: {slurm_partition: main, slurm_args: [-c3, \"--comment=it's $(x) mine\"]}");
    let script =
        format!("echo $(uname -n) $(id -un) $SLURM_CPUS_ON_NODE; test ! -e {}", scratch.work().display());
    let account = &rig("slurm")["SLURM_RIG_ACCOUNT"];
    assert_eq!(scratch.exec(&[], &script).success().stdout, format!("node1 {account} 3\n"));
    assert_eq!(
        slurm(&["squeue", "--noheader", "--format=%k", "--jobs", &job_of(&scratch)]),
        "it's $(x) mine"
    );
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn secrets_stay_out_of_the_job_and_a_warm_run_starts_no_slurm_program() {
    let scratch = user().env("PLAIN", "canary-1").env("SLURM_JWT", "canary-2").dotenv("API_TOKEN=canary-3\n");
    let log = scratch.root().join("calls");
    for name in ["sbatch", "srun", "squeue", "scancel", "sacct"] {
        wrap(&scratch, name, &format!("{{ echo {name} \"$*\"; env; }} >>{}", log.display()));
    }
    let variables = scratch.exec(&[], "env").success().stdout;
    let calls = fs::read_to_string(&log).unwrap();
    assert!(calls.contains("sbatch --parsable") && variables.contains("SLURM_JOB_ID"), "{calls}");
    assert!(!calls.contains("canary") && !variables.contains("canary"), "{calls}{variables}");

    assert_eq!(scratch.exec(&["--env", "GIVEN=canary-4"], "echo $GIVEN").success().stdout, "canary-4\n");
    assert_eq!(fs::read_to_string(&log).unwrap(), calls);
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_stream_runs_both_ways_at_once_and_a_killed_helper_is_replaced() {
    let scratch = user();
    let bytes: Vec<u8> = (0..6_000_000_u32).map(|index| (index % 251) as u8).collect();
    let copied = scratch.run_with_input(["exec", "--stdin", "--", "cat"], &bytes).success();
    assert!(copied.stdout_bytes == bytes, "{} bytes came back", copied.stdout_bytes.len());

    let job = job_of(&scratch);
    let pid = scratch.exec(&[], "sleep 600 >/dev/null 2>&1 & printf %s $!").success().stdout;
    // The helper is the parent of the run's supervisor.
    let ran = scratch.exec(&[], "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600");
    ran.fails(125, &["helper was killed"]);
    assert_eq!(scratch.exec(&[], &format!("kill -0 {pid} && printf %s $SLURM_JOB_ID")).success().stdout, job);
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn the_time_left_is_shown_and_its_end_is_explained() {
    let scratch = user().config("terminal: {slurm_time: 4}");
    let job =
        scratch.exec(&[], "printf %s $SLURM_JOB_ID").says(&["left. Whatever runs then is killed"]).stdout;
    assert_eq!(sandbox(&scratch)["detail"], format!("job {job} on node1"));
    let screen = Terminal::open(&scratch, [""; 0]);
    screen.wait_for_text("Backends");
    screen.send("2");
    screen.wait_until("the time left", |screen| screen.contains(" left") && screen.contains("on node1"));
    drop(screen);
    slurm(&["scontrol", "update", &format!("JobId={job}"), "TimeLimit=1-12:30:00"]);
    scratch.run(["sandboxes", "list"]).says(&["running, 36 h left"]);

    // It outlasts the first signal, so that the helper is the first to go.
    let running = scratch.start(&[], "trap '' TERM; echo up; sleep 600");
    running.wait_for_output("up\n");
    slurm(&["scancel", &job]);
    running
        .finish()
        .fails(125, &[&format!("Slurm job {job} was cancelled. The next run gets a new allocation.")]);
    assert_ne!(job_of(&scratch), job);
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_session_and_the_mirror_outlast_a_job_until_the_sandbox_is_removed() {
    let (scratch, session) = (user(), ["--session", "s"]);
    let (job, id) = (job_of(&scratch), sandbox_id(&scratch));
    let mirror = format!(".hermes-sandbox/mirrors/{id}");
    let script =
        format!("echo mine >~/own; mkdir -p ~/{mirror}/sub; cd ~/{mirror}; echo kept >sub/f; export A=b");
    scratch.exec(&session, &script).success();
    scratch
        .config("terminal: {slurm_time: 50}")
        .exec(&[], "true")
        .fails(125, &["slurm_time: was unset, is now 50"]);
    slurm(&["scancel", &job]);
    wait_for_state(&job, "CANCELLED");
    wait_for("the steps to end", || !is_named_by_a_process(&format!("--jobid={job}\0")));
    assert_eq!(sandbox(&scratch)["state"], "stopped");

    let ran = scratch.exec(&session, "echo $(cat sub/f) $A $(/usr/bin/squeue -h -o %l -j $SLURM_JOB_ID)");
    assert_eq!(
        ran.says(&[&format!("Slurm job {job} was cancelled. This run gets a new")]).stdout,
        "kept b 50:00\n"
    );
    scratch.run(["sandboxes", "stop", &id]).success();
    scratch.run(["sandboxes", "rm", &id]).success();
    assert!(!scratch.home().join(mirror).exists() && scratch.home().join("own").exists());
    // It was removed without a job of its own.
    let names = slurm(&["squeue", "--noheader", "--states=all", "--format=%j"]);
    assert_eq!(names.matches(&id).count(), 2, "{names}");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_mirrored_project_goes_on_in_the_next_allocation() {
    let (scratch, here) = (through_login_node(&Scratch::new()), ["--project", "."]);
    scratch.by_hand("echo '*.pt' > .gitignore; echo 1 > edited");
    let job = scratch.exec(&here, "echo weights > model.pt; printf %s $SLURM_JOB_ID").success().stdout;
    let running = scratch.start(&here, "trap '' TERM; echo late > result; echo up; sleep 600");
    running.wait_for_output("up\n");
    slurm(&["scancel", &job]);
    running.finish().fails(125, &["was cancelled"]);
    wait_for_state(&job, "CANCELLED");

    scratch.write("edited", "2\n");
    assert_eq!(scratch.exec(&here, "cat edited model.pt").success().stdout, "2\nweights\n");
    assert_eq!(scratch.texts(), ".gitignore=*.pt edited=2 result=late");
}

fn is_named_by_a_process(text: &str) -> bool {
    let mut arguments =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| fs::read(it.path().join("cmdline")).ok());
    arguments.any(|words| String::from_utf8_lossy(&words).contains(text))
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn an_idle_allocation_is_released_even_by_a_dead_daemon() {
    let scratch = user().config("terminal: {lifetime_seconds: 1}");
    wait_for_state(&job_of(&scratch), "CANCELLED");

    // The batch script looks each second, and allows two minutes for the first connection.
    let running = scratch.start(&[], "sleep 4; echo $SLURM_JOB_ID; sleep 600");
    wait_for("the job's id", || running.stdout().ends_with('\n'));
    scratch.kill_daemon();
    wait_for_state(running.stdout().trim(), "COMPLETED");
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_background_job_outlives_the_daemon_and_leftovers_are_their_owners_alone() {
    let [scratch, other] = [(); 2].map(|()| through_login_node(&Scratch::new()));
    let others = other.start(&[], "printf %s $SLURM_JOB_ID");
    let pid = scratch.exec(&[], "sleep 600 >/dev/null 2>&1 & printf %s $!").success().stdout;
    let (job, id, others) = (job_of(&scratch), sandbox_id(&scratch), others.finish().success().stdout);
    scratch.kill_daemon();
    assert_eq!(scratch.exec(&[], &format!("kill -0 {pid} && printf %s $SLURM_JOB_ID")).success().stdout, job);

    let submit = "sbatch --parsable --output=/dev/null --time=3 --wrap='sleep 600'";
    let submitted = scratch.exec(&[], submit).success().stdout;
    wait_for_state(submitted.trim(), "RUNNING");

    scratch.kill_daemon();
    fs::remove_file(scratch.state_folder().join("sandboxes.json")).unwrap();
    let leftover = sandbox(&scratch);
    assert_eq!((&leftover["id"], &leftover["created"]), (&id.clone().into(), &Value::Null));
    scratch.run(["sandboxes", "prune"]).says(&[&format!("Removed {id}")]);
    wait_for_state(&job, "CANCELLED");
    assert_eq!(scratch.listing(&["sandboxes", "list"]), [] as [Value; 0]);
    assert_eq!([&others, submitted.trim()].map(state_of), ["RUNNING"; 2]);
    slurm(&["scancel", submitted.trim()]);
    other.exec(&[], &format!("while kill -0 {pid}; do sleep 0.1; done")).success();
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn a_run_sees_the_whole_allocation_and_new_settings_need_only_a_stop() {
    let scratch = user().config("terminal: {slurm_args: [--ntasks=3]}");
    let seen = scratch
        .exec(&[], "echo $SLURM_NTASKS ${SLURM_STEP_ID-none}; PATH=/usr/bin srun echo task")
        .success()
        .stdout;
    assert_eq!(seen, "3 none\ntask\ntask\ntask\n");
    scratch.config("terminal: {slurm_args: [--ntasks=2]}").exec(&[], "true").fails(125, &["sandboxes stop"]);
}

/// Puts a script before one of Slurm's programs, which it calls as `$real`.
fn wrap(scratch: &Scratch, program: &str, script: &str) {
    let path = scratch.variable("PATH");
    let text =
        format!("#!/bin/sh\nreal=$(PATH='{path}' command -v {program})\n{script}\nexec \"$real\" \"$@\"\n");
    // In a folder of its own, or a later wrapper would find itself on the path.
    let wrapper = scratch.write_executable(scratch.root().join(format!("before-{program}/{program}")), text);
    scratch.env("PATH", format!("{}:{path}", wrapper.parent().unwrap().display()));
}

#[test]
#[ignore = "needs the slurm rig: run tests/run"]
fn an_old_slurm_is_named() {
    let scratch = user();
    wrap(&scratch, "sbatch", r#"[ "$1" != --version ] || exec echo slurm-wlm 21.08.5"#);
    scratch.exec(&[], "true").fails(125, &["21.08.5", "22.05 or later"]);
}
