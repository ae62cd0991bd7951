//! The changes that save and remove a backend.

use serde_json::Value;

use super::Change;
use crate::config::network::NETWORK;
use crate::config::settings::variable_of;
use crate::config::{BACKENDS, BRIDGE, Config, Env, Field, FieldKind, Overrides, common_fields};
use crate::failure::{Result, bail, failure};
use crate::text::visible;

/// Saves a form: in each field's usual place for a provider's own backend, else under the backend's name.
/// The network always goes there, as a general one stops the backends that cannot enforce it.
/// Values that already apply are not written, and an empty one is unset.
pub fn backend_changes(
    config: &Config,
    backend: &str,
    provider: &str,
    fields: &[Field],
    values: &Overrides,
) -> Result<Vec<Change>> {
    let settings_of =
        |name| config.settings(name, Default::default(), &Overrides::new()).with_defaults(fields);
    let (current, shared) = (settings_of(backend), settings_of(""));
    let section = format!("{BACKENDS}.{}", current.backend());
    let entry = config.written(&section).and_then(Value::as_object);
    let is_named =
        current.backend() != provider || entry.is_some_and(|keys| keys.keys().any(|key| key != NETWORK));
    let mut changes = Vec::new();
    if current.provider() != provider {
        check_backend_name(current.backend())?;
        changes.push(Change::set(format!("{section}.backend"), provider));
    }
    for (key, text) in values.iter().filter(|(key, _)| *key != "backend") {
        let field = fields.iter().chain(common_fields()).find(|field| field.key == *key);
        let field = field.ok_or_else(|| failure!("{provider} has no setting `{}`.", visible(key)))?;
        let value = field.parse(text)?;
        let present = current.find(key).map_or(Ok(Value::Null), |found| field.kind.check(&found.value));
        if present.as_ref() == Ok(&value) {
            continue;
        }
        let is_named = is_named || key == NETWORK;
        let path = if is_named { format!("{section}.{key}") } else { field.path() };
        let name = if field.is_variable() { key.clone() } else { variable_of(key) };
        changes.push(match (field.is_variable() || field.kind == FieldKind::Secret, value) {
            (true, Value::Null) => Change::UnsetVariable { name },
            (true, _) => Change::SetVariable { name, value: text.trim().into() },
            (false, Value::Null) if is_named && shared.is_set(key) => Change::Set { path, value: "".into() },
            (false, Value::Null) => Change::Unset { path },
            (false, value) => Change::Set { path, value },
        });
    }
    Ok(changes)
}

/// The default backend cannot be removed: commands would move to another without anyone choosing it.
pub fn remove_backend_changes(config: &Config, name: &str) -> Result<Vec<Change>> {
    let name = name.to_ascii_lowercase();
    if !config.named_backends().contains(&name) {
        bail!("`{}` is not one of the backends under {BACKENDS}.", visible(&name));
    }
    // A provider's own backend outlives its entry.
    let is_renamed = config.settings(&name, Default::default(), &Overrides::new()).provider() != name;
    if is_renamed && config.default_backend(&Env::new())?.as_ref() == Some(&name) {
        bail!("`{name}` is the default backend. Make another the default first.");
    }
    Ok(vec![Change::Unset { path: format!("{BACKENDS}.{name}") }])
}

pub fn check_backend_name(name: &str) -> Result<()> {
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && name.len() <= 64
        && !name.eq_ignore_ascii_case(BRIDGE);
    is_valid.then_some(()).ok_or_else(|| {
        failure!("A backend's name has up to 64 letters, digits, `-` and `_`, and is not `{BRIDGE}`.")
    })
}
