//! Vercel Sandbox: OIDC, sessions that stop under a command, and the plan's longest boot.

use serde_json::json;

use super::scenarios::GATED;
use super::{Cloud, Vendor};
use crate::support::wait_for;

static VERCEL: Vendor = Vendor {
    backend: "vercel_sandbox",
    standin: "vercel",
    key_variable: "VERCEL_TOKEN",
    image_setting: "vercel_image",
    replays_output: true,
};

scenarios!(VERCEL and extras);
scenarios!(VERCEL: a_create_that_acted_before_an_outage_makes_one_sandbox);

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn after_http_410_the_output_is_our_own_record_and_the_sandbox_shows_as_stopped() {
    let cloud = Cloud::start(&VERCEL);
    let running = cloud.user.spawn(["exec", "-c", &format!("echo kept >file; {GATED}")]);
    running.wait_for_output("begun");
    cloud.control(json!({"expire": true}));
    assert_eq!(running.finish().fails(125, &["410", "may have run in part"]).stdout, "begun\n");
    assert_eq!(cloud.user.run(["sandboxes", "list", "--json"]).json()[0]["state"], "stopped");
    let logged = cloud.user.run(["log", "--json"]).json()[0].clone();
    assert!(logged["message"].as_str().unwrap().contains("410"), "{logged}");
    assert_eq!(cloud.exec("cat file").success().stdout, "kept\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_failed_boot_and_a_lost_snapshot_are_told() {
    let cloud = Cloud::start(&VERCEL);
    cloud.exec("true").success();
    cloud.user.kill_daemon();
    cloud.control(json!({"expire": true, "end": "aborted"}));
    assert!(cloud.exec("true").success().stderr.contains("later changes to its files are lost"));
    cloud.control(json!({"end": "stopped", "has_snapshots": false}));
    cloud.stop();
    cloud.exec("true").fails(125, &["is gone", "Nothing was run"]);
    assert_eq!(cloud.sandboxes().len(), 0);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn an_oidc_token_beats_the_access_token_and_names_the_project() {
    let cloud = Cloud::start(&VERCEL);
    cloud.user.env("VERCEL_TOKEN", "wrong").without_env("VERCEL_TEAM_ID").without_env("VERCEL_PROJECT_ID");
    cloud.exec("true").fails(125, &["needs VERCEL_TEAM_ID, VERCEL_PROJECT_ID"]);
    // Its claims are {"exp":1}.
    let expired = "e30.eyJleHAiOjF9.x";
    cloud.user.env("VERCEL_OIDC_TOKEN_FILE", cloud.user.write("token", expired));
    cloud.exec("true").fails(125, &["VERCEL_OIDC_TOKEN_FILE has expired"]);
    cloud.user.env("VERCEL_OIDC_TOKEN", expired);
    cloud.exec("true").fails(125, &["VERCEL_OIDC_TOKEN has expired", "vercel env pull"]);
    cloud.user.env("VERCEL_OIDC_TOKEN", cloud.control(json!({}))["oidc_token"].as_str().unwrap());
    let run = cloud.user.run(["exec", "--backend", "vercel", "-c", "echo \"${VERCEL_OIDC_TOKEN-unset}\""]);
    assert_eq!(run.success().stdout, "unset\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn hermes_settings_become_an_image_and_vcpus() {
    let cloud = Cloud::start(&VERCEL);
    cloud.configure("vercel_runtime: python3.13");
    cloud.exec("true").fails(125, &["Set vercel_image"]);
    cloud.configure("vercel_runtime: node24, container_memory: 8000");
    cloud.exec("true").success();
    let record = cloud.sandboxes()[0]["record"].clone();
    let ordered = json!([record["image"], record["resources"], record["snapshotExpiration"]]);
    assert_eq!(ordered, json!(["vercel/sandbox/node:24", {"vcpus": 4}, 0]));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_stream_that_vercel_closes_again_and_again_is_replayed() {
    let cloud = Cloud::start(&VERCEL);
    cloud.exec("true").success();
    cloud.inject("stream", "close", 3);
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    wait_for("three replays", || cloud.calls("logs").len() >= 3);
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn the_plans_longest_boot_is_announced_to_a_running_command() {
    let cloud = Cloud::start(&VERCEL);
    cloud.configure("cloud_expiry_seconds: 3");
    cloud.control(json!({"enforces_deadlines": false, "longest_boot": 3000}));
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    let renewals = cloud.calls("renew").len();
    wait_for("a refused renewal", || cloud.calls("renew").len() >= renewals + 2);
    cloud.touch("/tmp/go");
    let warned = running.finish().success().stderr;
    assert!(warned.contains("your Vercel plan") && warned.contains("Its files are kept"), "{warned}");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_sandbox_that_is_being_snapshotted_does_not_pass_for_removed() {
    let cloud = Cloud::start(&VERCEL);
    cloud.exec("true").success();
    cloud.inject("delete", "snapshotting", 2);
    cloud.user.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(cloud.sandboxes().len(), 0);
    cloud.assert_every_fault_struck();
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn vcpus_are_one_or_even() {
    let cloud = Cloud::start(&VERCEL);
    for (size, vcpus) in [
        ("container_memory: 5120", 1),
        ("container_memory: 5000", 4),
        ("container_cpu: 0.5", 1),
        ("container_cpu: 1.5", 2),
        ("container_cpu: 3", 4),
    ] {
        cloud.configure(size);
        cloud.user.run(["exec", "--ephemeral", "-c", "true"]).success();
        assert_eq!(
            cloud.listed("sandboxes").last().unwrap()["record"]["resources"]["vcpus"],
            vcpus,
            "{size}"
        );
    }
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_size_or_expiry_past_the_plans_names_its_setting() {
    let cloud = Cloud::start(&VERCEL);
    for (key, value) in [("cloud_expiry_seconds", "2701"), ("container_cpu", "6"), ("container_cpu", "1e30")]
    {
        cloud.configure(&format!("{key}: {value}"));
        cloud.exec("true").fails(125, &[&format!("Lower {key}")]);
    }
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_time_limit_past_vercels_longest_is_left_to_us() {
    let cloud = Cloud::start(&VERCEL);
    // Only a launch without the helper has a limit at the vendor, and the helper shuns a folder that is a link.
    let folders = "{~/.cache,/tmp,/var/tmp,/dev/shm}/.hermes-sandbox-helper-0";
    cloud.exec(&format!("for folder in {folders}; do rm -rf $folder; ln -s none $folder; done")).success();
    cloud.user.kill_daemon();
    for seconds in ["17000", "18001"] {
        cloud.user.run(["exec", "--timeout", seconds, "-c", "true"]).success();
    }
    let sent = cloud.sandboxes()[0]["record"]["command_timeouts"].take();
    assert!(sent.as_array().unwrap().iter().any(|limit| limit.as_u64() > Some(17_000_000)), "{sent}");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn addresses_alone_are_refused_as_they_leave_dns_open() {
    let cloud = Cloud::start(&VERCEL);
    cloud.allow("203.0.113.0/24");
    cloud.exec("true").fails(125, &["`203.0.113.0/24`", "DNS"]);
    cloud.allow("'*.example.org'");
    cloud.exec("true").success();
    assert_eq!(cloud.policies()[0], json!({"allow": {"*.example.org": []}}));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_changed_list_is_kept_for_later_sessions() {
    let cloud = Cloud::start(&VERCEL);
    cloud.exec("true").success();
    cloud.allow("pypi.org");
    cloud.exec("true").success();
    assert_eq!(cloud.running()["record"]["networkPolicy"], json!({"allow": {"pypi.org": []}}));
}
