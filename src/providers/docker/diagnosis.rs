//! Whether the engine, the image, the limits and the mounts are in order. Nothing is pulled or created.

use std::time::Duration;

use super::api::Api;
use super::blueprint::{Blueprint, given_variables};
use super::engine_info::EngineInfo;
use crate::config::Settings;
use crate::failure::{Failure, Result, failure};
use crate::provider_api::{Check, Context, Probe};
use crate::text::size;

/// A hung engine is shown as that, rather than as a row that never answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn probe(settings: &Settings) -> Probe {
    let silent = |_| Err(failure!(Unavailable, "The Docker engine does not answer. Restart it."));
    let found = tokio::time::timeout(PROBE_TIMEOUT, summary(settings)).await.unwrap_or_else(silent);
    found.map_or_else(Probe::from, Probe::ready)
}

pub async fn check(context: &Context) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Err((label, failure)) = diagnose(context, &mut checks).await {
        checks.push(Check::new(label, Err(failure)));
    }
    checks
}

async fn summary(settings: &Settings) -> Result<String> {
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
    given_variables(settings).map_err(at("Settings"))?;
    let api = Api::connect(blueprint.endpoint.clone(), settings).await.map_err(at("Engine"))?;
    let host = EngineInfo::of(&api).await.map_err(at("Engine"))?;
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
