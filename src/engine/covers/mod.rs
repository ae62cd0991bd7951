//! Whether a loss needs no question: because nothing of the person's goes, or because undo holds it.

mod footprints;
mod targets;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::footprints::Footprints;
use self::targets::Targets;
use crate::changes::Recorder;
use crate::changes::outlook::{gaps_under, is_dependency, made_by_runs};
use crate::guard::{Cover, Discard, Loss, RunContext, has_wildcard, looks_like_file};
use crate::helper::files::stat;
use crate::helper::message::Entry;
use crate::helper::os_text::from_bytes;

/// With more losses than this, the question stands.
const MOST_LOSSES: usize = 2000;

pub type Covers = BTreeMap<Loss, Cover>;

/// What is left for the recorder to say of one loss.
pub struct Inquiry {
    loss: Loss,
    /// Relative to the project.
    paths: Vec<String>,
    reach: targets::Reach,
}

/// As the recorder spells it, if it lies in the project.
pub fn relative(path: &Path, project: &Path) -> Option<String> {
    Some(from_bytes(path.strip_prefix(project).ok()?.as_os_str().as_encoded_bytes()))
}

/// The host's paths and globs that a loss would take the ignored files of too.
pub fn aimed_at(loss: &Loss, place: &RunContext) -> Vec<PathBuf> {
    match loss {
        Loss::Git(_, discard) if !matches!(discard, Discard::Untracked { .. }) => Vec::new(),
        _ => Targets::named(loss, place).map(|targets| targets.paths).unwrap_or_default(),
    }
}

/// A folder, a device, a pipe or an empty file loses nothing by being written to, and a plain `rm` takes no folder.
pub fn holds_nothing(entry: &Entry) -> bool {
    entry.mode & 0o170_000 != 0o100_000 || entry.size == 0
}

/// As [`holds_nothing`], for one of the loss's paths. A copy is merged into the folders that its glob matches.
fn is_hollow(loss: &Loss, path: &Path) -> bool {
    let entry = stat(path);
    match loss {
        Loss::InTheWay(glob) if entry.is_folder() && has_wildcard(glob) => false,
        Loss::Files(_) | Loss::InTheWay(_) => entry.link.is_none() && holds_nothing(&entry),
        _ => false,
    }
}

/// The covers that the host's own files show, and what to ask the recorder of `project`. It blocks.
pub fn on_host(
    losses: &[Loss],
    place: &RunContext,
    project: Option<&Path>,
    footprints: &Footprints,
) -> (Covers, Vec<Inquiry>) {
    let (mut covers, mut inquiries) = (Covers::new(), Vec::new());
    for loss in losses.iter().take(MOST_LOSSES) {
        let Some(Targets { mut paths, reach }) = Targets::existing(loss, place) else { continue };
        let is_of_files = matches!(loss, Loss::Files(_) | Loss::InTheWay(_));
        if paths.is_empty() && is_of_files {
            Targets::named(loss, place)
                .into_iter()
                .flat_map(|it| it.paths)
                .for_each(|path| footprints.note_absent(path));
        }
        let cover = if paths.is_empty() { Cover::Absent } else { Cover::Harmless };
        let is_spare = |path: &Path| {
            let is_outside = !place.project.is_some_and(|project| path.starts_with(project));
            is_hollow(loss, path)
                || (is_outside && !matches!(loss, Loss::Git(..)) && footprints.are_on(path, place))
        };
        paths.retain(|path| !is_spare(path));
        if paths.is_empty() {
            covers.insert(loss.clone(), cover);
        } else if let Some(paths) = paths.iter().map(|path| relative(path, project?)).collect() {
            inquiries.push(Inquiry { loss: loss.clone(), paths, reach });
        }
    }
    (covers, inquiries)
}

/// The record must be up to date.
pub fn in_record(recorder: &mut Recorder, inquiries: Vec<Inquiry>) -> Covers {
    let cover = |Inquiry { loss, mut paths, reach }: Inquiry| {
        // Git may track a file among dependencies, and nothing remakes an edit to that.
        let is_edited = matches!(loss, Loss::Git(..)) && reach == targets::Reach::Named;
        gaps_under(recorder, &paths, is_edited).is_empty().then_some(())?;
        let is_named_file = |path: &String| reach == targets::Reach::Named && !recorder.has_folder(path);
        paths.retain(|path| !is_named_file(path) && !is_dependency(recorder, path));
        let is_harmless =
            paths.is_empty() || (reach != targets::Reach::Repository && made_by_runs(recorder, &paths));
        Some((loss, if is_harmless { Cover::Harmless } else { Cover::Restorable }))
    };
    inquiries.into_iter().filter_map(cover).collect()
}

/// For `check`, which takes what is deleted or overwritten to be there, to be the person's and, in a recorded
/// project, to be stored.
pub fn assumed(losses: &[Loss], place: &RunContext, project: Option<&Path>) -> Covers {
    let is_file = |path: &Path| {
        path.symlink_metadata().map_or_else(|_| looks_like_file(&path.to_string_lossy()), |it| !it.is_dir())
    };
    let cover = |loss: &Loss| {
        if let Loss::InTheWay(_) = loss {
            let mut paths = Targets::existing(loss, place).into_iter().flat_map(|targets| targets.paths);
            return paths.all(|path| is_hollow(loss, &path)).then_some(Cover::Absent);
        }
        let Targets { paths, reach } = Targets::named(loss, place)?;
        paths.iter().all(|path| project.is_some_and(|project| path.starts_with(project))).then_some(())?;
        let is_harmless = |path: &Path| {
            let is_cache = matches!(loss, Loss::Tree(_)) && path.join("CACHEDIR.TAG").exists();
            is_cache || (reach == targets::Reach::Named && (matches!(loss, Loss::Files(_)) || is_file(path)))
        };
        Some(if paths.iter().all(|path| is_harmless(path)) { Cover::Harmless } else { Cover::Restorable })
    };
    losses.iter().take(MOST_LOSSES).filter_map(|loss| Some((loss.clone(), cover(loss)?))).collect()
}
