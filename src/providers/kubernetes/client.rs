//! Builds a `kube` client. Its own builder would read the daemon's proxy variables, and leave Nagle's algorithm on.

use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{AuthInfo, ExecAuthCluster};
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::kubeconfig::Target;
use crate::failure::{Result, bail, failure};
use crate::http::Route;
use crate::text::visible;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub fn build(target: &Target, user: AuthInfo, route: &Route) -> Result<Client> {
    Route::install_crypto();
    let unusable = |cause: &dyn std::fmt::Display| {
        let context = visible(&target.context);
        failure!(NeedsSetup, "Could not use the context `{context}`: {cause}. Correct your kubeconfig.")
    };
    let mut config = Config::new(target.server.parse().map_err(|error| unusable(&error))?);
    let cluster = ExecAuthCluster::try_from(&target.cluster).map_err(|error| unusable(&error))?;
    if let Some(pem) = cluster.certificate_authority_data {
        let authorities: Vec<_> =
            CertificateDer::pem_slice_iter(&pem).flatten().map(|it| it.to_vec()).collect();
        if authorities.is_empty() {
            return Err(unusable(&"its certificate authority holds no PEM certificate"));
        }
        config.root_cert = Some(authorities);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    (config.tls_server_name, config.auth_info) = (cluster.tls_server_name, user);

    let proxy = proxy(cluster.proxy_url, route, &config.cluster_url)?;
    let connector = tower::service_fn(move |server| Box::pin(dial(server, proxy.clone())));
    let connector =
        config.rustls_https_connector_with_connector(connector).map_err(|error| unusable(&error))?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(KEEPALIVE)
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(|error| unusable(&error))?)
        .layer(config.extra_headers_layer().map_err(|error| unusable(&error))?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &target.namespace))
}

/// The cluster's own `proxy-url`, or else the caller's, which `kubectl` never uses for this machine.
fn proxy(own: Option<String>, route: &Route, server: &Uri) -> Result<Option<Intercept>> {
    let (address, exempt) = match own.filter(|address| !address.is_empty()) {
        Some(address) => (address, String::new()),
        None => {
            let address =
                if server.scheme_str() == Some("http") { &route.http_proxy } else { &route.https_proxy };
            let Some(address) = address else { return Ok(None) };
            (address.clone(), format!("localhost,127.0.0.0/8,::1,{}", route.no_proxy))
        }
    };
    let through =
        |exempt: &str| Matcher::builder().all(address.as_str()).no(exempt).build().intercept(server);
    let is_usable =
        |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"));
    let proxy = through(&exempt);
    if through("").is_none() || proxy.as_ref().is_some_and(|proxy| !is_usable(proxy)) {
        bail!(
            NeedsSetup,
            "The proxy for the cluster is not an http or socks5 address. Correct proxy-url in your kubeconfig, or \
             HTTPS_PROXY."
        );
    }
    Ok(proxy)
}

async fn dial(server: Uri, proxy: Option<Intercept>) -> Result<TokioIo<TcpStream>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // A run is a few small frames each way, and each would otherwise wait for the last to be acknowledged.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    let Some(proxy) = proxy else { return Ok(tcp.oneshot(server).await?) };
    if proxy.uri().scheme_str() == Some("http") {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        return Ok(tunnel.oneshot(server).await?);
    }
    let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    Ok(socks.oneshot(server).await?)
}
