//! Which of the host's files a sandbox should have, and which of them it cannot be given.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::config::{Settings, Stamp, expand_tilde, stamp};
use crate::failure::Result;
use crate::state::resolve_links;

/// Those that end in `_cache`, and `browser_screenshots`, are in homes that an early Hermes made.
pub const FOLDERS: [&str; 20] = [
    "skills",
    "attachments",
    "composer-pastes",
    "images",
    "cache/audio",
    "cache/delegation",
    "cache/documents",
    "cache/generated",
    "cache/images",
    "cache/screenshots",
    "cache/spillover",
    "cache/videos",
    "cache/web",
    "audio_cache",
    "browser_screenshots",
    "delegation_cache",
    "document_cache",
    "image_cache",
    "video_cache",
    "web_cache",
];
const SETTINGS: [&str; 3] = [".env", "config.yaml", "auth.json"];

/// By path under the sandbox's folder: a stamp that changes when the file does.
pub type Files = BTreeMap<String, String>;

#[derive(Default, PartialEq)]
pub struct Wanted {
    /// Skills and caches.
    pub files: Files,
    pub credentials: Files,
    /// `skills.external_dirs`, each with the name that Hermes gives it in a sandbox.
    pub external: Vec<(String, PathBuf)>,
    /// Each with its reason.
    pub left_out: Vec<String>,
}

/// The places where a new file shows without a walk.
#[derive(Default)]
pub struct Watched(Vec<(PathBuf, Stamp)>);

impl Watched {
    /// False if it is not there, in which case its parent shows when it comes.
    fn add(&mut self, path: PathBuf) -> bool {
        let Some(now) = stamp(&path) else { return false };
        self.0.push((path, now));
        true
    }

    pub fn has_changed(&self) -> bool {
        self.0.iter().any(|(path, then)| stamp(path) != Some(*then))
    }
}

impl Wanted {
    pub fn list(settings: &Settings) -> Result<(Self, Watched)> {
        let (home, mut wanted, mut watched) = (settings.config().home(), Self::default(), Watched::default());
        for name in ["", "cache", "config.yaml"] {
            watched.add(home.join(name));
        }
        for folder in FOLDERS.iter().filter(|folder| watched.add(home.join(folder))) {
            wanted.add_folder(folder, &home.join(folder));
        }
        for listed in settings.config().list("skills.external_dirs")? {
            let folder = resolve_links(&home.join(expand_tilde(listed.trim(), settings.env())?));
            let is_known = wanted.external.iter().any(|(_, known)| *known == folder);
            if listed.trim().is_empty() || is_known || folder == resolve_links(&home.join("skills")) {
                continue;
            }
            if !folder.is_dir() {
                wanted.left_out.push(format!("{listed} (in skills.external_dirs, and not a folder)"));
                continue;
            }
            let name = format!("external_skills/{}", wanted.external.len());
            wanted.add_folder(&name, &folder);
            wanted.external.push((name, folder));
        }
        for listed in settings.list("credential_files")? {
            watched.add(home.join(&listed));
            match credential(home, &listed) {
                Ok((name, status)) => {
                    wanted.files.remove(&name);
                    wanted.credentials.insert(name, stamp_of(&status));
                }
                Err(why) => wanted.left_out.push(format!("{listed} (in credential_files, and {why})")),
            }
        }
        Ok((wanted, watched))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.credentials.is_empty()
    }

    /// Links within it are passed over, as one could lead to any file of the host.
    fn add_folder(&mut self, name: &str, folder: &Path) {
        let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != ".git") {
            let path =
                entry.as_ref().map_or_else(|error| error.path().unwrap_or(folder), |entry| entry.path());
            let inside = Path::new(name).join(path.strip_prefix(folder).unwrap_or(path));
            let why = match (entry.as_ref().ok().and_then(|entry| entry.metadata().ok()), inside.to_str()) {
                (Some(status), _) if status.is_dir() => continue,
                (Some(status), _) if status.is_symlink() => "a link",
                (Some(status), _) if !status.is_file() => "not a file",
                (_, None) => "its name is not UTF-8",
                (Some(status), Some(inside)) if is_readable(path) => {
                    self.files.insert(inside.into(), stamp_of(&status));
                    continue;
                }
                _ => "unreadable",
            };
            self.left_out.push(format!("{} ({why})", inside.display()));
        }
    }
}

/// Its name in a sandbox is the one that is listed, even if that is a link.
fn credential(home: &Path, listed: &str) -> Result<(String, Metadata), &'static str> {
    let (path, real_home) = (home.join(listed), resolve_links(home));
    let real = path.canonicalize().map_err(|_| "missing")?;
    let inside = real.strip_prefix(&real_home).map_err(|_| "outside the Hermes home")?;
    if SETTINGS.iter().any(|name| resolve_links(&real_home.join(name)) == real) {
        return Err("one of Hermes's own settings");
    }
    let status = real.metadata().ok().filter(|status| status.is_file() && is_readable(&real));
    let name = path.strip_prefix(home).ok().filter(|name| super::sent::stays_inside(name)).unwrap_or(inside);
    let name = name.components().collect::<PathBuf>().to_string_lossy().into_owned();
    Ok((name, status.ok_or("not a readable file")?))
}

fn is_readable(path: &Path) -> bool {
    access(path, Access::READ_OK).is_ok()
}

fn stamp_of(status: &Metadata) -> String {
    format!("{}-{}.{}", status.len(), status.ctime(), status.ctime_nsec())
}
