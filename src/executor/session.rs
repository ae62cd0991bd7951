//! Carries a session from one fresh shell to the next.
//!
//! A shell evaluates [`setup`] and then [`RUN`]. It appends a report to a file, which [`read_report`] turns
//! into the next state. The setup and the report both hold secrets: keep them out of argument lists, and
//! remove any file of either when the run ends.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::request::{ExecRequest, SessionState};
use super::words;
use crate::failure::{Failure, Result, failure};
use crate::helper::message::{RUN_TAG, Streams};
use crate::provider_api::Command;
use crate::text::{compact_script, is_variable_name, quote, visible};

static RESTORE: LazyLock<String> = LazyLock::new(|| compact_script(include_str!("../../assets/session.sh")));

/// Runs the command, saves the state and exits with the command's status. On the first line of a shell's
/// program (`. FILE; RUN`), it gives the shell's messages the command's own line numbers.
pub const RUN: &str = r#"\eval " $__hs_command"; { __hs_status=$?; \set +evx; \eval "$__hs_save"; \exit "$__hs_status"; } 2>/dev/null"#;

/// The builtins through which a list of words can change the shell that runs it.
const STATE_BUILTINS: &str = ". alias builtin cd command declare eval export getopts let mapfile popd pushd \
                              read readarray readonly set shopt source time typeset umask unalias unset";

/// Shell text that enters the run's directory and sets its variables. `report` is a shell word for a file in the
/// sandbox, absent or empty, that only its user can read.
pub fn setup(request: &ExecRequest, report: &str) -> String {
    let variables: String = variables(request)
        .into_iter()
        .filter(|(name, _)| is_variable_name(name))
        // `command` keeps a read-only name from ending the shell.
        .map(|(name, value)| match value {
            Some(value) => format!("command export {name}={}\n", quote(value)),
            None => format!("command unset {name}\n"),
        })
        .collect();
    let values = [
        ("keeps_state", if request.keeps_state && may_change_state(request) { "1" } else { "" }),
        ("cwd", request.directory()),
        ("variables", &variables),
        ("prelude", &request.state.prelude),
        ("command", &request.command.text()),
    ];
    let values: String =
        values.iter().map(|(name, value)| format!("__hs_{name}={}\n", quote(value))).collect();
    let merging = if request.streams == Streams::Merged { "exec 2>&1\n" } else { "" };
    format!("{merging}__hs_report={report}\n{values}{}", *RESTORE)
}

/// What the run sets, or unsets (`None`), over the sandbox's own variables.
pub fn variables(request: &ExecRequest) -> BTreeMap<&str, Option<&str>> {
    let inherited = request.inherited.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    let exports = request.state.exports.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
    let own = request.env.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    inherited.chain(exports).chain(own).chain([(RUN_TAG, Some(&*request.id))]).collect()
}

/// False for a list of words whose program is no function, alias or state-changing builtin.
pub fn may_change_state(request: &ExecRequest) -> bool {
    let Command::Argv(words) = &request.command else { return true };
    words.first().is_none_or(|program| {
        STATE_BUILTINS.split(' ').any(|builtin| builtin == program) || request.state.prelude.contains(program)
    })
}

/// The state after the run, if that was wanted, has changed and was saved whole.
/// Fails if the run's directory was missing, in which case nothing ran.
pub fn read_report(request: &ExecRequest, report: &[u8]) -> Result<Option<SessionState>> {
    let mut state = request.state.clone();
    let (mut before, mut after) = (Description::new(), Description::new());
    let mut parts = report.split(|&byte| byte == 0).skip(1);
    while let (Some(name), Some(content)) = (parts.next(), parts.next()) {
        match std::str::from_utf8(name).unwrap_or_default() {
            "missing" => return Err(missing_directory(request.directory())),
            "end" => apply_changes(&mut state, &before, &after),
            name if before.contains_key(name) => drop(after.insert(name, content)),
            name => drop(before.insert(name, content)),
        }
    }
    Ok((request.keeps_state && state != request.state).then_some(state))
}

pub fn missing_directory(path: &str) -> Failure {
    let path = visible(path);
    failure!(
        MissingDirectory,
        "The directory {path} does not exist in the sandbox, or cannot be entered, so nothing ran."
    )
}

/// What a shell printed about itself, by section.
type Description<'a> = BTreeMap<&'a str, &'a [u8]>;

/// `before` was taken with the variables set and the prelude not yet run.
fn apply_changes(state: &mut SessionState, before: &Description, after: &Description) {
    let changed = |name: &str| Some((*before.get(name)?, *after.get(name)?)).filter(|(old, new)| old != new);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();

    if let Some((_, [path @ .., b'\n'])) = changed("cwd")
        && path.starts_with(b"/")
    {
        state.cwd = text(path);
    }
    if let Some((old, new)) = changed("exports") {
        let (old, new) = (definitions(old), definitions(new));
        let names = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
        for name in names.filter(|name| carries_over(name)) {
            state.exports.insert(name.clone(), new.get(name).cloned());
        }
    }

    // Options come first, as a function may need `extglob`; aliases last, as functions are listed expanded.
    state.prelude.clear();
    if let Some((old, new)) = changed("options") {
        let [old, new] = [text(old), text(new)];
        for (flag, listed, other) in [("-s", &new, &old), ("-u", &old, &new)] {
            let lines = listed.lines().filter(|line| !other.lines().any(|known| known == *line));
            for option in lines.filter_map(|line| line.split_whitespace().next()) {
                state.prelude += &format!("shopt {flag} {option}\n");
            }
        }
    }
    if let Some((_, mask)) = changed("umask") {
        state.prelude += &format!("umask {}", text(mask));
    }
    if let Some((_, functions)) = changed("functions") {
        state.prelude += &text(functions);
    }
    if let Some((_, aliases)) = changed("aliases") {
        for (name, value) in definitions(aliases) {
            state.prelude += &format!("alias {}={}\n", quote(&name), quote(&value));
        }
    }
}

/// Leaves out what each shell sets for itself, and our own variables.
fn carries_over(name: &str) -> bool {
    is_variable_name(name)
        && !["_", "PWD", "SHLVL", "SHELLOPTS", "BASHOPTS", RUN_TAG].contains(&name)
        && !name.starts_with("__hs_")
}

/// The `name=value` pairs that `export -p` or `alias` listed. Arrays are left out: no process inherits one.
fn definitions(listing: &[u8]) -> BTreeMap<String, String> {
    let is_array_flag = |word: &String| word.starts_with('-') && word.contains(['a', 'A']);
    words::lines(listing)
        .iter()
        .filter_map(|line| {
            line.iter().take_while(|word| !is_array_flag(word)).find_map(|word| word.split_once('='))
        })
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}
