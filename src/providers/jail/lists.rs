//! `assets/jail.yaml`.

use std::sync::LazyLock;

use serde::Deserialize;

pub static LISTS: LazyLock<Lists> =
    LazyLock::new(|| serde_yaml::from_str(include_str!("../../../assets/jail.yaml")).unwrap_or_default());

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lists {
    pub system: Words,
    pub system_secrets: Words,
    pub devices: Words,
    pub tools: Vec<Tool>,
    pub settings: Words,
    pub common: Words,
    pub advice: Vec<Advice>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub names: Words,
    pub variable: Option<String>,
    pub secrets: Words,
    pub settings: Words,
    pub is_cache: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Advice {
    pub phrases: String,
    pub text: String,
}

#[derive(Default, Deserialize)]
pub struct Words(String);

impl Words {
    /// As patterns.
    pub fn covers(&self, name: &str) -> bool {
        self.iter().any(|pattern| crate::guard::glob_matches(pattern, name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.split_whitespace()
    }
}
