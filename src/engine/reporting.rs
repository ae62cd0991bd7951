//! Tells the log and the viewers of a run: that it was requested, that it begins, and how it ended.

use jiff::Timestamp;

use super::sessions::SessionKey;
use super::{Call, Engine, locked};
use crate::config::secrets::Mask;
use crate::failure::{Result, bail, failure};
use crate::ids::RunId;
use crate::protocol::{Event, LogEntry, Outcome, Reply, RunInfo, Status};

/// How much of a command the log and viewers keep. An approval shows all of it.
const LONGEST_LOGGED_COMMAND: usize = 16 << 10;

impl Engine {
    /// Makes a run known to viewers, and open to interruption.
    pub(super) fn enter(&self, call: &Call, entry: &LogEntry) {
        let RunInfo { run_id, backend, project, session, .. } = &entry.run;
        let key = SessionKey { backend: backend.clone(), project: project.clone(), name: session.clone() };
        locked(&self.runs).insert(run_id.clone(), (key, call.interrupter()));
        self.viewers.publish(Event::RunStarted(Box::new(entry.run.clone())));
    }

    /// Completes the outcome and the entry from each other, and records the end.
    pub(super) fn leave(
        &self,
        call: &Call,
        mut entry: LogEntry,
        outcome: Result<Outcome>,
        mask: &Mask,
    ) -> Outcome {
        let mut outcome = match outcome {
            Ok(outcome) if outcome.status != Status::Denied || !call.stop.is_cancelled() => outcome,
            Err(failure) if !call.stop.is_cancelled() => Outcome::from(failure),
            _ => Outcome::interrupted(),
        };
        call.explain(&mut outcome);
        outcome.message = outcome.message.map(|message| mask.command(&message).text.into_owned());
        outcome.backend = Some(entry.run.backend.clone());
        outcome.run_id = Some(entry.run.run_id.clone());
        outcome.sandbox_id.clone_from(&entry.sandbox_id);
        outcome.cwd = outcome.cwd.or(entry.cwd.clone());
        if outcome.rules.is_empty() {
            outcome.rules = entry.rules;
        }
        entry = LogEntry {
            status: Some(outcome.status),
            reason: outcome.reason,
            exit_code: Some(outcome.exit_code),
            rules: outcome.rules.clone(),
            duration_ms: Some(outcome.duration_ms),
            message: outcome.message.clone(),
            changes: outcome.changes,
            ..entry
        };
        if let Err(failure) = self.audit.record(&entry)
            && outcome.status != Status::Error
        {
            call.reply(Reply::Notice(failure.message));
        }
        locked(&self.runs).remove(&entry.run.run_id);
        self.viewers.publish(Event::RunEnded(entry.run.run_id, Box::new(outcome.clone())));
        call.has_ended.cancel();
        outcome
    }

    /// Nothing happens unless it is in the log first.
    pub(super) fn begin(&self, call: &Call, entry: &LogEntry) -> Result<()> {
        if call.stop.is_cancelled() {
            bail!("Interrupted.");
        }
        self.audit.record(entry).map_err(|failure| failure!("{failure} Nothing was run."))?;
        call.reply(Reply::Started(Box::new(entry.run.clone())));
        Ok(())
    }
}

pub fn shorten(command: &str) -> String {
    let kept = command.get(..command.floor_char_boundary(LONGEST_LOGGED_COMMAND)).unwrap_or_default();
    match command.len() - kept.len() {
        0 => kept.into(),
        left_out => format!("{kept}… [{left_out} more bytes]"),
    }
}

/// The entry of a run of which nothing is known yet but its text, which is already masked and shortened.
pub fn new_entry(call: &Call, backend: &str, command: String) -> LogEntry {
    let (run_id, time, caller) = (RunId::random(), Timestamp::now(), call.caller.name.clone());
    let run = RunInfo { run_id, time, caller, backend: backend.into(), command, ..RunInfo::default() };
    LogEntry { run, ..LogEntry::default() }
}
