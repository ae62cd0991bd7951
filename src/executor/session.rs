//! Puts a fresh shell into a session's state.
//!
//! A shell evaluates [`setup`] and then [`RUN`]. It appends a report to a file, which [`super::report`] turns
//! into the next state. The setup and the report both hold secrets: keep them out of argument lists, and
//! remove any file of either when the run ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::editors;
use super::request::ExecRequest;
use super::words::literal;
use crate::config::Env;
use crate::helper::message::{RUN_TAG, Streams};
use crate::helper::os_text::from_bytes;
use crate::provider_api::Command;
use crate::text::{compact_script, ends_name, is_variable_name};

static RESTORE: LazyLock<String> = LazyLock::new(|| compact_script(include_str!("../../assets/session.sh")));

/// Runs the command, saves the state and exits with the command's status. On the first line of a shell's
/// program (`. FILE; RUN`), it gives the shell's messages the command's own line numbers.
pub const RUN: &str = r#"\eval " $__hs_command"; { __hs_status=$?; \set +evx; \eval "$__hs_save"; \exit "$__hs_status"; } 2>/dev/null"#;

/// The builtins through which a list of words can change the shell that runs it.
const STATE_BUILTINS: &str = ". alias builtin cd command declare eval export getopts let mapfile popd pushd \
                              read readarray readonly set shopt source time typeset umask unalias unset";
/// Up to this many variables, bash's own listing is the quicker way.
const FEW_VARIABLES: usize = 500;

/// What keeps the shell from reading `.bashrc` or `.zshenv` as it starts, as bash does under sshd.
pub fn quiet_start(shell: &str) -> Option<&'static str> {
    match shell.rsplit('/').next()? {
        "bash" => Some("--norc"),
        "zsh" => Some("--no-rcs"),
        _ => None,
    }
}

/// Shell text that enters the run's directory and sets its variables, but for those that the shell `has` already.
/// `report` is a shell word for a file in the sandbox, absent or empty, that only its user can read.
pub fn setup(request: &ExecRequest, has: &Env, report: &str) -> String {
    let keeps_state = request.keeps_state && may_change_state(request);
    let mut given = given_variables(request);
    given.retain(|name, value| value.is_none() || has.get(*name).map(String::as_str) != *value);
    let (command, prelude) = (request.command.text(), request.state.restoring_text());
    let first = assignments(&[
        ("keeps_state", if keeps_state { "1" } else { "" }),
        ("cwd", request.directory()),
        ("given", &exporting(given)),
    ]);
    let rest = assignments(&[
        ("many", &if keeps_state { many_names(request, &command) } else { String::new() }),
        ("exports", &exporting(own_exports(request))),
        ("prelude", &prelude),
        // The caller's text has no stray bytes, only characters that may look like them.
        ("command", &from_bytes(command.as_bytes())),
    ]);
    let merging = if request.streams == Streams::Merged { "exec 2>&1\n" } else { "" };
    format!("{merging}__hs_report={report}\n{first}{}", RESTORE.replacen("__hs_rest\n", &rest, 1))
}

fn assignments(values: &[(&str, &str)]) -> String {
    values.iter().map(|(name, value)| format!("__hs_{name}={}\n", literal(value))).collect()
}

fn exporting<'a>(variables: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let named = variables.into_iter().filter(|(name, _)| is_variable_name(name));
    // `command` keeps a read-only name from ending the shell.
    let lines = named.map(|(name, value)| match value {
        Some(value) => format!("\\command export {name}={}\n", literal(value)),
        None => format!("\\command unset {name}\n"),
    });
    lines.collect()
}

/// The names that the session has and that the command seems to assign, if there are many.
fn many_names(request: &ExecRequest, command: &str) -> String {
    let before_sign =
        command.split_inclusive('=').filter_map(|piece| piece.strip_suffix('=')?.rsplit(ends_name).next());
    let known = request.state.exports.keys().chain(request.state.variables.keys()).map(String::as_str);
    let names: BTreeSet<_> = known.chain(before_sign).filter(|name| is_variable_name(name)).collect();
    if names.len() > FEW_VARIABLES { Vec::from_iter(names).join(" ") } else { String::new() }
}

/// What the run sets, or unsets (`None`), over the sandbox's own variables.
pub fn variables(request: &ExecRequest) -> BTreeMap<&str, Option<&str>> {
    given_variables(request).into_iter().chain(own_exports(request)).collect()
}

/// Those that are not the session's.
fn given_variables(request: &ExecRequest) -> BTreeMap<&str, Option<&str>> {
    let [inherited, own] = [&request.inherited, &request.env]
        .map(|env| env.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))));
    let editors = editors::replacements(&request.inherited).filter(|_| !request.is_terminal());
    inherited.chain(editors).chain(own).chain([(RUN_TAG, Some(&*request.id))]).collect()
}

/// The session's exports, less those that the run's own variables hide.
pub fn own_exports(request: &ExecRequest) -> impl Iterator<Item = (&str, Option<&str>)> {
    let shown = request.state.exports.iter().filter(|(name, _)| !request.env.contains_key(*name));
    shown.map(|(name, value)| (name.as_str(), value.as_deref()))
}

/// False for a list of words whose program is no function, alias or state-changing builtin.
pub fn may_change_state(request: &ExecRequest) -> bool {
    let Command::Argv(words) = &request.command else { return true };
    words.first().is_none_or(|program| {
        STATE_BUILTINS.split(' ').any(|builtin| builtin == program) || request.state.prelude.contains(program)
    })
}
