//! Credential files, which a sandbox has only while it runs: its files may outlive it, as on a remote host.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use super::sent::{Credential, Folder, Sent};
use super::wanted::Files;
use crate::failure::{Result, failed_to};
use crate::helper::message::Entry;
use crate::provider_api::Isolation;
use crate::providers::Backend;
use crate::state::locked;

/// Sandboxes may share files, so after any removal each looks at its list again.
static REMOVALS: AtomicU64 = AtomicU64::new(0);

pub fn removals() -> u64 {
    REMOVALS.load(Ordering::Relaxed)
}

/// Held by each connection that needs the credential files of one place.
pub type Claim = Arc<()>;

/// The sandboxes on one remote host share their files, and so take turns with them.
pub async fn take_turn(backend: &Backend, endpoint: &str) -> OwnedMutexGuard<Claim> {
    static HOSTS: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Claim>>>> = Mutex::new(BTreeMap::new());
    let place = match backend.description.isolation {
        Isolation::RemoteHost => locked(&HOSTS).entry(endpoint.into()).or_default().clone(),
        _ => Arc::default(),
    };
    place.lock_owned().await
}

/// Makes the sandbox's match `wanted`. Gives the names that a file of someone else's has taken.
pub async fn send(folder: Folder<'_>, sent: &mut Sent, wanted: &Files) -> Result<Vec<String>> {
    let unlisted: Vec<_> =
        sent.credentials.keys().filter(|name| !wanted.contains_key(*name)).cloned().collect();
    remove(folder, sent, &unlisted).await?;

    let new: Vec<_> = wanted.keys().filter(|name| !sent.credentials.contains_key(*name)).cloned().collect();
    let mut taken = Vec::new();
    for (name, entry) in new.iter().zip(folder.stat(&new).await?) {
        if entry.mode != 0 || entry.link.is_some() {
            taken.push(name.clone());
        } else {
            sent.credentials.insert(name.clone(), Credential::default());
        }
    }
    // First, so that a copy which is cut short can still be taken back.
    if taken.len() < new.len() {
        folder.write_list(sent).await?;
    }
    for (name, credential) in &mut sent.credentials {
        let Some(stamp) = wanted.get(name).filter(|stamp| **stamp != credential.stamp) else { continue };
        let source = folder.sandbox.context.settings.config().home().join(name);
        let mode = source.metadata().map_or(0, |status| status.mode() & 0o100) | 0o600;
        folder.write(name, mode, std::fs::read(&source).map_err(failed_to("read", &source))?).await?;
        let written = folder.stat(std::slice::from_ref(name)).await?;
        *credential = Credential { stamp: stamp.clone(), as_written: written.first().map(size_and_time) };
    }
    Ok(taken)
}

/// A sandbox that will run again keeps one that a command has changed, as that may be a renewed token.
pub async fn take_back(folder: Folder<'_>, mut sent: Sent, is_for_good: bool) -> Result<()> {
    let mut names: Vec<_> = sent.credentials.keys().cloned().collect();
    if !is_for_good {
        let mut now = sent.credentials.values().zip(folder.stat(&names).await?);
        let is_changed = |(credential, entry): (&Credential, Entry)| {
            entry.mode != 0 && credential.as_written.is_some_and(|then| then != size_and_time(&entry))
        };
        names.retain(|_| !now.next().is_some_and(is_changed));
    }
    remove(folder, &mut sent, &names).await
}

async fn remove(folder: Folder<'_>, sent: &mut Sent, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    REMOVALS.fetch_add(1, Ordering::Relaxed);
    folder.remove(names).await?;
    sent.credentials.retain(|name, _| !names.contains(name));
    folder.write_list(sent).await
}

fn size_and_time(entry: &Entry) -> (u64, (i64, u32)) {
    (entry.size, entry.modified)
}
