//! Named lines of work. Their runs may overlap: each starts from the state as it stood, and its changes are merged
//! in when it ends. An export may be a secret, so only directories and the names of exports are stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::locked;
use crate::executor::SessionState;
use crate::failure::{Result, failure};
use crate::ids::{RunId, SandboxId};
use crate::protocol::{SessionRow, Target};
use crate::state::{StateDirs, Store};
use crate::text::visible;

/// An unused session is kept this long, and keeps the daemon running.
const SESSION_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const FORMAT_VERSION: u32 = 1;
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

type Stored = Vec<(SessionKey, Session)>;

pub struct Sessions {
    /// Absent once a newer daemon has the sessions, or if the file is not ours to replace.
    store: Mutex<Option<Store<Stored>>>,
    open: Mutex<BTreeMap<SessionKey, Session>>,
    /// The hour, so that the stored times of last use stay near the truth.
    saved_in: AtomicI64,
    failed_sudo: Mutex<BTreeMap<SessionKey, (u32, Instant)>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Session {
    state: SessionState,
    sandbox: Option<SandboxId>,
    runs: u64,
    last_used: Timestamp,
    /// What a crash has cost it, until a caller has been told. In the file, what one would.
    #[serde(default)]
    lost: Vec<String>,
    /// False for one from 0.1, in which `local` found no project.
    #[serde(default)]
    has_found_project: bool,
    #[serde(skip)]
    running: HashSet<RunId>,
}

impl Session {
    /// As it will be after a crash.
    fn stored(&self) -> Self {
        let exports = self.state.exports.keys().filter(|name| *name != "OLDPWD").cloned();
        let definitions =
            (!self.state.prelude.is_empty()).then(|| "its functions, aliases, options and umask".into());
        let variables =
            (!self.state.variables.is_empty()).then(|| "its variables that were not exported".into());
        let lost = self.lost.iter().cloned().chain(exports).chain(variables).chain(definitions).collect();
        let state = SessionState { cwd: self.state.cwd.clone(), ..SessionState::default() };
        Self { state, lost, sandbox: self.sandbox.clone(), running: HashSet::new(), ..*self }
    }
}

impl Sessions {
    /// With those that an older daemon handed over, or else those that the last one left.
    pub fn new(places: &StateDirs, handed_over: Value) -> Self {
        let store = Store::new(places.host.join("sessions.json"), FORMAT_VERSION);
        let stored = store.read().inspect_err(|failure| tracing::warn!("{failure}")).ok();
        let store = Mutex::new(stored.is_some().then_some(store));
        let open: Vec<_> = serde_json::from_value(handed_over).ok().or(stored).unwrap_or_default();
        let (open, (saved_in, failed_sudo)) = (Mutex::new(open.into_iter().collect()), Default::default());
        let sessions = Self { store, open, saved_in, failed_sudo };
        sessions.forget_stale();
        sessions
    }

    fn save(&self, open: &BTreeMap<SessionKey, Session>) {
        let stored = || open.iter().map(|(key, session)| (key.clone(), session.stored())).collect();
        if let Some(Err(error)) = locked(&self.store).as_ref().map(|store| store.overwrite(&stored())) {
            tracing::warn!("Could not store the sessions: {error}");
        }
    }

    pub fn hand_over(&self) -> Value {
        let open = locked(&self.open);
        *locked(&self.store) = None;
        serde_json::to_value(open.iter().collect::<Vec<_>>()).unwrap_or_default()
    }

    /// Puts a session from 0.1 in the project of its first caller since.
    pub fn adopt(&self, key: &SessionKey) {
        let (mut open, unplaced) = (locked(&self.open), SessionKey { project: None, ..key.clone() });
        if !open.contains_key(key) && open.get(&unplaced).is_some_and(|session| !session.has_found_project) {
            let session = open.remove(&unplaced).unwrap_or_default();
            open.insert(key.clone(), Session { has_found_project: true, ..session });
        }
    }

    pub fn take_lost(&self, key: &SessionKey) -> Vec<String> {
        locked(&self.open).get_mut(key).map(|session| std::mem::take(&mut session.lost)).unwrap_or_default()
    }

    /// For a directory that has gone.
    pub fn relocate(&self, key: &SessionKey, from: &str, to: &str) {
        let mut open = locked(&self.open);
        if let Some(session) = open.get_mut(key).filter(|session| session.state.cwd == from) {
            session.state.cwd = to.into();
        }
        self.save(&open);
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
        let new = || Session { state: state.clone(), has_found_project: true, ..Session::default() };
        let session = open.entry(key.clone()).or_insert_with(new);
        session.runs += 1;
        session.last_used = Timestamp::now();
        session.running.insert(run.clone());
        session.runs == 1
    }

    /// Merges in a change that no run made, if the session is open.
    pub fn change(&self, key: &SessionKey, before: &SessionState, after: SessionState) {
        if let Some(session) = locked(&self.open).get_mut(key) {
            merge(&mut session.state, before, after);
        }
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
        let old = session.stored();
        (session.last_used, session.sandbox) = (Timestamp::now(), Some(sandbox.clone()));
        if let Some((before, after)) = change {
            merge(&mut session.state, before, after);
        }
        let (new, hour) = (session.stored(), |session: &Session| session.last_used.as_second() / 3600);
        if (&old.state, &old.lost, &old.sandbox) != (&new.state, &new.lost, &new.sandbox)
            || self.saved_in.swap(hour(&new), Relaxed) != hour(&new)
        {
            self.save(&open);
        }
        Some(new.state.cwd)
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
        let mut found: Vec<_> = known.iter().filter(|key| key.name == target.session).collect();
        found.retain(|key| backend.is_none_or(|backend| key.backend == backend));
        found.retain(|key| project.is_none() || key.project == project);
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
            failure!(
                "No single session is named `{name}`. See `hermes-sandbox sessions list`, and give its \
                 --backend and --project."
            )
        })
    }

    pub fn close(&self, key: &SessionKey) {
        locked(&self.failed_sudo).remove(key);
        let mut open = locked(&self.open);
        open.remove(key);
        self.save(&open);
    }

    pub fn close_all(&self) {
        let mut open = locked(&self.open);
        open.clear();
        self.save(&open);
    }

    pub fn in_sandbox(&self, sandbox: &SandboxId) -> Vec<SessionKey> {
        let open = locked(&self.open);
        let inside = open.iter().filter(|(_, session)| session.sandbox.as_ref() == Some(sandbox));
        inside.map(|(key, _)| key.clone()).collect()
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
    // A variable that this run did not see would otherwise be restored over its new export.
    current.variables.retain(|name, _| {
        after.variables.contains_key(name) || after.exports.get(name) == before.exports.get(name)
    });
    merge_by_name(&mut current.exports, &before.exports, after.exports);
    merge_by_name(&mut current.variables, &before.variables, after.variables);
    current.start_up_exports = current.start_up_exports.take().or(after.start_up_exports);
    if after.cwd != before.cwd {
        current.cwd = after.cwd;
    }
    if after.prelude != before.prelude {
        (current.prelude, current.typed_prelude) = (after.prelude, after.typed_prelude);
    }
}

fn merge_by_name<T: PartialEq>(
    current: &mut BTreeMap<String, T>,
    before: &BTreeMap<String, T>,
    after: BTreeMap<String, T>,
) {
    current.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
    current.extend(after.into_iter().filter(|(name, value)| before.get(name) != Some(value)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(cwd: &str, exports: &[&str]) -> SessionState {
        let exports = exports.iter().map(|name| (name.to_string(), Some("1".into()))).collect();
        SessionState { cwd: cwd.into(), exports, ..SessionState::default() }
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
