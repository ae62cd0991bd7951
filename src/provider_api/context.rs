//! What a provider is given with each call: the caller's settings, and a way to reach the person.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::failure::{Result, failure};
use crate::state::StateDirs;

#[derive(Clone)]
pub struct Context {
    /// Resolved for this request. Read variables from here, never from the daemon's own environment.
    pub settings: Settings,
    pub places: Arc<StateDirs>,
    pub person: Arc<dyn Person>,
}

impl Context {
    /// The same settings, for work that no caller follows.
    pub fn unattended(&self) -> Self {
        Self { person: Arc::new(Nobody(None)), ..self.clone() }
    }
}

#[async_trait]
pub trait Person: Send + Sync {
    /// Never blocks, and may be dropped.
    fn progress(&self, progress: Progress);

    /// Why the sandbox that is being made or woken waits in a queue. The wait may be given up at any moment.
    fn queued(&self, reason: String) {
        self.progress(Progress { step: reason, done: 0, total: None });
    }

    /// A warning that the caller sees once, apart from the command's output.
    fn notice(&self, text: String);

    /// Asks every approver. Anything but a yes, absence too, is a failure that says what happened.
    async fn confirm(&self, question: &str, detail: &str) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// `Pulling debian:12`
    pub step: String,
    /// In bytes.
    pub done: u64,
    pub total: Option<u64>,
}

/// Notices go to the log, and to a later caller if there is somewhere to leave them.
pub struct Nobody(pub Option<tokio::sync::mpsc::Sender<String>>);

#[async_trait]
impl Person for Nobody {
    fn progress(&self, _progress: Progress) {}

    fn notice(&self, text: String) {
        tracing::warn!("{text}");
        self.0.iter().for_each(|later| _ = later.try_send(text.clone()));
    }

    async fn confirm(&self, question: &str, _detail: &str) -> Result<()> {
        Err(failure!(NeedsSetup, "{question} Nobody was asked: run a command there to answer it."))
    }
}
