//! Questions that many tests ask about the daemon, its log and its processes.

use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Finished, Running, Scratch, wait_for, wait_for_some};

impl Scratch {
    /// `exec -c`, after `flags`.
    #[track_caller]
    pub fn exec(&self, flags: &[&str], script: &str) -> Finished {
        self.start(flags, script).finish()
    }

    pub fn start(&self, flags: &[&str], script: &str) -> Running {
        self.spawn(["exec"].iter().chain(flags).chain(&["-c", script]))
    }

    /// The rows of a command's `--json` listing.
    #[track_caller]
    pub fn listing(&self, args: &[&str]) -> Vec<Value> {
        self.run(args.iter().chain(&["--json"])).success().json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn daemon(&self) -> Value {
        self.run(["daemon", "status", "--json"]).success().json()
    }

    #[track_caller]
    pub fn kill_daemon(&self) {
        let pid = self.daemon()["pid"].as_i64().unwrap() as i32;
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        wait_for("the daemon to die", || !is_alive(pid));
    }

    /// The folder of this host's log and records.
    #[track_caller]
    pub fn state_folder(&self) -> PathBuf {
        let lock = self.state_files().into_iter().find(|path| path.ends_with("daemon.lock"));
        lock.expect("no daemon has run").parent().unwrap().into()
    }

    /// The process id that a command wrote to a file of the work folder.
    #[track_caller]
    pub fn pid_in(&self, name: &str) -> i32 {
        wait_for_some(name, || {
            std::fs::read_to_string(self.work().join(name)).ok()?.strip_suffix('\n')?.parse().ok()
        })
    }
}

/// A zombie counts as dead, as whoever adopts it may be slow to reap it. But a process is shown as one as
/// soon as its first thread has ended, and holds its locks and sockets until its last has.
pub fn is_alive(pid: i32) -> bool {
    match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(status) => {
            !status.contains(") Z ")
                || std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count) > 1
        }
        Err(_) => {
            cfg!(not(target_os = "linux"))
                && rustix::process::test_kill_process(Pid::from_raw(pid).unwrap()).is_ok()
        }
    }
}
