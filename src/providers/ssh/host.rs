//! One machine to log in to, with our settings laid over the user's OpenSSH configuration.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::address::{Address, is_plain_name};
use super::options::Options;
use crate::config::Settings;
use crate::failure::{Result, bail, failure};

/// More than this is a `ProxyJump` that leads back to itself.
const MOST_JUMPS: usize = 8;

pub struct SshHost {
    alias: String,
    pub name: String,
    pub user: String,
    pub port: u16,
    pub options: Arc<Options>,
    pub settings: Settings,
    /// A jump host gets neither `ssh_key` nor the destination's password.
    pub is_jump: bool,
    home: PathBuf,
}

impl SshHost {
    /// The host that `settings` name, without asking OpenSSH.
    pub fn address(settings: &Settings) -> Result<Address> {
        let unset = || failure!(NeedsSetup, "No host yet. Set ssh_host, or run `hermes-sandbox setup`.");
        let mut address = Address::parse(&settings.text("ssh_host")?.ok_or_else(unset)?)?;
        address.user = address.user.or(settings.text("ssh_user")?);
        if let Some(user) = address.user.as_ref().filter(|user| !is_plain_name(user)) {
            bail!(NeedsSetup, "{user:?} is not a user name. Correct ssh_user.");
        }
        // Hermes writes 22 where nobody chose a port, and then lets the alias's own apply.
        if let Some(port) = settings.integer("ssh_port")?.filter(|port| *port != 22) {
            let bad = || failure!(NeedsSetup, "ssh_port is {port}. Set it between 1 and 65535.");
            address.port.get_or_insert(u16::try_from(port).ok().filter(|port| *port > 0).ok_or_else(bad)?);
        }
        Ok(address)
    }

    pub fn destination(settings: &Settings) -> Result<Self> {
        Self::resolve(Self::address(settings)?, settings, false)
    }

    fn resolve(address: Address, settings: &Settings, is_jump: bool) -> Result<Self> {
        let env = settings.env();
        let no_home = || failure!(NeedsSetup, "HOME is not set, so ~/.ssh cannot be found. Set it.");
        let home = PathBuf::from(env.get("HOME").ok_or_else(no_home)?);
        let options = Options::of(&address, &home, env)?;
        let user = options.text("user").or(local_user(settings)).map(String::from);
        Ok(Self {
            name: options.text("hostname").unwrap_or(&address.host).to_lowercase(),
            user: user.ok_or_else(|| failure!(NeedsSetup, "No user to log in as. Set ssh_user."))?,
            port: options.number("port").and_then(|port| port.try_into().ok()).unwrap_or(22),
            alias: address.host,
            options,
            settings: settings.clone(),
            is_jump,
            home,
        })
    }

    /// The jump hosts, nearest first. As in OpenSSH, only the first one's own proxy applies.
    pub fn jumps(&self) -> Result<Vec<Self>> {
        let mut jumps: Vec<Self> = Vec::new();
        while let Some(list) = jumps.first().unwrap_or(self).expanded("proxyjump") {
            for jump in list.rsplit(',') {
                jumps.insert(0, Self::resolve(Address::parse(jump.trim())?, &self.settings, true)?);
            }
            if jumps.len() > MOST_JUMPS {
                let alias = &self.alias;
                bail!(NeedsSetup, "ProxyJump for {alias} loops. Mend ~/.ssh/config.");
            }
        }
        Ok(jumps)
    }

    fn expanded(&self, keyword: &str) -> Option<String> {
        self.options.text(keyword).map(|text| self.expand(text))
    }

    /// `ssh_key`. A relative path is the caller's, as for `ssh -i`.
    pub fn own_key(settings: &Settings) -> Result<Option<PathBuf>> {
        let cwd = PathBuf::from(settings.env().get("PWD").map_or("", String::as_str));
        Ok(settings.path("ssh_key")?.map(|key| cwd.join(key)))
    }

    /// Reached with no proxy, at a loopback address.
    pub fn is_this_machine(&self) -> bool {
        ["proxyjump", "proxycommand"].iter().all(|proxy| self.options.text(proxy).is_none())
            && !self.is_jump
            && (self.name == "localhost" || self.name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback()))
    }

    /// `me@box:22`
    pub fn label(&self) -> String {
        format!("{}@{}:{}", self.user, self.name, self.port)
    }

    /// The same private address behind another proxy is another machine.
    pub fn endpoint(&self) -> String {
        let proxy = self.expanded("proxyjump").or_else(|| {
            self.expanded("proxycommand").map(|command| crate::ids::short_digest(&[command.as_bytes()]))
        });
        proxy.map_or_else(|| self.label(), |proxy| format!("{} via {proxy}", self.label()))
    }

    /// For each step of connecting.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.options.number("connecttimeout").unwrap_or(30).into())
    }

    /// Replaces OpenSSH's `%` tokens.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('%') {
            let mut characters = after.chars();
            expanded += before;
            expanded += &match characters.next() {
                Some('d') => self.home.display().to_string(),
                Some('h') => self.name.clone(),
                Some('k') => self.options.text("hostkeyalias").unwrap_or(&self.alias).into(),
                Some('n') => self.alias.clone(),
                Some('p') => self.port.to_string(),
                Some('r') => self.user.clone(),
                Some('u') => local_user(&self.settings).unwrap_or_default().into(),
                Some('i') => rustix::process::getuid().as_raw().to_string(),
                Some('l') => rustix::system::uname().nodename().to_string_lossy().into(),
                Some('L') => self.expand("%l").split('.').next().unwrap_or_default().into(),
                Some('j') => self.options.text("proxyjump").unwrap_or_default().into(),
                Some('%') | None => "%".into(),
                Some(unknown) => format!("%{unknown}"),
            };
            rest = characters.as_str();
        }
        expanded + rest
    }

    /// A file as the configuration names it, with `~`, tokens and `${VARIABLES}`.
    pub fn path(&self, text: &str) -> PathBuf {
        let mut text = self.expand(text);
        if text.contains("${") {
            for (name, value) in self.settings.env() {
                text = text.replace(&format!("${{{name}}}"), value);
            }
        }
        self.home.join(text.strip_prefix("~/").unwrap_or(&text))
    }
}

fn local_user(settings: &Settings) -> Option<&str> {
    ["USER", "LOGNAME"].iter().find_map(|name| settings.env().get(*name)).map(String::as_str)
}
