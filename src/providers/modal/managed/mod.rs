//! Modal's sandboxes through the gateway of Nous, which owns the Modal account and bills its subscribers.

mod gateway;
mod login;
mod machine;

use self::login::{Login, TOKEN_VARIABLE};
use super::settings::ModalSettings;
use crate::config::Settings;
use crate::failure::{Failure, Result, failure};
use crate::ids::short_digest;
use crate::provider_api::{Abilities, Context, Description, Handle, NetworkControl};
use crate::providers::cloud::{self, Account, Client, Egress, Sizing, Vendor};
use crate::providers::common::secret;

pub struct ManagedModal;

impl ManagedModal {
    /// Whether this caller has a subscription, and asks for nothing that the gateway lacks.
    pub fn is_open_to(settings: &Settings) -> bool {
        Login::find(settings).is_some_and(|login| login.is_entitled())
            && cloud::is_open(settings)
            && refuse_unsupported(settings).is_ok()
    }

    pub fn made(handle: &Handle) -> bool {
        handle.contains_key(machine::LOGICAL_KEY)
    }
}

fn refuse_unsupported(settings: &Settings) -> Result<()> {
    let requests = [
        (settings.text("modal_gpu")?.is_some(), "offers no GPU. Unset modal_gpu"),
        (
            !settings.list("credential_files")?.is_empty(),
            "is not given your credential files. Unset credential_files",
        ),
    ];
    match requests.into_iter().find(|(is_requested, _)| *is_requested) {
        Some((_, lack)) => Err(lacking(lack)),
        None => Ok(()),
    }
}

fn lacking(lack: &str) -> Failure {
    failure!(NeedsSetup, "Managed Modal {lack}, or use the backend modal with modal_mode: direct.")
}

fn refuse_egress(egress: &Egress) -> Result<()> {
    match egress {
        Egress::Open => Ok(()),
        _ => Err(lacking("cannot block the network. Unset cloud_network and set network to open")),
    }
}

impl Vendor for ManagedModal {
    fn describe(&self) -> Description {
        let help = "Leave it empty to use Hermes's Nous login.";
        let token = secret(TOKEN_VARIABLE, "Nous token", help);
        let fields = [&[token][..], &ModalSettings::fields()].concat();
        Description {
            typical_latency_ms: Some(200.0),
            best_for: "Nous subscribers who have no Modal account".into(),
            warning: Some(
                "Commands and files pass through Nous's gateway, and use your subscription.".into(),
            ),
            setup_instructions: vec!["Log in to Nous Portal with `hermes model`.".into()],
            abilities: Abilities::default(),
            network_control: NetworkControl::None,
            cost: "subscription".into(),
            persistence: "snapshots".into(),
            ..cloud::description("managed_modal", "Managed Modal", fields)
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

    fn check_egress(&self, _: &Settings, egress: &Egress) -> Result<()> {
        refuse_egress(egress)
    }

    fn client(&self, context: &Context, _: Option<&Handle>) -> Result<Box<dyn Client>> {
        Ok(Box::new(machine::ManagedClient(context.clone())))
    }
}
