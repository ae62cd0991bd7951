//! The audit log: JSON lines, appended before a run starts and again when it ends.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::locked;
use crate::failure::{Failure, OrFail, Result, failed_to};
use crate::protocol::{LogEntry, Target};
use crate::state::StateDirs;

const FORMAT_VERSION: u32 = 1;
const ROTATE_AT: u64 = 32 << 20;
/// Older files kept beside the current one.
const GENERATIONS: u32 = 7;
const BLOCK: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    version: u32,
    #[serde(flatten)]
    entry: T,
}

pub struct Audit {
    folder: PathBuf,
    rotate_at: u64,
    file: Mutex<Option<File>>,
}

impl Audit {
    pub fn new(places: &StateDirs) -> Self {
        Self { folder: places.host.clone(), rotate_at: ROTATE_AT, file: Mutex::default() }
    }

    pub fn record(&self, entry: &LogEntry) -> Result<()> {
        let mut line =
            serde_json::to_vec(&Line { version: FORMAT_VERSION, entry }).or_fail("encode a log entry")?;
        line.push(b'\n');
        self.append(&line).map_err(failed_to("write the audit log", &generation(&self.folder, 0)))
    }

    fn append(&self, line: &[u8]) -> io::Result<()> {
        let mut current = locked(&self.file);
        let status = current.as_ref().map(File::metadata).transpose()?;
        if status.as_ref().is_some_and(|status| status.len() >= self.rotate_at) {
            *current = None;
            self.rotate()?;
        }
        let mut file = match current.take() {
            Some(file) if status.is_some_and(|status| status.nlink() > 0) => file,
            _ => open_at_a_line_start(&generation(&self.folder, 0))?,
        };
        // After a failure the file is opened anew, which closes off a torn line.
        file.write_all(line)?;
        *current = Some(file);
        Ok(())
    }

    fn rotate(&self) -> io::Result<()> {
        for age in (0..GENERATIONS).rev() {
            match fs::rename(generation(&self.folder, age), generation(&self.folder, age + 1)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The newest runs whose entry contains `search`, oldest first. It reads backwards, and only as far as it must.
    pub async fn newest(&self, limit: usize, search: Option<String>, only: Target) -> Result<Vec<LogEntry>> {
        let folder = self.folder.clone();
        let reading =
            tokio::task::spawn_blocking(move || read_newest(&folder, limit, search.as_deref(), &only));
        reading.await.or_fail("read the audit log")?
    }
}

fn generation(folder: &Path, age: u32) -> PathBuf {
    folder.join(if age == 0 { "audit.jsonl".into() } else { format!("audit.{age}.jsonl") })
}

fn open_at_a_line_start(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)?;
    let mut last = *b"\n";
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, offset)?;
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

fn read_newest(folder: &Path, limit: usize, search: Option<&str>, only: &Target) -> Result<Vec<LogEntry>> {
    let search = search.unwrap_or_default().to_ascii_lowercase();
    let as_stored = serde_json::to_string(&search).unwrap_or_default();
    let finder = memchr::memmem::Finder::new(as_stored.get(1..as_stored.len() - 1).unwrap_or_default());
    let (mut entries, mut seen, mut lowered) = (Vec::new(), HashSet::new(), Vec::new());
    let mut wants_more = |line: &[u8]| {
        lowered.clear();
        lowered.extend(line.iter().map(u8::to_ascii_lowercase));
        if entries.len() < limit
            && finder.find(&lowered).is_some()
            && let Ok(Line::<LogEntry> { entry, .. }) = serde_json::from_slice(line)
            && only.admits(&entry.run.backend, entry.run.project.as_deref())
            && mentions(&entry, &search)
            && seen.insert(entry.run.run_id.clone())
        {
            entries.push(entry);
        }
        entries.len() < limit
    };
    for age in 0..=GENERATIONS {
        let path = generation(folder, age);
        match File::open(&path).and_then(|file| each_line_backwards(&file, &mut wants_more)) {
            Ok(false) => break,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Failure::file("read", &path, &error));
            }
            _ => {}
        }
    }
    entries.reverse();
    entries.sort_by_key(|entry| entry.run.time);
    Ok(entries)
}

/// Looks at values alone, so that a search for `status` does not match every line.
fn mentions(entry: &LogEntry, search: &str) -> bool {
    let holds = |value: &serde_json::Value| {
        value.as_str().is_some_and(|text| text.to_ascii_lowercase().contains(search))
    };
    search.is_empty()
        || entry.rules.iter().any(|rule| rule.to_ascii_lowercase().contains(search))
        || entry.grants.iter().any(|grant| grant.id.contains(search))
        || serde_json::to_value(entry)
            .is_ok_and(|value| value.as_object().is_some_and(|all| all.values().any(holds)))
}

/// Stops when `wants_more` says no, and says whether it still wanted more at the start of the file.
fn each_line_backwards(file: &File, wants_more: &mut impl FnMut(&[u8]) -> bool) -> io::Result<bool> {
    let mut end = file.metadata()?.len();
    let mut unfinished = Vec::new();
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        block.append(&mut unfinished);
        let mut line_end = block.len();
        for newline in memchr::memrchr_iter(b'\n', &block) {
            if !wants_more(&block[newline + 1..line_end]) {
                return Ok(false);
            }
            line_end = newline;
        }
        block.truncate(line_end);
        (unfinished, end) = (block, start);
    }
    Ok(wants_more(&unfinished))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: usize, exit_code: Option<i32>) -> LogEntry {
        serde_json::from_value(serde_json::json!({
            "run_id": format!("run{number}"), "time": "2026-01-01T00:00:00Z", "caller": "you", "backend": "box",
            "command": format!("echo \"Number {number}\" {}", "x".repeat(number % 7 * 900)), "rules": [],
            "exit_code": exit_code,
        }))
        .unwrap()
    }

    fn audit(folder: &Path, rotate_at: u64) -> Audit {
        Audit { folder: folder.into(), rotate_at, file: Mutex::default() }
    }

    #[test]
    fn reads_each_runs_last_line_across_blocks_and_rotations() {
        let folder = tempfile::tempdir().unwrap();
        let audit = audit(folder.path(), 2 * BLOCK);
        for number in 0..300 {
            audit.record(&entry(number, None)).unwrap();
            audit.record(&entry(number, Some(0))).unwrap();
        }
        assert!(generation(folder.path(), 2).exists());
        let expected: Vec<_> = (0..300).map(|number| entry(number, Some(0))).collect();
        assert!(read_newest(folder.path(), 1000, None, &Target::default()).unwrap() == expected);
        assert_eq!(read_newest(folder.path(), 2, None, &Target::default()).unwrap(), expected[298..]);
        assert_eq!(
            read_newest(folder.path(), 9, Some("\"number 12\""), &Target::default()).unwrap(),
            expected[12..13]
        );
        assert!(read_newest(folder.path(), 9, Some("caller"), &Target::default()).unwrap().is_empty());
    }

    #[test]
    fn keeps_a_bounded_number_of_files() {
        let folder = tempfile::tempdir().unwrap();
        let audit = audit(folder.path(), 1);
        (0..20).for_each(|number| audit.record(&entry(number, None)).unwrap());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), GENERATIONS as usize + 1);
    }

    #[test]
    fn a_torn_line_costs_no_other() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(generation(folder.path(), 0), r#"{"version":1,"run_"#).unwrap();
        audit(folder.path(), ROTATE_AT).record(&entry(1, None)).unwrap();
        assert_eq!(read_newest(folder.path(), 9, None, &Target::default()).unwrap(), [entry(1, None)]);
    }
}
