//! Where images and sandboxes are kept.

use std::path::PathBuf;

use crate::config::Settings;
use crate::failure::{Result, failure};
use crate::provider_api::Context;
use crate::text::visible;

/// Holds built images and each owner's sandboxes. Hermes deletes `hermes-*` in the scratch folder.
pub fn data_folder(context: &Context) -> Result<PathBuf> {
    let scratch = context.settings.variable("TERMINAL_SCRATCH_DIR").map(PathBuf::from);
    let scratch = scratch.filter(|path| path.is_absolute());
    let chosen = if scratch.is_some() { scratch } else { full_path(&context.settings, "sandbox_dir")? };
    Ok(chosen.unwrap_or_else(|| context.places.data.clone()).join("apptainer"))
}

/// A relative path would be the daemon's or the runtime's, and neither is in the caller's directory.
pub fn full_path(settings: &Settings, key: &str) -> Result<Option<PathBuf>> {
    match settings.path(key)? {
        Some(path) if path.is_relative() => {
            Err(failure!(NeedsSetup, "{key} is `{}`. Give a full path.", visible(&path.to_string_lossy())))
        }
        path => Ok(path),
    }
}
