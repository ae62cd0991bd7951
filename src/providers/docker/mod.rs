//! Containers on Docker or Podman. A sandbox is one container, whose own file system is what persists.

mod api;
mod blueprint;
mod container;
mod creation;
mod description;
mod diagnosis;
mod endpoint;
mod engine_info;
mod exec;
mod image;
mod login;
mod reaper;
mod tunnel;
mod volume;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use api::Api;
use async_trait::async_trait;
use blueprint::Blueprint;
use container::{Container, ID_LABEL, OWNER_LABEL, PERSISTENT_LABEL};
use endpoint::Endpoint;
use serde_json::Value;

use crate::config::{Env, Settings};
use crate::failure::Result;
use crate::ids::SandboxId;
use crate::provider_api::{
    Check, Context, Description, Found, Handle, Probe, Provider, Resumed, Sandbox, SandboxConfig,
    SandboxSpec, SandboxState, UNFINISHED,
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
        if handle.contains_key(UNFINISHED) {
            creation::finish(&container, context, spec).await?;
        }
        Ok(Some(Arc::new(container)))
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
