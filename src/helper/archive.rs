//! Folders as tar archives. Whatever an archive holds, nothing is written outside the folder that it is unpacked in.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use tar::EntryType;

use super::files::{self, Attributes, about, draft_name};
use super::frame::PIECE;

/// Paths under a folder, parents first. The folder itself is the empty path.
pub type Listing = Vec<(PathBuf, fs::Metadata)>;

/// Listing a folder before it is packed lets it be copied into itself. Also names what no archive can hold.
pub fn list(root: &Path) -> io::Result<(Listing, Vec<String>)> {
    let (mut listing, mut left_out) = (Listing::new(), Vec::new());
    for entry in walkdir::WalkDir::new(root) {
        let entry = entry?;
        let (status, name) =
            (if entry.depth() == 0 { root.metadata()? } else { entry.metadata()? }, entry.path());
        if status.is_dir() || status.is_file() || status.is_symlink() {
            listing.push((name.strip_prefix(root).unwrap_or(name).into(), status));
        } else {
            left_out.push(name.display().to_string());
        }
    }
    Ok((listing, left_out))
}

pub fn pack(root: &Path, listing: &Listing, to: impl Write) -> io::Result<()> {
    write_entries(root, listing, true, to)
}

/// As a pack and an unpack, but only the names pass through an archive. `copy_file` fills each file from its source.
pub fn copy(
    from: &Path,
    listing: &Listing,
    to: &Path,
    umask: u32,
    mut copy_file: impl FnMut(&Path, &File) -> io::Result<()>,
) -> io::Result<()> {
    let (names, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let (result, packed) = std::sync::mpsc::channel();
        std::thread::Builder::new()
            .spawn_scoped(scope, move || result.send(write_entries(from, listing, false, writer)))?;
        let source = BufReader::new(names).chain(Verdict(packed));
        place(to, umask, source, &mut |name, _, file| copy_file(&from.join(name), file))
    })
}

/// Follows an archive, and fails if its making did.
struct Verdict(std::sync::mpsc::Receiver<io::Result<()>>);

impl Read for Verdict {
    fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
        self.0.recv().unwrap_or(Ok(())).map(|()| 0)
    }
}

fn write_entries(root: &Path, listing: &Listing, has_contents: bool, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(PIECE, to));
    for (name, status) in listing {
        let (path, mut header) = (root.join(name), tar::Header::new_gnu());
        header.set_metadata(status);
        header.set_mode(status.mode() & 0o777);
        // Tar has whole seconds, which are too coarse for `make`. No unpacker can restore a ctime, so it has the rest.
        header.as_gnu_mut().into_iter().for_each(|gnu| gnu.set_ctime(status.mtime_nsec().unsigned_abs()));
        let appended = if status.is_symlink() {
            fs::read_link(&path).and_then(|link| archive.append_link(&mut header, name, link))
        } else if status.is_dir() || !has_contents {
            header.set_size(0);
            archive.append_data(&mut header, Path::new(".").join(name), io::empty())
        } else {
            let exactly = |file: File| file.chain(EndedEarly).take(status.len());
            File::open(&path).and_then(|file| archive.append_data(&mut header, name, exactly(file)))
        };
        appended.map_err(about(&path))?;
    }
    archive.into_inner()?.flush()
}

/// An archive of one link, under another name.
pub fn pack_link(link: &Path, name: &str, to: impl Write) -> io::Result<()> {
    let (mut archive, mut header) = (tar::Builder::new(to), tar::Header::new_gnu());
    header.set_metadata(&link.symlink_metadata()?);
    archive.append_link(&mut header, name, fs::read_link(link)?).and_then(|()| archive.finish())
}

/// Follows a source whose length was promised.
pub struct EndedEarly;

impl Read for EndedEarly {
    fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it ended before all of it was copied"))
    }
}

/// A new folder appears only once it is complete. In one that exists, each file does.
pub fn unpack(root: &Path, umask: u32, source: impl Read) -> io::Result<()> {
    place(root, umask, source, &mut |_, mut content, mut file| files::pour(&mut content, &mut file))
}

/// Fills a file, given its name and its content in the archive.
type Filler<'a> = dyn FnMut(&Path, &mut dyn io::BufRead, &File) -> io::Result<()> + 'a;

fn place(root: &Path, umask: u32, source: impl Read, filler: &mut Filler) -> io::Result<()> {
    if root.exists() {
        return fill(root, false, umask, source, filler).map_err(about(root));
    }
    let draft = root.with_file_name(draft_name());
    let filled = fs::create_dir(&draft).and_then(|()| fill(&draft, true, umask, source, filler));
    let renamed = filled.and_then(|()| fs::rename(&draft, root));
    renamed.inspect_err(|_| files::remove_tree(&draft)).map_err(about(root))
}

fn fill(root: &Path, is_draft: bool, umask: u32, source: impl Read, filler: &mut Filler) -> io::Result<()> {
    let root = File::open(root)?;
    let mut archive = tar::Archive::new(source);
    let (mut new_folders, mut last) = (Vec::new(), (PathBuf::new(), root.try_clone()?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (path, header) = (inside(&entry.path()?)?, entry.header());
        let nanoseconds =
            header.as_gnu().and_then(|gnu| gnu.ctime().ok()).filter(|ctime| *ctime < 1_000_000_000);
        let modified = Some((header.mtime()?.cast_signed(), nanoseconds.unwrap_or(0) as u32));
        let (attributes, kind) =
            (Attributes { mode: header.mode()? & 0o777 & !umask, modified }, header.entry_type());
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            new_folders.extend(is_draft.then_some((path, attributes)));
            continue;
        };
        let mut make = || {
            if last.0 != parent {
                last = (parent.into(), open_folder(&root, parent, Some(umask))?);
            }
            let (folder, size) = (&last.1, entry.size());
            match (kind, entry.link_name()?) {
                (EntryType::Directory, _) => match rustix::fs::mkdirat(folder, name, Mode::RWXU) {
                    Err(Errno::EXIST) => open_folder(folder, name.as_ref(), None).map(drop),
                    made => Ok(made.map(|()| new_folders.push((path.clone(), attributes)))?),
                },
                (EntryType::Symlink, Some(target)) => {
                    link(folder, name, |draft| Ok(rustix::fs::symlinkat(&*target, folder, draft)?))
                }
                (EntryType::Link, Some(target)) => link(folder, name, |draft| {
                    let target = inside(&target)?;
                    let holder = open_folder(&root, target.parent().unwrap_or(&target), None)?;
                    let source = target.file_name().unwrap_or_default();
                    Ok(rustix::fs::linkat(holder, source, folder, draft, AtFlags::empty())?)
                }),
                (EntryType::Regular | EntryType::GNUSparse, _) => {
                    let exactly = (&mut entry).chain(EndedEarly).take(size);
                    let mut content = BufReader::with_capacity(size.min(PIECE as u64) as usize, exactly);
                    let mut fill = |file: &File| filler(&path, &mut content, file);
                    if !is_draft {
                        return files::replace(folder, name, attributes, fill, true).map(drop);
                    }
                    let file = files::create(folder, name)?;
                    fill(&file).and_then(|()| attributes.apply(&file))
                }
                _ => Ok(()),
            }
        };
        make().map_err(about(&path))?;
    }
    // The sender may yet report that it failed.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    // Last, as filling a folder changes its time, and its mode may forbid that.
    new_folders.reverse();
    new_folders.iter().try_for_each(|(path, attributes)| attributes.apply(&open_folder(&root, path, None)?))
}

fn inside(path: &Path) -> io::Result<PathBuf> {
    let checked = path.components().filter(|part| *part != Component::CurDir).map(|part| match part {
        Component::Normal(name) => Ok(name),
        _ => Err(io::Error::other(format!("{} leads out of the folder", path.display()))),
    });
    checked.collect()
}

/// Follows no link. With a umask, it makes what is missing.
fn open_folder(root: &File, path: &Path, umask: Option<u32>) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    path.iter().try_fold(root.try_clone()?, |parent, name| {
        let open = || rustix::fs::openat(&parent, name, flags, Mode::empty());
        let opened = match (open(), umask) {
            (Err(Errno::NOENT), Some(umask)) => {
                rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode((0o777 & !umask) as _))
                    .and_then(|()| open())
            }
            (opened, _) => opened,
        };
        Ok(opened?.into())
    })
}

fn link(folder: &File, name: &OsStr, make: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
    let draft = draft_name();
    make(&draft)?;
    let renamed = rustix::fs::renameat(folder, &draft, folder, name);
    let _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty());
    Ok(renamed?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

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
            header.set_mtime(0);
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
        fs::set_permissions(&outside, fs::Permissions::from_mode(0o700)).unwrap();
        fs::write(&absolute, "whole").unwrap();
        for (number, attack) in attacks.iter().enumerate() {
            // Into a new folder, and then into one that exists.
            let folder = root.path().join(number.to_string());
            for _ in 0..2 {
                let _ = (unpack(&folder, 0, &archive(attack)[..]), fs::create_dir(&folder));
            }
            assert_eq!(fs::read_to_string(&absolute).unwrap(), "whole", "{attack:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{attack:?}");
            assert_eq!(fs::metadata(&outside).unwrap().permissions().mode() & 0o7777, 0o700, "{attack:?}");
        }
        unpack(&root.path().join("good"), 0o022, &archive(&[(Regular, "plain", "")])[..]).unwrap();
        assert_eq!(fs::metadata(root.path().join("good/plain")).unwrap().mode() & 0o7777, 0o755);
    }
}
