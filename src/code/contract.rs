//! The Code Shell contract: what a run of an artifact is given, and what it gives back.

use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::secrets::Mask;
use crate::failure::Failure;
use crate::protocol::Outcome;

/// The inputs of the Code Shell contract.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CodeRun {
    /// A file or folder under Code/
    #[serde(alias = "path")]
    pub code_path: String,
    /// python or javascript; by default the entry file's
    pub language: Option<String>,
    /// The file to start, when codePath is a folder
    pub entrypoint: Option<String>,
    /// Non-secret data, which the code reads as make_api_shell.input
    pub input: serde_json::Map<String, Value>,
    pub mode: Mode,
    pub timeout_ms: Option<u64>,
    /// Run it through Make's E2B Code Shell instead of on a backend
    pub hosted: bool,
    /// Packages to install, on a hosted run
    pub dependencies: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Mode {
    #[default]
    Run,
    Preview,
}

/// The outputs of the Code Shell contract, and why a run is not ok.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
    pub result_json: Value,
    pub artifacts: Vec<Value>,
    pub scenario_id: Option<u64>,
    pub sandbox_run_id: Option<String>,
    pub error: Option<String>,
    /// As `exec` would exit.
    pub exit_code: i32,
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Outcome::from(failure).into()
    }
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        let sandbox_run_id = outcome.run_id.map(|id| id.to_string());
        Self {
            result_json: json!({}),
            sandbox_run_id,
            error: outcome.message,
            exit_code: outcome.exit_code,
            ..Self::default()
        }
    }
}

impl Report {
    pub(super) fn hide_secrets(&mut self, mask: &Mask) {
        for text in [&mut self.stdout, &mut self.stderr].into_iter().chain(&mut self.error) {
            *text = mask.apply(text).into_owned();
        }
        self.artifacts.iter_mut().chain([&mut self.result_json]).for_each(|value| hide_within(value, mask));
    }
}

/// Value by value, as a secret with a quote or a backslash is spelled differently in JSON text.
fn hide_within(value: &mut Value, mask: &Mask) {
    match value {
        Value::String(text) => *text = mask.apply(text).into_owned(),
        Value::Number(number) => {
            if let std::borrow::Cow::Owned(masked) = mask.apply(&number.to_string()) {
                *value = masked.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_within(item, mask)),
        Value::Object(entries) => {
            entries.values_mut().for_each(|value| hide_within(value, mask));
            let masked = std::mem::take(entries).into_iter();
            *entries = masked.map(|(key, value)| (mask.apply(&key).into_owned(), value)).collect();
        }
        Value::Null | Value::Bool(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::secrets::STARS;

    #[test]
    fn no_part_of_a_report_shows_a_secret() {
        let secret = r#"canary"\canary"#;
        let env = [("A_TOKEN".into(), secret.into()), ("B_TOKEN".into(), "12345678".into())].into();
        let mut report = Report {
            stdout: secret.into(),
            result_json: json!({"list": [secret, 12_345_678, 3], secret: true}),
            artifacts: vec![secret.into()],
            ..Failure::new(secret).into()
        };
        report.hide_secrets(&Mask::default().with(&env));
        assert_eq!(report.result_json, json!({"list": [STARS, STARS, 3], STARS: true}));
        assert!(!json!(report).to_string().contains("canary"));
    }
}
