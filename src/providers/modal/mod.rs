//! Modal's sandboxes, over the gRPC calls of its SDK, or through Nous's gateway as `modal_mode` says.

mod channel;
mod control;
mod grpc;
mod machine;
mod managed;
mod profile;
mod router;
mod settings;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::ExposeSecret;

use self::control::Control;
use self::machine::ModalMachine;
pub use self::managed::ManagedModal;
use self::profile::Profile;
use self::settings::ModalSettings;
use super::cloud::{self, Account, Creation, ENDS, Listed, Machine, Page, Sizing, Vendor};
use crate::config::{Field, FieldKind, Settings};
use crate::failure::Result;
use crate::ids::{SandboxId, short_digest};
use crate::provider_api::{Abilities, Context, Description, Handle, SandboxSpec, SandboxState};

pub struct Modal;

/// `auto` prefers the gateway, as Hermes does, unless the settings ask for what only Modal itself offers.
fn uses_gateway(settings: &Settings) -> Result<bool> {
    Ok(match settings.text("modal_mode")?.as_deref() {
        Some("direct") => false,
        Some("managed") => true,
        _ => ManagedModal::is_open_to(settings),
    })
}

#[async_trait]
impl Vendor for Modal {
    fn describe(&self) -> Description {
        use FieldKind::{Choice, Secret, Text};
        let modes = Choice(["auto", "direct", "managed"].map(String::from).into());
        let mode_help = "direct is your Modal account, managed your Nous subscription; auto prefers managed.";
        let mut fields = vec![
            Field::new(
                "MODAL_TOKEN_ID",
                "Token id",
                Secret,
                "From modal.com/settings; not needed with ~/.modal.toml.",
            ),
            Field::new("MODAL_TOKEN_SECRET", "Token secret", Secret, "Shown once, when the token is made."),
            Field::new("modal_gpu", "GPU", Text, "None if empty; or T4, L4, A100-80GB, H100:2 and the like."),
            Field::new("modal_mode", "Account", modes, mode_help).default_to("auto"),
            Field::new("MODAL_ACCESS_TOKEN", "Access token", Secret, "In place of an id and a secret.")
                .advanced(),
            Field::new("MODAL_ENVIRONMENT", "Environment", Text, "The workspace's default if empty.")
                .advanced(),
        ];
        fields.splice(2..2, ModalSettings::fields());
        let common = cloud::description("modal", "Modal", fields);
        Description {
            typical_latency_ms: Some(200.0),
            best_for: "bursts and GPUs".into(),
            setup_instructions: vec![
                "Make a token at modal.com/settings, and enter its id and secret.".into(),
                "Or run `modal token new`, which writes ~/.modal.toml.".into(),
            ],
            persistence: "snapshots".into(),
            abilities: Abilities { pty: true, ..common.abilities },
            ..common
        }
    }

    fn account(&self, settings: &Settings) -> Result<Account> {
        if uses_gateway(settings)? {
            return ManagedModal.account(settings);
        }
        let Profile { credentials, source, servers, environment, .. } = Profile::load(settings)?;
        // Offline, only the token's id tells workspaces apart. An access token changes too often to serve.
        let id = credentials.iter().find(|(header, _)| *header == profile::TOKEN_ID);
        let workspace = short_digest(&[id.map_or("", |(_, id)| id.expose_secret()).as_bytes()]);
        Ok(Account { endpoint: format!("{} {workspace} {environment}", servers.join(",")), summary: source })
    }

    fn sizing(&self, settings: &Settings) -> Result<Sizing> {
        if uses_gateway(settings)? {
            ManagedModal.sizing(settings)
        } else {
            Ok(ModalSettings::read(settings)?.sizing())
        }
    }

    async fn verify(&self, context: &Context) -> Result<String> {
        if uses_gateway(&context.settings)? {
            return ManagedModal.verify(context).await;
        }
        Ok(format!("accepted for the workspace {}", Control::new(context)?.workspace().await?))
    }

    async fn create(&self, context: &Context, creation: &Creation) -> Result<Arc<dyn Machine>> {
        if uses_gateway(&context.settings)? {
            return ManagedModal.create(context, creation).await;
        }
        ModalMachine::create(&Control::new(context)?, creation).await
    }

    async fn resume(
        &self,
        context: &Context,
        creation: &Creation,
        handle: &Handle,
    ) -> Result<Option<Arc<dyn Machine>>> {
        if ManagedModal::made(handle) {
            return ManagedModal.resume(context, creation, handle).await;
        }
        ModalMachine::resume(&Control::new(context)?, creation, handle).await
    }

    async fn list(&self, context: &Context, label: (&str, &str), cursor: Option<&str>) -> Result<Page> {
        if uses_gateway(&context.settings)? {
            return ManagedModal.list(context, label, cursor).await;
        }
        let tag = wire::Tag { name: label.0.into(), value: label.1.into() };
        let page = Control::new(context)?.list(tag, cursor.unwrap_or_default()).await?;
        let listed = |sandbox: wire::Listed| {
            let ends = sandbox.created_at as i64 + i64::from(sandbox.timeout_secs);
            wire::Outcome::if_final(sandbox.task.and_then(|task| task.result)).is_none().then(|| Listed {
                labels: sandbox.tags.into_iter().map(|tag| (tag.name, tag.value)).collect(),
                state: SandboxState::Running,
                handle: [(machine::SANDBOX.into(), sandbox.id), (ENDS.into(), ends.to_string())].into(),
            })
        };
        let sandboxes = page.entries.into_iter().filter_map(|entry| listed(entry.sandbox?)).collect();
        Ok(Page { sandboxes, next: Some(page.next_page_token) })
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        if ManagedModal::made(handle) {
            return ManagedModal.stop(context, spec, handle).await;
        }
        machine::stop(&Control::new(context)?, spec, handle).await
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        if ManagedModal::made(handle) {
            return ManagedModal.destroy(context, id, handle).await;
        }
        machine::destroy(&Control::new(context)?, handle).await
    }
}
