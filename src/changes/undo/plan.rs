//! Works out what an undo would do. It puts `before` back only where `after` still stands.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::units::{in_use, members, objects_of, unit_of};
use crate::changes::edits::{Net, Nets};
use crate::changes::git::are_alike;
use crate::changes::history::{Selection, edits_of};
use crate::changes::state::{
    Content, Edit, Gap, Kind, State, ancestors, database_of, is_within, shown, split,
};
use crate::changes::store::Record;
use crate::changes::store::contents::LARGEST_READ;
use crate::changes::tree::Tree;
use crate::failure::Result;
use crate::ids::RunId;

#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<Box<str>, Step>,
    /// Paths, each with the reason.
    pub conflicts: Vec<(String, String)>,
    pub left: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub from: State,
    pub to: State,
    /// Otherwise the file is new as of now, so that a build takes it up.
    pub keeps_time: bool,
}

impl Step {
    /// It would destroy content of which there is no copy yet.
    pub fn needs_copy(&self) -> bool {
        let is_unstored = matches!(self.from.content, Content::Pending | Content::Missing(_));
        is_unstored && self.from.kind != Kind::Folder && !self.from.has_content_of(&self.to)
    }
}

struct Planner<'a> {
    record: &'a Record,
    nets: Nets,
    plan: Plan,
    /// Units that have a member which cannot be undone.
    broken: BTreeSet<String>,
    /// For copies of what would be replaced.
    room: u64,
}

/// `room` is what copies of large files may take.
pub fn make(record: &Record, selection: &Selection, room: u64) -> Result<Plan> {
    let mut planner =
        Planner { record, nets: Nets::default(), plan: Plan::default(), broken: BTreeSet::new(), room };
    planner.gather(selection)?;
    let nets = std::mem::take(&mut planner.nets);
    let chosen = nets.paths().filter(|path| !selection.paths.is_empty() && selection.covers(path));
    let units: BTreeSet<_> = chosen.map(unit_of).collect();
    for net in nets.iter().filter(|net| selection.paths.is_empty() || units.contains(unit_of(&net.edit.path)))
    {
        planner.consider(net);
    }
    planner.nets = nets;
    planner.keep_last_copies();
    planner.keep_units_whole();
    planner.keep_used_repositories();
    planner.keep_filled_folders();
    planner.provide_folders();
    planner.keep_units_whole();
    for list in [&mut planner.plan.conflicts, &mut planner.plan.left] {
        list.sort();
        list.dedup_by(|one, other| one.0 == other.0);
    }
    Ok(planner.plan)
}

impl Planner<'_> {
    fn gather(&mut self, selection: &Selection) -> Result<()> {
        for (number, doubtful) in &selection.entries {
            let mut edits = edits_of(self.record, *number)?;
            if let Some(id) = doubtful {
                self.keep_only_deletions(&mut edits, selection, id);
            }
            self.nets.add(self.record, edits);
        }
        // Such an undo may have cleared a path and not filled it, or made a folder and not set its mode.
        for number in &selection.unfinished_undos {
            let mut edits = edits_of(self.record, *number)?;
            edits.retain(|edit| {
                matches!(edit.after.kind, Kind::Absent | Kind::Folder)
                    && self.nets.edit(&edit.path).is_some_and(|net| net.after.matches(&edit.before))
            });
            self.nets.add(self.record, edits);
        }
        self.add_companions(selection)
    }

    /// To bring a file back loses nothing, whoever deleted it. But an old journal or ref would override what is newer.
    fn keep_only_deletions(&mut self, edits: &mut Vec<Edit>, selection: &Selection, id: &RunId) {
        let deleted = edits.iter().filter(|edit| edit.after.is_absent());
        let deleted: BTreeSet<_> = deleted.map(|edit| edit.path.clone()).collect();
        let reason =
            format!("it changed while a job ran, perhaps by your own hand. That is the change {id:.8}");
        for edit in
            edits.extract_if(.., |edit| !edit.after.is_absent() || !deleted.contains(unit_of(&edit.path)))
        {
            let unit = unit_of(&edit.path);
            self.broken.extend(database_of(&edit.path).map(Into::into));
            if selection.covers(&edit.path) && edit.after.kind != Kind::Folder {
                self.plan.left.push((unit.into(), reason.clone()));
            }
        }
    }

    /// A database's other files must be as they were too, though the selected runs did not touch them.
    fn add_companions(&mut self, selection: &Selection) -> Result<()> {
        let has_journal = |path: &str| {
            database_of(path).is_some()
                || members(path)[1..].iter().any(|it| self.record.index.contains_key(&**it))
        };
        let mut wanted: BTreeSet<_> =
            self.nets.paths().filter(|path| has_journal(path)).flat_map(members).collect();
        wanted.retain(|path| self.nets.edit(path).is_none());
        let first = selection.entries.first().map_or(u64::MAX, |entry| entry.0);
        for number in self.record.journal.numbers().into_iter().filter(|number| *number > first) {
            if wanted.is_empty() {
                break;
            }
            let later = edits_of(self.record, number)?.into_iter().filter(|edit| wanted.remove(&*edit.path));
            self.nets.add(self.record, later.map(|edit| Edit { after: edit.before, ..edit }).collect());
        }
        Ok(())
    }

    fn consider(&mut self, Net { edit, interruption, is_one_step }: &Net) {
        let (path, now) = (&*edit.path, self.record.index.state(&edit.path));
        let is_alike = |state: &State| are_alike(&self.record.contents, path, &now, state);
        let is_made_again =
            edit.after.is_absent() && now.kind == Kind::Folder && edit.before.kind == Kind::Folder;
        let is_kept_object =
            edit.before.is_absent() && objects_of(path).is_some_and(|git| !self.removes(git));
        let is_back = is_alike(&edit.before) && !(interruption.is_some() && is_alike(&edit.after));
        if is_back || is_made_again || is_kept_object {
            return;
        }
        let to = interruption.as_deref().copied().unwrap_or(edit.before);
        let keeps_time = (now.is_absent() && *is_one_step) || to.size > LARGEST_READ;
        let step = Step { from: now, to, keeps_time };
        let gap = Edit { before: to, after: now, ..edit.clone() }.gap();
        let gap = gap
            .or_else(|| (!self.record.contents.has(&to) && !to.has_content_of(&now)).then_some(Gap::Damaged));
        if gap.is_none() && !is_alike(&edit.after) {
            let reason = match (edit.after.is_absent(), now.is_absent()) {
                (true, _) => "it has been made again since",
                (_, true) => "it has been deleted since",
                _ => "it has been edited since",
            };
            return self.refuse(path, reason, true);
        }
        if let Some(gap) = gap.or_else(|| self.reserve_copy(&step)) {
            return self.refuse(path, &gap.to_string(), false);
        }
        if interruption.is_some() {
            let reason = "it was edited between these runs, so it can go back only as far as that edit";
            self.plan.conflicts.push((shown(path).into(), reason.into()));
            self.broken.insert(unit_of(path).into());
        }
        if now.is_listed() && now.mode & 0o500 != 0o500 && !rustix::process::geteuid().is_root() {
            let reason =
                "it could not be looked into, so any change inside it will be listed as your own edit";
            self.plan.left.push((shown(path).into(), reason.into()));
        }
        if !is_alike(&to) {
            self.plan.steps.insert(path.into(), step);
        }
    }

    /// A folder sorts before its entries, so its own step is known by now.
    fn removes(&self, folder: &str) -> bool {
        self.plan.steps.get(folder).is_some_and(|step| step.to.kind != Kind::Folder)
    }

    fn reserve_copy(&mut self, step: &Step) -> Option<Gap> {
        let size = if step.needs_copy() { step.from.size.max(1) } else { 0 };
        let Some(rest) = self.room.checked_sub(size) else { return Some(Gap::NoRoom) };
        self.room = rest;
        None
    }

    fn refuse(&mut self, path: &str, reason: &str, is_conflict: bool) {
        let list = if is_conflict { &mut self.plan.conflicts } else { &mut self.plan.left };
        list.push((shown(path).into(), reason.into()));
        self.plan.steps.remove(path);
        // A repository that lacks one object is still better than none.
        if objects_of(path).is_none() {
            self.broken.insert(unit_of(path).into());
        }
    }

    /// A file that was moved stays at its new path if it cannot be put back at its old one.
    fn keep_last_copies(&mut self) {
        let sign = |state: &State| (state.kind, state.size, state.modified);
        let is_left = |edit: &&Edit| edit.before.kind == Kind::File && edit.before.gap().is_some();
        let sources = self.nets.iter().map(|net| &net.edit).filter(is_left);
        let sources: HashMap<_, _> = sources
            .filter(|edit| !edit.before.has_content_of(&edit.after))
            .map(|edit| (sign(&edit.before), edit.path.clone()))
            .collect();
        let removed = self.plan.steps.iter().filter(|(_, step)| step.to.is_absent());
        let moved = removed.filter_map(|(path, step)| Some((path.clone(), sources.get(&sign(&step.from))?)));
        for (path, source) in Vec::from_iter(moved) {
            self.refuse(&path, &format!("it was moved from {source}, which cannot be put back"), false);
        }
    }

    /// A repository that a run made goes whole or stays whole.
    fn keep_used_repositories(&mut self) {
        let made = self.plan.steps.keys().filter(|path| split(path).1 == ".git" && self.removes(path));
        let broken = self
            .broken
            .iter()
            .filter(|unit| self.nets.edit(unit).is_some_and(|edit| edit.before.is_absent()));
        let folders =
            made.map(|path| path.to_string()).chain(broken.filter(|unit| split(unit).1 == ".git").cloned());
        for git in BTreeSet::from_iter(folders) {
            let stays = |path: &str| !self.plan.steps.contains_key(path);
            if self.record.index.under(&git).any(|(path, _)| stays(path)) {
                self.plan.steps.retain(|path, _| !is_within(path, &git));
                if !self.broken.contains(&git) {
                    self.plan.conflicts.push((git, "this repository has been used since".into()));
                }
            }
        }
    }

    fn keep_units_whole(&mut self) {
        let mut units: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        // Where none of a unit is left, a part is better than nothing.
        let is_there =
            |unit: &str| members(unit).iter().any(|member| self.record.index.contains_key(&**member));
        for path in self.plan.steps.keys().filter(|path| is_there(unit_of(path))) {
            units.entry(unit_of(path)).or_default().push(path);
        }
        let mut tree = Tree::new(&self.record.label.project);
        let mut dropped = Vec::new();
        for (unit, paths) in units {
            if let Some(reason) = in_use(&mut tree, unit, paths.iter().copied()) {
                self.plan.conflicts.push((unit.into(), reason));
                self.broken.insert(unit.into());
            } else if self.broken.contains(unit) && (paths != [unit] || self.has_fellows(unit)) {
                self.plan.left.push((unit.into(), "its files go back together or not at all".into()));
            } else {
                continue;
            }
            // Objects that were deleted can always come back.
            let is_harmless = |path: &&str| {
                objects_of(path).is_some()
                    && self.plan.steps.get(*path).is_some_and(|step| step.from.is_absent())
            };
            dropped.extend(paths.into_iter().filter(|path| !is_harmless(path)).map(Box::<str>::from));
        }
        dropped.iter().for_each(|path| _ = self.plan.steps.remove(path));
    }

    fn has_fellows(&self, unit: &str) -> bool {
        members(unit)[1..].iter().any(|member| self.nets.edit(member).is_some())
    }

    /// Only an empty folder is removed.
    fn keep_filled_folders(&mut self) {
        let removed = self
            .plan
            .steps
            .iter()
            .rev()
            .filter(|(_, it)| it.from.kind == Kind::Folder && it.to.kind != Kind::Folder);
        for (folder, is_replaced) in
            Vec::from_iter(removed.map(|(path, step)| (path.clone(), !step.to.is_absent())))
        {
            let stays = |path: &str| self.plan.steps.get(path).is_none_or(|step| !step.to.is_absent());
            if self.record.index.under(&folder).any(|(path, _)| stays(path)) {
                self.plan.steps.remove(&folder);
                if is_replaced {
                    self.refuse(&folder, "it is now a folder that holds other files", true);
                }
            }
        }
    }

    /// What comes back needs its folders, even those that were not chosen or that went later.
    fn provide_folders(&mut self) {
        let restored = self.plan.steps.iter().filter(|(_, step)| !step.to.is_absent());
        for path in Vec::from_iter(restored.map(|(path, _)| path.clone())) {
            let finally = |folder: &str| {
                self.plan.steps.get(folder).map_or_else(|| self.record.index.state(folder), |it| it.to)
            };
            let missing = Vec::from_iter(ancestors(&path).take_while(|folder| finally(folder).is_absent()));
            if let Some(above) =
                ancestors(&path).nth(missing.len()).filter(|above| !finally(above).is_listed())
            {
                self.refuse(&path, &format!("{} is no longer a folder that is recorded", shown(above)), true);
                continue;
            }
            for folder in missing {
                let was = self.nets.edit(folder).map(|edit| edit.before).filter(State::is_listed);
                let owner = self.plan.steps.get(&path).map(|step| step.to.owner).unwrap_or_default();
                let to = was.unwrap_or(State { kind: Kind::Folder, mode: 0o755, owner, ..State::default() });
                self.plan.steps.insert(
                    folder.into(),
                    Step { from: self.record.index.state(folder), to, keeps_time: false },
                );
            }
        }
    }
}
