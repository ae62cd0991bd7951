//! The base on the sandbox's disk, so that it outlasts a helper. It is a log beside the project's copy.
//!
//! Its lines are stored as they are declared, so a new field or a reordered variant is a new version of the format.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::wire::{Version, read_message, write_message};
use crate::helper::message::Patterns;
use crate::helper::tracking::state::{Hash, Node};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// The first.
    Format(u32),
    Patterns(Patterns),
    /// The epoch, and the number of its batches.
    Step(Option<u64>, u64),
    /// With the file that is known to hold that version.
    Base(Box<str>, Version, Option<Node>),
    Pieces(Vec<Hash>),
}

pub struct Ledger {
    path: PathBuf,
    /// Its inode and length when we last read or wrote it.
    known: Option<(u64, u64)>,
    unwritten: Vec<u8>,
    pub lines: usize,
}

impl Ledger {
    pub fn beside(root: &Path) -> Self {
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        Self {
            path: root.with_file_name(format!(".{name}.mirror")),
            known: None,
            unwritten: Vec::new(),
            lines: 0,
        }
    }

    fn status(&self) -> Option<(u64, u64)> {
        self.path.metadata().ok().map(|status| (status.ino(), status.len()))
    }

    /// No other helper has written to it, and nothing has removed it.
    pub fn is_as_known(&self) -> bool {
        self.known.is_some() && self.known == self.status()
    }

    /// Returns whether it was whole. One that is missing has no lines.
    pub fn read(&mut self, mut visit: impl FnMut(Line)) -> io::Result<bool> {
        self.known = self.status();
        let bytes = fs::read(&self.path).unwrap_or_default();
        let mut rest = &bytes[..];
        match read_message(&mut rest) {
            Ok(Line::Format(VERSION)) => {}
            Ok(Line::Format(_)) => {
                return Err(io::Error::other(format!("{} is from a newer release", self.path.display())));
            }
            _ => return Ok(false),
        }
        while !rest.is_empty() {
            let Ok(line) = read_message(&mut rest) else { return Ok(false) };
            self.lines += 1;
            visit(line);
        }
        Ok(true)
    }

    pub fn add(&mut self, line: &Line) {
        self.lines += 1;
        let _ = write_message(&mut self.unwritten, line);
    }

    /// The lines that are added next take the place of all.
    pub fn start_over(&mut self) {
        (self.known, self.unwritten, self.lines) = (None, Vec::new(), 0);
        self.add(&Line::Format(VERSION));
    }

    pub fn save(&mut self) -> io::Result<()> {
        let lines = std::mem::take(&mut self.unwritten);
        match self.known {
            _ if lines.is_empty() => return Ok(()),
            Some(_) => File::options().append(true).open(&self.path)?.write_all(&lines)?,
            None => {
                let draft = self.path.with_extension("draft");
                fs::write(&draft, lines).and_then(|()| fs::rename(&draft, &self.path))?;
            }
        }
        self.known = self.status();
        Ok(())
    }
}
