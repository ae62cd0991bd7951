//! The one path of a run: resolve, judge, ask, record, execute, record again.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::approvals::Refusal;
use super::destination::Destination;
use super::execution::{Execution, Stopped};
use super::journal::new_entry;
use super::judge::{self, Scene};
use super::permission::{self, Doubt};
use super::sandboxes::Lease;
use super::{Call, Engine, Inbox, preview};
use crate::config::Env;
use crate::config::secrets::Mask;
use crate::failure::{Failure, FailureKind, Result};
use crate::guard::{self, Judgement, Verdict};
use crate::protocol::{Event, LogEntry, Outcome, Reply, RunRequest, Status, Subject};
use crate::provider::{Command, Context, Facts, Job, SessionState};
use crate::providers::Catalog;
use crate::text::{is_variable_name, span, visible};

/// A request that has found its backend.
struct Run<'a> {
    engine: &'a Arc<Engine>,
    call: &'a Arc<Call>,
    request: &'a RunRequest,
    catalog: &'a Catalog,
    destination: &'a Destination,
    context: Context,
    inherited: Env,
    command_text: Cow<'a, str>,
    mask: Mask,
    entry: LogEntry,
}

/// A run's starting point, and what the guard makes of it from there.
struct Judged {
    state: SessionState,
    cwd: Option<String>,
    scene: Scene,
    judgement: Judgement,
}

impl Engine {
    pub(super) async fn run(
        self: &Arc<Self>,
        call: &Arc<Call>,
        mut request: RunRequest,
        inbox: Inbox,
    ) -> Outcome {
        if call.is_inside_a_run && !request.is_reported {
            // What it runs is judged as it stands, whatever it is said to stand for.
            request.subject = None;
        }
        let attempt = async {
            validate(&request)?;
            let backend = request.target.backend.as_deref().or(call.caller.default_backend.as_deref());
            let catalog = self.registry.catalog_for(self.config.current()?, call.env.clone(), backend).await;
            self.adopt(&catalog);
            let destination = Destination::resolve(&catalog, &call.caller, &request.target)?;
            let mut run = Run::new(self, call, &request, &catalog, &destination)?;
            self.enter(call, &run.entry);
            let outcome = run.carry_out(inbox).await;
            Ok(self.leave(call, run.entry, outcome, &run.mask.with(&request.env)))
        };
        attempt.await.unwrap_or_else(|failure: Failure| Outcome::new(Status::Error, Some(failure.message)))
    }
}

fn validate(request: &RunRequest) -> Result<()> {
    let words = match &request.command {
        Command::Script(script) => std::slice::from_ref(script),
        Command::Argv(words) if words.is_empty() => return Err(Failure::new("There is no command to run.")),
        Command::Argv(words) => words,
    };
    if words.iter().chain(request.env.values()).chain(&request.cwd).any(|text| text.contains('\0')) {
        return Err(Failure::new("A command, its directory and its variables cannot hold a NUL byte."));
    }
    if request.target.ephemeral && request.target.session.is_some() {
        return Err(Failure::new("An ephemeral run cannot have a session. Choose one of the two."));
    }
    match request.env.keys().find(|name| !is_variable_name(name)) {
        Some(name) => Err(Failure::new(format!("`{}` is not a variable's name.", visible(name)))),
        None => Ok(()),
    }
}

impl<'a> Run<'a> {
    fn new(
        engine: &'a Arc<Engine>,
        call: &'a Arc<Call>,
        request: &'a RunRequest,
        catalog: &'a Catalog,
        destination: &'a Destination,
    ) -> Result<Self> {
        let mask = Mask::new(&catalog.config, &call.env, &catalog.secret_keys()).with(&call.caller.overrides);
        let command_text = request.command.text();
        let shown = match &request.subject {
            Some(Subject::Script(text) | Subject::Code { source: text, .. }) => Cow::from(text),
            Some(Subject::Read { path }) => format!("read {path}").into(),
            Some(Subject::Write { path }) => format!("write {path}").into(),
            Some(Subject::Plumbing) | None => Cow::from(&*command_text),
        };
        let mut entry = new_entry(call, &destination.backend.name, &mask.with(&request.env).apply(&shown));
        entry.run.project.clone_from(&destination.key.project);
        entry.run.session.clone_from(&destination.key.name);
        entry.run.plumbing = request.subject == Some(Subject::Plumbing);
        let context = engine.context(call, &destination.backend, Some(&entry.run.run_id));
        let inherited = judge::inherited(catalog, destination)?;
        Ok(Self {
            engine,
            call,
            request,
            catalog,
            destination,
            context,
            inherited,
            command_text,
            mask,
            entry,
        })
    }

    async fn carry_out(&mut self, inbox: Inbox) -> Result<Outcome> {
        let Self { engine, call, destination, .. } = *self;
        // Judged before a sandbox is made or woken, so that a refused command costs nothing.
        let known = engine.sandboxes.known_facts(destination);
        let judged = self.judge(known.as_ref())?;
        if let Some(refused) = self.refused_unasked(&judged.judgement) {
            return Ok(refused);
        }
        let lease = engine.lease(destination, &self.context)?;
        let outcome = async {
            let facts = Facts { mounts: lease.mounts(), ..lease.connect(&call.stop).await?.facts() };
            self.entry.sandbox_id = Some(lease.id());
            let is_as_judged = destination.backend.description.is_host()
                || known.is_some_and(|known| known.workdir == facts.workdir && known.home == facts.home);
            let judged = if is_as_judged { judged } else { self.judge(Some(&facts))? };
            match self.seek_permission(&lease, &judged).await? {
                Some(refused) => Ok(refused),
                None if self.request.is_reported => {
                    engine.await_report(call, &self.entry, &self.mask, inbox).await
                }
                None => self.execute(&lease, judged, inbox).await,
            }
        }
        .await;
        lease.release().await;
        outcome
    }

    fn subject(&self) -> Option<guard::Subject<'_>> {
        Some(match &self.request.subject {
            None => guard::Subject::Script(&self.command_text),
            Some(Subject::Script(script)) => guard::Subject::Script(script),
            Some(Subject::Code { language, source }) => guard::Subject::Code { language, source },
            Some(Subject::Read { path }) => guard::Subject::Read(path),
            Some(Subject::Write { path }) => guard::Subject::Write(path),
            Some(Subject::Plumbing) => return None,
        })
    }

    fn judge(&mut self, facts: Option<&Facts>) -> Result<Judged> {
        let Self { engine, call, request, destination, .. } = *self;
        let start = destination.start(&call.caller, facts)?;
        let state = engine.sessions.recall(&destination.key).map(|(state, _)| state).unwrap_or_else(|| {
            // The daemon's own mask is the usual one, so most runs need nothing set.
            let unusual =
                call.caller.umask.filter(|mask| *mask != 0o022 && destination.backend.description.is_host());
            let prelude = unusual.map(|mask| format!("umask {mask:03o}\n")).unwrap_or_default();
            SessionState { cwd: start.cwd.clone(), prelude, ..SessionState::default() }
        });
        let cwd = request.cwd.as_deref().map(|cwd| judge::absolute(cwd, &state.cwd, &start.home));
        let policy = engine.policies.of(&self.catalog.config, &engine.places)?;
        let mut scene = Scene::new(policy, destination, facts, start, self.inherited.clone())?;
        scene.enter(&state, cwd.as_deref(), &request.env);
        // What a person types into a terminal is their own doing.
        let is_typed = request.terminal.is_some() && call.require_person().is_ok();
        scene.stdin_is_piped = (request.has_input || request.terminal.is_some()) && !is_typed;
        let judgement = match self.subject() {
            Some(subject) => scene.judge(subject, || {
                engine.grants.in_force(&destination.key, destination.backend.description.abilities.project)
            })?,
            None => Judgement::default(),
        };
        self.entry.cwd = Some(scene.place().cwd.into());
        Ok(Judged { state, cwd, scene, judgement })
    }

    fn refused_unasked(&self, judgement: &Judgement) -> Option<Outcome> {
        if judgement.verdict == Verdict::Block {
            return Some(permission::blocked(judgement));
        }
        if judgement.uses_sudo && self.engine.sessions.sudo_is_cut_off(&self.destination.key) {
            let message =
                "Blocked: sudo has failed too often in this session. Close the session or wait 15 minutes.";
            let blocked = Outcome::new(Status::Blocked, Some(message.into()));
            return Some(Outcome { rules: vec!["sudo-attempts".into()], ..blocked });
        }
        let is_unanswerable =
            judgement.verdict == Verdict::Ask && !self.engine.approvals.can_be_answered(self.call);
        is_unanswerable.then(|| {
            permission::denied(&permission::objection(judgement), judgement.rules(), Refusal::no_approver())
        })
    }

    /// The outcome, if the run may not go ahead.
    async fn seek_permission(&mut self, lease: &Lease, judged: &Judged) -> Result<Option<Outcome>> {
        let judgement = &judged.judgement;
        let refused = self.refused_unasked(judgement);
        let (None, Verdict::Ask, Some(subject)) = (&refused, judgement.verdict, self.subject()) else {
            return Ok(refused);
        };
        let sandbox = lease.connect(&self.call.stop).await?;
        let (place, mask) = (judged.scene.place(), self.mask.with(&self.request.env));
        let preview = Box::pin(preview::of(judgement, place, &*sandbox, &self.context));
        let doubt = Doubt { key: &self.destination.key, subject, place, judgement, mask: &mask, preview };
        let answer = self.engine.seek_approval(self.call, &self.catalog.config, doubt).await?;
        self.entry.rules = judgement.rules();
        self.entry.approved = answer.as_ref().ok().map(|reach| (*reach).into());
        Ok(answer
            .err()
            .map(|refusal| permission::denied(&permission::objection(judgement), judgement.rules(), refusal)))
    }

    fn timeout(&self) -> Result<Option<Duration>> {
        let configured = || self.destination.backend.settings.number("timeout");
        let seconds = self.request.timeout_seconds.map_or_else(configured, |seconds| Ok(Some(seconds)))?;
        match seconds {
            Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
                Err(Failure::new("A timeout must be a number of seconds, or 0 for no limit."))
            }
            // Beyond a year there is no limit, which also keeps deadlines from overflowing.
            _ => Ok(seconds.filter(|seconds| *seconds > 0.0 && *seconds < 3e7).map(Duration::from_secs_f64)),
        }
    }

    async fn execute(&mut self, lease: &Lease, judged: Judged, inbox: Inbox) -> Result<Outcome> {
        let Self { engine, call, request, destination, .. } = *self;
        let (key, id) = (&destination.key, &self.entry.run.run_id);
        // The connection may have been lost during a long wait for an answer.
        let sandbox = lease.connect(&call.stop).await?;
        if engine.sessions.recall(key).and_then(|(_, last)| last).is_some_and(|last| last != lease.id()) {
            call.reply(Reply::Notice(
                "This session is now in a new sandbox, without the old one's files.".into(),
            ));
        }
        call.stop.run_until_cancelled(lease.sync(destination, &*sandbox)).await;
        let job = Job {
            id: id.clone(),
            command: request.command.clone(),
            state: judged.state.clone(),
            keeps_state: key.name.is_some() && !request.detached && request.terminal.is_none(),
            cwd: judged.cwd,
            inherited: std::mem::take(&mut self.inherited),
            env: request.env.clone(),
            timeout: self.timeout()?,
        };
        let timeout = job.timeout;
        engine.begin(call, &self.entry)?;
        if engine.sessions.begin(key, id, &judged.state) {
            engine.viewers.publish(Event::Changed);
        }

        let began = Instant::now();
        let mask = self.mask.with(&request.env);
        let mut execution =
            Execution::new(&engine.viewers, call, id, &mask, request, judged.judgement.uses_sudo);
        let mut result = execution.drive(&*sandbox, &self.context, job, inbox).await;
        let took = began.elapsed();

        let after = result
            .as_mut()
            .ok()
            .filter(|_| execution.stopped.is_none())
            .and_then(|ending| ending.state.take());
        let cwd = engine.sessions.end(key, id, &lease.id(), after.map(|after| (&judged.state, after)));
        if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            lease.lose(&sandbox);
        }
        let outcome = match (execution.stopped, result) {
            (_, Err(failure)) => Outcome::new(Status::Error, Some(failure.message)),
            (Some(Stopped::Interrupted), _) => Outcome::new(Status::Interrupted, Some("Interrupted.".into())),
            (Some(Stopped::TimedOut), _) => {
                let limit = span(timeout.unwrap_or_default());
                let message =
                    format!("The command timed out after {limit} and was killed. Give it a longer timeout.");
                Outcome::new(Status::TimedOut, Some(message))
            }
            (None, Ok(ending)) => {
                engine.latency.note_run(&destination.backend.name, took);
                if ending.exit_code != 0 && execution.saw_sudo_fail {
                    engine.sessions.note_failed_sudo(key);
                }
                Outcome { exit_code: ending.exit_code, ..Outcome::new(Status::Exited, None) }
            }
        };
        Ok(Outcome { cwd, duration_ms: took.as_millis() as u64, ..outcome })
    }
}
