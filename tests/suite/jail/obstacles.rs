//! A failure on something that the jail hides or pins is explained, and can be allowed.

use serde_json::{Value, json};

use super::{UNGUARDED, user};
use crate::support::{Mcp, Scratch, Terminal};

fn with_data() -> Scratch {
    let scratch = user();
    scratch.outside("mkdir ~/'my data'; echo rows >~/'my data/a.csv'; ln -s ~/'my data' data");
    scratch
}

#[track_caller]
fn told(scratch: &Scratch, script: &str) -> (String, Value) {
    let outcome = scratch.exec(&["--json"], script).json();
    (outcome["message"].as_str().unwrap_or_default().into(), outcome["remedy"].clone())
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn each_programs_complaint_gets_one_line_with_the_way_to_allow_it() {
    let scratch = with_data();
    for script in [
        "cat ~/'my data/a.csv'",
        "cat data/a.csv | head",
        "cd ~/'my data'",
        "echo x >~/'my data/new'",
        "sh -c 'wc <../home/\"my data\"/a.csv'",
        r#"python3 -c 'import os; open(os.path.expanduser("~/my data/a.csv"))'"#,
        r#"node -e 'fs.readFileSync(os.homedir() + "/my data/a.csv")'"#,
    ] {
        let (message, _) = told(&scratch, script);
        assert!(
            message.contains("add '~/my data:ro' to hermes_sandbox.jail_paths, or with :rw")
                && !message.contains('\n'),
            "{script}: {message}"
        );
    }
    for script in [
        "cat missing/file",
        "cat ~/missing",
        "cat /usr/missing",
        "ls /tmp/missing",
        "false",
        "no-such-program",
        "echo Network is unreachable",
    ] {
        assert_eq!(told(&scratch, script).0, "", "{script}");
    }
    scratch.with_paths("'~/my data:ro'");
    assert_eq!(scratch.inside("cat data/a.csv"), "rows");
    assert!(
        told(&scratch, "touch data/new")
            .0
            .contains("can only read ~/my data. To allow it, the user can add '~/my data:rw'")
    );
    scratch.with_paths("'~/my data:ro', '~/my data:rw'").inside("touch data/new");
    assert!(scratch.home().join("my data/new").exists());
    scratch.config(UNGUARDED).exec(&[], "cat data/a.csv").fails(1, &["no longer shown", "The jail hides"]);
    scratch.inside("test ! -e ~/'my data'; echo own >~/'my data'");
    scratch
        .with_paths("'~/my data/a.csv:ro'")
        .inside("grep -q rows data/a.csv; grep -q own ~/'my data'.moved-*");
    scratch.config(UNGUARDED).exec(&[], "cat data/a.csv").fails(1, &["The jail hides"]);
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn keys_and_the_system_are_named_but_not_offered() {
    let scratch = user().dotenv("A=b\n");
    for (script, words) in [
        ("cat ~/.ssh/id_ed25519", "It may hold keys"),
        (
            "git -c gpg.format=ssh -c user.signingKey=~/.ssh/id_ed25519 commit -S --allow-empty -m x",
            "--no-gpg-sign",
        ),
        ("cat ~/.hermes/.env", "private folder"),
        ("touch /usr/lib/new", "can only read /usr/lib"),
        ("echo x >.git/hooks/pre-commit", "keeps .git/hooks read-only"),
        ("git config core.pager x", "keeps .git/config read-only"),
        ("echo 'connect: Network is unreachable'; false", "no network"),
    ] {
        let (message, remedy) = told(&scratch, script);
        assert!(message.contains(words) && remedy.is_null(), "{script}: {message} {remedy}");
    }
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn an_upstream_that_git_could_not_save_is_offered_from_outside() {
    let scratch = user();
    scratch.outside("git clone -q --bare . remote.git; git remote add origin $PWD/remote.git; git push -q origin main:idea");
    let (message, remedy) = told(&scratch, "git push -u origin main");
    assert!(message.contains("keeps .git/config read-only"), "{message}");
    let argv: Vec<String> = serde_json::from_value(remedy["command"]["argv"].clone()).unwrap();
    assert_eq!(
        scratch.outside(&format!("{} >/dev/null; git config branch.main.remote", argv.join(" "))),
        "origin"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn an_agent_is_told_too() {
    let scratch = with_data();
    let mut client = Mcp::start(&scratch);
    assert!(client.text("run_command", json!({"command": "cat data/a.csv"})).contains("'~/my data:ro'"));
    client.fails("read_file", json!({"path": "~/my data/a.csv"}), "'~/my data:ro'");
    client.fails(
        "edit_file",
        json!({"path": "~/my data/a.csv", "old_string": "a", "new_string": "b"}),
        "a.csv:rw'",
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn one_key_in_the_tui_allows_it() {
    let scratch = with_data();
    let tui = Terminal::open(&scratch, [""; 0]);
    tui.wait_until("the backends", |screen| screen.contains("● ready") && !screen.contains("probing"));
    scratch.exec(&[], "cat data/a.csv").fails(1, &[]);
    tui.wait_for_text("Press A to let jail read ~/my data from now on.");
    tui.send("A");
    tui.wait_for_text("Added ~/my data:ro");
    assert_eq!(scratch.inside("cat data/a.csv"), "rows");
    scratch.exec(&[], "touch data/new").fails(1, &[]);
    tui.wait_for_text("Press A to let jail change ~/my data");
    tui.send("A");
    tui.wait_for_text("Added ~/my data:rw");
    assert_eq!(
        scratch.run(["config", "get", "hermes_sandbox.jail_paths"]).stdout.trim(),
        r#"["~/my data:rw"]"#
    );

    scratch.exec(&[], "git remote add origin https://example.invalid/a.git").fails(128, &[]);
    tui.wait_for_text("Press A to run git remote add origin");
    tui.send("A");
    tui.wait_for_text("Ran git remote add");
    assert_eq!(scratch.inside("git remote; test ! -w .git/config"), "origin");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_mistyped_path_says_what_to_write() {
    let scratch = user();
    for (item, advice) in [("data", "full path"), ("'/a:readonly'", ":ro"), ("'/a:/b'", "at its own place")] {
        scratch.with_paths(item).exec(&[], "true").fails(125, &["jail_paths", advice]);
        scratch
            .run(["config", "set", "hermes_sandbox.jail_paths", item.trim_matches('\'')])
            .fails(125, &[advice]);
    }
    scratch.folder_in_home("data");
    let own =
        "hermes_sandbox: {jail_paths: [/none], backends: {wide: {backend: jail, jail_paths: '~/data/:RO'}}}";
    scratch
        .config(own)
        .exec(&["--backend", "wide"], "touch ~/data/x")
        .fails(1, &["hermes_sandbox.backends.wide.jail_paths"]);
}
