//! The Code folder on this machine.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::Store;
use crate::code::artifacts::LARGEST_ARTIFACT;
use crate::failure::{Failure, Result};
use crate::state::{resolve_links, write_atomically};

pub struct Folder(pub PathBuf);

impl Folder {
    fn locate(&self, path: &str) -> Result<PathBuf> {
        let found = resolve_links(&self.0.join(path));
        if !found.starts_with(resolve_links(&self.0)) {
            return Err(Failure::new(format!(
                "{path} leads out of the Code folder through a link. Remove the link."
            )));
        }
        Ok(found)
    }
}

#[async_trait]
impl Store for Folder {
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let root = self.locate(folder)?;
        let (mut files, mut pending) = (Vec::new(), vec![String::new()]);
        while let Some(prefix) = pending.pop() {
            let entries = match fs::read_dir(root.join(&prefix)) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                entries => entries.map_err(|error| Failure::file("list", &root.join(&prefix), &error))?,
            };
            for entry in entries.flatten() {
                match (entry.file_name().to_str().filter(|name| !name.starts_with('.')), entry.file_type()) {
                    (Some(name), Ok(kind)) if kind.is_dir() && name != "__pycache__" => {
                        pending.push(format!("{prefix}{name}/"))
                    }
                    (Some(name), Ok(kind)) if kind.is_file() => files.push(format!("{prefix}{name}")),
                    _ => {}
                }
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
        if read.map_err(|error| Failure::file("read", &file, &error))? > LARGEST_ARTIFACT {
            return Err(Failure::new(format!("{path} is over 1 MiB, the limit for an artifact.")));
        }
        Ok(Some(text))
    }

    async fn write(&self, path: &str, content: &str) -> Result<()> {
        let file = self.locate(path)?;
        let parent = file.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(parent).map_err(|error| Failure::file("create", parent, &error))?;
        write_atomically(&file, content.as_bytes(), 0o644)
    }
}
