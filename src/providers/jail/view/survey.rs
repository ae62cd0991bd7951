//! Looks at the host's files and remembers what it saw, so that a run can tell at little cost whether to look again.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MOST_LINKS: usize = 40;

/// A file system's clock may tick this slowly, so a younger time does not show that nothing has happened since.
const COARSEST_TICK: i64 = 2;

#[derive(Default)]
pub struct Survey(BTreeMap<PathBuf, Sighting>);

struct Sighting {
    status: Option<Metadata>,
    /// A change within a folder counts too.
    is_close: bool,
    /// The change time that a folder had when all that was seen in it was last found the same.
    settled_at: Option<(i64, i64)>,
}

pub struct Resolved {
    pub real: PathBuf,
    pub is_folder: bool,
    /// Each link on the way, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Sighting {
    fn stamp(&self, status: Option<&Metadata>) -> Option<(u64, u64, i64, i64)> {
        let status = status?;
        let changed =
            if self.is_close || !status.is_dir() { (status.ctime(), status.ctime_nsec()) } else { (0, 0) };
        Some((status.dev(), status.ino(), changed.0, changed.1))
    }
}

impl Survey {
    /// In a folder that has not changed, no name has come, gone or been replaced. That spares most of the looking.
    pub fn is_current(&mut self) -> bool {
        self.is_current_at(jiff::Timestamp::now().as_second())
    }

    fn is_current_at(&mut self, now: i64) -> bool {
        let mut folders = Vec::<(&Path, bool)>::new();
        let (mut sightings, mut settled) = (self.0.iter_mut().peekable(), Vec::new());
        while let Some((path, seen)) = sightings.next() {
            while folders.pop_if(|(folder, _)| !path.starts_with(folder)).is_some() {}
            let is_in_quiet_folder =
                folders.last().is_some_and(|(folder, is_quiet)| *is_quiet && path.parent() == Some(folder));
            let has_more = sightings.peek().is_some_and(|(next, _)| next.starts_with(path));
            if is_in_quiet_folder
                && !has_more
                && seen.status.as_ref().is_none_or(|it| it.is_dir() && !seen.is_close)
            {
                continue;
            }
            let status = path.symlink_metadata().ok();
            if seen.stamp(seen.status.as_ref()) != seen.stamp(status.as_ref()) {
                return false;
            }
            let changed = status.filter(Metadata::is_dir).map(|status| (status.ctime(), status.ctime_nsec()));
            folders.push((path, changed.is_some() && changed == seen.settled_at));
            settled.push((&mut seen.settled_at, changed.filter(|(second, _)| now - second > COARSEST_TICK)));
        }
        settled.into_iter().for_each(|(settled_at, changed)| *settled_at = changed);
        true
    }

    /// It does not follow a link at the end.
    pub fn look(&mut self, path: &Path) -> Option<Metadata> {
        let look = || Sighting { status: path.symlink_metadata().ok(), is_close: false, settled_at: None };
        self.0.entry(path.into()).or_insert_with(look).status.clone()
    }

    pub fn look_closely(&mut self, path: &Path) -> Option<Metadata> {
        let status = self.look(path);
        self.0.get_mut(path)?.is_close = true;
        status
    }

    /// Empty unless `folder` is one, and no link. Names that are not UTF-8 are left out.
    pub fn list(&mut self, folder: &Path) -> Vec<(PathBuf, fs::FileType)> {
        let entries =
            self.look_closely(folder).filter(Metadata::is_dir).and_then(|_| fs::read_dir(folder).ok());
        let entries =
            entries.into_iter().flatten().flatten().filter(|entry| entry.file_name().to_str().is_some());
        entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect()
    }

    /// `None` if it does not exist, or the way leads through a link in one of the `untrusted` folders.
    pub fn resolve(&mut self, path: &Path, untrusted: &[PathBuf]) -> Option<Resolved> {
        let mut found = Resolved { real: "/".into(), is_folder: true, links: Vec::new() };
        let mut rest = Some(path).filter(|path| path.is_absolute())?.to_owned();
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { return found.real.to_str().is_some().then_some(found) };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::RootDir => found.real = "/".into(),
                Component::ParentDir => _ = found.real.pop(),
                Component::Normal(name) => {
                    let next = found.real.join(name);
                    let status = self.look(&next)?;
                    if !status.is_symlink() {
                        (found.real, found.is_folder) = (next, status.is_dir());
                    } else if found.links.len() < MOST_LINKS
                        && !untrusted.iter().any(|it| next.starts_with(it))
                    {
                        let text = next.read_link().ok().filter(|text| text.to_str().is_some())?;
                        after = text.join(after);
                        found.links.push((next, text));
                    } else {
                        return None;
                    }
                }
                _ => {}
            }
            rest = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_change_is_seen_in_a_folder_that_had_settled() {
        let changes = [
            "touch new",
            "rmdir tool; touch tool",
            "echo longer >settings",
            "touch deep/new",
            "touch listed/a",
        ];
        for change in changes {
            let (folder, mut survey) = (tempfile::tempdir().unwrap(), Survey::default());
            let run = |script| {
                std::process::Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap()
            };
            run("mkdir tool deep listed; touch settings");
            ["new", "tool", "settings", "deep/new"]
                .iter()
                .for_each(|it| drop(survey.resolve(&folder.path().join(it), &[])));
            survey.list(&folder.path().canonicalize().unwrap().join("listed"));
            assert!(survey.is_current_at(i64::MAX) && survey.is_current_at(i64::MAX));
            // The clock must have ticked, as it has for a folder that is truly settled.
            run(
                "until [ -n \"$(touch tool/tick; find tool/tick -newer settings)\" ]; do :; done; rm tool/tick",
            );
            run(change);
            assert!(!survey.is_current_at(i64::MAX), "{change}");
        }
    }
}
