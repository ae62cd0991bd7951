//! Takes the content of some paths out of a record, and keeps it out.

use super::edits;
use super::history::edits_of;
use super::recorder::Recorder;
use super::state::{Content, Gap, Kind, State, is_within};
use crate::failure::{Result, bail, failed_to};
use crate::text::visible;

/// What happened to them is still listed.
pub fn forget(recorder: &mut Recorder, paths: &[String]) -> Result<()> {
    recorder.cut()?;
    let record = &mut recorder.record;
    let folder = record.folder.clone();
    let failed = failed_to("rewrite the record of changes in", &folder);
    let blank = |path: &str, state: &mut State| {
        let is_meant =
            matches!(state.kind, Kind::File | Kind::Link) && paths.iter().any(|it| is_within(path, it));
        if is_meant {
            state.content = Content::Missing(Gap::Forgotten);
        }
        is_meant
    };
    let is_known = |path: &&String| {
        let is_in_entry = |number| {
            edits_of(record, number).is_ok_and(|edits| edits.iter().any(|it| is_within(&it.path, path)))
        };
        record.index.contains_key(path.as_str()) || record.journal.numbers().into_iter().any(is_in_entry)
    };
    if let Some(path) = paths.iter().find(|path| !is_known(path)) {
        bail!(
            "Nothing is recorded of `{}` in {}. Check the path.",
            visible(path),
            record.label.project.display()
        );
    }
    let new: Vec<_> = paths.iter().filter(|path| !record.label.forgotten.contains(path)).cloned().collect();
    record.relabel(|label| label.forgotten.extend(new)).map_err(failed)?;
    record.index.iter_mut().for_each(|(path, node)| _ = blank(path, &mut node.state));
    for (number, mut heading) in record.journal.headings().clone() {
        let (mut edits, mut is_changed) = (edits_of(record, number)?, false);
        for edit in &mut edits {
            is_changed |= blank(&edit.path, &mut edit.before) | blank(&edit.path, &mut edit.after);
        }
        if is_changed {
            heading.counts = edits::figures(&edits);
            record.journal.replace(number, heading, edits).map_err(failed)?;
        }
    }
    recorder.unstored.let_go();
    recorder.unstored.review(record);
    record.sync().and_then(|()| record.trim(&[], true)).map_err(failed)
}

pub fn remember(recorder: &mut Recorder, paths: &[String]) -> Result<()> {
    recorder.cut()?;
    let record = &mut recorder.record;
    if let Some(path) = paths.iter().find(|path| !record.label.forgotten.contains(path)) {
        let forgotten = record.label.forgotten.join(", ");
        bail!(
            "`{}` was not forgotten. Those that were: {}.",
            visible(path),
            if forgotten.is_empty() { "none".into() } else { visible(&forgotten) }
        );
    }
    let folder = record.folder.clone();
    record
        .relabel(|label| label.forgotten.retain(|it| !paths.contains(it)))
        .map_err(failed_to("write in", &folder))?;
    for (path, node) in record.index.iter_mut().filter(|(_, node)| node.state.gap() == Some(Gap::Forgotten)) {
        if !record.label.forgotten.iter().any(|forgotten| is_within(path, forgotten)) {
            node.state.content = Content::Pending;
        }
    }
    recorder.unstored.review(record);
    Ok(())
}
