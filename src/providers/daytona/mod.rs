//! Daytona, through its v2 API. A persistent sandbox stops when idle and starts again with its files.

mod api;
mod network;
mod toolbox;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use self::api::{ADDRESS, Api, CREATE_SECONDS, KEY, KEY_SOURCE, Listing, Record};
use self::toolbox::Toolbox;
use super::cloud::{
    self, Account, Client, Creation, Egress, Listed, Machine, Page, Sizing, Vendor, id_handle, recorded_id,
};
use super::common::{DEFAULT_IMAGE, chosen_size, secret, text};
use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::http::{Effect, Fault, Tolerate, items};
use crate::provider_api::{Context, Description, Handle, Resumed, SandboxSpec};
use crate::text::visible;

const IMAGE: &str = "daytona_image";
const REGION: &str = "daytona_region";
/// The region that Hermes uses.
const TARGET: &str = "DAYTONA_TARGET";
const LEAST_MEMORY_MIB: i64 = 512;

pub struct Daytona;

/// Zero, in any of these, leaves it to Daytona.
struct Size {
    vcpus: f64,
    memory_mib: i64,
    disk_mib: i64,
}

impl Size {
    fn of(settings: &Settings) -> Result<Self> {
        let memory_mib = settings.integer("container_memory")?.filter(|&memory| memory > 0);
        Ok(Self {
            // A ceiling is a multiple of half a core, which is one vCPU.
            vcpus: settings.number("container_cpu")?.unwrap_or_default().ceil(),
            memory_mib: memory_mib.map_or(0, |memory| memory.max(LEAST_MEMORY_MIB)),
            disk_mib: chosen_size(settings, "container_disk")?.unwrap_or_default(),
        })
    }

    /// Only ceilings. A floor is always billed, and memory's can raise the CPU's past its ceiling.
    fn fields(&self) -> impl Iterator<Item = (&'static str, Value)> {
        [
            ("cores_max", json!(self.vcpus / 2.0)),
            ("memory_max_mib", json!(self.memory_mib)),
            ("disk_max_mib", json!(self.disk_mib)),
        ]
        .into_iter()
        .filter(|(_, amount)| amount.as_f64() > Some(0.0))
    }
}

fn region(settings: &Settings) -> Result<Option<String>> {
    // To Daytona's own clients, `local` is the default region.
    let region = settings.text(REGION)?.or_else(|| settings.variable(TARGET));
    Ok(region.filter(|region| !region.eq_ignore_ascii_case("local")))
}

impl Vendor for Daytona {
    fn describe(&self) -> Description {
        let fields = vec![
            secret(KEY, "API key", &format!("From the dashboard at {KEY_SOURCE}.")).required(),
            text(IMAGE, "Image", "A public registry image, or the id of one of yours.")
                .default_to(DEFAULT_IMAGE),
            text(REGION, "Region", "Where sandboxes run, if not in DAYTONA_TARGET or the project's own."),
            text(ADDRESS, "API address", "Of Daytona's v2 API.").advanced(),
        ];
        let mut description = cloud::description("daytona", "Daytona", fields);
        description.strip_env_keys.push("DAYTONA_JWT_TOKEN".into());
        Description {
            typical_latency_ms: Some(300.0),
            best_for: "an agent that lives elsewhere, and sleeps when idle".into(),
            setup_instructions: vec![format!(
                "Create an API key at {KEY_SOURCE}, with permissions for sandboxes and images."
            )],
            persistence: "sleeps, wakes".into(),
            ..description
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        api::login(settings).map(Account::from)
    }

    fn sizing(&self, settings: &Settings) -> Result<Sizing> {
        let size = Size::of(settings)?;
        let mut sizing = Sizing::shaped_by(settings, &[IMAGE])?;
        sizing.shape.extend(region(settings)?.map(|region| (REGION.into(), region)));
        let sizes = [("cpu", size.vcpus), ("memory", size.memory_mib as f64), ("disk", size.disk_mib as f64)];
        sizing.shape.extend(sizes.map(|(name, amount)| (format!("container_{name}"), amount.to_string())));
        if size.vcpus > 0.0 && size.memory_mib > 0 {
            sizing.usage =
                vec![("vcpu".into(), size.vcpus), ("memory_gib".into(), size.memory_mib as f64 / 1024.0)];
        }
        Ok(sizing)
    }

    fn client(&self, context: &Context, _: Option<&Handle>) -> Result<Box<dyn Client>> {
        Ok(Box::new(Api::new(&context.settings)?))
    }
}

#[async_trait]
impl Client for Api {
    async fn verify(&self, context: &Context) -> Result<String> {
        let key: Value = self.service.look_up("check the key", "/api-keys/current").await?;
        let mut lacking = vec!["read:sandboxes", "write:sandboxes", "delete:sandboxes"];
        let imports = context.settings.text(IMAGE)?.is_some_and(|image| !api::is_image_id(&image));
        lacking.extend(imports.then_some("write:images"));
        lacking.retain(|needed| items(&key["project_permissions"]).all(|held| held != needed));
        if !lacking.is_empty() {
            let lacking = lacking.join(", ");
            bail!(
                NeedsSetup,
                "{KEY} lacks {lacking}. Make a key with that too at {KEY_SOURCE}, \
                 then run `hermes-sandbox setup`."
            );
        }
        let project = key["context"]["project_name"].as_str().or(key["project_id"].as_str());
        Ok(format!("accepted, for the project {}", visible(project.unwrap_or("that it belongs to"))))
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        let settings = &context.settings;
        let mut body = json!({
            "name": creation.name,
            "labels": creation.labels,
            "persistent": creation.spec.persistent,
            "lifecycle_policy": {
                "timeout_seconds": creation.expiry.as_secs(),
                "on_timeout": if creation.spec.persistent { "stop" } else { "delete" },
                // A project's default idle expiry would not see our background jobs.
                "idle_expiry_seconds": -1,
            },
            "create_timeout_seconds": CREATE_SECONDS,
            "wait_seconds": 30,
        });
        if let Some(reference) = settings.text(IMAGE)? {
            body["image"] = self.image(context, &reference).await?.into();
        }
        Size::of(settings)?.fields().for_each(|(name, amount)| body[name] = amount);
        if creation.egress != Egress::Open {
            body["network_policy"] = network::policy(&creation.egress);
        }
        let mut service = self.service.clone().header("idempotency-key", &creation.name)?;
        if let Some(region) = region(settings)? {
            service = service.header("x-daytona-region", &region)?;
            body["region_id"] = region.into();
        }

        let request = service.post("/sandboxes", &body);
        let mut record: Record = service.call("create a sandbox", Effect::Repeatable, request).await?;
        let (id, token) = (record.id.clone(), record.access_token.take());
        let record = if record.status == "running" { Some(record) } else { self.settled(&id).await? };
        let machine = Toolbox::of(self, record, token);
        if machine.is_err() {
            // A failed sandbox stays until it is deleted.
            let _ = self.destroy(&id_handle(&id)).await;
        }
        machine
    }

    async fn resume(&self, context: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine> {
        let record = match self.settled(recorded_id(handle)?).await? {
            None => return Ok(None),
            Some(record) if record.status == "stopped" => self.wake(&record, "start").await?,
            Some(record) if record.status == "paused" => self.wake(&record, "resume").await?,
            record => record,
        };
        let machine = Toolbox::of(self, record, None)?;
        machine.renew(context, creation.expiry).await?;
        Ok(Some(machine))
    }

    async fn list(&self, (key, value): (&str, &str), cursor: Option<&str>) -> Result<Page> {
        let page = |path| self.service.get(path).query(&[("limit", Some("100")), ("cursor", cursor)]);
        let list = |request| self.service.call::<Listing>("list sandboxes", Effect::Repeatable, request);
        let by_label = page("/sandboxes/search").query(&[("labels", json!({key: value}).to_string())]);
        let listing = match list(by_label).await {
            Err(fault) if matches!(fault.status, Some(404 | 501)) => list(page("/sandboxes")).await?,
            listing => listing?,
        };
        let listed = |record: Record| Listed {
            state: record.state(),
            handle: id_handle(&record.id),
            labels: record.labels.unwrap_or_default(),
        };
        Ok(Page { sandboxes: listing.sandboxes.into_iter().map(listed).collect(), next: listing.next_cursor })
    }

    async fn stop(&self, _: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        self.halt(recorded_id(handle)?).await?;
        Ok(handle.clone())
    }

    async fn destroy(&self, handle: &Handle) -> Result<()> {
        let reply = self.act("delete the sandbox", Method::DELETE, recorded_id(handle)?, "", None).await;
        reply.none_if(Fault::is_gone).map(drop)
    }
}
