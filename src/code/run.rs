//! Runs an artifact, plainly or hosted, and makes its API shell calls for it by replay.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::artifacts::{LARGEST_ARTIFACT, checked};
use super::make::{ApiCall, CodeShell, Make};
use super::program::{Language, Program};
use super::{CodeRun, CodeTools, Mode, Report};
use crate::client::Follower;
use crate::failure::{Result, bail, failure};
use crate::ids::random_hex;
use crate::protocol::{Action, Outcome, OutsideCall, Role, RunRequest, Subject};
use crate::provider_api::Command;

const MOST_CALLS: usize = 25;
const OUTPUT_LIMIT: usize = 4 << 20;
const DEFAULT_TIMEOUT_MS: u64 = 60_000;
const LONGEST_TIMEOUT_MS: u64 = 40 * 60_000;
/// The folder's name holds the format's version.
const NOTES: &str = ".notes/v1";

impl CodeTools<'_> {
    pub async fn run(&self, order: &CodeRun) -> Result<Report> {
        let mut program = self.load(order).await?;
        let timeout = Duration::from_millis(
            order.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS).clamp(1, LONGEST_TIMEOUT_MS),
        );
        if order.mode == Mode::Preview {
            let result_json = json!({
                "codePath": order.code_path, "language": program.language.name(), "entrypoint": program.entry,
                "files": program.files.keys().collect::<Vec<_>>(), "input": order.input, "hosted": order.hosted,
                "dependencies": order.dependencies, "timeoutMs": timeout.as_millis() as u64,
            });
            return Ok(Report { ok: true, result_json, ..Report::default() });
        }
        let mut report = loop {
            let (report, request) = if order.hosted {
                self.hosted(order, &program, timeout).await
            } else {
                self.plain(&program, timeout).await
            }?;
            let Some(request) = request else { break report };
            if program.answers.len() >= MOST_CALLS {
                break failure!("The code made over {MOST_CALLS} API shell calls. Pass data in as input.")
                    .into();
            }
            match self.call_for(&order.code_path, &request).await {
                Ok(Ok(data)) => program.answers.push(json!({"request": request, "data": data})),
                Ok(Err(refused)) => break refused.into(),
                Err(failure) => break failure.into(),
            }
        };
        report.hide_secrets(&self.mask());
        if let Err(failure) = self.save_note(order, &report).await {
            report.stderr += &format!("hermes-sandbox: The run note was not saved. {failure}\n");
        }
        Ok(report)
    }

    async fn load(&self, order: &CodeRun) -> Result<Program> {
        let path = checked(&order.code_path)?;
        if !order.hosted && !order.dependencies.is_empty() {
            bail!("Dependencies are installed only on a hosted run. Install them in the sandbox.");
        }
        let mut files = BTreeMap::new();
        let names = self.store.list(path).await?;
        if names.is_empty() {
            files.insert(path.rsplit('/').next().unwrap_or(path).to_owned(), self.read_checked(path).await?);
        }
        for name in names {
            let text = self.read_checked(&format!("{path}/{name}")).await?;
            files.insert(name, text);
            if files.values().map(String::len).sum::<usize>() > LARGEST_ARTIFACT {
                bail!("{path} holds over 1 MiB. Run a smaller folder.");
            }
        }
        // Files may have been written without us.
        files.iter().try_for_each(|(name, text)| self.refuse_credentials(name, text))?;
        let input = json!(order.input);
        self.refuse_credentials("The input", &format!("{input:#}\n{}", order.dependencies.join("\n")))?;
        let language = order.language.as_deref().map(Language::named).transpose()?;
        let is_usual = |name: &str| {
            ["main.py", "index.js"].contains(&name)
                && (language.is_none() || language == Language::of_path(name))
        };
        let usual = files.keys().find(|name| files.len() == 1 || is_usual(name));
        let entry = order
            .entrypoint
            .as_ref()
            .or(usual)
            .filter(|entry| files.get(*entry).is_some_and(|text| !text.is_empty()))
            .cloned();
        let entry =
            entry.ok_or_else(|| failure!("Give a file of {path} that is not empty as the entrypoint."))?;
        let language = language
            .or(Language::of_path(&entry))
            .ok_or_else(|| failure!("Give the language of {entry}: python or javascript."))?;
        Ok(Program { language, files, entry, input, answers: Vec::new(), marker: random_hex(12) })
    }

    /// One round on the chosen backend. The guard judges the artifact's own source.
    async fn plain(&self, program: &Program, timeout: Duration) -> Result<Round> {
        let sources = program
            .files
            .iter()
            .filter(|(name, _)| **name == program.entry || Language::of_path(name) == Some(program.language));
        let source = sources.map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
        let request = RunRequest {
            role: Role::Wrapper {
                subject: Subject::Code { language: program.language.name().into(), source },
                job_log: None,
            },
            timeout_seconds: Some(timeout.as_secs_f64()),
            has_input: true,
            ..RunRequest::new(
                self.target.clone(),
                Command::Argv(vec![program.language.interpreter().into(), "-".into()]),
            )
        };
        let connection = self.client.open(Action::run(request)).await?;
        let mut follower = Follower::new(connection, Some(program.text().into()), OUTPUT_LIMIT);
        let outcome = self.handler.attend_to_end(&mut follower).await?;
        let mut captured = follower.take(outcome);
        captured
            .stderr
            .extend(captured.outcome.warning().map(|warning| format!("hermes-sandbox: {warning}\n")));
        Ok(conclude(
            program,
            Report { stdout: captured.stdout, stderr: captured.stderr, ..captured.outcome.into() },
        ))
    }

    async fn hosted(&self, order: &CodeRun, program: &Program, timeout: Duration) -> Result<Round> {
        let shell = CodeShell::saved(&self.config, &self.client.caller.env)?;
        let running = async {
            let (report, request) =
                conclude(program, shell.run(order, program.language.name(), &program.text(), timeout).await?);
            let (exit_code, shown) = (report.exit_code, format!("{}{}", report.stdout, report.stderr));
            Ok(((report, request), exit_code, shown))
        };
        let summary = format!("code run --hosted {} (scenario {})", order.code_path, shell.scenario);
        let logged =
            self.logged(OutsideCall { service: "make".into(), summary, asks_because: None }, running);
        Ok(logged.await?.unwrap_or_else(|refused| (refused.into(), None)))
    }

    async fn call_for(&self, path: &str, request: &Value) -> Result<Result<Value, Outcome>> {
        let call = ApiCall::allowed(&self.config, request)?;
        self.refuse_credentials("An API shell call", &format!("{request:#}"))?;
        let make = Make::connect(&self.config, &self.client.caller.env)?;
        let asks_because = call.writes().then(|| format!("{path} would change data in another service"));
        let calling = async {
            let data = make.ask(call.scenario, call.data.clone()).await?;
            if data.to_string().len() > LARGEST_ARTIFACT {
                bail!("An API shell's answer is over 1 MiB. Ask for less.");
            }
            Ok((data, 0, String::new()))
        };
        self.logged(OutsideCall { service: "make".into(), summary: call.summary(), asks_because }, calling)
            .await
    }

    async fn save_note(&self, order: &CodeRun, report: &Report) -> Result<()> {
        let start = |text: &str| text.chars().take(500).collect::<String>();
        let note = json!({
            "time": Timestamp::now(), "hosted": order.hosted, "ok": report.ok, "scenarioId": report.scenario_id,
            "sandboxRunId": report.sandbox_run_id, "stdout": start(&report.stdout), "error": report.error,
        });
        self.store
            .write(&format!("{NOTES}/{}.json", checked(&order.code_path)?), &format!("{note:#}\n"))
            .await
    }
}

/// A report, and the call that the code stopped for.
type Round = (Report, Option<Value>);

/// Success needs exit code 0 and `ok` in the frame.
fn conclude(program: &Program, mut report: Report) -> Round {
    let frame = program.take_frame(&mut report.stdout);
    let silence = "The code ended without a result: it crashed, or was killed.";
    let fault = if frame.is_some() { "The code failed. Its stderr says how." } else { silence };
    let frame = frame.filter(|_| report.error.is_none()).unwrap_or_default();
    if frame.request.is_some() {
        return (Report { exit_code: 0, ..report }, frame.request);
    }
    report.ok = frame.ok && report.exit_code == 0;
    if !report.ok {
        report.exit_code = report.exit_code.max(1);
        report.error.get_or_insert_with(|| fault.into());
    }
    report.result_json = match frame.result {
        Value::Null => json!({}),
        object @ Value::Object(_) => object,
        other => json!({"value": other}),
    };
    (report, None)
}
