//! Files whose content only the person may see in a diff.

use super::state::{ancestors, split};
use crate::guard::glob_matches;

const NAMES: &str = ".env .env.* *.env .envrc *.pem *.key *.p12 *.pfx *.jks *.keystore *.ppk *.tfvars *.tfstate* id_rsa* \
    id_dsa* id_ecdsa* id_ed25519* .netrc .npmrc .pypirc .pgpass .git-credentials credentials credentials.* secrets.* \
    auth.json";
const PUBLIC_NAMES: &str = "*.pub *.example *.sample *.template";
const FOLDERS: [&str; 4] = [".ssh", ".aws", ".gnupg", ".kube"];

pub fn holds_secrets(path: &str) -> bool {
    let name = split(path).1.to_ascii_lowercase();
    let is_among = |patterns: &str| patterns.split(' ').any(|pattern| glob_matches(pattern, &name));
    (is_among(NAMES) || ancestors(path).any(|folder| FOLDERS.contains(&split(folder).1)))
        && !is_among(PUBLIC_NAMES)
}
