//! How a project is named on screen.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ratatui::text::{Line, Span};

use super::App;
use super::widgets::theme::faint;

/// The projects of one list.
pub struct Projects<'a>(BTreeSet<&'a Path>);

impl<'a> Projects<'a> {
    pub fn among(projects: impl Iterator<Item = &'a Option<PathBuf>>) -> Self {
        Self(projects.filter_map(Option::as_deref).collect())
    }

    /// As little of the path's end as tells it from the others.
    pub fn name(&self, project: &Path) -> String {
        let mut ends = project.ancestors().skip(1).filter_map(|above| project.strip_prefix(above).ok());
        let is_own = |end: &&Path| self.0.iter().all(|other| *other == project || !other.ends_with(end));
        ends.find(is_own).unwrap_or(project).display().to_string()
    }

    pub fn cell(&self, project: Option<&Path>) -> Line<'static> {
        project.map_or_else(|| faint("–"), |project| Span::raw(self.name(project))).into()
    }
}

impl App {
    /// A whole path of the host, with `~` for the home.
    pub fn host_path(&self, path: &Path) -> String {
        let under_home = self.caller.env.get("HOME").and_then(|home| path.strip_prefix(home).ok());
        under_home.map_or_else(|| path.into(), |rest| Path::new("~").join(rest)).display().to_string()
    }
}
