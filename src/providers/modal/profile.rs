//! Modal's own settings: `MODAL_*` variables over the chosen profile of the caller's `~/.modal.toml`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use toml::{Table, Value};

use crate::config::Settings;
use crate::failure::{Failure, Result, bail, failure};
use crate::http::plain_url;

pub const TOKEN_ID: &str = "x-modal-token-id";
const DEFAULT_SERVERS: &str = "https://api.modal.com,https://api.modal2.com";

pub struct Profile {
    /// Each credential with the header that carries it.
    pub credentials: Vec<(&'static str, SecretString)>,
    /// Where the credentials came from, for the person.
    pub source: String,
    /// Tried in order.
    pub servers: Vec<String>,
    /// Empty for the workspace's default.
    pub environment: String,
    pub builder_version: Option<String>,
    pub prefers_v2: bool,
    pub uses_proxy: bool,
    pub extra_certificates: Option<PathBuf>,
}

impl Profile {
    pub fn load(settings: &Settings) -> Result<Self> {
        let home = settings.env().get("HOME").map(|home| Path::new(home).join(".modal.toml"));
        let path = settings.variable("MODAL_CONFIG_PATH").map(PathBuf::from).or(home).unwrap_or_default();
        let text = match std::fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(Failure::file("read", &path, &error)),
        };
        Self::resolve(&|name| settings.variable(name), &text, &path)
    }

    fn resolve(variable: &dyn Fn(&str) -> Option<String>, text: &str, path: &Path) -> Result<Self> {
        let (name, table) = chosen_table(variable("MODAL_PROFILE"), text)
            .map_err(|fault| failure!(NeedsSetup, "{} {fault}", path.display()))?;
        let from_variable = |key: &str| variable(&format!("MODAL_{}", key.to_uppercase()));
        let value = |key: &str| {
            from_variable(key).or_else(|| match table.get(key)? {
                Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
                Value::Boolean(flag) => Some(flag.to_string()),
                Value::Integer(number) => Some(number.to_string()),
                _ => None,
            })
        };
        let flag = |key| value(key).map(|text| !matches!(text.to_lowercase().as_str(), "0" | "false"));

        let credentials = match (value("token_id"), value("token_secret"), value("access_token")) {
            (Some(id), Some(secret), None) => {
                vec![(TOKEN_ID, id.into()), ("x-modal-token-secret", secret.into())]
            }
            (None, None, Some(token)) => vec![("x-modal-access-token", token.into())],
            (_, _, Some(_)) => {
                bail!(
                    NeedsSetup,
                    "Modal has both a token and an access token. Unset MODAL_ACCESS_TOKEN or the other."
                );
            }
            (id, secret, None) => {
                let missing = match (id, secret) {
                    (Some(_), _) => "MODAL_TOKEN_SECRET",
                    (_, Some(_)) => "MODAL_TOKEN_ID",
                    _ => "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET",
                };
                bail!(
                    NeedsSetup,
                    "Modal has no token yet. Set {missing} with `hermes-sandbox setup`, or run `modal token new`."
                );
            }
        };
        let source = match from_variable("token_id").or_else(|| from_variable("access_token")) {
            Some(_) => "token set".into(),
            None => format!("profile {name} of {}", path.display()),
        };
        let servers = value("server_url").unwrap_or_else(|| DEFAULT_SERVERS.into());
        let servers =
            servers.split(',').map(|url| plain_url("MODAL_SERVER_URL", url.trim(), "https://api.modal.com"));
        Ok(Self {
            credentials,
            source,
            servers: servers.collect::<Result<_>>()?,
            environment: value("environment").unwrap_or_default(),
            builder_version: value("image_builder_version"),
            prefers_v2: flag("sandbox_v2").unwrap_or(true),
            uses_proxy: flag("disable_api_proxy") != Some(true),
            extra_certificates: value("extra_ca_cert_file").map(PathBuf::from),
        })
    }
}

/// The fault completes a sentence that begins with the file's name.
fn chosen_table(wanted: Option<String>, text: &str) -> Result<(String, Table), String> {
    let text = text.trim_start_matches('\u{feff}');
    // The parser's own message quotes the line, which may hold a token.
    let mut profiles: BTreeMap<String, Table> = toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        format!("is not a list of profiles: see line {line}. Mend it, or run `modal token new`.")
    })?;
    let is_active = |table: &Table| table.get("active").and_then(Value::as_bool) == Some(true);
    let active: Vec<_> =
        profiles.iter().filter(|(_, table)| is_active(table)).map(|(name, _)| name).collect();
    let name = match (wanted, active.as_slice()) {
        (Some(name), _) if !profiles.is_empty() && !profiles.contains_key(&name) => {
            return Err(format!("has no profile `{name}`. Correct MODAL_PROFILE."));
        }
        (Some(name), _) => name,
        (None, [name]) => (*name).clone(),
        (None, []) if profiles.len() < 2 => "default".into(),
        (None, _) => return Err("must have one active profile. Run `modal profile activate NAME`.".into()),
    };
    let table = profiles.remove(&name).unwrap_or_default();
    Ok((name, table))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    const FILE: &str = "[home]\ntoken_id = 'ak-home'\ntoken_secret = 'as-home'\n\
        [work]\ntoken_id = 'ak-work'\ntoken_secret = 'as-work'\nactive = true\nsandbox_v2 = false\n";

    fn resolve(variables: &[(&str, &str)], text: &str) -> Result<Profile> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Profile::resolve(&variable, text, Path::new("modal.toml"))
    }

    #[test]
    fn variables_beat_the_chosen_profile_key_by_key() {
        for (variables, expected) in [
            (&[][..], ["ak-work", "as-work"]),
            (&[("MODAL_PROFILE", "home")], ["ak-home", "as-home"]),
            (&[("MODAL_TOKEN_SECRET", "as-mine")], ["ak-work", "as-mine"]),
        ] {
            let profile = resolve(variables, FILE).unwrap();
            let tokens: Vec<_> = profile.credentials.iter().map(|pair| pair.1.expose_secret()).collect();
            assert_eq!(tokens, expected);
            assert_eq!(profile.prefers_v2, expected[0] == "ak-home");
        }
    }

    #[test]
    fn a_fault_is_named_and_no_token_is_quoted() {
        for (variables, text, cause) in [
            (&[][..], "", "Set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"),
            (&[("MODAL_TOKEN_ID", "ak-1")], "", "Set MODAL_TOKEN_SECRET"),
            (&[("MODAL_ACCESS_TOKEN", "as-1")], FILE, "both"),
            (&[("MODAL_PROFILE", "play")], FILE, "no profile `play`"),
            (&[], "[a]\n[b]\n", "one active profile"),
            (&[], "[a]\ntoken_secret = as-unquoted\n", "line 2"),
        ] {
            let message = resolve(variables, text).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("as-"), "{message}");
        }
    }
}
