//! Sandboxes that have our labels but no record. Only what those labels show to be ours is ever removed.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::config::Overrides;
use crate::engine::sync::take_back_from_leftover;
use crate::engine::{Call, Engine};
use crate::protocol::{Reply, SandboxRow};
use crate::provider_api::{Found, Readiness, SandboxState};
use crate::providers::{Backend, Catalog};

impl Engine {
    /// Removes, at every endpoint that is set up, what has our labels but no record.
    pub(super) async fn remove_leftovers(
        &self,
        call: &Call,
        catalog: &Catalog,
        is_chosen: impl Fn(&Found) -> bool,
    ) -> Vec<SandboxRow> {
        let mut removed = Vec::new();
        let mut names = catalog.names();
        names.retain(|name| is_meant(call, catalog, name));
        for (backend, found) in self.survey(call, ready(catalog, names).await).await {
            for found in self.leftovers(found).iter().filter(|found| is_chosen(found)) {
                let context = self.unattended(&backend);
                take_back_from_leftover(&backend, &context, found).await;
                match backend.provider.destroy(&context, &found.id, &found.handle).await {
                    Ok(()) => removed
                        .push(SandboxRow { state: SandboxState::Gone, ..leftover_row(&backend, found) }),
                    Err(failure) => {
                        call.reply(Reply::Notice(format!("Could not remove {}: {failure}", found.id)))
                    }
                }
            }
        }
        removed
    }

    /// Asks each endpoint once what it has of ours. One that cannot say is reported and left out.
    pub(super) async fn survey(&self, call: &Call, backends: Vec<Backend>) -> Vec<(Backend, Vec<Found>)> {
        let mut seen = BTreeSet::new();
        let distinct = backends.into_iter().filter(|backend| seen.insert(endpoint(backend)));
        let asked = distinct.map(|backend| async move {
            let found = backend.provider.find(&self.unattended(&backend)).await;
            let unheard =
                |failure| call.reply(Reply::Notice(format!("Could not ask `{}`: {failure}", backend.name)));
            found.map_err(unheard).ok().map(|found| (backend, found))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    pub(super) fn leftovers(&self, mut found: Vec<Found>) -> Vec<Found> {
        // Read from the file, as a retiring daemon may still be making sandboxes of its own.
        let Ok(stored) = self.sandboxes.store.read() else { return Vec::new() };
        found.retain(|found| !stored.sandboxes.iter().any(|record| record.spec.id == found.id));
        found
    }
}

/// A caller that has named a backend removes nothing of another's.
pub fn is_meant(call: &Call, catalog: &Catalog, backend: &str) -> bool {
    call.caller.default_backend.as_ref().is_none_or(|named| catalog.canonical(named) == backend)
}

/// Those of `names` that are set up and have sandboxes of their own.
pub async fn ready(catalog: &Catalog, names: impl IntoIterator<Item = String>) -> Vec<Backend> {
    let backends = names.into_iter().filter_map(|name| catalog.backend(&name, &Overrides::new()).ok());
    let probed = backends.filter(|backend| !backend.description.is_host()).map(|backend| async {
        (backend.provider.probe(&backend.settings).await.state == Readiness::Ready).then_some(backend)
    });
    join_all(probed).await.into_iter().flatten().collect()
}

pub fn endpoint(backend: &Backend) -> (String, String) {
    let plan = backend.provider.plan(&backend.settings, None).unwrap_or_default();
    (backend.description.name.clone(), plan.endpoint)
}

pub fn leftover_row(backend: &Backend, found: &Found) -> SandboxRow {
    SandboxRow {
        id: found.id.clone(),
        backend: backend.name.clone(),
        endpoint: endpoint(backend).1,
        state: found.state,
        persistent: !found.is_disposable,
        project: None,
        mounts: Vec::new(),
        network: true,
        ports: Vec::new(),
        created: None,
        last_used: None,
        sessions: Vec::new(),
        cost_per_hour: None,
        spend: None,
        spend_today: None,
        ends_at: None,
        detail: None,
    }
}
