//! What the model is told before its first call.

use crate::client::Client;
use crate::engine::Checker;
use crate::protocol::Target;

const RULES: &str = "Runs shell commands and works on files in a sandbox that the user chose and is watching. A \
    dangerous command waits for the user's approval. If one is denied or blocked, do not try another spelling: say \
    what you needed and why.";

/// It starts no daemon and no sandbox.
pub async fn of(client: &Client, target: &Target) -> String {
    let target = Target { backend: client.caller.default_backend.clone(), ..target.clone() };
    let mut checker = Checker::new(client.home(), client.places(), &client.caller, target).await;
    let is_mirrored = checker.as_mut().is_ok_and(Checker::is_mirrored);
    let place = match checker.as_mut().map_err(|failure| failure.clone()).and_then(Checker::place) {
        Ok(place) => place,
        Err(failure) => return format!("{RULES}\nAs things stand, calls will fail: {failure}"),
    };
    let Some(project) = place.project else {
        return match place.on_host {
            true => format!(
                "{RULES}\nThere is no project. Commands start in {}, on the user's machine.",
                place.cwd
            ),
            false => format!("{RULES}\nThere is no project in the sandbox, and paths there are its own."),
        };
    };
    if is_mirrored {
        // The copy's path is not known until its sandbox is made.
        return format!(
            "{RULES}\nThe project is {project} on the user's machine. Commands start in the sandbox's copy of it, so use \
             relative paths. Changes are carried both ways at each call, but for keys and what git ignores."
        );
    }
    let mounts = place.mounts.iter().filter(|mount| mount.host == project);
    let inside: Vec<&str> = mounts.map(|mount| mount.inside.as_str()).collect();
    let inside = if inside.is_empty() { "that path".into() } else { inside.join(" and ") };
    format!(
        "{RULES}\nThe project is {project} on the user's machine. The sandbox has those same files at {inside}. \
         Commands start in {}.",
        place.cwd
    )
}
