//! The person's git config, without logins and signing.

use std::path::{Path, PathBuf};

use super::git_config;
use super::settings::Copier;
use super::survey::Survey;
use crate::config::secrets::{lookalike, looks_secret};
use crate::config::{Env, expand_tilde};
use crate::providers::git::setting;
use crate::state::resolve_links;

/// They need keys or services that the jail does not have.
const LEFT_OUT: [&str; 5] = ["credential", "gpg", "http", "maintenance", "sendemail"];
const PATH_KEYS: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir"];
/// Includes may form a loop.
const MOST_FILES: usize = 100;

pub struct GitSettings<'a> {
    copier: &'a Copier<'a>,
    env: &'a Env,
    survey: &'a mut Survey,
    files_read: usize,
    paths: Vec<PathBuf>,
}

/// Writes it in the jail's home, with `more` at its end. Gives the files and folders that it names.
pub fn copy(copier: &Copier<'_>, env: &Env, survey: &mut Survey, more: Option<String>) -> Vec<PathBuf> {
    let usual = [copier.site.locate(".config/git/config", env), copier.site.home.join(".gitconfig")];
    let files = env.get("GIT_CONFIG_GLOBAL").map_or(usual.into(), |moved| vec![PathBuf::from(moved)]);
    let mut settings = GitSettings { copier, env, survey, files_read: 0, paths: Vec::new() };
    let text: String = files.iter().map(|file| settings.filtered(file)).chain(more).collect();
    copier.put(settings.survey, ".gitconfig".as_ref(), (!text.is_empty()).then_some(text.as_bytes()));
    settings.paths
}

impl GitSettings<'_> {
    fn filtered(&mut self, file: &Path) -> String {
        self.files_read += 1;
        let source = self.copier.source(self.survey, file).filter(|_| self.files_read <= MOST_FILES);
        let Some((real, bytes)) = source else { return String::new() };
        let (folder, mut text) = (file.parent().unwrap_or(file), String::new());
        for (key, value) in git_config::entries(&String::from_utf8_lossy(&bytes)) {
            let condition = key.strip_prefix("includeif.").and_then(|rest| rest.strip_suffix(".path"));
            let path = || expand_tilde(&value, self.env).unwrap_or_default();
            match condition {
                // In a project of dotfiles, a command could have it include or name any file.
                _ if self.copier.site.is_writable(&real) && !["user.name", "user.email"].contains(&&*key) => {
                }
                _ if key == "include.path" => text += &self.filtered(&folder.join(path())),
                Some(condition) => text += &self.include_if(condition, folder, &folder.join(path())),
                _ if PATH_KEYS.contains(&&*key) => {
                    text += &setting(&key, &path().to_string_lossy());
                    self.paths.push(path());
                }
                _ if is_harmless(&key, &value) => text += &setting(&key, &value),
                _ => {}
            }
        }
        text
    }

    /// Git decides inside, as a command may make or enter any repository. `folder` is that of the including file.
    fn include_if(&mut self, condition: &str, folder: &Path, file: &Path) -> String {
        let name = format!(".config/git/included-{}", self.files_read);
        let text = self.filtered(file);
        self.copier.put(self.survey, name.as_ref(), Some(text.as_bytes()));
        let from = |start: &str, base: &Path| {
            let (kind, pattern) = condition.split_once(':').filter(|(kind, _)| kind.starts_with("gitdir"))?;
            Some(format!("{kind}:{}/{}", base.display(), pattern.strip_prefix(start)?))
        };
        let whole = from("~/", &self.copier.site.home).or_else(|| from("./", &resolve_links(folder)));
        setting(&format!("includeif.{}.path", whole.as_deref().unwrap_or(condition)), &format!("~/{name}"))
    }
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
