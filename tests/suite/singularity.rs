//! The `singularity` backend, on real Apptainer.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use crate::local::exercise_terminal;
use crate::support::{BINARY, Finished, Scratch, files_under};

const OFFLINE: &str = "terminal: {backend: apptainer}\nhermes_sandbox: {network: off}\n";
/// Those that have a route or an address. Some kernels put idle tunnels in every namespace.
const INTERFACES: &str =
    "{ sed '1d; s/\t.*//' /proc/net/route; sed 's/.* //' /proc/net/if_inet6; echo lo; } | sort -u";

fn apptainer(settings: &str) -> Scratch {
    Scratch::new().with_rig("apptainer").config(format!("terminal: {{backend: apptainer, {settings}}}\n"))
}

fn stdout(scratch: &Scratch, script: &str) -> String {
    scratch.run(["exec", "-c", script]).success().stdout
}

fn instances(scratch: &Scratch) -> usize {
    let mut list = scratch.program("apptainer");
    list.args(["instance", "list", "--json"]).env("APPTAINER_CONFIGDIR", scratch.home().join(".apptainer"));
    Finished::of(&mut list).success().json()["instances"].as_array().unwrap().len()
}

/// Puts a script in front of the real program, which it can call as `$real`.
fn wrap_runtime(scratch: &Scratch, script: &str) {
    let path = scratch.variable("PATH");
    let real = format!("{}/apptainer", path.split(':').next().unwrap());
    scratch
        .write_executable("bin/apptainer", format!("#!/bin/sh\nreal={real}\n{script}\nexec $real \"$@\"\n"));
    scratch.env("PATH", format!("{}/bin:{path}", scratch.work().display()));
}

#[test]
fn without_the_program_it_needs_setup() {
    let scratch = Scratch::new().env("PATH", "/no/such/folder");
    scratch.run(["--backend", "singularity", "exec", "--", "true"]).fails(125, &["apptainer", "PATH"]);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn passes_the_behaviour_suite() {
    apptainer("").run(["backends", "test", "singularity"]).success();
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn only_forwarded_variables_arrive_even_with_busybox() {
    let scratch = apptainer("env_passthrough: [LISTED]");
    scratch.env("TERMINAL_SINGULARITY_IMAGE", scratch.variable("RIG_BUSYBOX_IMAGE"));
    scratch.env("LISTED", "canary1").env("APPTAINERENV_PREFIXED", "canary2");
    scratch.env("OTHER", "canary3").env("https_proxy", "canary4");
    assert_eq!(stdout(&scratch, "env | grep canary | sort"), "LISTED=canary1\nPREFIXED=canary2\n");
    exercise_terminal(&scratch);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_site_that_mounts_no_homes_leaves_the_sandbox_its_own() {
    let scratch = apptainer("").env("APPTAINER_NO_HOME", "1").env("APPTAINER_NO_MOUNT", "home,cwd");
    assert_eq!(stdout(&scratch, "touch ~/made && pwd"), "/home/sandbox\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_cwd_in_the_callers_home_counts_only_where_it_is_bound() {
    let scratch = apptainer("");
    let file = scratch.write(scratch.home().join("code/file"), "");
    let folder = file.parent().unwrap().display();
    let start = |binds: &str| {
        scratch.config(format!(
            "terminal: {{backend: apptainer, cwd: '{folder}', singularity_binds: [{binds}]}}"
        ));
        scratch.exec(&["--ephemeral"], "pwd").success().stdout
    };
    assert_eq!(start(""), "/home/sandbox\n");
    assert_eq!(start("'~/code'"), format!("{folder}\n"));
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn files_outlive_a_crash_and_a_stop_and_go_with_a_prune() {
    let scratch = apptainer("");
    scratch.env("TERMINAL_SINGULARITY_IMAGE", scratch.variable("RIG_SIF_IMAGE"));
    stdout(&scratch, "echo 1 >/kept; echo 2 >~/kept; echo 3 >/dev/shm/running");
    scratch.kill_daemon();
    assert_eq!(stdout(&scratch, "cat /dev/shm/running"), "3\n");
    assert_eq!(instances(&scratch), 1);

    let listed = scratch.run(["sandboxes", "list", "--json"]).success().json();
    scratch.run(["sandboxes", "stop", listed[0]["id"].as_str().unwrap()]).success();
    assert_eq!(instances(&scratch), 0);
    assert_eq!(stdout(&scratch, "cat /kept ~/kept; ls /dev/shm"), "1\n2\n");

    scratch.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(instances(&scratch), 0);
    assert!(!files_under(&scratch.home()).iter().any(|file| file.ends_with("kept")));
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn mounts_what_was_asked_for_and_never_our_state() {
    let scratch = apptainer("singularity_binds: ['~/data:/data:ro']");
    scratch.write(scratch.home().join("data/a"), "a");
    let shared = scratch.write(scratch.root().join("shared/b"), "b");
    scratch.env("APPTAINER_BIND", format!("{}:/shared", shared.parent().unwrap().display()));
    let script = format!(
        "cat /data/a /shared/b; touch made; touch /data/c || test ! -e {}",
        scratch.hermes_home().display()
    );
    assert_eq!(scratch.run(["--project", ".", "exec", "-c", &script]).success().stdout, "ab");
    assert!(scratch.work().join("made").exists() && !scratch.home().join("data/c").exists());
    scratch
        .run(["--project", scratch.home().to_str().unwrap(), "exec", "--", "true"])
        .fails(125, &["own state"]);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn works_for_an_ordinary_user_who_then_owns_the_projects_files() {
    let scratch = apptainer("");
    let own = rustix::process::geteuid();
    let user = if own.is_root() { 65534 } else { own.as_raw() };
    let binary = scratch.root().join("hermes-sandbox");
    Finished::of(scratch.program("cp").arg(BINARY).arg(&binary)).success();
    Finished::of(scratch.program("chown").args(["-R", &user.to_string()]).arg(scratch.root())).success();
    let run = |args: &[&str]| {
        let mut command = scratch.program(&binary);
        if own.is_root() {
            command.uid(user).gid(user);
        }
        Finished::of(command.args(args))
    };
    let made = run(&["--project", ".", "exec", "-c", "touch made /kept && id -u"]);
    scratch.config(OFFLINE);
    let offline = run(&["exec", "--ephemeral", "-c", INTERFACES]);
    scratch.env("TERMINAL_SINGULARITY_IMAGE", scratch.variable("RIG_SIF_IMAGE"));
    let from_sif = run(&["exec", "--", "id", "-u"]);
    let pruned = run(&["sandboxes", "prune", "--all"]);
    run(&["daemon", "stop"]).success();
    assert_eq!(
        [made.success().stdout, from_sif.success().stdout],
        [format!("{user}\n"), format!("{user}\n")]
    );
    assert_eq!(scratch.work().join("made").metadata().unwrap().uid(), user);
    assert_eq!(offline.success().stdout, "lo\n");
    pruned.success();
    assert!(!files_under(&scratch.home()).iter().any(|file| file.ends_with("kept")));
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_locked_overlay_is_named_and_never_left_out() {
    let scratch = apptainer("singularity_overlay: '~/mine.img'");
    // An ext3 overlay cannot be mounted without privileges, so the runtime's refusal is simulated.
    wrap_runtime(
        &scratch,
        r#"case "$*" in *--overlay=*mine.img*)
            echo "FATAL:   failed to open overlay image: can't open it for writing, currently in use by another process" >&2
            exit 255
        esac"#,
    );
    let overlay = format!("overlay {}/mine.img is locked", scratch.home().display());
    scratch.run(["exec", "--", "true"]).fails(125, &[&overlay]);
    assert_eq!(instances(&scratch), 0);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn an_images_name_is_not_taken_for_the_cause_of_a_failure() {
    let scratch = apptainer("singularity_image: '~/diffusers-busybox.sif'");
    scratch.write(scratch.home().join("diffusers-busybox.sif"), "not an image");
    let log = scratch.work().join("calls");
    wrap_runtime(&scratch, &format!("echo \"$*\" >>{}", log.display()));
    let failed = scratch.exec(&[], "true").fails(125, &["diffusers-busybox.sif"]);
    assert!(!failed.stderr.contains("is locked"), "{failed}");
    assert_eq!(std::fs::read_to_string(log).unwrap().matches("instance start").count(), 1);
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_reference_is_built_once_and_gpus_are_asked_for() {
    let scratch = apptainer("singularity_image: 'docker://rig.invalid/bash', singularity_nv: true");
    // No registry is in reach, so the real program builds from the rig's folder instead.
    let (log, folder) = (scratch.work().join("calls"), scratch.variable("RIG_BUSYBOX_IMAGE"));
    let script =
        format!("echo \"$*\" >>{}\n[ \"$1\" != build ] || exec $real build \"$2\" {folder}", log.display());
    wrap_runtime(&scratch, &script);
    for _ in 0..2 {
        assert_eq!(scratch.run(["exec", "--ephemeral", "--", "echo", "hi"]).success().stdout, "hi\n");
    }
    let calls = std::fs::read_to_string(log).unwrap();
    assert_eq!(calls.matches("docker://rig.invalid/bash").count(), 1, "{calls}");
    assert!(
        calls.lines().filter(|call| call.contains("instance start")).all(|call| call.contains(" --nv ")),
        "{calls}"
    );
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn bad_settings_are_named() {
    for (settings, named) in [
        ("singularity_image: /no/such.sif", "/no/such.sif"),
        ("singularity_image: 'python:3'", "docker://python:3"),
        ("singularity_binds: ['data:/data']", "singularity_binds"),
        ("singularity_overlay: mine.img", "singularity_overlay is `mine.img`"),
        ("sandbox_dir: boxes", "sandbox_dir is `boxes`"),
        ("singularity_binds: ['/no/such:/data']", "/no/such"),
    ] {
        apptainer(settings).run(["exec", "--", "true"]).fails(125, &[named]);
    }
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn the_callers_share_of_the_gpus_comes_with_them() {
    let scratch = apptainer("singularity_nv: true").env("CUDA_VISIBLE_DEVICES", "2");
    assert_eq!(stdout(&scratch, "echo $CUDA_VISIBLE_DEVICES"), "2\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn a_new_limit_restarts_the_instance_with_its_files() {
    let scratch = apptainer("");
    // An ordinary user cannot set limits on every machine, so the flag is noted and taken out.
    let log = scratch.work().join("limits");
    let script = format!(
        r#"for word; do shift; case $word in --memory=*) echo $word >{} ;; *) set -- "$@" "$word" ;; esac; done"#,
        log.display()
    );
    wrap_runtime(&scratch, &script);
    stdout(&scratch, "touch /kept");
    scratch.env("TERMINAL_CONTAINER_MEMORY", "900").exec(&[], "test -e /kept").says(&["Restarting"]);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "--memory=900M\n");
}

#[test]
#[ignore = "needs the apptainer rig: run tests/run"]
fn the_network_can_be_off_but_not_listed() {
    let scratch = apptainer("").config(OFFLINE).env("APPTAINER_NETWORK", "bridge");
    assert_eq!(stdout(&scratch, INTERFACES), "lo\n");
    let listed = scratch.run(["sandboxes", "list", "--json"]).success().json();
    assert_eq!(listed[0]["network"], false);
    scratch.run(["sandboxes", "stop", listed[0]["id"].as_str().unwrap()]).success();
    let own = std::fs::read_link("/proc/self/ns/net").unwrap();
    let is_apart = format!(
        "[ -e /proc/self/ns/net ] && [ \"$(ls -l /proc/self/ns/net | sed 's/.* //')\" != '{}' ]",
        own.display()
    );
    scratch.exec(&[], &is_apart).success();

    scratch.config("terminal: {backend: apptainer}");
    scratch.exec(&[], "true").fails(125, &["network: was off, is now unset"]);
    scratch.config("terminal: {backend: apptainer}\nhermes_sandbox: {network: ask, allow_hosts: [pypi.org]}");
    scratch.exec(&[], "true").fails(125, &["cannot enforce"]);
}
