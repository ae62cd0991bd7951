//! One HTTP service: its requests, their retries, and the limits on its replies.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Effect, ErrorFormat, ErrorReply, Fault, Outcome, Route, retry};
use crate::config::Settings;
use crate::failure::{Failure, FailureKind, Result};

/// For a call that is not a stream. Some services hold a create for a minute.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_REPLY: usize = 64 << 20;

/// Cheap to make and to clone. In its methods, `step` completes "Could not …".
#[derive(Clone)]
pub struct Service {
    client: Client,
    errors: &'static ErrorFormat,
    base: String,
    headers: HeaderMap,
    secrets: Vec<SecretString>,
    timeout: Duration,
}

impl Service {
    pub fn new(settings: &Settings, errors: &'static ErrorFormat, base: &str) -> Result<Self> {
        Self::over(&Route::of(settings), errors, base)
    }

    pub(super) fn over(route: &Route, errors: &'static ErrorFormat, base: &str) -> Result<Self> {
        let (client, base) = (route.client()?, base.trim_end_matches('/').into());
        let (headers, secrets) = Default::default();
        Ok(Self { client, errors, base, headers, secrets, timeout: REPLY_TIMEOUT })
    }

    /// Sends a header, named in lower case, with every request.
    pub fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        let mut value = HeaderValue::from_str(value).map_err(|_| self.errors.unsendable())?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// As [`Service::header`], and keeps `secret` out of every message.
    pub fn secret_header(self, name: &'static str, prefix: &str, secret: &SecretString) -> Result<Self> {
        self.hiding(secret).header(name, &format!("{prefix}{}", secret.expose_secret()))
    }

    pub fn bearer(self, token: &SecretString) -> Result<Self> {
        self.secret_header("authorization", "Bearer ", token)
    }

    /// Keeps `secret` out of every message.
    pub fn hiding(mut self, secret: &SecretString) -> Self {
        self.secrets.push(secret.clone());
        self
    }

    /// For calls whose reply waits on a command, such as a write to a stdin that is not being read.
    pub fn without_timeout(self) -> Self {
        Self { timeout: Duration::MAX, ..self }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base)).headers(self.headers.clone())
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).json(body)
    }

    /// Returns a successful reply as soon as its headers arrive. Its body may stream for as long as it likes.
    pub async fn open(&self, step: &str, effect: Effect, request: RequestBuilder) -> Result<Response, Fault> {
        retry(effect, || self.attempt(step, &request)).await
    }

    /// Returns the whole of a successful reply as JSON. An empty body reads as `null`.
    pub async fn call<T>(&self, step: &str, effect: Effect, request: RequestBuilder) -> Result<T, Fault>
    where
        T: DeserializeOwned,
    {
        let (_, body) = self.fetch(step, effect, request).await?;
        Ok(self.parse(step, &body)?)
    }

    /// A GET, as [`Service::call`].
    pub async fn look_up<T: DeserializeOwned>(&self, step: &str, path: &str) -> Result<T, Fault> {
        self.call(step, Effect::Repeatable, self.get(path)).await
    }

    /// Returns the whole of a successful reply.
    pub async fn fetch(
        &self,
        step: &str,
        effect: Effect,
        request: RequestBuilder,
    ) -> Result<(HeaderMap, Bytes), Fault> {
        retry(effect, || async {
            let response = self.attempt(step, &request).await?;
            Ok((response.headers().clone(), self.read(step, response).await?))
        })
        .await
    }

    pub fn parse<T: DeserializeOwned>(&self, step: &str, body: &[u8]) -> Result<T> {
        serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|error| {
            // serde quotes a value of the wrong type, and a reply may hold a token.
            let error = error.to_string();
            let detail = if error.starts_with("missing field") { &error } else { "not the expected JSON" };
            let advice = "Check the service's address in your settings, or update hermes-sandbox.";
            self.advise(FailureKind::Other, step, &format!("its reply was unreadable ({detail})"), advice)
        })
    }

    pub fn failure(&self, kind: FailureKind, step: &str, said: &str) -> Failure {
        self.errors.failure(kind, step, said, &self.secrets)
    }

    pub fn advise(&self, kind: FailureKind, step: &str, said: &str, advice: &str) -> Failure {
        self.errors.advise(kind, step, said, advice, &self.secrets)
    }

    async fn attempt(&self, step: &str, request: &RequestBuilder) -> Result<Response, Fault> {
        let request = request
            .try_clone()
            .ok_or_else(|| self.failure(FailureKind::Other, step, "its address or a header is not valid"))?;
        let response = self.timed(step, request.send()).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let headers = response.headers().clone();
        let body = self.read(step, response).await.unwrap_or_default();
        let mut refusal = ErrorReply::read(status.as_u16(), headers, &body);
        (self.errors.interpret)(&mut refusal);
        let ErrorReply { kind, outcome, retry_after, code, message, .. } = refusal;
        let said = format!("it answered {status}{}{message}", if message.is_empty() { "" } else { ": " });
        let failure = match refusal.advice {
            Some(advice) => self.advise(kind, step, &said, advice),
            None => self.failure(kind, step, &said),
        };
        Err(Fault { failure, outcome, retry_after, status: Some(status.as_u16()), code })
    }

    async fn read(&self, step: &str, mut response: Response) -> Result<Bytes, Fault> {
        let mut body = Vec::new();
        while let Some(chunk) = self.timed(step, response.chunk()).await? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_REPLY {
                return Err(self.failure(FailureKind::Other, step, "its reply was too long").into());
            }
        }
        Ok(body.into())
    }

    async fn timed<T>(
        &self,
        step: &str,
        reply: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Fault> {
        let (outcome, cause) = match tokio::time::timeout(self.timeout, reply).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => {
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                match error.is_connect() {
                    true if cause.contains("peer certificate") => (Outcome::Final, cause),
                    true => (Outcome::Unsent, cause),
                    false => (Outcome::Unknown, cause),
                }
            }
            Err(_) => (Outcome::Unknown, "no reply in time".into()),
        };
        let url = Url::parse(&self.base).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or("the service");
        let said = format!("the connection to {host} failed ({cause})");
        Err(Fault::new(outcome, self.errors.unreachable(step, &said, &self.secrets)))
    }
}

/// The items of a JSON array. Any other value has none.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(|items| items.iter()).unwrap_or_default()
}
