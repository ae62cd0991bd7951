//! Where the Code folder is. Paths given to a store have been checked already.

mod drive;
mod folder;

use async_trait::async_trait;

use crate::config::{Config, Env, expand_tilde};
use crate::failure::{Result, failure};

#[async_trait]
pub trait Store: Send + Sync {
    /// The files at any depth under `folder`, sorted, relative to it, and less what starts with a dot.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;

    async fn read(&self, path: &str) -> Result<Option<String>>;

    /// Readers see the old content or the new.
    async fn write(&self, path: &str, content: &str) -> Result<()>;
}

pub fn open(config: &Config, env: &Env) -> Result<Box<dyn Store>> {
    match config.text("hermes_sandbox.code.store")?.as_deref() {
        Some("drive") => Ok(Box::new(drive::Drive::open(config, env)?)),
        Some("folder") | None => {
            let folder =
                config.text("hermes_sandbox.code.folder")?.unwrap_or_else(|| "knowledge/hermes/Code".into());
            Ok(Box::new(folder::Folder(config.home().join(expand_tilde(&folder, env)?))))
        }
        Some(_) => Err(failure!("hermes_sandbox.code.store must be `folder` or `drive`.")),
    }
}
