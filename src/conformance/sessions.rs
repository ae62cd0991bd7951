//! Cases about what carries over from one run to the next, and what must not.

use super::trial::{Running, Trial, ensure, same, until};
use crate::failure::Result;
use crate::helper::message::Selection;
use crate::protocol::{Followup, Operation, Status, Target};
use crate::text::quote;

const SHOW_STATE: &str = r#"pwd -P; printf %s "${TRIAL_KEPT-unset}""#;

/// Shell text that enters a new folder in the scratch folder and exports `value`.
fn change_state(trial: &Trial, folder: &str, value: &str) -> String {
    let path = format!("{}/{folder}", trial.folder);
    format!("mkdir {0}; cd {0}; export TRIAL_KEPT={1}", quote(&path), quote(value))
}

async fn expect_state(trial: &Trial, folder: &str, value: &str) -> Result<()> {
    trial.session_script(SHOW_STATE).await?.printed(format!("{}/{folder}\n{value}", trial.folder))
}

pub async fn keeps_state(trial: &Trial) -> Result<()> {
    let (folder, value) = ("it's $a 中", "two\nlines, 'quoted' \"$twice\" \\");
    trial.session_script(&change_state(trial, folder, value)).await?.printed("")?;
    expect_state(trial, folder, value).await
}

pub async fn survives_early_ends(trial: &Trial) -> Result<()> {
    for (name, ending, code) in [("exit", "exit 3", 3), ("errexit", "set -e; false; echo on", 1)] {
        let script = format!("{}; {ending}", change_state(trial, name, name));
        trial.session_script(&script).await?.exited(code)?;
        expect_state(trial, name, name).await?;
    }
    trial.session_script("false; echo on").await?.printed("on\n")
}

pub async fn unset(trial: &Trial) -> Result<()> {
    trial.session_script(&change_state(trial, "unset", "set")).await?.printed("")?;
    trial.session_script("unset TRIAL_KEPT").await?.printed("")?;
    expect_state(trial, "unset", "unset").await
}

pub async fn deleted_directory(trial: &Trial) -> Result<()> {
    trial.session_script(&change_state(trial, "deleted", "kept")).await?.printed("")?;
    trial.script("rmdir deleted").await?.printed("")?;
    same("stdout", &trial.session_script("echo ran").await?.ended(Status::Error, 125)?.stdout, b"")?;
    trial.session_script(SHOW_STATE).await?.printed(format!("{}\nkept", trial.folder))
}

pub async fn no_session(trial: &Trial) -> Result<()> {
    let target = Target { session: None, ..trial.session.clone() };
    let script = format!("{SHOW_STATE}; cd /dev; export TRIAL_KEPT=set");
    let first = trial.run(trial.request(&target, &script)).await?.text()?;
    ensure(first.ends_with("\nunset"), "A run without a session saw a session's exports.")?;
    trial.run(trial.request(&target, SHOW_STATE)).await?.printed(first)
}

pub async fn overlap(trial: &Trial) -> Result<()> {
    let script = format!("{}; {}", change_state(trial, "overlap", "first"), until("[ -e ../released ]"));
    let waiting = trial.start(trial.in_session(&script)).await?;
    trial.script(&until("[ -d overlap ]")).await?.exited(0)?;

    let other = |script| trial.run(trial.request(&trial.other_session, script));
    other(r#"echo "${TRIAL_KEPT-unset}"; cd /dev; export TRIAL_KEPT=second"#).await?.printed("unset\n")?;
    trial.script(": > released").await?.exited(0)?;
    waiting.finish().await?.printed("")?;
    other(SHOW_STATE).await?.printed("/dev\nsecond")?;
    expect_state(trial, "overlap", "first").await
}

pub async fn files(trial: &Trial) -> Result<()> {
    let (target, path, content) =
        (trial.session.clone(), format!("{}/it's a file", trial.folder), "one\ntwo\n\0three");
    trial.session_script("alias cat='cat -n' tail=false").await?.printed("")?;
    let write = Operation::Write { target: target.clone(), path: path.clone(), size: content.len() as u64 };
    let writing = Running::start(&trial.client, write).await?;
    let sender = writing.connection.sender();
    sender.input(content.as_bytes()).await.and(sender.send(Followup::InputEnd).await)?;
    writing.finish().await?.printed("")?;
    let read = Operation::Read { target, path, skipped: 1, lines: None, is_copy: true };
    let read = Running::start(&trial.client, read).await?.finish().await?;
    trial.session_script("unalias cat tail").await?.printed("").and(read.printed(&content[4..]))
}

pub async fn text_files(trial: &Trial) -> Result<()> {
    let (target, folder) = (|| trial.session.clone(), format!("{}/text", trial.folder));
    let files = "printf 'one\\r\\ntwo\\r\\n' | tee kept >ignored && echo ignored >.gitignore";
    trial.script(&format!("mkdir {0} && cd {0} && {files}", quote(&folder))).await?.printed("")?;
    let (path, selection) = (|| folder.clone(), Selection::default);
    let (old, new) = ("one\ntwo".into(), "two\n2".into());
    let edit =
        Operation::Edit { target: target(), path: format!("{folder}/kept"), old, new, everywhere: false };
    Running::start(&trial.client, edit).await?.finish().await?.exited(0)?;
    let list = Operation::List { target: target(), path: path(), selection: selection(), limit: 9 };
    let search = Operation::Search {
        target: target(),
        path: path(),
        selection: selection(),
        limit: 9,
        pattern: "^TWO$".into(),
        is_literal: false,
        ignores_case: true,
    };
    for (operation, expected) in
        [(list, format!("{folder}/.gitignore\n{folder}/kept\n")), (search, format!("{folder}/kept:1:two\n"))]
    {
        Running::start(&trial.client, operation).await?.finish().await?.printed(expected)?;
    }
    trial.script(&format!("cd {} && rm .gitignore kept ignored", quote(&folder))).await?.printed("")
}
