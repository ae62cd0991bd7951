//! Daytona.

use serde_json::json;

use super::{Cloud, Vendor};

static DAYTONA: Vendor = Vendor {
    backend: "daytona",
    standin: "daytona",
    key_variable: "DAYTONA_API_KEY",
    image_setting: "daytona_image",
    replays_output: true,
};

scenarios!(DAYTONA and extras);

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
    let cloud = Cloud::start(&DAYTONA);
    cloud.control(json!({"has_search": false}));
    super::scenarios::prunes_only_its_own_leftovers(&cloud);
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
