//! What the engine's machine can do, and how a blueprint is fitted to that.

use serde_json::{Value, json};

use super::api::Api;
use super::blueprint::{Blueprint, PROCESS_LIMIT, push};
use crate::failure::{Failure, Result, bail, failure};
use crate::http::items;
use crate::providers::common::default_of;

struct Limit {
    what: &'static str,
    /// Of `HostConfig`.
    field: &'static str,
    /// The field of `/info` that says whether it is enforced.
    ability: &'static str,
    setting: &'static str,
    /// One of the setting's units, in the field's.
    unit: i64,
}

const LIMITS: [Limit; 3] = [
    Limit { what: "CPU", field: "NanoCpus", ability: "CpuCfsQuota", setting: "container_cpu", unit: ONE_CPU },
    Limit { what: "memory", field: "Memory", ability: "MemoryLimit", setting: "container_memory", unit: MB },
    Limit { what: "processes", field: "PidsLimit", ability: "PidsLimit", setting: "--pids-limit", unit: 1 },
];
const ONE_CPU: i64 = 1_000_000_000;
const MB: i64 = 1 << 20;

/// The engine's answer to `/info`.
pub struct EngineInfo(Value);

impl EngineInfo {
    pub async fn of(api: &Api) -> Result<Self> {
        let ask = async |path| {
            api.get(path).await.map_err(|error| api.failure("read the engine's abilities", &error))
        };
        let mut info = ask("/info").await?;
        // Podman looks for the files of cgroup v1. Its own API says what this user has been delegated.
        if api.is_podman && info["CgroupVersion"] == "2" {
            let controllers = ask("/libpod/info").await?["host"]["cgroupControllers"].take();
            for (ability, controller) in
                [("CpuCfsQuota", "cpu"), ("MemoryLimit", "memory"), ("PidsLimit", "pids")]
            {
                info[ability] = items(&controllers).any(|name| name == controller).into();
            }
        }
        Ok(Self(info))
    }

    pub fn is_rootless(&self) -> bool {
        self.0["Rootless"] == true || self.has_security_option("name=rootless")
    }

    /// Drops the default limits that cannot be enforced, and returns what they limit. Any other is an error.
    pub fn fit_limits(&self, blueprint: &mut Blueprint) -> Result<Vec<&'static str>> {
        // Rootless Podman claims limits on cgroup v1, and then ignores them.
        let has_cgroups =
            self.0["CgroupDriver"] != "none" && !(self.is_rootless() && self.0["CgroupVersion"] == "1");
        let mut dropped = Vec::new();
        for Limit { what, field, ability, setting, unit } in LIMITS {
            let limit = blueprint.field(field).as_i64().unwrap_or_default();
            if limit > 0 && !(has_cgroups && self.0[ability] != false) {
                if limit != default_of(setting).unwrap_or(PROCESS_LIMIT) * unit {
                    bail!(
                        NeedsSetup,
                        "{setting} asks for a limit on {what} that this engine cannot enforce. Set it to 0, or give the engine cgroups."
                    );
                }
                blueprint.field(field).take();
                dropped.push(what);
            }
        }
        let cpus = self.0["NCPU"].as_i64().unwrap_or(i64::MAX);
        if blueprint.field("NanoCpus").as_i64().is_some_and(|asked| asked > cpus.saturating_mul(ONE_CPU)) {
            bail!(NeedsSetup, "container_cpu is more than the engine's {cpus} CPUs. Lower it.");
        }
        if blueprint.disk > 0 && self.has_disk_quotas() {
            *blueprint.field("StorageOpt") = json!({"size": format!("{}m", blueprint.disk)});
        } else if blueprint.disk > 0 && !is_default_disk(blueprint) {
            return Err(no_disk_quota());
        }
        Ok(dropped)
    }

    /// Whether a container's root is the caller, and any other user a stranger.
    pub fn maps_root(&self) -> bool {
        self.is_rootless() || self.0["OperatingSystem"] == "Docker Desktop"
    }

    pub fn remaps_users(&self) -> bool {
        self.has_security_option("name=userns")
    }

    /// SELinux closes the host's files to a container unless they are relabelled, which lasts. Lifts its
    /// confinement instead, unless the person has seen to it. Returns whether it did.
    pub fn fit_labels(&self, blueprint: &mut Blueprint) -> bool {
        let is_label = |option: &Value| option.as_str().is_some_and(|option| option.starts_with("label"));
        let is_needed = self.has_security_option("name=selinux")
            && blueprint.volumes.iter().any(|volume| volume.host().is_some() && !volume.is_relabelled())
            && !items(blueprint.field("SecurityOpt")).any(is_label);
        if is_needed {
            push(blueprint.field("SecurityOpt"), "label=disable".into());
        }
        is_needed
    }

    /// The body of `POST /containers/ID/update` that gives a container the blueprint's CPUs and memory.
    pub fn update_for(&self, blueprint: &mut Blueprint) -> Result<Value> {
        self.fit_limits(blueprint)?;
        let mut update = json!({});
        // There a zero means no change, so all that the machine has stands for no limit.
        for (field, all, unit) in [("NanoCpus", "NCPU", ONE_CPU), ("Memory", "MemTotal", 1)] {
            match blueprint.field(field).as_i64() {
                Some(0) => {
                    update[field] = self.0[all].as_i64().unwrap_or_default().saturating_mul(unit).into()
                }
                Some(limit) => update[field] = limit.into(),
                None => {}
            }
        }
        // As at creation, where the engine allows as much swap again.
        if let Some(memory) = update["Memory"].as_i64() {
            update["MemorySwap"] =
                blueprint.field("MemorySwap").as_i64().unwrap_or(memory.saturating_mul(2)).into();
        }
        Ok(update)
    }

    /// Whether they may work. On XFS it also depends on a mount option, which only trying shows.
    pub fn has_disk_quotas(&self) -> bool {
        match self.0["Driver"].as_str() {
            Some("btrfs" | "zfs" | "devicemapper") => true,
            Some("overlay" | "overlay2") => self.0["DriverStatus"].to_string().contains("\"xfs\""),
            _ => false,
        }
    }

    fn has_security_option(&self, name: &str) -> bool {
        items(&self.0["SecurityOptions"]).any(|option| option == name)
    }
}

pub fn is_default_disk(blueprint: &Blueprint) -> bool {
    Some(blueprint.disk) == default_of("container_disk")
}

pub fn no_disk_quota() -> Failure {
    failure!(
        NeedsSetup,
        "container_disk asks for a limit that this engine's storage cannot enforce: that takes btrfs, ZFS, or XFS with pquota. Set it to 0."
    )
}
