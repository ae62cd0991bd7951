//! Containers on Docker or Podman. A sandbox is one container, whose own file system is what persists.

mod api;
mod blueprint;
mod connection;
mod container;
mod creation;
mod description;
mod endpoint;
mod extra_args;
mod host;
mod image;
mod login;
mod tunnel;
mod volume;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use api::Api;
use async_trait::async_trait;
use blueprint::Blueprint;
use connection::Connection;
use container::{Container, ID_LABEL, OWNER_LABEL};
use endpoint::Endpoint;
use host::Host;
use serde_json::Value;

use crate::config::Settings;
use crate::failure::{Failure, Result};
use crate::ids::SandboxId;
use crate::provider::{
    Check, Context, Description, Found, Handle, Plan, Probe, Provider, Sandbox, SandboxState, Spec,
};
use crate::text::size;

/// A hung engine is shown as that, rather than as a row that never answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Docker;

#[async_trait]
impl Provider for Docker {
    fn describe(&self) -> Arc<Description> {
        static DESCRIPTION: LazyLock<Arc<Description>> = LazyLock::new(|| Arc::new(description::describe()));
        DESCRIPTION.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let silent = |_| Err(Failure::unavailable("The Docker engine does not answer. Restart it."));
        let found = tokio::time::timeout(PROBE_TIMEOUT, probe(settings)).await.unwrap_or_else(silent);
        found.map_or_else(Probe::from, Probe::ready)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let mut checks = Vec::new();
        if let Err((label, failure)) = diagnose(context, &mut checks).await {
            checks.push(Check::new(label, Err(failure)));
        }
        checks
    }

    fn plan(&self, settings: &Settings, project: Option<&Path>) -> Result<Plan> {
        Blueprint::new(settings, project)?.plan()
    }

    fn implied_project(&self, settings: &Settings, caller_cwd: Option<&Path>) -> Result<Option<PathBuf>> {
        blueprint::implied_project(settings, caller_cwd)
    }

    fn given_variables(&self, settings: &Settings) -> Result<crate::config::Env> {
        connection::variables(settings)
    }

    fn forwarded(&self, settings: &Settings) -> Result<Vec<String>> {
        Ok([settings.list("docker_forward_env")?, extra_args::variables(settings)?.1].concat())
    }

    async fn create(&self, context: &Context, spec: &Spec) -> Result<Arc<dyn Sandbox>> {
        creation::create(context, spec).await
    }

    async fn resume(
        &self,
        context: &Context,
        spec: &Spec,
        handle: &Handle,
    ) -> Result<Option<Arc<dyn Sandbox>>> {
        let Some((container, status)) = locate(context, &spec.id, handle).await? else { return Ok(None) };
        if container::state(&status) == SandboxState::Gone {
            return Ok(None);
        }
        if status == "paused" {
            container.act("unpause").await?;
        } else if status != "running" {
            // Starting mounts the paths anew, and a link among them may have been pointed elsewhere.
            let volumes = Blueprint::new(&context.settings, spec.project.as_deref())?.volumes;
            volumes.iter().try_for_each(|volume| volume.refuse_our_state(&context.places))?;
            container.act("start").await?;
        }
        Connection::open(&container, context).await.map(Some)
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let api = Api::connect(Endpoint::resolve(&context.settings)?, &context.settings).await?;
        let found = |row: &Value| {
            Some(Found {
                id: row["Labels"][ID_LABEL].as_str()?.to_owned().into(),
                state: container::state(&row["State"]),
                handle: api.endpoint.handle(row["Id"].as_str()?),
            })
        };
        Ok(Container::list(&api, &context.places.owner).await?.iter().filter_map(found).collect())
    }

    async fn stop(&self, context: &Context, spec: &Spec, handle: &Handle) -> Result<Handle> {
        if let Some((container, _)) = locate(context, &spec.id, handle).await? {
            container.act("stop?t=1").await?;
        }
        Ok(handle.clone())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        let Some((container, status)) = locate(context, id, handle).await? else { return Ok(()) };
        if status == "running" {
            // Podman's forced removal would first wait for a polite stop. It may have ended meanwhile.
            let _ = container.act("kill").await;
        }
        container.remove().await
    }
}

/// The sandbox's container and its status, if it exists and its labels show it to be ours.
async fn locate(context: &Context, id: &SandboxId, handle: &Handle) -> Result<Option<(Container, Value)>> {
    let api = Api::connect(Endpoint::of_handle(handle, &context.settings)?, &context.settings).await?;
    let container =
        Container { api, id: handle.get("container").cloned().unwrap_or_else(|| creation::name(id)) };
    let details = container.inspect().await?;
    let ours = details.filter(|details| details["Config"]["Labels"][OWNER_LABEL] == context.places.owner);
    Ok(ours.map(|details| (container, details["State"]["Status"].clone())))
}

async fn probe(settings: &Settings) -> Result<String> {
    let Blueprint { endpoint, image, .. } = Blueprint::new(settings, None)?;
    if endpoint.is_remote() {
        return Ok(format!("{} at {}, not contacted yet", image.name, endpoint.host));
    }
    let api = Api::connect(endpoint, settings).await?;
    let pending = if image.inspect(&api).await?.is_some() { "" } else { " (the first run pulls it)" };
    Ok(format!("{}, image {}{pending}", api.title, image.name))
}

/// Adds a row for each step that passes. The error is the row of the step that ends the diagnosis.
async fn diagnose(context: &Context, checks: &mut Vec<Check>) -> Result<(), (&'static str, Failure)> {
    let settings = &context.settings;
    let at = |label: &'static str| move |failure| (label, failure);
    let mut blueprint = Blueprint::new(settings, None).map_err(at("Settings"))?;
    connection::variables(settings).map_err(at("Settings"))?;
    let api = Api::connect(blueprint.endpoint.clone(), settings).await.map_err(at("Engine"))?;
    let host = Host::of(&api).await.map_err(at("Engine"))?;
    let rootless = if host.is_rootless() { ", rootless" } else { "" };
    let engine = format!("{} at {}, API {}{rootless}", api.title, api.endpoint.host, api.version);
    checks.push(Check::new("Engine", Ok(engine)));

    let name = &blueprint.image.name;
    let image = blueprint.image.inspect(&api).await.map(|image| match image {
        Some(image) => format!("{name}, {}", size(image["Size"].as_u64().unwrap_or_default())),
        None => format!("{name} is not here yet: the first run pulls it"),
    });
    checks.push(Check::new("Image", image));

    let limits = host.fit_limits(&mut blueprint).map(|mut dropped| {
        dropped.extend((blueprint.disk > 0 && !host.has_disk_quotas()).then_some("disk"));
        if dropped.is_empty() {
            "enforced".into()
        } else {
            format!("this engine cannot limit {}", dropped.join(", "))
        }
    });
    checks.push(Check::new("Limits", limits));

    for volume in &blueprint.volumes {
        let mount =
            volume.refuse_our_state(&context.places).and_then(|()| volume.mount()).map_err(at("Mount"))?;
        let access = if volume.writable { "writable" } else { "read-only" };
        let shown = mount.map(|mount| format!("{} on {}, {access}", mount.host.display(), mount.inside));
        checks.extend(shown.map(|shown| Check::new("Mount", Ok(shown))));
    }
    Ok(())
}
