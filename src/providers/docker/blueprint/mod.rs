//! The container that the settings ask for, before any engine has been consulted.

pub mod extra_args;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::client_settings;
use super::endpoint::Endpoint;
use super::image::Image;
use super::volume::Volume;
use crate::config::network::NETWORK;
use crate::config::{Env, Settings};
use crate::failure::{Result, bail, failure};
use crate::http::items;
use crate::provider_api::{
    Mount, Network, NetworkControl, NetworkPolicy, SandboxConfig, SandboxSpec, Shape, WORKSPACE,
    configured_directory,
};
use crate::providers::common::CAPABILITIES;
use crate::text::is_variable_name;

/// Threads count too, so a parallel build needs some hundreds.
pub const PROCESS_LIMIT: i64 = 1024;
/// Waits on a stdin that is never written. It is not `sleep`, which a command might kill by name.
const IDLE: &str = "trap exit TERM; read -r _";

const TMPFS: &str = "rw,exec,nosuid,nodev,size=2g,mode=1777";

pub struct Blueprint {
    pub endpoint: Endpoint,
    pub image: Image,
    /// For `POST /containers/create`. It holds no variable of the user's.
    pub body: Value,
    pub volumes: Vec<Volume>,
    /// In MB; zero is no limit.
    pub disk: i64,
    pub as_host_user: bool,
    pub shape: Shape,
}

impl Blueprint {
    pub fn new(settings: &Settings, project: Option<&Path>) -> Result<Self> {
        refuse_unsupported(settings)?;
        let mut image = Image::new(settings.text("docker_image")?.unwrap_or_default())?;
        image.platform = settings.variable("DOCKER_DEFAULT_PLATFORM").unwrap_or_default();
        let cpus = settings.number("container_cpu")?.unwrap_or_default();
        let memory = settings.integer("container_memory")?.unwrap_or_default();
        let disk = settings.integer("container_disk")?.unwrap_or_default();
        let shared_memory =
            settings.text("docker_shm_size")?.map_or(Some(0), |size| extra_args::bytes(&size));
        let shared_memory = shared_memory.ok_or_else(|| {
            failure!(NeedsSetup, "docker_shm_size is not a size. Write it like 512m or 1g.")
        })?;
        // Snap's AppArmor profile lets nothing start under either an init or no-new-privileges.
        let is_snap = settings.flag("docker_snap_compat")?;
        let policy = NetworkPolicy::of(settings, NetworkControl::Relay)?;
        let has_network = settings.flag("docker_network")? && policy.mode != Network::Off;
        let as_host_user = project.is_some() || settings.flag("docker_run_as_host_user")?;
        let directory = if project.is_some() { None } else { configured_directory(settings)? };

        let body = json!({
            "Image": image.name,
            "Entrypoint": [""],
            "Cmd": ["/bin/sh", "-c", IDLE],
            "OpenStdin": true,
            "StopSignal": "SIGTERM",
            "Healthcheck": {"Test": ["NONE"]},
            "WorkingDir": directory.as_deref().unwrap_or(WORKSPACE),
            "HostConfig": {
                "Init": !is_snap,
                "CapDrop": ["ALL"],
                "CapAdd": CAPABILITIES,
                "SecurityOpt": if is_snap { json!([]) } else { json!(["no-new-privileges"]) },
                "PidsLimit": PROCESS_LIMIT,
                "NanoCpus": (cpus * 1e9) as i64,
                "Memory": memory << 20,
                "ShmSize": shared_memory,
                "Tmpfs": {"/tmp": TMPFS},
            },
        });
        let mut volumes = Vec::new();
        let specs = settings.list("docker_volumes")?;
        for spec in &specs {
            volumes.push(Volume::parse(spec, settings.env(), "docker_volumes")?);
        }
        let shape = [
            ("docker_image", image.name.clone()),
            ("container_cpu", cpus.to_string()),
            ("container_memory", memory.to_string()),
            ("container_disk", disk.to_string()),
            ("cwd", directory.unwrap_or_default()),
            ("docker_network", has_network.to_string()),
            ("docker_run_as_host_user", as_host_user.to_string()),
            ("docker_shm_size", shared_memory.to_string()),
            ("docker_snap_compat", is_snap.to_string()),
            ("docker_volumes", specs.join(" ")),
        ];
        let shape = shape.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let mut blueprint =
            Self { endpoint: Endpoint::resolve(settings)?, image, body, volumes, disk, as_host_user, shape };
        let flags = extra_args::apply(settings, &mut blueprint)?;
        blueprint.shape.insert(extra_args::KEY.into(), flags);
        if let Some(project) = project.filter(|_| !blueprint.has_workspace()) {
            blueprint.volumes.insert(0, Volume::bind(project, WORKSPACE, "The project"));
        }
        blueprint.keep_temporary_files(settings.flag("container_persistent")?);
        // The stricter wins. The key is left out otherwise, so that an older container is not out of date.
        let is_relayed =
            policy.is_relayed && has_network && blueprint.body["HostConfig"]["NetworkMode"] != "none";
        blueprint.shape.extend(is_relayed.then(|| (NETWORK.into(), "through hermes-sandbox".into())));
        blueprint.settle(has_network && !is_relayed)?;
        Ok(blueprint)
    }

    /// With the mounts that the engine has added to the plan.
    pub fn of_spec(settings: &Settings, spec: &SandboxSpec) -> Result<Self> {
        let mut blueprint = Self::new(settings, spec.mounted_project())?;
        for mount in spec.mounts_beyond(&blueprint.mounts()?) {
            let mut volume = Volume::bind(&mount.host, &mount.inside, "The project");
            volume.writable = mount.writable;
            blueprint.attach(&volume)?;
            blueprint.volumes.push(volume);
        }
        Ok(blueprint)
    }

    /// A field of `HostConfig`, or with a leading slash, of the container.
    pub fn field(&mut self, name: &str) -> &mut Value {
        match name.strip_prefix('/') {
            Some(name) => &mut self.body[name],
            None => &mut self.body["HostConfig"][name],
        }
    }

    pub fn plan(self) -> Result<SandboxConfig> {
        let network = self.body["HostConfig"]["NetworkMode"] != "none" || self.shape.contains_key(NETWORK);
        let mounts = self.mounts()?;
        Ok(SandboxConfig {
            endpoint: self.endpoint.host,
            shape: self.shape,
            mounts,
            network,
            ..SandboxConfig::default()
        })
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        let host = &self.body["HostConfig"];
        let mut mounts = Vec::new();
        for volume in &self.volumes {
            mounts.extend(volume.mount()?);
        }
        // Harm to a device, or to the host's shared memory, does not stay in the sandbox either.
        let devices = items(&host["Devices"])
            .filter_map(|device| device["PathOnHost"].as_str().zip(device["PathInContainer"].as_str()));
        let shared_memory = (host["IpcMode"] == "host").then_some(("/dev/shm", "/dev/shm"));
        mounts.extend(devices.chain(shared_memory).map(|(host, inside)| Mount {
            host: host.into(),
            inside: inside.into(),
            writable: true,
        }));
        Ok(mounts)
    }

    fn has_workspace(&self) -> bool {
        self.volumes.iter().any(|volume| Path::new(&volume.inside) == Path::new(WORKSPACE))
    }

    pub fn is_mounted(&self, path: &str) -> bool {
        self.volumes.iter().any(|volume| Path::new(path).starts_with(&volume.inside))
    }

    /// A tmpfs is emptied at every stop, and may hold the only copy of what was moved there.
    fn keep_temporary_files(&mut self, is_persistent: bool) {
        let is_read_only = *self.field("ReadonlyRootfs") == true;
        if is_persistent && !self.is_mounted("/tmp") && self.field("Tmpfs")["/tmp"] == TMPFS {
            self.field("Tmpfs").as_object_mut().map(|folders| folders.remove("/tmp"));
            self.volumes.extend(is_read_only.then(|| Volume::anonymous("/tmp")));
        }
    }

    /// Reconciles the keys with the extra arguments, which may have contradicted them.
    fn settle(&mut self, has_own_network: bool) -> Result<()> {
        if !has_own_network {
            if self.field("NetworkMode").as_str().is_some_and(|network| network != "none") {
                bail!(
                    NeedsSetup,
                    "docker_extra_args names a --network, which docker_network or hermes_sandbox.network rules out. Remove one of them."
                );
            }
            *self.field("NetworkMode") = "none".into();
        }
        let name =
            |capability: &Value| capability.as_str().unwrap_or_default().to_uppercase().replace("CAP_", "");
        let dropped: Vec<_> = items(self.field("CapDrop")).skip(1).map(name).collect();
        if let Some(added) = self.field("CapAdd").as_array_mut() {
            let asked_for = added.split_off(CAPABILITIES.len());
            added.retain(|capability| {
                !dropped.iter().any(|dropped| *dropped == name(capability) || dropped == "ALL")
            });
            added.extend(asked_for);
        }
        self.volumes.clone().iter().try_for_each(|volume| self.attach(volume))
    }

    fn attach(&mut self, volume: &Volume) -> Result<()> {
        if let Some(host) = volume.host().filter(|_| self.endpoint.is_remote()) {
            bail!(
                "{}: {} cannot be mounted, as the engine at {} is on another machine. Copy the files with `hermes-sandbox cp`.",
                volume.origin,
                host.display(),
                self.endpoint.host
            );
        }
        if let Some(temporary) = self.field("Tmpfs").as_object_mut() {
            temporary.remove(volume.inside.trim_end_matches('/'));
        }
        let (field, entry) = volume.entry();
        push(self.field(field), entry);
        Ok(())
    }
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn refuse_unsupported(settings: &Settings) -> Result<()> {
    if settings.text("docker_shared_container_key")?.is_some() {
        bail!(
            NeedsSetup,
            "docker_shared_container_key is not supported: a sandbox belongs to one Hermes home. Unset it, and share files through docker_volumes."
        );
    }
    if !settings.flag("docker_persist_across_processes")? && settings.flag("container_persistent")? {
        bail!(
            NeedsSetup,
            "docker_persist_across_processes is false, but the container holds the files that container_persistent keeps. Give both keys the same value."
        );
    }
    Ok(())
}

/// `docker_mount_cwd_to_workspace`: the configured directory if the host has it, else the caller's.
/// As in Hermes, a volume on the workspace turns it off.
pub fn implied_project(settings: &Settings, caller_cwd: Option<&Path>) -> Result<Option<PathBuf>> {
    const KEY: &str = "docker_mount_cwd_to_workspace";
    if !settings.flag(KEY)? || Blueprint::new(settings, None)?.has_workspace() {
        return Ok(None);
    }
    let configured = settings
        .path("cwd")?
        .filter(|path| path.is_absolute() && path.is_dir() && path != Path::new(WORKSPACE));
    let gone = || failure!("{KEY} is set, but your current directory is gone. Change to another.");
    configured.or(caller_cwd.map(Into::into)).map(Some).ok_or_else(gone)
}

/// Docker's proxies, under those of `docker_env` and of `-e NAME=value`. Any may be a secret, so they travel with
/// each run and never enter the container's configuration.
pub fn given_variables(settings: &Settings) -> Result<Env> {
    let mut given = client_settings::proxies(settings)?;
    for (key, values) in
        [("docker_env", settings.map("docker_env")?), (extra_args::KEY, extra_args::variables(settings)?.0)]
    {
        if let Some(name) = values.keys().find(|name| !is_variable_name(name)) {
            bail!(NeedsSetup, "{key}: `{name}` is not a variable's name. Rename it.");
        }
        given.extend(values);
    }
    Ok(given)
}
