//! E2B. A persistent sandbox is paused when idle or at its deadline, and resumed with its files.

mod api;
mod envd;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Mutex, RwLock};

use self::api::{Access, Api, KEY, KEY_SOURCE};
use self::envd::Envd;
use super::cloud::{self, Account, Listed, Machine, Offer, Order, Page, Vendor, recorded};
use crate::config::{Field, FieldKind, Settings};
use crate::failure::{FailureKind, Result};
use crate::http::Effect;
use crate::ids::SandboxId;
use crate::provider::{Context, Description, Handle, SandboxState, Spec};
use crate::shell::oneshot::{Launch, Launcher, Process};
use crate::text::visible;

const TEMPLATE: &str = "e2b_template";
/// Each setting, its field in a create, and the size of E2B's `base` template. The `container_` sizes do
/// not apply, as a template accepts only the sizes that it was built for.
const SIZES: [(&str, &str, i64); 2] = [("e2b_cpu", "cpuCount", 2), ("e2b_memory", "memoryMB", 512)];

pub struct E2b;

#[async_trait]
impl Vendor for E2b {
    fn describe(&self) -> Description {
        let [(cpu, ..), (memory, ..)] = SIZES;
        let (own_size, text) = ("If not the template's own.", || FieldKind::Text);
        let fields = vec![
            Field::new(
                KEY,
                "API key",
                FieldKind::Secret,
                &format!("From {KEY_SOURCE}; it starts with e2b_."),
            )
            .required(),
            Field::new(TEMPLATE, "Template", text(), "A template or snapshot at E2B, not a container image.")
                .default_to("base"),
            Field::new(cpu, "vCPUs", FieldKind::Integer { least: 1, most: 256 }, own_size),
            Field::new(memory, "Memory in MiB", FieldKind::Integer { least: 128, most: 1 << 20 }, own_size),
            Field::new("E2B_DOMAIN", "Domain", text(), "Of a self-hosted E2B.").advanced(),
            Field::new("E2B_API_URL", "API address", text(), "If it is not under the domain.").advanced(),
            Field::new(envd::ADDRESS, "Sandbox address", text(), "If it is not under the domain.").advanced(),
        ];
        let mut description = cloud::description("e2b", "E2B", fields);
        description.strip_env_keys.push("E2B_ACCESS_TOKEN".into());
        description.abilities.pty = true;
        Description {
            best_for: "quick throwaway virtual machines".into(),
            setup_instructions: vec![format!("Copy an API key from {KEY_SOURCE}.")],
            persistence: "pauses".into(),
            ..description
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        let (address, key) = api::account(settings)?;
        Ok(Account::with_key(&address, &key))
    }

    fn offer(&self, settings: &Settings) -> Result<Offer> {
        let mut offer = Offer::shaped_by(settings, &[TEMPLATE])?;
        for ((key, _, usual), (item, unit)) in SIZES.into_iter().zip([("vcpu", 1.0), ("memory_gib", 1024.0)])
        {
            let amount = settings.integer(key)?;
            offer.shape.extend(amount.map(|amount| (key.into(), amount.to_string())));
            offer.usage.push((item.into(), amount.unwrap_or(usual) as f64 / unit));
        }
        Ok(offer)
    }

    async fn verify(&self, context: &Context) -> Result<String> {
        Api::new(&context.settings)?.list(&[("limit", Some("1"))]).await.map(|_| "accepted".into())
    }

    async fn create(&self, context: &Context, order: &Order) -> Result<Arc<dyn Machine>> {
        let settings = &context.settings;
        let template = settings.text(TEMPLATE)?.unwrap_or_else(|| "base".into());
        let mut body = json!({
            "templateID": template,
            "timeout": order.expiry.as_secs(),
            "metadata": order.labels,
            "autoPause": order.spec.persistent,
            "allow_internet_access": order.spec.plan.network,
            // Otherwise every port that a command listens on is public, loopback ones too.
            "network": {"allowPublicTraffic": false},
        });
        if order.spec.persistent {
            body["pausedRetentionSeconds"] = Value::Null;
        }
        for (key, field, _) in SIZES {
            if let Some(amount) = settings.integer(key)? {
                body[field] = amount.into();
            }
        }
        let service = Api::new(settings)?.0.header("idempotency-key", &order.name)?;
        let step = format!("create a sandbox from the template {}", visible(&template));
        // E2B's own clients do not resend after a lost reply either, whatever the key.
        Ok(Vm::reached_by(service.call(&step, Effect::Once, service.post("/v2/sandboxes", &body)).await?))
    }

    async fn resume(
        &self,
        context: &Context,
        order: &Order,
        handle: &Handle,
    ) -> Result<Option<Arc<dyn Machine>>> {
        let access = Api::new(&context.settings)?.connect(recorded(handle, "id")?, order.expiry).await?;
        Ok(access.map(Vm::reached_by))
    }

    async fn list(
        &self,
        context: &Context,
        (key, value): (&str, &str),
        cursor: Option<&str>,
    ) -> Result<Page> {
        let filter = format!("{key}={value}");
        let query = [
            ("metadata", Some(filter.as_str())),
            ("state", Some("running,paused")),
            ("limit", Some("100")),
            ("nextToken", cursor),
        ];
        let (records, next) = Api::new(&context.settings)?.list(&query).await?;
        let listed = records.into_iter().map(|record| Listed {
            state: if record.state == "paused" { SandboxState::Stopped } else { SandboxState::Running },
            handle: Handle::from([("id".into(), record.id)]),
            labels: record.metadata.unwrap_or_default(),
        });
        Ok(Page { sandboxes: listed.collect(), next })
    }

    async fn stop(&self, context: &Context, _spec: &Spec, handle: &Handle) -> Result<Handle> {
        let (api, id) = (Api::new(&context.settings)?, recorded(handle, "id")?);
        // E2B refuses a pause of the disk alone while the sandbox's agent does not answer.
        if api.pause(id, false).await.is_err() {
            api.pause(id, true).await?;
        }
        Ok(handle.clone())
    }

    async fn destroy(&self, context: &Context, _id: &SandboxId, handle: &Handle) -> Result<()> {
        Api::new(&context.settings)?.kill(recorded(handle, "id")?).await
    }
}

/// A running sandbox.
struct Vm {
    id: String,
    /// Written for as long as we have it paused, so that calls to envd wait instead of finding it gone.
    access: Arc<RwLock<Access>>,
    last_deadline: Mutex<Option<Timestamp>>,
}

impl Vm {
    fn reached_by(access: Access) -> Arc<dyn Machine> {
        Arc::new(Self { id: access.id.clone(), access: Arc::new(access.into()), last_deadline: None.into() })
    }

    async fn lengthen(&self, api: &Api, expiry: Duration) -> Result<Access> {
        let access = api.connect(&self.id, expiry).await?;
        access.ok_or_else(|| api.0.failure(FailureKind::Gone, "renew the sandbox", "it no longer exists"))
    }
}

#[async_trait]
impl Launcher for Vm {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        Envd::new(context.settings.clone(), self.access.clone(), &launch.id).start(launch).await
    }
}

#[async_trait]
impl Machine for Vm {
    fn handle(&self) -> Handle {
        Handle::from([("id".into(), self.id.clone())])
    }

    async fn renew(&self, context: &Context, expiry: Duration) -> Result<()> {
        let api = Api::new(&context.settings)?;
        let access = self.lengthen(&api, expiry).await?;
        *self.access.write().await = access;

        // E2B silently cuts a deadline to the plan's longest unbroken run, and a pause starts that anew.
        let deadline = api.get(&self.id).await?.end_at;
        let is_stuck = self.last_deadline.lock().await.replace(deadline) == Some(deadline);
        let left = Duration::try_from(Timestamp::now().duration_until(deadline)).unwrap_or_default();
        if is_stuck && left < expiry * 2 / 3 {
            context.person.notice(
                "This sandbox has run for as long as your E2B plan allows, so it is being paused and \
                 resumed. Its files and processes are kept."
                    .into(),
            );
            let mut access = self.access.write().await;
            api.pause(&self.id, true).await?;
            *access = self.lengthen(&api, expiry).await?;
        }
        Ok(())
    }
}
