//! The reduced jail: Landlock and seccomp, for where namespaces are refused. Its rules are fixed when a helper starts.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::calls;
use super::cgroup::Cgroups;
use super::filter::{self, Sockets};
use crate::providers::jail::layout::{Layout, Place};
use crate::providers::jail::warden::walls::{Walls, during, kill_descendants};

const NEWEST: ABI = ABI::V9;
/// Before it, any file of the user's could be emptied.
const FIRST_WITH_TRUNCATION: i64 = 3;
const FIRST_WITH_SOCKETS: i64 = 9;

pub struct Reduced {
    layout: Layout,
    cgroups: Cgroups,
}

impl Reduced {
    pub fn new(cgroups: Cgroups) -> io::Result<Self> {
        let version = calls::landlock_version();
        if version < FIRST_WITH_TRUNCATION {
            return Err(io::Error::other("it needs Linux 6.2 or later, with Landlock turned on"));
        }
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let sockets = if version < FIRST_WITH_SOCKETS { Sockets::OnlyPairs } else { Sockets::OnlyUnix };
        filter::apply(sockets).map_err(during("filter its system calls"))?;
        Ok(Self { layout: Layout::default(), cgroups })
    }

    fn rules(&self) -> Result<RulesetCreated, RulesetError> {
        let (read, all) = (AccessFs::from_read(NEWEST), AccessFs::from_all(NEWEST));
        let device = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
        let mut granted =
            vec![("/proc".into(), read), ("/proc/self/exe".into(), read), ("/dev/ptmx".into(), device)];
        for (path, place) in self.layout.iter() {
            match place {
                Place::Host { writable } => {
                    self.grant_around_hidden(path, if *writable { all } else { read }, &mut granted)
                }
                Place::Device | Place::Terminals => granted.push((path.clone(), device)),
                // Python's multiprocessing needs /dev/shm. It cannot be listed, so others' files there are hard to find.
                Place::Memory => {
                    granted.push((path.clone(), device | AccessFs::MakeReg | AccessFs::RemoveFile))
                }
                _ => {}
            }
        }
        let rule = |(path, access): (PathBuf, BitFlags<AccessFs>)| {
            let access = if path.is_dir() { access } else { access & AccessFs::from_file(NEWEST) };
            Some(Ok(PathBeneath::new(PathFd::new(path).ok()?, access)))
        };
        let rules = Ruleset::default().handle_access(all)?.scope(Scope::from_all(NEWEST))?.create()?;
        rules.add_rules(granted.into_iter().filter_map(rule))
    }

    /// No rule can take away what one above it gives.
    fn grant_around_hidden(
        &self,
        path: &Path,
        access: BitFlags<AccessFs>,
        granted: &mut Vec<(PathBuf, BitFlags<AccessFs>)>,
    ) {
        let mut within =
            self.layout.range(path.to_owned()..).take_while(|(inner, _)| inner.starts_with(path));
        match within.find(|(_, place)| **place == Place::Hidden) {
            None => granted.push((path.into(), access)),
            Some((hidden, _)) if hidden == path => {}
            Some(_) => {
                granted.push((path.into(), AccessFs::ReadDir.into()));
                let entries =
                    std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
                entries
                    .filter(|it| !it.is_symlink())
                    .for_each(|it| self.grant_around_hidden(&it, access, granted));
            }
        }
    }
}

impl Walls for Reduced {
    fn arrange(&mut self, layout: Layout) -> io::Result<Vec<PathBuf>> {
        self.layout = layout;
        Ok(Vec::new())
    }

    fn helper(&self) -> io::Result<Command> {
        let (mut command, join_cgroups) = (crate::helper::this_program()?, self.cgroups.entrance()?);
        let mut rules = Some(self.rules().map_err(io::Error::other)?);
        calls::before_exec(&mut command, move || {
            rustix::process::setsid()?;
            join_cgroups()?;
            // With `no_new_privs`, not even root gets them back.
            let none = CapabilitySet::empty();
            thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
            let status = rules.take().and_then(|rules| rules.restrict_self().ok());
            status
                .filter(|it| it.ruleset != RulesetStatus::NotEnforced)
                .map(drop)
                .ok_or(rustix::io::Errno::PERM.into())
        });
        Ok(command)
    }
}

impl Drop for Reduced {
    fn drop(&mut self) {
        kill_descendants();
    }
}
