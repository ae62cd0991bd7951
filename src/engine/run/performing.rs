//! Hands an allowed operation to the executor, and makes an outcome of how it ends.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use rustix::fs::{FileType, fstat};

use super::job::Followed;
use super::mirroring::{Mirroring, following};
use super::{Judged, Run, recording};
use crate::config::secrets::withheld_from;
use crate::engine::call::Inbox;
use crate::engine::copy::Upload;
use crate::engine::execution::{Execution, Recipient};
use crate::engine::judge::is_ordinary;
use crate::engine::sandboxes::{Connection, Lease};
use crate::engine::tap::Tap;
use crate::executor::{Ending, ExecFailure, ExecRequest, Io, MirrorNews, SessionState};
use crate::failure::{FailureKind, Result, failure};
use crate::helper::limits::Limits;
use crate::helper::message::MirrorCheck;
use crate::protocol::{Event, Operation, Outcome, Reply, Role, RunRequest, Streams, Subject};
use crate::provider_api::{Attempt, Obstacle, Remedy};

impl Run<'_> {
    pub(super) async fn perform(
        &mut self,
        lease: &Lease,
        connection: &Arc<Connection>,
        mut judged: Judged,
        upload: Option<Upload>,
        inbox: Inbox,
    ) -> Result<Outcome> {
        let Self { engine, call, route, .. } = *self;
        let request = self.request();
        let networked = Box::pin(self.join_network(lease, connection, &judged)).await?;
        let (key, id, timeout) = (&route.key, &self.entry.run.run_id, self.timeout()?);
        let is_job = request.is_some_and(|request| request.role == Role::Job);
        let mut mirroring = self.start_mirroring(connection, &judged).await?;
        let mut recording = if mirroring.is_some() { None } else { self.start_recording(&judged).await? };
        let job = is_job.then(|| engine.jobs.add(self.entry.run.clone(), lease.id(), call.stop.clone()));
        networked.iter().zip(&job).for_each(|(networked, job)| networked.visit.go_on_as(job));
        let end_job = |outcome: Result<Outcome>| {
            job.iter().for_each(|job| job.end(outcome.clone().unwrap_or_else(Outcome::from)));
            outcome
        };
        if let Err(failure) = engine.begin(call, &self.entry) {
            return end_job(Err(failure));
        }
        if engine.sessions.begin(key, id, &judged.state) {
            engine.viewers.publish(Event::Changed);
        }
        self.tell_of_withheld_variables(&judged);
        // What a person types into a terminal, passwords included, is not for viewers. Nor are files.
        let is_shown = request.is_some_and(|request| {
            request.role != Role::Plumbing && !matches!(request.streams, Streams::Terminal(_))
        });
        let tap = is_shown.then(|| Tap::new(&engine.viewers, id, &self.mask));
        let recipient = job.as_deref().map_or(Recipient::Caller(&call.outbox), Recipient::Job);
        let mut execution = Execution::new(recipient, &call.stop, timeout, tap);
        execution.uses_sudo = judged.judgement.uses_sudo;

        let has_input =
            request.map_or(matches!(self.operation, Operation::Write { .. }), |request| request.has_input);
        let io = Io {
            direct: self.direct(inbox.own_streams),
            input: has_input.then_some(inbox.input),
            sizes: Some(inbox.size),
            ..Io::default()
        };
        // A job and a terminal go on while the person works.
        let is_attended = is_job
            || request
                .is_some_and(|it| it.role == Role::Background || matches!(it.streams, Streams::Terminal(_)));
        let under_way = (route.backend.description.shares_host_files() && !is_attended)
            .then(|| engine.footprints.begin_run(&self.entry.run.command));
        let began = Instant::now();
        let warning = async {
            let mut warnings = connection.warnings.1.lock().await;
            while let Some(text) = warnings.recv().await {
                call.reply(Reply::Notice(text));
            }
            std::future::pending().await
        };
        let working = async {
            let check = OptionFuture::from(mirroring.as_ref().map(|it| self.mirror_check(it, true))).await;
            let work = |io| Box::pin(self.work(connection, &judged, upload, timeout, check, io)) as _;
            let result =
                following(mirroring.as_ref().filter(|_| is_attended), execution.drive(io, work)).await;
            if !result.as_ref().is_ok_and(|ending| ending.mirror == MirrorNews::OutOfStep) {
                return result;
            }
            Box::pin(self.mend_mirror(&mut mirroring, &mut judged)).await?;
            let check = OptionFuture::from(mirroring.as_ref().map(|it| self.mirror_check(it, false))).await;
            let work = |io| Box::pin(self.work(connection, &judged, None, timeout, check, io)) as _;
            Box::pin(following(
                mirroring.as_ref().filter(|_| is_attended),
                execution.drive(Io::default(), work),
            ))
            .await
        };
        let mut result = tokio::select! {
            biased;
            never = warning => never,
            result = working => result,
        };
        let took = began.elapsed();
        drop(under_way);
        connection.sandbox.tidy(&self.context);
        let report = match result.as_mut().map(|ending| std::mem::take(&mut ending.mirror)) {
            Ok(MirrorNews::Report(report)) if !is_job => Some(report),
            _ => None,
        };
        let can_fetch = !matches!(&result, Err(ExecFailure::Unsent(lost) | ExecFailure::Sent(lost)) if lost.kind == FailureKind::Gone);
        let fetching = mirroring.as_ref().filter(|_| can_fetch).map(|it| Box::pin(it.fetch(report)));
        // Where the run itself has failed, that is the failure to report.
        let unfetched = OptionFuture::from(fetching).await.and_then(Result::err).filter(|_| result.is_ok());

        let finished = result.as_mut().ok().filter(|_| execution.stopped.is_none());
        let mut after = finished.and_then(|ending| ending.state.take());
        if call.caller.hooked.is_some() {
            // A coding agent's own shell keeps its directory, and nothing else.
            after = after.map(|after| SessionState { cwd: after.cwd, ..judged.state.clone() });
        }
        let cwd = engine.sessions.end(key, id, &lease.id(), after.map(|after| (&judged.state, after)));
        let mut left = None;
        let mut outcome = match result {
            Ok(ending) => {
                if execution.stopped.is_none() && request.is_some() {
                    engine.latency.note_run(&route.backend.name, took);
                }
                if ending.exit_code != 0 && execution.saw_sudo_fail {
                    engine.sessions.note_failed_sudo(key);
                }
                let (mut outcome, code) = (execution.outcome(&ending), ending.exit_code);
                if is_shown && execution.stopped.is_none() {
                    let output = &execution.last_words;
                    let shortage = match code {
                        0 => None,
                        _ => Box::pin(connection.explain_exit(&self.context, code, output)).await,
                    };
                    let cause = shortage.map(|text| Obstacle { text, remedy: None });
                    if let Some(Obstacle { text, remedy }) =
                        cause.or_else(|| self.obstacle(connection, &judged, output, code != 0))
                    {
                        (outcome.message, outcome.remedy) =
                            (Some(format!("It exited with {code}. {text}")), remedy);
                    }
                }
                // A sandbox that is for this run alone goes with it, and so does the job.
                left = ending.job.filter(|_| !route.ephemeral || route.backend.description.is_host());
                Ok(Outcome { job_id: left.is_some().then(|| id.clone()), ..outcome })
            }
            Err(ExecFailure::Unsent(failure))
                if execution.stopped.is_some() && failure.kind != FailureKind::Gone =>
            {
                Ok(execution.outcome(&Ending::default()))
            }
            Err(ExecFailure::Unsent(failure))
                if request.is_none()
                    && let Some(Obstacle { text, remedy }) =
                        self.obstacle(connection, &judged, &[], true) =>
            {
                Ok(Outcome { remedy, ..failure!("{failure} {text}").into() })
            }
            Err(ExecFailure::Unsent(failure)) => Err(lease.check(connection, failure).await),
            Err(ExecFailure::Sent(failure)) => {
                let cause = lease.check(connection, failure).await;
                Ok(failure!("{cause} The command may have run in part, and was not repeated.").into())
            }
        };
        if let (Some(networked), Ok(outcome)) = (&networked, &mut outcome) {
            networked.conclude(outcome, left.is_some()).await;
        }
        if let (Some(failure), Ok(ended)) = (unfetched, &outcome) {
            let (cause, code) = (lease.check(connection, failure).await, ended.exit_code);
            outcome = Ok(failure!(
                "It ended with status {code}, but its changes are not home. {cause} The next run fetches them, and puts \
                 back what it deleted."
            )
            .into());
        }
        // What an agent's own step leaves running, such as an interpreter, works only for its later runs.
        let goes_on = left.is_some() && !self.entry.run.plumbing;
        let mut outcome =
            recording::finish(&mut recording, outcome, goes_on, route.backend.description.is_host()).await;
        if let Some(mirroring) = &mirroring {
            outcome = outcome.map(|outcome| {
                let (outcome, notices) = mirroring.conclude(outcome, goes_on);
                self.pass_on(notices);
                outcome
            });
        }
        if let (Some(left), Ok(outcome)) = (left, &outcome) {
            let mirroring = mirroring.filter(|_| goes_on).map(Mirroring::unattended);
            self.follow_job(
                left,
                lease,
                is_shown,
                outcome.exit_code,
                Followed { recording, mirroring, networked },
            );
        }
        end_job(outcome.map(|outcome| Outcome { cwd, duration_ms: took.as_millis() as u64, ..outcome }))
    }

    async fn work(
        &self,
        connection: &Connection,
        judged: &Judged,
        upload: Option<Upload>,
        timeout: Option<Duration>,
        mirror: Option<MirrorCheck>,
        io: Io,
    ) -> Result<Ending, ExecFailure> {
        let Some(request) = self.request() else {
            let (files, stop) = (self.files(connection), io.stop.clone());
            let Err(failure) = self.transfer(files, judged, upload, io).await else {
                return Ok(Ending::default());
            };
            // Looked at only now, which saves every other transfer a round trip.
            return Err(match stop.run_until_cancelled(self.require_directory(files, judged)).await {
                Some(Err(missing)) if missing.kind == FailureKind::MissingDirectory => missing.into(),
                _ => failure.into(),
            });
        };
        let rest = Io { output: io.output.clone(), stop: io.stop.clone(), ..Io::default() };
        let exec = ExecRequest { mirror, ..self.exec_request(request, judged, timeout) };
        let mut ending = connection.executor.exec(&self.context, exec, io).await?;
        if let Some(left) = ending.job.take_if(|_| request.role == Role::Job) {
            ending.survivors = left(rest).await.map_err(ExecFailure::Sent)?.survivors;
        }
        Ok(ending)
    }

    /// One key never shows a sandbox what the guard would ask about reading or writing.
    fn obstacle(
        &self,
        connection: &Connection,
        judged: &Judged,
        output: &[u8],
        has_failed: bool,
    ) -> Option<Obstacle> {
        let attempt = match (self.request(), &judged.subject) {
            (Some(_), _) => Attempt::Command { cwd: judged.input.place().cwd.as_ref(), output, has_failed },
            (_, subject) => Attempt::File {
                path: judged.path(),
                is_write: matches!(subject, Some(Subject::Write { .. })),
            },
        };
        let mut obstacle = connection.sandbox.find_obstacle(&self.context, attempt)?;
        if let Some(Remedy::Path { path, writable, .. }) = &obstacle.remedy
            && !is_ordinary(&path.to_string_lossy(), *writable, self.call.env.get("HOME")?)
        {
            obstacle.remedy = None;
        }
        Some(obstacle)
    }

    fn tell_of_withheld_variables(&self, judged: &Judged) {
        let (Some(request), Some(Subject::Script(script))) = (self.request(), &judged.subject) else {
            return;
        };
        let is_given = |name: &str| {
            self.inherited.contains_key(name)
                || self.route.network.secrets.contains_key(name)
                || request.env.contains_key(name)
                || judged.state.exports.contains_key(name)
        };
        let settings = &self.route.backend.settings;
        for notice in withheld_from(script, settings, || self.catalog.secret_keys(), is_given) {
            self.call.reply(Reply::Notice(notice));
        }
    }

    fn exec_request(&self, request: &RunRequest, judged: &Judged, timeout: Option<Duration>) -> ExecRequest {
        let is_terminal = matches!(request.streams, Streams::Terminal(_));
        let (mut inherited, mut env) = (self.inherited.clone(), request.env.clone());
        self.provisions.apply(&mut inherited);
        self.provisions.hide_secrets(&mut env);
        ExecRequest {
            id: self.entry.run.run_id.clone(),
            command: request.command.clone(),
            state: judged.state.clone(),
            keeps_state: self.route.key.name.is_some() && request.role == Role::InSession && !is_terminal,
            cwd: judged.cwd.clone(),
            inherited,
            env,
            timeout,
            streams: request.streams,
            job_log: if let Role::Wrapper { job_log, .. } = &request.role { job_log.clone() } else { None },
            limits: self.limits(),
            mirror: None,
        }
    }

    pub(super) fn limits(&self) -> Option<Limits> {
        self.call.caller.limits.clone().filter(|_| self.route.backend.description.has_host_paths())
    }

    fn timeout(&self) -> Result<Option<Duration>> {
        use Operation::{Download, Read, Upload};
        let is_copy = matches!(self.operation, Upload { .. } | Download { .. } | Read { is_copy: true, .. });
        let given = self.request().and_then(|request| request.timeout_seconds).or(is_copy.then_some(0.0));
        let settings = &self.route.backend.settings;
        match if given.is_some() { given } else { settings.number("timeout")? } {
            Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
                Err(failure!("A timeout must be a number of seconds, or 0 for no limit."))
            }
            // Beyond a year there is no limit, which also keeps deadlines from overflowing.
            seconds => {
                Ok(seconds.filter(|seconds| *seconds > 0.0 && *seconds < 3e7).map(Duration::from_secs_f64))
            }
        }
    }

    /// A sandbox may hold the caller's pipes, but not its terminal, nor a file that it could then read.
    fn direct(&self, own_streams: Vec<OwnedFd>) -> [Option<OwnedFd>; 2] {
        let kind = |descriptor: &OwnedFd| fstat(descriptor).map(|it| FileType::from_raw_mode(it.st_mode));
        let is_safe = |descriptor: &OwnedFd| match kind(descriptor) {
            Ok(FileType::Fifo) => true,
            kind => kind == Ok(FileType::RegularFile) && self.route.backend.description.is_host(),
        };
        let mut own_streams = own_streams.into_iter();
        [(); 2].map(|()| own_streams.next().filter(is_safe))
    }
}
