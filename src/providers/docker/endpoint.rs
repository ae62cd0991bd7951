//! Which engine the caller means, chosen as the `docker` command chooses it. No connection is opened here.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::config::Settings;
use crate::failure::{Failure, Result, bail, failure};
use crate::ids::hex;
use crate::provider_api::Handle;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// `unix://PATH`, `tcp://HOST:PORT` or `ssh://[USER@]HOST[:PORT][/SOCKET]`
    pub host: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`.
    pub tls: Option<PathBuf>,
}

impl Endpoint {
    pub fn resolve(settings: &Settings) -> Result<Self> {
        if let Some(host) = settings.variable("DOCKER_HOST") {
            let wants_tls =
                ["DOCKER_TLS_VERIFY", "DOCKER_TLS"].iter().any(|name| settings.variable(name).is_some());
            let folder = || {
                settings.variable("DOCKER_CERT_PATH").map_or_else(|| config_folder(settings), PathBuf::from)
            };
            return Self::new(&host, wants_tls.then(folder), "DOCKER_HOST");
        }
        let context = match settings.variable("DOCKER_CONTEXT") {
            Some(name) => name,
            None => {
                let config = read_json(&config_folder(settings).join("config.json"))?;
                config["currentContext"].as_str().unwrap_or_default().into()
            }
        };
        match context.as_str() {
            "" | "default" => Self::default_for(settings),
            name => Self::of_context(&config_folder(settings), name),
        }
    }

    /// Where a sandbox was made, which need not be where this caller's settings point.
    pub fn of_handle(handle: &Handle, settings: &Settings) -> Result<Self> {
        match handle.get("host") {
            Some(host) => Ok(Self { host: host.clone(), tls: handle.get("tls").map(PathBuf::from) }),
            None => Self::resolve(settings),
        }
    }

    pub fn handle(&self, container: &str) -> Handle {
        let mut handle =
            Handle::from([("container".into(), container.into()), ("host".into(), self.host.clone())]);
        handle.extend(self.tls.iter().map(|folder| ("tls".into(), folder.display().to_string())));
        handle
    }

    pub fn socket(&self) -> Option<&str> {
        self.host.strip_prefix("unix://")
    }

    /// Whether the address shows that the engine is on another machine. A tunnel does not show.
    pub fn is_remote(&self) -> bool {
        let Some(address) = self.host.strip_prefix("tcp://") else { return self.socket().is_none() };
        let name = address.rsplit_once(':').map_or(address, |(name, _port)| name).trim_matches(['[', ']']);
        name != "localhost" && !name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    fn new(host: &str, tls: Option<PathBuf>, source: &str) -> Result<Self> {
        let (scheme, address) = host.split_once("://").unwrap_or(("tcp", host));
        let uri = host.parse::<http::Uri>().ok();
        let authority = uri.as_ref().and_then(http::Uri::authority).filter(|authority| {
            let text = authority.as_str();
            let (user, place) =
                text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
            // `Uri` takes a port that is not one for none, which would lead to the engine on the usual port.
            let is_port_sound = authority.port().is_some() || place.trim_end_matches(':') == authority.host();
            is_port_sound && user.is_none_or(|user| scheme == "ssh" && !user.contains(':'))
        });
        match (scheme, authority) {
            ("unix", _) if address.starts_with('/') => Ok(Self { host: host.into(), tls: None }),
            ("ssh", Some(authority)) => {
                let socket = uri.as_ref().map_or("", |uri| uri.path().trim_end_matches('/'));
                Ok(Self { host: format!("ssh://{authority}{socket}"), tls: None })
            }
            ("tcp", Some(authority)) => {
                let port = authority.port_u16().unwrap_or(if tls.is_some() { 2376 } else { 2375 });
                Ok(Self { host: format!("tcp://{}:{port}", authority.host()), tls })
            }
            // The value is not shown, as it may hold a password.
            _ => Err(failure!(
                NeedsSetup,
                "{source} is not an engine's address. Use unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST."
            )),
        }
    }

    fn of_context(config: &Path, name: &str) -> Result<Self> {
        let digest = hex(&Sha256::digest(name));
        let meta = read_json(&config.join("contexts/meta").join(&digest).join("meta.json"))?;
        let Some(host) = meta["Endpoints"]["docker"]["Host"].as_str() else {
            bail!(
                NeedsSetup,
                "There is no Docker context `{name}` in {}. Choose one from `docker context ls`.",
                config.display()
            );
        };
        let tls = config.join("contexts/tls").join(digest).join("docker");
        Self::new(host, tls.is_dir().then_some(tls), &format!("The host of Docker context `{name}`"))
    }

    fn default_for(settings: &Settings) -> Result<Self> {
        let under = |variable, path| settings.env().get(variable).map(|folder| Path::new(folder).join(path));
        let docker = [
            Some(DEFAULT_SOCKET.into()),
            under("XDG_RUNTIME_DIR", "docker.sock"),
            under("HOME", ".docker/run/docker.sock"),
        ];
        // Hermes's choice of binary chooses the engine here too.
        let wants_podman =
            settings.variable("HERMES_DOCKER_BINARY").is_some_and(|binary| binary.ends_with("podman"));
        let mut sockets: Vec<PathBuf> = docker.into_iter().flatten().filter(|_| !wants_podman).collect();
        if let Some(host) =
            settings.variable("CONTAINER_HOST").filter(|_| !sockets.iter().any(|it| can_open(it)))
        {
            return Self::new(&host, None, "CONTAINER_HOST");
        }
        sockets.extend(under("XDG_RUNTIME_DIR", "podman/podman.sock"));
        sockets.push("/run/podman/podman.sock".into());
        Ok(Self { host: format!("unix://{}", best_socket(&sockets).display()), tls: None })
    }
}

fn can_open(socket: &Path) -> bool {
    rustix::fs::access(socket, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The first that the caller may use, or else the one whose fault is most worth telling.
fn best_socket(sockets: &[PathBuf]) -> &Path {
    let existing = || sockets.iter().find(|socket| socket.exists());
    let best = sockets.iter().find(|socket| can_open(socket)).or_else(existing).or(sockets.first());
    best.map_or(Path::new(DEFAULT_SOCKET), PathBuf::as_path)
}

/// `~/.docker`
pub fn config_folder(settings: &Settings) -> PathBuf {
    let default = || Path::new(settings.env().get("HOME").map_or("/", String::as_str)).join(".docker");
    settings.variable("DOCKER_CONFIG").map_or_else(default, PathBuf::from)
}

/// A missing or empty file is `null`.
pub fn read_json(path: &Path) -> Result<Value> {
    match std::fs::read(path) {
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
            failure!(NeedsSetup, "{} is not valid JSON ({error}). Mend it.", path.display())
        }),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
        Err(error) => Err(Failure::file("read", path, &error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_and_told_apart() {
        for (written, host, is_remote) in [
            ("unix:///run/d.sock", "unix:///run/d.sock", false),
            ("localhost:2380", "tcp://localhost:2380", false),
            ("tcp://[::1]", "tcp://[::1]:2375", false),
            ("tcp://127.0.0.1.example:1/", "tcp://127.0.0.1.example:1", true),
            ("ssh://me@localhost:22", "ssh://me@localhost:22", true),
            ("ssh://far/", "ssh://far", true),
            ("ssh://far/run/user/7/docker.sock", "ssh://far/run/user/7/docker.sock", true),
        ] {
            let endpoint = Endpoint::new(written, None, "DOCKER_HOST").unwrap();
            assert_eq!((endpoint.host.as_str(), endpoint.is_remote()), (host, is_remote));
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_socket_that_is_closed_to_the_caller_is_passed_over() {
        use std::os::unix::fs::PermissionsExt;

        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let sockets = ["absent", "closed", "open"].map(|name| folder.path().join(name));
        for (path, mode) in [(&*sockets[1], 0), (&*sockets[2], 0o666), (folder.path(), 0o755)] {
            if !path.exists() {
                std::os::unix::net::UnixListener::bind(path).unwrap();
            }
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
        }
        // Nothing is closed to root, so the thread that asks gives that up.
        let asking = std::thread::spawn(move || {
            if rustix::process::getuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            assert_eq!(best_socket(&sockets), sockets[2]);
            assert_eq!(best_socket(&sockets[..2]), sockets[1]);
        });
        asking.join().unwrap();
    }

    #[test]
    fn a_bad_address_is_refused_without_being_shown() {
        for written in [
            "fd://",
            "unix://relative",
            "ssh://me:canary@host",
            "tcp://canary@host",
            "tcp://",
            "a b",
            "tcp://host:70000",
            "tcp://host:canary",
            "ssh://me@host:canary",
        ] {
            let message = Endpoint::new(written, None, "DOCKER_HOST").unwrap_err().message;
            assert!(
                message.starts_with("DOCKER_HOST") && !message.contains("canary"),
                "{written}: {message}"
            );
        }
    }
}
