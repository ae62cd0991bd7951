//! The recorder and undo, driven directly, on folders of their own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::history::{Choice, Start};
use super::store::quota::Quota;
use super::{Author, Limits, Recorder, Summary, Undo, Work};
use crate::ids::RunId;
use crate::protocol::UndoReport;

struct Bench {
    /// Absent only while it is being opened again.
    recorder: Option<Recorder>,
    project: PathBuf,
    records: PathBuf,
    _folder: tempfile::TempDir,
}

/// Each path's type and mode, and its content or target.
type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn author(work: Work) -> Author {
    let (id, caller, command) = (RunId::random(), "test".into(), ":".into());
    Author { id, work, caller, agent: None, backend: None, session: None, command, was_approved: false }
}

impl Bench {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [project, records] =
            ["project", "records"].map(|name| folder.path().canonicalize().unwrap().join(name));
        fs::create_dir(&project).unwrap();
        for (path, text) in files {
            fs::create_dir_all(project.join(path).parent().unwrap()).unwrap();
            fs::write(project.join(path), text).unwrap();
        }
        Self { recorder: None, project, records, _folder: folder }
    }

    fn recorder(&mut self) -> &mut Recorder {
        let quota = Arc::new(Quota::new(self.records.clone(), Limits::default()));
        self.recorder.get_or_insert_with(|| Recorder::open(&self.project, quota).unwrap())
    }

    /// With nothing saved or synced.
    fn crash(&mut self) {
        self.recorder = None;
    }

    fn begin(&mut self) -> RunId {
        let (recorder, author) = (self.recorder(), author(Work::Command));
        recorder.cut().unwrap();
        while recorder.unstored.is_waiting() {
            recorder.unstored.store_slice(&mut recorder.record);
        }
        recorder.begin(author.clone());
        author.id
    }

    fn end(&mut self, run: &RunId) -> Summary {
        let mut summary = None;
        self.recorder().end(run, false, |answer| summary = Some(answer.unwrap()));
        summary.unwrap()
    }

    fn run(&mut self, work: impl FnOnce(&Path)) -> (RunId, Summary) {
        let run = self.begin();
        work(&self.project);
        let summary = self.end(&run);
        (run, summary)
    }

    fn plan(&mut self, run: &RunId) -> Undo {
        Undo::plan(self.recorder(), &Choice { start: Some(Start::Change(run.clone())), ..Choice::default() })
            .unwrap()
    }

    fn carry_out(&mut self, undo: Undo) -> UndoReport {
        let mut report = None;
        undo.carry_out(self.recorder(), author(Work::Undo), |answer| report = Some(answer)).unwrap();
        report.unwrap()
    }

    fn undo(&mut self, run: &RunId) -> UndoReport {
        let undo = self.plan(run);
        self.carry_out(undo)
    }

    fn picture(&self) -> Picture {
        let entries = walkdir::WalkDir::new(&self.project).follow_root_links(false).into_iter().flatten();
        let describe = |entry: walkdir::DirEntry| {
            let target =
                fs::read_link(entry.path()).map(|target| target.into_os_string().into_encoded_bytes());
            let content = target.or_else(|_| fs::read(entry.path())).unwrap_or_default();
            (entry.path().into(), (entry.metadata().unwrap().mode(), content))
        };
        entries.map(describe).collect()
    }

    fn stored(&mut self, path: &str) -> PathBuf {
        self.recorder().record.folder.join(path)
    }
}

#[derive(Debug, Clone)]
enum Operation {
    Write(PathBuf, u8, usize),
    Append(PathBuf, u8),
    /// In place, and with the time put back.
    Forge(PathBuf, u8),
    Remove(PathBuf),
    MakeFolder(PathBuf),
    Rename(PathBuf, PathBuf),
    Link(PathBuf, PathBuf),
    Chmod(PathBuf, u32),
    RemoveProject,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    None,
    CrashDuring,
    CrashAfter,
    Restart,
}

fn operation() -> impl Strategy<Value = Operation> {
    let name = prop::sample::select(vec![&b"a"[..], b"a.b", b"a0", b"b", b"c \n\"", b"\xff\xfe"]);
    let name = name.prop_map(OsStr::from_bytes);
    let path = || prop::collection::vec(name.clone(), 1..4).prop_map(PathBuf::from_iter);
    let size = prop_oneof![4 => Just(0), 30 => 1..4_usize, 1 => Just((1 << 20) + 1)];
    prop_oneof![
        12 => (path(), any::<u8>(), size).prop_map(|(path, byte, size)| Operation::Write(path, byte, size)),
        4 => (path(), any::<u8>()).prop_map(|(path, byte)| Operation::Append(path, byte)),
        4 => (path(), any::<u8>()).prop_map(|(path, byte)| Operation::Forge(path, byte)),
        8 => path().prop_map(Operation::Remove),
        6 => path().prop_map(Operation::MakeFolder),
        12 => (path(), path()).prop_map(|(from, to)| Operation::Rename(from, to)),
        3 => (path(), path()).prop_map(|(path, target)| Operation::Link(path, target)),
        5 => (path(), 0..0o100_u32).prop_map(|(path, mode)| Operation::Chmod(path, 0o700 | mode)),
        1 => Just(Operation::RemoveProject),
    ]
}

/// Many fail, as in a real script. Every link leads down, so none leaves the project.
fn perform(project: &Path, operation: &Operation) -> std::io::Result<()> {
    let made =
        |path: &Path| fs::create_dir_all(project.join(path).parent().unwrap()).map(|()| project.join(path));
    match operation {
        Operation::Write(path, byte, size) => fs::write(made(path)?, vec![*byte; *size]),
        Operation::Append(path, byte) => {
            File::options().append(true).open(project.join(path))?.write_all(&[*byte])
        }
        Operation::Forge(path, byte) => {
            let file = File::options().write(true).open(project.join(path))?;
            let time = file.metadata()?.modified()?;
            file.write_all_at(&[*byte], 0).and_then(|()| file.set_modified(time))
        }
        Operation::Remove(path) => {
            fs::remove_file(project.join(path)).or_else(|_| fs::remove_dir_all(project.join(path)))
        }
        Operation::MakeFolder(path) => fs::create_dir(made(path)?),
        Operation::Rename(from, to) => fs::rename(project.join(from), made(to)?),
        Operation::Link(path, target) => symlink(target, made(path)?),
        Operation::Chmod(path, mode) => {
            fs::set_permissions(project.join(path), Permissions::from_mode(*mode))
        }
        Operation::RemoveProject => fs::remove_dir_all(project),
    }
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_runs_undone_in_reverse_give_back_the_tree_and_so_do_those_undos(
        start in prop::collection::vec(operation(), 0..25),
        runs in prop::collection::vec(
            (
                prop::collection::vec(operation(), 1..12),
                prop::sample::select(&[Fault::None, Fault::None, Fault::CrashDuring, Fault::CrashAfter, Fault::Restart][..]),
            ),
            1..6,
        ),
    ) {
        let mut bench = Bench::with(&[]);
        start.iter().for_each(|operation| drop(perform(&bench.project, operation)));
        let mut history = Vec::new();
        for (operations, fault) in &runs {
            let (before, run) = (bench.picture(), bench.begin());
            operations.iter().for_each(|operation| drop(perform(&bench.project, operation)));
            if !matches!(fault, Fault::CrashDuring) {
                let changed = bench.end(&run).counts.total();
                prop_assert_eq!(changed == 0, bench.picture() == before);
            }
            match fault {
                Fault::CrashDuring | Fault::CrashAfter => bench.crash(),
                Fault::Restart => bench.recorder.take().unwrap().close(false),
                Fault::None => {}
            }
            history.push((run, before));
        }
        for _ in 0..2 {
            for (run, wanted) in std::mem::take(&mut history).into_iter().rev() {
                let (before, report) = (bench.picture(), bench.undo(&run));
                prop_assert!(report.exceptions(9).is_empty(), "{:?}", report.exceptions(9));
                prop_assert!(bench.picture() == wanted, "{:?}", report.steps(99));
                history.push((report.id.unwrap(), before));
            }
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_overflow_of_the_watch_queue_loses_nothing() {
    let queue: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let mut bench = Bench::with(&[("a", "a"), ("b", "b"), ("deep/kept", "kept"), ("deep/edited", "1")]);
    let before = bench.picture();
    let (run, summary) = bench.run(|project| {
        let mut files = ["a", "b"].map(|name| File::options().append(true).open(project.join(name)).unwrap());
        // Only events that repeat the last one are merged.
        (0..=queue).for_each(|turn| files[turn % 2].write_all(b".").unwrap());
        fs::remove_file(project.join("deep/kept")).unwrap();
        fs::write(project.join("deep/edited"), "2").unwrap();
    });
    assert_eq!(summary.counts.describe(), "3 modified, 1 deleted");
    bench.undo(&run);
    assert_eq!(bench.picture(), before);
}

#[test]
fn an_edit_made_between_the_plan_and_the_undo_stays() {
    let mut bench = Bench::with(&[("changed", "1"), ("deleted", "1"), ("other", "1")]);
    let (run, _) = bench.run(|project| {
        ["changed", "added", "other"].iter().for_each(|name| fs::write(project.join(name), "22").unwrap());
        fs::remove_file(project.join("deleted")).unwrap();
    });
    let undo = bench.plan(&run);
    ["changed", "added", "deleted"]
        .iter()
        .for_each(|name| fs::write(bench.project.join(name), "mine").unwrap());
    let report = bench.carry_out(undo);
    assert_eq!(report.failures.len(), 3, "{report:?}");
    let texts = bench.picture().into_values().skip(1).map(|(_, bytes)| String::from_utf8(bytes).unwrap());
    assert_eq!(Vec::from_iter(texts), ["mine", "mine", "mine", "1"]);
    // Those edits are the person's, so taking the undo back leaves them too.
    assert_eq!(bench.undo(&report.id.unwrap()).changes.describe(), "1 modified");
}

#[test]
fn a_link_put_in_place_of_a_folder_leads_nowhere() {
    let mut bench = Bench::with(&[("folder/file", "inside")]);
    let outside = bench.project.with_file_name("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "never stored").unwrap();
    let (run, _) = bench.run(|project| fs::remove_file(project.join("folder/file")).unwrap());
    let undo = bench.plan(&run);
    fs::remove_dir(bench.project.join("folder"))
        .and_then(|()| symlink(&outside, bench.project.join("folder")))
        .unwrap();
    assert_eq!(bench.carry_out(undo).failures.len(), 1);
    assert!(bench.plan(&run).report.conflicts[0].1.contains("no longer a folder"));
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(Vec::from_iter(bench.recorder().record.index.keys().map(|path| &**path)), ["", "folder"]);
}

#[test]
fn a_pack_cut_off_anywhere_gives_right_bytes_or_names_the_file() {
    let files = [("a", "the first file"), ("b", "the second"), ("c", "the third")];
    let mut kinds = std::collections::BTreeSet::new();
    for length in (0..120).step_by(7) {
        let mut bench = Bench::with(&files);
        let (run, _) = bench
            .run(|project| files.iter().for_each(|(name, _)| fs::remove_file(project.join(name)).unwrap()));
        let pack = File::options().write(true).open(bench.stored("packs/0")).unwrap();
        bench.crash();
        pack.set_len(length).unwrap();
        let report = bench.undo(&run);
        for (name, text) in files {
            let is_named =
                report.left.iter().any(|(path, reason)| path == name && reason.contains("damaged"));
            assert_eq!(
                fs::read_to_string(bench.project.join(name)).ok().as_deref(),
                Some(text).filter(|_| !is_named)
            );
        }
        kinds.insert(report.left.len());
    }
    assert_eq!(kinds.len(), 4);
}

#[test]
fn a_damaged_checkpoint_or_entry_costs_no_other_change() {
    let mut bench = Bench::with(&[("a", "a"), ("b", "b")]);
    bench.run(|project| fs::remove_file(project.join("a")).unwrap());
    let (run, _) = bench.run(|project| fs::remove_file(project.join("b")).unwrap());
    let damaged = ["checkpoint", "entries/0"].map(|name| bench.stored(name));
    bench.crash();
    damaged.iter().for_each(|file| fs::write(file, [0xff; 40]).unwrap());
    assert_eq!(bench.undo(&run).changes.describe(), "1 added");
    assert_eq!(fs::read(bench.project.join("b")).unwrap(), b"b");
}

#[test]
fn a_file_that_changes_before_its_first_copy_is_named_and_never_deleted() {
    let mut bench = Bench::with(&[("early", "old")]);
    let (recorder, author) = (bench.recorder(), author(Work::Command));
    recorder.cut().unwrap();
    recorder.begin(author.clone());
    fs::write(bench.project.join("early"), "newer").unwrap();
    let recorder = bench.recorder();
    recorder.unstored.store_slice(&mut recorder.record);
    assert_eq!(bench.end(&author.id).counts.describe(), "1 modified, 1 not restorable");
    assert!(bench.undo(&author.id).left[0].1.contains("before its first copy"));
    assert_eq!(fs::read(bench.project.join("early")).unwrap(), b"newer");
}

#[test]
fn a_write_through_another_link_is_seen() {
    let mut bench = Bench::with(&[("inside", "1"), ("plain", "1")]);
    let outside = bench.project.with_file_name("outside");
    fs::hard_link(bench.project.join("inside"), &outside).unwrap();
    let (_, summary) = bench.run(|project| {
        fs::write(&outside, "2").unwrap();
        fs::hard_link(project.join("plain"), project.join("twin")).unwrap();
        fs::write(project.join("twin"), "2").unwrap();
    });
    assert_eq!(summary.counts.describe(), "1 added, 2 modified");
}

#[test]
fn a_change_to_a_large_file_costs_only_its_chunks() {
    let mut bench = Bench::with(&[]);
    let mut noise = vec![0; 8 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    fs::write(bench.project.join("big.db"), &noise).unwrap();
    let write = |project: &Path| {
        File::options().write(true).open(project.join("big.db"))?.write_all_at(b"x", 5 << 20)
    };
    let (run, _) = bench.run(|project| write(project).unwrap());
    assert!(bench.stored("packs/0").metadata().unwrap().len() < (8 << 20) + (300 << 10));
    bench.undo(&run);
    assert!(fs::read(bench.project.join("big.db")).unwrap() == noise);
}

#[test]
fn a_marker_that_comes_or_goes_later_loses_nothing() {
    let mut bench = Bench::with(&[("src/own", "own"), ("env/pyvenv.cfg", ""), ("env/lib", "lib")]);
    let (unmarked, _) = bench.run(|project| {
        fs::write(project.join("src/CACHEDIR.TAG"), "").unwrap();
        fs::remove_file(project.join("env/pyvenv.cfg")).unwrap();
    });
    bench.recorder().walk().unwrap();
    bench.crash();
    let (removal, summary) = bench.run(|project| fs::remove_file(project.join("src/own")).unwrap());
    assert_eq!(summary.counts.describe(), "1 deleted");
    [removal, unmarked].iter().for_each(|run| drop(bench.undo(run)));
    assert!(bench.project.join("src/own").exists() && bench.project.join("env/lib").exists());
}

proptest! {
    #![proptest_config(Config { cases: 512, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_git_index_causes_a_panic(version in 2..5_u8, count in 0..4_u8, rest in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..300)) {
        let (index, mut visits) = ([&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, count], &rest].concat(), 0);
        let read = crate::helper::tracking::git_index::read_index(&index, |_| visits += 1);
        prop_assert_eq!(visits, read.map_or(0, |()| count));
    }
}
