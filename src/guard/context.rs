//! What is judged, and where it would run.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    /// Shell text.
    Script(&'a str),
    /// A whole program in `python`, `javascript`, `bash` or another language.
    Code { language: &'a str, source: &'a str },
    /// A file or folder to be read.
    Read(&'a str),
    /// A file or folder to be written.
    Write(&'a str),
}

impl<'a> Subject<'a> {
    /// The text that the spans of findings point into.
    pub fn text(self) -> &'a str {
        match self {
            Self::Script(text) | Self::Code { source: text, .. } | Self::Read(text) | Self::Write(text) => {
                text
            }
        }
    }
}

/// A host folder that a sandbox can see.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub host: String,
    pub inside: String,
    pub writable: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct RunContext<'a> {
    /// Absolute, or empty when it is not known yet.
    pub cwd: &'a str,
    /// Absolute, or empty when it is not known yet.
    pub home: &'a str,
    /// Every variable that the run starts with.
    pub variables: &'a BTreeMap<String, String>,
    /// Those that came from the person's own environment, before the session and the request had their say.
    pub inherited: &'a BTreeMap<String, String>,
    /// The session's functions and aliases, as shell text.
    pub prelude: &'a str,
    pub stdin_is_piped: bool,
    /// The run's files are this machine's own.
    pub on_host: bool,
    pub skip_container_guards: bool,
    pub persistent: bool,
    /// The user counts a persistent sandbox's own files as disposable.
    pub waive_persistent: bool,
    pub mounts: &'a [Mount],
    /// What the sandbox says that each of [`super::Judgement::lookups`] leads to.
    pub real_paths: &'a BTreeMap<String, Vec<String>>,
}

impl<'a> RunContext<'a> {
    pub(super) fn is_inherited(&self, name: &str) -> bool {
        self.inherited.get(name) == self.variables.get(name)
    }

    /// This machine, with no session and no input.
    pub fn host(cwd: &'a str, home: &'a str) -> Self {
        static NO_VARIABLES: BTreeMap<String, String> = BTreeMap::new();
        static NO_PATHS: BTreeMap<String, Vec<String>> = BTreeMap::new();
        Self {
            cwd,
            home,
            variables: &NO_VARIABLES,
            inherited: &NO_VARIABLES,
            prelude: "",
            stdin_is_piped: false,
            on_host: true,
            skip_container_guards: false,
            persistent: true,
            waive_persistent: false,
            mounts: &[],
            real_paths: &NO_PATHS,
        }
    }
}
