//! Which values are secrets, and starring them out of text.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{SHORTEST_SECRET, inert, is_path, typed};
use crate::config::{BRIDGE, Config, Env, network, value};
use crate::failure::{Result, failure};

pub const STARS: &str = "********";
/// Fewer characters of a secret would match ordinary text too often.
const SHORTEST_PART: usize = 4;

/// Whether a variable or key of this name holds a secret, rather than the place of one.
pub fn looks_secret(name: &str) -> bool {
    const WORDS: [&str; 9] =
        ["key", "pass", "passphrase", "credential", "credentials", "auth", "dsn", "pat", "cookie"];
    const ENDINGS: [&str; 6] = ["token", "secret", "password", "passwd", "apikey", "authorization"];
    const HARMLESS: [&str; 6] = ["_sock", "_path", "_file", "_dir", "_mode", "_ssh_key"];
    let name = format!("_{}", name.to_ascii_lowercase());
    let is_telling =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    name.split(['_', '-']).any(is_telling) && !HARMLESS.iter().any(|ending| name.ends_with(ending))
}

/// The part of a value that must not be seen: all of a secret, or the password within a URL.
fn secret_part(value: &str, is_secret: bool) -> Option<&str> {
    const PLAIN: [&str; 7] = ["enabled", "disabled", "default", "always", "required", "optional", "bearer"];
    let part = if is_secret && !is_path(value) {
        value.trim()
    } else {
        let authority = value.split_once("://")?.1.split('/').next()?;
        authority.rsplit_once('@')?.0.split_once(':')?.1
    };
    let is_plain = PLAIN.iter().any(|word| part.eq_ignore_ascii_case(word));
    (part.len() >= SHORTEST_SECRET && !is_plain).then_some(part)
}

fn secrets_of<'a>(env: &'a Env, keys: &'a [String]) -> impl Iterator<Item = String> + 'a {
    let candidates = env.iter().filter(|(_, value)| value.len() >= SHORTEST_SECRET);
    candidates
        .filter_map(|(name, value)| secret_part(value, looks_secret(name) || keys.contains(name)))
        .map(Into::into)
}

fn in_files(root: &Value, dotenv: &Env) -> Arc<[String]> {
    fn collect(key: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            // It holds the hosts of secrets, unless a value was put there by mistake.
            Value::Object(entries) if key == network::SECRETS => {
                let written = entries.values().flat_map(|hosts| value::list(hosts).unwrap_or_default());
                found.extend(written.filter(|text| {
                    secret_part(text, true).is_some() && !text.contains(['.', ':']) && text != "localhost"
                }));
            }
            Value::Object(entries) => entries.iter().for_each(|(key, value)| collect(key, value, found)),
            Value::String(text) => found.extend(secret_part(text, looks_secret(key)).map(Into::into)),
            _ => {}
        }
    }
    let mut found: Vec<String> = secrets_of(dotenv, &[]).collect();
    for section in ["terminal", "model", BRIDGE] {
        collect(section, value::at(root, section).unwrap_or(&Value::Null), &mut found);
    }
    found.into()
}

/// Stars out the values of secrets.
#[derive(Clone, Default)]
pub struct Mask {
    in_files: Arc<[String]>,
    /// Providers' secrets in `.env` whose names do not give them away.
    declared: Arc<[String]>,
    /// From the caller's variables, so it chooses them.
    callers: Arc<[String]>,
    is_for_approver: bool,
}

/// Text with its secrets starred out.
pub struct Masked<'a> {
    pub text: Cow<'a, str>,
    /// For each secret: its start and end as it was typed, and the end of its stars.
    hidden: Vec<(usize, usize, usize)>,
}

impl Masked<'_> {
    /// Where a place in the original text now is.
    pub fn offset(&self, original: usize) -> usize {
        let before = self.hidden.partition_point(|(start, ..)| *start < original);
        self.hidden[..before].last().map_or(original, |(_, end, stars)| stars + original.saturating_sub(*end))
    }
}

impl Mask {
    pub fn new(config: &Config, env: &Env, provider_keys: &[String]) -> Self {
        let declared = provider_keys.iter().filter_map(|key| secret_part(config.dotenv().get(key)?, true));
        Self {
            in_files: config.0.secrets.get_or_init(|| in_files(&config.0.expanded, config.dotenv())).clone(),
            declared: declared.map(Into::into).collect(),
            callers: secrets_of(env, provider_keys).collect(),
            is_for_approver: false,
        }
    }

    /// Also hides the secrets among a run's own variables.
    pub fn with(&self, env: &Env) -> Self {
        Self { callers: self.callers.iter().cloned().chain(secrets_of(env, &[])).collect(), ..self.clone() }
    }

    /// Hides only the secrets in the user's files, and typed ones that are inert. With any other mask, a caller
    /// could keep a command from the person who approves it by setting `MY_TOKEN='rm -rf data'`.
    pub fn for_approver(&self) -> Self {
        Self { callers: Arc::default(), is_for_approver: true, ..self.clone() }
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide(text, Vec::new()).text
    }

    /// Also hides the secrets that are typed into it, which are known by what stands before them.
    pub fn command<'a>(&self, text: &'a str) -> Masked<'a> {
        self.hide(text, self.typed(text))
    }

    fn typed(&self, text: &str) -> Vec<(usize, usize)> {
        let mut found = typed::find(text);
        if self.is_for_approver {
            inert::retain(text, &mut found);
        }
        found.into_iter().map(|typed| (typed.value.start, typed.value.end)).collect()
    }

    /// For output that was cut from a stream, and may echo a command. Also hides what may be part of a secret at
    /// either end.
    pub fn apply_to_piece<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = self.typed(text);
        for secret in self.secrets() {
            for (head, tail) in secret.char_indices().map(|(cut, _)| secret.split_at(cut)) {
                if tail.len() >= SHORTEST_PART && text.starts_with(tail) {
                    spans.push((0, tail.len()));
                }
                if head.len() >= SHORTEST_PART && text.ends_with(head) {
                    spans.push((text.len() - head.len(), text.len()));
                }
            }
        }
        self.hide(text, spans).text
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.in_files.iter().chain(self.declared.iter()).chain(self.callers.iter()).map(String::as_str)
    }

    /// Stars out those spans, and every whole secret.
    fn hide<'a>(&self, text: &'a str, mut spans: Vec<(usize, usize)>) -> Masked<'a> {
        let found = self.secrets().filter(|secret| text.contains(secret));
        let found = found.flat_map(|secret| text.match_indices(secret));
        spans.extend(found.map(|(start, secret)| (start, start + secret.len())));
        if spans.is_empty() {
            return Masked { text: text.into(), hidden: Vec::new() };
        }
        spans.sort_unstable();
        let (mut masked, mut hidden, mut done) = (String::new(), Vec::new(), 0);
        for (start, end) in spans {
            // There is no text between secrets that overlap.
            if let Some(between) = text.get(done..start) {
                masked.extend([between, STARS]);
            }
            done = done.max(end);
            hidden.push((start, done, masked.len()));
        }
        Masked { text: (masked + text.get(done..).unwrap_or_default()).into(), hidden }
    }
}

impl Config {
    /// The error is masked, as serde quotes values.
    pub fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.value(path).map(T::deserialize).transpose().map_err(|error| {
            let message = format!("{path} in {} is not valid: {error}. Correct it there.", self.source(path));
            failure!(NeedsSetup, "{}", Mask::new(self, &Env::new(), &[]).apply(&message))
        })
    }
}
