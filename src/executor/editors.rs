//! Makes a program that wants an editor fail at once in a run with no terminal, where vim would wait for ever.

use std::sync::LazyLock;

use crate::config::Env;

/// No such program exists, so whatever tries to start it says why it failed.
const NO_EDITOR: &str = "no-editor-as-this-run-has-no-terminal";
const NEED_A_TERMINAL: &str =
    "editor|emacs|hx|joe|kak|mcedit|micro|nano|nvim|pico|sensible-editor|vi|vim|vim.*";

/// Git's config may name the editor too. This asks git which it would use, so that `-c core.editor=true` still works.
static GIT_EDITOR: LazyLock<String> = LazyLock::new(|| {
    format!(
        r#"e=$(unset GIT_EDITOR; git var GIT_EDITOR); p=${{e%% *}}; case ${{p##*/}} in ''|{NEED_A_TERMINAL}) e={NO_EDITOR};; esac; sh -c "$e \"\$@\"" sh"#
    )
});

/// Whether the variable would send a program to a terminal that the run does not have.
pub fn needs_terminal(name: &str, value: &str) -> bool {
    let program = || value.split(' ').next().and_then(|path| path.rsplit('/').next()?.split('.').next());
    // GnuPG would ask for its passphrase there, and wait.
    name == "GPG_TTY"
        || ((name == "VISUAL" || name.ends_with("EDITOR"))
            && NEED_A_TERMINAL.split('|').any(|editor| Some(editor) == program()))
}

/// What to set or unset over the sandbox's variables and `inherited`. An editor that needs no terminal stays.
pub fn replacements(inherited: &Env) -> impl Iterator<Item = (&str, Option<&str>)> {
    let unset = inherited.iter().filter(|(name, value)| needs_terminal(name, value));
    let usual = [("EDITOR", Some(NO_EDITOR)), ("GIT_EDITOR", Some(GIT_EDITOR.as_str())), ("VISUAL", None)];
    let is_replaced = |name: &str| inherited.get(name).is_none_or(|value| needs_terminal(name, value));
    unset
        .map(|(name, _)| (name.as_str(), None))
        .chain(usual.into_iter().filter(move |(name, _)| is_replaced(name)))
}
