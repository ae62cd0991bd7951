//! `undo`: shows what it would put back, asks, and does it.

use super::changes::Selection;
use super::{Globals, print, prompt};
use crate::failure::Result;
use crate::protocol::{Action, UndoReport, UndoRequest};

const SHOWN_PATHS: usize = 20;
const NOT_DONE: u8 = 1;
const NOT_AGREED: u8 = 126;

#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 when it is done, 1 on a conflict, which changes nothing, or if a path could not be \
                        put back, and 126 without a yes."
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
    /// Leave the paths that are in conflict as they are, and undo the others
    #[arg(long)]
    keep_edits: bool,
    /// Only show what it would do
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { selection, yes, keep_edits, dry_run, json }: Args, globals: &Globals) -> Result<u8> {
    let client = super::client()?;
    let query = selection.into_query(globals)?;
    let mut request = UndoRequest { query, is_trial: !yes, keeps_edits: keep_edits, agreed: None };
    let mut report: UndoReport = client.call(Action::Undo(request.clone())).await?;
    let has_steps = report.changes.total() > 0;
    if !json {
        show(&report)?;
    }
    let is_asked = !yes && !dry_run && !json && has_steps && prompt::is_at_a_terminal();
    if is_asked {
        let question = if report.conflicts.is_empty() {
            "Undo this?"
        } else {
            "Keep what is in conflict, and undo the rest?"
        };
        if !prompt::confirm(question).await {
            print::note("Nothing was changed.");
            return Ok(if report.conflicts.is_empty() { NOT_AGREED } else { NOT_DONE });
        }
        request = UndoRequest {
            is_trial: false,
            keeps_edits: true,
            agreed: Some(report.digest.clone()),
            ..request
        };
        report = client.call(Action::Undo(request.clone())).await?;
        let failures = UndoReport { failures: report.failures.clone(), ..UndoReport::default() };
        failures.exceptions(SHOWN_PATHS).iter().try_for_each(|line| print::line(line))?;
    }
    let (status, verdict) = match &report.id {
        Some(id) => {
            let done =
                format!("Undone: {}. To take this back: hermes-sandbox undo {id:.8}", report.summary());
            (if report.failures.is_empty() { 0 } else { NOT_DONE }, done)
        }
        None if !report.conflicts.is_empty() && !request.keeps_edits => {
            let advice = if has_steps { " To leave those and undo the rest, add --keep-edits." } else { "" };
            (NOT_DONE, format!("Nothing was changed, because of the conflicts.{advice}"))
        }
        None if has_steps && dry_run => (0, "Nothing was changed.".into()),
        None if has_steps => (NOT_AGREED, "Nothing was changed. Add --yes to do this.".into()),
        None => (if report.left.is_empty() { 0 } else { NOT_DONE }, report.why_nothing()),
    };
    match (json, status) {
        (true, _) => print::json(&report)?,
        (false, 0) => print::line(&verdict)?,
        (false, _) => print::note(&verdict),
    }
    Ok(status)
}

fn show(report: &UndoReport) -> Result<()> {
    let heading = format!("Undo of {}, in {}:", report.subject, report.project.display());
    let heading = (report.changes.total() > 0).then_some(heading);
    let mut lines = heading
        .into_iter()
        .chain(report.steps(SHOWN_PATHS))
        .chain(report.exceptions(SHOWN_PATHS))
        .chain(report.cautions.clone());
    lines.try_for_each(|line| print::line(&line))
}
