//! Which host files a container sees, and who owns what it writes.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::spy::Spy;
use super::{as_user, container, inspect, on, on_docker_for_anyone, reconfigure, sh};
use crate::support::backends::singularity;
use crate::support::{Finished, Scratch};

const WRITE: &str = "\"$0\" exec --project . -c 'mkdir made && touch made/file ~/dotfile && pwd && id -un'";

fn owner_of(scratch: &Scratch, path: &str) -> u32 {
    scratch.work().join(path).metadata().unwrap().uid()
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_project_is_the_working_directory_and_its_files_are_the_callers() {
    let scratch = on("docker").config("terminal: {cwd: /srv}");
    scratch.write("a: project/given", "from the host");
    let run = scratch.run(["exec", "--project", "a: project", "-c", "pwd; cat given; touch made"]).success();
    assert_eq!(run.stdout, "/workspace\nfrom the host");
    assert_eq!(owner_of(&scratch, "a: project/made"), rustix::process::geteuid().as_raw());
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_ordinary_user_owns_what_a_root_engine_writes() {
    let scratch = on_docker_for_anyone();
    let unmounted = "TERMINAL_DOCKER_RUN_AS_HOST_USER=true \"$0\" exec -c 'touch file && stat -c %u file'";
    let (finished, user) = as_user(&scratch, &format!("{WRITE}\n{unmounted}"));
    finished.says(&["/workspace\n"]);
    assert_eq!(owner_of(&scratch, "made/file"), user);
    assert!(
        finished.stdout.ends_with(&format!("\n{user}\n")) || finished.stdout.contains("root"),
        "{finished}"
    );
}

#[test]
#[ignore = "needs the podman rig: run tests/run"]
fn an_ordinary_user_owns_what_a_rootless_engine_writes() {
    let scratch = on("podman");
    let (finished, user) = as_user(&scratch, WRITE);
    finished.says(&["/workspace\nroot\n"]);
    assert_eq!(owner_of(&scratch, "made/file"), user);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn nothing_of_the_host_is_mounted_unasked() {
    let scratch = on("docker");
    scratch.config(format!("terminal: {{cwd: '{}'}}", scratch.home().display()));
    let from_home = Finished::of(scratch.command(["exec", "--", "pwd"]).current_dir(scratch.home()));
    assert_eq!(from_home.says(&["Runs start in /workspace", "cwd"]).stdout, "/workspace\n");
    assert_eq!(inspect(&scratch, &container(&scratch))["Mounts"], json!([]));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_callers_directory_is_mounted_on_request() {
    let scratch = on("docker").config("terminal: {docker_mount_cwd_to_workspace: true}");
    scratch.write("given", "from the host");
    assert_eq!(sh(&scratch, "cat /workspace/given"), "from the host");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_mount_counts_for_the_guard_however_it_was_asked_for() {
    let scratch = on("docker");
    let kept = scratch.write("data/kept", "kept");
    let data = kept.parent().unwrap().display();
    let configure = |keys: &str| reconfigure(&scratch, &format!("container_persistent: false, {keys}"));
    for keys in [
        format!("docker_volumes: ['{data}:/data']"),
        format!("docker_extra_args: [-v, '{data}:/data:rw,z']"),
        format!("docker_extra_args: ['--mount=type=bind,src={data},dst=/data']"),
    ] {
        assert_eq!(sh(&configure(&keys), "cat /data/kept"), "kept", "{keys}");
        scratch.run(["exec", "-c", "rm -rf /data"]).fails(126, &[]);
    }
    configure(&format!("docker_volumes: ['{data}:/data:ro']"));
    scratch.run(["exec", "-c", "rm -rf /data/kept"]).fails(1, &["Read-only"]);
    assert!(kept.exists());
}

#[test]
fn our_state_and_socket_are_never_mounted() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "docker");
    let refused = ["own state", "approve itself"];
    scratch.run(["exec", "--project", "../home", "--", "true"]).fails(125, &refused);
    let socket = scratch.state_files().into_iter().find(|file| file.ends_with("daemon.sock"));
    std::os::unix::fs::symlink(scratch.home(), scratch.work().join("link")).unwrap();
    for source in ["/".into(), scratch.work().join("link")].into_iter().chain(socket) {
        scratch
            .config(format!("terminal: {{docker_extra_args: ['--volume={}:/host:ro']}}", source.display()));
        scratch.run(["exec", "--", "true"]).fails(125, &refused);
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_engine_that_sees_another_folder_of_that_name_is_refused() {
    let scratch = on("docker");
    scratch.write("given", "");
    Spy::install(&scratch).edit("/archive", "200 OK", "404 No");
    scratch.run(["exec", "--project", ".", "--", "true"]).fails(125, &["does not see the files", " cp"]);
    assert_eq!(scratch.run(["sandboxes", "list", "--json"]).json(), json!([]));
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_volume_on_the_workspace_wins_and_a_project_keeps_its_own_path() {
    for (scratch, key) in [(on("docker"), "docker_volumes"), (singularity(), "singularity_binds")] {
        let volume = scratch.write("../volume/name", "volume ");
        scratch.write("name", "project");
        let volume = volume.parent().unwrap().canonicalize().unwrap();
        scratch.config(format!(
            "terminal: {{docker_mount_cwd_to_workspace: true, {key}: ['{}:/workspace']}}",
            volume.display()
        ));
        assert_eq!(sh(&scratch, "cat /workspace/name"), "volume");
        assert_eq!(
            scratch.exec(&["--project", "."], "cat /workspace/name name").success().stdout,
            "volume project"
        );
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn host_paths_work_inside_and_a_venv_made_there_works_on_the_host() {
    let scratch =
        on("docker").env("TERMINAL_DOCKER_IMAGE", "rig-python").config("hermes_sandbox: {project: auto}");
    scratch.write(".git/HEAD", "");
    let file = scratch.write("src/name", "mine");
    let (folder, path) = (file.parent().unwrap(), file.to_str().unwrap());
    assert_eq!(scratch.exec(&["--cwd", folder.to_str().unwrap()], "cat name").success().stdout, "mine");
    let read = crate::support::Mcp::start(&scratch).call("read_file", json!({"path": path}));
    assert!(read["text"].as_str().unwrap().contains("mine"), "{read}");

    let making = ["exec", "--", "python3", "-m", "venv", "--without-pip", "env"];
    Finished::of(scratch.command(making).current_dir(folder)).success();
    let using = ". src/env/bin/activate && python -c 'import sys; print(sys.prefix)'";
    let used = Finished::of(scratch.program("bash").args(["-c", using])).success();
    assert_eq!(used.stdout, format!("{}/env\n", folder.display()));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_cwd_in_the_callers_home_counts_where_it_is_mounted() {
    let scratch = on("docker");
    let file = scratch.write(scratch.home().join("code/file"), "");
    let code = file.parent().unwrap().display();
    scratch.config(format!("terminal: {{cwd: '{code}', docker_volumes: ['{code}:{code}']}}"));
    let run = scratch.exec(&[], "pwd").success();
    assert_eq!((run.stdout, run.stderr), (format!("{code}\n"), String::new()));
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn what_a_sandbox_goes_without_is_told_once() {
    for scratch in [on("docker"), singularity()] {
        scratch.config("terminal: {env_passthrough: [ABSENT, LANG]}\nhermes_sandbox: {project: auto}");
        let from_home = || Finished::of(scratch.command(["exec", "--", "true"]).current_dir(scratch.home()));
        from_home().says(&["go without ABSENT:", "No project is mounted"]);
        assert_eq!(from_home().success().stderr, "");
    }
    on("docker")
        .config("terminal: {docker_forward_env: [TYPO]}")
        .exec(&[], "true")
        .says(&["go without TYPO"]);
    let scratch =
        singularity().env("APPTAINER_OVERLAY", "/mine.img").config("terminal: {container_disk: 100}");
    scratch.exec(&[], "true").says(&["APPTAINER_OVERLAY is not applied", "container_disk is not enforced"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn selinux_is_lifted_only_for_a_mount_that_it_would_close() {
    let (scratch, direct) = (on("docker"), on("docker"));
    Spy::install(&scratch).edit("/info", "\"SecurityOptions\":[", "\"SecurityOptions\":[\"name=selinux\",");
    let volume = format!("{}:/data", scratch.work().display());
    for (keys, is_lifted) in [
        (String::new(), false),
        (format!("docker_volumes: ['{volume}']"), true),
        (format!("docker_volumes: ['{volume}:z']"), false),
        (
            format!("docker_volumes: ['{volume}'], docker_extra_args: ['--security-opt=label=type:spc_t']"),
            false,
        ),
    ] {
        let told = reconfigure(&scratch, &keys).exec(&[], "true").success().stderr;
        let options = inspect(&direct, &container(&scratch))["HostConfig"]["SecurityOpt"].to_string();
        assert_eq!([told.contains("SELinux"), options.contains("label=disable")], [is_lifted; 2], "{keys}");
    }
    reconfigure(&scratch, "").exec(&["--project", "."], "true").says(&["SELinux"]);
}
