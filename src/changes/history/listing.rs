//! Changes as rows: one for each run, and one for each entry between runs.

use std::collections::BTreeMap;

use super::{Choice, caution, foreground, ids, is_between_runs, merged};
use crate::changes::state::{Edit, Kind};
use crate::changes::store::Record;
use crate::changes::store::journal::{Author, Heading, Work};
use crate::changes::{edits, planted};
use crate::failure::Result;
use crate::ids::RunId;
use crate::protocol::{ChangeCounts, ChangeRow};

const MOST_PLACEHOLDERS: u64 = 8;

impl Choice {
    /// Newest first, each with its entries.
    pub fn list(&self, record: &mut Record, limit: usize) -> Vec<(ChangeRow, Vec<u64>)> {
        record.journal.headings();
        let headings = record.journal.headings_read();
        let mut rows: Vec<(ChangeRow, Vec<u64>)> = Vec::new();
        let mut places = BTreeMap::new();
        for (number, heading) in headings.range(self.first(headings)..).rev() {
            let in_background = is_between_runs(heading).then(|| (&heading.id, heading.authors.last()));
            for (id, author) in foreground(heading).map(|run| (&run.id, Some(run))).chain(in_background) {
                let is_named =
                    |named| id == named || (in_background.is_some() && ids(heading).any(|it| it == named));
                let is_admitted =
                    author.map_or(self.session.is_none() && self.backend.is_none(), |it| self.admits(it));
                if !is_admitted
                    || !self.named().is_none_or(is_named)
                    || (rows.len() >= limit && !places.contains_key(id))
                    || (self.named().is_none() && holds_only_placeholders(record, *number, heading))
                {
                    continue;
                }
                let place = *places.entry(id).or_insert(rows.len());
                if place == rows.len() {
                    rows.push((row(id, heading, author), Vec::new()));
                }
                let (row, entries) = &mut rows[place];
                entries.insert(0, *number);
                row.loss = row
                    .loss
                    .take()
                    .or(heading.loss.clone().filter(|_| author.is_some_and(|it| !it.was_approved)));
                row.caution = row.caution.take().or_else(|| caution(heading, |run| run.id == *id));
            }
        }
        rows
    }
}

/// Codex's own sandbox makes empty folders such as `.codex` before each command, and removes them after it.
fn holds_only_placeholders(record: &Record, number: u64, heading: &Heading) -> bool {
    let is_placeholder = |edit: &Edit| {
        let kinds = [edit.before.kind, edit.after.kind];
        let is_hidden = edit.path.starts_with('.') && !edit.path.contains('/');
        is_hidden && kinds.contains(&Kind::Folder) && kinds.contains(&Kind::Absent)
    };
    let [added, modified, deleted, _] = heading.counts;
    is_between_runs(heading)
        && modified == 0
        && added + deleted <= MOST_PLACEHOLDERS
        && record.journal.edits(number).is_ok_and(|edits| edits.iter().all(is_placeholder))
}

fn row(id: &RunId, heading: &Heading, author: Option<&Author>) -> ChangeRow {
    let [added, modified, deleted, not_restorable] = heading.counts;
    ChangeRow {
        id: id.clone(),
        run_id: author.map(|run| run.id.clone()),
        time: heading.time,
        caller: author.map_or("you", |run| &run.caller).into(),
        backend: author.and_then(|run| run.backend.clone()),
        session: author.and_then(|run| run.session.clone()),
        command: author
            .map_or(heading.loss.as_deref().unwrap_or("(edited outside)"), |run| &run.command)
            .into(),
        is_job: author.is_some_and(|run| run.work == Work::Job),
        changes: ChangeCounts { added, modified, deleted, not_restorable },
        ..ChangeRow::default()
    }
}

/// Gives a listed row its paths, and its true counts where it has several entries.
pub fn complete(record: &Record, row: ChangeRow, entries: &[u64], most_paths: usize) -> Result<ChangeRow> {
    let edits = merged(record, entries)?;
    let mut paths = edits::paths(&edits, most_paths);
    if row.run_id.is_some() && most_paths > 0 {
        let planted = planted::among(record, &edits);
        paths.iter_mut().for_each(|it| it.planted = planted.binary_search(&it.path).is_ok());
    }
    Ok(ChangeRow { changes: edits::count(&edits), paths, ..row })
}
