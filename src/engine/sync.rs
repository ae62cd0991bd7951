//! Copies Hermes's skills, caches and credential files to a sandbox's `cache_path_base`, changed files only.
//!
//! A list of what was sent stays beside them, so a sandbox that we meet again is not sent everything anew.

use std::collections::BTreeMap;
use std::fs;
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::destination::Destination;
use super::housekeeping::housekeeping;
use super::judge::absolute;
use crate::config::Settings;
use crate::failure::{Failure, OrFail, Result};
use crate::provider::{Context, Sandbox};
use crate::text::quote;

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
const BUFFER: usize = 256 << 10;

/// By path under the Hermes home: a stamp that changes when the file does.
type Files = BTreeMap<String, String>;

/// What one connection's sandbox has been sent.
#[derive(Default)]
pub struct Synced {
    sent: Option<Files>,
    next_look: Option<Instant>,
}

impl Synced {
    /// A failure is a notice: the command may not need these files.
    pub async fn refresh(&mut self, destination: &Destination, sandbox: &dyn Sandbox, context: &Context) {
        let description = &destination.backend.description;
        let Some(base) = description.cache_path_base.as_ref().filter(|_| description.abilities.files) else {
            return;
        };
        let began = Instant::now();
        if self.next_look.is_some_and(|next| began < next) {
            return;
        }
        let files = list(&context.settings);
        // Looking may take a hundredth of the time between runs.
        self.next_look = Some(began + (began.elapsed() * 100).min(LONGEST_PAUSE));
        if files.as_ref().is_ok_and(|files| self.sent.as_ref().map_or(files.is_empty(), |sent| sent == files))
        {
            return;
        }
        let facts = sandbox.facts();
        let base = absolute(base, &facts.workdir, &facts.home);
        // A folder of the host's is not ours to fill.
        if destination.plan.mounts.iter().any(|mount| Path::new(&base).starts_with(&mount.inside)) {
            return;
        }
        if let Err(failure) = async { Box::pin(self.send(files?, &base, sandbox, context)).await }.await {
            self.next_look = Some(Instant::now() + LONGEST_PAUSE * 12);
            context
                .person
                .notice(format!("Hermes's files were not copied to {base} in the sandbox: {failure}"));
        }
    }

    async fn send(
        &mut self,
        files: Files,
        base: &str,
        sandbox: &dyn Sandbox,
        context: &Context,
    ) -> Result<()> {
        let base = quote(base);
        let sent = match self.sent.take() {
            Some(sent) => sent,
            None => {
                let listed =
                    housekeeping(sandbox, context, format!("cat {base}/{LIST} 2>&- || :"), None, TIME_LIMIT);
                serde_json::from_str(&listed.await?).unwrap_or_default()
            }
        };
        if sent != files {
            let deleted =
                sent.keys().filter(|name| !files.contains_key(*name) && stays_inside(Path::new(name)));
            let removals: String = deleted.map(|name| format!(" && rm -f ./{}", quote(name))).collect();
            let script = format!("umask 77 && mkdir -p {base} && cd {base}{removals} && tar -xmof -");
            let changed = files.iter().filter(|(name, stamp)| sent.get(*name) != Some(stamp));
            let changed = changed.map(|(name, _)| name.clone()).collect();
            let list = serde_json::to_vec(&files).or_fail("list them")?;
            let archive = pack(context.settings.config().home().into(), changed, list);
            housekeeping(sandbox, context, script, Some(archive), TIME_LIMIT).await?;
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
    let mut pending: Vec<PathBuf> = FOLDERS.iter().map(PathBuf::from).collect();
    for name in settings.list("credential_files")? {
        let Ok(file) = home.join(&name).canonicalize() else { continue };
        let inside = file.strip_prefix(crate::state::resolve_links(home)).ok();
        let is_ours = |inside: &Path| [".env", "config.yaml", "auth.json"].map(Path::new).contains(&inside);
        let Some(inside) = inside.filter(|inside| file.is_file() && !is_ours(inside)) else {
            return Err(Failure::new(format!(
                "`{name}` in credential_files must be a file inside {}, and not Hermes's own settings.",
                home.display()
            )));
        };
        pending.push(inside.into());
    }
    let mut files = Files::new();
    while let Some(name) = pending.pop() {
        let path = home.join(&name);
        match (fs::symlink_metadata(&path), name.to_str()) {
            (Ok(status), _) if status.is_dir() => {
                let children =
                    fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.file_name());
                pending.extend(children.filter(|child| child != ".git").map(|child| name.join(child)));
            }
            (Ok(status), Some(name)) if status.is_file() => {
                files.insert(
                    name.into(),
                    format!("{}-{}.{}", status.len(), status.ctime(), status.ctime_nsec()),
                );
            }
            _ => {}
        }
    }
    Ok(files)
}

/// An archive of `names`, and last the list, so that one cut short is not taken for complete.
fn pack(home: PathBuf, names: Vec<String>, list: Vec<u8>) -> mpsc::Receiver<bytes::Bytes> {
    let (sink, source) = tokio::io::duplex(BUFFER);
    let sink = BufWriter::with_capacity(BUFFER, SyncIoBridge::new(sink));
    tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(sink);
        archive.sparse(false);
        for name in names {
            // One that has just been deleted is dealt with next time.
            if let Ok(mut file) = fs::File::open(home.join(&name)) {
                archive.append_file(&name, &mut file)?;
            }
        }
        let mut header = tar::Header::new_gnu();
        header.set_size(list.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, LIST, &list[..])
    });
    let (sender, receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        let mut chunks = ReaderStream::with_capacity(source, BUFFER);
        while let Some(Ok(chunk)) = chunks.next().await
            && sender.send(chunk).await.is_ok()
        {}
    });
    receiver
}
