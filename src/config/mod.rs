//! Hermes Agent's `config.yaml` and `.env`, read in one order of precedence and edited a line at a time.

mod field;

use std::collections::BTreeMap;

pub use field::{Field, FieldKind, Presence};

/// A process's environment variables.
pub type Env = BTreeMap<String, String>;

/// Values that outrank the files for one request, by [`Field::key`], as a person would type them.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Settings;
