//! Listings and searches, as `hs_list` and `hs_search` print them. The helper's code then picks a listing's entries.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::helper::files::path_of;
use crate::helper::listing::{self, Tree};
use crate::helper::message::{Found, FoundLine, Kind, LARGEST_TEXT, ListRequest, Listed, SearchRequest};
use crate::helper::os_text::to_os;
use crate::helper::search::SNIFFED;
use crate::text::{quote, quote_all};

pub fn list_call(request: &ListRequest) -> String {
    let depth = request.selection.depth.map(|depth| format!("-maxdepth {}", depth.clamp(1, 10_000)));
    format!(
        "hs_list {} {}",
        quote_all(&[&request.root, &request.user_ignore_file]),
        depth.unwrap_or_default()
    )
}

#[derive(Default)]
struct Printed<'a> {
    children: HashMap<PathBuf, Vec<(String, Kind)>>,
    unreadable: HashSet<PathBuf>,
    texts: HashMap<PathBuf, &'a str>,
}

impl Tree for Printed<'_> {
    fn children(&self, folder: &Path) -> io::Result<Vec<(String, Kind)>> {
        if self.unreadable.contains(folder) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(self.children.get(folder).cloned().unwrap_or_default())
    }

    fn text(&self, file: &Path) -> Option<String> {
        self.texts.get(file).map(|text| (*text).into())
    }

    fn exclusions(&self, folder: &Path) -> Option<String> {
        self.text(&folder.join(".git"))
    }
}

/// `None` if there was more than could be kept.
pub fn listed(request: &ListRequest, printed: &str) -> Option<Listed> {
    let mut fields = printed.strip_suffix("\0end\0")?.split('\0');
    let mut group = || fields.by_ref().take_while(|field| !field.is_empty()).collect::<Vec<_>>();
    let (root, mut tree) = (path_of(group().first()?), Printed::default());
    for kind in [Kind::Folder, Kind::File, Kind::Other] {
        for (folder, name) in group().into_iter().filter_map(|path| path.rsplit_once('/')) {
            tree.children.entry(root.join(path_of(folder))).or_default().push((name.into(), kind));
        }
    }
    tree.unreadable = group().into_iter().map(|folder| root.join(path_of(folder))).collect();
    tree.texts = group().chunks_exact(2).map(|pair| (path_of(pair[0]), pair[1])).collect();
    listing::list(&tree, &root, request, || Ok(())).ok()
}

/// Names come back one to a line.
fn can_be_named(file: &str) -> bool {
    !file.contains('\n')
}

pub fn search_call(request: &SearchRequest) -> String {
    let SearchRequest { root, files, first_line, words, ignores_case } = request;
    let first_line = if files.first().is_some_and(|file| can_be_named(file)) { *first_line } else { 1 };
    let files: Vec<_> =
        files.iter().filter(|file| can_be_named(file)).map(|file| format!("./{file}")).collect();
    let (options, words) = (if *ignores_case { "-aFi" } else { "-aF" }, words.join("\n"));
    let limits = format!("{} {SNIFFED} {LARGEST_TEXT}", first_line.clamp(1, LARGEST_TEXT + 1));
    format!("hs_search {} {limits} {options} {} {}", quote(root), quote(&words), quote_all(&files))
}

pub fn found(request: &SearchRequest, printed: &str) -> Found {
    let places: HashMap<&str, usize> = request.files.iter().map(String::as_str).zip(0..).collect();
    let unnamed = (0..request.files.len()).filter(|file| !can_be_named(&request.files[*file]));
    let (mut found, mut current) =
        (Found { unsearched: unnamed.collect(), is_cut: true, ..Found::default() }, None);
    for line in printed.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        if let Some(name) = line.strip_prefix("f ./") {
            current = places.get(name).copied();
        } else if let Some(name) = line.strip_prefix("u ./") {
            found.unsearched.extend(places.get(name));
        } else if let (Some(file), Some((number, text))) = (current, line.split_once(':')) {
            let skipped = if file == 0 { request.first_line.saturating_sub(1) } else { 0 };
            let line = |number: u64| FoundLine {
                file,
                number: number.saturating_add(skipped),
                text: to_os(text).to_string_lossy().into(),
            };
            found.lines.extend(number.parse().map(line));
        }
        found.is_cut = line != "end";
    }
    found
}
