//! What must hold at every vendor.

use serde_json::json;

pub use super::network::*;
use super::standin::{Cloud, KEY, UNKNOWN_IMAGE, Vendor, script};
use crate::support::scratch::files_under;
use crate::support::{Finished, Scratch, wait_for};

/// Says `begun`, waits for [`Cloud::touch`] of `/tmp/go`, and says `ended`.
pub const GATED: &str = "echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo ended";

pub fn the_official_sdk_drives_the_stand_in(vendor: &'static Vendor) {
    a_client_drives_the_stand_in(vendor, &Scratch::new().with_rig("cloud"), "CLOUD_PYTHON");
}

/// `python` is the variable that names an interpreter with the client installed.
pub fn a_client_drives_the_stand_in(vendor: &Vendor, user: &Scratch, python: &str) {
    let python = user.variable(python);
    let [server, client] = ["server", "sdk"].map(|part| script(&format!("{}_{part}", vendor.standin)));
    // With only loopback, an SDK that ignores our address cannot reach its vendor.
    let offline = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#;
    let mut command = user.program("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", offline, "-", &python, "-B", &server]);
    Finished::of(command.arg(user.work()).args([&python, "-B", &client])).success();
}

pub fn passes_the_behaviour_suite(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.user.run(["backends", "test", vendor.backend]).success();
    cloud.user.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(cloud.sandboxes().len(), 0);
}

pub fn a_rejected_key_says_how_to_mend_it(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.user.env(vendor.key_variable, "wrong-canary-key");
    assert_eq!(cloud.row(&[])["state"], "ready");
    assert_eq!(cloud.listed("calls").len(), 0, "a probe uses no network");

    let refused = cloud.exec("true").fails(125, &[vendor.key_variable]);
    let checked = cloud.row(&["--check"]);
    assert_eq!(checked["state"], "needs_setup");
    assert!(!format!("{}{checked}", refused.stderr).contains("canary"));

    cloud.user.without_env(vendor.key_variable);
    assert_eq!(cloud.row(&[])["state"], "needs_setup");
    cloud.exec("true").fails(125, &[vendor.key_variable]);
    cloud.user.env(vendor.key_variable, KEY);
    assert_eq!(cloud.row(&["--check"])["state"], "ready");
}

pub fn an_unknown_image_is_named(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.configure(&format!("{}: {UNKNOWN_IMAGE}", vendor.image_setting));
    cloud.exec("true").fails(125, &[UNKNOWN_IMAGE, vendor.image_setting]);
    assert_eq!(cloud.sandboxes().len(), 0);
}

pub fn an_exhausted_quota_is_not_retried(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "quota", 9);
    cloud.exec("true").fails(125, &["quota", "sandboxes list"]);
    assert_eq!(cloud.calls("create").len(), 1);
}

pub fn throttling_is_waited_out(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "throttle", 1);
    cloud.inject("run", "throttle", 1);
    assert_eq!(cloud.exec("echo once >>log; cat log").success().stdout, "once\n");
    let creates = cloud.calls("create");
    assert!(creates[1] - creates[0] >= 0.9, "the vendor asked for a second's pause: {creates:?}");
    cloud.assert_every_fault_struck();
}

pub fn a_long_throttle_that_names_no_pause_is_waited_out(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "bare_throttle", 5);
    cloud.exec("true").success();
    assert_eq!((cloud.calls("create").len(), cloud.sandboxes().len()), (6, 1));
}

pub fn a_create_that_meets_an_outage_is_sent_again(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "outage", 1);
    cloud.inject("create", "overload", 1);
    cloud.exec("true").success();
    assert_eq!((cloud.calls("create").len(), cloud.sandboxes().len()), (3, 1));
}

pub fn a_create_that_acted_before_an_outage_makes_one_sandbox(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "late_outage", 1);
    cloud.exec("true").success();
    assert_eq!(cloud.listed("sandboxes").len(), 1);
    cloud.assert_every_fault_struck();
}

/// Hermes's installer writes these out, so they are set although nobody chose them.
const STOCK_SETTINGS: &str = "cwd: ., timeout: 180, lifetime_seconds: 300, container_cpu: 1, \
     container_memory: 5120, container_disk: 51200, container_persistent: true";

pub fn hermes_stock_settings_fit_the_smallest_plan(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    let price = cloud.row(&[])["cost_per_hour"].take();
    cloud.configure(STOCK_SETTINGS);
    assert_eq!(cloud.exec("echo fits").success().stdout, "fits\n");
    assert_eq!(cloud.row(&[])["cost_per_hour"], price);
}

pub fn input_reaches_a_run_beside_another(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    let first = cloud.user.spawn(["exec", "-c", GATED]);
    first.wait_for_output("begun");
    let second = cloud.user.run_with_input(["exec", "-i", "--timeout", "60", "-c", "cat"], "piped");
    assert_eq!(second.success().stdout, "piped");
    cloud.touch("/tmp/go");
    first.finish().success();
}

pub fn a_lost_reply_repeats_neither_a_create_nor_a_run(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.inject("create", "lose_reply", 1);
    cloud.exec(": >log").success();
    assert_eq!(cloud.listed("sandboxes").len(), 1);

    cloud.inject("run", "lose_reply", 1);
    // A client may find the run again, or give it up and kill it, perhaps before it has written.
    let code = cloud.exec("echo once >>log").code;
    let log = cloud.exec("cat log").success().stdout;
    assert!(matches!((code, log.as_str()), (0 | 125, "once\n") | (125, "")), "{code}: {log:?}");
    cloud.assert_every_fault_struck();
}

pub fn a_cut_stream_never_passes_for_whole_output(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.exec("true").success();
    cloud.inject("stream", "cut", 1);
    let run = cloud.exec("echo once >>log; seq 100000");
    if vendor.replays_output || run.code == 0 {
        let expected: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
        assert!(run.success().stdout == expected, "the output has a gap or a repeat");
    } else {
        run.fails(125, &["output"]);
    }
    assert_eq!(cloud.exec("cat log").success().stdout, "once\n");
    cloud.assert_every_fault_struck();
}

pub fn leftovers_are_found_on_every_page(vendor: &'static Vendor) {
    prunes_only_its_own_leftovers(&Cloud::start(vendor));
}

pub fn prunes_only_its_own_leftovers(cloud: &Cloud) {
    cloud.configure("container_persistent: false");
    for session in ["a", "b", "c"] {
        cloud.user.run(["exec", "--session", session, "-c", "true"]).success();
    }
    cloud.user.kill_daemon();
    cloud.user.state_files().iter().for_each(|file| drop(std::fs::remove_file(file)));

    // Another Hermes home with the same account.
    let config = std::fs::read_to_string(cloud.user.hermes_home().join("config.yaml")).unwrap();
    let neighbour = Scratch::new().config(config);
    for (name, value) in cloud.user.variables().into_iter().filter(|(name, _)| !name.ends_with("HOME")) {
        neighbour.env(&name, value);
    }
    neighbour.run(["exec", "-c", "echo mine >file"]).success();
    assert_eq!(cloud.sandboxes().len(), 4);

    cloud.control(json!({"page_size": 1}));
    cloud.user.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(cloud.sandboxes().len(), 1);
    assert_eq!(neighbour.run(["exec", "-c", "cat file"]).success().stdout, "mine\n");
}

pub fn files_outlive_a_stop(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    let id = cloud.user.run(["exec", "--json", "-c", "echo kept >file"]).json()["sandbox_id"].clone();
    cloud.user.run(["sandboxes", "stop", id.as_str().unwrap()]).success();
    assert!(cloud.sandboxes().iter().all(|sandbox| sandbox["state"] != "running"));
    cloud.user.run(["daemon", "stop"]).success();
    assert_eq!(cloud.exec("cat file").success().stdout, "kept\n");
    cloud.user.run(["sandboxes", "rm", id.as_str().unwrap()]).success();
    assert_eq!(cloud.sandboxes().len(), 0);
}

pub fn an_idle_sandbox_sleeps_once_its_jobs_end(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.configure("lifetime_seconds: 1");
    cloud.exec(&format!("{{ {GATED}; }} >log &")).success();
    let runs = cloud.calls("run").len();
    wait_for("two looks for jobs", || cloud.calls("run").len() >= runs + 2);
    cloud.touch("/tmp/go");
    wait_for("the sandbox to sleep", || {
        cloud.sandboxes().iter().all(|sandbox| sandbox["state"] != "running")
    });
    assert_eq!(cloud.exec("cat log").success().stdout, "begun\nended\n");
}

pub fn a_crash_leaves_a_sandbox_that_expires(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.exec("true").success();
    cloud.user.kill_daemon();
    let seconds_left = cloud.sandboxes()[0]["seconds_left"].as_f64().expect("it has no expiry");
    assert!(seconds_left < 610.0, "{seconds_left} s is well over the default of cloud_expiry_seconds");
}

pub fn a_project_is_mirrored_and_refilled_after_an_expiry(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    crate::mirror::edits_go_in_changes_come_home_and_a_delete_is_undone(&cloud.user);
    cloud.control(json!({"expire": true}));
    cloud.user.write("edited", "");
    assert_eq!(cloud.user.exec(&["--project", "."], "cat notes").success().stdout, "kept\n");
}

pub fn an_expired_sandbox_is_reported_and_replaced(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.configure("container_persistent: false");
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    cloud.control(json!({"expire": true}));
    let failed = running.finish().fails(125, &["expired"]);
    assert!(!failed.stderr.contains(KEY));
    assert_eq!(cloud.exec("echo again").success().stdout, "again\n");
}

pub fn secrets_reach_no_argument_list_or_file(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    let search = format!(
        r#"echo "${{#TOKEN}} ${{{}-unset}}"; cat /proc/[0-9]*/cmdline | grep -ac 'can[a]ry'; :"#,
        vendor.key_variable
    );
    cloud.user.env("TOKEN", "canary");
    let run = cloud.user.run(["exec", "--session", "s", "--env", "TOKEN", "-c", &search]);
    assert_eq!(run.success().stdout, "6 unset\n0\n");
    assert_eq!(cloud.exec("grep -rls 'can[a]ry' /dev/shm /tmp ~; :").success().stdout, "");
    for file in files_under(&cloud.user.home()) {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).into_owned();
        assert!(!text.contains("canary") && !text.contains(KEY), "{} holds a secret", file.display());
    }
}

pub fn work_outlasts_the_first_expiry(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.configure("cloud_expiry_seconds: 3");
    // A slow machine must not lose the race, so the deadline is watched rather than enforced.
    cloud.control(json!({"enforces_deadlines": false}));
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    for _ in 0..2 {
        cloud.control(json!({"seconds_left": -1}));
        wait_for("a renewal", || cloud.sandboxes()[0]["seconds_left"].as_f64() > Some(0.0));
    }
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

pub fn a_sandbox_can_be_offline(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    for network in [true, false] {
        cloud.configure(&format!("cloud_network: {network}, container_persistent: false"));
        cloud.user.run(["exec", "--session", &network.to_string(), "-c", "true"]).success();
        assert_eq!(cloud.sandboxes().last().unwrap()["record"]["is_offline"], !network);
    }
}
