//! Copies Hermes's skills, caches and credential files to a sandbox's `cache_path_base`, changed files only.
//!
//! A list of what was sent stays beside them, so a sandbox that we meet again is not sent everything anew.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::copy::SandboxFiles;
use super::route::{Facts, Route, absolute};
use crate::config::Settings;
use crate::executor::{Io, Output};
use crate::failure::{OrFail, Result, bail};
use crate::helper::archive;
use crate::helper::message::{FileRequest, NewPath};

const FOLDERS: [&str; 8] = [
    "skills",
    "cache/documents",
    "cache/images",
    "cache/audio",
    "cache/videos",
    "cache/screenshots",
    "cache/web",
    "cache/delegation",
];
const LIST: &str = ".hermes-sandbox-sent";
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// By path under the Hermes home: a stamp that changes when the file does.
type Files = BTreeMap<String, String>;

/// What one connection's sandbox has been sent.
#[derive(Default)]
pub struct Synced {
    sent: Option<Files>,
    next_look: Option<Instant>,
    has_few: bool,
}

impl Synced {
    /// A failure is a notice: the command may not need these files.
    pub async fn refresh(&mut self, route: &Route, facts: &Facts, sandbox: SandboxFiles<'_>) {
        let Some(base) = &route.backend.description.cache_path_base else { return };
        let began = Instant::now();
        if self.next_look.is_some_and(|next| began < next) {
            return;
        }
        let look = || list(&sandbox.context.settings);
        // Handing this thread's other work over takes longer than a look at a few files.
        let files = if self.has_few { look() } else { tokio::task::block_in_place(look) };
        self.has_few = files.as_ref().is_ok_and(|files| files.len() < 100);
        // Looking may take a hundredth of the time between runs.
        self.next_look = Some(began + (began.elapsed() * 100).min(LONGEST_PAUSE));
        if files.as_ref().is_ok_and(|files| files == self.sent.as_ref().unwrap_or(&Files::new())) {
            return;
        }
        let base = absolute(base, &facts.workdir, &facts.home);
        // A folder of the host's is not ours to fill.
        if route.plan.mounts.iter().any(|mount| Path::new(&base).starts_with(&mount.inside)) {
            return;
        }
        let sending = Box::pin(async { self.send(files?, &base, sandbox).await });
        let sent = tokio::time::timeout(TIME_LIMIT, sending).await.or_fail("finish in time");
        if let Err(failure) = sent.flatten() {
            self.next_look = Some(Instant::now() + LONGEST_PAUSE * 12);
            let notice = format!("Hermes's files were not copied to {base} in the sandbox: {failure}");
            sandbox.context.person.notice(notice);
        }
    }

    async fn send(&mut self, files: Files, base: &str, sandbox: SandboxFiles<'_>) -> Result<()> {
        let private = |path: String| NewPath { path, umask: Some(0o077), parents_under: Some("/".into()) };
        let sent = match self.sent.take() {
            Some(sent) => sent,
            None => {
                let read = FileRequest::Read { path: format!("{base}/{LIST}"), skipped: 0, lines: None };
                let reading = async |output| sandbox.request(read, Io { output, ..Io::default() }).await;
                let (_, [listed, _]) = Output::collect(reading).await;
                serde_json::from_slice(&listed).unwrap_or_default()
            }
        };
        if sent != files {
            let deleted =
                sent.keys().filter(|name| !files.contains_key(*name) && stays_inside(Path::new(name)));
            let deleted: Vec<_> = deleted.map(|name| format!("{base}/{name}")).collect();
            if !deleted.is_empty() {
                sandbox.request(FileRequest::Remove(deleted), Io::default()).await?;
            }
            let home = sandbox.context.settings.config().home().to_owned();
            let changed = files.iter().filter(|(name, stamp)| sent.get(*name) != Some(stamp));
            // One that has just been deleted is dealt with next time.
            let listing = changed
                .filter_map(|(name, _)| Some((name.into(), fs::symlink_metadata(home.join(name)).ok()?)))
                .collect();
            let unpack = FileRequest::Unpack(private(base.into()));
            sandbox.send(unpack, Io::default(), None, move |to| archive::pack(&home, &listing, to)).await?;
            // Last, so that a copy which was cut short is not taken for complete.
            let list = serde_json::to_vec(&files).or_fail("list them")?;
            let (to, size) = (private(format!("{base}/{LIST}")), Some(list.len() as u64));
            let write = FileRequest::Write { to, mode: 0o600, size, modified: None };
            sandbox.send(write, Io::default(), None, move |to| to.write_all(&list)).await?;
        }
        self.sent = Some(files);
        Ok(())
    }
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Links are passed over, as one could lead to any file of the host.
fn list(settings: &Settings) -> Result<Files> {
    let home = settings.config().home();
    let mut roots: Vec<PathBuf> = FOLDERS.iter().map(PathBuf::from).collect();
    for name in settings.list("credential_files")? {
        let Ok(file) = home.join(&name).canonicalize() else { continue };
        let inside = file.strip_prefix(crate::state::resolve_links(home)).ok();
        let is_ours = |inside: &Path| [".env", "config.yaml", "auth.json"].map(Path::new).contains(&inside);
        let Some(inside) = inside.filter(|inside| file.is_file() && !is_ours(inside)) else {
            bail!(
                "`{name}` in credential_files must be a file inside {}, and not Hermes's own settings.",
                home.display()
            );
        };
        roots.push(inside.into());
    }
    let walk = |root| {
        let entries = walkdir::WalkDir::new(home.join(root)).follow_root_links(false).into_iter();
        entries.filter_entry(|entry| entry.file_name() != ".git")
    };
    let stamped = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(home).ok()?.to_str()?;
        let status = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((name.into(), format!("{}-{}.{}", status.len(), status.ctime(), status.ctime_nsec())))
    };
    Ok(roots.iter().flat_map(walk).flatten().filter_map(stamped).collect())
}
