//! Turns a blueprint into a running container, and leaves none behind when that fails.

use std::sync::Arc;

use bollard::query_parameters::UploadToContainerOptions;
use http::Method;
use jiff::Timestamp;

use super::api::{Api, is_not_found, refusal};
use super::blueprint::{Blueprint, extra_args, push};
use super::container::{Container, ID_LABEL, OWNER_LABEL, PERSISTENT_LABEL};
use super::engine_info::{EngineInfo, GUEST_HOME, is_default_disk, no_disk_quota};
use super::reaper::reap;
use super::volume::Volume;
use crate::failure::{OrFail, Result, bail};
use crate::http::segment;
use crate::ids::SandboxId;
use crate::provider_api::{Context, Input, Launch, Sandbox, SandboxSpec, WORKSPACE};

/// Opens the folder `$3` to the user `$1`, and lists them in the password file `$2`, as git and ssh want.
/// Root has no capabilities in another user's container, so `chown` may fail.
const WELCOME: &str = r#"[ -z "$3" ] || chown "$1" "$3" || chmod 1777 "$3"
[ -z "$2" ] || grep -q "^[^:]*:[^:]*:${1%:*}:" "$2" || echo "sandbox:x:$1::$HOME:/bin/sh" >>"$2""#;

pub fn name(id: &SandboxId) -> String {
    format!("hermes-sandbox-{id}")
}

pub async fn create(context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
    let mut blueprint = Blueprint::new(&context.settings, spec.project.as_deref())?;
    if let Some(mount) = spec.own_path_mount().filter(|mount| !blueprint.is_mounted(&mount.inside)) {
        let (field, entry) = Volume::bind(&mount.host, &mount.inside, "The project").entry();
        push(blueprint.field(field), entry);
    }
    blueprint.volumes.iter().try_for_each(|volume| volume.refuse_our_state(&context.places))?;
    let api = Api::connect(blueprint.endpoint.clone(), &context.settings).await?;
    let host = EngineInfo::of(&api).await?;
    let dropped = host.fit_limits(&mut blueprint)?;
    if !dropped.is_empty() {
        context.person.notice(format!(
            "{} cannot limit {} here, so the sandbox runs without.",
            api.title,
            dropped.join(", ")
        ));
    }
    if !api.is_podman {
        extra_args::read_seccomp_profiles(&mut blueprint)?;
    }
    let is_guest = host.fit_user(&mut blueprint);
    blueprint.image.ensure(&api, context).await?;
    let labels = blueprint.field("/Labels");
    labels[OWNER_LABEL] = context.places.owner.as_str().into();
    labels[ID_LABEL] = (*spec.id).into();
    labels[PERSISTENT_LABEL] = spec.persistent.to_string().into();

    let container = Container { id: submit(&api, &mut blueprint, &spec.id).await?, api };
    // What the reaper cannot remove now is no reason to fail this run.
    let starting = async {
        container.act("start").await?;
        prepare(&container, &blueprint, is_guest).await
    };
    let (started, _) = tokio::join!(starting, reap(&container.api, context));
    if started.is_err() {
        // The first failure is the one to report. `sandboxes prune` finds what cannot be removed now.
        let _ = container.remove().await;
    }
    started.map(|()| Arc::new(container) as _)
}

/// Returns the new container's id.
async fn submit(api: &Api, blueprint: &mut Blueprint, id: &SandboxId) -> Result<String> {
    let path =
        format!("/containers/create?name={}&platform={}", name(id), segment(&blueprint.image.platform));
    let mut created = api.post(&path, Some(&blueprint.body)).await;
    let says = created.as_ref().err().and_then(refusal).unwrap_or_default().to_lowercase();
    if (says.contains("storage") || says.contains("quota")) && !blueprint.field("StorageOpt").take().is_null()
    {
        if !is_default_disk(blueprint) {
            return Err(no_disk_quota());
        }
        created = api.post(&path, Some(&blueprint.body)).await;
    }
    let created =
        created.map_err(|error| api.failure("create a container from the docker_* settings", &error))?;
    Ok(created["Id"].as_str().map_or_else(|| name(id), Into::into))
}

/// For a container that was started by a creation which was then cut short.
pub async fn finish(container: &Container, context: &Context, spec: &SandboxSpec) -> Result<()> {
    let mut blueprint = Blueprint::new(&context.settings, spec.project.as_deref())?;
    let is_guest = EngineInfo::of(&container.api).await?.fit_user(&mut blueprint);
    prepare(container, &blueprint, is_guest).await
}

async fn prepare(container: &Container, blueprint: &Blueprint, is_guest: bool) -> Result<()> {
    tokio::try_join!(check_binds(container, blueprint), welcome(container, blueprint, is_guest)).map(drop)
}

/// An engine in a VM or behind a tunnel looks local, but mounts its own folder of that name.
async fn check_binds(container: &Container, blueprint: &Blueprint) -> Result<()> {
    for volume in &blueprint.volumes {
        let Some(host) = volume.host() else { continue };
        let mut entries = std::fs::read_dir(host).into_iter().flatten().flatten();
        let Some(name) = entries
            .find_map(|entry| entry.file_name().into_string().ok().filter(|_| !entry.path().is_symlink()))
        else {
            continue;
        };
        let inside = segment(&format!("{}/{name}", volume.inside));
        let path = format!("/containers/{}/archive?path={inside}", container.id);
        let is_missing =
            container.api.request(Method::HEAD, &path, None).await.is_err_and(|error| is_not_found(&error));
        if is_missing && host.join(name).exists() {
            bail!(
                "{}: the engine at {} does not see the files in {}. Share that folder with its machine, or copy them with `hermes-sandbox cp`.",
                volume.origin,
                container.api.endpoint.host,
                host.display()
            );
        }
    }
    Ok(())
}

/// The engine makes the working directory for root, and knows nothing of the host's user.
async fn welcome(container: &Container, blueprint: &Blueprint, is_guest: bool) -> Result<()> {
    let details = container.inspect().await?.unwrap_or_default();
    let user = details["Config"]["User"].as_str().unwrap_or_default();
    if matches!(user.split(':').next(), Some("" | "0" | "root")) {
        return Ok(());
    }
    // Whatever is mounted is the host's, and is left as it is.
    let ours =
        |path: &'static str, is_wanted: bool| (is_wanted && !blueprint.is_mounted(path)).then_some(path);
    if is_guest && details["HostConfig"]["ReadonlyRootfs"] != true {
        give_folders(container, [ours(GUEST_HOME, true), ours(WORKSPACE, true)]).await?;
    }
    let [users, folder] =
        [ours("/etc/passwd", is_guest), ours(WORKSPACE, !is_guest)].map(Option::unwrap_or_default);
    let launch = Launch::new(&["/bin/sh", "-c", WELCOME, "sh", user, users, folder], Input::Empty, None);
    container.exec(launch, Some("0:0")).await?.succeeds().await.map(drop)
}

/// Makes `folders` the host user's. The engine unpacks an archive with the owners that it names.
async fn give_folders(container: &Container, folders: [Option<&str>; 2]) -> Result<()> {
    let mut archive = tar::Builder::new(Vec::new());
    for folder in folders.into_iter().flatten() {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Directory);
        header.set_size(0);
        header.set_mode(0o755);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        archive
            .append_data(&mut header, folder.trim_start_matches('/'), std::io::empty())
            .or_fail("pack a folder")?;
    }
    let body = bollard::body_full(archive.into_inner().or_fail("pack a folder")?.into());
    let options = UploadToContainerOptions { path: "/".into(), ..UploadToContainerOptions::default() };
    let uploaded = container.api.docker.upload_to_container(&container.id, Some(options), body).await;
    uploaded.map_err(|error| container.api.failure("make your home in the container", &error))
}
