//! Finds the Hermes home the way Hermes does, profiles included.

use std::path::{Path, PathBuf};

use super::{Env, files};
use crate::failure::{Result, failed_to, failure};

/// `HERMES_HOME`, else `~/.hermes`; and within it the active profile, unless it is a profile itself.
pub fn hermes_home(env: &Env) -> Result<PathBuf> {
    let chosen = env.get("HERMES_HOME").map(|path| path.trim()).filter(|path| !path.is_empty());
    let root = expand_tilde(chosen.unwrap_or("~/.hermes"), env)?;
    let root = std::path::absolute(&root).map_err(failed_to("find", &root))?;
    if root.parent().is_some_and(|parent| parent.ends_with("profiles")) {
        return Ok(root);
    }
    let marker = root.join("active_profile");
    let name = files::read(&marker)?.trim_start_matches(files::BOM).trim().to_lowercase();
    if name.is_empty() || name == "default" {
        return Ok(root);
    }
    let profile = root.join("profiles").join(&name);
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) && profile.is_dir() {
        return Ok(profile);
    }
    Err(failure!(
        "{} names the profile {name:.64?}, which does not exist. Name another, or remove that file.",
        marker.display()
    ))
}

pub fn expand_tilde(path: &str, env: &Env) -> Result<PathBuf> {
    let Some(rest) = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) else {
        return Ok(path.into());
    };
    let home = env.get("HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(std::env::home_dir);
    let home = home.ok_or_else(|| failure!("Could not find your home directory. Set HOME and try again."))?;
    Ok(home.components().chain(Path::new(rest.trim_start_matches('/')).components()).collect())
}
