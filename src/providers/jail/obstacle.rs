//! Reads a command's last output for a failure on something that the jail hides or pins.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::git_remedy::harmless_change;
use super::layout::{Layout, Place};
use super::lists::LISTS;
use super::paths::{self, KEY};
use super::view::Site;
use super::warden::Means;
use crate::config::Settings;
use crate::provider_api::{Attempt, Obstacle, Remedy};
use crate::providers::process::find_program;
use crate::state::resolve_links;
use crate::text::{quote, quote_all, visible};

const MISSING: [&str; 9] = [
    "does not appear to be a git repository",
    "no such file or directory",
    "ENOENT",
    "does not exist",
    "not found",
    "can't cd",
    "Cannot find module",
    "Directory nonexistent",
    "No such file",
];
const CLOSED: [&str; 5] =
    ["Read-only file system", "read-only file system", "EROFS", "Device or resource busy", "EBUSY"];
/// Without mounts, a path that is hidden and one that is read-only both give these.
const REFUSED: [&str; 5] =
    ["Permission denied", "permission denied", "EACCES", "Operation not permitted", "EPERM"];
const WITHOUT_MOUNTS: &str =
    "This jail has no network, and writes only in the project, $HOME, $TMPDIR and jail_paths.";
/// So that a long listing of errors costs little.
const MOST_PATHS: usize = 40;

pub struct Scene<'a> {
    pub means: Means,
    pub layout: &'a Layout,
    pub site: &'a Site,
    pub settings: &'a Settings,
}

impl Scene<'_> {
    pub fn find(&self, attempt: Attempt<'_>) -> Option<Obstacle> {
        let (cwd, output, has_failed) = match attempt {
            Attempt::Command { cwd, output, has_failed } => {
                (cwd, String::from_utf8_lossy(output), has_failed)
            }
            Attempt::File { path, is_write } => return self.at(path.as_ref(), is_write, ""),
        };
        let refused = if self.means == Means::Namespaces { &[][..] } else { &REFUSED };
        let says =
            |text: &str, phrases: &[&str]| phrases.iter().chain(refused).any(|phrase| text.contains(phrase));
        let lines: Vec<&str> = output.lines().collect();
        // Some programs name the path a little above the cause, on a line that starts with `error`.
        let complaints =
            lines.iter().enumerate().rev().filter(|(_, line)| says(line, &MISSING) || says(line, &CLOSED));
        let named = complaints.flat_map(|(at, line)| {
            let above = lines[at.saturating_sub(3)..at].iter().filter(|_| !line.contains('/'));
            let above = above.filter(|it| it.to_lowercase().contains("fail") || it.contains("rror"));
            let above = above.filter(|it| !it.contains("  at "));
            [line]
                .into_iter()
                .chain(above)
                .flat_map(|text| paths_in(text))
                .map(|path| (path, says(line, &CLOSED)))
        });
        let on_path = named
            .take(MOST_PATHS)
            .find_map(|(path, is_closed)| self.at(&self.whole(path, cwd), is_closed, &output));
        let by_phrase = || {
            let advice =
                LISTS.advice.iter().find(|advice| advice.phrases.split('|').any(|it| output.contains(it)))?;
            Some(Obstacle { text: advice.text.clone(), remedy: None })
        };
        let by_program =
            || lines.iter().rev().find_map(|line| self.at(&self.missing_program(line)?, false, ""));
        let in_general =
            || says(&output, &[]).then(|| Obstacle { text: WITHOUT_MOUNTS.into(), remedy: None });
        // A pipeline hides a failure from the status. But without a path, this may be a log that was only read.
        if has_failed { by_phrase().or(on_path).or_else(by_program).or_else(in_general) } else { on_path }
    }

    /// Where the host has the program that a shell says it cannot find.
    fn missing_program(&self, line: &str) -> Option<PathBuf> {
        let start = line.strip_suffix(": command not found").or(line.strip_suffix(": not found"))?;
        find_program(start.rsplit(": ").next()?, self.settings.env())
    }

    fn whole(&self, written: &str, cwd: &Path) -> PathBuf {
        match (written.strip_prefix("~/"), &self.site.project) {
            (Some(rest), _) => self.site.home.join(rest),
            // Git names its files from the top of the project.
            (_, Some(project)) if written.starts_with(".git/") => project.join(written),
            _ => cwd.join(written),
        }
    }

    /// `is_closed`: it may have been a write that was refused.
    fn at(&self, path: &Path, is_closed: bool, output: &str) -> Option<Obstacle> {
        // Where a link of the project's leads out, all that it stands for is wanted, such as a whole venv.
        let links =
            path.ancestors().skip(1).filter(|folder| self.site.is_writable(folder) && folder.is_symlink());
        let hidden =
            links.filter_map(|link| link.canonicalize().ok()).filter(|it| !self.layout.shows(it)).last();
        let path = hidden.unwrap_or_else(|| resolve_links(&self.as_on_host(path)));
        // Only a file operation says for certain.
        let is_write = is_closed && output.is_empty();
        match self.layout.holder(&path) {
            _ if ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder)) => None,
            Some((place, &Place::READ_ONLY)) if is_closed && self.is_git_file(place) => {
                Some(self.pinned(place, output))
            }
            Some((_, &Place::READ_ONLY)) if is_closed => {
                self.offer(path.ancestors().find(|it| it.exists())?, "can only read", true)
            }
            Some((place, Place::Overlay(layers))) if path.exists() => {
                let inner = path.strip_prefix(place).ok()?;
                let is_whited_out =
                    |layer| inner.ancestors().any(|it| is_whiteout(&layers.join(layer).join(it)));
                if is_whited_out("middle") {
                    return self.offer(&path, "hides", false);
                }
                let text = format!(
                    "A command has deleted the jail's copy of {}. The user's is whole, and shows again after `hermes-sandbox sandboxes rm {}`.",
                    self.shown(&path),
                    self.site.folder.file_name()?.display()
                );
                is_whited_out("upper").then_some(Obstacle { text, remedy: None })
            }
            Some((_, place)) if place.is_the_hosts() => None,
            // The jail has a file of its own there.
            Some((place, Place::Own(folder))) if folder.join(path.strip_prefix(place).ok()?).exists() => None,
            _ if path.exists() && !self.layout.leads_to_place(&path) => self.offer(&path, "hides", is_write),
            _ => {
                let folder =
                    path.parent().filter(|folder| folder.exists() && !self.site.is_common(folder))?;
                (is_closed || !self.layout.leads_to_place(folder))
                    .then(|| self.offer(folder, "hides", is_write))?
            }
        }
    }

    /// Without mounts, a path in the jail's own home stands for the one in the person's.
    fn as_on_host(&self, path: &Path) -> PathBuf {
        let in_home = path.strip_prefix(self.site.folder.join("home")).ok().filter(|_| !path.exists());
        in_home.map_or_else(|| path.into(), |rest| self.site.home.join(rest))
    }

    fn is_git_file(&self, place: &Path) -> bool {
        self.layout.around(place) == Some(&Place::WRITABLE)
            && place.iter().any(|part| part.as_encoded_bytes().ends_with(b".git"))
    }

    fn pinned(&self, pin: &Path, output: &str) -> Obstacle {
        let start =
            format!("The jail keeps {} read-only, as git on the host runs what it names.", self.shown(pin));
        let argv = harmless_change(output)
            .filter(|_| self.site.project.as_ref().is_some_and(|it| pin == it.join(".git/config")));
        let change = argv
            .as_ref()
            .map_or("Make the change".into(), |argv| format!("Run `{}`", visible(&quote_all(argv))));
        let item = quote(&self.spelled(pin)).into_owned();
        let text =
            format!("{start} {change} outside the jail, or have the user add {} to {KEY}.", visible(&item));
        Obstacle {
            text,
            remedy: argv.zip(self.site.project.clone()).map(|(argv, cwd)| Remedy::Command { argv, cwd }),
        }
    }

    /// `verb` completes "The jail … the path".
    fn offer(&self, path: &Path, verb: &str, writable: bool) -> Option<Obstacle> {
        let start = format!("The jail {verb} {}.", self.shown(path));
        if self.site.is_private(path) {
            return Some(Obstacle {
                text: format!("{start} That is in Hermes's or our own private folder."),
                remedy: None,
            });
        }
        // A file's neighbours are usually wanted next, unless they are other programs' settings.
        let is_plain = |folder: &&Path| {
            !self.site.is_common(folder) && !self.layout.leads_to_place(folder) && !self.may_hold_keys(folder)
        };
        let path = path.parent().filter(|_| path.is_file() && !writable).filter(is_plain).unwrap_or(path);
        if self.site.is_common(path) {
            return Some(Obstacle {
                text: format!("{start} The user can list a narrower path in {KEY}."),
                remedy: None,
            });
        }
        let item = format!("{}{}", self.spelled(path), if writable { ":rw" } else { ":ro" });
        let key = paths::key_in_force(self.settings);
        let other = if writable { "" } else { ", or with :rw to change it" };
        let text =
            format!("{start} To allow it, the user can add {} to {key}{other}.", visible(&quote(&item)));
        if self.may_hold_keys(path) {
            return Some(Obstacle { text: format!("{text} It may hold keys."), remedy: None });
        }
        // The system's own files are no tool's to change, and `${` in the config names a variable.
        let is_offered = (!writable || self.site.is_listed(path) || path.starts_with(&self.site.home))
            && !item.contains("${");
        Some(Obstacle {
            text,
            remedy: is_offered.then(|| Remedy::Path { key, item, path: path.into(), writable }),
        })
    }

    fn may_hold_keys(&self, path: &Path) -> bool {
        let is_hidden = |path: &Path| path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        is_hidden(path.strip_prefix(&self.site.home).unwrap_or(path))
    }

    fn spelled(&self, path: &Path) -> String {
        path.strip_prefix(&self.site.home)
            .map_or_else(|_| path.into(), |rest| Path::new("~").join(rest))
            .to_string_lossy()
            .into()
    }

    fn shown(&self, path: &Path) -> String {
        let relative = self.site.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        format!(
            "{:.300}",
            visible(&relative.map_or_else(|| self.spelled(path), |it| it.to_string_lossy().into()))
        )
    }
}

fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|status| status.file_type().is_char_device())
}

/// Whatever may be a path, as programs quote one, set it between colons, or leave it among words.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1);
    let fields = line.split(": ").skip(1).map(|field| field.find(" /").map_or(field, |at| &field[at + 1..]));
    // The first word is the program that complains.
    let words =
        line.split_whitespace().skip(1).map(|word| word.trim_matches([':', ',', '(', ')', '\'', '"', '`']));
    quoted.chain(fields).chain(words).filter(|text| text.contains('/') && !text.contains("://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_as_each_program_writes_it() {
        for line in [
            "cat: '/data/my set/a.csv': No such file or directory",
            "bash: line 1: /data/my set/a.csv: No such file or directory",
            "FileNotFoundError: [Errno 2] No such file or directory: '/data/my set/a.csv'",
            "Error: ENOENT: no such file or directory, open '/data/my set/a.csv'",
            "error: failed to read `/data/my set/a.csv`",
            "sh: 1: cannot open /data/my set/a.csv: No such file",
        ] {
            assert!(paths_in(line).any(|path| path == "/data/my set/a.csv"), "{line}");
        }
    }
}
