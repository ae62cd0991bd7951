//! What is not known to be a secret, but looks like one by its name or its shape.

use std::ops::Range;

use super::{looks_secret, typed};
use crate::config::Env;

/// How issuers mark their tokens.
const PREFIXES: &str = "AIza AKIA ASIA dckr_pat_ dop_v1_ eyJ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glpat- hf_ hvs. npm_ \
    pypi- rk_live_ sk- sk_live_ sk_test_ xapp- xoxb- xoxp- ya29.";
const SHORTEST_TOKEN: usize = 20;
const TELLING_WORDS: [&str; 6] = ["CREDS", "JWT", "KEYS", "SECRETS", "TOKENS", "WEBHOOK"];
const TELLING_ENDINGS: [&str; 4] = ["_PWD", "PGPASS", "AuthIdent", "BW_SESSION"];
/// Git reads these as one list, and fails if any is missing.
const GIT_SETTINGS: [&str; 3] = ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];

pub fn is_one(name: &str, value: &str) -> bool {
    is_named_as_one(name, value) || is_within(value)
}

pub(super) fn is_named_as_one(name: &str, value: &str) -> bool {
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit());
    let is_a_switch = ["true", "false"].contains(&value) || (value.len() < 4 && value.parse::<u8>().is_ok());
    // A count, such as `MAX_TOKENS=4096`, is none.
    (looks_secret(name) && !is_a_switch) || (is_telling(name) && value.parse::<u32>().is_err())
}

fn is_telling(name: &str) -> bool {
    name.starts_with("OP_SESSION_")
        || name.split('_').any(|word| TELLING_WORDS.contains(&word))
        || TELLING_ENDINGS.iter().any(|end| name.ends_with(end))
}

/// Whether the text has a token, a private key, or a password after its name or in a URL.
pub fn is_within(text: &str) -> bool {
    let may_be_typed = text.contains(['=', '@', ' ']);
    tokens(text).next().is_some()
        || text.contains("PRIVATE KEY-----")
        || (may_be_typed && !typed::find(text).is_empty())
}

pub fn remove_from(env: &mut Env) {
    let is_gits = |name: &str| GIT_SETTINGS.iter().any(|start| name.starts_with(start));
    let gives_away =
        |text: &str| is_within(text) || text.split('.').any(looks_secret) || text.ends_with("extraheader");
    let keeps_gits = !env.iter().any(|(name, value)| is_gits(name) && gives_away(value));
    env.retain(|name, value| if is_gits(name) { keeps_gits } else { !is_one(name, value) });
}

pub(super) fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it));
    // A folder such as `sk-learn-experiments-2024` has no such mixture.
    let is_random = |word: &str| {
        word.split(['-', '_', '.'])
            .any(|part| part.len() >= 12 && part.contains(|it: char| !it.is_ascii_lowercase()))
    };
    let is_token = move |word: &&str| {
        word.len() >= SHORTEST_TOKEN
            && PREFIXES.split(' ').any(|prefix| word.starts_with(prefix))
            && is_random(word)
    };
    words.filter(is_token).map(|word| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        start..start + word.len()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_known_by_its_name_or_its_value() {
        let token = format!("ghp_{}", "a1B2".repeat(9));
        for (name, value, expected) in [
            ("MY_SERVICE_TOKEN", "x", true),
            ("MYSQL_PWD", "hunter2", true),
            ("SLACK_WEBHOOK_URL", "https://example.com/a/b", true),
            ("DATABASE_URL", "postgres://app:hunter22@db/app", true),
            ("GH", &token, true),
            ("OPENAI_KEY2", "x", true),
            ("OP_SESSION_my", "x", true),
            ("AUTH_ENABLED", "false", false),
            ("SIGNING", "-----BEGIN PRIVATE KEY-----\nabc", true),
            ("JAVA_OPTS", "-Xmx1g -Ddb.password=hunter22", true),
            ("DATABASE_URL", "postgres://app@db/app", false),
            ("MAX_TOKENS", "4096", false),
            ("OLDPWD", "/home/dev/sk-learn-experiments-2024", false),
            ("GIT_AUTHOR_EMAIL", "dev@example.com", false),
            ("LS_COLORS", "rs=0:di=01;34:*.key=01", false),
        ] {
            assert_eq!(is_one(name, value), expected, "{name}");
        }
    }

    #[test]
    fn gits_numbered_settings_stay_or_go_together() {
        for (key, kept) in [("core.pager", 3), ("http.extraheader", 0)] {
            let pairs = [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", key), ("GIT_CONFIG_VALUE_0", "x")];
            let mut env = pairs.map(|(name, value)| (name.into(), value.into())).into();
            remove_from(&mut env);
            assert_eq!(env.len(), kept);
        }
    }
}
