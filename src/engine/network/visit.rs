//! One run's dealings with the network, and what its caller, the viewers and the log are told of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use derive_more::Deref;
use jiff::Timestamp;
use tokio_util::task::TaskTracker;

use crate::config::secrets::Mask;
use crate::egress::{Packages, Proxies, Published, Terms, Wish};
use crate::engine::approvals::Refusal;
use crate::engine::jobs::Job;
use crate::engine::sessions::SessionKey;
use crate::engine::{Call, Engine, locked, route};
use crate::failure::Result;
use crate::http::Route;
use crate::ids::RunId;
use crate::protocol::{Event, LogEntry, NetworkNote, Outcome, PortRow, Reply, RunInfo, Status};
use crate::provider_api::{Destination, NetworkPolicy};
use crate::providers::Backend;
use crate::text::{counted, some_of};

/// Of one run. Past it, refusals are only counted, and each allowed connection is logged anew.
const MOST_NOTED: usize = 200;
const MOST_NAMED: usize = 5;
/// The kernel picks ports from here on, for servers that tests start and stop.
const FIRST_PICKED_PORT: u16 = 32768;

/// The run behind a visit.
pub struct Origin {
    pub entry: LogEntry,
    /// As an approver is shown it.
    pub command: String,
    pub mask: Mask,
    /// Its caller's prompt does not compete with the command for the terminal.
    pub can_prompt: bool,
    /// Its end may be hours away, so its caller is told of each refusal at once.
    pub is_terminal: bool,
}

#[derive(Deref)]
pub struct Visit {
    #[deref]
    origin: Origin,
    pub(super) this: Weak<Self>,
    pub(super) engine: Arc<Engine>,
    pub(super) call: Arc<Call>,
    pub(super) key: SessionKey,
    /// As it was when the run began.
    pub(super) policy: NetworkPolicy,
    pub(super) memory: Mutex<Memory>,
    /// Its questions that have no answer yet.
    pub(super) asking: TaskTracker,
    backend: Backend,
    current: Mutex<Option<(Arc<Terms>, Arc<Packages>)>>,
    job: OnceLock<Arc<Job>>,
}

#[derive(Default)]
pub(super) struct Memory {
    pub logged: HashSet<Wish>,
    /// What the person has answered for this run alone.
    pub answers: HashMap<Wish, Result<(), Refusal>>,
    /// Held by each connection that waits for an answer.
    pub waiting: HashMap<Wish, Weak<()>>,
    pub questions: usize,
    pub has_ended: bool,
    /// Since its caller was last told.
    pub setbacks: BTreeMap<Destination, Setback>,
    uncounted: u64,
    told: HashSet<Destination>,
}

#[derive(PartialEq)]
pub(super) enum Setback {
    Refused(String),
    Waiting,
    Failed(String),
}

impl Visit {
    pub fn new(engine: &Arc<Engine>, call: &Arc<Call>, route: &route::Route, origin: Origin) -> Arc<Self> {
        let (engine, call, (memory, asking, current, job)) =
            (engine.clone(), call.clone(), Default::default());
        let (backend, key, policy) = (route.backend.clone(), route.key.clone(), route.network.clone());
        Arc::new_cyclic(|this| Self {
            origin,
            this: this.clone(),
            engine,
            call,
            key,
            policy,
            memory,
            asking,
            backend,
            current,
            job,
        })
    }

    /// From then on, news goes into the job's output.
    pub fn go_on_as(&self, job: &Arc<Job>) {
        self.job.get_or_init(|| job.clone());
    }

    /// By the files as they are now, so that a job too obeys a new entry of `deny_hosts`.
    pub(super) fn current(&self) -> Result<(Arc<Terms>, Arc<Packages>)> {
        let (config, mut current) = (self.engine.config.current()?, locked(&self.current));
        if let Some(current) = current.clone().filter(|(terms, _)| terms.settings.config().is_same(&config)) {
            return Ok(current);
        }
        let settings = self.backend.settings.under(config);
        let policy = NetworkPolicy::of(&settings, self.backend.description.network_control)?;
        let untrusted = self.engine.sandboxes.writable_folders();
        let route = Route::of(&settings).distrusting(|| untrusted.clone());
        let packages = Packages::of(settings.env(), untrusted);
        let proxies = Proxies::new(&route, &packages.proxies)?;
        Ok(current.insert((Terms { settings, policy, route, proxies }.into(), packages.into())).clone())
    }

    /// Once for each wish of a run. Nothing is dialled unless it is in the log first.
    pub(super) fn log_allowed(&self, wish: &Wish, entry: LogEntry) -> Result<()> {
        let mut memory = locked(&self.memory);
        if memory.setbacks.get(&wish.to) == Some(&Setback::Waiting) {
            memory.setbacks.remove(&wish.to);
        }
        if !memory.logged.contains(wish) {
            let is_new = !memory.logged.iter().any(|logged| logged.to == wish.to);
            if is_new || entry.message.is_none() {
                self.log(&wish.to, LogEntry { status: Some(Status::Exited), exit_code: Some(0), ..entry })?;
            }
            if is_new {
                self.show(NetworkNote::Connected(wish.to.to_string()));
            }
            let has_room = memory.logged.len() < MOST_NOTED;
            memory.logged.extend(has_room.then(|| wish.clone()));
        }
        Ok(())
    }

    /// Gives the reason back.
    pub(super) fn log_refused(&self, to: &Destination, reason: String, entry: LogEntry) -> String {
        let mut memory = locked(&self.memory);
        if memory.note(to, Setback::Refused(reason.clone()))
            && memory.told.len() < MOST_NOTED
            && memory.told.insert(to.clone())
        {
            // It is refused whether or not that can be logged.
            let _ = self.log(to, LogEntry { message: Some(self.mask.apply(&reason).into()), ..entry });
            self.show(NetworkNote::Refused(to.to_string()));
            let text = format!("A connection to {to} was refused. {reason}");
            self.tell_job(&text);
            if self.is_terminal && self.job.get().is_none() {
                self.call.reply(Reply::Notice(self.mask.apply(&text).into()));
            }
            // Nobody reads the output of an interpreter that an agent keeps for its later runs.
            if self.entry.run.plumbing && self.job.get().is_some() {
                self.engine.questions.leave_word(&self.key, self.mask.apply(&text).into());
            }
        }
        reason
    }

    fn log(&self, to: &Destination, entry: LogEntry) -> Result<()> {
        let (own, command) = (&self.entry, self.mask.apply(&format!("connect {to}")).into());
        let run = RunInfo {
            run_id: RunId::random(),
            time: Timestamp::now(),
            command,
            plumbing: false,
            ..own.run.clone()
        };
        let (parent_run_id, sandbox_id) = (Some(own.run.run_id.clone()), own.sandbox_id.clone());
        self.engine.audit.record(&LogEntry { run, parent_run_id, sandbox_id, ..entry })
    }

    fn show(&self, note: NetworkNote) {
        self.engine.viewers.publish(Event::Network(self.entry.run.run_id.clone(), note));
    }

    fn tell_job(&self, text: &str) {
        self.job
            .get()
            .inspect(|job| job.push(format!("hermes-sandbox: {}\n", self.mask.apply(text)).as_bytes()));
    }

    pub(super) fn announce(&self, port: &Published) {
        if port.port < FIRST_PICKED_PORT {
            let row = self.row(port);
            self.show(NetworkNote::Serving(row.port, row.url.clone()));
            if port.is_forwarded && self.job.get().is_some() {
                self.tell_job(&row.sentence());
            } else if port.is_forwarded && (self.can_prompt || self.is_terminal) {
                self.tell_of(port);
            }
        }
    }

    /// Once, to whichever caller is there first.
    fn tell_of(&self, port: &Published) {
        if port.is_forwarded && !self.entry.run.plumbing && port.take_news() {
            self.call.reply(Reply::Notice(self.row(port).sentence()));
        }
    }

    fn row(&self, port: &Published) -> PortRow {
        let sandbox = self.entry.sandbox_id.clone().unwrap_or_default();
        port.row(&self.backend.name, sandbox, self.key.project.clone())
    }

    /// Adds what has happened since the last outcome. `ports` are the sandbox's.
    pub fn conclude(&self, outcome: &mut Outcome, ports: &[Published]) {
        if self.job.get().is_none() {
            ports.iter().for_each(|port| self.tell_of(port));
            self.engine
                .questions
                .take_word(&self.key)
                .into_iter()
                .for_each(|text| self.call.reply(Reply::Notice(text)));
        }
        outcome.ports = ports.iter().map(|port| self.row(port)).collect();
        let mut memory = locked(&self.memory);
        let (mut setbacks, uncounted) =
            (std::mem::take(&mut memory.setbacks), std::mem::take(&mut memory.uncounted));
        // Programs try hosts that they can do without.
        setbacks.retain(|_, setback| !outcome.succeeded() || !matches!(setback, Setback::Failed(_)));
        let refused = setbacks.iter().filter(|(_, setback)| !matches!(setback, Setback::Failed(_)));
        outcome.refused_hosts = refused.map(|(to, _)| self.mask.apply(&to.host.to_string()).into()).collect();
        outcome.refused_hosts.dedup();
        if let Some(text) = describe(&setbacks, uncounted) {
            let start = outcome.message.take().filter(|_| outcome.status != Status::Exited);
            let start = start.unwrap_or_else(|| format!("It exited with {}.", outcome.exit_code));
            (outcome.message, outcome.remedy) = (Some(format!("{start} {}", self.mask.apply(&text))), None);
        }
    }

    /// Its questions stay, for the other approvers. With none, its caller's own prompt stays until they are answered.
    pub async fn see_caller_off(&self, goes_on: bool) {
        locked(&self.memory).has_ended = !goes_on;
        if self.asking.is_empty() {
            return;
        }
        if self.can_prompt && self.job.get().is_none() && self.engine.approvals.approvers() == 0 {
            self.asking.close();
            self.call.stop.run_until_cancelled(self.asking.wait()).await;
        }
        self.engine.withdraw_prompt(&self.call);
    }
}

impl Memory {
    /// False if there is no room for it.
    pub fn note(&mut self, to: &Destination, setback: Setback) -> bool {
        let has_room = self.setbacks.len() < MOST_NOTED || self.setbacks.contains_key(to);
        self.uncounted += u64::from(!has_room && matches!(setback, Setback::Refused(_)));
        self.setbacks.extend(has_room.then(|| (to.clone(), setback)));
        has_room
    }
}

/// A sentence for each reason, which names the hosts that it applies to.
fn describe(setbacks: &BTreeMap<Destination, Setback>, uncounted: u64) -> Option<String> {
    let mut groups: Vec<(&Setback, Vec<String>)> = Vec::new();
    for (to, setback) in setbacks {
        match groups.iter_mut().find(|(known, _)| *known == setback) {
            Some((_, hosts)) => hosts.push(to.to_string()),
            None => groups.push((setback, vec![to.to_string()])),
        }
    }
    let sentence = |(setback, hosts): &(&Setback, Vec<String>)| {
        let hosts = some_of(hosts, MOST_NAMED);
        match setback {
            Setback::Refused(reason) => format!("It was not let through to {hosts}. {reason}"),
            Setback::Waiting => {
                format!("It did not wait for the user's answer about {hosts}. Run it again after a yes.")
            }
            Setback::Failed(cause) => format!("{hosts} could not be reached: {cause}."),
        }
    };
    let more = (uncounted > 0).then(|| format!("It was refused {} more.", counted(uncounted, "connection")));
    groups.iter().take(MOST_NAMED).map(sentence).chain(more).reduce(|all, next| format!("{all} {next}"))
}
