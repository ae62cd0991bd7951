//! The host's side of a mirror: what it believes the sandbox has, and the batches that it sends. All of it blocks.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::holds::Held;
use super::patterns;
use crate::changes::survey::MOST_ENTRIES;
use crate::helper::message::{Opening, Patterns};
use crate::helper::mirror::side::Side;
use crate::helper::mirror::wire::{Change, Item, Reader, Version, Writer, damaged};
use crate::state::locked;

const SAVING: Duration = Duration::from_millis(100);

pub struct Original {
    /// Its base is a copy of the sandbox's.
    pub side: Side,
    pub git: GitFacts,
    pub held: Arc<Mutex<Held>>,
    /// The text of a `.gitignore`, from the settings.
    pub included: String,
    patterns: Patterns,
    pub opening: Opening,
    /// False from the start of an exchange until it has been answered, so that one that is cut short starts an epoch.
    pub is_in_step: bool,
    pub batches: u64,
    /// The versions that the sandbox has yet to hear were taken.
    pub taken: Vec<(Box<str>, Version)>,
    /// In the last report that was left for later.
    pub deletions_seen: usize,
}

/// What this machine's git says of a project.
#[derive(Default)]
pub struct GitFacts {
    /// Settings with the name and email that a commit would get.
    pub identity: String,
    /// Outside the project, weakest first.
    pub ignore_files: Vec<PathBuf>,
    pub hooks: Option<PathBuf>,
}

impl Original {
    pub fn new(project: &Path, root: String, git: GitFacts, held: Arc<Mutex<Held>>) -> Self {
        let patterns = patterns::of(project, &git.ignore_files);
        let mut side = Side::new(project, &patterns);
        side.config_editor = Some(patterns::config_editor(git.identity.clone()));
        let opening = Opening { root, epoch: 0, patterns: None, stayed_until: 0, wants_whole_files: false };
        let (included, taken) = Default::default();
        Self {
            side,
            git,
            held,
            included,
            patterns,
            opening,
            is_in_step: false,
            batches: 0,
            taken,
            deletions_seen: 0,
        }
    }

    /// Whether there is nothing to send. It does not block.
    pub fn is_idle(&mut self) -> bool {
        self.is_in_step
            && self.included == self.patterns.included
            && self.taken.is_empty()
            && self.side.doubtful.is_empty()
            && self.side.is_current()
    }

    pub fn scan(&mut self) -> io::Result<()> {
        self.side.scan()?;
        // It would read as the deletion of everything.
        if self.side.has_root() { Ok(()) } else { Err(io::Error::other("it has gone, or cannot be read")) }
    }

    /// Brings the index and the rules up to date. With other rules the sides are no longer in step.
    pub fn look_again(&mut self) -> io::Result<()> {
        let held = self.held.clone();
        let mut held = locked(&held);
        self.scan()?;
        if !self.side.uncovered.is_empty() {
            // While an editor saves a `.gitignore`, there is none.
            std::thread::sleep(SAVING);
            self.scan()?;
            self.side.uncovered.clear();
        }
        let mut patterns = Patterns {
            included: self.included.clone(),
            ..patterns::of(&self.side.root, &self.git.ignore_files)
        };
        held.review(&patterns)?;
        patterns.held = held.paths()?;
        if patterns != self.patterns {
            self.side.set_patterns(&patterns);
            (self.patterns, self.is_in_step) = (patterns, false);
            self.scan()?;
            self.side.uncovered.clear();
        }
        Ok(())
    }

    /// The paths that the sandbox has another version of. None can be sent unless the sides are in step.
    pub fn edits(&mut self) -> io::Result<Vec<Box<str>>> {
        self.look_again()?;
        Ok(if self.is_in_step { self.side.changes(|_, _| true).changed } else { Vec::new() })
    }

    pub fn start_epoch(&mut self) -> Opening {
        (self.opening.epoch, self.batches) = (getrandom::u64().unwrap_or(self.opening.epoch + 1), 0);
        Opening { patterns: Some(self.patterns.clone()), ..self.opening.clone() }
    }

    /// The base moves at once. If the sandbox cannot follow, it leaves the epoch.
    pub fn write_batch(
        &mut self,
        opening: &Opening,
        edits: &[Box<str>],
        to: impl Write,
        progress: impl FnMut(u64),
    ) -> io::Result<()> {
        let (mut writer, mut has_items) = (Writer::new(to, opening)?, !self.taken.is_empty());
        self.taken.iter().try_for_each(|(path, version)| writer.item(&Item::Base(path.clone(), *version)))?;
        let sent = |side: &mut Side, path: &str, version| {
            has_items = true;
            side.set_base(path, version);
            side.doubtful.remove(path);
        };
        self.side.send(edits, &mut writer, opening.wants_whole_files, sent, progress)?;
        self.batches += u64::from(has_items);
        writer.finish()
    }

    /// Takes the base that starts the first report of an epoch, and gives the change that follows it.
    pub fn read_base(
        &mut self,
        report: &mut Reader<impl BufRead>,
        is_first: bool,
    ) -> io::Result<Option<Change>> {
        if is_first {
            self.side.clear_base();
        }
        loop {
            match report.item()? {
                Some(Item::Base(path, version)) if is_first && self.side.base.len() < 2 * MOST_ENTRIES => {
                    self.side.set_base(&path, version);
                }
                Some(Item::Change(change)) => return Ok(Some(change)),
                Some(_) => return Err(damaged()),
                None => return Ok(None),
            }
        }
    }
}
