//! Remembered answers. Each holds only on the backend and, unless it is for every one, in the project where it was given.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::locked;
use super::reporting::shorten;
use super::sessions::SessionKey;
use crate::failure::{Result, failure};
use crate::guard::Grant;
use crate::ids::GrantId;
use crate::protocol::{GrantRow, Scope, UsedGrant};
use crate::provider_api::WORKSPACE;
use crate::state::{StateDirs, Store};
use crate::text::visible;

const FORMAT_VERSION: u32 = 4;

pub struct Grants {
    always: Store<Vec<Given>>,
    in_sessions: Mutex<Vec<(SessionKey, Given)>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Given {
    id: GrantId,
    backend: String,
    created: Timestamp,
    grant: Grant,
    /// Version 1 did not record it.
    #[serde(default)]
    project: Project,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Project {
    #[default]
    Unknown,
    None,
    Folder(PathBuf),
    Every,
}

impl Project {
    fn of(key: &SessionKey) -> Self {
        key.project.clone().map_or(Self::None, Self::Folder)
    }
}

impl Grants {
    pub fn new(places: &StateDirs) -> Self {
        let always = Store::new(places.shared.join("grants.json"), FORMAT_VERSION);
        Self { always, in_sessions: Mutex::default() }
    }

    /// `mounts_projects` says that every project has the same path in this backend's sandboxes.
    pub fn in_force(&self, key: &SessionKey, mounts_projects: bool) -> Result<Vec<Grant>> {
        Ok(self.holding(key, mounts_projects)?.into_iter().map(|given| given.grant).collect())
    }

    /// Names these grants for the log. One that was revoked since the run was judged fails it.
    pub fn identify(&self, key: &SessionKey, used: &[Grant]) -> Result<Vec<UsedGrant>> {
        let holding = if used.is_empty() { Vec::new() } else { self.holding(key, false)? };
        let identified = used.iter().map(|grant| {
            let given = holding.iter().find(|given| given.grant == *grant);
            let given = given.ok_or_else(|| failure!("Its grant has just been revoked. Run it again."))?;
            Ok(UsedGrant { id: given.id.clone(), allows: shorten(&grant.describe()) })
        });
        identified.collect()
    }

    fn holding(&self, key: &SessionKey, mounts_projects: bool) -> Result<Vec<Given>> {
        let holds = |given: &Given| match (&given.project, &given.grant) {
            (Project::Unknown, Grant::Command { cwd: folder, .. } | Grant::Program { folder, .. }) => {
                !mounts_projects || !Path::new(folder).starts_with(WORKSPACE)
            }
            (Project::Unknown, Grant::Rule { .. }) | (Project::Every, _) => true,
            (project, _) => *project == Project::of(key),
        };
        let always =
            self.always.read()?.into_iter().filter(|given| given.backend == key.backend && holds(given));
        let in_sessions = locked(&self.in_sessions);
        let in_session =
            in_sessions.iter().filter(|(session, _)| session == key).map(|(_, given)| given.clone());
        Ok(always.chain(in_session).collect())
    }

    pub fn give(&self, key: &SessionKey, grants: Vec<Grant>, always: bool) -> Result<()> {
        let known = if always { Vec::new() } else { self.in_force(key, true)? };
        let new = grants.into_iter().filter(|grant| !known.contains(grant));
        let given = new.map(|grant| Given::new(key, grant, Project::of(key)));
        if !always {
            locked(&self.in_sessions).extend(given.map(|given| (key.clone(), given)));
            return Ok(());
        }
        self.keep(given)
    }

    pub fn give_everywhere(&self, key: &SessionKey, grant: Grant) -> Result<()> {
        self.keep([Given::new(key, grant, Project::Every)].into_iter())
    }

    fn keep(&self, given: impl Iterator<Item = Given>) -> Result<()> {
        self.always.update(|all| {
            for new in given {
                let holds_here = |old: &&Given| old.backend == new.backend && old.project == new.project;
                if !all.iter().filter(holds_here).any(|old| old.grant == new.grant) {
                    all.push(new);
                }
            }
        })
    }

    pub fn list(&self) -> Result<Vec<GrantRow>> {
        let mut rows: Vec<_> = self.always.read()?.iter().map(|given| given.row(None)).collect();
        rows.extend(locked(&self.in_sessions).iter().map(|(key, given)| given.row(key.name.clone())));
        Ok(rows)
    }

    /// Revokes one grant, or all of them. Gives the number revoked.
    pub fn revoke(&self, id: Option<&GrantId>) -> Result<usize> {
        let is_meant = |given: &Given| id.is_none_or(|id| given.id == *id);
        let in_sessions = locked(&self.in_sessions).extract_if(.., |(_, given)| is_meant(given)).count();
        let revoked =
            in_sessions + self.always.update(|all| all.extract_if(.., |given| is_meant(given)).count())?;
        match id {
            Some(id) if revoked == 0 => {
                Err(failure!("There is no grant `{}`. See `hermes-sandbox approvals grants`.", visible(id)))
            }
            _ => Ok(revoked),
        }
    }

    /// How many are held only in memory.
    pub fn in_sessions(&self) -> usize {
        locked(&self.in_sessions).len()
    }

    pub fn forget_session(&self, key: &SessionKey) {
        locked(&self.in_sessions).retain(|(session, _)| session != key);
    }
}

impl Given {
    fn new(key: &SessionKey, grant: Grant, project: Project) -> Self {
        Self {
            id: GrantId::random(),
            backend: key.backend.clone(),
            created: Timestamp::now(),
            grant,
            project,
        }
    }

    fn row(&self, session: Option<String>) -> GrantRow {
        let is_everywhere = self.project == Project::Every;
        GrantRow {
            id: self.id.clone(),
            backend: self.backend.clone(),
            project: if let Project::Folder(folder) = &self.project { Some(folder.clone()) } else { None },
            session,
            scope: if is_everywhere { Scope::Everywhere } else { self.grant.scope() },
            allows: self.grant.describe() + if is_everywhere { ", in every project" } else { "" },
            created: self.created,
        }
    }
}
