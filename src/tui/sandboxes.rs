//! The Sandboxes tab.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::App;
use super::effect::{Effect, Ticket};
use super::keys::{Action, Pane};
use super::popup::Popup;
use super::projects::Projects;
use super::widgets::theme::{BAD, CAUTION, FAINT, GOOD, fact, faint, strong};
use super::widgets::{Canvas, Column, Listed, split_bottom};
use crate::protocol::Action::{Prune, RemoveSandbox, StopSandbox};
use crate::protocol::{SandboxRow, Target};
use crate::provider_api::SandboxState;

impl Listed for SandboxRow {
    fn id(&self) -> &str {
        &self.id
    }

    fn searched(&self) -> Option<String> {
        let (project, sessions) = (self.project.clone().unwrap_or_default(), self.sessions.join(" "));
        Some(format!("{} {} {} {sessions} {}", self.id, self.backend, self.state, project.display()))
    }
}

impl App {
    pub fn act_on_sandbox(&mut self, action: Action) {
        let (title, text, verb, effect) = match (action, self.sandboxes.current()) {
            (Action::Prune, _) => (
                "Prune sandboxes?".into(),
                "This removes leftovers, and every sandbox that is neither in use nor persistent.",
                "Prune",
                Effect::Call(Ticket::Prune, Prune { all: false }),
            ),
            (Action::RemoveAll, _) => (
                "Prune persistent sandboxes too?".into(),
                "This removes every sandbox that is not in use, with its files. It cannot be undone.",
                "Prune all",
                Effect::Call(Ticket::Prune, Prune { all: true }),
            ),
            (Action::Stop, Some(SandboxRow { id, backend, .. })) => (
                format!("Stop {id} on {backend}?"),
                "Its processes end. A persistent sandbox keeps its files, and its next command starts it again.",
                "Stop",
                Effect::notify(StopSandbox { sandbox: id.to_string() }, format!("Stopped {id}.")),
            ),
            (Action::Remove, Some(SandboxRow { id, backend, .. })) => (
                format!("Remove {id} on {backend}?"),
                "Its processes end and its own files are deleted for good. Your mounted folders stay as they are.",
                "Remove",
                Effect::notify(RemoveSandbox { sandbox: id.to_string() }, format!("Removed {id}.")),
            ),
            (Action::Shell, Some(row)) => {
                // One that is not persistent is reached through the session that it belongs to.
                let session = row.sessions.first().filter(|_| !row.persistent).cloned();
                let (backend, project) = (Some(row.backend.clone()), row.project.clone());
                let target =
                    Target { backend, no_project: project.is_none(), project, session, ephemeral: false };
                return self.effects.push(Effect::Shell(target));
            }
            _ => return,
        };
        self.popup = Some(Popup::confirm(title, text.into(), verb, effect));
    }
}

fn dollars(amount: Option<f64>) -> Line<'static> {
    amount.map_or_else(|| faint("–"), |amount| Span::raw(format!("~${amount:.2}"))).into()
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    const COLUMNS: [Column; 9] = [
        Column::Fixed("ID", 0),
        Column::Fixed("BACKEND", 0),
        Column::Fixed("PROJECT", 0),
        Column::Fixed("STATE", 0),
        Column::Fixed("AGE", 3),
        Column::Fixed("IDLE", 2),
        Column::Fixed("SPEND", 1),
        Column::Fixed("TODAY", 4),
        Column::Wide("SESSIONS"),
    ];
    let height = app.sandboxes.current().map_or(0, |row| 7 + usize::from(row.detail.is_some()));
    let (top, bottom) = split_bottom(area, height);
    let inside = canvas.panel(top, "Sandboxes", true);
    if app.spend_today > 0.0 {
        canvas.badge(inside, strong(format!("today ~${:.2}", app.spend_today)));
    }
    let empty =
        "No sandboxes yet. A backend makes one for its first command: press 1, then enter on a backend.";
    let Some(inside) = app.sandboxes.draw_state(canvas, inside, empty) else { return };
    let age = |time: Option<_>| time.map_or_else(|| "?".into(), |time| app.age(time)).into();
    let projects = Projects::among(app.sandboxes.all().iter().map(|row| &row.project));
    let cells = |row: &SandboxRow| {
        let (symbol, style) = match row.state {
            SandboxState::Pending => ('◐', CAUTION),
            SandboxState::Running => ('●', GOOD),
            SandboxState::Stopped => ('○', FAINT),
            SandboxState::Gone => ('✗', BAD),
        };
        let state = Span::styled(format!("{symbol} {}", row.state_label(app.now)), style).into();
        let (id, backend, sessions) =
            (row.id.to_string().into(), row.backend.clone().into(), row.sessions.join(", ").into());
        vec![
            id,
            backend,
            projects.cell(row.project.as_deref()),
            state,
            age(row.created),
            age(row.last_used),
            dollars(row.spend),
            dollars(row.spend_today),
            sessions,
        ]
    };
    app.sandboxes.draw(canvas, inside, &COLUMNS, (Pane::Sandboxes, app.focus), cells);

    let Some(row) = app.sandboxes.current() else { return };
    let inside = canvas.panel(bottom, &format!("{} on {}", row.id, row.backend), false);
    let mounts = row.mounts.iter().map(|mount| {
        let access = if mount.writable { "" } else { " (read-only)" };
        format!("{} at {}{access}", app.host_path(&mount.host), mount.inside)
    });
    let project = row.project.as_deref().map_or_else(|| "none".into(), |project| app.host_path(project));
    let files = match row.created {
        None => "a leftover with our labels and no record; prune removes it",
        _ if row.persistent => "kept until you remove it",
        _ => "deleted when it closes",
    };
    let mounts = mounts.reduce(|all, mount| format!("{all}, {mount}")).unwrap_or_else(|| "none".into());
    let ports = row.ports.iter().map(|port| format!("; port {} at {}", port.port, port.url));
    let network: String = [if row.network { "on" } else { "off" }.into()].into_iter().chain(ports).collect();
    let rate = row.cost_per_hour.map_or("not billed".into(), |rate| format!("~${rate:.2}/h while it runs"));
    let facts = [
        ("Project", &*project),
        ("Files", files),
        ("Mounts", &mounts),
        ("Network", &network),
        ("Rate", &rate),
    ];
    let facts = row.detail.as_deref().map(|detail| ("Now", detail)).into_iter().chain(facts);
    canvas.rows(inside, &Vec::from_iter(facts.map(|(label, value)| fact(label, value.into()))));
}
