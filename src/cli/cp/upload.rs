//! From the host into a sandbox.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tokio_util::io::SyncIoBridge;

use super::remote::{BUFFER, Halt, Kind, Remote, Source};
use crate::cli::print;
use crate::failure::{Failure, Result};
use crate::protocol::Subject;
use crate::text::quote;

pub async fn copy(remote: &Remote, source: &str, destination: &str) -> Result<(), Halt> {
    let from = PathBuf::from(source);
    let status = fs::symlink_metadata(&from).map_err(|error| Failure::file("read", &from, &error))?;
    let found = remote.look_at(destination).await?;
    let path = match (&found.kind, super::own_name(source)) {
        (Kind::Folder { .. }, Some(name)) => format!("{}/{name}", found.path.trim_end_matches('/')),
        (Kind::Absent, _) if destination.ends_with('/') && !status.is_dir() => {
            return Err(Failure::new(format!(
                "There is no folder {} in the sandbox. Create it first.",
                found.path
            ))
            .into());
        }
        _ => found.path,
    };
    let (to, mode) = (quote(&path), status.mode() & 0o777);
    // As with `cp`, what is already there keeps its mode, and the sandbox's umask applies to what is new.
    let if_new = |make: &str, fill: &str| {
        format!(
            "new=; [ -e {to} ] || new=1; {make} && {fill} && if [ \"$new\" ]; then chmod \"$(printf %o $((0{mode:o} & ~0$(umask))))\" {to}; fi"
        )
    };
    let mut judged = path.clone();
    let (script, input, total) = if status.is_symlink() {
        let link = fs::read_link(&from).map_err(|error| Failure::file("read", &from, &error))?;
        (format!("ln -sfn -- {} {to}", quote(&link.to_string_lossy())), None, None)
    } else if status.is_dir() {
        let entries = walk(&from)?;
        let written = entries.iter().map(|(name, _)| format!("{path}/{}", name.display()));
        judged = remote
            .gravest_write(std::iter::once(judged).chain(written))
            .await?
            .unwrap_or_else(|| path.clone());
        let total =
            entries.iter().filter(|(_, status)| status.is_file()).map(|(_, status)| status.len()).sum();
        let script =
            if_new(&format!("{{ [ -d {to} ] || mkdir -m 700 {to}; }}"), &format!("tar -xmof - -C {to}"));
        (script, Some(produce(move |archive| pack(&from, entries, archive))), Some(total))
    } else {
        let mut file = File::open(&from).map_err(|error| Failure::file("read", &from, &error))?;
        let read = move |to: &mut dyn Write| {
            io::copy(&mut file, to).map(drop).map_err(|error| Failure::file("read", &from, &error))
        };
        // The old file is untouched until all of the new one has arrived, even when the two are one file.
        let draft = format!("\"$(dirname {to})\"/.hermes-sandbox-{}", crate::ids::random_hex(4));
        let receive = format!(
            "draft={draft}; trap 'rm -f \"$draft\"' EXIT; trap exit TERM; (umask 77; cat >\"$draft\")"
        );
        let place = format!(r#"if [ "$new" ]; then mv "$draft" {to}; else cat "$draft" >{to}; fi"#);
        let is_sized = status.is_file() && status.len() > 0;
        let is_whole = if is_sized {
            format!(r#"[ "$(wc -c <"$draft")" -ge {} ] && "#, status.len())
        } else {
            String::new()
        };
        (if_new(&receive, &format!("{is_whole}{place}")), Some(produce(read)), Some(status.len()))
    };
    remote.run(Subject::Write { path: judged }, script, input, &mut tokio::io::sink(), total).await
}

fn produce(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Source {
    let (bytes, sink) = tokio::io::duplex(BUFFER);
    let mut sink = BufWriter::with_capacity(BUFFER, SyncIoBridge::new(sink));
    Source { bytes, writer: tokio::task::spawn_blocking(move || write(&mut sink)) }
}

/// Everything under `root`, parents first. Listing it beforehand lets a folder be copied into itself.
fn walk(root: &Path) -> Result<Vec<(PathBuf, fs::Metadata)>> {
    let (mut entries, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        let unreadable = |error| Failure::file("read", &root.join(&folder), &error);
        for entry in fs::read_dir(root.join(&folder)).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (name, status) = (folder.join(entry.file_name()), entry.metadata().map_err(unreadable)?);
            if status.is_dir() {
                pending.push(name.clone());
            } else if !status.is_file() && !status.is_symlink() {
                print::note(&format!(
                    "Left out {}, which is not a file, folder or link.",
                    entry.path().display()
                ));
                continue;
            }
            entries.push((name, status));
        }
    }
    Ok(entries)
}

fn pack(root: &Path, entries: Vec<(PathBuf, fs::Metadata)>, to: &mut dyn Write) -> Result<()> {
    let mut archive = tar::Builder::new(to);
    for (name, status) in entries {
        let path = root.join(&name);
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&status);
        header.set_mode(status.mode() & 0o777);
        let appended = if status.is_symlink() {
            fs::read_link(&path).and_then(|link| archive.append_link(&mut header, &name, link))
        } else if status.is_dir() {
            archive.append_data(&mut header, &name, io::empty())
        } else {
            // The header's size is a promise, even if the file changes meanwhile.
            let exactly = |file| io::Read::take(io::Read::chain(file, Shrunk), status.len());
            File::open(&path).and_then(|file| archive.append_data(&mut header, &name, exactly(file)))
        };
        appended.map_err(|error| Failure::file("read", &path, &error))?;
    }
    archive.finish().map_err(|error| Failure::file("read", root, &error))
}

struct Shrunk;

impl io::Read for Shrunk {
    fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it shrank while it was being copied"))
    }
}
