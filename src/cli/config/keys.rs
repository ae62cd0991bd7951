//! Which keys exist, what a typed name refers to, and whether a value suits it.

use serde_json::Value;

use super::hermes_keys::{HERMES_KEYS, HermesKey};
use crate::config::edit::{FOLLOW_HERMES, check_backend_name};
use crate::config::network::{ALLOW_HOSTS, DENY_HOSTS, SECRETS};
use crate::config::{
    BACKENDS, BRIDGE, BRIDGED_BACKEND, Config, DEFAULT_BACKEND, Field, FieldKind, Overrides, common_fields,
    parse_yaml, secrets,
};
use crate::engine::{IN_A_BACKEND, UNDO, undo_fields};
use crate::failure::{Result, failure};
use crate::guard::{Policy, PolicySettings};
use crate::integrate::bridge::APPROVING_CHATS;
use crate::provider_api::network::{hosts_of_secret, rules};
use crate::providers::Catalog;
use crate::setup::PROJECT;
use crate::text::{is_variable_name, suggestion};

/// Two names for one secret. We save it only as the variable.
pub const SUDO_PASSWORD: &str = "SUDO_PASSWORD";
pub const SUDO_PASSWORD_KEY: &str = "terminal.sudo_password";
const RULES: &str = "hermes_sandbox.rules";

pub const CLOSED_SECTIONS: [&str; 3] = ["terminal", "approvals", BRIDGE];
/// Within those, the places whose keys are checked by whatever reads them.
const OPEN_PLACES: [&str; 2] = [RULES, "hermes_sandbox.make.api_shells"];

/// The keys that we read and that are not a backend's, by their whole path.
pub fn general_fields() -> Vec<Field> {
    use FieldKind::{Flag, List, Number, Text};
    let field = |path, kind| Field::new(path, path, kind, "");
    let general = vec![
        field("approvals.mode", FieldKind::choice(&["manual", "smart", "off"])).default_to("manual"),
        field("approvals.timeout", FieldKind::Seconds { least: 0, most: i32::MAX.into() }).default_to("300"),
        field("approvals.deny", List),
        field("command_allowlist", List),
        field("plugins.enabled", List),
        field("plugins.disabled", List),
        field(BRIDGED_BACKEND, Text),
        field(FOLLOW_HERMES, Flag).default_to("true"),
        Field::new(PROJECT, PROJECT, Text, "`auto` for the caller's own project, or one fixed folder."),
        field("hermes_sandbox.agent_backends", List),
        field(APPROVING_CHATS, List),
        field("hermes_sandbox.waive_persistent", Flag).default_to("false"),
        field("hermes_sandbox.daily_budget", Number),
    ];
    [general, undo_fields(), crate::code::fields()].concat()
}

pub enum Key {
    Variable(String),
    Path(String),
}

pub struct Keys<'a> {
    pub catalog: &'a Catalog,
    /// The common fields and every provider's, each key once.
    pub fields: Vec<Field>,
    /// The backend that `--backend` named.
    pub backend: Option<String>,
}

impl<'a> Keys<'a> {
    pub fn new(catalog: &'a Catalog, backend: Option<String>) -> Self {
        let mut keys = Self { catalog, fields: common_fields().to_vec(), backend };
        keys.declare(catalog.descriptions().flat_map(|description| &description.fields));
        keys
    }

    pub fn declare<'b>(&mut self, fields: impl Iterator<Item = &'b Field>) {
        for field in fields {
            if self.field(&field.key).is_none() {
                self.fields.push(field.clone());
            }
        }
    }

    pub fn config(&self) -> &'a Config {
        &self.catalog.config
    }

    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key == key)
    }

    pub fn resolve(&self, typed: &str) -> Key {
        let (upper, lower) = (typed.to_ascii_uppercase(), typed.to_ascii_lowercase());
        let copied = typed
            .strip_prefix("TERMINAL_")
            .map(str::to_ascii_lowercase)
            .filter(|key| self.field(key).is_some() || HermesKey::at(&format!("terminal.{key}")).is_some());
        if matches!(typed, "sandbox" | "TERMINAL_ENV") {
            Key::Path(DEFAULT_BACKEND.into())
        } else if let Some(key) = copied {
            Key::Path(format!("terminal.{key}"))
        } else if typed == SUDO_PASSWORD_KEY {
            Key::Variable(SUDO_PASSWORD.into())
        } else if is_variable_name(typed)
            && (typed == upper || self.field(&upper).is_some() || is_credential(&lower))
        {
            Key::Variable(upper)
        } else {
            Key::Path(typed.into())
        }
    }

    pub fn is_secret(&self, name: &str) -> bool {
        secrets::looks_secret(name) || self.field(name).is_some_and(|field| field.kind == FieldKind::Secret)
    }

    /// Every name that is ours to read, for suggestions.
    fn known(&self) -> Vec<String> {
        let name = |field: &Field| if field.is_variable() { field.key.clone() } else { field.path() };
        let others = HERMES_KEYS
            .iter()
            .map(|key| key.path)
            .chain(["sandbox", DEFAULT_BACKEND, RULES])
            .map(String::from);
        let general = general_fields().into_iter().map(|field| field.key);
        self.fields.iter().map(name).chain(general).chain(others).collect()
    }

    pub fn suggestion(&self, typed: &str) -> String {
        let known = self.known();
        let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
        if let Some(whole) = known.iter().find(|known| known.strip_prefix("hermes_sandbox.") == Some(typed)) {
            return format!(" Did you mean `{whole}`?");
        }
        let near = suggestion(typed, known.iter().map(String::as_str));
        let moved = known
            .iter()
            .find(|known| *known != typed && last(known) == last(typed))
            .filter(|_| near.is_empty());
        moved.map_or(near, |known| format!(" Did you mean `{known}`?"))
    }

    /// Refuses a key that nothing reads.
    pub fn check_known(&self, path: &str) -> Result<()> {
        if self.is_stray(path) {
            Err(failure!("`{path}` is not a setting.{}", self.hint(path)))
        } else {
            Ok(())
        }
    }

    /// Hermes has many more keys than we know, so other sections stay open.
    fn is_stray(&self, path: &str) -> bool {
        let section = path.split('.').next().unwrap_or_default();
        if CLOSED_SECTIONS.contains(&section) {
            let is_open = OPEN_PLACES
                .iter()
                .filter_map(|place| path.strip_prefix(place))
                .any(|rest| rest.is_empty() || rest.starts_with('.'));
            !is_open && self.field_at(path).is_none() && hermes_key(path).is_none()
        } else {
            let ours = CLOSED_SECTIONS.into_iter().chain(["plugins", "command_allowlist", "sandbox"]);
            let is_mistyped =
                ours.clone().all(|name| name != section) && !suggestion(section, ours).is_empty();
            is_mistyped || self.field(path).is_some() || matches!(section, "backend" | "sandbox" | "undo")
        }
    }

    /// What a person should know of a key that we do not act on. It completes a sentence that starts with the key.
    pub fn note(&self, path: &str) -> Option<String> {
        match hermes_key(path) {
            Some(key) => key.note(),
            None => (!is_section(path) && self.is_stray(path))
                .then(|| "is not a setting that hermes-sandbox knows, so it has no effect here.".into()),
        }
    }

    pub fn hint(&self, path: &str) -> String {
        self.suggestion(&backend_key(path).map_or(path.into(), |(_, key)| format!("terminal.{key}")))
    }

    /// A whole section can be read and removed, though not set.
    pub fn check_known_or_section(&self, path: &str) -> Result<()> {
        if is_section(path) { Ok(()) } else { self.check_known(path) }
    }

    /// The declared type of a whole path, if it has one.
    pub fn field_at(&self, path: &str) -> Option<Field> {
        let kind = match backend_key(path).map(|(_, key)| key.split_once('.').ok_or(key)) {
            Some(Err("backend")) => FieldKind::Text,
            Some(Err("project")) if path.starts_with(BACKENDS) => FieldKind::Text,
            _ if backend_key(path)
                .is_some_and(|(name, key)| name.is_some() && IN_A_BACKEND.contains(&key)) =>
            {
                FieldKind::Flag
            }
            Some(Err(key)) => {
                let stands_here = |field: &&Field| path.starts_with(BACKENDS) || field.path() == path;
                self.field(key).filter(|field| !field.is_variable()).filter(stands_here)?.kind.clone()
            }
            _ if secret_at(path).is_some() => FieldKind::List,
            Some(Ok((map, _))) => {
                self.field(map).filter(|field| field.kind == FieldKind::Map).map(|_| FieldKind::Text)?
            }
            None if path.starts_with("hermes_sandbox.prices.") && path.split('.').count() == 4 => {
                FieldKind::Number
            }
            None if let Some(field) = self.fields.iter().find(|field| field.path() == path) => {
                field.kind.clone()
            }
            None => return general_fields().into_iter().find(|field| field.key == path),
        };
        Some(Field::new(path, path, kind, ""))
    }

    /// A field that only we know, with a provider that can judge its value.
    fn own_field_at(&self, path: &str) -> Option<(&str, &Field)> {
        let is_it = |field: &&Field| field.is_ours && path.rsplit('.').next() == Some(&field.key);
        self.catalog.descriptions().find_map(|it| Some((it.name.as_str(), it.fields.iter().find(is_it)?)))
    }

    /// The value to store at `path` for what was typed.
    pub fn parse(&self, path: &str, text: &str) -> Result<Value> {
        let (backend, key) = backend_key(path).unwrap_or_default();
        backend.map(check_backend_name).transpose()?;
        let Some(field) = self.field_at(path) else { return untyped(path, text) };
        if text.trim().is_empty() && key != "backend" {
            return Ok(if field.kind == FieldKind::List { Value::Array(Vec::new()) } else { "".into() });
        }
        if text.starts_with("${") && text.ends_with('}') {
            return Ok(text.into());
        }
        let value = field.required().parse(text)?;
        let names = || -> Vec<String> { serde_json::from_value(value.clone()).unwrap_or_default() };
        let existing = |name: &str| self.catalog.backend(name, &Overrides::new()).map(|backend| backend.name);
        match (path, key) {
            (DEFAULT_BACKEND, _) if text.trim().eq_ignore_ascii_case(BRIDGE) => Ok(BRIDGE.into()),
            (DEFAULT_BACKEND | BRIDGED_BACKEND, _) => existing(text).map(Value::from),
            ("hermes_sandbox.agent_backends", _) => names().iter().map(|name| existing(name)).collect(),
            (APPROVING_CHATS, _)
                if names().iter().any(|name| FieldKind::Flag.check(&name.as_str().into()).is_ok()) =>
            {
                Err(failure!("{APPROVING_CHATS} lists Hermes's platforms by name, such as `telegram,slack`."))
            }
            _ if let Some(variable) = secret_at(path) => hosts_of_secret(variable, &names()).map(|_| value),
            _ if path.ends_with(ALLOW_HOSTS) || path.ends_with(DENY_HOSTS) => {
                rules(path, &names()).map(|_| value)
            }
            _ if let Some((provider, field)) = self.own_field_at(path) => {
                let backend = self
                    .catalog
                    .backend(provider, &Overrides::from([(field.key.clone(), value.to_string())]))?;
                backend.provider.plan(&backend.settings, None).map(|_| value)
            }
            (_, "backend") => {
                let chosen = Overrides::from([("backend".into(), text.into())]);
                let backend = self.catalog.backend(backend.unwrap_or_default(), &chosen)?;
                Ok(backend.description.name.as_str().into())
            }
            (_, "env_passthrough") => {
                secrets::check_passthrough(&names(), &self.catalog.secret_keys()).map(|()| value)
            }
            _ if key.ends_with("_forward_env") => {
                secrets::check_forwarded(path, &names(), &self.catalog.secret_keys()).map(|()| value)
            }
            _ => Ok(value),
        }
    }
}

fn is_section(path: &str) -> bool {
    CLOSED_SECTIONS.contains(&path) || matches!(path, BACKENDS | UNDO | "hermes_sandbox.prices")
}

/// Under a named backend too, which has only the one name for its provider.
pub fn hermes_key(path: &str) -> Option<&'static HermesKey> {
    match backend_key(path) {
        Some((Some(_), key)) if key != "env_type" => HermesKey::at(&format!("terminal.{key}")),
        _ => HermesKey::at(path),
    }
}

/// What follows `hermes_sandbox.backends.` in a path.
pub fn under_backends(path: &str) -> Option<&str> {
    path.strip_prefix(BACKENDS)?.strip_prefix('.')
}

/// For a key of a backend: the backend's name unless it is under `terminal`, and the key.
pub fn backend_key(path: &str) -> Option<(Option<&str>, &str)> {
    let named = || under_backends(path)?.split_once('.').map(|(name, key)| (Some(name), key));
    path.strip_prefix("terminal.").map(|key| (None, key)).or_else(named)
}

/// The variable whose hosts stand at this path.
fn secret_at(path: &str) -> Option<&str> {
    let key = backend_key(path).filter(|(name, _)| name.is_some()).map(|(_, key)| key);
    key.or(path.strip_prefix("hermes_sandbox."))?.strip_prefix(SECRETS)?.strip_prefix('.')
}

/// Narrower than what is masked: `record_key` and `max_tokens` are ordinary settings.
pub fn is_credential(path: &str) -> bool {
    let ends_with = |ending: &&str| path.to_ascii_lowercase().ends_with(ending);
    ["api_key", "token", "secret", "password"].iter().any(ends_with) && secret_at(path).is_none()
}

/// For a key with no declared type: a flag, a number or something in brackets is that, and the rest is text.
fn untyped(path: &str, text: &str) -> Result<Value> {
    let is_bracketed = text.starts_with(['[', '{']);
    let value = parse_yaml(text)
        .ok()
        .filter(|value| is_bracketed || (!value.is_string() && value.to_string().eq(text)));
    let value = value.unwrap_or_else(|| text.into());
    if path == RULES {
        let invalid = |fault| failure!("{RULES} must be a list of rules: {fault}.");
        let user_rules = serde_json::from_value(value.clone()).map_err(|error| invalid(error.to_string()))?;
        Policy::new(PolicySettings { user_rules, ..PolicySettings::default() }).map_err(invalid)?;
    }
    Ok(value)
}
