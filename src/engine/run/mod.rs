//! The one path of an operation: resolve, judge, ask, record, carry out, record again.

mod host_paths;
mod job;
mod judging;
mod looking;
mod mirroring;
mod networking;
mod on_host;
mod performing;
mod recording;
mod start_up;
mod text;
mod transfers;

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

pub use self::on_host::claim_name;
pub use self::recording::summed_up;
use super::Engine;
use super::call::{Call, Inbox};
use super::copy::{SandboxFiles, Upload};
use super::judge::{self, GuardInput};
use super::project::{Project, WITHHELD};
use super::reporting::{new_entry, shorten};
use super::route::Route;
use super::sandboxes::{Connection, Lease};
use crate::config::Env;
use crate::config::secrets::Mask;
use crate::egress::Provisions;
use crate::executor::{SessionState, missing_directory};
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::guard::{Judgement, Verdict, below};
use crate::protocol::{BEST_SHELL, LogEntry, Operation, Outcome, Reply, Role, RunRequest, Status, Subject};
use crate::provider_api::{Command, Context};
use crate::providers::Catalog;
use crate::text::{is_variable_name, visible};

/// An operation that has found its backend.
struct Run<'a> {
    engine: &'a Arc<Engine>,
    call: &'a Arc<Call>,
    operation: &'a Operation,
    catalog: &'a Catalog,
    route: &'a Route,
    context: Context,
    inherited: Env,
    mask: Mask,
    entry: LogEntry,
    /// What the start-up files have made of a session that is not open yet.
    first_state: Option<SessionState>,
    provisions: Provisions,
    /// It is only judged, to find out what the agent's own prompt should ask.
    is_rehearsal: bool,
}

/// An operation's starting point, and what the guard makes of it from there.
struct Judged {
    state: SessionState,
    /// The run's own, in place of the session's.
    cwd: Option<String>,
    /// With its path made absolute. Plumbing has none.
    subject: Option<Subject>,
    input: GuardInput,
    judgement: Judgement,
    has_covers_from_record: bool,
}

impl Engine {
    /// Without an inbox it is a rehearsal.
    pub(super) async fn operate(
        self: &Arc<Self>,
        call: &Arc<Call>,
        mut operation: Operation,
        inbox: Option<Inbox>,
    ) -> Outcome {
        if let Operation::Exec(RunRequest { role: role @ (Role::Wrapper { .. } | Role::Plumbing), .. }) =
            &mut operation
            && call.is_inside_a_run
        {
            // What it runs is judged as it stands, whatever it is said to stand for.
            *role = Role::Detached;
        }
        let attempt = async {
            validate(&operation)?;
            let target = operation.target();
            let backend = target.backend.as_deref().or(call.caller.default_backend.as_deref());
            let catalog = self.registry.catalog_for(self.config.current()?, call.env.clone(), backend).await;
            self.adopt(&catalog);
            let route = Route::resolve(&catalog, &call.caller, target)?;
            host_paths::translate(self, &route, call.caller.cwd.as_deref(), &mut operation);
            let mut run = Run::new(self, call, &operation, &catalog, &route)?;
            run.is_rehearsal = inbox.is_none();
            if call.caller.hooked.is_some() {
                self.note_agent_moved_on(&route.key).await;
            }
            if !run.is_rehearsal {
                self.enter(call, &run.entry);
            }
            let outcome = run.carry_out(inbox).await;
            if run.is_rehearsal { outcome } else { Ok(self.leave(call, run.entry, outcome, &run.mask)) }
        };
        attempt.await.unwrap_or_else(Outcome::from)
    }
}

fn validate(operation: &Operation) -> Result<()> {
    if operation.target().ephemeral && operation.target().session.is_some() {
        bail!("An ephemeral run cannot have a session. Choose one of the two.");
    }
    let Operation::Exec(request) = operation else {
        return match subject_of(operation) {
            Subject::Read { path } | Subject::Write { path } if path.contains('\0') => {
                Err(failure!("A path cannot hold a NUL byte."))
            }
            _ => Ok(()),
        };
    };
    let words = match &request.command {
        Command::Script(script) => std::slice::from_ref(script),
        Command::Argv(words) if words.is_empty() => bail!("There is no command to run."),
        Command::Argv(words) => words,
    };
    if words.iter().chain(request.env.values()).chain(&request.cwd).any(|text| text.contains('\0')) {
        bail!("A command, its directory and its variables cannot hold a NUL byte.");
    }
    match request.env.keys().find(|name| !is_variable_name(name)) {
        Some(name) => Err(failure!("`{}` is not a variable's name.", visible(name))),
        None => Ok(()),
    }
}

/// What is judged and shown, with a path as the caller wrote it.
fn subject_of(operation: &Operation) -> Subject {
    match operation {
        Operation::Exec(RunRequest { role: Role::Wrapper { subject, .. }, .. })
        | Operation::Reported { subject, .. } => subject.clone(),
        Operation::Exec(request) => Subject::Script(request.command.text().into()),
        Operation::Read { path, .. }
        | Operation::List { path, .. }
        | Operation::Search { path, .. }
        | Operation::Download { path, .. } => Subject::Read { path: path.clone() },
        Operation::OnHost { paths, is_write: false, .. } => Subject::Read { path: paths.join(", ") },
        Operation::OnHost { paths, .. } => Subject::Write { path: paths.join(", ") },
        Operation::Write { path, .. } | Operation::Edit { path, .. } | Operation::Upload { path, .. } => {
            Subject::Write { path: path.clone() }
        }
    }
}

fn label(subject: &Subject, mask: &Mask) -> String {
    shorten(&match subject {
        Subject::Script(text) if text == BEST_SHELL => "shell".into(),
        Subject::Script(text) | Subject::Code { source: text, .. } => mask.command(text).text.into_owned(),
        Subject::Read { path } => format!("read {}", mask.apply(path)),
        Subject::Write { path } => format!("write {}", mask.apply(path)),
    })
}

impl<'a> Run<'a> {
    fn new(
        engine: &'a Arc<Engine>,
        call: &'a Arc<Call>,
        operation: &'a Operation,
        catalog: &'a Catalog,
        route: &'a Route,
    ) -> Result<Self> {
        let secret_keys = [catalog.secret_keys(), route.network.secrets.keys().cloned().collect()].concat();
        let mut mask = Mask::new(&catalog.config, &call.env, &secret_keys).with(&call.caller.overrides);
        if let Operation::Exec(request) = operation {
            mask = mask.with(&request.env);
        }
        let mut shown = subject_of(operation);
        if let (Operation::OnHost { paths, .. }, Subject::Read { path } | Subject::Write { path }) =
            (operation, &mut shown)
        {
            *path = on_host::names(paths, route.key.project.as_deref());
        }
        let mut entry = new_entry(call, &route.backend.name, label(&shown, &mask));
        entry.run.project.clone_from(&route.key.project);
        entry.run.session.clone_from(&route.key.name);
        entry.run.plumbing = matches!(operation, Operation::Exec(RunRequest { role: Role::Plumbing, .. }));
        let context = engine.context(call, &route.backend, Some(&entry.run.run_id));
        let inherited = judge::inherited(catalog, route)?;
        if route.backend.description.is_host() {
            engine.sessions.adopt(&route.key);
        }
        Ok(Self {
            engine,
            call,
            operation,
            catalog,
            route,
            context,
            inherited,
            mask,
            entry,
            first_state: None,
            provisions: Provisions::default(),
            is_rehearsal: false,
        })
    }

    fn request(&self) -> Option<&'a RunRequest> {
        if let Operation::Exec(request) = self.operation { Some(request) } else { None }
    }

    fn files<'b>(&'b self, connection: &'b Connection) -> SandboxFiles<'b> {
        SandboxFiles { executor: &*connection.executor, context: &self.context }
    }

    async fn carry_out(&mut self, inbox: Option<Inbox>) -> Result<Outcome> {
        let Self { engine, route, .. } = *self;
        // Judged before a sandbox is made or woken, so that a refused command costs nothing.
        let known = engine.sandboxes.known_facts(route);
        let mut judged = self.judge(known.as_ref())?;
        let is_final = judged.judgement.verdict == Verdict::Block || !engine.sandboxes.is_connected(route);
        let is_final =
            is_final && !matches!(self.operation, Operation::Upload { .. } | Operation::OnHost { .. });
        if is_final && self.refused_unasked(&judged.judgement).is_some() {
            let stands = judged.judgement.verdict != Verdict::Ask
                || Box::pin(self.is_sure_to_ask(&mut judged)).await?;
            if let Some(refused) = self.refused_unasked(&judged.judgement).filter(|_| stands) {
                return Ok(refused);
            }
        }
        let lease = engine.lease(route, &self.context)?;
        let outcome = async {
            let mut connection = self.connect(&lease).await?;
            self.entry.sandbox_id = Some(lease.id());
            let is_as_judged =
                route.backend.description.is_host() || known.as_ref() == Some(&connection.facts);
            let judged = if is_as_judged { judged } else { self.judge(Some(&connection.facts))? };
            let started = async {
                let has_read = Box::pin(self.read_start_up_files(&connection, &judged)).await?;
                let judged = if has_read { self.judge(Some(&connection.facts))? } else { judged };
                self.in_sandbox(&lease, &mut connection, judged, inbox).await
            };
            match started.await {
                Err(failure) if failure.kind == FailureKind::MissingDirectory && !self.is_rehearsal => {
                    Err(self.leave_directory(&connection, failure).await)
                }
                outcome => outcome,
            }
        }
        .await;
        lease.release().await;
        outcome
    }

    async fn in_sandbox(
        &mut self,
        lease: &Lease,
        connection: &mut Arc<Connection>,
        mut judged: Judged,
        inbox: Option<Inbox>,
    ) -> Result<Outcome> {
        let Self { engine, call, route, .. } = *self;
        if let Operation::OnHost { paths, is_write, .. } = self.operation {
            return Box::pin(self.let_agent_proceed(lease, connection, judged, paths, *is_write)).await;
        }
        let looking = Box::pin(self.look_around(connection, &mut judged));
        let upload = match call.stop.run_until_cancelled(looking).await {
            Some(Err(failure)) => return Err(lease.check(connection, failure).await),
            looked => looked.ok_or_else(|| failure!("Interrupted."))??,
        };
        let project =
            || route.key.project.as_ref()?.metadata().ok().map(|status| (status.dev(), status.ino()));
        let previewed = (judged.judgement.verdict == Verdict::Ask).then(project);
        if let Some(refused) = self.seek_permission(connection, &judged).await? {
            return Ok(refused);
        }
        let Some(inbox) = inbox else { return Ok(Outcome::new(Status::Exited, None)) };
        if self.entry.approved.is_some() {
            if previewed != Some(project()) {
                bail!(
                    "Another folder took the project's name during the wait, so nothing ran. Run it again."
                );
            }
            // It may have been lost during the wait for an answer.
            *connection = self.connect(lease).await?;
            Box::pin(self.require_same_files(self.files(connection), &mut judged)).await?;
        }
        if let Operation::Reported { .. } = self.operation {
            call.reply(Reply::Resolved(judged.path().into()));
            if let Some(mirroring) = self.start_mirroring(connection, &judged).await? {
                // Each of the agent's own steps brings its changes home.
                let outcome = engine.await_report(call, &self.entry, &self.mask, inbox).await?;
                let (outcome, notices) = mirroring.conclude(outcome, false);
                self.pass_on(notices);
                return Ok(outcome);
            }
            let mut recording = self.start_recording(&judged).await?;
            let outcome = engine.await_report(call, &self.entry, &self.mask, inbox).await;
            return recording::finish(&mut recording, outcome, false, route.backend.description.is_host())
                .await;
        }
        self.tell_news(lease);
        let (Connection { synced, facts, .. }, files) = (&**connection, self.files(connection));
        let syncing = async { synced.lock().await.refresh(route, facts, files).await };
        call.stop.run_until_cancelled(syncing).await;
        self.perform(lease, connection, judged, upload, inbox).await
    }

    /// Asks the sandbox whatever the verdict depends on besides the text.
    async fn look_around(&mut self, connection: &Connection, judged: &mut Judged) -> Result<Option<Upload>> {
        // These find a missing directory for themselves, but nobody should be asked about one that is not there.
        let finds_out = !matches!(
            self.operation,
            Operation::Upload { .. } | Operation::Download { .. } | Operation::Reported { .. }
        );
        if !finds_out || judged.judgement.verdict == Verdict::Ask {
            self.require_directory(self.files(connection), judged).await?;
        }
        let mut upload = None;
        if let Operation::Upload { host, .. } = self.operation {
            let planned = upload.insert(self.files(connection).plan_upload(host, judged.path()).await?);
            self.entry.run.command = label(&Subject::Write { path: planned.to.clone() }, &self.mask);
            tokio::task::block_in_place(|| self.judge_gravest(judged, planned))?;
        }
        self.read_files(self.files(connection), judged).await?;
        self.look_at_folders(self.files(connection), judged).await?;
        self.follow_links(self.files(connection), judged).await?;
        self.look_at_losses(Some(connection), judged).await?;
        if let Operation::Edit { .. } = self.operation {
            // Whether an edit succeeds tells what the file holds, so it is a read too.
            let read = Subject::Read { path: judged.path().into() };
            let judgement = self.judgement_of(judged, &read)?;
            if judgement.verdict > judged.judgement.verdict {
                (judged.subject, judged.judgement) = (Some(read), judgement);
            } else if judgement.verdict != Verdict::Allow {
                judged.judgement.findings.splice(..0, judgement.findings);
                judged.judgement.needs_only_trust = false;
            }
        }
        Ok(upload)
    }

    /// `None` for a read or a write whose path does not depend on it.
    fn base_directory<'b>(&self, judged: &'b Judged) -> Option<&'b str> {
        let is_absolute = |path: &str| path.starts_with('/') || below("~", path).is_some();
        match subject_of(self.operation) {
            Subject::Read { path } | Subject::Write { path } if is_absolute(&path) => None,
            _ => Some(judged.input.place().cwd),
        }
    }

    async fn require_directory(&self, files: SandboxFiles<'_>, judged: &Judged) -> Result<()> {
        match self.base_directory(judged) {
            Some(cwd) if !files.is_folder(cwd).await? => Err(missing_directory(cwd)),
            _ => Ok(()),
        }
    }

    /// Moves a session whose directory has gone to the nearest parent, where its next command is then judged.
    async fn leave_directory(&mut self, connection: &Connection, failure: Failure) -> Failure {
        let (key, gone) = (&self.route.key, self.entry.cwd.clone().unwrap_or_default());
        let is_the_sessions = self.engine.sessions.recall(key).is_some_and(|(state, _)| state.cwd == gone);
        // Nobody reads the failure of plumbing, so the session would have moved unannounced.
        if !is_the_sessions || self.entry.run.plumbing {
            return failure!("{failure} Check the path.");
        }
        let parents = std::path::Path::new(&gone).ancestors().skip(1);
        let parents: Vec<String> = parents.map(|path| path.to_string_lossy().into()).collect();
        let entries = self.files(connection).stat(&parents).await.unwrap_or_default();
        let parent =
            parents.iter().zip(entries).find(|(_, entry)| entry.is_folder()).map_or("/", |(path, _)| path);
        self.engine.sessions.relocate(key, &gone, parent);
        self.entry.cwd = Some(parent.into());
        failure!(
            "{failure} The session is now in {}: check that your next command is meant for there.",
            visible(parent)
        )
    }

    /// What has happened to the session since its caller last heard.
    fn tell_news(&self, lease: &Lease) {
        let (sessions, key) = (&self.engine.sessions, &self.route.key);
        let tell = |text: String| self.call.reply(Reply::Notice(text));
        if sessions.recall(key).and_then(|(_, last)| last).is_some_and(|last| last != lease.id()) {
            tell("This session is now in a new sandbox, without the old one's files.".into());
        }
        let is_read = self.request().is_some() && !self.entry.run.plumbing;
        // There a command is expected to start where its caller stands, so each new session is told.
        let provider = &self.route.backend.description;
        let is_elsewhere = matches!(self.route.project, Project::Withheld) && provider.is_confined_on_host();
        if is_read && is_elsewhere && sessions.recall(key).is_none() {
            tell(format!("{WITHHELD} This starts in the sandbox's own home."));
        }
        if !self.entry.run.plumbing && self.limits().is_some_and(|limits| limits.exceed(&self.engine.limits))
        {
            tell(
                "The daemon was started under a lower `ulimit` or priority than yours, and this run may share it. \
                 After `hermes-sandbox daemon stop`, it gets yours."
                    .into(),
            );
        }
        let lost = if is_read { sessions.take_lost(key).join(", ") } else { String::new() };
        if !lost.is_empty() {
            tell(format!("The daemon was restarted. This session kept its directory, and lost: {lost}."));
        }
    }
}

impl Judged {
    /// Whether the recorder has spared it a question.
    fn rests_on_record(&self) -> bool {
        self.has_covers_from_record && self.judgement.is_covered
    }

    /// Empty unless the subject is a read or a write.
    fn path(&self) -> &str {
        if let Some(Subject::Read { path } | Subject::Write { path }) = &self.subject { path } else { "" }
    }
}
