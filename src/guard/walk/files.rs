//! What a command does to files, and which rules guard those files.

use super::calls::Call;
use super::scope::Space;
use super::{Input, Walker};
use crate::guard::paths::{self, Split};
use crate::guard::rules::{Operands, Role, Rule};
use crate::guard::value::{self, ALL_FILES, DOWNLOADED, SOME_FILES, UNKNOWN};

const MOST_LINKS: usize = 32;
const LONGEST_LINK_CHAIN: usize = 4;
/// A longer file becomes unknown when it is added to, or many appends would take quadratic time.
const LONGEST_APPENDED: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Read, and sent to another machine.
    Upload,
    Write,
    /// Anything under the folder may be written.
    WriteTree,
    /// Its mode, owner or times change, but not what it holds.
    Touch,
    Delete,
    DeleteTree,
    /// The file or folder goes elsewhere.
    MoveAway,
}

/// The path of `host:path`.
fn remote_path(operand: &str) -> Option<&str> {
    operand.split_once(':').filter(|(host, _)| !host.contains('/')).map(|(_, path)| path)
}

/// The file in `@file`, `name=@file;type=x`, `name=<file`, `if=file` and `file://file`.
fn embedded_path(word: &str) -> Option<&str> {
    let (_, path) = word.split_once("file://").or_else(|| word.rsplit_once(['@', '=', '<']))?;
    path.split(';').next()
}

impl<'a> Walker<'a> {
    pub fn resolve(&mut self, path: &str) -> String {
        let cwd = if path.starts_with('/') { String::new() } else { self.cwd() };
        paths::resolve(&cwd, path)
    }

    pub fn access(&mut self, operand: &str, mut access: Access) {
        if operand.is_empty() || operand == "/dev/null" || !self.spend(operand.len()) {
            return;
        }
        if access == Access::Delete && operand.contains([SOME_FILES, ALL_FILES]) {
            access = Access::DeleteTree;
        }
        let path = self.resolve(operand);
        self.check_path(&path, access);
        if access == Access::Read {
            self.piped_files.push(path.clone());
        }
        // Deleting a link leaves its target alone.
        // So does moving one, though where a waiver rests on it, the link may be used again from its new place.
        let is_renamed = access == Access::MoveAway && !self.place.skip_container_guards;
        let follows_last =
            operand.ends_with('/') || !(is_renamed || matches!(access, Access::Delete | Access::DeleteTree));
        let looks_up = !matches!(access, Access::Read | Access::Upload);
        for real in self.behind_links(operand, follows_last, looks_up) {
            self.check_path(&real, access);
        }
    }

    /// Where `operand` leads through the script's own links and, with `looks_up`, those that the sandbox has.
    fn behind_links(&mut self, operand: &str, follows_last: bool, looks_up: bool) -> Vec<String> {
        let through = |names: &[(String, String)], path: &String| {
            names.iter().rev().find_map(|(name, target)| {
                let rest = paths::below(name, path).filter(|rest| follows_last || !rest.is_empty())?;
                Some(paths::resolve(target, &format!(".{rest}")))
            })
        };
        let mut found = vec![self.resolve(operand)];
        while found.len() <= LONGEST_LINK_CHAIN
            && let Some(next) = found.last().and_then(|path| through(&self.links, path))
            && self.spend(next.len())
        {
            found.push(next);
        }
        if looks_up && !self.site.is_remote {
            // A copy of a link leads where the original does.
            let originals: Vec<_> = found.iter().filter_map(|path| through(&self.copies, path)).collect();
            // Not `resolve`d: after a link, `..` leads elsewhere than the text suggests.
            let whole =
                if operand.starts_with('/') { operand.into() } else { format!("{}/{operand}", self.cwd()) };
            for path in [&[whole], &found[1..], &originals].concat() {
                found.extend(self.real_paths(&path, follows_last));
            }
        }
        found.split_off(1)
    }

    /// Follows the links that were in the sandbox before the run.
    fn real_paths(&mut self, whole: &str, follows_last: bool) -> Vec<String> {
        let found_from = whole.find([SOME_FILES, ALL_FILES]).unwrap_or(whole.len());
        let folder_end = whole[..found_from].trim_end_matches('/').rfind('/').unwrap_or(0);
        let whole_end = (follows_last || found_from < whole.len()).then_some(found_from);
        let (place, mut found) = (self.place, Vec::new());
        // Grants name paths as the run's directory spells them, which may itself be through a link.
        let real_cwd = place
            .real_paths
            .get(place.cwd)
            .and_then(|real| real.first())
            .filter(|_| !place.skip_container_guards);
        let respelled = |real: &String| match real_cwd.and_then(|cwd| paths::below(cwd, real)) {
            Some(rest) => paths::resolve(place.cwd, &format!(".{rest}")),
            None => real.clone(),
        };
        for (start, rest) in [folder_end].into_iter().chain(whole_end).map(|end| whole.split_at(end)) {
            for real in
                place.real_paths.get(start).into_iter().flatten().map(respelled).filter(|real| real != start)
            {
                found.extend(self.spend(real.len()).then(|| paths::resolve(&real, &format!("./{rest}"))));
            }
            self.lookups.extend(start.starts_with('/').then(|| start.into()));
        }
        found
    }

    fn check_path(&mut self, path: &str, access: Access) {
        let (rules, place) = (self.policy.rules, self.place);
        let is_read = matches!(access, Access::Read | Access::Upload);
        let mounted = paths::through_mounts(place.mounts, path)
            .filter(|(mount, _)| !self.site.is_remote && (is_read || mount.writable));
        let host_path = mounted.as_ref().map(|(_, host_path)| host_path.as_str());
        let deletes = access == Access::DeleteTree;
        let mut is_wipe = false;
        for view in std::iter::once(path).chain(host_path) {
            let split = Split::new(view, &self.home);
            for rule in rules.all {
                let wipes = deletes && self.wipes(rule, view, host_path == Some(view));
                is_wipe |= wipes;
                let applies = match access {
                    Access::Read => rule.reads.cover(&split),
                    Access::Upload => rule.reads.cover(&split) || rule.uploads.cover(&split),
                    Access::Write | Access::WriteTree => {
                        rule.writes.cover(&split) || rule.changes.cover(&split)
                    }
                    _ => wipes || rule.changes.cover(&split),
                };
                if applies && !rule.except.surely_cover(&split) {
                    self.note_on_host(rule, Some(path), wipes);
                }
            }
        }
        if deletes && !is_wipe {
            self.note(rules.named("recursive-delete"), Some(path), true);
        }
        let on_host = host_path.or((place.on_host && !self.site.is_remote).then_some(path));
        let takes_folder = matches!(access, Access::WriteTree | Access::DeleteTree | Access::MoveAway);
        let is_ours = |path: &str| {
            self.policy.protected.iter().any(|folder| paths::can_reach(path, folder, takes_folder))
        };
        if !is_read && !is_wipe && on_host.is_some_and(is_ours) {
            self.note(rules.named("own-policy"), Some(path), false);
        }
        let is_record =
            |path: &str| self.policy.records.iter().any(|folder| paths::can_reach(path, folder, false));
        if !is_read && on_host.is_some_and(is_record) {
            self.note(rules.named("undo-record"), Some(path), false);
        }
        // A Hermes home that is not `~/.hermes` keeps its secrets in the same files.
        let holds_keys = |path: &str| {
            self.policy
                .protected
                .iter()
                .any(|folder| matches!(paths::below(folder, path), Some("/.env" | "/auth.json")))
        };
        if is_read && on_host.is_some_and(holds_keys) {
            self.note(rules.named("credentials"), Some(path), false);
        }
    }

    /// Whether deleting `path` takes all of a folder that the rule lists.
    fn wipes(&self, rule: &Rule, path: &str, is_on_host: bool) -> bool {
        let is_everything = |part: &str| {
            let part = value::after_all_files(part).unwrap_or(part);
            part.chars().all(|next| matches!(next, '*' | '?' | ALL_FILES)) && !part.ends_with('?')
        };
        let mut folder = path;
        while let Some((parent, _)) = folder.rsplit_once('/').filter(|(_, last)| is_everything(last)) {
            folder = parent;
        }
        if !path.starts_with('/') || rule.wipes.is_empty() {
            return false;
        }
        let is_host_home = is_on_host
            && folder.rsplit_once('/').is_some_and(|(parent, _)| parent == "/home" || parent == "/Users");
        let is =
            |listed: &str| paths::can_reach(folder, if listed == "~" { &self.home } else { listed }, true);
        let depth = |path: &str| path.trim_end_matches('/').matches('/').count();
        let is_as_deep =
            |listed: &str| depth(folder) == depth(if listed == "~" { &self.home } else { listed });
        is_host_home || rule.wipes.iter().any(|listed| is_as_deep(listed) && is(listed))
    }

    /// Notes a harm, unless its rule is only about the host and this is elsewhere.
    pub(super) fn note_on_host(&mut self, rule: &'a Rule, path: Option<&str>, deletes: bool) {
        let place = self.place;
        let is_mounted = |path: &str| {
            let mut writable = place.mounts.iter().filter(|mount| mount.writable);
            writable.any(|mount| !paths::is_located(path) || paths::can_reach(path, &mount.inside, false))
        };
        if !rule.host_only || self.site.is_remote || place.on_host || path.is_some_and(is_mounted) {
            self.note(rule, path, deletes);
        }
    }

    /// What the script itself put into this file.
    pub fn remembered(&mut self, file: &str) -> Option<String> {
        if self.scope.is_empty(Space::File) {
            return None;
        }
        let path = self.resolve(file);
        self.text_of(Space::File, &path)
    }

    /// What reading `file` gives, if that is not a file from before the run.
    pub fn contents(&mut self, file: &str, input: &Input) -> Option<String> {
        match file {
            "-" | "/dev/stdin" | "/dev/fd/0" | "/proc/self/fd/0" => {
                input.text().filter(|text| self.spend(text.len())).map(str::to_owned)
            }
            _ if file.starts_with("/dev/tcp/") => Some(DOWNLOADED.into()),
            _ => self.remembered(file).or_else(|| {
                (file.starts_with("/dev/fd/") || file.starts_with("/proc/self/fd/")).then(value::unknown)
            }),
        }
    }

    pub fn remember_file(&mut self, file: &str, mut text: String, appends: bool) {
        let path = self.resolve(file);
        if path.starts_with("/dev/") && !path.starts_with("/dev/shm/") {
            return;
        }
        // A write that may not happen leaves the earlier text in play.
        if appends || self.conditions > 0 {
            let earlier = self.text_of(Space::File, &path).unwrap_or_default();
            text = if earlier.len() > LONGEST_APPENDED {
                value::derived([earlier.as_str()]) + "\n"
            } else {
                earlier
            } + &text;
        }
        self.set(Space::File, &path, vec![text]);
    }

    /// Applies what `assets/programs.yaml` says of the program's options and operands.
    pub(super) fn operands(&mut self, call: &Call) {
        let Call { arguments, program, .. } = call;
        for flag in &arguments.flags {
            let Some(value) = flag.value.filter(|_| !flag.is_any(&program.texts)) else { continue };
            if flag.is_any(&program.outputs) {
                self.access(value, Access::Write);
            } else if program.operands != Operands::Named || flag.is_any(&program.uploads) {
                self.read_word(
                    value,
                    if flag.is_any(&program.uploads) { Access::Upload } else { Access::Read },
                );
            }
        }
        let files = call.files();
        let is_recursive = arguments.may_have(program.recursive.iter());
        let access = match program.operands {
            _ if arguments.may_have(program.in_place.iter()) => Access::Write,
            Operands::Named => return,
            Operands::Read => {
                let access = if program.role == Role::Network { Access::Upload } else { Access::Read };
                return files.iter().for_each(|file| self.read_word(file, access));
            }
            Operands::Copied | Operands::Moved | Operands::Linked => return self.transfer(call, &files),
            Operands::Written => Access::Write,
            Operands::Touched => Access::Touch,
            Operands::Deleted if !is_recursive => Access::Delete,
            Operands::Deleted | Operands::DeletedTrees => Access::DeleteTree,
        };
        files.iter().for_each(|file| self.access(file, access));
    }

    fn read_word(&mut self, word: &str, access: Access) {
        // A sentence is not a file name, though it may end in one.
        if word.contains('\n') || (word.contains("://") && !word.contains("file://")) {
            return;
        }
        self.access(word, access);
        if let Some(path) = embedded_path(word).filter(|_| !word.contains(' ')) {
            self.access(&self.expand_home(path), access);
        }
    }

    /// `cp`, `mv`, `ln`, `scp`, `rsync` and their like.
    fn transfer(&mut self, call: &Call, files: &[&str]) {
        let Call { name, arguments, program, .. } = call;
        let is_network = program.role == Role::Network;
        let folder = arguments.values(["-t", "--target-directory"]).last().filter(|_| !is_network);
        let (destination, sources) = match (folder, files.split_last()) {
            (Some(folder), _) => (folder, files),
            (None, Some((_, []))) if program.operands == Operands::Linked => (".", files),
            (None, Some((last, sources))) => (*last, sources),
            (None, None) => return,
        };
        let is_upload = is_network && remote_path(destination).is_some();
        let moves = program.operands == Operands::Moved;
        let is_tree =
            moves || program.operands == Operands::Linked || arguments.may_have(program.recursive.iter());
        let removes_sources = moves || arguments.may_have(["--remove-source-files"]);
        let always_pours = arguments.has(["-T"]);
        let deleting = "--delete-before --delete-during --delete-delay --delete-after --delete-excluded";
        let deletes = *name == "rsync" && arguments.may_have(deleting.split(' '));
        self.transfer_access(is_network, destination, Access::Write);
        for source in sources {
            if program.operands != Operands::Linked {
                let access = if is_upload { Access::Upload } else { Access::Read };
                self.transfer_access(is_network, source, access);
            }
            if removes_sources {
                // Where it goes is kept no longer than the sandbox is.
                let leaves_host = !is_upload && self.leaves_mounts(source, destination);
                self.access(source, if leaves_host { Access::DeleteTree } else { Access::MoveAway });
            }
            let pours = source.ends_with("/.") || (*name == "rsync" && source.ends_with('/')) || always_pours;
            let leaf = if pours {
                "."
            } else {
                paths::file_name(remote_path(source).filter(|_| is_network).unwrap_or(source))
            };
            let separator = if destination.ends_with(':') { "" } else { "/" };
            let landing = format!("{destination}{separator}{leaf}");
            let is_named = !leaf.contains([UNKNOWN, '*']);
            let access = if is_tree && is_named { Access::WriteTree } else { Access::Write };
            self.transfer_access(is_network, &landing, access);
            if deletes {
                // Only what the source lacks goes.
                let lacking = format!("{landing}/{ALL_FILES}");
                self.transfer_access(true, &lacking, Access::DeleteTree);
            }
            self.remember_transfer(source, destination, &landing, program.operands == Operands::Linked);
        }
    }

    fn leaves_mounts(&mut self, source: &str, destination: &str) -> bool {
        let mounts = self.place.mounts;
        self.moves_files |= !self.site.is_remote;
        if self.site.is_remote || mounts.is_empty() {
            return false;
        }
        let mut may_be = |is_inside: bool, operand: &str, follows_last: bool| {
            let mut places = self.behind_links(operand, follows_last, true);
            places.extend((places.is_empty() || is_inside).then(|| self.resolve(operand)));
            places.iter().any(|path| {
                paths::through_mounts(mounts, path).is_some_and(|(mount, _)| mount.writable) == is_inside
            })
        };
        may_be(true, source, source.ends_with('/')) & may_be(false, destination, true)
    }

    pub(super) fn transfer_access(&mut self, may_be_remote: bool, operand: &str, access: Access) {
        let Some(path) = remote_path(operand).filter(|_| may_be_remote) else {
            return self.access(operand, access);
        };
        let was_remote = std::mem::replace(&mut self.site.is_remote, true);
        self.access(&paths::resolve(&self.home, &self.expand_home(path)), access);
        self.site.is_remote = was_remote;
    }

    /// A copy or a link is the same file or program under another name.
    fn remember_transfer(&mut self, source: &str, destination: &str, landing: &str, is_link: bool) {
        if ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"].iter().any(|folder| source.starts_with(folder)) {
            self.set(Space::Program, paths::file_name(destination), vec![source.to_owned()]);
        }
        let text = self.remembered(source);
        for name in [destination, landing] {
            if let Some(text) = &text {
                self.remember_file(name, text.clone(), false);
            }
            let is_folder = name == destination && (name.ends_with('/') || name == ".");
            if is_link && !is_folder && self.links.len() < MOST_LINKS {
                let link = self.resolve(name);
                let target = paths::resolve(&paths::resolve(&link, ".."), source);
                self.links.push((link, target));
            } else if !is_folder && self.copies.len() < MOST_LINKS {
                let copy = (self.resolve(name), self.resolve(source));
                self.copies.push(copy);
            }
        }
    }
}
