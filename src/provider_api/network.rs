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

/// What people are shown for a network that we leave as it is.
pub const UNFILTERED: &str = "unfiltered";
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

impl NetworkControl {
    pub fn can_relay(self) -> bool {
        matches!(self, Self::Relay | Self::AlwaysRelay)
    }

    /// `None` where the network is left as it is.
    pub fn usual(self) -> Option<Network> {
        match self {
            Self::AlwaysRelay => Some(Network::Ask),
            Self::Absent => Some(Network::Off),
            _ => None,
        }
    }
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
        let mode = match chosen.as_deref() {
            Some("ask") => Network::Ask,
            Some("off") => Network::Off,
            Some(_) => Network::Open,
            None => control.usual().unwrap_or(Network::Open),
        };
        let rules_of = |key| rules(&name_of(settings, key), &settings.list(key)?);
        let (allowed, mut denied, secrets) =
            (rules_of(ALLOW_HOSTS)?, rules_of(DENY_HOSTS)?, secrets(settings)?);
        let is_downloads_only = settings.flag(DOWNLOADS_ONLY)?;
        let can_relay = control.can_relay();
        if can_relay {
            // A backend's own list adds to the general one. Elsewhere it is the way to be let off.
            let general = format!("hermes_sandbox.{DENY_HOSTS}");
            denied.extend(rules(&general, &settings.config().list(&general)?)?);
        }
        let beyond = [(DENY_HOSTS, !denied.is_empty()), (SECRETS, !secrets.is_empty())];
        let needs_relay =
            beyond.into_iter().find(|(_, is_set)| *is_set && mode != Network::Off).map(|it| it.0);
        let unenforced = match (mode, control) {
            (Network::Ask, Can::None | Can::Absent | Can::Switch)
            | (Network::Open, Can::Absent)
            | (Network::Off, Can::None) => Some(NETWORK),
            _ if is_downloads_only && (mode == Network::Open || (mode == Network::Ask && !can_relay)) => {
                Some(DOWNLOADS_ONLY)
            }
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

/// As a person types several on one line.
pub fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|entry| !entry.is_empty())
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
    items.iter().flat_map(|item| entries(item)).map(rule).collect()
}

/// Exact hosts only: whoever owned a name under a wildcard would be given the secret.
pub fn hosts_of_secret(variable: &str, items: &[String]) -> Result<Vec<HostRule>> {
    if !is_variable_name(variable) {
        return Err(failure!(
            NeedsSetup,
            "Each key under {SECRETS} must be a variable's name, such as GH_TOKEN."
        ));
    }
    // It may be the secret itself, so it is never repeated.
    let is_exact = |rule: &HostRule| match &rule.hosts {
        Hosts::One(Host::Name(name)) if rule.port.is_none() && name != "localhost" => {
            name.rsplit_once('.').is_some_and(|(_, top)| {
                top.starts_with("xn--") || top.bytes().all(|it| it.is_ascii_alphabetic())
            })
        }
        hosts => matches!(hosts, Hosts::One(_)),
    };
    rules("", items).ok().filter(|hosts| !hosts.is_empty() && hosts.iter().all(is_exact)).ok_or_else(|| {
        failure!(
            NeedsSetup,
            "{SECRETS}.{variable} must list exact hosts, such as [api.github.com]; one without a dot needs its port. The \
             value goes elsewhere: `hermes-sandbox config set {variable}`."
        )
    })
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
