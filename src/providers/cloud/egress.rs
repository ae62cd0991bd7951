//! What a cloud's sandbox may reach. Nobody can be asked there, so `network: ask` means `allow_hosts` and
//! nothing else. An entry that a vendor would read more widely than we do is refused.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use super::NETWORK_KEY;
use crate::config::Settings;
use crate::config::network::{ALLOW_HOSTS, NETWORK};
use crate::failure::{Result, bail};
use crate::provider_api::network::{cannot_enforce, rules};
use crate::provider_api::{Host, HostRule, Hosts, Network, SandboxConfig, Shape};

/// The keys of a shape that tell of its network.
const KEYS: [&str; 3] = [NETWORK_KEY, NETWORK, ALLOW_HOSTS];
const LONGEST_LABEL: usize = 63;
/// At a vendor these are the sandbox itself, and the metadata service.
const NEVER_LISTED: [Ipv4Net; 2] = [
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
];

#[derive(Debug, Clone, PartialEq)]
pub enum Egress {
    Open,
    Off,
    Only(AllowList),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct AllowList {
    /// Each of two or more labels, perhaps after `*.`.
    pub names: Vec<String>,
    /// IPv4, as `203.0.113.7/32`.
    pub ranges: Vec<String>,
}

/// What the settings add to a shape: for an open network, no more than older records hold. Whether a vendor can
/// enforce it is not judged here, as a sandbox can be stopped and removed only while its settings give a plan.
pub fn shape(settings: &Settings) -> Result<Shape> {
    let has_network = settings.flag(NETWORK_KEY)?;
    let mut shape = Shape::from([(NETWORK_KEY.into(), has_network.to_string())]);
    let Some(mode) = settings.text(NETWORK)?.filter(|mode| has_network && *mode != Network::Open.to_string())
    else {
        return Ok(shape);
    };
    if mode == Network::Ask.to_string() {
        let allowed = rules(ALLOW_HOSTS, &settings.list(ALLOW_HOSTS)?)?;
        let mut entries: Vec<_> = allowed.iter().map(HostRule::to_string).collect();
        entries.sort();
        entries.dedup();
        shape.insert(ALLOW_HOSTS.into(), entries.join(" "));
    }
    shape.insert(NETWORK.into(), mode);
    Ok(shape)
}

pub fn has_network(shape: &Shape) -> bool {
    shape.get(NETWORK_KEY).is_none_or(|flag| flag != "false")
        && shape.get(NETWORK).is_none_or(|mode| *mode != Network::Off.to_string())
}

/// The shape that a sandbox has once it keeps to `wanted`. Only a new one can gain or lose the whole network.
pub fn adjusted(made: &SandboxConfig, wanted: Shape) -> Shape {
    let mut shape = made.shape.clone();
    if made.network == has_network(&wanted) {
        shape.retain(|key, _| !KEYS.contains(&key.as_str()));
        shape.extend(wanted);
    }
    shape
}

impl Egress {
    /// Fails for what no vendor can enforce. `settings` only name things in the failure.
    pub fn of(shape: &Shape, settings: &Settings) -> Result<Self> {
        if !has_network(shape) {
            return Ok(Self::Off);
        }
        let Some(entries) = shape.get(ALLOW_HOSTS) else { return Ok(Self::Open) };
        if entries.is_empty() {
            let backend = settings.backend();
            bail!(
                NeedsSetup,
                "`{backend}` cannot ask before it connects, so `{NETWORK}: ask` allows only {ALLOW_HOSTS} \
                 there, and that is empty. List the hosts that commands need, or set {NETWORK} to open or off."
            );
        }
        let mut list = AllowList::default();
        for rule in rules(ALLOW_HOSTS, std::slice::from_ref(entries))? {
            if let Err(reason) = list.add(&rule) {
                return refuse(settings, &rule.to_string(), reason);
            }
        }
        Ok(Self::Only(list))
    }

    pub fn list(&self) -> Option<&AllowList> {
        if let Self::Only(list) = self { Some(list) } else { None }
    }
}

impl AllowList {
    fn add(&mut self, rule: &HostRule) -> Result<(), &'static str> {
        let range = match &rule.hosts {
            Hosts::One(host) if *host == Host::localhost() => {
                return Err("a cloud cannot reach this machine");
            }
            _ if rule.port.is_some() => return Err("the vendor's list takes no ports"),
            Hosts::One(Host::Name(name)) | Hosts::Under(name) => {
                if !is_domain(name) {
                    return Err(
                        "the vendor takes only names of two or more labels of letters, digits and `-`",
                    );
                }
                self.names.push(rule.to_string());
                return Ok(());
            }
            Hosts::One(Host::Address(address)) => IpNet::from(*address),
            Hosts::Range(range) => *range,
        };
        let IpNet::V4(range) = range else { return Err("only IPv4 addresses can be listed on a cloud") };
        if NEVER_LISTED.iter().any(|never| never.contains(&range) || range.contains(never)) {
            return Err("it holds loopback or link-local addresses");
        }
        self.ranges.push(range.to_string());
        Ok(())
    }
}

fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| {
        label.len() <= LONGEST_LABEL
            && !label.contains('_')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    name.contains('.') && name.split('.').all(is_label)
}

/// Fails, naming one entry of `allow_hosts`.
pub fn refuse<T>(settings: &Settings, entry: &str, reason: &str) -> Result<T> {
    Err(cannot_enforce(settings, ALLOW_HOSTS, format!(" (`{entry}`: {reason})")))
}
