//! A client for one engine, at an API version that both sides speak.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, Docker};
use futures_util::TryFutureExt;
use http::{HeaderMap, HeaderValue, Method, Uri};
use reqwest::{Body, Certificate, Client, Identity, Response};
use serde_json::Value;

use super::client_settings;
use super::endpoint::Endpoint;
use super::tunnel::{self, Tunnel};
use crate::config::Settings;
use crate::failure::{Failure, FailureKind, Result, failure};
use crate::http::Route;

/// Until a reply's first byte. It never limits a run or a pull.
const TIMEOUT_SECONDS: u64 = 120;
const NO_HOST: &str = "http://docker";

#[derive(Clone)]
pub struct Api {
    pub docker: Docker,
    pub endpoint: Endpoint,
    /// `Docker 28.2.2`, `Podman 4.3.1`
    pub title: String,
    pub is_podman: bool,
    /// Of the API: `1.41`.
    pub version: String,
    transport: Transport,
    headers: HeaderMap,
    /// The URL that paths follow, with the version once it is agreed.
    base: String,
}

/// For plain JSON requests, which bollard has no call for.
#[derive(Clone)]
enum Transport {
    Direct(Client),
    Ssh(Tunnel),
}

impl Api {
    pub async fn connect(endpoint: Endpoint, settings: &Settings) -> Result<Self> {
        let pinned = pinned_version(settings)?;
        let mut api = Self::open(&endpoint, settings).map_err(|error| unreachable(&endpoint, &error))?;
        api.headers = client_settings::headers(settings)?;
        let about = api.get("/version").await.map_err(|error| unreachable(&endpoint, &error))?;
        api.version = pinned.or_else(|| negotiate(&about)).ok_or_else(|| {
            failure!(Unavailable, "{} is not a Docker engine. Check DOCKER_HOST.", endpoint.host)
        })?;
        api.is_podman = about["Components"].to_string().contains("Podman");
        let name = if api.is_podman { "Podman" } else { "Docker" };
        api.title = format!("{name} {}", about["Version"].as_str().unwrap_or_default());

        // bollard leaves the version out of the path, and writes a login in the wrong kind of base64.
        let prefix = format!("/v{}", api.version);
        api.base += &prefix;
        let headers = api.headers.clone();
        api.docker = api.docker.with_request_modifier(move |mut request| {
            request.headers_mut().extend(headers.clone());
            let mut uri = request.uri().clone().into_parts();
            uri.path_and_query = uri.path_and_query.and_then(|path| format!("{prefix}{path}").parse().ok());
            *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
            if let Some(login) = request.headers_mut().get_mut("X-Registry-Auth")
                && let Ok(text) = login.to_str()
                && let Ok(url_safe) = HeaderValue::try_from(text.replace('+', "-").replace('/', "_"))
            {
                *login = url_safe;
            }
            request
        });
        Ok(api)
    }

    fn open(endpoint: &Endpoint, settings: &Settings) -> Result<Self, Error> {
        let (host, version) = (&endpoint.host, API_DEFAULT_VERSION);
        let direct =
            |client: reqwest::ClientBuilder| client.build().map(Transport::Direct).map_err(io::Error::other);
        Route::install_crypto();
        let client = || Client::builder().no_proxy().http1_only().pool_max_idle_per_host(0);
        let (docker, transport, base) = if let Some(folder) = &endpoint.tls {
            let [authority, key, certificate] =
                ["ca.pem", "key.pem", "cert.pem"].map(|name| folder.join(name));
            // Without an authority of its own, the system's are trusted.
            let authority = if authority.exists() { &authority } else { Path::new("/dev/null") };
            let read = |path: &Path| fs::read(path).unwrap_or_default();
            let roots = Certificate::from_pem_bundle(&read(authority)).unwrap_or_default();
            let mut client = client().tls_certs_merge(roots);
            if let Ok(identity) = Identity::from_pem(&[read(&key), read(&certificate)].join(&b'\n')) {
                client = client.identity(identity);
            }
            let docker =
                Docker::connect_with_ssl(host, &key, &certificate, authority, TIMEOUT_SECONDS, version);
            (docker?, direct(client)?, host.replacen("tcp", "https", 1))
        } else if host.starts_with("ssh://") {
            let tunnel = tunnel::open(host, settings.env());
            let transport = Transport::Ssh(tunnel.clone());
            let send = move |request| tunnel(request).map_err(Error::from);
            let docker =
                Docker::connect_with_custom_transport(send, Some(NO_HOST), TIMEOUT_SECONDS, version)?;
            (docker, transport, NO_HOST.into())
        } else {
            // Loading the system's certificates would slow every connection.
            let client = client().tls_certs_only([]);
            if let Some(socket) = endpoint.socket() {
                let docker = Docker::connect_with_unix(host, TIMEOUT_SECONDS, version)?;
                (docker, direct(client.unix_socket(socket))?, NO_HOST.into())
            } else {
                let docker = Docker::connect_with_http(host, TIMEOUT_SECONDS, version)?;
                (docker, direct(client)?, host.replacen("tcp", "http", 1))
            }
        };
        let (endpoint, title, version) = (endpoint.clone(), String::new(), String::new());
        Ok(Self {
            docker,
            endpoint,
            title,
            is_podman: false,
            version,
            transport,
            headers: HeaderMap::new(),
            base,
        })
    }

    pub fn speaks(&self, version: (usize, usize)) -> bool {
        parse_version(&self.version) >= Some(version)
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.request(Method::GET, path, None).await
    }

    /// `None` for what does not exist.
    pub async fn look_up(&self, step: &str, path: &str) -> Result<Option<Value>> {
        match self.get(path).await {
            Err(error) if is_not_found(&error) => Ok(None),
            reply => reply.map(Some).map_err(|error| self.failure(step, &error)),
        }
    }

    pub async fn post(&self, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        self.request(Method::POST, path, body).await
    }

    /// Plain JSON each way, as bollard's types reject a whole reply for one state that they do not know.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.base));
        let body = body.map(Value::to_string).unwrap_or_default();
        let mut request = request.header("content-type", "application/json").body(body)?;
        request.headers_mut().extend(self.headers.clone());
        let sending = async {
            match &self.transport {
                Transport::Direct(client) => {
                    async { client.execute(request.try_into()?).await }.await.map_err(io::Error::other)
                }
                Transport::Ssh(tunnel) => {
                    let reply = tunnel(request.map(|body| bollard::body_full(body.into()))).await;
                    Ok(Response::from(reply.map_err(io::Error::other)?.map(Body::wrap)))
                }
            }
        };
        let reply = tokio::time::timeout(Duration::from_secs(TIMEOUT_SECONDS), sending).await;
        let reply = reply.map_err(|_| Error::RequestTimeoutError)??;
        let (status_code, text) = (reply.status().as_u16(), reply.text().await.map_err(io::Error::other)?);
        let json = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str(&text) };
        if matches!(status_code, 200..300 | 304) {
            return Ok(json?);
        }
        let message = json.unwrap_or_default()["message"].as_str().unwrap_or(&text).into();
        Err(Error::DockerResponseServerError { status_code, message })
    }

    /// `step` completes "Could not …".
    pub fn failure(&self, step: &str, error: &Error) -> Failure {
        match refusal(error) {
            Some(message) => failure!("Could not {step}. {} says: {message}.", self.title),
            None => unreachable(&self.endpoint, error),
        }
    }
}

/// The engine's own message, if it replied.
pub fn refusal(error: &Error) -> Option<&str> {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            Some(message.trim().trim_end_matches('.'))
        }
        _ => None,
    }
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// An engine answers 404 to every path under a malformed version, which would read as "your container is gone".
fn pinned_version(settings: &Settings) -> Result<Option<String>> {
    let Some(written) = settings.variable("DOCKER_API_VERSION") else { return Ok(None) };
    let (major, minor) = parse_version(written.trim().trim_start_matches('v')).ok_or_else(|| {
        failure!(NeedsSetup, "DOCKER_API_VERSION is not a version. Write it like 1.43, or unset it.")
    })?;
    Ok(Some(format!("{major}.{minor}")))
}

/// The newest version that both know, or else the oldest that the engine still accepts.
fn negotiate(about: &Value) -> Option<String> {
    let read = |key: &str| parse_version(about[key].as_str()?);
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let (major, minor) = read("ApiVersion")?.min(ours).max(read("MinAPIVersion").unwrap_or_default());
    Some(format!("{major}.{minor}"))
}

/// Podman's versions have a third number, which changes nothing.
fn parse_version(text: &str) -> Option<(usize, usize)> {
    let mut numbers = text.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn unreachable(endpoint: &Endpoint, error: &Error) -> Failure {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let kind = cause.downcast_ref().map(io::Error::kind);
    let host = &endpoint.host;
    let message = match (error, &endpoint.tls) {
        (Error::SocketNotFoundError(path), _) => {
            format!(
                "No Docker engine is listening at {path}. Start Docker or Podman's socket, or set DOCKER_HOST."
            )
        }
        _ if kind == Some(io::ErrorKind::PermissionDenied) => format!(
            "You may not use the Docker engine at {host}. Join the `docker` group and log in again, or use rootless Docker or Podman."
        ),
        _ if host.starts_with("ssh://") => format!(
            "Could not reach the Docker engine at {host}: {cause}. Check that `ssh` logs in there without a prompt, and that `docker version` works there."
        ),
        (_, Some(folder)) => format!(
            "Could not reach the Docker engine at {host}: {cause}. Check that it runs, and the certificates in {}.",
            folder.display()
        ),
        _ => format!("Could not reach the Docker engine at {host}: {cause}. Start it, or check DOCKER_HOST."),
    };
    Failure::of(FailureKind::Unavailable, message)
}
