//! One instance with its files on the host.

use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::folders::data_folder;
use super::options::{Options, Overlay, plain};
use super::runtime::{Runtime, complains_of};
use crate::config::Settings;
use crate::failure::{Failure, OrFail, Result};
use crate::http::items;
use crate::ids::SandboxId;
use crate::provider_api::{
    Context, Handle, Launch, Process, Restart, Sandbox, SandboxSpec, Shortage, Transport, WORKSPACE,
    configured_directory, mounted_directory,
};
use crate::providers::entry::Entry;
use crate::providers::process;
use crate::state::create_private_directory;

/// The same for every user, and hides nothing of the image's.
const HOME: &str = "/home/sandbox";

pub fn owner_folder(context: &Context) -> Result<PathBuf> {
    Ok(data_folder(context)?.join(&context.places.owner))
}

/// An instance has no labels, so its name carries the owner.
fn name_prefix(context: &Context) -> String {
    format!("hs-{}-", context.places.owner)
}

#[derive(Clone)]
pub struct Instance {
    pub runtime: Runtime,
    pub folder: PathBuf,
    pub has_project: bool,
    pub name: String,
    /// [`Options::edition`] when it was started.
    pub edition: Option<String>,
    pub entry: Entry,
}

impl Instance {
    pub fn named(context: &Context, id: &SandboxId) -> Result<Self> {
        Self::recall(context, id, &Handle::new())
    }

    /// Goes by the handle, so that it can be stopped from a shell that has not loaded the module.
    pub fn recall(context: &Context, id: &SandboxId, handle: &Handle) -> Result<Self> {
        let program = handle.get("program").map(PathBuf::from).filter(|program| program.exists());
        let mut runtime = match program {
            Some(program) => Runtime { program, list_folder: String::new() },
            None => Runtime::find(&context.settings)?,
        };
        runtime.list_folder = handle.get("list").cloned().unwrap_or(runtime.list_folder);
        let folder = handle.get("folder").map(PathBuf::from).filter(|folder| folder.ends_with(&**id));
        let folder = folder.map_or_else(|| owner_folder(context).map(|owners| owners.join(&**id)), Ok)?;
        let (name, edition) = (name_prefix(context) + id, handle.get("edition").cloned());
        Ok(Self { runtime, folder, has_project: false, name, edition, entry: Entry::default() })
    }

    pub async fn running(context: &Context) -> Result<Vec<SandboxId>> {
        const STEP: &str = "list the instances";
        let listed =
            Runtime::find(&context.settings)?.run(context, STEP, &["instance", "list", "--json"]).await?;
        let listed: serde_json::Value = serde_json::from_str(&listed).or_fail(STEP)?;
        let names = items(&listed["instances"]).filter_map(|entry| entry["instance"].as_str());
        let prefix = name_prefix(context);
        Ok(names.filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned().into())).collect())
    }

    pub async fn start(&self, context: &Context, options: &Options, image: &Path) -> Result<()> {
        let folder = plain(&self.folder)?;
        let mut arguments = ["--quiet", "instance", "start", "--containall"].map(String::from).to_vec();
        arguments.extend(options.arguments()?);
        // Without these two, /tmp and the home share 64 MB of memory.
        arguments.extend([format!("--workdir={folder}/work"), self.home_argument()]);
        let overlay = match &options.overlay {
            Overlay::Own => Some(format!("{folder}/overlay")),
            Overlay::Given(path) => Some(plain(path)?.to_owned()),
            Overlay::Memory => None,
        };
        arguments.push(
            overlay.as_ref().map_or_else(|| "--writable-tmpfs".into(), |path| format!("--overlay={path}")),
        );
        arguments.extend(is_root_without_all_capabilities().then(|| "--userns".into()));
        arguments.extend([image.display().to_string(), self.name.clone()]);
        create_private_directory(&self.folder)?;
        for part in ["overlay", "work", "home"] {
            create_private_directory(&self.folder.join(part))?;
        }

        let step = format!("start an instance of {}", options.image);
        let mut started = self.runtime.run(context, &step, &arguments).await;
        // Where /dev/fuse is for root alone, a SIF file can only be unpacked.
        let is_about_fuse =
            |failure| complains_of(failure, &["fuse", "squashfuse", "fusermount", "fusermount3"]);
        if image.is_file() && started.as_ref().is_err_and(is_about_fuse) {
            arguments.insert(3, "--unsquash".into());
            started = self.runtime.run(context, &step, &arguments).await;
        }
        started.map(drop).map_err(|failure| advise(failure, options, overlay.as_deref()))
    }

    /// `manner` is a flag of `instance stop`. One that is not running is no error.
    pub async fn stop(&self, context: &Context, manner: &str) -> Result<()> {
        let step = format!("stop the instance {}", self.name);
        match self.runtime.run(context, &step, &["instance", "stop", manner, &self.name]).await {
            Err(failure) if !failure.message.contains("no instance found") => Err(failure),
            _ => Ok(()),
        }
    }

    pub async fn destroy(&self, context: &Context) -> Result<()> {
        self.stop(context, "--force").await?;
        crate::providers::files::remove_folder(self.folder.clone()).await
    }

    fn home_argument(&self) -> String {
        format!("--home={}/home:{HOME}", self.folder.display())
    }
}

#[async_trait]
impl Sandbox for Instance {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        // An instance's `--containall` does not apply to what is run in it: that takes `--cleanenv` again.
        let mut command = self.runtime.command(context);
        command.args(["--silent", "exec", "--cleanenv", &self.home_argument(), "--pwd", HOME]);
        command.arg(format!("instance://{}", self.name)).args(self.entry.wrap(launch.argv.clone(), ""));
        process::start(command, &launch)
    }

    fn handle(&self) -> Handle {
        let mut handle = Handle::from([
            ("instance".into(), self.name.clone()),
            ("program".into(), self.runtime.program.display().to_string()),
            ("list".into(), self.runtime.list_folder.clone()),
            ("folder".into(), self.folder.display().to_string()),
        ]);
        handle.extend(self.edition.clone().map(|edition| ("edition".into(), edition)));
        handle
    }

    /// A `cwd` in the caller's home is meant for the host's backend, unless a bind puts it in the instance too.
    fn workdir(&self, settings: &Settings) -> Result<Option<String>> {
        if self.has_project {
            return Ok(Some(WORKSPACE.into()));
        }
        let mounts = Options::read(settings, None)?.mounts;
        Ok(mounted_directory(settings, &mounts)?.or(configured_directory(settings)?).or(Some(HOME.into())))
    }

    async fn explain_shortage(&self, context: &Context, shortage: Shortage) -> Option<String> {
        Options::read(&context.settings, None).ok()?.explain(shortage).map(Into::into)
    }

    async fn refresh(&self, context: &Context, _: &SandboxSpec) -> Result<Option<Restart>> {
        let wanted = Options::read(&context.settings, None).ok().map(|options| options.edition());
        let is_stale = self.edition.as_ref().zip(wanted).is_some_and(|(own, wanted)| *own != wanted);
        let reason = "The file of singularity_image, or a limit, has changed.".into();
        Ok(is_stale.then_some(Restart { reason, is_urgent: false }))
    }
}

fn advise(failure: Failure, options: &Options, overlay: Option<&str>) -> Failure {
    let limits = options.limits();
    let advice = match overlay {
        Some(overlay) if complains_of(&failure, &["in use", "locked", "busy"]) => {
            format!("The overlay {overlay} is locked by another process. Stop that process, then try again.")
        }
        _ if complains_of(&failure, &["cgroup", "cgroups"]) && !limits.is_empty() => {
            format!("This host cannot enforce limits. Set {} to 0.", limits.join(" and "))
        }
        Some(_) if complains_of(&failure, &["overlay", "overlayfs"]) => {
            "Set singularity_overlay to an image from `apptainer overlay create`, or to tmpfs.".into()
        }
        _ => return failure,
    };
    Failure::of(failure.kind, format!("{}. {advice}", failure.message.trim_end_matches('.')))
}

/// As root the runtime asks for every capability, which fails in most containers and some virtual machines.
fn is_root_without_all_capabilities() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let last = read("/proc/sys/kernel/cap_last_cap").trim().parse::<u32>().unwrap_or_default();
    rustix::process::geteuid().is_root() && process::own_status_mask("CapBnd:").count_ones() <= last
}
