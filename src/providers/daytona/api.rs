//! Daytona's v2 control plane: images, and the life of a sandbox.

use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::failure::{FailureKind, Result, bail};
use crate::http::{Effect, ErrorFormat, ErrorReply, Fault, Outcome, Service, Tolerate, base_url, segment};
use crate::ids::short_digest;
use crate::provider_api::{Context, SandboxState};
use crate::providers::cloud::{KeyLogin, Labels, credential, wait_until};
use crate::providers::common::announce;
use crate::text::visible;

pub const KEY: &str = "DAYTONA_API_KEY";
pub const KEY_SOURCE: &str = "https://app.daytona.com";
pub const ADDRESS: &str = "DAYTONA_V2_API_URL";
/// Where the SDK looks for a server of the older API, in its order.
const OLDER_ADDRESSES: [&str; 3] = ["DAYTONA_V0_API_URL", "DAYTONA_API_URL", "DAYTONA_SERVER_URL"];
const IMAGE_ADVICE: &str = "Set daytona_image to a public registry image, or to the id of one of yours.";
const LONGEST_IMPORT: Duration = Duration::from_secs(1800);
const LONGEST_TRANSITION: Duration = Duration::from_secs(600);
/// These end before we give up, and bound what we leave behind: Daytona's default for each is a day.
pub const CREATE_SECONDS: u64 = 540;
const QUEUE_SECONDS: u64 = 300;

pub static ERRORS: ErrorFormat = ErrorFormat {
    title: "Daytona",
    key_advice: "Check DAYTONA_API_KEY, or enter a new key with `hermes-sandbox setup`.",
    interpret,
};

fn interpret(refusal: &mut ErrorReply) {
    let hint =
        refusal.body["retry_after_seconds"].as_f64().and_then(|hint| Duration::try_from_secs_f64(hint).ok());
    refusal.retry_after = refusal.retry_after.or(hint);
    match refusal.code.as_str() {
        "LIMIT_EXCEEDED" => refusal.settle(FailureKind::Quota),
        "NOT_FOUND" | "SANDBOX_NOT_RUNNING" => refusal.settle(FailureKind::Gone),
        "PROJECT_BUDGET_EXCEEDED" | "INSUFFICIENT_BALANCE" | "ORG_SUSPENDED" => {
            refusal.advice = Some("Check the balance and the project's budget in Daytona's dashboard.");
        }
        "FORBIDDEN" => {
            refusal.advice = Some(
                "DAYTONA_API_KEY needs read:sandboxes, write:sandboxes, delete:sandboxes and write:images. \
                 `hermes-sandbox backends --check` says which it lacks.",
            );
        }
        // Each is a 403 to a key that is good.
        "FEATURE_NOT_ENABLED" | "ENTITLEMENT_REQUIRED" | "SANDBOX_ABUSE_HOLD" | "USER_SUSPENDED" => {
            refusal.settle(FailureKind::Other);
            refusal.advice = Some("Check the account in Daytona's dashboard, or ask Daytona's support.");
        }
        code if code.starts_with("IMAGE_") => refusal.advice = Some(IMAGE_ADVICE),
        "OVERLOADED" | "PLACEMENT_UNAVAILABLE" | "SANDBOX_WAKING" | "SANDBOX_TRANSITION_IN_PROGRESS" => {
            refusal.outcome = Outcome::Postponed;
        }
        _ if refusal.kind == FailureKind::Other && refusal.mentions("region") => {
            refusal.advice =
                Some("Check daytona_region, or else DAYTONA_TARGET, against `daytona region list`.");
        }
        _ if refusal.status == 400 && ["cores_max", "_max_mib"].iter().any(|size| refusal.mentions(size)) => {
            refusal.advice =
                Some("Change container_cpu, container_memory or container_disk to fit your plan.");
        }
        _ => {}
    }
}

pub fn login(settings: &Settings) -> Result<KeyLogin> {
    let key = credential(settings, KEY, KEY_SOURCE)?;
    // A self-hosted server's key must not be sent to the public cloud.
    let older = OLDER_ADDRESSES.into_iter().find_map(|name| Some((name, settings.variable(name)?)));
    if settings.variable(ADDRESS).is_none()
        && let Some((name, url)) = older
        && !url.starts_with("https://app.daytona.io/")
    {
        bail!(
            NeedsSetup,
            "{name} names a server of Daytona's older API, and this backend speaks v2. \
             Unset it, or set {ADDRESS}."
        );
    }
    Ok(KeyLogin { address: base_url(settings, ADDRESS, "https://api.daytona.com")?, key })
}

pub fn is_image_id(reference: &str) -> bool {
    reference.starts_with("img_")
}

#[derive(Deserialize)]
pub struct Record {
    pub id: String,
    pub status: String,
    pub toolbox_proxy_url: Option<String>,
    /// Only in the first reply to a create.
    pub access_token: Option<String>,
    pub labels: Option<Labels>,
    pub error: Option<String>,
    /// A start that waits for room leaves the status as it was.
    start_pending: Option<bool>,
    /// Why the last start came to nothing.
    last_error: Option<String>,
}

impl Record {
    pub fn state(&self) -> SandboxState {
        match self.status.as_str() {
            "running" => SandboxState::Running,
            "paused" | "stopped" if self.is_waking() => SandboxState::Pending,
            // One that has failed still has to be deleted, and may hold files.
            "pausing" | "paused" | "stopping" | "stopped" | "failed" | "lost" => SandboxState::Stopped,
            "deleting" | "deleted" => SandboxState::Gone,
            _ => SandboxState::Pending,
        }
    }

    pub fn found_no_room(&self) -> bool {
        self.last_error.as_deref() == Some("QUEUE_TIMEOUT")
            || self.error.as_deref() == Some("queue_timed_out")
    }

    fn is_waking(&self) -> bool {
        self.start_pending == Some(true)
    }

    fn is_settled(&self) -> bool {
        self.state() != SandboxState::Pending && !matches!(self.status.as_str(), "pausing" | "stopping")
    }
}

#[derive(Deserialize)]
pub struct Listing {
    pub sandboxes: Vec<Record>,
    pub next_cursor: Option<String>,
}

pub struct Api {
    pub service: Service,
    pub address: String,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let KeyLogin { address, key } = login(settings)?;
        Ok(Self { service: Service::new(settings, &ERRORS, &address)?.bearer(&key)?, address })
    }

    /// The id of the image for a registry reference, which is imported once and then found by its name.
    /// It serves in every region, and an import would refuse a region that is a group of others.
    pub async fn image(&self, context: &Context, reference: &str) -> Result<String> {
        if is_image_id(reference) {
            return Ok(reference.into());
        }
        let step = format!("import the image {}", visible(reference));
        let refuse = |said: &str| self.service.advise(FailureKind::Other, &step, said, IMAGE_ADVICE);
        let digest = short_digest(&[reference.as_bytes()]);
        let body = json!({"name": format!("hermes-sandbox-{digest}"), "source": {"type": "registry", "ref": reference}});
        let image: Value =
            match self.service.call(&step, Effect::Repeatable, self.service.post("/images", &body)).await {
                Err(fault) if fault.has_status(400) && !fault.code.starts_with("IMAGE_") => {
                    bail!("{} {IMAGE_ADVICE}", fault.failure);
                }
                reply => reply?,
            };
        let id = image["id"].as_str().ok_or_else(|| refuse("its reply names no image"))?;
        let path = format!("/images/{}", segment(id));
        if image["status"] != "ready" {
            announce(context, format!("Importing {} into Daytona", visible(reference)));
            let image = wait_until("Daytona to import the image", LONGEST_IMPORT, || async {
                let image: Value = self.service.look_up(&step, &path).await?;
                Ok(matches!(image["status"].as_str(), Some("ready" | "failed" | "error")).then_some(image))
            })
            .await?;
            if image["status"] != "ready" {
                // Otherwise the name would give this failure for ever.
                let removal = self.service.request(Method::DELETE, &path);
                let _ = self.service.fetch(&step, Effect::Repeatable, removal).await;
                return Err(refuse(image["error"].as_str().unwrap_or("the import failed")));
            }
        }
        Ok(id.into())
    }

    /// `path` follows the sandbox's own, and `step` completes "Could not …".
    pub async fn act(
        &self,
        step: &str,
        method: Method,
        id: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, Fault> {
        let request = self.service.request(method, &format!("/sandboxes/{}{path}", segment(id)));
        let request = body.iter().fold(request, |request, body| request.json(body));
        self.service.call(step, Effect::Repeatable, request).await
    }

    /// The sandbox once it has left every passing status. `None` if it is gone.
    pub async fn settled(&self, id: &str) -> Result<Option<Record>> {
        self.once(id, Record::is_settled).await
    }

    /// The sandbox once `is_ready` holds. `None` if it is gone.
    pub async fn once(&self, id: &str, is_ready: impl Fn(&Record) -> bool) -> Result<Option<Record>> {
        let path = format!("/sandboxes/{}", segment(id));
        wait_until("the sandbox on Daytona", LONGEST_TRANSITION, || async {
            let found =
                self.service.look_up::<Record>("look up the sandbox", &path).await.none_if(Fault::is_gone)?;
            let record = found.filter(|record| record.state() != SandboxState::Gone);
            Ok(record.as_ref().is_none_or(&is_ready).then_some(record))
        })
        .await
    }

    /// Asks for `verb` (`start`, `resume`), and waits until it has happened or come to nothing.
    pub async fn wake(&self, record: &Record, verb: &str) -> Result<Option<Record>> {
        let body = json!({"queue_timeout_seconds": QUEUE_SECONDS});
        let step = format!("{verb} the sandbox");
        let has_moved = |now: &Record| now.status != record.status;
        let woken = match self.act(&step, Method::POST, &record.id, &format!("/{verb}"), Some(body)).await {
            Ok(_) => {
                self.once(&record.id, |now| now.is_settled() && (has_moved(now) || now.last_error.is_some()))
                    .await
            }
            // It may be on its way already, by an attempt whose reply was lost.
            Err(fault) => match self.settled(&record.id).await {
                Ok(Some(now)) if !has_moved(&now) => return Err(fault.into()),
                now => now,
            },
        };
        if woken.is_err() {
            // Otherwise it would boot later, and be billed with nobody there.
            let _ = self.ask_to_stop(&record.id).await;
        }
        woken
    }

    /// Stops it, or cancels a start that is under way.
    pub async fn halt(&self, id: &str) -> Result<()> {
        let is_awake = |record: &Record| record.status == "running" || record.is_waking();
        let record = self.once(id, |now| now.is_settled() || now.is_waking()).await?;
        if !record.as_ref().is_some_and(is_awake) {
            return Ok(());
        }
        match self.ask_to_stop(id).await {
            Ok(_) => self.once(id, |now| now.is_settled() && !is_awake(now)).await.map(drop),
            // It may have stopped already, by an attempt whose reply was lost or by its own timeout.
            Err(fault) => match self.settled(id).await? {
                Some(now) if is_awake(&now) => Err(fault.into()),
                _ => Ok(()),
            },
        }
    }

    async fn ask_to_stop(&self, id: &str) -> Result<Value, Fault> {
        self.act("stop the sandbox", Method::POST, id, "/stop", None).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bad_key_is_blamed_on_the_key() {
        use FailureKind::{NeedsSetup, Other, Quota};
        for (status, code, kind, advice) in [
            (403, "FORBIDDEN", NeedsSetup, "write:images"),
            (403, "ENTITLEMENT_REQUIRED", Other, "support"),
            (402, "PROJECT_BUDGET_EXCEEDED", Quota, "budget"),
            (404, "IMAGE_NOT_FOUND", Other, "daytona_image"),
        ] {
            let body = json!({"code": code, "message": "no", "source": "DAYTONA_API"}).to_string();
            let mut refusal = ErrorReply::read(status, Default::default(), body.as_bytes());
            interpret(&mut refusal);
            assert_eq!(refusal.kind, kind, "{code}");
            assert!(refusal.advice.unwrap_or_default().contains(advice), "{code}");
        }
    }
}
