//! Popups, one at a time. Only an approval is drawn over one.

use ratatui::text::{Line, Span};

use super::App;
use super::editor::{self, Editor};
use super::effect::Effect;
use super::keys::{self, Action, Binding, Keys};
use super::network::{NetworkForm, Secrets};
use super::widgets::theme::{ACCENT, CAUTION, KEY, strong};
use super::widgets::{Canvas, Form, paragraphs, split_bottom, wrap_words};
use crate::config::{Field, FieldKind, Overrides};

pub enum Popup {
    /// Text to read, followed by the findings of the trial if there is one.
    Reader {
        title: String,
        lines: Vec<Line<'static>>,
        scroll: usize,
    },
    Confirm {
        title: String,
        text: String,
        verb: &'static str,
        effect: Box<Effect>,
        is_on_yes: bool,
    },
    /// Asks for a new backend's name and provider.
    Naming(Form),
    Editor(Box<Editor>),
    Network(NetworkForm),
    Secrets(Secrets),
}

impl Popup {
    pub fn reader(title: impl Into<String>, lines: Vec<Line<'static>>) -> Self {
        Self::Reader { title: title.into(), lines, scroll: 0 }
    }

    /// Cancel comes first and is preselected.
    pub fn confirm(title: String, text: String, verb: &'static str, effect: Effect) -> Self {
        Self::Confirm { title, text, verb, effect: effect.into(), is_on_yes: false }
    }

    /// The keys that work now come first.
    pub fn help(active: &[&Keys]) -> Self {
        let mut lines = Vec::new();
        let mut groups = Vec::from_iter(keys::ALL.iter().filter(|group| !group.title.is_empty()));
        groups
            .sort_by_key(|group| active.iter().position(|it| it.title == group.title).unwrap_or(usize::MAX));
        for group in groups {
            lines.push(strong(group.title).into());
            lines.extend(group.bindings.iter().map(|Binding(keys, _, _, help)| {
                Line::from(vec![Span::styled(format!("  {:<15}", keys.join(" ")), KEY), Span::raw(*help)])
            }));
            lines.push(Line::default());
        }
        lines.push("The mouse clicks and scrolls. Hold shift to select text with it.".into());
        Self::reader("Help", lines)
    }

    pub fn keys(&self) -> Vec<&'static Keys> {
        match self {
            Self::Reader { .. } => vec![&keys::MOVING, &keys::READING],
            Self::Confirm { .. } => vec![&keys::CONFIRMING],
            Self::Secrets(Secrets { form: None, .. }) => vec![&keys::SECRETS],
            Self::Naming(_) | Self::Network(_) | Self::Secrets(_) => vec![&keys::FORM],
            Self::Editor(_) => vec![&keys::TESTING, &keys::FORM],
        }
    }

    pub fn form(&mut self) -> Option<&mut Form> {
        match self {
            Self::Naming(form) | Self::Network(NetworkForm { form, .. }) => Some(form),
            Self::Secrets(secrets) => secrets.form.as_mut().map(|(form, _)| form),
            Self::Editor(editor) => Some(&mut editor.form),
            _ => None,
        }
    }

    pub fn draw(&self, app: &App, canvas: &mut Canvas<'_>) {
        let width = Canvas::popup_width(canvas.area().width);
        match self {
            Self::Reader { title, lines, scroll } => {
                let mut rows = paragraphs(lines, width);
                rows.extend(app.trial_rows(width));
                let inside = canvas.popup(title, rows.len(), ACCENT);
                canvas.drawn.scroll_limit = Canvas::overflow(inside, rows.len());
                canvas.scrolled(inside, &rows, *scroll);
            }
            Self::Confirm { title, text, verb, is_on_yes, .. } => {
                let rows = wrap_words(&Span::raw(text).into(), width);
                let (text, buttons) = split_bottom(canvas.popup(title, rows.len() + 2, CAUTION), 1);
                canvas.rows(text, &rows);
                let choices = [("n", "Cancel", Action::Back), ("y", *verb, Action::Yes)];
                canvas.buttons(buttons, &choices, (*is_on_yes).into());
            }
            Self::Naming(form) => {
                let inside = canvas.popup("Add a backend", form.height(width), ACCENT);
                form.draw(canvas, inside);
            }
            Self::Network(NetworkForm { backend, form, .. }) => {
                let inside = canvas.popup(&format!("Network of {backend}"), form.height(width), ACCENT);
                form.draw(canvas, inside);
            }
            Self::Secrets(secrets) => secrets.draw(app, canvas, width),
            Self::Editor(editor) => {
                let title = format!("Set up {}", editor.draft.backend);
                let inside = canvas.popup(&title, editor::height(app, editor, width), ACCENT);
                editor::draw(app, editor, canvas, inside);
            }
        }
    }
}

impl App {
    pub fn ask_for_name(&mut self) {
        let own = self.backends.all().iter().filter(|row| row.name == row.provider.name);
        let providers = FieldKind::Choice(own.map(|row| row.name.clone()).collect());
        let Some(selected) = self.backends.current() else { return };
        let fields = [
            Field::new("name", "Name", FieldKind::Text, "What you will call it, such as gpu-box.").required(),
            Field::new("provider", "Provider", providers, "The kind of place. Change it with ← and →.")
                .default_to(&selected.provider.name),
        ];
        self.popup = Some(Popup::Naming(Form::new(&fields, &Overrides::new())));
    }

    pub fn act_in_popup(&mut self, mut popup: Popup, action: Action) {
        match (&mut popup, action) {
            (Popup::Secrets(secrets), _) => {
                if self.act_in_secrets(secrets, action) {
                    return;
                }
            }
            (_, Action::Back | Action::Quit) => return self.end_trial(),
            (Popup::Network(form), _) => {
                if self.act_in_network_form(form, action) {
                    return;
                }
            }
            (Popup::Reader { scroll, .. }, _) => {
                *scroll = action.moved(*scroll).unwrap_or(*scroll).min(self.drawn.scroll_limit);
            }
            (Popup::Confirm { is_on_yes, .. }, Action::Left | Action::Right) => *is_on_yes = !*is_on_yes,
            (Popup::Confirm { is_on_yes: false, .. }, Action::Open) => return,
            (Popup::Confirm { effect, .. }, Action::Open | Action::Yes) => {
                return self.effects.push(std::mem::replace(&mut **effect, Effect::EndTrial));
            }
            (Popup::Confirm { .. }, _) => {}
            (Popup::Naming(form), _) => {
                if let Some(editor) = form.act(action).then(|| self.editor_for_name(form)).flatten() {
                    popup = Popup::Editor(Box::new(editor));
                }
            }
            (Popup::Editor(editor), _) => {
                if self.act_in_editor(editor, action) {
                    let done = format!("Saved the settings of {}.", editor.draft.backend);
                    self.save(|config| editor.draft.changes(config), done);
                }
            }
        }
        self.popup = Some(popup);
    }
}
