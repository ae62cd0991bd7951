//! From a sandbox to the host. Whatever the sandbox sends, nothing is written outside the destination.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio_util::io::SyncIoBridge;

use super::remote::{BUFFER, Halt, Kind, Remote};
use crate::failure::{Failure, OrFail, Result};
use crate::protocol::Subject;
use crate::state::resolve_links;
use crate::text::quote;

/// Gives the path of the copy.
pub async fn copy(remote: &Remote, source: &str, destination: &Path) -> Result<PathBuf, Halt> {
    let found = remote.look_at(source).await?;
    let to = match super::own_name(source) {
        Some(name) if destination.is_dir() => destination.join(name),
        _ => destination.to_owned(),
    };
    let makes_a_file = found.link.is_some() || !matches!(found.kind, Kind::Folder { .. } | Kind::Absent);
    if makes_a_file && !destination.is_dir() && destination.to_string_lossy().ends_with('/') {
        return Err(
            Failure::new(format!("There is no folder {}. Create it first.", destination.display())).into()
        );
    }
    let unwritable = |error| Failure::file("write", &to, &error);
    // An earlier copy may have left a link here, which would lead this one anywhere.
    if to != destination && to.is_symlink() {
        fs::remove_file(&to).map_err(unwritable)?;
    }
    let (subject, from) = (Subject::Read { path: found.path.clone() }, quote(&found.path));
    let umask = remote.umask();
    match (found.link, found.kind) {
        (Some(link), _) => std::os::unix::fs::symlink(link, &to).map_err(unwritable)?,
        (None, Kind::Absent) => {
            return Err(
                Failure::new(format!("There is no {} in the sandbox. Check the path.", found.path)).into()
            );
        }
        (None, Kind::File { mode, size }) => {
            let (script, to) =
                (format!("cat {from}"), resolve_links(&std::path::absolute(&to).map_err(unwritable)?));
            let existing = fs::metadata(&to).ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
                let mut device =
                    tokio::fs::File::options().write(true).open(&to).await.map_err(unwritable)?;
                remote.run(subject, script, None, &mut device, Some(size)).await?;
                return Ok(to);
            }
            // The old file stays whole until the new one is.
            let (draft, draft_path) =
                tempfile::NamedTempFile::new_in(to.parent().unwrap_or(&to)).map_err(unwritable)?.into_parts();
            let mut draft = tokio::fs::File::from_std(draft);
            remote.run(subject, script, None, &mut draft, Some(size)).await?;
            let permissions =
                existing.map_or(Permissions::from_mode(mode & !umask), |existing| existing.permissions());
            draft.set_permissions(permissions).await.map_err(unwritable)?;
            draft_path.persist(&to).map_err(|error| unwritable(error.error))?;
        }
        (None, Kind::Folder { mode }) => {
            let is_new = !to.exists();
            let (mut sink, archive) = tokio::io::duplex(BUFFER);
            let (archive, folder) = (SyncIoBridge::new(archive), to.clone());
            let unpacking = tokio::task::spawn_blocking(move || unpack(archive, &folder, umask));
            let received = remote.run(subject, format!("tar -cf - -C {from} ."), None, &mut sink, None).await;
            // An unpacker that has given up is the cause of whatever followed.
            let has_given_up =
                unpacking.is_finished() || tokio::io::AsyncWriteExt::write(&mut sink, &[]).await.is_err();
            drop(sink);
            let unpacked = unpacking.await.or_fail("unpack the copy")?.map_err(|error| {
                let cause =
                    std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
                Halt::from(Failure::new(format!("Could not unpack into {}: {error}{cause}.", to.display())))
            });
            if has_given_up { unpacked.and(received) } else { received.and(unpacked) }?;
            if is_new {
                fs::set_permissions(&to, Permissions::from_mode(mode & !umask)).map_err(unwritable)?;
            }
        }
    }
    Ok(to)
}

/// The `tar` crate refuses names with `..`, and paths that lead outside through a link.
fn unpack(source: impl Read, folder: &Path, umask: u32) -> io::Result<()> {
    let mut source = io::BufReader::with_capacity(BUFFER, source);
    // A refused copy sends nothing, and leaves nothing.
    if io::BufRead::fill_buf(&mut source)?.is_empty() {
        return Ok(());
    }
    if !folder.is_dir() {
        fs::create_dir(folder)?;
    }
    let mut archive = tar::Archive::new(source);
    archive.set_mask(umask);
    archive.set_preserve_mtime(false);
    archive.unpack(folder)?;
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use tar::EntryType::{Directory, Link, Regular, Symlink};

    use super::*;

    /// Written byte by byte, as the builder refuses such names.
    fn archive(entries: &[(tar::EntryType, &str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, link) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            let content = if *kind == Regular { "planted" } else { "" };
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o4777);
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn an_archive_never_reaches_outside_the_destination() {
        let root = tempfile::tempdir_in("/tmp").unwrap();
        let outside = root.path().join("outside");
        let absolute = format!("{}/victim", outside.display());
        let attacks = [
            vec![(Regular, "../outside/victim", "")],
            vec![(Regular, absolute.as_str(), "")],
            vec![(Symlink, "way", "../outside"), (Regular, "way/victim", "")],
            vec![(Symlink, "way", "../outside"), (Regular, "way/deeper/new", "")],
            vec![(Symlink, "way", "../outside"), (Directory, "way", "")],
            vec![(Directory, "way", ""), (Symlink, "way", "../outside")],
            vec![(Symlink, "file", absolute.as_str()), (Regular, "file", "")],
            vec![(Link, "file", absolute.as_str()), (Regular, "file", "")],
        ];
        fs::create_dir(&outside).unwrap();
        fs::set_permissions(&outside, Permissions::from_mode(0o700)).unwrap();
        fs::write(&absolute, "whole").unwrap();
        for (number, attack) in attacks.iter().enumerate() {
            let _ = unpack(&archive(attack)[..], &root.path().join(number.to_string()), 0);
            assert_eq!(fs::read_to_string(&absolute).unwrap(), "whole", "{attack:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{attack:?}");
            assert_eq!(fs::metadata(&outside).unwrap().permissions().mode() & 0o7777, 0o700, "{attack:?}");
        }
        unpack(&archive(&[(Regular, "plain", "")])[..], &root.path().join("good"), 0o022).unwrap();
        assert_eq!(
            fs::metadata(root.path().join("good/plain")).unwrap().permissions().mode() & 0o7777,
            0o755
        );
    }
}
