//! Something that a sandbox hides or pins, on which a command has failed.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub enum Attempt<'a> {
    /// With where it started, and the end of its output.
    Command { cwd: &'a Path, output: &'a [u8], has_failed: bool },
    /// An operation on a file, which has failed.
    File { path: &'a str, is_write: bool },
}

#[derive(Debug, PartialEq)]
pub struct Obstacle {
    /// One line: what is in the way, and how to allow it.
    pub text: String,
    pub remedy: Option<Remedy>,
}

/// What a person can do about it with one key. A command's output suggests it, so nothing applies it unasked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// Adding `item` to the list at `key` shows the sandbox `path`.
    Path { key: String, item: String, path: PathBuf, writable: bool },
    /// A harmless command to run on this machine, in `cwd`.
    Command { argv: Vec<String>, cwd: PathBuf },
}
