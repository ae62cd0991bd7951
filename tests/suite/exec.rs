//! `exec`'s contract, and the commands around it, on this machine.

use serde_json::json;

use crate::support::scratch::files_under;
use crate::support::{BINARY, Finished, Mcp, Scratch, Terminal, wait_for};

#[test]
fn with_no_files_at_all_it_runs_here_in_the_callers_directory() {
    let scratch = Scratch::new().without_env("HERMES_HOME");
    std::fs::remove_dir(scratch.hermes_home()).unwrap();
    let ran = scratch.exec(&[], "pwd; echo warning >&2; exit 3").fails(3, &[]);
    assert_eq!((ran.stdout, ran.stderr.as_str()), (format!("{}\n", scratch.work().display()), "warning\n"));
    assert!(files_under(&scratch.work()).is_empty() && !scratch.hermes_home().exists());
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn with_no_backend_chosen_every_way_in_leads_to_the_jail() {
    let scratch = Scratch::ordinary().with_rig("jail").without_env("TERMINAL_ENV");
    let private = scratch.write(scratch.home().join("private"), "");
    scratch.write("note", "text");
    scratch.exec(&[], &format!("test -e note && ! test -e {}", private.display())).success();
    scratch.run(["cp", "note", ":/tmp/note"]).success();
    assert_eq!(scratch.run(["check", "--json", "rm -rf /tmp/build"]).json()["verdict"], "allow");
    scratch.run_with_input(["code", "write", "calc.py", "--confirm"], "print(17 * 23)").success();
    scratch.run(["code", "run", "calc.py"]).says(&["391"]);
    assert_eq!(
        Mcp::start(&scratch).call("run_command", json!({"command": "cat /tmp/note"}))["output"],
        "text"
    );
    let shell = Terminal::open(&scratch, ["shell"]);
    shell.send("cat /tmp/note; echo -$((6 * 7)); exit\r");
    shell.wait_for_text("text-42");
    scratch.run(["doctor"]).says(&["ran on jail"]);
    Terminal::open(&scratch, [""; 0]).wait_for_text("★ jail");
    let mut log = scratch.listing(&["log"]);
    log.retain(|run| run["command"] != "code write calc.py");
    assert!(!log.is_empty() && log.iter().all(|run| run["backend"] == "jail"), "{log:?}");
    assert!(!scratch.hermes_home().join("config.yaml").exists());
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn where_the_default_cannot_run_it_says_why_and_offers_the_choices() {
    let scratch = Scratch::undecided().with_rig("jail");
    // The limits hold only within this namespace, where the daemon starts too.
    let script =
        r#"echo 0 | tee /proc/sys/user/max_user_namespaces >/proc/sys/user/max_mnt_namespaces; exec "$@""#;
    let confined = |args: &[&str]| {
        Finished::of(scratch.program("unshare").args(["-r", "sh", "-c", script, "sh", BINARY]).args(args))
    };
    let advice =
        ["needs user namespaces", "`reduced_jail`", "`docker`", "`local`", "config set sandbox NAME"];
    confined(&["exec", "-c", "touch ran"]).fails(125, &advice);
    confined(&["setup", "--yes"]).fails(125, &advice);
    confined(&["doctor"]).fails(1, &advice).fails(1, &["the default backend, jail, cannot run"]);
    confined(&["integrate", "hermes"]).says(&advice);
    assert!(files_under(&scratch.work()).is_empty());
    confined(&["config", "set", "sandbox", "local"]).success();
    confined(&["exec", "--", "true"]).success();
}

#[test]
fn a_backend_that_has_taken_the_jails_name_is_not_the_default_unchosen() {
    let scratch = Scratch::undecided().config("hermes_sandbox: {backends: {jail: {backend: local}}}");
    scratch.exec(&[], "true").fails(125, &["No backend is chosen", "config set sandbox NAME"]);
}

#[test]
fn json_is_one_object_with_every_field() {
    let scratch = Scratch::new();
    let mut object = scratch.exec(&["--json"], r"printf 'a\377'; exit 4").fails(4, &[]).json();
    assert!(object["run_id"].take().is_string() && object["duration_ms"].take().is_u64());
    let expected = json!({
        "status": "exited", "reason": null, "rules": [], "exit_code": 4, "stdout": "a\u{fffd}", "stderr": "",
        "output": "a\u{fffd}", "truncated": false, "cwd": scratch.work(), "backend": "local", "sandbox_id": "local",
        "run_id": null, "duration_ms": null, "message": null, "refused_hosts": [],
        "changes": {"added": 0, "modified": 0, "deleted": 0, "not_restorable": 0},
    });
    assert_eq!(object, expected);

    let long =
        scratch.exec(&["--json"], "echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last").json();
    let text = long["stdout"].as_str().unwrap();
    assert!(
        long["truncated"] == true
            && text.starts_with("first")
            && text.ends_with("last\n")
            && text.contains("left out")
    );
    assert_eq!(
        scratch.exec(&["--json", "--timeout", "0.2"], "sleep 600").fails(124, &[]).json()["status"],
        "timed_out"
    );
    assert_eq!(
        scratch.exec(&["--json", "--backend", "nowhere"], "true").fails(125, &[]).json()["status"],
        "error"
    );
}

#[test]
fn bad_input_is_125_with_what_to_do_and_nothing_runs() {
    let scratch = Scratch::new();
    let cases: [(&[&str], &str); 9] = [
        (&["--backend", "locl"], "Did you mean `local`?"),
        (&["--cwd", "/no/such/folder"], "/no/such/folder"),
        (&["--project", "absent"], "absent is not a folder"),
        (&["--env", "NOT_SET"], "Export it"),
        (&["--env", "a b=1"], "not a variable's name"),
        (&["--timeout=-1"], "number of seconds"),
        (&["--session", ""], "session's name"),
        (&["--session", "s", "--ephemeral"], "cannot be used with"),
        (&["--no-such-flag"], "--help"),
    ];
    for (flags, advice) in cases {
        assert_eq!(scratch.exec(flags, "touch ran").fails(125, &[advice]).stdout, "");
    }
    scratch
        .config("terminal:\n  backend: [docker\n")
        .exec(&[], "touch ran")
        .fails(125, &["config.yaml", "line"]);
    assert!(!scratch.work().join("ran").exists());
}

#[test]
fn global_flags_work_before_and_after_the_command() {
    let scratch = Scratch::new().config("terminal:\n  backend: nowhere\n");
    scratch.run(["--sandbox", "LOCAL", "exec", "--", "true"]).success();
    scratch.run(["exec", "--backend", "local", "--", "true"]).success();
    scratch.run(["exec", "--", "true"]).fails(125, &["nowhere"]);
}

#[test]
fn each_caller_brings_its_own_environment_mask_and_settings() {
    let scratch = Scratch::new().env("WHO", "starter");
    assert_eq!(scratch.exec(&[], "echo $WHO").stdout, "starter\n");
    assert_eq!(scratch.without_env("WHO").exec(&[], "echo ${WHO-nobody}").stdout, "nobody\n");
    let masked = ["-c", r#"umask 077; "$0" exec -c umask"#, crate::support::BINARY];
    assert_eq!(Finished::of(scratch.program("sh").args(masked)).stdout, "0077\n");
    scratch.config("terminal:\n  timeout: 1\n").exec(&[], "sleep 600").fails(124, &["1 s"]);
}

#[test]
fn secrets_stay_out_of_runs_the_log_and_our_files() {
    let scratch =
        Scratch::new().dotenv("PRIVATE_NOTE=from-dotenv-canary\nSERVICE_TOKEN=dotenv-token-canary\n");
    scratch.env("OPENAI_API_KEY", "model-key-canary").env("DAYTONA_API_KEY", "provider-canary");
    assert!(!scratch.exec(&[], "env").success().stdout.contains("canary"));
    scratch.env("MY_TOKEN", "forwarded-canary-1");
    let forwarded =
        scratch.exec(&["--session", "s", "--env", "MY_TOKEN"], "export KEPT=$MY_TOKEN; echo $MY_TOKEN");
    assert_eq!(forwarded.stdout, "forwarded-canary-1\n");
    scratch.exec(&[], "true dotenv-token-canary forwarded-canary-1").success();
    for file in scratch.state_files().iter().filter(|file| file.is_file()) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("canary"),
            "{}",
            file.display()
        );
    }
}

#[test]
fn sessions_are_listed_closed_and_keep_overlapping_exports() {
    let scratch = Scratch::new();
    let runs: Vec<_> =
        (0..20).map(|n| scratch.start(&["--session", "s"], &format!("export KEPT_{n}=1"))).collect();
    runs.into_iter().for_each(|run| drop(run.finish().success()));
    assert_eq!(scratch.exec(&["--session", "s"], "cd /; env | grep -c ^KEPT_").stdout, "20\n");
    let sessions = scratch.listing(&["sessions", "list"]);
    assert_eq!((sessions.len(), &sessions[0]["cwd"], &sessions[0]["runs"]), (1, &json!("/"), &json!(21)));

    let running = scratch.start(&["--session", "s"], "echo up; sleep 600");
    running.wait_for_output("up");
    scratch.run(["sessions", "close", "s"]).success();
    running.finish().fails(130, &[]);
    scratch.run(["sessions", "close", "s"]).fails(125, &["sessions list"]);
    assert_eq!(scratch.exec(&["--session", "s"], "echo ${KEPT_1-fresh}").stdout, "fresh\n");
}

#[test]
fn a_hundred_sessions_at_once_each_get_their_own_output() {
    let scratch = Scratch::new();
    // None ends until all have begun.
    let script = |n| format!("echo {n}; until [ -e go ]; do sleep 1; done; echo {n}");
    let runs: Vec<_> =
        (0..100).map(|n| scratch.start(&["--session", &format!("s{n}")], &script(n))).collect();
    runs.iter().for_each(|run| run.wait_for_output("\n"));
    scratch.write("go", "");
    for (n, run) in runs.into_iter().enumerate() {
        assert_eq!(run.finish().success().stdout, format!("{n}\n{n}\n"));
    }
}

#[test]
fn the_log_has_every_run_once_and_prints_no_control_character() {
    let scratch = Scratch::new();
    scratch.exec(&["--session", "s"], "true '\x1b[2J'").success();
    scratch.exec(&[], "rm -rf absent").fails(126, &[]);
    let log = scratch.listing(&["log"]);
    let summary: Vec<_> =
        log.iter().map(|run| json!([run["status"], run["exit_code"], run["rules"]])).collect();
    assert_eq!(summary, [json!(["exited", 0, []]), json!(["denied", 126, ["recursive-delete"]])]);
    assert_eq!(scratch.listing(&["log", "--search", "DENIED"]).len(), 1);
    assert!(!scratch.run(["log"]).success().stdout.contains('\x1b'));
}

#[test]
fn the_table_has_its_fields_and_measures_latency_by_use() {
    let scratch = Scratch::new();
    let local = || scratch.listing(&["backends"]).into_iter().find(|row| row["name"] == "local").unwrap();
    let fields = ["state", "default", "isolation", "cost_per_hour", "persistence", "latency_measured"];
    assert_eq!(
        json!(fields.map(|field| local()[field].clone())),
        json!(["ready", true, "none", 0.0, "your disk", false])
    );
    wait_for("a run that is quick enough to count", || {
        scratch.exec(&[], "true").success();
        local()["latency_measured"] == true
    });
}

#[test]
fn a_reader_that_leaves_ends_the_run() {
    let scratch = Scratch::new();
    let script = ["-c", r#""$0" exec -c 'echo $$ >pid; exec yes' | head -n 1"#, crate::support::BINARY];
    assert_eq!(Finished::of(scratch.program("sh").args(script)).stdout, "y\n");
    let pid = scratch.pid_in("pid");
    wait_for("the writer to end", || !crate::support::is_alive(pid));
}

#[test]
fn completions_and_the_manual_name_the_commands() {
    let scratch = Scratch::new();
    for args in [&["completions", "bash"][..], &["completions", "zsh"], &["completions", "fish"], &["man"]] {
        scratch.run(args).says(&["approvals", "ephemeral"]);
    }
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let scratch = Scratch::new();
    let script = r#"
        eval "$("$0" completions bash)"
        COMP_WORDS=(hermes-sandbox "$@") COMP_CWORD=$#
        _hermes__sandbox hermes-sandbox "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("ex", "exec"),
        ("exec --ses", "--session"),
        ("approvals appr", "approve"),
        ("code list --js", "--json"),
    ] {
        let bash = Finished::of(scratch.program("bash").args(["-c", script, BINARY]).args(typed.split(' ')));
        assert_eq!(bash.success().stdout.trim(), offered);
    }
}

#[test]
fn doctor_warns_of_conflicts_and_modes_and_fails_only_without_a_working_default() {
    let scratch =
        Scratch::new().config("terminal:\n  backend: local\n  timeout: 90\n  container_persistent: yes\n");
    scratch.write(
        scratch.hermes_home().join(".env"),
        "TERMINAL_TIMEOUT=30\nTERMINAL_CONTAINER_PERSISTENT=true\n",
    );
    Finished::of(scratch.program("chmod").arg("644").arg(scratch.hermes_home().join(".env"))).success();
    let report = scratch.run(["doctor"]).says(&["TERMINAL_TIMEOUT in .env", "chmod 600", "ran on local"]);
    assert!(!report.stdout.contains("PERSISTENT"));
    scratch.run(["doctor", "--backend", "docker"]).fails(1, &["FAIL", "no-engine.sock"]);
    assert_eq!(
        scratch.config("a: [").run(["doctor", "--json"]).fails(1, &["config.yaml"]).json()[0]["level"],
        "failed"
    );
}
