//! Finds a credential, or a direct login to a provider, in source code. A name alone is never enough.

use crate::config::secrets::Mask;
use crate::text::ends_name;

/// Prefixes that vendors give their keys, and how many characters at least follow one.
const KEY_SHAPES: [(&str, usize, &str); 15] = [
    ("e2b_", 20, "an E2B key"),
    ("sk_e2b_", 20, "an E2B access token"),
    ("GOCSPX-", 12, "an OAuth client secret"),
    ("ya29.", 20, "an OAuth access token"),
    ("1//0", 20, "a refresh token"),
    ("sk-", 24, "an API key"),
    ("sk_live_", 12, "an API key"),
    ("AIza", 30, "an API key"),
    ("AKIA", 16, "an AWS key"),
    ("ghp_", 20, "a GitHub token"),
    ("github_pat_", 20, "a GitHub token"),
    ("xoxb-", 12, "a Slack token"),
    ("xoxp-", 12, "a Slack token"),
    ("Bearer ", 16, "an access token"),
    ("Token ", 16, "an API token"),
];
/// Stands for a line that held one.
pub const REDACTED: &str = "[a credential]\n";
const QUOTES: [char; 3] = ['"', '\'', '`'];
const PRIVATE_KEY: &str = "PRIVATE KEY-----";
const LOGINS: [&str; 14] = [
    "InstalledAppFlow",
    "google.oauth2",
    "from_authorized_user",
    "from_service_account",
    "google.auth.default",
    "google.auth.OAuth2",
    "google.auth.GoogleAuth",
    "ConfidentialClientApplication",
    "PublicClientApplication",
    "OAuth2Session",
    "imaplib",
    "smtplib",
    "nodemailer.createTransport",
    "oauth2.googleapis.com/token",
];
/// A literal given to one of these is a credential, whatever it looks like.
const SECRET_NAMES: [&str; 6] =
    ["password", "passwd", "clientsecret", "refreshtoken", "accesstoken", "apitoken"];
/// These have ordinary meanings too, so their literal must look like a key.
const DOUBTFUL_NAMES: [&str; 4] = ["token", "secret", "key", "authorization"];

/// The first such line, counted from 1, and what it holds.
pub fn find(source: &str, known: &Mask) -> Option<(usize, &'static str)> {
    lines(source)
        .zip(1..)
        .find_map(|((start, line), number)| Some((number, held(source, start, line, known)?)))
}

/// `source` without the lines that hold a credential, or the rest of one that began on an earlier line.
pub fn redacted(source: &str, known: &Mask) -> String {
    let mut hidden_until = 0;
    let kept = lines(source).map(|(start, line)| {
        if held(source, start, line, known).is_some() {
            let literals =
                assigned_secrets(source, start, line).map(|(end, _)| joined_literals_end(source, end));
            hidden_until =
                literals.chain(private_key_end(source, start, line)).fold(hidden_until, usize::max);
        } else if start >= hidden_until {
            return line;
        }
        REDACTED
    });
    kept.collect()
}

/// Each with the offset at which it starts.
fn lines(source: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    source.split_inclusive('\n').map(move |line| {
        end += line.len();
        (end - line.len(), line)
    })
}

fn held(source: &str, start: usize, line: &str, known: &Mask) -> Option<&'static str> {
    let is_comment = ["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark));
    if known.apply(line) != line {
        Some("one of your own secrets")
    } else if line.contains(PRIVATE_KEY) {
        Some("a private key")
    } else if !is_comment && LOGINS.iter().any(|login| line.contains(login)) {
        Some("a direct login to a provider")
    } else {
        shaped_key(line)
            .or_else(|| password_in_url(line))
            .or_else(|| assigned_secrets(source, start, line).next().map(|(_, what)| what))
    }
}

/// Where the body of a private key that `line` opens ends. Code that only mentions such a mark has none.
fn private_key_end(source: &str, start: usize, line: &str) -> Option<usize> {
    line.rfind("-----BEGIN").filter(|_| line.contains(PRIVATE_KEY))?;
    let is_body = |line: &&str| {
        let text = line.replace("\\n", "").replace("\\r", "");
        let text = text.trim_matches(|end: char| end.is_whitespace() || "\"'`+,\\#".contains(end));
        ["Proc-Type:", "DEK-Info:"].iter().any(|header| text.starts_with(header))
            || text.chars().all(|character| character.is_ascii_alphanumeric() || "+/=".contains(character))
    };
    let after = start + line.len();
    let body: usize = source.get(after..)?.split_inclusive('\n').take_while(is_body).map(str::len).sum();
    Some(after + source.get(after..after + body)?.trim_end().len())
}

/// Where the last literal ends that is joined to the one whose text ends at `end`.
fn joined_literals_end(source: &str, mut end: usize) -> usize {
    let next_end = |end: usize| {
        let after = source.get(end..)?.strip_prefix(QUOTES)?;
        let next =
            after.trim_start_matches(|between: char| between.is_whitespace() || "+\\".contains(between));
        let (text, _) = next.strip_prefix(QUOTES)?.split_once(QUOTES).filter(|(text, _)| !text.is_empty())?;
        Some(source.len() - next.len() + 1 + text.len())
    };
    while let Some(next) = next_end(end) {
        end = next;
    }
    end
}

fn is_key_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_./+=~".contains(character)
}

fn looks_random(text: &str, shortest: usize) -> bool {
    text.len() >= shortest
        && text.chars().all(is_key_character)
        && text.contains(|digit: char| digit.is_ascii_digit())
}

fn shaped_key(line: &str) -> Option<&'static str> {
    KEY_SHAPES.into_iter().find_map(|(prefix, shortest, what)| {
        let is_key = |(at, _): (usize, &str)| {
            let (before, rest) = line.split_at(at);
            let body =
                rest.get(prefix.len()..).unwrap_or_default().split(|each| !is_key_character(each)).next();
            !before.ends_with(|last| !ends_name(last))
                && body.is_some_and(|body| looks_random(body, shortest))
        };
        line.match_indices(prefix).take(64).any(is_key).then_some(what)
    })
}

fn password_in_url(line: &str) -> Option<&'static str> {
    let has_password = |rest: &str| {
        let login = rest.split(['/', ' ', '"', '\'']).next().and_then(|host| host.rsplit_once('@'));
        login
            .and_then(|(login, _)| login.split_once(':'))
            .is_some_and(|(_, password)| !is_placeholder(password))
    };
    line.split("://").skip(1).any(has_password).then_some("a password")
}

fn is_placeholder(value: &str) -> bool {
    value.len() < 4
        || value.starts_with(['<', '$', '{', '%', '*'])
        || value.contains("...")
        || value.chars().all(|character| character.is_ascii_uppercase() || character == '_')
}

/// The literals given to a secret's name: by `=` or `:`, perhaps on the next line, or as the default of a lookup.
/// Each comes as the offset at which it ends, and what it is.
fn assigned_secrets(source: &str, start: usize, line: &str) -> impl Iterator<Item = (usize, &'static str)> {
    let mut end = start;
    line.split_inclusive(ends_name).filter_map(move |piece| {
        let word = piece.trim_end_matches(ends_name);
        let name_end = end + word.len();
        end += piece.len();
        let name = word.to_ascii_lowercase().replace('_', "");
        let is_certain = SECRET_NAMES.iter().any(|secret| name.ends_with(secret));
        if !is_certain && !DOUBTFUL_NAMES.iter().any(|doubtful| name.ends_with(doubtful)) {
            return None;
        }
        let (offset, value) = literal_after(
            source.get(name_end..)?,
            !word.contains(|letter: char| letter.is_ascii_lowercase()),
        )?;
        let is_secret = if is_certain {
            !is_placeholder(value) && !value.ends_with([' ', ':'])
        } else {
            value.split(['/', '.']).any(|part| looks_random(part, 20))
        };
        let what = if name.contains("pass") { "a password" } else { "a secret" };
        is_secret.then_some((name_end + offset + value.len(), what))
    })
}

/// With its offset in `text`.
fn literal_after(text: &str, is_variable: bool) -> Option<(usize, &str)> {
    let text = text.get(..text.floor_char_boundary(600))?;
    let is_quoted = text.starts_with(QUOTES);
    let rest = text.trim_start_matches(QUOTES).trim_start_matches([']', ')', ' ']);
    let rest = rest.strip_prefix(": str").map_or(rest, str::trim_start);
    let defaults: &[&str] = if is_variable && is_quoted { &[",", "or "] } else { &[] };
    let value = ["=", ":", "||", "??"].iter().chain(defaults).find_map(|sign| rest.strip_prefix(sign))?;
    // After the colon of `if password:` a line break starts a block, not a value.
    let skipped = |character: char| {
        character == '('
            || character == '\\'
            || character == ' '
            || character.is_whitespace() && !rest.starts_with(':')
    };
    let value = value.trim_start_matches(skipped).trim_start_matches(['r', 'b']);
    let inside = value.strip_prefix(QUOTES)?.trim_start_matches(QUOTES);
    Some((text.len() - inside.len(), inside.split(QUOTES).next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_credentials_by_their_line() {
        let random = "a1b2c3d4e5f6a7b8c9d0e1f2a3b4";
        for code in [
            format!("run('e2b_{random}')"),
            format!("headers = {{'Authorization': 'Token {random}'}}"),
            format!("const makeToken = `{random}`"),
            format!("API_KEY = (\n    \"{random}\"\n)"),
            format!("os.getenv('MAKE_API_KEY', '{random}')"),
            format!("process.env.SECRET || '{random}'"),
            "from smtplib import SMTP".into(),
            "connect(password='hunter two')".into(),
            "{\"client_secret\": \"abcdefgh\"}".into(),
            "refresh_token: str = 'abcdefgh'".into(),
            "url = 'postgres://me:hunter2@db/app'".into(),
            "from google_auth_oauthlib.flow import InstalledAppFlow".into(),
        ] {
            let found = find(&format!("# 工具\n{code}\n"), &Mask::default());
            assert_eq!(found.map(|(line, _)| line), Some(2), "{code}");
        }
    }

    #[test]
    fn a_credential_is_redacted_on_every_line_that_it_spans() {
        let mark = |word| format!("-----{word} {PRIVATE_KEY}");
        for (code, lines) in [
            ("password = 'hunter two'".into(), 1),
            ("API_KEY = \\\n    'a1b2c3d4e5f6a7b8c9d0e1f2a3b4'".into(), 2),
            (format!("pem = `{}\nbody\nmore\n{}`", mark("BEGIN"), mark("END")), 4),
            (format!("pem = ('{}\\n'\n    'bo+dy\\n'", mark("BEGIN")), 2),
            ("password = (\n    'hunter'\n    'two')".into(), 3),
        ] {
            assert_eq!(
                redacted(&format!("# 工具\n{code}\nprint(1)\n"), &Mask::default()),
                format!("# 工具\n{}print(1)\n", "[a credential]\n".repeat(lines))
            );
        }
    }

    #[test]
    fn code_that_only_mentions_a_private_key_loses_no_other_line() {
        let rest = "\ndef is_end(text):\n    return '-----END CERTIFICATE-----' in text\n";
        let code = format!("MARK = '-----BEGIN {PRIVATE_KEY}'\n{rest}");
        assert_eq!(redacted(&code, &Mask::default()), format!("[a credential]\n{rest}"));
    }

    #[test]
    fn ordinary_code_passes() {
        for code in [
            "token = lexer.next()\nfor token in tokens: print(token)",
            "key = 'reports/2026/summary-final.csv'",
            "token = 'identifier'\nkey = \"created_at\"\npage_token = reply['nextPageToken']",
            "password = input('Password: ')\nif password == 'x':\n    'docstring'",
            "password = '<your password>'\nfields = ['password', 'username']",
            "from e2b_code_interpreter import Sandbox  # task-runner-version-20260101-final-build",
            "# never use InstalledAppFlow\nurl = 'https://example.com:8080/@me'",
        ] {
            assert_eq!(find(code, &Mask::default()), None, "{code}");
        }
    }
}
