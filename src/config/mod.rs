//! Hermes Agent's `config.yaml` and `.env`, read in one order of precedence and edited a line at a time.

mod cache;
mod conflicts;
mod dotenv;
pub mod edit;
mod field;
mod files;
mod home;
mod loaded;
pub mod network;
pub mod secrets;
mod settings;
#[cfg(test)]
mod tests;
mod value;
mod yaml;

use std::collections::BTreeMap;

pub use cache::{Cache, Stamp, stamp};
pub use conflicts::LINKING;
pub use field::{Field, FieldKind, MIRROR_INCLUDE, Presence, common_fields};
pub use home::{expand_tilde, hermes_home};
pub use loaded::{
    BACKEND_VARIABLE, BACKENDS, BRIDGE, BRIDGE_PLUGIN, BRIDGED_BACKEND, Config, DEFAULT_BACKEND, Source,
    TRUST_UNDO,
};
pub use settings::Settings;
pub use value::seconds;
pub use yaml::parse as parse_yaml;

/// A process's environment variables.
pub type Env = BTreeMap<String, String>;

/// Values that outrank the files for one request, by [`Field::key`], as a person would type them.
pub type Overrides = BTreeMap<String, String>;
