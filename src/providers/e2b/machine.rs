//! A running sandbox at E2B, and its renewal past the plan's longest unbroken run.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::{Mutex, RwLock};

use super::api::{Access, Api};
use super::envd::Envd;
use super::network;
use crate::failure::{FailureKind, Result, bail};
use crate::provider_api::{Context, Handle, Launch, Process};
use crate::providers::cloud::{Egress, Machine, id_handle};

pub struct E2bMachine {
    id: String,
    /// Written for as long as we have it paused, so that calls to envd wait instead of finding it gone.
    access: Arc<RwLock<Access>>,
    last_deadline: Mutex<Option<Timestamp>>,
}

impl E2bMachine {
    pub fn reached_by(access: Access) -> Arc<dyn Machine> {
        Arc::new(Self { id: access.id.clone(), access: Arc::new(access.into()), last_deadline: None.into() })
    }

    async fn lengthen(&self, api: &Api, expiry: Duration) -> Result<Access> {
        let access = api.connect(&self.id, expiry).await?;
        access.ok_or_else(|| api.0.failure(FailureKind::Gone, "renew the sandbox", "it no longer exists"))
    }
}

#[async_trait]
impl Machine for E2bMachine {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        Envd::new(context.settings.clone(), self.access.clone()).start(launch).await
    }

    fn handle(&self) -> Handle {
        id_handle(&self.id)
    }

    async fn set_egress(&self, context: &Context, egress: &Egress) -> Result<()> {
        // Held, so that a renewal does not pause it meanwhile.
        let access = self.access.read().await;
        Api::new(&context.settings)?.set_network(&self.id, &network::rules(egress)).await?;
        drop(access);
        let envd = Envd::new(context.settings.clone(), self.access.clone()).for_root();
        if !envd.start(network::write_hosts(egress)).await?.succeeds().await? {
            bail!(
                "Could not write the names of allow_hosts to /etc/hosts in the E2B sandbox. Try again, or set \
                 e2b_template to a template in which root can write that file."
            );
        }
        Ok(())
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
