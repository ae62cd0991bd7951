//! What the built-in providers share: the parts of their descriptions, and a way to report a step.

use crate::config::{Field, FieldKind, Settings};
use crate::failure::Result;
use crate::provider_api::{Abilities, Context, Description, Isolation, Progress};

pub const DEFAULT_IMAGE: &str = "nikolaik/python-nodejs:python3.11-nodejs20";
/// What package managers need, and `KILL` to end a process that has changed its user.
pub const CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];

/// A container on this machine.
pub fn container(name: &str, title: &str, fields: Vec<Field>) -> Description {
    Description {
        name: name.into(),
        title: title.into(),
        isolation: Isolation::Container,
        is_container: true,
        skip_container_guards: true,
        cache_path_base: Some("~/.hermes".into()),
        session_isolated_when_nonpersistent: true,
        abilities: Abilities { streaming: true, pty: true, project: true },
        fields,
        cost: "free".into(),
        ..Description::default()
    }
}

pub fn text(key: &str, label: &str, help: &str) -> Field {
    Field::new(key, label, FieldKind::Text, help)
}

pub fn secret(key: &str, label: &str, help: &str) -> Field {
    Field::new(key, label, FieldKind::Secret, help)
}

pub fn flag(key: &str, label: &str, help: &str) -> Field {
    Field::new(key, label, FieldKind::Flag, help)
}

pub fn list(key: &str, label: &str, help: &str) -> Field {
    Field::new(key, label, FieldKind::List, help)
}

/// Tells the person about a slow step.
pub fn announce(context: &Context, step: String) {
    context.person.progress(Progress { step, done: 0, total: None });
}

/// The default of a whole number among the common keys. Hermes writes those into the config, so only another value
/// shows a wish.
pub fn default_of(key: &str) -> Option<i64> {
    crate::config::common_fields().iter().find(|field| field.key == key)?.default.as_ref()?.parse().ok()
}

/// `container_memory` or `container_disk`, unless it is 0 or at its default, which was not made for a cloud's plans.
pub fn chosen_size(settings: &Settings, key: &str) -> Result<Option<i64>> {
    Ok(settings.integer(key)?.filter(|&size| size > 0 && Some(size) != default_of(key)))
}
