//! Every key takes effect or is named in an error, and the defaults are hardened.

use serde_json::json;

use super::{container, docker, inspect, on, reconfigure, sh};
use crate::support::Scratch;

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_container_is_hardened_and_carries_our_own_labels() {
    let scratch = on("docker");
    // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID.
    assert_eq!(
        sh(&scratch, "grep -E 'CapBnd|NoNewPrivs' /proc/self/status"),
        "CapBnd:\t00000000000000eb\nNoNewPrivs:\t1"
    );
    assert!(sh(&scratch, "cat /proc/1/comm").contains("init"));
    let details = inspect(&scratch, &container(&scratch));
    let limits =
        ["PidsLimit", "NanoCpus", "Memory"].map(|limit| details["HostConfig"][limit].as_i64().unwrap());
    assert_eq!(limits, [1024, 1_000_000_000, 5120 << 20]);
    let labels: Vec<_> = details["Config"]["Labels"].as_object().unwrap().keys().collect();
    assert_eq!(labels, ["hermes-sandbox.id", "hermes-sandbox.owner", "hermes-sandbox.persistent"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn keys_take_effect() {
    let scratch = on("docker").config(
        "terminal: {cwd: /srv/app, container_cpu: 0.5, container_memory: 300, container_disk: 0, docker_shm_size: 32m,
           docker_image: rig-busybox, docker_network: false, docker_snap_compat: true}",
    );
    assert_eq!(sh(&scratch, "pwd"), "/srv/app");
    let details = inspect(&scratch, &container(&scratch));
    assert_eq!(details["Config"]["Image"], "rig-busybox");
    let expected = json!({"NanoCpus": 500_000_000, "Memory": 300 << 20, "ShmSize": 32 << 20, "NetworkMode": "none", "Init": false});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&details["HostConfig"][field], value, "{field}");
    }
    assert_eq!(scratch.run(["sandboxes", "list", "--json"]).json()[0]["network"], false);

    // The warm container does not swallow a change.
    scratch
        .config("terminal: {container_memory: 0}")
        .run(["exec", "--", "true"])
        .fails(125, &["docker_shm_size"]);
    reconfigure(&scratch, "container_memory: 0");
    assert_eq!(inspect(&scratch, &container(&scratch))["HostConfig"]["Memory"], 0);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn extra_flags_mean_what_they_mean_to_docker_run() {
    let flags = "--add-host db:127.0.0.9 --cpu-shares=512 --cpus 0.25 --cpuset-cpus 0 --device /dev/zero:/dev/none:r \
        --dns 127.0.0.53 --dns-search lan --dns-option ndots:2 --group-add 44 -h box -m 200m --memory-swap -1 \
        --memory-reservation=100M --pids-limit 300 -p 127.0.0.1::80/udp --read-only --shm-size 8m --ipc private \
        --sysctl kernel.msgmax=9000 --ulimit nofile=500:600 -u 65534:65534 -w /var --network none";
    let flags: Vec<_> = flags.split_whitespace().collect();
    let ours = ["--tmpfs=/scratch:size=1m", "--cap-drop=all", "--cap-add=KILL", "-l", "team=a"];
    let scratch = on("docker")
        .config(json!({"terminal": {"docker_extra_args": ([&flags[..], &ours].concat())}}).to_string());
    let reference = docker(&scratch, &[&["create"], &flags[..], &["rig-bash", "true"]].concat());
    let expected = inspect(&scratch, &reference);
    docker(&scratch, &["rm", &reference]);

    let details = inspect(&scratch, &container(&scratch));
    let host = "ExtraHosts CpuShares NanoCpus CpusetCpus Devices Dns DnsSearch DnsOptions GroupAdd Memory MemorySwap \
        MemoryReservation PidsLimit PortBindings ReadonlyRootfs ShmSize IpcMode Sysctls Ulimits NetworkMode";
    for (section, fields) in [("HostConfig", host), ("Config", "Hostname User WorkingDir ExposedPorts")] {
        for field in fields.split_whitespace() {
            assert_eq!(&details[section][field], expected[section].get(field).unwrap(), "{field}");
        }
    }
    assert_eq!(details["Config"]["Labels"]["team"], "a");
    assert_eq!(
        sh(&scratch, "touch /scratch/file && grep CapBnd /proc/self/status"),
        "CapBnd:\t0000000000000020"
    );
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_seccomp_profile_is_read_from_its_file() {
    let scratch = on("docker");
    let path = scratch.work().join("profile.json");
    scratch.config(format!("terminal: {{docker_extra_args: ['--security-opt=seccomp={}']}}", path.display()));
    scratch.exec(&[], "true").fails(125, &["docker_extra_args", "profile.json"]);
    let rule = json!({"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"});
    scratch.write(path, json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}).to_string());
    scratch.exec(&[], "ln -s there here").fails(1, &["not permitted"]);
}

#[test]
fn a_key_that_cannot_take_effect_is_named() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "docker");
    for (key, value) in [
        ("docker_image", "two words"),
        ("docker_volumes", "['./relative:/data']"),
        ("docker_volumes", "['~/absent:/data']"),
        ("docker_extra_args", "[--privileged]"),
        ("docker_extra_args", "[--memory, plenty]"),
        ("docker_network", "false, docker_extra_args: [--network=host]"),
        ("docker_network", "perhaps"),
        ("docker_shm_size", "large"),
        ("docker_shared_container_key", "team"),
        ("docker_persist_across_processes", "false"),
        ("container_cpu", "-1"),
    ] {
        scratch
            .config(format!("terminal: {{{key}: {value}}}"))
            .run(["exec", "--", "true"])
            .fails(125, &[key]);
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn what_the_engine_cannot_give_is_named() {
    let scratch = on("docker");
    let run = |keys: &str| scratch.config(format!("terminal: {{{keys}}}")).run(["exec", "--", "true"]);
    run("container_cpu: 100000").fails(125, &["container_cpu"]);
    run("docker_extra_args: [--entrypoint, /bin/false]")
        .fails(125, &["ended as soon as it started", "/bin/sh"]);
    assert_eq!(scratch.run(["sandboxes", "list", "--json"]).json(), json!([]));
    let limited = run("container_disk: 100");
    if limited.code == 0 {
        assert_eq!(inspect(&scratch, &container(&scratch))["HostConfig"]["StorageOpt"]["size"], "100m");
    } else {
        limited.fails(125, &["container_disk"]);
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn variables_reach_the_run_and_no_config_argument_list_or_file() {
    let scratch = on("docker");
    let canary = format!("canary-{}", scratch.root().file_name().unwrap().display());
    scratch.env("FORWARDED", format!("{canary}1")).env("NAMED", format!("{canary}2")).env("UNLISTED", "x").config(format!(
        "terminal: {{docker_forward_env: [FORWARDED], docker_env: {{GIVEN: {canary}3}}, docker_extra_args: [-e, NAMED, --env=FLAG={canary}4]}}"
    ));
    let container = container(&scratch);
    let run =
        scratch.spawn(["exec", "-c", "echo $FORWARDED $NAMED $GIVEN $FLAG ${UNLISTED-absent}; sleep 600"]);
    run.wait_for_output(&format!("{canary}1 {canary}2 {canary}3 {canary}4 absent\n"));

    assert!(!inspect(&scratch, &container).to_string().contains(&canary));
    let arguments =
        std::fs::read_dir("/proc").unwrap().flatten().map(|process| process.path().join("cmdline"));
    for file in arguments.chain(scratch.state_files()) {
        let content = std::fs::read(&file).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(&canary), "{}", file.display());
    }
}

#[test]
fn a_providers_secret_is_refused_in_a_value_and_a_word_that_matches_it_is_not() {
    let refused = ["DAYTONA_API_KEY is a provider's secret", "the value of X"];
    // With no engine, a run that passes the check gets this far.
    let passed = ["no-engine.sock"];
    for (secret, setting, expected) in [
        ("canary-0005", "docker_env: {X: 'Bearer ${DAYTONA_API_KEY}'}", &refused[..]),
        ("canary-0005", "docker_extra_args: ['-e', 'X=${DAYTONA_API_KEY}']", &refused),
        ("canary-0005", "docker_env: {X: 'Bearer ${ALIAS}'}", &refused),
        ("canary", "docker_env: {X: '${DAYTONA_API_KEY}', Y: canary}", &refused),
        ("canary", "docker_env: {X: 'Bearer ${ALIAS}'}\n  sudo_password: canary", &refused),
        ("root", "docker_env: {X: /root}\n  sudo_password: ${DAYTONA_API_KEY}", &passed),
        ("canary-0005-0006-0007", "docker_env: {X: Bearer canary-0005-0006-0007}", &refused),
        ("postgres", "docker_env: {X: 'postgres://db/app'}", &passed),
        ("db", "docker_env: {X: 'postgres://db/app'}", &passed),
    ] {
        let scratch = Scratch::new()
            .config(format!("terminal:\n  backend: docker\n  {setting}\n"))
            .dotenv(format!("DAYTONA_API_KEY={secret}\nALIAS={secret}\n"));
        let finished = scratch.exec(&[], "echo $X").fails(125, expected);
        assert!(!finished.stderr.contains("canary"), "{finished}");
    }
}
