//! The backend table. Probes run side by side, and each has a deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::route::backend_name;
use super::{Call, Engine};
use crate::executor::HELPERS;
use crate::failure::{Result, failure};
use crate::protocol::{BackendRow, Reply, Target};
use crate::provider_api::network::UNFILTERED;
use crate::provider_api::{Check, Description, Network, NetworkControl, NetworkPolicy, Probe, Readiness};
use crate::providers::Backend;

const PROBE_DEADLINE: Duration = Duration::from_secs(15);
/// Long enough for a person to accept a host key.
const CHECK_DEADLINE: Duration = Duration::from_secs(300);

impl Engine {
    pub(super) async fn backend_rows(
        &self,
        call: &Arc<Call>,
        check: bool,
        only: Option<String>,
    ) -> Result<Vec<BackendRow>> {
        let catalog = self.catalog(&call.env).await?;
        let overrides = &call.caller.overrides;
        let default = match &call.caller.default_backend {
            Some(name) => catalog.canonical(name),
            None => catalog.default_name()?,
        };
        let mut names = catalog.names();
        if let Some(only) = only {
            names = vec![catalog.backend(&only, overrides)?.name];
        } else if !names.contains(&default) {
            // A mistyped default is a red row, so that the table can be used to choose another.
            names.push(default.clone());
        }
        if call.caller.is_agent {
            let target = |name: &String| Target { backend: Some(name.clone()), ..Target::default() };
            names.retain(|name| backend_name(&catalog, &call.caller, &target(name)).is_ok());
        }
        let listed = names.into_iter().map(|name| {
            let backend = catalog.backend(&name, overrides);
            let row = self.unprobed_row(name == default, name, backend.as_ref().ok());
            call.reply(Reply::Backend(Box::new(row.clone())));
            (row, backend)
        });
        let probing = join_all(listed.map(|(row, backend)| self.probed(call, row, backend, check)));
        call.stop.run_until_cancelled(probing).await.ok_or_else(|| failure!("Interrupted."))
    }

    fn unprobed_row(&self, default: bool, name: String, backend: Option<&Backend>) -> BackendRow {
        let unknown = || Arc::new(Description { name: name.clone(), ..Description::default() });
        let provider = backend.map_or_else(unknown, |backend| backend.description.clone());
        let plan = backend.and_then(|backend| backend.provider.plan(&backend.settings, None).ok());
        let policy = backend.and_then(|it| NetworkPolicy::of(&it.settings, provider.network_control).ok());
        let network = policy.map(|policy| match (policy.mode, provider.network_control) {
            _ if plan.as_ref().is_some_and(|plan| !plan.network) => Network::Off.to_string(),
            (Network::Ask, NetworkControl::List) => "list".into(),
            (Network::Open, _) if !policy.is_relayed => UNFILTERED.into(),
            (mode, _) => mode.to_string(),
        });
        let is_free = backend.is_some() && !provider.is_remote;
        let measured = self.latency.of(&name);
        BackendRow {
            name,
            state: None,
            detail: String::new(),
            default,
            isolation: provider.isolation,
            network,
            latency_ms: measured.warm_ms().or(provider.typical_latency_ms),
            latency_measured: measured.warm_ms().is_some(),
            cold_start_ms: measured.cold_start_ms,
            cost_per_hour: plan.and_then(|plan| plan.cost_per_hour).or(is_free.then_some(0.0)),
            persistence: provider.persistence.clone(),
            provider,
            checks: Vec::new(),
        }
    }

    async fn probed(
        &self,
        call: &Arc<Call>,
        mut row: BackendRow,
        backend: Result<Backend>,
        check: bool,
    ) -> BackendRow {
        let backend = backend.and_then(|backend| {
            NetworkPolicy::of(&backend.settings, backend.description.network_control).map(|_| backend)
        });
        let silent = || failure!(Unavailable, "It did not answer in time. Try again.");
        let mut probe = match &backend {
            Ok(backend) => timeout(PROBE_DEADLINE, backend.provider.probe(&backend.settings))
                .await
                .unwrap_or_else(|_| silent().into()),
            Err(failure) => failure.clone().into(),
        };
        if let (true, Readiness::Ready, Ok(backend)) = (check, probe.state, &backend) {
            let context = self.context(call, backend, None);
            let checks = timeout(CHECK_DEADLINE, backend.provider.check(&context)).await;
            row.checks = checks.unwrap_or_else(|_| vec![Check::new("connection", Err(silent()))]);
            if let Some(failure) = row.checks.iter().find_map(|check| check.result.clone().err()) {
                probe = Probe::from(failure);
            }
        }
        let has_no_helper = HELPERS.iter().all(|(.., program)| program.is_empty()) && !row.provider.is_host();
        let unbuilt =
            || has_no_helper.then(|| "none was built; add a Linux musl target to Rust and reinstall".into());
        let reason = self.sandboxes.fallback_reason(&row.name).or_else(unbuilt);
        if let Some(reason) = reason.filter(|_| probe.state == Readiness::Ready) {
            probe.detail += &format!("; a shell for each operation, with no helper: {reason}");
        }
        (row.state, row.detail) = (Some(probe.state), probe.detail);
        call.reply(Reply::Backend(Box::new(row.clone())));
        row
    }
}
