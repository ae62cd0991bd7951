//! Stars the secrets out of a tool's or a shell's settings, which must still be valid afterwards.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Mask, STARS, is_path, lookalike};

const NAME: &str = r"(?<name>[A-Za-z_][A-Za-z0-9_-]*)";
const QUOTED: &str = r#""(?:\\.|[^"\\])*"|'[^']*'"#;
/// Under a name such as `auth-type`, these choose a behaviour.
const HARMLESS_ENDINGS: [&str; 5] = ["type", "provider", "providers", "helper", "method"];

struct Patterns {
    /// `NAME=word`, and a default as in `${NAME:-word}`.
    assignment: Regex,
    /// Ini, TOML, YAML and Vim.
    field: Regex,
    /// Yarn's, which has only a space.
    pair: Regex,
    /// A token in a channel of conda's, and a private key.
    unnamed: [Regex; 2],
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    let rest_of_line = format!(r#"(?<value>"""(?s:.*?)"""|{QUOTED}|[^\r\n]*\S)"#);
    Ok(Patterns {
        assignment: Regex::new(&format!(r#"{NAME}(?:=|:[=-])(?<value>(?:\\\n|{QUOTED}|[^\s;&|()"'`}}])+)"#))?,
        field: Regex::new(&format!(r#"{NAME}["']?(?:[ \t]*=|:[ \t])[ \t]*{rest_of_line}"#))?,
        pair: Regex::new(&format!(r#"{NAME}"?[ \t]+{rest_of_line}"#))?,
        unnamed: [
            Regex::new(r"/t/(?<value>[A-Za-z0-9_-]{12,})")?,
            Regex::new(r"(?s)PRIVATE KEY-----(?<value>.*?)-----END")?,
        ],
    })
});

/// `name` is the file's, which tells its syntax.
pub fn starred_out(name: &str, text: &str, mask: &Mask) -> String {
    let Ok(Patterns { assignment, field, pair, unnamed }) = &*PATTERNS else { return String::new() };
    let is_a_shells = [".bash", ".z", ".profile"].iter().any(|start| name.starts_with(start));
    let mut text = match name {
        _ if is_a_shells => rewrite(text, assignment, star_in_shell),
        ".yarnrc" => rewrite(text, pair, star_field),
        _ => rewrite(text, field, star_field),
    };
    for token in Vec::from_iter(lookalike::tokens(&text)).into_iter().rev() {
        text.replace_range(token, STARS);
    }
    for pattern in unnamed {
        text = rewrite(&text, pattern, |_, found| Some((found.name("value")?.range(), STARS.into())));
    }
    let text = mask.command(&text).text.into_owned();
    if is_a_shells { rewrite(&text, assignment, yield_to_given) } else { text }
}

/// A part of the text, and what takes its place.
type Replacement = Option<(Range<usize>, String)>;

/// A value that is left as it is gets searched in turn.
fn rewrite(text: &str, pattern: &Regex, replace: impl Fn(&str, &Captures<'_>) -> Replacement) -> String {
    let (mut result, mut done, mut from) = (String::new(), 0, 0);
    while let Some(found) = pattern.captures_at(text, from) {
        from = found.name("value").map_or(text.len(), |value| value.start());
        if let Some((span, new)) = replace(text, &found) {
            result.extend([&text[done..span.start], &new]);
            (done, from) = (span.end, span.end);
        }
    }
    result + &text[done..]
}

fn star_field(_: &str, found: &Captures<'_>) -> Replacement {
    let value = found.name("value").filter(|value| is_secret(&found["name"], value.as_str()))?;
    // A list or a table that goes on in the next line.
    let is_open = [('[', ']'), ('{', '}')]
        .iter()
        .any(|(open, close)| value.as_str().starts_with(*open) && !value.as_str().contains(*close));
    (!is_open).then(|| (value.range(), format!("\"{STARS}\"")))
}

fn star_in_shell(text: &str, found: &Captures<'_>) -> Replacement {
    // Scripts use that name for anything.
    let value = found.name("value").filter(|_| &found["name"] != "key")?;
    let Some(quote) = open_quote(text, value.start()) else {
        return is_secret(&found["name"], value.as_str()).then(|| (value.range(), format!("\"{STARS}\"")));
    };
    let word = value.as_str().split(quote).next()?;
    is_secret(&found["name"], word).then(|| (value.start()..value.start() + word.len(), STARS.into()))
}

/// A starred variable keeps a value that the run was given.
fn yield_to_given(text: &str, found: &Captures<'_>) -> Replacement {
    let (name, value) = (found.name("name")?, found.name("value").filter(|it| it.as_str().contains(STARS))?);
    let is_a_variable = !text[..name.start()].ends_with("alias ") && !name.as_str().contains('-');
    (is_a_variable && open_quote(text, value.start()).is_none())
        .then(|| (value.range(), format!("${{{}:-{}}}", name.as_str(), value.as_str())))
}

/// The quote that is open at that place in its line.
fn open_quote(text: &str, place: usize) -> Option<char> {
    let line = text[..place].rsplit('\n').next()?;
    let quotes =
        line.char_indices().filter(|(at, it)| ['"', '\''].contains(it) && !line[..*at].ends_with('\\'));
    quotes.fold(None, |open, (_, next)| if open == Some(next) { None } else { open.or(Some(next)) })
}

fn is_secret(name: &str, written: &str) -> bool {
    let value = written.trim_matches(['"', '\'']);
    let is_literal = written.starts_with('\'') || written.starts_with("$'");
    let is_code = !is_literal && value.starts_with(['$', '`', '=']);
    let chooses = HARMLESS_ENDINGS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
    !value.is_empty() && !is_code && !is_path(value) && !chooses && lookalike::is_named_as_one(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_file_keeps_all_but_its_secrets() {
        let starred = |name, text| starred_out(name, text, &Mask::default());
        for (name, text) in [
            (".npmrc", "//npm.example.com/:_authToken=s3cr3t-value\n_password =ab;s3cr3t\nkey=\"s3cr3t\"\n"),
            (
                "pip.conf",
                "index-url = https://dev:s3cr3t-value@example.com/simple\npassword = my s3cr3t value\r\n",
            ),
            (".yarnrc.yml", "  npmAuthToken: s3cr3t-value\n  npmAuthIdent: \"dev:s3cr3t\"\n"),
            (".yarnrc", "\"//npm.example.com/:_authToken\" \"s3cr3t\"\n_authToken s3cr3t\n"),
            (".condarc", "  - https://conda.example.com/t/xy-s3cr3t-value-0000/private\n"),
            (".vimrc", "let g:chat_key = 's3cr3t'\n"),
        ] {
            assert!(!starred(name, text).contains("s3cr3t"), "{}", starred(name, text));
        }
        let cargos = "token= \"s3cr3t\"\nr = { token = \"s3cr3t\", jobs = 2 }\nA_KEY={value=\"s3cr3t\"} # mine\nB_KEY = \"\"\"\ns3cr3t\"\"\"\n";
        let read: toml::Table = starred("config.toml", cargos).parse().unwrap();
        assert!(
            !format!("{read:?}").contains("s3cr3t") && read["r"]["jobs"].as_integer() == Some(2),
            "{read:?}"
        );
        let plain =
            "always-auth=true\nauth-type=legacy\ncredential-provider = \"cargo:token\"\ngit-secret 0.5.0\n";
        assert_eq!(starred(".npmrc", plain), plain);
    }

    #[test]
    fn a_shells_file_still_runs_and_leaves_a_passed_variable_alone() {
        let secrets = r#"export STRIPE_KEYS='s3cr3t$abc' A=1 SVC_CREDS=s3cr3t PGPASS=ab,s3cr3t
declare -x X_JWT=s3cr3t; export SLACK_WEBHOOK=https://example.com/s3cr3t # it's mine
# export OLD_CREDS=s3cr3t
export AWS_SECRET_ACCESS_KEY=\
s3cr3t
export MY_TOKEN="s3cr3t-value" DATABASE_URL=postgres://app:s3cr3t-value@db/app
export A_KEY="${A_KEY:-s3cr3t}" B_KEY=$'s3cr3t' P_PASSWORD="ab\"s3cr3t"; : "${C_KEY:=s3cr3t}"
export K="-----BEGIN RSA PRIVATE KEY-----
s3cr3t
-----END RSA PRIVATE KEY-----"
alias gh='GH=ghp_s3cr3tA1B2C3D4E5F6G7H8I9 gh' ship='SVC_CREDS=s3cr3t deploy'
: "token=s3cr3t" && B="2"
"#;
        let plain = "export PATH=\"$HOME/bin:$PATH\" GH_TOKEN=$(true) MAX_TOKENS=8000\nkey=a; if [ \"$key\" = a ]; then :; fi\n";
        let starred = starred_out(".bashrc", &format!("{secrets}{plain}"), &Mask::default());
        assert!(
            !starred.contains("s3cr3t") && starred.ends_with(plain) && starred.contains("alias gh='"),
            "{starred}"
        );
        let mut bash = std::process::Command::new("bash");
        bash.args(["-ec", &format!("{starred}echo \"$A $B $MY_TOKEN $DATABASE_URL $X_JWT\"")]);
        let printed = bash.env("MY_TOKEN", "passed").env("DATABASE_URL", "too").output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), format!("1 2 passed too {STARS}\n"), "{starred}");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(17), ..Default::default() })]

        #[test]
        fn any_text_is_read_to_its_end(text in r#"(A_KEY|token|x|[=:"'\\\n {}$é-]|/t/|alias ){0,24}"#) {
            for name in [".bashrc", ".yarnrc", ".npmrc"] {
                let starred = starred_out(name, &text, &Mask::default());
                proptest::prop_assert!(starred == text || starred.contains(STARS), "{starred}");
            }
        }
    }
}
