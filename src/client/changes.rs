//! Asking for a project's changes, and what an agent is told of them.

use serde::{Deserialize, Serialize};

use super::{Capture, Client, Incoming, decode};
use crate::failure::Result;
use crate::protocol::{
    Action, ChangeQuery, ChangeRow, ChangedProject, Outcome, Reply, Target, UndoReport, UndoRequest,
};
use crate::text::{figure, visible};

const AGENTS_ROWS: usize = 30;
const AGENTS_PATHS: usize = 100;
/// Of each change in a list of them.
const SAMPLE_PATHS: usize = 5;

impl Client {
    pub async fn changes(
        &self,
        query: ChangeQuery,
        limit: usize,
        most_paths: usize,
    ) -> Result<(Vec<ChangeRow>, ChangedProject)> {
        let (mut connection, mut rows) =
            (self.open(Action::Changes { query, limit, most_paths }).await?, Vec::new());
        loop {
            match connection.next().await? {
                Incoming::Reply(Reply::Change(row)) => rows.push(*row),
                Incoming::Reply(Reply::Done(place)) => return Ok((rows, decode(place)?)),
                _ => {}
            }
        }
    }

    /// Its start and its end, in at most `limit` bytes.
    pub async fn diff_to_read(&self, query: ChangeQuery, limit: usize) -> Result<String> {
        let (mut connection, mut capture) =
            (self.open(Action::Diff { query, is_for_reading: true }).await?, Capture::new(limit));
        let keep = |chunk| {
            capture.push(&chunk);
            Ok(())
        };
        connection.result_with::<bool>(keep).await?;
        Ok(capture.finish(Outcome::default()).stdout)
    }
}

/// One call of an agent's tools for changes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AgentRequest {
    pub is_undo: bool,
    pub id: Option<String>,
    pub and_later: bool,
    pub path: Option<String>,
    pub keep_edits: bool,
}

/// For the model.
#[derive(Serialize)]
pub struct Answer {
    pub text: String,
    pub is_error: bool,
}

impl AgentRequest {
    /// `limit` is the most bytes of a diff.
    pub async fn send(self, client: &Client, target: Target, limit: usize) -> Result<Answer> {
        let (id, since) = if self.and_later { (None, self.id) } else { (self.id, None) };
        let query =
            ChangeQuery { target, id, since, paths: Vec::from_iter(self.path), ..ChangeQuery::default() };
        if self.is_undo {
            let request = UndoRequest { query, keeps_edits: self.keep_edits, ..UndoRequest::default() };
            return Ok(undone(&client.call(Action::Undo(request)).await?));
        }
        let most_paths = match query.id {
            Some(_) if query.paths.is_empty() => AGENTS_PATHS,
            Some(_) => 0,
            None => SAMPLE_PATHS,
        };
        let (rows, _) = client.changes(query.clone(), AGENTS_ROWS, most_paths).await?;
        let mut text: String = rows.iter().map(described).collect();
        if rows.is_empty() {
            text += "No such changes are recorded.";
        } else if query.id.is_some() {
            text += &client.diff_to_read(query, limit).await?;
        }
        Ok(Answer { text, is_error: false })
    }
}

fn described(row: &ChangeRow) -> String {
    let by = if row.run_id.is_some() { visible(&row.caller) } else { "the user".into() };
    let (time, command) = (row.time.strftime("%F %T UTC"), row.title());
    let paths: String = row.paths.iter().map(|path| format!("  {}\n", path.describe())).collect();
    let rest = row.changes.total().saturating_sub(row.paths.len() as u64);
    let more = if rest > 0 && !paths.is_empty() {
        format!("  … and {} more\n", figure(rest))
    } else {
        String::new()
    };
    format!(
        "{:.8}, {time}, by {by}: {:.200}\n  {}\n{paths}{more}",
        row.id,
        visible(&command),
        row.changes.describe()
    )
}

fn undone(report: &UndoReport) -> Answer {
    let has_steps = report.changes.total() > 0;
    let verdict = match &report.id {
        Some(id) => format!("Undid {}: {}. This undo is the change {id:.8}.", report.subject, report.summary()),
        None if has_steps => "Nothing was changed, because of conflicts. To leave those paths and undo the rest, set keep_edits.".into(),
        None => report.why_nothing(),
    };
    let steps = if report.id.is_some() { report.steps(AGENTS_PATHS) } else { Vec::new() };
    let lines: Vec<_> = [verdict].into_iter().chain(steps).chain(report.exceptions(AGENTS_PATHS)).collect();
    Answer { text: lines.join("\n"), is_error: report.id.is_none() || !report.failures.is_empty() }
}
