//! A server in a sandbox, as listings and results show it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::ids::{RunId, SandboxId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PortRow {
    pub backend: String,
    pub sandbox_id: SandboxId,
    pub project: Option<PathBuf>,
    pub port: u16,
    /// On this machine's loopback.
    pub host_port: u16,
    pub url: String,
    /// The run that started it, if that is known.
    pub run_id: Option<RunId>,
}

impl PortRow {
    pub fn sentence(&self) -> String {
        format!("Port {} of the sandbox is at {} on the user's machine.", self.port, self.url)
    }
}
