//! The Activity tab: the audit log, newest first, and the grants.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::App;
use super::effect::Effect;
use super::keys::{Action, Pane};
use super::popup::Popup;
use super::projects::Projects;
use super::widgets::theme::{BAD, CAUTION, FAINT, GOOD, fact, faint, strong};
use super::widgets::{Canvas, Column, Listed, split_bottom};
use crate::failure::Result;
use crate::protocol::Action::Revoke;
use crate::protocol::{GrantRow, LogEntry, Status};
use crate::text::{counted, span};

impl Listed for LogEntry {
    fn id(&self) -> &str {
        &self.run.run_id
    }

    fn searched(&self) -> Option<String> {
        None
    }
}

impl Listed for GrantRow {
    fn id(&self) -> &str {
        &self.id
    }

    fn searched(&self) -> Option<String> {
        let project = self.project.clone().unwrap_or_default();
        Some(format!("{} {} {} {} {}", self.id, self.backend, project.display(), holds(self), self.allows))
    }
}

impl App {
    pub fn on_log(&mut self, entries: Result<Vec<LogEntry>>) {
        let (is_at_top, shows_plumbing) = (self.log.cursor.selected == 0, self.shows_plumbing);
        let shown = |entries: Vec<LogEntry>| {
            entries.into_iter().rev().filter(|it| shows_plumbing || !it.run.plumbing).collect()
        };
        self.log.replace(entries.map(shown));
        if is_at_top {
            self.log.cursor.selected = 0;
        }
    }

    pub fn act_on_log(&mut self, action: Action) {
        match (action, self.log.current()) {
            (Action::Open, Some(entry)) => {
                self.popup = Some(Popup::reader(format!("Run {}", entry.run.run_id), details(self, entry)))
            }
            (Action::Copy, Some(entry)) => self.copy(entry.run.command.clone()),
            _ => {}
        }
    }

    pub fn act_on_grant(&mut self, action: Action) {
        let Some(row) = self.grants.current() else { return };
        let revoke = |grant| Effect::notify(Revoke { grant }, "Revoked.");
        let project = row.project.as_deref().map(|project| format!(" in {}", self.host_path(project)));
        let allows =
            format!("On {}{}, {}: {}", row.backend, project.unwrap_or_default(), holds(row), row.allows);
        self.popup = Some(match action {
            Action::Open => Popup::reader(format!("Grant {}", row.id), vec![Span::raw(allows).into()]),
            Action::Remove => {
                Popup::confirm("Revoke this grant?".into(), allows, "Revoke", revoke(Some(row.id.clone())))
            }
            Action::RemoveAll => {
                let title = format!("Revoke {}?", counted(self.grants.all().len() as u64, "grant"));
                let text = "Everything that they allow will ask again.";
                Popup::confirm(title, text.into(), "Revoke all", revoke(None))
            }
            _ => return,
        });
    }
}

fn holds(grant: &GrantRow) -> String {
    grant.session.as_ref().map_or_else(|| "always".into(), |session| format!("session {session}"))
}

fn result(entry: &LogEntry) -> Span<'static> {
    let (text, style) = match (entry.status, entry.exit_code.unwrap_or(0)) {
        (None, _) => ("… no end yet".into(), FAINT),
        (Some(Status::Exited), 0) if entry.approved.is_some() => ("✓ approved".into(), GOOD),
        (Some(Status::Exited), 0) if !entry.grants.is_empty() => ("✓ by grant".into(), GOOD),
        (Some(Status::Exited), 0) if entry.parent_run_id.is_some() => ("✓ allowed".into(), GOOD),
        (Some(Status::Exited), 0) => ("✓ ok".into(), GOOD),
        (Some(Status::Exited), code) => (format!("✗ exit {code}"), BAD),
        (Some(status @ (Status::Denied | Status::Blocked)), _) => (format!("⚠ {status}"), CAUTION),
        (Some(status), _) => (format!("✗ {status}"), BAD),
    };
    Span::styled(text, style)
}

fn details(app: &App, entry: &LogEntry) -> Vec<Line<'static>> {
    let run = &entry.run;
    let grants = entry.grants.iter().map(|grant| format!("{}: {}", grant.id, grant.allows));
    let facts = [
        ("Result", Some(result(entry).content.into_owned())),
        ("Message", entry.message.clone()),
        ("Rules", Some(entry.rules.join(", ")).filter(|rules| !rules.is_empty())),
        ("Approved", entry.approved.clone()),
        ("Grant", grants.reduce(|all, next| format!("{all}; {next}"))),
        ("Time", Some(run.time.strftime("%F %T UTC").to_string())),
        ("Took", entry.duration_ms.map(|took| span(Duration::from_millis(took)))),
        ("Changed", entry.changes.filter(|counts| counts.total() > 0).map(|counts| counts.describe())),
        ("Caller", Some(run.caller.clone())),
        ("Backend", Some(run.backend.clone())),
        ("Project", run.project.as_deref().map(|project| app.host_path(project))),
        ("Session", run.session.clone()),
        ("Sandbox", entry.sandbox_id.as_ref().map(ToString::to_string)),
        ("Directory", entry.cwd.clone()),
    ];
    let mut lines: Vec<_> =
        facts.into_iter().filter_map(|(label, value)| Some(fact(label, value?))).collect();
    lines.extend([Line::default(), strong(&run.command).into()]);
    lines
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    use Column::{Fixed, Wide};
    let excerpt =
        |text: &str| Line::from(Span::raw(text.chars().take(200).collect::<String>().replace('\n', " ↵ ")));
    let (top, bottom) =
        split_bottom(area, (app.grants.all().len() + 4).min(usize::from(area.height) * 2 / 5));
    canvas.on_click(top, Action::Focus(Pane::Log));
    canvas.on_click(bottom, Action::Focus(Pane::Grants));

    let of_runs = app.log.all().iter().map(|entry| &entry.run.project);
    let projects = Projects::among(of_runs.chain(app.grants.all().iter().map(|grant| &grant.project)));
    let inside = canvas.panel(top, "Log", app.focus == Pane::Log);
    let empty = "Nothing has run yet. Every command, from any caller, is recorded here.";
    if let Some(inside) = app.log.draw_state(canvas, inside, empty) {
        let cells = |entry: &LogEntry| {
            let (run, age) = (&entry.run, faint(app.age(entry.run.time)).into());
            let (caller, backend) = (run.caller.clone().into(), run.backend.clone().into());
            vec![
                age,
                result(entry).into(),
                caller,
                backend,
                projects.cell(run.project.as_deref()),
                excerpt(&run.command),
            ]
        };
        let columns = [
            Fixed("AGO", 0),
            Fixed("RESULT", 0),
            Fixed("CALLER", 2),
            Fixed("BACKEND", 1),
            Fixed("PROJECT", 0),
            Wide("COMMAND"),
        ];
        app.log.draw(canvas, inside, &columns, (Pane::Log, app.focus), cells);
    }

    let inside = canvas.panel(bottom, "Grants", app.focus == Pane::Grants);
    let empty = "None. Answering an approval with This session or Always saves one here.";
    if let Some(inside) = app.grants.draw_state(canvas, inside, empty) {
        let cells = |row: &GrantRow| {
            let age = faint(app.age(row.created)).into();
            vec![
                row.id.to_string().into(),
                age,
                row.backend.clone().into(),
                projects.cell(row.project.as_deref()),
                holds(row).into(),
                excerpt(&row.allows),
            ]
        };
        let columns = [
            Fixed("ID", 1),
            Fixed("AGO", 2),
            Fixed("BACKEND", 0),
            Fixed("PROJECT", 0),
            Fixed("HOLDS", 0),
            Wide("ALLOWS"),
        ];
        app.grants.draw(canvas, inside, &columns, (Pane::Grants, app.focus), cells);
    }
}
