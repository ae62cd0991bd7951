//! The forms for a backend's network and for its secrets. They start from what is in force, and save under
//! that backend alone.

use ratatui::text::{Line, Span};
use serde_json::Value;

use super::App;
use super::keys::Action;
use super::widgets::theme::{ACCENT, PLAIN, SELECTED, faint};
use super::widgets::{Canvas, Form, paragraphs};
use crate::config::edit::Change;
use crate::config::network::{ALLOW_HOSTS, DENY_HOSTS, NETWORK, SECRETS};
use crate::config::{BACKENDS, Config, Field, FieldKind, Overrides, Settings, common_fields};
use crate::failure::{Result, bail};
use crate::protocol::BackendRow;
use crate::provider_api::network::{UNFILTERED, entries, hosts_of_secret, rules};
use crate::provider_api::{NetworkControl, NetworkPolicy};

const ABOUT_SECRETS: &str = "The sandbox holds a placeholder. The real value is put in only on the way to the secret's own hosts, over HTTPS.";
const LISTS: [&str; 2] = [ALLOW_HOSTS, DENY_HOSTS];

pub struct NetworkForm {
    pub backend: String,
    pub form: Form,
    control: NetworkControl,
}

pub struct Secrets {
    backend: String,
    selected: usize,
    /// For the one that is being added or changed, with its name if it has one.
    pub form: Option<(Form, Option<String>)>,
}

struct Secret {
    variable: String,
    hosts: Vec<String>,
    has_value: bool,
}

fn path_of(backend: &str, key: &str) -> String {
    format!("{BACKENDS}.{backend}.{key}")
}

fn words(text: &str) -> Vec<String> {
    entries(text).map(Into::into).collect()
}

/// Takes away a backend's own value. An empty one also hides the general value.
fn clearing(config: &Config, backend: &str, key: &str) -> Change {
    let path = path_of(backend, key);
    if config.value(&format!("hermes_sandbox.{key}")).is_some() {
        Change::set(path, "")
    } else {
        Change::Unset { path }
    }
}

impl App {
    fn settings_of(&self, backend: &str, overrides: &Overrides) -> Result<Settings> {
        Ok(self.config()?.settings(backend, self.caller.env.clone().into(), overrides))
    }

    pub fn network_form(&self, row: &BackendRow) -> Result<NetworkForm> {
        let settings = self.settings_of(&row.name, &Overrides::new())?;
        let control = row.provider.network_control;
        let usual = control.usual().map_or(UNFILTERED.into(), |usual| usual.to_string());
        // Where we cannot relay, `open` is no more than that.
        let modes =
            [(UNFILTERED, usual == UNFILTERED), ("ask", true), ("open", control.can_relay()), ("off", true)];
        let kind = FieldKind::choice(&Vec::from_iter(modes.into_iter().filter(|it| it.1).map(|it| it.0)));
        let shown =
            common_fields().iter().filter(|field| field.key == NETWORK || LISTS.contains(&&*field.key));
        let own = |it: Field| {
            if it.key == NETWORK { Field { kind: kind.clone(), ..it }.default_to(&usual) } else { it }
        };
        let fields: Vec<_> = shown.cloned().map(own).collect();
        let lists = LISTS.map(|key| (key.into(), settings.list(key).unwrap_or_default().join(", ")));
        let mode = settings.text(NETWORK).ok().flatten().filter(|mode| mode != "open" || control.can_relay());
        let mode = mode.map(|mode| (NETWORK.into(), mode));
        let form = Form::new(&fields, &lists.into_iter().chain(mode).collect());
        Ok(NetworkForm { backend: row.name.clone(), form, control })
    }

    /// Returns whether it is done with.
    pub fn act_in_network_form(
        &mut self,
        NetworkForm { backend, form, control }: &mut NetworkForm,
        action: Action,
    ) -> bool {
        if !form.act(action) {
            return false;
        }
        let mut values = form.changes();
        values.values_mut().filter(|value| *value == UNFILTERED).for_each(String::clear);
        for key in LISTS {
            if let Err(failure) = rules(key, &words(form.value(key).unwrap_or_default())) {
                form.reject(key, failure.message);
                return false;
            }
        }
        let checked =
            self.settings_of(backend, &values).and_then(|settings| NetworkPolicy::of(&settings, *control));
        if let Err(failure) = checked {
            form.reject(NETWORK, failure.message);
            return false;
        }
        let change = |config: &Config, (key, text): (String, String)| match &*key {
            _ if text.is_empty() => clearing(config, backend, &key),
            NETWORK => Change::set(path_of(backend, &key), text),
            _ => Change::Set { path: path_of(backend, &key), value: words(&text).into() },
        };
        let changes = |config: &Config| Ok(values.into_iter().map(|value| change(config, value)).collect());
        self.save(changes, format!("Saved the network of {backend}."));
        true
    }

    fn secrets_of(&self, backend: &str) -> Result<Vec<Secret>> {
        let settings = self.settings_of(backend, &Overrides::new())?;
        let secret = |(variable, hosts): (String, _)| {
            let has_value = settings.config().variable(&variable, settings.env()).is_some();
            Secret { variable, hosts, has_value }
        };
        Ok(settings.lists(SECRETS)?.into_iter().map(secret).collect())
    }

    /// Returns whether it is done with.
    pub fn act_in_secrets(&mut self, popup: &mut Secrets, action: Action) -> bool {
        let Ok(secrets) = self.secrets_of(&popup.backend).map_err(|failure| self.complain(failure)) else {
            return true;
        };
        let backend = popup.backend.clone();
        // With no hosts, it is removed.
        let binding = |config: &Config, variable: &str, hosts: Option<Vec<String>>| {
            let others = secrets.iter().filter(|secret| secret.variable != variable);
            let others = others.map(|secret| (secret.variable.clone(), secret.hosts.clone()));
            let all: Vec<_> = others.chain(hosts.map(|hosts| (variable.into(), hosts))).collect();
            match all.is_empty() {
                true => clearing(config, &backend, SECRETS),
                false => Change::Set { path: path_of(&backend, SECRETS), value: Value::from_iter(all) },
            }
        };
        let current = secrets.get(popup.selected);
        match (&mut popup.form, action, current) {
            (None, Action::Back, _) | (_, Action::Quit, _) => return true,
            (Some(_), Action::Back, _) => popup.form = None,
            (Some((form, name)), ..) => {
                let Some((variable, hosts)) =
                    form.act(action).then(|| filled_in(form, name.as_deref())).flatten()
                else {
                    return false;
                };
                let value = form.value("value").filter(|value| !value.is_empty());
                let value =
                    value.map(|value| Change::SetVariable { name: variable.clone(), value: value.into() });
                let changes = |config: &Config| {
                    Ok(value.into_iter().chain([binding(config, &variable, Some(hosts))]).collect())
                };
                self.save(changes, format!("Saved {variable}."));
                popup.form = None;
            }
            (None, Action::Add, _) | (None, Action::Open, None) => {
                popup.form = Some((secret_form(None), None))
            }
            (None, Action::Open, Some(secret)) => {
                popup.form = Some((secret_form(current), Some(secret.variable.clone())))
            }
            (None, Action::Remove, Some(Secret { variable, .. })) => {
                let done = format!("Sandboxes no longer get {variable}. Its value was left as it is.");
                self.save(|config| Ok(vec![binding(config, variable, None)]), done);
                popup.selected = popup.selected.saturating_sub(1);
            }
            (None, ..) => {
                popup.selected = action
                    .moved(popup.selected)
                    .unwrap_or(popup.selected)
                    .min(secrets.len().saturating_sub(1));
            }
        }
        false
    }
}

fn secret_form(secret: Option<&Secret>) -> Form {
    let variable =
        Field::new("variable", "Variable", FieldKind::Text, "Its name in the sandbox, such as GH_TOKEN.");
    let value = Field::new(
        "value",
        "Value",
        FieldKind::Secret,
        "Saved in .env. If empty, it is the caller's own variable.",
    );
    let hosts = Field::new(
        "hosts",
        "Hosts",
        FieldKind::List,
        "Exact hosts, such as github.com, api.github.com. They are allowed too.",
    );
    let fields: Vec<_> =
        secret.is_none().then(|| variable.required()).into_iter().chain([value, hosts.required()]).collect();
    let saved = secret.iter().flat_map(|secret| {
        let value = secret.has_value.then(|| ("value".into(), String::new()));
        value.into_iter().chain([("hosts".into(), secret.hosts.join(", "))])
    });
    Form::new(&fields, &saved.collect())
}

/// The variable and its hosts, unless the form now says what is wrong with them.
fn filled_in(form: &mut Form, name: Option<&str>) -> Option<(String, Vec<String>)> {
    let (variable, hosts) = (name.or(form.value("variable"))?.to_owned(), words(form.value("hosts")?));
    let field = if crate::text::is_variable_name(&variable) { "hosts" } else { "variable" };
    let checked =
        hosts_of_secret(&variable, &hosts).map_err(|failure| form.reject(field, failure.message)).ok()?;
    Some((variable, checked.iter().map(ToString::to_string).collect()))
}

impl Secrets {
    pub fn of(row: &BackendRow) -> Result<Self> {
        if !row.provider.network_control.can_relay() {
            bail!(
                "{} does not pass its connections through us, so it cannot keep secrets outside.",
                row.name
            );
        }
        Ok(Self { backend: row.name.clone(), selected: 0, form: None })
    }

    pub fn draw(&self, app: &App, canvas: &mut Canvas<'_>, width: u16) {
        if let Some((form, name)) = &self.form {
            let inside = canvas.popup(name.as_deref().unwrap_or("Add a secret"), form.height(width), ACCENT);
            return form.draw(canvas, inside);
        }
        let secrets = app.secrets_of(&self.backend).unwrap_or_default();
        let widest = secrets.iter().map(|secret| secret.variable.len()).max().unwrap_or(0);
        let row = |(index, Secret { variable, hosts, has_value }): (usize, &Secret)| {
            let (mark, style) = if index == self.selected { ('▸', SELECTED.bold()) } else { (' ', PLAIN) };
            let name = Span::styled(format!("{mark} {variable:widest$}"), style);
            Line::from(vec![
                name,
                format!("  → {}", hosts.join(", ")).into(),
                faint(if *has_value { "" } else { "  (no value)" }),
            ])
        };
        let mut rows: Vec<_> = secrets.iter().enumerate().map(row).collect();
        rows.extend(secrets.is_empty().then(|| "None yet. Press a to add one.".into()));
        rows.extend(paragraphs(&[Line::default(), faint(ABOUT_SECRETS).into()], width));
        let inside = canvas.popup(&format!("Secrets of {}", self.backend), rows.len(), ACCENT);
        canvas.scrolled(inside, &rows, (self.selected + 2).saturating_sub(inside.height.into()));
    }
}
