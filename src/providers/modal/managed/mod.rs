//! Modal's sandboxes through the gateway of Nous, which owns the Modal account and bills its subscribers.

mod gateway;
mod login;
mod machine;

use std::sync::Arc;

use async_trait::async_trait;

use self::gateway::Gateway;
use self::login::{Login, TOKEN_VARIABLE};
use self::machine::ManagedMachine;
use super::settings::ModalSettings;
use crate::config::{Field, FieldKind, Settings};
use crate::failure::{Failure, Result};
use crate::ids::{SandboxId, short_digest};
use crate::provider_api::{Abilities, Context, Description, Handle, SandboxSpec};
use crate::providers::cloud::{self, Account, Creation, Machine, NETWORK_KEY, Page, Sizing, Vendor};

pub struct ManagedModal;

impl ManagedModal {
    /// Whether this caller has a subscription, and asks for nothing that the gateway lacks.
    pub fn is_open_to(settings: &Settings) -> bool {
        Login::find(settings).is_some_and(|login| login.is_entitled()) && refuse_unsupported(settings).is_ok()
    }

    pub fn made(handle: &Handle) -> bool {
        handle.contains_key(machine::LOGICAL_KEY)
    }
}

fn refuse_unsupported(settings: &Settings) -> Result<()> {
    let wishes = [
        (settings.text("modal_gpu")?.is_some(), "offers no GPU. Unset modal_gpu"),
        (!settings.flag(NETWORK_KEY)?, "cannot block the network. Unset cloud_network"),
        (
            !settings.list("credential_files")?.is_empty(),
            "is not given your credential files. Unset credential_files",
        ),
    ];
    match wishes.into_iter().find(|(is_wished, _)| *is_wished) {
        Some((_, lack)) => Err(Failure::needs_setup(format!(
            "Managed Modal {lack}, or use the backend modal with modal_mode: direct."
        ))),
        None => Ok(()),
    }
}

#[async_trait]
impl Vendor for ManagedModal {
    fn describe(&self) -> Description {
        let help = "Leave it empty to use Hermes's Nous login.";
        let token = Field::new(TOKEN_VARIABLE, "Nous token", FieldKind::Secret, help);
        let common = cloud::description(
            "managed_modal",
            "Managed Modal",
            [&[token][..], &ModalSettings::fields()].concat(),
        );
        Description {
            typical_latency_ms: Some(200.0),
            best_for: "Nous subscribers who have no Modal account".into(),
            warning: Some(
                "Commands and files pass through Nous's gateway, and use your subscription.".into(),
            ),
            setup_instructions: vec!["Log in to Nous Portal with `hermes model`.".into()],
            abilities: Abilities { streaming: false, ..common.abilities },
            cost: "subscription".into(),
            persistence: "snapshots".into(),
            ..common
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        let (login, origin) = (Login::current(settings)?, login::origin(settings)?);
        let endpoint = format!("{origin} {}", short_digest(&[login.user().as_bytes()]));
        Ok(Account { endpoint, summary: format!("Nous token, through {origin}") })
    }

    fn sizing(&self, settings: &Settings) -> Result<Sizing> {
        refuse_unsupported(settings)?;
        Ok(Sizing { usage: Vec::new(), ..ModalSettings::read(settings)?.sizing() })
    }

    async fn verify(&self, context: &Context) -> Result<String> {
        Gateway::new(&context.settings)?.check_token().await?;
        Ok("the gateway did not reject the Nous token".into())
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        ManagedMachine::create(context, creation).await
    }

    async fn resume(
        &self,
        context: &Context,
        creation: &Creation,
        handle: &Handle,
    ) -> Result<Option<Arc<dyn Machine>>> {
        ManagedMachine::resume(context, creation, handle).await
    }

    /// The gateway has neither labels nor a list. A sandbox that we lose track of ends when it is idle.
    async fn list(&self, _context: &Context, _label: (&str, &str), _cursor: Option<&str>) -> Result<Page> {
        Ok(Page::default())
    }

    async fn stop(&self, context: &Context, _spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        machine::stop(context, handle).await
    }

    async fn destroy(&self, context: &Context, _id: &SandboxId, handle: &Handle) -> Result<()> {
        machine::destroy(context, handle).await
    }
}
