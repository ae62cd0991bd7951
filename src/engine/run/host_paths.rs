//! Lets an operation name a project's files by their host paths, where the sandbox has them only elsewhere.

use std::path::Path;

use crate::engine::Engine;
use crate::engine::route::Route;
use crate::guard::below;
use crate::protocol::Operation;

/// A sandbox has folders of these names for its own use.
const SHARED_NAMES: [&str; 4] = ["/", "/tmp", "/var/tmp", "/usr"];

pub fn translate(engine: &Engine, route: &Route, cwd: Option<&Path>, operation: &mut Operation) {
    let Some((path, project)) = operation.path_mut().zip(route.key.project.as_deref()) else { return };
    let name = project.to_str().filter(|name| !SHARED_NAMES.contains(name));
    let Some(rest) = name.and_then(|name| below(name, path)) else { return };
    let facts = engine.sandboxes.known_facts(route);
    if facts.is_none() && route.plan.is_mirrored {
        // Its first operation starts where its caller stands.
        let cwd = cwd.and_then(|cwd| cwd.strip_prefix(project).ok());
        *path = format!("{}.{rest}", "../".repeat(cwd.map_or(0, |below| below.iter().count())));
        return;
    }
    let mounts = facts.map_or_else(|| route.plan.mounts.clone(), |facts| facts.mounts);
    let has_meaning_inside =
        mounts.iter().any(|mount| mount.host == project && below(&mount.inside, path).is_some());
    if let Some(mount) = mounts.iter().find(|mount| mount.host == project).filter(|_| !has_meaning_inside) {
        *path = format!("{}{rest}", mount.inside);
    }
}
