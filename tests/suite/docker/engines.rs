//! Finding an engine, agreeing on its API, and getting an image onto it.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::spy::Spy;
use super::{container, docker, inspect, on, reconfigure, sh};
use crate::support::{Scratch, Terminal};

const TRUE: [&str; 3] = ["exec", "--", "true"];

fn row(scratch: &Scratch, flags: &[&str]) -> Value {
    let rows = scratch.run(["backends", "--json"].iter().chain(flags)).json();
    rows.as_array().unwrap().iter().find(|row| row["name"] == "docker").unwrap().clone()
}

fn write_context(scratch: &Scratch, name: &str, host: &str) {
    let digest: String = Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect();
    let meta = json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
    scratch.write(scratch.home().join(format!(".docker/contexts/meta/{digest}/meta.json")), meta.to_string());
}

fn write_docker_config(scratch: &Scratch, config: &Value) {
    scratch.write(scratch.home().join(".docker/config.json"), config.to_string());
}

#[test]
fn a_dead_engine_is_an_error_and_nothing_runs_on_the_host() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "docker");
    scratch.run(["exec", "-c", "touch ran"]).fails(125, &["no-engine.sock", "Start Docker"]);
    assert_eq!(row(&scratch, &[])["state"], "unavailable");
    // As a crashed engine leaves it.
    drop(std::os::unix::net::UnixListener::bind(scratch.root().join("no-engine.sock")).unwrap());
    scratch.run(["exec", "-c", "touch ran"]).fails(125, &["Could not reach", "no-engine.sock", "Start it"]);
    assert!(!scratch.work().join("ran").exists());
}

#[test]
fn the_host_outranks_the_context_variable_which_outranks_the_current_context() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "docker");
    for name in ["current", "named"] {
        write_context(&scratch, name, &format!("unix://{}/{name}.sock", scratch.root().display()));
    }
    write_docker_config(&scratch, &json!({"currentContext": "current"}));
    scratch.env("DOCKER_CONTEXT", "named").run(TRUE).fails(125, &["no-engine.sock"]);
    scratch.without_env("DOCKER_HOST").run(TRUE).fails(125, &["named.sock"]);
    scratch.without_env("DOCKER_CONTEXT").run(TRUE).fails(125, &["current.sock"]);
    scratch.env("DOCKER_CONTEXT", "typo").run(TRUE).fails(125, &["no Docker context `typo`"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_context_that_docker_wrote_is_reached_over_tls() {
    let scratch = on("docker");
    let (host, files) = (scratch.variable("RIG_TLS_HOST"), scratch.variable("RIG_TLS_FILES"));
    let endpoint = format!("host={host},ca={files}/ca.pem,cert={files}/cert.pem,key={files}/key.pem");
    docker(&scratch, &["context", "create", "far", "--docker", &endpoint]);
    docker(&scratch.without_env("DOCKER_HOST"), &["context", "use", "far"]);
    assert_eq!(sh(&scratch, "echo through"), "through");

    // The same door, without the client's certificate.
    let stranger = on("docker").env("DOCKER_HOST", host).env("DOCKER_TLS_VERIFY", "1");
    stranger.write(stranger.home().join(".docker/ca.pem"), std::fs::read(format!("{files}/ca.pem")).unwrap());
    stranger.run(TRUE).fails(125, &["certificates in", ".docker"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_engine_behind_ssh_mirrors_a_project_and_refuses_binds() {
    let scratch = on("docker");
    crate::support::backends::put_docker_behind_ssh(&scratch);
    assert_eq!(sh(&scratch, "echo far"), "far");
    crate::mirror::edits_go_in_changes_come_home_and_a_delete_is_undone(&scratch);
    scratch.config("terminal: {docker_extra_args: [-v, '/srv:/srv']}");
    scratch.run(TRUE).fails(125, &["docker_extra_args", "another machine"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_agreed_version_is_on_every_path() {
    let scratch = on("docker");
    let theirs = docker(&scratch, &["version", "--format", "{{.Server.APIVersion}}"]);
    let ours = bollard::API_DEFAULT_VERSION.to_string();
    let spy = Spy::install(&scratch);
    let assert_version = |version: &str| {
        let mut requests = spy.take_requests();
        requests.retain(|head| !head.is_empty() && !head.starts_with("GET /version "));
        assert!(!requests.is_empty());
        assert!(
            requests.iter().all(|head| head.contains(&format!(" /v{version}/"))),
            "{version}: {requests:#?}"
        );
        requests
    };
    container(&scratch);
    let requests = assert_version(theirs.as_str().min(&ours));
    assert!(requests.iter().any(|head| head.contains("/exec/")), "{requests:#?}");

    scratch.run(["sandboxes", "prune", "--all"]).success();
    scratch.run(["daemon", "stop"]).success();
    spy.take_requests();
    spy.edit("GET /version", &format!("\"ApiVersion\":\"{theirs}\""), "\"ApiVersion\":\"9.99\"");
    row(&scratch, &[]);
    assert_version(&ours);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn an_unfamiliar_state_does_not_fail_the_listing() {
    let scratch = on("docker");
    let spy = Spy::install(&scratch);
    container(&scratch);
    scratch.run(["daemon", "stop"]).success();
    spy.edit("/containers/json", "\"State\":\"exited\"", "\"State\":\"asleep\"");
    spy.edit("/containers/json", "\"State\":\"running\"", "\"State\":\"napping\"");
    spy.take_requests();
    let listed = scratch.run(["sandboxes", "list", "--json"]).success();
    assert_eq!((listed.json()[0]["state"].as_str(), listed.stderr.as_str()), (Some("stopped"), ""));
    assert!(spy.take_requests().iter().any(|head| head.contains("/containers/json")));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_limit_that_cannot_be_enforced_is_dropped_unless_it_was_asked_for() {
    let scratch = on("docker");
    let direct = on("docker");
    Spy::install(&scratch).edit(
        "/info",
        "\"MemoryLimit\":true,\"SwapLimit\"",
        "\"MemoryLimit\":false,\"SwapLimi\"",
    );
    scratch.run(TRUE).says(&["cannot limit", "memory"]);
    assert_eq!(inspect(&direct, &container(&scratch))["HostConfig"]["Memory"], 0);
    reconfigure(&scratch, "container_memory: 256")
        .run(TRUE)
        .fails(125, &["container_memory", "cannot enforce"]);
}

#[test]
#[ignore = "needs the podman rig: run tests/run"]
fn podmans_socket_is_found_and_checked() {
    let scratch = on("podman").without_env("DOCKER_HOST").env("HERMES_DOCKER_BINARY", "/usr/bin/podman");
    scratch.env("XDG_RUNTIME_DIR", scratch.variable("RIG_PODMAN_RUNTIME"));
    let row = row(&scratch, &[]);
    assert!(row["state"] == "ready" && row["detail"].as_str().unwrap().starts_with("Podman "), "{row}");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_missing_image_is_pulled_with_progress() {
    let scratch = on("docker");
    let image = format!("{}/rig-pull", scratch.variable("RIG_OPEN_REGISTRY"));
    scratch.program("docker").args(["rmi", "--force", &image]).output().unwrap();
    scratch.config(format!("terminal: {{docker_image: '{image}', docker_extra_args: [--pull=never]}}"));
    scratch.run(TRUE).fails(125, &["--pull never"]);

    scratch.config(format!("terminal: {{docker_image: '{image}'}}"));
    assert!(row(&scratch, &[])["detail"].as_str().unwrap().contains("the first run pulls it"));
    let terminal = Terminal::open(&scratch, ["exec", "--", "cat", "/pulled"]);
    assert_eq!(terminal.wait_for_exit(), 0, "{}", terminal.screen());
    assert!(terminal.transcript().contains("Pulling 127.0.0.1"), "{}", terminal.transcript());
    assert!(terminal.screen().contains("open"), "{}", terminal.screen());

    reconfigure(&scratch, &format!("docker_image: '{image}:absent'"));
    scratch.run(TRUE).fails(125, &["Could not pull", "rig-pull:absent", "docker_image"]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_private_image_is_pulled_with_the_login_of_the_file_or_its_helper() {
    let scratch = on("docker");
    let spy = Spy::install(&scratch);
    let (registry, login) = (scratch.variable("RIG_LOCKED_REGISTRY"), scratch.variable("RIG_REGISTRY_LOGIN"));
    scratch.config(format!(
        "terminal: {{docker_image: '{registry}/rig-pull', docker_extra_args: [--pull, always]}}"
    ));
    let pull = || scratch.run(["exec", "--ephemeral", "--", "cat", "/pulled"]);
    let store = |pair: &str| {
        write_docker_config(&scratch, &json!({"auths": {&registry: {"auth": BASE64_STANDARD.encode(pair)}}}))
    };
    pull().fails(125, &[&format!("docker login {registry}")]);

    // The two kinds of base64 spell this password differently.
    store("rig:~~~???");
    spy.take_requests();
    assert!(!pull().fails(125, &["Could not pull"]).stderr.contains("~~~"));
    let requests = spy.take_requests().concat();
    let sent = requests.lines().find_map(|line| line.strip_prefix("x-registry-auth: ")).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&BASE64_URL_SAFE.decode(sent).unwrap()).unwrap()["password"],
        "~~~???"
    );

    store(&login);
    assert_eq!(pull().success().stdout, "locked\n");

    write_docker_config(&scratch, &json!({"credsStore": "absent", "credHelpers": {&registry: "rig"}}));
    pull().fails(125, &["docker-credential-rig", "Could not pull"]);
    let (name, password) = login.split_once(':').unwrap();
    let answer = json!({"Username": name, "Secret": password});
    let helper = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry}' ] && echo '{answer}'\n");
    scratch.write_executable(scratch.root().join("bin/docker-credential-rig"), helper);
    scratch.env("PATH", format!("{}/bin:{}", scratch.root().display(), scratch.variable("PATH")));
    assert_eq!(pull().success().stdout, "locked\n");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_check_has_a_row_for_the_engine_the_image_the_limits_and_each_mount() {
    let scratch = on("docker");
    scratch.config(format!("terminal: {{docker_volumes: ['{}:/data:ro']}}", scratch.work().display()));
    let row = row(&scratch, &["--check"]);
    let found = |index: usize| row["checks"][index]["result"]["Ok"].as_str().unwrap_or_default();
    assert!(found(0).contains(", API 1.") && found(1).starts_with("rig-bash, "), "{row}");
    assert!(row["checks"][2]["label"] == "Limits" && found(3).ends_with("on /data, read-only"), "{row}");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_clients_proxies_reach_runs_and_its_headers_the_engine() {
    let scratch = on("docker").env("DOCKER_CUSTOM_HEADERS", "X-Team=b");
    let (direct, spy) = (on("docker"), Spy::install(&scratch));
    let mut config = json!({
        "proxies": {"default": {"httpsProxy": "http://me:canary@proxy.invalid", "noProxy": "a"}},
        "HttpHeaders": {"X-Gate": "a"},
    });
    write_docker_config(&scratch, &config);
    let show = "echo $https_proxy $NO_PROXY ${http_proxy-none}";
    assert_eq!(sh(&scratch, show), "http://me:canary@proxy.invalid a none");
    let requests = spy.take_requests();
    let has_both =
        |head: &String| head.is_empty() || head.contains("x-gate: a") && head.contains("x-team: b");
    assert!(requests.len() > 3 && requests.iter().all(has_both), "{requests:#?}");
    assert!(!inspect(&direct, &container(&scratch)).to_string().contains("canary"));

    config["proxies"][scratch.variable("DOCKER_HOST")] = json!({"httpProxy": "mine", "noProxy": "b"});
    write_docker_config(&scratch, &config);
    assert_eq!(sh(&scratch.config("terminal: {docker_env: {NO_PROXY: c}}"), show), "c mine");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_default_platform_applies_and_a_newer_engine_is_asked_for_it() {
    let scratch = on("docker").env("DOCKER_DEFAULT_PLATFORM", "linux/s390x");
    let spy = Spy::install(&scratch);
    scratch.config("terminal: {docker_extra_args: [--pull=never]}").run(TRUE).fails(125, &["has no image"]);
    scratch.env("DOCKER_DEFAULT_PLATFORM", format!("linux/{}", std::env::consts::ARCH)).run(TRUE).success();
    assert!(spy.take_requests().concat().contains("&platform=linux"));

    row(&scratch.env("DOCKER_API_VERSION", "1.49"), &[]);
    assert!(spy.take_requests().concat().contains("/images/rig-bash/json?platform=%7B"));
    scratch.without_env("DOCKER_API_VERSION");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_login_may_be_in_the_environment_and_content_trust_is_not_ignored() {
    let scratch = on("docker");
    let (registry, login) = (scratch.variable("RIG_LOCKED_REGISTRY"), scratch.variable("RIG_REGISTRY_LOGIN"));
    let auths = json!({"auths": {&registry: {"auth": BASE64_STANDARD.encode(login)}}});
    scratch.env("DOCKER_AUTH_CONFIG", auths.to_string());
    scratch.config(format!(
        "terminal: {{docker_image: '{registry}/rig-pull', docker_extra_args: [--pull, always]}}"
    ));
    scratch.env("DOCKER_CONTENT_TRUST", "1").run(TRUE).fails(125, &["signatures", "docker pull"]);
    assert_eq!(sh(&scratch.env("DOCKER_CONTENT_TRUST", "0"), "cat /pulled"), "locked");
}

#[test]
fn podmans_own_variable_names_its_socket() {
    let scratch = Scratch::new().env("TERMINAL_ENV", "docker").env("HERMES_DOCKER_BINARY", "podman");
    scratch.env("CONTAINER_HOST", format!("unix://{}/mine.sock", scratch.root().display()));
    scratch.without_env("DOCKER_HOST").run(TRUE).fails(125, &["mine.sock"]);
}

#[test]
#[ignore = "needs the podman rig: run tests/run"]
fn podman_on_cgroup_v2_is_asked_which_controllers_it_has() {
    let scratch = on("podman");
    let spy = Spy::install(&scratch);
    spy.edit("/info", "\"CgroupVersion\":\"1\"", "\"CgroupVersion\":\"2\"");
    spy.edit("/info", "\"CpuCfsQuota\":true", "\"CpuCfsQuota\":false");
    spy.edit("/libpod/info", "\"cgroupControllers\":", "\"cgroupControllers\":[\"cpu\",\"pids\"],\"real\":");
    let row = row(&scratch, &["--check"]);
    assert_eq!(row["checks"][2]["result"]["Ok"], "this engine cannot limit memory, disk", "{row}");
}
