//! What an agent learns of changes, and what it may undo.

use serde_json::json;

use crate::support::backends::local;
use crate::support::{BINARY, Finished, Mcp};

#[test]
fn a_model_learns_what_it_did_and_undoes_only_its_own_runs() {
    let scratch = local();
    scratch.by_hand("echo mine > notes; echo 'rm notes' > clean.sh");
    let mut mcp = Mcp::start(&scratch);
    assert_eq!(mcp.call("write_file", json!({"path": "new", "content": "1"}))["changes"]["added"], 1);
    let run = mcp.call("run_command", json!({"command": "sh clean.sh"}));
    assert_eq!(run["changes"]["deleted"], 1);
    let text = run["text"].as_str().unwrap();
    assert!(
        text.contains("in the project: 1 deleted") && text.contains("call undo_change with the id"),
        "{text}"
    );
    let others = scratch.change("echo 1 > others");
    scratch.write("own", "1");

    let listing = mcp.text("list_changes", json!({}));
    assert!(
        ["by the user", "A others", "D notes", "A new"].iter().all(|it| listing.contains(it)),
        "{listing}"
    );
    for foreign in [others, scratch.listing(&["changes"])[0]["id"].as_str().unwrap().into()] {
        mcp.fails("undo_change", json!({"id": foreign}), "only its own runs");
    }
    Mcp::start(&scratch).fails("undo_change", json!({"id": run["run_id"]}), "only its own runs");
    assert!(mcp.text("undo_change", json!({})).contains("restore  notes"));

    let first = scratch.listing(&["changes"]).pop().unwrap()["id"].clone();
    scratch.write("new", "edited");
    mcp.fails("undo_change", json!({"id": first, "and_later": true}), "new: it has been edited since");
    assert_eq!(scratch.texts(), "clean.sh=rm notes new=edited notes=mine others=1 own=1");
}

#[test]
fn only_the_person_is_shown_secrets_in_a_diff() {
    let scratch = local().dotenv("SERVICE_TOKEN=known-secret-value\n");
    let run = scratch
        .change("echo KEY=hidden-1 > .env; echo hidden-2 > tls.key; echo plain known-secret-value > config");
    scratch.run(["diff"]).says(&["hidden-1", "hidden-2", "known-secret-value"]);
    let as_tool = Mcp::start(&scratch).text("list_changes", json!({"id": run}));
    let at_a_shell = Finished::of(scratch.command(["diff"]).env("CLAUDECODE", "1")).success().stdout;
    let inside_a_run = scratch.exec(&[], &format!("{BINARY} diff")).success().stdout;
    for diff in [as_tool, at_a_shell, inside_a_run] {
        assert!(diff.contains("+plain ********") && diff.contains("# .env: it may hold secrets"), "{diff}");
        assert!(!diff.contains("hidden-"), "{diff}");
    }
}

#[test]
fn an_agent_at_a_shell_cannot_undo_the_persons_runs_or_forget() {
    let scratch = local();
    let run = scratch.change("touch persons");
    let as_agent = |args: &[&str]| Finished::of(scratch.command(args).env("CLAUDECODE", "1"));
    as_agent(&["undo", "--yes", &run]).fails(125, &["only its own runs"]);
    as_agent(&["changes", "forget", "."]).fails(125, &["Only the user"]);
    scratch.exec(&[], &format!("{BINARY} undo --yes")).fails(125, &["A run cannot undo"]);
    as_agent(&["exec", "touch", "agents"]).success();
    as_agent(&["exec", "--session", "other", "touch", "anothers"]).success();
    as_agent(&["undo", "--yes", "--since", &run]).success();
    assert_eq!(scratch.texts(), "anothers= persons=");
}

#[test]
fn a_command_that_would_delete_the_record_is_blocked() {
    let scratch = local();
    scratch.change("touch file");
    let command = format!("rm -rf {}/changes", scratch.state_folder().display());
    assert_eq!(scratch.run(["check", "--json", &command]).json()["verdict"], "block");
}
