//! A process's `ulimit` and `nice`, so that a run on this machine gets its caller's.

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

/// Each with the hard limit above which a difference is of no account.
const RESOURCES: [(Resource, u64); 8] = [
    (Resource::As, u64::MAX),
    (Resource::Core, 0),
    (Resource::Cpu, u64::MAX),
    (Resource::Data, u64::MAX),
    (Resource::Fsize, u64::MAX),
    (Resource::Nofile, 1 << 16),
    (Resource::Nproc, 1 << 13),
    (Resource::Stack, u64::MAX),
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    nice: i32,
    /// The soft and the hard limit of each resource. `None` is no limit.
    resources: [[Option<u64>; 2]; RESOURCES.len()],
}

impl Limits {
    pub fn own() -> Self {
        let resources = RESOURCES.map(|(resource, _)| getrlimit(resource)).map(|it| [it.current, it.maximum]);
        Self { nice: getpriority_process(None).unwrap_or(0), resources }
    }

    /// Whether a process with `other` could not give these to its child.
    pub fn exceed(&self, other: &Self) -> bool {
        let hard = |limits: &Self, index: usize| {
            limits.resources[index][1].unwrap_or(u64::MAX).min(RESOURCES[index].1)
        };
        self.nice < other.nice || (0..RESOURCES.len()).any(|index| hard(self, index) > hard(other, index))
    }

    /// Takes on the soft limit on open files, which can be raised again. It is often all that differs.
    pub fn apply_open_files(&self) {
        const FEWEST_FOR_US: u64 = 256;
        let wanted =
            RESOURCES.iter().zip(self.resources).find(|((resource, _), _)| *resource == Resource::Nofile);
        let current = wanted.and_then(|(_, [soft, _])| soft).map(|soft| soft.max(FEWEST_FOR_US));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) });
    }

    /// As near to these as this process can come.
    pub fn attainable(&self) -> Self {
        let lower = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        let mut resources = self.resources;
        for ((resource, _), [soft, hard]) in RESOURCES.into_iter().zip(&mut resources) {
            *hard = lower(*hard, getrlimit(resource).maximum);
            *soft = lower(*soft, *hard);
        }
        Self { resources, ..*self }
    }

    /// Takes them on. It makes only system calls.
    pub fn apply(&self) {
        for ((resource, _), [current, maximum]) in RESOURCES.into_iter().zip(self.resources) {
            let _ = setrlimit(resource, Rlimit { current, maximum });
        }
        let _ = setpriority_process(None, self.nice);
    }
}
