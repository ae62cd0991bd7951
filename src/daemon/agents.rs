//! Tells that an agent, and not a person, is behind a caller. A model answers prompts as a matter of course.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::config::Env;
use crate::helper::processes::{Process, SANDBOX_TAG, ancestors};

/// What agents set for the commands that they run, and we for runs through sshd or Slurm, which may be this very
/// machine's. None is a setting that a person would export.
const MARKERS: [&str; 16] = [
    "AI_AGENT",
    "AUGMENT_AGENT",
    "CLAUDECODE",
    "CLINE_ACTIVE",
    "CODEX_CI",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_THREAD_ID",
    "COPILOT_CLI",
    "CURSOR_AGENT",
    "GEMINI_CLI",
    "GOOSE_TERMINAL",
    SANDBOX_TAG,
    "HERMES_SESSION_ID",
    "OPENCODE",
    "QWEN_CODE",
];
/// Hermes is not among them, as it also opens our wizard for a person.
const PROGRAMS: [&str; 8] =
    ["aider", "claude", "codex", "copilot", "cursor-agent", "gemini", "goose", "opencode"];
const INTERPRETERS: [&str; 3] = ["bun", "node", "python"];

/// The sign in the caller's own variables, as a clause.
pub fn marked(env: &Env) -> Option<String> {
    marker(|name| env.get(name).map(String::as_bytes)).map(|name| format!("{name} is set"))
}

/// The sign in a process above the caller, which `env -i` does not remove. Only Linux shows these.
pub fn above(peer: Option<i32>) -> Option<String> {
    let home = std::env::var_os("HOME").unwrap_or_default();
    ancestors(peer?).find_map(|Process { id, .. }| {
        let read = |file| std::fs::read(format!("/proc/{id}/{file}")).ok();
        sign(&read("environ")?, &read("cmdline")?, home.as_bytes()).map(|sign| format!("process {id} {sign}"))
    })
}

/// An agent with another home has another daemon: it may be running tests that play a person's part.
fn sign(variables: &[u8], arguments: &[u8], home: &[u8]) -> Option<String> {
    let value = |name: &str| {
        variables.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    value("HOME").filter(|theirs| *theirs == home)?;
    let words = arguments.split(|byte| *byte == 0).filter(|word| !word.starts_with(b"-"));
    let mut names = words.map(|word| Path::new(OsStr::from_bytes(word)).file_name().and_then(OsStr::to_str));
    let is_interpreter = |name: &str| INTERPRETERS.iter().any(|interpreter| name.starts_with(interpreter));
    let program =
        names.next().flatten().and_then(|it| if is_interpreter(it) { names.next()? } else { Some(it) });
    match program.filter(|program| PROGRAMS.contains(program)) {
        Some(program) => Some(format!("is {program}")),
        None => marker(value).map(|name| format!("has {name} set")),
    }
}

fn marker<'a>(value: impl Fn(&str) -> Option<&'a [u8]>) -> Option<&'static str> {
    MARKERS.into_iter().find(|name| value(name).is_some_and(|value| !matches!(value, b"" | b"0" | b"false")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn knows_an_agent_by_its_program_or_its_marker() {
        for (variables, arguments, expected) in [
            ("HOME=/h", "/opt/bin/codex\0exec", Some("is codex")),
            ("HOME=/h", "node\0--no-warnings\0/usr/bin/gemini", Some("is gemini")),
            ("HOME=/h", "python3.12\0/h/.local/bin/aider", Some("is aider")),
            ("CLAUDECODE=1\0HOME=/h", "-bash", Some("has CLAUDECODE set")),
            ("CLAUDECODE=\0CODEX_HOME=/h/.codex\0HOME=/h", "-bash", None),
            ("HOME=/h", "screen\0-S\0claude", None),
            ("CLAUDECODE=1\0HOME=/elsewhere", "claude", None),
        ] {
            let sign = super::sign(variables.as_bytes(), arguments.as_bytes(), b"/h");
            assert_eq!(sign.as_deref(), expected, "{arguments:?}");
        }
    }
}
