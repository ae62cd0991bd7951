//! `--backend`, `--project` and `--no-project`, as they narrow a listing.

use super::Globals;
use crate::client::Client;
use crate::failure::Result;
use crate::protocol::Target;
use crate::state::resolve_links;

/// Spelled as rows spell them, for [`Target::admits`].
pub async fn of(client: &Client, globals: &Globals) -> Result<Target> {
    let mut only = globals.target()?;
    only.project = only.project.as_deref().map(resolve_links);
    // It may be an alias, or a backend that has left the config and still has rows.
    if let Some(typed) = &mut only.backend
        && let Ok(backend) = client.backend(typed).await
    {
        *typed = backend.name;
    }
    Ok(only)
}
