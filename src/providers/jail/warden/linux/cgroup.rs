//! Limits on a jail's memory and processes, where the user may make a cgroup. The warden stays outside them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::providers::jail::warden::orders::Limits;

const ROOT: &str = "/sys/fs/cgroup";

/// Each with the file through which a process joins it. Dropping this removes them, once they are empty.
pub struct Cgroups(Vec<(PathBuf, File)>);

/// A folder in which to try making one, and the files that set its limits. Some of those need not exist.
type Candidate = (PathBuf, Vec<(&'static str, u64)>);

impl Cgroups {
    pub fn make(limits: Limits) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let hierarchies = own
            .lines()
            .map(|line| candidates(ROOT.as_ref(), line, limits, rustix::process::geteuid().is_root()));
        Self(hierarchies.filter_map(|candidates| candidates.iter().find_map(make_one)).collect())
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        self.0.iter().map(|(folder, _)| folder.clone()).collect()
    }

    /// Puts the process that calls it under the limits. It must have one thread.
    pub fn entrance(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let doors: Vec<File> = self.0.iter().map(|(_, door)| door.try_clone()).collect::<io::Result<_>>()?;
        Ok(move || doors.iter().try_for_each(|mut door| door.write_all(b"0")))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|(folder, _)| _ = fs::remove_dir(folder));
    }
}

/// Nearest first. `line` is one of `/proc/self/cgroup`.
fn candidates(root: &Path, line: &str, limits: Limits, is_root: bool) -> Vec<Candidate> {
    let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return Vec::new() };
    let (own, processes) =
        (root.join(controllers).join(path.trim_start_matches('/')), ("pids.max", limits.processes));
    match (controllers, limits.memory) {
        ("pids", _) => vec![(own, vec![processes])],
        ("memory", Some(bytes)) => {
            vec![(own, vec![("memory.limit_in_bytes", bytes), ("memory.memsw.limit_in_bytes", bytes)])]
        }
        ("", memory) => {
            let memory = memory.into_iter().flat_map(|bytes| [("memory.max", bytes), ("memory.swap.max", 0)]);
            let files: Vec<_> = memory.chain([processes]).collect();
            // A cgroup with processes gives its children no controllers, so ours goes beside it. To move there takes
            // the right to write in their common parent, which root has everywhere: it would leave its own limits.
            let folders = own.ancestors().take_while(|folder| folder.starts_with(root)).take(if is_root {
                1
            } else {
                64
            });
            let has_controllers = |folder: &&Path| {
                let listed = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
                let may_move =
                    rustix::fs::access(folder.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).is_ok();
                may_move && listed.split_whitespace().any(|name| name == "memory" || name == "pids")
            };
            folders.filter(has_controllers).map(|folder| (folder.into(), files.clone())).collect()
        }
        _ => Vec::new(),
    }
}

fn make_one((parent, files): &Candidate) -> Option<(PathBuf, File)> {
    let folder = parent.join(format!("hermes-sandbox-{}", crate::ids::random_hex(4)));
    fs::create_dir(&folder).ok()?;
    let open = |name: &str| File::options().write(true).open(folder.join(name));
    let set = |(name, value): &&(&str, u64)| {
        open(name).and_then(|mut file| file.write_all(value.to_string().as_bytes())).is_ok()
    };
    // Moving one thread takes no lock on every process of the machine. Only the first version offers that.
    let door =
        open("tasks").or_else(|_| open("cgroup.procs")).ok().filter(|_| files.iter().filter(set).count() > 0);
    if door.is_none() {
        let _ = fs::remove_dir(&folder);
    }
    Some((folder, door?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_systemd_it_goes_beside_the_terminals_scope_and_root_stays_in_its_own() {
        let root = tempfile::tempdir().unwrap();
        let slice = root.path().join("user@1000.service/app.slice");
        for (folder, controllers) in
            [(slice.join("terminal.scope"), ""), (slice.clone(), "cpu memory pids\n")]
        {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("cgroup.subtree_control"), controllers).unwrap();
            fs::write(folder.join("cgroup.procs"), "").unwrap();
        }
        let (line, limits) =
            ("0::/user@1000.service/app.slice/terminal.scope", Limits { memory: Some(9), processes: 5 });
        let files = vec![("memory.max", 9), ("memory.swap.max", 0), ("pids.max", 5)];
        assert_eq!(candidates(root.path(), line, limits, false), [(slice, files)]);
        assert_eq!(candidates(root.path(), line, limits, true), []);
    }
}
