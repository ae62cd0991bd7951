//! Compares a container with the settings and its image with the one of that name, and changes its limits in place.

use serde_json::Value;

use super::api::refusal;
use super::blueprint::Blueprint;
use super::container::Container;
use super::engine_info::EngineInfo;
use crate::failure::Result;
use crate::provider_api::{Context, SandboxSpec, Shape};

const IMAGE: &str = "docker_image";
const LIMITS: [&str; 2] = ["container_cpu", "container_memory"];

/// `details` are the engine's description of the container.
pub async fn adjust(
    container: &Container,
    details: &Value,
    context: &Context,
    spec: &SandboxSpec,
) -> Result<Shape> {
    let (api, mut shape) = (&container.api, spec.plan.shape.clone());
    let mut blueprint = Blueprint::new(&context.settings, spec.mounted_project())?;
    let (name, made_from) = (blueprint.image.name.clone(), details["Image"].as_str().unwrap_or_default());
    let digits = |id: &str| id.trim_start_matches("sha256:").to_owned();
    match blueprint.image.id(api).await? {
        Some(id) if digits(&id) == digits(made_from) => _ = shape.insert(IMAGE.into(), name),
        // Only its id names the old image now, and setting that keeps the sandbox.
        Some(_) if shape.get(IMAGE) == Some(&name) => {
            context
                .person
                .notice(format!("The image {name} has been rebuilt or pulled since this sandbox was made."));
            shape.insert(IMAGE.into(), made_from.into());
        }
        _ => {}
    }

    if LIMITS.iter().any(|key| shape.get(*key) != blueprint.shape.get(*key)) {
        let update = EngineInfo::of(api).await?.update_for(&mut blueprint)?;
        match api.post(&format!("/containers/{}/update", container.id), Some(&update)).await {
            Ok(_) => shape.extend(LIMITS.iter().filter_map(|key| blueprint.shape.remove_entry(*key))),
            Err(error) if refusal(&error).is_some() => {
                context.person.notice(api.failure("change the container's limits in place", &error).message);
            }
            Err(error) => return Err(api.failure("change the container's limits", &error)),
        }
    }
    Ok(shape)
}
