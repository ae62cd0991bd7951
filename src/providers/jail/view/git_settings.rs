//! The person's git config as one file, without logins and signing. Git itself reads it, as only git knows its includes.

use std::path::{Path, PathBuf};

use super::site::Site;
use super::survey::Survey;
use crate::config::secrets::{lookalike, looks_secret};
use crate::config::{Env, expand_tilde};
use crate::providers::git;
use crate::state::resolve_links;

/// They need keys, services or files that the jail does not have.
const LEFT_OUT: [&str; 7] = ["credential", "gpg", "http", "include", "includeif", "maintenance", "sendemail"];
const PATH_KEYS: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir"];

#[derive(Default)]
pub struct GitSettings {
    pub text: String,
    /// The files and folders that it names.
    pub paths: Vec<PathBuf>,
}

pub async fn read(site: &Site, env: &Env, survey: &mut Survey) -> GitSettings {
    let moved = env.get("GIT_CONFIG_GLOBAL").map(PathBuf::from);
    let files =
        [site.home.join(".gitconfig"), site.locate(".config/git/config", env)].into_iter().chain(moved);
    let mut settings = GitSettings::default();
    if files.filter_map(|file| survey.resolve(&file, &site.writable)).count() == 0 {
        return settings;
    }
    let arguments = ["config", "--list", "--null", "--show-scope", "--show-origin"];
    let listed = git::ask(env, site.project.as_deref().unwrap_or(Path::new("/")), &arguments).await;
    let fields: Vec<&str> = listed.iter().flat_map(|listed| listed.split('\0')).collect();
    let entries = fields.as_chunks::<3>().0.iter().filter(|[scope, ..]| *scope == "global");
    let origins: Vec<&Path> =
        entries.clone().filter_map(|[_, it, _]| Some(it.strip_prefix("file:")?.as_ref())).collect();
    // In a project of dotfiles, a command could have it include or name any file.
    let is_trusted = origins.iter().all(|origin| {
        survey.resolve(origin, &site.writable).is_some() && !site.is_writable(&resolve_links(origin))
    });
    for [.., entry] in entries {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        if if is_trusted { is_harmless(key, value) } else { ["user.name", "user.email"].contains(&key) } {
            let path = PATH_KEYS.contains(&key).then(|| expand_tilde(value, env).ok()).flatten();
            settings.text +=
                &git::setting(key, path.as_ref().and_then(|path| path.to_str()).unwrap_or(value));
            settings.paths.extend(path);
        }
    }
    settings
}

fn is_harmless(key: &str, value: &str) -> bool {
    let (section, name) =
        (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
    let signs = name.ends_with("gpgsign") || ["signingkey", "forcesignannotated"].contains(&name);
    let is_secret =
        (looks_secret(name) && section != "alias") || [key, value].into_iter().any(lookalike::is_within);
    !LEFT_OUT.contains(&section) && !signs && !is_secret
}

#[cfg(test)]
mod tests {
    #[test]
    fn logins_and_signing_are_left_out() {
        for (key, value, expected) in [
            ("user.name", "Ada Lovelace", true),
            ("alias.co", "checkout", true),
            ("url.git@example.com:.insteadof", "https://example.com/", true),
            ("url.https://ada:hunter22@example.com/.insteadof", "https://example.com/", false),
            ("http.https://example.com.extraheader", "x", false),
            ("credential.helper", "store", false),
            ("github.token", "abcdef", false),
            ("commit.gpgsign", "true", false),
        ] {
            assert_eq!(super::is_harmless(key, value), expected, "{key}");
        }
    }
}
