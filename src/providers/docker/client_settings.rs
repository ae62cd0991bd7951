//! What the `docker` command would add to a request from the person's own settings for it.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::endpoint::{Endpoint, config_folder, read_json};
use crate::config::{Env, Settings};
use crate::failure::{Result, failure};

fn config(settings: &Settings) -> Result<Value> {
    read_json(&config_folder(settings).join("config.json"))
}

/// The variables that `proxies` gives a container. An entry for the engine's address replaces the default one.
pub fn proxies(settings: &Settings) -> Result<Env> {
    let (by_engine, mut variables) = (config(settings)?["proxies"].take(), Env::new());
    if by_engine.is_null() {
        return Ok(variables);
    }
    let proxies = by_engine.get(Endpoint::resolve(settings)?.host).unwrap_or(&by_engine["default"]);
    for kind in ["http", "https", "ftp", "no", "all"] {
        if let Some(value) = proxies[format!("{kind}Proxy")].as_str().filter(|value| !value.is_empty()) {
            let name = format!("{kind}_proxy");
            variables.extend([name.to_uppercase(), name].map(|name| (name, value.into())));
        }
    }
    Ok(variables)
}

/// `HttpHeaders` and `DOCKER_CUSTOM_HEADERS`, which a gateway in front of the engine may ask for.
pub fn headers(settings: &Settings) -> Result<HeaderMap> {
    let (config, listed) =
        (config(settings)?, settings.variable("DOCKER_CUSTOM_HEADERS").unwrap_or_default());
    let saved = config["HttpHeaders"].as_object().into_iter().flatten();
    let saved = saved.map(|(name, value)| Some((name.as_str(), value.as_str()?)));
    let listed = listed.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let header = |pair: Option<(&str, &str)>| {
        let (name, value) = pair?;
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value).ok())
    };
    let mut headers = HeaderMap::new();
    for pair in saved.chain(listed) {
        // It is not shown, as it may be a token.
        let (name, value) = header(pair).ok_or_else(|| {
            failure!(
                NeedsSetup,
                "Docker's HttpHeaders or DOCKER_CUSTOM_HEADERS holds something that is not a header. Mend it."
            )
        })?;
        headers.insert(name, value);
    }
    Ok(headers)
}

/// Whether `docker` would pull only signed images.
pub fn wants_signatures(settings: &Settings) -> bool {
    let is_off = |value: &str| ["0", "f", "false"].contains(&value.to_lowercase().as_str());
    settings.variable("DOCKER_CONTENT_TRUST").is_some_and(|value| !is_off(&value))
}
