//! What a JSON web token says about itself. Nothing is verified: that is for the service that takes it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// `Null` for a token of any other kind.
pub fn claims(token: &SecretString) -> Value {
    let payload = token.expose_secret().split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).unwrap_or_default()).unwrap_or_default()
}

pub fn has_expired(claims: &Value) -> bool {
    claims["exp"].as_f64().is_some_and(|end| end <= jiff::Timestamp::now().as_second() as f64)
}
