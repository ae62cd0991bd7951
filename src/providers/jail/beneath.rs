//! Makes files in folders that a jail can change, where a link may lead anywhere. None is ever followed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

/// The folder that `path` is in, under `root`, and its name there. Missing folders are made, in place of whatever else is there.
pub fn make_way(root: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let name = path.file_name().ok_or(Errno::INVAL)?;
    let mut folder = root.as_fd().try_clone_to_owned()?;
    for part in path.parent().into_iter().flatten().filter(|part| *part != "/") {
        folder = make_folder(&folder, part.as_ref())?;
    }
    Ok((folder, name.as_ref()))
}

pub fn make_folder(parent: &OwnedFd, name: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || fs::openat(parent, name, flags, Mode::empty());
    let folder = open().or_else(|error| {
        if ![Errno::NOENT, Errno::NOTDIR, Errno::LOOP].contains(&error) {
            return Err(error);
        }
        clear(parent, name);
        fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)).and_then(|()| open())
    })?;
    // A command may have closed it, and could then not even start in its project.
    let mode = Mode::from_raw_mode(fs::fstat(&folder)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        let _ = fs::fchmod(&folder, mode | Mode::RWXU);
    }
    Ok(folder)
}

/// Frees a name. A file or folder that has it is kept under another.
pub fn clear(parent: &OwnedFd, name: &Path) {
    remove_link(parent, name);
    let aside = name.with_added_extension(format!("moved-{}", crate::ids::random_hex(3)));
    // Not a plain rename, for which the warden would wait on itself.
    let _ = fs::renameat_with(parent, name, parent, aside, RenameFlags::NOREPLACE);
}

fn remove_link(parent: &OwnedFd, name: &Path) {
    if fs::readlinkat(parent, name, []).is_ok() {
        let _ = fs::unlinkat(parent, name, AtFlags::empty());
    }
}

pub fn remove(root: impl AsFd, path: &Path) -> io::Result<()> {
    let (folder, name) = make_way(root, path)?;
    Ok(fs::unlinkat(folder, name, AtFlags::empty())?)
}

pub fn remove_if_empty(root: impl AsFd, path: &Path) -> io::Result<()> {
    let (folder, name) = make_way(root, path)?;
    let status = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let is_empty_file = FileType::from_raw_mode(status.st_mode).is_file() && status.st_size == 0;
    Ok(fs::unlinkat(folder, name, if is_empty_file { AtFlags::empty() } else { AtFlags::REMOVEDIR })?)
}

/// Moves a folder to a path that no jail can reach. The slash refuses anything else.
pub fn move_out(root: impl AsFd, path: &Path, to: &Path) -> io::Result<()> {
    let (folder, name) = make_way(root, path)?;
    Ok(fs::renameat(folder, name.join(""), fs::CWD, to)?)
}

/// Replaces a file or a link.
pub fn write(root: impl AsFd, path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = make_way(root, path)?;
    let _ = fs::unlinkat(&folder, name, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?).write_all(content)
}

/// Replaces only a link.
pub fn link(root: impl AsFd, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = make_way(root, path)?;
    if fs::readlinkat(&folder, name, [])
        .is_ok_and(|old| old.as_bytes() == target.as_os_str().as_encoded_bytes())
    {
        return Ok(());
    }
    remove_link(&folder, name);
    Ok(fs::symlinkat(target, &folder, name)?)
}
