//! What users stored with a release opens whole in every later one. The fixtures are never edited.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::Scratch;

fn fixture(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored").join(name))
        .unwrap()
}

fn with_state(files: &[(&str, String)]) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(["log"]).success();
    scratch.run(["daemon", "stop"]).success();
    files.iter().for_each(|(path, text)| drop(scratch.write(scratch.state_folder().join(path), text)));
    scratch
}

#[test]
fn version_1_of_the_log_grants_records_and_latencies() {
    let scratch = with_state(&[
        ("audit.jsonl", fixture("audit-v1.jsonl")),
        ("../grants.json", fixture("grants-v1.json")),
        ("sandboxes.json", fixture("sandboxes-v1.json")),
        ("latency.json", fixture("latency-v1.json")),
    ]);
    let log: Vec<_> = scratch
        .listing(&["log"])
        .iter()
        .map(|run| json!([run["command"], run["status"], run["approved"]]))
        .collect();
    assert_eq!(json!(log), json!([["rm -rf build", "exited", "always"], ["sleep 600", null, null]]));

    let scopes: Vec<_> =
        scratch.listing(&["approvals", "grants"]).iter().map(|grant| grant["scope"].clone()).collect();
    assert_eq!(json!(scopes), json!(["command", "program", "rule"]));
    scratch.run(["check", "git reset --hard"]).success();
    scratch.run(["check", "--cwd", "/srv/app", "rm -rf cache"]).success();

    let sandbox = &scratch.listing(&["sandboxes", "list"])[0];
    let fields = ["id", "state", "sessions", "spend"].map(|field| sandbox[field].clone());
    assert_eq!(json!(fields), json!(["0123456789ab", "stopped", ["work"], 1.5]));
    let local = &scratch.listing(&["backends"])[0];
    assert_eq!(json!([local["latency_ms"], local["cold_start_ms"]]), json!([2.5, 7.0]));
}

#[test]
fn version_2_of_the_grants() {
    let scratch = with_state(&[("../grants.json", fixture("grants-v2.json"))]);
    let check = |project, command| scratch.run(["check", project, command]).code;
    assert_eq!([check("--project=/usr", "rm -rf /opt/a/b"), check("--project=.", "rm -rf /opt/a/b")], [0, 1]);
    assert_eq!(
        [check("--no-project", "git reset --hard"), check("--project=/usr", "git reset --hard")],
        [0, 1]
    );
}

#[test]
fn version_3_of_the_grants_and_a_run_that_one_let_through() {
    let scratch = with_state(&[
        ("../grants.json", fixture("grants-v3.json")),
        ("audit.jsonl", fixture("audit-v1-grants.jsonl")),
    ]);
    let check = |command| scratch.run(["check", "--no-project", command]).code;
    assert_eq!([check("rm -rf /srv/app/dist/a"), check("rm -rf /srv/app/src")], [0, 1]);
    scratch.run(["log"]).says(&["grant 2a1b2c3d"]);
}

#[test]
fn version_1_of_the_sessions() {
    let scratch = with_state(&[("sessions.json", fixture("sessions-v1.json"))]);
    scratch.exec(&["--no-project", "--session", "work"], "pwd").says(&["/usr\n", "lost: TOKEN"]);
}

#[test]
fn sessions_as_the_released_daemon_hands_them_over() {
    let scratch = Scratch::new();
    let state = json!({"cwd": "/usr", "exports": {"KEPT": "1"}, "prelude": ""});
    let session = json!({"state": state, "sandbox": "local", "runs": 1, "last_used": jiff::Timestamp::now()});
    let handed_over = scratch.write(
        "sessions",
        json!([[{"backend": "local", "project": null, "name": "s"}, session]]).to_string(),
    );
    let mut command = scratch.command(["daemon", "serve"]);
    let daemon = crate::support::Running::start(
        command.arg(scratch.hermes_home()).stdin(fs::File::open(handed_over).unwrap()),
    );
    daemon.wait_for_output("ready");
    assert_eq!(scratch.exec(&["--session", "s"], "echo $KEPT $PWD").success().stdout, "1 /usr\n");
}

#[test]
fn a_damaged_or_newer_file_is_named_and_left_alone() {
    let newer = r#"{"version": 99, "content": []}"#;
    let scratch = with_state(&[("../grants.json", newer.into()), ("sandboxes.json", "{".into())]);
    scratch.exec(&[], "rm -rf absent").fails(125, &["grants.json", "newer"]);
    scratch.run(["sandboxes", "prune"]).fails(125, &["sandboxes.json", "damaged"]);
    scratch.exec(&[], "true").success();
    let records = scratch.state_folder().join("sandboxes.json");
    assert_eq!(fs::read_to_string(&records).unwrap(), "{");
    fs::remove_file(records).unwrap();
    scratch.run(["sandboxes", "list"]).success();
}

#[test]
fn version_1_of_the_hermes_link() {
    let scratch = Scratch::new().dotenv("TERMINAL_ENV=hermes_sandbox\n");
    scratch.config("terminal:\n  backend: hermes_sandbox\nhermes_sandbox:\n  backend: ssh\nplugins:\n  enabled: [hermes-sandbox]\n");
    scratch.write(scratch.hermes_home().join("plugins/hermes-sandbox/link.json"), fixture("link-v1.json"));
    scratch.run(["integrate", "hermes", "--remove"]).says(&["on docker"]);
    assert_eq!(
        fs::read_to_string(scratch.hermes_home().join("config.yaml")).unwrap(),
        "terminal:\n  backend: docker\n"
    );
}
