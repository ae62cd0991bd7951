//! HTTP clients that use the caller's proxies and certificate authorities.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use reqwest::{Certificate, Client, NoProxy, Proxy, redirect};
use rustls::crypto::CryptoProvider;

use crate::config::{Settings, Source};
use crate::failure::{OrFail, Result, bail, failed_to, failure};
use crate::helper::files::read_start;
use crate::state::{is_outside, locked};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Replies have no read timeout, as a command may be silent for hours. Keepalives find a dead peer instead.
const KEEPALIVE: Duration = Duration::from_secs(30);
const LARGEST_CA_FILE: u64 = 16 << 20;
const MOST_CACHED_CLIENTS: usize = 16;

/// Not `Debug`: a proxy's address may hold a password.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub http_proxy: Option<String>,
    pub https_proxy: Option<String>,
    pub no_proxy: String,
    ca_file: Option<PathBuf>,
    allows_http2: bool,
}

impl Route {
    /// Reads the caller's variables, never the daemon's.
    pub fn of(settings: &Settings) -> Self {
        // `Settings::variable` would take a name in lower case for a key of `terminal`.
        let variable = |name: &str| {
            settings.config().variable(name, settings.env()).filter(|(value, _)| !value.trim().is_empty())
        };
        // `.env` beats the environment, and within either the lower case wins, as with curl.
        let in_either_case = |name: &str| {
            let found = [variable(&name.to_ascii_lowercase()), variable(name)].into_iter().flatten();
            found.min_by_key(|(_, source)| *source == Source::Environment).map(|(value, _)| value)
        };
        let proxy = |name| in_either_case(name).or_else(|| in_either_case("ALL_PROXY"));
        let ca_variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
        Self {
            http_proxy: proxy("HTTP_PROXY"),
            https_proxy: proxy("HTTPS_PROXY"),
            no_proxy: in_either_case("NO_PROXY").unwrap_or_default(),
            ca_file: ca_variables.into_iter().find_map(variable).map(|(path, _)| path.into()),
            allows_http2: true,
        }
    }

    /// Only HTTP/1 can upgrade a connection.
    pub fn without_http2(self) -> Self {
        Self { allows_http2: false, ..self }
    }

    /// A sandbox could add an authority to a file in one of these folders.
    pub fn distrusting(self, folders: impl FnOnce() -> Vec<PathBuf>) -> Self {
        Self { ca_file: self.ca_file.filter(|file| is_outside(file, &folders())), ..self }
    }

    pub fn ca_file(&self) -> Option<&PathBuf> {
        self.ca_file.as_ref()
    }

    /// The authorities to trust beside the system's, as PEM.
    pub fn extra_authorities(&self) -> Result<Option<Vec<u8>>> {
        let read =
            |path: &PathBuf| read_start(path, LARGEST_CA_FILE).map_err(failed_to("read the CA file", path));
        self.ca_file.as_ref().map(read).transpose()
    }

    /// rustls panics without a provider, so this comes before any TLS client is built.
    pub fn install_crypto() {
        // It fails only when already installed.
        let _ = Arc::unwrap_or_clone(Self::crypto()).install_default();
    }

    /// What every TLS configuration of ours is built on.
    pub fn crypto() -> Arc<CryptoProvider> {
        // Deprecated only for lacking post-quantum key exchange.
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().into()
    }

    /// Shared between callers with the same route, so that connections stay warm. It follows no
    /// redirect, which could carry a key in a vendor's own header to another host.
    pub fn client(&self) -> Result<Client> {
        /// With the time at which the CA file was written, as a client reads that file only once.
        type Key = (Route, Option<SystemTime>);
        static CLIENTS: LazyLock<Mutex<HashMap<Key, Client>>> = LazyLock::new(Mutex::default);
        let written = self.ca_file.as_ref().and_then(|path| path.metadata().ok()?.modified().ok());
        let key = (self.clone(), written);
        let mut clients = locked(&CLIENTS);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let client = self.build_client()?;
        if clients.len() >= MOST_CACHED_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }

    fn build_client(&self) -> Result<Client> {
        Self::install_crypto();
        let mut builder = Client::builder()
            .no_proxy()
            .user_agent(concat!("hermes-sandbox/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEPALIVE)
            .http2_adaptive_window(true);
        if !self.allows_http2 {
            builder = builder.http1_only();
        }
        let proxies = [
            ("HTTP_PROXY", self.http_proxy.as_ref().map(Proxy::http)),
            ("HTTPS_PROXY", self.https_proxy.as_ref().map(Proxy::https)),
        ];
        for (name, proxy) in proxies {
            let Some(proxy) = proxy else { continue };
            let proxy = proxy.map_err(|_| {
                failure!(
                    NeedsSetup,
                    "{name} or ALL_PROXY is not a proxy's address. Write it as http://host:port, or unset it."
                )
            })?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.no_proxy)));
        }
        if let (Some(pem), Some(path)) = (self.extra_authorities()?, &self.ca_file) {
            let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            if authorities.is_empty() {
                bail!(
                    NeedsSetup,
                    "{} holds no PEM certificate. Point SSL_CERT_FILE at a CA bundle, or unset it.",
                    path.display()
                );
            }
            builder = builder.tls_certs_merge(authorities);
        }
        builder.build().or_fail("set up TLS")
    }
}
