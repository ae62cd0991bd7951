//! Makes files in folders that a jail can change, where a link may lead anywhere. None is ever followed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// The folder that `path` is in, under `root`, and its name there. Missing folders are made, in place of links too.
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
    open().or_else(|_| {
        remove_link(parent, name);
        fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
        Ok(open()?)
    })
}

pub fn remove_link(parent: &OwnedFd, name: &Path) {
    if fs::readlinkat(parent, name, []).is_ok() {
        let _ = fs::unlinkat(parent, name, AtFlags::empty());
    }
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
