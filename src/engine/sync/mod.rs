//! Copies Hermes's skills, caches and credential files to a sandbox's `cache_path_base`, changed files only, and
//! says what it leaves out.

mod credentials;
mod sent;
mod wanted;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use credentials::Claim;
use sent::{Folder, Sent};
use wanted::{FOLDERS, Files, Wanted, Watched};

use super::copy::SandboxFiles;
use super::route::{Facts, Route, absolute};
use crate::executor::{self, Executor, Io};
use crate::failure::{FailureKind, OrFail, Result};
use crate::helper::archive;
use crate::helper::message::FileRequest;
use crate::provider_api::{Context, Found, Handle, Isolation, SandboxSpec};
use crate::providers::Backend;
use crate::state::resolve_links;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// A sandbox's stop or removal waits this long for its credential files.
const TAKE_BACK_LIMIT: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 5;

/// What one connection's sandbox has been sent.
#[derive(Default)]
pub struct Synced {
    /// With [`credentials::removals`] as it then was.
    sent: Option<(Wanted, u64)>,
    claim: Option<Claim>,
    next_look: Option<Instant>,
    watched: Watched,
    has_few: bool,
    told: BTreeSet<String>,
}

impl Synced {
    /// A failure is a notice: the command may not need these files.
    pub async fn refresh(&mut self, route: &Route, facts: &Facts, sandbox: SandboxFiles<'_>) {
        let (description, context) = (&route.backend.description, sandbox.context);
        let Some(base) = &description.cache_path_base else {
            if !description.is_host() && context.settings.is_set("credential_files") {
                self.tell(
                    context,
                    [format!("credential_files (`{}` names no place for them)", description.name)],
                );
            }
            return;
        };
        let (began, removals) = (Instant::now(), credentials::removals());
        if self.sent.take_if(|(wanted, then)| *then != removals && !wanted.credentials.is_empty()).is_some() {
            self.next_look = None;
        }
        if self.next_look.is_some_and(|next| began < next) && !self.watched.has_changed() {
            return;
        }
        let base = absolute(base, &facts.workdir, &facts.home);
        let refreshing = Box::pin(async {
            let look = || Wanted::list(&context.settings);
            // Handing this thread's other work over takes longer than a look at a few files.
            let (wanted, watched) = if self.has_few { look() } else { tokio::task::block_in_place(look) }?;
            (self.has_few, self.watched) = (wanted.files.len() < 100, watched);
            // Looking may take a hundredth of the time between runs.
            let next_look = began + (began.elapsed() * 100).min(LONGEST_PAUSE);
            self.tell(context, wanted.left_out.iter().cloned());
            let is_current = match &self.sent {
                Some((sent, _)) => *sent == wanted,
                // A host may have files from an earlier sandbox that are no longer wanted.
                None => {
                    wanted.is_empty()
                        && self.claim.is_none()
                        && description.isolation != Isolation::RemoteHost
                }
            };
            if !is_current {
                // Until it is complete, so that an interrupted copy is taken up by the next run.
                self.next_look = None;
                self.send(&wanted, route, facts, Folder { sandbox, base: &base }).await?;
                self.sent = Some((wanted, removals));
            }
            self.next_look = Some(next_look);
            Result::<()>::Ok(())
        });
        let refreshed = tokio::time::timeout(TIME_LIMIT, refreshing).await.or_fail("finish in time");
        if let Err(failure) = refreshed.flatten() {
            (self.next_look, self.watched) = (Some(Instant::now() + LONGEST_PAUSE * 12), Watched::default());
            // A lost connection is the run's to report.
            if failure.kind != FailureKind::Gone {
                context
                    .person
                    .notice(format!("Hermes's files were not copied to {base} in the sandbox: {failure}"));
            }
        }
    }

    async fn send(
        &mut self,
        wanted: &Wanted,
        route: &Route,
        facts: &Facts,
        folder: Folder<'_>,
    ) -> Result<()> {
        let context = folder.sandbox.context;
        let home = context.settings.config().home();
        // A folder of the host's is not ours to fill. It may be the very one that the files are in.
        let on_host = |name: &str| {
            let path = folder.path(name);
            let mut mounts = facts.mounts.iter().rev();
            mounts.find_map(|mount| Some(mount.host.join(Path::new(&path).strip_prefix(&mount.inside).ok()?)))
        };
        let is_hidden = |name: &&String| {
            on_host(name).is_some_and(|at| resolve_links(&at) != resolve_links(&home.join(name)))
        };
        let hidden = wanted.credentials.keys().chain(wanted.files.keys()).filter(is_hidden);
        self.tell(context, hidden.map(|name| format!("{name} (a folder or volume is mounted there)")));
        if on_host("").is_some() {
            return Ok(());
        }
        let unmounted = |files: &Files| -> Files {
            files.clone().into_iter().filter(|(name, _)| on_host(name).is_none()).collect()
        };

        let turn = credentials::take_turn(&route.backend, &route.plan.endpoint).await;
        let mut sent = folder.read_list(is_credential).await?;
        let before = sent.clone();
        if !wanted.credentials.is_empty() {
            self.claim = Some(Claim::clone(&turn));
        }
        sent.files = unmounted(&sent.files);
        send_files(folder, &mut sent, unmounted(&wanted.files), wanted).await?;
        let taken = credentials::send(folder, &mut sent, &unmounted(&wanted.credentials)).await?;
        self.tell(
            context,
            taken.iter().map(|name| format!("{name} ({} is there, and is not ours)", folder.path(name))),
        );
        // Last, so that a copy which was cut short is not taken for complete.
        if sent != before {
            folder.write_list(&sent).await?;
        }
        self.claim.take_if(|_| wanted.credentials.is_empty());
        Ok(())
    }

    /// Names each thing once.
    fn tell(&mut self, context: &Context, left_out: impl IntoIterator<Item = String>) {
        let new: Vec<_> = left_out.into_iter().filter(|it| self.told.insert(it.clone())).collect();
        if !new.is_empty() {
            context.person.notice(format!(
                "Not copied from Hermes to the sandbox: {}.",
                crate::text::some_of(&new, MOST_NAMED)
            ));
        }
    }
}

fn is_credential(name: &str) -> bool {
    !FOLDERS.iter().any(|folder| Path::new(name).starts_with(folder))
}

async fn send_files(folder: Folder<'_>, sent: &mut Sent, files: Files, wanted: &Wanted) -> Result<()> {
    let deleted: Vec<_> = sent.files.keys().filter(|name| !files.contains_key(*name)).cloned().collect();
    folder.remove(&deleted).await?;
    let changed = files.iter().filter(|(name, stamp)| sent.files.get(*name) != Some(stamp));
    let mut changed: Vec<_> = changed.map(|(name, _)| Path::new(name)).collect();
    let home = (String::new(), folder.sandbox.context.settings.config().home().to_owned());
    for (inside, root) in wanted.external.iter().cloned().chain([home]) {
        // One that has just been deleted is dealt with next time.
        let with_status = |name: &Path| {
            let name = name.strip_prefix(&inside).ok()?;
            Some((name.to_owned(), fs::symlink_metadata(root.join(name)).ok()?))
        };
        let listing: Vec<_> =
            changed.extract_if(.., |name| name.starts_with(&inside)).filter_map(with_status).collect();
        if !listing.is_empty() {
            let unpack = FileRequest::Unpack(folder.private(&inside));
            folder
                .sandbox
                .send(unpack, Io::default(), None, move |to| archive::pack(&root, &listing, to))
                .await?;
        }
    }
    sent.files = files;
    Ok(())
}

/// A sandbox that is about to be stopped or removed.
pub struct Leaving<'a> {
    pub backend: &'a Backend,
    pub context: &'a Context,
    pub spec: &'a SandboxSpec,
    pub handle: &'a Handle,
    /// It is being removed.
    pub is_for_good: bool,
}

impl Leaving<'_> {
    /// Removes the credential files that we put in it, unless another sandbox on its host is using them.
    /// `open` is its connection, if it has one. A failure is a notice, as the sandbox must go all the same.
    pub async fn take_back_credentials(&self, open: Option<(&dyn Executor, &tokio::sync::Mutex<Synced>)>) {
        let Self { backend, context, spec, handle, is_for_good } = *self;
        let Some(base) = &backend.description.cache_path_base else { return };
        let has_listed = context.settings.list("credential_files").is_ok_and(|files| !files.is_empty());
        // Any other would have to be woken, perhaps at a cost, and its files go with it.
        let outlives_it = is_for_good && backend.description.isolation == Isolation::RemoteHost;
        let taking = Box::pin(async {
            if let Some((executor, synced)) = open {
                let had_claim = std::mem::take(&mut *synced.lock().await).claim.is_some();
                return if had_claim || has_listed || outlives_it {
                    self.take_back(executor, base).await
                } else {
                    Ok(())
                };
            }
            if !outlives_it {
                return Ok(());
            }
            let unattended = context.unattended();
            let Some(sandbox) = backend.provider.reach_files(&unattended, spec, handle).await? else {
                return Ok(());
            };
            self.take_back(&*executor::connect(sandbox, &unattended).await?.0, base).await
        });
        let taken = tokio::time::timeout(TAKE_BACK_LIMIT, taking).await.or_fail("finish in time");
        if let Err(failure) = taken.flatten()
            && has_listed
        {
            context
                .person
                .notice(format!("Credential files may be left in {base} of sandbox {}: {failure}", spec.id));
        }
    }

    async fn take_back(&self, executor: &dyn Executor, base: &str) -> Result<()> {
        let base = absolute(base, &executor.greeting().directory, &executor.greeting().home);
        let turn = credentials::take_turn(self.backend, &self.spec.plan.endpoint).await;
        let is_mounted =
            self.spec.plan.mounts.iter().any(|mount| Path::new(&base).starts_with(&mount.inside));
        if is_mounted || Arc::strong_count(&*turn) > 1 {
            return Ok(());
        }
        let folder = Folder { sandbox: SandboxFiles { executor, context: self.context }, base: &base };
        credentials::take_back(folder, folder.read_list(is_credential).await?, self.is_for_good).await
    }
}

/// As [`Leaving::take_back_credentials`], for a sandbox with no record.
pub async fn take_back_from_leftover(backend: &Backend, context: &Context, found: &Found) {
    if let Ok(plan) = backend.provider.plan(&backend.settings, None) {
        let spec =
            &SandboxSpec { id: found.id.clone(), project: None, persistent: !found.is_disposable, plan };
        let leaving = Leaving { backend, context, spec, handle: &found.handle, is_for_good: true };
        leaving.take_back_credentials(None).await;
    }
}
