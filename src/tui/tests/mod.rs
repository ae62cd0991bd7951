//! The state and the drawing, with no terminal, daemon or clock.

mod behaviour;
mod changes;
mod screens;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use jiff::{SignedDuration, Timestamp};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::App;
use super::effect::{Effect, Message, Ticket, Topic};
use crate::config::{Config, Field, FieldKind};
use crate::protocol::{Approval, Caller, Event, Outcome, Reply, Status, Target};
use crate::provider_api::Stream;

const NOON: &str = "2030-01-01T12:00:00Z";

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

struct Harness {
    app: App,
    now: Timestamp,
    effects: Vec<Effect>,
}

impl Harness {
    fn starting() -> Self {
        Self {
            app: App::new(Caller::default(), Target::default()),
            now: NOON.parse().unwrap(),
            effects: Vec::new(),
        }
    }

    fn connected() -> Self {
        let fields = [
            Field::new(
                "region",
                "Region",
                FieldKind::Choice(vec!["eu".into(), "us".into()]),
                "Where it runs.",
            )
            .default_to("eu"),
            Field::new("SKY_TOKEN", "Token", FieldKind::Secret, "From your account's page.").required(),
            Field::new("cores", "Cores", FieldKind::Integer { least: 1, most: 8 }, "How many.")
                .default_to("2"),
        ];
        let row = |name: &str, state: &str, isolation: &str, mut provider: Value| {
            (provider["name"], provider["cost"], provider["best_for"]) =
                (json!(name), json!("free"), json!("examples"));
            json!({"name": name, "state": state, "detail": "as probed", "default": name == "box", "isolation": isolation,
                "network": if name == "box" { "ask" } else { "unfiltered" },
                "latency_ms": 6.0, "latency_measured": state == "ready", "persistence": "until removed",
                "provider": provider, "checks": []})
        };
        let container = json!({"is_container": true, "recommendation": 9, "skip_container_guards": true, "abilities": {"project": true}});
        let rows = json!([
            row("host", "ready", "none", json!({})),
            row("box", "ready", "container", container),
            row(
                "sky",
                "needs_setup",
                "cloud sandbox",
                json!({"is_remote": true, "fields": fields, "aliases": ["cloud"]})
            ),
        ]);
        let mut ui = Self::starting();
        ui.event(Event::CaughtUp).send(Message::Config(Config::load(tempfile::tempdir().unwrap().path())));
        ui.list(Topic::Backends, rows).list(Topic::Sessions, json!([])).app.backends.select("box");
        ui
    }

    /// Draws after each message, as the runtime does.
    fn send(&mut self, message: Message) -> &mut Self {
        self.effects.extend(self.app.update(message, self.now));
        self.draw(80, 24);
        self
    }

    fn event(&mut self, event: Event) -> &mut Self {
        self.send(Message::Event(event))
    }

    fn list(&mut self, topic: Topic, rows: Value) -> &mut Self {
        self.send(Message::Reply(Ticket::Listing(topic), Ok(Reply::Done(rows))))
    }

    fn spent(&mut self, dollars: f64) -> &mut Self {
        let status = json!({"pid": 1, "release": "1", "protocol": 1, "socket": "socket", "started": NOON, "runs": 0,
            "sessions": 0, "sandboxes": 0, "approvers": 1, "spend_today": dollars});
        self.list(Topic::Spend, status)
    }

    fn wait(&mut self, milliseconds: i64) -> &mut Self {
        self.now += SignedDuration::from_millis(milliseconds);
        self.send(Message::Tick)
    }

    /// Keys as the table spells them, between spaces. Any other word is typed.
    fn press(&mut self, keys: &str) -> &mut Self {
        for word in keys.split(' ') {
            let (letters, modifiers) = word
                .strip_prefix("ctrl-")
                .map_or((word, KeyModifiers::NONE), |it| (it, KeyModifiers::CONTROL));
            let named =
                super::keys::NAMED.iter().find(|(name, _)| *name == word).map(|(_, code)| vec![*code]);
            for code in named.unwrap_or_else(|| letters.chars().map(KeyCode::Char).collect()) {
                self.send(Message::Input(Input::Key(KeyEvent::new(code, modifiers))));
            }
        }
        self
    }

    fn start(&mut self, command: &str, plumbing: bool) -> &mut Self {
        let info = json!({"run_id": "r", "time": NOON, "caller": "Hermes Agent", "backend": "box", "session": "hermes",
            "project": "/srv/shop", "command": command, "plumbing": plumbing});
        self.event(Event::RunStarted(from(info)))
    }

    fn output(&mut self, text: &str) -> &mut Self {
        let run = "r".to_owned().into();
        self.event(Event::RunOutput { run, stream: Stream::Stdout, text: text.into(), skipped: 0 })
    }

    fn run(&mut self, command: &str, plumbing: bool, output: &str) -> &mut Self {
        let outcome = Box::new(Outcome { duration_ms: 12, ..Outcome::new(Status::Exited, None) });
        self.start(command, plumbing).output(output).event(Event::RunEnded("r".to_owned().into(), outcome))
    }

    fn ask(&mut self, approval: Approval) -> &mut Self {
        self.event(Event::Asking(Box::new(approval)))
    }

    fn draw(&mut self, columns: u16, rows: u16) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, columns, rows));
        self.app.set_width(columns);
        self.app.drawn = super::draw::draw(&self.app, &mut buffer);
        buffer
    }

    fn screen_at(&mut self, columns: u16, rows: u16) -> String {
        let text = |row: &[ratatui::buffer::Cell]| {
            let mut text = String::new();
            for (column, cell) in row.iter().enumerate() {
                text.push_str(if text.width() <= column { cell.symbol() } else { "" });
            }
            text.trim_end().to_owned() + "\n"
        };
        self.draw(columns, rows).content.chunks(columns.into()).map(text).collect()
    }

    fn screen(&mut self) -> String {
        self.screen_at(80, 24)
    }
}

fn approval(id: &str, command: &str) -> Approval {
    from(
        json!({"id": id, "question": "Approve this command?", "command": command, "rules": ["recursive-delete"],
        "marks": [{"span": {"start": 0, "end": 6}, "rule": "recursive-delete", "reason": "Deletes whole folders.",
            "alternative": "Move them aside first."}],
        "caller": "Hermes Agent", "backend": "box", "project": "/srv/shop", "session": "hermes", "cwd": "/workspace",
        "expires_at": "2030-01-01T12:00:53Z",
        "preview": [["build", "1,204 files, 38 MB"], ["資料", "12 files, 2.1 GB, on your host, not in git"]],
        "undo": {"is_whole": true, "sentence": "This can be undone: all that it would destroy is stored."},
        "offers": [{"scope": "command", "saves": "exactly this text"}, {"scope": "program", "saves": "rm under /workspace"}]}),
    )
}
