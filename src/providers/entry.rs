//! What every program in a container starts with: a locale, `~/.local/bin`, and git set up for the mounted folders.

use std::path::Path;

use super::git;
use crate::provider_api::{Context, SandboxSpec};
use crate::text::compact_script;

#[derive(Clone, Default)]
pub struct Entry {
    /// Empty where nothing is mounted.
    git_config: String,
}

impl Entry {
    /// A mount's owner is often not the container's user, and the container has no other users to distrust.
    pub fn trusting() -> Self {
        Self { git_config: "[safe]\n\tdirectory = *\n".into() }
    }

    pub async fn of(context: &Context, spec: &SandboxSpec) -> Self {
        if spec.plan.mounts.is_empty() {
            return Self::default();
        }
        let Self { mut git_config } = Self::trusting();
        git_config.extend(git::upkeep_setting(&spec.plan.mounts));
        let folder = spec.project.as_deref().unwrap_or(Path::new("/"));
        git_config.extend(git::identity(context.settings.env(), folder).await);
        Self { git_config }
    }

    /// `more_path` goes before the image's `PATH`, unless it is empty.
    pub fn wrap(&self, argv: Vec<String>, more_path: &str) -> Vec<String> {
        let script = compact_script(include_str!("../../assets/enter-container.sh"));
        ["/bin/sh", "-c", &script, "sh", &self.git_config, more_path]
            .map(String::from)
            .into_iter()
            .chain(argv)
            .collect()
    }
}
