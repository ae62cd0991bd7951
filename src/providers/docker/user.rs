//! Whom runs are, where their files must belong to the caller. They keep what the image's user has: its home, its
//! access to the container's files and, if it is root, its package managers.

use std::io::Read;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::blueprint::Blueprint;
use super::container::Container;
use super::engine_info::EngineInfo;
use super::exec::Account;
use crate::config::Settings;
use crate::executor::HELPERS;
use crate::failure::{OrFail, Result};
use crate::http::items;
use crate::provider_api::{Context, WORKSPACE};
use crate::text::compact_script;

/// Asks for the caller's id and nothing more.
pub const PLAIN_KEY: &str = "docker_run_as_host_user";
const LABEL: &str = "hermes-sandbox.user";
/// For a guest who gets no home of the image's.
const GUEST_HOME: &str = "/home/sandbox";
pub const HELPER: &str = "/.hermes-sandbox/helper";
const ROOTS_PROGRAMS: &str = "/.hermes-sandbox/bin";
/// `DAC_OVERRIDE` and `FOWNER`, for the files of the image's user.
const FILE_POWERS: u32 = 0b1010;
/// Whatever the container's root has.
const ROOTS_POWERS: u32 = u32::MAX >> 1;
const LONGEST_PASSWORD_FILE: usize = 1 << 20;

/// Opens the folder `$3` to the user `$1`, and lists them in the password file `$2`, as git and ssh want.
/// Root has no capabilities in another user's container, so `chown` may fail.
const WELCOME: &str = r#"[ -z "$3" ] || chown "$1" "$3" || chmod 1777 "$3"
[ -z "$2" ] || grep -q "^[^:]*:[^:]*:${1%:*}:" "$2" || echo "sandbox:x:$1::$HOME:/bin/sh" >>"$2""#;

/// It is kept in a label of the container.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// The caller's user and group, where the container's root is not the caller.
    guest: Option<(u32, u32)>,
    /// A path, or the image's user whose home it is. Empty for the container's own.
    home: String,
    /// A mask of the capabilities that the guest keeps.
    powers: u32,
}

/// How each of a container's programs is started.
pub struct Login {
    pub account: Account,
    /// Goes before the program.
    pub prefix: Vec<String>,
    pub more_path: &'static str,
    /// [`PLAIN_KEY`] as it was, where it makes a difference.
    pub was_plain: Option<bool>,
}

impl User {
    /// Chooses one and writes it into the blueprint. `image` is the engine's description.
    pub fn choose(
        blueprint: &mut Blueprint,
        settings: &Settings,
        engine: &EngineInfo,
        image: &Value,
    ) -> Result<()> {
        let mut user = Self::default();
        if blueprint.as_host_user && blueprint.field("/User").is_null() {
            if engine.remaps_users() && blueprint.field("UsernsMode").is_null() {
                *blueprint.field("UsernsMode") = "host".into();
            }
            let images_user = image["Config"]["User"].as_str().unwrap_or_default();
            let images_user = (!is_root(images_user)).then(|| images_user.split(':').next()).flatten();
            user.home = home_of(image, images_user);
            let (id, group) = (geteuid().as_raw(), getegid().as_raw());
            *blueprint.field("/User") = "0:0".into();
            if id != 0 && (!engine.maps_root() || blueprint.field("UsernsMode") == "keep-id") {
                user.guest = Some((id, group));
                if !settings.flag(PLAIN_KEY)? && can_change_user(blueprint) && helper_for(image).is_some() {
                    user.powers = if images_user.is_some() { FILE_POWERS } else { ROOTS_POWERS };
                }
                // Only a container that is root's has capabilities to pass on.
                *blueprint.field("/User") =
                    format!("{}:{group}", if user.powers == 0 { id } else { 0 }).into();
                *blueprint.field("/Env") = json!([format!("HOME={GUEST_HOME}")]);
            }
        }
        // An image that was committed from a sandbox would pass its own on.
        if user != Self::default() || !image["Config"]["Labels"][LABEL].is_null() {
            blueprint.field("/Labels")[LABEL] = json!(user).to_string().into();
        }
        Ok(())
    }

    /// From the engine's description of a container.
    pub fn of(details: &Value) -> Self {
        let label = details["Config"]["Labels"][LABEL].as_str();
        label.and_then(|label| serde_json::from_str(label).ok()).unwrap_or_default()
    }

    /// Once, in a new container. The engine makes the working directory for root, and knows nothing of a guest.
    pub async fn welcome(&self, container: &Container, details: &Value, blueprint: &Blueprint) -> Result<()> {
        let own = details["Config"]["User"].as_str().unwrap_or_default();
        // Whatever is mounted is the host's, and is left as it is.
        let ours = |path| if blueprint.is_mounted(path) { "" } else { path };
        let home = self.home(container).await.unwrap_or_else(|| GUEST_HOME.into());
        let (user, users, folder) = match self.guest {
            None if is_root(own) => return Ok(()),
            None => (own.into(), "", ours(WORKSPACE)),
            Some((id, group)) => {
                if details["HostConfig"]["ReadonlyRootfs"] != true {
                    let folders = [ours(&home), ours(WORKSPACE)].into_iter().filter(|path| !path.is_empty());
                    upload(container, folders.map(|path| (path, None)).collect(), (id, group)).await?;
                }
                (format!("{id}:{group}"), ours("/etc/passwd"), "")
            }
        };
        let words = ["/bin/sh", "-c", WELCOME, "sh", &user, users, folder];
        container.output(&words, &Account { home: home.clone(), ..Account::root() }).await.map(drop)
    }

    /// Each time that the container is connected to.
    pub async fn log_in(&self, container: &Container, details: &Value, context: &Context) -> Result<Login> {
        let was_plain = Some(context.settings.flag(PLAIN_KEY)?).filter(|_| self.powers != 0);
        let account = Account { user: String::new(), home: self.home(container).await.unwrap_or_default() };
        let mut login = Login { account, prefix: Vec::new(), more_path: "", was_plain };
        let Some((id, group)) = self.guest else { return Ok(login) };
        let more_path = if self.powers == ROOTS_POWERS { ROOTS_PROGRAMS } else { "" };
        if was_plain == Some(false) {
            if self.empower(container, details, more_path).await? {
                let numbers = [id, group, self.powers].map(|number| number.to_string());
                login.prefix = [HELPER.into(), "__as-user".into()].into_iter().chain(numbers).collect();
                return Ok(Login { more_path, ..login });
            }
            context.person.notice(
                "Our helper cannot change user in this container, so runs can change only your own files there. Put system packages in the image.".into(),
            );
        }
        login.account.user = format!("{id}:{group}");
        Ok(login)
    }

    async fn empower(&self, container: &Container, details: &Value, programs: &str) -> Result<bool> {
        if let Some(helper) = helper_of(container, details).await? {
            upload(container, vec![(HELPER, Some(helper))], (0, 0)).await?;
        }
        let script = compact_script(include_str!("../../../assets/empower.sh"));
        let guest = self.guest.map(|(id, group)| format!("{id} {group}")).unwrap_or_default();
        let words = ["/bin/sh", "-c", &script, "sh", HELPER, &self.powers.to_string(), programs, &guest];
        Ok(container.output(&words, &Account::root()).await?.trim() == "ready")
    }

    /// `None` where the image gives none.
    async fn home(&self, container: &Container) -> Option<String> {
        let mut home = self.home.clone();
        if !home.is_empty() && !home.starts_with('/') {
            let users = password_file(container).await?;
            let mut rows = users.lines().map(|line| line.split(':').collect::<Vec<_>>());
            home = rows.find(|row| row.len() > 5 && (row[0] == self.home || row[2] == self.home))?[5].into();
        }
        // An image may give a service a system folder for a home.
        let is_a_home =
            home.starts_with('/') && !["/", "/bin", "/dev", "/tmp", "/usr/sbin", "/sbin"].contains(&&*home);
        is_a_home.then_some(home)
    }
}

fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("" | "0" | "root"))
}

/// Root's home counts only if the image keeps tools there.
fn home_of(image: &Value, user: Option<&str>) -> String {
    let variable =
        |prefix| items(&image["Config"]["Env"]).find_map(|pair| pair.as_str()?.strip_prefix(prefix));
    let roots = variable("PATH=").filter(|path| path.contains("/root/")).map(|_| "/root");
    variable("HOME=").or(user).or(roots).unwrap_or_default().into()
}

fn can_change_user(blueprint: &mut Blueprint) -> bool {
    let added = blueprint.field("CapAdd").to_string();
    added.contains("SETUID") && added.contains("SETGID") && *blueprint.field("ReadonlyRootfs") != true
}

/// The one for its image, if this build has that.
pub async fn helper_of(container: &Container, details: &Value) -> Result<Option<&'static [u8]>> {
    let path = format!("/images/{}/json", details["Image"].as_str().unwrap_or_default());
    Ok(helper_for(&container.api.look_up("look up the container's image", &path).await?.unwrap_or_default()))
}

fn helper_for(image: &Value) -> Option<&'static [u8]> {
    let wanted = match image["Architecture"].as_str()? {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        _ => return None,
    };
    HELPERS.iter().find(|(name, _, program)| *name == wanted && !program.is_empty()).map(|helper| helper.2)
}

async fn password_file(container: &Container) -> Option<String> {
    let options = DownloadFromContainerOptions { path: "/etc/passwd".into() };
    let mut pieces =
        std::pin::pin!(container.api.docker.download_from_container(&container.id, Some(options)));
    let (mut archive, mut text) = (Vec::new(), String::new());
    while let Some(piece) = pieces.try_next().await.ok()?.filter(|_| archive.len() < LONGEST_PASSWORD_FILE) {
        archive.extend_from_slice(&piece);
    }
    tar::Archive::new(&archive[..]).entries().ok()?.next()?.ok()?.read_to_string(&mut text).ok()?;
    Some(text)
}

/// Each entry is a program, or without content a folder. The engine unpacks them with the owner that they name.
pub async fn upload(
    container: &Container,
    entries: Vec<(&str, Option<&[u8]>)>,
    (id, group): (u32, u32),
) -> Result<()> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if content.is_some() {
            tar::EntryType::Regular
        } else {
            tar::EntryType::Directory
        });
        let content = content.unwrap_or_default();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        header.set_uid(id.into());
        header.set_gid(group.into());
        archive.append_data(&mut header, path.trim_start_matches('/'), content).or_fail("pack a folder")?;
    }
    let body = bollard::body_full(archive.into_inner().or_fail("pack a folder")?.into());
    let options = UploadToContainerOptions { path: "/".into(), ..UploadToContainerOptions::default() };
    let uploaded = container.api.docker.upload_to_container(&container.id, Some(options), body).await;
    uploaded.map_err(|error| container.api.failure("copy our own files into the container", &error))
}
