//! Providers that come from `plugins/` in the Hermes home. Each runs in processes of its own, and the
//! registry goes by what it last said, so nothing but a request for that plugin ever waits for it.

mod enabled;
mod manifest;
mod memory;
mod process;
mod program;
mod provider;
mod sandbox;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use enabled::Plugin;
pub use manifest::Manifest;

use self::memory::Memory;
use self::provider::PluginProvider;
use crate::config::{BRIDGE_PLUGIN, Config, Env};
use crate::ids::SandboxId;
use crate::provider_api::{Description, Provider};
use crate::state::locked;

/// How long a look at the plugins' files holds, while the config stays the same.
const FRESHNESS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Plugins {
    latest: Mutex<Option<Arc<Roster>>>,
    shared: Arc<Shared>,
}

/// What outlasts any one look at the files.
#[derive(Default)]
struct Shared {
    memory: Memory,
    /// The stamps of plugins that have been loaded in the background, which is tried once.
    tried: Mutex<BTreeSet<String>>,
    /// The stamps of hung plugins that are being given another chance.
    retrying: Mutex<BTreeSet<String>>,
    open: Mutex<HashMap<SandboxId, Arc<process::PluginProcess>>>,
}

/// A plugin, with the providers that it adds.
type Member = (Arc<Plugin>, Vec<Arc<dyn Provider>>);

/// The enabled plugins at one moment.
pub struct Roster {
    pub plugins: Vec<Member>,
    config: Config,
    taken_at: Instant,
    changes: u64,
}

impl Plugins {
    /// Starts no process that it waits for. `None`, without a look at any file, when no plugin is enabled.
    pub fn roster(
        &self,
        config: &Config,
        env: &Arc<Env>,
        built_in: &[Arc<dyn Provider>],
    ) -> Option<Arc<Roster>> {
        config.list("plugins.enabled").ok()?.iter().find(|name| *name != BRIDGE_PLUGIN)?;
        let changes = self.shared.memory.changes();
        let latest = locked(&self.latest).clone().filter(|roster| {
            roster.config.is_same(config)
                && roster.changes == changes
                && roster.taken_at.elapsed() < FRESHNESS
        });
        if latest.is_some() {
            return latest;
        }
        let plugins = self.gather(config, built_in.iter().map(|provider| provider.describe()).collect());
        for (plugin, _) in plugins.iter().filter(|(plugin, _)| !plugin.is_described()) {
            if locked(&self.shared.tried).insert(plugin.stamp.clone()) {
                let (plugin, env) = (plugin.clone(), env.clone());
                tokio::spawn(async move { plugin.load(&env).await });
            }
        }
        let roster = Arc::new(Roster { plugins, config: config.clone(), taken_at: Instant::now(), changes });
        *locked(&self.latest) = Some(roster.clone());
        Some(roster)
    }

    fn gather(&self, config: &Config, built_in: Vec<Arc<Description>>) -> Vec<Member> {
        let book = self.shared.memory.recall(config.home());
        let enabled = Manifest::installed(config.home()).into_iter().filter(|it| it.is_enabled(config));
        let mut plugins: Vec<_> = enabled
            .map(|manifest| {
                let known = book.get(&manifest.name).cloned().unwrap_or_default();
                Plugin::new(manifest, known, config, &self.shared)
            })
            .collect();

        let mut declared = vec![crate::config::secrets::MAKE_TOKEN.to_owned()];
        declared.extend(built_in.iter().flat_map(|description| description.strip_env_keys.clone()));
        declared.extend(plugins.iter().flat_map(|plugin| plugin.declared.clone()));
        let guessed: Vec<_> = plugins.iter().flat_map(|plugin| plugin.secrets.clone()).collect();
        for plugin in &mut plugins {
            // Merely mentioning a name never earns a plugin another provider's secret.
            let others = declared.iter().filter(|name| !plugin.declared.contains(name));
            plugin.withheld =
                others.chain(guessed.iter().filter(|name| !plugin.secrets.contains(name))).cloned().collect();
        }

        let names =
            built_in.iter().flat_map(|description| description.aliases.iter().chain([&description.name]));
        let mut taken: BTreeSet<_> = names.cloned().collect();
        let with_providers = |plugin: Plugin| {
            let (plugin, mut providers) = (Arc::new(plugin), Vec::<Arc<dyn Provider>>::new());
            for mut description in plugin.descriptions() {
                let own_name = description.name.clone();
                while !taken.insert(description.name.clone()) {
                    description.name += "-plugin";
                }
                let (plugin, description) = (plugin.clone(), Arc::new(description));
                providers.push(Arc::new(PluginProvider { plugin, own_name, description }));
            }
            (plugin, providers)
        };
        plugins.into_iter().map(with_providers).collect()
    }
}
