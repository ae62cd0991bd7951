//! The registry: the only place that knows which providers exist.

mod catalog;
mod cloud;
mod common;
mod daytona;
mod docker;
mod e2b;
mod entry;
mod files;
mod git;
mod jail;
mod kubernetes;
mod local;
mod modal;
mod plugin;
mod process;
mod singularity;
mod slurm;
mod ssh;
mod vercel;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use catalog::{Backend, Catalog};
use futures_util::future::join_all;
pub use git::{identity as git_identity, ignore_files, path_setting as git_path_setting, system_git};
pub use jail::{apparmor, run_if_asked};
pub use plugin::Manifest;

use crate::config::{Config, Env, Overrides};
use crate::failure::Failure;
use crate::provider_api::Provider;

pub struct Registry {
    built_in: Vec<Arc<dyn Provider>>,
    plugins: plugin::Plugins,
}

impl Default for Registry {
    /// Tables list providers in this order.
    #[rustfmt::skip]
    fn default() -> Self {
        let built_in: Vec<Arc<dyn Provider>> = vec![
            Arc::new(local::Local),
            Arc::new(jail::Jail::full()),
            Arc::new(docker::Docker),
            Arc::new(ssh::Ssh),
            Arc::new(singularity::Singularity::default()),
            Arc::new(kubernetes::Kubernetes),
            Arc::new(slurm::Slurm),
            Arc::new(cloud::Cloud::new(modal::Modal)),
            Arc::new(cloud::Cloud::new(modal::ManagedModal)),
            Arc::new(cloud::Cloud::new(daytona::Daytona)),
            Arc::new(cloud::Cloud::new(vercel::Vercel)),
            Arc::new(cloud::Cloud::new(e2b::E2b)),
            #[cfg(target_os = "linux")]
            Arc::new(jail::Jail::reduced()),
        ];
        Self { built_in, plugins: plugin::Plugins::default() }
    }
}

impl Registry {
    /// The providers and backends that one caller has. It waits for no plugin.
    pub async fn catalog(&self, config: Config, env: Arc<Env>) -> Catalog {
        let mut providers = self.built_in.clone();
        if let Some(roster) = self.plugins.roster(&config, &env, &self.built_in) {
            providers.extend(roster.plugins.iter().flat_map(|(_, added)| added.iter().cloned()));
        }
        Catalog::new(config, env, providers)
    }

    /// As [`Registry::catalog`], but first loads any new or changed plugin that may provide `backend`,
    /// or else the default backend.
    pub async fn catalog_for(&self, config: Config, env: Arc<Env>, backend: Option<&str>) -> Catalog {
        let roster = self.plugins.roster(&config, &env, &self.built_in);
        let catalog = self.catalog(config, env).await;
        let Some(roster) = roster else { return catalog };
        let mut unknown: Vec<_> =
            roster.plugins.iter().filter(|(plugin, _)| !plugin.is_described()).collect();
        if unknown.is_empty() {
            return catalog;
        }
        let name = backend.map_or_else(|| catalog.default_name(), |name| Ok(name.into()));
        if let Ok(wanted) = name.and_then(|name| catalog.backend(&name, &Overrides::new())) {
            unknown.retain(|(_, added)| added.iter().any(|it| it.describe().name == wanted.description.name));
        }
        // One that fails says why when it is used.
        join_all(unknown.iter().map(|(plugin, _)| plugin.load(&catalog.env))).await;
        self.catalog(catalog.config, catalog.env).await
    }

    /// Loads the enabled plugins that are wanted, and gives the failures by plugin.
    pub async fn load_plugins(
        &self,
        config: &Config,
        env: &Arc<Env>,
        is_wanted: impl Fn(&Manifest) -> bool,
    ) -> BTreeMap<String, Failure> {
        let roster = self.plugins.roster(config, env, &self.built_in);
        let plugins = roster.iter().flat_map(|roster| &roster.plugins).map(|(plugin, _)| plugin);
        let loads = plugins
            .filter(|plugin| is_wanted(&plugin.manifest))
            .map(|plugin| async move { Some((plugin.manifest.name.clone(), plugin.load(env).await.err()?)) });
        join_all(loads).await.into_iter().flatten().collect()
    }

    /// The names under which an enabled plugin's providers are listed.
    pub fn providers_of(&self, config: &Config, env: &Arc<Env>, plugin: &str) -> Vec<String> {
        let roster = self.plugins.roster(config, env, &self.built_in);
        let own =
            roster.iter().flat_map(|roster| &roster.plugins).filter(|(it, _)| it.manifest.name == plugin);
        own.flat_map(|(_, added)| added).map(|provider| provider.describe().name.clone()).collect()
    }
}
