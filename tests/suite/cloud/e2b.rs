//! E2B, and with it what all vendors share of the network and of running a job.

use std::net::TcpListener;

use serde_json::json;

use super::scenarios::GATED;
use super::{Cloud, Vendor};
use crate::support::{Terminal, wait_for};

static E2B: Vendor = Vendor {
    backend: "e2b",
    standin: "e2b",
    key_variable: "E2B_API_KEY",
    image_setting: "e2b_template",
    replays_output: false,
};

scenarios!(E2B and extras);
scenarios!(E2B: a_create_that_acted_before_an_outage_makes_one_sandbox);

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_run_whose_start_went_unanswered_is_found_beside_another() {
    let cloud = Cloud::start(&E2B);
    let first = cloud.user.spawn(["exec", "-c", GATED]);
    first.wait_for_output("begun");
    cloud.inject("run", "lose_reply", 1);
    let mut second = cloud.user.spawn(["exec", "-c", &format!("echo once >>log; {GATED}")]);
    let is_found = || cloud.sandboxes()[0]["record"]["reattached"] == true;
    wait_for("a second stream", || is_found() || !second.is_running());
    assert!(is_found(), "{second}");
    cloud.touch("/tmp/go");
    first.finish().success();
    // What it printed before it was found is lost, and the run then says so.
    assert!(matches!(second.finish().code, 0 | 125));
    assert_eq!(cloud.exec("cat log").success().stdout, "once\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_terminal_takes_keys_beside_a_run() {
    let cloud = Cloud::start(&E2B);
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    let terminal = Terminal::open(&cloud.user, ["shell"]);
    terminal.wait_for_text("#");
    terminal.send(": >/tmp/go; exit 7\r");
    assert_eq!(terminal.wait_for_exit(), 7);
    running.finish().success();
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_sandbox_in_transition_or_with_too_many_connections_is_waited_for() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("true").success();
    cloud.inject("run", "transition", 1);
    cloud.inject("run", "crowded", 1);
    assert_eq!(cloud.exec("echo once >>log; cat log").success().stdout, "once\n");
    cloud.assert_every_fault_struck();
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn an_expiry_past_the_plans_names_its_setting() {
    let cloud = Cloud::start(&E2B);
    cloud.configure("cloud_expiry_seconds: 61m");
    cloud.exec("true").fails(125, &["Lower cloud_expiry_seconds"]);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_limit_kills_the_command_and_spares_the_sandbox() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("echo kept >file").success();
    let stubborn = "trap '' TERM; setsid sleep 601 & env -i sleep 601";
    assert_eq!(cloud.user.run(["exec", "--timeout", "1", "-c", stubborn]).code, 124);
    let after = cloud.exec("cat file; cat /proc/[0-9]*/cmdline | grep -ac 'sleep.60[1]'; :");
    assert_eq!(after.success().stdout, "kept\n0\n");
    assert_eq!(cloud.calls("create").len(), 1);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn attaching_never_shortens_a_life() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("true").success();
    cloud.user.kill_daemon();
    cloud.control(json!({"seconds_left": 1800}));
    cloud.exec("true").success();
    assert!(!cloud.calls("renew").is_empty());
    assert!(cloud.sandboxes()[0]["seconds_left"].as_f64() > Some(1200.0));
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_sandbox_is_paused_and_resumed_at_the_plans_longest_run() {
    let cloud = Cloud::start(&E2B);
    cloud.configure("cloud_expiry_seconds: 3");
    cloud.control(json!({"enforces_deadlines": false}));
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    cloud.control(json!({"longest_run": 1}));
    wait_for("a pause", || !cloud.calls("pause").is_empty());
    cloud.control(json!({"longest_run": 3600}));
    wait_for("a new run", || cloud.sandboxes()[0]["seconds_left"].as_f64() > Some(1.0));
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_cut_that_loses_nothing_goes_unnoticed() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("true").success();
    cloud.inject("stream", "cut", 1);
    let running = cloud.user.spawn(["exec", "-c", GATED]);
    running.wait_for_output("begun");
    wait_for("a second stream", || cloud.sandboxes()[0]["record"]["reattached"] == true);
    cloud.touch("/tmp/go");
    assert_eq!(running.finish().success().stdout, "begun\nended\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn an_outage_repeats_a_read_but_never_a_run() {
    let cloud = Cloud::start(&E2B);
    cloud.inject("list", "outage", 2);
    assert_eq!(cloud.row(&["--check"])["state"], "ready");
    assert_eq!(cloud.calls("list").len(), 3);

    cloud.exec("true").success();
    cloud.inject("run", "outage", 1);
    cloud.exec(": >ran").fails(125, &["not sent again"]);
    cloud.exec("test ! -e ran").success();
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_network_fault_is_not_blamed_on_the_key() {
    let cloud = Cloud::start(&E2B);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    cloud.user.env("E2B_API_URL", format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let row = cloud.row(&["--check"]);
    assert_eq!(row["state"], "unavailable");
    assert!(row["detail"].as_str().unwrap().contains("Check your network"), "{row}");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn the_callers_proxy_decides() {
    let cloud = Cloud::start(&E2B);
    let proxied = || {
        cloud.exec("true").success();
        cloud.control(json!({}))["proxied"].as_u64().unwrap()
    };
    assert_eq!(proxied(), 0);
    let proxy = cloud.user.variable("E2B_API_URL");
    for (name, exceptions) in
        [("HTTP_PROXY", "NO_PROXY"), ("http_proxy", "no_proxy"), ("all_proxy", "NO_PROXY")]
    {
        let before = proxied();
        cloud.user.env(name, &proxy);
        let count = proxied();
        assert!(count > before, "{name} was ignored");
        cloud.user.env(exceptions, "127.0.0.1");
        assert_eq!(proxied(), count, "{exceptions} was ignored");
        cloud.user.without_env(name).without_env(exceptions);
    }

    cloud.user.env("no_proxy", "127.0.0.1");
    let before = proxied();
    cloud.user.write(cloud.user.hermes_home().join(".env"), format!("HTTP_PROXY={proxy}\nNO_PROXY=other\n"));
    assert!(proxied() > before, ".env beats the environment, whatever the case");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_private_authority_is_trusted_only_when_the_caller_names_it() {
    let cloud = Cloud::start(&E2B);
    let tls = cloud.control(json!({"start_tls": true}))["tls"].take();
    for name in ["E2B_API_URL", "E2B_SANDBOX_URL"] {
        cloud.user.env(name, tls["url"].as_str().unwrap());
    }
    let complaint = || cloud.row(&["--check"])["detail"].to_string();
    assert!(complaint().contains("certificate"));
    cloud.user.env("SSL_CERT_FILE", cloud.user.write("empty.pem", ""));
    assert!(complaint().contains("empty.pem holds no PEM certificate"));
    cloud.user.env("SSL_CERT_FILE", tls["ca_file"].as_str().unwrap());
    assert_eq!(cloud.exec("echo private").success().stdout, "private\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_replaced_ca_file_is_read_again() {
    let cloud = Cloud::start(&E2B);
    // Each start writes a new certificate to the same file.
    for _ in 0..2 {
        let tls = cloud.control(json!({"start_tls": true}))["tls"].take();
        for (name, key) in [("E2B_API_URL", "url"), ("E2B_SANDBOX_URL", "url"), ("SSL_CERT_FILE", "ca_file")]
        {
            cloud.user.env(name, tls[key].as_str().unwrap());
        }
        cloud.user.run(["exec", "--ephemeral", "-c", "true"]).success();
    }
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_profile_sets_variables_and_adds_no_output() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("echo 'printf banner; export FROM=profile' >~/.profile").success();
    assert_eq!(cloud.exec("echo $FROM").success().stdout, "profile\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_run_whose_outer_shell_dies_leaves_nothing() {
    let cloud = Cloud::start(&E2B);
    cloud.exec("kill -9 $PPID").fails(125, &["ended early"]);
    assert_eq!(cloud.exec("ls -A /dev/shm | wc -l").success().stdout, "0\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn sessions_start_in_the_configured_directory() {
    let cloud = Cloud::start(&E2B);
    let start = |cwd: &str| {
        cloud.configure(&format!("cwd: {cwd}"));
        cloud.user.run(["exec", "--ephemeral", "-c", "pwd"])
    };
    assert_eq!(start("/new/folder").success().stdout, "/new/folder\n");
    assert_eq!(start(&cloud.user.variable("HOME")).success().stdout, "/home/user\n");
    start("/proc/none").fails(125, &["/proc/none", "`cwd`"]);
    assert_eq!(cloud.sandboxes().len(), 0);
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn spend_is_metered_and_a_budget_warns_then_refuses() {
    let cloud = Cloud::start(&E2B);
    // A zone where it is about noon, as midnight would reset the day's spend.
    cloud.user.env("TZ", format!("NOON{}", jiff::Timestamp::now().as_second() / 3600 % 24 - 12));
    let allow = |dollars: f64| {
        let money = format!("daily_budget: {dollars:.4}, prices: {{e2b: {{vcpu: 360000}}}}");
        cloud.user.config(format!(
            "terminal: {{backend: e2b}}\napprovals: {{mode: off}}\nhermes_sandbox: {{{money}}}\n"
        ));
    };
    let start = || cloud.user.run(["exec", "--ephemeral", "-c", "true"]);
    let spend = || cloud.user.run(["sandboxes", "list", "--json"]).json()[0]["spend_today"].as_f64();
    allow(1e9);
    assert!(!cloud.exec("true").success().stderr.contains("budget"));
    wait_for("a dollar to be spent", || spend() > Some(1.0));

    // A stopped sandbox costs nothing, so the figure holds still.
    cloud.stop();
    let spent = spend().unwrap();
    let table = cloud.user.run(["sandboxes", "list"]).success().stdout;
    assert!(table.contains(&format!("${spent:.2}")), "{spent}: {table}");

    allow(spent * 0.9);
    start().fails(125, &["Raise hermes_sandbox.daily_budget"]);
    assert_eq!((cloud.calls("create").len(), spend()), (1, Some(spent)));
    allow(spent * 1.1);
    let warned = start().success().stderr;
    assert!(warned.contains(&format!("An estimated ${spent:.2} of today's")), "{warned}");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn a_terminal_leaves_no_process_or_file() {
    let cloud = Cloud::start(&E2B);
    let terminal = Terminal::open(&cloud.user, ["shell"]);
    terminal.wait_for_text("#");
    terminal.send("sleep 602 >/dev/null 2>&1 </dev/null & exit 7\r");
    assert_eq!(terminal.wait_for_exit(), 7);
    let left = cloud.exec("cat /proc/[0-9]*/cmdline | grep -ac 'sleep.60[2]'; ls -A /dev/shm | wc -l");
    assert_eq!(left.success().stdout, "0\n0\n");
}

#[test]
#[ignore = "needs the cloud rig: run tests/run"]
fn listed_names_resolve_without_dns_so_a_wildcard_is_refused() {
    let cloud = Cloud::start(&E2B);
    let hosts = || cloud.exec("cat /etc/hosts").success().stdout;
    for name in ["a.example.com", "b.example.com"] {
        cloud.allow(&format!("{name}, 203.0.113.7"));
        assert_eq!(hosts(), format!("127.0.0.1 localhost\n192.0.2.1 {name} # hermes-sandbox\n"));
    }
    cloud.allow("'*.example.com'");
    cloud.exec("true").fails(125, &["`*.example.com`", "DNS"]);
    cloud.configure("");
    assert_eq!(hosts(), "127.0.0.1 localhost\n");
    let record = cloud.running()["record"].take();
    assert_eq!(json!([record["root_runs"], record["network"]["allowPublicTraffic"]]), json!([3, false]));
}
