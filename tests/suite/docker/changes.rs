//! Settings that change under a sandbox that exists.

use serde_json::{Value, json};

use super::image::{Image, root_with};
use super::spy::Spy;
use super::{container, inspect, on, sh};
use crate::support::backends::singularity;
use crate::support::{Approver, Finished, Mcp, Scratch, wait_for, wait_for_some};

#[test]
#[ignore = "needs the docker and podman rigs: run tests/run"]
fn a_rebuilt_image_is_noticed_and_files_go_only_on_a_yes() {
    for scratch in [on("docker"), on("podman")] {
        let mut image = Image::new(&scratch, "", "echo old >edition", &[]);
        sh(&scratch, "touch kept");
        image.build("", "echo new >edition", &[]);
        // The engine's news may take a moment.
        let refused =
            wait_for_some("the news", || Some(scratch.exec(&[], "true")).filter(|run| run.code != 0));
        let old = image.ids[0].trim_start_matches("sha256:");
        refused.fails(125, &["has been rebuilt", old, "sandboxes rm"]);
        scratch.run(["daemon", "stop"]).success();
        scratch.exec(&[], "true").fails(125, &[old]);

        assert_eq!(sh(&scratch.env("TERMINAL_DOCKER_IMAGE", &image.ids[0]), "cat /edition; ls"), "old\nkept");
        let approver = Approver::attach(&scratch.env("TERMINAL_DOCKER_IMAGE", &image.name));
        let run = scratch.start(&[], "cat /edition; ls");
        approver.approve();
        assert_eq!(run.finish().success().stdout, "new\n");
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_image_rebuilt_while_the_sandbox_was_stopped_is_noticed_at_once() {
    let scratch = on("docker");
    let mut image = Image::new(&scratch, "", "echo old >edition", &[]);
    sh(&scratch, "true");
    scratch.run(["daemon", "stop"]).success();
    image.build("", "echo new >edition", &[]);
    scratch.exec(&[], "true").fails(125, &["has been rebuilt"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_warm_run_asks_the_engine_nothing() {
    let scratch = on("docker");
    let spy = Spy::install(&scratch);
    // Other tests' images are news too, after which one run does ask.
    wait_for("a run without a request", || {
        scratch.exec(&[], "false").fails(1, &[]);
        spy.take_requests().is_empty()
    });
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn memory_and_cpus_change_under_what_runs() {
    let scratch = on("docker").config("terminal: {container_memory: 200}");
    let name = container(&scratch);
    let job = sh(&scratch, "sleep 600 >/dev/null 2>&1 & echo $!");
    let limits = |keys: &str| {
        sh(&scratch.config(format!("terminal: {{{keys}}}")), &format!("kill -0 {job}"));
        let limits = inspect(&scratch, &name)["HostConfig"].take();
        ["Memory", "NanoCpus"].map(|field| limits[field].as_i64().unwrap())
    };
    assert_eq!(limits("container_memory: 900, container_cpu: 0.5"), [900 << 20, 500_000_000]);
    assert_eq!(limits("container_memory: 300"), [300 << 20, 1_000_000_000]);
    let all: Value =
        serde_json::from_str(&super::docker(&scratch, &["info", "--format", "{{json .}}"])).unwrap();
    let all = [all["MemTotal"].as_i64().unwrap(), all["NCPU"].as_i64().unwrap() * 1_000_000_000];
    assert_eq!(limits("container_memory: 0, container_cpu: 0"), all);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_new_lifetime_reaches_a_sandbox_that_nobody_uses() {
    let scratch = on("docker").config("terminal: {lifetime_seconds: 3000}");
    let name = container(&scratch);
    scratch.config("terminal: {lifetime_seconds: 1}");
    wait_for("the sandbox to stop", || inspect(&scratch, &name)["State"]["Running"] == false);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_replaced_file_is_mounted_anew_once_nothing_runs() {
    let scratch = on("docker");
    let file = scratch.write("settings", "old");
    scratch.config(format!("terminal: {{docker_volumes: ['{}:/settings:ro']}}", file.display()));
    let job = sh(&scratch, "sleep 600 >/dev/null 2>&1 & echo $!");
    std::fs::rename(scratch.write("draft", "new"), &file).unwrap();
    scratch.exec(&[], &format!("kill {job}")).says(&["another file", "waits for its next start"]);
    wait_for("the new file", || sh(&scratch, "cat /settings") == "new");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_record_without_the_added_mounts_is_reused() {
    let scratch = on("docker").config("hermes_sandbox: {project: auto}");
    sh(&scratch, "touch /kept");
    scratch.run(["daemon", "stop"]).success();
    let path = scratch.state_folder().join("sandboxes.json");
    let mut stored: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let plan = &mut stored["content"]["sandboxes"][0]["spec"]["plan"];
    plan["mounts"].as_array_mut().unwrap().truncate(1);
    // Every key that a stored shape has, as any other would be taken for a change.
    plan["shape"] = json!({
        "container_cpu": "1", "container_disk": "51200", "container_memory": "5120", "cwd": "", "docker_extra_args": "",
        "docker_image": "rig-bash", "docker_network": "true", "docker_run_as_host_user": "true",
        "docker_shm_size": "1073741824", "docker_snap_compat": "false", "docker_volumes": "",
    });
    scratch.write(&path, stored.to_string());
    scratch.exec(&[], "test -e /kept").says(&["made without a mount"]);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_rebuilt_apptainer_image_is_taken_up_and_files_stay() {
    let scratch = singularity();
    let image = scratch.root().join("mine.sif");
    let build = |edition: &str| {
        let root = root_with(&scratch, "", &format!("echo {edition} >edition"));
        Finished::of(scratch.program("apptainer").args(["build", "--force"]).args([&image, &root])).success();
    };
    build("old");
    assert_eq!(
        sh(&scratch.env("TERMINAL_SINGULARITY_IMAGE", &image), "echo kept >/kept; cat /edition"),
        "old"
    );
    build("new");
    scratch.kill_daemon();
    assert_eq!(scratch.exec(&[], "cat /edition /kept").says(&["Restarting"]).stdout, "new\nkept\n");
    assert_eq!(scratch.exec(&[], "true").success().stderr, "");
}

#[test]
fn an_agent_on_this_machine_starts_in_the_configured_directory() {
    let scratch = Scratch::new();
    let folder = scratch.write(scratch.home().join("code/name"), "code");
    let run = |cwd: &str| {
        scratch.config(format!("terminal: {{cwd: '{cwd}'}}"));
        Mcp::start(&scratch).call("run_command", json!({"command": "pwd"}))["text"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(run("~/code").contains(folder.parent().unwrap().to_str().unwrap()));
    assert_eq!(sh(&scratch, "pwd"), scratch.work().to_str().unwrap());
    assert!(run(".").contains(scratch.work().to_str().unwrap()));
    assert!(run("~/absent").contains("terminal.cwd"));
}
