//! The Changes tab: a project's changes, the files of one, and the diff of one of those.

mod draw;
mod undoing;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ratatui::text::{Line, Span};

pub use self::draw::draw;
pub use self::undoing::Alarm;
use super::App;
use super::effect::{ChangesAnswer, ChangesTask, Effect, Message, Topic};
use super::keys::{Action, Pane};
use super::widgets::theme::{self, ACCENT, BAD, FAINT, GOOD, PLAIN};
use super::widgets::{Listed, Listing};
use crate::client::Client;
use crate::ids::RunId;
use crate::protocol::{ChangeQuery, ChangeRow, ChangedPath, ChangedProject, Target};
use crate::text::{PatchLine, size};

const MOST_ROWS: usize = 500;
const MOST_FILES: usize = 2000;
const LONGEST_LINE: usize = 1000;
const MOST_DIFF: usize = 128 << 10;

#[derive(Default)]
pub struct Changes {
    /// Without one, it is the project that the person stands in.
    project: Option<PathBuf>,
    place: ChangedProject,
    pub list: Listing<ChangeRow>,
    pub files: Listing<ChangedPath>,
    /// The row that `files` are of, as it stood then.
    files_of: Option<ChangeRow>,
    picked: BTreeSet<String>,
    /// The path that it is of, and its lines.
    diff: Option<(String, Vec<Line<'static>>)>,
    scroll: usize,
    /// A run to select once it is listed.
    sought: Option<RunId>,
    is_loading: bool,
    /// The next listing also looks for edits that the person has made meanwhile.
    pub looks_again: bool,
    pub alarm: Option<Alarm>,
}

impl Listed for ChangeRow {
    fn id(&self) -> &str {
        &self.id
    }

    fn searched(&self) -> Option<String> {
        Some(format!(
            "{} {} {} {}",
            self.id,
            self.caller,
            self.session.as_deref().unwrap_or_default(),
            self.command
        ))
    }
}

impl Listed for ChangedPath {
    fn id(&self) -> &str {
        &self.path
    }

    fn searched(&self) -> Option<String> {
        Some(self.path.clone())
    }
}

impl ChangesTask {
    pub async fn run(self, client: Client) -> Message {
        Message::Changes(Box::new(match self {
            Self::List(query) => {
                ChangesAnswer::Listed(query.target.project.clone(), client.changes(query, MOST_ROWS, 0).await)
            }
            Self::Files(query, row) => {
                let rows = client.changes(query, MOST_ROWS, MOST_FILES).await;
                let own = |(rows, _): (Vec<ChangeRow>, _)| {
                    rows.into_iter().find(|it| it.id == row.id).unwrap_or_default().paths
                };
                ChangesAnswer::Files(rows.map(own), row)
            }
            Self::Diff(query, path) => ChangesAnswer::Diff(path, client.diff_to_read(query, MOST_DIFF).await),
        }))
    }
}

impl Changes {
    fn query(&self, id: Option<&RunId>, paths: impl IntoIterator<Item = String>) -> ChangeQuery {
        let project = &self.place.project;
        ChangeQuery {
            target: Target { project: Some(project.clone()), ..Target::default() },
            id: id.map(ToString::to_string),
            paths: paths.into_iter().map(|path| project.join(path).display().to_string()).collect(),
            is_as_recorded: true,
            ..ChangeQuery::default()
        }
    }

    /// Whether the files on screen are those of the selected change.
    fn has_files(&self) -> bool {
        self.files_of.is_some() && self.files_of.as_ref() == self.list.current()
    }

    fn show(&mut self, project: PathBuf) {
        if self.place.project != project {
            (self.list, self.files, self.files_of, self.diff) = Default::default();
        }
        self.project = Some(project);
    }
}

impl App {
    pub fn is_on_changes(&self) -> bool {
        matches!(self.focus, Pane::Changes | Pane::ChangedFiles | Pane::Diff)
    }

    pub fn list_changes(&mut self) -> Effect {
        let project = self.changes.project.clone().or(self.target.project.clone());
        let is_as_recorded = !std::mem::take(&mut self.changes.looks_again);
        let query = ChangeQuery {
            target: Target { project, ..Target::default() },
            is_as_recorded,
            ..ChangeQuery::default()
        };
        Effect::Changes(ChangesTask::List(query))
    }

    /// The tab follows the action, unless the person is using it.
    pub fn on_recorded(&mut self, project: PathBuf) {
        if !self.is_on_changes() && self.changes.alarm.is_none() && self.target.project.is_none() {
            self.changes.show(project);
        }
        self.fetches.want(&[Topic::Changes]);
    }

    pub fn open_change(&mut self, project: PathBuf, run: RunId) {
        self.set_focus(Pane::Changes);
        self.changes.show(project);
        self.changes.sought = Some(run);
    }

    /// Asks for one thing at a time, however fast the selection moves.
    pub fn load_selected_change(&mut self) {
        let (is_shown, changes) = (self.is_on_changes(), &mut self.changes);
        let Some(row) = changes.list.current().filter(|_| is_shown && !changes.is_loading) else { return };
        let task = match changes.files.current() {
            _ if !changes.has_files() => {
                ChangesTask::Files(changes.query(Some(&row.id), []), Box::new(row.clone()))
            }
            Some(file) if changes.diff.as_ref().is_none_or(|(path, _)| *path != file.path) => {
                ChangesTask::Diff(changes.query(Some(&row.id), [file.path.clone()]), file.path.clone())
            }
            _ => return,
        };
        changes.is_loading = true;
        self.effects.push(Effect::Changes(task));
    }

    pub fn on_changes(&mut self, answer: ChangesAnswer) {
        let changes = &mut self.changes;
        match answer {
            ChangesAnswer::Listed(asked, listed) => {
                self.fetches.end(Topic::Changes);
                if changes.project.is_some() && asked != changes.project {
                    return;
                }
                // A new row never takes the selection: `u` must undo what the person was looking at.
                changes.list.replace(listed.map(|(rows, place)| (changes.place = place, rows).1));
                if let Some(run) =
                    changes.sought.take_if(|run| changes.list.all().iter().any(|row| row.id == *run))
                {
                    changes.list.select(&run);
                }
            }
            ChangesAnswer::Files(files, row) => {
                if changes.files_of.as_ref().is_none_or(|old| old.id != row.id) {
                    (changes.files, changes.picked) = Default::default();
                }
                changes.files.replace(files);
                (changes.files_of, changes.diff, changes.is_loading) = (Some(*row), None, false);
            }
            ChangesAnswer::Diff(path, patch) => {
                let lines = patch
                    .map_or_else(|failure| vec![theme::error(failure.message)], |patch| coloured(&patch));
                (changes.diff, changes.scroll, changes.is_loading) = (Some((path, lines)), 0, false);
            }
        }
    }

    /// Arriving at the tab, the newest change is selected, or else the one that the alarm is about.
    pub fn arrive_at_changes(&mut self) {
        let changes = &mut self.changes;
        changes.sought = None;
        if let Some(alarm) = changes.alarm.take() {
            changes.show(alarm.project);
            changes.sought = Some(alarm.run);
        }
        (changes.list, changes.looks_again) = (Listing::default(), true);
        self.fetches.want(&[Topic::Changes]);
    }

    pub fn act_on_changes(&mut self, action: Action) {
        let changes = &mut self.changes;
        match (action, self.focus) {
            (Action::Open | Action::Mark, Pane::Changes) => self.set_focus(Pane::ChangedFiles),
            (Action::Open, Pane::ChangedFiles) => self.set_focus(Pane::Diff),
            (Action::Back, Pane::Diff) => self.set_focus(Pane::ChangedFiles),
            (Action::Back, Pane::ChangedFiles) => self.set_focus(Pane::Changes),
            (Action::Mark, _) => {
                let Some(path) =
                    changes.files.current().filter(|_| changes.has_files()).map(|it| it.path.clone())
                else {
                    return;
                };
                if !changes.picked.remove(&path) {
                    changes.picked.insert(path);
                }
                let (cursor, count) = changes.files.cursor_and_count();
                cursor.step(Action::Down, count);
            }
            (Action::Undo { with_later }, _) => self.undo_selected(with_later),
            (Action::NextProject, _) => {
                let mut recorded = changes.place.recorded.clone();
                recorded.sort();
                let next =
                    recorded.iter().find(|project| **project > changes.place.project).or(recorded.first());
                next.into_iter().for_each(|project| changes.show(project.clone()));
                self.fetches.want(&[Topic::Changes]);
            }
            (_, Pane::Diff) => {
                changes.scroll =
                    action.moved(changes.scroll).unwrap_or(changes.scroll).min(self.drawn.scroll_limit);
            }
            _ => {}
        }
    }

    pub fn can_on_changes(&self, action: Action) -> bool {
        match action {
            Action::NextProject => {
                self.changes.place.recorded.iter().any(|it| *it != self.changes.place.project)
            }
            Action::Undo { .. } | Action::Mark | Action::Open => self.changes.list.current().is_some(),
            _ => true,
        }
    }
}

/// Without the lines that only repeat the file's name.
fn coloured(patch: &str) -> Vec<Line<'static>> {
    let mut kind = PatchLine::Header;
    let line = |text: &str| {
        kind = kind.next(text);
        let style = match kind {
            PatchLine::Header
                if ["diff ", "--- ", "+++ ", "index "].iter().any(|it| text.starts_with(it)) =>
            {
                return None;
            }
            PatchLine::Header => FAINT,
            PatchLine::Hunk => ACCENT,
            PatchLine::Added => GOOD,
            PatchLine::Removed => BAD,
            PatchLine::Context => PLAIN,
        };
        let (shown, rest) = text.split_at(text.floor_char_boundary(LONGEST_LINE));
        let cut = (!rest.is_empty()).then(|| theme::faint(format!("… {} more", size(rest.len() as u64))));
        Some([Span::styled(shown.replace('\t', "    "), style)].into_iter().chain(cut).collect())
    };
    patch.lines().filter_map(line).collect()
}
