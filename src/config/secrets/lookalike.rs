//! What is not known to be a secret, but looks like one by its name or its shape.

use std::ops::Range;

use super::{Mask, STARS, looks_secret, typed};
use crate::config::Env;

/// How issuers mark their tokens.
const PREFIXES: &str = "AIza AKIA ASIA dckr_pat_ dop_v1_ eyJ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glpat- hf_ hvs. npm_ \
    pypi- rk_live_ sk- sk_live_ sk_test_ xapp- xoxb- xoxp- ya29.";
const SHORTEST_TOKEN: usize = 20;
const TELLING_WORDS: [&str; 6] = ["CREDS", "JWT", "KEYS", "SECRETS", "TOKENS", "WEBHOOK"];
/// Git reads these as one list, and fails if any is missing.
const GIT_SETTINGS: [&str; 3] = ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];

pub fn is_one(name: &str, value: &str) -> bool {
    // A count, such as `MAX_TOKENS=4096`, is none.
    let is_telling =
        name.split('_').any(|word| TELLING_WORDS.contains(&word)) && value.parse::<u32>().is_err();
    looks_secret(name) || is_telling || name.ends_with("_PWD") || is_within(value)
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
    let is_telling =
        |text: &str| is_within(text) || text.split('.').any(looks_secret) || text.ends_with("extraheader");
    let keeps_gits = !env.iter().any(|(name, value)| is_gits(name) && is_telling(value));
    env.retain(|name, value| if is_gits(name) { keeps_gits } else { !is_one(name, value) });
}

/// A settings file with stars in place of each secret.
pub fn starred_out(text: &str, mask: &Mask) -> String {
    let mut text = mask.command(text).text.into_owned();
    for token in Vec::from_iter(tokens(&text)).into_iter().rev() {
        text.replace_range(token, STARS);
    }
    let starred_line = |line: &str| {
        let Some((before, value)) = assignment(line) else { return line.into() };
        let name =
            before.trim_end_matches(['=', ':', ' ']).rsplit([' ', '\t', ':', '.']).next().unwrap_or_default();
        // Any other value is code, or is quoted over several lines.
        let is_plain =
            !value.contains(['$', '`', '(', ';', '{', '[']) && value.matches(['"', '\'']).count() % 2 == 0;
        let is_secret =
            is_plain && !value.trim().is_empty() && is_one(name, value.trim()) && !value.contains(STARS);
        if is_secret { format!("{before}\"{STARS}\"\n") } else { line.into() }
    };
    without_private_keys(&text.split_inclusive('\n').map(starred_line).collect::<String>())
}

/// `export NAME=`, `name = ` or `name: `, and the rest of the line.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let sign = line.find('=').or_else(|| line.find(": "))?;
    let value = line[sign + 1..].trim_start_matches(' ');
    let is_simple = line[..sign].split_whitespace().count() <= 2 && !line[..sign].contains(['[', '"', '$']);
    is_simple.then(|| line.split_at(line.len() - value.len()))
}

fn without_private_keys(text: &str) -> String {
    let parts = text.split("PRIVATE KEY-----").enumerate();
    parts.map(|(index, part)| if index % 2 == 1 { STARS } else { part }).collect()
}

fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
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

    #[test]
    fn settings_keep_all_but_their_secrets() {
        let secrets = [
            "//npm.example.com/:_authToken=s3cr3t-value\n",
            "index-url = https://dev:s3cr3t-value@pypi.example.com/simple\n",
            "token = \"s3cr3t-value\"\n",
            "password = s3cr3t-value\r\n",
            "  npmAuthToken: s3cr3t-value\n",
            "export STRIPE_KEYS='s3cr3t-value'\n",
            "export K=\"-----BEGIN RSA PRIVATE KEY-----\ns3cr3t-value\n-----END RSA PRIVATE KEY-----\"\n",
            "alias gh='GH=ghp_s3cr3tA1B2C3D4E5F6G7H8I9 gh'",
        ];
        for text in secrets {
            let starred = starred_out(text, &Mask::default());
            assert!(!starred.contains("s3cr3t") && starred.contains(STARS), "{starred}");
        }
        let plain = "registry=https://npm.example.com/\nexport PATH=\"$HOME/bin:$PATH\"\nif [ \"$key\" = a ]; then :; fi\n";
        assert_eq!(starred_out(plain, &Mask::default()), plain);
    }
}
