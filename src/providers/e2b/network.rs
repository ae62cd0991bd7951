//! A sandbox's egress rules at E2B. With a name on its list, E2B would open a public resolver to every query, so
//! we allow none and put the names in `/etc/hosts`. E2B matches a connection by name, and resolves that itself.

use std::time::Duration;

use serde_json::{Value, json};

use crate::config::Settings;
use crate::failure::Result;
use crate::provider_api::{Input, Launch};
use crate::providers::cloud::{Egress, refuse};

/// The address is reserved for documentation, and is never dialled. The file may be a mount, so it is not replaced.
const WRITE_HOSTS: &str = r#"mark='# hermes-sandbox'
kept=$(sed "/ $mark\$/d" /etc/hosts) &&
{ printf '%s\n' "$kept"; for name; do echo "192.0.2.1 $name $mark"; done; } >/etc/hosts"#;

pub fn check(settings: &Settings, egress: &Egress) -> Result<()> {
    match names(egress).iter().find(|name| name.starts_with('*')) {
        Some(name) => refuse(settings, name, "at E2B a wildcard needs DNS open to any name; list each host"),
        None => Ok(()),
    }
}

/// Empty unless there is a list, as an update clears what it leaves out.
pub fn rules(egress: &Egress) -> Value {
    let Some(list) = egress.list() else { return json!({}) };
    let allowed = [&list.names[..], &list.ranges].concat();
    json!({"allowOut": allowed, "denyOut": ["0.0.0.0/0"], "dnsServers": []})
}

/// For root to run. It also takes out the names of an earlier list.
pub fn write_hosts(egress: &Egress) -> Launch {
    let names = names(egress).iter().map(String::as_str);
    let argv: Vec<_> = ["/bin/sh", "-c", WRITE_HOSTS, "-"].into_iter().chain(names).collect();
    Launch::new(&argv, Input::Empty, Some(Duration::from_secs(60)))
}

fn names(egress: &Egress) -> &[String] {
    egress.list().map_or(&[], |list| &list.names)
}
