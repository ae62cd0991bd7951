//! Commands and values as people type them.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use crate::support::backends::local;
use crate::support::{Approver, BINARY, Finished, Running, Scratch, wait_for};

const TWO_BACKENDS: &str = "hermes_sandbox: {backends: {twin: {backend: local}}}";

fn run(scratch: &Scratch, words: &str) -> Finished {
    scratch.run(words.split(' '))
}

fn column(scratch: &Scratch, words: &str, field: &str) -> Vec<Value> {
    let rows = run(scratch, &format!("{words} --json")).success().json();
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_program_needs_no_dashes_and_keeps_its_own_flags() {
    let scratch = local();
    scratch.write("seen", "");
    run(&scratch, "exec ls -l").says(&["-rw", "seen"]);
    let words = "-i --json --backend other -c -- --help";
    for start in ["exec --session w", "exec --"] {
        let ran = run(&scratch, &format!("{start} printf %s, {words}")).success();
        assert_eq!(ran.stdout, words.replace(' ', ",") + ",");
    }
    run(&scratch, "exec --timeuot 5 ls").fails(125, &["--timeout"]);
    scratch.run(["exec", "ls | wc"]).fails(127, &["-c"]);
}

#[test]
fn a_time_limit_may_have_units() {
    let scratch = local();
    run(&scratch, "exec --timeout 1h30m true").success();
    run(&scratch, "exec --timeout 200ms sleep 600").fails(124, &["200 ms"]);
    run(&scratch, "exec --timeout soon true").fails(125, &["such as 5m"]);
    scratch.run_with_input(["code", "write", "Code/a.py", "--confirm"], "print(1)").success();
    run(&scratch, "code run Code/a.py --mode preview --timeout 2m --json").says(&["120000"]);
    scratch.config("terminal: {timeout: 1s}").exec(&[], "sleep 600").fails(124, &["1 s"]);
}

#[test]
fn settings_take_units_and_are_saved_as_plain_numbers() {
    let scratch = local();
    for (key, typed, plain) in [
        ("timeout", "5m", 300),
        ("lifetime_seconds", "1.5 hours", 5400),
        ("lifetime_seconds", "2D", 172_800),
        ("container_memory", "1g", 1024),
        ("container_memory", "512m", 512),
        ("container_memory", "1k", 1),
        ("container_disk", "1.5 GiB", 1536),
    ] {
        let path = format!("terminal.{key}");
        scratch.config(format!("terminal:\n  {key}: {typed}\n"));
        assert_eq!(scratch.run(["config", "get", &path]).success().stdout, format!("{plain}\n"));
        scratch.run(["config", "set", &path, typed]).success();
        let saved = fs::read_to_string(scratch.hermes_home().join("config.yaml")).unwrap();
        assert_eq!(saved, format!("terminal:\n  {key}: {plain}\n"));
    }
    for typed in ["timeout 1g", "timeout 500ms", "timeout -5m", "container_memory 5h", "container_memory -1k"]
    {
        run(&scratch, &format!("config set terminal.{typed}")).fails(125, &["such as"]);
    }
    scratch.config("terminal: {container_memory: 2g}");
    run(&scratch, "doctor").says(&["config set terminal.container_memory 2048"]);
}

#[test]
fn input_without_the_flag_gets_a_hint_and_stays_unread() {
    let scratch = local();
    scratch.write("lines", "one\ntwo\n");
    let in_shell = |script| Finished::of(scratch.program("sh").args(["-c", script, BINARY])).success();
    let from_file = in_shell(r#"{ "$0" exec cat; cat; } <lines"#).says(&["Add -i"]);
    assert_eq!(from_file.stdout, "one\ntwo\n");
    // `read` shows that the pipe has been written to.
    let from_pipe = in_shell(r#"cat lines | { read -r first; "$0" exec cat; cat; }"#).says(&["Add -i"]);
    assert_eq!(from_pipe.stdout, "two\n");
    for quiet in
        [r#""$0" exec -i true <lines"#, r#""$0" exec cat"#, r#"{ read -r _; "$0" exec cat; } <lines"#]
    {
        assert_eq!(in_shell(quiet).stderr, "", "{quiet}");
    }
    let mut idle = Running::start(scratch.command(["exec", "cat"]).stdin(Stdio::piped()));
    wait_for("the run to end while its pipe is open", || !idle.is_running());
    assert_eq!(idle.finish().success().stderr, "");
}

#[test]
fn closing_a_session_means_the_default_backends() {
    let scratch = local().config(TWO_BACKENDS);
    run(&scratch, "exec --session w true").success();
    run(&scratch, "exec --session w --backend twin true").success();
    assert_eq!(run(&scratch, "sessions close w --json").success().json()["closed"], "w");
    assert_eq!(column(&scratch, "sessions list", "backend"), ["twin"]);
}

#[test]
fn sessions_and_jobs_name_their_project_and_can_be_narrowed() {
    let scratch = local().config(TWO_BACKENDS);
    for (project, backend) in [("shop", "local"), ("blog", "twin")] {
        scratch.write(format!("{project}/file"), "");
        scratch
            .exec(&["--session", "w", "--project", project, "--backend", backend], "sleep 600 &")
            .success();
    }
    for listing in ["sessions list", "jobs list"] {
        run(&scratch, listing).says(&["PROJECT", "work/shop", "work/blog"]);
        assert_eq!(column(&scratch, &format!("{listing} --project shop"), "backend"), ["local"]);
        assert_eq!(column(&scratch, &format!("--backend twin {listing}"), "backend"), ["twin"]);
        assert_eq!(column(&scratch, &format!("{listing} --no-project"), "backend").len(), 0);
    }
}

#[test]
fn a_global_flag_has_one_value() {
    let scratch = local().config(TWO_BACKENDS);
    run(&scratch, "--backend twin exec --backend twin true").success();
    for (words, named) in [
        ("--backend twin exec --backend local touch ran", "Give it once"),
        ("--sandbox twin exec --backend=local touch ran", "Give it once"),
        ("sessions --backend twin list --backend local", "Give it once"),
        ("--project . exec --project .. touch ran", "Give it once"),
        ("--project . exec --no-project touch ran", "--no-project"),
        ("--no-project exec --project . touch ran", "--no-project"),
    ] {
        run(&scratch, words).fails(125, &[named]);
    }
    assert!(!scratch.work().join("ran").exists());
}

#[test]
fn a_global_flag_that_would_do_nothing_is_named() {
    let scratch = local();
    for words in [
        "daemon stop --backend=local",
        "jobs kill 1 --backend=local",
        "plugins list --no-project",
        "make doctor --project=.",
        "code list --backend=local",
        "code run Code/a.py --hosted --backend=local",
        "backends --project=.",
        "backends test local --backend=other",
        "config show --project=.",
        "completions bash --backend=local",
        "man --no-project",
    ] {
        let flag = words.rsplit(' ').next().unwrap().split('=').next().unwrap();
        assert!(run(&scratch, words).stderr.contains(&format!("{flag} means nothing")), "{words}");
    }
    run(&scratch, "--backend=local daemon stop").success();
}

#[test]
fn typed_secrets_reach_neither_the_log_nor_an_approver() {
    let scratch = local();
    scratch.write("data/file", "");
    let script = "export MY_API_TOKEN=hush1; PGPASSWORD='hush2 x' true https://me:hush3@x --password=hush4; \
                  TOKEN=$(rm -rf data)";
    let approver = Approver::attach(&scratch);
    let waiting = scratch.spawn(["exec", "-c", script]);
    let approval = approver.approve();
    waiting.finish().success();
    let (shown, span) = (approval["command"].as_str().unwrap(), &approval["marks"][0]["span"]);
    let marked = &shown[span["start"].as_u64().unwrap() as usize..span["end"].as_u64().unwrap() as usize];
    assert_eq!(marked, "rm -rf data");
    assert!(!approval.to_string().contains("hush"), "{approval}");

    scratch.exec(&[], ": -H 'Authorization: Bearer hush5' &").success();
    run(&scratch, "log --json").says(&["MY_API_TOKEN=********", "$(rm -rf data)", "Bearer ********"]);
    for file in scratch.state_files().iter().filter(|file| file.is_file()) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("hush"), "{file:?}");
    }
}

#[test]
fn a_command_that_uses_a_withheld_variable_is_told_why_it_is_empty() {
    let scratch = local().dotenv("DATABASE_URL=from-the-file\n").env("OPENAI_API_KEY", "a-models-key");
    let script = r#"echo "$DATABASE_URL,${OPENAI_API_KEY}""#;
    let causes = ["$DATABASE_URL is kept from runs until", "$OPENAI_API_KEY is kept from runs, as"];
    assert_eq!(scratch.exec(&[], script).says(&causes).stdout, ",\n");
    for (flags, script) in [
        (&[][..], "DATABASE_URL=own; echo $DATABASE_URL $UNSET_TOKEN $HOME"),
        (&["--env", "DATABASE_URL=own"], "echo $DATABASE_URL"),
        (&["--session", "w"], "export DATABASE_URL=own"),
        (&["--session", "w"], "echo $DATABASE_URL"),
    ] {
        assert_eq!(scratch.exec(flags, script).success().stderr, "", "{script}");
    }
}
