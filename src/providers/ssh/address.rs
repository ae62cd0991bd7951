//! A host as a person writes it, checked so that it is neither a flag nor shell syntax.

use crate::failure::{Result, failure};

/// `[user@]host[:port]`, where the host may be an alias.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let bad = || failure!(NeedsSetup, "{text:?} is not an SSH host. Write [user@]host[:port].");
        let rest = text.strip_prefix("ssh://").unwrap_or(text);
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().map_err(|_| bad())?))
            }
            _ => (rest, None),
        };
        let host = host.trim_matches(['[', ']']);
        if !is_plain_name(host) || !user.is_none_or(is_plain_name) {
            return Err(bad());
        }
        Ok(Self { host: host.into(), user: user.map(Into::into), port })
    }
}

/// Names end up in the arguments of `ssh` and in the shell text of a `ProxyCommand`.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && !name.ends_with('\\')
        && name.chars().all(|character| character.is_alphanumeric() || "._-:@%+/\\".contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses_and_refuses_shell_syntax() {
        for (text, user, host, port) in [
            ("box", None, "box", None),
            ("ssh://me@corp@box:2200", Some("me@corp"), "box", Some(2200)),
            ("[::1]:22", None, "::1", Some(22)),
            ("fe80::1", None, "fe80::1", None),
        ] {
            assert_eq!(
                Address::parse(text),
                Ok(Address { host: host.into(), user: user.map(Into::into), port })
            );
        }
        for text in ["", "-oProxyCommand=x", "a b", "$(x)", "a;b@box", "box:port", "box:70000"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
