//! Files whose content only the person may see in a diff, and that a mirror leaves where they are.

use super::state::{ancestors, split};
use crate::guard::glob_matches;

const KEYS: &str =
    ".env .env.* *.env *.pem *.key *.p12 *.pfx *.jks *.keystore *.ppk id_rsa* id_dsa* id_ecdsa* id_ed25519*";
/// Often a project's own settings, which it then commits.
const LOGINS: &str = ".envrc *.tfvars *.tfstate* .netrc .npmrc .pypirc .pgpass .git-credentials auth.json";
/// As `secrets.py`, one of these is a project's source. It holds secrets where it is data.
const STEMS: [&str; 2] = ["credentials", "secrets"];
const DATA: &str = "json yaml yml toml ini txt csv xml properties";
const PUBLIC_NAMES: &str = "*.pub *.example *.sample *.template";
const FOLDERS: [&str; 4] = [".ssh", ".aws", ".gnupg", ".kube"];

pub fn holds_secrets(path: &str) -> bool {
    let name = split(path).1.to_ascii_lowercase();
    let is_among = |patterns: &str| patterns.split(' ').any(|pattern| glob_matches(pattern, &name));
    let is_named = [KEYS, LOGINS, "credentials credentials.* secrets.*"].into_iter().any(is_among);
    (is_named || ancestors(path).any(|folder| FOLDERS.contains(&split(folder).1))) && !is_among(PUBLIC_NAMES)
}

/// Keys, and other private files, each as the text of a `.gitignore`.
pub fn as_patterns() -> (String, String) {
    let lines =
        |patterns: &str, sign: &str| String::from_iter(patterns.split(' ').map(|it| format!("{sign}{it}\n")));
    let data = STEMS.iter().flat_map(|stem| DATA.split(' ').map(move |kind| format!("{stem}.{kind}\n")));
    // A folder may be called `.env`, or `credentials`.
    let exceptions = lines(PUBLIC_NAMES, "!") + "!*/\n";
    let private = lines(LOGINS, "") + "credentials\n" + &String::from_iter(data) + &exceptions;
    (lines(KEYS, "") + &exceptions, private + &FOLDERS.map(|folder| format!("{folder}/\n")).concat())
}
