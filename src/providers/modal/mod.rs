//! Modal's sandboxes, over the gRPC calls of its SDK, or through Nous's gateway as `modal_mode` says.

mod channel;
mod control;
mod grpc;
mod lifetime;
mod machine;
mod managed;
mod network;
mod profile;
mod router;
mod settings;
mod wire;

use secrecy::ExposeSecret;

use self::control::Control;
pub use self::managed::ManagedModal;
use self::profile::Profile;
use self::settings::ModalSettings;
use super::cloud::{self, Account, Client, Egress, Sizing, Vendor};
use super::common::{secret, text};
use crate::config::{Field, FieldKind, Settings};
use crate::failure::Result;
use crate::ids::short_digest;
use crate::provider_api::{Context, Description, Handle};

pub struct Modal;

/// `auto` prefers the gateway, as Hermes does, unless the settings ask for what only Modal itself offers.
fn uses_gateway(settings: &Settings) -> Result<bool> {
    Ok(match settings.text("modal_mode")?.as_deref() {
        Some("direct") => false,
        Some("managed") => true,
        _ => ManagedModal::is_open_to(settings),
    })
}

impl Vendor for Modal {
    fn describe(&self) -> Description {
        let modes = FieldKind::choice(&["auto", "direct", "managed"]);
        let mode_help = "direct is your Modal account, managed your Nous subscription; auto prefers managed.";
        let mut fields = vec![
            secret("MODAL_TOKEN_ID", "Token id", "From modal.com/settings; not needed with ~/.modal.toml."),
            secret("MODAL_TOKEN_SECRET", "Token secret", "Shown once, when the token is made."),
            text("modal_gpu", "GPU", "None if empty; or T4, L4, A100-80GB, H100:2 and the like."),
            Field::new("modal_mode", "Account", modes, mode_help).default_to("auto"),
            secret("MODAL_ACCESS_TOKEN", "Access token", "In place of an id and a secret.").advanced(),
            text("MODAL_ENVIRONMENT", "Environment", "The workspace's default if empty.").advanced(),
        ];
        fields.splice(2..2, ModalSettings::fields());
        Description {
            typical_latency_ms: Some(200.0),
            best_for: "bursts and GPUs".into(),
            setup_instructions: vec![
                "Make a token at modal.com/settings, and enter its id and secret.".into(),
                "Or run `modal token new`, which writes ~/.modal.toml.".into(),
            ],
            persistence: "snapshots".into(),
            ..cloud::description("modal", "Modal", fields)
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

    fn check_egress(&self, settings: &Settings, egress: &Egress) -> Result<()> {
        if uses_gateway(settings)? { ManagedModal.check_egress(settings, egress) } else { Ok(()) }
    }

    fn client(&self, context: &Context, handle: Option<&Handle>) -> Result<Box<dyn Client>> {
        let is_managed = handle
            .map_or_else(|| uses_gateway(&context.settings), |handle| Ok(ManagedModal::made(handle)))?;
        if is_managed { ManagedModal.client(context, handle) } else { Ok(Box::new(Control::new(context)?)) }
    }
}
