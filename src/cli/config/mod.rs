//! `config get|set|unset|show`. These work on the files directly, with no daemon.

mod keys;

use std::collections::HashSet;
use std::io::{BufRead, IsTerminal, Read};
use std::sync::Arc;

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde::Serialize;
use serde_json::Value;

use self::keys::{BACKENDS, DEFAULT_BACKEND, Key, Keys, backend_key, general_fields, is_credential};
use super::{Globals, print};
use crate::config::edit::{self, Change};
use crate::config::secrets::{Mask, STARS};
use crate::config::{BRIDGE, Config, Overrides, Source};
use crate::failure::{Failure, OrFail, Result};
use crate::providers::Registry;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the value in force; exits 1 when there is none
    Get { key: String },
    /// Check a value and save it: a VARIABLE to .env, any other key to config.yaml
    Set {
        /// Such as `sandbox`, `terminal.timeout`, or a variable in upper case
        key: String,
        /// Read from stdin when left out, which keeps a secret out of your shell's history
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
        /// Save a key even though it is not known
        #[arg(long)]
        force: bool,
    },
    /// Remove a key, a variable or a named backend
    Unset { key: String },
    /// List the settings in force and where each comes from
    Show,
}

#[derive(Serialize)]
struct Row {
    key: String,
    value: Value,
    source: String,
    /// Why the value cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

struct View<'a> {
    keys: Keys<'a>,
    mask: Mask,
    /// The backend that `--backend` named.
    backend: Option<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let client = super::client()?;
    let (config, env) = (Config::load(client.home())?, Arc::new(client.caller.env.clone()));
    let wanted = match &args.command {
        Some(Command::Set { key, value, .. }) if key.ends_with("backend") || key == "sandbox" => value,
        _ => &globals.backend,
    };
    let catalog = Registry::default().catalog_for(config, env, wanted.as_deref()).await;
    let backend =
        globals.backend.as_ref().map(|name| catalog.backend(name, &Overrides::new())).transpose()?;
    let mask = Mask::new(&catalog.config, &catalog.env, &catalog.secret_keys());
    let view = View { keys: Keys::new(&catalog), mask, backend: backend.map(|backend| backend.name) };
    match args.command.unwrap_or(Command::Show) {
        Command::Show => print::listing(&view.rows()?, args.json, "", ["KEY", "SOURCE", "VALUE"], |row| {
            let problem = row.problem.as_ref().map(|problem| format!("  ({problem})")).unwrap_or_default();
            [row.key.clone(), row.source.clone(), shown(&row.value) + &problem]
        }),
        Command::Get { key } => view.get(&key, args.json),
        Command::Set { key, value, force } => view.set(&key, value, force),
        Command::Unset { key } => view.unset(&key),
    }
}

impl View<'_> {
    fn config(&self) -> &Config {
        &self.keys.catalog.config
    }

    fn row(&self, key: &Key) -> Result<Option<Row>> {
        let (catalog, config) = (self.keys.catalog, self.config());
        let (Key::Variable(name) | Key::Path(name)) = key;
        let found = match (key, backend_key(name).filter(|(_, key)| !key.contains('.'))) {
            (Key::Variable(_), _) => {
                config.variable(name, &catalog.env).map(|(text, source)| (text.into(), source))
            }
            _ if name == DEFAULT_BACKEND => Some(match &self.backend {
                Some(backend) => (backend.as_str().into(), Source::Override),
                None => {
                    let source =
                        config.backend_choice(&catalog.env)?.map_or(Source::Default, |(_, source)| source);
                    (catalog.default_name()?.into(), source)
                }
            }),
            (_, Some((named, key))) if key != "backend" => {
                let backend = named.or(self.backend.as_deref()).unwrap_or_default();
                let settings = match backend {
                    "" => None,
                    _ => catalog.backend(backend, &Overrides::new()).ok().map(|backend| backend.settings),
                };
                let settings = settings
                    .unwrap_or_else(|| config.settings(backend, catalog.env.clone(), &Overrides::new()));
                let own_field = self.keys.field(key).filter(|_| settings.find(key).is_none()).cloned();
                settings
                    .with_defaults(own_field.as_slice())
                    .find(key)
                    .map(|found| (found.value, found.source))
            }
            _ => {
                config.value_for(name, &catalog.env).map(|value| (value, config.source(name))).or_else(|| {
                    let default = general_fields().into_iter().find(|field| field.key == *name)?.default?;
                    Some((default.into(), Source::Default))
                })
            }
        };
        let Some((value, source)) = found else { return Ok(None) };
        let (mut value, mut problem) = match self.keys.plain(name, value) {
            Ok(value) => (value, None),
            Err((value, expected)) => (value, Some(format!("must be {expected}"))),
        };
        if name == DEFAULT_BACKEND {
            problem = catalog.backend(&shown(&value), &Overrides::new()).err().map(|failure| failure.message);
        }
        self.hide_secrets(name.rsplit('.').next().unwrap_or_default(), &mut value);
        let source = match source {
            Source::File(path) => path.strip_prefix(config.home()).unwrap_or(&path).display().to_string(),
            Source::Override => "flag".into(),
            Source::Environment => "environment".into(),
            Source::Default => "default".into(),
        };
        Ok(Some(Row { key: name.clone(), value, source, problem }))
    }

    fn hide_secrets(&self, key: &str, value: &mut Value) {
        match value {
            Value::Object(entries) => {
                entries.iter_mut().for_each(|(key, entry)| self.hide_secrets(key, entry))
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_secrets("", item)),
            Value::String(_) | Value::Number(_) if self.keys.is_secret(key) => *value = STARS.into(),
            Value::String(text) => *text = self.mask.apply(text).into_owned(),
            _ => {}
        }
    }

    fn rows(&self) -> Result<Vec<Row>> {
        let (variables, fields): (Vec<_>, Vec<_>) =
            self.keys.fields.iter().partition(|field| field.is_variable());
        let mut paths = vec![DEFAULT_BACKEND.to_owned()];
        paths.extend(fields.iter().map(|field| format!("terminal.{}", field.key)));
        paths.extend(general_fields().into_iter().map(|field| field.key));
        let declared: HashSet<_> = paths.iter().cloned().collect();
        for section in ["terminal", "approvals", BRIDGE] {
            let written = self.config().value(section).map(edit::leaves).unwrap_or_default();
            let is_new = |key: &String| {
                !declared.contains(&format!("{section}.{}", key.split('.').next().unwrap_or_default()))
            };
            paths.extend(written.into_keys().filter(is_new).map(|key| format!("{section}.{key}")));
        }
        let keys = paths
            .into_iter()
            .map(Key::Path)
            .chain(variables.iter().map(|field| Key::Variable(field.key.clone())));
        keys.filter_map(|key| self.row(&key).transpose()).collect()
    }

    fn get(&self, typed: &str, as_json: bool) -> Result<u8> {
        let key = self.keys.resolve(typed);
        let Some(row) = self.row(&key)? else {
            if let Key::Path(path) = &key
                && !keys::is_section(path)
            {
                self.keys.check_known(path)?;
            }
            print::note(&format!("{typed} is not set."));
            return Ok(1);
        };
        if let Some(problem) = &row.problem {
            print::note(&format!("{} in {}: {problem}", row.key, row.source));
        }
        if as_json { print::json(&row) } else { print::line(&shown(&row.value)) }.map(|()| 0)
    }

    /// With `--backend` naming one of the user's own, a key under `terminal` means that backend's.
    fn key_to_change(&self, typed: &str) -> Key {
        let named = self.backend.as_ref().filter(|name| self.config().named_backends().contains(name));
        match (self.keys.resolve(typed), named) {
            (Key::Path(path), Some(name)) if path != DEFAULT_BACKEND => Key::Path(
                path.strip_prefix("terminal.").map_or(path.clone(), |key| format!("{BACKENDS}{name}.{key}")),
            ),
            (key, _) => key,
        }
    }

    fn set(&self, typed: &str, text: Option<String>, force: bool) -> Result<u8> {
        if let Some((key, _)) = typed.split_once('=') {
            return Err(Failure::new(format!("Put a space after {key}, not `=`: `config set KEY VALUE`.")));
        }
        let key = self.key_to_change(typed);
        if let (Key::Path(path), false) = (&key, force) {
            let advise = |failure| Failure::new(format!("{failure} To save it anyway, add --force."));
            self.keys.check_known(path).map_err(advise)?;
        }
        let text = text.map_or_else(|| read_value(typed), Ok)?;
        let changes = match key {
            Key::Variable(name) => {
                match self.keys.field(&name) {
                    Some(field) => drop(field.parse(&text)?),
                    None => self.warn_of_typo(&name),
                }
                vec![Change::SetVariable { name, value: text }]
            }
            // Hermes expands the reference, so the secret itself can stay out of config.yaml.
            Key::Path(path) if is_credential(&path) && !text.is_empty() && !text.starts_with("${") => {
                let name = path
                    .to_ascii_uppercase()
                    .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                let reference = Change::Set { path, value: format!("${{{name}}}").into() };
                vec![Change::SetVariable { name, value: text }, reference]
            }
            Key::Path(path) => match (path.as_str(), self.keys.parse(&path, &text)?) {
                (DEFAULT_BACKEND, Value::String(name)) if name != BRIDGE => {
                    edit::default_backend_changes(self.config(), &name)
                }
                (DEFAULT_BACKEND, value) => {
                    // The default moves behind the bridge, so that commands go on running where they did.
                    let kept = self.keys.catalog.chosen_default()?;
                    let kept = kept.map(|name| Change::Set {
                        path: "hermes_sandbox.backend".into(),
                        value: name.into(),
                    });
                    kept.into_iter().chain([Change::Set { path, value }]).collect()
                }
                (_, value) => vec![Change::Set { path, value }],
            },
        };
        self.save(&changes, &format!("Set {typed}"), &format!("{typed} already has that value."))
    }

    fn warn_of_typo(&self, name: &str) {
        let hint = self.keys.suggestion(name);
        if !hint.is_empty() {
            print::note(&format!("No backend reads {name}.{hint}"));
        }
    }

    fn unset(&self, typed: &str) -> Result<u8> {
        let changes = match self.key_to_change(typed) {
            Key::Variable(name) => vec![Change::UnsetVariable { name }],
            Key::Path(path) => match path.strip_prefix(BACKENDS).filter(|name| !name.contains('.')) {
                Some(name) => edit::remove_backend_changes(self.config(), name)?,
                None if typed == "sandbox" && self.config().bridge_is_selected() => {
                    vec![Change::Unset { path: "hermes_sandbox.backend".into() }]
                }
                None if typed == "sandbox" => {
                    vec![Change::Unset { path }, Change::Unset { path: typed.into() }]
                }
                None => {
                    if self.config().value(&path).is_none() && !keys::is_section(&path) {
                        self.keys.check_known(&path)?;
                    }
                    vec![Change::Unset { path }]
                }
            },
        };
        self.save(&changes, &format!("Removed {typed}"), &format!("{typed} is not set in the files."))
    }

    fn save(&self, changes: &[Change], done: &str, if_unchanged: &str) -> Result<u8> {
        let written = edit::apply_and_report(self.config().home(), changes)?;
        let files: Vec<_> = written.iter().map(|file| file.path.display().to_string()).collect();
        print::line(&if files.is_empty() {
            if_unchanged.into()
        } else {
            format!("{done} in {}.", files.join(" and "))
        })?;
        for file in written.iter().filter(|file| !file.followers.is_empty()) {
            print::line(&format!("Its aliases changed with it: {}.", file.followers.join(", ")))?;
        }
        Ok(0)
    }
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// One line from a terminal, unechoed; or all of a pipe.
fn read_value(key: &str) -> Result<String> {
    let (stdin, mut text) = (std::io::stdin(), String::new());
    let mut limited = stdin.lock().take(1 << 20);
    if stdin.is_terminal() {
        let usual = tcgetattr(&stdin).or_fail("read from the terminal")?;
        let mut silent = usual.clone();
        // Ctrl-C ends the line instead of the process, so that echo always comes back.
        silent.local_modes.remove(LocalModes::ECHO | LocalModes::ISIG);
        silent.special_codes[rustix::termios::SpecialCodeIndex::VEOL] = 3;
        tcsetattr(&stdin, OptionalActions::Now, &silent).or_fail("hide what is typed")?;
        print::note(&format!("Type the value of {key}, then Enter. It is not shown."));
        let line = limited.fill_buf().map(|line| text = String::from_utf8_lossy(line).into_owned());
        tcsetattr(&stdin, OptionalActions::Now, &usual)
            .and(Ok(line))
            .or_fail("restore the terminal")?
            .or_fail("read the value")?;
    } else {
        limited.read_to_string(&mut text).or_fail("read the value from stdin")?;
    }
    match text.trim() {
        value if value.is_empty() || value.ends_with('\x03') => Err(Failure::new(format!(
            "No value was given for {key}, so nothing changed. To remove it, use `config unset`."
        ))),
        value => Ok(value.into()),
    }
}
