//! The keys that govern a sandbox's network. Each stands under `hermes_sandbox`, or under a named backend.

pub const NETWORK: &str = "network";
pub const ALLOW_HOSTS: &str = "allow_hosts";
pub const DENY_HOSTS: &str = "deny_hosts";
pub const SECRETS: &str = "secrets";
pub const DOWNLOADS_ONLY: &str = "downloads_only";
pub const ADDRESSES: &str = "network_addresses";
