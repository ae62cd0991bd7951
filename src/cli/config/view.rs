//! `config show` and `config get`: the values in force, where each comes from, and no secret.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use super::hermes_keys::HERMES_KEYS;
use super::keys::{CLOSED_SECTIONS, Key, Keys, SUDO_PASSWORD, backend_key, general_fields, hermes_key};
use crate::cli::print;
use crate::config::secrets::{Mask, STARS};
use crate::config::{DEFAULT_BACKEND, Overrides, Source, edit};
use crate::failure::Result;

const MOST_WARNINGS: usize = 20;

#[derive(Serialize)]
struct Row {
    key: String,
    value: Value,
    source: String,
    /// Why the value cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    /// Why we do not act on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

pub fn show(keys: &Keys<'_>, as_json: bool) -> Result<()> {
    let mask = mask(keys);
    let rows = all_keys(keys).into_iter().filter_map(|key| row(keys, &mask, &key).transpose());
    print::listing(&rows.collect::<Result<Vec<_>>>()?, as_json, "", ["KEY", "SOURCE", "VALUE"], |row| {
        let remark = row.problem.as_ref().or(row.note.as_ref()).map(|remark| format!("  ({remark})"));
        [row.key.clone(), row.source.clone(), shown(&row.value) + &remark.unwrap_or_default()]
    })
}

pub fn get(keys: &Keys<'_>, typed: &str, as_json: bool) -> Result<u8> {
    let key = keys.resolve(typed);
    let Some(row) = row(keys, &mask(keys), &key)? else {
        if let Key::Path(path) = &key {
            keys.check_known_or_section(path)?;
        }
        print::note(&format!("{typed} is not set."));
        return Ok(1);
    };
    if let Some(problem) = &row.problem {
        print::note(&format!("{} in {}: {problem}", row.key, row.source));
    }
    row.note.iter().for_each(|note| print::note(&format!("{} {note}", row.key)));
    print::json_or_line(as_json, &row, &shown(&row.value)).map(|()| 0)
}

/// One sentence for each key whose value asks for something that will not happen.
pub fn unapplied(keys: &Keys<'_>) -> Result<Vec<String>> {
    let (mask, mut sentences) = (mask(keys), Vec::new());
    for key in all_keys(keys) {
        let Some(Row { key, value, source, note: Some(note), .. }) = row(keys, &mask, &key)? else {
            continue;
        };
        let known = hermes_key(&key);
        if value != "" && !value.is_null() && known.is_none_or(|known| known.is_thwarted(&value)) {
            if sentences.len() == MOST_WARNINGS {
                sentences
                    .push("More keys have no effect. `hermes-sandbox config show` marks them all.".into());
                break;
            }
            let hint = if known.is_some() { String::new() } else { keys.hint(&key) };
            sentences.push(format!("{key} ({source}) {note}{hint}"));
        }
    }
    Ok(sentences)
}

/// The declared keys, the others that the files have in our sections, then the providers' variables.
fn all_keys(keys: &Keys<'_>) -> Vec<Key> {
    let (variables, fields): (Vec<_>, Vec<_>) = keys.fields.iter().partition(|field| field.is_variable());
    let mut paths = vec![DEFAULT_BACKEND.to_owned()];
    paths.extend(fields.iter().map(|field| field.path()));
    paths.extend(general_fields().into_iter().map(|field| field.key));
    paths.extend(HERMES_KEYS.iter().map(|key| key.path.to_owned()));
    let declared: HashSet<_> = paths.iter().cloned().collect();
    let is_within_declared = |path: &str| {
        declared.contains(path) || path.match_indices('.').any(|(dot, _)| declared.contains(&path[..dot]))
    };
    for section in CLOSED_SECTIONS {
        let written = keys.config().value(section).map(edit::leaves).unwrap_or_default();
        let written = written.into_keys().map(|key| format!("{section}.{key}"));
        paths.extend(written.filter(|path| !is_within_declared(path)));
    }
    let variables = variables.iter().map(|field| Key::Variable(field.key.clone()));
    paths.into_iter().map(Key::Path).chain(variables).collect()
}

fn row(keys: &Keys<'_>, mask: &Mask, key: &Key) -> Result<Option<Row>> {
    let (Key::Variable(name) | Key::Path(name)) = key;
    let Some((mut value, source)) = in_force(keys, key)? else { return Ok(None) };
    let mut problem = None;
    match keys.field_at(name).map(|field| field.kind.check(&value)) {
        Some(Ok(plain)) => value = plain,
        Some(Err(expected)) => problem = Some(format!("must be {expected}")),
        None => {}
    }
    if name == DEFAULT_BACKEND {
        problem =
            keys.catalog.backend(&shown(&value), &Overrides::new()).err().map(|failure| failure.message);
    }
    hide_secrets(keys, mask, name.rsplit('.').next().unwrap_or_default(), &mut value);
    let source = match source {
        Source::File(path) => path.strip_prefix(keys.config().home()).unwrap_or(&path).display().to_string(),
        Source::Override => "flag".into(),
        Source::Environment => "environment".into(),
        Source::Default => "default".into(),
    };
    let note = matches!(key, Key::Path(_)).then(|| keys.note(name)).flatten();
    Ok(Some(Row { key: name.clone(), value, source, problem, note }))
}

fn in_force(keys: &Keys<'_>, key: &Key) -> Result<Option<(Value, Source)>> {
    let (catalog, config) = (keys.catalog, keys.config());
    let (Key::Variable(name) | Key::Path(name)) = key;
    Ok(match (key, backend_key(name).filter(|(_, key)| !key.contains('.'))) {
        (Key::Variable(_), _) if name == SUDO_PASSWORD => backend_setting(keys, None, "sudo_password"),
        (Key::Variable(_), _) => {
            config.variable(name, &catalog.env).map(|(text, source)| (text.into(), source))
        }
        _ if name == DEFAULT_BACKEND => Some(match &keys.backend {
            Some(backend) => (backend.as_str().into(), Source::Override),
            None => {
                let source =
                    config.backend_choice(&catalog.env)?.map_or(Source::Default, |(_, source)| source);
                (catalog.default_name()?.into(), source)
            }
        }),
        (_, Some((named, key))) if key != "backend" => backend_setting(keys, named, key),
        _ if let Some(field) = keys.fields.iter().find(|field| field.path() == *name) => {
            backend_setting(keys, None, &field.key)
        }
        _ => config.value_for(name, &catalog.env).map(|value| (value, config.source(name))).or_else(|| {
            let default = general_fields().into_iter().find(|field| field.key == *name)?.default?;
            Some((default.into(), Source::Default))
        }),
    })
}

/// For the backend in the key's path, else the one of `--backend`, else none in particular.
fn backend_setting(keys: &Keys<'_>, named: Option<&str>, key: &str) -> Option<(Value, Source)> {
    let (catalog, backend) = (keys.catalog, named.or(keys.backend.as_deref()));
    let settings = match backend.map(|name| catalog.backend(name, &Overrides::new())) {
        Some(Ok(backend)) => backend.settings,
        _ => keys.config().settings(backend.unwrap_or_default(), catalog.env.clone(), &Overrides::new()),
    };
    // Another provider's key still shows that provider's default.
    let found =
        settings.find(key).or_else(|| settings.with_defaults(&[keys.field(key)?.clone()]).find(key))?;
    Some((found.value, found.source))
}

fn mask(keys: &Keys<'_>) -> Mask {
    Mask::new(keys.config(), &keys.catalog.env, &keys.catalog.secret_keys())
}

fn hide_secrets(keys: &Keys<'_>, mask: &Mask, key: &str, value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(key, entry)| hide_secrets(keys, mask, key, entry))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_secrets(keys, mask, "", item)),
        Value::String(_) | Value::Number(_) if keys.is_secret(key) => *value = STARS.into(),
        Value::String(text) => *text = mask.apply(text).into_owned(),
        _ => {}
    }
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
