//! Carries a plan out. Each path changes in one step, and only if it is still what the plan saw.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid};
use rustix::io::Errno;

use super::plan::Step;
use crate::changes::state::{Kind, Node, State, split};
use crate::changes::store::Record;
use crate::changes::tree::Tree;
use crate::helper::tracking::placing;
use crate::state::locked;

const OWNER_ALL: u16 = 0o700;
const BATCH: usize = 128;

struct Applier<'a> {
    record: &'a Record,
    /// The start of our temporary files' names.
    draft: &'a str,
    own_ids: [u32; 2],
    failures: Mutex<Vec<(String, String)>>,
}

/// Gives the paths that failed, each with the error.
pub fn carry_out(record: &Record, steps: &BTreeMap<Box<str>, Step>, draft: &str) -> Vec<(String, String)> {
    let own_ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
    let applier = Applier { record, draft, own_ids, failures: Mutex::default() };
    let project = &record.label.project;
    let mut tree = Tree::new(project);
    let is_folder = |state: &State| state.kind == Kind::Folder;
    let mut modes = applier.open_up(&mut tree, steps);

    let is_removal = |step: &Step| {
        !step.from.is_absent() && (step.to.is_absent() || is_folder(&step.from) != is_folder(&step.to))
    };
    for (path, step) in steps.iter().rev().filter(|(_, step)| is_removal(step)) {
        applier.note(path, applier.remove(&mut tree, path, step));
    }
    tree.close_folders();
    for (path, step) in steps.iter().filter(|(_, step)| is_folder(&step.to)) {
        modes.insert(path, step.to.mode);
        if !is_folder(&step.from) {
            let above = project.parent().filter(|_| path.is_empty());
            let made = above
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| applier.make_folder(&mut tree, path, &step.to));
            applier.note(path, made);
        }
    }
    let mut files: Vec<_> =
        steps.iter().filter(|(_, step)| matches!(step.to.kind, Kind::File | Kind::Link)).collect();
    Tree::for_each(project, &mut files, BATCH, |tree, (path, step), thread| {
        applier.note(path, applier.put_back(tree, path, step, thread));
    });
    // Last, and from the inside out, as a mode may forbid what came before.
    for (path, mode) in modes.into_iter().rev() {
        let is_removed = steps.get(path).is_some_and(|step| !is_folder(&step.to));
        if !is_removed && tree.look(path).ok().flatten().is_none_or(|now| now.node.state.mode != mode) {
            applier.note(path, set_mode(&mut tree, path, mode));
        }
    }
    applier.failures.into_inner().unwrap_or_default()
}

impl Applier<'_> {
    fn note(&self, path: &str, result: io::Result<()>) {
        if let Err(error) = result {
            locked(&self.failures).push((crate::changes::state::shown(path).into(), error.to_string()));
        }
    }

    /// Lets us write in the folders that their owner may not. Gives the modes that they had.
    fn open_up<'s>(
        &self,
        tree: &mut Tree<'_>,
        steps: &'s BTreeMap<Box<str>, Step>,
    ) -> BTreeMap<&'s str, u16> {
        let parents: BTreeSet<_> = steps.keys().map(|path| split(path).0).collect();
        let states = parents.into_iter().map(|path| (path, self.record.index.state(path)));
        let closed =
            states.filter(|(_, state)| state.kind == Kind::Folder && state.mode & OWNER_ALL != OWNER_ALL);
        closed
            .filter(|(path, state)| set_mode(tree, path, state.mode | OWNER_ALL).is_ok())
            .map(|(path, state)| (path, state.mode))
            .collect()
    }

    fn planned(&self, path: &str) -> Node {
        self.record.index.get(path).copied().unwrap_or_default()
    }

    fn remove(&self, tree: &mut Tree<'_>, path: &str, step: &Step) -> io::Result<()> {
        let (folder, name) = tree.place(path)?;
        if step.from.kind == Kind::Folder {
            // What is in it now is not ours to remove, and an added folder may stay for its sake.
            return match rustix::fs::unlinkat(folder, &*name, AtFlags::REMOVEDIR) {
                Err(Errno::NOTEMPTY) if step.to.is_absent() => Ok(()),
                removed => Ok(removed?),
            };
        }
        placing::remove(folder, &name, self.draft.as_ref(), &self.planned(path))
    }

    fn make_folder(&self, tree: &mut Tree<'_>, path: &str, to: &State) -> io::Result<()> {
        let (folder, name) = tree.place(path)?;
        rustix::fs::mkdirat(folder, &*name, permissions(to.mode | OWNER_ALL))?;
        self.give_to_owner(folder, &name, to);
        Ok(())
    }

    /// Only root may, and only root needs to: anybody else could not have replaced another's files.
    fn give_to_owner(&self, folder: BorrowedFd<'_>, name: &OsStr, state: &State) {
        if state.owner != self.own_ids {
            let (user, group) = (Uid::from_raw(state.owner[0]), Gid::from_raw(state.owner[1]));
            let _ = rustix::fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    fn put_back(&self, tree: &mut Tree<'_>, path: &str, step: &Step, thread: usize) -> io::Result<()> {
        if step.from.has_content_of(&step.to) {
            return set_mode(tree, path, step.to.mode);
        }
        let (folder, name) = tree.place(path)?;
        let draft = OsString::from(format!("{}-{thread}", self.draft));
        let is_new = matches!(step.from.kind, Kind::Absent | Kind::Folder);
        let old = if is_new { Node::default() } else { self.planned(path) };
        placing::put(folder, &draft, &name, &old, || self.write(folder, &draft, step))
    }

    fn write(
        &self,
        folder: BorrowedFd<'_>,
        name: &OsStr,
        Step { to, keeps_time, .. }: &Step,
    ) -> io::Result<()> {
        if to.kind == Kind::Link {
            rustix::fs::symlinkat(OsString::from_vec(self.record.contents.read(to)?), folder, name)?;
            self.give_to_owner(folder, name, to);
            return Ok(());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
        self.record.contents.copy(to, &mut file)?;
        if to.owner != self.own_ids {
            let _ = std::os::unix::fs::fchown(&file, Some(to.owner[0]), Some(to.owner[1]));
        }
        rustix::fs::fchmod(&file, permissions(to.mode))?;
        if *keeps_time {
            let (tv_sec, tv_nsec) =
                (to.modified.div_euclid(1_000_000_000), to.modified.rem_euclid(1_000_000_000));
            let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            rustix::fs::futimens(
                &file,
                &Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } },
            )?;
        }
        Ok(())
    }
}

fn permissions(mode: u16) -> Mode {
    Mode::from_raw_mode(mode as _)
}

/// It follows no link, and needs no leave to read what it changes.
fn set_mode(tree: &mut Tree<'_>, path: &str, mode: u16) -> io::Result<()> {
    let (folder, name) = tree.place(path)?;
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;
        let pinned = rustix::fs::openat(
            folder,
            &*name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        if rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&pinned)?.st_mode).is_symlink() {
            return Err(placing::edited_meanwhile());
        }
        Ok(rustix::fs::chmod(format!("/proc/self/fd/{}", pinned.as_raw_fd()), permissions(mode))?)
    }
    #[cfg(not(target_os = "linux"))]
    Ok(rustix::fs::chmodat(folder, &*name, permissions(mode), AtFlags::SYMLINK_NOFOLLOW)?)
}
