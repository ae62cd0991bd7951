//! The caller's variables that name a place which a jail does not have.

use std::path::{Path, PathBuf};

use super::view::{BASE_FOLDERS, Site, system};
use crate::config::Env;
use crate::failure::{Result, bail, failed_to};
use crate::ids::SandboxId;

/// What takes their place.
pub struct Variables {
    /// As it is spelled inside.
    pub home: PathBuf,
    /// Where `/tmp` itself is not the jail's.
    pub tmp: Option<PathBuf>,
}

/// A link to the sandbox's temporary folder, whose own path is too long to have a socket in it.
pub fn short_tmp(id: &SandboxId) -> PathBuf {
    format!("/tmp/hermes-sandbox-tmp-{id}").into()
}

impl Variables {
    /// For a jail whose home and temporary folder are at their host paths.
    pub fn without_mounts(id: &SandboxId, folder: &Path) -> Result<Self> {
        let (link, tmp) = (short_tmp(id), folder.join("tmp"));
        let _ = std::fs::remove_file(&link);
        if link.symlink_metadata().is_ok() {
            bail!("{} belongs to another user. Have it removed.", link.display());
        }
        std::os::unix::fs::symlink(tmp, &link).map_err(failed_to("create", &link))?;
        Ok(Self { home: folder.join("home"), tmp: Some(link) })
    }

    /// `unusable` are those that would send a tool to a folder that it cannot write in.
    pub fn adapt(&self, env: &mut Env, site: &Site, unusable: &[&str]) {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        env.insert("HOME".into(), text(&self.home));
        let is_moved = |(name, usual): &(&str, &str)| {
            env.get(*name)
                .is_some_and(|it| self.home.join(usual) != Path::new(it) && !site.is_writable(it.as_ref()))
        };
        let moved: Vec<_> = BASE_FOLDERS.into_iter().filter(is_moved).map(|(name, _)| name).collect();
        moved.iter().chain(unusable).chain(&["GIT_CONFIG_GLOBAL"]).for_each(|name| drop(env.remove(*name)));

        let tmp = text(self.tmp.as_deref().unwrap_or(Path::new("/tmp")));
        env.extend(self.tmp.iter().map(|_| ("TMPDIR".into(), tmp.clone())));
        let runtime = system::runtime_folder();
        for name in ["TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"] {
            let is_there = |folder: &str| {
                site.is_writable(folder.as_ref())
                    || (self.tmp.is_none() && ["/var/tmp", &runtime].contains(&folder))
            };
            env.get_mut(name)
                .filter(|folder| !is_there(folder))
                .into_iter()
                .for_each(|folder| folder.clone_from(&tmp));
        }
        // Java reads neither variable.
        if self.tmp.is_some() {
            let options = format!("-Duser.home=\"{}\" -Djava.io.tmpdir={tmp}", self.home.display());
            let given = env.remove("JAVA_TOOL_OPTIONS").map(|given| format!(" {given}")).unwrap_or_default();
            env.insert("JAVA_TOOL_OPTIONS".into(), options + &given);
        }
        // No hard link crosses from its cache to the project, and uv would warn of that each time.
        env.entry("UV_LINK_MODE".into()).or_insert("copy".into());
    }
}
