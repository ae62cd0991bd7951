//! Both sides in one process, with messages that are lost or forged.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::arrival::{Arrival, Arrived};
use super::holds::Holds;
use super::original::{GitFacts, Original};
use crate::changes::state::Hash;
use crate::helper::mirror::wire::{Change, Heading, Item, Reader, Version, Writer, read_message};
use crate::helper::mirror::{Replicas, Times};

struct Pair {
    original: Original,
    replicas: Replicas,
    /// The project and its copy.
    folders: [PathBuf; 2],
    /// The contents of the sandbox's versions that gave way.
    displaced: Vec<Vec<u8>>,
    bytes_sent: usize,
    may_wait: bool,
    scratch: tempfile::TempDir,
}

fn original_of([project, copy]: &[PathBuf; 2]) -> Original {
    let holds = Holds::new(&project.with_file_name("state"));
    Original::new(project, copy.display().to_string(), GitFacts::default(), holds.of(project))
}

impl Pair {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folders = ["project", "far/copy"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        fs::create_dir(&folders[0]).unwrap();
        // With these, no deletion leaves the copy empty.
        ["one", "two"].iter().for_each(|name| fs::write(folders[0].join(name), name).unwrap());
        let original = original_of(&folders);
        Self {
            original,
            replicas: Replicas::default(),
            folders,
            displaced: Vec::new(),
            bytes_sent: 0,
            may_wait: false,
            scratch,
        }
    }

    fn take(&mut self, mut report: &[u8], is_first: bool) -> std::io::Result<()> {
        self.original.is_in_step = read_message::<Heading>(&mut report)?.is_in_step;
        let (mut reader, mut arrived) = (Reader::new(report)?, Arrived::default());
        let Some(first) = self.original.read_base(&mut reader, is_first)? else { return Ok(()) };
        let (times, aside) = (Times { now: 1, kept_before: 0 }, self.scratch.path().join("aside"));
        let original = &mut self.original;
        Arrival {
            original,
            takes_deletions: true,
            may_wait: self.may_wait,
            times,
            aside: &aside,
            arrived: &mut arrived,
        }
        .take_all(first, &mut reader)?;
        self.displaced.extend(arrived.displaced.iter().map(|(.., file)| fs::read(file).unwrap()));
        Ok(())
    }

    /// Of the batch and of the report, only so many bytes arrive.
    fn exchange(&mut self, arriving: [usize; 2]) {
        let (edits, is_first) = (self.original.edits().unwrap(), !self.original.is_in_step);
        let opening = if is_first { self.original.start_epoch() } else { self.original.opening.clone() };
        let (mut batch, mut report) = (Vec::new(), Vec::new());
        self.original.write_batch(&opening, &edits, &mut batch, |_| {}).unwrap();
        self.original.is_in_step = false;
        let answered = self.replicas.exchange(&batch[..batch.len().min(arriving[0])], &mut report);
        self.bytes_sent += batch.len() + report.len();
        if answered.is_ok() && batch.len() <= arriving[0] && report.len() <= arriving[1] {
            self.original.taken.clear();
            self.take(&report, is_first).unwrap();
        }
    }

    fn settle(&mut self) {
        (0..6).for_each(|_| self.exchange([usize::MAX; 2]));
        assert_eq!(picture(&self.folders[0]), picture(&self.folders[1]));
    }

    fn forge(&mut self, changes: &[(&str, Version, &str)]) -> std::io::Result<()> {
        let mut report = Vec::new();
        let mut writer = Writer::new(&mut report, &Heading { is_in_step: true, ..Heading::default() })?;
        for (path, after, content) in changes {
            let (before, size) = (self.original.side.base_of(path), content.len() as u64);
            let change = Change {
                path: (*path).into(),
                before,
                after: *after,
                size,
                modified: 0,
                is_in_pieces: false,
            };
            writer.item(&Item::Change(change))?;
            content.as_bytes().chunks(100).try_for_each(|piece| writer.piece(piece))?;
        }
        writer.finish()?;
        self.take(&report, false)
    }
}

fn picture(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.map(|it| (it.path().strip_prefix(folder).unwrap().into(), fs::read(it.path()).ok())).collect()
}

#[derive(Debug, Clone)]
enum Step {
    /// A side, and a path.
    Write(usize, &'static str),
    Delete(usize, &'static str),
    Exchange([usize; 2]),
    RestartHelper,
    RestartDaemon,
}

fn step() -> impl Strategy<Value = Step> {
    let place = || (0..2_usize, prop::sample::select(&["a", "b", "a/x", "a/y", "a/x/z"][..]));
    let arriving = || prop_oneof![3 => Just(usize::MAX), 1 => 0..300_usize];
    prop_oneof![
        5 => place().prop_map(|(side, path)| Step::Write(side, path)),
        2 => place().prop_map(|(side, path)| Step::Delete(side, path)),
        6 => [arriving(), arriving()].prop_map(Step::Exchange),
        1 => Just(Step::RestartHelper),
        1 => Just(Step::RestartDaemon),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..Config::default() })]

    /// Each write has a content of its own. It may go only if a step has removed or replaced that very content.
    #[test]
    fn the_sides_come_together_and_no_write_is_lost(steps in prop::collection::vec(step(), 0..30)) {
        let (mut pair, mut written) = (Pair::new(), Vec::new());
        pair.settle();
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Write(side, path) | Step::Delete(side, path) => {
                    let (path, before) = (pair.folders[side].join(path), picture(&pair.folders[side]));
                    let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
                    let content = format!("write {number}").into_bytes();
                    if matches!(step, Step::Write(..))
                        && fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, &content)).is_ok()
                    {
                        written.push((side, content));
                    }
                    let has = |files: &BTreeMap<_, _>, content: &Vec<u8>| files.values().flatten().any(|it| it == content);
                    let after = picture(&pair.folders[side]);
                    written.retain(|(_, content)| has(&after, content) || !has(&before, content));
                }
                Step::Exchange(arriving) => pair.exchange(arriving),
                Step::RestartHelper => pair.replicas = Replicas::default(),
                Step::RestartDaemon => pair.original = original_of(&pair.folders),
            }
        }
        pair.settle();
        let home = Vec::from_iter(picture(&pair.folders[0]).into_values().flatten());
        for (side, content) in written {
            prop_assert!(home.contains(&content) || (side == 1 && pair.displaced.contains(&content)), "{side} {content:?}");
        }
    }

    #[test]
    fn no_damage_to_a_report_causes_a_panic(at: prop::sample::Index, byte: u8) {
        let (mut pair, mut report) = (Pair::new(), Vec::new());
        fs::create_dir_all(pair.folders[1].join("folder")).and_then(|()| fs::write(pair.folders[1].join("folder/file"), "text")).unwrap();
        let (mut batch, opening) = (Vec::new(), pair.original.start_epoch());
        pair.original.write_batch(&opening, &[], &mut batch, |_| {}).unwrap();
        pair.replicas.exchange(&batch[..], &mut report).unwrap();
        *at.get_mut(&mut report) = byte;
        let _ = pair.take(&report, true);
        prop_assert_eq!(fs::read(pair.folders[0].join("one")).unwrap(), b"one");
    }
}

#[test]
fn only_changed_content_travels() {
    let (mut pair, mut noise) = (Pair::new(), vec![0; 4 << 20]);
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    fs::write(pair.folders[0].join("big"), &noise).unwrap();
    fs::write(pair.folders[0].join("plain"), vec![b'a'; 1 << 20]).unwrap();
    pair.settle();
    assert!(pair.bytes_sent < noise.len() + (100 << 10), "{}", pair.bytes_sent);
    for side in [0, 1] {
        (pair.replicas, pair.original, pair.bytes_sent) =
            (Replicas::default(), original_of(&pair.folders), 0);
        pair.settle();
        fs::write(pair.folders[side].join("big"), &noise).unwrap();
        pair.settle();
        assert!(pair.bytes_sent < 10 << 10, "{}", pair.bytes_sent);
        noise[side << 20] ^= 1;
        fs::write(pair.folders[side].join("big"), &noise).unwrap();
        pair.settle();
        assert!(pair.bytes_sent < 300 << 10, "{}", pair.bytes_sent);
    }
}

#[test]
fn a_forged_report_reaches_nothing_outside_the_project_nor_keys_nor_gits_settings() {
    let mut pair = Pair::new();
    let (project, outside) = (pair.folders[0].clone(), pair.scratch.path().join("outside"));
    [&outside, &project.join(".git/hooks")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let guarded =
        [outside.join("victim"), project.join(".git/config"), project.join(".env"), project.join("ignored")];
    guarded.iter().for_each(|file| fs::write(file, "[core]\nhooksPath = tools/hooks\n").unwrap());
    fs::write(project.join(".gitignore"), "ignored")
        .and_then(|()| symlink(&outside, project.join("way")))
        .unwrap();
    (0..3).for_each(|_| pair.exchange([usize::MAX; 2]));
    let settings =
        || [picture(&outside), picture(&project.join(".git")), picture(&guarded[2]), picture(&guarded[3])];
    let before = settings();

    let (file, link) = (Version::File { mode: 0o4755, hash: Hash([1; 16]) }, Version::Link(Hash([2; 16])));
    let absolute = guarded[0].display().to_string();
    for path in ["../outside/victim", "a/../../outside/victim", &absolute, "", ".", "a//b"] {
        assert!(pair.forge(&[(path, file, "planted")]).is_err(), "{path}");
    }
    let paths =
        "way/victim way/new .git .git/config .git/hooks .git/hooks/pre-push .GIT/config .env .ENV ignored";
    for (version, content) in
        [(file, "planted"), (link, "../outside"), (Version::Absent, ""), (Version::Folder, "")]
    {
        for path in paths.split(' ').filter(|path| *path != ".ENV" || version != Version::Folder) {
            pair.forge(&[(path, version, content)]).unwrap();
        }
    }
    pair.forge(&[
        ("hop", link, ".git"),
        ("hop/config", file, "planted"),
        ("tools", link, "."),
        ("made", file, "1"),
    ])
    .unwrap();
    assert_eq!(settings(), before);
    assert!([".ENV", ".GIT", "tools"].iter().all(|name| project.join(name).symlink_metadata().is_err()));
    let mode = std::os::unix::fs::MetadataExt::mode(&project.join("made").metadata().unwrap());
    assert_eq!(mode & 0o7777, 0o755);
}

/// The fixture's base has `one` and `two` as [`Pair::new`] writes them, and `gone`.
#[test]
fn version_1_of_the_ledger_opens() {
    let mut pair = Pair::new();
    let (copy, stored) = (&pair.folders[1], include_bytes!("../../../tests/fixtures/stored/mirror-v1"));
    fs::create_dir_all(copy).and_then(|()| fs::write(copy.with_file_name(".copy.mirror"), stored)).unwrap();
    [("one", "edited"), ("two", "two"), ("gone", "gone")]
        .iter()
        .for_each(|(name, text)| fs::write(copy.join(name), text).unwrap());
    for file in ["one", "two"]
        .map(|name| pair.folders[0].join(name))
        .iter()
        .chain([&copy.join("two"), &copy.join("gone")])
    {
        fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }
    pair.settle();
    assert_eq!(fs::read(pair.folders[0].join("one")).unwrap(), b"edited");
    assert!(!pair.folders[0].join("gone").exists());
}

#[test]
fn version_1_of_the_held_files_opens() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("held.json"), include_str!("../../../tests/fixtures/stored/held-v1.json"))
        .unwrap();
    let held = Holds::new(folder.path()).of("/home/ann/shop".as_ref());
    assert_eq!(Vec::from_iter(held.lock().unwrap().paths().unwrap()), [".npmrc", "data/local.json"]);
}

#[test]
fn a_job_that_is_emptying_the_copy_deletes_nothing_meanwhile() {
    let mut pair = Pair::new();
    (0..90).for_each(|number| fs::write(pair.folders[0].join(number.to_string()), "").unwrap());
    pair.settle();
    pair.may_wait = true;
    let mut after_deleting = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|number| fs::remove_file(pair.folders[1].join(number.to_string())).unwrap());
        pair.exchange([usize::MAX; 2]);
        fs::read_dir(&pair.folders[0]).unwrap().count()
    };
    assert_eq!([0..30, 30..60, 0..0].map(&mut after_deleting), [92, 92, 32]);
}
