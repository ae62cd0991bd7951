//! A running sandbox at Daytona: it launches through its toolbox, and is renewed through the API.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use super::api::{Api, Record};
use super::toolbox::Toolbox;
use crate::failure::{FailureKind, Result};
use crate::provider_api::{Context, Handle};
use crate::provider_api::{Launch, Launcher, Process};
use crate::providers::cloud::{Machine, id_handle};

pub struct DaytonaMachine(Arc<Toolbox>);

impl DaytonaMachine {
    pub fn of(api: &Api, record: Option<Record>, token: Option<String>) -> Result<Arc<dyn Machine>> {
        let said = match record {
            Some(record) if record.status == "running" => {
                return Ok(Arc::new(Self(Arc::new(Toolbox::new(api, record, token)?))));
            }
            Some(Record { status, error, .. }) => {
                format!("its status is {status} ({})", error.as_deref().unwrap_or("no reason was given"))
            }
            None => "it was deleted while it started".into(),
        };
        let advice = "Check daytona_image, or remove the sandbox with `hermes-sandbox sandboxes rm`.";
        Err(api.service.advise(FailureKind::Other, "start the sandbox", &said, advice))
    }
}

#[async_trait]
impl Launcher for DaytonaMachine {
    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        self.0.launch(&context.settings, launch).await
    }
}

#[async_trait]
impl Machine for DaytonaMachine {
    fn handle(&self) -> Handle {
        id_handle(&self.0.sandbox)
    }

    async fn renew(&self, context: &Context, expiry: Duration) -> Result<()> {
        let (api, policy) = (Api::new(&context.settings)?, json!({"timeout_seconds": expiry.as_secs()}));
        api.act("renew the sandbox", Method::PATCH, &self.0.sandbox, "/lifecycle-policy", Some(policy))
            .await?;
        Ok(())
    }
}
