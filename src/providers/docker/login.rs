//! The caller's login for a registry, from where `docker login` and `podman login` keep it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bollard::auth::DockerCredentials;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::endpoint::{config_folder, read_json};
use crate::config::{Env, Settings};
use crate::failure::{OrFail, Result, failure};
use crate::provider_api::Context;

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// Time for a person to unlock their keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// A login that cannot be read is only a warning, as the image may be public.
pub async fn find(context: &Context, registry: &str) -> Option<DockerCredentials> {
    let registry = normalized(registry);
    let server = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
    for config in configs(&context.settings) {
        match async { read(&config?, server, context.settings.env()).await }.await {
            Ok(Some(login)) => {
                return Some(DockerCredentials { serveraddress: Some(server.into()), ..login });
            }
            Ok(None) => {}
            Err(failure) => context.person.notice(format!("{failure} Pulling without that login.")),
        }
    }
    None
}

/// Strongest first.
fn configs(settings: &Settings) -> Vec<Result<Value>> {
    let given = settings.variable("DOCKER_AUTH_CONFIG").map(|text| {
        serde_json::from_str(&text).map_err(|_| failure!("DOCKER_AUTH_CONFIG is not valid JSON."))
    });
    let under = |variable, path| settings.variable(variable).map(|folder| Path::new(&folder).join(path));
    let files = [
        Some(config_folder(settings).join("config.json")),
        settings
            .variable("REGISTRY_AUTH_FILE")
            .map(PathBuf::from)
            .or_else(|| under("XDG_RUNTIME_DIR", "containers/auth.json")),
        under("XDG_CONFIG_HOME", "containers/auth.json")
            .or_else(|| under("HOME", ".config/containers/auth.json")),
    ];
    given.into_iter().chain(files.iter().flatten().map(|file| read_json(file))).collect()
}

async fn read(config: &Value, server: &str, env: &Env) -> Result<Option<DockerCredentials>> {
    let helper = entry(&config["credHelpers"], server).unwrap_or(&config["credsStore"]);
    if let Some(helper) = helper.as_str().filter(|helper| !helper.is_empty())
        && let Some(login) = ask_helper(&format!("docker-credential-{helper}"), server, env).await?
    {
        return Ok(Some(login));
    }
    Ok(entry(&config["auths"], server).and_then(stored))
}

fn entry<'a>(by_registry: &'a Value, server: &str) -> Option<&'a Value> {
    let mut entries = by_registry.as_object()?.iter();
    entries.find(|(key, _)| normalized(key) == normalized(server)).map(|(_, entry)| entry)
}

fn normalized(key: &str) -> &str {
    let address = key.split_once("://").map_or(key, |(_scheme, address)| address);
    match address.split_once('/').map_or(address, |(host, _path)| host) {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        host => host,
    }
}

fn stored(entry: &Value) -> Option<DockerCredentials> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
    let (name, password) = pair.split_once(':')?;
    Some(DockerCredentials {
        identitytoken: entry["identitytoken"].as_str().map(Into::into),
        ..login(name, password)
    })
}

fn login(name: &str, secret: &str) -> DockerCredentials {
    let (secret, none) = (Some(secret.into()), DockerCredentials::default());
    match name {
        "<token>" => DockerCredentials { identitytoken: secret, ..none },
        _ => DockerCredentials { username: Some(name.into()), password: secret, ..none },
    }
}

async fn ask_helper(program: &str, server: &str, env: &Env) -> Result<Option<DockerCredentials>> {
    let step = format!("ask {program} for the login");
    let mut command = tokio::process::Command::new(program);
    command.arg("get").env_clear().envs(env).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().or_fail(&step)?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper may exit without reading stdin.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = tokio::time::timeout(HELPER_TIMEOUT, child.wait_with_output())
        .await
        .or_fail(&step)?
        .or_fail(&step)?;
    let answer = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
    match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        (Some(name), Some(secret)) => Ok((!secret.is_empty()).then(|| login(name, secret))),
        _ if String::from_utf8_lossy(&output.stdout).contains("credentials not found") => Ok(None),
        _ => Err(failure!("Could not {step}: it gave none ({}).", output.status)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_found_under_any_spelling_and_only_for_its_registry() {
        let auth = |pair: &str| json!({"auth": BASE64_STANDARD.encode(pair)});
        let auths = json!({DOCKER_HUB_KEY: auth("hub:a:b"), "https://box:5000/v2/": auth("box:c")});
        let password = |server| entry(&auths, server).and_then(stored).and_then(|login| login.password);
        assert_eq!(password("docker.io").as_deref(), Some("a:b"));
        assert_eq!(password("box:5000").as_deref(), Some("c"));
        assert_eq!([password("box"), password("docker.io.example")], [None, None]);
    }
}
