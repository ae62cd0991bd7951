//! A WebSocket, opened by our HTTP client so that it takes the caller's proxy and certificate authorities.

use reqwest::Upgraded;
use secrecy::{ExposeSecret, SecretString};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Effect, ErrorFormat, Route, Service};
use crate::config::Settings;
use crate::failure::{FailureKind, Result};

pub type WebSocket = WebSocketStream<Upgraded>;

/// `token` is sent as the parameter `name` of the query.
pub async fn open_websocket(
    settings: &Settings,
    errors: &'static ErrorFormat,
    step: &str,
    url: &str,
    (name, token): (&str, &SecretString),
) -> Result<WebSocket> {
    let url = url.strip_prefix("ws").map_or_else(|| url.into(), |rest| format!("http{rest}"));
    let service = Service::over(&Route::of(settings).without_http2(), errors, &url)?.hiding(token);
    let request = (service.get("").query(&[(name, token.expose_secret())]))
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key());
    let upgraded = service.open(step, Effect::Repeatable, request).await?.upgrade().await;
    let (said, advice) = ("the WebSocket was refused", "Check that your proxy allows them.");
    let upgraded = upgraded.map_err(|_| service.advise(FailureKind::Unavailable, step, said, advice))?;
    Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
}
