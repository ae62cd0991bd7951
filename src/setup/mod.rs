//! Setting a backend up, without a screen: what to recommend, what to ask, how to prove it and what to save.
//! The wizard, the forms and `setup`'s flags all go through a [`Draft`], which writes nothing itself.

pub mod completion;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::config::edit::{self, Change};
use crate::config::network::NETWORK;
use crate::config::{
    BACKENDS, Config, Env, Field, FieldKind, Overrides, Presence, Settings, TRUST_UNDO, common_fields,
    expand_tilde,
};
use crate::failure::{Failure, Result, failure};
use crate::ids::random_hex;
use crate::protocol::{Action, BackendRow, Caller, Outcome, RunRequest, Target};
use crate::provider_api::{Command, Description, Network, NetworkControl, Readiness};

pub const PROJECT: &str = "hermes_sandbox.project";
/// The value of [`PROJECT`] that means the project in which the caller stands.
pub const AUTO: &str = "auto";
pub const WAIVE_PERSISTENT: &str = "hermes_sandbox.waive_persistent";

pub const HOST_WARNING: &str = "Commands run on this machine as you, with all your files and keys in reach. \
    The guard prevents accidents here; it is not a security boundary.";

/// The backends that may be recommended, best first, down to the first that is ready. `local` is never one.
pub fn candidates(rows: &[BackendRow]) -> Vec<&BackendRow> {
    let mut ranked: Vec<_> = rows.iter().filter(|row| row.provider.recommendation > 0).collect();
    ranked.sort_by_key(|row| std::cmp::Reverse(row.provider.recommendation));
    ranked.split_inclusive(|row| row.state == Some(Readiness::Ready)).next().unwrap_or_default().into()
}

pub fn recommended(rows: &[BackendRow]) -> Option<&BackendRow> {
    candidates(rows).pop().filter(|row| row.state == Some(Readiness::Ready))
}

/// Whether a person who typed `name` means this row. An alias stands for its provider's own backend.
pub fn is_called(row: &BackendRow, name: &str) -> bool {
    let name = name.trim().to_lowercase();
    row.name == name || (row.name == row.provider.name && row.provider.aliases.contains(&name))
}

pub fn warning(provider: &Description) -> Option<&str> {
    if provider.is_host() { Some(HOST_WARNING) } else { provider.warning.as_deref() }
}

/// A provider's advice, for a person who is in the wizard or the TUI already.
pub fn pointing_to_form(advice: &str) -> String {
    const WORDINGS: [(&str, &str); 5] = [
        ("run `hermes-sandbox setup`", "fill in its form"),
        ("Run `hermes-sandbox setup`", "Fill in its form"),
        ("with `hermes-sandbox setup`", "in its form"),
        ("`hermes-sandbox setup` takes", "Its form takes"),
        (", with `hermes-sandbox config set sandbox NAME`", ""),
    ];
    WORDINGS.into_iter().fold(advice.to_owned(), |text, (command, form)| text.replace(command, form))
}

/// A backend with changes that are not saved yet.
pub struct Draft {
    pub backend: String,
    pub provider: Arc<Description>,
    pub values: Overrides,
    /// An absolute path, [`AUTO`], or empty to clear what is saved.
    pub project: Option<String>,
    pub waive_persistent: Option<bool>,
    pub trust_undo: Option<bool>,
    /// For this backend alone.
    pub network: Option<String>,
    /// The proof's command joins this to a prefix, so an echo of it cannot pass.
    token: String,
}

impl Draft {
    pub fn new(backend: &str, provider: Arc<Description>) -> Self {
        let (backend, values, token) = (backend.to_lowercase(), Overrides::new(), random_hex(4));
        Self {
            backend,
            provider,
            values,
            project: None,
            waive_persistent: None,
            trust_undo: None,
            network: None,
            token,
        }
    }

    /// What the user has set for the provider's fields, as a person would type it. A secret is given as empty.
    pub fn saved_values(&self, config: &Config, env: &Env) -> Overrides {
        let settings = config.settings(&self.backend, Arc::new(env.clone()), &Overrides::new());
        let typed = |field: &Field| match settings.find(&field.key)?.value {
            _ if field.kind == FieldKind::Secret => Some(String::new()),
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        let set = self.provider.fields.iter().filter(|field| settings.is_set(&field.key));
        set.filter_map(|field| Some((field.key.clone(), typed(field)?))).collect()
    }

    pub fn has_settings(&self) -> bool {
        self.provider.fields.iter().any(|field| field.presence != Presence::Advanced)
    }

    /// Where its project is saved. Only a backend's own setting sends files away.
    pub fn project_key(&self) -> String {
        match self.provider.can_share_project() {
            true => PROJECT.into(),
            false => format!("{BACKENDS}.{}.project", self.backend),
        }
    }

    fn settings(&self, config: &Config, env: &Env) -> Settings {
        config
            .settings(&self.backend, Arc::new(env.clone()), &self.values)
            .with_defaults(&self.provider.fields)
    }

    /// What the person has set, else `ask`. `None` where asking is not opt-in, or the provider's own switch is off.
    pub fn suggested_network(&self, config: &Config, env: &Env) -> Option<String> {
        let settings = self.settings(config, env);
        let switch = format!("{}_{NETWORK}", self.provider.name);
        let is_off = settings.is_set(&switch) && settings.flag(&switch) != Ok(true);
        (self.provider.network_control == NetworkControl::Relay && !is_off).then_some(())?;
        Some(settings.text(NETWORK).ok()?.unwrap_or_else(|| Network::Ask.to_string()))
    }

    /// What the agent may touch, as far as this provider leaves a choice.
    pub fn access_fields(&self, config: &Config, env: &Env) -> Vec<Field> {
        let folder = "The agent can change and delete its files. `auto` is the repository that the agent \
            starts in. Or name a folder, which tab completes. Empty shares none.";
        let waive = "Deleting or overwriting the sandbox's own files needs no approval, even when they are \
            kept between runs. Your folders and anything outside still ask.";
        let mirrored = "It is copied there, without keys and what git ignores, and the agent's changes come back. \
            `auto` is the repository that the agent starts in. Empty sends none.";
        let folder = if self.provider.can_share_project() { folder } else { mirrored };
        let folder = Field::new(PROJECT, "Project folder", FieldKind::Text, folder);
        let waive = Field::new(WAIVE_PERSISTENT, "Fewer questions", FieldKind::Flag, waive);
        let trust = "Deleting your files in the project, `git reset --hard` and `git clean` need no approval \
            whenever undo can wholly restore them.";
        let trust = Field::new(TRUST_UNDO, "Trust undo", FieldKind::Flag, trust);
        let offered =
            [(!self.provider.has_host_paths(), folder), (self.provider.skip_container_guards, waive)];
        let has_project = self.provider.can_share_project();
        let network = self.suggested_network(config, env).and_then(|suggested| {
            let help = "`ask` stops a connection to a new host until you answer; installing packages asks nothing. \
                `open` allows and logs each one, but still asks for this machine's own services. `off` allows none.";
            let field = common_fields().iter().find(|field| field.key == NETWORK)?;
            Some(Field { help: help.into(), ..field.clone() }.default_to(&suggested))
        });
        offered
            .into_iter()
            .filter_map(|(is_offered, field)| is_offered.then_some(field))
            .chain(network)
            .chain(has_project.then_some(trust))
            .collect()
    }

    fn all_values(&self) -> Overrides {
        self.values
            .clone()
            .into_iter()
            .chain(self.network.clone().map(|mode| (NETWORK.into(), mode)))
            .collect()
    }

    /// For a request that tries the draft.
    pub fn overrides(&self) -> Overrides {
        let mut overrides = self.all_values();
        overrides.insert("backend".into(), self.provider.name.clone());
        // Or the proof would mount the saved folder, which may be gone.
        overrides.extend(self.project.as_ref().map(|_| (self.project_key(), String::new())));
        overrides
    }

    pub fn check(&self) -> Action {
        Action::Backends { check: true, only: Some(self.backend.clone()) }
    }

    /// A real command, in a sandbox made for it alone.
    pub fn proof(&self) -> Action {
        // It is not worth a whole copy of the project.
        let no_project = !self.provider.can_share_project();
        let project = self.project.as_ref().filter(|it| it.starts_with('/') && !no_project).map(Into::into);
        let backend = Some(self.backend.clone());
        let target = Target { backend, project, no_project, ephemeral: true, ..Target::default() };
        let script = format!("printf '%s-%s\\n' proof {}; uname -sm", self.token);
        Action::run(RunRequest::new(target, Command::Script(script)))
    }

    /// A sentence about what the proof found, or why it failed.
    pub fn judge_proof(&self, outcome: &Outcome, output: &str) -> Result<String> {
        match output.split_once(&format!("proof-{}", self.token)) {
            Some((_, system)) if outcome.succeeded() => {
                Ok(format!("A real command ran on {} ({}).", self.backend, system.trim()))
            }
            _ => Err(Failure::new(outcome.message.clone().unwrap_or_else(|| {
                let (code, output) = (outcome.exit_code, output.trim());
                format!("The test command exited with {code} and printed `{output}`. It needs a POSIX shell.")
            }))),
        }
    }

    pub fn changes(&self, config: &Config) -> Result<Vec<Change>> {
        let Description { name, fields, .. } = &*self.provider;
        let mut changes = edit::backend_changes(config, &self.backend, name, fields, &self.all_values())?;
        let path = self.project_key();
        match self.project.as_deref() {
            Some("") => changes.extend(config.value(&path).map(|_| Change::Unset { path })),
            Some(project) => changes.push(Change::set(&path, project)),
            None => {}
        }
        let trust_key = config.trust_key(&self.backend);
        for (key, answer) in [(WAIVE_PERSISTENT, self.waive_persistent), (&trust_key, self.trust_undo)] {
            let saved = config.flag(key)?.unwrap_or(false);
            changes.extend(answer.filter(|answer| *answer != saved).map(|answer| Change::set(key, answer)));
        }
        Ok(changes)
    }

    /// As [`Draft::changes`], and it becomes the default.
    pub fn changes_as_default(&self, config: &Config) -> Result<Vec<Change>> {
        let mut changes = self.changes(config)?;
        changes.push(Change::MakeDefault { backend: self.backend.clone() });
        Ok(changes)
    }

    /// What to say once [`Draft::changes_as_default`] are saved.
    pub fn summary(&self, proven: &str, config: &Config, env: &Env) -> String {
        let network =
            self.network.as_ref().map(|mode| format!(", with `{NETWORK}: {mode}`")).unwrap_or_default();
        let notice =
            config.hermes_notice(&self.backend, env).map(|text| format!(" {text}")).unwrap_or_default();
        format!("{proven} It is now the default backend{network}.{notice}")
    }
}

/// What to save as [`PROJECT`] for what a person typed. A folder must exist.
pub fn project_setting(typed: &str, caller: &Caller) -> Result<String> {
    if typed.is_empty() || typed == AUTO {
        return Ok(typed.into());
    }
    let folder = caller.cwd.as_deref().unwrap_or(Path::new("/")).join(expand_tilde(typed, &caller.env)?);
    let found = folder.canonicalize().ok().filter(|found| found.is_dir());
    let missing = || failure!("{typed} is not a folder. Create it, or name another.");
    found.and_then(|found| found.into_os_string().into_string().ok()).ok_or_else(missing)
}
