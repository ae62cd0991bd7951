//! File operations and sessions, on every executor. Nothing that a session defines takes part in a file operation.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::backends::{noexec, on};
use crate::support::{Approver, Mcp, Scratch};

const SESSION: &[&str] = &["--session", "s"];

fn enter_new_folder(scratch: &Scratch) -> String {
    scratch.exec(SESSION, r#"made=$(mktemp -d) && cd "$made" && pwd"#).success().stdout.trim().into()
}

fn aliases_and_functions_change_no_file_operation(scratch: &Scratch) {
    enter_new_folder(scratch);
    let definitions = "alias cat='cat -n' tar=false; head() { touch ran; }; tail() { touch ran; }";
    scratch.exec(SESSION, definitions).success();
    scratch.write("tree/file", "one\ntwo\n");
    for (from, to) in
        [("tree/file", ":copied"), ("tree", ":tree"), (":copied", "back"), (":tree", "tree-back")]
    {
        scratch.run(["cp", "--session", "s", from, to]).success();
    }
    for file in ["back", "tree-back/file"] {
        assert_eq!(fs::read_to_string(scratch.work().join(file)).unwrap(), "one\ntwo\n");
    }
    let mut mcp = Mcp::start(scratch);
    assert_eq!(
        mcp.call("write_file", json!({"session": "s", "path": "a/b", "content": "1\n2\n3"}))["failed"],
        false
    );
    assert_eq!(mcp.call("read_file", json!({"session": "s", "path": "a/b"}))["text"], "1\n2\n3");
    assert_eq!(
        mcp.call("read_file", json!({"session": "s", "path": "a/b", "offset": 2, "limit": 1}))["text"],
        "2\n"
    );
    assert_eq!(mcp.call("read_file", json!({"session": "s", "path": "a"}))["failed"], true);
    scratch.exec(SESSION, "test ! -e ran").success();
}

fn a_write_keeps_the_mode_and_the_links(scratch: &Scratch) {
    enter_new_folder(scratch);
    scratch
        .exec(
            SESSION,
            "for f in a b; do echo longer than new >$f; chmod 750 $f; done; ln a hard; ln -s b soft",
        )
        .success();
    let mut mcp = Mcp::start(scratch);
    for path in ["a", "soft"] {
        assert_eq!(
            mcp.call("write_file", json!({"session": "s", "path": path, "content": "new\n"}))["failed"],
            false
        );
    }
    let seen =
        scratch.exec(SESSION, "cat hard b; stat -c %a a b; readlink soft; ls -A | wc -l").success().stdout;
    assert_eq!(seen, "new\nnew\n750\n750\nb\n4\n");
}

fn a_copy_writes_nothing_but_its_destination(scratch: &Scratch) {
    let folder = enter_new_folder(scratch);
    let cp = |from: &str, to: &str| scratch.run(["cp", &format!(":{folder}/{from}"), to]);
    let (victim, here) = (scratch.write("victim", "whole"), scratch.work());
    let script = format!(
        "mkdir out; echo new >out/x; chmod 755 out/x; ln -s {}.absent lost; ln -s out/x soft",
        victim.display()
    );
    scratch.exec(SESSION, &script).success();
    cp("lost", "lost").fails(125, &["a link to"]);
    cp("soft", "soft").success();
    assert!(!here.join("lost").is_symlink() && !here.join("soft").is_symlink());

    fs::create_dir(here.join("out")).unwrap();
    fs::hard_link(&victim, here.join("out/x")).unwrap();
    std::os::unix::fs::symlink(&victim, here.join("x")).unwrap();
    cp("out/.", "out").success();
    cp("out/x", ".").success();
    let read = |name| fs::read_to_string(here.join(name)).unwrap();
    assert_eq!(["victim", "out/x", "x", "soft"].map(read), ["whole", "new\n", "new\n", "new\n"]);

    scratch.exec(SESSION, "chmod 644 out/x").success();
    scratch.run(["cp", "out", &format!(":{folder}")]).success();
    assert_eq!(scratch.exec(SESSION, "stat -c %a out/x").stdout, "755\n");
}

fn a_copy_keeps_times(scratch: &Scratch) {
    let folder = enter_new_folder(scratch);
    let then = SystemTime::UNIX_EPOCH + Duration::from_secs(1_500_000_000);
    for path in [scratch.write("tree/deep/old", ""), scratch.work().join("tree/deep")] {
        fs::File::open(path).unwrap().set_modified(then).unwrap();
    }
    let there = |name: &str| format!(":{folder}/{name}");
    for (from, to) in [
        ("tree", &*there("tree")),
        (&there("tree"), "back"),
        ("tree/deep/old", &there("one")),
        (&there("one"), "one"),
    ] {
        scratch.run(["cp", from, to]).success();
    }
    for path in ["back/deep/old", "back/deep", "one"] {
        assert_eq!(fs::metadata(scratch.work().join(path)).unwrap().modified().unwrap(), then, "{path}");
    }
}

fn nothing_runs_in_place_of_a_directory_that_has_gone(scratch: &Scratch) {
    let folder = enter_new_folder(scratch);
    let (build, mut mcp) = (format!("{folder}/build"), Mcp::start(scratch));
    let lose_directory = || {
        scratch.exec(SESSION, "echo kept >README.md; mkdir build; cd build").success();
        scratch.exec(&[], &format!("rmdir {build}")).success();
    };
    for script in ["rm -rf ./*", "rm -f *"] {
        lose_directory();
        scratch.exec(SESSION, script).fails(125, &[&build, "nothing ran"]);
        assert_eq!(scratch.exec(SESSION, "pwd; cat README.md").success().stdout, format!("{folder}\nkept\n"));
    }
    for (tool, arguments) in [
        ("read_file", json!({"session": "s", "path": "README.md"})),
        ("write_file", json!({"session": "s", "path": "README.md", "content": "lost"})),
        ("write_file", json!({"session": "s", "path": "~notes", "content": "lost"})),
    ] {
        lose_directory();
        let reply = mcp.call(tool, arguments);
        assert!(reply["failed"] == true && reply["text"].as_str().unwrap().contains(&build), "{reply}");
    }
    assert_eq!(scratch.exec(SESSION, "cat README.md; ls").success().stdout, "kept\nREADME.md\n");
}

fn an_agent_gets_output_in_the_order_written(scratch: &Scratch) {
    let script = "for n in $(seq 200); do printf o; printf e >&2; done";
    assert_eq!(
        Mcp::start(scratch).call("run_command", json!({"command": script}))["output"],
        "oe".repeat(200)
    );
}

fn a_session_outlives_a_crash_and_names_what_it_lost(scratch: &Scratch) {
    let folder = enter_new_folder(scratch);
    scratch.exec(SESSION, "export TOKEN=$((6 * 7))canary").success();
    scratch.kill_daemon();
    let after = scratch.exec(SESSION, "pwd; echo ${TOKEN-gone}").says(&["lost: TOKEN"]);
    assert_eq!(after.stdout, format!("{folder}\ngone\n"));
    assert_eq!(scratch.exec(SESSION, "true").success().stderr, "");
    assert!(!fs::read_to_string(scratch.state_folder().join("sessions.json")).unwrap().contains("canary"));
}

on!([local, jail, docker, busybox, noexec, ssh, singularity]:
    aliases_and_functions_change_no_file_operation,
    a_write_keeps_the_mode_and_the_links,
    a_copy_writes_nothing_but_its_destination,
    a_copy_keeps_times,
    nothing_runs_in_place_of_a_directory_that_has_gone,
    an_agent_gets_output_in_the_order_written,
    a_session_outlives_a_crash_and_names_what_it_lost,
);

mod with_the_helper {
    use super::*;

    fn json_keeps_the_streams_apart_and_their_order(scratch: &Scratch) {
        for _ in 0..20 {
            let ran = scratch.exec(&["--json"], "echo a; echo b >&2; echo c; echo d >&2").json();
            assert_eq!(
                [&ran["output"], &ran["stdout"], &ran["stderr"]],
                ["a\nb\nc\nd\n", "a\nc\n", "b\nd\n"]
            );
        }
    }

    fn a_session_carries_over_however_its_command_ends(scratch: &Scratch) {
        enter_new_folder(scratch);
        scratch.exec(
            SESSION,
            "mkdir 'a b'; cd 'a b'; export A=\"1\n'\\$é\"; umask 027; alias hi='echo hello'; exit 3",
        );
        scratch.exec(SESSION, "export B=2 C=3; set -eux; false");
        scratch.exec(SESSION, "trap 'echo bye' EXIT; unset C");
        let seen =
            scratch.exec(SESSION, "echo \"${PWD##*/}|$A|$B|${C-unset}|$#\"; umask; hi; env | grep -c __hs_");
        assert_eq!(seen.stdout, "a b|1\n'$é|2|unset|0\n0027\nhello\n0\n");
        assert_eq!(
            scratch.exec(&["--session", "s", "--env", "B=over", "--cwd", "/"], "echo $B $PWD").stdout,
            "over /\n"
        );
        assert_eq!(scratch.exec(SESSION, "echo $B ${PWD##*/}").stdout, "2 a b\n");
        scratch.exec(SESSION, "kill -s KILL 0").fails(137, &[]);
        assert_eq!(scratch.exec(SESSION, "sh -c 'kill -s INT $$; echo ignored'").stdout, "");
    }

    fn input_is_exact_at_any_length_and_may_go_unread(scratch: &Scratch) {
        for length in [0, 300, 9_000_000] {
            let bytes: Vec<u8> = (0..251).cycle().take(length).collect();
            assert!(
                scratch.run_with_input(["exec", "-i", "--", "cat"], &bytes).success().stdout_bytes == bytes
            );
            scratch.run_with_input(["exec", "-i", "-c", "exit 4"], &bytes).fails(4, &[]);
        }
    }

    on!([local, docker, busybox, ssh, singularity]:
        json_keeps_the_streams_apart_and_their_order,
        a_session_carries_over_however_its_command_ends,
        input_is_exact_at_any_length_and_may_go_unread,
    );
}

#[test]
fn bash_keeps_functions_and_options() {
    let scratch = Scratch::new();
    scratch
        .exec(SESSION, "shopt -s extglob\nf() { case $1 in a) echo yes;; esac; }; printf() { echo mine; }")
        .success();
    assert_eq!(scratch.exec(SESSION, "f a; printf x; shopt -q extglob").success().stdout, "yes\nmine\n");
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn the_fallback_passes_the_conformance_checks_previews_a_delete_and_is_named_in_the_table() {
    let scratch = noexec();
    scratch.run(["backends", "test", "docker"]).success();
    let row = scratch.listing(&["backends"]).into_iter().find(|row| row["name"] == "docker").unwrap();
    assert!(row["detail"].as_str().unwrap().contains("a shell for each operation"), "{row}");
    let approver = Approver::attach(&scratch);
    let run = scratch.start(&[], "rm -rf /var/tmp /etc/group");
    crate::support::wait_for("the preview", || {
        scratch
            .listing(&["approvals"])
            .iter()
            .any(|approval| approval["preview"].to_string().contains("1 file, "))
    });
    approver.answer(&["deny"]);
    run.finish().fails(126, &[]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_copy_needs_no_tool_inside() {
    let scratch = crate::support::backends::docker();
    scratch.exec(&[], "rm /usr/bin/tar /usr/bin/cat /usr/bin/ls").success();
    scratch.write("tree/file", "whole");
    scratch.run(["cp", "tree", ":"]).success();
    assert_eq!(scratch.run(["cp", ":tree/file", "/dev/stdout"]).success().stdout, "whole");
}

#[test]
fn what_the_settings_add_to_a_run_is_judged() {
    let scratch = Scratch::new().config("terminal: {backend: docker, docker_env: {CLEAN: 'rm -rf'}}");
    scratch.run(["check", "$CLEAN /etc"]).fails(2, &["wipe-system"]);
}
