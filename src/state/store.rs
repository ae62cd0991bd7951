//! A versioned JSON file. One that is damaged or newer than we are is reported and never overwritten.

use std::io::ErrorKind;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::files::{create_private_directory, lock, write_atomically};
use crate::failure::{Failure, OrFail, Result, bail, failure};

#[derive(Debug)]
pub struct Store<T> {
    path: PathBuf,
    version: u32,
    content: PhantomData<fn() -> T>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    content: T,
}

impl<T: Default + Serialize + DeserializeOwned> Store<T> {
    pub fn new(path: PathBuf, version: u32) -> Self {
        Self { path, version, content: PhantomData }
    }

    pub fn read(&self) -> Result<T> {
        let bytes = match std::fs::read(&self.path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
            Err(error) => return Err(Failure::file("read", &self.path, &error)),
        };
        let path = self.path.display();
        let damaged = |error| failure!("{path} is damaged ({error}). Mend it or move it away.");
        let envelope: Envelope<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
        if envelope.version > self.version {
            bail!("{path} was written by a newer hermes-sandbox. Upgrade this one.");
        }
        serde_json::from_value(envelope.content).map_err(damaged)
    }

    /// Reads, changes and replaces the file under a lock, so that no other process's change is lost.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        let has_workers =
            Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        // The lock and the disk may take long, and the daemon's other requests must go on.
        if has_workers { tokio::task::block_in_place(|| self.rewrite(change)) } else { self.rewrite(change) }
    }

    /// Quick, for a file with one writer that need outlive only a crash of that process.
    pub fn overwrite(&self, content: &T) -> std::io::Result<()> {
        let draft = self.path.with_extension("draft");
        std::fs::write(&draft, serde_json::to_vec(&Envelope { version: self.version, content })?)?;
        std::fs::rename(draft, &self.path)
    }

    fn rewrite<R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        if let Some(folder) = self.path.parent() {
            create_private_directory(folder)?;
        }
        let _lock = lock(&self.path.with_extension("lock"))?;
        let mut content = self.read()?;
        let result = change(&mut content);
        let envelope = Envelope { version: self.version, content };
        let bytes = serde_json::to_vec_pretty(&envelope).or_fail("encode our state")?;
        write_atomically(&self.path, &bytes, 0o600)?;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_newer_file_is_named_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("numbers.json");
        let store = Store::<Vec<u8>>::new(path.clone(), 1);
        for (text, cause) in [("{", "is damaged"), (r#"{"version":2,"content":{}}"#, "newer")] {
            std::fs::write(&path, text).unwrap();
            let message = store.update(|numbers| numbers.push(1)).unwrap_err().message;
            assert!(message.contains("numbers.json") && message.contains(cause), "{message}");
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
    }
}
