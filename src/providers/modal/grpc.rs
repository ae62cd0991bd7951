//! Calls to one of Modal's gRPC services, with its statuses read as faults for the shared retry policy.

use std::error::Error;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode;
use prost::Message;
use secrecy::{ExposeSecret, SecretString};
use tonic::client::Grpc;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::wire::{RetryPolicy, StatusDetails};
use crate::failure::{FailureKind, OrFail, Result};
use crate::http::{ErrorFormat, Fault, Outcome, Tolerate};
use crate::provider_api::Context;
use crate::text::visible;

pub static ERRORS: ErrorFormat = ErrorFormat {
    title: "Modal",
    key_advice: "Check MODAL_TOKEN_ID and MODAL_TOKEN_SECRET with `hermes-sandbox setup`, or run `modal token new`.",
    interpret: |_| {},
};
const LONGEST_MESSAGE: usize = 64 << 20;

/// A request or a reply.
pub trait Wire: Message + Default + Clone + 'static {}

impl<T: Message + Default + Clone + 'static> Wire for T {}

#[derive(Clone, Copy)]
pub struct Method {
    pub name: &'static str,
    /// Completes "Could not …".
    pub step: &'static str,
    /// `None` for a call that waits on the command.
    pub time_limit: Option<Duration>,
}

impl Method {
    pub const fn new(name: &'static str, step: &'static str) -> Self {
        Self { name, step, time_limit: Some(Duration::from_secs(120)) }
    }
}

/// One service at one address, and what each call to it carries.
#[derive(Clone)]
pub struct Stub {
    channel: Channel,
    service: &'static str,
    metadata: MetadataMap,
    secrets: Vec<SecretString>,
}

impl Stub {
    pub fn new(channel: Channel, service: &'static str) -> Self {
        Self { channel, service, metadata: MetadataMap::new(), secrets: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Result<Self> {
        let mut value = MetadataValue::try_from(value).map_err(|_| ERRORS.unsendable())?;
        value.set_sensitive(true);
        self.metadata.insert(name, value);
        Ok(self)
    }

    pub fn with_secret(mut self, name: &'static str, prefix: &str, secret: &SecretString) -> Result<Self> {
        self.secrets.push(secret.clone());
        self.with(name, &format!("{prefix}{}", secret.expose_secret()))
    }

    /// One attempt. The service's warnings go to the person.
    pub async fn unary<R: Wire>(
        &self,
        context: &Context,
        method: Method,
        body: impl Wire,
    ) -> Result<R, Fault> {
        let (mut client, path, request) = self.prepare(method, body)?;
        let call = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.unary(request, path, ProstCodec::default()).await
        };
        let reply = tokio::time::timeout(method.time_limit.unwrap_or(Duration::MAX), call).await;
        let reply = reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply in time")));
        let reply = reply.map_err(|status| self.fault(method, &status))?;
        for warning in reply.metadata().get_all("x-modal-warning") {
            warn(context, percent_decode(warning.as_encoded_bytes()).decode_utf8_lossy().into());
        }
        Ok(reply.into_inner())
    }

    /// One attempt to open a stream.
    pub async fn stream<R: Wire>(&self, method: Method, body: impl Wire) -> Result<Streaming<R>, Fault> {
        let (mut client, path, request) = self.prepare(method, body)?;
        let call = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.server_streaming(request, path, ProstCodec::default()).await
        };
        call.await.map(tonic::Response::into_inner).map_err(|status| self.fault(method, &status))
    }

    fn prepare<B>(
        &self,
        method: Method,
        body: B,
    ) -> Result<(Grpc<Channel>, http::uri::PathAndQuery, Request<B>)> {
        let client = Grpc::new(self.channel.clone()).max_decoding_message_size(LONGEST_MESSAGE);
        let path = format!("/{}/{}", self.service, method.name).parse().or_fail(method.step)?;
        Ok((client, path, Request::from_parts(self.metadata.clone(), Default::default(), body)))
    }

    pub fn fault(&self, method: Method, status: &Status) -> Fault {
        let causes = || std::iter::successors(status.source(), |&error| error.source());
        if let Some(cause) = causes().last() {
            let never_connected = causes().any(|error| error.is::<tonic::ConnectError>());
            let outcome = if never_connected { Outcome::Unsent } else { Outcome::Unknown };
            let said = format!("the connection failed ({cause})");
            return Fault::new(outcome, ERRORS.unreachable(method.step, &said, &self.secrets));
        }
        let retry_after = requested_pause(status.details());
        let (kind, outcome) = match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => (FailureKind::NeedsSetup, Outcome::Final),
            _ if retry_after.is_some() => (FailureKind::Unavailable, Outcome::Postponed),
            Code::ResourceExhausted => (FailureKind::Quota, Outcome::Final),
            Code::DeadlineExceeded | Code::Unavailable | Code::Cancelled | Code::Internal | Code::Unknown => {
                (FailureKind::Unavailable, Outcome::Unknown)
            }
            _ => (FailureKind::Other, Outcome::Final),
        };
        let said = format!("it answered {:?}: {}", status.code(), status.message());
        let failure = ERRORS.failure(kind, method.step, &said, &self.secrets);
        Fault { retry_after, status: Some(status.code() as u16), ..Fault::new(outcome, failure) }
    }
}

pub fn has_code(fault: &Fault, code: Code) -> bool {
    fault.has_status(code as u16)
}

/// `None` for what does not exist.
pub fn if_found<T>(result: Result<T, Fault>) -> Result<Option<T>> {
    result.none_if(|fault| has_code(fault, Code::NotFound))
}

/// Modal may attach the same warning to every reply.
fn warn(context: &Context, text: String) {
    static RECENT: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());
    let Ok(mut recent) = RECENT.lock() else { return };
    recent.retain(|(_, shown)| shown.elapsed() < Duration::from_secs(600));
    if recent.iter().all(|(earlier, _)| *earlier != text) {
        context.person.notice(format!("Modal warns: {}", visible(&text)));
        recent.push((text, Instant::now()));
    }
}

/// Only this tells throttling from an exhausted quota.
fn requested_pause(details: &[u8]) -> Option<Duration> {
    let details = StatusDetails::decode(details).ok()?.details;
    let policy =
        details.into_iter().find(|detail| detail.type_url.ends_with("modal.client.RPCRetryPolicy"))?;
    Duration::try_from_secs_f32(RetryPolicy::decode(policy.value).ok()?.retry_after_secs).ok()
}
