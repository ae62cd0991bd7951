//! Reloads a [`Config`] when `stat` shows that a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{Config, files};
use crate::failure::Result;
use crate::state::locked;

/// A file can change twice within one tick of its clock, so a younger one is compared by content.
const SETTLING_SECONDS: u64 = 2;

#[derive(Clone)]
pub struct Cache {
    home: Arc<Path>,
    paths: Arc<[PathBuf; 4]>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `latest` is valid while the files have these stamps.
    settled: Option<[Option<Stamp>; 4]>,
    latest: Option<([String; 4], Result<Config>)>,
    last_good: Option<Config>,
}

/// Inode, size and change time: one of them differs once a file is written or replaced.
pub type Stamp = (u64, u64, i64, i64);

impl Cache {
    pub fn new(home: impl AsRef<Path>) -> Self {
        let home = home.as_ref();
        Self { home: home.into(), paths: Arc::new(files::paths(home)), state: Arc::default() }
    }

    pub fn current(&self) -> Result<Config> {
        let mut state = locked(&self.state);
        let stamps = self.paths.each_ref().map(|path| stamp(path));
        if let Some((_, config)) = state.latest.as_ref().filter(|_| state.settled.as_ref() == Some(&stamps)) {
            return config.clone();
        }
        let now = jiff::Timestamp::now().as_second();
        let texts = files::read_all(&self.paths)?;
        let config = match state.latest.take() {
            Some((known, config)) if known == texts => config,
            _ => Config::parse(&self.home, &texts),
        };
        let is_settled = stamps.iter().flatten().all(|stamp| now.abs_diff(stamp.2) > SETTLING_SECONDS);
        state.settled = is_settled.then_some(stamps);
        state.latest = Some((texts, config.clone()));
        config.inspect(|config| state.last_good = Some(config.clone()))
    }

    /// For work that must go on while a file is broken, such as stopping idle sandboxes.
    pub fn last_good(&self) -> Option<Config> {
        locked(&self.state).last_good.clone()
    }
}

pub fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
