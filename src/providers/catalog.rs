//! Turns names into backends. An unknown name is an error, never another backend.

use std::sync::Arc;

use crate::config::secrets::MAKE_TOKEN;
use crate::config::{Config, Env, Overrides, Settings};
use crate::failure::{Result, bail, failure};
use crate::provider_api::{Description, Provider};
use crate::text::{suggestion, visible};

/// A provider with its settings, under a name.
#[derive(Clone)]
pub struct Backend {
    pub name: String,
    pub provider: Arc<dyn Provider>,
    pub description: Arc<Description>,
    pub settings: Settings,
}

impl Backend {
    /// Whether its sandboxes can work in a folder of this machine. Otherwise a project is mirrored.
    pub fn shares_folders(&self) -> Result<bool> {
        Ok(self.description.can_share_project() && !self.provider.is_elsewhere(&self.settings)?)
    }
}

pub struct Catalog {
    pub config: Config,
    pub env: Arc<Env>,
    providers: Vec<(Arc<Description>, Arc<dyn Provider>)>,
}

impl Catalog {
    pub(super) fn new(config: Config, env: Arc<Env>, providers: Vec<Arc<dyn Provider>>) -> Self {
        let providers = providers.into_iter().map(|provider| (provider.describe(), provider)).collect();
        Self { config, env, providers }
    }

    pub fn descriptions(&self) -> impl Iterator<Item = &Arc<Description>> {
        self.providers.iter().map(|(description, _)| description)
    }

    /// One backend for each provider, then the user's own.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.descriptions().map(|description| description.name.clone()).collect();
        for name in self.config.named_backends() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// `name` without aliases or letter case. It need not exist.
    pub fn canonical(&self, name: &str) -> String {
        let name = name.trim().to_lowercase();
        match self.descriptions().find(|description| description.aliases.contains(&name)) {
            Some(aliased) if !self.config.named_backends().contains(&name) => aliased.name.clone(),
            _ => name,
        }
    }

    /// The default backend, if somebody has chosen one.
    pub fn chosen_default(&self) -> Result<Option<String>> {
        Ok(self.config.default_backend(&self.env)?.map(|name| self.canonical(&name)))
    }

    /// The chosen default, or else the recommended one, whether or not that can run here.
    pub fn default_name(&self) -> Result<String> {
        self.chosen_default()?.or_else(|| self.recommended().map(String::from)).ok_or_else(|| {
            failure!(NeedsSetup, "No backend is chosen. Run `hermes-sandbox config set sandbox NAME`.")
        })
    }

    /// The backend of the best recommended provider. `None` if the user has given its name to another provider,
    /// which nobody has then chosen.
    pub fn recommended(&self) -> Option<&str> {
        let name = &self.descriptions().max_by_key(|description| description.recommendation)?.name;
        (self.config.settings(name, self.env.clone(), &Overrides::new()).provider() == *name).then_some(name)
    }

    pub fn backend(&self, name: &str, overrides: &Overrides) -> Result<Backend> {
        let name = self.canonical(name);
        let settings = self.config.settings(&name, self.env.clone(), overrides);
        let wanted = settings.provider().to_lowercase();
        let found =
            self.providers.iter().find(|(known, _)| known.name == wanted || known.aliases.contains(&wanted));
        let Some((description, provider)) = found else {
            let names = self.names();
            if names.contains(&wanted) {
                let providers = Vec::from_iter(self.descriptions().map(|description| &*description.name));
                bail!(
                    NeedsSetup,
                    "`{name}` names no provider. Set hermes_sandbox.backends.{name}.backend to one of: {}.",
                    providers.join(", "),
                    name = visible(&name)
                );
            }
            let user =
                if wanted == name { String::new() } else { format!(", which `{}` names", visible(&name)) };
            bail!(
                NeedsSetup,
                "Unknown backend `{}`{user}.{} Choose one of: {}.",
                visible(&wanted),
                suggestion(&wanted, names.iter().map(String::as_str)),
                names.join(", ")
            );
        };
        let settings = settings.with_defaults(&description.fields);
        Ok(Backend { name, provider: provider.clone(), description: description.clone(), settings })
    }

    /// Every provider's secrets, whether it is selected or not, and Make's.
    pub fn secret_keys(&self) -> Vec<String> {
        self.descriptions()
            .flat_map(|description| description.strip_env_keys.iter().cloned())
            .chain([MAKE_TOKEN.into()])
            .collect()
    }
}
