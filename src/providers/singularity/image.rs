//! The image: a file or folder that is used as it is, or a reference that is built into a SIF file once.

use std::path::PathBuf;
use std::process::Stdio;

use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::folders::data_folder;
use super::runtime::{REGISTRY_PASSWORDS, Runtime};
use crate::config::Settings;
use crate::failure::{OrFail, Result, failed_to, failure};
use crate::ids::short_digest;
use crate::provider_api::Context;
use crate::providers::common::announce;
use crate::state::create_private_directory;
use crate::text::visible;

const KEY: &str = "singularity_image";
const LOCAL_SCHEMES: [&str; 4] = ["docker-daemon:", "docker-archive:", "oci-archive:", "oci:"];

#[derive(derive_more::Display)]
pub enum Image {
    #[display("{}", _0.display())]
    Path(PathBuf),
    Reference(String),
}

impl Image {
    pub fn read(settings: &Settings) -> Result<Self> {
        let text = settings.text(KEY)?.unwrap_or_else(|| super::DEFAULT_IMAGE.into());
        if text.contains("://") || LOCAL_SCHEMES.iter().any(|scheme| text.starts_with(scheme)) {
            return Ok(Self::Reference(text));
        }
        settings.path(KEY)?.filter(|path| path.is_absolute()).map(Self::Path).ok_or_else(|| {
            let text = visible(&text);
            failure!(
                NeedsSetup,
                "{KEY} is `{text}`. Give a full path, or a reference such as docker://{text}."
            )
        })
    }

    pub fn check(&self) -> Result<()> {
        match self {
            Self::Path(path) if !path.exists() => {
                Err(failure!(NeedsSetup, "The image {self} does not exist. Build it, or change {KEY}."))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Builder {
    /// Sandboxes that start together wait for one build.
    turn: tokio::sync::Mutex<()>,
}

impl Builder {
    pub async fn provide(&self, context: &Context, runtime: &Runtime, image: &Image) -> Result<PathBuf> {
        let reference = match image {
            Image::Path(path) => return image.check().map(|()| path.clone()),
            Image::Reference(reference) => reference,
        };
        let folder = data_folder(context)?.join("images");
        let built = folder.join(format!("{}.sif", short_digest(&[reference.as_bytes()])));
        if built.exists() {
            return Ok(built);
        }
        let _turn = self.turn.lock().await;
        if !built.exists() {
            create_private_directory(&folder)?;
            let draft = tempfile::tempdir_in(&folder).map_err(failed_to("write in", &folder))?;
            let draft = draft.path().join("image.sif");
            let mut command = runtime.command(context);
            command.arg("build").arg(&draft).arg(reference);
            build(context, runtime, command, reference).await?;
            std::fs::rename(&draft, &built).map_err(failed_to("write", &built))?;
        }
        Ok(built)
    }
}

/// Shows each line that the runtime prints as progress, as it gives no byte counts to a pipe.
async fn build(
    context: &Context,
    runtime: &Runtime,
    mut command: tokio::process::Command,
    reference: &str,
) -> Result<()> {
    let reaches_registry = |name: &str| {
        name.to_lowercase().ends_with("_proxy")
            || name.starts_with("DOCKER_")
            || name.starts_with("SSL_CERT_")
    };
    command.envs(context.settings.env().iter().filter(|(name, _)| reaches_registry(name)));
    for name in REGISTRY_PASSWORDS {
        if let Some(password) = context.settings.secret(name) {
            command.env(name, password.expose_secret());
        }
    }
    let step = format!("build {}", visible(reference));
    let show =
        |detail: &str| announce(context, format!("Building {}{}", visible(reference), visible(detail)));
    show("");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().or_fail(&step)?;
    let mut last = String::new();
    if let Some(stderr) = child.stderr.take() {
        let mut lines = BufReader::new(stderr).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            match line.strip_prefix("INFO:") {
                Some(detail) => show(&format!(": {}", detail.trim())),
                None if last.starts_with("FATAL") => last += &line,
                None => last = line.into_owned(),
            }
        }
    }
    if child.wait().await.or_fail(&step)?.success() { Ok(()) } else { Err(runtime.failure(&step, &last)) }
}
