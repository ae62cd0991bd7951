//! Daytona.

use std::process::Stdio;

use serde_json::json;

use super::scenarios::GATED;
use super::{Cloud, Vendor};
use crate::support::{Running, wait_for};

static DAYTONA: Vendor = Vendor {
    backend: "daytona",
    standin: "daytona",
    key_variable: "DAYTONA_API_KEY",
    image_setting: "daytona_image",
    replays_output: true,
};

scenarios!(DAYTONA and extras);
scenarios!(DAYTONA: a_create_that_acted_before_an_outage_makes_one_sandbox);

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn is_billed_for_the_size_that_was_asked_for() {
    let cloud = Cloud::start(&DAYTONA);
    let settings = "backend: daytona, container_cpu: 3, container_memory: 2048, daytona_region: eu";
    let prices = "prices: {daytona: {vcpu: 1, memory_gib: 0.25}}";
    cloud.user.config(format!(
        "terminal: {{{settings}}}\napprovals: {{mode: off}}\nhermes_sandbox: {{{prices}}}\n"
    ));
    assert_eq!(cloud.row(&[])["cost_per_hour"], 3.5);

    cloud.exec("true").success();
    let asked = cloud.sandboxes().remove(0)["record"].take();
    assert_eq!([&asked["cores_max"], &asked["memory_max_mib"]], [&json!(1.5), &json!(2048)]);
    assert_eq!(asked["region_id"], "eu");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn an_expired_token_is_replaced_and_the_command_runs_once() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.exec("true").success();
    cloud.control(json!({"tokens": {}}));
    assert_eq!(cloud.exec("echo once >>log; cat log").success().stdout, "once\n");
    assert_eq!(cloud.calls("token").len(), 1);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn leftovers_are_found_where_there_is_no_search() {
    for status in [501, 404] {
        let cloud = Cloud::start(&DAYTONA);
        cloud.control(json!({"search_status": status}));
        super::scenarios::prunes_only_its_own_leftovers(&cloud);
    }
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_self_hosted_servers_key_is_not_sent_to_the_public_cloud() {
    let cloud = Cloud::start(&DAYTONA);
    let address = cloud.user.variable("DAYTONA_V2_API_URL");
    cloud.user.without_env("DAYTONA_V2_API_URL");
    for name in ["DAYTONA_V0_API_URL", "DAYTONA_API_URL", "DAYTONA_SERVER_URL"] {
        cloud.user.env(name, &address);
        let row = cloud.row(&[]);
        assert_eq!(row["state"], "needs_setup");
        assert!(row["detail"].as_str().unwrap().contains(name), "{row}");
        cloud.user.without_env(name);
    }
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn sizes_are_ceilings_that_meet_daytonas_minimums() {
    let cloud = Cloud::start(&DAYTONA);
    for (size, ceilings) in [
        ("", json!([0.5, 5120, null])),
        ("container_memory: 256, container_disk: 10240", json!([0.5, 512, 10240])),
        ("container_cpu: 0, container_memory: 0, container_disk: 0", json!([null, null, null])),
    ] {
        cloud.configure(size);
        cloud.user.run(["exec", "--ephemeral", "-c", "true"]).success();
        let asked = cloud.listed("sandboxes").pop().unwrap()["record"].take();
        assert_eq!(json!([asked["cores_max"], asked["memory_max_mib"], asked["disk_max_mib"]]), ceilings);
    }
    cloud.configure("container_disk: 20000");
    cloud.exec("true").fails(125, &["container_disk"]);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn the_region_is_ours_or_else_hermes_target_and_may_be_a_group() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.user.env("DAYTONA_TARGET", "eu");
    for (settings, region) in [("", "eu"), ("daytona_region: us-1", "us-1")] {
        cloud.configure(settings);
        cloud.user.run(["exec", "--ephemeral", "-c", "true"]).success();
        assert_eq!(cloud.listed("sandboxes").last().unwrap()["record"]["region_id"], region);
    }
    cloud.configure("daytona_region: moon");
    cloud.exec("true").fails(125, &["daytona_region", "DAYTONA_TARGET"]);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_key_that_lacks_a_permission_is_told_which() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.control(json!({"permissions": ["read:sandboxes", "write:sandboxes", "delete:sandboxes"]}));
    let row = cloud.row(&["--check"]);
    assert_eq!(row["state"], "needs_setup");
    assert!(row["detail"].as_str().unwrap().contains("lacks write:images."), "{row}");
    cloud.exec("true").fails(125, &["write:images"]);
    cloud.configure("daytona_image: img_own");
    assert_eq!(cloud.row(&["--check"])["state"], "ready");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_long_lack_of_capacity_is_waited_out() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.inject("create", "overload", 5);
    cloud.exec("true").success();
    cloud.stop();
    cloud.inject("start", "overload", 5);
    cloud.exec("true").success();
    cloud.assert_every_fault_struck();
}

/// Runs `cat file` in a stopped sandbox, and returns once its start waits for room.
fn queue_a_start(cloud: &Cloud) -> Running {
    cloud.control(json!({"has_room": false}));
    let running = cloud.user.spawn(["exec", "-c", "cat file"]);
    wait_for("a queued start", || is_queued(cloud));
    running
}

fn is_queued(cloud: &Cloud) -> bool {
    cloud.sandboxes()[0]["record"]["start_pending"] == true
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_queued_start_is_bounded_and_its_end_is_seen() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.exec("echo kept >file").success();
    cloud.stop();
    let running = queue_a_start(&cloud);
    assert_eq!(cloud.sandboxes()[0]["record"]["queue_timeout_seconds"], 300);
    cloud.control(json!({"end_queue": "timed_out"}));
    running.finish().fails(125, &["no room", "Try again"]);

    let running = queue_a_start(&cloud);
    cloud.control(json!({"end_queue": "placed"}));
    assert_eq!(running.finish().success().stdout, "kept\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_queued_start_is_cancelled_by_a_stop_and_by_giving_up() {
    let cloud = Cloud::start(&DAYTONA);
    let id = cloud.user.run(["exec", "--json", "-c", "true"]).json()["sandbox_id"].take();
    cloud.user.kill_daemon();
    cloud.control(json!({"expire": true}));
    drop(queue_a_start(&cloud));
    cloud.user.run(["sandboxes", "stop", id.as_str().unwrap()]).success();
    assert!(!is_queued(&cloud));

    let running = queue_a_start(&cloud);
    cloud.inject("get", "outage", 5);
    running.finish().fails(125, &["502"]);
    assert!(!is_queued(&cloud));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_create_that_finds_no_room_is_not_blamed_on_the_image() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.control(json!({"has_room": false}));
    cloud.exec("true").fails(125, &["no room", "Try again"]);
    assert_eq!(cloud.sandboxes().len(), 0);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_renewal_sees_that_the_sandbox_was_deleted() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.configure("cloud_expiry_seconds: 3");
    cloud.control(json!({"enforces_deadlines": false}));
    cloud.exec("true").success();
    cloud.control(json!({"destroy": true}));
    let log = cloud.user.state_files().into_iter().find(|path| path.ends_with("daemon.log")).unwrap();
    let logged = || std::fs::read_to_string(&log).unwrap();
    wait_for("a failed renewal", || logged().contains("renew the sandbox"));
    assert!(logged().contains("no longer exists"), "{}", logged());
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_command_goes_on_when_its_stdin_is_unavailable() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.exec("true").success();
    let mut running = Running::start(cloud.user.command(["exec", "-i", "-c", GATED]).stdin(Stdio::piped()));
    running.wait_for_output("begun");
    cloud.inject("stdin", "no_stdin", 1);
    running.send("unread");
    wait_for("a refused write", || cloud.listed("unmet").is_empty());
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn addresses_alone_leave_no_name_to_look_up() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.allow("203.0.113.0/24");
    cloud.exec("true").success();
    let expected = json!({"block_all": true, "allow_domains": [], "passthrough_domains": [], "allow_cidrs": ["203.0.113.0/24"]});
    assert_eq!(cloud.policies(), [expected]);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_run_waits_until_its_policy_is_applied() {
    let cloud = Cloud::start(&DAYTONA);
    cloud.exec("true").success();
    cloud.control(json!({"applies_policies": false}));
    cloud.allow("'*.example.org'");
    cloud.exec("touch ran").fails(125, &["network policy", "the runner refused the rules"]);
    cloud.control(json!({"applies_policies": true}));
    cloud.inject("network", "lose_reply", 1);
    cloud.allow("'*.example.com'");
    cloud.exec("test ! -e ran").success();
    assert_eq!(cloud.running()["record"]["applied"], 3);
    assert_eq!(cloud.policies()[2]["passthrough_domains"], json!(["*.example.com"]));
    cloud.assert_every_fault_struck();
}
