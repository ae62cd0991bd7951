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

/// What did not simply come home.
#[derive(Default)]
pub struct Arrived {
    pub count: usize,
    /// Both sides changed them.
    pub conflicts: Vec<String>,
    /// They are keys, or git on this machine would run them.
    pub refused: Vec<String>,
    /// The sandbox's versions of those, each in a file.
    pub displaced: Vec<(String, Version, TempPath)>,
    /// They had gone from the sandbox, and no run is known to have deleted them.
    pub missing: usize,
    /// Only parts came of a file whose old version this machine no longer has.
    pub is_incomplete: bool,
}

pub struct Arrival<'a> {
    pub original: &'a mut Original,
    pub takes_deletions: bool,
    pub times: Times,
    /// A folder for displaced versions.
    pub aside: &'a Path,
    pub arrived: &'a mut Arrived,
}

impl Arrival<'_> {
    pub fn take_all(mut self, first: Change, report: &mut Reader<impl BufRead>) -> io::Result<()> {
        self.original.scan()?;
        let project = self.original.side.root.clone();
        let mut tree = Tree::new(&project);
        let run_by_git = named_by_git_in(&project);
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
        may_come_home(path, *after)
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
        let is_gits = split_at_git_folder(path).is_some();
        let mut stays =
            |list: fn(&mut Arrived) -> &mut Vec<String>| list(self.arrived).push(path.to_string());
        let keeps_theirs = match () {
            () if now == Some(*after) || (is_deletion && side.is_left_out(path)) => false,
            () if is_deletion && !self.takes_deletions => (self.arrived.missing += 1, false).1,
            () if !is_allowed && is_gits => false,
            () if !is_allowed => (stays(|it| &mut it.refused), true).1,
            () if now != Some(*before) => (stays(|it| &mut it.conflicts), true).1,
            () => match side.place(tree, &old, content, self.times)? {
                Placed::Done => (self.arrived.count += 1, false).1,
                // A folder stays for the sake of what is in it.
                Placed::InTheWay if is_deletion && old.state.kind == Kind::Folder => false,
                Placed::InTheWay if content.is_unread() => (stays(|it| &mut it.conflicts), true).1,
                Placed::InTheWay | Placed::Incomplete => return self.ask_again(change),
            },
        };
        if keeps_theirs && after.hash().is_some() {
            crate::state::create_private_directory(self.aside).map_err(io::Error::other)?;
            let mut file = NamedTempFile::with_prefix_in("", self.aside)?;
            if content.write_to(&mut file, None)?.is_none() {
                [&mut self.arrived.conflicts, &mut self.arrived.refused]
                    .into_iter()
                    .for_each(|list| _ = list.pop_if(|last| **last == **path));
                return self.ask_again(change);
            }
            self.arrived.displaced.push((path.to_string(), *after, file.into_temp_path()));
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
