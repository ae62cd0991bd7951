//! One HTTP service. Its errors say which step failed and what to do next, and hold no secret.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Effect, Fault, Outcome, Route, retry};
use crate::config::Settings;
use crate::failure::{Failure, FailureKind, Result};
use crate::text::visible;

/// For a call that is not a stream. Some services hold a create for a minute.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_REPLY: usize = 64 << 20;
const LONGEST_QUOTATION: usize = 300;

/// How a service is named in messages, and how its errors are read.
pub struct Voice {
    /// `Daytona`
    pub title: &'static str,
    /// What to do about a rejected credential, as a sentence.
    pub key_advice: &'static str,
    /// Corrects the usual reading of a status where this service means something else by it.
    pub interpret: fn(&mut Refusal),
}

/// A reply that is an error, read the usual way.
pub struct Refusal {
    pub status: u16,
    pub headers: HeaderMap,
    /// `Null` unless it is JSON.
    pub body: Value,
    pub code: String,
    pub message: String,
    pub kind: FailureKind,
    pub outcome: Outcome,
    pub retry_after: Option<Duration>,
    /// Replaces the advice that goes with `kind`.
    pub advice: Option<&'static str>,
}

impl Refusal {
    pub fn read(status: u16, headers: HeaderMap, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let first = |pointers: &[&str]| {
            pointers.iter().find_map(|pointer| json.pointer(pointer)?.as_str()).map(str::to_owned)
        };
        let retry_after = headers.get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
        let (kind, outcome) = match status {
            401 | 403 => (FailureKind::NeedsSetup, Outcome::Final),
            402 => (FailureKind::Quota, Outcome::Final),
            429 => (FailureKind::Unavailable, Outcome::Postponed),
            // A bare 503 may come from a gateway that lost the reply.
            503 if retry_after.is_some() => (FailureKind::Unavailable, Outcome::Postponed),
            501 => (FailureKind::Other, Outcome::Final),
            408 | 500.. => (FailureKind::Unavailable, Outcome::Unknown),
            _ => (FailureKind::Other, Outcome::Final),
        };
        let code = first(&["/error/code", "/error_code", "/code"]).unwrap_or_default();
        let message = first(&["/error/message", "/message", "/error", "/detail"])
            .unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
        Self { status, headers, body: json, code, message, kind, outcome, retry_after, advice: None }
    }

    /// Reads it as `kind`, which no retry would change.
    pub fn settle(&mut self, kind: FailureKind) {
        (self.kind, self.outcome) = (kind, Outcome::Final);
    }
}

/// Seconds, or an HTTP date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let moment = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            Some(jiff::Timestamp::now().duration_until(moment).try_into().unwrap_or_default())
        }
    }
}

impl Voice {
    /// `step` completes "Could not …"; `said` is the service's own text, which may repeat a secret.
    pub fn failure(&self, kind: FailureKind, step: &str, said: &str, secrets: &[SecretString]) -> Failure {
        let advice = match kind {
            FailureKind::NeedsSetup => self.key_advice,
            FailureKind::Quota => {
                "The account is at its quota: remove sandboxes that you no longer need \
                 (`hermes-sandbox sandboxes list`), or raise the plan's limits."
            }
            FailureKind::Unavailable => "Try again shortly, and check the service's status page.",
            FailureKind::Gone => "The sandbox has stopped or expired. Run the command again.",
            FailureKind::Other => "Check this backend's settings with `hermes-sandbox config show`.",
        };
        self.advise(kind, step, said, advice, secrets)
    }

    /// As [`Voice::failure`], with advice of the caller's own.
    pub fn advise(
        &self,
        kind: FailureKind,
        step: &str,
        said: &str,
        advice: &str,
        secrets: &[SecretString],
    ) -> Failure {
        let secrets = secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| !secret.is_empty());
        let said = secrets.fold(said.to_owned(), |said, secret| said.replace(secret, "***"));
        let said: String = said.trim().trim_end_matches('.').chars().take(LONGEST_QUOTATION).collect();
        Failure::of(kind, format!("Could not {step} on {}: {}. {advice}", self.title, visible(&said)))
    }
}

/// Cheap to make and to clone. In its methods, `step` completes "Could not …".
#[derive(Clone)]
pub struct Service {
    client: Client,
    voice: &'static Voice,
    base: String,
    headers: HeaderMap,
    secrets: Vec<SecretString>,
    patience: Duration,
}

impl Service {
    pub fn new(settings: &Settings, voice: &'static Voice, base: &str) -> Result<Self> {
        Self::over(&Route::of(settings), voice, base)
    }

    pub(super) fn over(route: &Route, voice: &'static Voice, base: &str) -> Result<Self> {
        let (client, base) = (route.client()?, base.trim_end_matches('/').into());
        Ok(Self {
            client,
            voice,
            base,
            headers: HeaderMap::new(),
            secrets: Vec::new(),
            patience: REPLY_TIMEOUT,
        })
    }

    /// Sends a header, named in lower case, with every request.
    pub fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        let mut value = HeaderValue::from_str(value).map_err(|_| {
            let Voice { title, key_advice, .. } = self.voice;
            Failure::needs_setup(format!("A setting for {title} holds a control character. {key_advice}"))
        })?;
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
        Self { patience: Duration::MAX, ..self }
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
        self.voice.failure(kind, step, said, &self.secrets)
    }

    pub fn advise(&self, kind: FailureKind, step: &str, said: &str, advice: &str) -> Failure {
        self.voice.advise(kind, step, said, advice, &self.secrets)
    }

    async fn attempt(&self, step: &str, request: &RequestBuilder) -> Result<Response, Fault> {
        let request = request
            .try_clone()
            .ok_or_else(|| self.failure(FailureKind::Other, step, "its address or a header is not valid"))?;
        let response = self.patiently(step, request.send()).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let headers = response.headers().clone();
        let body = self.read(step, response).await.unwrap_or_default();
        let mut refusal = Refusal::read(status.as_u16(), headers, &body);
        (self.voice.interpret)(&mut refusal);
        let Refusal { kind, outcome, retry_after, code, message, .. } = refusal;
        let said = format!("it answered {status}{}{message}", if message.is_empty() { "" } else { ": " });
        let failure = match refusal.advice {
            Some(advice) => self.advise(kind, step, &said, advice),
            None => self.failure(kind, step, &said),
        };
        Err(Fault { failure, outcome, retry_after, status: Some(status.as_u16()), code })
    }

    async fn read(&self, step: &str, mut response: Response) -> Result<Bytes, Fault> {
        let mut body = Vec::new();
        while let Some(chunk) = self.patiently(step, response.chunk()).await? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_REPLY {
                return Err(self.failure(FailureKind::Other, step, "its reply was too long").into());
            }
        }
        Ok(body.into())
    }

    async fn patiently<T>(
        &self,
        step: &str,
        reply: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Fault> {
        let (outcome, cause) = match tokio::time::timeout(self.patience, reply).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => {
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                match error.is_connect() {
                    true if cause.contains("peer certificate") => (Outcome::Final, cause),
                    true => (Outcome::Postponed, cause),
                    false => (Outcome::Unknown, cause),
                }
            }
            Err(_) => (Outcome::Unknown, "no reply in time".into()),
        };
        let url = Url::parse(&self.base).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or("the service");
        let said = format!("the connection to {host} failed ({cause})");
        let advice = "Check your network, and HTTPS_PROXY or SSL_CERT_FILE if you use them.";
        Err(Fault::new(outcome, self.advise(FailureKind::Unavailable, step, &said, advice)))
    }
}

/// A service's address from the variable `name`, with no final slash. It is safe to show and to store.
pub fn base_url(settings: &Settings, name: &str, default: &str) -> Result<String> {
    let text = settings.variable(name).filter(|text| !text.is_empty()).unwrap_or_else(|| default.into());
    plain_url(name, &text, default)
}

/// As [`base_url`], for a `text` that the setting `name` gave.
pub fn plain_url(name: &str, text: &str, example: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    match Url::parse(text) {
        Ok(url) if is_plain(&url) => Ok(url.as_str().trim_end_matches('/').into()),
        _ => Err(Failure::needs_setup(format!(
            "{name} is not a plain http or https address. Write it like {example}, or unset it."
        ))),
    }
}

/// `text` as one segment of a path.
pub fn segment(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'_' | b'.' | b'~' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_retry_after_in_both_forms() {
        assert_eq!(parse_retry_after(" 1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(parse_retry_after("Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert!(parse_retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_secs(3600)));
        assert_eq!(["-1", "NaN", "1e300", "soon"].map(parse_retry_after), [None; 4]);
    }

    #[test]
    fn tells_a_bad_key_a_quota_and_an_outage_apart() {
        let read = |status| Refusal::read(status, HeaderMap::new(), br#"{"error":{"message":"m"}}"#);
        let kinds = [401, 402, 502, 400].map(|status| read(status).kind);
        use FailureKind::{NeedsSetup, Other, Quota, Unavailable};
        assert_eq!(kinds, [NeedsSetup, Quota, Unavailable, Other]);
        assert_eq!([read(429).outcome, read(503).outcome], [Outcome::Postponed, Outcome::Unknown]);
        assert_eq!(read(400).message, "m");
    }

    #[test]
    fn a_quoted_reply_holds_no_secret_and_drives_no_terminal() {
        let voice = Voice { title: "Acme", key_advice: "Set ACME_KEY.", interpret: |_| {} };
        let failure = voice.failure(FailureKind::NeedsSetup, "list", "bad k3y\x1b[2J.", &["k3y".into()]);
        assert_eq!(failure.message, r"Could not list on Acme: bad ***\u{1b}[2J. Set ACME_KEY.");
    }

    #[test]
    fn an_id_stays_one_segment() {
        assert_eq!(segment("a/b:c?é"), "a%2Fb%3Ac%3F%C3%A9");
    }
}
