//! The setup wizard's screens. Nothing is saved until a real command has run and the person has said so.

use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::App;
use super::backends::{about, name_cell};
use super::editor::{self, Editor};
use super::effect::Effect;
use super::keys::{self, Action, Keys, Pane};
use super::trial::Trial;
use super::widgets::Column::{Fixed, Wide};
use super::widgets::theme::{self, ACCENT, FAINT, GOOD, SELECTED, faint, readiness, strong};
use super::widgets::{Canvas, Cursor, Form, paragraphs, split_top};
use crate::config::network::NETWORK;
use crate::config::{Env, Field, FieldKind, LINKING, Overrides, TRUST_UNDO};
use crate::failure::Result;
use crate::integrate::offer::Unconnected;
use crate::protocol::BackendRow;
use crate::setup::{self, Draft, PROJECT, WAIVE_PERSISTENT, is_called};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    Choose,
    Settings,
    Access,
    Agents,
    Prove,
}

const STEPS: [(Step, &str); 5] = [
    (Step::Choose, "Backend"),
    (Step::Settings, "Settings"),
    (Step::Access, "Access"),
    (Step::Agents, "Agents"),
    (Step::Prove, "Proof"),
];

const FEWEST_TABLE_ROWS: usize = 4;

pub struct Wizard {
    /// It is the whole program, and not opened from the TUI.
    pub is_alone: bool,
    step: Step,
    /// Until the person moves, the selection follows the recommendation.
    has_moved: bool,
    /// The chosen backend's settings and access forms. They outlive going back.
    chosen: Option<(Editor, Form)>,
    /// A yes or no for each agent that could use it.
    agents: Form,
}

impl Wizard {
    pub fn draft(&self) -> Option<&Draft> {
        self.chosen.as_ref().map(|(editor, _)| &editor.draft)
    }

    pub fn form(&mut self) -> Option<&mut Form> {
        match (self.step, &mut self.chosen) {
            (Step::Settings, Some((editor, _))) => Some(&mut editor.form),
            (Step::Access, Some((_, access))) => Some(access),
            (Step::Agents, _) => Some(&mut self.agents),
            _ => None,
        }
    }

    pub fn keys(&self) -> Vec<&'static Keys> {
        match self.step {
            Step::Choose => vec![&keys::MOVING, &keys::WIZARD],
            Step::Settings => vec![&keys::TESTING, &keys::FORM],
            Step::Access | Step::Agents => vec![&keys::FORM],
            Step::Prove => vec![&keys::PROVING, &keys::WIZARD],
        }
    }

    pub fn connects(&self, agent: Unconnected) -> bool {
        is_wanted(&self.agents, agent)
    }

    fn has(&self, step: Step) -> bool {
        match step {
            Step::Settings => self.draft().is_none_or(Draft::has_settings),
            Step::Agents => !self.agents.is_empty(),
            _ => true,
        }
    }
}

/// Nobody's settings are changed by pressing enter alone.
fn agents_form(agents: &[Unconnected]) -> Form {
    let field = |agent: &Unconnected| {
        let (name, title) = agent.names();
        let help = format!(
            "Yes changes its settings, so that its commands come here when you start it as usual. `hermes-sandbox \
             integrate {name} --remove` puts them back."
        );
        Field::new(name, title, FieldKind::Flag, &help)
    };
    Form::new(&Vec::from_iter(agents.iter().map(field)), &Overrides::new())
}

fn is_wanted(answers: &Form, agent: Unconnected) -> bool {
    answers.value(agent.names().0) == Some("yes")
}

/// With Hermes about to be linked, there is no need to advise that.
fn env_after(env: &Env, agents: &Form) -> Env {
    let is_linking = is_wanted(agents, Unconnected::Hermes);
    env.clone().into_iter().chain(is_linking.then(|| (LINKING.into(), "1".into()))).collect()
}

impl App {
    pub fn open_wizard(&mut self, is_alone: bool) {
        self.backends.cursor = Cursor::default();
        let agents = agents_form(&self.agents);
        self.wizard = Some(Wizard { is_alone, step: Step::Choose, has_moved: false, chosen: None, agents });
        self.suggest_in_wizard();
    }

    /// With none ready it is the best candidate, whose row says what is wrong.
    fn suggested(&self) -> Option<String> {
        let rows = self.backends.all();
        let named = rows.iter().find(|row| self.target.backend.iter().any(|name| is_called(row, name)));
        Some(named.or(setup::recommended(rows)).or(setup::candidates(rows).first().copied())?.name.clone())
    }

    pub fn suggest_in_wizard(&mut self) {
        if let (Some(Wizard { has_moved: false, .. }), Some(name)) = (&self.wizard, self.suggested()) {
            self.backends.select(&name);
        }
    }

    /// Whether the hint bar should offer it.
    pub fn wizard_can(&self, wizard: &Wizard, action: Action) -> bool {
        match (wizard.step, &self.trial, action) {
            (Step::Prove, Some(trial), Action::Open) => trial.proven.is_some(),
            (Step::Prove, Some(trial), Action::Refresh) => trial.has_failed(),
            _ => true,
        }
    }

    pub fn act_in_wizard(&mut self, action: Action) {
        let Some(mut wizard) = self.wizard.take() else { return };
        let mut steps = STEPS.iter().map(|(step, _)| *step);
        let next = match action {
            Action::Quit => None,
            Action::Back => steps.rfind(|step| *step < wizard.step && wizard.has(*step)),
            _ if self.complete_step(&mut wizard, action) => {
                steps.find(|step| *step > wizard.step && wizard.has(*step))
            }
            _ => Some(wizard.step),
        };
        if next != Some(wizard.step) {
            self.end_trial();
        }
        let Some(next) = next else { return self.has_quit = wizard.is_alone };
        if let Some(draft) = wizard.draft().filter(|_| next == Step::Prove && self.trial.is_none()) {
            self.begin_trial(draft.proof(), draft.overrides());
        }
        wizard.step = next;
        self.wizard = Some(wizard);
    }

    /// Returns whether the wizard can go on.
    fn complete_step(&mut self, wizard: &mut Wizard, action: Action) -> bool {
        match (wizard.step, &mut wizard.chosen) {
            (Step::Settings, Some((editor, access))) => {
                let is_done = self.act_in_editor(editor, action);
                // The settings decide whether the network is left to choose.
                if is_done && let Ok(config) = self.config() {
                    let answer = |key: &str| Some((key.to_owned(), access.value(key)?.to_owned()));
                    let answers = [PROJECT, WAIVE_PERSISTENT, TRUST_UNDO, NETWORK]
                        .into_iter()
                        .filter_map(answer)
                        .collect();
                    *access = Form::new(&editor.draft.access_fields(&config, &self.caller.env), &answers);
                }
                return is_done;
            }
            (Step::Access, Some((editor, access))) => {
                return access.act(action) && self.take_access(&mut editor.draft, access);
            }
            (Step::Agents, _) => return wizard.agents.act(action),
            (Step::Prove, Some((Editor { draft, .. }, _))) => {
                match (action, &self.trial) {
                    (Action::Open, Some(Trial { proven: Some(proven), .. })) => {
                        let proven = proven.clone();
                        self.finish(draft, &proven, &wizard.agents).unwrap_or_else(|it| self.complain(it));
                    }
                    // With no trial, this step begins another.
                    (Action::Refresh, Some(trial)) if trial.has_failed() => self.end_trial(),
                    _ => {}
                }
            }
            _ if action == Action::Open => return self.choose(wizard).is_some(),
            _ if action == Action::Refresh => self.refresh(),
            _ => {
                let (cursor, count) = self.backends.cursor_and_count();
                wizard.has_moved |= cursor.step(action, count) && count > 0;
            }
        }
        false
    }

    fn finish(&mut self, draft: &Draft, proven: &str, answers: &Form) -> Result<()> {
        let config = self.config()?;
        let agents = Vec::from_iter(self.agents.iter().copied().filter(|agent| is_wanted(answers, *agent)));
        let mut done = draft.summary(proven, &config, &env_after(&self.caller.env, answers));
        if !agents.is_empty() {
            let titles = Vec::from_iter(agents.iter().map(|agent| agent.names().1));
            done += &format!(" Connected: {}.", titles.join(", "));
        }
        let (changes, backend, provider) =
            (draft.changes_as_default(&config)?, draft.backend.clone(), draft.provider.clone());
        self.effects.push(match agents.is_empty() {
            true => Effect::Save(changes, done),
            false => Effect::SaveAndConnect { changes, done, agents, backend, provider },
        });
        Ok(())
    }

    fn choose(&mut self, wizard: &mut Wizard) -> Option<()> {
        // The cursor starts on the first row, which must not be chosen by default.
        let row = self
            .backends
            .current()
            .filter(|row| wizard.has_moved || self.suggested().as_ref() == Some(&row.name))?;
        wizard.has_moved = true;
        if wizard.draft().is_none_or(|draft| draft.backend != row.name) {
            let editor = self.editor_for(Draft::new(&row.name, row.provider.clone()))?;
            let config = self.config().ok()?;
            let saved = |key: &str| Some((key.to_owned(), config.text(key).ok()??));
            let mut values: Overrides = saved(WAIVE_PERSISTENT).into_iter().collect();
            let suggested = editor.draft.provider.can_share_project().then(|| setup::AUTO.into());
            let project = saved(&editor.draft.project_key()).map(|(_, value)| value).or(suggested);
            values.extend(project.map(|project| (PROJECT.into(), project)));
            values.extend(
                saved(&config.trust_key(&editor.draft.backend)).map(|(_, value)| (TRUST_UNDO.into(), value)),
            );
            values.extend(self.target.project.iter().map(|it| (PROJECT.into(), it.display().to_string())));
            values.retain(|key, _| key != PROJECT || !self.target.no_project);
            let access = Form::new(&editor.draft.access_fields(&config, &self.caller.env), &values);
            let able = self.agents.iter().filter(|agent| agent.can_use(&editor.draft.provider));
            wizard.agents = agents_form(&Vec::from_iter(able.copied()));
            wizard.chosen = Some((editor, access));
        }
        Some(())
    }

    fn take_access(&self, draft: &mut Draft, form: &mut Form) -> bool {
        draft.waive_persistent = form.value(WAIVE_PERSISTENT).map(|answer| answer == "yes");
        draft.trust_undo = form.value(TRUST_UNDO).map(|answer| answer == "yes");
        draft.network = form.value(NETWORK).map(String::from);
        let project = form.value(PROJECT).map(|typed| setup::project_setting(typed, &self.caller));
        let taken = project.transpose().map(|project| draft.project = project);
        taken.map_err(|failure| form.reject(PROJECT, failure.message)).is_ok()
    }
}

pub fn draw(app: &App, wizard: &Wizard, canvas: &mut Canvas<'_>, area: Rect) {
    let inside = canvas.panel(area, "Setup", true).inner(Margin::new(1, 0));
    let steps =
        STEPS.iter().filter(|(step, _)| *step != Step::Agents || wizard.has(*step)).enumerate().flat_map(
            |(index, (step, title))| {
                let label = match *step {
                    step if step < wizard.step => Span::styled(format!(" ✓ {title} "), GOOD),
                    step => Span::styled(
                        format!(" {} {title} ", index + 1),
                        if step == wizard.step { SELECTED.bold() } else { FAINT },
                    ),
                };
                [faint(if index == 0 { "" } else { " ── " }), label]
            },
        );
    let rest = canvas.rows(split_top(inside, 1).1, &[steps.collect(), Line::default()]);
    let mut heading = |text: String| canvas.rows(rest, &[strong(text).into(), Line::default()]);
    let (Some((editor, access)), true) = (&wizard.chosen, wizard.step != Step::Choose) else {
        let rest = heading("Where should the agent's commands run?".into());
        return draw_choices(app, canvas, rest);
    };
    let draft = &editor.draft;
    let rest = heading(match wizard.step {
        Step::Settings => format!("Settings for {}", draft.backend),
        Step::Access => "What may the agent touch?".into(),
        Step::Agents => format!("Which agents should always use {}?", draft.backend),
        _ => format!("Does a command really run on {}?", draft.backend),
    });
    match wizard.step {
        Step::Settings => editor::draw(app, editor, canvas, rest),
        Step::Access => {
            let mut lines: Vec<_> = setup::warning(&draft.provider).map(theme::warning).into_iter().collect();
            lines.extend((!lines.is_empty()).then(Line::default));
            lines.extend(access.is_empty().then(|| "Press enter to go on, or esc to go back.".into()));
            let rest = canvas.prose(rest, &lines);
            access.draw(canvas, split_top(rest, access.height(rest.width)).0);
        }
        Step::Agents => {
            let other_way = "Or change nothing, and start one with `hermes-sandbox launch NAME`.";
            let rest = canvas.prose(rest, &[other_way.into(), Line::default()]);
            wizard.agents.draw(canvas, split_top(rest, wizard.agents.height(rest.width)).0);
        }
        _ => {
            let rest = canvas.rows(rest, &app.trial_rows(rest.width));
            let next = match &app.trial {
                Some(trial) if trial.proven.is_some() => {
                    "Press enter to save, and make it the default backend."
                }
                Some(trial) if trial.has_failed() => {
                    "Nothing was saved. Press esc to go back and correct it, or r to try again."
                }
                _ => "",
            };
            let is_proven = app.trial.as_ref().is_some_and(|trial| trial.proven.is_some());
            let config = app.config().ok().filter(|_| is_proven);
            let notice = config.and_then(|config| {
                config.hermes_notice(&draft.backend, &env_after(&app.caller.env, &wizard.agents))
            });
            let mut lines = vec![Line::default(), next.into()];
            lines.extend(notice.into_iter().flat_map(|text| [Line::default(), theme::warning(text)]));
            canvas.prose(rest, &lines);
        }
    }
}

fn draw_choices(app: &App, canvas: &mut Canvas<'_>, area: Rect) {
    let Some(area) = app.backends.draw_state(canvas, area, "") else { return };
    let recommended = setup::recommended(app.backends.all()).map(|row| &row.name);
    let cells = |row: &BackendRow| {
        let mark =
            Span::styled(if recommended == Some(&row.name) { "Recommended: " } else { "" }, ACCENT.bold());
        let best_for = vec![mark, Span::raw(row.provider.best_for.clone())];
        let isolation = row.provider.isolation.to_string();
        vec![
            name_cell(row, recommended == Some(&row.name)),
            readiness(row.state).into(),
            isolation.into(),
            best_for.into(),
        ]
    };
    let columns = [Fixed("  NAME", 0), Fixed("STATE", 0), Fixed("ISOLATION", 1), Wide("BEST FOR")];
    let Some(row) = app.backends.current() else { return };
    // Beside a candidate, why the others are not ready.
    let candidates = setup::candidates(app.backends.all());
    let is_candidate = candidates.iter().any(|it| it.name == row.name);
    let others = candidates
        .into_iter()
        .filter(|it| is_candidate && it.name != row.name && recommended != Some(&it.name));
    let lines: Vec<_> = [row].into_iter().chain(others).flat_map(|row| about(row, "")).collect();
    let text = paragraphs(&lines, area.width);
    // The table scrolls, and the text cannot.
    let spare = usize::from(area.height).saturating_sub(text.len() + 1).max(FEWEST_TABLE_ROWS);
    let (table, below) = split_top(area, spare.min(app.backends.shown().len() + 1));
    app.backends.draw(canvas, table, &columns, (Pane::Backends, Pane::Backends), cells);
    canvas.rows(split_top(below, 1).1, &text);
}
