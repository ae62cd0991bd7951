//! Hermes's real messaging gateway, on a stand-in for the service.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Release, add_plugin, assert_mentions, scripted, shown_runs, without_network};
use crate::support::{Approver, Finished, Running, Scratch, wait_for_some};

on_each_release!(
    a_chat_approves_once_it_is_listed,
    a_question_leaves_the_chat_when_another_answers,
    each_chat_has_its_own_session,
    files_pass_both_ways,
    the_hosts_files_do_not_leave_around_the_guard,
    a_chat_approves_only_what_it_sees_and_a_new_chat_starts_afresh,
);

const QUESTION: &str = "/approve";

struct Gateway {
    hermes: Option<Running>,
    scratch: Scratch,
    folder: PathBuf,
    sent: Cell<usize>,
    read: Cell<usize>,
}

impl Gateway {
    fn start(scratch: &Scratch, steps: &Value) -> Self {
        let folder = scratch.root().join("chat");
        fs::create_dir_all(folder.join("in")).unwrap();
        scratch.env("CHAT_FOLDER", &folder).env("GATEWAY_ALLOW_ALL_USERS", "true");
        add_plugin(scratch, "chat_platform");
        scratch.run(["config", "set", "platforms.standin.enabled", "true"]).success();
        scratch.run(["config", "set", "platform_toolsets.standin", r#"["terminal", "file"]"#]).success();
        scratch.run(["config", "set", "display.tool_progress", "off"]).success();
        let hermes = Some(Running::start(&mut scripted(scratch, steps, "hermes gateway run")));
        Self { hermes, scratch: scratch.clone(), folder, sent: Cell::new(0), read: Cell::new(0) }
    }

    fn send(&self, chat: &str, text: &str, document: Option<&str>) {
        let message = json!({"chat": chat, "text": text, "document": document});
        let draft = self.scratch.write(self.folder.join("draft"), message.to_string());
        let number = self.sent.replace(self.sent.get() + 1);
        fs::rename(draft, self.folder.join(format!("in/{number}.json"))).unwrap();
    }

    fn posts(&self) -> Vec<Value> {
        let posted = fs::read_to_string(self.folder.join("out.jsonl")).unwrap_or_default();
        posted.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The next post to `chat` that holds `needle`.
    #[track_caller]
    fn hear(&self, chat: &str, needle: &str) -> Value {
        let is_it = |post: &Value| post["chat"] == chat && post["text"].as_str().unwrap().contains(needle);
        let found =
            || self.posts().into_iter().enumerate().skip(self.read.get()).find(|(_, post)| is_it(post));
        let (index, post) = wait_for_some(&format!("{needle:?} in {chat}'s chat"), found);
        self.read.set(index + 1);
        post
    }

    #[track_caller]
    fn say(&self, chat: &str, text: &str, awaited: &str) -> Value {
        self.send(chat, text, None);
        self.hear(chat, awaited)
    }

    /// Stops the gateway, and gives what the model was told of each tool call.
    fn stop(mut self) -> Vec<Value> {
        fs::remove_dir_all(self.folder.join("in")).unwrap();
        self.hermes.take().unwrap().finish();
        serde_json::from_slice(&fs::read(self.scratch.root().join("results.json")).unwrap()).unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if let Some(hermes) = &self.hermes {
            eprintln!("{hermes}\nposts: {}", json!(self.posts()));
            let _ = fs::remove_dir_all(self.folder.join("in"));
        }
    }
}

fn list_the_chat(scratch: &Scratch) {
    scratch.run(["config", "set", "hermes_sandbox.approving_chats", "slack,standin"]).success();
}

fn a_chat_approves_once_it_is_listed(release: Release) {
    let scratch = release.linked_to("local");
    scratch.write("build/a", "");
    let delete = json!(["terminal", {"command": "rm -rf build"}]);
    let padded =
        |length| json!(["terminal", {"command": format!("echo {}; rm -rf build # end", "a".repeat(length))}]);
    let steps = json!([
        delete,
        ["say", "First turn."],
        padded(900),
        padded(300),
        delete,
        ["say", "Second turn."],
        delete,
        ["say", "Third turn."],
    ]);
    let gateway = Gateway::start(&scratch, &steps);
    gateway.say("ann", "go", "First turn.");
    assert!(gateway.posts().iter().all(|post| !post.to_string().contains(QUESTION)));

    list_the_chat(&scratch);
    assert_mentions(&gateway.say("ann", "go", QUESTION), &["rm -rf build # end", "Asked by Hermes Agent"]);
    gateway.say("bob", "/approve", "pending");
    gateway.say("ann", "/deny keep it", "```\nrm -rf build\n```");
    assert!(scratch.work().join("build").exists());
    gateway.say("ann", "/approve session", "Second turn.");
    assert!(!scratch.work().join("build").exists());
    // What one chat allowed for its session, another is asked about.
    gateway.say("bob", "go", QUESTION);
    gateway.say("bob", "/approve", "Third turn.");

    let told = gateway.stop();
    assert_mentions(&told[0], &["adds `standin` to hermes_sandbox.approving_chats", "\"exit_code\":126"]);
    assert_mentions(&told[1], &["more than 800 characters", "\"exit_code\":126"]);
    assert_mentions(&told[2], &["The person refused it: keep it"]);
    let approved: Vec<_> = shown_runs(&scratch).iter().map(|run| run["approved"].clone()).collect();
    assert_eq!(approved[3..], ["session", "once"]);
}

fn a_question_leaves_the_chat_when_another_answers(release: Release) {
    let scratch = release.linked_to("local");
    list_the_chat(&scratch);
    let approver = Approver::attach(&scratch);
    scratch.write("first/a", "");
    scratch.write("second/a", "");
    let steps =
        json!([["terminal", {"command": "rm -rf first"}], ["terminal", {"command": "rm -rf second"}]]);
    let gateway = Gateway::start(&scratch, &steps);
    gateway.say("ann", "go", "rm -rf first");
    approver.deny();
    gateway.hear("ann", "rm -rf second");
    // Hermes gives an answer to the oldest question that is still waiting.
    gateway.say("ann", "/approve", "The script has ended.");
    gateway.stop();
    assert!(scratch.work().join("first").exists() && !scratch.work().join("second").exists());
}

fn each_chat_has_its_own_session(release: Release) {
    let scratch = release.linked_to("docker");
    scratch.run(["config", "set", "terminal.container_persistent", "false"]).success();
    let look = json!(["terminal", {"command": "echo $PWD ${WHO-nobody} $(cat /tmp/note 2>/dev/null)"}]);
    let steps = json!([
        ["terminal", {"command": "cd /usr; export WHO=ann; echo hers >/tmp/note"}], ["say", "Done."],
        look,
        ["write_file", {"path": "/tmp/note", "content": "his"}],
        ["terminal", {"command": "cat /tmp/note; exit 4", "background": true}],
        ["process", {"action": "wait", "session_id": "{session_id}", "timeout": 100}], ["say", "Done."],
        look, ["say", "Done."],
    ]);
    let gateway = Gateway::start(&scratch, &steps);
    for chat in ["ann", "bob", "ann"] {
        gateway.say(chat, "go", "Done.");
    }
    let sessions = scratch.listing(&["sessions"]);
    assert!(
        sessions.len() == 2 && sessions.iter().all(|row| row["name"].to_string().contains("-standin-")),
        "{sessions:?}"
    );
    let told = gateway.stop();
    assert_eq!([&told[1]["output"], &told[5]["output"]], ["/workspace nobody", "/usr ann hers"]);
    assert_mentions(&told[4], &["his", "\"exit_code\":4"]);
    assert!(scratch.listing(&["sessions"]).is_empty() && scratch.listing(&["sandboxes"]).is_empty());
}

fn a_chat_approves_only_what_it_sees_and_a_new_chat_starts_afresh(release: Release) {
    let scratch = release.linked_to("local");
    list_the_chat(&scratch);
    scratch.run(["config", "set", "approvals.destructive_slash_confirm", "false"]).success();
    let hidden =
        "rm -rf a; echo '-----BEGIN PRIVATE KEY-----'; touch unseen; echo '-----END PRIVATE KEY-----'";
    let delete = json!(["terminal", {"command": "rm -rf build"}]);
    let steps = json!([["terminal", {"command": hidden}], delete, ["say", "First turn."], delete, ["say", "Second turn."]]);
    let gateway = Gateway::start(&scratch, &steps);
    assert_mentions(&gateway.say("ann", "go", QUESTION), &["rm -rf build"]);
    gateway.say("ann", "/approve session", "First turn.");
    gateway.say("ann", "/new", "ession");
    assert!(scratch.listing(&["sessions"]).is_empty());
    gateway.say("ann", "go", QUESTION);
    gateway.say("ann", "/deny", "Second turn.");
    gateway.stop();
    assert!(!scratch.work().join("unseen").exists());
}

fn the_hosts_files_do_not_leave_around_the_guard(release: Release) {
    for (backend, is_sent) in [("docker", false), ("local", true)] {
        let scratch = release.linked_to(backend);
        let secret = scratch.write(scratch.home().join(".git-credentials"), "secret");
        let [named, bare] = ["named.pdf", "bare.pdf"].map(|name| scratch.write(name, "A"));
        let reply =
            format!("Here: {}\nMEDIA:{}\nMEDIA:{}", bare.display(), secret.display(), named.display());
        let gateway = Gateway::start(
            &scratch,
            &json!([["read_file", {"path": "absent"}], ["say", reply], ["say", "Next."]]),
        );
        gateway.say("ann", "go", "Here");
        if is_sent {
            gateway.hear("ann", "bare.pdf: 41");
        }
        gateway.say("ann", "go", "Next.");
        let posts = json!(gateway.posts()).to_string();
        assert_eq!(
            ["named.pdf: 41", "bare.pdf: 41", "736563726574"].map(|it| posts.contains(it)),
            [is_sent, is_sent, false]
        );
        gateway.stop();
    }
}

/// `folder` is made in the sandbox.
fn passes_files_on(scratch: &Scratch, folder: &str) {
    let make = format!(
        "mkdir -p {folder} ~/.config; cd {folder}; cat {{path}}; printf '\\377\\0made' >'my report.pdf'; \
         printf 'all:' >Makefile; echo canary >~/.config/canary; ln -s ~/.config/canary link.pdf"
    );
    let reply =
        format!("Here.\nMEDIA:{folder}/my report.pdf\nMEDIA:{folder}/link.pdf\nMEDIA:{folder}/Makefile");
    let gateway = Gateway::start(scratch, &json!([["terminal", {"command": make}], ["say", reply]]));
    gateway.send("ann", "Read this.", Some("from the chat"));
    assert_mentions(&gateway.hear("ann", "Here."), &["link.pdf was not sent", "credential folders"]);
    gateway.hear("ann", "my_report.pdf: ff006d616465");
    gateway.hear("ann", "Makefile: 616c6c3a");
    assert!(gateway.posts().iter().all(|post| !post.to_string().contains("link.pdf: ")));
    assert_eq!(gateway.stop()[0]["output"], "from the chat");
    assert_eq!(shown_runs(scratch)[1]["command"], format!("read {folder}/my report.pdf"));
}

fn files_pass_both_ways(release: Release) {
    let scratch = release.linked_to("docker");
    scratch.write("my report.pdf", "the host's");
    scratch.write("link.pdf", "the host's");
    passes_files_on(&scratch, scratch.work().to_str().unwrap());
}

#[test]
#[ignore = "needs the hermes, docker and ssh rigs: run tests/run"]
fn files_pass_both_ways_over_ssh() {
    let scratch = crate::support::ssh::ready(&Release::Newer.linked_to("ssh"));
    // This starts the daemon outside Hermes's namespace, where it can reach the rig.
    let _approver = Approver::attach(&scratch);
    passes_files_on(&scratch, &format!("{}-out", scratch.root().display()));
}

/// As its vision tool and `send_message` do, outside any reply.
#[test]
#[ignore = "needs the hermes and docker rigs: run tests/run"]
fn hermess_own_lookups_find_a_sandboxs_files() {
    let scratch = Release::Newer.linked_to("docker");
    let picture = scratch.write(scratch.hermes_home().join("cache/images/a.png"), "picture");
    let script = "import json, os, sys\n\
        from hermes_cli import env_loader; env_loader.load_hermes_dotenv()\n\
        import model_tools\n\
        from gateway.media_fetch import fetch_remote_media\n\
        from tools import credential_files as files\n\
        told = files.to_agent_visible_cache_path(sys.argv[1])\n\
        model_tools.handle_function_call('terminal', {'command': f'tr a-z A-Z <{told} >~/b.txt'})\n\
        fetched = open(fetch_remote_media('~/b.txt')).read()\n\
        print(json.dumps([told, files.from_agent_visible_cache_path(os.path.expanduser(told)), fetched]))";
    let python = [&scratch.variable("HERMES_PYTHON"), "-c", script, picture.to_str().unwrap()];
    let found = Finished::of(without_network(&scratch).args(python)).success().json();
    assert_eq!(found, json!(["~/.hermes/cache/images/a.png", picture, "PICTURE"]));
}
