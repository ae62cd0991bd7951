//! What the settings ask of a sandbox's network, and whether its provider can see to that.

use std::collections::BTreeMap;

use derive_more::Display;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::hosts::{Host, HostRule, Hosts};
use crate::config::network::{ADDRESSES, ALLOW_HOSTS, DENY_HOSTS, DOWNLOADS_ONLY, NETWORK, SECRETS};
use crate::config::{BACKENDS, Settings};
use crate::failure::{Failure, Result, failure};
use crate::text::{is_variable_name, visible};

/// Fewer made-up addresses would run out in ordinary use.
const LONGEST_PREFIX: u8 = 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Network {
    Ask,
    Open,
    Off,
}

/// What a provider can do about its sandboxes' connections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkControl {
    #[default]
    None,
    /// Its sandboxes never have a network.
    Absent,
    /// It can turn the network off.
    Switch,
    /// It can also have its vendor keep to a list of hosts, but cannot ask.
    List,
    /// It passes each connection to us, once the settings call for that.
    Relay,
    /// The same, and `ask` is its default.
    AlwaysRelay,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NetworkPolicy {
    pub mode: Network,
    /// Every connection passes through the daemon.
    pub is_relayed: bool,
    pub allowed: Vec<HostRule>,
    pub denied: Vec<HostRule>,
    /// The hosts of each variable.
    pub secrets: BTreeMap<String, Vec<HostRule>>,
    /// The package managers' hosts take only `GET` and `HEAD`.
    pub is_downloads_only: bool,
    /// What names resolve to inside.
    pub addresses: Ipv4Net,
}

impl NetworkPolicy {
    /// Fails for what the provider cannot enforce.
    pub fn of(settings: &Settings, control: NetworkControl) -> Result<Self> {
        use NetworkControl as Can;
        let chosen = settings.text(NETWORK)?;
        let mode = match (chosen.as_deref(), control) {
            (Some("ask"), _) | (None, Can::AlwaysRelay) => Network::Ask,
            (Some("off"), _) | (None, Can::Absent) => Network::Off,
            _ => Network::Open,
        };
        let rules_of = |key| rules(&name_of(settings, key), &settings.list(key)?);
        let (allowed, denied, secrets) = (rules_of(ALLOW_HOSTS)?, rules_of(DENY_HOSTS)?, secrets(settings)?);
        let is_downloads_only = settings.flag(DOWNLOADS_ONLY)?;
        let can_relay = matches!(control, Can::Relay | Can::AlwaysRelay);
        let beyond = [(DENY_HOSTS, !denied.is_empty()), (SECRETS, !secrets.is_empty())];
        let needs_relay =
            beyond.into_iter().find(|(_, is_set)| *is_set && mode != Network::Off).map(|it| it.0);
        let unenforced = match (mode, control) {
            (Network::Ask, Can::None | Can::Absent | Can::Switch)
            | (Network::Open, Can::Absent)
            | (Network::Off, Can::None) => Some(NETWORK),
            _ => needs_relay.filter(|_| !can_relay),
        };
        if let Some(key) = unenforced {
            return Err(cannot_enforce(
                settings,
                key,
                if key == NETWORK { format!(" ({mode})") } else { "".into() },
            ));
        }
        let is_wanted = chosen.is_some() || control == Can::AlwaysRelay || needs_relay.is_some();
        let is_relayed = can_relay && is_wanted && mode != Network::Off;
        Ok(Self {
            mode,
            is_relayed,
            allowed,
            denied,
            secrets,
            is_downloads_only,
            addresses: addresses(settings)?,
        })
    }
}

/// `detail` follows the setting's name.
pub fn cannot_enforce(settings: &Settings, key: &str, detail: String) -> Failure {
    let (backend, name) = (settings.backend(), name_of(settings, key));
    let advice = match name.starts_with(BACKENDS) {
        true => "Change it, or use another backend.".into(),
        false => format!("Use another backend, or move it to {BACKENDS}.NAME.{key} for those that can."),
    };
    failure!(NeedsSetup, "`{backend}` cannot enforce {name}{detail}, so nothing runs there. {advice}")
}

fn name_of(settings: &Settings, key: &str) -> String {
    settings.find(key).map_or_else(|| key.into(), |found| found.name)
}

/// `list` is what the person calls it.
pub fn rules(list: &str, items: &[String]) -> Result<Vec<HostRule>> {
    let rule = |item: &str| {
        HostRule::parse(item).ok_or_else(|| {
            failure!(
                NeedsSetup,
                "`{:.100}` in {list} is not a host. Write api.example.com, db.internal:5432, *.example.org or \
                 10.0.0.0/8.",
                visible(item)
            )
        })
    };
    items.iter().flat_map(|item| item.split([',', ' '])).filter(|item| !item.is_empty()).map(rule).collect()
}

/// Exact hosts only: whoever owned a name under a wildcard would be given the secret.
pub fn hosts_of_secret(variable: &str, items: &[String]) -> Result<Vec<HostRule>> {
    if !is_variable_name(variable) {
        return Err(failure!(
            NeedsSetup,
            "Each key under {SECRETS} must be a variable's name, such as GH_TOKEN."
        ));
    }
    let hosts = rules(&format!("{SECRETS}.{variable}"), items)?;
    match hosts.iter().all(|rule| matches!(rule.hosts, Hosts::One(Host::Name(_) | Host::Address(_)))) {
        true if !hosts.is_empty() => Ok(hosts),
        _ => {
            Err(failure!(NeedsSetup, "{SECRETS}.{variable} must list exact hosts, such as [api.github.com]."))
        }
    }
}

fn secrets(settings: &Settings) -> Result<BTreeMap<String, Vec<HostRule>>> {
    let bound =
        |(variable, items): (String, Vec<String>)| Ok((hosts_of_secret(&variable, &items)?, variable));
    settings
        .lists(SECRETS)?
        .into_iter()
        .map(|it| bound(it).map(|(hosts, variable)| (variable, hosts)))
        .collect()
}

fn addresses(settings: &Settings) -> Result<Ipv4Net> {
    let range = settings.text(ADDRESSES)?.and_then(|text| text.trim().parse::<Ipv4Net>().ok());
    let is_usable = |range: &Ipv4Net| {
        (8..=LONGEST_PREFIX).contains(&range.prefix_len())
            && matches!(range.addr().octets()[0], 1..=126 | 128..=223)
    };
    range.filter(is_usable).map(|range| range.trunc()).ok_or_else(|| {
        let name = name_of(settings, ADDRESSES);
        failure!(
            NeedsSetup,
            "{name} must be an IPv4 range from /8 to /{LONGEST_PREFIX}, such as 198.18.0.0/15."
        )
    })
}
