//! The checks that every backend must pass, for the abilities that its provider declares.
//!
//! They go through the daemon like any caller's runs, and may be aimed at a real host or a billed account.
//! So they keep to one scratch folder and their own processes, use only commands that the guard allows, need
//! only a POSIX shell and basic utilities, and wait for conditions rather than for time.

mod commands;
mod processes;
mod sessions;
mod trial;

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use trial::Trial;

use crate::client::Client;
use crate::failure::{Result, failure};
use crate::protocol::BackendRow;
use crate::provider_api::{Description, Isolation};

/// Only a backend that hangs gets here.
const CASE_LIMIT: Duration = Duration::from_secs(240);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CaseResult {
    pub name: &'static str,
    #[serde(flatten)]
    pub result: Verdict,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "result", content = "reason", rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed(String),
    Skipped(String),
}

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Streaming,
    Pty,
    OwnInit,
}

impl Needs {
    fn unmet_by(self, provider: &Description) -> Option<&'static str> {
        let abilities = provider.abilities;
        let (is_met, reason) = match self {
            Self::Nothing => return None,
            Self::Streaming => (abilities.streaming, "this backend does not stream"),
            Self::Pty => (abilities.pty, "this backend has no terminal"),
            Self::OwnInit => {
                let has_namespaces = provider.isolation == Isolation::Jail && cfg!(target_os = "linux");
                (has_namespaces || provider.isolation == Isolation::Container, "process 1 is not ours here")
            }
        };
        (!is_met).then_some(reason)
    }
}

type Case = (&'static str, Needs, fn(&Trial) -> BoxFuture<'_, Result<()>>);

macro_rules! cases {
    ($($name:literal, $needs:ident, $check:path;)*) => {
        &[$(($name, Needs::$needs, |trial| Box::pin($check(trial)))),*]
    };
}

const CASES: &[Case] = cases! {
    "exit codes come back", Nothing, commands::exit_codes;
    "arguments arrive unchanged", Nothing, commands::arguments;
    "stdout and stderr stay apart", Nothing, commands::separate_streams;
    "output is byte-exact", Nothing, commands::exact_output;
    "long output keeps its length and status", Nothing, commands::long_output;
    "output arrives while the command runs", Streaming, commands::streaming;
    "stdin is empty and no terminal waits", Nothing, commands::nobody_at_the_keyboard;
    "stdin is byte-exact", Nothing, commands::exact_input;
    "a script may end in a here-document", Nothing, commands::final_here_document;
    "a 300 kB script runs", Nothing, commands::long_script;
    "a shell error is an ordinary result", Nothing, commands::shell_error;
    "a missing directory runs nothing", Nothing, commands::missing_directory;
    "a variable arrives for one run, in no argument list", Nothing, commands::variables;
    "merged output keeps the order written", Nothing, commands::merged_streams;
    "a file is written and read back, whatever the session defines", Nothing, sessions::files;
    "files are edited, listed and searched", Nothing, sessions::text_files;
    "the caller's secrets stay out", Nothing, commands::secrets;
    "a terminal takes input and follows resizes", Pty, commands::terminal;
    "a session keeps its directory and exports", Nothing, sessions::keeps_state;
    "state survives exit and set -e", Nothing, sessions::survives_early_ends;
    "unset lasts", Nothing, sessions::unset;
    "a deleted directory runs nothing, then gives way to its parent", Nothing, sessions::deleted_directory;
    "nothing carries over without a session", Nothing, sessions::no_session;
    "sessions overlap and stay apart", Nothing, sessions::overlap;
    "a timeout kills the run's processes", Nothing, processes::timeout;
    "an interrupt kills the run's processes, and no others", Nothing, processes::interrupt;
    "a background job neither delays nor dies", Nothing, processes::background_job;
    "late output stays out of the next run", Nothing, processes::late_output;
    "orphans are reaped", OwnInit, processes::orphans;
};

/// Runs every case and reports each as it ends. Fails only when the backend can run nothing, or on Ctrl-C.
pub async fn run(
    client: &Client,
    backend: &BackendRow,
    mut report: impl FnMut(&CaseResult),
) -> Result<Vec<CaseResult>> {
    let mut trial = Trial::new(client, backend);
    let mut results = Vec::new();
    let mut record = |name, result| {
        let result = CaseResult { name, result };
        report(&result);
        results.push(result);
    };
    let cases = async {
        trial.make_scratch_folder().await?;
        for (name, needs, check) in CASES {
            match needs.unmet_by(&backend.provider) {
                Some(reason) => record(*name, Verdict::Skipped(reason.into())),
                None => record(*name, judge(check(&trial)).await),
            }
        }
        Ok(())
    };
    let ending = tokio::select! {
        ending = cases => ending,
        Ok(()) = tokio::signal::ctrl_c() => Err(failure!("The test was interrupted.")),
    };
    let tidiness = judge(Box::pin(trial.clean_up())).await;
    ending?;
    record("the test leaves nothing behind", tidiness);
    Ok(results)
}

async fn judge(check: BoxFuture<'_, Result<()>>) -> Verdict {
    match tokio::time::timeout(CASE_LIMIT, check).await {
        Ok(Ok(())) => Verdict::Passed,
        Ok(Err(failure)) => Verdict::Failed(failure.message),
        Err(_) => Verdict::Failed(format!("No answer in {}.", crate::text::span(CASE_LIMIT))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_one_flat_object() {
        let json = |result| serde_json::to_string(&CaseResult { name: "a", result }).unwrap();
        assert_eq!(json(Verdict::Passed), r#"{"name":"a","result":"passed"}"#);
        assert_eq!(json(Verdict::Failed("b".into())), r#"{"name":"a","result":"failed","reason":"b"}"#);
    }
}
