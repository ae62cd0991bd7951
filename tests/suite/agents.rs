//! An agent cannot answer an approval, even from a terminal. Every delete here is aimed at a folder that its test made.

use std::process::Command;

use crate::support::backends::local;
use crate::support::{Approver, BINARY, Finished, Scratch, Terminal};

const DELETE: [&str; 3] = ["exec", "-c", "rm -rf build"];
const REFUSAL: &str = "An agent cannot answer";

fn with_build() -> Scratch {
    let scratch = local();
    scratch.write("build/a.o", "object");
    scratch
}

fn from_codex(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = scratch.command(args);
    command.env("CODEX_THREAD_ID", "0199");
    command
}

fn on_terminal(command: &Command) -> Terminal {
    Terminal::start(command, 400, 30)
}

#[track_caller]
fn is_refused_unasked(command: &Command, code: i32, sign: &str) {
    let terminal = on_terminal(command);
    assert_eq!(terminal.wait_for_exit(), code, "{}", terminal.screen());
    let screen = terminal.screen();
    assert!(screen.contains(REFUSAL) && screen.contains(sign) && !screen.contains("Answer ["), "{screen}");
}

#[test]
fn exec_cp_and_shell_offer_an_agent_no_prompt() {
    let scratch = with_build();
    scratch.write("key", "ssh-ed25519 AAAA");
    for args in [&DELETE[..], &["cp", "key", "local:~/.ssh/authorized_keys"], &["shell"]] {
        is_refused_unasked(&from_codex(&scratch, args), 126, "CODEX_THREAD_ID is set");
    }
    for marker in ["CLAUDECODE", "GEMINI_CLI", "COPILOT_CLI", "CURSOR_AGENT", "HERMES_SESSION_ID"] {
        is_refused_unasked(scratch.command(DELETE).env(marker, "1"), 126, marker);
    }
    assert!(scratch.work().join("build").exists() && !scratch.home().join(".ssh").exists());
}

#[test]
fn an_agents_command_waits_for_the_person_whatever_the_agent_types() {
    let scratch = with_build();
    let approver = Approver::attach(&scratch);
    let terminal = on_terminal(&from_codex(&scratch, &DELETE));
    terminal.wait_for_text("Waiting for the user's approval");
    terminal.send("y\r");
    let id = approver.next_approval()["id"].as_str().unwrap().to_owned();
    for args in [&["approvals", "approve", &id][..], &["approvals", "watch"]] {
        is_refused_unasked(&from_codex(&scratch, args), 125, "CODEX_THREAD_ID");
        Finished::of(&mut from_codex(&scratch, args)).fails(125, &[REFUSAL]);
    }
    let screen = on_terminal(&from_codex(&scratch, &[])).wait_for_text(REFUSAL);
    assert!(!screen.contains("Approve this command?"), "{screen}");
    assert!(scratch.work().join("build").exists());

    scratch.run(["approvals", "approve", &id]).success();
    assert_eq!(terminal.wait_for_exit(), 0);
    assert!(!terminal.screen().contains("Answer [") && !scratch.work().join("build").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn an_agent_is_known_by_the_processes_above_its_command() {
    let scratch = with_build();
    let mut unmarked = scratch.program("sh");
    unmarked
        .args(["-c", r#"env -u CLAUDECODE "$@"; exit"#, "sh", BINARY])
        .args(DELETE)
        .env("CLAUDECODE", "1");
    is_refused_unasked(&unmarked, 126, "has CLAUDECODE set");

    std::os::unix::fs::symlink("/bin/bash", scratch.root().join("codex")).unwrap();
    let mut named = scratch.program(scratch.root().join("codex"));
    named.args(["-c", r#""$@"; exit"#, "sh", BINARY]).args(DELETE);
    is_refused_unasked(&named, 126, "is codex");
}

/// Its sshd or its Slurm node may be this very machine, where it is no descendant of the daemon.
#[test]
#[ignore = "needs the ssh rig and the slurm rig: run tests/run"]
fn a_run_on_another_host_carries_a_marker_that_keeps_it_from_deciding() {
    for scratch in [crate::support::backends::ssh(), crate::slurm::directly(&Scratch::new())] {
        let marker = scratch.exec(&[], "printenv HERMES_SANDBOX_ID").success().stdout;
        let mut watch = scratch.command(["approvals", "watch"]);
        is_refused_unasked(watch.env("HERMES_SANDBOX_ID", marker.trim()), 125, "HERMES_SANDBOX_ID is set");
    }
}

#[test]
fn a_setting_of_an_agents_does_not_make_a_person_one() {
    let scratch = with_build().env("CODEX_HOME", "/nowhere").env("CLAUDECODE", "");
    let terminal = Terminal::open(&scratch, DELETE);
    terminal.wait_for_text("Answer [n]:");
    terminal.send("y\r");
    assert_eq!(terminal.wait_for_exit(), 0);
}

#[test]
fn a_list_of_backends_for_agents_binds_their_exec() {
    let scratch = Scratch::new().config("terminal: {backend: docker}");
    let on_host = ["exec", "--backend", "local", "--", "true"];
    Finished::of(&mut from_codex(&scratch, &on_host)).success();
    scratch.config("terminal: {backend: docker}\nhermes_sandbox: {agent_backends: [ssh]}");
    Finished::of(&mut from_codex(&scratch, &on_host)).fails(125, &["Agents may not use"]);
    scratch.run(on_host).success();
    if cfg!(target_os = "linux") {
        let unmarked = ["-c", r#"env -u CLAUDECODE "$@"; exit"#, "sh", BINARY];
        Finished::of(scratch.program("sh").args(unmarked).args(on_host).env("CLAUDECODE", "1"))
            .fails(125, &["Agents may not"]);
    }
}
