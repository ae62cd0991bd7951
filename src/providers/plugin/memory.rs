//! What each plugin said when it last loaded, so that no request has to wait for it to say so again.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::provider_api::Description;
use crate::state::{StateDirs, Store, locked};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    /// Of its files, when it gave `providers`.
    pub stamp: String,
    pub providers: Vec<Description>,
    /// The stamp with which it last hung, and what was said of that.
    pub hang: Option<(String, Failure)>,
}

type Book = BTreeMap<String, Known>;

/// The file only saves time, so one that cannot be read or written is passed over.
#[derive(Default)]
pub struct Memory {
    /// What could not be written.
    unsaved: Mutex<Book>,
    changes: AtomicU64,
}

impl Memory {
    pub fn recall(&self, home: &Path) -> Book {
        let mut book = store(home).and_then(|store| store.read()).unwrap_or_default();
        book.extend(locked(&self.unsaved).clone());
        book
    }

    pub fn note(&self, home: &Path, plugin: &str, change: impl FnOnce(&mut Known)) {
        let before = self.recall(home).remove(plugin).unwrap_or_default();
        let mut known = before.clone();
        change(&mut known);
        if known == before {
            return;
        }
        match store(home).and_then(|store| store.update(|book| book.insert(plugin.into(), known.clone()))) {
            Ok(_) => locked(&self.unsaved).remove(plugin),
            Err(_) => locked(&self.unsaved).insert(plugin.into(), known),
        };
        self.changes.fetch_add(1, Ordering::SeqCst);
    }

    /// How many times this process has noted something new.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }
}

fn store(home: &Path) -> Result<Store<Book>> {
    Ok(Store::new(StateDirs::locate(home)?.host.join("plugins.json"), FORMAT_VERSION))
}
