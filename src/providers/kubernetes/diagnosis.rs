//! Whether the backend is set up, and whether the cluster would run its pod.

use futures_util::future::try_join_all;
use serde_json::json;

use super::api::Api;
use super::blueprint::Blueprint;
use super::description::{CONTEXT, IMAGE, NAME, NAMESPACE};
use super::kubeconfig::Target;
use super::login;
use super::objects::{CLAIM, POD};
use super::status::quoted;
use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::ids::SandboxId;
use crate::provider_api::{Check, Context, Probe, SandboxConfig, SandboxSpec};
use crate::text::visible;

pub fn probe(settings: &Settings) -> Result<Probe> {
    let target = Target::of(settings)?;
    Blueprint::new(settings)?;
    target.user.exec.as_ref().map(|exec| login::program(exec, settings.env())).transpose()?;
    let context = visible(&target.context);
    // `prune` asks every backend that is ready, and a kubeconfig alone is no invitation to its cluster.
    let is_default = || {
        let default = settings.config().default_backend(settings.env()).ok().flatten();
        default.is_some_and(|name| [NAME, "k8s"].contains(&name.as_str()))
    };
    if settings.backend() == NAME
        && ![CONTEXT, NAMESPACE, IMAGE].iter().any(|key| settings.is_set(key))
        && !is_default()
    {
        bail!(NeedsSetup, "Set {NAMESPACE} to say where in `{context}` pods may run.");
    }
    Ok(Probe::ready(format!("{context}, namespace {}", target.namespace)))
}

/// Makes nothing in the cluster, and stops at the first fault.
pub async fn check(context: &Context) -> Vec<Check> {
    let settings = &context.settings;
    let read =
        || Ok((Target::of(settings)?, Blueprint::new(settings)?, settings.flag("container_persistent")?));
    let (target, blueprint, persistent) = match read() {
        Ok(read) => read,
        Err(failure) => return vec![Check::new("Settings", Err(failure))],
    };
    let api = Api::new(target, settings);
    let spec =
        SandboxSpec { id: SandboxId::random(), project: None, persistent, plan: SandboxConfig::default() };
    let mut checks = vec![Check::new("Cluster", version(&api).await)];
    if checks.iter().all(|check| check.result.is_ok()) {
        checks.push(Check::new("Role", role(&api).await));
    }
    if checks.iter().all(|check| check.result.is_ok()) {
        checks.push(Check::new("Pod", rehearse(&api, &blueprint, &spec, &context.places.owner).await));
    }
    checks
}

async fn version(api: &Api) -> Result<String> {
    let reply = api.get("ask for the cluster's version", "/version").await?.unwrap_or_default();
    Ok(format!("Kubernetes {} at {}", quoted(reply["gitVersion"].as_str().unwrap_or("?")), api.target.server))
}

async fn role(api: &Api) -> Result<String> {
    let namespace = &api.target.namespace;
    let on_objects =
        [POD, CLAIM].map(|kind| ["create", "get", "list", "delete"].map(|verb| (verb, kind.resource)));
    let needed = on_objects.into_iter().flatten().chain([("create", "pods/exec"), ("get", "pods/exec")]);
    let answers = needed.map(|(verb, path)| async move {
        let (resource, part) = path.split_once('/').unwrap_or((path, ""));
        let asked = json!({"namespace": namespace, "verb": verb, "resource": resource, "subresource": part});
        let review = json!({"spec": {"resourceAttributes": asked}});
        let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = api.post("ask what you may do", reviews, &review).await?;
        Result::<_>::Ok((answer["status"]["allowed"] != true).then(|| format!("{verb} {path}")))
    });
    let lacking: Vec<_> = try_join_all(answers).await?.into_iter().flatten().collect();
    if !lacking.is_empty() {
        bail!(
            NeedsSetup,
            "In the namespace {namespace} you may not {}. Check {NAMESPACE}, or ask for the role in docs/kubernetes.md.",
            lacking.join(", ")
        );
    }
    Ok(format!("has what it needs in {namespace}"))
}

/// A dry run passes the cluster's validation, policies and quotas.
async fn rehearse(api: &Api, blueprint: &Blueprint, spec: &SandboxSpec, owner: &str) -> Result<String> {
    let path = |resource| format!("{resource}?dryRun=All&fieldValidation=Strict");
    if spec.persistent {
        api.post("create a claim", &path(CLAIM.resource), &blueprint.claim(spec, owner)).await?;
    }
    api.post("create a pod", &path(POD.resource), &blueprint.pod(spec, owner)).await?;
    Ok("would be admitted".into())
}
