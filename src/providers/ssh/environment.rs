//! `SetEnv` and `SendEnv`. The first gives values that the user wrote down. The second would give a run the caller's
//! own variables, which is for `env_passthrough` to decide, so only the locale is sent.

use super::host::SshHost;
use super::options::Options;
use super::patterns::matches_patterns;
use crate::config::Env;
use crate::failure::Result;

const LOCALE: &str = "LANG LANGUAGE LC_ADDRESS LC_ALL LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT \
                      LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";
/// What systems' own files list, for the sake of a terminal. Nobody misses these.
const STOCK_PATTERNS: [&str; 5] = ["LC_*", "COLORTERM", "NO_COLOR", "TERM", "XMODIFIERS"];

pub fn set(options: &Options) -> Env {
    let pairs = options.all("setenv").filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// The host takes those that its `AcceptEnv` lists.
pub fn sent(host: &SshHost) -> Env {
    let is_sent = |name: &str| is_locale(name) && matches_patterns(host.options.all("sendenv"), name);
    let locale = host.settings.env().iter().filter(|(name, _)| is_sent(name));
    locale.map(|(name, value)| (name.clone(), value.clone())).chain(set(&host.options)).collect()
}

/// A notice that names the caller's variables which `ssh` would send, and a run does not get.
pub fn unsent(host: &SshHost) -> Result<Option<String>> {
    let passed = host.settings.list("env_passthrough")?;
    let own_patterns = || host.options.all("sendenv").filter(|pattern| !STOCK_PATTERNS.contains(pattern));
    let is_missed =
        |name: &&String| !is_locale(name) && !passed.contains(name) && matches_patterns(own_patterns(), name);
    let names: Vec<_> = host.settings.env().keys().filter(is_missed).map(String::as_str).collect();
    Ok((!names.is_empty()).then(|| {
        format!(
            "SendEnv applies only to the locale. Runs get {} if terminal.env_passthrough lists it.",
            names.join(", ")
        )
    }))
}

fn is_locale(name: &str) -> bool {
    LOCALE.split_whitespace().any(|known| known == name)
}
