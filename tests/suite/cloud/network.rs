//! The network's settings, at every vendor that can enforce them.

use serde_json::{Value, json};

use super::standin::{Cloud, Vendor};

/// The list of `policies.json`, as a person might write it.
const HOSTS: &str = "pypi.org, 203.0.113.7, 'https://API.example.com/', 198.51.100.9/24, pypi.org";

/// What the vendor's SDK sends for `list` or `open`.
fn policy(vendor: &Vendor, kind: &str) -> Value {
    let policies: Value = serde_json::from_str(include_str!("../../standins/policies.json")).unwrap();
    policies[vendor.standin].get(kind).unwrap().clone()
}

#[track_caller]
fn assert_in_force(cloud: &Cloud, kind: &str) {
    assert_eq!(cloud.policies().last(), Some(&policy(cloud.vendor, kind)));
}

fn listed(cloud: &Cloud) -> Value {
    cloud.user.run(["sandboxes", "list", "--json"]).json()[0].take()
}

pub fn only_the_listed_hosts_are_allowed(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.allow(HOSTS);
    cloud.exec("true").success();
    assert_eq!(cloud.policies()[0], policy(vendor, "list"), "it must hold from the start");
    assert_in_force(&cloud, "list");
    assert_eq!(listed(&cloud)["network"], true);

    let updates = cloud.calls("network").len();
    cloud.allow("198.51.100.0/24, api.example.com, 203.0.113.7, pypi.org");
    cloud.exec("true").success();
    assert_eq!(cloud.calls("network").len(), updates, "it is the same list");
}

pub fn a_changed_list_holds_from_the_next_run(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    let run = || assert_eq!(cloud.exec("cat file").success().stdout, "kept\n");
    let sleep = || {
        cloud.stop();
        cloud.user.run(["daemon", "stop"]).success();
    };
    cloud.exec("echo kept >file").success();
    sleep();
    cloud.configure_with("", "network: open, allow_hosts: ['db.internal:5432']");
    run();
    assert_eq!(cloud.calls("network").len(), 0, "an open network needs no call");

    cloud.allow(HOSTS);
    run();
    assert_in_force(&cloud, "list");
    cloud.allow("other.example.com");
    run();
    let narrowed = cloud.policies().pop().unwrap().to_string();
    assert!(narrowed.contains("other.example.com") && !narrowed.contains("pypi.org"), "{narrowed}");

    sleep();
    cloud.allow(HOSTS);
    run();
    assert_in_force(&cloud, "list");
    sleep();
    cloud.configure("");
    run();
    assert_in_force(&cloud, "open");
}

pub fn a_failed_change_of_the_list_runs_nothing(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.exec("true").success();
    cloud.allow(HOSTS);
    cloud.inject("network", "quota", 2);
    cloud.exec("touch ran").fails(125, &["set the sandbox's"]);
    // By now the record has the new list, and the vendor has not.
    cloud.user.kill_daemon();
    cloud.exec("touch ran").fails(125, &["set the sandbox's"]);
    cloud.exec("test ! -e ran").success();
    assert_in_force(&cloud, "list");
}

pub fn a_list_for_a_sandbox_that_has_expired_waits_for_its_waking(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.exec("true").success();
    // Modal can restore only what has been saved.
    cloud.stop();
    cloud.exec("true").success();
    cloud.control(json!({"expire": true}));
    cloud.allow(HOSTS);
    cloud.exec("touch ran").fails(125, &[]);
    cloud.exec("test ! -e ran").success();
    assert_in_force(&cloud, "list");
}

pub fn what_cannot_be_enforced_is_refused(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.allow("");
    cloud.exec("true").fails(125, &["cannot ask", "allow_hosts", "open or off"]);
    assert_eq!(cloud.row(&[])["state"], "needs_setup");
    for (entry, reason) in [
        ("db.example.com:5432", "no ports"),
        ("203.0.113.7:22", "no ports"),
        ("localhost", "this machine"),
        ("2001:db8::1", "IPv4"),
        ("2001:db8::/32", "IPv4"),
        ("0.0.0.0/0", "link-local"),
        ("169.254.1.0/24", "link-local"),
        ("intranet", "labels"),
        ("*.com", "labels"),
        ("a_b.example.com", "labels"),
    ] {
        cloud.allow(&format!("pypi.org, '{entry}'"));
        cloud.exec("true").fails(125, &["allow_hosts", &format!("`{entry}`"), reason]);
    }
    cloud.configure_with("", "deny_hosts: [example.com]");
    cloud.exec("true").fails(125, &["cannot enforce", "deny_hosts"]);
    assert_eq!(cloud.calls("create").len(), 0);

    // A sandbox that is there already runs nothing either, and can still be removed.
    cloud.configure("");
    cloud.exec("true").success();
    cloud.allow("localhost");
    cloud.exec("true").fails(125, &["`localhost`"]);
    cloud.user.kill_daemon();
    cloud.user.run(["sandboxes", "rm", listed(&cloud)["id"].as_str().unwrap()]).success();
    assert_eq!(cloud.sandboxes().len(), 0);
}

pub fn only_a_new_sandbox_loses_or_gains_the_network(vendor: &'static Vendor) {
    let cloud = Cloud::start(vendor);
    cloud.exec("true").success();
    cloud.configure_with("cloud_network: true", "network: off");
    cloud.exec("true").fails(125, &["network: was unset, is now off"]);
    cloud.user.run(["sandboxes", "prune", "--all"]).success();

    cloud.exec("touch kept").success();
    assert_eq!(cloud.running()["record"]["is_offline"], true);
    assert_eq!(listed(&cloud)["network"], false);
    for ours in ["", "network: open", "network: ask, allow_hosts: [pypi.org]"] {
        cloud.configure_with("cloud_network: false", ours);
        cloud.exec("test -e kept").success();
    }
    cloud.allow("pypi.org");
    cloud.exec("true").fails(125, &["cloud_network: was false, is now true"]);
    assert_eq!(cloud.calls("network").len(), 0);
}
