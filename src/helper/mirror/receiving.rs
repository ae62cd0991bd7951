//! Writes the other side's changes. It follows no link, and a file is only ever the old version or the new, whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid};
use rustix::io::Errno;

use super::content::{self, Body};
use super::side::{Side, version_of};
use super::wire::{Change, Reader, Version, damaged};
use crate::helper::files::draft_name;
use crate::helper::frame::PIECE;
use crate::helper::tracking::placing;
use crate::helper::tracking::state::{Hash, Kind, Node, split};
use crate::helper::tracking::tree::{Tree, look_at, node_of};

const LONGEST_LINK: u64 = 4096;

static IS_ROOT: LazyLock<bool> = LazyLock::new(|| rustix::process::geteuid().is_root());

/// A build tool must see a replaced file as newer than all that was made from the old one, whatever the other side's
/// clock said. So a file gets `now`, unless it is new here and its own time is before `kept_before`.
#[derive(Clone, Copy)]
pub struct Times {
    pub now: i64,
    pub kept_before: i64,
}

impl Times {
    fn of(self, old: &Node, modified: i64) -> Timestamps {
        let time = if old.state.is_absent() && modified < self.kept_before { modified } else { self.now };
        let (tv_sec, tv_nsec) = (time.div_euclid(1_000_000_000), time.rem_euclid(1_000_000_000));
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
        Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placed {
    Done,
    /// Something else is there by now, or the way to it has gone.
    InTheWay,
    /// This user may not write there, or this file system has no such name.
    Forbidden,
    /// Its pieces do not add up to its hash.
    Incomplete,
}

/// The content that follows a change. All of it must be read before the next item.
pub struct Incoming<'a, R: BufRead> {
    reader: &'a mut Reader<R>,
    change: &'a Change,
    next: usize,
}

impl<R: BufRead> Reader<R> {
    pub fn content_of<'a>(&'a mut self, change: &'a Change) -> Incoming<'a, R> {
        Incoming { reader: self, change, next: 0 }
    }
}

impl<R: BufRead> Incoming<'_, R> {
    /// Takes unchanged pieces from `old`. Gives the pieces' hashes, or `None` if what was written is not the whole.
    pub fn write_to(&mut self, to: &mut impl Write, old: Option<&File>) -> io::Result<Option<Vec<Hash>>> {
        let (mut hashes, mut is_whole) = (Vec::new(), true);
        for (start, length) in content::pieces(self.change.size) {
            self.next += 1;
            let piece = self.reader.piece(length)?.or_else(|| {
                let mut piece = vec![0; length];
                old?.read_exact_at(&mut piece, start).ok().map(|()| piece)
            });
            is_whole &= piece.is_some();
            if let Some(piece) = piece.filter(|_| is_whole) {
                hashes.extend(self.change.is_in_pieces.then(|| Hash::of(&piece)));
                to.write_all(&piece)?;
            }
        }
        let adds_up = || Some(content::hash_of_pieces(&hashes)) == self.change.after.hash();
        Ok((is_whole && (!self.change.is_in_pieces || adds_up())).then_some(hashes))
    }

    pub fn is_unread(&self) -> bool {
        self.next == 0
    }

    pub fn skip_rest(self) -> io::Result<()> {
        let mut rest = content::pieces(self.change.size).skip(self.next);
        rest.try_for_each(|(_, length)| self.reader.piece(length).map(drop))
    }
}

impl Side {
    /// What is at a path on the disk, whether or not it travels. It has no version if it cannot be read.
    pub fn look(&mut self, tree: &mut Tree<'_>, path: &str) -> (Node, Option<Version>) {
        let Ok(sighting) = tree.look(path) else { return (Node::default(), None) };
        let now = sighting.map(|it| it.node).unwrap_or_default();
        let known = self.index.get(path).filter(|known| known.is_untouched(&now)).unwrap_or(&now);
        if version_of(known).is_some() || now.state.kind == Kind::Special {
            return (*known, version_of(known));
        }
        match content::read(tree, path, now.state.kind, self.config_editor.as_ref(), |_| None) {
            Ok((node, body)) => {
                if let Body::Pieces(_, hashes) = body {
                    self.pieces.insert(content::hash_of_pieces(&hashes), hashes);
                }
                (node, version_of(&node))
            }
            Err(_) => (now, None),
        }
    }

    /// Whether the disk has the version that the base has, whether or not the path travels.
    pub fn has_base_of(&mut self, tree: &mut Tree<'_>, path: &str) -> bool {
        let base = self.base_of(path);
        base != Version::Absent && self.look(tree, path).1 == Some(base)
    }

    /// Makes a change, provided that `old` is still there.
    pub fn place<R: BufRead>(
        &mut self,
        tree: &mut Tree<'_>,
        old: &Node,
        content: &mut Incoming<'_, R>,
        times: Times,
    ) -> io::Result<Placed> {
        let Change { path, after, .. } = content.change;
        let is_folder = old.state.kind == Kind::Folder;
        let old_file = (content.change.is_in_pieces && old.state.kind == Kind::File)
            .then(|| tree.open(path).ok())
            .flatten();
        let mut hashes = Some(Vec::new());
        // It has arrived whole before its file is made, and a draft would be a third of a first copy's time.
        let needs_no_draft = self.is_copy && old.state.is_absent() && content.change.size <= PIECE as u64;
        let mut make = || {
            let ((folder, name), draft) = (tree.place(path)?, OsString::from(draft_name()));
            let mut old = *old;
            if is_folder {
                rustix::fs::unlinkat(folder, &*name, AtFlags::REMOVEDIR)?;
                old = Node::default();
            } else if after.hash().is_none() && !old.state.is_absent() {
                placing::remove(folder, &name, &draft, &old)?;
            }
            match after {
                Version::Absent => return Ok(Node::default()),
                Version::Folder => {
                    rustix::fs::mkdirat(folder, &*name, Mode::from_raw_mode(0o777))?;
                    keep_owner(folder, &name, &old);
                }
                Version::File { mode, .. } if needs_no_draft => {
                    let mut bytes = Vec::new();
                    content.write_to(&mut bytes, None)?.ok_or_else(damaged)?;
                    let time = times.of(&old, content.change.modified);
                    return write_new(folder, &name, *mode, &bytes, time);
                }
                _ => placing::put(folder, &draft, &name, &old, || {
                    hashes = write(folder, &draft, &old, old_file.as_ref().map(|it| &it.0), content, times)?;
                    hashes.as_ref().map(drop).ok_or_else(placing::edited_meanwhile)
                })?,
            }
            io::Result::Ok(look_at(folder, &name)?.node)
        };
        let made = make();
        if is_folder {
            tree.close_folders();
        }
        let is_in_the_way = |error: &io::Error| {
            let causes =
                [Errno::NOENT, Errno::NOTDIR, Errno::NOTEMPTY, Errno::LOOP, Errno::XDEV, Errno::BUSY];
            error.kind() == io::ErrorKind::AlreadyExists
                || Errno::from_io_error(error).is_some_and(|errno| causes.contains(&errno))
        };
        match (made, hashes) {
            (_, None) => Ok(Placed::Incomplete),
            (Err(error), _) if is_in_the_way(&error) => Ok(Placed::InTheWay),
            (Err(error), _) => match Errno::from_io_error(&error) {
                Some(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::NAMETOOLONG | Errno::ILSEQ)
                    if !self.is_copy =>
                {
                    Ok(Placed::Forbidden)
                }
                _ => Err(error),
            },
            (Ok(node), Some(hashes)) => {
                self.pieces.extend(after.hash().zip(Some(hashes).filter(|hashes| !hashes.is_empty())));
                if !self.is_left_out(split(path).0) {
                    self.note(path, after.hash().map_or(node, |hash| content::with_hash(node, hash)));
                }
                Ok(Placed::Done)
            }
        }
    }
}

fn write<R: BufRead>(
    folder: BorrowedFd<'_>,
    draft: &OsStr,
    old: &Node,
    old_file: Option<&File>,
    content: &mut Incoming<'_, R>,
    times: Times,
) -> io::Result<Option<Vec<Hash>>> {
    let Change { after, size, modified, .. } = *content.change;
    let Version::File { mode, .. } = after else {
        let mut target = Vec::new();
        let hashes =
            if size <= LONGEST_LINK { content.write_to(&mut target, None)? } else { return Err(damaged()) };
        rustix::fs::symlinkat(OsString::from_vec(target), folder, draft)?;
        keep_owner(folder, draft, old);
        return Ok(hashes);
    };
    let mut file = create(folder, draft, 0o600)?;
    let hashes = content.write_to(&mut file, old_file)?;
    keep_owner(folder, draft, old);
    rustix::fs::fchmod(&file, permissions(mode))?;
    rustix::fs::futimens(&file, &times.of(old, modified))?;
    Ok(hashes)
}

fn write_new(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    mode: u16,
    bytes: &[u8],
    time: Timestamps,
) -> io::Result<Node> {
    let mut file = create(folder, name, mode)?;
    let mut fill = || {
        file.write_all(bytes)?;
        rustix::fs::futimens(&file, &time)?;
        match node_of(&file)? {
            node if node.state.mode == mode & 0o777 => io::Result::Ok(node),
            _ => Ok(rustix::fs::fchmod(&file, permissions(mode)).and_then(|()| node_of(&file))?),
        }
    };
    fill().inspect_err(|_| _ = rustix::fs::unlinkat(folder, name, AtFlags::empty()))
}

fn create(folder: BorrowedFd<'_>, name: &OsStr, mode: u16) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, permissions(mode))?.into())
}

fn permissions(mode: u16) -> Mode {
    Mode::from_raw_mode((mode & 0o777) as _)
}

/// Root must not take over a user's project. What is new belongs to the owner of its folder.
fn keep_owner(folder: BorrowedFd<'_>, name: &OsStr, old: &Node) {
    let of_folder = || look_at(folder, ".".as_ref()).ok().map(|it| it.node.state.owner);
    let owner = IS_ROOT.then(|| if old.state.is_absent() { of_folder() } else { Some(old.state.owner) });
    if let Some([user, group]) = owner.flatten().filter(|owner| *owner != [0, 0]) {
        let (user, group) = (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)));
        let _ = rustix::fs::chownat(folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW);
    }
}
