//! One project's record on the disk. docs/undo.md has the format.
//!
//! Content is written before the entry that names it. The index is the last checkpoint with the later entries laid
//! over it, so a crash at any point leaves a record that only lacks what the next walk finds.

pub mod block;
pub mod contents;
pub mod journal;
pub mod label;
mod objects;
pub mod quota;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::contents::{Clones, Contents};
use self::journal::{Author, Heading, Journal};
use self::label::{Label, RUNNING};
use self::objects::Lengths;
pub use self::objects::Objects;
use self::quota::{Quota, SHARED_CLONES};
use super::index::Index;
use super::state::{Content, Hash, Node};
use crate::failure::{Result, bail, failed_to};
use crate::state::create_private_directory;

const CHECKPOINT: &str = "checkpoint";
const ENTRIES: &str = "entries";
/// How long a retiring daemon may take to let go of a record.
const HANDOVER: Duration = Duration::from_secs(30);

pub struct Record {
    pub folder: PathBuf,
    pub label: Label,
    pub quota: Arc<Quota>,
    pub index: Index,
    pub contents: Contents,
    pub journal: Journal,
    /// False until the first checkpoint. Until then, nothing that is found counts as a change.
    pub has_baseline: bool,
    /// The index has paths or hashes that neither the checkpoint nor an entry has.
    pub needs_checkpoint: bool,
    /// How many paths have changed in the index since the checkpoint.
    pub drift: usize,
    /// It lists the runs under way, and its lock makes this daemon the record's only writer.
    running: File,
}

/// What has to reach the disk. That takes long, so it is done without holding the record.
pub struct Unsynced {
    packs: Vec<Arc<File>>,
    lengths: Lengths,
    entries: Vec<PathBuf>,
}

#[derive(Default)]
struct Checkpoint {
    next_entry: u64,
    synced: Lengths,
    places: Vec<(Hash, objects::Place)>,
    index: Index,
}

impl Record {
    pub fn open(project: &Path, quota: Arc<Quota>) -> Result<Self> {
        let folder = label::folder_of(&quota.folder, project);
        let label = Label::read(&folder)?;
        let failed = failed_to("open the record of changes in", &folder);
        let [packs, entries, clones] = ["packs", ENTRIES, "clones"].map(|name| folder.join(name));
        [&packs, &entries, &clones.join(SHARED_CLONES)]
            .into_iter()
            .try_for_each(|it| create_private_directory(it))?;
        let mut options = File::options();
        let running = options.read(true).write(true).create(true).mode(0o600).open(folder.join(RUNNING));
        let (running, began) = (running.map_err(failed)?, Instant::now());
        while running.try_lock().is_err() {
            if began.elapsed() > HANDOVER {
                bail!("Another daemon holds the record in {}. End it and try again.", folder.display());
            }
            std::thread::sleep(Duration::from_millis(20));
        }

        let checkpoint = Checkpoint::read(&folder).inspect_err(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(
                    "The checkpoint in {} is damaged, so a new baseline is taken: {error}",
                    folder.display()
                );
            }
        });
        let has_baseline = checkpoint.is_ok();
        let Checkpoint { next_entry, synced, places, index } = checkpoint.unwrap_or_default();
        let objects = Objects::open(packs, &synced, places).map_err(failed)?;
        let journal = Journal::open(entries, next_entry).map_err(failed)?;
        let contents = Contents { objects, clones: Clones(clones) };
        let label = label.unwrap_or_default();
        let mut record = Self {
            folder: folder.clone(),
            label,
            quota,
            index,
            contents,
            journal,
            has_baseline,
            needs_checkpoint: false,
            drift: 0,
            running,
        };
        record.relabel(|label| label.project = project.into()).map_err(failed)?;
        if has_baseline {
            record.replay(next_entry);
        }
        Ok(record)
    }

    /// For reading the entries of a record that is not open.
    pub fn journal_of(quota: &Quota, project: &Path) -> io::Result<Journal> {
        Journal::open(label::folder_of(&quota.folder, project).join(ENTRIES), 0)
    }

    /// What comes from an entry has no inode, so the next walk reads it again.
    fn replay(&mut self, first: u64) {
        let later = self.journal.numbers().into_iter().filter(|number| *number >= first);
        for edit in later.flat_map(|number| self.journal.edits(number).unwrap_or_default()) {
            self.drift += 1;
            match edit.after.is_absent() {
                true => self.index.remove(&edit.path),
                false => self.index.insert(edit.path, Node { state: edit.after, ..Node::default() }),
            };
        }
        for node in self.index.values_mut().filter(|node| !self.contents.has(&node.state)) {
            node.state.content = Content::Pending;
        }
    }

    pub fn relabel(&mut self, change: impl FnOnce(&mut Label)) -> io::Result<()> {
        let mut label = self.label.clone();
        change(&mut label);
        if label != self.label {
            label.write(&self.folder)?;
            self.label = label;
        }
        Ok(())
    }

    /// The runs that the last daemon never saw end.
    pub fn read_running(&self) -> Vec<Author> {
        let mut file = &self.running;
        file.rewind().and_then(|()| block::read_value(&mut file)).unwrap_or_default()
    }

    /// In place, which works on a full disk too.
    pub fn write_running(&self, authors: &[&Author]) {
        let mut bytes = Vec::new();
        let _ = block::write_value(&mut bytes, &authors).and_then(|()| self.running.write_all_at(&bytes, 0));
    }

    pub fn unsynced(&mut self) -> Unsynced {
        let _ = self.journal.write_the_unwritten();
        let (packs, lengths) = self.contents.objects.unsynced();
        Unsynced { packs, lengths, entries: self.journal.take_unsynced() }
    }

    pub fn note_synced(&mut self, synced: &Unsynced) {
        self.contents.objects.note_synced(&synced.lengths);
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let unsynced = self.unsynced();
        unsynced.sync().map(|()| self.note_synced(&unsynced))
    }

    /// So that a crash of the daemon cannot lose what only the index knows.
    pub fn secure_index(&mut self) {
        if self.needs_checkpoint {
            let _ = self.write_checkpoint(false);
        }
    }

    /// Unless `is_durable`, it outlives only a crash of the daemon.
    pub fn write_checkpoint(&mut self, is_durable: bool) -> io::Result<()> {
        // It would pass over an entry that is only in memory.
        self.journal.write_the_unwritten()?;
        let (path, (synced, places)) = (self.folder.join(CHECKPOINT), self.contents.objects.synced());
        let earlier = path.metadata().map_or(0, |status| status.len());
        let file = replace_file(&path, is_durable, |file| {
            block::write_value(file, &(self.journal.next, synced))?;
            block::write_list(file, places)?;
            block::write_list(file, self.index.iter())
        })?;
        self.quota.add(file.metadata()?.len().saturating_sub(earlier));
        self.needs_checkpoint = false;
        // One that is not durable is written again once its content is.
        self.drift = if is_durable { 0 } else { self.index.len() };
        Ok(())
    }

    /// Gives up the copy of the project as it stands, which can be taken again. Its entries stay.
    pub fn drop_baseline(&mut self) -> io::Result<()> {
        self.relabel(|label| label.displaced_at = Some(jiff::Timestamp::now()))?;
        fs::remove_file(self.folder.join(CHECKPOINT))?;
        (self.index, self.has_baseline, self.needs_checkpoint) = Default::default();
        self.trim(&[], true)
    }

    /// Removes those entries, and then all content that nothing names. `thoroughly`: to the last byte.
    pub fn trim(&mut self, entries: &[u64], thoroughly: bool) -> io::Result<()> {
        // The index must not depend on them. On a full disk they go anyway, and a crash then misplaces their changes.
        let _ = self.has_baseline.then(|| self.write_checkpoint(true));
        let going: HashSet<_> = entries.iter().collect();
        let (gone, kept): (Vec<_>, Vec<_>) =
            self.journal.headings().iter().partition(|it| going.contains(it.0));
        let latest = gone.iter().map(|(_, heading)| heading.time).max();
        let runs_of = |headings: &[(_, &Heading)]| -> BTreeSet<_> {
            headings.iter().flat_map(|(_, heading)| &heading.authors).map(|run| run.id.clone()).collect()
        };
        let (mut runs, kept) = (runs_of(&gone), runs_of(&kept));
        runs.extend(self.label.trimmed_runs.iter().cloned());
        let _ = self.relabel(|label| {
            label.trimmed_until = label.trimmed_until.max(latest);
            label.trimmed_runs = runs.intersection(&kept).cloned().collect();
        });
        entries.iter().for_each(|number| self.journal.remove(*number));
        let mut live = HashSet::new();
        self.index.values().for_each(|node| self.contents.add_hashes(&node.state, &mut live));
        for number in self.journal.numbers() {
            let edits = match self.journal.edits(number) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) =>
                {
                    continue;
                }
                edits => edits?,
            };
            let states = edits.iter().flat_map(|edit| [&edit.before, &edit.after]);
            states.for_each(|state| self.contents.add_hashes(state, &mut live));
        }
        self.contents.clones.keep_only(&live);
        let compacted = self.contents.objects.keep_only(&live, thoroughly);
        self.quota.measure_again();
        compacted.and_then(|()| if self.has_baseline { self.write_checkpoint(true) } else { Ok(()) })
    }
}

impl Unsynced {
    pub fn is_empty(&self) -> bool {
        self.packs.is_empty() && self.entries.is_empty()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.packs.iter().try_for_each(|pack| pack.sync_data())?;
        // One that has been removed meanwhile needs nothing.
        self.entries.iter().flat_map(File::open).try_for_each(|file| file.sync_all())
    }
}

impl Checkpoint {
    fn read(folder: &Path) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(folder.join(CHECKPOINT))?);
        let (next_entry, synced) = block::read_value(&mut file)?;
        let places = block::read_list(&mut file)?;
        let index = Index(block::read_list(&mut file)?.into_iter().collect());
        Ok(Self { next_entry, synced, places, index })
    }
}

fn numbered_files(folder: &Path) -> io::Result<BTreeSet<u64>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

/// Each folder has one draft, so a crash leaves no more than that behind.
fn replace_file(
    path: &Path,
    is_durable: bool,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<File> {
    let draft = path.with_file_name("draft");
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let mut writer = BufWriter::new(&file);
    let written = write(&mut writer).and_then(|()| io::Write::flush(&mut writer));
    drop(writer);
    let replaced = written
        .and_then(|()| if is_durable { file.sync_data() } else { Ok(()) })
        .and_then(|()| fs::rename(&draft, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&draft))).map(|()| file)
}
