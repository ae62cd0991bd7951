//! An artifact's call to an API shell, checked against the user's settings.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::config::Config;
use crate::failure::{Result, bail, failure};

/// One entry of `hermes_sandbox.make.api_shells`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Allowed {
    scenario: u64,
    /// Only GET when absent.
    methods: Option<Vec<String>>,
    /// Prefixes. Any path when absent.
    paths: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    scenario_id: u64,
    path: String,
    method: String,
    qs: Option<Map<String, Value>>,
    header: Option<Map<String, Value>>,
    body: Value,
}

pub struct ApiCall {
    pub scenario: u64,
    /// As the shell's interface takes it.
    pub data: Value,
}

impl ApiCall {
    pub fn allowed(config: &Config, request: &Value) -> Result<Self> {
        let wanted = Request::deserialize(request).map_err(|_| {
            failure!("An API shell call takes a scenario's number and a path, and objects for qs and header.")
        })?;
        let (path, query) = wanted.path.split_once('?').unwrap_or((&wanted.path, ""));
        let method = wanted.method.to_uppercase();
        // Any of these could carry a call past its prefix, or hide its real method. URL parsers drop tabs and line breaks.
        let is_plain =
            !["..", "//", "\\", "%2e", "%2f", "%5c"].iter().any(|trick| path.to_lowercase().contains(trick))
                && !path.contains(char::is_control)
                && !wanted.header.iter().flatten().any(|(name, _)| name.to_lowercase().contains("method"));
        let is_under = |prefix: &String| {
            let rest = path.trim_start_matches('/').strip_prefix(prefix.trim_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let allows = |Allowed { scenario, methods, paths }: &Allowed| {
            let is_method = |each: &String| each.eq_ignore_ascii_case(&method);
            *scenario == wanted.scenario_id
                && methods.as_ref().map_or(method == "GET", |all| all.iter().any(is_method))
                && paths.as_ref().is_none_or(|all| all.iter().any(is_under))
        };
        if !is_plain
            || !config.read::<Vec<Allowed>>("hermes_sandbox.make.api_shells")?.iter().flatten().any(allows)
        {
            bail!(
                "Code may not call {method} {path} on scenario {}. The user can allow it under hermes_sandbox.make.api_shells.",
                wanted.scenario_id
            );
        }
        let from_path = reqwest::Url::parse(&format!("http://query.invalid/?{query}"));
        let from_path = from_path.iter().flat_map(|url| url.query_pairs());
        let qs = [pairs(wanted.qs.unwrap_or_default()), pairs(from_path)].concat();
        let header = pairs(wanted.header.unwrap_or_default());
        let data = json!({"path": path, "method": method, "header": header, "qs": qs, "body": wanted.body});
        Ok(Self { scenario: wanted.scenario_id, data })
    }

    pub fn writes(&self) -> bool {
        self.data["method"] != "GET"
    }

    /// All of it, for the person who approves it.
    pub fn summary(&self) -> String {
        let text = |key: &str| self.data[key].as_str().unwrap_or_default();
        let given = ["qs", "header", "body"]
            .into_iter()
            .filter(|key| !self.data[*key].is_null() && self.data[*key] != json!([]));
        let details: String = given.map(|key| format!("\n{key}: {}", self.data[key])).collect();
        format!("{} {} (scenario {}){details}", text("method"), text("path"), self.scenario)
    }
}

/// A query or headers, as a shell takes them.
pub fn pairs(entries: impl IntoIterator<Item = (impl Serialize, impl Serialize)>) -> Vec<Value> {
    entries.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}
