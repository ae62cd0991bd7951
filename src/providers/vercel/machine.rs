//! One boot of a sandbox at Vercel, and its renewal up to the plan's longest.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Api, Boot};
use super::{command, network, terminal};
use crate::failure::{FailureKind, Result};
use crate::http::{Effect, Tolerate};
use crate::provider_api::{Context, Handle, Launch, Process};
use crate::providers::cloud::{Creation, Egress, Machine};
use crate::text::span;

/// The one key of a handle.
pub const NAME: &str = "name";

pub struct VercelMachine {
    name: String,
    session: String,
    cwd: String,
    is_persistent: bool,
}

impl VercelMachine {
    pub async fn over(
        context: &Context,
        api: &Api,
        creation: &Creation,
        boot: Boot,
    ) -> Result<Arc<dyn Machine>> {
        let name = boot.sandbox.name.clone();
        let boot = if boot.is_changing() { api.settled(&name).await? } else { Some(boot) };
        let Some(boot) = boot.filter(|boot| boot.status() == "running") else {
            let said = "it stopped as it booted";
            return Err(api.service.failure(FailureKind::Other, "start a sandbox", said));
        };
        let (session, cwd) = (boot.session_id().into(), boot.cwd().into());
        let machine = Self { name, session, cwd, is_persistent: creation.spec.persistent };
        // A boot of a moment ago has its full time.
        if boot.remaining() < creation.expiry.mul_f64(0.9) {
            machine.extend(context, api, &boot, creation.expiry).await?;
        }
        Ok(Arc::new(machine))
    }

    /// Vercel adds to the time that is left, so only the shortfall is asked for.
    async fn extend(&self, context: &Context, api: &Api, boot: &Boot, expiry: Duration) -> Result<()> {
        let shortfall = expiry.saturating_sub(boot.remaining());
        if shortfall.is_zero() {
            return Ok(());
        }
        let body = json!({"duration": shortfall.as_secs_f64().ceil() as u64 * 1000});
        let request = api.on_session(Method::POST, &self.session, "extend-timeout").json(&body);
        let reply = api.service.call::<IgnoredAny>("renew the sandbox", Effect::Once, request).await;
        if reply.none_if(|fault| matches!(fault.status, Some(400 | 402)))?.is_none() {
            let files = if self.is_persistent { "Its files are kept" } else { "Its files go with it" };
            context.person.notice(format!(
                "This sandbox has reached the longest life that your Vercel plan allows, and stops in {} \
                 with any command that is running. {files}.",
                span(boot.remaining().max(Duration::from_secs(1)))
            ));
        }
        Ok(())
    }
}

#[async_trait]
impl Machine for VercelMachine {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        match launch.terminal {
            Some(size) => terminal::launch(&context.settings, &self.session, &self.cwd, launch, size).await,
            None => command::launch(Api::new(&context.settings)?, &self.session, launch).await,
        }
    }

    fn handle(&self) -> Handle {
        [(NAME.into(), self.name.clone())].into()
    }

    async fn set_egress(&self, context: &Context, egress: &Egress) -> Result<()> {
        Api::new(&context.settings)?
            .set_network_policy(&self.name, &self.session, &network::policy(egress))
            .await
    }

    async fn renew(&self, context: &Context, expiry: Duration) -> Result<()> {
        let api = Api::new(&context.settings)?;
        match api.look_up(&self.name, false).await? {
            Some(boot) if boot.status() == "running" && boot.session_id() == self.session => {
                self.extend(context, &api, &boot, expiry).await
            }
            _ => Err(api.service.failure(FailureKind::Gone, "renew the sandbox", "it has stopped")),
        }
    }
}
