//! A sandbox's pod and claim in the cluster: making them, waiting for the pod, and removing them.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::api::Api;
use super::blueprint::{self, Blueprint, ID_LABEL, OWNER_LABEL, PERSISTENT_LABEL};
use super::description::{START, TEMPLATE};
use super::kubeconfig::Target;
use super::status::{Stage, is_being_deleted, message, own, stage};
use crate::failure::{FailureKind, Result, bail, failure};
use crate::http::{items, segment};
use crate::ids::SandboxId;
use crate::provider_api::{Context, Found, Handle, SandboxSpec, SandboxState};
use crate::providers::common::announce;
use crate::text::span;

/// Most pods wait a moment for their volume or their node, which is no news.
const QUIET_WAIT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub struct Kind {
    pub resource: &'static str,
    noun: &'static str,
}

pub const POD: Kind = Kind { resource: "pods", noun: "pod" };
pub const CLAIM: Kind = Kind { resource: "persistentvolumeclaims", noun: "claim" };

#[derive(Clone)]
pub struct Objects {
    pub api: Api,
    pub name: String,
    owner: String,
}

impl Objects {
    pub fn of(context: &Context, id: &SandboxId, handle: &Handle) -> Result<Self> {
        let api = Api::new(Target::of_handle(&context.settings, handle)?, &context.settings);
        Ok(Self { api, name: blueprint::name(id), owner: context.places.owner.clone() })
    }

    /// `None` unless it exists and its labels show it to be ours.
    pub async fn get(&self, Kind { resource, noun }: Kind) -> Result<Option<Value>> {
        let path = format!("{resource}/{}", segment(&self.name));
        let object = self.api.get(&format!("look up the sandbox's {noun}"), &path).await?;
        Ok(object.filter(|object| object["metadata"]["labels"][OWNER_LABEL] == self.owner))
    }

    pub async fn create(&self, Kind { resource, noun }: Kind, object: &Value) -> Result<Value> {
        // A mistyped key in a template would otherwise be dropped in silence.
        self.api
            .post(&format!("create a {noun}"), &format!("{resource}?fieldValidation=Strict"), object)
            .await
    }

    /// The cluster finishes the removal by itself.
    pub async fn remove(&self, kind: Kind) -> Result<()> {
        if self.get(kind).await?.is_none_or(|object| is_being_deleted(&object)) {
            return Ok(());
        }
        let path = format!("{}/{}", kind.resource, segment(&self.name));
        self.api.delete(&format!("remove the sandbox's {}", kind.noun), &path).await
    }

    pub async fn remove_all(&self) -> Result<()> {
        self.remove(POD).await?;
        self.remove(CLAIM).await
    }

    /// Makes a pod, once any earlier one has let go of the name and the claim. Returns it running.
    pub async fn start_pod(
        &self,
        context: &Context,
        spec: &SandboxSpec,
        blueprint: &Blueprint,
    ) -> Result<Value> {
        let wait = Wait::new(context)?;
        while self.get(POD).await?.is_some() {
            announce(context, format!("Waiting for the earlier pod {} to end", self.name));
            if !wait.pause().await {
                bail!(
                    Unavailable,
                    "The earlier pod {0} has not ended in {1}. If its node is lost, run `kubectl delete pod --force {0}`.",
                    self.name,
                    span(wait.limit)
                );
            }
        }
        self.create(POD, &blueprint.pod(spec, &self.owner)).await?;
        self.await_pod(context).await
    }

    /// Returns the pod running, or removes it.
    pub async fn await_pod(&self, context: &Context) -> Result<Value> {
        let started = self.follow(context).await;
        if started.is_err() {
            // The first failure is the one to report. What stays has our labels, for `prune`.
            let _ = self.remove(POD).await;
        }
        started
    }

    async fn follow(&self, context: &Context) -> Result<Value> {
        let (name, wait) = (&self.name, Wait::new(context)?);
        announce(context, format!("Starting pod {name}"));
        loop {
            let is_slow = wait.began.elapsed() > QUIET_WAIT.min(wait.limit);
            let reason = match self.get(POD).await {
                Ok(None) => bail!(Unavailable, "Pod {name} was deleted before it started. Try again."),
                Ok(Some(pod)) => match stage(&pod) {
                    Stage::Running => return refuse_additions(&pod).map(|()| pod),
                    Stage::Stuck(why) | Stage::Ended(why) => bail!(NeedsSetup, "Pod {name} {why}."),
                    Stage::Waiting(reason) if is_slow => {
                        let reasons: Vec<_> = reason.into_iter().chain(self.last_event(&pod).await).collect();
                        (!reasons.is_empty()).then(|| reasons.join("; "))
                    }
                    Stage::Waiting(_) => None,
                },
                Err(failure) if failure.kind == FailureKind::Unavailable && !wait.is_over() => {
                    Some("the cluster does not answer".into())
                }
                Err(failure) => return Err(failure),
            };
            if is_slow && wait.is_over() {
                bail!(
                    Unavailable,
                    "Pod {name} did not start in {}: {}. Check the backend's settings and {TEMPLATE}, or raise {START}.",
                    span(wait.limit),
                    reason.as_deref().unwrap_or("the cluster gives no reason")
                );
            }
            if let Some(reason) = reason {
                context.person.queued(format!("Pod {name} is pending: {reason}"));
            }
            wait.pause().await;
        }
    }

    /// Only events tell of a slow pull, or of a volume that cannot be made or mounted. A role may leave them out.
    async fn last_event(&self, pod: &Value) -> Option<String> {
        let path = format!("events?fieldSelector={}", segment(&format!("involvedObject.name={}", self.name)));
        let events = self.api.list("list events", &path).await.ok()?;
        let is_telling = |event: &&Value| {
            (event["type"] == "Warning" && event["reason"] != "FailedScheduling")
                || event["reason"] == "Pulling"
        };
        // A sandbox's earlier pods had the same name.
        let is_own = |event: &&Value| {
            event["involvedObject"]["kind"] != "Pod"
                || event["involvedObject"]["uid"] == pod["metadata"]["uid"]
        };
        events
            .iter()
            .filter(is_telling)
            .filter(is_own)
            .max_by_key(|event| event["lastTimestamp"].as_str())
            .map(message)
    }
}

struct Wait {
    began: Instant,
    limit: Duration,
}

impl Wait {
    fn new(context: &Context) -> Result<Self> {
        let seconds = context.settings.integer(START)?.unwrap_or_default();
        Ok(Self { began: Instant::now(), limit: Duration::from_secs(seconds.unsigned_abs()) })
    }

    fn is_over(&self) -> bool {
        self.began.elapsed() > self.limit
    }

    /// False once the time is up.
    async fn pause(&self) -> bool {
        tokio::time::sleep(
            (self.began.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2)),
        )
        .await;
        !self.is_over()
    }
}

/// A cluster's admission may add to a pod, as it adds a cloud identity for some service accounts.
pub fn refuse_additions(pod: &Value) -> Result<()> {
    let mounts = &own(&pod["spec"]["containers"])["volumeMounts"];
    for volume in items(&pod["spec"]["volumes"]) {
        let Some(mount) = items(mounts).find(|mount| mount["name"] == volume["name"]) else { continue };
        let added = if items(&volume["projected"]["sources"]).any(|it| it["serviceAccountToken"].is_object())
        {
            "a service-account token"
        } else if volume["hostPath"].is_object() && mount["readOnly"] != true {
            "a writable folder of its node"
        } else {
            continue;
        };
        return Err(failure!(
            NeedsSetup,
            "The cluster gave the pod {added}, so nothing runs there. Use another service account or namespace."
        ));
    }
    Ok(())
}

/// Every sandbox in the namespace whose labels name `owner`.
pub async fn find(api: &Api, owner: &str) -> Result<Vec<Found>> {
    let selector = segment(&format!("{OWNER_LABEL}={owner}"));
    let mut found: Vec<Found> = Vec::new();
    for Kind { resource, noun } in [CLAIM, POD] {
        let listed =
            api.list(&format!("list our {noun}s"), &format!("{resource}?labelSelector={selector}")).await?;
        for object in listed.iter().filter(|object| !is_being_deleted(object)) {
            let labels = &object["metadata"]["labels"];
            let Some(id) = labels[ID_LABEL].as_str().map(|id| SandboxId::from(id.to_owned())) else {
                continue;
            };
            let is_disposable = labels[PERSISTENT_LABEL] == "false";
            let state = match (resource == POD.resource).then(|| stage(object)) {
                Some(Stage::Running) => SandboxState::Running,
                Some(Stage::Waiting(_) | Stage::Stuck(_)) => SandboxState::Pending,
                Some(Stage::Ended(_)) if is_disposable => SandboxState::Gone,
                Some(Stage::Ended(_)) | None => SandboxState::Stopped,
            };
            found.retain(|claim| claim.id != id);
            found.push(Found { id, state, handle: api.target.handle(), is_disposable });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_or_a_nodes_folder_counts_only_in_our_container() {
        let token = json!({"name": "added", "projected": {"sources": [{"serviceAccountToken": {}}]}});
        let folder = json!({"name": "added", "hostPath": {"path": "/data"}});
        for (container, volume, is_read_only, is_refused) in [
            ("sandbox", &token, true, true),
            ("mesh", &token, true, false),
            ("sandbox", &folder, false, true),
            ("sandbox", &folder, true, false),
        ] {
            let mounts = json!([{"name": "added", "readOnly": is_read_only}]);
            let pod = json!({"spec": {"volumes": [volume], "containers": [{"name": container, "volumeMounts": mounts}]}});
            assert_eq!(refuse_additions(&pod).is_err(), is_refused, "{pod}");
        }
    }
}
