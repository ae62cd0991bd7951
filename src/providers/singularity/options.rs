//! What the settings ask of an instance.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::folders::full_path;
use super::image::Image;
use super::runtime::REPLACED;
use crate::config::Settings;
use crate::config::network::NETWORK;
use crate::failure::{Result, bail, failure};
use crate::ids::short_digest;
use crate::provider_api::{Mount, Network, SandboxConfig, Shortage, WORKSPACE};
use crate::providers::common::chosen_size;
use crate::text::visible;

pub struct Options {
    pub image: Image,
    pub overlay: Overlay,
    pub mounts: Vec<Mount>,
    pub has_network: bool,
    /// Each with the key that asks for it.
    flags: Vec<(&'static str, String)>,
}

pub enum Overlay {
    /// A folder among the sandbox's own files.
    Own,
    Memory,
    Given(PathBuf),
}

impl Options {
    pub fn read(settings: &Settings, project: Option<&Path>) -> Result<Self> {
        let mut mounts = Vec::new();
        let home = settings.env().get("HOME").map_or("~", String::as_str);
        for bind in settings.list("singularity_binds")? {
            mounts.push(parse_bind("singularity_binds", &bind, home)?);
        }
        for (name, value) in settings.env().iter().filter(|(_, value)| !value.is_empty()) {
            match name.strip_prefix("APPTAINER_").or_else(|| name.strip_prefix("SINGULARITY_")) {
                Some("BIND" | "BINDPATH") => {
                    for bind in value.split(',').filter(|bind| !bind.is_empty()) {
                        mounts.push(parse_bind(name, bind, home)?);
                    }
                }
                Some("MOUNT") => {
                    bail!(NeedsSetup, "{name} is not supported. Use APPTAINER_BIND or singularity_binds.");
                }
                _ => {}
            }
        }

        let is_taken = mounts.iter().any(|mount| Path::new(&mount.inside) == Path::new(WORKSPACE));
        if let Some(host) = project.filter(|_| !is_taken) {
            mounts.insert(0, Mount { host: host.into(), inside: WORKSPACE.into(), writable: true });
        }

        let mut flags = Vec::new();
        for (key, flag) in [("singularity_nv", "--nv"), ("singularity_fakeroot", "--fakeroot")] {
            if settings.flag(key)? {
                flags.push((key, flag.to_owned()));
            }
        }
        // Limits need cgroups that few clusters delegate, so the defaults are not applied.
        for (key, flag, unit) in [("container_cpu", "--cpus", ""), ("container_memory", "--memory", "M")] {
            if let Some(amount) = settings.number(key)?.filter(|amount| *amount > 0.0 && settings.is_set(key))
            {
                flags.push((key, format!("{flag}={amount}{unit}")));
            }
        }
        let overlay = match settings.text("singularity_overlay")?.as_deref() {
            Some("tmpfs") => Overlay::Memory,
            _ => full_path(settings, "singularity_overlay")?.map_or(Overlay::Own, Overlay::Given),
        };
        let has_network = settings.text(NETWORK)? != Some(Network::Off.to_string());
        Ok(Self { image: Image::read(settings)?, overlay, mounts, has_network, flags })
    }

    pub fn plan(self, endpoint: String) -> SandboxConfig {
        let mut shape = BTreeMap::from([("singularity_image".to_owned(), self.image.to_string())]);
        shape.extend(self.flags.iter().map(|(key, flag)| ((*key).to_owned(), flag.clone())));
        if !self.mounts.is_empty() {
            shape.insert(
                "singularity_binds".into(),
                self.mounts.iter().map(bind_text).collect::<Vec<_>>().join(","),
            );
        }
        match &self.overlay {
            Overlay::Own => None,
            Overlay::Memory => shape.insert("singularity_overlay".into(), "tmpfs".into()),
            Overlay::Given(path) => shape.insert("singularity_overlay".into(), path.display().to_string()),
        };
        let network = self.has_network;
        shape.extend((!network).then(|| (NETWORK.into(), Network::Off.to_string())));
        SandboxConfig { endpoint, shape, mounts: self.mounts, network, ..SandboxConfig::default() }
    }

    /// The arguments of `instance start` for mounts, devices, limits and the network.
    pub fn arguments(&self) -> Result<Vec<String>> {
        let mut arguments: Vec<String> = self.flags.iter().map(|(_, flag)| flag.clone()).collect();
        if !self.has_network {
            // The one kind of network that needs no privilege.
            arguments.extend(["--net", "--network=none"].map(String::from));
        }
        for mount in &self.mounts {
            arguments.push(format!("--bind={}:{}", plain(&mount.host)?, target_text(mount)));
        }
        Ok(arguments)
    }

    /// The keys of the limits that were asked for.
    pub fn limits(&self) -> Vec<&str> {
        self.flags.iter().map(|(key, _)| *key).filter(|key| is_limit(key)).collect()
    }

    /// Differs whenever a restart would give another instance: with a rebuilt image, or other limits.
    pub fn edition(&self) -> String {
        let status = if let Image::Path(path) = &self.image { path.metadata().ok() } else { None };
        // A folder's times change with what is in it, which a running instance sees.
        let image = status.map(|it| (it.ino(), it.is_file().then(|| (it.mtime(), it.mtime_nsec()))));
        let limits: Vec<_> = self.flags.iter().filter(|(key, _)| is_limit(key)).collect();
        short_digest(&[format!("{image:?} {limits:?}").as_bytes()])
    }

    /// Which of our limits a run that was short of something may have reached.
    pub fn explain(&self, shortage: Shortage) -> Option<&'static str> {
        match (shortage, &self.overlay) {
            (Shortage::Memory, _) if self.limits().contains(&"container_memory") => Some(
                "The command may have been killed for using more memory than container_memory allows. Raise it.",
            ),
            (Shortage::Space, Overlay::Memory) => Some(
                "With singularity_overlay: tmpfs, little fits outside the home and /tmp: usually 64 MB. Write there, or use another overlay.",
            ),
            (Shortage::Space, Overlay::Given(_)) => Some(
                "What is written outside the home and /tmp goes into singularity_overlay, which may be full. Make a larger one.",
            ),
            _ => None,
        }
    }
}

pub fn is_limit(key: &str) -> bool {
    key.starts_with("container_")
}

/// A sentence for each of the person's settings that an instance goes without.
pub fn ignored(settings: &Settings) -> Vec<String> {
    let is_withheld = |name: &&String| {
        let key = name.strip_prefix("APPTAINER_").or_else(|| name.strip_prefix("SINGULARITY_"));
        key.is_some_and(|key| REPLACED.contains(&key))
    };
    let names = settings.env().keys().filter(is_withheld);
    let mut ignored: Vec<_> = names
        .map(|name| {
            format!(
                "{name} is not applied, as a sandbox has a home, a work folder and an overlay of its own."
            )
        })
        .collect();
    if matches!(chosen_size(settings, "container_disk"), Ok(Some(_))) {
        ignored.push("container_disk is not enforced here. For a limit, give singularity_overlay an image of that size.".into());
    }
    ignored
}

/// A path that the runtime's lists will not split.
pub fn plain(path: &Path) -> Result<&str> {
    path.to_str().filter(|text| !text.contains([':', ',', '"', '\\', '\n'])).ok_or_else(|| {
        let path = path.to_string_lossy();
        failure!("Apptainer cannot mount {}, as the path holds one of : , \" \\. Rename it.", visible(&path))
    })
}

fn bind_text(mount: &Mount) -> String {
    format!("{}:{}", mount.host.display(), target_text(mount))
}

fn target_text(mount: &Mount) -> String {
    format!("{}:{}", mount.inside, if mount.writable { "rw" } else { "ro" })
}

fn parse_bind(origin: &str, bind: &str, home: &str) -> Result<Mount> {
    let expanded = bind.strip_prefix("~/").map_or_else(|| bind.to_owned(), |rest| format!("{home}/{rest}"));
    let (host, inside, mode) = match expanded.split(':').collect::<Vec<_>>()[..] {
        [host] => (host, host, "rw"),
        [host, inside] => (host, inside, "rw"),
        [host, inside, mode] => (host, inside, mode),
        _ => ("", "", ""),
    };
    if !host.starts_with('/')
        || !inside.starts_with('/')
        || bind.contains(',')
        || !matches!(mode, "ro" | "rw")
    {
        let bind = visible(bind);
        bail!(NeedsSetup, "{origin} has `{bind}`. Write HOST[:INSIDE[:ro]], with full paths.");
    }
    Ok(Mount { host: host.into(), inside: inside.into(), writable: mode == "rw" })
}
