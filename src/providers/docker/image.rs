//! Makes sure that the engine has an image, pulling it with progress.

use std::collections::BTreeMap;

use bollard::errors::Error;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, refusal};
use super::client_settings::wants_signatures;
use super::login::{self, DOCKER_HUB};
use crate::failure::{Result, bail, failure};
use crate::http::segment;
use crate::provider_api::{Context, Progress};

pub struct Image {
    pub name: String,
    /// Empty for the engine's own.
    pub platform: String,
    pub policy: PullPolicy,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PullPolicy {
    Missing,
    Always,
    Never,
}

impl Image {
    pub fn new(name: String) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_plain) || name.contains("..") || name.contains("//") {
            bail!(
                NeedsSetup,
                "docker_image `{name}` is not an image's name. Write it like debian:12 or ghcr.io/me/tools."
            );
        }
        Ok(Self { name, platform: String::new(), policy: PullPolicy::Missing })
    }

    /// `None` when the engine does not have it for this platform.
    pub async fn inspect(&self, api: &Api) -> Result<Option<Value>> {
        let Some(platform) = self.platform_fields() else { return self.look_up(api, "").await };
        // An engine that keeps several platforms under one name would describe its own.
        let query = format!("?platform={}", segment(&platform.to_string()));
        let image = self.look_up(api, if api.speaks((1, 49)) { &query } else { "" }).await?;
        Ok(image.filter(|image| image["Architecture"] == platform["architecture"]))
    }

    /// What its name stands for now, as a container made from it would record.
    pub async fn id(&self, api: &Api) -> Result<Option<String>> {
        Ok(self.look_up(api, "").await?.and_then(|image| image["Id"].as_str().map(Into::into)))
    }

    async fn look_up(&self, api: &Api, query: &str) -> Result<Option<Value>> {
        api.look_up(
            &format!("look up docker_image {}", self.name),
            &format!("/images/{}/json{query}", self.name),
        )
        .await
    }

    /// `[linux/]ARCHITECTURE[/VARIANT]`, in the API's terms.
    fn platform_fields(&self) -> Option<Value> {
        let mut parts = self.platform.split('/').skip_while(|part| *part == "linux");
        let architecture = match parts.next().filter(|part| !part.is_empty())? {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Some(
            json!({"os": "linux", "architecture": architecture, "variant": parts.next().unwrap_or_default()}),
        )
    }

    /// Returns the engine's description of it.
    pub async fn ensure(&self, api: &Api, context: &Context) -> Result<Value> {
        if self.policy != PullPolicy::Always
            && let Some(image) = self.inspect(api).await?
        {
            return Ok(image);
        }
        if wants_signatures(&context.settings) && !self.name.contains('@') {
            bail!(
                NeedsSetup,
                "DOCKER_CONTENT_TRUST is set, and hermes-sandbox cannot check signatures. Run `docker pull {}` first.",
                self.name
            );
        }
        if self.policy == PullPolicy::Never {
            bail!(
                NeedsSetup,
                "The engine has no image {}, and docker_extra_args says --pull never. Load it, or change docker_image.",
                self.name
            );
        }
        self.pull(api, context).await.map_err(|error| match refusal(&error) {
            Some(message) => failure!(
                NeedsSetup,
                "Could not pull {}: {message}. Check docker_image; if it is private, run `docker login {}`.",
                self.name,
                self.registry()
            ),
            None => api.failure("pull the image", &error),
        })?;
        Ok(self.inspect(api).await?.unwrap_or_default())
    }

    async fn pull(&self, api: &Api, context: &Context) -> Result<(), Error> {
        let report = |done, total| {
            context.person.progress(Progress { step: format!("Pulling {}", self.name), done, total });
        };
        report(0, None);
        let options = CreateImageOptions {
            from_image: Some(self.name.clone()),
            // Without one the engine would pull every tag.
            tag: (!self.has_version()).then(|| "latest".into()),
            platform: self.platform.clone(),
            ..CreateImageOptions::default()
        };
        let login = login::find(context, self.registry()).await;
        let mut events = std::pin::pin!(api.docker.create_image(Some(options), None, login));
        let mut layers = BTreeMap::<String, (u64, u64)>::new();
        while let Some(event) = events.try_next().await? {
            let (done, total) = layers.entry(event.id.unwrap_or_default()).or_default();
            let count = |bytes: Option<i64>| bytes.unwrap_or_default().unsigned_abs();
            match (event.status.as_deref(), event.progress_detail) {
                (Some("Downloading"), Some(detail)) => {
                    (*done, *total) = (count(detail.current), count(detail.total))
                }
                (Some("Download complete" | "Extracting" | "Pull complete"), _) => *done = *total,
                _ => continue,
            }
            let (done, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            report(done, (total > 0).then_some(total));
        }
        Ok(())
    }

    fn registry(&self) -> &str {
        match self.name.split_once('/') {
            Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
            _ => DOCKER_HUB,
        }
    }

    fn has_version(&self) -> bool {
        self.name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_registry_and_whether_it_has_a_version() {
        for (name, registry, has_version) in [
            ("debian", DOCKER_HUB, false),
            ("me/tools:1.2", DOCKER_HUB, true),
            ("localhost/tools", "localhost", false),
            ("box:5000/me/tools", "box:5000", false),
            ("ghcr.io/me/tools@sha256:ab", "ghcr.io", true),
        ] {
            let image = Image::new(name.into()).unwrap();
            assert_eq!((image.registry(), image.has_version()), (registry, has_version), "{name}");
        }
        for name in ["", "a b", "../containers/x", "a?b", "docker://debian"] {
            assert!(Image::new(name.into()).is_err(), "{name}");
        }
    }
}
