//! What is mounted into a container, however it was asked for.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::{Env, expand_tilde};
use crate::failure::{Failure, Result, bail, failure};
use crate::provider_api::Mount;
use crate::state::StateDirs;

#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    pub source: Source,
    pub inside: String,
    pub writable: bool,
    /// Such as SELinux's `z`.
    options: Vec<String>,
    /// The flag or key that asked for it.
    pub origin: &'static str,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Host(PathBuf),
    Named(String),
    Anonymous,
}

impl Volume {
    pub fn bind(host: &Path, inside: &str, origin: &'static str) -> Self {
        let source = Source::Host(host.into());
        Self { source, inside: inside.into(), writable: true, options: Vec::new(), origin }
    }

    pub fn anonymous(inside: &str) -> Self {
        Self { source: Source::Anonymous, ..Self::bind(Path::new("/"), inside, "container_persistent") }
    }

    /// `[SOURCE:]INSIDE[:OPTIONS]`, as for `docker run -v`.
    pub fn parse(spec: &str, env: &Env, origin: &'static str) -> Result<Self> {
        let (source, inside, options) = match spec.split(':').collect::<Vec<_>>()[..] {
            [inside] => (None, inside, ""),
            [source, inside] => (Some(source), inside, ""),
            [source, inside, options] => (Some(source), inside, options),
            _ => (None, "", ""),
        };
        let is_name = |name: &str| name.starts_with(char::is_alphanumeric) && !name.contains('/');
        let source = match source {
            None => Source::Anonymous,
            Some(name) if is_name(name) => Source::Named(name.into()),
            Some(path) => Source::Host(expand_tilde(path, env)?),
        };
        let writable = !options.split(',').any(|option| option == "ro");
        let options =
            options.split(',').filter(|option| !["", "ro", "rw"].contains(option)).map(Into::into).collect();
        Self { source, inside: inside.into(), writable, options, origin }.checked(spec)
    }

    /// `type=bind,source=…,target=…`, as for `docker run --mount`.
    pub fn parse_long(spec: &str, origin: &'static str) -> Result<Self> {
        let (mut is_bind, mut source, mut inside, mut writable) = (false, None, "", true);
        for part in spec.split(',') {
            match part.split_once('=').unwrap_or((part, "true")) {
                ("type", kind @ ("bind" | "volume")) => is_bind = kind == "bind",
                ("source" | "src", value) => source = Some(value),
                ("target" | "destination" | "dst", value) => inside = value,
                ("readonly" | "ro", value) => writable = matches!(value, "false" | "0"),
                (key, _) => {
                    bail!(
                        NeedsSetup,
                        "{origin}: this `{key}` of --mount is not supported. Use a plain bind or volume, or --tmpfs."
                    );
                }
            }
        }
        let source = match source {
            _ if is_bind => Source::Host(source.unwrap_or_default().into()),
            Some(name) => Source::Named(name.into()),
            None => Source::Anonymous,
        };
        Self { source, inside: inside.into(), writable, options: Vec::new(), origin }.checked(spec)
    }

    fn checked(self, spec: &str) -> Result<Self> {
        // An engine would take a volume's name with a slash in it for a host path.
        let is_sound = match &self.source {
            Source::Host(path) => path.is_absolute(),
            Source::Named(name) => !name.contains('/'),
            Source::Anonymous => true,
        };
        if is_sound && self.inside.starts_with('/') {
            return Ok(self);
        }
        Err(failure!(
            NeedsSetup,
            "{}: `{spec}` is not a mount. Write /host/path:/path/inside or NAME:/path/inside, with :ro for read-only.",
            self.origin
        ))
    }

    pub fn host(&self) -> Option<&Path> {
        if let Source::Host(path) = &self.source { Some(path) } else { None }
    }

    pub fn is_relabelled(&self) -> bool {
        self.options.iter().any(|option| option.eq_ignore_ascii_case("z"))
    }

    /// For the guard: what lies behind it outlives the sandbox, unless it is anonymous.
    pub fn mount(&self) -> Result<Option<Mount>> {
        let host = match &self.source {
            Source::Host(path) => path.canonicalize().map_err(|error| {
                failure!(NeedsSetup, "{}: {}", self.origin, Failure::file("mount", path, &error))
            })?,
            Source::Named(name) => format!("volume:{name}").into(),
            Source::Anonymous => return Ok(None),
        };
        Ok(Some(Mount { host, inside: self.inside.clone(), writable: self.writable }))
    }

    /// Covering our files up would not do: a run could rename their parent and put its own in their place.
    pub fn refuse_our_state(&self, places: &StateDirs) -> Result<()> {
        let Some(host) = self.host() else { return Ok(()) };
        places.refuse_mount(host).map_err(|failure| failure!("{}: {failure}", self.origin))
    }

    /// Its key in `HostConfig` and its entry there. `Binds` alone takes options, but makes up a missing source.
    pub fn entry(&self) -> (&'static str, Value) {
        let (kind, source) = match &self.source {
            Source::Host(path) => ("bind", path.display().to_string()),
            Source::Named(name) => ("volume", name.clone()),
            Source::Anonymous => ("volume", String::new()),
        };
        if self.options.is_empty() {
            return (
                "Mounts",
                json!({"Type": kind, "Source": source, "Target": self.inside, "ReadOnly": !self.writable}),
            );
        }
        let access = if self.writable { "rw" } else { "ro" };
        ("Binds", json!(format!("{source}:{}:{access},{}", self.inside, self.options.join(","))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_mount() {
        let env = Env::from([("HOME".into(), "/h".into())]);
        for (short, long) in [
            ("~/a:/b:ro", "type=bind,src=/h/a,dst=/b,readonly"),
            ("cache:/b:rw", "source=cache,target=/b,ro=false"),
            ("/b", "type=volume,destination=/b"),
        ] {
            assert_eq!(Volume::parse(short, &env, "key").unwrap(), Volume::parse_long(long, "key").unwrap());
        }
        assert_eq!(Volume::parse("/a:/b:Z,ro", &env, "key").unwrap().entry(), ("Binds", json!("/a:/b:ro,Z")));
    }

    #[test]
    fn what_could_hide_a_host_path_is_refused() {
        for spec in ["./a:/b", "a/b:/c", "/a:b", ":/b", "", "/a:/b:ro:x"] {
            assert!(
                Volume::parse(spec, &Env::new(), "key").unwrap_err().message.starts_with("key: "),
                "{spec}"
            );
        }
        for spec in ["src=/a,dst=/b", "type=bind,dst=/b", "dst=/b,volume-opt=device=/", "type=image,dst=/b"] {
            assert!(Volume::parse_long(spec, "key").unwrap_err().message.starts_with("key: "), "{spec}");
        }
    }
}
