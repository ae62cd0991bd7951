//! Runs commands in an Apptainer or Singularity instance, which needs no daemon and no root.

mod folders;
mod image;
mod instance;
mod options;
mod runtime;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use instance::Instance;
use options::Options;
use runtime::Runtime;

use super::common::{container, flag, list, text};
use super::entry::Entry;
use crate::config::{Env, Settings};
use crate::failure::{FailureKind, Result};
use crate::ids::SandboxId;
use crate::provider_api::{
    Check, Context, Description, Found, Handle, NetworkControl, Probe, Provider, Resumed, Sandbox,
    SandboxConfig, SandboxSpec, SandboxState, Shape,
};

const DEFAULT_IMAGE: &str = "docker://nikolaik/python-nodejs:python3.11-nodejs20";

#[derive(Default)]
pub struct Singularity {
    images: image::Builder,
}

impl Singularity {
    /// Gives the instance as it runs, whether this started it or it was running already.
    async fn start(&self, context: &Context, spec: &SandboxSpec, instance: &Instance) -> Result<Instance> {
        let mut options = Options::read(&context.settings, spec.project.as_deref())?;
        // As recorded: an instance may be woken under other settings, and is then reused as it runs.
        options.has_network = spec.plan.network;
        options.mounts.extend(spec.mounts_beyond(&options.mounts));
        options.mounts.iter().try_for_each(|mount| context.places.refuse_mount(&mount.host))?;
        let image = self.images.provide(context, &instance.runtime, &options.image).await?;
        let edition = options.edition();
        let (started, entry) =
            tokio::join!(instance.start(context, &options, &image), Entry::of(context, spec));
        let edition = match started {
            Ok(()) => edition,
            Err(failure) if failure.message.contains("already exists") => {
                instance.edition.clone().unwrap_or(edition)
            }
            Err(failure) => return Err(failure),
        };
        Ok(Instance {
            has_project: spec.project.is_some(),
            edition: Some(edition),
            entry,
            ..instance.clone()
        })
    }
}

#[async_trait]
impl Provider for Singularity {
    fn describe(&self) -> Arc<Description> {
        let fields = vec![
            text("singularity_image", "Image", "A SIF file, a folder, or a docker:// reference, built once.")
                .default_to(DEFAULT_IMAGE),
            list("singularity_binds", "Binds", "Host folders to mount, each as HOST[:INSIDE[:ro]]."),
            flag("singularity_nv", "NVIDIA GPUs", "Passes --nv.").default_to("false"),
            text("singularity_overlay", "Overlay", "Your own image, or tmpfs, where a folder cannot be one.")
                .advanced(),
            flag("singularity_fakeroot", "Act as root", "Passes --fakeroot, for installing packages.")
                .default_to("false")
                .advanced(),
        ];
        Arc::new(Description {
            aliases: vec!["apptainer".into()],
            best_for: "clusters and shared servers with no Docker and no root".into(),
            recommendation: 5,
            setup_instructions: vec![
                "Install Apptainer, or on a cluster run `module load apptainer`.".into(),
            ],
            strip_env_keys: runtime::REGISTRY_PASSWORDS.map(String::from).into(),
            typical_latency_ms: Some(6.0),
            network_control: NetworkControl::Switch,
            persistence: "overlay".into(),
            ..container("singularity", "Apptainer or Singularity", fields)
        })
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let found = Runtime::find(settings).and_then(|runtime| {
            let image = Options::read(settings, None)?.image;
            image.check()?;
            Ok(format!("{}, with {image}", runtime.program.display()))
        });
        found.map_or_else(Probe::from, Probe::ready)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let version = async {
            Runtime::find(&context.settings)?.run(context, "ask for its version", &["--version"]).await
        };
        let options = Options::read(&context.settings, None);
        let image = options.and_then(|options| options.image.check().map(|()| options.image.to_string()));
        vec![Check::new("Runtime", version.await), Check::new("Image", image)]
    }

    fn plan(&self, settings: &Settings, project: Option<&Path>) -> Result<SandboxConfig> {
        Ok(Options::read(settings, project)?.plan(runtime::list_folder(settings.env())))
    }

    /// A scheduler or a person shares out the GPUs with these, and a clean environment would show them all.
    fn given_variables(&self, settings: &Settings) -> Result<Env> {
        let names = if settings.flag("singularity_nv")? {
            &["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"][..]
        } else {
            &[]
        };
        Ok(names
            .iter()
            .filter_map(|name| Some(((*name).into(), settings.env().get(*name)?.clone())))
            .collect())
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        let instance = Instance::named(context, &spec.id)?;
        let started = self.start(context, spec, &instance).await;
        if started.is_err() && instance.folder.exists() {
            let _ = instance.destroy(context).await;
        }
        let started = started?;
        options::ignored(&context.settings).into_iter().for_each(|text| context.person.notice(text));
        Ok(Arc::new(started))
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        let instance = Instance::recall(context, &spec.id, handle)?;
        if !instance.folder.exists() {
            return instance.destroy(context).await.map(|()| None);
        }
        // Whatever its handle says, it may have been started or stopped since.
        Ok(Some(Arc::new(self.start(context, spec, &instance).await?)))
    }

    /// The limits are read anew at each start, which [`Sandbox::refresh`] asks for.
    async fn adjust(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Result<Shape> {
        let (wanted, mut shape) = (self.plan(&context.settings, None)?.shape, spec.plan.shape.clone());
        shape.retain(|key, _| !options::is_limit(key));
        shape.extend(wanted.into_iter().filter(|(key, _)| options::is_limit(key)));
        Ok(shape)
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let running = match Instance::running(context).await {
            Err(failure) if failure.kind == FailureKind::NeedsSetup => return Ok(Vec::new()),
            running => running?,
        };
        let folders = std::fs::read_dir(instance::owner_folder(context)?).into_iter().flatten().flatten();
        let mut ids: Vec<SandboxId> =
            folders.filter_map(|entry| Some(entry.file_name().into_string().ok()?.into())).collect();
        ids.retain(|id| !running.contains(id) && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let stopped = ids.into_iter().map(|id| (id, SandboxState::Stopped));
        let all = running.into_iter().map(|id| (id, SandboxState::Running)).chain(stopped);
        let found = |(id, state)| {
            Ok(Found { handle: Instance::named(context, &id)?.handle(), id, state, is_disposable: false })
        };
        all.map(found).collect()
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        let instance = Instance::recall(context, &spec.id, handle)?;
        instance.stop(context, "--timeout=3").await?;
        Ok(instance.handle())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        Instance::recall(context, id, handle)?.destroy(context).await
    }
}
