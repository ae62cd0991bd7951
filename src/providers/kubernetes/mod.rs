//! Pods on a Kubernetes cluster. A sandbox is one pod and, if it is persistent, a claim that outlasts its pods.

mod api;
mod blueprint;
mod client;
mod description;
mod diagnosis;
mod exec;
mod kubeconfig;
mod login;
mod objects;
mod running;
mod status;
mod template;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use api::Api;
use async_trait::async_trait;
use blueprint::{Blueprint, POD_KEYS, is_stale};
use kubeconfig::Target;
use objects::{CLAIM, Objects, POD, refuse_additions};
use running::{POD_KEY, Running, VANISHED};
use status::{Stage, is_being_deleted, stage};
use template::Template;

use crate::config::{Env, Settings};
use crate::failure::Result;
use crate::ids::SandboxId;
use crate::provider_api::{
    Check, Context, Description, Found, Handle, Probe, Provider, Resumed, Sandbox, SandboxConfig,
    SandboxSpec, Shape,
};

pub struct Kubernetes;

#[async_trait]
impl Provider for Kubernetes {
    fn describe(&self) -> Arc<Description> {
        static DESCRIPTION: LazyLock<Arc<Description>> = LazyLock::new(|| Arc::new(description::describe()));
        DESCRIPTION.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        diagnosis::probe(settings).unwrap_or_else(Probe::from)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        diagnosis::check(context).await
    }

    fn plan(&self, settings: &Settings, _project: Option<&Path>) -> Result<SandboxConfig> {
        let (endpoint, shape) = (Target::of(settings)?.endpoint(), Blueprint::new(settings)?.shape());
        Ok(SandboxConfig { endpoint, shape, network: true, ..SandboxConfig::default() })
    }

    fn given_variables(&self, settings: &Settings) -> Result<Env> {
        Ok(Template::of(settings)?.variables())
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        let objects = Objects::of(context, &spec.id, &Handle::new())?;
        let blueprint = Blueprint::new(&context.settings)?;
        // A failed login has made nothing, and the clean-up would only try it again.
        objects.api.client().await?;
        let starting = async {
            if spec.persistent {
                objects.create(CLAIM, &blueprint.claim(spec, &context.places.owner)).await?;
            }
            objects.start_pod(context, spec, &blueprint).await
        };
        let started = starting.await;
        if started.is_err() {
            // The first failure is the one to report. What stays has our labels, for `prune`.
            let _ = objects.remove_all().await;
        }
        Ok(Running::open(objects, started?, spec))
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        let objects = Objects::of(context, &spec.id, handle)?;
        let why = match objects.get(POD).await?.map(|pod| (stage(&pod), pod)) {
            Some((Stage::Running, pod)) => {
                refuse_additions(&pod)?;
                return Ok(Some(Running::open(objects, pod, spec)));
            }
            Some((Stage::Ended(why), _)) => why,
            None => VANISHED.into(),
            // The settings may have been changed because it would not start.
            Some((_, pod)) if is_stale(&pod, &spec.plan.shape) => "has not started".into(),
            Some(_) => {
                let pod = objects.await_pod(context).await?;
                return Ok(Some(Running::open(objects, pod, spec)));
            }
        };
        let has_files = spec.persistent && objects.get(CLAIM).await?.is_some_and(|it| !is_being_deleted(&it));
        if handle.contains_key(POD_KEY) {
            let next = if has_files { " Starting a new one, with its /workspace and home." } else { "" };
            context.person.notice(format!("Pod {} {why}.{next}", objects.name));
        }
        if !has_files {
            return Ok(None);
        }
        let blueprint = Blueprint::new(&context.settings)?;
        objects.remove(POD).await?;
        let pod = objects.start_pod(context, spec, &blueprint).await?;
        Ok(Some(Running::open(objects, pod, spec)))
    }

    async fn abandon_waking(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<()> {
        self.stop(context, spec, handle).await.map(drop)
    }

    /// A persistent sandbox takes these changes with its next pod, for which [`Sandbox::refresh`] asks.
    async fn adjust(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Result<Shape> {
        let mut shape = spec.plan.shape.clone();
        if spec.persistent {
            let is_the_pods = |key: &String| POD_KEYS.contains(&key.as_str());
            shape.retain(|key, _| !is_the_pods(key));
            shape.extend(
                Blueprint::new(&context.settings)?.shape().into_iter().filter(|(key, _)| is_the_pods(key)),
            );
        }
        Ok(shape)
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        objects::find(&Api::new(Target::of(&context.settings)?, &context.settings), &context.places.owner)
            .await
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        let objects = Objects::of(context, &spec.id, handle)?;
        objects.remove(POD).await?;
        Ok(objects.api.target.handle())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        Objects::of(context, id, handle)?.remove_all().await
    }
}
