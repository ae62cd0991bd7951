//! `config set` and `config unset`: which changes a typed key and value stand for.

use std::io::{IsTerminal, Read};

use serde_json::Value;

use super::hermes_keys::HermesKey;
use super::keys::{Key, Keys, SUDO_PASSWORD, SUDO_PASSWORD_KEY, hermes_key, is_credential, under_backends};
use crate::cli::{print, prompt};
use crate::config::edit::{self, Change, FOLLOW_HERMES};
use crate::config::{BACKENDS, BRIDGE, BRIDGED_BACKEND, Config, DEFAULT_BACKEND, common_fields};
use crate::failure::{OrFail, Result, bail, failure};
use crate::text::visible;

pub fn set(keys: &Keys<'_>, typed: &str, text: Option<String>, force: bool, as_json: bool) -> Result<()> {
    if let Some((key, _)) = typed.split_once('=') {
        bail!("Put a space after {key}, not `=`: `config set KEY VALUE`.");
    }
    let key = key_to_change(keys, typed);
    if let (Key::Path(path), false) = (&key, force) {
        let advise = |failure| failure!("{failure} To save it anyway, add --force.");
        keys.check_known(path).map_err(advise)?;
    }
    let text = text.map_or_else(|| read_value(typed), Ok)?;
    let path = match &key {
        Key::Variable(name) => (name == SUDO_PASSWORD).then_some(SUDO_PASSWORD_KEY),
        Key::Path(path) => Some(path.as_str()),
    };
    let mut notice = None;
    let written = path.filter(|path| path.starts_with(BACKENDS)).unwrap_or(typed).to_owned();
    let note = path.and_then(hermes_key).and_then(HermesKey::note);
    let changes = match key {
        Key::Variable(name) => {
            match (keys.field(&name), keys.suggestion(&name)) {
                (Some(field), _) => drop(field.parse(&text)?),
                (None, hint) if !hint.is_empty() => print::note(&format!("No backend reads {name}.{hint}")),
                (None, _) => {}
            }
            let outranking = unset_outranking_key(keys, &name);
            outranking.into_iter().chain([Change::SetVariable { name, value: text }]).collect()
        }
        // Hermes expands the reference, so the secret itself can stay out of config.yaml.
        Key::Path(path) if is_credential(&path) && !text.is_empty() && !text.starts_with("${") => {
            let name =
                path.to_ascii_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            let reference = Change::Set { path, value: format!("${{{name}}}").into() };
            vec![Change::SetVariable { name, value: text }, reference]
        }
        Key::Path(path) => match (path.as_str(), keys.parse(&path, &text)?) {
            (DEFAULT_BACKEND, Value::String(name)) if name != BRIDGE => {
                notice = keys.config().hermes_notice(&name, &keys.catalog.env);
                vec![Change::MakeDefault { backend: name }]
            }
            (DEFAULT_BACKEND, value) => {
                // Copies the old default to hermes_sandbox.backend, so that it stays in use.
                let kept = keys.catalog.chosen_default()?;
                let kept = kept.map(|name| Change::set(BRIDGED_BACKEND, name));
                kept.into_iter().chain([Change::Set { path, value }]).collect()
            }
            (_, value) => vec![Change::Set { path, value }],
        },
    };
    save(
        keys.config(),
        &changes,
        as_json,
        &format!("Set {written}"),
        &format!("{typed} already has that value."),
    )?;
    note.iter().for_each(|note| print::note(&format!("{typed} {note}")));
    notice.iter().for_each(|notice| print::note(notice));
    Ok(())
}

pub fn unset(keys: &Keys<'_>, typed: &str, as_json: bool) -> Result<()> {
    let config = keys.config();
    let changes = match key_to_change(keys, typed) {
        Key::Variable(name) => {
            unset_outranking_key(keys, &name).into_iter().chain([Change::UnsetVariable { name }]).collect()
        }
        Key::Path(path) => match under_backends(&path).filter(|name| !name.contains('.')) {
            Some(name) => edit::remove_backend_changes(config, name)?,
            None if typed == "sandbox" && config.has_own_default()? => {
                [BRIDGED_BACKEND, FOLLOW_HERMES].map(|path| Change::Unset { path: path.into() }).into()
            }
            // Also the top-level `sandbox`, which would then apply.
            None if typed == "sandbox" => vec![Change::Unset { path }, Change::Unset { path: typed.into() }],
            None => {
                if config.value(&path).is_none() {
                    keys.check_known_or_section(&path)?;
                }
                vec![Change::Unset { path }]
            }
        },
    };
    save(
        config,
        &changes,
        as_json,
        &format!("Removed {typed}"),
        &format!("{typed} is not set in the files."),
    )?;
    // A weaker source now decides, and it may be Hermes's choice of this machine.
    if typed == "sandbox"
        && let Some((name, source)) = Config::load(config.home())?.backend_choice(&keys.catalog.env)?
    {
        print::note(&format!("The default backend is now {name}, from {source}."));
    }
    Ok(())
}

fn key_to_change(keys: &Keys<'_>, typed: &str) -> Key {
    match keys.resolve(typed) {
        Key::Path(path) if path != DEFAULT_BACKEND => Key::Path(own_path(keys, &path)),
        key => key,
    }
}

/// With `--backend`, a shared key or one under `terminal` means that backend's. A provider's own key stays
/// where Hermes reads it.
fn own_path(keys: &Keys<'_>, path: &str) -> String {
    let is_shared = common_fields().iter().any(|field| {
        path.strip_prefix(&field.path()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    });
    let has_own = |name: &String| {
        let is_providers = keys.catalog.descriptions().any(|provider| provider.name == *name);
        let is_written =
            || keys.config().written(&path.replacen("terminal", &format!("{BACKENDS}.{name}"), 1)).is_some();
        keys.config().named_backends().contains(name) && (!is_providers || is_written())
    };
    let named = keys.backend.as_ref().filter(|name| is_shared || has_own(name));
    match named.zip(path.split_once('.').filter(|(section, _)| is_shared || *section == "terminal")) {
        Some((name, (_, key))) => format!("{BACKENDS}.{name}.{key}"),
        None => path.into(),
    }
}

/// A sudo password that was written into `config.yaml` would stay in force, whatever became of the variable.
/// With `--backend` naming one of the user's own, only that backend's is meant.
fn unset_outranking_key(keys: &Keys<'_>, variable: &str) -> Option<Change> {
    let path = own_path(keys, SUDO_PASSWORD_KEY);
    let written = keys.config().written(&path).filter(|_| variable == SUDO_PASSWORD)?;
    let leaves_it_to_the_variable =
        written.is_null() || *written == "" || *written == format!("${{{SUDO_PASSWORD}}}");
    (!leaves_it_to_the_variable).then_some(Change::Unset { path })
}

fn save(config: &Config, changes: &[Change], as_json: bool, done: &str, if_unchanged: &str) -> Result<()> {
    let written = edit::apply(config.home(), changes)?;
    let files: Vec<_> = written.iter().map(|file| file.path.display().to_string()).collect();
    if as_json {
        return print::json(&serde_json::json!({"changed_files": files}));
    }
    let done = format!("{done} in {}.", files.join(" and "));
    print::line(if files.is_empty() { if_unchanged } else { &done })?;
    for file in written.iter().filter(|file| !file.followers.is_empty()) {
        print::line(&format!("Its aliases changed with it: {}.", file.followers.join(", ")))?;
    }
    Ok(())
}

/// One line from a terminal, unechoed; or all of a pipe.
fn read_value(key: &str) -> Result<String> {
    let text = if std::io::stdin().is_terminal() {
        let question = format!("Type the value of {}, which is not shown: ", visible(key));
        prompt::read_hidden(&question).or_fail("read the value")?
    } else {
        std::io::read_to_string(std::io::stdin().take(1 << 20)).or_fail("read the value from stdin")?
    };
    match text.trim() {
        "" => Err(failure!(
            "No value was given for {key}, so nothing changed. To remove it, use `config unset`."
        )),
        value => Ok(value.into()),
    }
}
