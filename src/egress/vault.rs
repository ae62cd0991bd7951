//! What a sandbox holds in place of secrets: placeholders, and an authority that lets us stand between it and their hosts.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::authority::Authority;
use super::proxies::is_proxy_variable;
use super::requester::Terms;
use super::secrets::{Swaps, placeholder_for};
use super::trust::Trust;
use crate::config::secrets::SHORTEST_SECRET;
use crate::config::{Env, Settings};
use crate::failure::Result;
use crate::http::Route;
use crate::ids::short_digest;
use crate::provider_api::{Destination, Host, HostRule, Hosts, NetworkPolicy};
use crate::state::locked;

/// Each program reads another. Most take the file in place of their own roots.
const AUTHORITY_VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO \
    PIP_CERT npm_config_cafile CARGO_HTTP_CAINFO BUNDLE_SSL_CA_CERT DENO_CERT AWS_CA_BUNDLE CONDA_SSL_VERIFY";

#[derive(Default)]
pub struct Vault(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// By variable. One stays as its secret changes, since a job may hold it.
    placeholders: HashMap<String, String>,
    authority: Option<Arc<Authority>>,
    trust: Option<Arc<Trust>>,
    bundle: Option<Arc<Bundle>>,
}

/// The file of authorities that programs inside must trust.
pub struct Bundle {
    pub path: String,
    pub text: String,
}

/// What a run must be given.
#[derive(Default)]
pub struct Provisions {
    pub bundle: Option<Arc<Bundle>>,
    /// The secrets that are listed and have no value.
    pub unset: Vec<String>,
    /// Each variable, its secret and its placeholder.
    placeholders: Vec<(String, String, String)>,
    git_helpers: Vec<String>,
    is_relayed: bool,
    /// Our own, where connections are not captured.
    pub(super) proxy: Option<String>,
}

/// What a sandbox has, and what it must trust.
pub struct Surroundings {
    pub route: Route,
    /// It has this machine's `/etc` and `/usr`.
    pub sees_system: bool,
    /// One that it can write in, and that is not the project.
    pub own_folder: String,
}

fn value_of(settings: &Settings, variable: &str) -> Option<String> {
    settings.config().variable(variable, settings.env()).map(|(value, _)| value.trim().into())
}

fn exact_hosts(rules: &[HostRule]) -> impl Iterator<Item = &Host> {
    rules.iter().filter_map(|rule| if let Hosts::One(host) = &rule.hosts { Some(host) } else { None })
}

impl Vault {
    pub fn provide(
        &self,
        settings: &Settings,
        policy: &NetworkPolicy,
        surroundings: &Surroundings,
    ) -> Result<Provisions> {
        let mut provisions = Provisions { is_relayed: policy.is_relayed, ..Provisions::default() };
        for (variable, hosts) in &policy.secrets {
            let Some(secret) = value_of(settings, variable) else {
                provisions.unset.push(variable.clone());
                continue;
            };
            let placeholders = &mut locked(&self.0).placeholders;
            let placeholder =
                placeholders.entry(variable.clone()).or_insert_with(|| placeholder_for(&secret));
            provisions.placeholders.push((variable.clone(), secret, placeholder.clone()));
            provisions.git_helpers.extend(exact_hosts(hosts).map(|host| git_helper(host, variable)));
        }
        let intercepts = policy.is_downloads_only || !provisions.placeholders.is_empty();
        let route = &surroundings.route;
        // Behind a proxy that reads TLS, nothing works without its authority.
        let is_out_of_sight = route.ca_file().is_some_and(|file| {
            file.is_file()
                && !(surroundings.sees_system
                    && ["/etc", "/usr"].iter().any(|folder| file.starts_with(folder)))
        });
        if policy.is_relayed && (intercepts || is_out_of_sight) {
            let hosts = policy.secrets.values().flat_map(|rules| exact_hosts(rules)).cloned();
            let hosts = Some(hosts.collect()).filter(|_| !policy.is_downloads_only);
            provisions.bundle =
                Some(self.bundle(route, &surroundings.own_folder, intercepts.then_some(hosts))?);
        }
        Ok(provisions)
    }

    fn bundle(
        &self,
        route: &Route,
        folder: &str,
        intercepted: Option<Option<BTreeSet<Host>>>,
    ) -> Result<Arc<Bundle>> {
        let (trust, mut contents) = (self.trust(route), locked(&self.0));
        if let Some(hosts) =
            intercepted.filter(|it| contents.authority.as_ref().is_none_or(|own| own.hosts != *it))
        {
            (contents.authority, contents.bundle) = (Some(Authority::new(hosts)?.into()), None);
        }
        let Contents { authority, bundle, .. } = &mut *contents;
        let written = || {
            let text = authority.iter().map(|it| it.pem()).collect::<String>() + &trust.pem();
            Arc::new(Bundle {
                path: format!("{folder}/.hermes-sandbox-ca-{}.pem", short_digest(&[text.as_bytes()])),
                text,
            })
        };
        Ok(bundle.get_or_insert_with(written).clone())
    }

    pub fn trust(&self, route: &Route) -> Arc<Trust> {
        // As with curl, a variable that names no file spoils only what needs it.
        let (extra, mut contents) =
            (route.extra_authorities().unwrap_or_default().unwrap_or_default(), locked(&self.0));
        if contents.trust.as_ref().is_some_and(|trust| !trust.has_extra(&extra)) {
            (contents.trust, contents.bundle) = (None, None);
        }
        contents.trust.get_or_insert_with(|| Trust::new(extra).into()).clone()
    }

    pub fn authority(&self) -> Option<Arc<Authority>> {
        locked(&self.0).authority.clone()
    }

    /// Those that are bound to this destination.
    pub fn swaps(&self, terms: &Terms, to: &Destination) -> Swaps {
        let bound =
            terms.policy.secrets.iter().filter(|(_, hosts)| hosts.iter().any(|rule| rule.matches(to)));
        let swap = |variable: &String| {
            let placeholder = locked(&self.0).placeholders.get(variable)?.clone();
            Some((placeholder.into(), value_of(&terms.settings, variable)?.into()))
        };
        Swaps(bound.filter_map(|(variable, _)| swap(variable)).collect())
    }
}

/// Gives git the placeholder as its password for this host, and for no other.
fn git_helper(host: &Host, variable: &str) -> String {
    let answer = format!(r#"printf 'username=x-access-token\npassword=%s\n' "${variable}""#);
    let is_host = format!(r#"case $line in 'host={host}' | 'host={host}:'*) {answer};; esac"#);
    format!(r#"!f() {{ [ "$1" != get ] || while read -r line; do {is_host}; done; }}; f"#)
}

impl Provisions {
    /// A secret may be in a variable of any name, such as a URL.
    pub fn hide_secrets(&self, env: &mut Env) {
        for (variable, secret, placeholder) in &self.placeholders {
            let holds_it = |(name, value): &(&String, &mut String)| {
                value.contains(secret) && (secret.len() >= SHORTEST_SECRET || *name == variable)
            };
            env.iter_mut()
                .filter(holds_it)
                .for_each(|(_, value)| *value = value.replace(secret, placeholder));
        }
    }

    /// To the variables that a run inherits.
    pub fn apply(&self, env: &mut Env) {
        self.hide_secrets(env);
        env.retain(|name, _| !(self.is_relayed && is_proxy_variable(name)));
        env.extend(
            self.placeholders.iter().map(|(name, _, placeholder)| (name.clone(), placeholder.clone())),
        );
        if let Some(bundle) = &self.bundle {
            env.extend(AUTHORITY_VARIABLES.split_whitespace().map(|name| (name.into(), bundle.path.clone())));
        }
        for helper in &self.git_helpers {
            let count: usize = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
            env.insert(format!("GIT_CONFIG_KEY_{count}"), "credential.helper".into());
            env.insert(format!("GIT_CONFIG_VALUE_{count}"), helper.clone());
            env.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string());
        }
        if let Some(ours) = self.proxy.as_deref() {
            for (name, value) in
                [("HTTP_PROXY", ours), ("HTTPS_PROXY", ours), ("NO_PROXY", "localhost,127.0.0.1,::1")]
            {
                env.extend([name.into(), name.to_ascii_lowercase()].map(|name| (name, value.into())));
            }
            env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        }
    }
}
