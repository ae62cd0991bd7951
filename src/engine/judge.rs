//! Puts a command, its destination and the user's policy before the guard. Real runs and `check` share it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::locked;
use super::route::{Facts, Route, Start};
use crate::config::{BACKENDS, Config, Env, secrets};
use crate::executor::{SessionState, function_names, is_shell_separator};
use crate::failure::{Result, failure};
use crate::guard::{self, Grant, Judgement, Policy, PolicySettings, RunContext, Sights, Subject, Verdict};
use crate::providers::Catalog;
use crate::state::{StateDirs, resolve_links};

/// The policy of the newest config, built once.
#[derive(Default)]
pub struct Policies(Mutex<Option<(Config, Arc<Policy>)>>);

impl Policies {
    pub fn of(&self, config: &Config, places: &StateDirs) -> Result<Arc<Policy>> {
        let mut cached = locked(&self.0);
        if let Some((_, policy)) = cached.as_ref().filter(|(built_from, _)| built_from.is_same(config)) {
            return Ok(policy.clone());
        }
        let mode = config.value("approvals.mode");
        let is_off = |word: &str| ["off", "false", "no"].contains(&word.trim().to_lowercase().as_str());
        let usual_home = directories::BaseDirs::new().map(|folders| folders.home_dir().join(".hermes"));
        let mut protected: Vec<PathBuf> =
            [config.home().to_owned(), places.root.clone()].into_iter().chain(usual_home).collect();
        // Each later session runs these unjudged.
        let sections = config
            .named_backends()
            .into_iter()
            .map(|name| format!("{BACKENDS}.{name}"))
            .chain(["terminal".into()]);
        let start_up_files = sections
            .flat_map(|section| config.list(&format!("{section}.shell_init_files")).unwrap_or_default());
        let in_home = |file: String| {
            let rest = ["~/", "${HOME}/"].iter().find_map(|home| file.strip_prefix(home)).unwrap_or(&file);
            Some(directories::BaseDirs::new()?.home_dir().join(rest))
        };
        protected.extend(start_up_files.filter_map(in_home));
        protected.extend(protected.iter().map(|folder| resolve_links(folder)).collect::<Vec<_>>());
        protected.sort();
        protected.dedup();
        let settings = PolicySettings {
            off: mode == Some(&Value::Bool(false)) || mode.and_then(Value::as_str).is_some_and(is_off),
            deny: config.list("approvals.deny")?,
            allowlist: config.list("command_allowlist")?,
            user_rules: config.read("hermes_sandbox.rules")?.unwrap_or_default(),
            protected,
            records: vec![places.records(), resolve_links(&places.records())],
        };
        let file = config.home().join("config.yaml");
        let policy = Policy::new(settings).map_err(|fault| failure!("{}: {fault}", file.display()))?;
        Ok(cached.insert((config.clone(), Arc::new(policy))).1.clone())
    }
}

/// All that the guard needs to know besides the command.
pub struct GuardInput {
    policy: Arc<Policy>,
    cwd: String,
    home: String,
    variables: BTreeMap<String, String>,
    inherited: Env,
    prelude: String,
    pub stdin_is_piped: bool,
    on_host: bool,
    project: Option<String>,
    pub skip_container_guards: bool,
    persistent: bool,
    waive_persistent: bool,
    keeps_only_scratch: bool,
    trust_undo: bool,
    mounts: Vec<guard::Mount>,
    exposed: BTreeSet<String>,
    pub assumes_secrets: bool,
    pub agents_rules: Vec<guard::AgentRule>,
    pub is_beyond_sandbox: bool,
    pub sights: Sights,
}

impl GuardInput {
    /// A fresh run, with the variables that it inherits.
    pub fn new(
        policy: Arc<Policy>,
        route: &Route,
        facts: Option<&Facts>,
        start: Start,
        mut inherited: Env,
    ) -> Result<Self> {
        let Route { backend, plan, persistent, .. } = route;
        let guessed = (facts.is_none() && plan.is_mirrored).then(|| route.guessed_facts());
        let made_with = facts
            .into_iter()
            .chain(&guessed)
            .flat_map(|facts| &facts.mounts)
            .filter(|mount| !plan.mounts.contains(mount));
        let mounts = plan.mounts.iter().chain(made_with).map(|mount| guard::Mount {
            host: mount.host.to_string_lossy().into_owned(),
            inside: mount.inside.clone(),
            writable: mount.writable,
        });
        if backend.description.is_confined_on_host() {
            inherited.insert("HOME".into(), start.home.clone());
        }
        let (config, description) = (backend.settings.config(), &backend.description);
        let waiver = config.flag("hermes_sandbox.waive_persistent")?;
        let project = route.key.project.as_ref().map(|project| project.to_string_lossy().into_owned());
        Ok(Self {
            policy,
            cwd: start.cwd,
            home: start.home,
            variables: inherited.clone(),
            exposed: if description.is_host() {
                secrets::exposed(&backend.settings, &inherited)?
            } else {
                BTreeSet::new()
            },
            inherited,
            prelude: String::new(),
            stdin_is_piped: false,
            on_host: backend.description.shares_host_files(),
            skip_container_guards: backend.description.skip_container_guards,
            persistent: *persistent,
            waive_persistent: waiver.unwrap_or(false),
            // With no project, the work itself is in the sandbox's own files.
            keeps_only_scratch: description.is_confined_on_host() && project.is_some(),
            project,
            trust_undo: config.flag(&config.trust_key(&backend.name))?.unwrap_or(false),
            mounts: mounts.collect(),
            assumes_secrets: false,
            agents_rules: Vec::new(),
            is_beyond_sandbox: false,
            sights: Sights::default(),
        })
    }

    /// For a file that an agent opens by itself, where no sandbox holds any harm.
    pub fn move_to_host(&mut self, home: &str) {
        (self.on_host, self.skip_container_guards, self.keeps_only_scratch) = (true, false, false);
        (self.home, self.mounts) = (home.into(), Vec::new());
        self.cwd = self.project.clone().unwrap_or_else(|| "/".into());
    }

    /// Lays the session's state over it, then the run's own directory and variables.
    pub fn enter(&mut self, state: &SessionState, command: &str, cwd: Option<&str>, env: &Env) {
        self.cwd = cwd.unwrap_or(&state.cwd).into();
        self.prelude = state.with_variables(&state.prelude, command);
        // The person chose those files, so what they set is no trick of a command's.
        self.inherited.extend(
            state.start_up_exports.iter().flatten().map(|(name, value)| (name.clone(), value.clone())),
        );
        for (name, value) in &state.exports {
            match value {
                Some(value) => self.variables.insert(name.clone(), value.clone()),
                None => self.variables.remove(name),
            };
        }
        self.variables.extend(env.clone());
        self.exposed.retain(|name| !env.contains_key(name));
    }

    /// Where the session's functions from files are more than the guard can follow, as nvm's and conda's are, it takes
    /// them for the programs that they stand for. What it does find in them stands. True if that changes its input.
    pub fn skip_functions_of_files(
        &mut self,
        state: &SessionState,
        command: &str,
        first: &Judgement,
    ) -> bool {
        const MOST_TRIED: usize = 8;
        let Some(typed) = &state.typed_prelude else { return false };
        let is_too_large = |judgement: &Judgement| judgement.findings.iter().any(|it| it.rule == "too-large");
        if is_too_large(first) {
            let from_files = &function_names(&state.prelude) - &function_names(typed);
            let words = [command, typed].into_iter().flat_map(|text| text.split(is_shell_separator));
            let called: BTreeSet<_> = words.filter(|word| from_files.contains(word)).collect();
            let large = called
                .into_iter()
                .take(MOST_TRIED)
                .filter(|name| is_too_large(&self.policy.judge(Subject::Script(name), &self.place(), &[])));
            let forgetting: String = large.map(|name| format!("unset -f {name}\n")).collect();
            self.prelude += &forgetting;
            return !forgetting.is_empty();
        }
        let is_unfollowed =
            |it: &guard::Finding| ["unknown-program", "unreadable"].contains(&it.rule.as_str());
        if first.findings.is_empty() || !first.findings.iter().all(is_unfollowed) {
            return false;
        }
        let narrower = state.with_variables(typed, command);
        std::mem::replace(&mut self.prelude, narrower) != self.prelude
    }

    pub fn place(&self) -> RunContext<'_> {
        RunContext {
            cwd: &self.cwd,
            home: &self.home,
            variables: &self.variables,
            inherited: &self.inherited,
            prelude: &self.prelude,
            stdin_is_piped: self.stdin_is_piped,
            on_host: self.on_host,
            skip_container_guards: self.skip_container_guards,
            persistent: self.persistent,
            waive_persistent: self.waive_persistent,
            project: self.project.as_deref(),
            keeps_only_scratch: self.keeps_only_scratch,
            trust_undo: self.trust_undo,
            mounts: &self.mounts,
            exposed: &self.exposed,
            assumes_secrets: self.assumes_secrets,
            agents_rules: &self.agents_rules,
            is_beyond_sandbox: self.is_beyond_sandbox,
            sights: &self.sights,
        }
    }

    /// Takes in the files that the guard wanted, as editors on any system save them.
    pub fn show_files(&mut self, paths: Vec<String>, texts: impl IntoIterator<Item = Option<String>>) {
        let texts = texts.into_iter().chain(std::iter::repeat(None));
        let plain = |text: String| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        self.sights.files.extend(paths.into_iter().zip(texts.map(|text| text.map(plain))));
    }

    /// `grants` is called only for a command that would otherwise ask, as it reads a file.
    pub fn judge(&self, subject: Subject, grants: impl FnOnce() -> Result<Vec<Grant>>) -> Result<Judgement> {
        let judgement = self.policy.judge(subject, &self.place(), &[]);
        let grants = if judgement.verdict == Verdict::Ask { grants()? } else { Vec::new() };
        Ok(if grants.is_empty() { judgement } else { self.policy.judge(subject, &self.place(), &grants) })
    }
}

/// Whether our own rules let a run on the host read this path, or write it too, whatever the person has waived.
pub fn is_ordinary(path: &str, writable: bool, home: &str) -> bool {
    let Ok(policy) = Policy::new(PolicySettings::default()) else { return false };
    let inside = format!("{path}/file");
    let writes = [path, &inside].map(Subject::Write).into_iter().filter(|_| writable);
    let mut subjects = [path, &inside].map(Subject::Read).into_iter().chain(writes);
    subjects.all(|subject| policy.judge(subject, &RunContext::host("/", home), &[]).findings.is_empty())
}

/// The variables that a run inherits, by safety rule 5.
pub fn inherited(catalog: &Catalog, route: &Route) -> Result<Env> {
    let (backend, secret_keys) = (&route.backend, catalog.secret_keys());
    let mut env = backend.provider.given_variables(&backend.settings)?;
    secrets::check_given(&backend.settings, &env, &secret_keys)?;
    env.extend(secrets::inherited(&backend.settings, &secret_keys, backend.description.inheritance())?);
    let forwarded = backend.provider.forwarded(&backend.settings)?;
    env.extend(secrets::forward(&backend.settings, &forwarded, &secret_keys)?);
    Ok(env)
}
