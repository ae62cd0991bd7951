//! The engine: every action, from every entry point, passes its guard, approvals, limits and audit log.

mod approvals;
mod audit;
mod backends;
mod call;
mod changes;
mod check;
mod copy;
mod covers;
mod execution;
mod grants;
mod hooked;
mod jobs;
mod judge;
mod latency;
mod network;
mod outside;
mod permission;
mod preview;
mod project;
mod reporting;
mod route;
mod run;
mod sandboxes;
mod sessions;
mod summons;
mod sync;
mod tap;
mod viewers;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use call::{Call, Inbox, Outbox, Outgoing};
pub use changes::settings::{IN_A_BACKEND, UNDO, undo_fields};
pub use check::Checker;
pub use copy::COPYING;
pub use copy::own_name;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::changes::Recorders;
use crate::changes::mirror::Holds;
use crate::config::{self, Env};
use crate::failure::{OrFail, Result, bail, failure};
use crate::helper::limits::Limits;
use crate::ids::RunId;
use crate::protocol::{self, Action, DaemonStatus, Event, Operation, Reply, Target};
use crate::providers::{Catalog, Registry};
use crate::state::{StateDirs, locked};

/// How long interrupted runs have to end before their sandboxes are stopped under them.
const RUNS_END_DEADLINE: Duration = Duration::from_secs(5);

pub struct Engine {
    places: Arc<StateDirs>,
    started: Timestamp,
    /// This process's, which no run on this machine can exceed.
    pub limits: Limits,
    config: config::Cache,
    registry: Registry,
    policies: judge::Policies,
    approvals: Arc<approvals::Approvals>,
    grants: grants::Grants,
    questions: network::Questions,
    package_defaults: crate::egress::Defaults,
    sessions: sessions::Sessions,
    jobs: jobs::Jobs,
    sandboxes: sandboxes::Sandboxes,
    recorders: Arc<Recorders>,
    holds: Holds,
    footprints: covers::Footprints,
    audit: audit::Audit,
    latency: latency::Latencies,
    viewers: Arc<viewers::Viewers>,
    /// How to interrupt each run in hand.
    runs: Mutex<HashMap<RunId, (sessions::SessionKey, call::Interrupter)>>,
    /// Cancelled when this daemon stops, or a newer one takes over.
    retiring: CancellationToken,
}

impl Engine {
    /// `sessions` is what an older daemon handed over, if there was one.
    pub fn new(home: &Path, places: Arc<StateDirs>, sessions: Value) -> Arc<Self> {
        let viewers = Arc::new(viewers::Viewers::default());
        let told = viewers.clone();
        Arc::new(Self {
            recorders: Recorders::new(places.records(), move |project| {
                told.publish(Event::Recorded(project.into()))
            }),
            started: Timestamp::now(),
            limits: Limits::own(),
            config: config::Cache::new(home),
            registry: Registry::default(),
            policies: judge::Policies::default(),
            approvals: Arc::new(approvals::Approvals::new(viewers.clone())),
            grants: grants::Grants::new(&places),
            questions: network::Questions::default(),
            package_defaults: crate::egress::Defaults::new(&places),
            sessions: sessions::Sessions::new(&places, sessions),
            jobs: jobs::Jobs::default(),
            sandboxes: sandboxes::Sandboxes::load(&places),
            holds: Holds::new(&places.root),
            footprints: covers::Footprints::default(),
            audit: audit::Audit::new(&places),
            latency: latency::Latencies::load(&places),
            viewers,
            runs: Mutex::default(),
            retiring: CancellationToken::new(),
            places,
        })
    }

    /// Carries out one request, and gives what its [`Reply::Done`] holds.
    pub async fn serve(self: &Arc<Self>, call: &Arc<Call>, action: Action, inbox: Inbox) -> Result<Value> {
        let changes_listings =
            matches!(action, Action::Revoke { .. } | Action::CloseSession { .. } | Action::Decide { .. });
        let result = match action {
            Action::Operate(operation) => done(self.operate(call, *operation, Some(inbox)).await),
            Action::Rehearse(request) => done(self.operate(call, Operation::Exec(*request), None).await),
            Action::Settle { target, paths } => done(self.settle(call, &target, &paths).await?),
            Action::Outside(outside) => done(self.outside(call, *outside, inbox).await),
            Action::Interrupt { run } => {
                done(locked(&self.runs).get(&run).map(|(_, run)| run.interrupt("The user stopped it.")))
            }
            Action::Jobs => done(self.jobs.list()),
            Action::Ports => done(self.sandboxes.ports()),
            Action::JobOutput { job, from, wait_seconds } => {
                done(self.jobs.named(&job)?.send_output(call, from, Duration::from_secs(wait_seconds)).await)
            }
            Action::KillJob { job } => done(self.jobs.named(&job)?.kill().await),
            Action::Watch { as_approver, with_runs } => done(self.watch(call, as_approver, with_runs).await?),
            Action::Backends { check, only } => done(self.backend_rows(call, check, only).await?),
            Action::Approvals => done(self.approvals.list()),
            Action::Decide { approval, decision } => {
                call.require_person()?;
                done(self.approvals.decide(&approval, decision)?)
            }
            Action::Grants => done(self.grants.list()?),
            Action::Revoke { grant } => done(self.grants.revoke(grant.as_ref())?),
            Action::Sessions => done(self.sessions.list()),
            Action::CloseSession { target } => done(self.close_session(call, &target).await?),
            Action::Sandboxes { refresh } => done(self.list_sandboxes(call, refresh).await?),
            Action::StopSandbox { sandbox } => done(self.stop_sandbox(call, &sandbox).await?),
            Action::RemoveSandbox { sandbox } => done(self.remove_sandbox(call, &sandbox).await?),
            Action::Prune { all } => done(self.prune(call, all).await?),
            Action::Log { limit, search, only } => done(self.audit.newest(limit, search, only).await?),
            Action::Changes { query, limit, most_paths } => {
                done(self.list_changes(call, &query, limit, most_paths).await?)
            }
            Action::Diff { query, is_for_reading } => done(self.diff(call, &query, is_for_reading).await?),
            Action::Undo(request) => done(self.undo(call, request).await?),
            Action::Forget { query, is_reversed } => done(self.forget(call, &query, is_reversed).await?),
            Action::Status => done(self.status()),
            // The daemon has seen to this one already.
            Action::Stop => done(()),
        };
        if changes_listings {
            self.viewers.publish(Event::Changed);
        }
        result
    }

    /// A decision from the prompt of the caller whose request is waiting.
    pub fn decide_own(&self, call: &Call, approval: &crate::ids::ApprovalId, decision: protocol::Decision) {
        if let Err(failure) = self.approvals.decide_own(call, approval, decision) {
            call.reply(Reply::Notice(failure.message));
        }
    }

    pub fn withdraw_prompt(&self, call: &Call) {
        call.lose_prompt();
        self.approvals.deny_unattended();
    }

    /// Whether the user has listed the backends for agents, which then binds an agent that uses `exec` too.
    pub fn limits_agents_backends(&self) -> bool {
        let listed = self.config.current().and_then(|config| config.list("hermes_sandbox.agent_backends"));
        listed.is_ok_and(|backends| !backends.is_empty())
    }

    /// It holds only what can pass to another daemon.
    pub fn is_idle(&self) -> bool {
        locked(&self.runs).is_empty()
            && !self.questions.hold_passes()
            && self.approvals.approvers() + self.jobs.forget_stale() + self.grants.in_sessions() == 0
    }

    pub fn has_nothing_to_hold(&self) -> bool {
        self.sessions.forget_stale() + self.jobs.forget_stale() == 0
            && self.sandboxes.kept() == 0
            && !self.recorders.has_something_to_hold()
    }

    /// Leaves the sandboxes running for a newer daemon, and gives it the sessions.
    pub async fn retire(&self) -> Value {
        self.retiring.cancel();
        self.latency.save();
        self.close_records(true).await;
        self.sessions.hand_over()
    }

    /// Takes over what a crashed daemon left running, so that a stop reaches it too.
    pub async fn adopt_for(self: &Arc<Self>, env: &Env) {
        if let Ok(catalog) = self.last_good_catalog(&Arc::new(env.clone())).await {
            self.adopt(&catalog);
        }
    }

    /// For a stop that the person asked for, after which no session is expected back.
    pub fn close_sessions(&self) {
        self.sessions.close_all();
    }

    /// Interrupts every run and stops every sandbox.
    pub async fn shut_down(&self) {
        self.retiring.cancel();
        let reason = "The daemon was stopped, by `hermes-sandbox daemon stop` or a signal. The next command starts another.";
        locked(&self.runs).values().for_each(|(_, run)| run.interrupt(reason));
        let began = Instant::now();
        while !locked(&self.runs).is_empty() && began.elapsed() < RUNS_END_DEADLINE {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.latency.save();
        self.stop_all_sandboxes().await;
        self.close_records(false).await;
    }

    async fn close_records(&self, is_handed_over: bool) {
        let recorders = self.recorders.clone();
        let _ = tokio::task::spawn_blocking(move || recorders.close(is_handed_over)).await;
    }

    async fn catalog(&self, env: &Arc<Env>) -> Result<Catalog> {
        Ok(self.registry.catalog(self.config.current()?, env.clone()).await)
    }

    /// For tidying up, which a broken config should not prevent.
    async fn last_good_catalog(&self, env: &Arc<Env>) -> Result<Catalog> {
        let config = self.config.current().or_else(|failure| self.config.last_good().ok_or(failure))?;
        Ok(self.registry.catalog(config, env.clone()).await)
    }

    async fn watch(&self, call: &Call, as_approver: bool, with_runs: bool) -> Result<()> {
        if as_approver {
            call.require_person()?;
        }
        let (viewer, _attached) = self.approvals.subscribe(as_approver, with_runs);
        loop {
            tokio::select! {
                biased;
                () = call.stop.cancelled() => return Ok(()),
                event = viewer.next() => {
                    let event = event.ok_or_else(|| failure!("This viewer fell too far behind."))?;
                    call.stop.run_until_cancelled(call.outbox.paced(Outgoing::Reply(Reply::Event(event)))).await;
                }
                // Viewers move on to the next daemon, but not before this one's questions are answered.
                () = self.retiring.cancelled(), if self.approvals.is_empty() => {
                    bail!(Unavailable, "The daemon has stopped. Connect again.");
                }
            }
        }
    }

    async fn close_session(&self, call: &Arc<Call>, target: &Target) -> Result<()> {
        let catalog = self.last_good_catalog(&call.env).await?;
        let backend = target.backend.as_deref().map(|name| catalog.canonical(name));
        let default = catalog.default_name().ok();
        let key = self.sessions.find(
            self.sessions_with_sandboxes(),
            target,
            backend.as_deref(),
            default.as_deref(),
            call.caller.cwd.as_deref(),
        )?;
        self.forget_session(&key);
        self.remove_session_sandboxes(call, &catalog, &key).await
    }

    fn forget_session(&self, key: &sessions::SessionKey) {
        locked(&self.runs)
            .values()
            .filter(|(own, _)| own == key)
            .for_each(|(_, run)| run.interrupt("Its session was closed."));
        self.sessions.close(key);
        self.grants.forget_session(key);
    }

    fn status(&self) -> DaemonStatus {
        DaemonStatus {
            pid: std::process::id(),
            release: protocol::RELEASE.into(),
            protocol: protocol::VERSION,
            socket: self.places.socket.clone(),
            started: self.started,
            runs: locked(&self.runs).len(),
            sessions: self.sessions.list().len(),
            sandboxes: self.sandboxes.kept(),
            approvers: self.approvals.approvers(),
            spend_today: self.sandboxes.spend_today(),
        }
    }
}

fn done(result: impl Serialize) -> Result<Value> {
    serde_json::to_value(result).or_fail("encode the reply")
}
