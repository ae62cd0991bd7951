//! Writing, listing and reading artifacts, and their earlier revisions.

use jiff::Timestamp;
use serde::Serialize;

use super::program::Language;
use super::{CodeTools, credentials};
use crate::config::secrets::Mask;
use crate::failure::{Failure, Result, bail, failure};
use crate::protocol::OutsideCall;
use crate::text::visible;

/// The folder's name holds the format's version.
const HISTORY: &str = ".history/v1";
pub(super) const LARGEST_ARTIFACT: usize = 1 << 20;

#[derive(Serialize)]
pub struct Written {
    pub path: String,
    /// False for a preview, and when nothing differs.
    pub written: bool,
    pub diff: String,
    /// The revision under which the old content can be got back.
    pub replaced: Option<String>,
}

/// `path` as it is stored. It may start with `Code/`, as the contract's examples do.
pub(super) fn checked(path: &str) -> Result<&str> {
    let inside = path.strip_prefix("Code/").unwrap_or(path).trim_start_matches("./").trim_end_matches('/');
    let is_plain = |part: &str| {
        !part.is_empty() && !part.starts_with('.') && !part.contains('\\') && visible(part) == part
    };
    if inside.len() > 400 || !inside.split('/').all(is_plain) {
        bail!(
            "`{}` is not a path inside the Code folder. Give a relative one such as tools/calc.py, with no part \
             that starts with a dot.",
            visible(path)
        );
    }
    Ok(inside)
}

impl CodeTools<'_> {
    /// Without `confirm` it only says what would change.
    pub async fn write(
        &self,
        path: &str,
        content: &str,
        language: Option<&str>,
        confirm: bool,
    ) -> Result<Written> {
        let path = checked(path)?;
        if let (Some(named), Some(implied)) =
            (language.map(Language::named).transpose()?, Language::of_path(path))
            && named != implied
        {
            bail!("{path} is named as {}, not {}. Correct one of them.", implied.name(), named.name());
        }
        if content.len() > LARGEST_ARTIFACT || content.trim().is_empty() {
            bail!("{path} would be empty or over 1 MiB. Nothing was written.");
        }
        self.refuse_credentials(path, content)?;
        // A file written without us may hold a credential, which must not be copied.
        let old = self.store.read(path).await?.map(|old| credentials::redacted(&old, &self.mask()));
        let before = old.as_deref().unwrap_or_default();
        let diff =
            similar::TextDiff::from_lines(before, content).unified_diff().header(path, path).to_string();
        let mut written = Written { path: path.into(), written: false, diff, replaced: None };
        if !confirm || old.as_deref() == Some(content) {
            return Ok(written);
        }
        let writing = async {
            if let Some(old) = &old {
                let revision = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string();
                self.store.write(&format!("{HISTORY}/{path}/{revision}"), old).await?;
                written.replaced = Some(revision);
            }
            self.store.write(path, content).await?;
            Ok(((), 0, written.diff.clone()))
        };
        let call =
            OutsideCall { service: "code".into(), summary: format!("code write {path}"), asks_because: None };
        self.logged(call, writing)
            .await?
            .map_err(|refused| Failure::new(refused.message.unwrap_or_default()))?;
        Ok(Written { written: true, ..written })
    }

    pub async fn list(&self) -> Result<Vec<String>> {
        self.store.list("").await
    }

    /// Oldest first.
    pub async fn revisions(&self, path: &str) -> Result<Vec<String>> {
        self.store.list(&format!("{HISTORY}/{}", checked(path)?)).await
    }

    /// An agent is not shown the credentials of a file written without us.
    pub async fn read(&self, path: &str, revision: Option<&str>) -> Result<String> {
        let content = self.read_whole(path, revision).await?;
        Ok(if self.client.caller.is_agent { credentials::redacted(&content, &self.mask()) } else { content })
    }

    async fn read_whole(&self, path: &str, revision: Option<&str>) -> Result<String> {
        let path = checked(path)?;
        let Some(revision) = revision else { return self.read_checked(path).await };
        let stored = self.store.read(&format!("{HISTORY}/{path}/{}", checked(revision)?)).await?;
        stored.ok_or_else(|| {
            failure!("{path} has no revision {revision}. See `hermes-sandbox code history {path}`.")
        })
    }

    /// Skips `checked`, which would strip a second `Code/`.
    pub(super) async fn read_checked(&self, path: &str) -> Result<String> {
        let missing = || failure!("There is no {path}. See `hermes-sandbox code list`.");
        self.store.read(path).await?.ok_or_else(missing)
    }

    /// Names the line, and never the value.
    pub(super) fn refuse_credentials(&self, name: &str, text: &str) -> Result<()> {
        let Some((line, what)) = credentials::find(text, &self.mask()) else { return Ok(()) };
        Err(failure!(
            "{name}, line {line}: this holds {what}, so it was refused. Code reaches a service through a Make API \
             shell, with `make_api_shell.call_api_shell`, and never holds a credential."
        ))
    }

    pub(super) fn mask(&self) -> Mask {
        Mask::new(&self.config, &self.client.caller.env, &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_inside_the_folder() {
        assert_eq!(
            ["tools/a.py", "Code/tools/a.py", "./工具/"].map(|path| checked(path).unwrap()),
            ["tools/a.py", "tools/a.py", "工具"]
        );
        for path in ["", "/etc/a", "../a", "a/../../b", "a//b", ".history/a", "a\\b", "a\nb", "Code//a"] {
            assert!(checked(path).is_err(), "{path}");
        }
    }
}
