//! Lists and searches a folder. A search opens only the files that its caller may read without a question.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;

use super::pattern::Pattern;
use super::{BOM, PAGE, Place};
use crate::failure::{Failure, Result, bail, failure};
use crate::helper::ignore::Rules;
use crate::helper::message::{
    Answer, FileRequest, FoundLine, Kind, LARGEST_TEXT, ListRequest, Listed, SearchRequest, Selection,
};
use crate::protocol::Operation;
use crate::text::{size, visible};

/// Entries that a search takes at a time.
const BATCH: usize = 10_000;
/// A search that has taken this long says how far it got.
const SEARCH_TIME: Duration = Duration::from_secs(20);
const LONGEST_SHOWN_LINE: usize = 400;
const MOST_NAMED: usize = 10;

/// An answer in the making.
#[derive(Default)]
struct Report {
    /// Goes before each path, so that the caller can use it as it stands.
    prefix: String,
    lines: String,
    /// Lines that may yet be added.
    room: usize,
    withheld: BTreeSet<String>,
    unread: BTreeSet<String>,
    cursor: Option<String>,
}

impl Report {
    fn new(folder: &str, limit: usize) -> Self {
        let prefix = if [".", "./"].contains(&folder) {
            String::new()
        } else {
            folder.trim_end_matches('/').to_owned() + "/"
        };
        Self { prefix, room: limit.max(1), ..Self::default() }
    }

    /// Adds the line if there is room, and otherwise takes `cursor` as the place to go on from.
    fn add(&mut self, path: &str, rest: &str, cursor: impl FnOnce() -> String) {
        let line = format!("{}{}{rest}\n", self.prefix, visible(path));
        if self.room == 0 || self.lines.len() + line.len() > PAGE {
            self.cursor = Some(cursor());
        } else {
            self.lines += &line;
            self.room -= 1;
        }
    }

    fn finish(self, if_empty: &str, selection: &Selection) -> String {
        let mut text = self.lines;
        if text.is_empty() {
            let hint = if selection.has_ignored { "" } else { " What git ignores is left out." };
            text += &format!("[{if_empty}{hint}]\n");
        }
        let too_large = format!("Left out, as unreadable or over {}", size(LARGEST_TEXT));
        for (paths, why) in
            [(self.withheld, "Not searched, as reading them needs approval"), (self.unread, &too_large)]
        {
            let named =
                paths.iter().take(MOST_NAMED).map(|path| format!("{}{:.300}", self.prefix, visible(path)));
            let named = named.collect::<Vec<_>>().join(", ");
            match paths.len() {
                0 => {}
                1..=MOST_NAMED => text += &format!("[{why}: {named}]\n"),
                count => text += &format!("[{why}: {named} and {} more]\n", count - MOST_NAMED),
            }
        }
        text.extend(
            self.cursor
                .map(|cursor| format!("[There is more. Go on with cursor {}]\n", serde_json::json!(cursor))),
        );
        text
    }
}

fn wrong_answer() -> Failure {
    failure!("The sandbox gave a wrong answer. Try again.")
}

impl Place<'_> {
    /// `written` is the folder as the caller named it.
    pub async fn list(&self, written: &str, selection: &Selection, limit: usize) -> Result<String> {
        if !self.look().await?.is_folder() {
            bail!("{} is a file, not a folder. Read it, or list its folder.", visible(self.path));
        }
        let mut report = Report::new(written, limit);
        let listed = self.listed(selection.clone(), report.room.min(PAGE)).await?;
        for (path, kind) in &listed.entries {
            report.add(path, if *kind == Kind::Folder { "/" } else { "" }, || path.clone());
            if report.cursor.is_some() {
                break;
            }
        }
        report.cursor = report.cursor.or(listed.next);
        report.unread.extend(listed.unreadable);
        Ok(report.finish("No files.", selection))
    }

    async fn listed(&self, selection: Selection, most: usize) -> Result<Listed> {
        if let Some(glob) =
            selection.glob.as_deref().filter(|glob| glob.len() > 1000 || Rules::of_glob(glob).is_none())
        {
            bail!(
                "The glob `{:.100}` cannot be read, or is too long. Write it like `*.rs` or `src/**/*.{{ts,tsx}}`.",
                visible(glob)
            );
        }
        let user_ignore_file = format!("{}/.config/git/ignore", self.home);
        let request = ListRequest { root: self.path.into(), selection, most, user_ignore_file };
        match self.request(FileRequest::List(request)).await? {
            Answer::Listed(listed) => Ok(listed),
            _ => Err(failure!(
                "{} has more files than this sandbox can list. Give a smaller folder.",
                visible(self.path)
            )),
        }
    }

    /// `may_read` judges an absolute path.
    pub async fn search(
        &self,
        operation: &Operation,
        may_read: impl Fn(String) -> Result<bool>,
    ) -> Result<String> {
        let Operation::Search { path, selection, limit, pattern, is_literal, ignores_case, .. } = operation
        else {
            bail!("There is nothing to search for.");
        };
        let pattern = block_in_place(|| Pattern::new(pattern, *is_literal, *ignores_case))?;
        let cursor =
            selection.from.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let (first_file, first_line) = cursor.unwrap_or((&selection.from, 1));
        let request = |root: &str, files: Vec<String>| SearchRequest {
            root: root.into(),
            first_line: if files.first().is_some_and(|file| file == first_file) { first_line } else { 1 },
            files,
            words: pattern.words.clone(),
            ignores_case: pattern.ignores_case,
        };
        if !self.look().await?.is_folder() {
            let (folder, name) = self.path.rsplit_once('/').unwrap_or_default();
            let mut report = Report::new(path.rsplit_once('/').map_or(".", |(folder, _)| folder), *limit);
            self.scan(request(&format!("{folder}/"), vec![name.into()]), &pattern, &mut report).await?;
            let nothing = "No matches. A binary or UTF-16 file is never searched.";
            return Ok(report.finish(nothing, &Selection { has_ignored: true, ..Selection::default() }));
        }

        let (mut report, began) = (Report::new(path, *limit), Instant::now());
        let mut next = Some(first_file.to_owned());
        while let Some(from) = next.filter(|_| report.cursor.is_none()) {
            if began.elapsed() > SEARCH_TIME {
                report.cursor = Some(format!("{from}:1"));
                break;
            }
            let listed = self.listed(Selection { from, ..selection.clone() }, BATCH).await?;
            // Through a link, a file has two paths, and the guard may know only one.
            let roots = BTreeSet::from([self.path, &listed.root].map(|root| root.trim_end_matches('/')));
            let mut files = Vec::new();
            block_in_place(|| {
                for (file, _) in listed.entries.into_iter().filter(|(_, kind)| *kind == Kind::File) {
                    let mut verdicts = roots.iter().map(|root| may_read(format!("{root}/{file}")));
                    if verdicts.try_fold(true, |all, may| may.map(|may| all && may))? {
                        files.push(file);
                    } else {
                        report.withheld.insert(file);
                    }
                }
                Ok::<_, Failure>(())
            })?;
            report.unread.extend(listed.unreadable);
            self.scan(request(&listed.root, files), &pattern, &mut report).await?;
            next = listed.next;
        }
        Ok(report.finish("No matches.", selection))
    }

    /// Adds the matches in these files, until the report is full.
    async fn scan(&self, mut request: SearchRequest, pattern: &Pattern, report: &mut Report) -> Result<()> {
        while !request.files.is_empty() {
            let Answer::Found(found) = self.request(FileRequest::Search(request.clone())).await? else {
                return Err(wrong_answer());
            };
            report
                .unread
                .extend(found.unsearched.iter().filter_map(|file| request.files.get(*file).cloned()));
            block_in_place(|| {
                for FoundLine { file, number, text } in &found.lines {
                    let (Some(path), Some(shown)) = (request.files.get(*file), excerpt(text, pattern)) else {
                        continue;
                    };
                    report.add(path, &format!(":{number}:{shown}"), || format!("{path}:{number}"));
                    if report.cursor.is_some() {
                        break;
                    }
                }
            });
            if !found.is_cut || report.cursor.is_some() {
                break;
            }
            let last =
                found.lines.last().filter(|line| line.file < request.files.len()).ok_or_else(wrong_answer)?;
            request.files.drain(..last.file);
            request.first_line = last.number.saturating_add(1);
        }
        Ok(())
    }
}

/// The line if it matches, or of a long one the part around the match.
fn excerpt(line: &str, pattern: &Pattern) -> Option<String> {
    let line = line.strip_suffix('\r').unwrap_or(line).trim_start_matches(BOM);
    let at = pattern.regex.find(line)?.start();
    let start = at.saturating_sub(LONGEST_SHOWN_LINE / 4).min(line.len().saturating_sub(LONGEST_SHOWN_LINE));
    let (start, end) = (line.floor_char_boundary(start), line.ceil_char_boundary(start + LONGEST_SHOWN_LINE));
    let mark = |is_cut| if is_cut { "…" } else { "" };
    Some(format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len())))
}
