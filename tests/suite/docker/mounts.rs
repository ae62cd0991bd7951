//! Which host files a container sees, and who owns what it writes.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::spy::Spy;
use super::{as_user, container, inspect, on, reconfigure, sh};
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
    // Only root may open the rig's socket, so this user comes through the door that takes a certificate.
    let scratch = on("docker").env("DOCKER_TLS_VERIFY", "1");
    scratch.env("DOCKER_HOST", scratch.variable("RIG_TLS_HOST"));
    Finished::of(
        scratch
            .program("cp")
            .arg("-r")
            .arg(scratch.variable("RIG_TLS_FILES"))
            .arg(scratch.home().join(".docker")),
    )
    .success();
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
    assert_eq!(from_home.success().stdout, "/workspace\n");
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
