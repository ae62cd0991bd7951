//! Provider plugins, well behaved and not. The fixtures' sandboxes are folders of the scratch home.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Finished, Scratch, wait_for};

const PATIENT: &str = "plugins:\n  load_timeout_seconds: 120\n";

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn install(scratch: &Scratch, path: &str) {
    scratch.run(["plugins", "install", source(path).to_str().unwrap()]).success();
}

fn with_python() -> Scratch {
    let scratch = Scratch::new().with_rig("python").config(PATIENT);
    scratch.env("HERMES_PYTHON", scratch.variable("PYTHON3"))
}

fn with_acmebox() -> Scratch {
    let scratch = with_python().dotenv("ACMEBOX_TOKEN=acme-token-value\n");
    install(&scratch, "tests/fixtures/plugins/acmebox");
    scratch.run(["plugins", "enable", "acmebox"]).success();
    scratch.run(["config", "set", "terminal.backend", "acmebox"]).success();
    scratch
}

/// The sandboxes to which AcmeBox has done `verb`, in order.
fn journal(scratch: &Scratch, verb: &str) -> Vec<String> {
    let text = fs::read_to_string(scratch.home().join("acme/journal")).unwrap_or_default();
    text.lines().filter_map(|line| line.strip_prefix(verb)).map(|rest| rest.trim().into()).collect()
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_project_is_mirrored() {
    crate::mirror::edits_go_in_changes_come_home_and_a_delete_is_undone(&with_acmebox());
}

/// Asks again when the table's own deadline passes, as it may on a loaded machine.
fn row(scratch: &Scratch, name: &str) -> Value {
    crate::support::wait_for_some("a probe", || {
        let row = scratch.listing(&["backends"]).into_iter().find(|row| row["name"] == name).unwrap();
        (!row["detail"].as_str().unwrap().contains("in time")).then_some(row)
    })
}

fn write_plugin(scratch: &Scratch, name: &str, more_yaml: &str, file: &str, code: &str) {
    let folder = scratch.hermes_home().join("plugins").join(name);
    scratch.write(folder.join("plugin.yaml"), format!("name: {name}\nkind: backend\n{more_yaml}"));
    scratch.write(folder.join(file), code);
}

fn shell_plugin(scratch: &Scratch, name: &str, script: &str) {
    write_plugin(scratch, name, "command: [sh, provider.sh]\n", "provider.sh", script);
}

/// Shell text that answers `initialize`.
fn greeting(protocol: u32, name: &str) -> String {
    let result = json!({"protocol": protocol, "providers": [{"name": name}]});
    format!("read -r _; echo '{}'; cat >/dev/null", json!({"jsonrpc": "2.0", "id": 1, "result": result}))
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn acmebox_passes_the_behaviour_suite() {
    with_acmebox().run(["backends", "test", "acmebox"]).says(&["stdin is byte-exact"]);
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn the_example_streams_and_passes_the_behaviour_suite() {
    let scratch = with_python();
    install(&scratch, "docs/examples/nodebox");
    scratch.run(["plugins", "enable", "nodebox"]).success();
    assert_eq!(row(&scratch, "nodebox")["provider"]["abilities"]["streaming"], true);
    scratch.run(["backends", "test", "nodebox"]).success();
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn acmebox_shows_everywhere_and_keeps_secrets_apart() {
    let scratch =
        with_acmebox().env("ACMEBOX_SIGNING_KEY", "signing-value").env("DAYTONA_API_KEY", "other-value");
    // `doctor` would ask the real Daytona.
    scratch.env("DAYTONA_V2_API_URL", "none");
    scratch.write(scratch.hermes_home().join("skills/tidy/SKILL.md"), "a skill");
    let listed = row(&scratch, "acmebox");
    assert_eq!(
        json!([listed["state"], listed["default"], listed["isolation"]]),
        json!(["ready", true, "cloud sandbox"])
    );
    let field = &listed["provider"]["fields"][0];
    assert_eq!(
        json!([field["key"], field["kind"], field["presence"]]),
        json!(["ACMEBOX_TOKEN", "secret", "required"])
    );
    scratch.run(["doctor"]).says(&["sees: ACMEBOX_SIGNING_KEY ACMEBOX_TOKEN\n", "ran on acmebox"]);

    for backend in ["acmebox", "local"] {
        let seen = scratch.exec(&["--sandbox", backend], r#"echo "[$ACMEBOX_TOKEN$ACMEBOX_SIGNING_KEY]""#);
        assert_eq!(seen.success().stdout, "[]\n");
    }
    assert_eq!(scratch.exec(&[], "cat ~/.hermes/skills/tidy/SKILL.md").success().stdout, "a skill");
    scratch.run(["check", "rm -rf build"]).success();
    scratch
        .run(["config", "set", "terminal.env_passthrough", "ACMEBOX_TOKEN"])
        .fails(125, &["provider's secret"]);
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_stopped_sandbox_holds_no_credential_file() {
    let scratch = with_acmebox().env("TERMINAL_CREDENTIAL_FILES", "token.json");
    scratch.write(scratch.hermes_home().join("token.json"), "secret");
    for _ in 0..2 {
        let ran =
            scratch.exec(&[], "cat ~/.hermes/token.json >&2; ls ~/.hermes/token.json").says(&["secret"]);
        let copy = Path::new(ran.stdout.trim());
        assert!(copy.starts_with(scratch.home().join("acme")) && copy.exists());
        scratch.run(["daemon", "stop"]).success();
        assert!(!copy.exists());
    }
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn cleanup_is_called_at_shutdown_and_on_removal() {
    let scratch = with_acmebox();
    scratch.exec(&[], "echo kept > note").success();
    scratch.run(["daemon", "stop"]).success();
    let sandbox = journal(&scratch, "open");
    assert_eq!(journal(&scratch, "keep"), sandbox);

    assert_eq!(scratch.exec(&[], "cat note").success().stdout, "kept\n");
    scratch.kill_daemon();
    wait_for("cleanup after the daemon's death", || journal(&scratch, "keep").len() == 2);

    let id = sandbox[0].strip_prefix("hs-").unwrap();
    scratch.run(["plugins", "remove", "acmebox"]).fails(125, &[id, "--force"]);
    scratch.run(["sandboxes", "rm", id]).success();
    assert_eq!(journal(&scratch, "delete"), sandbox);
    scratch.run(["plugins", "remove", "acmebox"]).success();
    scratch.exec(&[], "true").fails(125, &["Unknown backend `acmebox`"]);
}

/// The fixture's sandbox sees this machine's processes, and would take other tests' runs for its own jobs.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the python rig: run tests/run"]
fn an_idle_sandbox_is_cleaned_up() {
    let scratch = with_acmebox();
    let grep = "#!/bin/sh\n[ \"$1\" = -ls ] && exit 1\nPATH=${PATH#*:} exec grep \"$@\"\n";
    let tools = scratch.write_executable(scratch.root().join("bin/grep"), grep);
    scratch.env("PATH", format!("{}:{}", tools.parent().unwrap().display(), scratch.variable("PATH")));
    scratch.run(["config", "set", "terminal.lifetime_seconds", "1"]).success();
    scratch.exec(&[], "true").success();
    wait_for("the idle sandbox's cleanup", || !journal(&scratch, "keep").is_empty());
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn without_persistence_each_session_has_its_own_identity() {
    let scratch = with_acmebox();
    scratch.run(["config", "set", "terminal.container_persistent", "false"]).success();
    let folders =
        ["a", "b", "a"].map(|session| scratch.exec(&["--session", session], "pwd").success().stdout);
    assert!(folders[0] != folders[1] && folders[0] == folders[2], "{folders:?}");
    scratch.run(["sessions", "close", "a"]).success();
    assert_eq!(journal(&scratch, "delete"), journal(&scratch, "open")[..1]);
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_crash_in_a_run_does_not_send_it_twice() {
    let scratch = with_acmebox();
    scratch
        .exec(&[], "echo once >> count; kill -9 $PLUGIN_PID")
        .fails(125, &["acmebox exited with status 137"]);
    assert_eq!(scratch.exec(&[], "cat count").success().stdout, "once\n");
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn an_old_talkative_subclass_works_under_another_name_with_approvals_on() {
    let scratch = with_python();
    install(&scratch, "tests/fixtures/plugins/subclass");
    // Enabled behind our back, as `hermes plugins enable` does it.
    scratch.config(format!("{PATIENT}  enabled: [hermes-plugin-subclass]\n"));
    let ran = scratch.exec(&["--backend", "e2b-plugin"], "echo out; echo err >&2; exit 3").fails(3, &[]);
    assert!(ran.stdout == "out\n" && ran.stderr.ends_with("err\n"), "{ran}");
    assert_eq!(row(&scratch, "e2b-plugin")["provider"]["skip_container_guards"], false);
    assert_ne!(scratch.run(["check", "--backend", "e2b-plugin", "rm -rf build"]).code, 0);
    assert_eq!(row(&scratch, "e2b")["state"], "needs_setup");
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn nothing_runs_between_a_git_install_and_enable() {
    let scratch = with_python().config(format!("{PATIENT}  enabled: [acmebox]\n"));
    let script = "cp -R \"$0\" repo && cd repo && git init -q && git add . \
                  && git -c user.name=t -c user.email=t@example.invalid commit -qm first";
    Finished::of(scratch.program("sh").args(["-c", script]).arg(source("tests/fixtures/plugins/acmebox")))
        .success();
    let url = format!("file://{}/repo", scratch.work().display());
    scratch.run(["plugins", "install", &url]).success();
    scratch.run(["plugins", "install", &url]).fails(125, &["already installed"]);
    assert_eq!(scratch.listing(&["plugins", "list"])[0]["enabled"], false);
    assert!(scratch.listing(&["backends"]).iter().all(|row| row["name"] != "acmebox"));
    assert!(journal(&scratch, "load").is_empty());

    scratch.run(["plugins", "enable", "acmebox"]).success();
    assert_eq!(row(&scratch, "acmebox")["state"], "needs_setup");
    scratch.run(["plugins", "disable", "acmebox"]).success();
    scratch.exec(&["--backend", "acmebox"], "true").fails(125, &["Unknown backend"]);
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_python_error_is_shown_without_its_secret() {
    let scratch = with_python().dotenv("BROKEN_TOKEN=broken-token-value\n");
    write_plugin(
        &scratch,
        "broken",
        "",
        "__init__.py",
        "import os\nraise KeyError(os.environ['BROKEN_TOKEN'])",
    );
    scratch.run(["plugins", "enable", "broken"]).fails(125, &["KeyError: '********'"]);
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_plugin_reads_its_settings_but_no_secret_that_it_merely_mentions() {
    let scratch =
        with_python().dotenv("DAYTONA_API_KEY=other-value\n").config("terminal:\n  nosy_size: large\n");
    let source = "import os\nfrom hermes_cli.config import read_raw_config as read\n\
                  raise KeyError(f\"{read()['terminal']['nosy_size']} {'DAYTONA_API_KEY' in os.environ}\")";
    write_plugin(&scratch, "nosy", "", "__init__.py", source);
    scratch.run(["plugins", "enable", "nosy"]).fails(125, &["large False"]);
}

#[test]
fn a_plugin_that_misbehaves_is_a_red_row_with_the_reason() {
    let cases = [
        ("crashes", "echo out of luck >&2; exit 3".to_owned(), "exited with status 3"),
        ("prints", "echo hello; cat >/dev/null".into(), "printed `hello` on stdout"),
        ("floods", "yes >&2".into(), "flooded us"),
        ("endless", "tr '\\0' x </dev/zero".into(), "over 1 MiB"),
        ("future", greeting(2, "future"), "speaks protocol 2"),
        ("shadows", greeting(1, "Docker"), "`docker` is reserved"),
        ("loops", greeting(1, "hermes_sandbox"), "`hermes_sandbox` is reserved"),
    ];
    let names: Vec<_> = cases.iter().map(|case| case.0).collect();
    let scratch = Scratch::new().config(format!("{PATIENT}  enabled: {names:?}\n"));
    cases.iter().for_each(|(name, script, _)| shell_plugin(&scratch, name, script));
    let reasons: Vec<_> = cases.iter().map(|case| case.2).collect();
    scratch.run(["plugins", "list"]).says(&reasons);
    for (name, _, reason) in &cases {
        let row = row(&scratch, name);
        assert!(row["state"] == "unavailable" && row["detail"].as_str().unwrap().contains(reason), "{row}");
    }
    scratch.run(["doctor"]).says(&["`docker` is reserved", "ran on local"]);
    scratch.exec(&["--backend", "crashes"], "true").fails(125, &["exited with status 3"]);
}

#[test]
fn a_hung_plugin_delays_no_other_backend_and_its_secrets_are_still_stripped() {
    let scratch = Scratch::new().env("HUNG_SEAL", "declared").env("HUNG_TOKEN", "mentioned");
    let yaml = "command: [sh, provider.sh]\nrequires_env: [HUNG_SEAL]\n";
    write_plugin(&scratch, "hung", yaml, "provider.sh", ": $HUNG_TOKEN; cat >/dev/null");
    // Far longer than a test waits for a command.
    scratch.config("plugins:\n  load_timeout_seconds: 600\n  enabled: [hung]\n");
    assert_eq!(scratch.exec(&[], r#"echo "[$HUNG_SEAL$HUNG_TOKEN]""#).success().stdout, "[]\n");

    scratch.config("plugins:\n  load_timeout_seconds: 0.2\n  enabled: [hung]\n");
    scratch.run(["plugins", "list"]).says(&["did not answer `initialize`"]);
    scratch.config("plugins:\n  load_timeout_seconds: 600\n  enabled: [hung]\n");
    assert!(row(&scratch, "hung")["detail"].as_str().unwrap().contains("did not answer `initialize`"));
}

#[test]
fn only_backend_plugins_are_ours_and_never_the_bridge() {
    let scratch = Scratch::new().config("plugins:\n  enabled: [hermes-sandbox, tool]\n");
    shell_plugin(&scratch, "hermes-sandbox", "");
    let tool = scratch.write(scratch.hermes_home().join("plugins/tool/plugin.yaml"), "kind: standalone\n");
    assert!(scratch.listing(&["plugins", "list"]).is_empty());
    scratch
        .run(["plugins", "install", tool.parent().unwrap().to_str().unwrap()])
        .fails(125, &["kind: backend"]);
    scratch.write("evil/plugin.yaml", "name: ../evil\nkind: backend\n");
    scratch.run(["plugins", "install", "evil"]).fails(125, &["`name` must be"]);
    scratch.run(["plugins", "enable", "absent"]).fails(125, &["no provider plugin `absent`"]);
}

#[test]
fn version_1_of_what_plugins_said_keeps_secrets_but_skips_no_approval_once_stale() {
    let scratch = Scratch::new().env("VENDOR_SEAL", "sealed");
    scratch.run(["log"]).success();
    let stored = fs::read(source("tests/fixtures/stored/plugins-v1.json")).unwrap();
    scratch.write(scratch.state_folder().join("plugins.json"), stored);
    shell_plugin(&scratch, "vendor", "exit 1");
    scratch.config(format!("{PATIENT}  enabled: [vendor]\n"));
    assert_eq!(scratch.exec(&[], r#"echo "[$VENDOR_SEAL]""#).success().stdout, "[]\n");
    let said = &row(&scratch, "vendorbox")["provider"];
    assert_eq!(json!([said["title"], said["skip_container_guards"]]), json!(["VendorBox", false]));
}
