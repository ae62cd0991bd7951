//! The person's pod template: what it may set, and how it is merged.
//!
//! The guard waives questions because a pod holds the harm, so a template may set only what is known to keep that true.

use std::path::Path;

use serde_json::{Value, json};

use super::description::TEMPLATE;
use super::status::{CONTAINER, own};
use crate::config::{Env, Settings, parse_yaml};
use crate::failure::{Result, bail, failed_to, failure};
use crate::helper::files::read_start;
use crate::http::items;
use crate::providers::common::CAPABILITIES;
use crate::text::visible;

const LARGEST_FILE: u64 = 1 << 20;

/// For each object, the keys that may have any value. `[]` is an item of a list.
#[rustfmt::skip]
const FREE: [(&str, &[&str]); 8] = [
    ("", &["apiVersion", "kind"]),
    ("spec", &[
        "affinity", "dnsConfig", "dnsPolicy", "hostAliases", "hostUsers", "hostname", "imagePullSecrets", "nodeName",
        "nodeSelector", "priorityClassName", "resourceClaims", "runtimeClassName", "schedulerName",
        "serviceAccountName", "tolerations", "topologySpreadConstraints",
    ]),
    ("spec.securityContext", &[
        "fsGroup", "fsGroupChangePolicy", "runAsGroup", "runAsNonRoot", "runAsUser", "supplementalGroups",
    ]),
    ("spec.volumes[]", &["configMap", "downwardAPI", "emptyDir", "ephemeral", "image", "name", "secret"]),
    ("spec.containers[]", &["envFrom", "imagePullPolicy", "resources"]),
    ("spec.containers[].env[]", &["value", "valueFrom"]),
    ("spec.containers[].volumeMounts[]", &["mountPath", "name", "readOnly", "subPath"]),
    ("spec.containers[].securityContext", &["readOnlyRootFilesystem", "runAsGroup", "runAsNonRoot", "runAsUser"]),
];

/// The lists that a template adds to. It replaces any other.
const GROWING: [&str; 3] = ["env", "volumeMounts", "volumes"];

/// Checked, and empty where there is none.
pub struct Template(Value);

impl Template {
    pub fn of(settings: &Settings) -> Result<Self> {
        let Some(path) = settings.path(TEMPLATE)? else { return Ok(Self(json!({}))) };
        if path.is_relative() {
            bail!(NeedsSetup, "{TEMPLATE} must be the full path of a YAML file, or start with ~/.");
        }
        let text = read_start(&path, LARGEST_FILE).map_err(failed_to("read the pod template", &path))?;
        Self::parse(&String::from_utf8_lossy(&text), &path)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let path = path.display();
        let template = parse_yaml(text).map_err(|cause| {
            failure!(NeedsSetup, "The pod template {path} is not valid YAML: {cause}. Correct it.")
        })?;
        if !template.is_object() {
            bail!(NeedsSetup, "The pod template {path} must hold `metadata`, `spec` or both, as a pod does.");
        }
        check("", &template).map_err(|fault| {
            failure!(
                NeedsSetup,
                "The pod template {path} cannot be used: {}. docs/kubernetes.md lists what a template may set.",
                visible(&fault)
            )
        })?;
        Ok(Self(template))
    }

    pub fn text(&self) -> Option<String> {
        (self.0 != json!({})).then(|| self.0.to_string())
    }

    /// Those that it spells out. The cluster fills in the others.
    pub fn variables(&self) -> Env {
        let spelled = |variable: &Value| {
            let value = variable["value"].as_str().filter(|value| !value.contains("$("))?;
            Some((variable["name"].as_str()?.into(), value.into()))
        };
        items(&own(&self.0["spec"]["containers"])["env"]).filter_map(spelled).collect()
    }

    pub fn merge_into(&self, pod: &mut Value) {
        for part in ["metadata", "spec"].into_iter().filter(|part| self.0[part].is_object()) {
            merge(part, &mut pod[part], &self.0[part]);
        }
    }
}

/// Names the first thing in the object at `path` that may not be there.
fn check(path: &str, object: &Value) -> Result<(), String> {
    let Some(entries) = object.as_object() else { return Err(format!("{path} must be a map")) };
    if path == "spec.containers[]" && object["name"] != CONTAINER {
        return Err(format!("its one container must have the name `{CONTAINER}`"));
    }
    for (key, value) in entries {
        let inner = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        let is_confining = || matches!(value["type"].as_str(), Some("RuntimeDefault" | "Localhost"));
        let is_allowed = match (path, key.as_str()) {
            _ if FREE.iter().any(|(at, keys)| *at == path && keys.contains(&key.as_str())) => true,
            ("", "metadata" | "spec")
            | ("metadata", "labels" | "annotations")
            | ("spec" | "spec.containers[]", "securityContext")
            | ("spec.containers[].securityContext", "capabilities") => check(&inner, value).map(|()| true)?,
            ("spec", "containers" | "volumes") | ("spec.containers[]", "env" | "volumeMounts") => {
                let list = value.as_array().ok_or_else(|| format!("{inner} must be a list"))?;
                list.iter().try_for_each(|item| check(&format!("{inner}[]"), item)).map(|()| true)?
            }
            ("metadata.labels" | "metadata.annotations", _) => {
                !key.starts_with("hermes-sandbox")
                    && !key.contains("apparmor.security")
                    && !key.contains("seccomp.security")
            }
            ("spec.volumes[]", "persistentVolumeClaim" | "nfs") if value["readOnly"] != true => {
                return Err(format!(
                    "{inner} needs `readOnly: true`, as its files would outlast the sandbox"
                ));
            }
            ("spec.volumes[]", "persistentVolumeClaim" | "nfs") | ("spec.containers[]", "name") => true,
            ("spec.containers[].env[]", "name") if value == "HOME" => {
                return Err("it may not set HOME".into());
            }
            ("spec.containers[].env[]", "name") => true,
            (
                "spec.securityContext" | "spec.containers[].securityContext",
                "seccompProfile" | "appArmorProfile",
            ) => is_confining(),
            ("spec.containers[].securityContext.capabilities", "add") => {
                value.is_array() && items(value).all(|added| CAPABILITIES.iter().any(|usual| added == usual))
            }
            // These repeat what every pod has.
            ("spec.containers[].securityContext.capabilities", "drop") => *value == json!(["ALL"]),
            ("spec", "automountServiceAccountToken")
            | ("spec.containers[].securityContext", "allowPrivilegeEscalation" | "privileged") => {
                *value == false
            }
            _ => false,
        };
        if !is_allowed {
            return Err(format!("it sets {inner}, which is not known to keep the pod confined"));
        }
    }
    Ok(())
}

fn merge(key: &str, ours: &mut Value, theirs: &Value) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                if value.is_null() {
                    ours.remove(key);
                } else {
                    merge(key, ours.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if key == "containers" => {
            for container in ours {
                theirs.iter().for_each(|theirs| merge("", container, theirs));
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if GROWING.contains(&key) => {
            ours.extend_from_slice(theirs)
        }
        (ours, _) => *ours = theirs.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Template> {
        Template::parse(text, Path::new("/pod.yaml"))
    }

    #[test]
    fn what_would_weaken_the_pod_is_refused_by_name() {
        let container = |text: &str| format!("spec: {{containers: [{{name: sandbox, {text}}}]}}");
        for (text, named) in [
            ("spec: {hostPID: true}".into(), "spec.hostPID"),
            ("spec: {hostNetwork: true}".into(), "spec.hostNetwork"),
            ("spec: {automountServiceAccountToken: true}".into(), "automountServiceAccountToken"),
            ("spec: {automountServiceAccountToken: null}".into(), "automountServiceAccountToken"),
            ("spec: {activeDeadlineSeconds: null}".into(), "activeDeadlineSeconds"),
            ("spec: {securityContext: null}".into(), "must be a map"),
            ("spec: {securityContext: {seccompProfile: {type: Unconfined}}}".into(), "seccompProfile"),
            ("spec: {volumes: [{name: a, hostPath: {path: /}}]}".into(), "hostPath"),
            ("spec: {volumes: [{name: a, projected: {}}]}".into(), "projected"),
            ("spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: b}}]}".into(), "readOnly: true"),
            ("spec: {initContainers: []}".into(), "initContainers"),
            ("spec: {containers: [{name: other}]}".into(), "the name `sandbox`"),
            ("spec: {containers: [7]}".into(), "must be a map"),
            ("metadata: {labels: {hermes-sandbox.owner: x}}".into(), "hermes-sandbox.owner"),
            ("metadata: {name: x}".into(), "metadata.name"),
            ("- a".into(), "must hold"),
            (container("securityContext: {privileged: true}"), "privileged"),
            (container("securityContext: {capabilities: {add: [SYS_ADMIN]}}"), "capabilities.add"),
            (container("securityContext: {capabilities: {drop: []}}"), "capabilities.drop"),
            (container("volumeMounts: [{name: a, mountPropagation: Bidirectional}]"), "mountPropagation"),
            (container("command: [sh]"), "command"),
            (container("env: [{name: HOME, value: /}]"), "HOME"),
        ] {
            let refusal = parse(&text).err().map(|failure| failure.message).unwrap_or_default();
            assert!(refusal.contains(named), "{text}: {refusal}");
        }
    }

    #[test]
    fn maps_merge_some_lists_grow_and_null_removes() {
        let mut pod = json!({"spec": {"securityContext": {"fsGroup": 1}, "containers": [{
            "name": CONTAINER, "env": [{"name": "HOME"}], "resources": {"limits": {"cpu": "1"}},
            "securityContext": {"capabilities": {"add": ["KILL"]}},
        }]}});
        let text = "spec: {securityContext: {fsGroup: null}, containers: [{name: sandbox, env: [{name: A, value: b}],
            resources: {limits: {gpu: 1}}, securityContext: {capabilities: {add: []}}}]}";
        let template = parse(text).unwrap();
        template.merge_into(&mut pod);
        let merged = json!({"spec": {"securityContext": {}, "containers": [{
            "name": CONTAINER, "env": [{"name": "HOME"}, {"name": "A", "value": "b"}],
            "resources": {"limits": {"cpu": "1", "gpu": 1}}, "securityContext": {"capabilities": {"add": []}},
        }]}});
        assert_eq!(pod, merged);
        assert_eq!(template.variables(), [("A".into(), "b".into())].into());
    }
}
