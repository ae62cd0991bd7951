//! Nous's Modal gateway, by its own name and as a mode of `modal`. It has no stream to cut and no list.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::scenarios::{GATED, a_client_drives_the_stand_in};
use super::{Cloud, Vendor};
use crate::support::{Scratch, wait_for};

static MANAGED: Vendor = Vendor {
    backend: "managed_modal",
    standin: "managed_modal",
    key_variable: "TOOL_GATEWAY_USER_TOKEN",
    image_setting: "modal_image",
    replays_output: true,
};
static AS_MODAL: Vendor = Vendor { backend: "modal", ..MANAGED };

scenarios!(MANAGED:
    passes_the_behaviour_suite,
    a_rejected_key_says_how_to_mend_it,
    an_unknown_image_is_named,
    an_exhausted_quota_is_not_retried,
    hermes_stock_settings_fit_the_smallest_plan,
    throttling_is_waited_out,
    a_long_throttle_that_names_no_pause_is_waited_out,
    files_outlive_a_stop,
    a_project_is_mirrored_and_refilled_after_an_expiry,
    an_idle_sandbox_sleeps_once_its_jobs_end,
    a_crash_leaves_a_sandbox_that_expires,
    secrets_reach_no_argument_list_or_file,
);

#[test]
#[ignore = "needs the hermes rig: run tests/run"]
fn hermes_own_client_drives_the_stand_in() {
    a_client_drives_the_stand_in(&MANAGED, &Scratch::new().with_rig("hermes"), "HERMES_PYTHON");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_lost_reply_repeats_a_poll_but_neither_a_create_nor_a_run() {
    let cloud = Cloud::start(&MANAGED);
    cloud.inject("create", "lose_reply", 1);
    cloud.exec("true").fails(125, &["not sent again"]);
    assert_eq!(cloud.calls("create").len(), 1);
    cloud.control(json!({"destroy": true}));

    cloud.inject("poll", "lose_reply", 2);
    cloud.exec(": >log").success();
    cloud.inject("run", "lose_reply", 1);
    cloud.exec("echo once >>log").fails(125, &["not sent again"]);
    assert!(matches!(cloud.exec("cat log").success().stdout.as_str(), "once\n" | ""));
    assert_eq!(cloud.user.run(["sandboxes", "list", "--json"]).json()[0]["state"], "running");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn an_expired_sandbox_is_reported_and_older_files_are_never_restored_silently() {
    let cloud = Cloud::start(&MANAGED);
    cloud.exec("echo saved >file").success();
    cloud.stop();
    assert!(!cloud.exec("echo unsaved >file").success().stderr.contains("lost"));
    cloud.control(json!({"expire": true}));
    cloud.exec("cat file").fails(125, &["expired", "Run the command again"]);
    let restored = cloud.exec("cat file").success();
    assert_eq!((restored.stdout.as_str(), restored.stderr.contains("an older snapshot")), ("saved\n", true));

    cloud.stop();
    cloud.control(json!({"snapshots": {}}));
    assert!(cloud.exec("test ! -e file").success().stderr.contains("did not restore"));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn near_its_hard_lifetime_a_sandboxs_files_move_on() {
    let cloud = Cloud::start(&MANAGED);
    cloud.configure("cloud_expiry_seconds: 3, modal_lifetime_seconds: 6");
    assert!(cloud.exec("echo kept >file").success().stderr.contains("end of its lifetime"));
    let created = cloud.calls("create").len();
    wait_for("a move", || cloud.calls("create").len() > created);
    let moved = cloud.exec("cat file").success();
    assert_eq!((moved.stdout.as_str(), moved.stderr.contains("moved to a new one")), ("kept\n", true));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn modal_mode_and_hermes_login_decide_whose_account_is_used() {
    let cloud = Cloud::start(&AS_MODAL);
    cloud.user.without_env(MANAGED.key_variable);
    let says = |settings: &str, words: &str| {
        cloud.configure(settings);
        let row = cloud.row(&[]);
        assert!(row["detail"].as_str().unwrap().contains(words), "{settings}: {row}");
    };
    says("modal_mode: managed", "hermes model");
    log_in(&cloud, json!({"sub": "me"}));
    says("", "MODAL_TOKEN_ID");
    log_in(&cloud, json!({"sub": "me", "paid_access": true, "exp": 1}));
    says("", "has expired");
    // Whose account is billed, and whose files are seen, must not change each time the token lapses.
    cloud.user.env("MODAL_TOKEN_ID", "ak-own").env("MODAL_TOKEN_SECRET", "as-own");
    says("", "modal_mode: direct");
    cloud.user.without_env("MODAL_TOKEN_ID").without_env("MODAL_TOKEN_SECRET");
    log_in(&cloud, json!({"sub": "me", "paid_access": true}));
    says("modal_mode: direct", "MODAL_TOKEN_ID");
    says("modal_gpu: T4", "MODAL_TOKEN_ID");
    says("modal_mode: managed, modal_gpu: T4", "offers no GPU");
    says("modal_mode: managed, cloud_network: false", "cannot block the network");
    for network in ["network: off", "network: ask, allow_hosts: [pypi.org]"] {
        cloud.configure_with("", network);
        cloud.exec("true").fails(125, &["MODAL_TOKEN_ID"]);
        cloud.configure_with("modal_mode: managed", network);
        cloud.exec("true").fails(125, &["cannot block the network"]);
        cloud.user.run(["--backend", "managed_modal", "exec", "--", "true"]).fails(125, &["cannot enforce"]);
    }
    assert_eq!(cloud.calls("create").len(), 0);
    says("", "Nous token");
    assert_eq!(cloud.row(&[])["cost_per_hour"], Value::Null);

    // A refreshed token leads to the same sandbox.
    cloud.exec("echo kept >file").success();
    cloud.user.kill_daemon();
    log_in(&cloud, json!({"sub": "me", "tool_access": {"enabled": true}}));
    assert_eq!(cloud.exec("cat file").success().stdout, "kept\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_command_outlasts_the_token_that_started_it() {
    let cloud = Cloud::start(&MANAGED);
    cloud.user.without_env(MANAGED.key_variable);
    log_in(&cloud, json!({"sub": "me", "jti": "first"}));
    let running = cloud.user.spawn(["exec", "-c", &format!(": >/tmp/begun; {GATED}")]);
    let has_begun = |sandbox: &Value| Path::new(sandbox["root"].as_str().unwrap()).join("tmp/begun").exists();
    wait_for("the command to start", || cloud.sandboxes().iter().any(has_begun));
    log_in(&cloud, json!({"sub": "me", "jti": "second"}));
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

/// Gives Hermes a Nous token with these claims, and has the gateway accept no other.
fn log_in(cloud: &Cloud, claims: Value) {
    let token = format!("e30.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let store = json!({"providers": {"nous": {"access_token": token}}});
    cloud.user.write(cloud.user.hermes_home().join("auth.json"), store.to_string());
    cloud.control(json!({"tokens": [token]}));
}
