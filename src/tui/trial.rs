//! A connection check or a test command, under way or just ended. There is at most one, and it saves nothing.

use ratatui::text::Line;

use super::App;
use super::effect::{Effect, Ticket};
use super::widgets::theme::{self, faint};
use super::widgets::{paragraphs, progress_line};
use crate::client::decode;
use crate::config::Overrides;
use crate::failure::Result;
use crate::protocol::{Action, BackendRow, Reply};
use crate::provider_api::{Check, Chunk, Progress, Readiness};
use crate::setup::pointing_to_form;

/// More than any proof prints.
const LONGEST_OUTPUT: usize = 4096;

#[derive(Default)]
pub struct Trial {
    is_proof: bool,
    progress: Option<Progress>,
    output: Vec<u8>,
    findings: Vec<Line<'static>>,
    has_ended: bool,
    /// What a successful proof found.
    pub proven: Option<String>,
}

impl Trial {
    /// For a proof.
    pub fn has_failed(&self) -> bool {
        self.has_ended && self.proven.is_none()
    }
}

impl App {
    pub fn begin_trial(&mut self, action: Action, overrides: Overrides) {
        self.trials_begun += 1;
        self.trial = Some(Trial { is_proof: matches!(action, Action::Operate(_)), ..Trial::default() });
        self.effects.push(Effect::Trial(self.trials_begun, action, overrides));
    }

    pub fn end_trial(&mut self) {
        self.effects.extend(self.trial.take().map(|_| Effect::EndTrial));
    }

    pub fn on_trial_output(&mut self, ticket: &Ticket, chunk: &Chunk) {
        if let Some(trial) = self.trial.as_mut().filter(|_| *ticket == Ticket::Trial(self.trials_begun)) {
            trial.output.extend_from_slice(&chunk.bytes);
            trial.output.drain(..trial.output.len().saturating_sub(LONGEST_OUTPUT));
        }
    }

    pub fn on_trial_reply(&mut self, number: u64, reply: Result<Reply>) {
        let Some(trial) = self.trial.as_mut().filter(|_| number == self.trials_begun) else { return };
        let done = match reply {
            Ok(Reply::Progress(progress)) => return trial.progress = Some(progress),
            Ok(Reply::Notice(text)) => return trial.findings.push(theme::warning(text)),
            Ok(Reply::Done(value)) => Ok(value),
            Ok(_) => return,
            Err(failure) => Err(failure),
        };
        trial.has_ended = true;
        let findings = match self.wizard.as_ref().and_then(|wizard| wizard.draft()).filter(|_| trial.is_proof)
        {
            Some(draft) => done.and_then(decode).and_then(|outcome| {
                let proven = draft.judge_proof(&outcome, &String::from_utf8_lossy(&trial.output))?;
                Ok(vec![theme::success(trial.proven.insert(proven).clone())])
            }),
            None => {
                done.and_then(decode).map(|rows: Vec<BackendRow>| rows.iter().flat_map(checked).collect())
            }
        };
        trial.findings.extend(findings.unwrap_or_else(|failure| vec![problem(&failure.message)]));
    }

    pub fn trial_rows(&self, width: u16) -> Vec<Line<'static>> {
        let Some(trial) = &self.trial else { return Vec::new() };
        let mut rows = paragraphs(&trial.findings, width);
        if !trial.has_ended {
            let doing =
                if trial.is_proof { "Starting a sandbox and running a command…" } else { "Checking…" };
            rows.push(trial.progress.as_ref().map_or_else(|| faint(doing).into(), progress_line));
        }
        rows
    }
}

fn problem(advice: &str) -> Line<'static> {
    theme::error(pointing_to_form(advice))
}

fn checked(row: &BackendRow) -> Vec<Line<'static>> {
    let finding = |Check { label, result }: &Check| match result {
        Ok(found) => theme::success(format!("{label}: {found}")),
        Err(failure) => problem(&format!("{label}: {failure}")),
    };
    match row.state {
        _ if !row.checks.is_empty() => row.checks.iter().map(finding).collect(),
        Some(Readiness::Ready) => vec![theme::success(&row.detail)],
        _ => vec![problem(&row.detail)],
    }
}
