//! Hermes's own files in a sandbox: what is left out, and when credential files leave again.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::support::ssh::Server;
use crate::support::{Scratch, backends};

const LISTED: &str = "terminal: {credential_files: [token.json]}";

/// An SSH host with a home that no other test uses, and a user who has a credential file for it.
struct Host {
    scratch: Scratch,
    _server: Server,
    home: tempfile::TempDir,
}

impl Host {
    fn new() -> Self {
        let (scratch, home) = (backends::ssh().config(LISTED), tempfile::tempdir_in("/tmp").unwrap());
        fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
        let _server = Server::start(&scratch, &format!("SetEnv HOME={}", home.path().display()));
        put(&scratch, "token.json", "secret");
        Self { scratch, _server, home }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(".hermes-sandbox/hermes").join(name)
    }

    fn token(&self) -> Option<String> {
        fs::read_to_string(self.file("token.json")).ok()
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.scratch.exec(&[], &format!("cd ~/.hermes-sandbox/hermes && {script}")).success().stdout
    }

    #[track_caller]
    fn sandboxes(&self, verb: &str) {
        let rows = self.scratch.run(["sandboxes", "list", "--json"]).json();
        self.scratch.run(["sandboxes", verb, rows[0]["id"].as_str().unwrap()]).success();
    }
}

fn put(scratch: &Scratch, name: &str, text: &str) -> PathBuf {
    scratch.write(scratch.hermes_home().join(name), text)
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn credentials_leave_a_host_with_the_sandbox_and_nothing_else_does() {
    let host = Host::new();
    put(&host.scratch, "skills/a/SKILL.md", "skill");
    assert_eq!(host.run("cat token.json; echo mine >own.json"), "secret");
    host.sandboxes("rm");
    assert_eq!(host.token(), None);
    assert!(host.file("own.json").exists() && host.file("skills/a/SKILL.md").exists());

    assert_eq!(host.run("cat token.json"), "secret");
    host.sandboxes("stop");
    assert_eq!(host.token(), None);

    host.run("printf renewed >token.json");
    host.sandboxes("stop");
    assert_eq!(host.run("cat token.json"), "renewed");
    host.sandboxes("stop");
    host.scratch.config("{}");
    host.scratch.run(["sandboxes", "prune", "--all"]).success();
    assert_eq!(host.token(), None);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn credentials_stay_until_the_last_sandbox_on_a_host_goes() {
    let host = Host::new();
    host.scratch.env("TERMINAL_CONTAINER_PERSISTENT", "false");
    for session in ["one", "two"] {
        host.scratch.exec(&["--session", session], "true").success();
    }
    host.scratch.exec(&["--ephemeral"], "true").success();
    host.scratch.run(["sessions", "close", "one"]).success();
    assert_eq!(host.token().as_deref(), Some("secret"));
    host.scratch.run(["sessions", "close", "two"]).success();
    assert_eq!(host.token(), None);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn credentials_leave_when_unlisted_and_after_a_crash() {
    let host = Host::new();
    for has_crashed in [false, true] {
        host.scratch.config(LISTED);
        assert_eq!(host.run("cat token.json"), "secret");
        if has_crashed {
            host.scratch.kill_daemon();
        }
        host.scratch.config("{}");
        assert_eq!(host.run("ls"), "");
    }
    host.scratch.config(LISTED);
    for has_record in [true, false] {
        assert_eq!(host.run("cat token.json"), "secret");
        host.scratch.kill_daemon();
        let records = host.scratch.state_files().into_iter().find(|path| path.ends_with("sandboxes.json"));
        if !has_record {
            fs::remove_file(records.unwrap()).unwrap();
        }
        host.scratch.run(["sandboxes", "prune", "--all"]).success();
        assert_eq!(host.token(), None);
    }
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_file_that_was_there_first_is_neither_replaced_nor_removed() {
    let host = Host::new();
    let script = "mkdir -p ~/.hermes-sandbox/hermes; printf theirs >~/.hermes-sandbox/hermes/token.json";
    host.scratch.config("{}").exec(&[], script).success();
    host.scratch.config(LISTED).exec(&[], "true").says(&["token.json is there, and is not ours"]);
    host.sandboxes("rm");
    assert_eq!(host.token().as_deref(), Some("theirs"));

    // A list of version 1 shows that it is ours after all.
    let script = r#"echo '{"token.json":"6-1.1"}' >~/.hermes-sandbox/hermes/.hermes-sandbox-sent"#;
    host.scratch.exec(&[], script).success();
    host.sandboxes("rm");
    assert_eq!(host.token(), None);
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn what_is_left_out_is_named_once_and_the_rest_arrives() {
    let Host { scratch, .. } = &Host::new();
    let (home, elsewhere) = (scratch.hermes_home(), scratch.work());
    scratch.dotenv("PRIVATE=1\n").config(format!(
        "terminal: {{credential_files: [gone.json, .env, linked.json]}}\nskills: {{external_dirs: [~/none, {}/more]}}",
        elsewhere.display()
    ));
    scratch.write("skills/a/SKILL.md", "skill ");
    scratch.write("more/b/SKILL.md", "external ");
    put(scratch, "image_cache/old", "image ");
    symlink(elsewhere.join("skills"), home.join("skills")).unwrap();
    symlink(home.join(".env"), home.join("skills/link")).unwrap();
    symlink("token.json", home.join("linked.json")).unwrap();

    let script = "cd ~/.hermes-sandbox/hermes && ! grep -r PRIVATE . && \
                  cat skills/a/SKILL.md external_skills/0/b/SKILL.md image_cache/old linked.json";
    let causes = [
        "skills/link (a link)",
        "~/none (in skills.",
        "gone.json (in credential_files, and missing)",
        ".env (in",
    ];
    assert_eq!(scratch.exec(&[], script).says(&causes).stdout, "skill external image secret");
    put(scratch, "cache/web/new", "just written");
    let next = scratch.exec(&[], "cat ~/.hermes-sandbox/hermes/cache/web/new").success();
    assert_eq!([next.stdout, next.stderr], ["just written", ""]);
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_mounted_folder_is_never_filled() {
    let scratch = backends::docker();
    put(&scratch, "skills/a/SKILL.md", "skill");
    put(&scratch, "token.json", "secret");
    let mounted = scratch.write("mounted/own", "").with_file_name("");
    let volume = format!("{}:/root/.hermes/skills", mounted.display());
    scratch.config(format!("terminal: {{credential_files: [token.json], docker_volumes: ['{volume}']}}"));
    scratch
        .exec(&[], "cat ~/.hermes/token.json")
        .says(&["secret", "skills/a/SKILL.md (a folder or volume is mounted"]);
    assert_eq!(fs::read_dir(mounted).unwrap().count(), 1);
}
