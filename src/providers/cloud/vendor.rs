//! What differs between clouds: all that a vendor's module has to write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};

use super::{Egress, Usage};
use crate::config::Settings;
use crate::failure::Result;
use crate::ids::short_digest;
use crate::provider_api::{
    Context, Description, Handle, Launch, Process, Resumed, SandboxSpec, SandboxState, Transport,
};

/// Keys and values are made of `[a-z0-9_-]`, which every vendor accepts and none needs escaped.
pub type Labels = BTreeMap<String, String>;

pub trait Vendor: Send + Sync + 'static {
    /// Built over [`super::description`].
    fn describe(&self) -> Description;

    /// Whose account the settings name. Offline and cheap; a missing credential is `NeedsSetup`.
    fn account(&self, settings: &Settings) -> Result<Account>;

    /// What the settings ask for. Offline and cheap, and it needs no credential.
    fn sizing(&self, settings: &Settings) -> Result<Sizing>;

    /// Fails for what this vendor alone cannot enforce. Offline and cheap.
    fn check_egress(&self, _settings: &Settings, _egress: &Egress) -> Result<()> {
        Ok(())
    }

    /// For the account that made `handle`, or else the one that the settings name. It sends nothing yet.
    fn client(&self, context: &Context, handle: Option<&Handle>) -> Result<Box<dyn Client>>;
}

/// The calls on one account. It is made anew for each, as a credential may have been replaced.
#[async_trait]
pub trait Client: Send + Sync {
    /// Proves the credential with a call that starts nothing, and says whose it is.
    async fn verify(&self, context: &Context) -> Result<String>;

    /// After a failure of kind `Unavailable`, the sandbox is looked for by label in case it was made.
    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>>;

    /// Wakes it if need be, and leaves it at least `creation.expiry` to live.
    async fn resume(&self, context: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine>;

    /// One page of the sandboxes that carry `label`. It may hold others too: labels are checked again.
    async fn list(&self, label: (&str, &str), cursor: Option<&str>) -> Result<Page>;

    /// As [`crate::provider_api::Provider::stop`].
    async fn stop(&self, spec: &SandboxSpec, handle: &Handle) -> Result<Handle>;

    /// As [`crate::provider_api::Provider::destroy`].
    async fn destroy(&self, handle: &Handle) -> Result<()>;
}

/// A running sandbox at a vendor.
#[async_trait]
pub trait Machine: Send + Sync {
    fn transport(&self) -> Transport {
        Transport::Api
    }

    /// As [`crate::provider_api::Sandbox::launch`].
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process>;

    fn handle(&self) -> Handle;

    /// Replaces what it may reach, and returns once that is in force. `egress` is never `Off`, and nor was the
    /// one that it was made with.
    async fn set_egress(&self, context: &Context, egress: &Egress) -> Result<()>;

    /// Leaves it at least `expiry` to live, or saves its files where that cannot be done. It is called
    /// three times in each `expiry`. A failure of kind `Gone` ends the connection.
    async fn renew(&self, context: &Context, expiry: Duration) -> Result<()>;
}

pub struct Account {
    /// As [`crate::provider_api::SandboxConfig::endpoint`].
    pub endpoint: String,
    /// For the table of backends: `key set, for https://api.example.com`.
    pub summary: String,
}

/// The login of an account that only its key identifies.
pub struct KeyLogin {
    pub address: String,
    pub key: SecretString,
}

impl From<KeyLogin> for Account {
    fn from(KeyLogin { address, key }: KeyLogin) -> Self {
        let digest = short_digest(&[key.expose_secret().as_bytes()]);
        Self { endpoint: format!("{address} key {digest}"), summary: format!("key set, for {address}") }
    }
}

#[derive(Default)]
pub struct Sizing {
    /// As [`crate::provider_api::SandboxConfig::shape`].
    pub shape: BTreeMap<String, String>,
    /// Empty where the price is not the user's to pay, or not known.
    pub usage: Usage,
}

impl Sizing {
    /// With the text settings `keys` as its shape, and no usage yet.
    pub fn shaped_by(settings: &Settings, keys: &[&str]) -> Result<Self> {
        let mut sizing = Self::default();
        for &key in keys {
            sizing.shape.extend(settings.text(key)?.map(|text| (key.into(), text)));
        }
        Ok(sizing)
    }
}

/// One sandbox to make or wake.
#[derive(Clone)]
pub struct Creation {
    pub spec: SandboxSpec,
    /// Unique, and made of `[a-z0-9-]`, so it also serves as an idempotency key.
    pub name: String,
    pub labels: Labels,
    /// The vendor must end the sandbox this long after the last renewal.
    pub expiry: Duration,
    /// A new machine must keep to this from its start.
    pub egress: Egress,
}

#[derive(Default)]
pub struct Page {
    pub sandboxes: Vec<Listed>,
    pub next: Option<String>,
}

pub struct Listed {
    pub labels: Labels,
    pub state: SandboxState,
    pub handle: Handle,
}
