//! `docker_orphan_reaper`: removes our disposable containers that have lain stopped for twice the idle time.

use std::time::Duration;

use jiff::Timestamp;

use super::api::Api;
use super::container::{Container, PERSISTENT_LABEL};
use crate::failure::Result;
use crate::provider_api::Context;

pub async fn reap(api: &Api, context: &Context) -> Result<()> {
    if !context.settings.flag("docker_orphan_reaper")? {
        return Ok(());
    }
    let lifetime = context.settings.integer("lifetime_seconds")?.unwrap_or_default().unsigned_abs();
    for row in Container::list(api, &context.places.owner).await? {
        if row["State"] == "exited" && row["Labels"][PERSISTENT_LABEL] == "false" {
            let orphan = Container { api: api.clone(), id: row["Id"].as_str().unwrap_or_default().into() };
            let details = orphan.inspect().await?.unwrap_or_default();
            let ended =
                details["State"]["FinishedAt"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            if ended.is_some_and(|ended| ended < Timestamp::now() - Duration::from_secs(2 * lifetime)) {
                orphan.remove().await?;
            }
        }
    }
    Ok(())
}
