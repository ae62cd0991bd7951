//! In one of the jail's own folders, a mount lies on an empty file or folder. That would pass for the real one once it
//! is no longer shown, so the sandbox's folder has a list of them.

use std::fs::{self, File};
use std::path::Path;

use crate::providers::jail::beneath;
use crate::providers::jail::layout::{Layout, Place};

const LIST: &str = "mounted";

/// Removes those that `layout` has no use for, and lists its own.
pub fn update(folder: &Path, layout: &Layout) {
    remove(folder, layout, |path| !layout.leads_to_place(path));
    let has_one = |path: &Path| matches!(layout.around(path), Some(Place::Own(_)));
    let mounted = layout.iter().filter(|(path, place)| place.is_the_hosts() && has_one(path));
    let list = Vec::from_iter(mounted.filter_map(|(path, _)| path.to_str())).join("\0");
    if fs::read_to_string(folder.join(LIST)).unwrap_or_default() != list {
        let _ = fs::write(folder.join(LIST), list);
    }
}

/// With the folders above each, as far as those are meant too.
pub fn remove(folder: &Path, layout: &Layout, is_meant: impl Fn(&Path) -> bool) {
    let list = fs::read_to_string(folder.join(LIST)).unwrap_or_default();
    for path in list.rsplit('\0').flat_map(|path| Path::new(path).ancestors().take_while(|it| is_meant(it))) {
        if let Some((top, Place::Own(own))) = layout.holder(path)
            && let Ok(inner) = path.strip_prefix(top)
        {
            let _ = File::open(own).and_then(|own| beneath::remove_if_empty(own, inner));
        }
    }
}
