//! Turns what a shell said of itself, before and after a command, into the session's next state.

use std::collections::{BTreeMap, HashSet};

use super::request::{ExecRequest, SessionState};
use super::{session, words};
use crate::failure::{Failure, Result, failure};
use crate::helper::message::RUN_TAG;
use crate::helper::os_text::from_bytes;
use crate::provider_api::Person;
use crate::text::{is_variable_name, quote, visible};

/// Of the variables that are not exported. Each run restores them all.
const MOST_VARIABLE_BYTES: usize = 2 << 20;
/// What shells keep for themselves, and do not export.
const SHELLS_OWN: &str = "BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND BASH_LINENO \
                          BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_XTRACEFD DIRSTACK EPOCHREALTIME \
                          EPOCHSECONDS FUNCNAME GROUPS HISTCMD LINENO OPTARG OPTIND PIPESTATUS RANDOM SECONDS SRANDOM";

/// What a shell printed about itself, by section.
type Description<'a> = BTreeMap<&'a str, &'a [u8]>;

/// The state after the run, if that was wanted, has changed and was saved whole. Fails if nothing ran.
pub fn read(request: &ExecRequest, report: &[u8], person: &dyn Person) -> Result<Option<SessionState>> {
    let (mut before, mut after, mut is_whole) = (Description::new(), Description::new(), false);
    let mut parts = report.split(|&byte| byte == 0).skip(1);
    while let (Some(name), Some(content)) = (parts.next(), parts.next()) {
        match std::str::from_utf8(name).unwrap_or_default() {
            "missing" => return Err(missing_directory(request.directory())),
            "end" => is_whole = true,
            name if before.contains_key(name) => drop(after.insert(name, content)),
            name => drop(before.insert(name, content)),
        }
    }
    if let Some(file) = before.get("starting").filter(|_| !before.contains_key("started")) {
        let file = format!("{:.500}", visible(&from_bytes(file)));
        return Err(failure!(
            "The shell did not get past its start-up file {file}, so nothing ran. Mend that file."
        ));
    }
    let Some(listing) = after.get("variables").filter(|_| request.keeps_state) else { return Ok(None) };
    let mut state = request.state.clone();
    let left_out = match before.get("variables").filter(|_| is_whole) {
        Some(baseline) => apply_variables(&mut state, request, baseline, listing),
        None => vec!["any of this command's".into()],
    };
    if !left_out.is_empty() {
        person.notice(format!(
            "A session keeps {} MiB of variables that are not exported, so it does not keep {:.200}. Use a file.",
            MOST_VARIABLE_BYTES >> 20,
            left_out.join(", ")
        ));
    }
    apply_definitions(&mut state, &request.command.text(), &before, &after);
    Ok((state != request.state).then_some(state))
}

pub fn missing_directory(path: &str) -> Failure {
    let path = visible(path);
    failure!(
        MissingDirectory,
        "The directory {path} does not exist in the sandbox, or cannot be entered, so nothing ran."
    )
}

/// `baseline` was taken before the session's own variables were set. Gives the names that there is no room for.
fn apply_variables(
    state: &mut SessionState,
    request: &ExecRequest,
    baseline: &[u8],
    now: &[u8],
) -> Vec<String> {
    let [baseline, now] = [baseline, now].map(|listing| Vec::from_iter(words::lines(listing)));
    // Most lines are in both, and reading those would be most of the daemon's work for a run.
    let [mut old, new] = [(&baseline, &now), (&now, &baseline)].map(|(lines, others)| {
        let others: HashSet<_> = others.iter().collect();
        let matters = |line: &&[u8]| {
            let name = line
                .split(|byte| *byte == b'=')
                .next()
                .and_then(|start| start.rsplit(|byte| *byte == b' ').next());
            let name = String::from_utf8_lossy(name.unwrap_or_default());
            carries_over(&name) && (!others.contains(line) || request.state.exports.contains_key(&*name))
        };
        Variables::read(lines.iter().copied().filter(matters))
    });
    for (name, value) in session::own_exports(request) {
        match value {
            Some(value) => old.exported.insert(name.into(), value.into()),
            None => old.exported.remove(name),
        };
    }
    let names = old.exported.keys().chain(new.exported.keys());
    for name in names.filter(|name| old.exported.get(*name) != new.exported.get(*name)) {
        state.exports.insert(name.clone(), new.exported.get(name).cloned());
    }

    let is_gone = |name: &&String| !new.plain.contains_key(*name) && !new.exported.contains_key(*name);
    let unset = old.plain.keys().filter(is_gone).map(|name| (name.clone(), format!("unset {name}\n")));
    let set = new.plain.iter().filter(|(name, line)| old.plain.get(*name) != Some(line));
    let mut changed: Vec<_> = set.map(|(name, line)| (name.clone(), line.clone())).chain(unset).collect();
    changed.sort_by_key(|(_, line)| line.len());
    let mut bytes = 0;
    let fitting = changed.iter().take_while(|(_, line)| {
        bytes += line.len();
        bytes <= MOST_VARIABLE_BYTES
    });
    let left_out = changed.split_off(fitting.count());
    state.variables = changed.into_iter().collect();
    left_out.into_iter().map(|(name, _)| name).collect()
}

fn apply_definitions(state: &mut SessionState, command: &str, before: &Description, after: &Description) {
    let changed = |name: &str| Some((*before.get(name)?, *after.get(name)?)).filter(|(old, new)| old != new);
    if let Some((_, [path @ .., b'\n'])) = changed("cwd")
        && path.starts_with(b"/")
    {
        state.cwd = from_bytes(path);
    }

    if let Some((_, stack)) = changed("directories") {
        let stack = from_bytes(stack);
        let pushes =
            stack.lines().skip(1).map(|folder| format!("pushd -n -- {} >/dev/null\n", quote(folder)));
        let pushes: String = Vec::from_iter(pushes).into_iter().rev().collect();
        state.variables.extend((!pushes.is_empty()).then(|| ("DIRSTACK".into(), pushes)));
    }

    // Options come first, as a function may need `extglob`; aliases last, as functions are listed expanded.
    let previous = std::mem::take(&mut state.prelude);
    let typed_before = state.typed_prelude.take().unwrap_or(previous);
    if let Some((old, new)) = changed("options") {
        let [old, new] = [old, new].map(from_bytes);
        for (flag, listed, other) in [("-s", &new, &old), ("-u", &old, &new)] {
            let lines = listed.lines().filter(|line| !other.lines().any(|known| known == *line));
            for option in lines.filter_map(|line| line.split_whitespace().next()) {
                state.prelude += &format!("shopt {flag} {option}\n");
            }
        }
    }
    if let Some((_, mask)) = changed("umask") {
        state.prelude += &format!("umask {}", from_bytes(mask));
    }
    let functions = changed("functions").map(|(_, functions)| from_bytes(functions)).unwrap_or_default();
    let mut aliases = String::new();
    for line in changed("aliases").iter().flat_map(|(_, aliases)| words::lines(aliases)).map(words::of) {
        if let Some((name, value)) = line.iter().find_map(|word| word.split_once('=')) {
            aliases += &format!("alias {}={}\n", quote(name), quote(value));
        }
    }
    let typed = typed_functions(&functions, &typed_before, command);
    state.typed_prelude =
        (typed.len() < functions.len()).then(|| format!("{}{typed}{aliases}", state.prelude));
    state.prelude += &(functions + &aliases);
}

/// The function whose listing starts with this line.
fn name_in(line: &str) -> Option<&str> {
    let name = line.trim_end_matches(['\n', '{', ' ']).strip_suffix(" ()")?;
    Some(name.trim_start_matches("function ")).filter(|name| !name.contains(char::is_whitespace))
}

pub fn function_names(prelude: &str) -> HashSet<&str> {
    prelude.lines().filter_map(name_in).collect()
}

pub fn is_shell_separator(character: char) -> bool {
    character.is_whitespace() || ";&|(){}`'\"".contains(character)
}

/// Those of the listed functions that `command` spells out, or that an earlier command did.
fn typed_functions(listing: &str, typed_before: &str, command: &str) -> String {
    if listing.is_empty() {
        return String::new();
    }
    let before_brackets = command
        .split_inclusive('(')
        .filter_map(|it| it.strip_suffix('(')?.trim_end().rsplit(is_shell_separator).next());
    let after_keyword =
        command.split("function ").skip(1).filter_map(|it| it.trim_start().split(is_shell_separator).next());
    let names: HashSet<_> =
        function_names(typed_before).into_iter().chain(before_brackets).chain(after_keyword).collect();
    let mut is_typed = true;
    let lines = listing.split_inclusive('\n').filter(|line| {
        is_typed = name_in(line).map_or(is_typed, |name| names.contains(name));
        is_typed
    });
    lines.collect()
}

#[derive(Default)]
struct Variables {
    /// With their values.
    exported: BTreeMap<String, String>,
    /// With the shell's own line for each, which keeps an array an array.
    plain: BTreeMap<String, String>,
}

impl Variables {
    /// Reads `declare -p`, `typeset -p`, or `export -p` followed by `set`.
    fn read<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut variables = Self::default();
        for line in lines {
            let words = words::of(line);
            let is_before_name = |word: &&String| {
                word.starts_with('-') || ["declare", "export", "typeset"].contains(&word.as_str())
            };
            let (leading, rest) = words.split_at(words.iter().take_while(is_before_name).count());
            let Some(word) = rest.first() else { continue };
            let (name, value) =
                word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let flags: String =
                leading.iter().filter(|word| word.starts_with('-')).flat_map(|word| word.chars()).collect();
            let is_exported = words[0] == "export" || flags.contains('x');
            let attributes = flags.replace(['-', 'x'], "");
            match value {
                // No process inherits an array.
                Some(value) if is_exported && !flags.contains(['a', 'A']) => {
                    variables.exported.insert(name.into(), value.into());
                    variables.plain.extend(
                        (!attributes.is_empty())
                            .then(|| (name.into(), format!("declare -{attributes} {name}\n"))),
                    );
                }
                _ if variables.exported.contains_key(name) || is_the_shells(name) => {}
                None if attributes.is_empty() => {}
                _ => drop(variables.plain.insert(name.into(), from_bytes(line) + "\n")),
            }
        }
        variables
    }
}

/// Leaves out what each shell exports for itself, and our own variables.
fn carries_over(name: &str) -> bool {
    is_variable_name(name)
        && !["_", "PWD", "SHLVL", "SHELLOPTS", "BASHOPTS", RUN_TAG].contains(&name)
        && !name.starts_with("__hs_")
}

fn is_the_shells(name: &str) -> bool {
    SHELLS_OWN.split(' ').any(|own| own == name)
}
