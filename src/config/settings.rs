//! One backend's settings for one request. Each is looked up when asked for, strongest layer first.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use serde_json::Value;

use super::home::expand_tilde;
use super::loaded::{BACKEND_VARIABLE, BACKENDS};
use super::value::{self, Parsed, wrong_type};
use super::{Config, Env, Field, Overrides, Source, common_fields};
use crate::failure::Result;

#[derive(Clone)]
pub struct Settings {
    config: Config,
    backend: Arc<str>,
    env: Arc<Env>,
    overrides: Arc<Overrides>,
    fields: Arc<[Field]>,
}

pub struct Found {
    pub value: Value,
    /// What it is called in its source: `terminal.timeout`, `TERMINAL_TIMEOUT`.
    pub name: String,
    pub source: Source,
}

impl Config {
    pub fn settings(&self, backend: &str, env: Arc<Env>, overrides: &Overrides) -> Settings {
        let (backend, overrides) = (backend.trim().to_ascii_lowercase().into(), Arc::new(overrides.clone()));
        Settings { config: self.clone(), backend, env, overrides, fields: Arc::default() }
    }
}

/// The variable that Hermes copies `terminal.KEY` into.
pub(super) fn variable_of(key: &str) -> String {
    match key {
        "backend" => BACKEND_VARIABLE.into(),
        "sudo_password" => key.to_ascii_uppercase(),
        _ => format!("TERMINAL_{}", key.to_ascii_uppercase()),
    }
}

impl Settings {
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// As it was written, so it may be an alias or unknown.
    pub fn provider(&self) -> String {
        let named = || self.config.value_for(&format!("{BACKENDS}.{}.backend", self.backend), &self.env);
        let named = || named().map(|name| value::text(&name).unwrap_or_else(|_| name.to_string()));
        let provider = self.overrides.get("backend").cloned().or_else(named);
        provider.as_deref().unwrap_or(&self.backend).trim().to_ascii_lowercase()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The caller's environment.
    pub fn env(&self) -> &Env {
        &self.env
    }

    /// Adds a provider's defaults, ranges and choices, which outrank the common ones.
    pub fn with_defaults(&self, fields: &[Field]) -> Self {
        Self { fields: fields.iter().chain(self.fields.iter()).cloned().collect(), ..self.clone() }
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        let text = self.typed(key, value::text)?;
        Ok(text.filter(|text| key != "cwd" || !matches!(text.as_str(), "." | "auto" | "cwd")))
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        self.text(key)?.map(|path| expand_tilde(&path, &self.env)).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.typed(key, value::flag).map(Option::unwrap_or_default)
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, value::number)
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.typed(key, value::integer)
    }

    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        self.typed(key, value::list).map(Option::unwrap_or_default)
    }

    pub fn map(&self, key: &str) -> Result<Env> {
        self.typed(key, value::map).map(Option::unwrap_or_default)
    }

    pub fn lists(&self, key: &str) -> Result<BTreeMap<String, Vec<String>>> {
        self.typed(key, value::lists).map(Option::unwrap_or_default)
    }

    /// The same backend and caller, under another load of the files.
    pub fn under(&self, config: Config) -> Self {
        Self { config, ..self.clone() }
    }

    /// By the user, not by a default.
    pub fn is_set(&self, key: &str) -> bool {
        self.chosen(key).is_some()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let key = if name == "SUDO_PASSWORD" { "sudo_password" } else { name };
        value::text(&self.find(key)?.value).ok()
    }

    pub fn secret(&self, name: &str) -> Option<SecretString> {
        self.variable(name).map(SecretString::from)
    }

    /// The value in force for a key or a variable, unchecked.
    pub fn find(&self, key: &str) -> Option<Found> {
        self.chosen(key).or_else(|| {
            let default = self.field(key)?.default.as_deref().filter(|default| !default.is_empty())?;
            Some(Found { value: default.into(), name: key.into(), source: Source::Default })
        })
    }

    fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().chain(common_fields()).find(|field| field.key == key)
    }

    /// An empty override or named backend's value hides the layers below. Elsewhere empty is unset.
    fn chosen(&self, key: &str) -> Option<Found> {
        let is_set = |found: &Found| !value::is_blank(&found.value);
        let in_yaml = |name: String| {
            let value = self.config.value_for(&name, &self.env)?;
            Some(Found { value, source: self.config.source(&name), name })
        };
        let in_variable = |name: String| {
            let (text, source) = self.config.variable(&name, &self.env)?;
            Some(Found { value: text.into(), name, source })
        };
        let found = if let Some(text) = self.overrides.get(key) {
            Some(Found { value: text.as_str().into(), name: key.into(), source: Source::Override })
        } else if super::field::is_variable(key) {
            in_variable(key.into())
        } else if let Some(field) = self.field(key).filter(|field| field.is_ours) {
            in_yaml(format!("{BACKENDS}.{}.{key}", self.backend)).or_else(|| in_yaml(field.path()))
        } else {
            in_yaml(format!("{BACKENDS}.{}.{key}", self.backend))
                .or_else(|| in_yaml(format!("terminal.{key}")).filter(is_set))
                .or_else(|| in_variable(variable_of(key)))
        };
        found.filter(is_set)
    }

    fn typed<T>(&self, key: &str, read: fn(&Value) -> Parsed<T>) -> Result<Option<T>> {
        let Some(Found { value, name, source }) = self.find(key) else { return Ok(None) };
        let reading = match self.field(key) {
            Some(field) => field.kind.check(&value).and_then(|checked| read(&checked)),
            None => read(&value),
        };
        reading.map(Some).map_err(|expected| wrong_type(&name, source, &expected))
    }
}
