//! The settings: what is wrong with them, and the backends that cannot enforce them.

use serde_json::json;

use crate::support::{Scratch, backends};

#[test]
fn a_backend_that_cannot_enforce_a_setting_runs_nothing() {
    let scratch = backends::local();
    for (keys, name) in [
        ("network: ask", "hermes_sandbox.network (ask)"),
        ("network: off", "hermes_sandbox.network (off)"),
        ("network: open, deny_hosts: [evil.test]", "hermes_sandbox.deny_hosts"),
        ("network: open, downloads_only: true", "hermes_sandbox.downloads_only"),
        ("network: open, secrets: {GH_TOKEN: [api.test]}", "hermes_sandbox.secrets"),
    ] {
        scratch.with_network(keys).exec(&[], "touch ran").fails(125, &["`local` cannot enforce", name]);
    }
    assert!(!scratch.work().join("ran").exists());
    scratch.with_network("network: ask, backends: {local: {network: open}}").exec(&[], "true").success();
    scratch.config("hermes_sandbox: {allow_hosts: [api.test]}").exec(&[], "true").success();
}

#[test]
#[cfg(target_os = "linux")]
fn the_table_says_what_each_backend_does() {
    let scratch = Scratch::new();
    let column = |names: [&str; 4]| {
        let rows = scratch.listing(&["backends"]);
        json!(names.map(|name| rows.iter().find(|row| row["name"] == name).unwrap()["network"].clone()))
    };
    assert_eq!(
        column(["local", "jail", "docker", "reduced_jail"]),
        json!(["unfiltered", "ask", "unfiltered", "off"])
    );
    scratch.with_network("allow_hosts: [api.test]");
    assert_eq!(column(["local", "jail", "docker", "daytona"]), json!([null, "ask", "ask", "list"]));
    scratch.run(["backends"]).says(&["NETWORK", "`local` cannot enforce"]);
}

#[test]
fn hosts_and_secrets_are_checked_as_they_are_set() {
    let scratch = backends::local();
    let set = |key: &str, value| scratch.run(["config", "set", &format!("hermes_sandbox.{key}"), value]);
    set("allow_hosts", "api.test, a.*.test").fails(125, &["`a.*.test`", "*.example.org"]);
    set("secrets.GH_TOKEN", "*.github.test").fails(125, &["exact hosts"]);
    assert!(
        !set("secrets.GH_TOKEN", "ghp_MadeUp012345")
            .fails(125, &["config set GH_TOKEN"])
            .stderr
            .contains("MadeUp")
    );
    let scoped = ["config", "set", "--backend", "docker", "hermes_sandbox.secrets.A_TOKEN", "a.test"];
    scratch.run(scoped).says(&["Set hermes_sandbox.backends.docker.secrets.A_TOKEN"]);
    set("network", "aks").fails(125, &["Did you mean `ask`"]);
    set("backends.jail.network", "off").success();
    set("backends.jail.secrets.GH_TOKEN", "github.test, api.github.test").success();
    set("secrets.NPM_TOKEN", "npm.test").success();
    scratch
        .run(["config", "get", "hermes_sandbox.backends.jail.secrets.GH_TOKEN"])
        .says(&[r#"["github.test","api.github.test"]"#]);
    scratch.run(["config", "show"]).says(&[r#"{"NPM_TOKEN":["npm.test"]}"#]);
    let mistaken =
        scratch.with_network("secrets: {GH_TOKEN: ghp_MadeUp012345}").run(["config", "show"]).success();
    assert!(!mistaken.stdout.contains("MadeUp"), "{mistaken}");
    assert!(!scratch.hermes_home().join(".env").exists());
    scratch
        .with_network("network: open, allow_hosts: ['https://a.test/path']")
        .exec(&[], "true")
        .fails(125, &["is not a host"]);
}
