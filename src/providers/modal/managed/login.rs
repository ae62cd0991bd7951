//! The gateway's address, and the Nous token that Hermes would use for it.

use secrecy::SecretString;
use serde_json::Value;

use crate::config::Settings;
use crate::failure::{Result, bail, failure};
use crate::http::base_url;
use crate::providers::cloud::{claims, has_expired};

pub const TOKEN_VARIABLE: &str = "TOOL_GATEWAY_USER_TOKEN";

pub struct Login {
    pub token: SecretString,
    claims: Value,
    is_explicit: bool,
}

impl Login {
    /// It may have expired.
    pub fn find(settings: &Settings) -> Option<Self> {
        let stored = || {
            let text = std::fs::read(settings.config().home().join("auth.json")).ok()?;
            let store: Value = serde_json::from_slice(&text).ok()?;
            let token = store["providers"]["nous"]["access_token"].as_str()?.trim();
            (!token.is_empty()).then(|| token.into())
        };
        let explicit = settings.secret(TOKEN_VARIABLE);
        let is_explicit = explicit.is_some();
        explicit.or_else(stored).map(|token| Self { claims: claims(&token), token, is_explicit })
    }

    pub fn current(settings: &Settings) -> Result<Self> {
        match Self::find(settings) {
            None => Err(failure!(
                NeedsSetup,
                "Managed Modal needs a Nous subscription. Log in with `hermes model`, or set {TOKEN_VARIABLE}."
            )),
            // Refreshing it would replace the refresh token under Hermes, which owns the login.
            // Nor does `auto` turn to the user's own account, which has other files and another bill.
            Some(login) if has_expired(&login.claims) => Err(failure!(
                NeedsSetup,
                "The Nous token has expired. Start Hermes, which refreshes its login, or set a new {TOKEN_VARIABLE}. \
                 For a Modal account of your own, use the backend modal with modal_mode: direct."
            )),
            Some(login) => Ok(login),
        }
    }

    /// By the claims that Hermes reads. Setting the variable is taken as proof.
    pub fn is_entitled(&self) -> bool {
        self.is_explicit
            || self.claims["paid_access"] == true
            || self.claims["tool_access"]["enabled"] == true
    }

    /// Stays the same when the token is refreshed. Empty for a token that does not say.
    pub fn user(&self) -> &str {
        self.claims["sub"].as_str().unwrap_or_default()
    }
}

pub fn origin(settings: &Settings) -> Result<String> {
    let part = |name, default: &str| {
        let text = settings.variable(name).map(|text| text.trim().trim_matches('/').to_lowercase());
        text.filter(|text| !text.is_empty()).unwrap_or_else(|| default.into())
    };
    let (scheme, domain) =
        (part("TOOL_GATEWAY_SCHEME", "https"), part("TOOL_GATEWAY_DOMAIN", "nousresearch.com"));
    if !matches!(scheme.as_str(), "http" | "https") {
        bail!(NeedsSetup, "TOOL_GATEWAY_SCHEME must be http or https. Correct it, or unset it.");
    }
    base_url(settings, "MODAL_GATEWAY_URL", &format!("{scheme}://modal-gateway.{domain}"))
}
