//! The host's side of a mirror: what it believes the sandbox has, and the batches that it sends. All of it blocks.

use std::io::{self, BufRead, Write};
use std::path::Path;

use crate::changes::survey::MOST_ENTRIES;
use crate::helper::message::{Opening, Patterns};
use crate::helper::mirror::content::ConfigEditor;
use crate::helper::mirror::side::Side;
use crate::helper::mirror::wire::{Change, Item, Reader, Version, Writer, damaged};

pub struct Original {
    /// Its base is a copy of the sandbox's.
    pub side: Side,
    patterns: Patterns,
    pub opening: Opening,
    /// False from the start of an exchange until it has been answered, so that one that is cut short starts an epoch.
    pub is_in_step: bool,
    pub batches: u64,
    /// The versions that the sandbox has yet to hear were taken.
    pub taken: Vec<(Box<str>, Version)>,
}

impl Original {
    pub fn new(project: &Path, root: String, patterns: Patterns, editor: ConfigEditor) -> Self {
        let mut side = Side::new(project, &patterns);
        side.config_editor = Some(editor);
        let opening = Opening { root, epoch: 0, patterns: None, stayed_until: 0, wants_whole_files: false };
        Self { side, patterns, opening, is_in_step: false, batches: 0, taken: Vec::new() }
    }

    pub fn includes(&self, patterns: &str) -> bool {
        self.patterns.included == patterns
    }

    pub fn include(&mut self, patterns: String) {
        self.patterns.included = patterns;
        self.side.set_patterns(&self.patterns);
        self.is_in_step = false;
    }

    /// Whether there is nothing to send. It does not block.
    pub fn is_idle(&mut self) -> bool {
        self.is_in_step && self.taken.is_empty() && self.side.doubtful.is_empty() && self.side.is_current()
    }

    pub fn scan(&mut self) -> io::Result<()> {
        self.side.scan()?;
        // It would read as the deletion of everything.
        if self.side.has_root() { Ok(()) } else { Err(io::Error::other("it has gone, or cannot be read")) }
    }

    /// The paths that the sandbox has another version of.
    pub fn edits(&mut self) -> io::Result<Vec<Box<str>>> {
        self.scan().map(|()| self.side.changes(|_, _| true).0)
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
