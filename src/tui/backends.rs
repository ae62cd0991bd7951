//! The backend table.

use jiff::SignedDuration;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::App;
use super::effect::Effect;
use super::keys::{Action, Pane};
use super::network::Secrets;
use super::popup::Popup;
use super::sessions::OWN_SESSION;
use super::widgets::theme::{self, ACCENT, faint, readiness};
use super::widgets::{Canvas, Column, Listed, draw_table, paragraphs, split_bottom};
use crate::config::Overrides;
use crate::config::edit::{self, Change};
use crate::protocol::{self, BackendRow};
use crate::provider_api::Readiness;
use crate::setup::{self, Draft, is_called};

const ABOUT_ROWS: usize = 2;
/// The table's borders and heading.
const FRAME_ROWS: usize = 3;
/// The table folds when it would leave the sessions fewer rows than this.
const WORK_ROWS: usize = 16;
const MOST_FOLDED: usize = 3;
/// The table does not fold this soon after a key, under the person's hands.
const BROWSING_TIME: SignedDuration = SignedDuration::from_secs(3);

impl Listed for BackendRow {
    fn id(&self) -> &str {
        &self.name
    }

    fn searched(&self) -> Option<String> {
        let state = self.state.map(|state| state.to_string()).unwrap_or_default();
        Some(format!("{} {state} {}", self.title(), self.isolation))
    }
}

impl App {
    /// A row keeps its last state while it is probed again.
    pub fn on_probe(&mut self, row: BackendRow) {
        let is_wanted = self.target.backend.as_ref().map_or(row.default, |name| is_called(&row, name));
        let (name, rows) = (row.name.clone(), self.backends.rows_mut());
        match rows.iter_mut().find(|known| known.name == name) {
            Some(known) if row.state.is_some() => *known = row,
            Some(_) => {}
            None => {
                rows.push(row);
                if is_wanted {
                    self.backends.select(&name);
                }
            }
        }
        self.suggest_in_wizard();
    }

    pub fn make_room_for_work(&mut self) {
        self.browsed_at.take_if(|time| *time + BROWSING_TIME <= self.now);
    }

    pub fn is_named(&self, row: &BackendRow) -> bool {
        self.config().is_ok_and(|config| config.named_backends().contains(&row.name))
    }

    pub fn act_on_backend(&mut self, action: Action) {
        let Some(row) = self.backends.current().cloned() else { return };
        let name = &row.name;
        match action {
            Action::Open => self.set_focus_on_own_session(),
            Action::MakeDefault => self.make_default(&row),
            Action::Add => self.ask_for_name(),
            Action::Remove => self.confirm_removal(name),
            Action::Shell => self.effects.push(Effect::Shell(self.target_on(name, None))),
            Action::Edit => {
                let editor = self.editor_for(Draft::new(name, row.provider.clone()));
                self.popup = editor.map(|editor| Popup::Editor(Box::new(editor)));
            }
            Action::Network => {
                self.popup = self.network_form(&row).map(Popup::Network).map_err(|it| self.complain(it)).ok();
            }
            Action::Secrets => {
                self.popup = Secrets::of(&row).map(Popup::Secrets).map_err(|it| self.complain(it)).ok()
            }
            Action::Check => {
                self.popup = Some(Popup::reader(format!("Check {name}"), Vec::new()));
                let check = protocol::Action::Backends { check: true, only: Some(name.clone()) };
                self.begin_trial(check, Overrides::new());
            }
            _ => {}
        }
    }

    fn confirm_removal(&mut self, name: &str) {
        let text =
            "Its settings are deleted from config.yaml. Remove its sandboxes first, on the Sandboxes tab.";
        match self.saving(|config| edit::remove_backend_changes(config, name), format!("Removed {name}.")) {
            Ok(effect) => {
                self.popup = Some(Popup::confirm(format!("Remove {name}?"), text.into(), "Remove", effect))
            }
            Err(failure) => self.complain(failure),
        }
    }

    fn make_default(&mut self, row: &BackendRow) {
        let name = &row.name;
        let caveat =
            if row.state == Some(Readiness::Ready) { "" } else { " Commands fail until it is ready." };
        let notice = self.config().ok().and_then(|config| config.hermes_notice(name, &self.caller.env));
        let notice = notice.map(|text| format!(" {text}")).unwrap_or_default();
        let done = format!("{name} is now the default.{caveat}{notice}");
        let effect = Effect::Save(vec![Change::MakeDefault { backend: name.clone() }], done);
        let stronger = self.backends.all().iter().find(|old| old.default && old.isolation > row.isolation);
        let moved = stronger.and_then(|old| {
            let on_old = self.sessions.all().iter().filter(|it| it.is_open && it.backend() == old.name);
            Some((old, on_old.filter_map(|it| it.target.session.as_ref()).find(|name| *name != OWN_SESSION)?))
        });
        let Some((old, session)) = moved else { return self.effects.push(effect) };
        let text = format!(
            "The session {session} is live on {} (isolation: {}). Its agent's next command would run on {name} \
             (isolation: {}), without its files.\n{}",
            old.name,
            old.isolation,
            row.isolation,
            setup::warning(&row.provider).unwrap_or_default(),
        );
        self.popup =
            Some(Popup::confirm("Move to weaker isolation?".into(), text, "Make it the default", effect));
    }
}

pub fn name_cell(row: &BackendRow, is_starred: bool) -> Line<'static> {
    vec![Span::styled(if is_starred { "★ " } else { "  " }, ACCENT), Span::raw(row.title())].into()
}

/// What the probe said, then what a person should know. `remedy` follows a probe that is not ready.
pub fn about(row: &BackendRow, remedy: &str) -> Vec<Line<'static>> {
    let (name, detail) = (&row.name, setup::pointing_to_form(row.detail.trim_end_matches('.')));
    let best_for = Some(&row.provider.best_for).filter(|text| !text.is_empty());
    let best_for =
        best_for.map(|text| format!(" Best for {}.", text.trim_end_matches('.'))).unwrap_or_default();
    let found = match row.state {
        None => format!("{name}: probing…"),
        Some(Readiness::Ready) => format!("{name}: {detail}."),
        Some(_) => format!("{name}: {detail}.{remedy}"),
    };
    match setup::warning(&row.provider) {
        Some(warning) if row.provider.is_host() && row.state == Some(Readiness::Ready) => {
            vec![theme::warning(warning).into_iter().chain([faint(best_for)]).collect()]
        }
        _ => vec![vec![Span::raw(found), faint(best_for)].into()],
    }
}

fn full_height(app: &App) -> usize {
    app.backends.all().len().max(4) + FRAME_ROWS + ABOUT_ROWS
}

/// The places of the rows that stay, if the table makes room for sessions on a `screen` this small.
fn folded(app: &App, screen: Rect) -> Option<Vec<usize>> {
    let (rows, cursor) = (app.backends.shown(), &app.backends.cursor);
    let is_in_use = app.focus == Pane::Backends && app.browsed_at.is_some();
    let is_filtered = cursor.is_filtering || !cursor.filter.value().is_empty();
    let has_room = usize::from(screen.height) >= full_height(app) + WORK_ROWS;
    if has_room || is_in_use || is_filtered || rows.is_empty() || app.sessions.all().is_empty() {
        return None;
    }
    let is_chosen = |index: &usize| *index == cursor.selected || rows[*index].default;
    let mut kept: Vec<_> = (0..rows.len())
        .filter(|index| is_chosen(index) || rows[*index].state == Some(Readiness::Ready))
        .collect();
    kept.sort_by_key(|index| !is_chosen(index));
    kept.truncate(MOST_FOLDED);
    kept.sort_unstable();
    Some(kept)
}

pub fn height(app: &App, screen: Rect) -> usize {
    let fifths = if app.focus == Pane::Backends { 3 } else { 2 };
    let unfolded = full_height(app).min(usize::from(screen.height) * fifths / 5);
    folded(app, screen).map_or(unfolded, |kept| kept.len() + FRAME_ROWS)
}

pub fn draw(app: &App, canvas: &mut Canvas<'_>, area: Rect, screen: Rect) {
    const COLUMNS: [Column; 7] = [
        Column::Fixed("  NAME", 0),
        Column::Fixed("STATE", 0),
        Column::Fixed("ISOLATION", 1),
        Column::Fixed("NETWORK", 2),
        Column::Fixed("LATENCY", 3),
        Column::Fixed("COST", 4),
        Column::Fixed("KEEPS FILES", 5),
    ];
    let has_focus = app.focus == Pane::Backends;
    canvas.on_click(area, Action::Focus(Pane::Backends));
    let inside = canvas.panel(area, "Backends", has_focus);
    let Some(inside) = app.backends.draw_state(canvas, inside, "") else { return };
    let cells = |row: &BackendRow| {
        let network = row.network.clone().unwrap_or("–".into());
        let facts = [
            row.isolation.to_string(),
            network,
            row.latency_label(),
            row.cost_label(),
            row.persistence.clone(),
        ];
        [name_cell(row, row.default), readiness(row.state).into()]
            .into_iter()
            .chain(facts.map(Line::from))
            .collect()
    };
    let all = app.backends.shown();
    if let Some(kept) = folded(app, screen) {
        let rows: Vec<_> = kept.iter().map(|index| cells(all[*index])).collect();
        let selected = kept.iter().position(|index| *index == app.backends.cursor.selected).unwrap_or(0);
        draw_table(canvas, inside, &COLUMNS, &rows, (Pane::Backends, selected, has_focus));
        for (place, index) in inside.rows().skip(1).zip(&kept) {
            canvas.on_click(place.outer(Margin::new(1, 0)), Action::Pick(Pane::Backends, *index));
        }
        if all.len() > kept.len() {
            canvas.badge(inside, faint(format!("↑↓ {} more", all.len() - kept.len())));
        }
        return;
    }
    let about = app.backends.current().map(|row| about(row, " Press e to set it up."));
    let about = paragraphs(&about.unwrap_or_default(), inside.width);
    let has_room = has_focus || usize::from(inside.height) > all.len() + ABOUT_ROWS;
    let most = usize::from(inside.height).saturating_sub(1 + MOST_FOLDED).max(ABOUT_ROWS);
    let (table, below) = split_bottom(inside, if has_room { about.len().clamp(ABOUT_ROWS, most) } else { 0 });
    app.backends.draw(canvas, table, &COLUMNS, (Pane::Backends, app.focus), cells);
    canvas.rows(below, &about);
}
