//! What a jail shows, as data. A path that lies under none of its places is absent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Serialize};

/// In order, so a folder comes before what is in it. No path has a link in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
pub struct Layout(BTreeMap<PathBuf, Place>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The host's own file or folder of that path.
    Host {
        writable: bool,
    },
    Device,
    /// The host's folder, under the layers that this folder of the sandbox's holds.
    Overlay(PathBuf),
    /// This folder or file of the sandbox's.
    Own(PathBuf),
    /// Empty at each start.
    Memory,
    Terminals,
    Link(PathBuf),
    /// An empty file or folder in place of what is there.
    Hidden,
    /// A folder on the way to another place. As a mount of itself it cannot be renamed, which would free that path.
    Anchor,
}

impl Place {
    pub const READ_ONLY: Self = Self::Host { writable: false };
    pub const WRITABLE: Self = Self::Host { writable: true };

    pub fn is_the_hosts(&self) -> bool {
        matches!(self, Self::Host { .. } | Self::Device | Self::Overlay(_))
    }
}

impl Layout {
    /// The place that decides what `path` is.
    pub fn holder(&self, path: &Path) -> Option<(&PathBuf, &Place)> {
        path.ancestors()
            .find_map(|folder| self.get_key_value(folder).filter(|(_, place)| **place != Place::Anchor))
    }

    /// The place in which `path` itself is mounted.
    pub fn around(&self, path: &Path) -> Option<&Place> {
        Some(self.holder(path.parent()?)?.1)
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.holder(path).is_some_and(|(_, place)| place.is_the_hosts())
    }

    /// Whether `path` is a place, or a folder on the way to one.
    pub fn leads_to_place(&self, path: &Path) -> bool {
        self.range(path.to_owned()..).next().is_some_and(|(place, _)| place.starts_with(path))
    }

    /// Keeps a command from renaming any folder above `path`.
    pub fn anchor(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if !self.contains_key(folder)
                && self.around(folder).is_some_and(|place| *place != Place::READ_ONLY)
            {
                self.insert(folder.into(), Place::Anchor);
            }
        }
    }
}
