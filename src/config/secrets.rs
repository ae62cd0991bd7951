//! Keeps secrets out of runs, and out of anything shown or logged.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::{Config, Env, Settings, value};
use crate::failure::{Failure, Result};
use crate::text::is_variable_name;

pub const MAKE_TOKEN: &str = "MAKE_API_KEY";
pub const STARS: &str = "********";
/// Starring out anything shorter would garble ordinary text.
const SHORTEST_SECRET: usize = 6;
/// A shorter secret, such as the password `ubuntu`, may be in a value by chance.
const SHORTEST_UNMISTAKABLE: usize = 16;

/// Hermes's credentials, each with whether `env_passthrough` may list it.
static HERMES_KEYS: LazyLock<HashMap<&str, bool>> = LazyLock::new(|| {
    let groups = include_str!("hermes_keys.txt").split("\n\n").zip([false, true]);
    let names = |group: &'static str| {
        group.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
    };
    groups.flat_map(|(group, may_pass)| names(group).map(move |name| (name, may_pass))).collect()
});

fn hermes_key(name: &str) -> Option<bool> {
    let is_like = |prefix, suffixes: &[&str]| {
        name.starts_with(prefix) && suffixes.iter().any(|end| name.ends_with(end))
    };
    let is_generated = is_like("AUXILIARY_", &["_API_KEY", "_BASE_URL"])
        || is_like("GATEWAY_RELAY_", &["_SECRET", "_KEY", "_TOKEN"])
        || name.starts_with("_HERMES_FORCE_");
    if is_generated { Some(false) } else { HERMES_KEYS.get(name).copied() }
}

/// What a run starts with: on the host the caller's environment less its secrets, and anywhere `env_passthrough`.
pub fn inherited(settings: &Settings, provider_keys: &[String], on_host: bool) -> Result<Env> {
    let listed = settings.list("env_passthrough")?;
    check_passthrough(&listed, provider_keys)?;
    let mut env = values_of(settings, &listed);
    if on_host {
        // Hermes loads `.env` into its own environment, so its names are dropped from the caller's too.
        let is_basic =
            |name: &str| matches!(name, "PATH" | "HOME" | "USER" | "SHELL" | "LANG" | "TERM" | "TMPDIR");
        let is_withheld = |name: &String| {
            provider_keys.contains(name)
                || hermes_key(name).is_some()
                || (settings.config().dotenv().contains_key(name) && !is_basic(name))
        };
        let kept = settings.env().iter().filter(|(name, _)| !is_withheld(name));
        env = kept.map(|(name, value)| (name.clone(), value.clone())).chain(env).collect();
    }
    Ok(env)
}

/// The variables of a provider's own forward list. As in Hermes, that list may name a model's key.
pub fn forward(settings: &Settings, names: &[String], provider_keys: &[String]) -> Result<Env> {
    check_forwarded("the list of forwarded variables", names, provider_keys)?;
    Ok(values_of(settings, names))
}

pub fn check_passthrough(names: &[String], provider_keys: &[String]) -> Result<()> {
    check_forwarded("env_passthrough", names, provider_keys)?;
    match names.iter().find(|name| hermes_key(name) == Some(false)) {
        Some(name) => Err(withheld("env_passthrough", name, "one of Hermes's own secrets")),
        None => Ok(()),
    }
}

pub fn check_forwarded(list: &str, names: &[String], provider_keys: &[String]) -> Result<()> {
    if let Some(position) = names.iter().position(|name| !is_variable_name(name)) {
        let message = format!("Item {} of {list} is not a variable's name. List names only.", position + 1);
        return Err(Failure::needs_setup(message));
    }
    match names.iter().find(|name| provider_keys.contains(name)) {
        Some(name) => Err(withheld(list, name, "a provider's secret")),
        None => Ok(()),
    }
}

/// Refuses a provider's secret within a variable that the settings give by value, as `${NAME}` can put it.
pub fn check_given(settings: &Settings, given: &Env, provider_keys: &[String]) -> Result<()> {
    for (name, value) in given {
        let is_within = |key: &&String| {
            // The caller's value counts even where `.env` outranks it.
            let secrets = settings.variable(key).into_iter().chain(settings.env().get(*key).cloned());
            secrets
                .filter(|secret| !secret.is_empty() && value.contains(secret))
                .any(|secret| !is_chance(settings.config(), key, &secret))
        };
        if let Some(key) = provider_keys.iter().find(is_within) {
            let place = format!("the value of {name} in the settings of {}", settings.backend());
            return Err(withheld(&place, key, "a provider's secret"));
        }
    }
    Ok(())
}

/// Whether the text of `secret` can be in a setting without having come from the variable `key`.
fn is_chance(config: &Config, key: &str, secret: &str) -> bool {
    let written = config.0.written.to_string();
    let is_spelled_out = secret.len() < SHORTEST_UNMISTAKABLE && written.contains(secret);
    !written.contains(&format!("${{{key}}}")) && (secret.len() < SHORTEST_SECRET || is_spelled_out)
}

fn withheld(list: &str, name: &str, what: &str) -> Failure {
    Failure::needs_setup(format!("{name} is {what}, which no run may inherit. Remove it from {list}."))
}

fn values_of(settings: &Settings, names: &[String]) -> Env {
    let value = |name: &String| Some((name.clone(), settings.config().variable(name, settings.env())?.0));
    names.iter().filter_map(value).collect()
}

/// Whether a variable or key of this name holds a secret, rather than the place of one.
pub fn looks_secret(name: &str) -> bool {
    const WORDS: [&str; 9] =
        ["key", "pass", "passphrase", "credential", "credentials", "auth", "dsn", "pat", "cookie"];
    const ENDINGS: [&str; 6] = ["token", "secret", "password", "passwd", "apikey", "authorization"];
    const HARMLESS: [&str; 6] = ["_sock", "_path", "_file", "_dir", "_mode", "_ssh_key"];
    let name = format!("_{}", name.to_ascii_lowercase());
    let is_telling =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    name.split(['_', '-']).any(is_telling) && !HARMLESS.iter().any(|ending| name.ends_with(ending))
}

/// The part of a value that must not be seen: all of a secret, or the password within a URL.
fn secret_part(value: &str, is_secret: bool) -> Option<&str> {
    const PLAIN: [&str; 7] = ["enabled", "disabled", "default", "always", "required", "optional", "bearer"];
    let is_path = value.starts_with("~/")
        || (value.starts_with('/') && (value.contains('.') || !value.contains(char::is_uppercase)));
    let part = if is_secret && !is_path {
        value.trim()
    } else {
        let authority = value.split_once("://")?.1.split('/').next()?;
        authority.rsplit_once('@')?.0.split_once(':')?.1
    };
    let is_plain = PLAIN.iter().any(|word| part.eq_ignore_ascii_case(word));
    (part.len() >= SHORTEST_SECRET && !is_plain).then_some(part)
}

fn secrets_of<'a>(env: &'a Env, keys: &'a [String]) -> impl Iterator<Item = String> + 'a {
    let candidates = env.iter().filter(|(_, value)| value.len() >= SHORTEST_SECRET);
    candidates
        .filter_map(|(name, value)| secret_part(value, looks_secret(name) || keys.contains(name)))
        .map(Into::into)
}

/// Found once for each reading of the files.
pub(super) fn in_files(root: &Value, dotenv: &Env) -> Arc<[String]> {
    fn collect(key: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Object(entries) => entries.iter().for_each(|(key, value)| collect(key, value, found)),
            Value::String(text) => found.extend(secret_part(text, looks_secret(key)).map(Into::into)),
            _ => {}
        }
    }
    let mut found: Vec<String> = secrets_of(dotenv, &[]).collect();
    for section in ["terminal", "model", super::BRIDGE] {
        collect(section, value::at(root, section).unwrap_or(&Value::Null), &mut found);
    }
    found.into()
}

/// Stars out the values of secrets.
#[derive(Clone, Default)]
pub struct Mask {
    in_files: Arc<[String]>,
    /// Providers' secrets in `.env` whose names do not give them away.
    declared: Arc<[String]>,
    /// Whoever sets these chooses what is hidden.
    callers: Arc<[String]>,
}

impl Mask {
    pub fn new(config: &Config, env: &Env, provider_keys: &[String]) -> Self {
        let declared = provider_keys.iter().filter_map(|key| secret_part(config.dotenv().get(key)?, true));
        Self {
            in_files: config.0.secrets.clone(),
            declared: declared.map(Into::into).collect(),
            callers: secrets_of(env, provider_keys).collect(),
        }
    }

    /// Also hides the secrets among a run's own variables.
    pub fn with(&self, env: &Env) -> Self {
        Self { callers: self.callers.iter().cloned().chain(secrets_of(env, &[])).collect(), ..self.clone() }
    }

    /// Hides only the secrets in the user's files. With any other mask, a caller could keep a command from
    /// the person who approves it by setting `MY_TOKEN='rm -rf data'`.
    pub fn for_approver(&self) -> Self {
        Self { callers: Arc::default(), ..self.clone() }
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let secrets = self.in_files.iter().chain(self.declared.iter()).chain(self.callers.iter());
        let mut spans: Vec<_> = secrets
            .filter(|secret| text.contains(secret.as_str()))
            .flat_map(|secret| text.match_indices(secret.as_str()))
            .map(|(start, secret)| (start, start + secret.len()))
            .collect();
        if spans.is_empty() {
            return Cow::Borrowed(text);
        }
        spans.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in spans {
            // There is no text between secrets that overlap.
            if let Some(between) = text.get(done..start) {
                masked.extend([between, STARS]);
            }
            done = done.max(end);
        }
        Cow::Owned(masked + text.get(done..).unwrap_or_default())
    }
}
