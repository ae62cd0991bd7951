//! `integrate hermes` and the alias.

use std::fs;

use serde_json::json;

use super::{Release, chat, scripted, told, with_hermes};
use crate::support::{Finished, Scratch, Terminal};
use crate::wizard::{PROVEN, SUBMIT};

on_each_release!(
    the_alias_chooses_a_backend_for_good_or_for_one_chat,
    hermes_works_on_the_project_that_it_was_linked_with
);

fn the_alias_chooses_a_backend_for_good_or_for_one_chat(release: Release) {
    let scratch = release.using("local");
    let shell = |script: &str| Finished::of(&mut scripted(&scratch, &json!([]), script));
    shell("hermes config set sandbox docker").success();
    shell("hermes --sandbox dokcer chat").fails(125, &["Did you mean `docker`?"]);
    for flags in ["", "--sandbox local"] {
        told(&scratch, chat(&scratch, &json!([["terminal", {"command": "true"}]]), flags));
    }
    let mut log = scratch.listing(&["log"]);
    log.retain(|run| run["plumbing"] == false);
    assert_eq!(log.iter().map(|run| &run["backend"]).collect::<Vec<_>>(), ["docker", "local"]);
    assert_eq!(shell("hermes config get sandbox").stdout, "docker\n");
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn the_alias_puts_our_wizard_before_hermess_own_setup() {
    let scratch = with_hermes("local");
    let terminal = Terminal::start(&scripted(&scratch, &json!([]), "hermes setup"), 120, 60);
    terminal
        .wait_until("the backends", |screen| screen.contains("Recommended") && !screen.contains("probing"));
    terminal.send("\r");
    for (step, keys) in [("Settings for jail", SUBMIT), ("What may the agent", SUBMIT), (PROVEN, "\r")] {
        terminal.wait_for_text(step);
        terminal.send(keys);
    }
    terminal.wait_for_text("Select provider");
    scratch.run(["integrate", "hermes"]).says(&["Nothing to change", "run on jail"]);
    assert!(!terminal.transcript().contains("integrate hermes`"));
}

#[test]
fn linking_is_previewed_repeatable_checked_and_undone() {
    let config = "# notes\nterminal:\n  backend: local  # for now\nplugins:\n  enabled:\n    - other\n";
    let dotenv = "SERVICE_TOKEN=canary-canary-1\nTERMINAL_ENV=local\n";
    let scratch = Scratch::new().config(config).dotenv(dotenv);
    let files =
        || ["config.yaml", ".env"].map(|name| fs::read_to_string(scratch.hermes_home().join(name)).unwrap());
    let plugin = scratch.hermes_home().join("plugins/hermes-sandbox");
    let preview = scratch.run(["integrate", "hermes", "--dry-run"]).says(&["+ TERMINAL_ENV=hermes_sandbox"]);
    assert!(files() == [config, dotenv] && !plugin.exists() && !preview.stdout.contains("canary"));

    scratch.run(["integrate", "hermes"]).success();
    scratch.run(["integrate", "hermes"]).says(&["Nothing to change"]);
    scratch.run(["doctor"]).says(&["Hermes's commands run on local"]);
    fs::remove_file(plugin.join("calls.py")).unwrap();
    scratch.run(["doctor"]).says(&["The plugin is missing"]);
    scratch.run(["integrate", "hermes"]).success();
    scratch.run(["integrate", "hermes", "--remove"]).success();
    assert_eq!((files(), plugin.exists()), ([config, dotenv].map(String::from), false));
}

fn hermes_works_on_the_project_that_it_was_linked_with(release: Release) {
    let scratch = release.using("docker");
    let project = scratch.root().join("shop");
    scratch.write(project.join("note"), "in the shop");
    scratch.run(["integrate", "hermes", "--project", "../shop"]).success();
    let steps = json!([["terminal", {"command": "cat note"}]]);
    // The alias links again, with no --project.
    for flags in ["", "--sandbox local"] {
        assert_eq!(told(&scratch, chat(&scratch, &steps, flags))[0]["output"], "in the shop");
    }
    assert!(scratch.listing(&["sessions"]).is_empty());

    scratch.run(["config", "set", "hermes_sandbox.project", project.to_str().unwrap()]).success();
    scratch.run(["integrate", "hermes", "--no-project"]).success();
    assert_eq!(told(&scratch, chat(&scratch, &steps, ""))[0]["exit_code"], 1);
}

#[test]
fn every_flag_is_applied_or_named() {
    let scratch = Scratch::new().config("terminal:\n  backend: local\n");
    let integrate = |words: &str| scratch.run(["integrate"].into_iter().chain(words.split(' ')));
    let project = scratch.write("shop/a", "").parent().unwrap().display().to_string();
    let pinned = format!("run on local, in {project}");
    integrate("hermes --project absent").fails(125, &["absent is not a folder"]);
    integrate("hermes --project shop --backend daytona --dry-run").says(&[&project]);
    integrate("hermes --project shop --dry-run").says(&[&format!("run in {project}")]);
    integrate("hermes --project shop").says(&[&pinned]);
    integrate("hermes").says(&["Nothing to change", &pinned]);
    fs::remove_dir_all(&project).unwrap();
    scratch.run(["doctor"]).says(&["is gone"]);
    integrate("hermes --no-project").says(&["run on local, with no project"]);
    integrate("hermes --unpin").says(&["run on local, from its next start"]);
    for words in ["hermes --remove --dry-run --backend local", "alias --project ."] {
        integrate(words).says(&["means nothing"]);
    }
    assert!(integrate("mcp vscode --json").success().json()["servers"].is_object());
}

#[test]
fn doctor_names_the_isolation_that_keeps_the_plugin_out() {
    let scratch = Scratch::new().config("terminal:\n  backend: local\nplugins:\n  isolation: host\n");
    scratch.run(["integrate", "hermes"]).says(&["plugins.isolation in_process"]);
    scratch.run(["doctor"]).says(&["plugins.isolation: host"]);
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn hermess_own_status_says_what_is_wrong_with_the_link() {
    let scratch = Release::Newer.linked_to("local");
    let status = || Finished::of(&mut scripted(&scratch, &json!([]), "hermes status --full"));
    status().says(&["hermes-sandbox doctor` tries a command"]);
    fs::write(
        scratch.hermes_home().join("plugins/hermes-sandbox/plugin.yaml"),
        "name: hermes-sandbox\nkind: backend\n",
    )
    .unwrap();
    status().says(&["from another release"]);
}

#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn hermes_works_on_a_mirror() {
    let scratch = Release::Packaged.using("docker");
    crate::support::backends::put_docker_behind_ssh(&scratch);
    scratch.write("note", "in the shop\n");
    scratch.run(["integrate", "hermes", "--project", "."]).success();
    let steps = json!([
        ["terminal", {"command": "cp note copy; pwd"}],
        ["write_file", {"path": "new", "content": "written"}],
        ["patch", {"path": "note", "old_string": "in", "new_string": "at"}],
    ]);
    assert_eq!(told(&scratch, chat(&scratch, &steps, ""))[0]["output"], "/root/projects/work");
    assert_eq!(scratch.texts(), "copy=in the shop new=written note=at the shop");
    assert_eq!(scratch.listing(&["changes"]).len(), 3);
}
