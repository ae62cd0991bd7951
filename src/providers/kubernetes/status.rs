//! Reads from a pod's description why it has not started, or why it has ended.

use serde_json::Value;

use super::description::{DEADLINE, EXPIRY, IMAGE, TEMPLATE};
use crate::http::items;
use crate::text::{clipped, visible};

pub const CONTAINER: &str = "sandbox";

#[derive(Debug, PartialEq)]
pub enum Stage {
    /// What it waits for, if the cluster says.
    Waiting(Option<String>),
    /// Waiting will not help. It completes "Pod NAME …", as the next does.
    Stuck(String),
    Ended(String),
    Running,
}

/// The cluster's own words, fit to stand in a sentence of ours.
pub fn quoted(text: &str) -> String {
    clipped(&visible(text.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.')), 500)
}

pub fn is_being_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Ours among a list of containers or their states: a cluster may add others.
pub fn own(containers: &Value) -> &Value {
    items(containers).find(|container| container["name"] == CONTAINER).unwrap_or(&Value::Null)
}

pub fn stage(pod: &Value) -> Stage {
    if let Some(ending) = ending(pod) {
        return Stage::Ended(ending);
    }
    let state = &own(&pod["status"]["containerStatuses"])["state"];
    if state["running"].is_object() {
        return Stage::Running;
    }
    let (said, image) = (message(&state["waiting"]), &own(&pod["spec"]["containers"])["image"]);
    match state["waiting"]["reason"].as_str().unwrap_or_default() {
        // The node limits how many pulls it starts at once.
        _ if said.contains("QPS exceeded") => Stage::Waiting(Some(said)),
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            Stage::Stuck(format!(
                "cannot pull {}: {said}. Correct {IMAGE}, or give imagePullSecrets in {TEMPLATE}",
                quoted(image.as_str().unwrap_or_default())
            ))
        }
        "CreateContainerConfigError" | "CreateContainerError" => {
            Stage::Stuck(format!("cannot start: {said}. Check {IMAGE} and {TEMPLATE}"))
        }
        _ => Stage::Waiting(condition(pod, "PodScheduled", "False").map(message)),
    }
}

fn ending(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let end = &own(&status["containerStatuses"])["state"]["terminated"];
    let said = message(status);
    Some(match (status["reason"].as_str(), condition(pod, "DisruptionTarget", "True")) {
        (Some("DeadlineExceeded"), _) => format!("reached its deadline, which {DEADLINE} sets"),
        (Some("Evicted"), _) if said.contains("ephemeral local storage") => {
            format!("was evicted: {said}. Raise container_disk")
        }
        (Some("Evicted"), _) => format!("was evicted: {said}"),
        (_, Some(disruption)) if is_being_deleted(pod) || end.is_object() => {
            format!("was evicted: {}", message(disruption))
        }
        _ if is_being_deleted(pod) => "was deleted".into(),
        _ if end["message"] == "expired" => {
            format!("ended by itself, as nothing had renewed it within {EXPIRY}")
        }
        _ if end["reason"] == "OOMKilled" => {
            "ran out of memory and was killed. Raise container_memory".into()
        }
        _ if end["reason"] == "StartError" || end["exitCode"] == 127 => {
            format!("could not run its shell ({}). Choose a {IMAGE} that has /bin/sh and sleep", message(end))
        }
        _ if status["phase"] == "Failed" && status["message"].is_string() => format!("has failed: {said}"),
        _ if end.is_object() => {
            format!("has ended with code {}", end["exitCode"].as_i64().unwrap_or_default())
        }
        _ if status["phase"] == "Failed" || status["phase"] == "Succeeded" => "has ended".into(),
        _ => return None,
    })
}

fn condition<'a>(pod: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    items(&pod["status"]["conditions"]).find(|it| it["type"] == name && it["status"] == status)
}

pub fn message(object: &Value) -> String {
    let text = object["message"].as_str().or(object["reason"].as_str()).unwrap_or_default();
    // The scheduler goes on to say that evicting others would not help either.
    quoted(text.split(" preemption:").next().unwrap_or(text).trim_end_matches(','))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_state(state: Value) -> Value {
        json!({"containerStatuses": [{"name": "mesh", "state": {"running": {}}}, {"name": CONTAINER, "state": state}]})
    }

    #[test]
    fn an_end_is_named_by_its_cause() {
        let full = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ";
        for (status, words) in [
            (json!({"phase": "Failed", "reason": "Evicted", "message": full}), "1Gi. Raise container_disk"),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "Low on memory."}),
                "evicted: Low on memory",
            ),
            (json!({"phase": "Failed", "reason": "OutOfcpu", "message": "No\x1b CPU"}), "has failed: No"),
            (
                in_state(json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}})),
                "Raise container_memory",
            ),
            (
                in_state(json!({"terminated": {"reason": "StartError", "message": "no sh"}})),
                "(no sh). Choose a",
            ),
            (in_state(json!({"terminated": {"exitCode": 2}})), "with code 2"),
        ] {
            let Stage::Ended(said) = stage(&json!({"status": status})) else { panic!("{status} is no end") };
            assert!(said.contains(words) && !said.contains('\x1b'), "{said}");
        }
    }

    #[test]
    fn a_pod_waits_for_its_own_container_and_through_a_throttled_pull() {
        let waiting = |state| stage(&json!({"status": in_state(json!({"waiting": state}))}));
        assert_eq!(waiting(json!({"reason": "ContainerCreating"})), Stage::Waiting(None));
        let throttled = waiting(json!({"reason": "ErrImagePull", "message": "pull QPS exceeded"}));
        assert_eq!(throttled, Stage::Waiting(Some("pull QPS exceeded".into())));
        assert_eq!(stage(&json!([])), Stage::Waiting(None));
    }
}
