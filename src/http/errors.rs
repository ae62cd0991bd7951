//! Reads a service's errors, and words them: which step failed and what to do next, with no secret.

use std::time::Duration;

use reqwest::header::{HeaderMap, RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::Outcome;
use crate::failure::{Failure, FailureKind, failure};
use crate::text::visible;

const LONGEST_QUOTATION: usize = 300;

/// How a service is named in messages, and how its errors are read.
pub struct ErrorFormat {
    /// `Daytona`
    pub title: &'static str,
    /// What to do about a rejected credential, as a sentence.
    pub key_advice: &'static str,
    /// Reclassifies the statuses that this service uses differently.
    pub interpret: fn(&mut ErrorReply),
}

/// An error reply, classified by its status.
pub struct ErrorReply {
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

impl ErrorReply {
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

    /// Whether its message holds `words`, which are in lower case.
    pub fn mentions(&self, words: &str) -> bool {
        self.message.to_lowercase().contains(words)
    }

    /// Sets `kind`, and rules out a retry.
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

impl ErrorFormat {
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
            _ => "Check this backend's settings with `hermes-sandbox config show`.",
        };
        self.advise(kind, step, said, advice, secrets)
    }

    /// A connection that could not be made, or that broke.
    pub fn unreachable(&self, step: &str, said: &str, secrets: &[SecretString]) -> Failure {
        let advice = "Check your network, and HTTPS_PROXY or SSL_CERT_FILE if you use them.";
        self.advise(FailureKind::Unavailable, step, said, advice, secrets)
    }

    /// A value that no header can carry.
    pub fn unsendable(&self) -> Failure {
        let Self { title, key_advice, .. } = self;
        failure!(NeedsSetup, "A setting for {title} holds a control character. {key_advice}")
    }

    /// As [`ErrorFormat::failure`], with advice of the caller's own.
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
        let read = |status| ErrorReply::read(status, HeaderMap::new(), br#"{"error":{"message":"m"}}"#);
        let kinds = [401, 402, 502, 400].map(|status| read(status).kind);
        use FailureKind::{NeedsSetup, Other, Quota, Unavailable};
        assert_eq!(kinds, [NeedsSetup, Quota, Unavailable, Other]);
        assert_eq!([read(429).outcome, read(503).outcome], [Outcome::Postponed, Outcome::Unknown]);
        assert_eq!(read(400).message, "m");
    }

    #[test]
    fn a_quoted_reply_holds_no_secret_and_drives_no_terminal() {
        let errors = ErrorFormat { title: "Acme", key_advice: "Set ACME_KEY.", interpret: |_| {} };
        let failure = errors.failure(FailureKind::NeedsSetup, "list", "bad k3y\x1b[2J.", &["k3y".into()]);
        assert_eq!(failure.message, r"Could not list on Acme: bad ***\u{1b}[2J. Set ACME_KEY.");
    }
}
