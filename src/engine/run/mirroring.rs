//! An operation on a mirrored project: the host's edits go in before it, and its changes are home before it returns.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::recording::summed_up;
use super::{Judged, Run};
use crate::changes::Recording;
use crate::changes::mirror::{Homecoming, Keeper, Link, Mirror, Ticket, named};
use crate::config::MIRROR_INCLUDE;
use crate::engine::changes::author;
use crate::engine::sandboxes::{Connection, Lease};
use crate::failure::{FailureKind, Result, failure};
use crate::helper::message::MirrorCheck;
use crate::helper::mirror::git_paths::split_at_git_folder;
use crate::protocol::{Operation, Outcome, Reply};
use crate::provider_api::{Context, Nobody};
use crate::text::{quote, visible};

/// How often the two sides of a job are brought together, over a lasting connection and at a vendor.
const PERIODS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(5)];
const MOST_LISTED: usize = 100;

/// A run's or a job's time with a mirror.
pub struct Mirroring {
    connection: Arc<Connection>,
    mirror: Arc<Mirror>,
    keeper: Keeper,
    context: Context,
    ticket: Ticket,
    /// The start of a command that copies from the sandbox, unless that goes with the run.
    fetching: Option<String>,
}

impl Run<'_> {
    fn keeper(&self) -> Result<Keeper> {
        Ok(self.recorded_project()?.ok().map(|_| self.engine.recorders.clone()))
    }

    /// Whether the helper can refuse to start it, and it can then be sent again.
    fn is_checked_there(&self, connection: &Connection) -> bool {
        connection.has_helper && self.request().is_some_and(|request| !request.has_input)
    }

    /// Connects, and sends the host's edits before the guard reads the sandbox's files. A sandbox that this finds
    /// to have expired is replaced, as nothing has run yet.
    pub(super) async fn connect(&self, lease: &Lease) -> Result<Arc<Connection>> {
        let connection = lease.connect(&self.call.stop).await?;
        match self.send_edits(lease, &connection).await {
            Err(failure) if failure.kind == FailureKind::Gone => {
                let (old, next) = (lease.id(), Box::pin(lease.connect(&self.call.stop)).await?);
                if lease.id() != old {
                    self.call
                        .reply(Reply::Notice(format!("Sandbox {old} had expired. This runs in a new one.")));
                }
                Box::pin(self.send_edits(lease, &next)).await.map(|()| next)
            }
            sent => sent.map(|()| connection),
        }
    }

    async fn send_edits(&self, lease: &Lease, connection: &Arc<Connection>) -> Result<()> {
        let Some(mirror) = &connection.mirror else { return Ok(()) };
        let (link, keeper) =
            (Link { executor: &*connection.executor, context: &self.context }, self.keeper()?);
        let included = self.route.backend.settings.list(MIRROR_INCLUDE)?;
        let included =
            included.iter().map(|pattern| pattern.trim_start_matches("./")).collect::<Vec<_>>().join("\n");
        let is_checked = self.is_checked_there(connection);
        let sending = async {
            mirror.send_edits(link, &keeper, included, is_checked).await?;
            let only_reads =
                self.work_done().is_none() || matches!(self.operation, Operation::Download { .. });
            if is_checked || only_reads { Ok(()) } else { mirror.settle(link, &keeper).await }
        };
        match self.call.stop.run_until_cancelled(Box::pin(sending)).await {
            Some(Err(failure)) => Err(lease.check(connection, failure).await),
            sent => sent.unwrap_or_else(|| Err(failure!("Interrupted."))),
        }
    }

    /// `None` unless it may change a mirror.
    pub(super) async fn start_mirroring(
        &self,
        connection: &Arc<Connection>,
        judged: &Judged,
    ) -> Result<Option<Mirroring>> {
        let Some((mirror, work)) = connection.mirror.clone().zip(self.work_done()) else { return Ok(None) };
        if matches!(self.operation, Operation::Download { .. }) {
            return Ok(None);
        }
        let keeper = self.keeper()?;
        if keeper.is_none() || judged.rests_on_record() {
            // It says why nothing is recorded, or refuses a run that needs the record.
            self.start_recording(judged).await.map(drop::<Option<Recording>>)?;
        }
        let ticket = mirror.admit(author(self.call, &self.entry, work), self.is_step(work), keeper.is_some());
        let (backend, key) = (&self.route.backend.name, &self.route.key);
        let project = key.project.as_deref().map(|it| it.to_string_lossy()).unwrap_or_default();
        let session = key.name.as_ref().filter(|_| !self.route.persistent);
        let session = session.map(|name| format!(" --session {}", quote(name))).unwrap_or_default();
        let fetching = format!("hermes-sandbox cp --project {}{session} {backend}:", quote(&project));
        let (context, fetching) = (self.context.clone(), Some(fetching).filter(|_| !self.route.ephemeral));
        Ok(Some(Mirroring { connection: connection.clone(), mirror, keeper, context, ticket, fetching }))
    }

    /// Of these paths of the host, the sandbox's own files that they stand for too. Undo has no copy of those.
    pub(super) async fn left_behind_at(
        &self,
        connection: &Connection,
        paths: &[PathBuf],
    ) -> Result<Vec<String>> {
        let Some((mirror, project)) = connection.mirror.as_ref().zip(self.route.key.project.as_ref()) else {
            return Ok(Vec::new());
        };
        let is_touched = |stayed: &String| {
            let own = project.join(stayed);
            let fits = |path: &PathBuf| {
                let pattern = glob::Pattern::new(&path.to_string_lossy()).ok();
                path.starts_with(&own)
                    || own
                        .ancestors()
                        .any(|it| it == path || pattern.as_ref().is_some_and(|glob| glob.matches_path(it)))
            };
            paths.iter().any(fits)
        };
        let touched = Vec::from_iter(
            mirror.stayed().into_iter().filter(is_touched).map(|it| format!("{}/{it}", mirror.root)),
        );
        if touched.is_empty() {
            return Ok(touched);
        }
        let entries = self.files(connection).stat(&touched).await?;
        Ok(touched
            .into_iter()
            .zip(entries)
            .filter(|(_, entry)| entry.mode != 0)
            .map(|(path, _)| path)
            .collect())
    }

    pub(super) async fn mirror_check(&self, mirroring: &Mirroring, is_first_try: bool) -> MirrorCheck {
        let is_required = is_first_try && self.is_checked_there(&mirroring.connection);
        mirroring.mirror.check(&mirroring.ticket, is_required).await
    }

    /// Makes the copy fit for a run that the helper would not start on it.
    pub(super) async fn mend_mirror(
        &self,
        mirroring: &mut Option<Mirroring>,
        judged: &mut Judged,
    ) -> Result<()> {
        // What is found there now is not this run's doing.
        let Some(Mirroring { connection, mirror, keeper, .. }) = mirroring.take() else { return Ok(()) };
        let settling =
            mirror.settle(Link { executor: &*connection.executor, context: &self.context }, &keeper);
        self.call
            .stop
            .run_until_cancelled(settling)
            .await
            .unwrap_or_else(|| Err(failure!("Interrupted.")))?;
        let seen = judged.input.sights.files.clone();
        if !seen.is_empty() {
            // The guard may have read a copy that was empty or out of date.
            let before = std::mem::take(&mut judged.judgement.findings);
            judged.input.sights.files.clear();
            self.judge_again(judged)?;
            self.read_files(self.files(&connection), judged).await?;
            if judged.input.sights.files != seen
                && !judged.judgement.findings.iter().all(|it| before.contains(it))
            {
                return Err(failure!(
                    "The sandbox's copy of a file that it runs was out of date, so nothing ran. Run it again."
                ));
            }
        }
        *mirroring = self.start_mirroring(&connection, judged).await?;
        Ok(())
    }

    pub(super) fn pass_on(&self, notices: Vec<String>) {
        notices.into_iter().for_each(|text| self.call.reply(Reply::Notice(text)));
    }
}

impl Mirroring {
    fn link(&self) -> Link<'_> {
        Link { executor: &*self.connection.executor, context: &self.context }
    }

    /// For a job, whose caller has left. Its notices wait for the next.
    pub fn unattended(self) -> Self {
        let person = Arc::new(Nobody(Some(self.connection.warnings.0.clone())));
        Self { context: Context { person, ..self.context }, ..self }
    }

    async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let (has_ended, mut work) = (tokio_util::sync::CancellationToken::new(), std::pin::pin!(work));
        let period = PERIODS[usize::from(!self.connection.executor.keeps_order())];
        // An exchange is left to finish, as one that is cut short costs a comparison of everything.
        let following = async {
            let mut pause = period;
            while has_ended.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
                let began = std::time::Instant::now();
                let is_sound = self.mirror.settle(self.link(), &self.keeper).await.is_ok();
                pause = if is_sound { period.max(began.elapsed() * 4) } else { PERIODS[1] };
            }
        };
        tokio::join!(async { ((&mut work).await, has_ended.cancel()).0 }, following).0
    }

    /// `report` came with the run's end.
    pub async fn fetch(&self, report: Option<Vec<u8>>) -> Result<()> {
        self.mirror.fetch(self.link(), &self.keeper, report).await
    }

    /// Adds what has come home to an outcome, and gives what its caller is to be told.
    pub fn conclude(&self, outcome: Outcome, goes_on: bool) -> (Outcome, Vec<String>) {
        let Homecoming { summary, mut conflicts, left_behind, mut notices } = self.ticket.take_news(goes_on);
        let mut left_behind = Vec::from_iter(left_behind);
        let (of_git, own): (Vec<_>, Vec<_>) =
            left_behind.iter().partition(|path| split_at_git_folder(path).is_some());
        if !of_git.is_empty() {
            notices.push(format!(
                "Git's settings and hooks never come home: {}. Change them on the host.",
                named(&of_git)
            ));
        }
        if let Some(first) = own.first() {
            let source = format!("{}/{}", self.mirror.root, first.trim_end_matches('/'));
            let fate = match &self.fetching {
                Some(fetching) => format!(
                    "left in the sandbox: {}. To fetch one: `{fetching}{} .`",
                    named(&own),
                    visible(&quote(&source))
                ),
                None => format!("removed with this run's sandbox: {}.", named(&own)),
            };
            notices.push(format!("Ignored, private or unreadable, so {fate} To mirror it, list it in hermes_sandbox.{MIRROR_INCLUDE}."));
        }
        [&mut conflicts, &mut left_behind].into_iter().for_each(|list| list.truncate(MOST_LISTED));
        let outcome = Outcome { conflicts, left_behind, ..outcome };
        (summary.into_iter().fold(outcome, |outcome, summary| summed_up(outcome, summary, false)), notices)
    }
}

/// Does `work`. With a mirror, it keeps the two sides together meanwhile.
pub async fn following<T>(mirroring: Option<&Mirroring>, work: impl Future<Output = T>) -> T {
    match mirroring {
        Some(mirroring) => Box::pin(mirroring.during(work)).await,
        None => work.await,
    }
}
