//! What of a project stays on this machine.

use std::path::Path;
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

/// `user_ignore_file` has what git ignores in every repository. It blocks.
pub fn of(project: &Path, user_ignore_file: Option<&Path>) -> Patterns {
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
    let everywhere = user_ignore_file.map(text_of).unwrap_or_default();
    Patterns { keys, private, included: String::new(), everywhere, outer }
}

/// Git's config goes in without the logins in it, and after `identity`, so that a commit there is the person's.
pub fn config_editor(identity: String) -> ConfigEditor {
    const LOGINS: &str = r"(?im-u)(https?://)[^/\s]*@|^[ \t]*[\w-]*(extraheader|helper|pass|password|token|secret)[ \t]*=(.*\\\r?\n)*.*$";
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(LOGINS).ok());
    Box::new(move |config| {
        let config = config.strip_prefix("\u{feff}".as_bytes()).unwrap_or(config);
        let rest = PATTERN.as_ref().map(|pattern| pattern.replace_all(config, b"$1")).unwrap_or_default();
        [identity.as_bytes(), &rest].concat()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_config_goes_in_without_its_logins() {
        let config = "[remote \"a\"]\n\turl = https://me:p@ss@example.com/a\n\tpushurl = git@example.com:a\n\
            [http]\n\textraHeader = Authorization: \\\n basic c2VjcmV0\n[github]\n\toauth-token = x\n[core]\n\tbare = false\n";
        let edited = super::config_editor("[user]\n".into())(config.as_bytes());
        assert_eq!(
            String::from_utf8(edited).unwrap(),
            "[user]\n[remote \"a\"]\n\turl = https://example.com/a\n\tpushurl = git@example.com:a\n[http]\n\n[github]\n\n\
             [core]\n\tbare = false\n"
        );
    }
}
