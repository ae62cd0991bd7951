//! Modal's control plane: apps, images, and the life of a sandbox. As in the SDK, a sandbox with a GPU is
//! of the first generation and any other of the second, and its id tells which calls it takes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use secrecy::SecretString;
use tokio::sync::OnceCell;

use super::channel;
use super::grpc::{ERRORS, Method, Stub, Wire, if_found};
use super::profile::Profile;
use super::wire::{self, Outcome, RouterAccess, Text};
use crate::failure::{FailureKind, Result, failure};
use crate::http::{Effect, Fault, retry};
use crate::ids::random_uuid;
use crate::provider_api::Context;
use crate::providers::cloud::wait_until;
use crate::providers::common::announce;
use crate::text::visible;

const APP: &str = "hermes-sandbox";
/// Modal admits clients by type and version, so we name the SDK whose calls we make.
/// A client of that type must name a Python too.
const CLIENT: [(&str, &str); 3] =
    [("x-modal-client-type", "1"), ("x-modal-client-version", "1.7.1"), ("x-modal-python-version", "3.12.1")];
/// As long as the SDK waits for a machine.
const SCHEDULING_LIMIT: Duration = Duration::from_secs(21 * 60);
const BUILD_LIMIT: Duration = Duration::from_secs(3600);

pub struct Control {
    pub context: Context,
    pub profile: Profile,
    servers: Vec<Stub>,
    /// Counts up when a server cannot be reached.
    failovers: AtomicUsize,
    auth_token: OnceCell<SecretString>,
}

impl Control {
    pub fn new(context: &Context) -> Result<Self> {
        let profile = Profile::load(&context.settings)?;
        let stub = |url: &String| {
            let mut stub =
                Stub::new(channel::open(&context.settings, &profile, url)?, "modal.client.ModalClient");
            let url = reqwest::Url::parse(url).ok();
            let host = ("x-modal-host", url.as_ref().and_then(|url| url.host_str()).unwrap_or_default());
            for (name, value) in CLIENT.into_iter().chain([host]) {
                stub = stub.with(name, value)?;
            }
            let mut credentials = profile.credentials.iter();
            credentials.try_fold(stub, |stub, (name, secret)| stub.with_secret(name, "", secret))
        };
        let servers = profile.servers.iter().map(stub).collect::<Result<_>>()?;
        let (failovers, auth_token) = Default::default();
        Ok(Self { context: context.clone(), profile, servers, failovers, auth_token })
    }

    /// The app that all our sandboxes belong to.
    pub async fn app(&self, may_create: bool) -> Result<String, Fault> {
        let (name, environment) = (APP.into(), self.profile.environment.clone());
        let creation = if may_create { wire::CREATE_IF_MISSING } else { 0 };
        let method = Method::new("AppGetOrCreate", "look up our app");
        Ok(self.ask::<Text>(method, wire::AppRequest { name, environment, creation }).await?.text)
    }

    pub async fn has_image(&self, id: &str) -> Result<bool> {
        let method = Method::new("ImageFromId", "look up an image");
        Ok(if_found(self.ask::<()>(method, Text::from(id)).await)?.is_some())
    }

    pub async fn delete_image(&self, id: &str) -> Result<()> {
        if_found(self.ask::<()>(Method::new("ImageDelete", "delete a snapshot"), Text::from(id)).await)
            .map(drop)
    }

    /// The id of an image of Modal's own, or of a registry's once Modal has pulled it.
    pub async fn image(&self, app_id: &str, name: &str) -> Result<String> {
        let unusable = |said: &str| {
            let advice = "Set modal_image to a public image for linux/amd64, or to the id of one of Modal's.";
            ERRORS.advise(FailureKind::Other, &format!("use the image {}", visible(name)), said, advice, &[])
        };
        if is_image_id(name) {
            let exists = self.has_image(name).await?;
            return if exists { Ok(name.into()) } else { Err(unusable("it does not exist")) };
        }
        let request = wire::ImageRequest {
            image: Some(wire::Image { dockerfile_commands: vec![format!("FROM {name}")] }),
            app_id: app_id.into(),
            namespace: wire::WORKSPACE_NAMESPACE,
            builder_version: self.builder_version().await?,
        };
        let reply: wire::ImageReply =
            self.ask(Method::new("ImageGetOrCreate", "pull the image"), request).await?;
        let outcome = match Outcome::if_final(reply.result) {
            Some(outcome) => outcome,
            None => self.await_build(&reply.image_id, name).await?,
        };
        if outcome.is_success() {
            Ok(reply.image_id)
        } else {
            Err(unusable(&format!("its build {}", outcome.cause())))
        }
    }

    async fn builder_version(&self) -> Result<String> {
        if let Some(version) = &self.profile.builder_version {
            return Ok(version.clone());
        }
        let method = Method::new("EnvironmentGetOrCreate", "look up the environment");
        let reply: wire::Environment = self.ask(method, Text::from(&*self.profile.environment)).await?;
        Ok(reply.metadata.and_then(|metadata| metadata.settings).unwrap_or_default().text)
    }

    async fn await_build(&self, image_id: &str, name: &str) -> Result<Outcome> {
        let method = Method::new("ImageJoinStreaming", "pull the image");
        let step = format!("Pulling {} at Modal", visible(name));
        announce(&self.context, step.clone());
        let last_entry = tokio::sync::Mutex::new(String::new());
        // Modal closes the stream after the timeout, whether or not the build is over.
        let follow = || async {
            let mut last_entry = last_entry.lock().await;
            let after_entry = last_entry.clone();
            let request = wire::BuildRequest { image_id: image_id.into(), timeout: 55.0, after_entry };
            let server = self.server()?;
            let mut stream = server.stream::<wire::BuildProgress>(method, request).await?;
            while let Some(progress) =
                stream.message().await.map_err(|status| server.fault(method, &status))?
            {
                if let Some(outcome) = Outcome::if_final(progress.result) {
                    return Ok(Some(outcome));
                }
                if let Some(line) = progress.logs.last().and_then(|log| log.text.trim().lines().last()) {
                    announce(&self.context, format!("{step}: {}", visible(line)));
                }
                if !progress.entry_id.is_empty() {
                    *last_entry = progress.entry_id;
                }
            }
            Ok(None)
        };
        wait_until("Modal to pull the image", BUILD_LIMIT, || async {
            Ok(retry(Effect::Repeatable, follow).await?)
        })
        .await
    }

    pub async fn create_sandbox(&self, request: wire::CreateRequest, has_gpu: bool) -> Result<wire::Created> {
        let is_v2 = self.profile.prefers_v2 && !has_gpu;
        let method = Method::new(if is_v2 { "SandboxCreateV2" } else { "SandboxCreate" }, "create a sandbox");
        let token = if is_v2 { Some(self.auth_token().await?) } else { None };
        Ok(self.call(method, Effect::Keyed, token, request).await?)
    }

    /// Waits for a machine to take the sandbox.
    pub async fn task_id(&self, id: &str) -> Result<String> {
        wait_until("Modal to find a machine for the sandbox", SCHEDULING_LIMIT, || async {
            let names = ["SandboxGetTaskId", "SandboxGetTaskIdV2"];
            let task: wire::Task = self.ask_about(id, names, "wait for the sandbox", Text::from(id)).await?;
            if !task.task_id.is_empty() {
                return Ok(Some(task.task_id));
            }
            let Some(outcome) = task.result else { return Ok(None) };
            let said = format!("it {}", outcome.cause());
            Err(ERRORS.failure(FailureKind::Other, "start a sandbox", &said, &[]))
        })
        .await
    }

    pub async fn router_access(&self, id: &str, task_id: &str) -> Result<RouterAccess> {
        let names = ["TaskGetCommandRouterAccess", "SandboxGetCommandRouterAccess"];
        let subject = Text::from(if is_v1(id) { task_id } else { id });
        Ok(self.ask_about(id, names, "reach the sandbox", subject).await?)
    }

    /// Completes "It …", or is `None` while the sandbox lives.
    pub async fn cause_of_end(&self, id: &str) -> Result<Option<String>> {
        let names = ["SandboxWait", "SandboxWaitV2"];
        let reply = self.ask_about(id, names, "look up the sandbox", Text::from(id)).await;
        Ok(match if_found::<wire::Waited>(reply)? {
            Some(waited) => Outcome::if_final(waited.result).map(|outcome| outcome.cause()),
            None => Some("has expired".into()),
        })
    }

    pub async fn set_policy(&self, id: &str, policy: wire::OutboundPolicy) -> Result<()> {
        let names = ["SandboxSetOutboundPolicy", "SandboxSetOutboundPolicyV2"];
        let request = wire::PolicyRequest { sandbox_id: id.into(), policy: Some(policy) };
        let step = "set the sandbox's outbound policy";
        let Err(fault) = self.ask_about::<()>(id, names, step, request).await else { return Ok(()) };
        match self.cause_of_end(id).await {
            Ok(Some(cause)) => Err(ERRORS.failure(FailureKind::Gone, step, &format!("it {cause}"), &[])),
            _ => Err(fault.into()),
        }
    }

    pub async fn terminate(&self, id: &str) -> Result<()> {
        let names = ["SandboxTerminate", "SandboxTerminateV2"];
        if_found::<()>(self.ask_about(id, names, "end the sandbox", Text::from(id)).await).map(drop)
    }

    /// Running sandboxes of both generations.
    pub async fn page(&self, tag: wire::Tag, page_token: &str) -> Result<wire::Page> {
        let Some(app_id) = if_found(self.app(false).await)? else { return Ok(wire::Page::default()) };
        let request = wire::ListRequest { app_id, tags: vec![tag], page_token: page_token.into() };
        let token = Some(self.auth_token().await?);
        let method = Method::new("SandboxListPage", "list sandboxes");
        Ok(self.call(method, Effect::Repeatable, token, request).await?)
    }

    async fn auth_token(&self) -> Result<&SecretString, Fault> {
        let fetch = || async {
            Ok(self.ask::<Text>(Method::new("AuthTokenGet", "check the token"), ()).await?.text.into())
        };
        self.auth_token.get_or_try_init(fetch).await
    }

    /// Makes the call of the sandbox's generation.
    async fn ask_about<R: Wire>(
        &self,
        id: &str,
        [v1, v2]: [&'static str; 2],
        step: &'static str,
        body: impl Wire,
    ) -> Result<R, Fault> {
        let (name, token) = if is_v1(id) { (v1, None) } else { (v2, Some(self.auth_token().await?)) };
        self.call(Method::new(name, step), Effect::Repeatable, token, body).await
    }

    pub async fn ask<R: Wire>(&self, method: Method, body: impl Wire) -> Result<R, Fault> {
        self.call(method, Effect::Repeatable, None, body).await
    }

    async fn call<R: Wire>(
        &self,
        method: Method,
        effect: Effect,
        auth_token: Option<&SecretString>,
        body: impl Wire,
    ) -> Result<R, Fault> {
        let (key, attempts) = (random_uuid(), AtomicUsize::new(0));
        let attempt = || async {
            let mut stub = (self.server()?.clone().with("x-idempotency-key", &key)?)
                .with("x-retry-attempt", &attempts.fetch_add(1, Relaxed).to_string())?
                .with("x-modal-timestamp", &jiff::Timestamp::now().as_second().to_string())?;
            if let Some(token) = auth_token {
                stub = stub.with_secret("x-modal-auth-token", "", token)?;
            }
            let reply = stub.unary(&self.context, method, body.clone()).await;
            if reply.as_ref().is_err_and(|fault| fault.status.is_none()) {
                self.failovers.fetch_add(1, Relaxed);
            }
            reply
        };
        retry(effect, attempt).await
    }

    fn server(&self) -> Result<&Stub> {
        let server = self.servers.iter().cycle().nth(self.failovers.load(Relaxed));
        server.ok_or_else(|| failure!(NeedsSetup, "MODAL_SERVER_URL names no server. Unset it."))
    }
}

fn is_v1(sandbox_id: &str) -> bool {
    sandbox_id.strip_prefix("sb-").is_some_and(|rest| rest.len() == 22 && is_alphanumeric(rest))
}

fn is_image_id(name: &str) -> bool {
    name.strip_prefix("im-").is_some_and(is_alphanumeric)
}

fn is_alphanumeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
