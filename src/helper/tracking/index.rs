//! Every path of a project, as it was last seen.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};

use super::state::{Node, State};

#[derive(Default, derive_more::Deref, derive_more::DerefMut)]
pub struct Index(pub BTreeMap<Box<str>, Node>);

impl Index {
    pub fn state(&self, path: &str) -> State {
        self.get(path).map(|node| node.state).unwrap_or_default()
    }

    /// Paths that were inserted in order leave the tree half empty.
    pub fn repack(&mut self) {
        if let Some(first) = self.0.pop_first() {
            self.0.append(&mut BTreeMap::from([first]));
        }
    }

    /// At any depth, without the folder itself.
    pub fn under(&self, folder: &str) -> impl Iterator<Item = (&Box<str>, &Node)> + use<'_> {
        let ends = ends(folder);
        self.0.range::<str, _>(bounds(&ends))
    }

    pub fn under_mut(&mut self, folder: &str) -> impl Iterator<Item = (&Box<str>, &mut Node)> + use<'_> {
        let ends = ends(folder);
        self.0.range_mut::<str, _>(bounds(&ends))
    }
}

/// `0` follows `/`, so a folder's paths lie between these.
fn ends(folder: &str) -> Option<[String; 2]> {
    (!folder.is_empty()).then(|| [[folder, "/"].concat(), [folder, "0"].concat()])
}

fn bounds(ends: &Option<[String; 2]>) -> (Bound<&str>, Bound<&str>) {
    ends.as_ref().map_or((Excluded(""), Unbounded), |[start, end]| (Excluded(start), Excluded(end)))
}
