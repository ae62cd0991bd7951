//! What every cloud has in common, as one provider over a [`Vendor`]: labels, expiry and its renewal,
//! paged searches, diagnosis, prices and the allow list.

mod egress;
mod prices;
mod sandbox;
mod tail;
mod token;
mod vendor;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use egress::{Egress, refuse};
pub use prices::Usage;
use secrecy::SecretString;
pub use tail::{Message, Tail, follow};
pub use token::{claims, has_expired};
pub use vendor::{Account, Client, Creation, KeyLogin, Labels, Listed, Machine, Page, Sizing, Vendor};

use self::sandbox::CloudSandbox;
use super::common::{announce, container, flag};
use crate::config::{Field, FieldKind, Settings};
use crate::failure::{FailureKind, Result, bail, failure};
use crate::http::telling;
use crate::ids::SandboxId;
use crate::provider_api::{
    Abilities, Check, Context, Description, Found, Handle, Isolation, NetworkControl, Probe, Provider,
    Resumed, Sandbox, SandboxConfig, SandboxSpec, Shape,
};

pub const OWNER_LABEL: &str = "hermes-sandbox-owner";
pub const ID_LABEL: &str = "hermes-sandbox-id";
const EXPIRY_KEY: &str = "cloud_expiry_seconds";
const NETWORK_KEY: &str = "cloud_network";
const EXPIRY_SECONDS: std::ops::RangeInclusive<i64> = 3..=86_400;

/// What holds for every cloud. `fields` are the vendor's own, and its secrets are stripped from every run.
pub fn description(name: &str, title: &str, mut fields: Vec<Field>) -> Description {
    let secrets = fields.iter().filter(|field| field.kind == FieldKind::Secret);
    let strip_env_keys = secrets.map(|field| field.key.clone()).collect();
    let (least, most) = EXPIRY_SECONDS.into_inner();
    let expiry_help = "Seconds after which the vendor ends a sandbox that we have stopped renewing.";
    fields.extend([
        flag(NETWORK_KEY, "Network", "Whether commands can reach the internet.").default_to("true"),
        Field::new(EXPIRY_KEY, "Expiry", FieldKind::Seconds { least, most }, expiry_help)
            .default_to("600")
            .advanced(),
    ]);
    Description {
        warning: Some(format!("{title} bills for the time that a sandbox runs.")),
        isolation: Isolation::CloudSandbox,
        is_remote: true,
        strip_env_keys,
        abilities: Abilities { streaming: true, pty: true, project: false },
        network_control: NetworkControl::List,
        cost: "metered".into(),
        ..container(name, title, fields)
    }
}

/// Whether the settings leave the network as it is without them.
pub fn is_open(settings: &Settings) -> bool {
    egress::shape(settings).and_then(|shape| Egress::of(&shape, settings)).is_ok_and(|it| it == Egress::Open)
}

/// The secret in the variable `name`, which a person can get at `source`.
pub fn credential(settings: &Settings, name: &str, source: &str) -> Result<SecretString> {
    settings.secret(name).ok_or_else(|| {
        failure!(NeedsSetup, "{name} is not set. Get one at {source}, then run `hermes-sandbox setup`.")
    })
}

/// One entry of a stored handle.
pub fn recorded<'a>(handle: &'a Handle, key: &str) -> Result<&'a str> {
    handle
        .get(key)
        .map(String::as_str)
        .ok_or_else(|| failure!("The sandbox's record has no `{key}`. Run `hermes-sandbox sandboxes prune`."))
}

/// The handle of a sandbox that the vendor's id alone leads back to.
pub fn id_handle(id: &str) -> Handle {
    Handle::from([("id".into(), id.into())])
}

/// The id in an [`id_handle`].
pub fn recorded_id(handle: &Handle) -> Result<&str> {
    recorded(handle, "id")
}

/// Asks `poll` ever less often until it has an answer. `awaited` completes "Gave up waiting for …".
pub async fn wait_until<T, F>(awaited: &str, limit: Duration, mut poll: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let started = tokio::time::Instant::now();
    while started.elapsed() < limit {
        if let Some(answer) = poll().await? {
            return Ok(answer);
        }
        let pause = (started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2));
        tokio::time::sleep(pause).await;
    }
    let limit = crate::text::span(limit);
    Err(failure!(Unavailable, "Gave up waiting for {awaited} after {limit}. Try again later."))
}

pub struct Cloud {
    vendor: Box<dyn Vendor>,
    description: Arc<Description>,
}

impl Cloud {
    pub fn new(vendor: impl Vendor) -> Self {
        Self { description: Arc::new(vendor.describe()), vendor: Box::new(vendor) }
    }

    fn creation(context: &Context, spec: &SandboxSpec) -> Result<Creation> {
        let labels = [(OWNER_LABEL, context.places.owner.as_str()), (ID_LABEL, &spec.id)];
        Ok(Creation {
            spec: spec.clone(),
            name: format!("hermes-sandbox-{}", spec.id),
            labels: labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            expiry: expiry(&context.settings)?,
            egress: Egress::of(&spec.plan.shape, &context.settings)?,
        })
    }

    /// The part of a shape that the settings' network gives, if this vendor can enforce it.
    fn enforceable(&self, settings: &Settings) -> Result<Shape> {
        let shape = egress::shape(settings)?;
        self.vendor.check_egress(settings, &Egress::of(&shape, settings)?)?;
        Ok(shape)
    }

    /// The sandbox that a create made although its reply was lost.
    async fn adopt(&self, context: &Context, creation: &Creation) -> Option<Arc<dyn Machine>> {
        let found = self.find(context).await.ok()?.into_iter().find(|found| found.id == creation.spec.id)?;
        let client = self.vendor.client(context, Some(&found.handle)).ok()?;
        client.resume(context, creation, &found.handle).await.ok()?
    }

    fn price(&self, settings: &Settings) -> Result<String> {
        let Some(cost) = self.plan(settings, None)?.cost_per_hour else {
            return Ok("no known rate for this size".into());
        };
        Ok(format!("about ${cost:.3} an hour, by {}", prices::origin(settings, &self.description.name)?))
    }
}

fn expiry(settings: &Settings) -> Result<Duration> {
    let seconds = settings.integer(EXPIRY_KEY)?.filter(|seconds| EXPIRY_SECONDS.contains(seconds));
    seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())).ok_or_else(|| {
        let (least, most) = EXPIRY_SECONDS.into_inner();
        failure!(NeedsSetup, "Set {EXPIRY_KEY} to between {least} and {most}: every sandbox expires.")
    })
}

#[async_trait]
impl Provider for Cloud {
    fn describe(&self) -> Arc<Description> {
        self.description.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let account = self.vendor.account(settings);
        let account = account
            .and_then(|account| self.plan(settings, None).and(self.enforceable(settings)).and(Ok(account)));
        account.map_or_else(Probe::from, |account| Probe::ready(account.summary))
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let verified = async { self.vendor.client(context, None)?.verify(context).await }.await;
        vec![Check::new("Credential", verified), Check::new("Size and price", self.price(&context.settings))]
    }

    fn plan(&self, settings: &Settings, _project: Option<&Path>) -> Result<SandboxConfig> {
        expiry(settings)?;
        let Sizing { mut shape, usage } = self.vendor.sizing(settings)?;
        shape.extend(egress::shape(settings)?);
        let network = egress::has_network(&shape);
        Ok(SandboxConfig {
            // The price is shown before there is an account; without one, every call fails with the reason.
            endpoint: self.vendor.account(settings).map(|account| account.endpoint).unwrap_or_default(),
            shape,
            network,
            cost_per_hour: prices::hourly(settings, &self.description.name, &usage)?,
            ..SandboxConfig::default()
        })
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        self.vendor.account(&context.settings)?;
        self.enforceable(&context.settings)?;
        let creation = Self::creation(context, spec)?;
        announce(context, format!("Starting a sandbox on {}", self.description.title));
        let machine =
            match telling(&context.person, self.vendor.client(context, None)?.create(context, &creation))
                .await
            {
                Err(failure) if failure.kind == FailureKind::Unavailable => {
                    telling(&context.person, self.adopt(context, &creation)).await.ok_or(failure)?
                }
                created => created?,
            };
        Ok(CloudSandbox::on(machine, &creation, &Handle::new()))
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        let creation = Self::creation(context, spec)?;
        announce(context, format!("Waking the sandbox on {}", self.description.title));
        let client = self.vendor.client(context, Some(handle))?;
        let machine = telling(&context.person, client.resume(context, &creation, handle)).await?;
        Ok(machine.map(|machine| CloudSandbox::on(machine, &creation, handle)))
    }

    /// A new list reaches the vendor in [`Sandbox::refresh`], as not all take one while a sandbox sleeps.
    async fn adjust(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Result<Shape> {
        Ok(egress::adjusted(&spec.plan, self.enforceable(&context.settings)?))
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let owner = &context.places.owner;
        let (mut found, mut cursor, mut seen_cursors) = (Vec::new(), None, BTreeSet::new());
        loop {
            let page =
                self.vendor.client(context, None)?.list((OWNER_LABEL, owner), cursor.as_deref()).await?;
            let ours = page.sandboxes.into_iter().filter(|one| one.labels.get(OWNER_LABEL) == Some(owner));
            found.extend(ours.filter_map(|Listed { mut labels, state, handle }| {
                Some(Found { id: labels.remove(ID_LABEL)?.into(), state, handle, is_disposable: false })
            }));
            cursor = page.next.filter(|next| !next.is_empty());
            match &cursor {
                None => return Ok(found),
                Some(next) if seen_cursors.insert(next.clone()) => {}
                Some(_) => {
                    let title = &self.description.title;
                    bail!(Unavailable, "{title}'s list of sandboxes repeats a page. Try again later.");
                }
            }
        }
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        self.vendor.client(context, Some(handle))?.stop(spec, handle).await
    }

    async fn destroy(&self, context: &Context, _: &SandboxId, handle: &Handle) -> Result<()> {
        self.vendor.client(context, Some(handle))?.destroy(handle).await
    }
}
