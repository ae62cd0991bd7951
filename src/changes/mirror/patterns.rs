//! What of a project stays on this machine.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::changes::privacy;
use crate::helper::files::read_start;
use crate::helper::message::Patterns;
use crate::helper::mirror::content::ConfigEditor;

const LARGEST_RULES: u64 = 1 << 20;

fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&read_start(file, LARGEST_RULES).unwrap_or_default()).into_owned()
}

/// `ignore_files` have what git ignores in the whole project, weakest first. It blocks.
pub fn of(project: &Path, ignore_files: &[PathBuf]) -> Patterns {
    let top = project.ancestors().position(crate::state::is_repository).unwrap_or(0);
    let mut outer = Vec::new();
    for folder in project.ancestors().take(top + 1).skip(1) {
        let way = project.strip_prefix(folder).unwrap_or(project).to_string_lossy();
        let files =
            [".gitignore", ".git/info/exclude"].map(|name| (way.to_string(), text_of(&folder.join(name))));
        outer.extend(files);
    }
    outer.reverse();
    let (keys, private) = privacy::as_patterns();
    let everywhere =
        String::from_iter(ignore_files.iter().map(|file| text_of(file).replace('\u{feff}', "") + "\n"));
    Patterns { keys, private, everywhere, outer, ..Patterns::default() }
}

/// Git's config and logs go in without the logins in them. The config follows `identity`, so that a commit there is
/// the person's, and signs nothing, as the key stays here.
pub fn config_editor(identity: String) -> ConfigEditor {
    const IN_A_URL: &str = r"(?i-u)(https?://)[^/\s]*@";
    const SETTING: &str = r"(?im-u)(^|\])[ \t]*[\w-]*(auth|cookie|header|helper|key|pass|proxy|secret|sign|token)[\w-]*[ \t]*=(.*\\\r?\n)*.*$";
    static PATTERNS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| [IN_A_URL, SETTING].into_iter().flat_map(Regex::new).collect());
    Box::new(move |text, is_config| {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).to_vec();
        let patterns = PATTERNS.iter().take(1 + usize::from(is_config));
        let text = patterns.fold(text, |text, pattern| pattern.replace_all(&text, b"$1").into());
        if is_config { [identity.as_bytes(), &text].concat() } else { text }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_config_goes_in_without_its_logins() {
        let config = "[remote \"a\"]\n\turl = https://me:p@ss@example.com/a\n\tpushurl = git@example.com:a\n\
            [http]\n\textraHeader = Authorization: \\\n basic c2VjcmV0\n[github]\n\toauth-token = x\n[ai] apiKey = x\n[core]\n\tbare = false\n";
        let edited = super::config_editor("[user]\n".into())(config.as_bytes(), true);
        assert_eq!(
            String::from_utf8(edited).unwrap(),
            "[user]\n[remote \"a\"]\n\turl = https://example.com/a\n\tpushurl = git@example.com:a\n[http]\n\n[github]\n\n[ai]\n\
             [core]\n\tbare = false\n"
        );
    }
}
