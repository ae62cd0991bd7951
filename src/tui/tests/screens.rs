//! Every screen, at 80×24 and wide. After a change, run with `INSTA_UPDATE=always` and read the diff.

use super::*;
use crate::failure::failure;
use crate::protocol::{Action, Approval, ApprovalKind, Decision, GrantOption, NetworkNote, Scope};
use crate::provider_api::Progress;

impl Harness {
    /// Also draws it at sizes where nothing fits, which must not panic.
    pub(super) fn snapshot(&mut self, name: &str) -> &mut Self {
        for (columns, rows) in [(0, 0), (1, 1), (59, 40), (60, 16), (61, 17)] {
            self.draw(columns, rows);
        }
        let wide = self.screen_at(120, 30);
        let screens = format!("{}\n{wide}", self.screen());
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, screens);
        });
        self
    }
}

#[test]
fn home() {
    let lost = Message::Lost(failure!(Unavailable, "It was killed."));
    Harness::starting().snapshot("first_frame").send(lost).snapshot("reconnecting");
    let mut ui = Harness::connected();
    ui.snapshot("home_empty").run("pwd", true, "/workspace\n");
    ui.run("cat notes.txt", false, "每一個沙箱 🚀\n10%\r100%\n\x1b[31mred\x1b[0m\tdone").snapshot("home");
    ui.press("?").snapshot("help");
    ui.press("esc k d").snapshot("weaker_isolation");
    ui.press("esc c").snapshot("check");
    ui.press("esc tab enter ctrl-f 沙箱").snapshot("search");
}

#[test]
fn connections() {
    let mut ui = Harness::connected();
    let run = serde_json::json!({"run_id": "r", "time": ui.now, "caller": "you", "backend": "box", "command": "npm run dev"});
    ui.event(Event::RunStarted(serde_json::from_value(run).unwrap()));
    let (fetched, refused) =
        (NetworkNote::Connected("npm.test:443".into()), NetworkNote::Refused("evil.test:80".into()));
    for note in [fetched, NetworkNote::Serving(5173, "http://localhost:5173".into()), refused] {
        ui.event(Event::Network("r".to_owned().into(), note));
    }
    let offers =
        [Scope::Host, Scope::Everywhere].map(|scope| GrantOption { scope, saves: String::new() }).into();
    let (kind, question, preview) =
        (ApprovalKind::Connect, "Connect to api.test:443?".into(), Some(Vec::new()));
    let asked = Approval {
        kind,
        question,
        preview,
        offers,
        marks: vec![],
        undo: None,
        ..approval("a", "npm run dev")
    };
    ui.snapshot("connections").ask(asked).wait(1000).snapshot("approval_connect").press("p");
    let decided = |effect: &Effect| {
        matches!(effect, Effect::Call(_, Action::Decide { decision: Decision::Always(Scope::Host), .. }))
    };
    assert!(ui.effects.iter().any(decided));
}

#[test]
fn approvals() {
    let mut ui = Harness::connected();
    ui.ask(approval("a", "rm -rf build 資料 \x1b[2J\u{202e}")).snapshot("approval_settling").wait(1000);
    ui.snapshot("approval").press("a ↓").snapshot("approval_scope");
    ui.press("esc m no").snapshot("approval_message");
    let script: String = (2..=40).map(|line| format!("\necho {line}")).collect();
    Harness::connected()
        .ask(approval("a", &format!("rm -rf x{script}")))
        .ask(approval("b", "rm -rf y"))
        .wait(1000)
        .snapshot("approval_long");
    let (question, preview) = ("Trust this host?".into(), Some(Vec::new()));
    let key = Approval {
        question,
        preview,
        marks: vec![],
        offers: vec![],
        undo: None,
        rules: vec![],
        ..approval("a", "gpu01\nSHA256:abc")
    };
    Harness::connected().ask(key).wait(1000).snapshot("approval_host_key");
}

#[test]
fn tabs() {
    let sandbox = json!({"id": "0123456789ab", "backend": "sky", "state": "running", "persistent": true, "mounts": [],
        "project": "/srv/shop", "network": true, "created": "2030-01-01T09:00:00Z", "last_used": "2030-01-01T11:55:00Z", "sessions": ["hermes", "you"],
        "cost_per_hour": 0.19, "spend": 0.57, "spend_today": 0.2});
    let entry = json!({"run_id": "r", "time": "2030-01-01T11:59:30Z", "caller": "Hermes Agent", "backend": "box",
        "project": "/srv/shop", "command": "rm -rf 資料", "status": "denied", "rules": ["recursive-delete"]});
    let grant = json!({"id": "g", "backend": "box", "scope": "program", "allows": "rm under /workspace", "created": NOON});
    let mut ui = Harness::connected();
    ui.press("2").list(Topic::Sandboxes, json!([])).snapshot("sandboxes_empty");
    ui.list(Topic::Sandboxes, json!([sandbox]))
        .spent(0.2)
        .snapshot("sandboxes")
        .press("x")
        .snapshot("remove_sandbox")
        .press("esc 3");
    ui.list(Topic::Log, json!([entry])).list(Topic::Grants, json!([grant])).snapshot("activity");
    ui.press("enter").snapshot("run_details").press("esc 4");
    let artifacts = vec![crate::tui::effect::Artifact("tools/計算.py".into())];
    ui.send(Message::Code(crate::tui::effect::Answer::Listed(Ok(artifacts)))).snapshot("code");
}

#[test]
fn forms() {
    let mut ui = Harness::connected();
    ui.press("a sky ctrl-s")
        .snapshot("add_backend")
        .press("esc j e → tab secret tab 99 ctrl-s")
        .snapshot("form");
}

#[test]
fn wizard() {
    let mut ui = Harness::connected();
    ui.press("w").snapshot("wizard_backend").press("j enter").snapshot("wizard_settings");
    ui.press("esc home enter").snapshot("wizard_host");
    ui.press("esc j enter").snapshot("wizard_access").press("ctrl-s");
    let pulling = Progress { step: "Pulling debian:12".into(), done: 20_000_000, total: Some(50_000_000) };
    ui.send(Message::Reply(Ticket::Trial(1), Ok(Reply::Progress(pulling)))).snapshot("wizard_pulling");
    ui.send(Message::Reply(Ticket::Trial(1), Err(failure!("No such image.")))).snapshot("wizard_failed");
}
