//! Which project, change and paths a request about changes means. The project may be gone by now.

use std::path::{Component, Path, PathBuf};

use super::settings::{self, UNDO};
use crate::changes::history::{Choice, Start};
use crate::changes::off_thread;
use crate::engine::project::Project;
use crate::engine::route::{agents_directory, backend_name};
use crate::engine::{Call, Engine};
use crate::failure::{Result, bail, failure};
use crate::protocol::{ChangeQuery, LogEntry, Status, Target};
use crate::provider_api::WORKSPACE;
use crate::providers::Catalog;
use crate::state::{is_repository, resolve_links};
use crate::text::visible;

/// The log is searched for text, which other entries may have too.
pub const LOGGED_CANDIDATES: usize = 1000;

pub struct Located {
    pub project: PathBuf,
    pub has_record: bool,
    pub choice: Choice,
    pub catalog: Catalog,
    /// That runs on the caller's backend are not being recorded, if they are not.
    pub warning: Option<String>,
}

impl Engine {
    /// `place` stands in for the caller's directory.
    pub(super) async fn locate(
        &self,
        call: &Call,
        query: &ChangeQuery,
        place: Option<&Path>,
    ) -> Result<Located> {
        let ChangeQuery { target, id, since, is_whole_session, paths, .. } = query;
        if id.is_some() && since.is_some() {
            bail!("Name one change, or the first of a range with `since`, but not both.");
        }
        let catalog = self.last_good_catalog(&call.env).await?;
        self.recorders.set_limits(settings::limits(&catalog.config)?);
        let mut project = self.project_of(call, &catalog, target, place)?;
        let mut start = None;
        if let Some(typed) = id.as_ref().or(since.as_ref()) {
            let may_be_elsewhere = target.project.is_none() && call.agent_name().is_none();
            let (found, first) = self.find_change(typed, project, may_be_elsewhere).await?;
            (project, start) = (Some(found), Some(first));
        }
        let project = project.ok_or_else(|| {
            failure!("You stand in no project, and changes are recorded only in one. Go there, or name it with --project.")
        })?;
        let cwd = call.caller.cwd.as_deref().filter(|_| !call.caller.is_agent);
        let choice = Choice {
            start,
            has_later_runs: since.is_some(),
            session: target.session.clone().filter(|_| *is_whole_session),
            backend: target.backend.as_deref().map(|name| catalog.canonical(name)),
            paths: paths.iter().map(|path| meanings(path, &project, cwd)).collect::<Result<_>>()?,
            agent: None,
        };
        let backend = backend_name(&catalog, &call.caller, target).unwrap_or_default();
        let warning = (!settings::is_enabled(&catalog.config, &backend)?).then(|| {
            format!("Recording is turned off, by {UNDO}.enabled, so later runs count as your own edits.")
        });
        Ok(Located { warning, has_record: self.recorders.has_record(&project), project, choice, catalog })
    }

    fn project_of(
        &self,
        call: &Call,
        catalog: &Catalog,
        target: &Target,
        place: Option<&Path>,
    ) -> Result<Option<PathBuf>> {
        if let Some(named) = target.project.as_deref().map(resolve_links) {
            if !named.is_dir() && !self.recorders.has_record(&named) {
                bail!(
                    "{} is not a folder, and has no record of changes. Correct --project.",
                    named.display()
                );
            }
            return Ok(Some(named));
        }
        let of_runs = |backend: &str| {
            let backend = catalog.backend(backend, &call.caller.overrides).ok()?;
            let directory = agents_directory(&backend, &call.caller, target).ok()?;
            let own =
                call.caller.cwd.as_deref().filter(|cwd| place.is_none_or(|place| place.starts_with(cwd)));
            let folder = place.and_then(|place| place.ancestors().find(|folder| folder.is_dir()));
            let cwd = directory.as_deref().or(own).or(folder);
            Some(Project::of(&backend, &call.caller, cwd, target).ok()?.folder()?.to_owned())
        };
        let usual = backend_name(catalog, &call.caller, target).ok().and_then(|backend| of_runs(&backend));
        if call.caller.is_agent || target.no_project {
            return Ok(usual);
        }
        // A shell goes on calling its directory by the name that a run has moved or deleted.
        let former =
            call.env.get("PWD").map(|named| resolve_links(named.as_ref())).filter(|named| !named.exists());
        let mut places = [place.or(call.caller.cwd.as_deref()), former.as_deref()].into_iter().flatten();
        // A mirror's record begins only with its first change.
        let repository =
            || Some(call.caller.cwd.as_deref()?.ancestors().find(|it| is_repository(it))?.into());
        Ok(places.find_map(|place| self.recorded_around(place)).or(usual).or_else(repository))
    }

    /// The last used, as a run may have deleted the `.git` by which its project was found.
    fn recorded_around(&self, place: &Path) -> Option<PathBuf> {
        let reach = place.ancestors().position(is_repository).map_or(usize::MAX, |steps| steps + 1);
        let around = || place.ancestors().take(reach);
        let known =
            self.recorders.projects().into_iter().find(|project| around().any(|folder| folder == project));
        known.or_else(|| around().find(|folder| self.recorders.has_record(folder)).map(Into::into))
    }

    async fn find_change(
        &self,
        typed: &str,
        project: Option<PathBuf>,
        may_be_elsewhere: bool,
    ) -> Result<(PathBuf, Start)> {
        let advice = match typed.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => "The list of changes has their ids.",
            false => "To choose a file, give it as the path.",
        };
        let unknown = || failure!("There is no change `{:.100}`. {advice}", visible(typed));
        let several = || failure!("Several changes start with `{}`. Give more of the id.", visible(typed));
        if typed.is_empty() {
            return Err(unknown());
        }
        let (recorders, start, own) = (self.recorders.clone(), typed.to_owned(), project.clone());
        let recorded = off_thread(move || {
            let others = if may_be_elsewhere { recorders.projects() } else { Vec::new() };
            let mut each = own
                .into_iter()
                .chain(others)
                .map(|project| (recorders.ids_starting(&project, &start), project));
            Ok(each.find(|(ids, _)| !ids.is_empty()))
        });
        if let Some((mut ids, project)) = recorded.await? {
            return ids
                .pop_first()
                .filter(|_| ids.is_empty())
                .map(|id| (project, Start::Change(id)))
                .ok_or_else(several);
        }
        let mut logged = self.audit.newest(LOGGED_CANDIDATES, Some(typed.into()), Target::default()).await?;
        logged
            .retain(|it| it.run.run_id.starts_with(typed) && (may_be_elsewhere || it.run.project == project));
        let LogEntry { run, changes, sandbox_id, status, .. } = logged.pop().ok_or_else(unknown)?;
        let has_run = sandbox_id.is_some() && matches!(status, Some(Status::Exited | Status::TimedOut));
        match (run.project, changes) {
            _ if !logged.is_empty() => Err(several()),
            (_, Some(counts)) if counts.total() > 0 => Err(failure!(
                "What run {:.8} changed is no longer kept. To keep more, raise {UNDO}.days or {UNDO}.max_mb.",
                run.run_id
            )),
            (Some(project), _) if changes.is_some() || !has_run => {
                Ok((project, Start::Idle(run.run_id, run.time)))
            }
            _ => Err(failure!(
                "Run {:.8} was not recorded, or only read. See `hermes-sandbox changes`.",
                run.run_id
            )),
        }
    }
}

/// What `typed` may mean, relative to the project: as seen from the caller's directory first.
fn meanings(typed: &str, project: &Path, cwd: Option<&Path>) -> Result<Vec<String>> {
    let inside = |whole: PathBuf| {
        let mut plain = PathBuf::new();
        for part in whole.components() {
            if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
        }
        // The last part may be a link that is itself meant.
        let real =
            plain.parent().zip(plain.file_name()).map(|(folder, name)| resolve_links(folder).join(name));
        let rest = [Some(plain.as_path()), real.as_deref()]
            .into_iter()
            .flatten()
            .find_map(|path| path.strip_prefix(project).ok());
        Some(
            rest.or(plain.strip_prefix(WORKSPACE).ok().filter(|_| typed.starts_with('/')))?
                .to_str()?
                .to_owned(),
        )
    };
    let meanings: Vec<_> =
        cwd.into_iter().chain([project]).filter_map(|base| inside(base.join(typed))).collect();
    if meanings.is_empty() || typed.is_empty() {
        bail!(
            "`{}` is not in the project {}, and nothing else is recorded.",
            visible(typed),
            project.display()
        );
    }
    Ok(meanings)
}
