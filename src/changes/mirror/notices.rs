//! What a caller is told of changes that did not simply come home.

use super::arrival::Arrived;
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
    match kept {
        Kept::Nowhere => {}
        Kept::InRecord(id) => sentences.push(format!(
            "The sandbox's is kept: `hermes-sandbox diff {id:.8}` compares them, and `hermes-sandbox undo {id:.8}` takes it."
        )),
        Kept::InFiles(files) => sentences.push(format!("The sandbox's is kept: {}.", visible(&files.join(", ")))),
    }
    let mut notices = Vec::from_iter((!sentences.is_empty()).then(|| sentences.join(" ")));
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
