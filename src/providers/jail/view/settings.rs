//! Fills the jail's home: copies of the person's settings without their secrets, and links to tools that lie elsewhere.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::site::Site;
use super::survey::Survey;
use crate::config::secrets::{Mask, lookalike};
use crate::helper::files::open_plain;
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

impl Copier<'_> {
    pub fn read(&self, survey: &mut Survey, path: &Path) -> Option<Vec<u8>> {
        let found =
            survey.resolve(path, &self.site.writable).filter(|found| !self.site.is_private(&found.real))?;
        let mut bytes = Vec::new();
        open_plain(&found.real).ok()?.take(LARGEST).read_to_end(&mut bytes).ok()?;
        Some(to_os(&lookalike::starred_out(&from_bytes(&bytes), &self.mask)).as_encoded_bytes().into())
    }

    pub fn copy(&self, survey: &mut Survey, path: &Path, name: &Path) {
        if let Some(text) = self.read(survey, path) {
            self.put(survey, name, &text);
        }
    }

    /// What a command has made of the copy stays until the host's file changes.
    pub fn put(&self, survey: &mut Survey, name: &Path, text: &[u8]) {
        let (folder, parts) = (&self.site.folder, [name.as_os_str().as_encoded_bytes(), text]);
        let (copy, receipt) =
            (folder.join("home").join(name), folder.join("copied").join(short_digest(&parts[..1])));
        let digest = short_digest(&parts);
        if (copy.symlink_metadata().is_err() || fs::read_to_string(&receipt).ok().as_ref() != Some(&digest))
            && File::open(folder.join("home")).and_then(|home| beneath::write(home, name, text)).is_ok()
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
