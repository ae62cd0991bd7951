//! Stars the secrets out of a tool's or a shell's settings, which must still be valid afterwards.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Mask, STARS, is_path, lookalike};

/// One word as a shell reads it.
const WORD: &str = r#"(?:\\\n|"[^"\n]*"|'[^'\n]*'|[^\s;&|()"'`,}])+"#;
/// Under a name such as `always-auth` or `auth-type`, these choose a behaviour.
const HARMLESS_ENDINGS: [&str; 5] = ["type", "provider", "providers", "helper", "method"];

static PATTERNS: LazyLock<Option<[Regex; 5]>> = LazyLock::new(|| {
    let name = r"(?<name>[A-Za-z_][A-Za-z0-9_-]*)";
    let patterns = [
        format!(r"{name}=(?<value>{WORD})"),
        // Ini, TOML and YAML.
        format!(r#"(?m)^[^\s=]*?\s*{name}["']?(?:[ \t]+=|:)[ \t]+(?<value>[^\r\n]*\S)"#),
        // Yarn.
        format!(r#"(?m)^\S*?{name}"?[ \t]+(?<value>{WORD})[ \t]*\r?$"#),
        // Conda.
        r"(?<name>/t/)(?<value>[A-Za-z0-9_-]{12,})".into(),
        r"(?s)(?<name>PRIVATE KEY-----)(?<value>.*?)-----END".into(),
    ];
    Vec::from_iter(patterns.iter().filter_map(|pattern| Regex::new(pattern).ok())).try_into().ok()
});

/// In a shell's file, a starred variable keeps a value that the run was given.
pub fn starred_out(text: &str, mask: &Mask, is_a_shells: bool) -> String {
    let Some([assignment, field, pair, channel, key]) = &*PATTERNS else { return String::new() };
    let mut text = text.to_owned();
    let tokens = Vec::from_iter(lookalike::tokens(&text));
    replace(&mut text, tokens, STARS);
    let named = [assignment, field].into_iter().chain((!is_a_shells).then_some(pair)).map(|it| (it, true));
    for (pattern, is_named) in named.chain([(channel, false), (key, false)]) {
        let secrets = pattern
            .captures_iter(&text)
            .filter(|found| !is_named || is_secret(&found["name"], &found["value"]));
        let values = secrets.filter_map(|found| Some(found.name("value")?.range())).collect();
        replace(&mut text, values, &if is_named { format!("\"{STARS}\"") } else { STARS.into() });
    }
    let text = mask.command(&text).text.into_owned();
    let yielding = |found: &Captures<'_>| match (&found["name"], &found["value"]) {
        (name, value) if value.contains(STARS) && !name.contains('-') => {
            format!("{name}=${{{name}:-{value}}}")
        }
        _ => found[0].to_owned(),
    };
    if is_a_shells { assignment.replace_all(&text, yielding).into_owned() } else { text }
}

fn replace(text: &mut String, spans: Vec<Range<usize>>, with: &str) {
    spans.into_iter().rev().for_each(|span| text.replace_range(span, with));
}

fn is_secret(name: &str, written: &str) -> bool {
    let value = written.trim_matches(['"', '\'']);
    let is_whole_table = value.starts_with('{') && value.ends_with('}');
    let is_code =
        !written.starts_with('\'') && value.starts_with(['$', '[', '{', '`', '=']) && !is_whole_table;
    let is_plain =
        ["", "true", "false", "0", "1"].contains(&value) || is_path(value) || value.contains(STARS);
    let chooses =
        name == "key" || HARMLESS_ENDINGS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
    // The rest of a value that is a secret only in part, such as a URL, is still of use.
    !is_code && !is_plain && !chooses && lookalike::is_one(name, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_file_keeps_all_but_its_secrets() {
        for text in [
            "//npm.example.com/:_authToken=s3cr3t-value\n",
            "index-url = https://dev:s3cr3t-value@pypi.example.com/simple\n",
            "token = \"s3cr3t-value\"\n",
            "password = my s3cr3t value\r\n",
            "  npmAuthToken: s3cr3t-value\n",
            "    npmAuthIdent: \"dev:s3cr3t\"\n",
            "\"//npm.example.com/:_authToken\" \"s3cr3t-value\"\n",
            "_authToken s3cr3t-value\n",
            "MY_API_KEY = { value = \"s3cr3t\", force = true }\n",
            "  - https://conda.example.com/t/xy-s3cr3t-value-0000/private\n",
        ] {
            let starred = starred_out(text, &Mask::default(), false);
            assert!(!starred.contains("s3cr3t") && starred.contains(STARS), "{starred}");
        }
        let plain = "registry=https://npm.example.com/\nalways-auth=true\nauth-type=legacy\ncredential-provider = \"cargo:token\"\n";
        assert_eq!(starred_out(plain, &Mask::default(), false), plain);
    }

    #[test]
    fn a_shells_file_still_runs_and_leaves_a_passed_variable_alone() {
        let secrets = r#"export STRIPE_KEYS='s3cr3t$abc' A=1 SVC_CREDS=s3cr3t PGPASS=s3cr3t
declare -x X_JWT=s3cr3t; export SLACK_WEBHOOK=https://example.com/s3cr3t # it's mine
# export OLD_CREDS=s3cr3t
export AWS_SECRET_ACCESS_KEY=\
s3cr3t
export MY_TOKEN="s3cr3t-value" DATABASE_URL=postgres://app:s3cr3t-value@db/app
export K="-----BEGIN RSA PRIVATE KEY-----
s3cr3t
-----END RSA PRIVATE KEY-----"
alias gh='GH=ghp_s3cr3tA1B2C3D4E5F6G7H8I9 gh'
"#;
        let plain = "export PATH=\"$HOME/bin:$PATH\" GH_TOKEN=$(true)\nunset token\nkey=a; if [ \"$key\" = a ]; then :; fi\n";
        let starred = starred_out(&format!("{secrets}{plain}"), &Mask::default(), true);
        assert!(!starred.contains("s3cr3t") && starred.ends_with(plain), "{starred}");
        let mut bash = std::process::Command::new("bash");
        bash.args(["-ec", &format!("{starred}echo \"$A $MY_TOKEN $DATABASE_URL $X_JWT\"")]);
        let printed = bash.env("MY_TOKEN", "passed").env("DATABASE_URL", "too").output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), format!("1 passed too {STARS}\n"));
    }
}
