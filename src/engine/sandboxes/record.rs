//! What is stored about a sandbox.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::route::Route;
use crate::engine::sessions::SessionKey;
use crate::ids::SandboxId;
use crate::provider_api::{Handle, Mount, SandboxSpec, SandboxState};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub backend: String,
    pub provider: String,
    pub tenancy: Tenancy,
    pub spec: SandboxSpec,
    pub state: SandboxState,
    pub handle: Handle,
    pub workdir: String,
    pub home: String,
    pub created: Timestamp,
    pub last_used: Timestamp,
    /// Its spend up to here is in the ledger.
    pub billed_until: Timestamp,
    /// The inode, mixed with the time of birth, of each host file and folder that it mounted when it last started.
    #[serde(default)]
    pub mounted: BTreeMap<PathBuf, u64>,
}

/// Whom a sandbox is for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tenancy {
    Shared,
    Session(String),
    Run,
}

impl Record {
    /// The record of a sandbox that does not exist yet.
    pub fn unmade(route: &Route) -> Self {
        let (Route { backend, key, .. }, persistent, plan) = (route, route.persistent, route.plan.clone());
        let project = key.project.clone().filter(|_| route.has_sandbox_for_each_project());
        let now = Timestamp::now();
        Self {
            backend: backend.name.clone(),
            provider: backend.description.name.clone(),
            tenancy: Tenancy::of(route),
            spec: SandboxSpec { id: SandboxId::random(), project, persistent, plan },
            state: SandboxState::Gone,
            handle: Handle::new(),
            workdir: String::new(),
            home: String::new(),
            created: now,
            last_used: now,
            billed_until: now,
            mounted: BTreeMap::new(),
        }
    }

    pub fn serves(&self, route: &Route) -> bool {
        let description = &route.backend.description;
        self.tenancy != Tenancy::Run
            && self.backend == route.backend.name
            && self.provider == description.name
            && self.spec.plan.endpoint == route.plan.endpoint
            && self.spec.project.as_ref()
                == route.key.project.as_ref().filter(|_| route.has_sandbox_for_each_project())
            && self.tenancy == Tenancy::of(route)
    }

    pub fn inodes_now(&self) -> BTreeMap<PathBuf, u64> {
        let status = |mount: &Mount| mount.host.metadata().ok().filter(|it| it.is_dir() || it.is_file());
        let mounts = self.spec.plan.fixed_mounts().iter();
        let identity = |mount: &Mount| {
            let status = status(mount)?;
            // A file that is replaced twice may get its old inode back. A project's birth changes on overlayfs.
            let born = status.created().ok().filter(|_| status.is_file() || !mount.writable);
            let born =
                born.and_then(|born| born.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
            Some((mount.host.clone(), status.ino() ^ born.as_nanos() as u64))
        };
        mounts.filter_map(identity).collect()
    }

    /// A mount follows a file or folder that is moved away, and does not show the one that takes its name.
    pub fn replaced_mounts(&self) -> Vec<PathBuf> {
        let now = self.inodes_now().into_iter().filter(|_| self.state == SandboxState::Running);
        let replaced = now.filter(|(path, inode)| self.mounted.get(path).is_some_and(|old| old != inode));
        replaced.map(|(path, _)| path).collect()
    }

    /// The session that has it to itself.
    pub fn session(&self) -> Option<SessionKey> {
        let Tenancy::Session(name) = &self.tenancy else { return None };
        let (backend, project) = (self.backend.clone(), self.spec.project.clone());
        Some(SessionKey { backend, project, name: Some(name.clone()) })
    }

    /// One line for each setting that is no longer as it was when the sandbox was made.
    pub fn differences(&self, wanted: &SandboxSpec) -> Vec<String> {
        let (old, new) = (&self.spec.plan, &wanted.plan);
        let line = |key: &str, old: &str, new: &str| format!("{key}: was {old}, is now {new}");
        let shown = |value: Option<&String>| {
            value.filter(|value| !value.is_empty()).cloned().unwrap_or("unset".into())
        };
        let keys = old.shape.keys().chain(new.shape.keys().filter(|key| !old.shape.contains_key(*key)));
        let mut lines: Vec<String> = keys
            .filter(|key| old.shape.get(*key) != new.shape.get(*key))
            .map(|key| line(key, &shown(old.shape.get(key)), &shown(new.shape.get(key))))
            .collect();
        // It serves without the mounts that the engine adds, and with a second one of the project.
        let is_project =
            |mount: &Mount| mount.is_at_own_path() && Some(&mount.host) == wanted.project.as_ref();
        let lacks = new.mounts.iter().any(|mount| !old.mounts.contains(mount) && !mount.is_at_own_path());
        let exceeds = old.mounts.iter().any(|mount| !new.mounts.contains(mount) && !is_project(mount));
        if lines.is_empty() && (lacks || exceeds) {
            lines.push(line("mounts", &describe(&old.mounts), &describe(&new.mounts)));
        }
        if self.spec.persistent != wanted.persistent && !old.shape.contains_key("container_persistent") {
            let [was, is] = [&self.spec, wanted].map(|spec| spec.persistent.to_string());
            lines.push(line("container_persistent", &was, &is));
        }
        lines
    }
}

fn describe(mounts: &[Mount]) -> String {
    let mounts: Vec<_> =
        mounts.iter().map(|mount| format!("{}:{}", mount.host.display(), mount.inside)).collect();
    format!("[{}]", mounts.join(", "))
}
