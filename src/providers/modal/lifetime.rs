//! A lifetime that no renewal extends. Near its end the files are moved to a new sandbox,
//! which must not happen under a running command.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{RwLock, RwLockWriteGuard};

use crate::config::{Field, FieldKind, Settings};
use crate::failure::Result;
use crate::provider_api::{Context, Handle, Input, Launch, Process};
use crate::providers::cloud::Creation;
use crate::state::locked;
use crate::text::span;

/// In a handle: when the vendor will end the sandbox, in seconds since 1970.
pub const ENDS: &str = "ends";
pub const LIFETIME_KEY: &str = "modal_lifetime_seconds";
const LONGEST: u64 = 86_400;

/// A short script of our own. `true` resets the idle timer of a vendor that has no call for that.
pub fn short_script(script: &str) -> Launch {
    Launch::new(&["/bin/sh", "-c", script], Input::Empty, Some(Duration::from_secs(60)))
}

/// A running sandbox's handle, which changes when its files move.
pub struct Lifetime {
    handle: Mutex<Handle>,
    /// Read by each running command, and written by a move.
    turn: Arc<RwLock<()>>,
    pub creation: Creation,
}

impl Lifetime {
    pub fn field() -> Field {
        let help = "Seconds after which a sandbox is ended, and its files are moved to a new one.";
        Field::new(LIFETIME_KEY, "Lifetime", FieldKind::Seconds { least: 6, most: LONGEST as i64 }, help)
            .default_to("3600")
            .advanced()
    }

    /// How long a new sandbox lives: as the settings say, and long enough to be renewed several times.
    pub fn length(settings: &Settings, expiry: Duration) -> Result<Duration> {
        let seconds = settings.integer(LIFETIME_KEY)?.unwrap_or_default().unsigned_abs();
        Ok(Duration::from_secs(seconds.max(2 * expiry.as_secs()).min(LONGEST)))
    }

    /// The entry of a handle for a sandbox that starts now.
    pub fn entry(length: Duration) -> (String, String) {
        (ENDS.into(), Timestamp::now().as_second().saturating_add_unsigned(length.as_secs()).to_string())
    }

    pub fn new(creation: &Creation, handle: Handle) -> Self {
        Self { handle: Mutex::new(handle), turn: Arc::default(), creation: creation.clone() }
    }

    pub fn handle(&self) -> MutexGuard<'_, Handle> {
        locked(&self.handle)
    }

    pub fn remaining(&self) -> Duration {
        let ends: i64 = self.handle().get(ENDS).and_then(|ends| ends.parse().ok()).unwrap_or_default();
        Duration::from_secs(ends.saturating_sub(Timestamp::now().as_second()).max(0).unsigned_abs())
    }

    pub fn is_ending(&self) -> bool {
        self.remaining() <= self.creation.expiry.min(Duration::from_secs(LONGEST / 2))
    }

    /// Holds off new commands. `None`, after a warning, while one is running.
    pub fn exclusively(&self, context: &Context) -> Option<RwLockWriteGuard<'_, ()>> {
        self.turn.try_write().inspect_err(|_| self.warn(context)).ok()
    }

    pub fn warn(&self, context: &Context) {
        context.person.notice(format!(
            "This sandbox reaches the end of its lifetime in {}, and any command that is running then ends \
             with it. For longer commands, raise {LIFETIME_KEY}.",
            span(self.remaining().max(Duration::from_secs(1)))
        ));
    }

    pub fn announce_move(&self, context: &Context) {
        context.person.notice(format!(
            "The sandbox neared the end of its lifetime ({LIFETIME_KEY}), so its files were moved to a new \
             one. Any background jobs have ended."
        ));
    }

    /// Starts a program once any move is over, and holds off the next until it has exited.
    pub async fn admit<F: Future<Output = Result<Process>>>(
        &self,
        context: &Context,
        launch: Launch,
        start: impl FnOnce(Launch) -> F,
    ) -> Result<Process> {
        let turn = self.turn.clone().read_owned().await;
        if launch.timeout > Some(self.remaining()) {
            self.warn(context);
        }
        Ok(Process { turn: Some(turn), ..start(launch).await? })
    }
}
