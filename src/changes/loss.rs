//! Which of a run's edits destroyed somebody's work. What git has, what was moved and what a build makes are not that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::git::blob_hash;
use super::privacy::holds_secrets;
use super::state::{Content, Edit, Hash, Kind, State, ancestors, database_of, in_git_folder, join, split};
use super::store::Record;
use super::store::contents::LARGEST_READ;
use crate::helper::files::read_start;
use crate::helper::ignore::Rules;
use crate::helper::os_text::{from_bytes, to_os};
use crate::helper::tracking::git_index::read_index;
use crate::ids::hex;
use crate::state::is_git_top;
use crate::text::{counted, some_of, visible};

const REMADE_ENDINGS: &str =
    "o obj lo la a so dylib pyc pyo class gcda gcno tsbuildinfo tmp pid swp DS_Store";
/// These count only for what git ignores.
const IGNORED_ENDINGS: &str = "d log map lock cache coverage aux toc out";
const OUTPUT_FOLDERS: &str = "build _build dist out target obj bin coverage htmlcov tmp .cache .next .nuxt .svelte-kit \
    .turbo .parcel-cache .gradle .tox CMakeFiles";
/// Somebody's own, whatever made them and wherever they lie.
const DATA_ENDINGS: &str = "db sqlite sqlite3 duckdb";

/// `deleted 2 files that git cannot restore: a, b`. The edits are in order of path, and the index has them already.
pub fn describe(record: &Record, edits: &[Edit]) -> Option<String> {
    let is_emptied =
        |edit: &Edit| edit.after.kind == Kind::File && edit.after.size == 0 && edit.before.size > 0;
    let is_gone =
        |edit: &Edit| edit.before.kind == Kind::File && (edit.after.kind != Kind::File || is_emptied(edit));
    let mut lost: Vec<&Edit> = edits.iter().filter(|edit| is_gone(edit)).collect();
    if lost.is_empty() {
        return None;
    }
    let moved = Moved::among(edits);
    let is_packed = |path: &str| {
        let is_added = |packed: &str| edit_of(edits, packed).is_some_and(|edit| !edit.after.is_absent());
        ["gz", "xz", "bz2", "zst"].iter().any(|ending| is_added(&format!("{path}.{ending}")))
    };
    lost.retain(|edit| !moved.has(&edit.before) && !is_packed(&edit.path));
    let mut history: Vec<_> = lost.iter().filter_map(|edit| lost_history(edits, edit)).collect();
    history.dedup();
    let mut names: Vec<String> = history.iter().map(|git| format!("{git} (its history)")).collect();

    let mut before = Before { record, edits, rules: HashMap::new() };
    lost.retain(|edit| in_git_folder(&edit.path).is_none() && !before.is_remade(edit));
    let mut by_repository: BTreeMap<Option<&str>, Vec<&Edit>> = BTreeMap::new();
    for edit in lost {
        let root = ancestors(&edit.path).find(|folder| before.is_git_top(folder));
        by_repository.entry(root).or_default().push(edit);
    }
    let mut lost: Vec<_> =
        by_repository.into_iter().flat_map(|(root, edits)| before.not_in_git(root, edits)).collect();
    lost.sort_by_key(|edit| !is_precious(&edit.path));

    let verb = match lost.iter().filter(|edit| is_emptied(edit)).count() {
        _ if record.index.is_empty() => "deleted or moved away",
        0 => "deleted",
        emptied if emptied == lost.len() && names.is_empty() => "emptied",
        _ => "deleted or emptied",
    };
    let gaps: Vec<_> = lost.iter().filter_map(|edit| Some((&edit.path, edit.gap()?))).collect();
    let nor = gaps.first().map(|(_, gap)| {
        let paths = Vec::from_iter(gaps.iter().map(|(path, _)| path));
        format!(". Nor can undo restore {:.200}: {gap}", visible(&some_of(&paths, 1)))
    });
    names.extend(lost.iter().map(|edit| edit.path.to_string()));
    let (count, listed) = (counted(names.len() as u64, "file"), some_of(&names, 3));
    let loss = format!(
        "{verb} {count} that git cannot restore: {:.400}{}",
        visible(&listed),
        nor.unwrap_or_default()
    );
    (!names.is_empty()).then_some(loss)
}

fn edit_of<'a>(edits: &'a [Edit], path: &str) -> Option<&'a Edit> {
    edits.binary_search_by(|edit| (*edit.path).cmp(path)).ok().map(|at| &edits[at])
}

/// The git folder that has lost its history with this file. Packing deletes objects too, but adds a pack.
fn lost_history<'a>(edits: &[Edit], lost: &'a Edit) -> Option<&'a str> {
    let (git, rest) = in_git_folder(&lost.path)?;
    let is_object =
        rest.starts_with("objects/") && (rest.ends_with(".pack") || rest.split('/').nth(1)?.len() == 2);
    let packs = format!("{git}/objects/pack/");
    let mut in_packs = edits[edits.partition_point(|edit| *edit.path < *packs)..]
        .iter()
        .take_while(|it| it.path.starts_with(&packs));
    (rest == "HEAD" || (is_object && in_packs.all(|edit| edit.after.is_absent()))).then_some(git)
}

/// The files that the edits leave, by hash, or by size and time where they have none yet.
#[derive(Default)]
pub struct Moved(HashSet<Hash>, HashSet<(u64, i64)>);

impl Moved {
    pub fn among<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Self {
        let mut moved = Self::default();
        for after in edits.into_iter().map(|edit| edit.after).filter(|after| after.kind == Kind::File) {
            match after.content {
                Content::Stored(hash) => moved.0.insert(hash),
                _ => moved.1.insert((after.size, after.modified)),
            };
        }
        moved
    }

    pub fn has(&self, state: &State) -> bool {
        matches!(state.content, Content::Stored(hash) if self.0.contains(&hash))
            || self.1.contains(&(state.size, state.modified))
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

fn ending(path: &str) -> &str {
    split(path).1.rsplit_once('.').map_or("", |(_, ending)| ending)
}

fn is_precious(path: &str) -> bool {
    is_among(DATA_ENDINGS, ending(path)) || holds_secrets(path)
}

/// The project as it was before the edits.
struct Before<'a> {
    record: &'a Record,
    edits: &'a [Edit],
    /// Each folder's `.gitignore`.
    rules: HashMap<String, Rules>,
}

impl Before<'_> {
    fn state(&self, path: &str) -> State {
        edit_of(self.edits, path).map_or_else(|| self.record.index.state(path), |edit| edit.before)
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.record.contents.read(&self.state(path)).ok()
    }

    fn is_remade(&mut self, edit: &Edit) -> bool {
        let path = &*edit.path;
        let is_output =
            |folder: &str| is_among(OUTPUT_FOLDERS, split(folder).1) || folder.ends_with(".egg-info");
        // A compiler's output for `make` has no ending to go by.
        let is_program = || self.read(path).is_some_and(|bytes| bytes.starts_with(b"\x7fELF"));
        let is_generated = edit.was_product
            || is_among(REMADE_ENDINGS, ending(path))
            || database_of(path).is_some_and(|database| self.state(database).kind == Kind::File)
            || (edit.before.mode & 0o100 != 0 && is_program());
        let may_be_output = is_among(IGNORED_ENDINGS, ending(path)) || ancestors(path).any(is_output);
        !is_precious(path) && (is_generated || (may_be_output && self.is_ignored(path)))
    }

    fn is_ignored(&mut self, path: &str) -> bool {
        for folder in ancestors(path) {
            if !self.rules.contains_key(folder) {
                let text = self.read(&join(folder, ".gitignore")).unwrap_or_default();
                self.rules.insert(folder.into(), Rules::of_file(&String::from_utf8_lossy(&text)));
            }
        }
        let is_covered = |entry: &str| {
            let verdict = |folder| self.rules.get(folder)?.cover(relative(entry, folder), entry != path);
            ancestors(entry).find_map(verdict) == Some(true)
        };
        is_covered(path) || ancestors(path).any(is_covered)
    }

    /// `root` is the repository's folder, or `None` for one that may lie around the project.
    fn not_in_git<'e>(&self, root: Option<&str>, edits: Vec<&'e Edit>) -> Vec<&'e Edit> {
        let Some((index, prefix)) = self.git_index(root) else { return edits };
        let name = |edit: &Edit| join(&prefix, relative(&edit.path, root.unwrap_or_default()));
        let mut lost: BTreeMap<Vec<u8>, &Edit> =
            edits.into_iter().map(|edit| (to_os(&name(edit)).as_encoded_bytes().to_vec(), edit)).collect();
        let hash_of =
            |edit: &Edit, length| Some(blob_hash(&self.record.contents.read(&edit.before).ok()?, length));
        let mut hash_length = 20;
        read_index(&index, |staged| {
            hash_length = staged.hash.len();
            // The status also holds for a file that git stores through a filter.
            let is_staged = |edit: &&Edit| {
                (edit.before.size as u32, edit.before.modified) == (staged.size, staged.modified)
                    || hash_of(edit, hash_length).is_some_and(|hash| hash == staged.hash)
            };
            if lost.get(staged.path).is_some_and(is_staged) {
                lost.remove(staged.path);
            }
        });
        // `git stash -u` puts them away as new objects.
        let objects = join(root.unwrap_or_default(), ".git/objects/");
        let is_new_object = |edit: &&Edit| edit.before.is_absent() && edit.path.starts_with(&objects);
        let put_away: HashSet<_> = self
            .edits
            .iter()
            .filter(is_new_object)
            .map(|edit| edit.path[objects.len()..].replace('/', ""))
            .collect();
        let is_put_away =
            |edit: &Edit| hash_of(edit, hash_length).is_some_and(|it| put_away.contains(&hex(&it)));
        lost.into_values().filter(|edit| put_away.is_empty() || !is_put_away(edit)).collect()
    }

    /// As [`is_git_top`] would have said before the run.
    fn is_git_top(&self, folder: &str) -> bool {
        let git = join(folder, ".git");
        match self.state(&git) {
            state if state.kind == Kind::Folder => !self.state(&join(&git, "HEAD")).is_absent(),
            state => !state.is_absent(),
        }
    }

    /// The index as it was, and the path in it of `root`. `None` if there is no repository, or none is left.
    fn git_index(&self, root: Option<&str>) -> Option<(Vec<u8>, String)> {
        let project = &self.record.label.project;
        let Some(root) = root else {
            let outer = project.ancestors().skip(1).find(|folder| is_git_top(folder))?;
            let prefix = from_bytes(project.strip_prefix(outer).ok()?.as_os_str().as_encoded_bytes());
            return Some((read_outside(&git_folder(outer)?.join("index"))?, prefix));
        };
        let git = join(root, ".git");
        let index = match self.state(&git).kind {
            Kind::Folder if self.record.index.state(&join(&git, "HEAD")).is_absent() => None,
            Kind::Folder => self.read(&join(&git, "index")),
            _ => {
                let folder = pointed_at(&project.join(to_os(root)), &self.read(&git)?)?;
                let inside = folder.strip_prefix(project).ok().and_then(Path::to_str);
                inside.map_or_else(
                    || read_outside(&folder.join("index")),
                    |inside| self.read(&join(inside, "index")),
                )
            }
        };
        Some((index?, String::new()))
    }
}

fn relative<'a>(path: &'a str, folder: &str) -> &'a str {
    path.get(folder.len()..).unwrap_or_default().trim_start_matches('/')
}

fn git_folder(root: &Path) -> Option<PathBuf> {
    let git = root.join(".git");
    if git.is_dir() { Some(git) } else { pointed_at(root, &read_outside(&git)?) }
}

/// The git folder of a worktree or a submodule.
fn pointed_at(root: &Path, pointer: &[u8]) -> Option<PathBuf> {
    root.join(str::from_utf8(pointer).ok()?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// A sandbox may choose this path, so what is read only ever decides whether to warn.
fn read_outside(path: &Path) -> Option<Vec<u8>> {
    read_start(path, LARGEST_READ).ok()
}
