//! Gives the verdict that a fresh run would get, with no daemon and no sandbox.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changes::recorded_project;
use super::grants::Grants;
use super::judge::{GuardInput, Policies, inherited};
use super::project::Project;
use super::route::{Route, absolute};
use super::sandboxes::Sandboxes;
use super::{covers, preview};
use crate::config::{Config, Env};
use crate::failure::Result;
use crate::guard::{Grant, Judgement, RunContext, Sights, Subject};
use crate::helper::files::peek;
use crate::protocol::{Caller, Target};
use crate::providers::{Catalog, Registry};
use crate::state::{StateDirs, resolve_links};

/// Past this many directories, they are worked out anew.
const MOST_STANDPOINTS: usize = 256;

pub struct Checker<'a> {
    places: &'a StateDirs,
    caller: &'a Caller,
    target: Target,
    catalog: Catalog,
    policies: Policies,
    sandboxes: Sandboxes,
    /// By the directory that was asked for.
    standpoints: HashMap<Option<String>, Standpoint>,
}

/// What a run from one directory would meet.
struct Standpoint {
    input: GuardInput,
    grants: Vec<Grant>,
    /// The project, if it is recorded.
    recorded: Option<PathBuf>,
    is_mirrored: bool,
}

impl<'a> Checker<'a> {
    pub async fn new(home: &Path, places: &'a StateDirs, caller: &'a Caller, target: Target) -> Result<Self> {
        let (config, env) = (Config::load(home)?, Arc::new(caller.env.clone()));
        let catalog = Registry::default().catalog_for(config, env, target.backend.as_deref()).await;
        let (policies, standpoints) = Default::default();
        let sandboxes = Sandboxes::load(places);
        let mut checker = Self { places, caller, target, catalog, policies, sandboxes, standpoints };
        checker.standpoint(None)?;
        Ok(checker)
    }

    fn standpoint(&mut self, cwd: Option<&str>) -> Result<&mut Standpoint> {
        if self.standpoints.len() > MOST_STANDPOINTS {
            self.standpoints.clear();
        }
        let key = cwd.map(String::from);
        let standpoint = self.standpoints.remove(&key).map_or_else(|| self.stand_in(cwd), Ok)?;
        Ok(self.standpoints.entry(key).or_insert(standpoint))
    }

    fn stand_in(&self, cwd: Option<&str>) -> Result<Standpoint> {
        let Self { places, caller, catalog, .. } = self;
        let mut route = Route::resolve(catalog, caller, &self.target)?;
        let mut facts = self.sandboxes.known_facts(&route);
        let mut start = route.start(caller, facts.as_ref())?;
        start.cwd = cwd.map_or(start.cwd.clone(), |cwd| absolute(cwd, &start.cwd, &start.home));
        // A directory of this machine outside the project is where another caller would stand.
        let is_elsewhere =
            !route.project.folder().is_some_and(|project| Path::new(&start.cwd).starts_with(project));
        if cwd.is_some()
            && is_elsewhere
            && route.backend.description.has_host_paths()
            && !matches!(route.project, Project::Named(_))
        {
            let folder = resolve_links(Path::new(&crate::guard::resolve("/", &start.cwd)));
            start.cwd = folder.to_string_lossy().into_owned();
            route = Route::resolve(
                catalog,
                &Caller { cwd: Some(folder), is_agent: false, ..(*caller).clone() },
                &self.target,
            )?;
            facts = None;
        }
        let (policy, env): (_, &Env) = (self.policies.of(&catalog.config, places)?, &caller.env);
        let mut input = GuardInput::new(policy, &route, facts.as_ref(), start, inherited(catalog, &route)?)?;
        input.assumes_secrets = true;
        Ok(Standpoint {
            input,
            grants: Grants::new(places).in_force(&route.key, route.backend.description.abilities.project)?,
            is_mirrored: route.plan.is_mirrored,
            recorded: recorded_project(&route, &catalog.config, places, env)?.ok().map(Into::into),
        })
    }

    pub fn is_mirrored(&mut self) -> bool {
        self.standpoint(None).is_ok_and(|standpoint| standpoint.is_mirrored)
    }

    /// Where the caller's own run would start.
    pub fn place(&mut self) -> Result<RunContext<'_>> {
        Ok(self.standpoint(None)?.input.place())
    }

    /// `cwd` is a directory of the sandbox.
    pub fn judge(&mut self, command: &str, cwd: Option<&str>) -> Result<Judgement> {
        let Standpoint { input, grants, recorded, .. } = self.standpoint(cwd)?;
        let judge = |input: &GuardInput| input.judge(Subject::Script(command), || Ok(grants.clone()));
        input.sights = Sights::default();
        let mut judgement = judge(input)?;
        while !judgement.wanted_files.is_empty() {
            let texts = Vec::from_iter(judgement.wanted_files.iter().map(|path| read(path, &input.place())));
            let has_any = texts.iter().any(Option::is_some);
            input.show_files(std::mem::take(&mut judgement.wanted_files), texts);
            if has_any {
                judgement = judge(input)?;
            }
        }
        let is_there = |path: &String| preview::on_host(path, &input.place()).is_some_and(|it| it.is_dir());
        input.sights.folders =
            std::mem::take(&mut judgement.wanted_folders).into_iter().filter(is_there).collect();
        if !input.sights.folders.is_empty() {
            judgement = judge(input)?;
        }
        input.sights.covers = covers::assumed(&judgement.coverable, &input.place(), recorded.as_deref());
        if input.sights.covers.is_empty() { Ok(judgement) } else { judge(input) }
    }
}

/// A file of the run's that is also the host's.
fn read(path: &str, place: &RunContext) -> Option<String> {
    let real = preview::on_host(path, place)?.canonicalize().ok()?;
    let is_seen = place.on_host
        || place.mounts.iter().any(|mount| real.starts_with(resolve_links(mount.host.as_ref())));
    is_seen.then(|| peek(&real))?
}
