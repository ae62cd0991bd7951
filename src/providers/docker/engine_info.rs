//! What the engine's machine can do, and how a blueprint is fitted to that.

use serde_json::{Value, json};

use super::api::Api;
use super::blueprint::{Blueprint, PROCESS_LIMIT};
use crate::config::common_fields;
use crate::failure::{Failure, Result, bail, failure};
use crate::http::items;

/// The home of a user whom the image does not know.
pub const GUEST_HOME: &str = "/home/sandbox";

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
        api.get("/info").await.map(Self).map_err(|error| api.failure("read the engine's abilities", &error))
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
                // Hermes writes its defaults into the config, so only another value was asked for.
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

    /// Chooses the user whose files the caller owns. Returns whether the image must be taught about them.
    pub fn fit_user(&self, blueprint: &mut Blueprint) -> bool {
        if !blueprint.as_host_user || !blueprint.field("/User").is_null() {
            return false;
        }
        if self.has_security_option("name=userns") && blueprint.field("UsernsMode").is_null() {
            *blueprint.field("UsernsMode") = "host".into();
        }
        let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
        // On these the container's root is the caller, and any other user is a stranger.
        let maps_root = self.is_rootless() || self.0["OperatingSystem"] == "Docker Desktop";
        if user.is_root() || (maps_root && blueprint.field("UsernsMode") != "keep-id") {
            *blueprint.field("/User") = "0:0".into();
            return false;
        }
        *blueprint.field("/User") = format!("{}:{}", user.as_raw(), group.as_raw()).into();
        *blueprint.field("/Env") = json!([format!("HOME={GUEST_HOME}")]);
        true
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

fn default_of(key: &str) -> Option<i64> {
    common_fields().iter().find(|field| field.key == key)?.default.as_ref()?.parse().ok()
}
