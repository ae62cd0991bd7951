//! What the settings ask for and a sandbox goes without. Whoever starts the sandbox is told.

use std::path::Path;

use super::record::Record;
use crate::config::Source;
use crate::failure::Result;
use crate::providers::Backend;
use crate::text::visible;

/// `made` is the sandbox as it is, and `wanted` as it would be made now.
pub fn of(backend: &Backend, made: &Record, wanted: &Record) -> Result<Vec<String>> {
    let (settings, mut omissions) = (&backend.settings, Vec::new());
    let mut unset = [backend.provider.forwarded(settings)?, settings.list("env_passthrough")?].concat();
    unset.retain(|name| settings.config().variable(name, settings.env()).is_none());
    if !unset.is_empty() {
        let names = unset.join(", ");
        omissions
            .push(format!("Runs go without {names}: listed to be passed, but set neither here nor in .env."));
    }
    let mut mounts = wanted.spec.plan.mounts.iter();
    if let Some(mount) = mounts.find(|mount| mount.writable && !made.spec.plan.mounts.contains(mount)) {
        omissions.push(format!(
            "This sandbox was made without a mount on {}. `hermes-sandbox sandboxes rm {}` deletes it with its own \
             files, and the next has the mount.",
            visible(&mount.inside),
            made.spec.id
        ));
    }
    // Hermes puts its own directory in the environment, which nobody meant for a container.
    let is_written = settings.find("cwd").is_some_and(|found| matches!(found.source, Source::File(_)));
    if let Some(cwd) = settings.path("cwd").ok().flatten()
        && is_written
        && backend.description.abilities.project
        && !backend.description.has_host_paths()
        && made.spec.project.is_none()
        && cwd != Path::new(&made.workdir)
    {
        omissions.push(format!(
            "Runs start in {}, as the setting cwd, {}, is a path of this machine. Mount it, or use --project.",
            visible(&made.workdir),
            visible(&cwd.to_string_lossy())
        ));
    }
    Ok(omissions)
}
