//! One enabled plugin: starting it with the right variables, and judging what it says of itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::is_plain_name;
use super::memory::Known;
use super::process::PluginProcess;
use super::{Manifest, Shared, program};
use crate::config::secrets::Mask;
use crate::config::{self, BRIDGE, Config, Env, Field, FieldKind};
use crate::failure::{Result, failure};
use crate::provider_api::{Abilities, Description, Isolation, NetworkControl, Probe};
use crate::state::locked;
use crate::text::is_variable_name;

const PROTOCOL: u64 = 1;
const DEFAULT_LOAD_SECONDS: f64 = 10.0;
/// Hermes's own backends, and the one that leads back to us.
const RESERVED: [&str; 9] =
    ["local", "docker", "singularity", "modal", "managed_modal", "daytona", "vercel_sandbox", "ssh", BRIDGE];

pub struct Plugin {
    pub manifest: Manifest,
    pub(super) stamp: String,
    /// Its own, as far as they are known.
    pub(super) secrets: Vec<String>,
    /// Every other provider's secrets.
    pub(super) withheld: Vec<String>,
    /// Its secrets, less those that are only guessed.
    pub(super) declared: Vec<String>,
    pub(super) shared: Arc<Shared>,
    known: Known,
    config: Config,
}

impl Plugin {
    pub(super) fn new(manifest: Manifest, known: Known, config: &Config, shared: &Arc<Shared>) -> Self {
        let stamp = manifest.stamp();
        let mut secrets = manifest.secrets.clone();
        secrets.extend(known.providers.iter().flat_map(|provider| provider.strip_env_keys.clone()));
        let declared = secrets.clone();
        if known.stamp != stamp {
            // A mere guess must not overrule the user's own list.
            let passed = config.list("terminal.env_passthrough").unwrap_or_default();
            secrets.extend(manifest.mentioned_secrets().into_iter().filter(|name| !passed.contains(name)));
        }
        secrets.sort();
        secrets.dedup();
        Self {
            manifest,
            stamp,
            secrets,
            declared,
            withheld: Vec::new(),
            shared: shared.clone(),
            known,
            config: config.clone(),
        }
    }

    /// Whether it has loaded since its files last changed.
    pub fn is_described(&self) -> bool {
        self.known.stamp == self.stamp
    }

    /// Until it has loaded it is listed under the plugin's name, and no approval is skipped.
    pub(super) fn descriptions(&self) -> Vec<Description> {
        let mut descriptions = self.known.providers.clone();
        if descriptions.is_empty() {
            let name = self.manifest.name.to_lowercase();
            let assumed = Description { name, is_remote: true, is_container: true, ..Description::default() };
            descriptions.push(assumed);
        }
        descriptions.into_iter().map(|said| self.complete(said)).collect()
    }

    fn complete(&self, mut said: Description) -> Description {
        let is_new = |field: &&Field| !said.fields.iter().any(|known| known.key == field.key);
        let mut fields: Vec<_> = self.manifest.fields.iter().filter(is_new).cloned().collect();
        fields.append(&mut said.fields);
        for key in &said.strip_env_keys {
            match fields.iter_mut().find(|field| field.key == *key) {
                Some(field) => field.kind = FieldKind::Secret,
                None => fields.push(Field::new(key, key, FieldKind::Secret, "")),
            }
        }
        let or = |text: String, otherwise: &str| if text.is_empty() { otherwise.into() } else { text };
        Description {
            aliases: Vec::new(),
            recommendation: 0,
            network_control: NetworkControl::None,
            isolation: match (said.is_remote, said.is_container) {
                _ if !self.is_described() => Isolation::None,
                (true, true) => Isolation::CloudSandbox,
                (true, false) => Isolation::RemoteHost,
                (false, true) => Isolation::Container,
                (false, false) => Isolation::None,
            },
            skip_container_guards: said.skip_container_guards && self.is_described(),
            strip_env_keys: self.secrets.clone(),
            abilities: Abilities { pty: false, project: false, ..said.abilities },
            fields,
            title: or(said.title, &said.name),
            best_for: or(said.best_for, &self.manifest.description),
            persistence: or(said.persistence, "by plugin"),
            ..said
        }
    }

    /// The environment of its process: the caller's and `.env`, less every other provider's secrets.
    pub(super) fn environment(&self, callers: &Env) -> Env {
        let mut env = callers.clone();
        env.extend(self.config.dotenv().clone().into_iter().filter(|(_, value)| !value.is_empty()));
        env.retain(|name, _| !self.withheld.contains(name));
        env
    }

    /// Loads it afresh, and notes what it says.
    pub async fn load(&self, callers: &Env) -> Result<()> {
        self.noting_hang(self.start(&self.environment(callers), Duration::ZERO)).await.map(drop)
    }

    /// A process that has loaded, and the names of its providers. `parting` is its time to clean up.
    pub(super) async fn start(&self, env: &Env, parting: Duration) -> Result<(PluginProcess, Vec<String>)> {
        #[derive(Deserialize)]
        struct Greeting {
            protocol: u64,
            #[serde(default)]
            providers: Value,
        }
        self.manifest.fault.clone().map_or(Ok(()), Err)?;
        let name = &self.manifest.name;
        let command = program::command(&self.manifest, self.config.home(), env)?;
        let host = PluginProcess::start(name, command, Mask::new(&self.config, env, &self.secrets), parting)?;
        let settings = self.config.value(&format!("plugins.entries.{name}.settings"));
        let mut terminal =
            self.config.value("terminal").and_then(Value::as_object).cloned().unwrap_or_default();
        terminal.retain(|key, value| !value.is_object() && !crate::config::secrets::looks_secret(key));
        // Some plugins keep their files only when the file itself says so, and our default must hold for them too.
        let is_persistent = self.config.flag("terminal.container_persistent")?.unwrap_or(true);
        terminal.insert("container_persistent".into(), is_persistent.into());
        let hello =
            json!({"protocol": PROTOCOL, "settings": settings.unwrap_or(&json!({})), "terminal": terminal});
        let greeting: Greeting = host.call("initialize", hello, self.time_limit()).await?;
        let providers = judge(greeting.protocol, greeting.providers)
            .map_err(|fault| failure!(Unavailable, "The plugin {name} {}.", host.quote(&fault)))?;
        let names = providers.iter().map(|provider| provider.name.clone()).collect();
        self.note(|known| (known.stamp, known.providers) = (self.stamp.clone(), providers));
        Ok((host, names))
    }

    /// One that hung last time is red at once, and gets another chance in the background.
    pub(super) async fn probe(self: &Arc<Self>, provider: &str, env: Env) -> Result<Probe> {
        let (plugin, provider) = (self.clone(), provider.to_owned());
        let probing = async move {
            let asking = async {
                let (host, names) = plugin.start(&env, Duration::ZERO).await?;
                let provider = names.iter().find(|name| **name == provider).or(names.first());
                let probe: Probe =
                    host.call("probe", json!({"provider": provider}), plugin.time_limit()).await?;
                Ok(Probe { detail: host.quote(&probe.detail), ..probe })
            };
            let probe = plugin.noting_hang(asking).await;
            locked(&plugin.shared.retrying).remove(&plugin.stamp);
            probe
        };
        let Some((_, hang)) = self.known.hang.as_ref().filter(|(stamp, _)| *stamp == self.stamp) else {
            // Apart from the caller, whose own deadline would keep a hang from being noted.
            let lost = |_| Err(failure!(Unavailable, "The plugin's probe was cut short. Try again."));
            return tokio::spawn(probing).await.unwrap_or_else(lost);
        };
        if locked(&self.shared.retrying).insert(self.stamp.clone()) {
            tokio::spawn(probing);
        }
        Err(hang.clone())
    }

    async fn noting_hang<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let result = work.await;
        let hang = result.as_ref().err().filter(|_| began.elapsed() >= self.time_limit());
        self.note(|known| known.hang = hang.map(|failure| (self.stamp.clone(), failure.clone())));
        result
    }

    fn note(&self, change: impl FnOnce(&mut Known)) {
        self.shared.memory.note(self.config.home(), &self.manifest.name, change);
    }

    fn time_limit(&self) -> Duration {
        let seconds =
            self.config.value("plugins.load_timeout_seconds").and_then(|it| config::seconds(it).ok());
        Duration::from_secs_f64(
            seconds.filter(|seconds| *seconds > 0.0).unwrap_or(DEFAULT_LOAD_SECONDS).min(600.0),
        )
    }
}

/// The providers of an answer to `initialize`, or what completes "The plugin …".
fn judge(protocol: u64, providers: Value) -> Result<Vec<Description>, String> {
    if protocol != PROTOCOL {
        return Err(format!("speaks protocol {protocol}, and we speak {PROTOCOL}. Upgrade the older one"));
    }
    let mut providers: Vec<Description> =
        serde_json::from_value(providers).map_err(|error| format!("described itself wrongly: {error}"))?;
    for provider in &mut providers {
        provider.name = provider.name.trim().to_lowercase();
        provider.strip_env_keys.retain(|key| is_variable_name(key));
        let name = provider.name.as_str();
        if RESERVED.contains(&name) {
            return Err(format!(
                "is refused: `{name}` is reserved for a built-in backend. Rename its provider"
            ));
        }
        if !is_plain_name(name) {
            return Err(format!("is refused: `{name}` is not a name of letters, digits, `-` and `_`"));
        }
    }
    if providers.is_empty() { Err("registered no terminal provider".into()) } else { Ok(providers) }
}
