//! How a setting is declared. Forms, validation and `config show` are all built from these.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::network;
use super::value::{self, Parsed};
use crate::failure::{Result, bail, failure};
use crate::text::suggestion;

pub const MIRROR_INCLUDE: &str = "mirror_include";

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
    /// It stands under `hermes_sandbox` in place of `terminal`, as Hermes does not know it, and has no variable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ours: bool,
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
    /// Whole seconds. It may be typed as `5m`, and is saved as the plain number that Hermes reads.
    Seconds {
        least: i64,
        most: i64,
    },
    /// Whole megabytes, which may likewise be typed as `2g`.
    Megabytes {
        least: i64,
        most: i64,
    },
    /// Zero or more.
    Number,
    Choice(Vec<String>),
    List,
    Map,
    /// A list for each name.
    Lists,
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
        let (presence, is_ours) = (Presence::Optional, false);
        Self {
            key: key.into(),
            label: label.into(),
            kind,
            help: help.into(),
            default: None,
            presence,
            is_ours,
        }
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

    pub fn ours(self) -> Self {
        Self { is_ours: true, ..self }
    }

    /// Where it stands in `config.yaml` for every backend.
    pub fn path(&self) -> String {
        format!("{}.{}", if self.is_ours { "hermes_sandbox" } else { "terminal" }, self.key)
    }

    /// Whether it lives in `.env` rather than `config.yaml`.
    pub fn is_variable(&self) -> bool {
        is_variable(&self.key)
    }

    /// Checks what a person typed, and gives the value to store. The error never repeats the text.
    pub fn parse(&self, text: &str) -> Result<Value> {
        let text = text.trim();
        if text.is_empty() && self.presence == Presence::Required {
            bail!(NeedsSetup, "{} needs a value.", self.key);
        }
        if text.is_empty() {
            return Ok(Value::Null);
        }
        let items = || text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let pair =
            |item: &str| item.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.into()));
        let typed = match self.kind {
            FieldKind::List if !text.starts_with('[') => items().collect(),
            FieldKind::Map if !text.starts_with('{') => {
                items().map(pair).collect::<Option<_>>().map_or(Value::Null, Value::Object)
            }
            _ => text.into(),
        };
        self.kind.check(&typed).map_err(|expected| {
            let hint = match &self.kind {
                FieldKind::Choice(choices) => suggestion(text, choices.iter().map(String::as_str)),
                _ => String::new(),
            };
            failure!(NeedsSetup, "{} must be {expected}.{hint}", self.key)
        })
    }
}

pub(super) fn is_variable(key: &str) -> bool {
    !key.bytes().any(|byte| byte.is_ascii_lowercase())
}

impl FieldKind {
    pub fn choice(choices: &[&str]) -> Self {
        Self::Choice(choices.iter().map(|choice| (*choice).into()).collect())
    }

    /// `value` in its plainest spelling, or what it should have been.
    pub fn check(&self, value: &Value) -> Parsed<Value> {
        match self {
            Self::Text | Self::Secret => value::text(value).map(Value::from),
            Self::Flag => value::flag(value).map(Value::from),
            Self::List => value::list(value).map(Value::from),
            Self::Map => value::map(value).map(Value::from_iter),
            Self::Lists => value::lists(value).map(Value::from_iter),
            Self::Integer { least, most } => whole(value, *least, *most),
            Self::Seconds { least, most } => whole(&value::seconds(value).ok().into(), *least, *most)
                .map_err(|expected| expected + ": seconds, or a duration such as 5m"),
            Self::Megabytes { least, most } => whole(&value::megabytes(value).ok().into(), *least, *most)
                .map_err(|expected| expected + ": megabytes, or a size such as 2g"),
            Self::Number => match value::number(value) {
                Ok(number) if number >= 0.0 => Ok(value::integer(value).map_or(number.into(), Value::from)),
                _ => Err("a number, 0 or more".into()),
            },
            Self::Choice(choices) => {
                // YAML 1.1 writers turn a bare `off` into `false`.
                let text =
                    if *value == false { "off".into() } else { value::text(value).unwrap_or_default() };
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
                choice
                    .map(|choice| choice.as_str().into())
                    .ok_or_else(|| format!("one of {}", choices.join(", ")))
            }
        }
    }
}

fn whole(value: &Value, least: i64, most: i64) -> Parsed<Value> {
    match value::integer(value) {
        Ok(number) if (least..=most).contains(&number) => Ok(number.into()),
        _ if most >= i64::from(i32::MAX) => Err(format!("a whole number, {least} or more")),
        _ => Err(format!("a whole number from {least} to {most}")),
    }
}

/// The keys that are no one provider's.
pub fn common_fields() -> &'static [Field] {
    use FieldKind::{Flag, List, Number, Text};
    static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| {
        let from = |least| FieldKind::Seconds { least, most: i32::MAX.into() };
        let size = || FieldKind::Megabytes { least: 0, most: i32::MAX.into() };
        let ours = [
            Field::new(
                network::NETWORK,
                "Network",
                FieldKind::choice(&["ask", "open", "off"]),
                "Whether it asks before it connects.",
            ),
            Field::new(network::ALLOW_HOSTS, "Allowed hosts", List, "Reached without a question."),
            Field::new(network::DENY_HOSTS, "Denied hosts", List, "Never reached."),
            Field::new(
                network::SECRETS,
                "Secrets",
                FieldKind::Lists,
                "The hosts that each variable is sent to.",
            )
            .advanced(),
            Field::new(network::DOWNLOADS_ONLY, "Downloads only", Flag, "Package hosts take no uploads.")
                .default_to("false")
                .advanced(),
            Field::new(network::ADDRESSES, "Made-up addresses", Text, "What names resolve to inside.")
                .default_to("198.18.0.0/15")
                .advanced(),
            Field::new(
                MIRROR_INCLUDE,
                "Mirror too",
                List,
                "Ignored or private files that travel all the same.",
            )
            .advanced(),
        ];
        let of_terminal = [
            Field::new("timeout", "Time limit", from(1), "Seconds that one command may take.")
                .default_to("180"),
            Field::new("cwd", "Directory", Text, "Where commands start, inside the sandbox."),
            Field::new("lifetime_seconds", "Idle time", from(0), "Seconds until an idle sandbox stops.")
                .default_to("300"),
            Field::new("container_cpu", "CPUs", Number, "0 means no limit.").default_to("1"),
            Field::new("container_memory", "Memory", size(), "In MB, or such as 2g; 0 means no limit.")
                .default_to("5120"),
            Field::new("container_disk", "Disk", size(), "In MB, or such as 50g; 0 means no limit.")
                .default_to("51200"),
            Field::new("container_persistent", "Keep files", Flag, "Files outlive sessions and restarts.")
                .default_to("true"),
            Field::new("env_passthrough", "Variables to pass", List, "Names of variables that runs inherit."),
            Field::new(
                "shell_init_files",
                "Start-up files",
                List,
                "The sandbox's files that a session reads first.",
            )
            .advanced(),
            Field::new("auto_source_bashrc", "Read .bashrc", Flag, "For an agent's session on this machine.")
                .default_to("false")
                .advanced(),
            Field::new("credential_files", "Credential files", List, "Hermes home files for sandboxes.")
                .advanced(),
        ];
        of_terminal.into_iter().chain(ours.map(Field::ours)).collect()
    });
    &FIELDS
}
