//! Puts the capture in place in a container's network, each time that the container is connected to. That takes
//! `NET_ADMIN`, so a second container does it and exits, and the sandbox cannot undo it.

use serde_json::{Value, json};

use super::container::{Container, OWNER_LABEL};
use super::user::{HELPER, helper_of, upload};
use crate::failure::Result;
use crate::helper::capture::CAPTURE;

/// If the kernel refuses, the container is left with no way out but our proxy's port.
pub async fn install(sandbox: &Container, details: &Value) -> Result<()> {
    let (api, Some(helper)) = (&sandbox.api, helper_of(sandbox, details).await?) else { return Ok(()) };
    let mut body = json!({
        "Image": details["Image"],
        "Entrypoint": [HELPER],
        "Cmd": [CAPTURE],
        "User": "0:0",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        // An image that was committed from a sandbox would pass its labels on.
        "Labels": {OWNER_LABEL: ""},
        "HostConfig": {
            "NetworkMode": format!("container:{}", details["Id"].as_str().unwrap_or(&sandbox.id)),
            "CapDrop": ["ALL"],
            "CapAdd": ["NET_ADMIN"],
        },
    });
    // The capability counts only in the user namespace that owns the network.
    match details["HostConfig"]["UsernsMode"].as_str().unwrap_or_default() {
        "" => {}
        "host" => body["HostConfig"]["UsernsMode"] = "host".into(),
        _ => body["HostConfig"]["UsernsMode"] = body["HostConfig"]["NetworkMode"].clone(),
    }
    // One name for each sandbox, so that what a crash has left is found.
    let setter = Container { api: api.clone(), id: setter_name(details) };
    let path = format!("/containers/create?name={}", setter.id);
    if api.post(&path, Some(&body)).await.is_err() {
        setter.remove().await?;
        api.post(&path, Some(&body))
            .await
            .map_err(|error| api.failure("prepare the container's network", &error))?;
    }
    let setting = async {
        upload(&setter, vec![(HELPER, Some(helper))], (0, 0)).await?;
        setter.act("start").await?;
        setter.act("wait").await
    };
    setting.await.and(setter.remove().await)
}

pub fn setter_name(details: &Value) -> String {
    format!("hermes-sandbox-network-{:.12}", details["Id"].as_str().unwrap_or_default())
}
