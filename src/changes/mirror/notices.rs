//! What a caller is told of changes that did not simply come home.

use tempfile::TempPath;

use super::arrival::Arrived;
use crate::helper::files::read_start;
use crate::ids::RunId;
use crate::text::{counted, some_of, visible};

pub const EMPTIED: &str = "The sandbox's copy of the project was empty or gone. Nothing was deleted on this machine, \
    and the copy is filled again.";

/// Where the sandbox's versions are.
pub enum Kept {
    Nowhere,
    InRecord(RunId),
    /// Each path, and the file that has its version.
    InFiles(Vec<String>),
}

pub fn named(paths: &[impl AsRef<str>]) -> String {
    format!("{:.400}", visible(&some_of(paths, 5)))
}

/// Where both sides have moved a branch, the sandbox's commit is home, and on no branch.
pub fn commits(arrived: &Arrived) -> Vec<String> {
    let notice = |(path, _, file): &(String, _, TempPath)| {
        let (branch, text) = (path.split_once(".git/refs/heads/")?.1, read_start(file, 100).ok()?);
        let commit =
            str::from_utf8(text.get(..12)?).ok().filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()))?;
        let branch = visible(branch);
        Some(format!(
            "The branch {branch:.100} moved on both sides, and is as on the host. The sandbox had it at the commit {commit}, which git can merge."
        ))
    };
    arrived.displaced.iter().filter_map(notice).take(5).collect()
}

pub fn of(arrived: &Arrived, kept: &Kept, is_unattributed: bool) -> Vec<String> {
    let mut sentences = Vec::new();
    if !arrived.conflicts.is_empty() {
        let paths = named(&arrived.conflicts);
        sentences.push(format!(
            "Changed both on the host and in the sandbox, so the host's version stays: {paths}."
        ));
    }
    if !arrived.refused.is_empty() {
        let paths = named(&arrived.refused);
        sentences.push(format!(
            "A sandbox may not change keys or git's hooks, so the host's version stays: {paths}."
        ));
    }
    if !arrived.forbidden.is_empty() {
        sentences.push(format!(
            "Could not be written on the host, whose version stays: {}.",
            named(&arrived.forbidden)
        ));
    }
    match kept {
        Kept::Nowhere => {}
        Kept::InRecord(id) => sentences.push(format!(
            "The sandbox's is kept: `hermes-sandbox diff {id:.8}` compares them, and `hermes-sandbox undo {id:.8}` takes it."
        )),
        Kept::InFiles(files) => sentences.push(format!("The sandbox's is kept: {}.", visible(&files.join(", ")))),
    }
    let mut notices = Vec::from_iter((!sentences.is_empty()).then(|| sentences.join(" ")));
    if !arrived.held.is_empty() {
        notices.push(format!(
            "The sandbox changed what git ignores or tracks, but these files of the host still stay out of it: {}. To \
             send one, `git add` it on the host, or list it in hermes_sandbox.mirror_include.",
            named(&arrived.held)
        ));
    }
    if is_unattributed && arrived.count > 0 {
        let paths = counted(arrived.count as u64, "path");
        notices.push(format!(
            "Brought home {paths} that changed in the sandbox while no run was being followed."
        ));
    }
    if arrived.missing > 0 {
        let paths = counted(arrived.missing as u64, "path");
        notices.push(format!(
            "The sandbox's copy had lost {paths} while no run was being followed, and is filled again."
        ));
    }
    notices
}
