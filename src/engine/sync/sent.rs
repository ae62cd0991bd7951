//! The list of what a sandbox was sent, which stays beside the files. Only what it names is ever deleted.
//!
//! Each owner has a list of their own, as several may share an account on a host.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::engine::copy::SandboxFiles;
use crate::executor::{Io, Output};
use crate::failure::{OrFail, Result};
use crate::helper::message::{Entry, FileRequest, NewPath};

/// Version 1 has this very name, and is one map of stamps with no owner.
const LIST: &str = ".hermes-sandbox-sent";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub files: BTreeMap<String, String>,
    pub credentials: BTreeMap<String, Credential>,
}

/// Both parts are empty from just before it is written until just after.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    /// Of the host's file.
    pub stamp: String,
    /// The size and time of the sandbox's, by which a change there shows.
    pub as_written: Option<(u64, (i64, u32))>,
}

/// A sandbox's `cache_path_base`.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub sandbox: SandboxFiles<'a>,
    pub base: &'a str,
}

impl Folder<'_> {
    pub fn path(self, name: &str) -> String {
        format!("{}/{name}", self.base)
    }

    pub fn private(self, name: &str) -> NewPath {
        let path = self.path(name).trim_end_matches('/').into();
        NewPath { path, umask: Some(0o077), parents_under: Some("/".into()) }
    }

    fn own_list(self) -> String {
        format!("{LIST}-{}", self.sandbox.context.places.owner)
    }

    pub async fn stat(self, names: &[String]) -> Result<Vec<Entry>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        self.sandbox.stat(&names.iter().map(|name| self.path(name)).collect::<Vec<_>>()).await
    }

    /// `is_credential` sorts the names of a list of version 1, which is replaced.
    pub async fn read_list(self, is_credential: impl Fn(&str) -> bool) -> Result<Sent> {
        let names = [self.own_list(), LIST.into()];
        let Some(index) = self.stat(&names).await?.iter().position(|entry| entry.mode != 0) else {
            return Ok(Sent::default());
        };
        let read = FileRequest::Read { path: self.path(&names[index]), skipped: 0, lines: None };
        let reading = async |output| self.sandbox.request(read, Io { output, ..Io::default() }).await;
        let (result, [listed, _]) = Output::collect(reading).await;
        result?;
        if index == 0 {
            return Ok(serde_json::from_slice(&listed).unwrap_or_default());
        }
        let mut files: BTreeMap<String, String> = serde_json::from_slice(&listed).unwrap_or_default();
        let credentials = files.extract_if(.., |name, _| is_credential(name));
        let credentials =
            credentials.map(|(name, stamp)| (name, Credential { stamp, as_written: None })).collect();
        let sent = Sent { files, credentials };
        self.write_list(&sent).await?;
        self.remove(&names[1..]).await.map(|()| sent)
    }

    pub async fn write_list(self, sent: &Sent) -> Result<()> {
        self.write(&self.own_list(), 0o600, serde_json::to_vec(sent).or_fail("list them")?).await
    }

    pub async fn write(self, name: &str, mode: u32, bytes: Vec<u8>) -> Result<()> {
        let (to, size) = (self.private(name), Some(bytes.len() as u64));
        let write = FileRequest::Write { to, mode, size, modified: None };
        self.sandbox.send(write, Io::default(), None, move |to| to.write_all(&bytes)).await
    }

    /// The list is the sandbox's to change, so its names are not trusted.
    pub async fn remove(self, names: &[String]) -> Result<()> {
        let names = names.iter().filter(|name| stays_inside(Path::new(name)));
        let paths: Vec<_> = names.map(|name| self.path(name)).collect();
        if !paths.is_empty() {
            self.sandbox.request(FileRequest::Remove(paths), Io::default()).await?;
        }
        Ok(())
    }
}

pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
