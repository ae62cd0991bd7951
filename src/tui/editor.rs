//! A backend's form, with its connection test. It is the popup on `e`, and a step of the wizard.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::App;
use super::effect::Effect;
use super::keys::Action;
use super::widgets::{Canvas, Form, paragraphs, split_bottom, split_top};
use crate::config::Config;
use crate::config::edit::{Change, check_backend_name};
use crate::failure::Result;
use crate::provider_api::Readiness;
use crate::setup::{Draft, is_called};

pub struct Editor {
    pub draft: Draft,
    pub form: Form,
    /// The backend was ready, so its setup instructions are hidden.
    was_ready: bool,
}

impl App {
    /// Shows an error if the settings cannot be read.
    pub fn editor_for(&mut self, draft: Draft) -> Option<Editor> {
        let config = self.config().map_err(|failure| self.complain(failure)).ok()?;
        let form = Form::new(&draft.provider.fields, &draft.saved_values(&config, &self.caller.env));
        // A backend that is being added has no row yet, and goes by its provider's.
        let row_of = |name: &String| self.backends.all().iter().find(|row| row.name == *name);
        let row = row_of(&draft.backend).or_else(|| row_of(&draft.provider.name));
        let was_ready = row.is_some_and(|row| row.state == Some(Readiness::Ready));
        Some(Editor { draft, form, was_ready })
    }

    pub fn editor_for_name(&mut self, form: &mut Form) -> Option<Editor> {
        let name = form.value("name")?.to_lowercase();
        let rows = self.backends.all();
        let provider =
            rows.iter().find(|row| Some(row.name.as_str()) == form.value("provider"))?.provider.clone();
        let is_taken = rows.iter().any(|row| is_called(row, &name));
        match check_backend_name(&name) {
            Err(failure) => form.reject("name", failure.message),
            Ok(()) if is_taken => form.reject("name", format!("There is a backend named {name} already.")),
            Ok(()) => return self.editor_for(Draft::new(&name, provider)),
        }
        None
    }

    /// Returns whether the form was submitted, and is valid.
    pub fn act_in_editor(&mut self, editor: &mut Editor, action: Action) -> bool {
        editor.draft.values = editor.form.changes();
        if action == Action::Check && editor.form.validate() {
            self.begin_trial(editor.draft.check(), editor.draft.overrides());
        }
        editor.form.act(action)
    }

    pub fn saving(
        &self,
        changes: impl FnOnce(&Config) -> Result<Vec<Change>>,
        done: String,
    ) -> Result<Effect> {
        Ok(Effect::Save(changes(&self.config()?)?, done))
    }

    pub fn save(&mut self, changes: impl FnOnce(&Config) -> Result<Vec<Change>>, done: String) {
        match self.saving(changes, done) {
            Ok(effect) => self.effects.push(effect),
            Err(failure) => self.complain(failure),
        }
    }
}

fn instructions(editor: &Editor, width: u16) -> Vec<Line<'static>> {
    let steps = editor.draft.provider.setup_instructions.iter().filter(|_| !editor.was_ready);
    let mut lines: Vec<Line<'_>> = steps.map(|step| Span::raw(step).into()).collect();
    if editor.form.is_empty() {
        lines.push("This backend has no settings.".into());
    } else if !lines.is_empty() {
        lines.push(Line::default());
    }
    paragraphs(&lines, width)
}

pub fn height(app: &App, editor: &Editor, width: u16) -> usize {
    instructions(editor, width).len() + editor.form.height(width) + app.trial_rows(width).len()
}

/// The instructions are cut first when space is short.
pub fn draw(app: &App, editor: &Editor, canvas: &mut Canvas<'_>, area: Rect) {
    let (instructions, findings) = (instructions(editor, area.width), app.trial_rows(area.width));
    let area = split_top(area, height(app, editor, area.width)).0;
    let (area, below) = split_bottom(area, findings.len().min(usize::from(area.height).saturating_sub(5)));
    let spare = usize::from(area.height).saturating_sub(editor.form.least_height(area.width));
    let rest = canvas.rows(area, &instructions[..instructions.len().min(spare)]);
    editor.form.draw(canvas, rest);
    canvas.rows(below, &findings[findings.len().saturating_sub(below.height.into())..]);
}
