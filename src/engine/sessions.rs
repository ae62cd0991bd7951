//! Named lines of work. Their state stays in memory, as an export may be a secret. A session's runs may
//! overlap: each starts from the state as it stood, and its changes are merged in when it ends.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::locked;
use crate::failure::{Failure, Result};
use crate::ids::{RunId, SandboxId};
use crate::protocol::{SessionRow, Target};
use crate::provider::SessionState;
use crate::text::visible;

/// An unused session is kept this long, and keeps the daemon running.
const SESSION_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const SUDO_ATTEMPTS: u32 = 3;
/// Failed attempts count this long, as runs without a session have no close that would clear them.
const SUDO_MEMORY: Duration = Duration::from_secs(15 * 60);

/// Where a run belongs. One without a session has no name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionKey {
    pub backend: String,
    pub project: Option<PathBuf>,
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Sessions {
    open: Mutex<BTreeMap<SessionKey, Session>>,
    failed_sudo: Mutex<BTreeMap<SessionKey, (u32, Instant)>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Session {
    state: SessionState,
    sandbox: Option<SandboxId>,
    runs: u64,
    last_used: Timestamp,
    #[serde(skip)]
    running: HashSet<RunId>,
}

impl Sessions {
    pub fn inherit(handed_over: Value) -> Self {
        let open: Vec<(SessionKey, Session)> = serde_json::from_value(handed_over).unwrap_or_default();
        Self { open: Mutex::new(open.into_iter().collect()), ..Self::default() }
    }

    pub fn hand_over(&self) -> Value {
        serde_json::to_value(locked(&self.open).iter().collect::<Vec<_>>()).unwrap_or_default()
    }

    /// Its state, and the sandbox in which it last ran.
    pub fn recall(&self, key: &SessionKey) -> Option<(SessionState, Option<SandboxId>)> {
        locked(&self.open).get(key).map(|session| (session.state.clone(), session.sandbox.clone()))
    }

    /// Opens the session with `state` if it is new. Says whether it was.
    pub fn begin(&self, key: &SessionKey, run: &RunId, state: &SessionState) -> bool {
        if key.name.is_none() {
            return false;
        }
        let mut open = locked(&self.open);
        let session =
            open.entry(key.clone()).or_insert_with(|| Session { state: state.clone(), ..Session::default() });
        session.runs += 1;
        session.last_used = Timestamp::now();
        session.running.insert(run.clone());
        session.runs == 1
    }

    /// Merges what the run changed, and gives the session's directory.
    pub fn end(
        &self,
        key: &SessionKey,
        run: &RunId,
        sandbox: &SandboxId,
        change: Option<(&SessionState, SessionState)>,
    ) -> Option<String> {
        let mut open = locked(&self.open);
        let session = open.get_mut(key)?;
        // One that was closed and opened again meanwhile is another session.
        session.running.take(run)?;
        session.last_used = Timestamp::now();
        session.sandbox = Some(sandbox.clone());
        if let Some((before, after)) = change {
            merge(&mut session.state, before, after);
        }
        Some(session.state.cwd.clone())
    }

    pub fn list(&self) -> Vec<SessionRow> {
        let row = |(key, session): (&SessionKey, &Session)| SessionRow {
            name: key.name.clone().unwrap_or_default(),
            backend: key.backend.clone(),
            project: key.project.clone(),
            sandbox_id: session.sandbox.clone(),
            cwd: Some(session.state.cwd.clone()),
            runs: session.runs,
            running: !session.running.is_empty(),
            last_used: session.last_used,
        };
        locked(&self.open).iter().map(row).collect()
    }

    /// The one session that `target` means. What it leaves out matters only where the name is not enough.
    pub fn find(
        &self,
        from_records: Vec<SessionKey>,
        target: &Target,
        backend: Option<&str>,
        default: Option<&str>,
        cwd: Option<&Path>,
    ) -> Result<SessionKey> {
        let known: BTreeSet<_> = locked(&self.open).keys().cloned().chain(from_records).collect();
        let project = target.project.as_deref().map(crate::state::resolve_links);
        let mut found: Vec<_> = known
            .iter()
            .filter(|key| key.name == target.session && backend.is_none_or(|backend| key.backend == backend))
            .filter(|key| project.is_none() || key.project == project)
            .collect();
        if found.len() > 1 {
            let stands_in =
                |folder: &PathBuf| project.is_some() || cwd.is_some_and(|cwd| cwd.starts_with(folder));
            found.retain(|key| {
                Some(key.backend.as_str()) == backend.or(default)
                    && key.project.as_ref().is_none_or(|folder| !target.no_project && stands_in(folder))
            });
        }
        let name = visible(target.session.as_deref().unwrap_or_default());
        found.last().map(|key| (*key).clone()).ok_or_else(|| {
            Failure::new(format!(
                "No single session is named `{name}`. See `hermes-sandbox sessions list`, and give its \
                 --backend and --project."
            ))
        })
    }

    pub fn close(&self, key: &SessionKey) {
        locked(&self.failed_sudo).remove(key);
        locked(&self.open).remove(key);
    }

    pub fn in_sandbox(&self, sandbox: &SandboxId) -> Vec<SessionKey> {
        let open = locked(&self.open);
        open.iter()
            .filter(|(_, session)| session.sandbox.as_ref() == Some(sandbox))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Gives the number that remain.
    pub fn forget_stale(&self) -> usize {
        let mut open = locked(&self.open);
        let now = Timestamp::now();
        open.retain(|_, session| {
            !session.running.is_empty() || now.duration_since(session.last_used) < SESSION_LIFETIME
        });
        open.len()
    }

    pub fn note_failed_sudo(&self, key: &SessionKey) {
        let mut failed = locked(&self.failed_sudo);
        failed.retain(|_, (_, when)| when.elapsed() < SUDO_MEMORY);
        let count = failed.get(key).map_or(0, |(count, _)| *count);
        failed.insert(key.clone(), (count + 1, Instant::now()));
    }

    pub fn sudo_is_cut_off(&self, key: &SessionKey) -> bool {
        let failed = locked(&self.failed_sudo);
        failed.get(key).is_some_and(|(count, when)| *count >= SUDO_ATTEMPTS && when.elapsed() < SUDO_MEMORY)
    }
}

/// Applies the difference between `before` and `after`, leaving what other runs have changed meanwhile.
fn merge(current: &mut SessionState, before: &SessionState, after: SessionState) {
    current.exports.retain(|name, _| after.exports.contains_key(name) || !before.exports.contains_key(name));
    let changed = after.exports.into_iter().filter(|(name, value)| before.exports.get(name) != Some(value));
    current.exports.extend(changed);
    if after.cwd != before.cwd {
        current.cwd = after.cwd;
    }
    if after.prelude != before.prelude {
        current.prelude = after.prelude;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(cwd: &str, exports: &[&str]) -> SessionState {
        let exports = exports.iter().map(|name| (name.to_string(), Some("1".into()))).collect();
        SessionState { cwd: cwd.into(), exports, prelude: String::new() }
    }

    #[test]
    fn overlapping_runs_keep_each_others_changes() {
        let start = state("/", &["OLD", "KEPT"]);
        let mut current = start.clone();
        merge(&mut current, &start, state("/srv", &["OLD", "KEPT", "FIRST"]));
        merge(&mut current, &start, state("/", &["KEPT", "SECOND"]));
        assert!(current == state("/srv", &["KEPT", "FIRST", "SECOND"]));
    }
}
