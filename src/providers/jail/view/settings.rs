//! Fills the jail's home: copies of the person's settings without their secrets, and links to tools that lie elsewhere.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::site::Site;
use super::survey::Survey;
use crate::config::secrets::{Mask, settings_file};
use crate::helper::files::read_start;
use crate::helper::os_text::{from_bytes, to_os};
use crate::ids::short_digest;
use crate::providers::jail::beneath;

/// No settings file is larger.
const LARGEST: u64 = 1 << 20;

/// A file that cannot be put there is done without: a command has put something else in its way.
pub struct Copier<'a> {
    pub site: &'a Site,
    pub mask: Mask,
    /// The path that the jail's home has inside.
    pub home: PathBuf,
}

pub struct Starred {
    pub text: Vec<u8>,
    /// If it had no secret.
    clean_original: Option<PathBuf>,
}

impl Copier<'_> {
    /// The file's path without links, and its content.
    pub fn source(&self, survey: &mut Survey, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
        let real =
            survey.resolve(path, &self.site.writable).filter(|it| !self.site.is_private(&it.real))?.real;
        read_start(&real, LARGEST).ok().map(|bytes| (real, bytes))
    }

    pub fn read(&self, survey: &mut Survey, path: &Path) -> Option<Starred> {
        let (real, bytes) = self.source(survey, path)?;
        let name = path.file_name()?.to_string_lossy();
        let text = settings_file::starred_out(&name, &from_bytes(&bytes), &self.mask);
        let text: Vec<u8> = to_os(&text).as_encoded_bytes().into();
        // A command could swap such a file for a link while it is being opened.
        (!self.site.is_writable(&real))
            .then(|| Starred { clean_original: (text == bytes).then_some(real), text })
    }

    /// Gives the original if that must be readable too. Where the jail's home is elsewhere, a tool that searches the
    /// project's parents finds the person's, and fails if it cannot read the file there.
    pub fn copy(&self, survey: &mut Survey, path: &Path, name: &Path) -> Option<PathBuf> {
        let starred = self.read(survey, path);
        self.put(survey, name, starred.as_ref().map(|starred| &*starred.text));
        if let Some(found) =
            survey.resolve(path, &self.site.writable).filter(|it| self.site.is_writable(&it.real))
        {
            self.link(name, &found.real);
        }
        starred?.clean_original.filter(|_| self.home != self.site.home)
    }

    /// What a command has made of the copy stays until the host's file changes. With no text, there is to be no copy.
    pub fn put(&self, survey: &mut Survey, name: &Path, text: Option<&[u8]>) {
        let (home, named) = (self.site.folder.join("home"), name.as_os_str().as_encoded_bytes());
        let (copy, receipt) = (home.join(name), self.site.folder.join("copied").join(short_digest(&[named])));
        let Some(text) = text else {
            if fs::remove_file(receipt).is_ok() {
                let _ = File::open(home).and_then(|home| beneath::remove(home, name));
            }
            return;
        };
        let digest = short_digest(&[text]);
        if (copy.symlink_metadata().is_err() || fs::read_to_string(&receipt).ok().as_ref() != Some(&digest))
            && File::open(home).and_then(|home| beneath::write(home, name, text)).is_ok()
        {
            let _ = fs::write(receipt, digest);
        }
        survey.look(&copy);
    }

    pub fn link(&self, name: &Path, target: &Path) {
        if self.home.join(name) != target {
            let _ =
                File::open(self.site.folder.join("home")).and_then(|home| beneath::link(home, name, target));
        }
    }
}
