//! Translates between the Code Shell contract and the scenario that stands behind it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Make, saved_id};
use crate::code::{CodeRun, Report};
use crate::config::{Config, Env};
use crate::failure::{Failure, FailureKind, Result, bail, failure};
use crate::http::items;

pub struct CodeShell {
    pub make: Make,
    pub scenario: u64,
    pub connection: Option<u64>,
    /// The operator's own runner, in place of Make's E2B app.
    pub runner_url: Option<String>,
}

impl CodeShell {
    pub fn saved(config: &Config, env: &Env) -> Result<Self> {
        let unset = || failure!(NeedsSetup, "There is no Code Shell yet. Run `hermes-sandbox make setup`.");
        Ok(Self {
            make: Make::connect(config, env)?,
            scenario: saved_id(config, "make.scenario_id")?.ok_or_else(unset)?,
            connection: saved_id(config, "make.connection_id")?,
            runner_url: config.text("hermes_sandbox.make.runner_url")?,
        })
    }

    /// The report has the runtime's output, and an error if the scenario failed.
    pub async fn run(
        &self,
        order: &CodeRun,
        language: &str,
        code: &str,
        timeout: Duration,
    ) -> Result<Report> {
        let data = if self.runner_url.is_some() {
            let mut inputs = json!({
                "codePath": order.code_path, "language": language, "entrypoint": order.entrypoint, "input": order.input,
                "mode": "run", "timeoutMs": timeout.as_millis() as u64,
            });
            let mut body = inputs.clone();
            (body["code"], body["dependencies"]) = (code.into(), json!(order.dependencies));
            inputs["body"] = body.to_string().into();
            inputs
        } else {
            json!({"qs": {
                "execLanguage": language, "inputFormat": "string", "code": code, "dependencies": order.dependencies,
                "timeoutSeconds": timeout.as_millis().div_ceil(1000) as u64,
            }})
        };
        let execution = self.make.execute(self.scenario, data, timeout).await?;
        let report = match execution.data {
            Ok(Value::Null) => Failure::new(NO_DATA).into(),
            Ok(data) => {
                let data = data.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(data);
                let text = |logs: &Value| match logs {
                    Value::Array(chunks) => chunks.iter().filter_map(Value::as_str).collect(),
                    other => other.as_str().unwrap_or_default().to_owned(),
                };
                let (stdout, stderr) = (text(&data["stdout"]), text(&data["stderr"]));
                let artifacts = items(&data["artifacts"]).cloned().collect();
                Report { stdout, stderr, artifacts, ..Report::default() }
            }
            Err(said) => {
                self.make.service.advise(FailureKind::Other, "run the code", &said, advice(&said)).into()
            }
        };
        Ok(Report { scenario_id: Some(self.scenario), sandbox_run_id: Some(execution.id), ..report })
    }

    /// Whether it works, and a report.
    pub async fn health(&self) -> (bool, String) {
        let scenario = self.scenario;
        let report = async {
            let faults = self.diagnose().await?.faults;
            if !faults.is_empty() {
                bail!(
                    "Scenario {scenario} has been changed, as by an edit in Make. An old module id gives `data: null`, and \
                     a lost `account` gives `401: authorization header is missing`. `hermes-sandbox make repair` mends:\n  {}",
                    faults.join("\n  ")
                );
            }
            self.prove().await
        };
        report.await.map_or_else(
            |failure| (false, failure.message),
            |()| (true, format!("Scenario {scenario} is sound, and ran a test program.")),
        )
    }

    /// Only a real run shows that the key and the wiring work.
    pub async fn prove(&self) -> Result<()> {
        let order = CodeRun { code_path: "proof.py".into(), ..CodeRun::default() };
        match self.run(&order, "python", "print(17 * 23)", Duration::from_secs(30)).await? {
            Report { error: Some(error), .. } => Err(Failure::new(error)),
            report if report.stdout.trim() == "391" => Ok(()),
            _ => Err(failure!(
                "The Code Shell ran and gave a wrong answer. See the scenario's history in Make."
            )),
        }
    }
}

const NO_DATA: &str = "The scenario ran and returned `data: null`: its ReturnData names an old module id, as after \
                       an edit in Make. Run `hermes-sandbox make repair`.";

fn advice(said: &str) -> &'static str {
    if said.contains("authorization header is missing") {
        "The module sent no key, as its connection is not bound as `account`. Run `hermes-sandbox make repair`."
    } else if said.contains("authorization header is malformed") {
        "The key stored in Make does not start with e2b_: it has `Bearer ` or quotes around it, is an sk_e2b_ access \
         token, or was never saved. Run `hermes-sandbox make repair --key`."
    } else {
        "See the scenario's history in Make, or run `hermes-sandbox make doctor`."
    }
}
