//! Containers on Docker or Podman. A sandbox is one container, whose own file system is what persists.

mod adjustment;
mod api;
mod blueprint;
mod capture;
mod client_settings;
mod container;
mod creation;
mod description;
mod diagnosis;
mod endpoint;
mod engine_info;
mod exec;
mod image;
mod limits;
mod login;
mod reaper;
mod running;
mod tunnel;
mod user;
mod volume;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use api::Api;
use async_trait::async_trait;
use blueprint::Blueprint;
use container::{Container, ID_LABEL, OWNER_LABEL, PERSISTENT_LABEL};
use endpoint::Endpoint;
use running::Running;
use serde_json::Value;

use crate::config::{Env, Settings};
use crate::failure::Result;
use crate::ids::SandboxId;
use crate::provider_api::{
    Check, Context, Description, Found, Handle, Probe, Provider, Resumed, Sandbox, SandboxConfig,
    SandboxSpec, SandboxState, Shape, UNFINISHED,
};

pub struct Docker;

#[async_trait]
impl Provider for Docker {
    fn describe(&self) -> Arc<Description> {
        static DESCRIPTION: LazyLock<Arc<Description>> = LazyLock::new(|| Arc::new(description::describe()));
        DESCRIPTION.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        diagnosis::probe(settings).await
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        diagnosis::check(context).await
    }

    fn plan(&self, settings: &Settings, project: Option<&Path>) -> Result<SandboxConfig> {
        Blueprint::new(settings, project)?.plan()
    }

    fn is_elsewhere(&self, settings: &Settings) -> Result<bool> {
        Ok(endpoint::Endpoint::resolve(settings)?.is_remote())
    }

    fn implied_project(&self, settings: &Settings, caller_cwd: Option<&Path>) -> Result<Option<PathBuf>> {
        blueprint::implied_project(settings, caller_cwd)
    }

    fn given_variables(&self, settings: &Settings) -> Result<Env> {
        blueprint::given_variables(settings)
    }

    fn forwarded(&self, settings: &Settings) -> Result<Vec<String>> {
        Ok([settings.list("docker_forward_env")?, blueprint::extra_args::variables(settings)?.1].concat())
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        creation::create(context, spec).await
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        let Some((container, details)) = locate(context, &spec.id, handle).await? else { return Ok(None) };
        let status = &details["State"]["Status"];
        if container::state(status) == SandboxState::Gone {
            return Ok(None);
        }
        let blueprint = || Blueprint::of_spec(&context.settings, spec);
        if status == "paused" {
            container.act("unpause").await?;
        } else if status != "running" {
            // Starting mounts the paths anew, and a link among them may have been pointed elsewhere.
            blueprint()?.volumes.iter().try_for_each(|volume| volume.refuse_our_state(&context.places))?;
            container.act("start").await?;
        }
        if handle.contains_key(UNFINISHED) {
            return creation::finish(&container, &blueprint()?, context, spec).await.map(Some);
        }
        Running::open(container, &details, context, spec).await.map(Some)
    }

    async fn adjust(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Shape> {
        match locate(context, &spec.id, handle).await? {
            Some((container, details)) => adjustment::adjust(&container, &details, context, spec).await,
            None => Ok(spec.plan.shape.clone()),
        }
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let api = Api::connect(Endpoint::resolve(&context.settings)?, &context.settings).await?;
        let found = |row: &Value| {
            Some(Found {
                id: row["Labels"][ID_LABEL].as_str()?.to_owned().into(),
                state: container::state(&row["State"]),
                handle: api.endpoint.handle(row["Id"].as_str()?),
                is_disposable: row["Labels"][PERSISTENT_LABEL] == "false",
            })
        };
        Ok(Container::list(&api, &context.places.owner).await?.iter().filter_map(found).collect())
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        if let Some((container, _)) = locate(context, &spec.id, handle).await? {
            container.act("stop?t=1").await?;
        }
        Ok(handle.clone())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        let Some((container, details)) = locate(context, id, handle).await? else { return Ok(()) };
        if details["HostConfig"]["NetworkMode"] == "none" {
            // Podman keeps a container whose network another has joined.
            Container { id: capture::setter_name(&details), ..container.clone() }.remove().await?;
        }
        if details["State"]["Status"] == "running" {
            // Podman's forced removal would first wait for a polite stop. It may have ended meanwhile.
            let _ = container.act("kill").await;
        }
        container.remove().await
    }
}

/// The sandbox's container and the engine's description of it, if it exists and its labels show it to be ours.
async fn locate(context: &Context, id: &SandboxId, handle: &Handle) -> Result<Option<(Container, Value)>> {
    let api = Api::connect(Endpoint::of_handle(handle, &context.settings)?, &context.settings).await?;
    let container =
        Container { api, id: handle.get("container").cloned().unwrap_or_else(|| creation::name(id)) };
    let details = container.inspect().await?;
    let ours = details.filter(|details| details["Config"]["Labels"][OWNER_LABEL] == context.places.owner);
    Ok(ours.map(|details| (container, details)))
}
