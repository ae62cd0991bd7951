//! Lists a folder's tree in order, a part at a time, without what git ignores. It follows no link.

use std::fs;
use std::io;
use std::path::Path;

use super::files::{about, path_of, read_start, text_of};
use super::ignore::Rules;
use super::message::{Kind, ListRequest, Listed};

const LARGEST_IGNORE_FILE: u64 = 1 << 20;
const MOST_UNREADABLE: usize = 100;

/// The files to be listed: the disk's, or what a shell has said of them.
pub trait Tree {
    fn children(&self, folder: &Path) -> io::Result<Vec<(String, Kind)>>;

    fn text(&self, file: &Path) -> Option<String>;

    /// The text of `.git/info/exclude`, if the folder is the top of a repository.
    fn exclusions(&self, folder: &Path) -> Option<String>;
}

pub struct Disk;

impl Tree for Disk {
    fn children(&self, folder: &Path) -> io::Result<Vec<(String, Kind)>> {
        let child = |entry: fs::DirEntry| {
            let kind = match entry.file_type() {
                Ok(kind) if kind.is_dir() => Kind::Folder,
                Ok(kind) if kind.is_file() => Kind::File,
                _ => Kind::Other,
            };
            (text_of(entry.file_name()), kind)
        };
        fs::read_dir(folder)?.map(|entry| entry.map(child)).collect()
    }

    fn text(&self, file: &Path) -> Option<String> {
        Some(String::from_utf8_lossy(&read_start(file, LARGEST_IGNORE_FILE).ok()?).into_owned())
    }

    fn exclusions(&self, folder: &Path) -> Option<String> {
        let git = folder.join(".git");
        git.exists().then(|| self.text(&git.join("info/exclude")).unwrap_or_default())
    }
}

/// A folder on the way to the entry in hand.
struct Level {
    /// Absolute, with a slash at its end.
    path: String,
    rules: Rules,
    is_repository: bool,
    /// Last first.
    rest: Vec<(String, Kind)>,
}

impl Level {
    fn new(tree: &impl Tree, folder: &Path, request: &ListRequest, mut rest: Vec<(String, Kind)>) -> Self {
        let reads_rules = !request.selection.has_ignored;
        let exclusions = reads_rules.then(|| tree.exclusions(folder)).flatten();
        let is_repository = exclusions.is_some();
        // Weakest first.
        let texts = [
            is_repository.then(|| tree.text(&path_of(&request.user_ignore_file))).flatten(),
            exclusions,
            reads_rules.then(|| tree.text(&folder.join(".gitignore"))).flatten(),
        ];
        let rules = texts.iter().flatten().map(|text| text.trim_start_matches('\u{feff}'));
        let rules = Rules::of_file(&rules.collect::<Vec<_>>().join("\n"));
        rest.sort_unstable_by(|(one, _), (other, _)| other.cmp(one));
        Self { path: format!("{}/", text_of(folder).trim_end_matches('/')), rules, is_repository, rest }
    }
}

fn is_ignored(levels: &[Level], path: &str, is_folder: bool) -> bool {
    let top = levels.iter().rposition(|level| level.is_repository).unwrap_or(0);
    let verdict = |level: &Level| level.rules.cover(path.strip_prefix(&level.path)?, is_folder);
    levels[top..].iter().rev().find_map(verdict).unwrap_or(false)
}

/// `root` has no links in it. `go_on` fails once the listing is no longer wanted.
pub fn list(
    tree: &impl Tree,
    root: &Path,
    request: &ListRequest,
    mut go_on: impl FnMut() -> io::Result<()>,
) -> io::Result<Listed> {
    let (selection, mut listed) = (&request.selection, Listed { root: text_of(root), ..Listed::default() });
    let (glob, from) = (selection.glob.as_deref().and_then(Rules::of_glob), Path::new(&selection.from));
    let above = root.ancestors().position(|folder| tree.exclusions(folder).is_some()).unwrap_or(0);
    let mut levels: Vec<_> = root
        .ancestors()
        .skip(1)
        .take(above)
        .map(|folder| Level::new(tree, folder, request, Vec::new()))
        .collect();
    levels.reverse();
    levels.push(Level::new(tree, root, request, tree.children(root).map_err(about(root))?));
    let base = levels[above].path.len();

    while let Some(level) = levels.last_mut() {
        let Some((name, kind)) = level.rest.pop() else {
            levels.pop();
            continue;
        };
        let (whole, is_folder) = (format!("{}{name}", level.path), kind == Kind::Folder);
        let path = &whole[base..];
        let is_past = Path::new(path) < from;
        if name == ".git" || (is_past && !from.starts_with(path)) || is_ignored(&levels, &whole, is_folder) {
            continue;
        }
        let is_wanted = glob.as_ref().is_none_or(|glob| {
            // What is said of a folder holds for all that is in it.
            let above = path.match_indices('/').map(|(end, _)| glob.cover(&path[..end], true));
            above.chain([glob.cover(path, is_folder)]).flatten().min() == Some(true)
        });
        if !is_past && is_wanted {
            if listed.entries.len() >= request.most {
                return Ok(Listed { next: Some(path.into()), ..listed });
            }
            listed.entries.push((path.into(), kind));
        }
        if is_folder && selection.depth.is_none_or(|depth| levels.len() - above < depth) {
            go_on()?;
            let folder = path_of(&whole);
            match tree.children(&folder) {
                Ok(children) => levels.push(Level::new(tree, &folder, request, children)),
                Err(_) if listed.unreadable.len() < MOST_UNREADABLE => listed.unreadable.push(path.into()),
                Err(_) => {}
            }
        }
    }
    Ok(listed)
}
