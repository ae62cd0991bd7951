//! A client for one engine, at an API version that both sides speak.

use std::io::ErrorKind;
use std::path::Path;

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::TryStreamExt;
use http::{HeaderValue, Method, Uri};
use serde_json::Value;

use super::endpoint::Endpoint;
use super::tunnel;
use crate::config::Settings;
use crate::failure::{Failure, Result};

/// Until a reply's first byte. It never limits a run or a pull.
pub const TIMEOUT_SECONDS: u64 = 120;

#[derive(Clone)]
pub struct Api {
    pub docker: Docker,
    pub endpoint: Endpoint,
    /// `Docker 28.2.2`, `Podman 4.3.1`
    pub title: String,
    pub is_podman: bool,
    /// Of the API: `1.41`.
    pub version: String,
}

impl Api {
    pub async fn connect(endpoint: Endpoint, settings: &Settings) -> Result<Self> {
        let pinned = pinned_version(settings)?;
        let docker = open(&endpoint, settings).map_err(|error| unreachable(&endpoint, &error))?;
        let mut api =
            Self { docker, endpoint, title: String::new(), is_podman: false, version: String::new() };
        let about = api.get("/version").await.map_err(|error| unreachable(&api.endpoint, &error))?;
        api.version = pinned.or_else(|| negotiate(&about)).ok_or_else(|| {
            Failure::unavailable(format!("{} is not a Docker engine. Check DOCKER_HOST.", api.endpoint.host))
        })?;
        api.is_podman = about["Components"].to_string().contains("Podman");
        let name = if api.is_podman { "Podman" } else { "Docker" };
        api.title = format!("{name} {}", about["Version"].as_str().unwrap_or_default());

        // bollard leaves the version out of the path, and writes a login in the wrong kind of base64.
        let prefix = api.prefix();
        api.docker = api.docker.with_request_modifier(move |mut request| {
            let path =
                format!("{prefix}{}", request.uri().path_and_query().map_or("/", |path| path.as_str()));
            set_path(&mut request, &path);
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

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.request(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        self.request(Method::POST, path, body).await
    }

    /// Plain JSON each way, as bollard's types reject a whole reply for one state that they do not know.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let (path, body) =
            (format!("{}{path}", self.prefix()), body.map(Value::to_string).unwrap_or_default());
        let redirected = self.docker.clone().with_request_modifier(move |mut request| {
            set_path(&mut request, &path);
            *request.method_mut() = method.clone();
            *request.body_mut() = bollard::body_full(body.clone().into());
            request
        });
        // Its one kind of call that returns the reply's bytes as they came.
        let reply = redirected.export_container("-").map_ok(Vec::from).try_concat().await?;
        Ok(if reply.is_empty() { Value::Null } else { serde_json::from_slice(&reply)? })
    }

    /// `step` completes "Could not …".
    pub fn failure(&self, step: &str, error: &Error) -> Failure {
        match refusal(error) {
            Some(message) => Failure::new(format!("Could not {step}. {} says: {message}.", self.title)),
            None => unreachable(&self.endpoint, error),
        }
    }

    fn prefix(&self) -> String {
        if self.version.is_empty() { String::new() } else { format!("/v{}", self.version) }
    }
}

/// What the engine said, if the error is its answer.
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

/// `text` as one value in a query.
pub fn escape(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") }
    };
    text.bytes().map(escape).collect::<Vec<String>>().concat()
}

fn open(endpoint: &Endpoint, settings: &Settings) -> Result<Docker, Error> {
    let (host, version) = (&endpoint.host, API_DEFAULT_VERSION);
    if let Some(folder) = &endpoint.tls {
        // Without an authority of its own, the system's are trusted.
        let authority = Some(folder.join("ca.pem")).filter(|path| path.exists());
        let authority = authority.as_deref().unwrap_or(Path::new("/dev/null"));
        let (key, certificate) = (folder.join("key.pem"), folder.join("cert.pem"));
        Docker::connect_with_ssl(host, &key, &certificate, authority, TIMEOUT_SECONDS, version)
    } else if endpoint.socket().is_some() {
        Docker::connect_with_unix(host, TIMEOUT_SECONDS, version)
    } else if host.starts_with("ssh://") {
        tunnel::open(host, settings.env())
    } else {
        Docker::connect_with_http(host, TIMEOUT_SECONDS, version)
    }
}

/// An engine answers 404 to every path under a malformed version, which would read as "your container is gone".
fn pinned_version(settings: &Settings) -> Result<Option<String>> {
    let Some(written) = settings.variable("DOCKER_API_VERSION") else { return Ok(None) };
    let (major, minor) = parse_version(written.trim().trim_start_matches('v')).ok_or_else(|| {
        Failure::needs_setup("DOCKER_API_VERSION is not a version. Write it like 1.43, or unset it.")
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

fn set_path(request: &mut BollardRequest, path: &str) {
    let mut parts = request.uri().clone().into_parts();
    parts.path_and_query = path.parse().ok();
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}

fn unreachable(endpoint: &Endpoint, error: &Error) -> Failure {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let is_denied = cause
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let host = &endpoint.host;
    Failure::unavailable(match (error, &endpoint.tls) {
        (Error::SocketNotFoundError(path), _) => {
            format!(
                "No Docker engine is listening at {path}. Start Docker or Podman's socket, or set DOCKER_HOST."
            )
        }
        _ if is_denied => format!(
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
    })
}
