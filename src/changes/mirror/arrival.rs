//! Brings the changes of a report into the project. Nothing in a report is trusted, and the host's own edits stay.

use std::collections::HashSet;
use std::io::{self, BufRead};
use std::path::Path;

use tempfile::{NamedTempFile, TempPath};

use super::original::Original;
use crate::changes::planted::named_by_git_in;
use crate::changes::state::{Kind, is_within, split};
use crate::changes::survey::MOST_ENTRIES;
use crate::changes::tree::Tree;
use crate::helper::files::about;
use crate::helper::mirror::git_paths::{may_come_home, split_at_git_folder};
use crate::helper::mirror::wire::{Change, Item, Reader, Version, damaged};
use crate::helper::mirror::{Incoming, Placed, Times};
use crate::helper::tracking::git_index::is_index;
use crate::state::{create_private_directory, locked};

const FEW_DELETIONS: usize = 20;

/// What did not simply come home.
#[derive(Default)]
pub struct Arrived {
    pub count: usize,
    /// Both sides changed them.
    pub conflicts: Vec<String>,
    /// They are keys, or git on this machine would run them.
    pub refused: Vec<String>,
    /// This user may not write them.
    pub forbidden: Vec<String>,
    /// The sandbox's versions of those, each in a file.
    pub displaced: Vec<(String, Version, TempPath)>,
    /// They had gone from the sandbox, and no run is known to have deleted them.
    pub missing: usize,
    /// The host's files that it would have made travel.
    pub held: Vec<String>,
    /// Only parts came of a file whose old version this machine no longer has.
    pub is_incomplete: bool,
}

pub struct Arrival<'a> {
    pub original: &'a mut Original,
    pub takes_deletions: bool,
    /// A run or a job is still at work, and will report again.
    pub may_wait: bool,
    pub times: Times,
    /// A folder for displaced versions.
    pub aside: &'a Path,
    pub arrived: &'a mut Arrived,
}

impl Arrived {
    /// All the paths at which the host's version stays in place of the sandbox's.
    pub fn overruled(&self) -> impl Iterator<Item = &String> {
        self.conflicts.iter().chain(&self.refused).chain(&self.forbidden)
    }
}

impl Arrival<'_> {
    pub fn take_all(mut self, first: Change, report: &mut Reader<impl BufRead>) -> io::Result<()> {
        self.original.look_again()?;
        let held = self.original.held.clone();
        let mut held = locked(&held);
        let taken = self.take_each(first, report);
        self.original.scan()?;
        self.arrived.held = held.hold_uncovered(&mut self.original.side)?;
        // So that the next run looks again.
        self.original.side.doubtful.extend(self.arrived.held.iter().map(|path| path.as_str().into()));
        taken
    }

    fn take_each(&mut self, first: Change, report: &mut Reader<impl BufRead>) -> io::Result<()> {
        let project = self.original.side.root.clone();
        let mut tree = Tree::new(&project);
        let run_by_git = named_by_git_in(&project, self.original.git.hooks.as_deref());
        let (mut next, mut deletions, mut count) = (Some(first), Vec::new(), 0);
        let mut read_next = |report: &mut Reader<_>| match (report.item()?, count += 1) {
            (Some(Item::Change(change)), ()) if count < 2 * MOST_ENTRIES => Ok(Some(change)),
            (None, ()) => Ok(None),
            _ => Err(damaged()),
        };
        while let Some(deletion) = next.take_if(|it| it.after == Version::Absent && it.size == 0) {
            deletions.push(deletion);
            next = read_next(report)?;
        }
        // If it is still deleting, it may be emptying the copy.
        let is_growing =
            std::mem::replace(&mut self.original.deletions_seen, deletions.len()) != deletions.len();
        if self.may_wait && is_growing && deletions.len() > FEW_DELETIONS {
            return Ok(());
        }
        self.original.deletions_seen = 0;
        // A repository within the project may go as a whole.
        let is_inner_git_folder = |path: &&str| split(path).1 == ".git" && !split(path).0.is_empty();
        let gone: HashSet<_> = deletions.iter().map(|it| &*it.path).filter(is_inner_git_folder).collect();
        let mut take = |change: &Change, report: &mut Reader<_>| {
            let goes_whole = change.after == Version::Absent
                && split_at_git_folder(&change.path).is_some_and(|(folder, _)| gone.contains(folder));
            let is_allowed = goes_whole || self.is_allowed(change, &run_by_git);
            let mut content = report.content_of(change);
            self.take(&mut tree, change, &mut content, is_allowed).map_err(about(&*change.path))?;
            content.skip_rest()
        };
        deletions.iter().try_for_each(|deletion| take(deletion, report))?;
        while let Some(change) = next {
            take(&change, report)?;
            next = read_next(report)?;
        }
        Ok(())
    }

    fn is_allowed(&self, Change { path, after, .. }: &Change, run_by_git: &[String]) -> bool {
        let is_run = |named: &String| {
            let (path, named) = (path.to_lowercase(), named.to_lowercase());
            is_within(&path, &named) || (matches!(after, Version::Link(_)) && is_within(&named, &path))
        };
        may_come_home(path, after.kind())
            && !self.original.side.filter.is_key(path, *after == Version::Folder)
            && !run_by_git.iter().any(is_run)
    }

    fn take<R: BufRead>(
        &mut self,
        tree: &mut Tree<'_>,
        change: &Change,
        content: &mut Incoming<'_, R>,
        is_allowed: bool,
    ) -> io::Result<()> {
        let (Change { path, before, after, .. }, side) = (change, &mut self.original.side);
        let ((old, now), is_deletion) = (side.look(tree, path), *after == Version::Absent);
        let git_folder = split_at_git_folder(path).map(|(folder, _)| folder);
        // What the sandbox's git has packed, the host's may have only as it was.
        let is_needed =
            |folder: &str| self.arrived.conflicts.iter().any(|it| is_within(it, folder) && !is_index(it));
        let list = match () {
            () if now == Some(*after) || (is_deletion && side.is_left_out(path)) => None,
            () if is_deletion && !self.takes_deletions => (self.arrived.missing += 1, None).1,
            () if git_folder.is_some_and(|folder| !is_allowed || (is_deletion && is_needed(folder))) => None,
            () if !is_allowed => Some(&mut self.arrived.refused),
            () if now != Some(*before) => Some(&mut self.arrived.conflicts),
            () => match side.place(tree, &old, content, self.times)? {
                Placed::Done => (self.arrived.count += 1, None).1,
                // A folder stays for the sake of what is in it.
                Placed::InTheWay if is_deletion && old.state.kind == Kind::Folder => None,
                Placed::InTheWay if content.is_unread() => Some(&mut self.arrived.conflicts),
                Placed::Forbidden if content.is_unread() => Some(&mut self.arrived.forbidden),
                _ => return self.ask_again(change),
            },
        };
        if let Some(list) = list {
            if after.hash().is_some() {
                create_private_directory(self.aside).map_err(io::Error::other)?;
                let mut file = NamedTempFile::with_prefix_in("", self.aside)?;
                if content.write_to(&mut file, None)?.is_none() {
                    return self.ask_again(change);
                }
                self.arrived.displaced.push((path.to_string(), *after, file.into_temp_path()));
            }
            list.push(path.to_string());
        }
        // Where the host's version stays, it now differs from the base, and so the next batch has it.
        self.original.side.set_base(path, *after);
        self.original.taken.push((path.clone(), *after));
        Ok(())
    }

    fn ask_again(&mut self, change: &Change) -> io::Result<()> {
        self.original.side.set_base(&change.path, change.before);
        self.arrived.is_incomplete = true;
        Ok(())
    }
}
