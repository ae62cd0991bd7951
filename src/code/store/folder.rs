//! The Code folder on this machine.

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::Read;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use walkdir::{DirEntry, WalkDir};

use super::Store;
use crate::code::artifacts::LARGEST_ARTIFACT;
use crate::failure::{Failure, Result, bail, failed_to};
use crate::state::{resolve_links, write_atomically};

pub struct Folder(pub PathBuf);

impl Folder {
    fn locate(&self, path: &str) -> Result<PathBuf> {
        let found = resolve_links(&self.0.join(path));
        if !found.starts_with(resolve_links(&self.0)) {
            bail!("{path} leads out of the Code folder through a link. Remove the link.");
        }
        Ok(found)
    }
}

#[async_trait]
impl Store for Folder {
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let root = self.locate(folder)?;
        let is_listed = |entry: &DirEntry| {
            entry.file_name().to_str().is_some_and(|name| !name.starts_with('.') && name != "__pycache__")
        };
        let mut files = Vec::new();
        for entry in WalkDir::new(&root).min_depth(1).into_iter().filter_entry(is_listed) {
            match entry.map_err(std::io::Error::from) {
                Ok(entry) if entry.file_type().is_file() => {
                    files.extend(entry.path().strip_prefix(&root).map(|path| path.display().to_string()));
                }
                Err(error) if !matches!(error.kind(), NotFound | NotADirectory) => {
                    return Err(Failure::file("list", &root, &error));
                }
                _ => {}
            }
        }
        files.sort();
        Ok(files)
    }

    async fn read(&self, path: &str) -> Result<Option<String>> {
        let file = self.locate(path)?;
        if !file.is_file() {
            return Ok(None);
        }
        let mut text = String::new();
        let read = fs::File::open(&file)
            .and_then(|file| file.take(LARGEST_ARTIFACT as u64 + 1).read_to_string(&mut text));
        if read.map_err(failed_to("read", &file))? > LARGEST_ARTIFACT {
            bail!("{path} is over 1 MiB, the limit for an artifact.");
        }
        Ok(Some(text))
    }

    async fn write(&self, path: &str, content: &str) -> Result<()> {
        let file = self.locate(path)?;
        let parent = file.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(parent).map_err(failed_to("create", parent))?;
        write_atomically(&file, content.as_bytes(), 0o644)
    }
}
