//! Vercel Sandbox, over its REST API. Vercel snapshots a persistent sandbox whenever it stops, for any
//! reason, and wakes it under the same name with a new session.

mod api;
mod command;
mod credentials;
mod machine;
mod network;
mod terminal;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use self::api::Api;
use self::credentials::Credentials;
use self::machine::{NAME, VercelMachine};
use super::cloud::{
    self, Account, Client, Creation, Egress, Listed, Machine, Page, Sizing, Vendor, recorded,
};
use super::common::{chosen_size, secret, text};
use crate::config::Settings;
use crate::failure::{FailureKind, Result, failure};
use crate::http::{Effect, Fault, Tolerate};
use crate::provider_api::{Context, Description, Handle, Resumed, SandboxSpec};
use crate::text::visible;

const MEMORY_MB_PER_VCPU: f64 = 2048.0;

pub struct Vercel;

impl Vendor for Vercel {
    fn describe(&self) -> Description {
        let fields = vec![
            secret("VERCEL_TOKEN", "Token", "From vercel.com/account/tokens."),
            text("VERCEL_TEAM_ID", "Team id", "In the team's settings: team_…"),
            text("VERCEL_PROJECT_ID", "Project id", "In the project's settings: prj_…"),
            secret("VERCEL_OIDC_TOKEN", "OIDC token", "In place of those three, from `vercel env pull`."),
            text("vercel_image", "Image", "An image in Vercel's registry.")
                .default_to("vercel/sandbox/universal:latest"),
            text("vercel_runtime", "Runtime", "An older name for an image, such as node24.").advanced(),
            text("VERCEL_REGION", "Region", "Vercel's default if empty.").advanced(),
        ];
        Description {
            aliases: vec!["vercel".into()],
            typical_latency_ms: Some(200.0),
            best_for: "web projects that already live on Vercel".into(),
            setup_instructions: vec![
                "Make a token at vercel.com/account/tokens, and enter it with your team and project ids."
                    .into(),
                "Or run `vercel link && vercel env pull`, and enter the VERCEL_OIDC_TOKEN that it writes."
                    .into(),
            ],
            persistence: "snapshots".into(),
            ..cloud::description("vercel_sandbox", "Vercel Sandbox", fields)
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        let Credentials { is_oidc, team, project, .. } = Credentials::read(settings)?;
        let summary =
            format!("{}token set, project {}", if is_oidc { "OIDC " } else { "" }, visible(&project));
        Ok(Account { endpoint: format!("{} {team} {project}", api::origin(settings)?), summary })
    }

    fn sizing(&self, settings: &Settings) -> Result<Sizing> {
        let vcpus = f64::from(vcpus(settings)?);
        Ok(Sizing {
            shape: [("vercel_image".into(), image(settings)?), ("container_cpu".into(), vcpus.to_string())]
                .into(),
            usage: vec![("vcpu".into(), vcpus), ("memory_gib".into(), vcpus * MEMORY_MB_PER_VCPU / 1024.0)],
        })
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
        if self.page(&[("limit", Some("1"))]).await.none_if(Fault::is_not_found)?.is_none() {
            let said = "there is none with that id";
            return Err(self.service.failure(FailureKind::NeedsSetup, "find the project", said));
        }
        Ok(format!("accepted for the project {}", visible(&self.project)))
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        let settings = &context.settings;
        let mut body = json!({
            "projectId": self.project,
            "name": creation.name,
            "image": image(settings)?,
            "resources": {"vcpus": vcpus(settings)?},
            "timeout": creation.expiry.as_secs() * 1000,
            "persistent": creation.spec.persistent,
            "networkPolicy": network::policy(&creation.egress),
            "tags": creation.labels,
        });
        if creation.spec.persistent {
            // Files stay until they are removed, where the default would drop them after 30 days.
            body["snapshotExpiration"] = 0.into();
            body["keepLastSnapshots"] = json!({"count": 1, "deleteEvicted": true});
        }
        if let Some(region) = settings.variable("VERCEL_REGION") {
            body["region"] = region.into();
        }
        let request = self.request(Method::POST, "/v3/sandboxes").json(&body);
        let boot = match self.boot("create a sandbox", Effect::Keyed, request).await {
            // Its name serves as the key: that may be taken by an attempt that acted and then failed.
            Err(fault) if matches!(fault.status, Some(400 | 409)) => {
                self.look_up(&creation.name, false).await.ok().flatten().ok_or(fault)?
            }
            boot => boot?,
        };
        let machine = VercelMachine::over(context, self, creation, boot).await;
        if machine.is_err() {
            // Should this fail too, the expiry stops it.
            let _ = self.delete(&creation.name).await;
        }
        machine
    }

    async fn resume(&self, context: &Context, creation: &Creation, handle: &Handle) -> Resumed<dyn Machine> {
        let name = recorded(handle, NAME)?;
        let boot = match self.settled(name).await? {
            Some(boot) if boot.status() == "running" => Some(boot),
            Some(boot) if boot.sandbox.persistent.unwrap_or(creation.spec.persistent) => {
                if boot.status() != "stopped" {
                    let status = visible(boot.status());
                    context.person.notice(format!(
                        "The Vercel sandbox had {status}. It wakes from its last snapshot, so any later \
                         changes to its files are lost."
                    ));
                }
                self.look_up(name, true).await?
            }
            _ => None,
        };
        let Some(boot) = boot else { return Ok(None) };
        VercelMachine::over(context, self, creation, boot).await.map(Some)
    }

    async fn list(&self, (key, value): (&str, &str), cursor: Option<&str>) -> Result<Page> {
        let tag = format!("{key}:{value}");
        let listing = self.page(&[("tags", Some(&tag)), ("limit", Some("50")), ("cursor", cursor)]).await?;
        let listed = listing.sandboxes.into_iter().map(|sandbox| Listed {
            state: api::state_of(sandbox.status.as_deref().unwrap_or_default()),
            labels: sandbox.tags.unwrap_or_default(),
            handle: [(NAME.into(), sandbox.name)].into(),
        });
        Ok(Page { sandboxes: listed.collect(), next: listing.pagination["next"].as_str().map(String::from) })
    }

    async fn stop(&self, _: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        let boot = self.look_up(recorded(handle, NAME)?, false).await?;
        if let Some(boot) = boot.filter(|boot| matches!(boot.status(), "running" | "pending")) {
            let request = self.on_session(Method::POST, boot.session_id(), "stop").json(&json!({}));
            let reply =
                self.service.call::<IgnoredAny>("stop the sandbox", Effect::Repeatable, request).await;
            reply.none_if(|fault| fault.is_not_found() || fault.is_gone())?;
        }
        Ok(handle.clone())
    }

    async fn destroy(&self, handle: &Handle) -> Result<()> {
        self.delete(recorded(handle, NAME)?).await
    }
}

fn image(settings: &Settings) -> Result<String> {
    let image = settings.text("vercel_image")?.unwrap_or_default();
    let runtime = settings.text("vercel_runtime")?.filter(|_| !settings.is_set("vercel_image"));
    let Some(runtime) = runtime else { return Ok(image) };
    let version = runtime.strip_prefix("node").filter(|version| version.parse::<u8>().is_ok());
    version.map(|version| format!("vercel/sandbox/node:{version}")).ok_or_else(|| {
        failure!(NeedsSetup, "Vercel has replaced runtimes with images, and none matches vercel_runtime: {}. Set vercel_image, \
             for example to vercel/sandbox/python:3.14.",
            visible(&runtime))
    })
}

/// Memory comes with the vCPUs, so asking for more of it adds vCPUs. Vercel takes 1 or an even count.
fn vcpus(settings: &Settings) -> Result<u32> {
    let memory_mb = chosen_size(settings, "container_memory")?;
    let for_memory = memory_mb.unwrap_or_default() as f64 / MEMORY_MB_PER_VCPU;
    let needed = settings.number("container_cpu")?.unwrap_or_default().max(for_memory);
    Ok(if needed <= 1.0 { 1 } else { u32::from((needed / 2.0).ceil() as u16) * 2 })
}
