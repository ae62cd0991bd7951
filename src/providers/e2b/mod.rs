//! E2B. A persistent sandbox is paused when idle or at its deadline, and resumed with its files.

mod api;
mod envd;
mod machine;
mod network;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use self::api::{Api, KEY, KEY_SOURCE};
use self::machine::E2bMachine;
use super::cloud::{
    self, Account, Client, Creation, Egress, Listed, Machine, Page, Sizing, Vendor, id_handle, recorded_id,
};
use super::common::{secret, text};
use crate::config::{Field, FieldKind, Settings};
use crate::failure::Result;
use crate::http::{Effect, Fault, Tolerate, segment};
use crate::provider_api::{Context, Description, Handle, Resumed, SandboxSpec, SandboxState};
use crate::text::visible;

const TEMPLATE: &str = "e2b_template";
/// Each setting, its field in a create, and the size of E2B's `base` template. The `container_` sizes do
/// not apply, as a template accepts only the sizes that it was built for.
const SIZES: [(&str, &str, i64); 2] = [("e2b_cpu", "cpuCount", 2), ("e2b_memory", "memoryMB", 512)];

pub struct E2b;

impl Vendor for E2b {
    fn describe(&self) -> Description {
        let [(cpu, ..), (memory, ..)] = SIZES;
        let own_size = "If not the template's own.";
        let fields = vec![
            secret(KEY, "API key", &format!("From {KEY_SOURCE}; it starts with e2b_.")).required(),
            text(TEMPLATE, "Template", "A template or snapshot at E2B, not a container image.")
                .default_to("base"),
            Field::new(cpu, "vCPUs", FieldKind::Integer { least: 1, most: 256 }, own_size),
            Field::new(memory, "Memory in MiB", FieldKind::Megabytes { least: 128, most: 1 << 20 }, own_size),
            text("E2B_DOMAIN", "Domain", "Of a self-hosted E2B.").advanced(),
            text("E2B_API_URL", "API address", "If it is not under the domain.").advanced(),
            text(envd::ADDRESS, "Sandbox address", "If it is not under the domain.").advanced(),
        ];
        let mut description = cloud::description("e2b", "E2B", fields);
        description.strip_env_keys.push("E2B_ACCESS_TOKEN".into());
        Description {
            best_for: "quick throwaway virtual machines".into(),
            setup_instructions: vec![format!("Copy an API key from {KEY_SOURCE}.")],
            persistence: "pauses".into(),
            ..description
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        api::login(settings).map(Account::from)
    }

    fn sizing(&self, settings: &Settings) -> Result<Sizing> {
        let mut sizing = Sizing::shaped_by(settings, &[TEMPLATE])?;
        for ((key, _, usual), (item, unit)) in SIZES.into_iter().zip([("vcpu", 1.0), ("memory_gib", 1024.0)])
        {
            let amount = settings.integer(key)?;
            sizing.shape.extend(amount.map(|amount| (key.into(), amount.to_string())));
            sizing.usage.push((item.into(), amount.unwrap_or(usual) as f64 / unit));
        }
        Ok(sizing)
    }

    fn check_egress(&self, settings: &Settings, egress: &Egress) -> Result<()> {
        network::check(settings, egress)
    }

    fn client(&self, context: &Context, _: Option<&Handle>) -> Result<Box<dyn Client>> {
        Ok(Box::new(Api::new(&context.settings)?))
    }
}

#[async_trait]
impl Client for Api {
    async fn verify(&self, _: &Context) -> Result<String> {
        self.page(&[("limit", Some("1"))]).await.map(|_| "accepted".into())
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        let settings = &context.settings;
        let template = settings.text(TEMPLATE)?.unwrap_or_else(|| "base".into());
        let mut body = json!({
            "templateID": template,
            "timeout": creation.expiry.as_secs(),
            "metadata": creation.labels,
            "autoPause": creation.spec.persistent,
            "allow_internet_access": creation.spec.plan.network,
            "network": network::rules(&creation.egress),
        });
        // Otherwise every port that a command listens on is public, loopback ones too.
        body["network"]["allowPublicTraffic"] = false.into();
        if creation.spec.persistent {
            body["pausedRetentionSeconds"] = Value::Null;
        }
        for (key, field, _) in SIZES {
            settings.integer(key)?.into_iter().for_each(|amount| body[field] = amount.into());
        }
        let service = self.0.clone().header("idempotency-key", &creation.name)?;
        let step = format!("create a sandbox from the template {}", visible(&template));
        Ok(E2bMachine::reached_by(
            service.call(&step, Effect::Keyed, service.post("/v2/sandboxes", &body)).await?,
        ))
    }

    async fn resume(&self, _: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine> {
        Ok(self.connect(recorded_id(handle)?, creation.expiry).await?.map(E2bMachine::reached_by))
    }

    async fn list(&self, (key, value): (&str, &str), cursor: Option<&str>) -> Result<Page> {
        let filter = format!("{key}={value}");
        let query = [
            ("metadata", Some(filter.as_str())),
            ("state", Some("running,paused")),
            ("limit", Some("100")),
            ("nextToken", cursor),
        ];
        let (records, next) = self.page(&query).await?;
        let listed = records.into_iter().map(|record| Listed {
            state: if record.state == "paused" { SandboxState::Stopped } else { SandboxState::Running },
            handle: id_handle(&record.id),
            labels: record.metadata.unwrap_or_default(),
        });
        Ok(Page { sandboxes: listed.collect(), next })
    }

    async fn stop(&self, _: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        let id = recorded_id(handle)?;
        // E2B refuses a pause of the disk alone while the sandbox's agent does not answer.
        if self.pause(id, false).await.is_err() {
            self.pause(id, true).await?;
        }
        Ok(handle.clone())
    }

    async fn destroy(&self, handle: &Handle) -> Result<()> {
        let path = format!("/sandboxes/{}", segment(recorded_id(handle)?));
        let reply =
            self.0.fetch("remove the sandbox", Effect::Repeatable, self.0.request(Method::DELETE, &path));
        reply.await.none_if(Fault::is_not_found).map(drop)
    }
}
