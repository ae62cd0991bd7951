//! How a setting is declared. Forms, validation and `config show` are all built from these.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// A key under `terminal` in lower case (`docker_image`), or a variable of `.env` in upper case.
    pub key: String,
    pub label: String,
    pub kind: FieldKind,
    /// One sentence: what it is for, or where to get it.
    #[serde(default)]
    pub help: String,
    /// What applies when it is unset, as a person would type it.
    #[serde(default)]
    pub default: Option<String>,
    #[serde(default)]
    pub presence: Presence,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldKind {
    Text,
    /// Masked on screen, and saved only to `.env`.
    Secret,
    Flag,
    Integer {
        least: i64,
        most: i64,
    },
    /// Zero or more.
    Number,
    Choice(Vec<String>),
    List,
    Map,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Required,
    #[default]
    Optional,
    /// Known to `config`, but left out of forms.
    Advanced,
}

impl Field {
    pub fn new(key: &str, label: &str, kind: FieldKind, help: &str) -> Self {
        let presence = Presence::Optional;
        Self { key: key.into(), label: label.into(), kind, help: help.into(), default: None, presence }
    }

    pub fn default_to(self, default: &str) -> Self {
        Self { default: Some(default.into()), ..self }
    }

    pub fn required(self) -> Self {
        Self { presence: Presence::Required, ..self }
    }

    pub fn advanced(self) -> Self {
        Self { presence: Presence::Advanced, ..self }
    }

    /// Whether it lives in `.env` rather than `config.yaml`.
    pub fn is_variable(&self) -> bool {
        !self.key.bytes().any(|byte| byte.is_ascii_lowercase())
    }
}
