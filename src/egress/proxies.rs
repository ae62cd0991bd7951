//! The proxies through which this machine reaches the outside.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::either::Either;
use tower::ServiceExt;

use super::dial::{Resolver, connect};
use super::stream::Stream;
use super::trust::Trust;
use crate::failure::{Result, bail};
use crate::http::Route;
use crate::provider_api::Destination;

const VARIABLES: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "FTP_PROXY", "NO_PROXY"];
const LONGEST_ANSWER: usize = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Proxies {
    usual: Matcher,
    /// Those too, and the ones that tools' own settings name. Inside, the tools still turn to them.
    all: Vec<Proxy>,
}

/// Not `Debug`: it may hold a password.
#[derive(Clone)]
pub struct Proxy {
    pub place: Destination,
    details: Arc<Intercept>,
}

pub enum Tunnel {
    Open(Stream),
    /// With the proxy's status.
    Refused(u16),
}

pub fn is_proxy_variable(name: &str) -> bool {
    VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

impl Proxies {
    /// `of_tools` are addresses as settings have them.
    pub fn new(route: &Route, of_tools: &[String]) -> Result<Self> {
        let [http, https] =
            [&route.http_proxy, &route.https_proxy].map(|proxy| proxy.clone().unwrap_or_default());
        let mut all = Vec::new();
        for address in [&http, &https].into_iter().filter(|address| !address.is_empty()) {
            let Some(proxy) = Proxy::parse(address) else {
                bail!(
                    "A proxy variable is not a proxy's address. Write it as http://host:port, or unset it."
                );
            };
            all.push(proxy);
        }
        all.extend(of_tools.iter().filter_map(|address| Proxy::parse(address)));
        Ok(Self { usual: Matcher::builder().http(http).https(https).no(route.no_proxy.clone()).build(), all })
    }

    pub fn all(&self) -> &[Proxy] {
        &self.all
    }

    pub fn at(&self, place: &Destination) -> Option<&Proxy> {
        self.all.iter().find(|proxy| proxy.place == *place)
    }

    /// The one that the variables give.
    pub fn leading_to(&self, to: &Destination, is_plain_http: bool) -> Option<Proxy> {
        let scheme = if is_plain_http { "http" } else { "https" };
        Proxy::of(self.usual.intercept(&format!("{scheme}://{to}/").parse().ok()?)?)
    }
}

impl Proxy {
    fn parse(address: &str) -> Option<Self> {
        Self::of(
            Matcher::builder()
                .all(address.trim().to_owned())
                .build()
                .intercept(&Uri::from_static("http://any/"))?,
        )
    }

    fn of(details: Intercept) -> Option<Self> {
        let usual_port = match details.uri().scheme_str()? {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return None,
        };
        let place = Destination::parse(details.uri().authority()?.as_str(), usual_port)?;
        Some(Self { place, details: details.into() })
    }

    pub fn credentials(&self) -> Option<&HeaderValue> {
        self.details.basic_auth()
    }

    pub async fn connect(&self, resolver: &Resolver, trust: &Trust) -> io::Result<Stream> {
        let socket =
            Either::Left(connect(&resolver.addresses(&self.place.host).await, self.place.port).await?);
        match self.details.uri().scheme_str() {
            Some("https") => trust.secure(socket, &self.place.host).await,
            _ => Ok(socket),
        }
    }

    /// It is sent the name, as behind a proxy this machine often cannot resolve one.
    pub async fn tunnel(&self, to: &Destination, resolver: &Resolver, trust: &Trust) -> io::Result<Tunnel> {
        let opening = async {
            if self.details.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
                return self.through_socks(to).await.map(Tunnel::Open);
            }
            let mut stream = self.connect(resolver, trust).await?;
            let credentials = self.credentials().and_then(|value| value.to_str().ok());
            let credentials =
                credentials.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
            stream
                .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credentials}\r\n").as_bytes())
                .await?;
            stream.flush().await?;
            // A byte at a time, as a server's greeting may follow at once.
            let mut head = Vec::new();
            while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < LONGEST_ANSWER {
                head.push(stream.read_u8().await?);
            }
            match String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|code| code.parse().ok())
            {
                Some(200..300) => Ok(Tunnel::Open(stream)),
                Some(code) => Ok(Tunnel::Refused(code)),
                None => Err(io::Error::other("its answer is not HTTP")),
            }
        };
        tokio::time::timeout(DEADLINE, opening).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }

    async fn through_socks(&self, to: &Destination) -> io::Result<Stream> {
        let address =
            |place: &Destination| format!("http://{place}").parse::<Uri>().map_err(io::Error::other);
        let mut socks = SocksV5::new(address(&self.place)?, HttpConnector::new());
        if let Some((user, password)) = self.details.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Ok(Either::Left(socks.oneshot(address(to)?).await.map_err(io::Error::other)?.into_inner()))
    }
}
