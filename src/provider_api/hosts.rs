//! Where a connection goes, and the entries of `allow_hosts` and `deny_hosts` that match it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

pub use crate::guard::Reach;

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;
const LOCALHOST: &str = "localhost";
/// What a sandbox calls this machine, whose own `localhost` is another. Containers know it by the last two.
pub const NAMES_OF_THIS_MACHINE: [&str; 3] =
    ["host.sandbox.internal", "host.docker.internal", "host.containers.internal"];

/// In the one spelling that is judged, shown and dialled.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// This machine, as a person on it would write it.
    pub fn localhost() -> Self {
        Self::Name(LOCALHOST.into())
    }

    /// `None` unless it is an address, or a name of letters, digits, `-`, `_` and dots.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(address.into());
        }
        // This also reads `0x7f.1` and its like as the address that a resolver would make of it.
        let name = match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Domain(name) => name,
            url::Host::Ipv4(address) => return Some(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => return Some(IpAddr::V6(address).into()),
        };
        let is_label = |label: &str| {
            (1..=LONGEST_LABEL).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if NAMES_OF_THIS_MACHINE.contains(&name.as_str()) {
            return Some(Self::localhost());
        }
        (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then_some(Self::Name(name))
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(std::net::Ipv4Addr::LOCALHOST) | IpAddr::V6(std::net::Ipv6Addr::LOCALHOST) => {
                Self::localhost()
            }
            address => Self::Address(address),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// `None` for a URL with no host, or of a scheme whose port is not known.
    pub fn of_url(url: &url::Url) -> Option<Self> {
        Some(Self { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()? })
    }

    /// From `host:port` or `host`, as HTTP writes them.
    pub fn parse(text: &str, usual_port: u16) -> Option<Self> {
        let (host, port) = split_port(text)?;
        Some(Self { host: Host::parse(host)?, port: port.unwrap_or(usual_port) })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]:{}", self.port),
            host => write!(formatter, "{host}:{}", self.port),
        }
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']')) {
        Some((host, port)) => Some((host, Some(port.parse().ok().filter(|port| *port > 0)?))),
        None => Some((text, None)),
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hosts {
    One(Host),
    /// `*.example.org`: every name under this one, and not itself.
    Under(String),
    Range(IpNet),
}

/// `api.example.com`, `db.internal:5432`, `*.example.org` or `10.0.0.0/8`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    pub hosts: Hosts,
    /// Any, when absent.
    pub port: Option<u16>,
}

impl HostRule {
    /// People paste addresses from a browser, so a scheme and a final slash are passed over.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Ok(range) = text.parse::<IpNet>() {
            return Some(Self { hosts: Hosts::Range(range.trunc()), port: None });
        }
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (host, port) = split_port(text.strip_suffix('/').unwrap_or(text))?;
        let hosts = match host.strip_prefix("*.").map(Host::parse) {
            Some(Some(Host::Name(parent))) => Hosts::Under(parent),
            Some(_) => return None,
            None => Hosts::One(Host::parse(host)?),
        };
        Some(Self { hosts, port })
    }

    /// Whoever owns a name chooses what it resolves to, and a range may hold this machine, so a wide entry reaches less far.
    pub fn reach(&self) -> Reach {
        match (&self.hosts, self.port) {
            (Hosts::Under(_), _) => Reach::Public,
            (Hosts::Range(range), _) if !range.addr().is_loopback() => Reach::Private,
            (Hosts::One(Host::Name(name)), None) if name != LOCALHOST => Reach::Private,
            _ => Reach::Loopback,
        }
    }

    pub fn matches(&self, Destination { host, port }: &Destination) -> bool {
        self.port.is_none_or(|own| own == *port)
            && match (&self.hosts, host) {
                (Hosts::One(own), host) => own == host,
                (Hosts::Under(parent), Host::Name(name)) => {
                    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
                }
                (Hosts::Range(range), Host::Address(address)) => range.contains(address),
                (Hosts::Range(range), host) => {
                    *host == Host::localhost() && range.contains(&IpAddr::from(std::net::Ipv4Addr::LOCALHOST))
                }
                _ => false,
            }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (&self.hosts, self.port) {
            (Hosts::One(host), Some(port)) => Destination { host: host.clone(), port }.fmt(formatter),
            (Hosts::One(host), None) => host.fmt(formatter),
            (Hosts::Under(parent), Some(port)) => write!(formatter, "*.{parent}:{port}"),
            (Hosts::Under(parent), None) => write!(formatter, "*.{parent}"),
            (Hosts::Range(range), _) => range.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let spellings = [
            ("API.Example.COM.", Some("api.example.com")),
            ("bücher.example", Some("xn--bcher-kva.example")),
            ("0xa9.0xfe.43518", Some("169.254.169.254")),
            ("::ffff:10.0.0.1", Some("10.0.0.1")),
            ("[2001:DB8::1]", Some("2001:db8::1")),
            ("127.0.0.1", Some("localhost")),
            ("host.docker.internal", Some("localhost")),
            ("a..example", None),
            ("a b.example", None),
            ("a\u{1b}[2J.example", None),
            ("user@a.example", None),
            ("", None),
        ];
        for (typed, expected) in spellings {
            assert_eq!(Host::parse(typed).map(|host| host.to_string()).as_deref(), expected, "{typed}");
        }
    }

    #[test]
    fn a_rule_matches_whole_labels_and_its_own_port() {
        let cases = [
            ("api.example.com", "api.example.com:8443", true),
            ("api.example.com", "evil-api.example.com:443", false),
            ("https://API.example.com/", "api.example.com:443", true),
            ("db.internal:5432", "db.internal:5432", true),
            ("db.internal:5432", "db.internal:22", false),
            ("*.example.org", "a.b.example.org:80", true),
            ("*.example.org", "example.org:80", false),
            ("*.example.org", "badexample.org:80", false),
            ("10.0.0.0/8", "10.2.3.4:80", true),
            ("10.0.0.0/8", "11.2.3.4:80", false),
            ("127.0.0.0/8", "localhost:80", true),
            ("[2001:db8::1]:22", "[2001:db8::1]:22", true),
            ("127.0.0.1:5432", "host.sandbox.internal:5432", true),
        ];
        for (rule, destination, expected) in cases {
            let matches =
                HostRule::parse(rule).unwrap().matches(&Destination::parse(destination, 1).unwrap());
            assert_eq!(matches, expected, "{rule} and {destination}");
        }
        for wrong in ["*", "a.*.com", "example.com/path", "example.com:0", "example.com:https", "*.10.0.0.1"]
        {
            assert_eq!(HostRule::parse(wrong), None, "{wrong}");
        }
    }
}
