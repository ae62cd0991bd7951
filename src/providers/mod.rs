//! The registry: the only place that knows which providers exist.

mod catalog;
mod cloud;
mod daytona;
mod docker;
mod e2b;
mod local;
mod managed_modal;
mod modal;
mod singularity;
mod ssh;
mod vercel;

use std::sync::Arc;

pub use catalog::{Backend, Catalog};

use crate::config::{Config, Env};
use crate::provider::Provider;

pub struct Registry {
    built_in: Vec<Arc<dyn Provider>>,
}

impl Default for Registry {
    /// Tables list providers in this order.
    #[rustfmt::skip]
    fn default() -> Self {
        let built_in: Vec<Arc<dyn Provider>> = vec![
            Arc::new(local::Local::default()),
            Arc::new(docker::Docker),
            Arc::new(ssh::Ssh),
            Arc::new(singularity::Singularity::default()),
            Arc::new(cloud::Cloud::new(modal::Modal)),
            Arc::new(cloud::Cloud::new(managed_modal::ManagedModal)),
            Arc::new(cloud::Cloud::new(daytona::Daytona)),
            Arc::new(cloud::Cloud::new(vercel::Vercel)),
            Arc::new(cloud::Cloud::new(e2b::E2b)),
        ];
        Self { built_in }
    }
}

impl Registry {
    /// The providers and backends that one caller has.
    pub async fn catalog(&self, config: Config, env: Arc<Env>) -> Catalog {
        Catalog::new(config, env, self.built_in.clone())
    }
}
