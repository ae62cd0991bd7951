//! Completes a path of this machine in a form, as a shell would.

use std::path::Path;

use super::{AUTO, PROJECT};
use crate::config::{Field, FieldKind, expand_tilde};
use crate::protocol::Caller;

/// A larger folder is searched only this far, as the screen waits for it.
const MOST_ENTRIES: usize = 20_000;

pub struct Completion {
    /// What was typed, and as much more as all the matches share.
    pub text: String,
    /// The names that match, if there are several.
    pub candidates: Vec<String>,
}

/// `None` if nothing matches, or `typed` is no path or is whole already. Only the project may be a bare name.
pub fn of(field: &Field, typed: &str, caller: &Caller) -> Option<Completion> {
    let is_project = field.key == PROJECT;
    let is_path =
        if is_project { !typed.is_empty() && typed != AUTO } else { typed.starts_with(['/', '~', '.']) };
    (is_path && field.kind == FieldKind::Text).then_some(())?;
    let typed = if typed == "~" { "~/" } else { typed };
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let real = caller.cwd.as_deref().unwrap_or(Path::new("/")).join(expand_tilde(folder, &caller.env).ok()?);
    let matching = real.read_dir().ok()?.take(MOST_ENTRIES).flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(start))?;
        let is_folder = entry.path().is_dir();
        let is_wanted = (is_folder || !is_project) && (!start.is_empty() || !name.starts_with('.'));
        is_wanted.then(|| if is_folder { name + "/" } else { name })
    });
    let mut candidates: Vec<_> = matching.collect();
    candidates.sort();
    let (first, last) = (candidates.first()?, candidates.last()?);
    let shared: String = first.chars().zip(last.chars()).map_while(|(a, b)| (a == b).then_some(a)).collect();
    if let [only] = candidates.as_slice() {
        (only.trim_end_matches('/') != start).then_some(())?;
        candidates.clear();
    }
    Some(Completion { text: format!("{folder}{shared}"), candidates })
}
