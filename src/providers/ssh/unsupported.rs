//! The options of OpenSSH that we do not follow, each named at the point where that changes the result.

use super::host::SshHost;
use super::options::Options;
use crate::failure::{Result, bail};

const RUNS: [&str; 10] = [
    "DynamicForward",
    "ForwardAgent",
    "ForwardX11",
    "KnownHostsCommand",
    "LocalCommand",
    "LocalForward",
    "RemoteCommand",
    "RemoteForward",
    "Tunnel",
    "VerifyHostKeyDNS",
];
/// Each with the method that a host must take for it to matter.
const LOGIN: [(&str, Option<&str>); 4] = [
    ("ControlMaster", None),
    ("GSSAPIAuthentication", Some("gssapi-with-mic")),
    ("HostbasedAuthentication", Some("hostbased")),
    ("PKCS11Provider", Some("publickey")),
];

fn is_on(options: &Options, keyword: &str) -> bool {
    options.flag(&keyword.to_ascii_lowercase()) == Some(true)
}

/// Refuses what would make the connection take another way than the user chose.
pub fn check_route(host: &SshHost, is_behind_jump: bool) -> Result<()> {
    let (keyword, instead) = match host.options.text("proxycommand") {
        Some(_) => ("ProxyUseFdpass", "a ProxyCommand that uses stdin and stdout"),
        None => ("BindInterface", "BindAddress"),
    };
    if !is_behind_jump && is_on(&host.options, keyword) {
        bail!(NeedsSetup, "{keyword} is not supported. Give {} {instead} in ~/.ssh/config.", host.label());
    }
    Ok(())
}

pub fn for_runs(options: &Options) -> Option<String> {
    let is_permitted = |keyword: &str| keyword != "LocalCommand" || is_on(options, "PermitLocalCommand");
    let ignored: Vec<_> = RUNS.into_iter().filter(|it| is_on(options, it) && is_permitted(it)).collect();
    (!ignored.is_empty())
        .then(|| format!("Not supported, so ignored in your SSH configuration: {}.", ignored.join(", ")))
}

/// A sentence for a failed login to a host that takes `methods`, or nothing.
pub fn for_login(options: &Options, methods: &[&str]) -> String {
    let could_help = |(keyword, method): &(&str, Option<&str>)| {
        is_on(options, keyword) && method.is_none_or(|method| methods.contains(&method))
    };
    let ignored: Vec<_> = LOGIN.into_iter().filter(could_help).map(|(keyword, _)| keyword).collect();
    if ignored.is_empty() {
        return String::new();
    }
    format!(" `ssh` may get in by what is not supported here: {}.", ignored.join(", "))
}
