//! A gRPC channel over the caller's route. tonic knows no proxies, so the connection is made here.

use std::error::Error;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use super::profile::Profile;
use crate::config::Settings;
use crate::failure::{OrFail, Result, failed_to, failure};
use crate::http::Route;

/// A reader that has stalled holds one stream's window, so the connection's has room for many.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 256 << 20;

/// Connects at its first call, and again after a break.
pub fn open(settings: &Settings, profile: &Profile, url: &str) -> Result<Channel> {
    let route = Route::of(settings);
    let mut endpoint = Endpoint::from_shared(url.to_owned())
        .and_then(|endpoint| endpoint.user_agent(concat!("hermes-sandbox/", env!("CARGO_PKG_VERSION"))))
        .or_fail("use Modal's address")?
        .connect_timeout(Duration::from_secs(15))
        .http2_keep_alive_interval(Duration::from_secs(30))
        .keep_alive_timeout(Duration::from_secs(20))
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    if endpoint.uri().scheme_str() == Some("https") {
        Route::install_crypto();
        let read = |path| std::fs::read(path).map_err(failed_to("read the CA file", path));
        let modals_own = profile.extra_certificates.as_deref().map(read).transpose()?;
        let extra = [route.extra_authorities()?, modals_own].into_iter().flatten().map(Certificate::from_pem);
        let tls = ClientTlsConfig::new().with_native_roots().ca_certificates(extra);
        endpoint = endpoint.tls_config(tls).or_fail("set up TLS for Modal")?;
    }
    let proxy = if profile.uses_proxy { proxy_for(&route, endpoint.uri())? } else { None };
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |target| connect(proxy.clone(), target))))
}

fn proxy_for(route: &Route, target: &Uri) -> Result<Option<Intercept>> {
    let proxy = if target.scheme_str() == Some("https") { &route.https_proxy } else { &route.http_proxy };
    let Some(proxy) = proxy else { return Ok(None) };
    let through =
        |address: &str| Matcher::builder().all(address).no(&route.no_proxy).build().intercept(target);
    // An address that cannot be read matches nothing, which must not pass for an exception in NO_PROXY.
    if through("http://proxy").is_none() {
        return Ok(None);
    }
    let is_usable =
        |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"));
    through(proxy).filter(is_usable).map(Some).ok_or_else(|| {
        failure!(
            NeedsSetup,
            "Modal needs a proxy written as http://host:port or socks5://host:port. Correct HTTPS_PROXY or \
             ALL_PROXY, or set MODAL_DISABLE_API_PROXY=1."
        )
    })
}

async fn connect(
    proxy: Option<Intercept>,
    target: Uri,
) -> Result<TokioIo<TcpStream>, Box<dyn Error + Send + Sync>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else { return Ok(tcp.oneshot(target).await?) };
    if proxy.uri().scheme_str() == Some("http") {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        return Ok(tunnel.oneshot(target).await?);
    }
    let host = proxy.uri().host().unwrap_or_default();
    let address = format!("http://{host}:{}", proxy.uri().port_u16().unwrap_or(1080)).parse()?;
    let mut socks = SocksV5::new(address, tcp).local_dns(proxy.uri().scheme_str() == Some("socks5"));
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    Ok(socks.oneshot(target).await?)
}
