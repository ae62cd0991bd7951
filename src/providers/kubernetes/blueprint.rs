//! The pod and the claim that the settings ask for.

use serde_json::{Map, Value, json};

use super::description::{DEADLINE, EXPIRY, IMAGE, STORAGE_CLASS, TEMPLATE};
use super::status::CONTAINER;
use super::template::Template;
use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::ids::{SandboxId, short_digest};
use crate::provider_api::network::cannot_enforce;
use crate::provider_api::{SandboxSpec, Shape, WORKSPACE};
use crate::providers::common::CAPABILITIES;
use crate::text::compact_script;

pub const OWNER_LABEL: &str = "hermes-sandbox.owner";
pub const ID_LABEL: &str = "hermes-sandbox.id";
pub const PERSISTENT_LABEL: &str = "hermes-sandbox.persistent";
/// The [`pod_digest`] that a pod was made with.
const SHAPE_ANNOTATION: &str = "hermes-sandbox.shape";
/// The keys of a shape that the claim does not depend on, so that a new pod is all that they need.
pub const POD_KEYS: [&str; 4] = [IMAGE, CPU, MEMORY, TEMPLATE];

const CPU: &str = "container_cpu";
const MEMORY: &str = "container_memory";
const DISK: &str = "container_disk";
const NETWORK: &str = "container_network";
/// Not the image's own, where a volume would hide the tools that the image keeps there.
const HOME: &str = "/home/sandbox";
/// The volumes belong to this group, which the cluster adds to whichever user the image has.
const VOLUME_GROUP: u32 = 1000;
/// A claim must have a size.
const UNLIMITED_CLAIM_MEGABYTES: i64 = 51200;

pub struct Blueprint {
    image: String,
    millicpus: i64,
    memory: i64,
    disk: i64,
    storage_class: Option<String>,
    expiry: i64,
    deadline: i64,
    template: Template,
}

/// Of a sandbox's pod, and of its claim.
pub fn name(id: &SandboxId) -> String {
    format!("hermes-sandbox-{id}")
}

/// Whether a pod was made with other settings than those of `shape`.
pub fn is_stale(pod: &Value, shape: &Shape) -> bool {
    pod["metadata"]["annotations"][SHAPE_ANNOTATION] != pod_digest(shape)
}

fn pod_digest(shape: &Shape) -> String {
    short_digest(&POD_KEYS.map(|key| shape.get(key).map_or(&[][..], String::as_bytes)))
}

impl Blueprint {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.is_set(NETWORK) && !settings.flag(NETWORK)? {
            return Err(cannot_enforce(settings, NETWORK, " (false)".into()));
        }
        let Some(image) = settings.text(IMAGE)? else {
            bail!(NeedsSetup, "{IMAGE} is empty. Name an image that has /bin/sh.");
        };
        let whole = |key| settings.integer(key).map(Option::unwrap_or_default);
        Ok(Self {
            image,
            millicpus: (settings.number(CPU)?.unwrap_or_default() * 1000.0).ceil() as i64,
            memory: whole(MEMORY)?,
            disk: whole(DISK)?,
            storage_class: settings.text(STORAGE_CLASS)?,
            expiry: whole(EXPIRY)?,
            deadline: whole(DEADLINE)?,
            template: Template::of(settings)?,
        })
    }

    pub fn shape(&self) -> Shape {
        let entries = [
            (IMAGE, Some(self.image.clone())),
            (CPU, Some((self.millicpus as f64 / 1000.0).to_string())),
            (MEMORY, Some(self.memory.to_string())),
            (DISK, Some(self.disk.to_string())),
            (STORAGE_CLASS, self.storage_class.clone()),
            (TEMPLATE, self.template.text().map(|text| short_digest(&[text.as_bytes()]))),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    pub fn claim(&self, spec: &SandboxSpec, owner: &str) -> Value {
        let size = if self.disk > 0 { self.disk } else { UNLIMITED_CLAIM_MEGABYTES };
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata(spec, owner),
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.storage_class,
                "resources": {"requests": {"storage": format!("{size}Mi")}},
            },
        })
    }

    pub fn pod(&self, spec: &SandboxSpec, owner: &str) -> Value {
        let (volumes, mounts) = volumes(spec);
        let script = compact_script(include_str!("../../../assets/keep-pod.sh"));
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata(spec, owner),
            "spec": {
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.deadline,
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "fsGroup": VOLUME_GROUP,
                    "fsGroupChangePolicy": "OnRootMismatch",
                },
                "volumes": volumes,
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "command": ["/bin/sh", "-c", script, "sh"],
                    "args": [self.expiry.to_string()],
                    "workingDir": WORKSPACE,
                    "env": [{"name": "HOME", "value": HOME}],
                    "volumeMounts": mounts,
                    "resources": self.resources(),
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "capabilities": {"drop": ["ALL"], "add": CAPABILITIES},
                    },
                }],
            },
        });
        pod["metadata"]["annotations"] = json!({SHAPE_ANNOTATION: pod_digest(&self.shape())});
        self.template.merge_into(&mut pod);
        pod
    }

    /// A sandbox mostly waits, so it reserves little. With no request, it would reserve its whole limit.
    fn resources(&self) -> Value {
        let (mut limits, mut requests) = (Map::new(), Map::new());
        for (name, limit, request, unit) in [
            ("cpu", self.millicpus, 25, "m"),
            ("memory", self.memory, 128, "Mi"),
            ("ephemeral-storage", self.disk, 256, "Mi"),
        ] {
            if limit > 0 {
                limits.insert(name.into(), format!("{limit}{unit}").into());
                requests.insert(name.into(), format!("{}{unit}", limit.min(request)).into());
            }
        }
        json!({"limits": limits, "requests": requests})
    }
}

fn metadata(spec: &SandboxSpec, owner: &str) -> Value {
    let labels = json!({
        "app.kubernetes.io/managed-by": "hermes-sandbox",
        OWNER_LABEL: owner,
        ID_LABEL: spec.id,
        PERSISTENT_LABEL: spec.persistent.to_string(),
    });
    json!({"name": name(&spec.id), "labels": labels})
}

/// The volumes that hold the work folder and the home, and their mounts.
fn volumes(spec: &SandboxSpec) -> (Value, Value) {
    let folders = [("workspace", WORKSPACE), ("home", HOME)];
    if spec.persistent {
        let claim = json!([{"name": "files", "persistentVolumeClaim": {"claimName": name(&spec.id)}}]);
        (
            claim,
            json!(folders.map(|(part, path)| json!({"name": "files", "subPath": part, "mountPath": path}))),
        )
    } else {
        let scratch = json!(folders.map(|(part, _)| json!({"name": part, "emptyDir": {}})));
        (scratch, json!(folders.map(|(part, path)| json!({"name": part, "mountPath": path}))))
    }
}
