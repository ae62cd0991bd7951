//! The MCP server. The scenarios for the official Python SDK are in `tests/agents/mcp_client.py`.

mod files;
mod finding;

use std::process::Stdio;

use serde_json::json;

use crate::support::backends::{docker, local};
use crate::support::{BINARY, Finished, Mcp, Running, Scratch, wait_for};

/// `mode` is as the SDK's `Client` takes it.
macro_rules! scenarios {
    ($module:ident, $mode:literal: $($name:ident),*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the mcp and python rigs: run tests/run"]
            fn $name() {
                super::scenario(stringify!($name), $mode);
            }
        )*}
    };
}

fn scenario(name: &str, mode: &str) {
    let scratch = Scratch::new().with_rig("mcp").with_rig("python");
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/mcp_client.py");
    Finished::of(scratch.program(scratch.variable("MCP_PYTHON")).args([client, name, BINARY, mode]))
        .success();
}

scenarios!(legacy, "legacy": tools, progress_and_cancellation, elicitation, approvals_of_code_and_files, backends);
scenarios!(auto, "auto": tools, elicitation);
scenarios!(pinned, "2026-07-28":
    tools, progress_and_cancellation, elicitation, approvals_of_code_and_files, request_state, backends);

#[test]
fn a_client_may_leave_without_a_greeting() {
    let left = Running::start(local().command(["mcp"]).stdin(Stdio::piped())).finish().success();
    assert_eq!(left.stderr, "");
}

#[test]
fn arguments_are_read_as_models_send_them() {
    let scratch = local();
    scratch.write("sub/file", "1\n2\n3\n");
    let mut mcp = Mcp::start(&scratch);
    let loose = json!({"command": "echo hi", "timeout": "30", "cwd": "", "backend": "", "session": null});
    assert_eq!(mcp.text("run_command", loose), "hi\n[exit code 0]");
    assert_eq!(
        mcp.call("run_command", json!({"command": "sleep 600", "timeout": "100ms"}))["status"],
        "timed_out"
    );
    assert_eq!(mcp.call("run_command", json!({"command": "ls", "directory": "sub"}))["output"], "file\n");
    assert_eq!(
        mcp.text("read_file", json!({"path": "sub/file", "offset": "2", "limit": 1.0, "session": 7})),
        "2\n"
    );
    assert_eq!(mcp.text("read_file", json!({"path": "sub/file", "offset": 0, "limit": 0})), "1\n2\n3\n");
    let deletion = json!({"path": "sub/file", "old_string": "\n", "new_string": "", "replace_all": "True"});
    assert!(mcp.text("edit_file", deletion).contains("3 replacements"));

    let real_ones = "`workdir`, so nothing was done. It takes: command, backend, session, cwd, timeout.";
    mcp.fails("run_command", json!({"command": "touch ran", "workdir": "sub"}), real_ones);
    mcp.fails(
        "run_command",
        json!({"command": "touch ran", "timeout": "soon"}),
        "`timeout` must be a number",
    );
    mcp.fails("run_command", json!({"command": "touch ran", "cwd": "a", "directory": "b"}), "two names");
    mcp.fails("read_file", json!({"path": "sub/file", "offset": -1}), "`offset` must be a whole number");
    mcp.fails("write_file", json!({"path": "ran"}), "needs the argument `content`");
    mcp.fails("run_code", json!({"path": "a.py", "args": []}), "no argument `args`");
    mcp.fails("run_code", json!({"path": "a.py", "input": "{\"a\": 1}"}), "There is no a.py");
    assert!(!scratch.work().join("ran").exists());
}

#[test]
fn terminal_codes_are_removed_and_a_jobs_output_comes_once() {
    let scratch = local();
    let mut mcp = Mcp::start(&scratch);
    let coloured =
        r"printf '\033[1;31mred\033(B\033[m \033]8;;file:///a\033\\link\033]8;;\a \033[2K中\033\n'";
    let ran = mcp.call("run_command", json!({"command": coloured}));
    assert_eq!(
        [&ran["text"], &ran["output"], &ran["stdout"]],
        ["red link 中\n[exit code 0]", "red link 中\n", "red link 中\n"]
    );

    // A read falls within a code, and another within a character.
    let script = r"gate() { until [ -e $1 ]; do sleep 0.05; done; }; printf 'a\033[3'; gate one; printf '1mb\344\270'; gate two; printf '\255\033[0m'";
    let job = mcp.call("start_job", json!({"command": script}))["job_id"].clone();
    for (text, gate) in [("a", "one"), ("b", "two")] {
        wait_for("its output", || {
            scratch.run(["jobs", "output", job.as_str().unwrap()]).stdout.contains(text)
        });
        assert_eq!(mcp.text("read_job", json!({"job_id": job})), format!("{text}\n[running]"));
        scratch.write(gate, "");
    }
    let mut last = mcp.call("read_job", json!({"job_id": job, "wait": 100}));
    assert_eq!(last["text"].take(), "中\n[in the project: 2 added]\n[exit code 0]");
    assert_eq!((last.to_string().matches('中').count(), &last["output"]), (1, &json!("中")));
}

#[test]
fn the_instructions_say_where_the_project_is() {
    let scratch = Scratch::undecided();
    let project = scratch.work().display().to_string();
    assert!(Mcp::start(&scratch).instructions.contains(&format!("The project is {project} ")));
    let told = |flags| Mcp::start_with(&scratch, flags).instructions;
    assert!(told(&["--backend", "local"]).contains(&format!("The project is {project} ")));
    let mounted = told(&["--backend", "docker", "--project", "."]);
    assert!(mounted.contains(&project) && mounted.contains("files at /workspace"), "{mounted}");
    scratch.env("TERMINAL_SSH_HOST", "far.invalid");
    let mirrored = told(&["--backend", "ssh", "--project", "."]);
    assert!(mirrored.contains("copy of it") && !mirrored.contains("/workspace"), "{mirrored}");
    assert!(told(&["--backend", "docker", "--no-project"]).contains("no project"));
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn host_paths_work_in_a_container() {
    let scratch = docker();
    let file = scratch.write("src/file", "old\n");
    let (folder, mut mcp) = (file.parent().unwrap(), Mcp::start_with(&scratch, &["--project", "."]));
    assert_eq!(mcp.call("run_command", json!({"command": "ls", "cwd": folder}))["output"], "file\n");
    assert_eq!(mcp.text("read_file", json!({"path": file})), "old\n");
    mcp.text("edit_file", json!({"path": file, "old_string": "old", "new_string": "new"}));
    mcp.text("write_file", json!({"path": folder.join("made"), "content": "new"}));
    assert_eq!(mcp.text("search_files", json!({"path": folder, "pattern": "new"})).lines().count(), 2);
    assert_eq!(
        [file.clone(), folder.join("made")].map(|path| std::fs::read_to_string(path).unwrap()),
        ["new\n", "new"]
    );
}

#[test]
fn the_printed_config_pins_a_chosen_backend_and_the_project() {
    let scratch = Scratch::undecided();
    scratch.run(["integrate", "mcp"]).says(&["mcp --backend jail"]);
    scratch.run(["integrate", "mcp", "--backend", "dokcer"]).fails(125, &["Did you mean `docker`?"]);
    let pinned = format!("mcp --backend docker --project {}", scratch.work().display());
    scratch.config("terminal: {backend: docker}").run(["integrate", "mcp", "--project", "."]).says(&[
        &pinned,
        "turn it off",
        "Edit and Write still change",
        "apply_patch still changes",
        "decision = \"deny\"",
    ]);
    scratch.run(["integrate", "mcp", "--no-project"]).says(&["mcp --backend docker --no-project"]);
}

#[test]
fn the_printed_config_keeps_the_variables_in_force_and_no_secret() {
    let scratch = Scratch::new().config("terminal: {backend: docker}");
    let kept =
        [("DOCKER_CONFIG", "/nowhere"), ("TERMINAL_DOCKER_NETWORK", "false"), ("no_proxy", "localhost")];
    let secret =
        [("HTTPS_PROXY", "http://me:canary@proxy.invalid"), ("TERMINAL_DOCKER_ENV", r#"{"A": "canary"}"#)];
    for (name, value) in kept.iter().chain(&secret).chain(&[("UNRELATED", "canary")]) {
        scratch.env(name, value);
    }
    let printed = scratch.run(["integrate", "mcp", "--json"]).success().json();
    for name in kept.map(|(name, _)| name).into_iter().chain(["DOCKER_HOST"]) {
        assert_eq!(printed["mcpServers"]["hermes-sandbox"]["env"][name], scratch.variable(name));
    }
    let advice =
        scratch.run(["integrate", "mcp"]).says(&["secrets: HTTPS_PROXY, TERMINAL_DOCKER_ENV."]).stdout;
    assert!(!format!("{printed}{advice}").contains("canary"));
}
