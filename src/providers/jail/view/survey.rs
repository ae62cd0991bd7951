//! Looks at the host's files and remembers what it saw, so that a run can tell at little cost whether to look again.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Survey(BTreeMap<PathBuf, Sighting>);

struct Sighting {
    status: Option<Metadata>,
    /// A change within a folder counts too.
    is_close: bool,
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
    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, seen)| {
            seen.stamp(seen.status.as_ref()) == seen.stamp(path.symlink_metadata().ok().as_ref())
        })
    }

    /// It does not follow a link at the end.
    pub fn look(&mut self, path: &Path) -> Option<Metadata> {
        let look = || Sighting { status: path.symlink_metadata().ok(), is_close: false };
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
