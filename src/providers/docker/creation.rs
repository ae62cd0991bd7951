//! Turns a blueprint into a running container, and leaves none behind when that fails.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::api::{Api, is_not_found, refusal};
use super::blueprint::{Blueprint, extra_args};
use super::container::{Container, ID_LABEL, OWNER_LABEL, PERSISTENT_LABEL};
use super::engine_info::{EngineInfo, is_default_disk, no_disk_quota};
use super::reaper::reap;
use super::running::Running;
use super::user::User;
use crate::config::network::NETWORK;
use crate::failure::{Result, bail};
use crate::http::{items, segment};
use crate::ids::SandboxId;
use crate::provider_api::{Context, Sandbox, SandboxSpec};
use crate::text::visible;

pub fn name(id: &SandboxId) -> String {
    format!("hermes-sandbox-{id}")
}

pub async fn create(context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
    let mut blueprint = Blueprint::of_spec(&context.settings, spec)?;
    blueprint.volumes.iter().try_for_each(|volume| volume.refuse_our_state(&context.places))?;
    let api = Api::connect(blueprint.endpoint.clone(), &context.settings).await?;
    let host = EngineInfo::of(&api).await?;
    let dropped = host.fit_limits(&mut blueprint)?;
    if !dropped.is_empty() {
        context.person.notice(format!(
            "{} cannot limit {} here, so the sandbox runs without.",
            api.title,
            dropped.join(", ")
        ));
    }
    if !api.is_podman && blueprint.shape.contains_key(NETWORK) {
        // With the host's search domains, a name would reach us with one of them added. Podman gives it none.
        *blueprint.field("Dns") = json!(["127.0.0.1"]);
        *blueprint.field("DnsSearch") = json!(["."]);
    }
    if !api.is_podman {
        extra_args::read_seccomp_profiles(&mut blueprint)?;
    }
    if host.fit_labels(&mut blueprint) {
        context.person.notice(
            "SELinux would close the mounted folders to this container, so it runs with label=disable. To choose otherwise, give --security-opt label=… in docker_extra_args.".into(),
        );
    }
    let image = blueprint.image.ensure(&api, context).await?;
    skipped_entrypoint(&blueprint, &image).into_iter().for_each(|text| context.person.notice(text));
    User::choose(&mut blueprint, &context.settings, &host, &image)?;
    let labels = blueprint.field("/Labels");
    labels[OWNER_LABEL] = context.places.owner.as_str().into();
    labels[ID_LABEL] = (*spec.id).into();
    labels[PERSISTENT_LABEL] = spec.persistent.to_string().into();

    let container = Container { id: submit(&api, &mut blueprint, &spec.id, context).await?, api };
    // What the reaper cannot remove now is no reason to fail this run.
    let starting = async {
        container.act("start").await?;
        finish(&container, &blueprint, context, spec).await
    };
    let (started, _) = tokio::join!(starting, reap(&container.api, context));
    if started.is_err() {
        // The first failure is the one to report. `sandboxes prune` finds what cannot be removed now.
        let _ = container.remove().await;
    }
    started
}

/// Returns the new container's id.
async fn submit(api: &Api, blueprint: &mut Blueprint, id: &SandboxId, context: &Context) -> Result<String> {
    let path =
        format!("/containers/create?name={}&platform={}", name(id), segment(&blueprint.image.platform));
    let mut created = api.post(&path, Some(&blueprint.body)).await;
    let says = created.as_ref().err().and_then(refusal).unwrap_or_default().to_lowercase();
    if (says.contains("storage") || says.contains("quota")) && !blueprint.field("StorageOpt").take().is_null()
    {
        if !is_default_disk(blueprint) {
            return Err(no_disk_quota());
        }
        created = api.post(&path, Some(&blueprint.body)).await;
    }
    let created =
        created.map_err(|error| api.failure("create a container from the docker_* settings", &error))?;
    // Such as a limit or a published port that it has discarded.
    for warning in items(&created["Warnings"]).filter_map(Value::as_str) {
        context.person.notice(format!("{} says: {}", api.title, visible(warning)));
    }
    Ok(created["Id"].as_str().map_or_else(|| name(id), Into::into))
}

/// The last steps, once the container has started.
pub async fn finish(
    container: &Container,
    blueprint: &Blueprint,
    context: &Context,
    spec: &SandboxSpec,
) -> Result<Arc<dyn Sandbox>> {
    let details = container.inspect().await?.unwrap_or_default();
    let user = User::of(&details);
    tokio::try_join!(check_binds(container, blueprint), user.welcome(container, &details, blueprint))?;
    Running::open(container.clone(), &details, context, spec).await
}

/// It may be what sets up the image's tools.
fn skipped_entrypoint(blueprint: &Blueprint, image: &Value) -> Option<String> {
    let program = image["Config"]["Entrypoint"][0].as_str().filter(|program| !program.is_empty())?;
    (blueprint.body["Entrypoint"][0] == "").then(|| {
        format!(
            "The image's entrypoint, {}, is not run. To start the container through it, add --entrypoint to docker_extra_args.",
            visible(program)
        )
    })
}

/// An engine in a VM or behind a tunnel looks local, but mounts its own folder of that name.
async fn check_binds(container: &Container, blueprint: &Blueprint) -> Result<()> {
    let mut checked = Vec::new();
    for volume in &blueprint.volumes {
        let Some(host) = volume.host().filter(|host| !checked.iter().any(|done| host.starts_with(done)))
        else {
            continue;
        };
        checked.push(host);
        let mut entries = std::fs::read_dir(host).into_iter().flatten().flatten();
        let Some(name) = entries
            .find_map(|entry| entry.file_name().into_string().ok().filter(|_| !entry.path().is_symlink()))
        else {
            continue;
        };
        let inside = segment(&format!("{}/{name}", volume.inside));
        let path = format!("/containers/{}/archive?path={inside}", container.id);
        let is_missing =
            container.api.request(Method::HEAD, &path, None).await.is_err_and(|error| is_not_found(&error));
        if is_missing && host.join(name).exists() {
            bail!(
                "{}: the engine at {} does not see the files in {}. Share that folder with its machine, or copy them with `hermes-sandbox cp`.",
                volume.origin,
                container.api.endpoint.host,
                host.display()
            );
        }
    }
    Ok(())
}
