//! A path that is shown in one of the jail's own folders is mounted on an empty file or folder there. Left behind,
//! that would pass for the real one.

use std::fs::{self, File};
use std::path::Path;

use crate::provider_api::Mount;
use crate::providers::jail::beneath;
use crate::providers::jail::layout::{Layout, Place};

/// Removes those of the last call's mounts that are not among these. `folder` has the sandbox's files.
pub fn remove_unused(folder: &Path, layout: &Layout, mounts: &[Mount]) {
    let (list, wanted) =
        (folder.join("mounted"), Vec::from_iter(mounts.iter().map(|it| &*it.inside)).join("\0"));
    let earlier = fs::read_to_string(&list).unwrap_or_default();
    if earlier == wanted {
        return;
    }
    for path in earlier.rsplit('\0').flat_map(|path| Path::new(path).ancestors()) {
        if let Some((top, Place::Own(own))) = layout.holder(path).filter(|_| !layout.leads_to_place(path))
            && let Ok(inner) = path.strip_prefix(top)
        {
            let _ = File::open(own).and_then(|own| beneath::remove_if_empty(own, inner));
        }
    }
    let _ = fs::write(list, wanted);
}
