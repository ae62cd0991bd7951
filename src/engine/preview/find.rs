//! Works out what `find` would pick. It knows the common tests, and gives up on any other.

use std::cmp::Ordering;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use walkdir::{DirEntry, WalkDir};

use crate::guard::{Search, glob_matches, has_wildcard};
use crate::helper::walk;

/// This also bounds the recursion.
const MOST_WORDS: usize = 400;

enum Test<'a> {
    Any(Vec<Test<'a>>),
    All(Vec<Test<'a>>),
    Not(Box<Test<'a>>),
    Glob {
        pattern: &'a str,
        whole_path: bool,
        any_case: bool,
    },
    Kind(&'a str),
    Empty,
    /// In units of this many seconds.
    Age(Ordering, u64, u64),
    /// In units of this many bytes.
    Size(Ordering, u64, u64),
    Prune,
    /// The action that destroys what reaches it.
    Take,
    True,
}

struct Parser<'a> {
    search: &'a Search,
    at: usize,
    depths: (usize, usize),
    is_depth_first: bool,
    stays_on_device: bool,
    has_action: bool,
}

/// One file, and what the expression did with it.
struct Visit<'a> {
    entry: &'a DirEntry,
    /// As `find` would print it.
    printed: String,
    is_taken: bool,
    is_pruned: bool,
}

/// Whether it takes every file under its folder.
pub fn takes_all(search: &Search) -> bool {
    let words = search.expression.join(" ").replace("-mindepth 1 ", "").replace("-type f ", "");
    words == "-delete"
}

/// The paths that go, each with all that is under it, and whether that is all of them. `folder` is on the host.
pub fn picked(search: &Search, folder: &Path, deadline: Instant) -> Option<(Vec<PathBuf>, bool)> {
    let (depths, [is_depth_first, stays_on_device, has_action]) = ((0, usize::MAX), [false; 3]);
    let mut parser = Parser { search, at: 0, depths, is_depth_first, stays_on_device, has_action };
    let test = parser.whole()?;
    let is_delete =
        search.action.and_then(|at| search.expression.get(at)).is_some_and(|word| word == "-delete");
    let mut picked = Vec::new();
    for root in walk::expand(folder) {
        let walk = WalkDir::new(&root).max_depth(parser.depths.1).same_file_system(parser.stays_on_device);
        let follows_root = search.root.ends_with(['/', '.']);
        let mut entries = walk.follow_root_links(follows_root).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            if Instant::now() >= deadline {
                return Some((picked, false));
            }
            let Some(entry) = entry.ok().filter(|entry| entry.depth() >= parser.depths.0) else { continue };
            let printed = match entry.path().strip_prefix(&root) {
                Ok(rest) if entry.depth() > 0 => Path::new(&search.root).join(rest).display().to_string(),
                _ if has_wildcard(&search.root) => root.display().to_string(),
                _ => search.root.clone(),
            };
            let mut visit = Visit { entry: &entry, printed, is_taken: false, is_pruned: false };
            visit.passes(&test);
            let is_folder = entry.file_type().is_dir();
            // `-delete` takes no folder with anything in it.
            let goes = visit.is_taken && !(is_delete && is_folder && !is_empty(&entry));
            if is_folder && (goes || (visit.is_pruned && !parser.is_depth_first)) {
                entries.skip_current_dir();
            }
            picked.extend(goes.then(|| entry.into_path()));
        }
    }
    Some((picked, true))
}

impl<'a> Parser<'a> {
    fn whole(&mut self) -> Option<Test<'a>> {
        (self.search.expression.len() <= MOST_WORDS).then_some(())?;
        let test = self.alternatives().filter(|_| self.peek().is_none())?;
        Some(if self.has_action { test } else { Test::All(vec![test, Test::Take]) })
    }

    fn peek(&self) -> Option<&'a str> {
        self.search.expression.get(self.at).map(String::as_str)
    }

    fn next(&mut self) -> Option<&'a str> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn alternatives(&mut self) -> Option<Test<'a>> {
        let (mut any, mut all) = (Vec::new(), Vec::new());
        while let Some(word) = self.peek().filter(|word| *word != ")") {
            match word {
                "-a" | "-and" => self.at += 1,
                "-o" | "-or" => {
                    self.at += 1;
                    any.push(Test::All(std::mem::take(&mut all)));
                }
                _ => all.push(self.test()?),
            }
        }
        any.push(Test::All(all));
        Some(Test::Any(any))
    }

    fn test(&mut self) -> Option<Test<'a>> {
        let (position, word) = (self.at, self.next()?);
        Some(match word {
            "!" | "-not" => Test::Not(Box::new(self.test()?)),
            "(" => self.alternatives().filter(|_| self.next() == Some(")"))?,
            "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                let pattern =
                    self.next().filter(|pattern| !pattern.contains('\\') && !pattern.contains("[:"))?;
                let whole_path = !matches!(word, "-name" | "-iname");
                (!whole_path || !has_wildcard(&self.search.root)).then_some(())?;
                // A control character stands for text that is known only at run time.
                (!pattern.contains(char::is_control)).then_some(())?;
                Test::Glob { pattern, whole_path, any_case: word.starts_with("-i") }
            }
            "-type" => Test::Kind(self.next().filter(|kind| ["f", "d", "l"].contains(kind))?),
            "-empty" => Test::Empty,
            "-mtime" | "-mmin" => {
                let (order, count) = comparison(self.next()?)?;
                Test::Age(order, count, if word == "-mmin" { 60 } else { 86_400 })
            }
            "-size" => {
                let units = [("c", 1), ("k", 1 << 10), ("M", 1 << 20), ("G", 1 << 30), ("", 512)];
                let size = self.next()?;
                let (size, unit) =
                    units.into_iter().find_map(|(mark, unit)| Some((size.strip_suffix(mark)?, unit)))?;
                let (order, count) = comparison(size)?;
                Test::Size(order, count, unit)
            }
            "-prune" => Test::Prune,
            "-delete" | "-print" | "-print0" | "-exec" | "-execdir" => self.action(word, position)?,
            _ => self.option(word).map(|()| Test::True)?,
        })
    }

    fn action(&mut self, word: &str, position: usize) -> Option<Test<'a>> {
        self.has_action = true;
        self.is_depth_first |= word == "-delete";
        if word.starts_with("-exec") {
            let end = std::iter::from_fn(|| self.next()).find(|word| matches!(*word, ";" | "+"))?;
            // Such a command is a test, whose result only running it would show.
            (end == "+" || self.search.action.is_some_and(|taking| taking <= position)).then_some(())?;
        }
        let takes = self.search.action.map_or(word.starts_with("-print"), |taking| taking == position);
        Some(if takes { Test::Take } else { Test::True })
    }

    fn option(&mut self, word: &str) -> Option<()> {
        match word {
            "-mindepth" => self.depths.0 = self.next()?.parse().ok()?,
            "-maxdepth" => self.depths.1 = self.next()?.parse().ok()?,
            "-depth" => self.is_depth_first = true,
            "-xdev" | "-mount" => self.stays_on_device = true,
            "-true" | "-ignore_readdir_race" => {}
            _ => return None,
        }
        Some(())
    }
}

/// `+7`, `-7` or `7`.
fn comparison(text: &str) -> Option<(Ordering, u64)> {
    let (order, count) = match text.split_at_checked(1)? {
        ("+", count) => (Ordering::Greater, count),
        ("-", count) => (Ordering::Less, count),
        _ => (Ordering::Equal, text),
    };
    Some((order, count.parse().ok()?))
}

fn is_empty(entry: &DirEntry) -> bool {
    if entry.file_type().is_dir() {
        return entry.path().read_dir().is_ok_and(|mut names| names.next().is_none());
    }
    entry.metadata().is_ok_and(|status| status.is_file() && status.len() == 0)
}

impl Visit<'_> {
    fn passes(&mut self, test: &Test) -> bool {
        let entry = self.entry;
        match *test {
            Test::Any(ref tests) => tests.iter().any(|test| self.passes(test)),
            Test::All(ref tests) => tests.iter().all(|test| self.passes(test)),
            Test::Not(ref test) => !self.passes(test),
            Test::Glob { pattern, whole_path, any_case } => {
                let name = self.printed.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                let text = if whole_path { &self.printed } else { name };
                if any_case {
                    glob_matches(&pattern.to_lowercase(), &text.to_lowercase())
                } else {
                    glob_matches(pattern, text)
                }
            }
            Test::Kind("f") => entry.file_type().is_file(),
            Test::Kind("d") => entry.file_type().is_dir(),
            Test::Kind(_) => entry.file_type().is_symlink(),
            Test::Empty => is_empty(entry),
            Test::Age(order, count, unit) => entry.metadata().is_ok_and(|status| {
                let age =
                    jiff::Timestamp::now().as_second().saturating_sub(status.mtime()).max(0).unsigned_abs();
                // A part of a day is dropped, and a part of a minute counts.
                let counts_part = unit == 60 && order != Ordering::Less;
                (if counts_part { age.div_ceil(unit) } else { age / unit }).cmp(&count) == order
            }),
            Test::Size(order, count, unit) => {
                entry.metadata().is_ok_and(|status| status.len().div_ceil(unit).cmp(&count) == order)
            }
            Test::Prune | Test::Take | Test::True => {
                self.is_pruned |= matches!(test, Test::Prune);
                self.is_taken |= matches!(test, Test::Take);
                true
            }
        }
    }
}
