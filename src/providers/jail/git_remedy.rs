//! The changes of git's config that a person may be offered, to make outside the jail.

use std::sync::LazyLock;

use regex::Regex;

/// The command that makes the change of config at which git has failed, if it runs nothing and only names a remote.
pub fn harmless_change(output: &str) -> Option<Vec<String>> {
    static CHANGES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let (name, url) = (
            r"([A-Za-z0-9_][A-Za-z0-9_./-]{0,99})",
            r"((?:https://|ssh://[a-z]|git@)[A-Za-z0-9_.:@/~+-]{1,300})",
        );
        let changes = [
            (format!(r"could not set 'remote\.{name}\.url' to '{url}'"), "remote add $1 $2"),
            // Git says so although it has failed to.
            (format!("branch '{name}' set up to track '{name}'"), "branch --set-upstream-to=$2 $1"),
            (
                format!("ranch '{name}' set up to track remote branch '{name}' from '{name}'"),
                "branch --set-upstream-to=$3/$2 $1",
            ),
            (format!(r"git branch --set-upstream-to={name}\s"), "branch --set-upstream-to=$1"),
            (format!("Failed to register (?:url for )?submodule (?:path )?'{name}'"), "submodule init -- $1"),
        ];
        changes.into_iter().filter_map(|(pattern, words)| Some((Regex::new(&pattern).ok()?, words))).collect()
    });
    let (found, words) =
        CHANGES.iter().find_map(|(pattern, words)| Some((pattern.captures(output)?, words)))?;
    let mut command = String::from("git ");
    found.expand(words, &mut command);
    Some(command.split(' ').map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_remote_or_upstream_is_offered() {
        let offered = |output: &str| harmless_change(output).map(|argv| argv.join(" "));
        let remote = |url: &str| offered(&format!("fatal: could not set 'remote.origin.url' to '{url}'"));
        assert_eq!(
            remote("git@example.com:a/b.git").unwrap(),
            "git remote add origin git@example.com:a/b.git"
        );
        for url in ["ext::sh -c x", "--upload-pack=x", "/tmp/evil", "ssh://-oProxyCommand=x", "https://a b"] {
            assert_eq!(remote(url), None, "{url}");
        }
        assert_eq!(
            offered("hint:   git branch --set-upstream-to=origin/main\n").unwrap(),
            "git branch --set-upstream-to=origin/main"
        );
        assert_eq!(offered("error: could not set 'core.pager' to 'x'"), None);
    }
}
