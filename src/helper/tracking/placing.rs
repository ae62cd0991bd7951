//! Changes a path in one step, and only if it is still the file that was seen there.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;

use super::state::Node;
use super::tree::look_at;

/// Its kind is `AlreadyExists`.
pub fn edited_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, "it changed meanwhile, and was left so")
}

fn require(folder: BorrowedFd<'_>, name: &OsStr, old: &Node) -> io::Result<()> {
    let now = look_at(folder, name)?.node;
    if old.is_unwritten(&now) && old.state.mode == now.state.mode { Ok(()) } else { Err(edited_meanwhile()) }
}

/// Removes a file or a link, by way of the name `aside`.
pub fn remove(folder: BorrowedFd<'_>, name: &OsStr, aside: &OsStr, old: &Node) -> io::Result<()> {
    require(folder, name, old)?;
    rename_to_free_name(folder, name, aside)?;
    if let Err(error) = require(folder, aside, old) {
        return rename_to_free_name(folder, aside, name).and(Err(error));
    }
    Ok(rustix::fs::unlinkat(folder, aside, AtFlags::empty())?)
}

/// Has `write` make `draft`, and puts that in the place of `old`, which may be absent.
pub fn put(
    folder: BorrowedFd<'_>,
    draft: &OsStr,
    name: &OsStr,
    old: &Node,
    write: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let discard = || _ = rustix::fs::unlinkat(folder, draft, AtFlags::empty());
    let written = write();
    if old.state.is_absent() {
        return written.and_then(|()| rename_to_free_name(folder, draft, name)).inspect_err(|_| discard());
    }
    let swap = || rustix::fs::renameat_with(folder, draft, folder, name, RenameFlags::EXCHANGE);
    let replaced = written.and_then(|()| require(folder, name, old)).and_then(|()| match swap() {
        Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {
            Ok(rustix::fs::renameat(folder, draft, folder, name)?)
        }
        swapped => {
            swapped.map_err(Into::into).and_then(|()| require(folder, draft, old).inspect_err(|_| _ = swap()))
        }
    });
    discard();
    replaced
}

/// NFS and FUSE take no flags, so there the check and the rename are two steps.
fn rename_to_free_name(folder: BorrowedFd<'_>, from: &OsStr, to: &OsStr) -> io::Result<()> {
    match rustix::fs::renameat_with(folder, from, folder, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) if look_at(folder, to).is_err() => {
            Ok(rustix::fs::renameat(folder, from, folder, to)?)
        }
        Err(Errno::EXIST | Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => Err(edited_meanwhile()),
        renamed => Ok(renamed?),
    }
}
