//! The flags that may stand before or after any command. None is ever dropped without a word.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clap::builder::{PathBufValueParser, StringValueParser, TypedValueParser};

use crate::failure::{Result, bail, failed_to, failure};
use crate::protocol::Target;

#[derive(clap::Args)]
pub struct Globals {
    /// Use this backend instead of the default
    #[arg(long, visible_alias = "sandbox", global = true, value_name = "NAME")]
    #[arg(value_parser = StringValueParser::new().try_map(one_value()))]
    pub backend: Option<String>,
    /// Work on this folder; a container mounts it, and another machine gets a mirror
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(value_parser = PathBufValueParser::new().try_map(one_value()))]
    pub project: Option<PathBuf>,
    /// Work on no folder, whatever the settings say
    #[arg(long, global = true)]
    pub no_project: bool,
}

/// Which of them a command has a use for.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    All,
    Backend,
    Nothing,
}

/// clap lets a global flag after a command replace the same one before it, which would undo a wrapper's choice.
fn one_value<T: Clone + PartialEq + Debug>() -> impl Fn(T) -> Result<T> + Clone {
    let first = Arc::new(OnceLock::new());
    move |value| match first.get_or_init(|| value.clone()) {
        first if *first == value => Ok(value),
        first => Err(failure!("it is also given as {first:?}. Give it once.")),
    }
}

impl Globals {
    pub fn check(&self, takes: Takes) -> Result<()> {
        if self.project.is_some() && self.no_project {
            bail!("--project cannot be used with --no-project. Give one of them.");
        }
        let unused = [
            ("--backend", self.backend.is_some() && takes == Takes::Nothing),
            ("--project", self.project.is_some() && takes != Takes::All),
            ("--no-project", self.no_project && takes != Takes::All),
        ];
        // A script may put the same flags before every command, so this is no error.
        for (flag, _) in unused.into_iter().filter(|(_, is_unused)| *is_unused) {
            super::print::note(&format!("{flag} means nothing to this command, and is ignored."));
        }
        Ok(())
    }

    pub fn target(&self) -> Result<Target> {
        let absolute = |folder: &PathBuf| std::path::absolute(folder).map_err(failed_to("find", folder));
        let project = self.project.as_ref().map(absolute).transpose()?;
        let (backend, no_project) = (self.backend.clone(), self.no_project);
        Ok(Target { backend, project, no_project, ..Target::default() })
    }
}
